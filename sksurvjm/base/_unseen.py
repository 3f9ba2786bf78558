"""Models for cross-validation, where a rare level can be missing from the training subjects."""

from collections.abc import Hashable, Iterable
from copy import copy
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from sklearn.base import BaseEstimator, clone

from sksurvjm.base._nested import steps_with
from sksurvjm.cohort import Levels

# The levels that a model met for the first time in the subjects that it predicted, by column.
UnseenLevels: TypeAlias = dict[Hashable, list[Hashable]]


def clone_averaging(model: BaseEstimator) -> BaseEstimator:
    """Return an unfitted copy of a model with ``unseen_levels="average"`` in every step that takes it."""
    model = clone(model)
    for step in steps_with(model, "unseen_levels"):
        step.set_params(unseen_levels="average")
    return model


def copy_averaging(model: BaseEstimator) -> tuple[BaseEstimator, UnseenLevels]:
    """Return a copy of a fitted model that averages unseen levels, and the dict in which it will list them.

    The copy shares every part that holds no `Levels`, and the model itself is left as it was.
    """
    met: UnseenLevels = {}
    copies: dict[int, Any] = {}

    def swapped(value: Any) -> Any:
        if id(value) not in copies:
            copies[id(value)] = value  # until it is done, which ends any cycle
            copies[id(value)] = rebuilt(value)
        return copies[id(value)]

    def rebuilt(value: Any) -> Any:
        if isinstance(value, Levels):
            return _ListingLevels(value.columns, value.labels, value.shares, "average", met)
        if isinstance(value, list | tuple):
            items = list(map(swapped, value))
            if all(new is old for new, old in zip(items, value, strict=True)):
                return value
            return getattr(value, "_make", type(value))(items)
        if isinstance(value, dict):
            pairs = [(swapped(key), swapped(item)) for key, item in value.items()]
            same = all(
                a is key and b is item for (a, b), (key, item) in zip(pairs, value.items(), strict=True)
            )
            return value if same else dict(pairs)
        ours = isinstance(value, BaseEstimator) or type(value).__module__.startswith("sksurvjm.")
        if ours and hasattr(value, "__dict__") and (state := rebuilt(vars(value))) is not vars(value):
            vars(value := copy(value)).update(state)
        return value

    return swapped(model), met


@dataclass(frozen=True)
class _ListingLevels(Levels):
    """Levels that list the unseen ones which they were asked to average."""

    met: UnseenLevels = field(default_factory=dict, compare=False)

    def averages(self, labels: Iterable[Hashable] = ()) -> bool:
        if found := list(labels):
            name = self.columns[0] if len(self.columns) == 1 else tuple(self.columns)
            self.met[name] = list(dict.fromkeys([*self.met.get(name, []), *found]))
        return True
