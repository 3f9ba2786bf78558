"""The delta method: the error of any smooth function of the estimates."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from sksurvjm.numerics import Array


def slopes(
    function: Callable[[Array], Array], parameters: Array, moves: Array, steps: ArrayLike = 1e-4
) -> Iterator[Array]:
    """Yield the derivative of a function along each column of `moves`, by central differences.

    `steps` is the fraction of each move to take; a function with an error of its own needs longer ones.
    """
    for move, step in zip(moves.T, np.broadcast_to(steps, moves.shape[1]), strict=True):
        yield (function(parameters + step * move) - function(parameters - step * move)) / (2 * step)


def delta_method(
    function: Callable[[Array], Array], parameters: Array, root: Array, steps: ArrayLike = 1e-4
) -> Array:
    """Return the standard error of a function of estimates whose covariance is ``root @ root.T``."""
    return np.sqrt(sum(slope**2 for slope in slopes(function, parameters, root, steps)))
