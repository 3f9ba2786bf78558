"""The scales on which a continuous marker can be modelled."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from sksurvjm.numerics import Array


class Transform(NamedTuple):
    """An increasing function of a measurement, its inverse, and the log of its derivative."""

    forward: Callable[[Array], Array]
    inverse: Callable[[Array], Array]
    log_slope: Callable[[Array], Array]
    domain: str


def _root_slope(value: Array) -> Array:
    # The derivative is infinite at 0. It holds no parameter, so a measurement of 0 simply goes without it.
    return -np.log(2 * np.sqrt(value), out=np.zeros(len(value)), where=value > 0)


IDENTITY = Transform(np.asarray, np.asarray, np.zeros_like, "finite")
TRANSFORMS = {
    "log": Transform(np.log, np.exp, lambda value: -np.log(value), "above 0"),
    "sqrt": Transform(np.sqrt, lambda root: np.maximum(root, 0) ** 2, _root_slope, "0 or more"),
    "logit": Transform(
        special.logit, special.expit, lambda value: -np.log(value) - np.log1p(-value), "above 0 and below 1"
    ),
}
