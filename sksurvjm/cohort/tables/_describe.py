"""The schema of a cohort that has just been read from its tables."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import pandas as pd

from sksurvjm.cohort._history import History
from sksurvjm.cohort._labels import match_labels
from sksurvjm.cohort._meaning import count_truths, decide_indicators, find_reentered
from sksurvjm.cohort._schema import Schema
from sksurvjm.cohort.tables._clock import Clock
from sksurvjm.cohort.tables._rounding import Rounding
from sksurvjm.cohort.tables._subjects import name_list
from sksurvjm.exceptions import DataError, first_few

# The fields that are 0 until they are recorded, or a dict that says of some fields whether they are.
Indicators: TypeAlias = Sequence[str] | Mapping[str, bool] | None


def describe(
    history: History,
    ids: pd.Index,
    clock: Clock,
    events: object,
    indicators: Indicators,
    rounding: Rounding,
    reentered: Sequence[str] = (),
    ask: bool = False,
    **outcome: Any,
) -> History:
    """Return a history with its schema.

    `events`, `indicators` and `reentered` are the user's keywords, and `outcome` holds the facts about the
    final event. New patients have none of those. They may be few, so no meaning is read from their data: a
    model has that.
    """
    schema = Schema(
        ids=tuple(ids.names),
        time_unit=clock.unit,
        dated=clock.dated,
        rounded=rounding.direction,
        time_resolution=rounding.step,
        in_intervals=history.schema.in_intervals,
        state=history.schema.state,
        transitions=history.schema.transitions,
        event_table=not isinstance(events, Mapping | None) or history.schema.state is not None,
        **outcome,
    ).with_events(history.events())
    if outcome:
        states = [name for name in schema.events or () if name not in schema.recurrent]
        if ((place := match_labels(asked := name_list(reentered), states)) < 0).any():
            raise DataError(
                f"reentered= names {asked[place.argmin()]!r}, but the states are "
                f"{first_few(states, 20) or 'none'}."
            )
        schema = replace(schema, reentered=find_reentered(history.events(), ids, [states[k] for k in place]))
    if outcome or indicators is not None:
        stated = stated_indicators(indicators, history.names, complete=bool(outcome))
        found = decide_indicators(count_truths(history), stated, ask=ask)
        history.with_indicators(found)  # refuses a field of other text
        schema = replace(schema, indicators=found)
    return replace(history, schema=schema)


def stated_indicators(indicators: Indicators, fields: list[str], *, complete: bool) -> dict[str, bool] | None:
    """Return `indicators` by the names of the fields, some of which new patients may lack."""
    if indicators is None:
        return None
    given = indicators if isinstance(indicators, Mapping) else dict.fromkeys(name_list(indicators), True)
    place = match_labels(list(given), fields)
    if complete and (place < 0).any():
        raise DataError(
            f"indicators= names {list(given)[place.argmin()]!r}, but the visit fields are "
            f"{first_few(fields, 30) or 'none'}."
        )
    return {fields[k]: bool(value) for k, value in zip(place, given.values(), strict=True) if k >= 0}
