"""Tables as a hospital extracts them: open stays, and results that arrive late or are keyed by patient."""

from collections.abc import Hashable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sksurvjm.cohort._as_of import time_at
from sksurvjm.cohort._outcome import code_events
from sksurvjm.cohort._time import later
from sksurvjm.cohort.tables._at_date import is_event, read_exits
from sksurvjm.cohort.tables._clock import Clock, Times
from sksurvjm.cohort.tables._subjects import Subjects
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.numerics import Array, Flags, Index


class Ends(NamedTuple):
    """How each subject's follow-up ends, as it stood when the tables were extracted.

    Attributes
    ----------
    causes : ndarray of int
    exit : Times
    extract : ndarray of float
        The extract on the subject's clock; infinity if none was stated.
    still_open : ndarray of bool
        Who is censored at the extract.
    """

    causes: Index
    exit: Times
    extract: Array
    still_open: Flags


def read_ends(
    people: Subjects,
    clock: Clock,
    event_time: str | None,
    event: str | None,
    codes: Mapping[Any, int] | None,
    extract: object,
) -> Ends:
    """Return the causes and exits, with those whose exit is empty or after any `extract` censored there."""
    ids, n = people.ids, len(people.ids)
    if extract is None:
        causes, exit = (
            code_events(people.constant(event), ids, codes),
            clock.times(people.constant(event_time)),
        )
        return Ends(causes, exit, np.full(n, np.inf), np.zeros(n, dtype=bool))
    now, exit = _extract_times(extract, people, clock), read_exits(people, clock, event_time)
    empty = np.flatnonzero(np.isnan(exit.values))
    if (undated := empty[is_event(people, event, codes, empty)]).size:
        raise DataError(
            f"{event_time!r} is empty for subjects {first_few(ids[undated])}, but {event!r} says that they "
            "had an event. Give its time or, if the stay is still open, leave both empty."
        )
    still_open = ~np.isfinite(exit.values) | later(exit.values, now)
    causes = np.zeros(n, dtype=np.intp)
    causes[~still_open] = code_events(people.constant(event)[~still_open], ids[~still_open], codes)
    day_end = None if exit.day_end is None else np.where(still_open, now, exit.day_end)
    return Ends(causes, Times(np.where(still_open, now, exit.values), exit.single, day_end), now, still_open)


def check_examined_by(extract: Array, last: Array, ids: pd.Index) -> None:
    """Refuse examinations after the extract, since only each subject's `last` is known."""
    if (bad := later(last, extract)).any():
        raise DataError(
            f"Subjects {first_few(ids[bad])} were examined after the extract, and event_after= does not say "
            "when they were last examined before it. Leave out extract=, and cut the cohort with "
            "temporal_split."
        )


def _extract_times(extract: object, people: Subjects, clock: Clock) -> Array:
    if isinstance(extract, str) and extract in people.table.columns:
        times = clock.times(people.constant(extract)).values
    elif isinstance(extract, Real):
        times = np.full(len(people.ids), float(extract))
    elif clock.origin is None:
        raise DataError(
            f"extract={extract!r} is neither a column of the subject table nor a number. A date needs "
            "origin= and time_unit=, to put it on each subject's clock."
        )
    else:
        times = time_at(extract, clock.origin, people.ids, clock.unit, "extract")
    if (bad := ~np.isfinite(times)).any():
        raise DataError(f"extract is missing for subjects {first_few(people.ids[bad])}; give each its time.")
    return times


def read_available(
    rows: Subjects, filled: Flags, clock: Clock, name: str, taken: Times, taken_name: str
) -> Array:
    """Return when each row of the visit table became available; those that are `filled` must say."""
    available = clock.times(rows.table[name], rows.position).onto(taken, same_day=False).values
    if (bad := (~np.isfinite(available) | later(taken.values, available)) & filled).any():
        raise DataError(
            f"{name!r} is missing, or before {taken_name!r}, beside a result of subjects {rows.named(bad)}. "
            "Give a result that was seen at once its own time there, and drop one that is not yet available."
        )
    return np.fmax(available, taken.values)


def read_patients(people: Subjects, patient: Any) -> pd.Series:
    """Return the patient whom each subject, an admission, belongs to."""
    if patient in people.ids.names:
        return pd.Series(people.ids.get_level_values(patient), people.ids)
    patients = people.constant(patient)
    if (missing := patients.isna().to_numpy()).any():
        raise DataError(
            f"{patient!r} is missing for subjects {first_few(people.ids[missing])}; give each their patient."
        )
    return patients


def keyed_by_patient(table: pd.DataFrame, keys: list[Hashable], patient: Any) -> Flags:
    """Return the rows of a visit table that name a patient, but no admission."""
    if patient is None or patient not in table.columns:
        return np.zeros(len(table), dtype=bool)
    in_columns = [key for key in keys if key not in table.index.names]
    return (table.reindex(columns=in_columns).isna().any(axis=1) & table[patient].notna()).to_numpy()


def attach_to_admissions(people: Subjects, table: pd.DataFrame, patient: Any) -> tuple[pd.DataFrame, Flags]:
    """Return a visit table in which a patient's rows are repeated for each admission, and which those are."""
    shared = keyed_by_patient(table, list(people.ids.names), patient)
    if patient not in table.columns:
        return table, shared
    code, patients = pd.factorize(read_patients(people, patient))
    if not len(table):
        return table.assign(**{key: people.ids.get_level_values(key)[:0] for key in people.ids.names}), shared
    if not shared.any():
        return table, shared
    label, own = "The visit table", np.flatnonzero(~shared)
    rows = Subjects.read(table[shared], [patient], [], label).among(pd.Index(patients, name=patient), label)
    pairs = pd.DataFrame({"row": np.flatnonzero(shared), "patient": rows.position}).merge(
        pd.DataFrame({"subject": np.arange(len(code)), "patient": code})
    )
    copies, ids = table.take(pairs["row"]), people.ids[pairs["subject"]]
    for key in ids.names:
        copies[key] = ids.get_level_values(key)
    order = np.argsort(source := np.append(own, pairs["row"]), kind="stable")
    return (pd.concat([table.take(own), copies]) if len(own) else copies).take(order), shared[source[order]]
