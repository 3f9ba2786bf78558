"""Follow-up split into start-stop rows of constant covariates."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from numbers import Real

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sksurvjm.base import check_duration, read_grid
from sksurvjm.cohort import (
    RECURRENCE,
    Cohort,
    History,
    Outcome,
    OutcomeTable,
    Rows,
    as_frame,
    count_up_to,
    later,
    name_list,
    position_after,
    read_outcome,
    read_times,
    require_columns,
    sort_key,
    split_cohort,
)
from sksurvjm.exceptions import DataError
from sksurvjm.hazard import join_outcome
from sksurvjm.numerics import Array, Flags, Index
from sksurvjm.preprocessing._base import (
    VISITS,
    Columns,
    RowTransformer,
    check_numeric,
    new_frame,
    take_columns,
    with_products,
)
from sksurvjm.preprocessing._history_features import recurrences_so_far, state_names, states
from sksurvjm.preprocessing._records import not_in_gap, only_when_true, pick, values_of
from sksurvjm.preprocessing._steps import Step


class StartStopSplitter(RowTransformer):
    """Split each subject's follow-up into rows ``(start, stop]`` on which the covariates are constant.

    A row holds what was known at its start, so a value recorded at time ``t`` acts strictly after ``t``.
    A value stays in force until the next one; before the first it is NaN, and nothing is carried backward.
    Rows run from time 0 through each visit and event, and the last is open-ended. Whose row it is and its
    span are in the index, so later steps need ``set_output(transform="pandas")``.

    Parameters
    ----------
    columns : list of str, optional
        The visit fields to carry; by default all. Rows are split at every visit either way.
    initial : dict, optional
        By field, the value while no record is in force: before the first, and after an expiry. It is
        0 for a field that is recorded only when true, such as a diagnosis.
    lag : dict, optional
        By field, how long after it is recorded a value takes effect. It delays the field's sums too.
    expiry : dict, optional
        By field, for how long a value is carried once in effect.
    cumulative : list of str, optional
        Adds ``<field>_cumulative``: the integral of the value in force, up to the row's start.
    total : list of str, optional
        Adds ``<field>_total``: the sum of the values recorded so far.
    count : list of str, optional
        Adds ``<field>_count``: the number of values recorded so far.
    recurrences : bool, default=False
        Adds ``n_recurrences``: the number of earlier recurrent events.
    cuts : array-like of float, optional
        More times at which every subject's follow-up is split.
    by_period : list of str, optional
        Numeric columns whose effect may change at the `cuts`. Each is replaced by ``<column>_period1``,
        ``<column>_period2``, ..., equal to it in that period and 0 in the others.

    Attributes
    ----------
    fields_ : list of str
        The visit fields that are carried.
    initial_ : dict
        The initial values, given or found.
    cuts_ : ndarray of float
    time_unit_ : str or None
    feature_names_in_ : ndarray of object
    n_features_in_ : int

    See Also
    --------
    audit_risk_set : Who was at risk at a time, and with which values.
    """

    def __init__(
        self,
        *,
        columns: Sequence[str] | None = None,
        initial: Mapping[str, Hashable] | None = None,
        lag: Mapping[str, float] | None = None,
        expiry: Mapping[str, float] | None = None,
        cumulative: Sequence[str] | None = None,
        total: Sequence[str] | None = None,
        count: Sequence[str] | None = None,
        recurrences: bool = False,
        cuts: ArrayLike | None = None,
        by_period: Sequence[str] | None = None,
    ) -> None:
        self.columns = columns
        self.initial = initial
        self.lag = lag
        self.expiry = expiry
        self.cumulative = cumulative
        self.total = total
        self.count = count
        self.recurrences = recurrences
        self.cuts = cuts
        self.by_period = by_period

    def _learn(self, baseline: pd.DataFrame, history: History, outcome: Outcome | None) -> None:
        fields = history.names if self.columns is None else name_list(self.columns)
        require_columns(fields, history.names, VISITS)
        for option in ("initial", "lag", "expiry"):
            if not isinstance(value := getattr(self, option), Mapping | None):
                raise ValueError(
                    f"{option} must be a dict by visit field, such as {{'dose': 1}}; got {value!r}."
                )
        for option in ("initial", "lag", "expiry", "cumulative", "total", "count"):
            require_columns(name_list(getattr(self, option)), fields, f"{option}: the carried visit history")
        check_numeric([*name_list(self.cumulative), *name_list(self.total)], history, "it is to be summed")
        for name, value in (self.initial or {}).items():
            if history.is_numeric(name) and not isinstance(value, Real | np.bool_):
                raise ValueError(f"initial[{name!r}] must be a number, like the field; got {value!r}.")
        for name, value in (self.lag or {}).items():
            check_duration(value, f"lag[{name!r}]", allow_zero=True)
        for name, value in (self.expiry or {}).items():
            check_duration(value, f"expiry[{name!r}]")
        cuts = read_grid(self.cuts, "cuts")
        self.cuts_ = cuts[later(cuts, 0)]
        if name_list(self.by_period) and not len(self.cuts_):
            raise ValueError("by_period needs cuts: the times at which the effects may change.")
        self.fields_ = fields
        found = {name: 0.0 for name in fields if only_when_true(history.records(name))}
        self.initial_ = {**found, **(self.initial or {})}

    def _steps(self, history: History) -> list[Step]:
        lag, expiry = self.lag or {}, self.expiry or {}
        return [
            Step(
                name,
                self._records(history, name),
                self.initial_.get(name),
                float(read_times(lag.get(name, 0.0))),
                float(read_times(expiry.get(name, np.inf))),
            )
            for name in self.fields_
        ]

    def _expand(self, baseline: pd.DataFrame, history: History, outcome: Outcome | None) -> Rows:
        sums = {option: name_list(getattr(self, option)) for option in ("cumulative", "total", "count")}
        rows = _split(baseline, history, outcome, self._steps(history), self.cuts_, **sums)
        features = rows.features
        if self.recurrences:
            so_far = recurrences_so_far(rows.events, rows.subject, rows.start)
            features = new_frame([*features.items(), ("n_recurrences", so_far)], features.index)
        if by_period := name_list(self.by_period):
            period = count_up_to(self.cuts_, rows.start)
            indicators = {f"period{k + 1}": period == k for k in range(len(self.cuts_) + 1)}
            features = with_products(features, by_period, indicators).drop(columns=by_period)
        return replace(rows, features=features)

    def _recorded_at(self, X: Cohort, rows: Rows) -> dict[str, Array]:
        """Return, by field, when the value on each row was recorded; NaN if no record is in force."""
        history = self._read(X)[1]
        visits = position_after(history.subject, history.time, rows.subject, rows.start)
        return {
            step.name: pick(
                step.records.time, step.in_force(step.latest(rows.subject, rows.start, visits), rows.start)
            )
            for step in self._steps(history)
        }

    def _table(self, rows: Rows, outcome: Outcome) -> tuple[Index, Columns]:
        row, columns = time_at_risk(rows, outcome)
        return row, [*columns.items(), *take_columns(rows.features, row)]


def time_at_risk(rows: Rows, outcome: Outcome) -> tuple[Index, dict[str, np.ndarray]]:
    """Return the row behind each stretch at risk, and columns that say when it is and how it ends."""
    events = rows.events
    named = bool(set(events.names) - {RECURRENCE})
    # A table has a line for each stretch of time, however many events end it, and keeps the recorded exit.
    spells = join_outcome(
        replace(rows, events=events.none()) if named else rows, replace(outcome, after=None)
    )
    spells = spells.where(~spells.pre_entry)
    columns = {"start": spells.start, "stop": spells.stop}
    if outcome.interval.any():
        found = (spells.event > 0) & outcome.interval[spells.subject]
        columns["after"] = np.where(found, outcome.after[spells.subject], spells.stop)
    columns["event"] = spells.event if outcome.n_causes > 1 else spells.event > 0
    if named and not all(events.recurrent):
        columns["state"] = state_names(events, states(events, spells.subject, spells.start)[0])
    for kind, name in enumerate(events.names if named else ()):
        own = events.select(events.kind == kind)
        ends = [position_after(own.subject, own.time, spells.subject, t) for t in (spells.start, spells.stop)]
        if name in columns:
            raise DataError(f"The table would have two columns named {name!r}. Rename that event.")
        columns[name] = ends[1] - ends[0] if events.recurrent[kind] else ends[1] > ends[0]
    return spells.row, columns


def split_history(
    baseline: pd.DataFrame,
    history: History,
    outcome: Outcome | None = None,
    columns: Sequence[str] | None = None,
) -> Rows:
    """Return the start-stop rows of a history that is already read; given the outcome, up to each exit."""
    names = history.names if columns is None else columns
    require_columns(names, history.names, VISITS)
    steps = [Step(name, history.records(name)) for name in names]
    return _split(baseline, history, outcome, steps, np.empty(0))


def split_rows(X: Cohort, y: OutcomeTable | None = None, columns: Sequence[str] | None = None) -> Rows:
    """Return a cohort's start-stop rows."""
    baseline, history = split_cohort(as_frame(X))
    return split_history(baseline, history, None if y is None else read_outcome(y, baseline.index), columns)


def _split(
    baseline: pd.DataFrame,
    history: History,
    outcome: Outcome | None,
    steps: list[Step],
    cuts: Array,
    cumulative: Sequence[str] = (),
    total: Sequence[str] = (),
    count: Sequence[str] = (),
) -> Rows:
    changes = [change for step in steps for change in step.changes()]
    if len(cuts):
        everyone = np.arange(history.n_subjects)
        changes.append((np.repeat(everyone, len(cuts)), np.tile(cuts, len(everyone))))
    subject, start, stop, visits = _spans(history, changes)
    if outcome is not None:
        exit = outcome.time[subject]
        stop = np.where(later(exit, stop), stop, exit)
        if not (followed := later(exit, start)).all():
            subject, start, stop, visits = (values[followed] for values in (subject, start, stop, visits))
    landmark = history.landmarks()[subject]
    own = ~later(start, landmark) & later(stop, landmark)

    columns, missing = take_columns(baseline, subject), {}
    for step in steps:
        latest = step.latest(subject, start, visits)
        in_force = step.in_force(latest, start)
        columns.append((step.name, values_of(step.records, in_force, step.initial)))
        if step.initial is None:
            missing[step.name] = in_force < 0
        if step.name in cumulative:
            columns.append((f"{step.name}_cumulative", step.cumulative(latest, start)))
        if step.name in total:
            columns.append((f"{step.name}_total", step.total(latest)))
        if step.name in count:
            columns.append((f"{step.name}_count", step.count(latest, subject)))
    return Rows(
        "start_stop",
        new_frame(columns, pd.RangeIndex(len(subject))),
        baseline.index,
        subject,
        start,
        stop,
        not_in_gap(history, subject, start),
        own,
        history.entries()[subject],
        _patterns(missing, len(subject)),
        events=history.events(),
        unit=history.unit,
    )


def _spans(history: History, changes: list[tuple[Index, Array]]) -> tuple[Index, Array, Array, Index]:
    """Return the rows that time 0, the visits and the changes bound; every event is at a visit.

    They are given as subject, start, stop, and the position just past the visits up to the start.
    """
    subject = np.repeat(np.arange(history.n_subjects), np.diff(history.offsets) + 1)
    start = np.insert(history.time, history.offsets[:-1], 0.0)
    if changes:
        merged = np.concatenate([sort_key(*change) for change in [(subject, start), *changes]])
        merged.sort(kind="stable")  # merges the runs that are already in order
        subject, start = merged.real.astype(np.intp), merged.imag
    start = np.where(later(start, 0), start, 0.0)
    last = np.diff(subject, append=-1) != 0
    kept = np.flatnonzero(last | later(np.roll(start, -1), start))
    subject, start, last = subject[kept], start[kept], last[kept]
    visits = position_after(history.subject, history.time, subject, start) if changes else kept - subject
    return subject, start, np.where(last, np.inf, np.roll(start, -1)), visits


def _patterns(missing: dict[str, Flags], n_rows: int) -> pd.Categorical:
    """Return, for each row, the tuple of the names that are missing on it."""
    codes = np.zeros(n_rows, dtype=np.intp)
    patterns: list[tuple[str, ...]] = [()]
    for name, where in missing.items():
        extended, previous = pd.factorize(codes[where])
        codes[where] = len(patterns) + extended
        patterns += [(*patterns[k], name) for k in previous]
    return pd.Categorical.from_codes(codes, pd.Index(patterns, tupleize_cols=False), validate=False)
