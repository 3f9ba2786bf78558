"""How a study's tables are read, kept so that later tables are read in the same way."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sksurvjm.cohort._by_partition import by_partition, with_values
from sksurvjm.cohort._calendar import read_dates
from sksurvjm.cohort._frames import as_frame, read_schema, require_columns
from sksurvjm.cohort._history import History
from sksurvjm.cohort._labels import match_labels
from sksurvjm.cohort._nested import split_cohort
from sksurvjm.cohort._types import Table
from sksurvjm.cohort._unscored import unscored
from sksurvjm.cohort.tables._as_they_stood import as_they_stood
from sksurvjm.cohort.tables._bad_rows import Tables, Ward, bad_values, with_reasons, without_strays
from sksurvjm.cohort.tables._drift import drift_table, watched
from sksurvjm.cohort.tables._events import EventColumns, event_columns
from sksurvjm.cohort.tables._extract import attach_to_admissions, keyed_by_patient
from sksurvjm.cohort.tables._guards import screen
from sksurvjm.cohort.tables._partitioned import cohort_by_partition, nest_by_partition, read_tables
from sksurvjm.cohort.tables._profile import Batch
from sksurvjm.cohort.tables._reading import Reading
from sksurvjm.cohort.tables._subjects import Subjects, name_list
from sksurvjm.cohort.tables._training_tables import ColumnType, TrainingTables, learn_variables, units_by_test
from sksurvjm.exceptions import DataError, check_choice, first_few
from sksurvjm.partitions import Tally, gathered, is_partitioned, partitions_of
from sksurvjm.records import require, stored

_EVENTS_ONCE = "Events in columns are named once, in Recipe(events=); here events= is a table."


@stored("recipe", options=True)
@dataclass(frozen=True, kw_only=True)
class Recipe(Reading):
    """The keywords of :func:`make_cohort`, kept for the tables of other patients.

    The first tables that it makes a cohort of also teach it their tests, levels, units and kinds of time.
    Later tables are read to match: a missing column, an unknown level or another unit is an error that names
    it. So is a value far outside anything in training, and a field that nobody has although training would
    almost surely have seen it in so many subjects. The recipe holds only rounded summaries: no id, no
    subject's values, and no levels of a column that has one for every few subjects.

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
        extract: object = None,
        unchecked: Sequence[Hashable] = (),
        return_account: bool = False,
    ) -> tuple[Any, ...]:
        """Return ``X, y`` as :func:`make_cohort` does; the first call learns, and later ones check.

        Parameters
        ----------
        subjects, visits, events : dataframe
        extract : date, str or float, optional
            When these tables were extracted, in place of the recipe's own `extract`.
        unchecked : list of str, optional
            As for :meth:`nest_visits`.
        return_account : bool, default=False
        """
        if self.event is None or self.event_time is None:
            raise ValueError("make_cohort needs a Recipe with event= and event_time=.")
        reading = (self if extract is None else self._with(extract=extract))._reading()
        if is_partitioned(subjects, visits):
            shuffled = read_tables(
                reading, subjects, visits, self.events if events is None else events, training=True
            )
            shuffled = shuffled._replace(tables=shuffled.tables.keep())  # since they are read twice
            found = shuffled.tables.total(
                lambda tables: self._describe(self._tables(tables[0], tables[1], None))
            )
            X, y, *account = cohort_by_partition(shuffled, return_account)
        else:
            tables = self._tables(subjects, visits, events)
            X, y, *account = reading.cohort(*tables, account=return_account)
            found = self._describe(tables)
        if self._layout is not None:
            return self._checked(X, y, unchecked), y, *account
        # New patients are too few to show the step that their times were rounded to.
        object.__setattr__(self, "time_resolution", read_schema(X).time_resolution)
        object.__setattr__(self, "_layout", self._learn(X, y, *found))
        return X, y, *account

    def _checked(self, X: pd.DataFrame, y: pd.DataFrame, unchecked: Sequence[Hashable]) -> pd.DataFrame:
        """Return a later cohort as training's was typed, having screened it."""
        assert self._layout is not None
        if is_partitioned(X):
            X = by_partition(self._checked, {"X": X, "y": y, "unchecked": unchecked}, "y").persist()
            partitions_of(X).total(len)  # raises now what any partition refused
            return X
        X = self._layout.conform(X.copy(deep=False), self.visit_time)
        screen(self._layout, Batch.of(X, y), name_list(unchecked), "raise")
        return X

    def nest_visits(
        self,
        subjects: Table,
        visits: Table | None = None,
        *,
        events: Table | None = None,
        at: object = None,
        errors: str = "raise",
        unchecked: Sequence[Hashable] = (),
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
        errors : {"raise", "not_scored"}, default="raise"
            With "not_scored", a subject who has a bad row, such as a result of "<5" or 9999, is not scored,
            with the reason, and the others are. A field that nobody has is still an error.
        unchecked : list of str, optional
            Columns that are known to differ from training: they may be far outside it, or wholly missing.

        Returns
        -------
        pandas.DataFrame
            With a row for every patient.
        """
        check_choice("errors", errors, ("raise", "not_scored"))
        if is_partitioned(subjects, visits):
            given = self._reading(), subjects, visits, self.events if events is None else events
            shuffled = read_tables(*given, training=False, as_given=self._layout is not None)
            recipe = self._with(varying=shuffled.reading.varying) if self._layout is None else self
            return nest_by_partition(
                shuffled, partial(recipe.nest_visits, at=at, errors=errors, unchecked=unchecked)
            )
        tables = self._by_admission(subjects, visits, events, errors)
        X = self._nest_at(tables, at) if errors == "raise" else self._nest_around(tables, at)
        if self._layout is None or not len(X):
            return X
        baseline, history = split_cohort(X)
        elapsed = np.maximum(history.landmarks() - history.entries(), 0)
        batch = Batch(baseline, history, np.where(pd.isna(unscored(history)), elapsed, np.nan))
        reasons = screen(self._layout, batch, name_list(unchecked), errors)
        return X if pd.isna(reasons).all() else with_reasons(X, reasons)

    def check(
        self,
        subjects: Table,
        visits: Table | None = None,
        *,
        events: Table | None = None,
        at: object = None,
        since: object = None,
    ) -> pd.DataFrame:
        """Compare how often each column is measured, and how its values lie, with training.

        It needs no outcomes, and reports a broken feed where :meth:`nest_visits` would refuse it. A change is
        flagged if it is both large and beyond chance, so a large batch does not flag everything.

        Parameters
        ----------
        subjects, visits, events : dataframe
            Today's patients, or all those of a period. Each counts up to their exit, if they have one.
        at : date or str, optional
            Use what was known at this moment.
        since : date or str, optional
            Use only the subjects who were there after this moment, and the results that came after it.

        Returns
        -------
        pandas.DataFrame
            A row for each baseline column and visit field. ``measured`` is the share of the subjects who have
            any value, ``n_values`` the number of values, and ``median`` their median. Beside each is what
            training gives for subjects followed this long, as ``measured_training``. ``shift`` is the largest
            difference from training in the share of values below a quantile, or at a level. ``n_bad`` counts
            values that are unreadable or far outside training. Last come ``flagged`` and its ``reason``.
        """
        if (layout := self._layout) is None or layout.stages is None:
            raise ValueError(
                "This recipe has no summaries of training to compare with. Call make_cohort of a new Recipe "
                "on the training tables."
            )
        if since is not None and self.origin is None:
            raise ValueError("since= needs origin= and time_unit=, to put the date on each subject's clock.")
        ward = Ward.read(self._by_admission(subjects, visits, events, "not_scored"), self.id)
        ward = self._as_it_stood(ward, at) or ward
        bad = list(bad_values(self, self.unit, layout, ward.tables))
        # Those who have left count too, so the outcome's columns must not mark them.
        X = self._with(event=None, event_time=None)._nest_around(ward.without(bad), at)
        return drift_table(layout, *watched(self, X, ward, bad, at, since))

    def _by_admission(
        self, subjects: Table, visits: Table | None, events: Table | None, errors: str
    ) -> Tables:
        """Return the tables as frames, with an id on every result that was keyed by patient."""
        if isinstance(events, Mapping):
            raise ValueError(_EVENTS_ONCE)
        table, rows, happened = (None if t is None else as_frame(t) for t in (subjects, visits, events))
        assert table is not None
        if rows is not None and self.patient in rows.columns:
            people = Subjects.read(table, self.id, [self.patient], "The subject table")
            if errors == "not_scored":
                # A subject who has no patient, or several, is found later, as any other with a bad row is.
                named = np.flatnonzero(table[self.patient].notna())
                first = table.take(named[np.unique(people.position[named], return_index=True)[1]])
                people = Subjects.read(first, self.id, [], "The subject table")
                shared = keyed_by_patient(rows, name_list(self.id), self.patient)
                known = match_labels(rows[self.patient], pd.Index(first[self.patient].unique())) >= 0
                rows = without_strays(rows, shared & ~known)
            rows = attach_to_admissions(people, rows, self.patient)[0]
        return table, rows, happened

    def _nest_at(self, tables: Tables, at: object) -> pd.DataFrame:
        if not any(len(table) for table in tables if table is not None):
            return self._nobody(tables[0])
        try:
            return self._nest(*tables, at)
        except DataError:
            if at is None or self.origin is None:
                raise
        # Later rows change no value, so they are worth a second reading only if one may have been refused.
        return self._nest(*as_they_stood(self, tables, at), at)

    def _nest_around(self, tables: Tables, at: object) -> pd.DataFrame:
        """Return the cohort in which each subject who has a bad row is marked as not scored."""
        ward = Ward.read(tables, self.id)
        with suppress(DataError):
            return self._nest_at(ward.tables, at)
        reasons = np.full(len(ward.ids), None)
        # The commonest faults are found at once, however many have them. A search finds the rest.
        if self._layout is not None and (cut := self._as_it_stood(ward, at)):
            reasons = cut.blame(bad_values(self, self.unit, self._layout, cut.tables))
        return ward.read_around(lambda some: self._nest_at(some, at), reasons)

    def _as_it_stood(self, ward: Ward, at: object) -> Ward | None:
        """Return a ward without its rows after any date, or None if some of their times cannot be read."""
        if at is None or self.origin is None:
            return ward
        try:
            return Ward.read(as_they_stood(self, ward.tables, at), self.id)
        except DataError:
            return None

    def _with(self, **keywords: Any) -> Recipe:
        """Return a copy with other keywords, which knows the same training tables."""
        recipe = replace(self, **keywords)
        object.__setattr__(recipe, "_layout", self._layout)
        return recipe

    def _nobody(self, subjects: pd.DataFrame) -> pd.DataFrame:
        """Return the cohort of an empty ward, whose tables have no values to tell their columns' types by."""
        people = Subjects.read(subjects, self.id, self.baseline, "The subject table")
        fields = dict.fromkeys(self.varying if self._layout is None else self._layout.fields, pa.nulls(0))
        return people.cohort(self.baseline, History(np.zeros(1, dtype=np.intp), np.empty(0), fields))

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
            raise ValueError(_EVENTS_ONCE)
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
            *(name for each in event_columns(self.events) for name in (each.time, each.after)),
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

    def _describe(self, tables: tuple[Any, Any, Any]) -> tuple[list[tuple[Hashable, bool]], Tally | None]:
        """Return, if they are to be learned, whether each column of times is dated, and the units."""
        if self._layout is not None:
            return [], None
        filled = (column for column in self._times(tables) if column.notna().any())
        kinds = [(column.name, read_dates(column).dtype.kind in "mM") for column in filled]
        if self.unit is None:
            return kinds, None
        table = tables[0] if tables[1] is None else tables[1]
        require_columns([self.test, self.value, self.unit], table.columns, "The visit table")
        return kinds, Tally.of(table.loc[table[self.value].notna(), [self.test, self.unit]])

    def _learn(
        self, X: pd.DataFrame, y: pd.DataFrame, kinds: list[tuple[Hashable, bool]], units: Tally | None
    ) -> TrainingTables:
        if is_partitioned(X):
            total = with_values(X, y=y).map(lambda part: Batch.of(*part)).total
        else:
            total = partial(_of_batch, Batch.of(X, y))
        baseline, by_field, stages = learn_variables(total, self.new_levels)
        dated = [name for name, is_dated in kinds if is_dated and (name, False) not in kinds]
        schema, longest = read_schema(X), float(gathered(y["time"]).max())
        results = None if units is None else units.rows.assign(**{str(self.value): 1.0})
        digit = 10 ** np.floor(np.log10(longest or 1))
        return TrainingTables(
            baseline,
            by_field,
            list(schema.events or ()) if schema.event_table and schema.state is None else None,
            list(dict.fromkeys(dated)),
            float(np.ceil(longest / digit) * digit) if longest and not schema.dated else None,
            self._units((results, None, None), list(by_field)),
            schema.indicators,
            stages,
        )

    def _with_new_levels(self, columns: Collection[Hashable]) -> Recipe:
        """Return a copy in which some columns may take any level, and which has forgotten theirs."""
        read = [name for name in columns if name in [*self.baseline, *self.varying]]
        recipe = self._with(new_levels=[*self.new_levels, *read])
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


def _of_batch(batch: Batch, function: Callable[..., Any], *arguments: Any) -> Any:
    return function(batch, *arguments)
