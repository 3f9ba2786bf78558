"""The likelihoods without frailty, as sums over partitions.

A smooth baseline's is the plain sum of the partitions' own. A step baseline's jumps depend on all subjects,
so one pass adds up the risk sets, and a second the derivatives at the jumps that those give.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from sksurvjm.cohort import position_after
from sksurvjm.frailty.laws import Law
from sksurvjm.frailty.likelihood._errors import block_directions
from sksurvjm.frailty.likelihood._sample import LikelihoodData
from sksurvjm.frailty.likelihood._smooth import SmoothLikelihood
from sksurvjm.frailty.likelihood._state import LikelihoodPoint, RelativeHazards, plain_pull
from sksurvjm.frailty.likelihood._step import StepLikelihood
from sksurvjm.frailty.likelihood._sweeps import RiskSets, Sweeps
from sksurvjm.hazard import SmoothCurve, StepCurve
from sksurvjm.numerics import Array, Index, chunk_slices
from sksurvjm.partitions import Parts

T = TypeVar("T")

_COLUMNS_AT_ONCE = 4


class PartitionedSmooth(SmoothLikelihood):
    """The sum of partitions' smooth likelihoods; `sample` has only the events, without their covariates."""

    def __init__(self, sample: LikelihoodData, curve: SmoothCurve, parts: Parts[Any]) -> None:
        self.sample, self.law, self.curve = sample, Law(), curve
        self._parts = parts.keep().map(lambda part: SmoothLikelihood(part[0], part[1], curve))

    def evaluate(self, x: Array, accuracy: float = 0.0) -> tuple[float, Array, Array]:
        self._x = x.copy()
        return self._parts.total(_smooth_point, x)

    def subject_scores(self, curve: object) -> Parts[Array]:
        """Return each subject's part of the gradient, at the point last evaluated."""
        return self._parts.map(_smooth_scores, self._x)


def _smooth_point(likelihood: SmoothLikelihood, x: Array) -> tuple[float, Array, Array]:
    with np.errstate(all="ignore"):
        return likelihood.evaluate(x)


def _smooth_scores(likelihood: SmoothLikelihood, x: Array) -> Array:
    _smooth_point(likelihood, x)
    return likelihood.cluster_scores()


class SharedSteps(NamedTuple):
    """The steps that all partitions sum over: one at each event time, and a second where events are tied.

    Those who fail at a tied time are exposed to only the first. Each of Efron's steps is a blend of the two,
    so a partition's sums are as long as the distinct times are many, however many the events.
    """

    time: Array
    first_step: Index  # of each time, and then the number of steps
    first_time: Index  # of each stratum that has events


class SharedRiskSets(RiskSets):
    """One partition's spells among the steps of all."""

    def __init__(self, sample: LikelihoodData, steps: SharedSteps, low: Index, high: Index) -> None:
        """Take the numbers of event times that have `passed` by each spell's start, and by its stop."""
        self.sample, self.time, self.first_step = sample, steps.time, steps.first_step[:-1]
        self._passed, self.when, n = high, high[sample.failed] - 1, steps.first_step[-1]
        low, high = steps.first_step[low], steps.first_step[high]
        high[sample.failed] = self.first_step[self.when] + 1
        previous = np.arange(n)
        previous[self.first_step[steps.first_time]] = 0
        clock = steps.time.repeat(np.diff(steps.first_step))
        Sweeps.__init__(self, clock, low, high, (previous, np.zeros(n, np.intp), np.ones(n)))


class Point(NamedTuple):
    """The coefficients, and the `size` of each of the whole cohort's steps there."""

    coef: Array
    size: Array


class PartitionedSteps(StepLikelihood):
    """Cox's likelihood over partitions; `sample` has only the events, without their covariates.

    `earliest` is, for each event, the first of the times that are tied with it.
    """

    state: Point  # type: ignore[assignment]

    def __init__(self, sample: LikelihoodData, efron: bool, earliest: Array, parts: Parts[Any]) -> None:
        super().__init__(sample, Law(), sets := RiskSets(sample, efron))
        tied = np.diff(sets.first_step, append=len(sets.clock)) > 1
        first = np.append(0, np.cumsum(1 + tied))
        self._steps = SharedSteps(sets.time, first, np.flatnonzero(np.diff(sets.stratum, prepend=-1)))
        step, own = np.arange(len(sets.clock)), tied[sets.step_time]
        share, column = np.where(own, sets.layout[2], 1), first[sets.step_time]
        entries = (
            np.append(share, 1 - share[own]),
            (np.append(step, step[own]), np.append(column, column[own] + 1)),
        )
        self._blend = sparse.csr_array(entries, shape=(len(step), first[-1]))
        opens = np.empty(len(sets.time))
        opens[sets.when] = earliest
        self._parts = parts.map(_located, sets.stratum, opens).keep()

    def evaluate(self, x: Array, accuracy: float = 0.0) -> tuple[float, Array, Array]:
        deaths = self.sets.step_deaths
        at_risk, covariates = self._parts.total(_at_point, self._steps, x, None, _risk_set_sums)
        self.state = Point(x.copy(), deaths / (self._blend @ at_risk))
        link = self._blend @ covariates
        del at_risk, covariates
        link *= -self.state.size[:, None]
        value, gradient, information = self.total(_derivatives, x)
        value += float(deaths @ np.log(self.state.size)) + self._constant
        if not np.isfinite(value):
            return np.nan, x, np.eye(len(x))
        self.drift, reduction = self._eliminate(link, np.diag(information), accuracy, None)
        return value, gradient, information - reduction

    def total(self, function: Callable[..., T], *arguments: Any) -> T:
        return self._each(function, *arguments).summed().compute()[0]

    def subject_scores(self, curve: StepCurve | SmoothCurve) -> Parts[Array]:
        """Return each subject's scores for the coefficients, and then for the shifts of a curve's blocks."""
        assert isinstance(curve, StepCurve)
        size, sets = self.state.size, self.sets
        drift = self._blend.T @ (size[:, None] * self.drift) / (self._blend.T @ size)[:, None]
        at_times = sets.by_time((sets.step_deaths / sets.deaths[sets.step_time])[:, None] * self.drift)
        return self._each(_step_scores, drift, at_times, curve.blocks[:-1])

    def _each(self, function: Callable[..., T], *arguments: Any) -> Parts[Any]:
        size = self._blend.T @ self.state.size
        return self._parts.map(_at_point, self._steps, self.state.coef, size, function, *arguments)


def _located(part: Any, stratum: Index, opens: Array) -> tuple[LikelihoodData, Index, Index]:
    """Return a sample with the event times of its strata that have passed by each start and stop."""
    sample: LikelihoodData = part[0]
    low, high = (position_after(stratum, opens, sample.stratum, time) for time in (sample.start, sample.stop))
    # A long run of tied times can swallow both ends of a very short spell, which is at risk of its own event.
    low = np.minimum(low, high - sample.event)
    for passed in (low, high):
        passed[stratum[passed - 1] != sample.stratum] = 0
    return sample, low, high


def _at_point(
    part: Any,
    steps: SharedSteps,
    coef: Array,
    size: Array | None,
    function: Callable[..., T],
    *arguments: Any,
) -> T:
    sets = SharedRiskSets(part[0], steps, *part[1:])
    with np.errstate(all="ignore"):
        risk = RelativeHazards.at(sets.sample, sets, coef)
        state = LikelihoodPoint(risk, sets.layout[2] if size is None else size, Law(), coef[:0])
        return function(state, sets, *arguments)


def _risk_set_sums(state: LikelihoodPoint, sets: RiskSets) -> tuple[Array, Array]:
    pull = plain_pull(state.risk)
    return state.risk.total(pull), state.risk.covariates_by_step(state.size, pull)


def _derivatives(state: LikelihoodPoint, sets: RiskSets, coef: Array) -> tuple[float, Array, Array]:
    sample = sets.sample
    return state.value + float(sample.event_covariates @ coef) + sample.event_offset, *state.derivatives()[:2]


def _step_scores(
    state: LikelihoodPoint, sets: RiskSets, drift: Array, at_times: Array, blocks: Index
) -> Array:
    scores = [state.cluster_scores() + state.baseline_scores(drift, at_times[sets.when])]
    for part in chunk_slices(len(blocks), _COLUMNS_AT_ONCE):
        basis = block_directions(len(sets.clock), sets.first_step[blocks], part)
        scores.append(state.baseline_scores(basis, basis[sets.first_step[sets.when]]))
    return np.hstack(scores)
