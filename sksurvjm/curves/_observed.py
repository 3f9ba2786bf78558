"""What happened in each group, with no model."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sksurvjm.base import WeightType, check_duration, read_weights
from sksurvjm.cohort import (
    Cohort,
    OutcomeTable,
    PerSubject,
    count_before,
    count_up_to,
    later,
)
from sksurvjm.curves._groups import read_grouping, read_subjects_and_outcome
from sksurvjm.curves._log_rank import LogRankTest, compare_groups
from sksurvjm.curves._result import RiskCurves
from sksurvjm.curves._spells import AWAITED, CurveSpells, event_data, spread_over_steps, state_data
from sksurvjm.curves._turnbull import TurnbullCurve
from sksurvjm.exceptions import DataError
from sksurvjm.hazard import Cause
from sksurvjm.metrics import GroupLabels, SamplingUnits, read_clusters
from sksurvjm.numerics import Array, Index, ProductLimit

# The influence functions of this many times are held at once.
_TIMES_AT_ONCE = 8


def observed_curves(
    X: Cohort,
    y: OutcomeTable,
    *,
    by: GroupLabels | None = None,
    landmark: float = 0,
    cause: Cause | None = None,
    state: str | None = None,
    sample_weight: PerSubject | None = None,
    weight_type: WeightType = "sampling",
    groups: GroupLabels | None = None,
) -> RiskCurves:
    """Estimate the risk of an event by each time, among those free of it at the landmark, with no model.

    The cohort decides the method. With one kind of event it is 1 less the Kaplan-Meier curve, and with
    competing events the Aalen-Johansen cumulative incidence. For events known only to lie in intervals, or
    times that were declared to be rounded, it is Turnbull's estimate. For a recurrent event the curve is the
    mean number so far, which a final event stops. A subject who enters late counts from their entry.

    Parameters
    ----------
    X, y : cohort
    by : str, Series or array of shape (n_subjects,), optional
        What defines the groups, of which there may be 50: labels, a baseline column, a visit field or an
        event of the history. The last two are read at the landmark, for those who had entered by then, so
        nobody's group depends on their surviving to a later visit.
    landmark : float, default=0
    cause : int, str or list of them, optional
        As for :func:`predict_risk`. By default, the first cause of the final event.
    state : str, optional
        In place of `cause`: estimate the probability of being in this state, from the mix of states at the
        landmark.
    sample_weight, weight_type
        As for :func:`dynamic_auc`.
    groups : str, Series or array of shape (n_subjects,), optional
        Clusters, which the standard errors and the test then treat as the independent units.

    Returns
    -------
    RiskCurves
        With ``at``, ``test``, ``contrast``, ``median``, ``restricted_mean`` and ``plot``.

    References
    ----------
    Kaplan and Meier (1958), Journal of the American Statistical Association 53, 457-481.

    Aalen and Johansen (1978), Scandinavian Journal of Statistics 5, 141-150.

    Turnbull (1976), Journal of the Royal Statistical Society B 38, 290-295.

    Gray (1988), Annals of Statistics 16, 1141-1154.

    Ghosh and Lin (2000), Biometrics 56, 554-562.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_colon(), id="id", event_time="time", event="death",
    ...                       baseline=["rx"])
    >>> sj.observed_curves(X, y, by="rx").at([1826]).round(3)
                     risk     se  lower  upper  n_at_risk
    group   time
    Obs     1826.0  0.474  0.028  0.421  0.531        160
    Lev     1826.0  0.465  0.028  0.411  0.522        164
    Lev+5FU 1826.0  0.366  0.028  0.315  0.423        187
    """
    check_duration(landmark, "landmark", allow_zero=True)
    landmark = float(landmark)
    baseline, history, outcome = read_subjects_and_outcome(X, y)
    if history is not None and history.events().names:
        history.check_whole(outcome.time)
    weight, sampled = read_weights(sample_weight, outcome.ids, weight_type)
    grouping = read_grouping(by, baseline, history, outcome, np.full(len(weight), landmark))
    if state is None:
        data = event_data(history, outcome, 1 if cause is None else cause, weight, landmark)
    elif cause is None and history is not None:
        data = state_data(history, outcome, state, weight)
    else:
        raise ValueError("state= takes the place of cause=, and needs a cohort that was built with events=.")
    spells, estimand = spread_over_steps(data.spells, history, outcome), data.estimand
    if estimand != "risk" and outcome.interval.any() and not outcome.schema.in_true_time:
        raise DataError(
            f"The final event lies in intervals, so the curve of a {estimand} needs a model. Fit one, and "
            "use adjusted_curves or predict_states."
        )

    spells = spells.take((spells.weight > 0) & (grouping.code[spells.subject] >= 0))
    if spells.has_intervals and grouping.from_history:
        # The groups did not exist before the landmark, so everyone's curve says who was still event-free.
        spells = replace(spells, weight=spells.weight * TurnbullCurve(spells, 0.0).share_after(landmark))
        spells = spells.take(spells.weight > 1e-9).since(landmark)
    if not later(spells.stop, landmark).any():
        raise DataError(f"Nobody is at risk after the landmark, {landmark:.12g}. Choose an earlier one.")
    clusters = None if groups is None else read_clusters(groups, outcome.ids, baseline)
    units = SamplingUnits(np.ones(len(weight)) if sampled else np.maximum(weight, 1), clusters)
    shared = spells.has_intervals or outcome.schema.in_true_time
    robust = sampled or clusters is not None or estimand == "count" or shared
    source = _Observed(
        spells, grouping.code, grouping.n_known, landmark, data.state, units, weight, data.test, robust
    )
    source.check_gaps(grouping.labels)
    variable = by if isinstance(by, str) else getattr(by, "name", None)
    return RiskCurves(source, grouping.labels, landmark, estimand, data.name, variable, outcome.unit)


class _ExactCurve:
    """A product-limit curve from the landmark on, with the methods of `TurnbullCurve`."""

    def __init__(self, spells: CurveSpells, landmark: float, state: int | None) -> None:
        self.spells = spells = spells.since(landmark)
        # Nobody changes state before the first event, so all who have entered by then show the first mix.
        first_event = spells.stop[spells.event > 0].min(initial=spells.stop.max())
        self.fit = ProductLimit(
            spells.stop,
            spells.event,
            start=spells.start,
            weight=spells.weight,
            state=spells.state,
            target=spells.target,
            initial=None if state is None else later(first_event, spells.start),
        )
        self.curve = self.fit.incidence(AWAITED) if state is None else self.fit.occupancy(state)
        self.knots, self.at = self.fit.times, self.curve.at

    def influence(self, times: Array, coefficients: Array) -> Array:
        """Return each spell's influence on ``at(times) @ coefficients``."""
        return self.curve.influence(self._gradient(times, coefficients))

    def greenwood(self, times: Array, coefficients: Array) -> Array:
        """Return Greenwood's variance of the same, for independent subjects and one kind of event."""
        moved = np.cumsum(
            (self._gradient(times, coefficients) * (1 - self.curve.values[:, None]))[:0:-1], axis=0
        )
        at_risk, events = self.fit.at_risk[:, 0], self.fit.events.sum(axis=1)
        return (events / at_risk / np.maximum(at_risk - events, 1))[::-1] @ moved**2

    def _gradient(self, times: Array, coefficients: Array) -> Array:
        gradient = np.zeros((len(self.curve.values), coefficients.shape[1]))
        np.add.at(gradient, self.curve.steps(times), coefficients)
        return gradient


@dataclass(frozen=True, eq=False)
class _Observed:
    """The `CurveSource` of observed curves; `group` and `weight` are by subject; `n_tested` are compared."""

    spells: CurveSpells
    group: Index
    n_tested: int
    landmark: float
    state: int | None
    units: SamplingUnits
    weight: Array
    method: str | None
    robust: bool
    predicted: bool = False

    @cached_property
    def _curves(self) -> dict[int, _ExactCurve | TurnbullCurve]:
        """The curve of each group in which anyone is at risk."""
        spells, group = self.spells, self.group[self.spells.subject]
        parts = {
            g: spells.take(group == g) for g in np.unique(group[later(spells.stop, self.landmark)]).tolist()
        }
        if spells.has_intervals:
            return {g: TurnbullCurve(own, self.landmark) for g, own in parts.items()}
        return {g: _ExactCurve(own, self.landmark, self.state) for g, own in parts.items()}

    def check_gaps(self, labels: Sequence[object]) -> None:
        """Warn of a curve that a few early entrants end before the rest have entered."""
        for group, own in self._curves.items():
            if not isinstance(own, _ExactCurve) or self.state is not None:
                continue
            end = own.fit.times[own.fit.occupancy().values[1:] == 0].min(initial=np.inf)
            late = ~later(end, own.spells.start) & later(own.spells.stop, own.spells.start)
            if n_late := len(np.unique(own.spells.subject[late])):
                warnings.warn(
                    f"In group {labels[group]!r}, everyone at risk had an event by time {end:.12g}, so the "
                    f"curve ends there, and the {n_late} who entered later add nothing. Give a landmark= "
                    "after that.",
                    UserWarning,
                    stacklevel=3,
                )

    def values(self, group: int, times: Array) -> Array:
        if (own := self._curves.get(group)) is None:
            return np.full(len(times), np.nan)
        values = own.at(times)
        if self.method != "mean count":  # a probability, but for rounding
            values = np.where(values > 1 - 1e-12, 1.0, np.maximum(values, 0))
        return np.where(later(times, own.spells.stop.max()), np.nan, values)

    def knots(self, group: int) -> tuple[Array, bool]:
        steps = not self.spells.has_intervals
        if (own := self._curves.get(group)) is None:
            return np.array([self.landmark]), steps
        return np.union1d(own.knots[later(own.knots, self.landmark)], own.spells.stop.max()), steps

    def covariance(self, groups: Sequence[int], times: Array, weights: Array | None) -> tuple[Array, Array]:
        curves = [self._curves[group] for group in groups]
        units = [self.units.among(own.spells.subject, own.spells.weight) for own in curves]
        if weights is None:
            parts = np.split(times, np.arange(_TIMES_AT_ONCE, len(times), _TIMES_AT_ONCE))
            batches = [(part, np.eye(len(part))) for part in parts]
        else:
            batches = [(times, weights)]
        matrices: list[Array] = []
        for batch in batches:
            if self.method == "log-rank" and not self.robust:
                variances = [own.greenwood(*batch) for own in curves if isinstance(own, _ExactCurve)]
                matrices += map(np.diag, np.transpose(variances))
                continue
            misplaced = np.zeros((len(curves), batch[1].shape[1]))
            for row, own in zip(misplaced, curves, strict=True):
                if isinstance(own, TurnbullCurve):
                    row += own.placement_error(batch[0]) @ batch[1]
            for error, *columns in zip(
                misplaced.T, *(own.influence(*batch).T for own in curves), strict=True
            ):
                each = zip(units, curves, columns, strict=True)
                terms = np.array([unit.terms(own.spells.subject, column) for unit, own, column in each])
                # The two errors are of one order. A larger placement error is itself noise, from a few
                # subjects at either end of the curve.
                sampling = terms @ terms.T
                matrices.append(sampling + np.diag(np.minimum(error**2, sampling.diagonal())))
        return np.array(matrices), np.array([unit.n - 1 if unit.between else np.inf for unit in units])

    def at_risk(self, group: int, times: Array) -> Array:
        spells = self.spells.take(self.group[self.spells.subject] == group).since(self.landmark)
        share = spells.weight / self.weight[spells.subject]
        number = self.units.copies[spells.subject] * share * later(spells.stop, spells.start)

        def total(ends: Array) -> Array:
            order = np.argsort(ends)
            # Those who are there at the landmark are counted at it.
            before = np.maximum(count_before(ends[order], times), count_up_to(ends[order], self.landmark))
            return np.append(0, np.cumsum(number[order]))[before]

        return np.rint(total(spells.start) - total(spells.stop)).astype(np.int64)

    def test(self) -> LogRankTest:
        if not self.method:
            raise ValueError(
                "The probabilities of a state have no rank test. Compare them with contrast(time)."
            )
        if self.n_tested < 2:
            raise ValueError("A test needs two groups or more. Give by=.")
        spells = self.spells.take(self.group[self.spells.subject] < self.n_tested)
        if spells.has_intervals:  # under the null hypothesis, one curve says where the events were
            spells = TurnbullCurve(spells, self.landmark).expected_spells()
        spells = spells.since(self.landmark)
        group = self.group[spells.subject]
        if len(present := np.unique(group)) < 2:
            return LogRankTest(np.nan, 0, np.nan, self.method)
        parts = [spells.take(group == each) for each in present]
        return compare_groups(parts, self.method, self.units if self.robust else None)
