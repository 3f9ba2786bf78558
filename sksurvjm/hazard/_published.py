"""Published values by cause or by transition, as ``from_parameters`` takes them."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, TypeGuard

import pandas as pd

from sksurvjm.cohort import cause_names
from sksurvjm.exceptions import first_few
from sksurvjm.hazard._transitions import Transitions

# Values by name for the only hazard; a list of those by cause; or a dict of them, or a frame, by part.
ByPart: TypeAlias = Mapping[Any, Any] | pd.Series | pd.DataFrame | Sequence[Mapping[Any, Any] | pd.Series]


def published_transitions(coef: ByPart, recurrent: Sequence[str] | bool) -> Transitions:
    """Return the transitions that `coef` describes; `recurrent` is True if the one event recurs."""
    names = (
        [] if isinstance(recurrent, bool) else [recurrent] if isinstance(recurrent, str) else list(recurrent)
    )
    if _is_by_part(coef) and not all(re.fullmatch(r"(hazard ?)?\d*", str(part)) for part in coef):
        return Transitions.named(list(coef), names)
    if names:
        raise ValueError("With recurrent events, coef must have a dict for each event, under its name.")
    causes = cause_names("event", len(list(coef)) if _is_by_part(coef) or isinstance(coef, Sequence) else 1)
    return Transitions.possible(causes, (), causes[:1] if recurrent is True else ())


def by_part(
    name: str, values: ByPart, transitions: Transitions, *, shared: bool = False
) -> list[dict[Any, Any]]:
    """Return a dict of the argument `name` for each transition; with `shared`, one may serve them all."""
    listed: list[Any]
    if _is_by_part(values):
        parts = transitions.parts() if transitions.has_history or "hazard 1" in values else list(values)
        if set(values) != set(parts):
            raise ValueError(f"{name} must have exactly the keys {parts}; got {list(values)}.")
        listed = [values[part] for part in parts]
    else:
        listed = (
            list(values) if isinstance(values, Sequence) else [values] * (len(transitions) if shared else 1)
        )
    if len(listed) != len(transitions):
        raise ValueError(f"coef has {len(transitions)} causes or transitions, but {name} has {len(listed)}.")
    if not all(isinstance(one, Mapping | pd.Series) for one in listed):
        raise ValueError(f"{name} must be a dict by name, or one for each cause; got {first_few(listed)}.")
    return [dict(one) for one in listed]


def _is_by_part(values: ByPart) -> TypeGuard[Mapping[Any, Any]]:
    if isinstance(values, pd.DataFrame):
        return True
    return isinstance(values, Mapping) and any(
        isinstance(one, Mapping | pd.Series) for one in values.values()
    )
