"""The events of a history in landmark rows: as features, such as the state, and as the outcome to learn."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sksurvjm.cohort import RECURRENCE, Events, Levels, count_so_far, position_after
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.hazard import START, Cause, Endpoint
from sksurvjm.numerics import Array, Flags, Index
from sksurvjm.preprocessing._records import pick


def states(events: Events, subject: Index, time: Array) -> tuple[Index, Array]:
    """Return the kind of the event that last changed each subject's state by their time, and its time.

    They are -1 and NaN in the first state.
    """
    moves = events.select(~np.array(events.recurrent, dtype=bool)[events.kind])
    last = position_after(moves.subject, moves.time, subject, time) - 1
    last[np.append(moves.subject, -1)[last] != subject] = -1
    return np.append(moves.kind, -1)[last], pick(moves.time, last)


def state_names(events: Events, state: Index) -> np.typing.NDArray[np.object_]:
    """Return the names of the states that `states` gave."""
    return np.array([*events.names, START], dtype=object)[state]


def recurrences_so_far(events: Events, subject: Index, time: Array) -> Array:
    """Return each subject's number of recurrent events, of any name, up to their time."""
    recurs = events.select(np.array(events.recurrent, dtype=bool)[events.kind])
    return count_so_far(recurs.subject, recurs.time, subject, time).astype(np.float64)


def events_so_far(events: Events, subject: Index, time: Array) -> Events:
    """Return each subject's events up to their time, as those of a new subject numbered by its position."""
    count = count_so_far(events.subject, events.time, subject, time)
    owner = np.repeat(np.arange(len(subject)), count)
    first = np.searchsorted(events.subject, subject) - np.cumsum(count) + count
    return events.select(np.arange(len(owner)) + first[owner])._replace(subject=owner)


@dataclass(frozen=True)
class EventFeatures:
    """The features of the events that told the training rows apart.

    Attributes
    ----------
    means : dict of str to float
        Each feature's name and training mean.
    seen : Levels
        The states that training rows were in.
    """

    means: dict[str, float]
    seen: Levels

    @classmethod
    def learn(cls, events: Events, subject: Index, time: Array, others: Sequence[Array]) -> EventFeatures:
        """Keep the features that are not constant, nor a sum of `others` and earlier ones.

        Which these are depends on the paths that subjects take, and a regression could not fit the rest.
        """
        state, candidates = _candidates(events, subject, time)
        basis: list[Array] = []
        means = {}
        for name, values in [*((None, other) for other in others), *candidates.items()] if len(time) else ():
            if not np.ptp(values):
                continue
            rest = (values - values.mean()) / np.linalg.norm(values - values.mean())
            for known in basis:
                rest -= (rest @ known) * known
            if (size := np.linalg.norm(rest)) > 1e-6:
                basis.append(rest / size)
                if name is not None:
                    means[name] = float(values.mean())
        codes, counts = np.unique(state, return_counts=True)
        shares = (counts / max(len(state), 1)).tolist()
        return cls(means, Levels(["state"], state_names(events, codes).tolist(), shares))

    def build(
        self, events: Events, subject: Index, time: Array, asked: Flags
    ) -> tuple[list[tuple[str, Array]], Flags]:
        """Return the features, and which of the rows `asked` are in a state that they cannot describe."""
        state, candidates = _candidates(events, subject, time)
        unseen = asked & np.array([name not in self.seen.labels for name in (*events.names, START)])[state]
        if unseen.any() and self.seen.averages(state_names(events, np.unique(state[unseen]))):
            for name, mean in self.means.items():
                candidates[name][unseen] = mean
            unseen[:] = False
        return [(name, candidates[name]) for name in self.means], unseen


def _candidates(events: Events, subject: Index, time: Array) -> tuple[Index, dict[str, Array]]:
    state, entered = states(events, subject, time)
    current, counts = {}, {}
    for kind, (name, recurs) in enumerate(zip(events.names, events.recurrent, strict=True)):
        if name == RECURRENCE:
            continue
        own = events.select(events.kind == kind)
        counts[f"{'n' if recurs else 'had'}_{name}"] = (
            count_so_far(own.subject, own.time, subject, time) * 1.0
        )
        if not recurs:
            current[f"state_{name}"] = (state == kind) * 1.0
    return state, {
        **current,
        **counts,
        "time_in_state": np.where(state < 0, 0, np.maximum(time - entered, 0)),
    }


def read_target(asked: Cause | None, events: Events, final: Sequence[str]) -> str | tuple[str, ...] | None:
    """Return the names of the events that `asked` means, or None if all are causes of the final event."""
    if asked is None:
        return None
    earlier = [name for name in events.names if name != RECURRENCE]
    try:
        endpoint = Endpoint.read(asked, final, len(final), earlier)
    except DataError:
        raise DataError(
            f"outcome={asked!r} is not an event of this cohort, which has "
            f"{first_few([*earlier, *final], 20) or 'none'}. Leave it out to learn the final event, or pass "
            "events= to make_cohort."
        ) from None
    names = endpoint.names(final)
    return None if not endpoint.earlier else names[0] if len(names) == 1 else names
