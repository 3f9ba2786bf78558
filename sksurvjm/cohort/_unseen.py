"""When a history would not have shown an event: between examinations, and after follow-up for it ended."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from sksurvjm.cohort._history import AFTER, EXAMINED, FREE, History
from sksurvjm.cohort._labels import match_labels
from sksurvjm.cohort._outcome import Outcome
from sksurvjm.cohort._time import later
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.numerics import Array, Index


@dataclass(frozen=True)
class Unseen:
    """The stretches of a history in which its subjects may have changed state without a record of it.

    Attributes
    ----------
    names : tuple of str
        The events that were not watched for all the time.
    after, found : ndarray of shape (n_subjects, n_names)
        The last time at which each was known not to have happened, and the time at which it was found to
        have. `after` is infinite where it would have been seen at once, and `found` where it never was.
    examined, examined_at : ndarray
        The subject and time of each examination, in that order.
    states : bool
        Whether every state is seen only at those examinations. There are then no `names`.
    """

    names: tuple[str, ...]
    after: Array
    found: Array
    examined: Index
    examined_at: Array
    states: bool

    @classmethod
    def of(cls, history: History) -> Unseen | None:
        """Return what a history leaves unseen, or None if it would have shown every event at once."""
        marked = [name.split(":", 1)[1] for name in history.fields if name.startswith((AFTER, FREE))]
        names = tuple(dict.fromkeys([*history.schema.in_intervals, *marked]))
        if not names and history.schema.state is None:
            return None
        after, found = np.full((2, history.n_subjects, len(names)), np.inf)
        events = history.events()
        for k, name in enumerate(names):
            if FREE + name in history:
                free = history.flag(FREE + name)
                after[history.subject[free], k] = history.time[free]
            if AFTER + name in history:
                records = history.records(AFTER + name)
                after[records.subject, k] = records.numbers
            own = events.among(name)[events.kind]
            found[events.subject[own], k] = events.time[own]
        at = history.flag(EXAMINED)
        return cls(names, after, found, history.subject[at], history.time[at], bool(history.schema.state))

    @property
    def has_intervals(self) -> bool:
        """Whether any change of state that is on record has no exact time."""
        return self.states or bool((np.isfinite(self.found) & later(self.found, self.after)).any())

    def last_examination(self, time: Array) -> Array:
        """Return each subject's last examination by their `time`, or minus infinity."""
        last, past = np.full(len(time), -np.inf), ~later(self.examined_at, time[self.examined])
        np.maximum.at(last, self.examined[past], self.examined_at[past])
        return last


def observed_outcome(unseen: Unseen | None, outcome: Outcome, names: Collection[str], what: str) -> Outcome:
    """Return the follow-up during which the events `names` would have been seen at their own times.

    Where follow-up for one of them ended early, the subject is censored there. If they are found only at
    examinations there is no such follow-up, and `what` is refused.
    """
    if unseen is None or not len(names):
        return outcome
    own = match_labels(unseen.names, list(names)) >= 0
    after, found = unseen.after[:, own], unseen.found[:, own]
    late = (np.isfinite(found) & later(found, after)).any(axis=0)
    if unseen.states or late.any():
        which = list(names) if unseen.states else np.array(unseen.names)[own][late].tolist()
        raise DataError(
            f"{what} needs the times of {first_few(which)}, which is seen only at examinations. Those who "
            "leave between two examinations may have had it unseen, so a count of the records would be too "
            "low. Ask about the final event, or use the predictions of FrailtyPHRegressor on the cohort "
            "itself, which allow for that."
        )
    end = np.maximum(after.min(axis=1, initial=np.inf), outcome.entry)
    if not (early := later(outcome.time, end)).any():
        return outcome
    time, last_free = (np.where(early, end, values) for values in (outcome.time, outcome.after))
    return replace(outcome, event=outcome.event * ~early, time=time, after=last_free)
