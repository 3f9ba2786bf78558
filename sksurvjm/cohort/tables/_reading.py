"""How the tables of a study are read: the keywords of `make_cohort`, and what they do."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from sksurvjm.cohort._as_of import known_at, time_at
from sksurvjm.cohort._frames import as_frame, require_columns
from sksurvjm.cohort._history import History
from sksurvjm.cohort._labels import match_labels
from sksurvjm.cohort._meaning import ask_about_intervals, name_causes
from sksurvjm.cohort._outcome import (
    check_follow_up,
    check_times,
    last_known,
    outcome_frame,
    read_after,
)
from sksurvjm.cohort._time import later
from sksurvjm.cohort._types import Table
from sksurvjm.cohort._unscored import mark_unscored
from sksurvjm.cohort.tables._at_date import read_exits, why_out
from sksurvjm.cohort.tables._clock import Clock, Times
from sksurvjm.cohort.tables._describe import Indicators, describe
from sksurvjm.cohort.tables._events import EventColumns, check_event_names, event_columns, read_events
from sksurvjm.cohort.tables._extract import (
    Ends,
    attach_to_admissions,
    check_examined_by,
    read_available,
    read_ends,
    read_patients,
)
from sksurvjm.cohort.tables._fields import Fields
from sksurvjm.cohort.tables._left_out import Enrolment, leave_out
from sksurvjm.cohort.tables._rounding import Exits, Rounding, check_rounding
from sksurvjm.cohort.tables._subjects import (
    Subjects,
    check_covariate_names,
    check_outcome_left_out,
    name_list,
)
from sksurvjm.cohort.tables._unseen import FollowUpEnds, read_transitions, with_onsets, with_states
from sksurvjm.cohort.tables._visits import DUPLICATE_RULES, Visits, account_of, mark_entry, with_last_arrival
from sksurvjm.exceptions import DataError, check_choice, first_few
from sksurvjm.numerics import Array, Flags, Index

# Later than any time, and finite, so that it can be compared within a tolerance.
_NEVER = 1e300


@dataclass(frozen=True, kw_only=True)
class Reading:
    """The keywords of :func:`make_cohort`, which apply to any tables of the same layout.

    A new keyword is a field here and a parameter there. `Recipe` then takes it, and saves it, too.
    """

    id: str | Sequence[str]
    visit_time: str | None = None
    event_time: str | None = None
    event: str | None = None
    baseline: Sequence[str] = ()
    varying: Sequence[str] = ()
    entry_time: str | None = None
    entry_at_first_visit: bool = False
    event_after: str | None = None
    event_codes: Mapping[Any, int] | None = None
    recurrent: Sequence[str] | bool = ()
    reentered: Sequence[str] = ()
    state: str | None = None
    transitions: Sequence[Sequence[Any]] = ()
    indicators: Indicators = None
    origin: object = None
    time_unit: str | None = None
    rounded: str | None = None
    time_resolution: float | None = None
    test: str | None = None
    value: str | None = None
    duplicates: str | Mapping[str, str] = "error"
    late_visits: str = "error"
    available_time: str | None = None
    patient: str | None = None
    extract: object = None
    complete_cases: bool | Sequence[str] = False

    @classmethod
    def of_call(cls, arguments: Mapping[str, Any]) -> Reading:
        """Return the keywords among a function's arguments, which are all but its tables."""
        others = ("subjects", "visits", "events", "return_account")
        return cls(**{name: value for name, value in arguments.items() if name not in others})

    def __post_init__(self) -> None:
        check_rounding(self.rounded, self.time_resolution)
        check_choice("late_visits", self.late_visits, ("error", "drop"))
        for rule in self.duplicates.values() if isinstance(self.duplicates, Mapping) else [self.duplicates]:
            check_choice("duplicates", rule, DUPLICATE_RULES)
        if (self.test is None) != (self.value is None):
            raise ValueError("test= and value= go together: name both columns, or neither.")
        if self.available_time is not None and self.rounded not in (None, "exact"):
            raise ValueError("available_time= needs exact times, so it cannot be used with rounded=.")
        object.__setattr__(self, "transitions", read_transitions(self.transitions))
        if self.transitions and self.state is None:
            raise ValueError("transitions= needs state=, the visit field with the state at each examination.")
        if self.state is not None and self.available_time is not None:
            raise ValueError(
                "A state is known at its examination, so state= cannot be used with available_time=."
            )
        for names in ("baseline", "varying", "reentered"):
            object.__setattr__(self, names, name_list(getattr(self, names)))
        for names in ("recurrent", "complete_cases"):
            if not isinstance(given := getattr(self, names), bool):
                object.__setattr__(self, names, name_list(given))

    def cohort(
        self,
        subjects: Table,
        visits: Table | None,
        events: Table | EventColumns | None,
        *,
        account: bool = False,
        whole: bool = True,
        timed: Sequence[Hashable] = (),
    ) -> tuple[Any, ...]:
        """Return `X`, `y` and, if asked, the account of the visit rows.

        Of tables that are not the `whole` study, nothing is asked and nobody is left out. `X` and `y` then
        come with the `Enrolment` and the recorded `Exits`, from which that is done for all. `timed` is as
        for a `Clock`.
        """
        if self.state is not None and not self.transitions:
            raise ValueError(
                'state= needs the moves that can happen, as in transitions=[("1", "2"), ("2", "1")].'
            )
        outcome = [self.event_time, self.event, *name_list(self.event_after)]
        people, rows, fields, clock, shared = self._read(subjects, visits, events, outcome)
        clock.timed = timed
        if whole:
            fields.check_results(rows.table, self.test)
        ids = people.ids
        ends = read_ends(people, clock, self.event_time, self.event, self.event_codes, self.extract)
        causes, (entry, exit, after) = ends.causes, self._follow_up(people, clock, ends)
        recorded = Exits(causes, entry.values, exit.values, after)
        rounding = Rounding.read(self.rounded, self.time_resolution, recorded, ask=whole and not clock.dated)
        last_contact = replace(exit, values=rounding.last_moment(recorded))
        check_follow_up(entry.values, last_contact.values, ids, (self.entry_time, self.event_time))
        times, available = self._visit_times(rows, fields, clock, entry)
        time = times.onto(exit, rows.position, same_day=self.late_visits == "error").values
        unseen = np.zeros(len(time), dtype=bool)
        if self.extract is not None:
            unseen = later(time if available is None else available, ends.extract[rows.position])
            time = np.where(unseen, np.nan, time)
        kept, late = self._up_to_exit(rows, fields, time, last_contact.values, shared)
        end = last_contact.values
        if after is not None:
            exit = replace(exit, values=last_known(after, causes, entry.values, exit.values, ids))
            # The censored leave at their last examination, so what was recorded after it is left out.
            end = rounding.last_moment(recorded._replace(time=exit.values))
            unexamined = later(time[kept], end[rows.position[kept]])
            kept, late = kept[~unexamined], np.union1d(late, kept[unexamined])
        visited = _visits(rows, kept, time, available)
        history = fields.history(visited, self._rules(fields))
        start, entered = entry.values, np.ones(len(ids), dtype=bool)
        if self.entry_at_first_visit:
            first = _first_measurement(rows, fields, time, available)
            entered = later(end, first) | ~later(first, start)
            start = np.where(entered, np.maximum(start, first), start)
        closed = replace(last_contact, values=np.where(ends.still_open, _NEVER, last_contact.values))
        names, named = name_causes(self.event, self.event_codes)
        if events is not None:
            happened = read_events(events, self.recurrent, people, clock, closed, self.duplicates)
            happened = happened.select(~later(happened.time, end[happened.subject]))
            check_event_names(happened.names, [*names, str(self.event)])
            history = with_onsets(
                history, happened, events, people, clock, FollowUpEnds(start, exit, causes > 0)
            )
        clock.check_used()

        history = with_last_arrival(mark_entry(history, start) if self._delayed else history, end)
        if after is not None:
            if whole:
                ask_about_intervals(causes, entry.values, after, exit.values, ids)
            after = read_after(after, causes, start, exit.values, ids, (self.event_after, self.event_time))
            after = np.where(after < exit.values, after, np.nan)
        true = rounding.true_exits(Exits(causes, start, exit.values, after))
        history = rounding.true_history(history, start, true)
        history, reentered = self._with_states(history, ids, names, np.where(causes > 0, true.time, np.nan))
        final = {"causes": names, "causes_named": named, "patient": self.patient}
        final["intervals_read"] = after is not None
        history = describe(history, ids, clock, events, self.indicators, rounding, reentered, whole, **final)
        X = people.cohort(self.baseline, history)
        y = outcome_frame(
            causes, true.time, true.entry if self._delayed else None, ids, history.schema, true.after
        )
        if self.extract is not None:
            y["follow_up_end"] = ends.extract
        if self.patient is not None and self.patient not in ids.names:
            y[self.patient] = read_patients(people, self.patient).array
        enrolled = ~later(entry.values, ends.extract)
        enrolment = Enrolment(enrolled, entered := entered | ~enrolled, true.entry)
        if not whole:
            return X, y, enrolment, recorded
        stays, complete, left_out = leave_out(self.complete_cases, X[list(self.baseline)], history, enrolment)
        left_out.report(self.extract)
        if not stays.all():
            X, y = X[stays], y[stays]
        if not account:
            return X, y
        subject = rows.position[kept]
        fates: dict[str, Index | Flags] = {
            "used": kept,
            "before entry": kept[later(start[subject], time[kept])],
            "at exit": kept[~later(exit.values[subject], time[kept])],
            "merged": visited.merged_rows(),
            "after exit": late,
            **({"after extract": unseen | ~enrolled[rows.position]} if self.extract is not None else {}),
            "other test": fields.other_test,
            **(
                {"incomplete": ~complete[rows.position] & (rows.position >= 0)} if self.complete_cases else {}
            ),
            **({"never entered": kept[~entered[subject]]} if self.entry_at_first_visit else {}),
        }
        return X, y, account_of(rows.table.index, fates)

    def nest(
        self, subjects: Table, visits: Table | None, events: Table | EventColumns | None, at: object = None
    ) -> pd.DataFrame:
        """Return `X` for subjects whose outcome is not known; given `at`, as of that date.

        The history then marks those who were not in follow-up. A subject whose origin is after the date is as
        of time 0, with nothing known since the date.
        """
        people, rows, fields, clock, _ = self._read(subjects, visits, events, [])
        if at is not None and clock.origin is None:
            raise ValueError("at= needs origin= and time_unit=, to put the date on each subject's clock.")
        now = None if at is None else time_at(at, clock.origin, people.ids, clock.unit)
        entry = self._entry(people, clock)
        check_times(entry.values, people.ids, self.entry_time)
        times, available = self._visit_times(rows, fields, clock, entry)
        time = times.values
        if now is not None:
            time = np.where(later(time if available is None else available, now[rows.position]), np.inf, time)
        kept = np.flatnonzero(np.isfinite(time) & ~fields.other_test)
        history = fields.history(_visits(rows, kept, time, available), self._rules(fields))
        history = with_last_arrival(history, np.full(len(people.ids), _NEVER))
        start = entered = entry.values
        if self.entry_at_first_visit:
            entered = np.maximum(start, _first_measurement(rows, fields, time, available))
            start = np.where(np.isfinite(entered), entered, start)
        if events is not None:
            happened = read_events(events, self.recurrent, people, clock, None, self.duplicates)
            check_event_names(happened.names)
            if now is not None:
                happened = happened.select(~later(happened.time, now[happened.subject]))
            history = with_onsets(history, happened, events, people, clock, FollowUpEnds(start))
        if self._delayed:
            history = mark_entry(history, start)
        rounding = Rounding.stated(self.rounded, self.time_resolution)
        history = self._with_states(rounding.true_history(history, start), people.ids)[0]
        history = describe(history, people.ids, clock, events, self.indicators, rounding)
        if now is None:
            clock.check_used()
        else:
            reasons = why_out(people, clock, now, entered, self.event_time, self.event, self.event_codes)
            history = mark_unscored(known_at(history, np.maximum(now, 0)), reasons)
        return people.cohort(self.baseline, history)

    def _with_states(
        self, history: History, ids: pd.Index, final: Sequence[str] = (), failed_at: Array | None = None
    ) -> tuple[History, Sequence[str]]:
        """Return the history with any examined states as its events, and those that are entered again."""
        if self.state is None:
            return history, self.reentered
        require_columns([self.state], history.names, "The visit table")
        history, again = with_states(
            history, self.state, read_transitions(self.transitions), ids, final, failed_at
        )
        return history if self.state in self.varying else history.without(self.state), again

    @property
    def _delayed(self) -> bool:
        return self.entry_time is not None or self.entry_at_first_visit

    def _read(
        self, subjects: Table, visits: Table | None, events: Table | EventColumns | None, outcome: list[Any]
    ) -> tuple[Subjects, Subjects, Fields, Clock, Flags]:
        """Return the subject table, the visit table with its rows matched to it, the fields and the clock.

        The flags mark the visit rows that belong to a patient, and so are repeated for each admission.
        """
        if self.visit_time is None and (
            visits is not None or self.varying or self.state or self.test or self.entry_at_first_visit
        ):
            raise ValueError(
                "visits, varying=, state=, test= and entry_at_first_visit= need visit_time=, the column with "
                "the times."
            )
        if self.recurrent and events is None:
            raise ValueError(
                "recurrent= names some of events=, which is not given. See also from_start_stop."
            )
        if self.state is not None and events is not None:
            raise ValueError("state= and events= each say what the states are; give one of the two.")
        table = as_frame(subjects if visits is None else visits)
        # With no fields named, every test is read, and the state is among them.
        varying = name_list([*self.varying, *name_list(self.state)]) if self.varying or not self.test else []
        columns: list[Hashable] = [*name_list(self.visit_time), *varying]
        if self.test is not None:
            require_columns([self.test], table.columns, "The visit table")
            columns = [
                self.visit_time,
                self.test,
                self.value,
                *(c for c in varying if c in table.columns),
            ]
        columns += name_list(self.available_time)
        check_covariate_names(self.baseline, self.varying)
        whose = name_list(self.patient if outcome or self.patient in table.columns else None)
        outcome = [*outcome, *(c for _, *pair in event_columns(events) for c in pair if c is not None)]
        own = [*self.baseline, *outcome, *name_list(self.entry_time), *whose]
        shared = np.zeros(len(table), dtype=bool)
        if visits is None:
            people = rows = Subjects.read(table, self.id, [*own, *columns], "The table")
        else:
            people = Subjects.read(as_frame(subjects), self.id, own, "The subject table")
            table, shared = attach_to_admissions(people, table, self.patient)
            rows = Subjects.read(table, self.id, columns, "The visit table").among(
                people.ids, "The visit table"
            )
        if not len(people.ids):
            raise DataError("The table holds no subjects.")
        # A visit table of its own may use the same names for other things.
        check_outcome_left_out([*self.baseline, *(self.varying if visits is None else ())], outcome)
        fields = Fields.read(rows, varying, self.test, self.value)
        check_covariate_names(self.baseline, fields.names)
        return people, rows, fields, Clock.read(people, self.origin, self.time_unit), shared

    def _entry(self, people: Subjects, clock: Clock) -> Times:
        if self.entry_time is None:
            return Times(np.zeros(len(people.ids)))
        return _not_before(clock.times(people.constant(self.entry_time)), Times(np.zeros(len(people.ids))))

    def _follow_up(self, people: Subjects, clock: Clock, ends: Ends) -> tuple[Times, Times, Array | None]:
        """Return each subject's entry, exit and, if they are given, last time seen event-free."""
        entry, after, causes = self._entry(people, clock), None, ends.causes
        # Those who enter after the extract are left out in the end.
        exit = replace(
            ends.exit, values=np.where(ends.still_open, np.fmax(ends.extract, entry.values), ends.exit.values)
        )
        if self.event_after is not None:
            seen = clock.times(people.constant(self.event_after))
            if self.extract is not None:
                check_examined_by(
                    ends.extract,
                    np.fmax(seen.values, read_exits(people, clock, self.event_time).values),
                    people.ids,
                )
            after = _not_before(seen, entry).onto(exit).values
            # Tables of intervals leave the upper end open for the censored.
            open_ended = (causes == 0) & ~np.isfinite(exit.values)
            exit = replace(exit, values=np.where(open_ended, after, exit.values))
        exit = _not_before(exit, entry)
        if self.rounded in ("down", "nearest"):
            # An age in completed years can be below the exact age at entry, so the step must be found first.
            check_times(entry.values, people.ids, self.entry_time)
            check_times(exit.values, people.ids, self.event_time)
        else:
            check_follow_up(entry.values, exit.values, people.ids, (self.entry_time, self.event_time))
        return entry, exit, after

    def _visit_times(
        self, rows: Subjects, fields: Fields, clock: Clock, entry: Times
    ) -> tuple[Times, Array | None]:
        """Return the time of each row and, if results arrive late, when it became available."""
        if self.visit_time is None:
            return Times(np.full(len(rows.table), np.nan)), None
        times = clock.times(rows.table[self.visit_time], rows.position)
        if (bad := np.isinf(times.values) | (np.isnan(times.values) & fields.filled)).any():
            raise DataError(
                f"{self.visit_time!r} is missing or infinite at a visit of subjects {rows.named(bad)}; give "
                "those visits a time or drop them."
            )
        column = self.available_time
        available = (
            None
            if column is None
            else read_available(rows, fields.filled, clock, column, times, self.visit_time)
        )
        return times.onto(entry, rows.position, same_day=False), available

    def _up_to_exit(
        self, rows: Subjects, fields: Fields, time: Array, exit: Array, shared: Flags
    ) -> tuple[Index, Index]:
        """Return the rows that are visits up to the exit, and those after it that hold anything."""
        timed = np.isfinite(time) & ~fields.other_test
        is_late = later(time, exit[rows.position])
        # A schedule reshaped from wide to long goes on past the exit, with rows that hold nothing.
        late = np.flatnonzero(timed & is_late & (fields.filled | (not fields.names)))
        # A patient's results go on after an admission ends.
        if len(own := late[~shared[late]]) and self.late_visits == "error":
            raise DataError(
                f"{len(own)} visits are after the subject's exit (subjects {rows.named(own)}). The units "
                f"or origins of {self.visit_time!r} and {self.event_time!r} may differ; if they agree, "
                'late_visits="drop" drops those visits.'
            )
        return np.flatnonzero(timed & ~is_late), late

    def _rules(self, fields: Fields) -> dict[str, str]:
        """Return each field's rule for different values at one time."""
        if isinstance(self.duplicates, str):
            return dict.fromkeys(fields.names, self.duplicates)
        rules = {str(name): rule for name, rule in self.duplicates.items()}
        others = sorted(rules.keys() - fields.names)
        # Where the tests, or the events that recur, are taken from the table, a batch may lack some.
        if others and self.recurrent is not True and (self.varying or self.test is None):
            found = match_labels(others, name_list(self.recurrent or None))
            if (found < 0).any():
                raise DataError(
                    f"duplicates= has a rule for {others[found.argmin()]!r}, but the fields are "
                    f"{first_few(fields.names, 30) or 'none'}."
                )
        return rules


def _not_before(times: Times, floor: Times) -> Times:
    """Move each time up to an earlier step of follow-up that is later on the same day, or tied with it."""
    same = floor.onto(times).values == times.values
    return replace(times, values=np.where(same, floor.values, times.values))


def _visits(rows: Subjects, kept: Index, time: Array, available: Array | None) -> Visits:
    visits = Visits.group(rows.ids, kept, rows.position, time)
    return visits if available is None else visits.by_arrival(available)


def _first_measurement(rows: Subjects, fields: Fields, time: Array, available: Array | None) -> Array:
    """Return each subject's first time with a value (with a visit, if there are no fields), or infinity."""
    first = np.full(len(rows.ids), np.inf)
    measured = fields.filled if fields.names else np.isfinite(time)
    measured = measured & ~np.isnan(time)
    known = time if available is None else np.maximum(time, available)
    np.minimum.at(first, rows.position[measured], known[measured])
    return first
