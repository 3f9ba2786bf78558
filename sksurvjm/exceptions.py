"""The errors and warnings that the package raises, and the wording that they share."""

from collections.abc import Collection, Iterable
from itertools import islice

import numpy as np


class DataError(ValueError):
    """The data cannot be used as given; the message names the cause and the remedy."""


class UndefinedWarning(UserWarning):
    """A requested quantity is not defined by the data or the model, and is returned as NaN."""


class BoundaryWarning(UserWarning):
    """A variance converged to zero, or a covariance matrix to a singular one."""


def first_few(values: Iterable[object], limit: int = 5) -> str:
    """Return the first values as text for a message, with an ellipsis if there are more."""
    head = [v.item() if isinstance(v, np.generic) else v for v in islice(values, limit + 1)]
    return ", ".join([*map(repr, head[:limit]), *["..."] * (len(head) > limit)])


def check_choice(name: str, value: object, choices: Collection[str | None]) -> None:
    """Refuse a value that is not one of the choices."""
    if not isinstance(value, str | None) or value not in choices:
        raise ValueError(f"{name} must be one of {first_few(choices, 10)}; got {value!r}.")
