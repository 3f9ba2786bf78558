"""Fine and Gray's partial likelihood: Cox's, in which a competing event leaves its subject in the risk sets.

After a competing event at ``T``, a subject stays at risk with the weight ``K(t) / K(T)``, where ``K`` is the
chance of being under observation. The weight is a function of time over a function of the subject, so running
sums give every risk set, and no row is ever repeated for each event time.
"""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from sksurvjm.exceptions import DataError
from sksurvjm.frailty.laws import Law, sum_by
from sksurvjm.frailty.likelihood._sample import LikelihoodData, sum_rows
from sksurvjm.frailty.likelihood._step import StepLikelihood
from sksurvjm.frailty.likelihood._sweeps import RiskSets, Sweeps
from sksurvjm.numerics import Array, Index, ProductLimit, chunk_slices

_MOST_GROUPS_IN_A_STRATUM, _AT_ONCE = 200, 200_000


class SubdistributionLikelihood(StepLikelihood):
    """The weighted partial log-likelihood of one cause, with scores that allow for the estimated weights."""

    def __init__(self, sample: LikelihoodData, efron: bool) -> None:
        super().__init__(sample, Law(), sets := RiskSets(sample, efron))
        assert sample.leaves is not None and sample.censoring_group is not None
        competing, group = np.flatnonzero(sample.leaves & ~sample.event), sample.censoring_group
        step_stratum, n_strata = sets.stratum[sets.step_time], sample.stratum.max() + 1
        last_step = np.zeros(n_strata, dtype=np.intp)
        last_step[step_stratum] = np.arange(1, len(step_stratum) + 1)

        # One sweep serves one censoring group from each stratum. K is needed at its steps and at its exits.
        pairs = pd.DataFrame({"stratum": sample.stratum[competing], "group": group[competing]})
        turn = pairs.groupby("stratum")["group"].rank(method="dense").to_numpy()
        if turn.max(initial=0) > _MOST_GROUPS_IN_A_STRATUM:
            raise DataError(
                f"Censoring would be estimated in {turn.max():g} groups of one stratum, and the limit is "
                f"{_MOST_GROUPS_IN_A_STRATUM}. Use fewer landmarks, or coarser columns in censoring_by."
            )
        members = [competing[turn == k] for k in np.unique(turn)]
        times, groups = [np.zeros(0)], [np.zeros(0, dtype=np.intp)]
        for rows in members:
            of_stratum = np.full(n_strata, -1)
            of_stratum[sample.stratum[rows]] = group[rows]
            times += [sets.clock, sample.stop[rows]]
            groups += [of_stratum[step_stratum], group[rows]]
        self._observed = _UnderObservation(sample, np.concatenate(times), np.concatenate(groups))
        chances = np.split(self._observed.values, np.cumsum([len(part) for part in times]))[1:-1]
        self._afterwards = [
            _AfterCompeting(sets, rows, last_step[sample.stratum[rows]], at_steps, at_exits)
            for rows, at_steps, at_exits in zip(members, chances[::2], chances[1::2], strict=True)
        ]
        self.sweeps = _SummedSweeps([sets, *self._afterwards])

    def with_data(self, sample: LikelihoodData, law: Law) -> SubdistributionLikelihood:
        other = copy(self)
        other.sample = sample
        return other

    def column_groups(self, n_columns: int) -> list[slice]:
        # The influence of the weights holds many arrays as long as the spells.
        return chunk_slices(n_columns, max(2, _AT_ONCE // len(self.sample.stop)))

    def cluster_scores(self) -> Array:
        plain = self.state.cluster_scores() + super().jump_scores(self.drift)
        return plain + self._through_weights(self.drift, with_covariates=True)

    def jump_scores(self, directions: Array) -> Array:
        return super().jump_scores(directions) + self._through_weights(directions, with_covariates=False)

    def _through_weights(self, directions: Array, with_covariates: bool) -> Array | float:
        """Return what each cluster adds to a score by its influence on everyone's weights.

        The score is along `directions` of the log jumps and, if asked, along the coefficients too.
        """
        state, sample, gradient = self.state, self.sample, []
        for sweeps in self._afterwards:
            risk, rows = replace(state.risk, sweeps=sweeps), sweeps.rows
            by_step = (state.size * risk.total(state.pull))[:, None] * directions
            by_exit, place = np.zeros((len(rows), directions.shape[1])), np.zeros_like(sample.rows)
            place[rows] = np.arange(len(rows))
            for size, pull in zip(risk.sizes(state.size), state.pull, strict=True):
                sweeps.to_spells(size, directions, pull, place, by_exit)
            if with_covariates:
                by_step += risk.covariates_by_step(state.size, state.pull)
                by_exit += sample.X[rows] * (
                    (state.pull * risk.exposure(state.size))[:, rows].T @ risk.timing
                )
            gradient += [-by_step, by_exit]
        if not gradient:
            return 0.0
        scores, cluster = (
            np.empty((sample.n_clusters, directions.shape[1])),
            sample.cells.cluster[sample.cell],
        )
        for some in self.column_groups(directions.shape[1]):
            influence = self._observed.influence(np.vstack([each[:, some] for each in gradient]))
            scores[:, some] = sum_rows(cluster, np.ones(len(cluster)), influence, sample.n_clusters)
        return scores


class _UnderObservation:
    """The chance of having entered and not yet been censored, at some times, each in one censoring group.

    Up to a constant it is the weight at risk over the Kaplan-Meier chance of no event of any cause. Without
    delayed entry that is the Kaplan-Meier curve of the censoring; with it, it is Geskus's (2011) product of
    the curves of censoring and of entry.
    """

    def __init__(self, sample: LikelihoodData, times: Array, groups: Index) -> None:
        assert sample.leaves is not None
        self._n_spells, self.values = len(sample.stop), np.zeros(len(times))
        self._groups = []
        members = pd.Series(sample.stop).groupby(sample.censoring_group).indices
        for group, points in pd.Series(times).groupby(groups).indices.items():
            if group < 0:
                continue
            rows, points = members[group], points[np.argsort(times[points], kind="stable")]
            start, stop, weight = sample.start[rows], sample.stop[rows], sample.multiplicity[rows]
            survival = ProductLimit(stop, sample.leaves[rows], start=start, weight=weight).occupancy()
            # If the last to leave had an event, nothing says that anyone would have been censored later.
            own = times[points] if survival.values[-1] > 0 else np.minimum(times[points], stop.max())
            first, last = np.searchsorted(own, start, "right"), np.searchsorted(own, stop, "right")
            change = sum_by(last, weight, len(own) + 1) - sum_by(first, weight, len(own) + 1)
            at_risk, steps = np.maximum(np.cumsum(change[:0:-1])[::-1], 0), survival.steps(own, before=True)
            if not survival.values[steps].all():
                emptied = survival.fit.times[np.argmin(survival.values > 0) - 1]
                raise DataError(
                    f"Everyone at risk at time {emptied:g} had an event, before others entered, so the data "
                    "cannot tell how many the later entrants stand for. Start follow-up at a later time, "
                    "when more are at risk, or pool small strata with censoring_by=[]."
                )
            self.values[points] = at_risk / survival.values[steps]
            self._groups.append((rows, points, survival, steps, at_risk, first, last))

    def influence(self, gradient: Array) -> Array:
        """Return each spell's influence on statistics, given their derivatives by the log of `values`."""
        influence = np.zeros((self._n_spells, gradient.shape[1]))
        for rows, points, survival, steps, at_risk, first, last in self._groups:
            own = gradient[points]
            running = np.cumsum(own / np.where(at_risk > 0, at_risk, np.inf)[:, None], axis=0)
            running = np.vstack([np.zeros(own.shape[1]), running])
            by_value = sum_rows(steps, 1 / survival.values[steps], own, len(survival.values))
            direct = (running[last] - running[first]) * survival.fit.weight[:, None]
            influence[rows] = direct - survival.influence(by_value)
        return influence


class _AfterCompeting(Sweeps):
    """The steps that follow the competing events of some `rows`, each weighted by ``K(t) / K(T)``."""

    def __init__(self, sets: RiskSets, rows: Index, last: Index, at_steps: Array, at_exits: Array) -> None:
        super().__init__(sets.clock, sets.low, sets.high, sets.layout)
        self.rows, self._at_steps, self._at_exits = rows, at_steps, at_exits
        self._plain = Sweeps(sets.clock, sets.high[rows], last, sets.layout)

    @cached_property
    def careful(self) -> Sweeps:
        other = copy(self)
        other._plain = self._plain.careful
        return other

    def exposure(self, size: Array) -> Array:
        out = np.zeros(len(self.low))
        out[self.rows] = self._plain.exposure(size * self._at_steps) / self._at_exits
        return out

    def to_spells(
        self, size: Array, values: Array, weight: Array, target: Index, out: Array, table: Array | None = None
    ) -> None:
        weight = weight[self.rows] / self._at_exits
        self._plain.to_spells(size * self._at_steps, values, weight, target[self.rows], out, table)

    def to_steps(
        self, size: Array, values: Array, weight: Array, source: Index, table: Array | None = None
    ) -> Array:
        weight = weight[self.rows] / self._at_exits
        return self._plain.to_steps(size * self._at_steps, values, weight, source[self.rows], table)


class _SummedSweeps(Sweeps):
    """Several sweeps over the same steps, to which the spells are exposed together."""

    def __init__(self, parts: list[Sweeps]) -> None:
        super().__init__(parts[0].clock, parts[0].low, parts[0].high, parts[0].layout)
        self._parts = parts

    @cached_property
    def careful(self) -> Sweeps:
        return _SummedSweeps([part.careful for part in self._parts])

    def exposure(self, size: Array) -> Array:
        return sum((part.exposure(size) for part in self._parts), np.zeros(()))

    def to_spells(
        self, size: Array, values: Array, weight: Array, target: Index, out: Array, table: Array | None = None
    ) -> None:
        for part in self._parts:
            part.to_spells(size, values, weight, target, out, table)

    def to_steps(
        self, size: Array, values: Array, weight: Array, source: Index, table: Array | None = None
    ) -> Array:
        return sum((part.to_steps(size, values, weight, source, table) for part in self._parts), np.zeros(()))
