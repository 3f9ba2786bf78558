"""The arguments that several estimators and metrics take: times and durations."""

from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from sksurvjm.cohort import later, read_times as in_double
from sksurvjm.exceptions import first_few
from sksurvjm.numerics import Array


def read_times(times: ArrayLike, n: int) -> Array:
    """Return prediction times as an array of shape (n, n_times), from one grid or one for each subject."""
    given = np.atleast_1d(np.asarray(times))
    numeric = given.dtype.kind in "iuf" or (given.dtype.kind == "O" and all(map(_is_number, given.ravel())))
    if not numeric or not np.isfinite(given.astype(np.float64)).all():
        raise ValueError(f"times must be finite numbers on the study clock; got {first_few(given.ravel())}.")
    if given.ndim > 2 or given.shape[-1] == 0 or (given.ndim == 2 and len(given) != n):
        raise ValueError(
            f"times must have shape (n_times,) or ({n}, n_times), and not be empty; got {given.shape}."
        )
    return np.array(np.broadcast_to(in_double(given), (n, given.shape[-1])), order="C")


def read_grid(times: ArrayLike | None, name: str) -> Array:
    """Return a parameter that lists times, sorted and without repeats."""
    given = np.atleast_1d([] if times is None else times)
    if not all(map(_is_number, given.ravel())):
        raise ValueError(f"{name} must be numbers on the study clock; got {first_few(given.ravel())}.")
    grid = np.sort(in_double(given))
    if grid.ndim != 1 or not np.all(np.isfinite(grid) & (grid >= 0)):
        raise ValueError(f"{name} must be finite times, none below 0; got {times!r}.")
    return grid[later(grid, np.append(-np.inf, grid[:-1]))]


def check_duration(value: float, name: str, *, allow_zero: bool = False) -> None:
    """Refuse a parameter that is not a length of time."""
    if not (_is_number(value) and np.isfinite(float(value)) and float(value) >= 0 and (value or allow_zero)):
        bound = "at least" if allow_zero else "above"
        raise ValueError(f"{name} must be a finite number {bound} 0, on the study clock; got {value!r}.")


def _is_number(value: object) -> bool:
    # NumPy takes a duration for an integer: the count of whatever unit it is stored in.
    return isinstance(value, Real) and not isinstance(value, np.timedelta64)
