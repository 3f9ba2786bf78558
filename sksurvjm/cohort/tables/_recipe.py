"""How a study's tables are read, kept so that later tables are read in the same way."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sksurvjm.cohort._as_of import time_at
from sksurvjm.cohort._calendar import one_date, read_dates
from sksurvjm.cohort._frames import as_frame, read_schema, require_columns
from sksurvjm.cohort._history import History
from sksurvjm.cohort._time import later
from sksurvjm.cohort._types import Table
from sksurvjm.cohort.tables._clock import Clock
from sksurvjm.cohort.tables._events import EventColumns, column_pairs
from sksurvjm.cohort.tables._reading import Reading
from sksurvjm.cohort.tables._subjects import Subjects, name_list
from sksurvjm.cohort.tables._training_tables import ColumnType, TrainingTables, learn_variables, units_by_test
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.numerics import Flags
from sksurvjm.records import require, stored


@stored("recipe", options=True)
@dataclass(frozen=True, kw_only=True)
class Recipe(Reading):
    """The keywords of :func:`make_cohort`, kept for the tables of other patients.

    The first tables that it makes a cohort of also teach it their tests, levels, units and kinds of time.
    Later tables are read to match: a missing column, an unknown level or another unit is an error that names
    it. It holds no id and no subject's values, and so no levels of a column that has one for every few
    subjects.

    Parameters
    ----------
    **keywords
        Any of those of :func:`make_cohort`, but for the tables and `return_account`.
    events : dict, optional
        Events in columns of the subject table. A table of events is given to the methods instead.
    unit : str, optional
        With `test`, the column that gives the unit of each result.
    new_levels : list of str, optional
        Columns that may take levels which training lacked, and whose levels are not kept. :func:`save` adds
        a model's `cluster`.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> pbc = sj.datasets.load_pbc()
    >>> recipe = sj.Recipe(id="id", visit_time="year", event_time="years", event="death",
    ...                    baseline=["age"], varying=["albumin"])
    >>> X, y = recipe.make_cohort(pbc)
    >>> recipe.nest_visits(pbc.query("id == 2")).shape
    (1, 2)
    """

    events: EventColumns | None = None
    unit: str | None = None
    new_levels: Sequence[Hashable] = ()
    _layout: TrainingTables | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.events, Mapping | None):
            raise TypeError(
                "A Recipe holds no data, so its events= is a dict of columns. Give a table of events to its "
                "methods, as in recipe.make_cohort(subjects, visits, events=table)."
            )
        if self.unit is not None and self.test is None:
            raise ValueError(
                "unit= names the column with the unit of each result, and needs test= and value=."
            )
        object.__setattr__(self, "new_levels", name_list(self.new_levels))

    def __repr__(self) -> str:
        given = ((each.name, getattr(self, each.name), each.default) for each in fields(self) if each.init)
        shown = (f"{name}={value!r}" for name, value, default in given if value not in (default, []))
        return f"Recipe({', '.join(shown)})"

    def make_cohort(
        self,
        subjects: Table,
        visits: Table | None = None,
        *,
        events: Table | None = None,
        return_account: bool = False,
    ) -> tuple[Any, ...]:
        """Return ``X, y`` as :func:`make_cohort` does; the first call learns, and later ones check.

        Parameters
        ----------
        subjects, visits, events : dataframe
        return_account : bool, default=False
        """
        if self.event is None or self.event_time is None:
            raise ValueError("make_cohort needs a Recipe with event= and event_time=.")
        tables = self._tables(subjects, visits, events)
        X, y, *account = self._reading().cohort(*tables, account=return_account)
        if self._layout is None:
            # New patients are too few to show the step that their times were rounded to.
            object.__setattr__(self, "time_resolution", read_schema(X).time_resolution)
            object.__setattr__(self, "_layout", self._learn(X, y, tables))
        else:
            X = self._layout.conform(X, self.visit_time)
        return X, y, *account

    def nest_visits(
        self, subjects: Table, visits: Table | None = None, *, events: Table | None = None, at: object = None
    ) -> pd.DataFrame:
        """Return `X` for patients whose outcome is not known, as :func:`nest_visits` does.

        Parameters
        ----------
        subjects, visits, events : dataframe
            The columns of the outcome may be absent.
        at : date or str, optional
            Cut each history at this moment, on the patient's own clock, so that ``landmark="last_visit"``
            predicts from it. A date with no time is its midnight. It needs `origin` and `time_unit`.

            The prediction functions then give NaN to those who cannot be scored, with a warning, and with
            the reason by id in ``attrs["not_scored"]``: they had not entered, the tables show that they
            had left, they lack a value that the model needs, or the model does not reach their time.

        Returns
        -------
        pandas.DataFrame
            With a row for every patient.
        """
        if not any(len(as_frame(table)) for table in (subjects, visits, events) if table is not None):
            return self._nobody(as_frame(subjects))
        try:
            return self._nest(subjects, visits, events, at)
        except DataError:
            if at is None or self.origin is None:
                raise
        # Later rows change no value, so they are worth a second reading only if one may have been refused.
        return self._nest(*self._as_they_stood(subjects, visits, events, at), at)

    def _nobody(self, subjects: pd.DataFrame) -> pd.DataFrame:
        """Return the cohort of an empty ward, whose tables have no values to tell their columns' types by."""
        people = Subjects.read(subjects, self.id, self.baseline, "The subject table")
        fields = dict.fromkeys(self.varying if self._layout is None else self._layout.fields, pa.nulls(0))
        return people.cohort(self.baseline, History(np.zeros(1, dtype=np.intp), np.empty(0), fields))

    def _as_they_stood(
        self, subjects: Table, visits: Table | None, events: Table | None, at: object
    ) -> tuple[pd.DataFrame, pd.DataFrame | None, pd.DataFrame | None]:
        """Return the tables without the results and events after a date.

        A subject who has no date of origin or of entry gets a later one, and so has not yet entered.
        """
        people = Subjects.read(as_frame(subjects), self.id, [], "The subject table")
        people, waiting = _with_start(people, self.origin, at, False)
        people, _ = _with_start(people, self.entry_time, at, waiting)
        clock = Clock.read(people, self.origin, self.time_unit)
        now = time_at(at, clock.origin, people.ids, clock.unit)

        def late(table: pd.DataFrame, time: Hashable, label: str) -> Flags:
            rows = Subjects.read(table, self.id, [time], label).among(people.ids, label)
            if table[time].dtype.kind in "iuf":  # their unit may be wrong, which must still be refused
                return np.zeros(len(table), dtype=bool)
            return later(clock.times(table[time], rows.position).values, now[rows.position])

        table, measured, happened = people.table, None, None
        if visits is not None:
            measured = as_frame(visits)
            measured = measured[~late(measured, self.visit_time, "The visit table")]
        elif self.visit_time is not None:  # its rows also say who the subjects are
            table, after = table.copy(), late(table, self.visit_time, "The table")
            for name in table.columns.intersection([*self.varying, *name_list(self.value)]):
                table[name] = table[name].mask(after).infer_objects()
        if events is not None:
            happened = as_frame(events)
            happened = happened[~late(happened, "time", "The table of events")]
        return table, measured, happened

    def _nest(self, subjects: Table, visits: Table | None, events: Table | None, at: object) -> pd.DataFrame:
        X = self._reading().nest(*self._tables(subjects, visits, events), at)
        return X if self._layout is None else self._layout.conform(X, self.visit_time)

    def _reading(self) -> Reading:
        """Return the keywords, with the indicators of training, and its tests where none were named."""
        if self._layout is None:
            return self
        reading = self
        if (indicators := self._layout.indicators) is not None:
            reading = replace(self, indicators={name: name in indicators for name in self._layout.fields})
        if self.varying or self.test is None:
            return reading
        tests, rules = list(self._layout.fields), self.duplicates
        if not isinstance(rules, str):
            known = [*tests, *(self._layout.events or ())]
            rules = {name: rule for name, rule in rules.items() if str(name) in known}
        return replace(reading, varying=tests, duplicates=rules)

    def _tables(self, subjects: Table, visits: Table | None, events: Table | None) -> tuple[Any, Any, Any]:
        """Return the three tables as `Reading` takes them, checked against those of training."""
        if events is not None and (self.events is not None or isinstance(events, Mapping)):
            raise ValueError("Events in columns are named once, in Recipe(events=); here events= is a table.")
        people, rows, happened = (None if t is None else as_frame(t) for t in (subjects, visits, events))
        tables = people, rows, self.events if happened is None else happened
        if (layout := self._layout) is None:
            return tables
        if (layout.events is None) != (happened is None):
            raise DataError(
                "Training had no table of events, so events= cannot be used."
                if layout.events is None
                else f"Training had a table of events ({first_few(layout.events, 20)}), so events= is "
                "needed, even if it has no rows."
            )
        for column in self._times(tables):
            if column.name in layout.dated and column.dtype.kind in "iuf" and column.notna().any():
                raise DataError(
                    f"Column {column.name!r} holds numbers, whose unit is not known, but in training it held "
                    f"dates or durations, read in {self.time_unit}. Give it in that form."
                )
        layout.check_units(self._units(tables, list(layout.fields)), self.unit)
        return tables

    def _times(self, tables: tuple[Any, Any, Any]) -> Iterator[pd.Series]:
        """Yield the columns of times that the tables have."""
        people, rows, events = tables
        own = [
            self.entry_time,
            self.event_time,
            self.event_after,
            *(c for _, c, _ in column_pairs(self.events)),
        ]
        wanted = [(people, name) for name in own] + [(people if rows is None else rows, self.visit_time)]
        for table, name in wanted + [(events, "time")] * isinstance(events, pd.DataFrame):
            # A name that is repeated gives a frame, which the reading refuses.
            if name is not None and isinstance(column := table.get(name), pd.Series):
                yield column

    def _units(self, tables: tuple[Any, Any, Any], tests: list[str]) -> dict[str, str]:
        if self.unit is None:
            return {}
        table = tables[0] if tables[1] is None else tables[1]
        require_columns([self.test, self.value, self.unit], table.columns, "The visit table")
        return units_by_test(table, self.test, self.value, self.unit, tests)

    def _learn(self, X: pd.DataFrame, y: pd.DataFrame, tables: tuple[Any, Any, Any]) -> TrainingTables:
        baseline, by_field, history = learn_variables(X, self.new_levels)
        kinds = [
            (column.name, read_dates(column).dtype.kind in "mM")
            for column in self._times(tables)
            if column.notna().any()
        ]
        dated = [name for name, is_dated in kinds if is_dated and (name, False) not in kinds]
        longest = float(y["time"].max())
        digit = 10 ** np.floor(np.log10(longest or 1))
        return TrainingTables(
            baseline,
            by_field,
            list(history.events().names) if isinstance(tables[2], pd.DataFrame) else None,
            list(dict.fromkeys(dated)),
            float(np.ceil(longest / digit) * digit) if longest and not history.schema.dated else None,
            self._units(tables, history.names),
            history.schema.indicators,
        )

    def _with_new_levels(self, columns: Collection[Hashable]) -> Recipe:
        """Return a copy in which some columns may take any level, and which has forgotten theirs."""
        read = [name for name in columns if name in [*self.baseline, *self.varying]]
        recipe = replace(self, new_levels=[*self.new_levels, *read])
        if (layout := self._layout) is not None:

            def opened(known: dict[Any, ColumnType]) -> dict[Any, ColumnType]:
                return {
                    name: ColumnType(each.type) if name in columns else each for name, each in known.items()
                }

            baseline, by_field = opened(layout.baseline), opened(layout.fields)
            object.__setattr__(recipe, "_layout", replace(layout, baseline=baseline, fields=by_field))
        return recipe

    def _after_load(self) -> None:
        require(not self._layout or list(self._layout.baseline) == self.baseline, "its own baseline columns")


def _with_start(people: Subjects, name: Any, at: object, also: Flags | bool) -> tuple[Subjects, Flags | bool]:
    """Put a day after `at` in a column of dates for those who have none, and `also`; and say for whom."""
    if name not in people.table.columns or (date := one_date(at)) is None:
        return people, also
    dates = read_dates(people.constant(name))
    waiting = dates.isna().to_numpy() | also
    if waiting.all():
        dates = pd.Series(date, dates.index)
    if dates.dtype.kind != "M" or not waiting.any():
        return people, also
    # Two days on is later in every time zone.
    date = date.tz_localize(None).normalize() + pd.Timedelta(days=2)
    date = date.tz_localize(dates.dt.tz, ambiguous=True, nonexistent="shift_forward")
    table = people.table.copy()
    table[name] = dates.mask(waiting, date).array.take(people.position, allow_fill=True)
    return replace(people, table=table), waiting
