"""An illness whose onset could go unseen, as a sum over the histories that a subject may have had.

Each history has an exact onset, at a Gauss point of the time that was not watched, or has none. So it is one
that the kernels already integrate, and a subject's likelihood is the weighted sum of their histories'.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sksurvjm.cohort import later
from sksurvjm.hazard import ragged
from sksurvjm.joint.kernels import differentiate
from sksurvjm.joint.kernels.arrays import Blocks, Plain, Rules
from sksurvjm.joint.kernels.layout import GROUP, Tables
from sksurvjm.joint.kernels.units import Derivatives
from sksurvjm.joint.likelihood._time_quadrature import TimeQuadrature
from sksurvjm.joint.spec._subjects import JointSubjects
from sksurvjm.numerics import Array, Index, legendre_rule

# The Gauss points of an onset in each panel, and those for a Weibull hazard, whose panels are not cut at
# knots.
_POINTS, _SINGULAR_POINTS = 4, 7


class Onsets(NamedTuple):
    """Whose each possible history is, in order, and the log of its quadrature weight."""

    owner: Index
    log_weight: Array

    def posterior(self, log_likelihood: Array) -> tuple[Array, sparse.csr_array]:
        """Return each subject's log-likelihood, and the matrix that averages over their histories."""
        height, first = log_likelihood + self.log_weight, np.flatnonzero(np.diff(self.owner, prepend=-1))
        total = np.logaddexp.reduceat(height, first)
        share = np.maximum(np.exp(height - total[self.owner]), 1e-300)
        return total, sparse.csr_array((share, np.arange(len(share)), np.append(first, len(share))))

    def differentiate(
        self, tables: Tables[Plain], loadings: Array, blocks: Blocks, rules: Rules, counts: Array | None
    ) -> Derivatives:
        """Return the subjects' derivatives from the integrands of their histories, by Louis's formula."""
        found = differentiate(tables, loadings, blocks, rules, None)
        value, average = self.posterior(found.log_likelihood)
        scores, hessian = average @ found.scores, found.hessian
        if counts is not None:
            weight = counts[self.owner] * average.data
            hessian, spread = (
                differentiate(tables, loadings, blocks, rules, weight).hessian,
                found.scores - scores[self.owner],
            )
            for group, own in enumerate(hessian):
                own += (spread.T * (weight * (tables.units[:, GROUP] == group))) @ spread
        per_subject = len(value) / len(self.owner)
        return Derivatives(
            value, scores, hessian, round(found.n_rough * per_subject), round(found.n_nodes * per_subject)
        )


def averaged(average: sparse.csr_array, values: Array) -> Array:
    """Return the subjects' means of some values that have a history on their first axis."""
    return np.reshape(
        average @ values.reshape(len(values), values[0].size), (average.shape[0], *values.shape[1:])
    )


def possible_histories(rule: TimeQuadrature, subjects: JointSubjects) -> tuple[JointSubjects, Onsets]:
    """Return each history that some subjects may have had, as a subject with nothing unseen.

    With several states to pass through, each has one history, which is censored where it was last watched.
    """
    assert subjects.unwatched is not None
    structure, everyone, after = rule.structure, np.arange(len(subjects)), subjects.unwatched
    transitions = structure.transitions
    ill, *others = (state for state in transitions.states if state > transitions.n_causes)
    past = subjects.past.cut(everyone, after)
    if others:
        known = past.where(past.pre_entry | later(after[past.subject], past.start))
        return replace(subjects, past=known, unwatched=None), Onsets(everyone, np.zeros(len(everyone)))
    hidden = past.where((past.state == 0) & ~past.pre_entry & ~later(after[past.subject], past.start))
    span, start, stop = rule.panels(hidden)
    size = _SINGULAR_POINTS if structure.singular else _POINTS
    # A panel that is most of a subject's follow-up is halved.
    halves = 1 + (2 * (stop - start) > subjects.end[hidden.subject[span]] - structure.origin) * (
        not structure.singular
    )
    panel, half = ragged(halves)
    width = ((stop - start) / halves)[panel]
    start = start[panel] + half * width
    onset, weight = rule.scale(start, start + width, *legendre_rule(size), np.arange(len(panel))[:, None])
    never = np.setdiff1d(everyone, hidden.subject[hidden.event == ill])
    owner = np.append(never, np.repeat(hidden.subject[span[panel]], size))
    order = np.argsort(owner, kind="stable")
    onset, log_weight = (
        np.append(np.full(len(never), np.inf), onset)[order],
        np.append(0 * never, np.log(weight))[order],
    )

    each = replace(subjects, unwatched=None).take(owner[order])
    past = each.past.cut(np.arange(len(each)), onset)
    since, bit = ~later(onset[past.subject], past.start), transitions.once_bit(ill)
    falls_ill = ~since & ~later(onset[past.subject], past.stop)
    event = np.where(falls_ill, ill, np.where(since & (past.event == ill), 0, past.event))
    past = past._replace(event=event, state=np.where(since, ill, past.state), had=past.had | bit * since)
    sick = np.isfinite(onset)[each.future.subject]
    future = each.future._replace(
        state=np.where(sick, ill, each.future.state), had=each.future.had | bit * sick
    )
    # An event can rule a history out, if the model has no hazard for it in that state.
    log_weight[
        past.subject[(past.event > 0) & ~past.pre_entry & ~structure.ended(past).any(axis=0)]
    ] = -np.inf
    return replace(each, past=past, future=future), Onsets(owner[order], log_weight)
