"""Where in its interval each event fell, by a working model of the hazard given the rank of the risk.

An event in ``(after, exit]`` becomes several rows, one for each cell of a time grid that the interval meets,
which share the subject's weight by the probability of each. The rows then have exact times, so the metrics
and the censoring weights apply unchanged; those before the landmark are not at risk.

The working hazard of each cause is a smooth function of time, fitted to the whole study, times a smooth
function of the risk's rank and of time, fitted to what follows the landmark. It is never the model under
test, which would confirm its own errors. All times here are in horizons since the landmark.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from sksurvjm.numerics import Array, Index

# The cells of the window, and how much wider each cell outside it is than the one before.
_CELLS, _GROWTH = 12, 1.3
# Normal priors keep the hazards finite in a small sample, and near Weibull's where the examinations leave
# them open. These are their standard deviations, for the columns of the two designs.
_TIME_PRIOR = np.array([10, 2, 3, 0.25, 0.25, 0.25, 0.25, 0.25])
_RISK_PRIOR = np.array([3, 3, 0.5, 0.3, 1, 1, 0.7, 0.7])
# Subjects whose ranks have normal scores this close share a hazard.
_SCORE_STEP = 0.1


class Spans(NamedTuple):
    """Follow-up from `entry` that ends in ``(after, exit]``; `cause` is 0, 1 (of interest) or 2."""

    entry: Array
    after: Array
    exit: Array
    cause: Index
    mass: Array


class _Paths(NamedTuple):
    """The ways in which the spans can have ended: one for each cell that an interval meets."""

    span: Index
    first: Index  # each span's first path
    cell: Index
    time: Array
    width: Array  # of the part of the interval that the path stands for; 1 where there is only one

    @classmethod
    def of(cls, spans: Spans, edges: Array) -> _Paths:
        last = _cell(edges, spans.exit)
        start = np.minimum(np.searchsorted(edges, spans.after + 1e-9, side="right") - 1, last)
        n = last - start + 1
        span, first = np.repeat(np.arange(len(n)), n), np.cumsum(n) - n
        cell = np.arange(len(span)) - (first - start)[span]
        low, high = np.maximum(edges[cell], spans.after[span]), np.minimum(edges[cell + 1], spans.exit[span])
        return cls(span, first, cell, (low + high) / 2, np.where(n[span] > 1, high - low, 1.0))


def _cell(edges: Array, time: Array) -> Index:
    """Return the cell ``(edges[j], edges[j + 1]]`` of each time; one on an edge but for rounding is on it."""
    return np.clip(np.searchsorted(edges, time - 1e-9) - 1, 0, len(edges) - 2)


class _Point(NamedTuple):
    """A working model at some coefficients."""

    coef: Array
    share: Array  # each path's probability, given its span
    slopes: Array  # the derivatives of its log, by every coefficient
    terms: Array  # each span's term in the equations for the free coefficients
    residual: Array  # of those equations
    jacobian: Array  # minus their derivatives, by every coefficient
    complete: Array  # the same by the free ones, if the times were known


@dataclass(frozen=True)
class _Equations:
    """The expected score of a piecewise exponential model, over the cells that count.

    The log hazard is ``offset + design @ coef``, by group, cell and cause. Only the last coefficients, those
    with a `precision`, are free.
    """

    spans: Spans
    paths: _Paths
    group: Index
    edges: Array
    design: Array
    offset: Array
    counted: Array
    precision: Array

    def solve(self, fixed: Array) -> _Point:
        free = slice(len(fixed), None)
        point = self.at(np.append(fixed, np.zeros(len(self.precision))))
        for _ in range(200):
            scale = np.linalg.inv(point.complete)
            if (distance := point.residual @ scale @ point.residual) < 1e-14:
                break
            # Newton's step, or where that fails the EM algorithm's, which is slow and safe.
            for step in (np.linalg.lstsq(point.jacobian[:, free], point.residual)[0], scale @ point.residual):
                trial = self.at(np.append(fixed, point.coef[free] + step / max(1, np.abs(step).max())))
                if trial.residual @ scale @ trial.residual < distance:
                    break
            point = trial
        return point

    def at(self, coef: Array) -> _Point:
        spans, paths, free = self.spans, self.paths, slice(-len(self.precision), None)
        group, cause = self.group[paths.span], spans.cause[paths.span]
        log_hazard = np.minimum(self.offset + self.design @ coef, 30)
        hazard = np.exp(log_hazard)
        used = self.design[..., free] * self.counted[:, None, None]
        # The log density of a path and its derivatives all are "a value at the event, less an integral".
        at_event = np.concatenate([log_hazard[..., None], self.design, used], axis=3)
        rate = np.einsum("gjk,gjkp->gjp", hazard, at_event)
        rate[..., 0] = hazard.sum(axis=2)
        whole = rate * np.diff(self.edges)[:, None]
        before = np.cumsum(whole, axis=1) - whole
        table = np.pad(at_event, [(0, 0), (0, 0), (1, 0), (0, 0)]) - before[:, :, None]
        into = paths.time - self.edges[paths.cell]
        values = table[group, paths.cell, cause] - into[:, None] * rate[group, paths.cell]
        density, slopes, terms = values[:, 0], values[:, 1 : 1 + len(coef)], values[:, 1 + len(coef) :]

        share = paths.width * np.exp(density - np.maximum.reduceat(density, paths.first)[paths.span])
        share /= np.add.reduceat(share, paths.first)[paths.span]
        means = np.add.reduceat(share[:, None] * values, paths.first)
        slopes = slopes - means[paths.span, 1 : 1 + len(coef)]
        entered = _cell(self.edges, spans.entry)
        late = spans.entry - self.edges[entered]
        unseen = before[self.group, entered, free] + late[:, None] * rate[self.group, entered, free]
        by_span = spans.mass[:, None] * (means[:, free] + unseen)

        mass = spans.mass[paths.span] * share
        exposure = self._time_in_cells(group, paths.cell, into, mass)
        exposure -= self._time_in_cells(self.group, entered, late, spans.mass)
        expected = (exposure[..., None] * hazard)[..., None] * used
        information = np.tensordot(expected, self.design, axes=([0, 1, 2], [0, 1, 2]))
        information[:, free] += np.diag(self.precision)
        residual = by_span.sum(axis=0) - self.precision * coef[free]
        jacobian = information - (terms.T * mass) @ slopes
        return _Point(coef, share, slopes, by_span, residual, jacobian, information[:, free])

    def _time_in_cells(self, group: Index, cell: Index, into: Array, mass: Array) -> Array:
        """Return the time spent in each cell by each group, on the way to `into` within `cell`."""
        shape = self.design.shape[:2]
        ending, partial = (
            np.bincount(group * shape[1] + cell, values, shape[0] * shape[1]).reshape(shape)
            for values in (mass, mass * into)
        )
        passing = ending.sum(axis=1, keepdims=True) - np.cumsum(ending, axis=1)
        return passing * np.diff(self.edges) + partial


@dataclass(frozen=True, eq=False)
class Background:
    """The whole study around one landmark, which gives the hazards their shape on both sides of it."""

    subject: Index
    spans: Spans

    @cached_property
    def n_causes(self) -> int:
        """The number of hazards."""
        return int(self.spans.cause.max(initial=1))

    @cached_property
    def reach(self) -> float:
        """The time by which most of the intervals that cross the horizon have ended."""
        spans = self.spans
        crossing = (spans.after < 1) & (spans.exit > 1)
        if not crossing.any():
            return 1.0
        return float(
            np.quantile(
                spans.exit[crossing], 0.9 - 1e-11, weights=spans.mass[crossing], method="inverted_cdf"
            )
        )

    def edges(self, cuts: Array) -> Array:
        """Return a grid over all the follow-up that is finest in the window, and has the `cuts`."""
        first, last = min(self.spans.entry.min(), 0), max(self.spans.exit.max(), 1)
        outward = np.cumsum(_GROWTH ** np.arange(120)) / _CELLS
        inner = np.concatenate([-outward, np.arange(_CELLS + 1) / _CELLS, cuts, 1 + outward]).round(9)
        return np.unique(np.append(inner[(inner > first + 1e-6) & (inner < last - 1e-6)], [first, last]))

    def design(self, edges: Array) -> Array:
        """Return each cell's terms in time: those of Weibull and Gompertz, and bumps around the window."""
        time, first = (edges[:-1] + edges[1:]) / 2, edges[0]
        centres, spacing = np.linspace(max(first, 1 - 2 * self.reach), self.reach, 5, retstep=True)
        bumps = np.exp(-0.5 * ((time[:, None] - centres) / spacing) ** 2)
        weibull = np.log((time - first) / (0.5 - first))
        return np.column_stack([np.ones(len(time)), weibull, (time - 0.5) / (edges[-1] - first), bumps])

    @cached_property
    def offset(self) -> Array:
        """The log of each cause's crude rate."""
        spans = self.spans
        events = np.bincount(spans.cause, spans.mass, self.n_causes + 1)[1:]
        return np.log((events + 0.5) / (spans.mass @ ((spans.after + spans.exit) / 2 - spans.entry) + 0.5))

    @cached_property
    def fit(self) -> _Point:
        """The hazards of everyone together."""
        edges, everyone = self.edges(np.empty(0)), np.zeros(len(self.subject), dtype=np.intp)
        design = _by_cause(self.design(edges)[None], self.n_causes)
        paths, counted = _Paths.of(self.spans, edges), np.ones(len(edges) - 1)
        precision = np.tile(_TIME_PRIOR, self.n_causes) ** -2.0
        equations = _Equations(self.spans, paths, everyone, edges, design, self.offset, counted, precision)
        return equations.solve(np.empty(0))._replace(share=np.empty(0), slopes=np.empty(0))


def _by_cause(design: Array, n_causes: int) -> Array:
    """Give each cause its own coefficients for a design of shape (groups, cells, terms)."""
    return np.einsum("kl,gjp->gjklp", np.eye(n_causes), design).reshape(*design.shape[:2], n_causes, -1)


@dataclass(frozen=True, eq=False)
class Imputed:
    """Rows with exact times that stand for the spans, and how their weights depend on the sample.

    Attributes
    ----------
    span : ndarray of int
        The span that each row stands for.
    time, share : ndarray
        When it ends, after the landmark, and its probability.
    """

    span: Index
    time: Array
    share: Array
    subject: Index  # of each span
    background: Background
    fit: _Point

    def through_the_fit(self, influence: Array) -> tuple[Index, Array, Array]:
        """Return what the rows' influence on a statistic adds to it by way of the working model.

        That is some subjects, each one's added influence, and that of each prior. The last widens an interval
        by what the examinations leave open.
        """
        fit, shape, n_causes = self.fit, self.background.fit, self.background.n_causes
        gradient, n = influence @ fit.slopes, len(shape.coef)
        by_risk = np.linalg.lstsq(fit.jacobian[:, n:].T, gradient[n:])[0]
        by_time = np.linalg.lstsq(shape.jacobian.T, gradient[:n] - by_risk @ fit.jacobian[:, :n])[0]
        priors = np.append(by_time / np.tile(_TIME_PRIOR, n_causes), by_risk / np.tile(_RISK_PRIOR, n_causes))
        subjects = np.append(self.subject, self.background.subject)
        return subjects, np.append(fit.terms @ by_risk, shape.terms @ by_time), priors


def impute(spans: Spans, subject: Index, risk: Array, background: Background, cuts: Array) -> Imputed:
    """Share each span's weight among the times at which it can have ended, given the rank of its risk."""
    edges, n_causes, reach = background.edges(cuts), background.n_causes, background.reach
    rank = np.unique(risk, return_inverse=True)[1]
    level = np.bincount(rank, spans.mass)
    score = np.clip(ndtri((np.cumsum(level) - level / 2) / level.sum()), -2.5, 2.5)
    steps, group = np.unique(np.round(score / _SCORE_STEP), return_inverse=True)

    middle, z = (edges[:-1] + edges[1:]) / 2, steps[:, None] * _SCORE_STEP
    trend = np.clip(middle / reach, -1, 1) - 0.5
    in_rank = 1.0, z, (z**2 - 1) / 2, (z**3 - 3 * z) / 6
    # A marker tells less as it ages, and not at a steady rate.
    terms = np.broadcast_arrays(*in_rank, trend, z * trend, trend**2, z * trend**2)
    in_time = np.broadcast_to(background.design(edges), (len(steps), len(middle), len(_TIME_PRIOR)))
    design = np.concatenate([_by_cause(part, n_causes) for part in (in_time, np.stack(terms, -1))], axis=3)

    # Those whose event was found by the landmark have no risk, so only what follows it can be counted.
    counted = ((middle > 0) & (middle < reach)).astype(np.float64)
    paths, precision = _Paths.of(spans, edges), np.tile(_RISK_PRIOR, n_causes) ** -2.0
    equations = _Equations(spans, paths, group[rank], edges, design, background.offset, counted, precision)
    fit = equations.solve(background.fit.coef)
    kept = (paths.time > 0) | (spans.after[paths.span] >= 0)
    share = np.maximum(fit.share[kept], 1e-12)  # so that every risk leaves the same rows possible
    return Imputed(
        paths.span[kept], paths.time[kept], share, subject, background, fit._replace(slopes=fit.slopes[kept])
    )
