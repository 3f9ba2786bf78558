"""The event of interest: one cause, an event before the exit, or the first of several."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import NamedTuple, TypeAlias

import numpy as np

from sksurvjm.cohort import label_key, match_labels
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.numerics import Array

Cause: TypeAlias = int | str | Sequence[int | str]


class Endpoint(NamedTuple):
    """What ``cause=`` means, wherever it is given: the first to happen of some events.

    Attributes
    ----------
    final : tuple of int
        Causes of the final event, numbered from 1.
    earlier : tuple of str
        Events of the history.
    """

    final: tuple[int, ...]
    earlier: tuple[str, ...] = ()

    @classmethod
    def read(
        cls, cause: Cause, names: Sequence[str], n_causes: int, earlier: Sequence[str] | None = ()
    ) -> Endpoint:
        """Read a cause's number, any event's name whatever its case or spaces, "any", or a list of these.

        `names` are those of the `n_causes` causes, if they are known. `earlier` are the names of the events
        before the exit; None lets any other name pass as one.
        """
        final, named = set[int](), set[str]()
        for each in listed(cause):
            if not isinstance(each, str):
                if each > n_causes:
                    raise DataError(
                        f"cause must be 'any', a name, or one of {list(range(1, n_causes + 1))}; got {each}."
                    )
                final.add(int(each))
            elif each == "any":
                final.update(range(1, n_causes + 1))
            elif (place := int(match_labels([each], names)[0])) >= 0:
                final.add(place + 1)
            elif earlier is None:
                named.add(each)
            elif (place := int(match_labels([each], earlier)[0])) >= 0:
                named.add(earlier[place])
            else:
                known = first_few([*names, *earlier], 20) or "it knows no names"
                raise DataError(
                    f"cause must be a number, 'any' or an event that the model predicts ({known}); got "
                    f"{each!r}."
                )
        return cls(tuple(sorted(final)), tuple(sorted(named)))

    @property
    def cause(self) -> int | str | tuple[int | str, ...]:
        """The endpoint as a ``cause=``, with one spelling for each."""
        events: tuple[int | str, ...] = (*self.earlier, *self.final)
        return events[0] if len(events) == 1 else events

    def names(self, final: Sequence[str]) -> tuple[str, ...]:
        """Return the names of the events, given those of the causes of the final one."""
        return (*self.earlier, *(final[code - 1] for code in self.final))

    def matches(self, other: Endpoint) -> bool:
        """Return whether two endpoints are one, whatever the case or spaces of their names."""
        ours, theirs = ({*map(label_key, each.earlier)} for each in (self, other))
        return self.final == other.final and ours == theirs

    def curves(self, by_cause: Array) -> Array:
        """Turn survival and each final cause's incidence into: nothing yet, this first, another first."""
        rest = [k for k in range(1, by_cause.shape[1]) if k not in self.final]
        sums = (np.minimum(by_cause[:, list(which)].sum(axis=1), 1) for which in ([0], self.final, rest))
        return np.where(np.isnan(by_cause[:, :1]), np.nan, np.stack(list(sums), axis=1))


def listed(cause: Cause) -> list[int | str]:
    """Return the events that ``cause=`` gives, after checking that each is a whole number or a name."""
    given = np.array(list(cause) if isinstance(cause, set | frozenset) else cause, dtype=object)
    events = given.ravel().tolist()
    valid = (isinstance(each, str) or (isinstance(each, Integral) and int(each) > 0) for each in events)
    if not events or given.ndim > 1 or not all(valid):
        raise ValueError(
            f"cause must be 1, 2, ..., 'any', an event's name, or a list of them; got {cause!r}."
        )
    return events
