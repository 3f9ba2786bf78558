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
    Cohort,
    History,
    Outcome,
    Rows,
    count_up_to,
    later,
    name_list,
    position_after,
    read_times,
    require_columns,
)
from sksurvjm.numerics import Array, Index
from sksurvjm.preprocessing._base import (
    VISITS,
    Columns,
    RowTransformer,
    by_field,
    check_numeric,
    named_fields,
    new_frame,
    take_columns,
    with_products,
)
from sksurvjm.preprocessing._history_features import recurrences_so_far
from sksurvjm.preprocessing._records import pick
from sksurvjm.preprocessing._start_stop import split_steps, time_at_risk
from sksurvjm.preprocessing._steps import StepFunction
from sksurvjm.records import increasing, require, stored


@stored("start_stop_rows")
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
        0 for the cohort's `indicators`: fields that are recorded only when true, such as a diagnosis.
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
    schema_ : Schema
        What the training data mean. New data are checked against it.
    time_unit_ : str or None
    feature_names_in_ : ndarray of object
    n_features_in_ : int

    See Also
    --------
    audit_risk_set : Who was at risk at a time, and with which values.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_pbc(), id="id", visit_time="day", event_time="futime",
    ...                       event="death", varying=["bili"])
    >>> sj.StartStopSplitter(count=["bili"]).to_table(X, y).head(2)
       id  start   stop  event  bili  bili_count
    0   1    0.0  192.0  False  14.5         1.0
    1   1  192.0  400.0   True  21.3         2.0
    """

    cuts_: Array
    initial_: dict[str, Hashable]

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

    def needs_past(self) -> bool:
        """Return whether a row depends on more of the visits than each field's latest value."""
        return bool(self.lag or self.expiry) or any(map(name_list, (self.cumulative, self.total, self.count)))

    def _learn(self, baseline: pd.DataFrame, history: History, outcome: Outcome | None) -> None:
        fields = history.names if self.columns is None else named_fields(self.columns, history.names)
        require_columns(fields, history.names, VISITS)
        for option in ("initial", "lag", "expiry"):
            if not isinstance(value := getattr(self, option), Mapping | None):
                raise ValueError(
                    f"{option} must be a dict by visit field, such as {{'dose': 1}}; got {value!r}."
                )
        for option in ("initial", "lag", "expiry", "cumulative", "total", "count"):
            require_columns(
                named_fields(getattr(self, option), fields), fields, f"{option}: the carried visit history"
            )
        summed = named_fields([*name_list(self.cumulative), *name_list(self.total)], fields)
        check_numeric(summed, history, "it is to be summed")
        initial = by_field(self.initial, fields)
        for name, value in initial.items():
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
        self.initial_ = {name: 0.0 for name in fields if name in (history.schema.indicators or ())} | initial

    def _keeps_text(self, name: str) -> bool:
        return isinstance(self.initial, Mapping) and isinstance(self.initial.get(name), str)

    def _steps(self, history: History) -> list[StepFunction]:
        lag, expiry = by_field(self.lag, self.fields_), by_field(self.expiry, self.fields_)
        return [
            StepFunction(
                name,
                self._records(history, name),
                self.initial_.get(name),
                float(read_times(lag.get(name, 0.0))),
                float(read_times(expiry.get(name, np.inf))),
            )
            for name in self.fields_
        ]

    def _expand(self, baseline: pd.DataFrame, history: History, outcome: Outcome | None) -> Rows:
        sums = {
            how: named_fields(getattr(self, how), self.fields_) for how in ("cumulative", "total", "count")
        }
        rows = split_steps(baseline, history, outcome, self._steps(history), self.cuts_, **sums)
        features = rows.features
        if self.recurrences:
            so_far = recurrences_so_far(rows.events, rows.subject, rows.start)
            features = new_frame([*features.items(), ("n_recurrences", so_far)], features.index)
        if by_period := named_fields(self.by_period, features):
            period = count_up_to(self.cuts_, rows.start)
            indicators = {f"period{k + 1}": period == k for k in range(len(self.cuts_) + 1)}
            features = with_products(features, by_period, indicators).drop(columns=by_period)
        return replace(rows, features=features, cuts=tuple(self.cuts_.tolist()))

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

    def _after_load(self) -> None:
        super()._after_load()
        require(increasing(self.cuts_), "increasing cuts")
        for option in ("lag", "expiry"):
            for length in (getattr(self, option) or {}).values():
                check_duration(length, option, allow_zero=option == "lag")
