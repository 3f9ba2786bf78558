"""What the data of a cohort mean: the one record that `X`, `y`, a transformer's rows and a model all carry.

To add a fact, add a field whose default means "not stated" and whose value is text, a number or a tuple of
those. It is then stored, merged and printed with the others. Stored cohorts must always open, so no field may
be renamed or change its meaning.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from sksurvjm.cohort._events import RECURRENCE, Events
from sksurvjm.cohort._labels import match_labels
from sksurvjm.exceptions import DataError, first_few

# The facts that two tables cannot state differently, and the keyword that states each.
_MUST_AGREE = {"time_unit": "unit of time", "rounded": "rounding"}


@dataclass(frozen=True, kw_only=True, repr=False)
class Schema:
    """What the data of a cohort mean. A fitted model has that of its training data as ``schema_``.

    Attributes
    ----------
    ids : tuple
        The columns that identify a subject. No other column is ever taken for an id.
    patient : str or None
        Where subjects are admissions, the column of `y` that says whose each is.
    time_unit : str or None
    dated : bool
        Whether the times were given as dates or durations, and not as numbers.
    rounded : {"up", "down", "nearest", "exact"} or None
        Which way the recorded times were rounded. The cohort's own have been moved to true time.
    time_resolution : float or None
        The step that they were rounded to.
    intervals_read : bool
        Whether it is settled what an empty ``after`` means, so that no part of `y` is asked again.
    causes : tuple of str
        The names of the final event: of cause 1, cause 2 and so on.
    causes_named : bool
        Whether those names are the user's own text, and not made from the name of a column.
    final_recurs : bool
        Whether follow-up goes on after cause 1, so that its earlier occurrences are in the history.
    events : tuple of str or None
        The events before the exit that were recorded, whether or not anybody had them. None if that is
        not known.
    recurrent : tuple of str
        Those of `events` that can happen again and again, and leave the state as it is.
    reentered : tuple of str
        Those whose state can be left and entered again. Each of the rest happens at most once.
    in_intervals : tuple of str
        Those whose onset is given as an interval between two examinations.
    state : str or None
        The visit field that held the state at each examination, if `events` are its values.
    transitions : tuple of (str, str)
        The moves between those states that can happen in an instant.
    event_table : bool
        Whether the events came in a table of their own. It also records the events that it has no row of.
    indicators : tuple of str or None
        The visit fields that are 0 until they are recorded. None if that has not been decided.
    levels : tuple
        ``(column, levels, ordered)`` for each baseline column of categories that Parquet or Polars would
        change. A model leaves them out, since it keeps the levels of the columns that it uses.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_colon(), id="id", event_time="time", event="death",
    ...                       events={"recurrence": ("recurrence_time", "recurrence")}, time_unit="days")
    >>> sj.read_schema(X)
    ids        id
    time_unit  days
    causes     death
    events     recurrence
    """

    ids: tuple[Hashable, ...] = ()
    patient: str | None = None
    time_unit: str | None = None
    dated: bool = False
    rounded: str | None = None
    time_resolution: float | None = None
    intervals_read: bool = False
    causes: tuple[str, ...] = ()
    causes_named: bool = False
    final_recurs: bool = False
    events: tuple[str, ...] | None = None
    recurrent: tuple[str, ...] = ()
    reentered: tuple[str, ...] = ()
    in_intervals: tuple[str, ...] = ()
    state: str | None = None
    transitions: tuple[tuple[str, str], ...] = ()
    event_table: bool = False
    indicators: tuple[str, ...] | None = None
    levels: tuple[tuple[Hashable, tuple[Any, ...], bool], ...] = ()

    @property
    def in_true_time(self) -> bool:
        """Whether times were stated to be rounded, so that the cohort's events stand for steps."""
        return self.rounded not in (None, "exact")

    def __repr__(self) -> str:
        shown = self.stated() | {"levels": tuple(name for name, *_ in self.levels)}
        if self.transitions:
            shown["transitions"] = tuple(map(" -> ".join, self.transitions))
        lines = {
            name: first_few(value, 8).replace("'", "") if isinstance(value, tuple) else value
            for name, value in shown.items()
            if value and name not in ("intervals_read", "causes_named", "event_table")
        }
        width = max(map(len, lines), default=0)
        return "\n".join(f"{name:{width}}  {value}" for name, value in lines.items()) or "Schema()"

    def stated(self) -> dict[str, Any]:
        """Return the facts that are stated, as JSON can hold them."""
        return {f.name: getattr(self, f.name) for f in fields(self) if getattr(self, f.name) != f.default}

    @classmethod
    def from_stated(cls, facts: Mapping[str, Any]) -> Schema:
        """Return the schema that `stated` described."""
        if unknown := facts.keys() - {f.name for f in fields(cls)}:
            raise DataError(
                f"The schema states {first_few(sorted(unknown))}, which this release does not know. "
                "Upgrade sksurvjm."
            )
        return cls(**{name: _frozen(value) for name, value in facts.items()})

    def with_events(self, events: Events) -> Schema:
        """Return the schema of a cohort that records the kinds of these events, and no others."""
        recurs = {
            k: again for k, again in zip(events.names, events.recurrent, strict=True) if k != RECURRENCE
        }
        return replace(self, events=tuple(recurs), recurrent=tuple(name for name in recurs if recurs[name]))

    def without_history(self) -> Schema:
        """Return what still holds of a table that lacks the visits column, as `y` does."""
        plain = replace(self, in_intervals=(), state=None, transitions=())
        return replace(
            plain, events=None, recurrent=(), reentered=(), event_table=False, indicators=None, levels=()
        )

    def filled_from(self, other: Schema) -> Schema:
        """Return this schema with the facts that only `other` states, which must describe the same study.

        This joins the schemas of `X` and `y`, or those of two parts of one table.
        """
        if other == self:
            return self
        ours, theirs = self.stated(), other.stated()
        for name, label in _MUST_AGREE.items():
            if name in ours and name in theirs and ours[name] != theirs[name]:
                raise DataError(
                    f"These tables differ in their {label}: {first_few([ours[name], theirs[name]])}. Build "
                    f"them with one {name}=."
                )
        return replace(other, **ours)

    def check(self, new: Schema) -> None:
        """Refuse new data whose times mean something else than those that a model was fitted to."""
        if self.time_unit and new.time_unit and self.time_unit != new.time_unit:
            raise DataError(
                f"The model was fitted to times in {self.time_unit}, but these are in {new.time_unit}. Build "
                f'the cohort with time_unit="{self.time_unit}", converting any times that are numbers.'
            )

    def check_outcome(self, new: Schema) -> None:
        """Refuse a whole cohort, with its outcome, that means something else than a model's own."""
        self.check(new)
        self.check_causes(new)
        self.check_events(new)

    def check_causes(self, new: Schema) -> None:
        """Refuse an outcome that gives a named cause another code than it had in training."""
        if not (self.causes_named and new.causes_named):
            return
        for code, found in enumerate(match_labels(new.causes, self.causes)):
            if found not in (code, -1):
                raise DataError(
                    f"{new.causes[code]!r} is cause {code + 1} in y, but was cause {found + 1} in training. "
                    "Build both cohorts with the same event_codes=."
                )

    def check_events(self, new: Schema) -> None:
        """Refuse new data that are silent about an event on which a model's predictions depend."""
        if self.events and new.events and (self.state is None) != (new.state is None):
            given, fitted = ("state=", "events=") if new.state else ("events=", "state=")
            raise DataError(
                f"X was built with {given}, but the model's cohort with {fitted}. Build it as that was."
            )
        if not self.events or new.events is None or new.event_table:
            return
        found = match_labels(self.events, new.events)
        if lacking := [name for name, place in zip(self.events, found, strict=True) if place < 0]:
            raise DataError(
                f"The model was fitted with the events {first_few(self.events, 20)}, but X does not record "
                f"{first_few(lacking, 20)}, so it cannot tell who has had them by the landmark. Pass events= "
                "to make_cohort or nest_visits; if nobody has had any, give it a table with no rows."
            )


class KeepsSchema:
    """Mixin of the estimators and transformers, each of which keeps the schema of its training data."""

    schema_: Schema

    @property
    def time_unit_(self) -> str | None:
        """The unit of time of the training data, if they stated one."""
        return self.schema_.time_unit


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value
