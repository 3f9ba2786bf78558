"""What a threshold would have done in service: how many alerts, how many of them right, and how early."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sksurvjm.base import WeightType, check_duration
from sksurvjm.cohort import (
    AT_RISK,
    Cohort,
    OutcomeTable,
    PerSubject,
    as_frame,
    later,
    parse_numbers,
    parse_times,
    require_columns,
    sort_key,
    upper_edge,
)
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.metrics._accuracy import observed_risk
from sksurvjm.metrics._estimate import Counts, Estimate
from sksurvjm.metrics._labels import GroupLabels
from sksurvjm.metrics._registry import METRICS, warn_undefined
from sksurvjm.metrics._results import by_group
from sksurvjm.metrics._study import Cause, ValidationStudy
from sksurvjm.metrics._window import CASE, Window
from sksurvjm.numerics import Array, Flags, Index, ProductLimit

_UNDEFINED = (np.nan, np.nan, np.nan)
_FIGURES = ("alerts_per_time", "ppv", "sensitivity", "lead_time")
# An estimate and the limits of its 95% interval.
Figures = tuple[float, float, float]


def alert_table(
    risks: pd.DataFrame,
    y: OutcomeTable,
    thresholds: ArrayLike,
    *,
    horizon: float,
    snooze: float = 0,
    cause: Cause = 1,
    X: Cohort | None = None,
    by: GroupLabels | None = None,
    sample_weight: PerSubject | None = None,
    weight_type: WeightType = "sampling",
    follow_up_end: PerSubject | str | None = None,
    groups: GroupLabels | None = None,
) -> pd.DataFrame:
    """Replay a cohort's risks, and give the workload, the yield and the lead time of each threshold.

    An alert is raised whenever a subject who is at risk has a risk of at least the threshold. It is true if
    the event follows within the horizon, and false if it does not, also when a competing event such as
    discharge comes first. Those who are censored are stood for by the rest, through Kaplan-Meier weights.

    Parameters
    ----------
    risks : dataframe
        Indexed by id, with ``landmark`` and ``risk``, as from ``risk_history(every=, until=y["time"])``. Any
        score will do, and NaN raises no alert.
    y : dataframe
        The outcome of the same subjects.
    thresholds : float or array
    horizon : float
    snooze : float, default=0
        After an alert, the subject raises no other until this much time has passed.
    cause, X, by, sample_weight, weight_type, follow_up_end, groups
        As for :func:`dynamic_auc`. Only alerts whose window ends by `follow_up_end` count towards ``ppv``.

    Returns
    -------
    pandas.DataFrame
        By threshold, or by group and threshold. Each of the last four figures has a 95% interval, as
        ``ppv_lower`` and ``ppv_upper``, that allows for the likeness of one subject's alerts.

        - ``alerts`` and ``events``: how many there were.
        - ``alerts_per_time``: alerts per unit of one subject's time at risk.
        - ``ppv``: the share of alerts that are true.
        - ``sensitivity``: the share of events that had an alert within the horizon before them.
        - ``lead_time``: for those events, the median time since the first such alert.

    Examples
    --------
    >>> import pandas as pd
    >>> import sksurvjm as sj
    >>> y = pd.DataFrame({"time": [2.5, 3], "event": [True, False]}, index=["Ann", "Bob"])
    >>> risks = pd.DataFrame({"landmark": [0, 1, 2] * 2, "risk": [0.1, 0.4, 0.6, 0.3, 0.1, 0.1]},
    ...                      index=["Ann"] * 3 + ["Bob"] * 3)
    >>> table = sj.alert_table(risks, y, [0.2, 0.5], horizon=2)
    >>> table[["alerts", "ppv", "sensitivity", "lead_time"]].round(2)
               alerts   ppv  sensitivity  lead_time
    threshold
    0.2             3  0.67          1.0        1.5
    0.5             1  1.00          1.0        0.5
    """
    check_duration(snooze, "snooze", allow_zero=True)
    cuts = np.unique(np.asarray(thresholds, dtype=np.float64))
    if not len(cuts) or np.isnan(cuts).any():
        raise ValueError(f"thresholds must hold at least one number, and no NaN; got {thresholds!r}.")
    study = ValidationStudy(
        y,
        X,
        horizon=horizon,
        cause=cause,
        sample_weight=sample_weight,
        weight_type=weight_type,
        follow_up_end=follow_up_end,
        groups=groups,
    )
    study.require_cause()
    if study.outcome.interval.any():
        raise DataError(
            "Some events are known only to lie in an interval, so it cannot be said whether an alert came "
            "before them. alert_table needs exact times."
        )
    replay, everyone = Replay.read(risks, study), np.zeros(len(study.sample_weight), dtype=np.intp)
    codes, labels = (everyone, [None]) if by is None else pd.factorize(study.labels(by, "by"), True, False)
    tables, undefined = [], []
    for code, label in enumerate(labels):
        part = replay.take(np.flatnonzero(codes[replay.rows.subject] == code))
        found = [part.figures(part.alerts(cut, float(snooze))) for cut in cuts]
        tables.append(pd.DataFrame([row for row, _ in found], pd.Index(cuts, name="threshold")))
        place = "" if by is None else f" in group {label!r}"
        undefined += [(f"threshold {cut:g}{place}", why) for cut, (_, why) in zip(cuts, found, strict=True)]
    warn_undefined(undefined, stacklevel=3)
    table = tables[0] if by is None else by_group(list(labels), tables)
    table.attrs = {"time_unit": study.unit} if study.unit else {}
    return table


@dataclass(frozen=True)
class Replay:
    """Each subject's time at risk, cut into rows at their predictions and at anything that may restart it.

    Attributes
    ----------
    rows : Window
        In order of subject and landmark. Each is followed to the next event of interest, or to the exit.
    risk : ndarray of float
        NaN where there is no prediction.
    """

    study: ValidationStudy
    rows: Window
    risk: Array

    @classmethod
    def read(cls, risks: pd.DataFrame, study: ValidationStudy) -> Replay:
        """Join predictions to the outcome."""
        subject, landmark, risk = _read_risks(risks, study)
        parts = [(subject, landmark), (np.arange(len(study.outcome.entry)), study.outcome.entry)]
        if (history := study.history) is not None and (AT_RISK in history or history.events().names):
            parts.append((history.subject, history.time))
        subject, landmark = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(sort_key(subject, landmark), kind="stable")
        subject, landmark = subject[order], landmark[order]
        risk = np.append(risk, np.full(len(order) - len(risk), np.nan))[order]
        eligible, _, exit, event = study.follow(landmark, subject)
        weight, counted = study.sample_weight[subject], not study.sampled
        rows = Window(subject, landmark, exit, event, weight, study.horizon, counted, study.units)
        return cls(study, rows, risk).take(np.flatnonzero(eligible))

    def take(self, rows: Index) -> Replay:
        """Return some of the rows."""
        return replace(self, rows=self.rows.take(rows), risk=self.risk[rows])

    def alerts(self, threshold: float, snooze: float) -> Index:
        """Return the rows that raise an alert."""
        high = np.flatnonzero(self.risk >= threshold)
        if not snooze or not len(high):
            return high
        subject, time = self.rows.subject[high], self.rows.landmark[high]
        awake = np.searchsorted(sort_key(subject, upper_edge(time)), sort_key(subject, time + snooze))
        awake = np.maximum(awake, np.arange(len(high)) + 1)
        # Every subject's next alert is found at once, so there are as many turns as one subject has alerts.
        raised, current = np.zeros(len(high), dtype=bool), np.flatnonzero(np.diff(subject, prepend=-1))
        owner = np.append(subject, -1)
        while len(current):
            raised[current] = True
            current = awake[current][owner[awake[current]] == subject[current]]
        return high[raised]

    def figures(self, alerts: Index) -> tuple[dict[str, float], str | None]:
        """Return the table's row for these alerts, and why any figure is undefined."""
        rows = self.rows
        again = (np.diff(rows.subject, append=-1) == 0) & ~later(np.roll(rows.exit, -1), rows.exit)
        events = np.flatnonzero((rows.event == CASE) & ~again)  # the last row before each
        ppv, reason = self._ppv(alerts)
        found = (self._rate(alerts), ppv, *self._by_event(alerts, events))
        count = rows.sample_weight if rows.counted else np.ones(len(rows.subject))
        row = {"alerts": round(count[alerts].sum()), "events": round(count[events].sum())}
        row |= {name: figures[0] for name, figures in zip(_FIGURES, found, strict=True)}
        for name, (_, lower, upper) in zip(_FIGURES, found, strict=True):
            row |= {f"{name}_lower": lower, f"{name}_upper": upper}
        return row, reason if len(events) else "there is no event"

    def _rate(self, alerts: Index) -> Figures:
        rows = self.rows
        if not len(rows.subject):
            return _UNDEFINED
        next_row = np.where(np.diff(rows.subject, append=-1) == 0, np.roll(rows.landmark, -1), np.inf)
        time = rows.sample_weight * (np.minimum(next_row, rows.exit) - rows.landmark)
        raised = rows.sample_weight * np.bincount(alerts, minlength=len(time))
        rate, most = raised.sum() / time.sum(), rows.sample_weight @ ~np.isnan(self.risk) / time.sum()
        influence = rows.subject, (raised - rate * time) / time.sum()
        estimate = self._estimate(rate, influence, rows, raised > 0)
        return _figures(replace(estimate, scale="log", bounds=(0, max(most, rate))))

    def _ppv(self, alerts: Index) -> tuple[Figures, str | None]:
        window, end = self.rows.take(alerts), self.study.follow_up_end
        if end is not None:
            window = window.take(
                np.flatnonzero(~later(window.landmark + window.horizon, end[window.subject]))
            )
        if not len(window.subject):
            return _UNDEFINED, "there is no alert to judge"
        if reason := METRICS["brier"].obstacle(window):
            return _UNDEFINED, reason
        found = observed_risk(window)
        return _figures(
            self._estimate(found.value, (window.subject, found.influence), window, window.case)
        ), None

    def _by_event(self, alerts: Index, events: Index) -> tuple[Figures, Figures]:
        """Return the sensitivity and the median lead time."""
        if not len(events):
            return _UNDEFINED, _UNDEFINED
        rows, outcome = self.rows, self.study.outcome
        timely = alerts[
            (rows.event[alerts] == CASE) & ~later(rows.exit, rows.landmark + rows.horizon)[alerts]
        ]
        lead = np.zeros(len(events))
        np.maximum.at(lead, np.searchsorted(events, timely), (rows.exit - rows.landmark)[timely])
        ended, caught = rows.take(events), lead > 0

        # A late event stands for those that censoring hid.
        followed = np.unique(rows.subject)
        uncensored = ProductLimit(
            (outcome.time - outcome.entry)[followed],
            (outcome.event[followed] == 0) | outcome.recurrent,
            weight=self.study.sample_weight[followed],
            censored_first=True,
        ).occupancy()
        step = uncensored.steps(ended.exit - outcome.entry[ended.subject], before=True)
        weight = ended.sample_weight / uncensored.values[step]

        def share(of: Flags, among: Flags) -> Estimate:
            part = weight * among / (weight @ among)
            own = part * (of - (value := float(part @ of)))
            by_step = np.bincount(step, own, len(uncensored.values)).astype(np.float64)
            by_step[step] /= uncensored.values[step]
            influence = np.append(ended.subject, followed), np.append(own, -uncensored.influence(by_step))
            return self._estimate(value, influence, ended.take(np.flatnonzero(among)), of[among])

        sensitivity = _figures(share(caught, np.ones(len(events), dtype=bool)))
        if not caught.any():
            return sensitivity, _UNDEFINED
        median = _quantile(lead[caught], weight[caught], 0.5, rows.horizon)
        # Woodruff's interval: the quantiles at the limits of the share that lies below the median.
        below = share(lead <= median, caught)
        spread = 1.96 * np.fmax(below.se, 0.5 / np.sqrt(below.n_units))
        lower, upper = (
            _quantile(lead[caught], weight[caught], 0.5 + d, rows.horizon) for d in (-spread, spread)
        )
        return sensitivity, (median, lower, upper)

    def _estimate(self, value: float, influence: tuple[Index, Array], rows: Window, hit: Flags) -> Estimate:
        """Return a share of some rows, from the influence of each subject and the rows that it counts."""
        units = self.study.units.among(rows.subject, rows.sample_weight)
        kinds = (rows.subject, rows.subject[hit], rows.subject[~hit])
        return Estimate(
            metric="alerts",
            estimate=float(value),
            influence=units.terms(*influence),
            n_units=units.n,
            scale="logit",
            bounds=(0, 1),
            counts=Counts(*(round(units.copies[np.unique(subjects)].sum()) for subjects in kinds)),
        )


def _figures(estimate: Estimate) -> Figures:
    return estimate.estimate, *estimate.interval()


def _quantile(values: Array, weight: Array, chance: float, most: float) -> float:
    """Return a weighted quantile of values between 0 and `most`; at a flat stretch, its middle."""
    if not 0 < chance < 1:
        return most * (chance >= 1)
    order = np.argsort(values)
    reached = np.cumsum(weight[order]) / weight.sum()
    ends = np.minimum(np.searchsorted(reached, [chance - 1e-10, chance + 1e-10]), len(order) - 1)
    return float(values[order][ends].mean())


def _read_risks(risks: pd.DataFrame, study: ValidationStudy) -> tuple[Index, Array, Array]:
    """Return the subject, time and risk of each prediction, having checked that they cover the cohort."""
    table, outcome = as_frame(risks), study.outcome
    require_columns(["landmark", "risk"], table.columns, "risks")
    if "cause" in table.attrs and not study.asks(made := table.attrs["cause"]):
        raise DataError(
            f"risks answers another question: its cause is {made}, not {study.cause}. Give risk_history and "
            "alert_table the same cause=."
        )
    if set(outcome.ids.names) <= set(table.columns):
        table = table.set_index(list(outcome.ids.names))
    if not outcome.ids.is_unique:
        raise DataError("y repeats some ids, so the risks cannot be matched to it. Give each row its own.")
    subject, landmark = outcome.ids.get_indexer(table.index), parse_times(table["landmark"])
    if (bad := (subject < 0) | ~np.isfinite(landmark)).any():
        raise DataError(
            f"risks has rows with no landmark, or whose id is not in y: "
            f"{first_few(table.index[bad].unique())}. Index it by id, as risk_history does."
        )
    if (twice := pd.Index(sort_key(subject, landmark)).duplicated()).any():
        raise DataError(
            f"risks has several rows at one landmark for subjects {first_few(table.index[twice].unique())}. "
            "Keep one model's, from one fold."
        )
    first = np.full(len(outcome.ids), np.inf)
    np.minimum.at(first, subject, landmark - outcome.entry[subject])
    # A stay may end before its first prediction is due.
    due = first[np.isfinite(first)].max(initial=0)
    if (lacking := np.isinf(first) & later(outcome.time - outcome.entry, due) & ~outcome.same_day).any():
        raise DataError(
            f"risks has no rows for subjects {first_few(outcome.ids[lacking])} of y, whose events would "
            "count as missed. Leave them out of y, or give them a risk of NaN."
        )
    return subject, landmark, parse_numbers(table["risk"]).to_numpy()
