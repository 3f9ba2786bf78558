"""The outcome `y`, as checked arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sksurvjm.cohort._columns import parse_times, plain_column
from sksurvjm.cohort._frames import ROW, as_frame, has_ids, read_per_subject, require_columns
from sksurvjm.cohort._labels import match_labels
from sksurvjm.cohort._meaning import ask_about_intervals, cause_names
from sksurvjm.cohort._schema import Schema
from sksurvjm.cohort._storage import COMPETING, attach_schema, stored_schema
from sksurvjm.cohort._time import is_single, later, resolution, upper_edge
from sksurvjm.cohort._types import OutcomeTable
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.numerics import Array, Flags, Index, tied_in_single

_MOST_CAUSES = 20
_SHORTEST_DAY: dict[str | None, float] = {"months": 1 / 31, "years": 1 / 366}
_FORM = (
    "y must have one row per subject and the columns 'event', 'time' and, under delayed entry, 'entry': "
    "a frame, as make_cohort returns, or a structured array"
)


@dataclass(frozen=True)
class Outcome:
    """One row per subject: when they entered, when they left, and why.

    Attributes
    ----------
    event : ndarray of int
        0 for censoring, otherwise the cause.
    time, entry : ndarray of float
        Exit and entry; entry is 0 without delayed entry.
    ids : pandas.Index
    n_causes : int
        The highest cause that these subjects have.
    schema : Schema
        That of `y`, together with that of any history or rows that `y` was read with.
    after : ndarray of float
        The last time known to be event-free; `time` itself unless the event lies in an interval.
    same_day : ndarray of bool
        Who left at the recorded time of their entry, so that `time` was moved just past it.
    follow_up_end : ndarray of float or None
        When the data were extracted, on each subject's clock.
    patient : ndarray of int or None
        Where subjects are admissions, the number of each one's patient.
    partial : bool
        Whether these are the subjects of one partition. `n_causes` is then that of all.
    """

    event: Index
    time: Array
    entry: Array
    ids: pd.Index
    n_causes: int
    schema: Schema = Schema()  # noqa: RUF009
    after: Array = None  # type: ignore[assignment]
    same_day: Flags = None  # type: ignore[assignment]
    follow_up_end: Array | None = None
    patient: Index | None = None
    partial: bool = False

    def __post_init__(self) -> None:
        if len(self.schema.causes) < self.n_causes:
            causes = tuple(cause_names("event", self.n_causes))
            object.__setattr__(self, "schema", replace(self.schema, causes=causes, causes_named=False))
        if self.after is None:
            object.__setattr__(self, "after", self.time)
        if self.same_day is None:
            object.__setattr__(self, "same_day", np.zeros(len(self.time), dtype=bool))

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the causes up to `n_causes`."""
        return self.schema.causes[: self.n_causes]

    @property
    def declared(self) -> tuple[str, ...]:
        """The names of all the cohort's causes, including any that these subjects lack."""
        return self.schema.causes

    @property
    def unit(self) -> str | None:
        """The unit of time, if the cohort states it."""
        return self.schema.time_unit

    @property
    def recurrent(self) -> bool:
        """Whether follow-up goes on after cause 1."""
        return self.schema.final_recurs

    @property
    def interval(self) -> Flags:
        """Where the event is known only to lie in ``(after, time]``."""
        return self.after < self.time

    def where(self, kept: Flags) -> Self:
        """Return the outcome of some of the subjects."""
        return replace(self, **{name: own[kept] for name, own in vars(self).items() if hasattr(own, "shape")})

    def require_history(self) -> None:
        """Refuse the outcome of a recurrent event, for a caller whose `X` has no recurrences."""
        if self.recurrent:
            raise DataError(
                "y is of a cohort with recurrent events, but X has lost the visits column that holds the "
                "recurrences. Keep that column: X[[..., 'visits']], or remainder='passthrough'."
            )


class SubjectRecords(Protocol):
    """What `X` says of the subjects of an outcome: a `History`, or a transformer's `Rows`."""

    @property
    def schema(self) -> Schema:
        """What the data mean."""

    def known_times(self) -> tuple[Index, Array]:
        """Return the subject and time of everything that is recorded."""


def read_outcome(
    y: OutcomeTable | None, ids: pd.Index | None = None, of: SubjectRecords | None = None
) -> Outcome:
    """Check `y`, and that it pairs by position with the subjects `ids` of `X`.

    Give the history or rows of `X` as `of` wherever there are any. They know what a `y` may have lost on its
    way here: its schema, and the digits of its times.
    """
    frame = _as_table(y)
    if ids is not None:
        if not has_ids(frame.index) and set(ids.names) <= set(frame.columns) - {"event", "time", "entry"}:
            frame = frame.set_index(list(ids.names))  # as a library with no index holds the ids
        check_pairing(ids, frame.index)
    if ids is None or not has_ids(ids):
        ids = frame.index
    schema = stored_schema(frame)
    if of is not None:
        schema = _with_schema_of_x(schema, of.schema, frame["event"])
    event = _read_causes(frame["event"], ids, len(schema.causes) > 1 or bool(frame.attrs.get(COMPETING)))
    time = _read_times(frame["time"], of)
    entry = _read_times(frame["entry"], of) if "entry" in frame else np.zeros(len(frame))
    if "entry" in frame and (is_single(frame["entry"]) or is_single(frame["time"])):
        time = np.where(tied_in_single(time, entry), entry, time)
    check_follow_up(entry, time, ids)
    entry = np.maximum(entry, 0)  # it may be below by rounding
    after = _read_times(frame["after"], of) if "after" in frame else time
    if "after" in frame and not (schema.intervals_read or schema.in_true_time):
        if schema.ids or not schema.causes:  # but a stored cohort of version 2 is read as it always was
            ask_about_intervals(event, entry, after, time, ids, "y['after']")
        schema = replace(schema, intervals_read=True)
    time = last_known(after, event, entry, time, ids)
    after = read_after(after, event, entry, time, ids)
    same_day = ~later(time, entry)
    if same_day.any():
        time[same_day] = after[same_day] = entry[same_day] + short_stay(entry, time, schema.time_unit)
    outcome = Outcome(event, time, entry, ids, int(event.max(initial=1)), schema, after, same_day)
    extract = (
        read_per_subject(frame["follow_up_end"].to_numpy(), ids, "follow_up_end")
        if "follow_up_end" in frame
        else None
    )
    return replace(outcome, follow_up_end=extract, patient=_read_patients(frame, ids, schema.patient))


def _read_patients(y: pd.DataFrame, ids: pd.Index, name: str | None) -> Index | None:
    if name is None or (name not in y and name not in ids.names):
        return None
    return pd.factorize(y[name] if name in y else ids.get_level_values(name), use_na_sentinel=False)[0]


def _with_schema_of_x(of_y: Schema, of_x: Schema, event: pd.Series) -> Schema:
    """Return the schema of a cohort. One `X` may serve several outcomes, so `y` names its own causes."""
    if of_y.causes or (len(of_x.causes) > 1) == (event.dtype.kind == "b"):
        of_x = replace(of_x, causes=(), causes_named=False)
    return of_y.without_history().filled_from(replace(of_x, levels=()))


def _read_times(column: pd.Series, of: SubjectRecords | None) -> Array:
    """Return a column of `y`. A time in single precision goes back onto the visit it was rounded from."""
    times = parse_times(column)
    if of is not None and is_single(column):
        subject, time = of.known_times()
        same = time.astype(np.float32) == np.asarray(column, dtype=np.float32)[subject]
        times[subject[same]] = time[same]
    return times


def short_stay(start: Array, stop: Array, unit: str | None) -> float:
    """Return the length of a stay that begins and ends at one recorded time: under half the resolution."""
    times, stays = np.concatenate([start, stop]), (stop - start)[later(stop, start)]
    # Months and years vary in length, so dates a day apart for each subject can be closer between subjects.
    step = min(max(resolution(times), _SHORTEST_DAY.get(unit, 0.0)), stays.min(initial=np.inf))
    # A few subjects say little about the resolution, so the stay is also short beside their follow-up.
    stay = min(step / 2, (stays.max() if len(stays) else 1.0) / 1000)
    return float(max(stay, 4 * (upper_edge(times.max()) - times.max())))


def last_known(after: Array, event: Index, entry: Array, time: Array, ids: pd.Index) -> Array:
    """Return the exits, which for the censored are any last times seen event-free."""
    if after is time:
        return time
    stated = (event == 0) & np.isfinite(after)
    if (bad := stated & later(entry, after)).any():
        raise DataError(
            f"The last time seen event-free (event_after) is before entry for the censored subjects "
            f"{first_few(ids[bad])}. Give their last examination, or leave it empty to use their exit."
        )
    return np.where(stated, after, time)


def read_after(
    after: Array,
    event: Index,
    entry: Array,
    time: Array,
    ids: pd.Index,
    names: tuple[object, object] = ("after", "time"),
) -> Array:
    """Return the last times seen event-free, with the exit itself for exact events and for the censored."""
    if after is time:
        return time.copy()
    if (bad := (event > 0) & later(after, time)).any():
        raise DataError(
            f"{names[0]!r} is later than {names[1]!r} for subjects {first_few(ids[bad])}, but the event lies "
            "after the first and by the second. Correct them, or swap the two columns."
        )
    interval = (event > 0) & later(time, after)
    if (bad := interval & later(entry, after)).any():
        raise DataError(
            f"{names[0]!r} is before entry for subjects {first_few(ids[bad])}, who must have been event-free "
            "when they entered. For an event before the first examination, give the time of entry (0, "
            "without delayed entry); drop those who may have had it before they entered."
        )
    return np.where(interval, np.where(later(after, entry), after, entry), time)


def _as_table(y: OutcomeTable | None) -> pd.DataFrame:
    if y is None:
        raise DataError(f"This estimator requires y to be passed, but the target y is None. {_FORM}.")
    if isinstance(y, np.ndarray) and y.dtype.names:
        frame = pd.DataFrame(y).rename_axis(ROW)
        if len(y.dtype.names) == 2 and set(y.dtype.names) != {"event", "time"}:
            # scikit-survival fixes the order of the two fields, not their names.
            if y.dtype[0].kind == "f" and y.dtype[1].kind != "f":
                raise DataError(f"The fields of y are {y.dtype.names}; put the event first, then the time.")
            frame.columns = ["event", "time"]
    elif hasattr(y, "columns"):
        frame = as_frame(y)
    else:
        raise DataError(f"{_FORM}; got {type(y).__name__}.")
    if not {"event", "time"} <= set(frame.columns):
        raise DataError(f"{_FORM}; it has {first_few(frame.columns)}.")
    require_columns(["event", "time"], frame.columns, "y")
    misnamed = [
        name for name in frame.columns if any(word in str(name).lower() for word in ("entry", "start"))
    ]
    if misnamed and "entry" not in frame:
        raise DataError(
            f"y has a column {misnamed[0]!r}: name it 'entry' if it is the time of entry, or drop it."
        )
    return frame


def check_pairing(ids: pd.Index, other: pd.Index, name: str = "y") -> None:
    """Check that the rows of `name`, with the index `other`, can pair by position with the subjects."""
    if len(ids) != len(other):
        raise DataError(
            f"X and {name} have inconsistent numbers of samples: {len(ids)} and {len(other)}. Both need one "
            "row per subject; make_cohort builds them from a long table."
        )
    if not (has_ids(ids) and has_ids(other)) or ids.equals(other):
        return
    ours, theirs = ids.to_flat_index().astype(object), other.to_flat_index().astype(object)
    differ = np.asarray(ours != theirs)
    # Within a fold, misordered tables hold different ids, so an index of the same name must agree too.
    same_name = ids.names == other.names and None not in ids.names
    if differ.any() and (same_name or set(ours) == set(theirs)):
        raise DataError(
            f"X and {name} hold different ids, or the same ids in a different order: X has "
            f"{first_few(ours[differ])} where {name} has {first_few(theirs[differ])}. Rows pair by "
            f"position; align them with {name}.loc[X.index]."
        )


def _read_causes(column: pd.Series, ids: pd.Index, declared: bool) -> Index:
    values = _event_values(column, ids)
    seen = pd.unique(values)
    if values.dtype.kind not in "biuf" or not np.isin(seen, np.arange(_MOST_CAUSES + 1)).all():
        raise DataError(
            f"y['event'] holds {first_few(seen)}; it must be boolean, or 0 for censoring and 1, 2, ... (at "
            f"most {_MOST_CAUSES}) for the causes. make_cohort recodes it with event_codes=."
        )
    if len(seen) > 1 and 0 not in seen and not declared:
        raise DataError(
            f"y['event'] holds {first_few(np.sort(seen))} and no 0, so it may be coded 1/2 "
            "(censored/event). Use 0 for censoring. If these are causes and nobody is censored, set "
            f"y.attrs[{COMPETING!r}] = True."
        )
    return values.astype(np.intp)


def _event_values(column: pd.Series, ids: pd.Index) -> NDArray[Any]:
    if (missing := column.isna().to_numpy()).any():
        raise DataError(
            f"{column.name!r} is missing for subjects {first_few(ids[missing].unique())}; give each an "
            "outcome or drop them."
        )
    return np.asarray(plain_column(column))


def code_events(column: pd.Series, ids: pd.Index, event_codes: Mapping[Any, int] | None) -> Index:
    """Return a user's event column as 0 for censoring and 1, 2, ... for the causes."""
    position, seen = pd.factorize(_event_values(column, ids), sort=False)
    codes: Mapping[Any, int] = {0: 0, 1: 1} if event_codes is None else event_codes
    if any(code not in range(_MOST_CAUSES + 1) for code in codes.values()):
        raise DataError(
            f"event_codes must map each value to 0 (censored) or a cause from 1 to {_MOST_CAUSES}; got "
            f"{codes!r}."
        )
    found = match_labels(seen.tolist(), list(codes))
    if unknown := seen[found < 0].tolist():
        problem = (
            "is neither boolean nor 0/1" if event_codes is None else f"event_codes lacks {first_few(unknown)}"
        )
        values = sorted(seen.tolist(), key=str)
        # Only the user knows which value is the event, so the example suggests none.
        blanks = ", ".join(f"{value!r}: ..." for value in values[:10])
        raise DataError(
            f"Column {column.name!r} holds {first_few(values, 10)}, and {problem}. Map every value to 0 "
            f"(censored), 1 (the event) or 2, 3, ... (competing causes) with event_codes={{{blanks}}}."
        )
    return np.array(list(codes.values()), dtype=np.intp)[found][position]


def check_times(times: Array, ids: pd.Index, name: object) -> None:
    """Check that times of entry or exit are finite and not negative."""
    if (bad := ~np.isfinite(times) | later(0.0, times)).any():
        raise DataError(
            f"{name!r} is missing, negative or infinite for subjects {first_few(ids[bad].unique())}; "
            "correct or drop them."
        )


def check_follow_up(
    entry: Array,
    time: Array,
    ids: pd.Index,
    names: tuple[object, object] = ("entry", "time"),
) -> None:
    """Check that ``0 <= entry <= time < inf``; `names` are the two columns, for the message."""
    check_times(entry, ids, names[0])
    check_times(time, ids, names[1])
    if (bad := later(entry, time)).any():
        raise DataError(
            f"Exit ({names[1]!r}) is before entry for subjects {first_few(ids[bad].unique())}, so "
            "they are never at risk; correct or drop them."
        )


def outcome_frame(
    event: Index, time: Array, entry: Array | None, ids: pd.Index, schema: Schema, after: Array | None = None
) -> pd.DataFrame:
    """Return the `y` of a cohort; its `event` is boolean unless the schema has several causes."""
    columns = {
        "event": event if len(schema.causes) > 1 else event > 0,
        "time": time,
        "entry": entry,
        "after": after,
    }
    y = pd.DataFrame({name: values for name, values in columns.items() if values is not None}, index=ids)
    return attach_schema(y, schema.without_history(), is_outcome=True)


def structured_outcome(event: Flags, time: Array) -> NDArray[np.void]:
    """Return an outcome in the only form that scikit-survival's estimators take."""
    y = np.empty(len(time), dtype=[("event", bool), ("time", np.float64)])
    y["event"], y["time"] = event, time
    return y
