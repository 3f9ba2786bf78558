"""The errors and warnings that the package raises."""

from collections.abc import Iterable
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
