"""Follow-up split into start-stop rows of constant covariates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from sksurvjm.base import check_duration, read_grid
from sksurvjm.cohort import History, Outcome, Rows, count_up_to, later, name_list, require_columns
from sksurvjm.hazard import Spells
from sksurvjm.preprocessing._base import (
    VISITS,
    RowTransformer,
    check_numeric,
    new_frame,
    take_columns,
    with_products,
)
from sksurvjm.preprocessing._records import (
    Records,
    entries,
    is_numeric,
    outside_gaps,
    pick,
    recurrences_so_far,
    sort_key,
    visits_up_to,
)
from sksurvjm.preprocessing._steps import Step


class StartStopSplitter(RowTransformer):
    """Split each subject's follow-up into rows ``(start, stop]`` on which the covariates are constant.

    A row holds what was known at its start, so a value recorded at time ``t`` acts strictly after ``t``.
    A value stays in force until the next one; before the first it is NaN, and nothing is carried backward.
    Rows run from time 0 through each visit, and the last is open-ended. Whose row it is and its span are
    in the index, so later steps need ``set_output(transform="pandas")``.

    Parameters
    ----------
    columns : list of str, optional
        The visit fields to carry; by default all. Rows are split at every visit either way.
    initial : dict, optional
        By field, the value while no record is in force: before the first, and after an expiry.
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
    cuts_ : ndarray of float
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
        initial: Mapping[str, Any] | None = None,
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

    def _learn(self, baseline: pd.DataFrame, history: History) -> None:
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
            if is_numeric(history.fields[name]) and not isinstance(value, Real | np.bool_):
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

    def _steps(self, history: History) -> list[Step]:
        initial, lag, expiry = self.initial or {}, self.lag or {}, self.expiry or {}
        return [
            Step(history, name, initial.get(name), lag.get(name, 0.0), expiry.get(name, np.inf))
            for name in self.fields_
        ]

    def _expand(self, baseline: pd.DataFrame, history: History, outcome: Outcome | None) -> Rows:
        steps = self._steps(history)
        changes = [change for step in steps for change in step.changes()]
        if len(self.cuts_):
            everyone = np.arange(history.n_subjects)
            changes.append((np.repeat(everyone, len(self.cuts_)), np.tile(self.cuts_, len(everyone))))
        subject, start, stop = _spans(history, changes)
        visits = visits_up_to(history, subject, start)
        so_far = recurrences_so_far(history, subject, visits)
        recurrence = (np.roll(so_far, -1) > so_far) & np.isfinite(stop)
        landmark = history.landmarks()[subject]
        own = ~later(start, landmark) & later(stop, landmark)

        if outcome is not None:
            exit = outcome.time[subject]
            recurrence &= ~later(stop, exit)
            stop = np.where(later(exit, stop), stop, exit)
            followed = later(exit, start)
            keep = slice(None) if followed.all() else followed
            subject, start, stop, visits = subject[keep], start[keep], stop[keep], visits[keep]
            so_far, recurrence, own = so_far[keep], recurrence[keep], own[keep]

        columns, missing = [], {}
        for step in steps:
            latest = step.latest(subject, start, visits)
            in_force = step.in_force(latest, start)
            columns.append((step.name, step.records.values(in_force, step.initial)))
            if step.initial is None:
                missing[step.name] = in_force < 0
            if step.name in name_list(self.cumulative):
                columns.append((f"{step.name}_cumulative", step.cumulative(latest, start)))
            if step.name in name_list(self.total):
                columns.append((f"{step.name}_total", step.total(latest)))
            if step.name in name_list(self.count):
                columns.append((f"{step.name}_count", step.count(latest, subject)))
        if self.recurrences:
            columns.append(("n_recurrences", so_far))
        features = new_frame([*take_columns(baseline, subject), *columns], pd.RangeIndex(len(subject)))
        if by_period := name_list(self.by_period):
            period = count_up_to(self.cuts_, start)
            indicators = {f"period{k + 1}": period == k for k in range(len(self.cuts_) + 1)}
            features = with_products(features, by_period, indicators).drop(columns=by_period)

        at_risk, unknown = outside_gaps(history, subject, visits), _patterns(missing, len(subject))
        origin = entries(history, 0.0)[subject]
        return Rows(
            "start_stop",
            features,
            baseline.index,
            subject,
            start,
            stop,
            at_risk,
            recurrence,
            own,
            origin,
            unknown,
        )

    def _recorded_at(self, X: Any, rows: Rows) -> dict[str, NDArray[np.float64]]:
        """Return, by field, when the value on each row was recorded; NaN if no record is in force."""
        history = self._read(X)[1]
        visits = visits_up_to(history, rows.subject, rows.start)
        return {
            step.name: pick(
                Records(history, step.name).time,
                step.in_force(step.latest(rows.subject, rows.start, visits), rows.start),
            )
            for step in self._steps(history)
        }

    def _time_columns(self, rows: Rows, spells: Spells) -> dict[str, NDArray[np.float64]]:
        return {"start": spells.start, "stop": spells.stop}


def split_rows(X: Any, y: Any = None, columns: Sequence[str] | None = None) -> Rows:
    """Return a cohort's start-stop rows to an estimator that splits it itself, and so needs no index."""
    return StartStopSplitter(columns=columns)._fit_rows(X, y)


def _spans(
    history: History, changes: list[tuple[NDArray[np.intp], NDArray[np.float64]]]
) -> tuple[NDArray[np.intp], NDArray[np.float64], NDArray[np.float64]]:
    """Return the subject, start and stop of the rows that time 0, the visits and the changes bound."""
    subject = np.repeat(np.arange(history.n_subjects), np.diff(history.offsets) + 1)
    start = np.insert(history.time, history.offsets[:-1], 0.0)
    if changes:
        merged = np.concatenate([sort_key(*change) for change in [(subject, start), *changes]])
        merged.sort(kind="stable")  # merges the runs that are already in order
        subject, start = merged.real.astype(np.intp), merged.imag
    start = np.where(later(start, 0), start, 0.0)
    last = np.diff(subject, append=-1) != 0
    keep = last | later(np.roll(start, -1), start)
    subject, start, last = subject[keep], start[keep], last[keep]
    return subject, start, np.where(last, np.inf, np.roll(start, -1))


def _patterns(missing: dict[str, NDArray[np.bool_]], n_rows: int) -> pd.Categorical:
    """Return, for each row, the tuple of the names that are missing on it."""
    codes = np.zeros(n_rows, dtype=np.intp)
    patterns: list[tuple[str, ...]] = [()]
    for name, where in missing.items():
        extended, previous = pd.factorize(codes[where])
        codes[where] = len(patterns) + extended
        patterns += [(*patterns[k], name) for k in previous]
    return pd.Categorical.from_codes(codes, pd.Index(patterns, tupleize_cols=False), validate=False)
