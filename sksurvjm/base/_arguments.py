"""The arguments that several estimators and metrics take: times, durations and weights."""

from numbers import Real

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sksurvjm.cohort import PerSubject, check_pairing, later, read_per_subject, read_times as in_double
from sksurvjm.exceptions import DataError, first_few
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


def read_sample_weight(sample_weight: PerSubject | None, ids: pd.Index) -> Array:
    """Return one weight per subject, all 1 by default.

    Weights pair by position, as `y` does, but for a Series whose index has the name of the id.
    """
    if isinstance(sample_weight, pd.Series) and (None in ids.names or sample_weight.index.names != ids.names):
        check_pairing(ids, sample_weight.index, "sample_weight")
        sample_weight = sample_weight.to_numpy()
    weight = read_per_subject(1.0 if sample_weight is None else sample_weight, ids, "sample_weight")
    if (weight < 0).any():
        raise DataError(
            f"sample_weight is negative for subjects {first_few(ids[weight < 0])}; use 0 or more."
        )
    if not weight.any():
        raise DataError("sample_weight is zero for every subject; at least one weight must be positive.")
    return weight


def read_weights(sample_weight: PerSubject | None, ids: pd.Index) -> tuple[Array, bool]:
    """Return the weights of a fit or a metric, and whether they are sampling weights.

    Whole numbers are counts. Any others are sampling weights, whose scale means nothing: they are returned
    with a mean of 1 among the subjects that count, and their standard errors need a sandwich.
    """
    weight = read_sample_weight(sample_weight, ids)
    sampled = not np.array_equal(weight, np.rint(weight))
    return (weight / weight[weight > 0].mean() if sampled else weight), sampled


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
