"""The first stage of a fit: Newton steps on growing samples of the subjects.

The markers and the hazard are first fitted apart, with no association. Each later sample starts at the last
one's maximum, so that the whole cohort needs only a step or two. With many random effects, a sample would be
too small for their covariance and a Hessian is dear, so the steps use the whole cohort's gradient alone.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from sksurvjm.joint.likelihood._integration import Integration
from sksurvjm.joint.likelihood._log_likelihood import JointLikelihood
from sksurvjm.joint.likelihood._objective import (
    MOSTLY_ROUGH,
    NOISE,
    ElasticNet,
    PenalisedLikelihood,
)
from sksurvjm.joint.likelihood._standardise import Standardisation
from sksurvjm.joint.spec._structure import Structure
from sksurvjm.joint.spec._subjects import JointSubjects
from sksurvjm.numerics import Array, Index, ascend, maximise

# The first sample has this many subjects with each outcome, and the later ones grow by this factor.
_FEWEST, _GROWTH = 300, 6
# With more random effects than this, all of Gaussian markers, a Hessian costs as much as dozens of gradients.
# That is so for straight trajectories. Curved ones need so many nodes that a gradient is dear too.
_MANY_EFFECTS = 12
# Near a variance of 0 the scores vanish though the curvature does not. This much for each subject stands in.
LEAST_CURVATURE = 2e-3


class WarmStart(NamedTuple):
    """The maximum `x` for the last sample, in standardised coordinates."""

    x: Array
    costly: bool  # whether many integrals need more nodes than the coarse rules have
    n_subjects: int  # in the last sample


def warm_up(
    structure: Structure,
    subjects: JointSubjects,
    weight: Array,
    integration: Integration,
    n_jobs: int | None,
    scaling: Standardisation,
    ridge: Array,
    to_all: bool = False,
) -> WarmStart:
    """Search on growing samples of the subjects, perhaps up `to_all` of them; `weight` has mean 1."""
    gaussian = structure.loadings.n_gaussian == len(structure.marker_blocks)
    if gaussian and structure.trajectories.bends == 1 and structure.n_effects > _MANY_EFFECTS:
        likelihood = JointLikelihood(structure, subjects, weight, integration, n_jobs)
        return _by_gradient(
            PenalisedLikelihood(likelihood, scaling, ElasticNet(ridge, 0 * ridge), integration), weight
        )
    samples, stride = [outcome_sample(subjects.event, weight, len(subjects))], 1 if to_all else _GROWTH
    while len(subjects) / stride > 2 * len(samples[0][0]):
        samples.insert(1, outcome_sample(subjects.event, weight, stride))
        stride *= _GROWTH
    x, coarse = np.zeros(structure.n_parameters), integration.coarse()
    for number, (chosen, counts) in enumerate(samples):
        likelihood = JointLikelihood(structure, subjects.take(chosen), counts, coarse, n_jobs)
        # A light ridge on everything keeps a sample that lacks a rare category from running off.
        net = ElasticNet(ridge * counts.sum() / weight.sum() + 0.05, 0 * ridge)
        objective = PenalisedLikelihood(likelihood, scaling, net, coarse)
        climb = partial(
            maximise,
            max_iter=30,
            first_step=0.5,
            last_step=0.3,
            patience=2,
            noise=10 * NOISE * len(chosen),
            bounded=np.zeros(len(x), bool),
        )
        if number == 0:
            # With no association the markers and the hazard separate, and a step is far cheaper.
            free = ~np.isin(np.arange(len(x)), structure.linking)
            x = climb(replace(objective, free=free), x, tol=10.0, least_gain=30.0).x
            tol = 0.1 if len(chosen) == len(subjects) else 3.0
            x = climb(objective, x, tol=tol, least_gain=5 * tol).x
            costly = likelihood.rough > MOSTLY_ROUGH
        else:
            # The last sample's maximum is this near by chance alone, and one step from there is enough.
            tol = 3.0 * len(x) * len(chosen) / len(samples[number - 1][0])
            exact = replace(objective, integration=integration, steering=coarse if costly else None)
            x = climb(exact, x, tol=tol, least_gain=tol / 10).x
    return WarmStart(x, costly, len(chosen))


def _by_gradient(objective: PenalisedLikelihood, weight: Array) -> WarmStart:
    """Take quasi-Newton steps, scaled afresh a few times by the outer products of the subjects' scores."""
    likelihood, scaling, x = objective.likelihood, objective.scaling, np.zeros(len(objective.net.ridge))
    for steps in (8, 20, 40, 40):
        scores = np.sqrt(weight)[:, None] * likelihood.scores(scaling(x)) @ scaling.axes
        information = scores.T @ scores + np.diag(objective.net.ridge + LEAST_CURVATURE * len(weight))
        x, reached = ascend(
            objective.gradient, x, [(np.arange(len(x)), information)], tol=2e-3, max_iter=steps
        )
        if reached:
            break
    return WarmStart(x, likelihood.rough > MOSTLY_ROUGH, len(weight))


def outcome_sample(event: Index, weight: Array, stride: int) -> tuple[Index, Array]:
    """Return evenly spaced subjects of each outcome, weighted to stand for the rest, with mean weight 1.

    They are one in `stride`, or more of an outcome that would have fewer than `_FEWEST`.
    """
    stands_for = np.zeros(len(event))
    for outcome in range(event.max() + 1):
        members = np.flatnonzero(event == outcome)
        widest = max(len(members) // _FEWEST, 1)
        some = members[:: min(stride, widest)]
        stands_for[some] = len(members) / max(len(some), 1)
    chosen = np.flatnonzero(stands_for)
    counts = (stands_for * weight)[chosen]
    return chosen, counts / counts.mean()
