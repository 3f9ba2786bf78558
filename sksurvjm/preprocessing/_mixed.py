"""A random intercept and slope model of one visit field, for smoothed landmark features."""

from __future__ import annotations

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from sksurvjm.cohort import Records
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.numerics import Array, maximise
from sksurvjm.preprocessing._summaries import Windows
from sksurvjm.records import finite, require

# The least residual variance, as a share of the field's: values on exact lines have no maximum without it.
_NOISE_FLOOR = 1e-6
MIXED = ("mixed_value", "mixed_slope")
_LOWER = np.tril_indices(2)


@dataclass(frozen=True)
class MixedModel:
    """The model ``value = (coef + b) @ (1, time - centre) + noise``, with normal ``b`` per subject.

    Attributes
    ----------
    centre : float
        The mean time of the training records.
    coef : ndarray of shape (2,)
        The mean level at `centre`, and the mean slope.
    covariance : ndarray of shape (2, 2)
        Of ``b``.
    residual_variance : float
    """

    centre: float
    coef: Array
    covariance: Array
    residual_variance: float

    @classmethod
    def fit(cls, name: str, records: Records, ids: pd.Index) -> MixedModel:
        """Fit to every record by maximum likelihood, from each subject's sufficient statistics."""
        time, value = records.time, records.numbers
        if not len(value):
            raise DataError(f"{name!r} was never measured, so it has no mixed model; leave it out.")
        if (infinite := np.isinf(value)).any():
            who = first_few(ids[records.subject[infinite]].unique())
            raise DataError(
                f"{name!r} is infinite for subjects {who}; correct these values or make them missing."
            )
        centre, level = time.mean(), value.mean()
        time_scale = time.std() if np.ptp(time) else 1.0
        scale = value.std() if np.ptp(value) else 1.0
        windows = Windows(records, records.offsets[:-1], records.offsets[1:], np.zeros(len(ids)))
        gram, cross = _statistics(windows, centre, level)
        units = np.array([1.0, 1 / time_scale])
        gram, cross = gram * np.outer(units, units)[..., None], cross * units[:, None] / scale
        squares = float(np.sum((value - level) ** 2)) / scale**2

        def evaluate(x: Array) -> tuple[float, Array, Array]:
            # Three parameters: differences of the exact gradient are cheaper to read than the Hessian.
            value, gradient, *_ = _profile(x, gram, cross, squares)
            slopes = np.array([gradient - _profile(x + h, gram, cross, squares)[1] for h in 1e-5 * np.eye(3)])
            return value, gradient, (slopes + slopes.T) / 2e-5

        maximum = maximise(
            evaluate, np.array([1.0, 0.0, 0.5]), tol=1e-8, max_step=1.0, noise=1e-9 * len(value)
        )
        if not maximum.converged:
            message = f"The mixed model of {name!r} did not converge; its features are approximate."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        *_, coef, relative, variance = _profile(maximum.x, gram, cross, squares)
        covariance = relative * variance * np.outer(units, units) * scale**2
        return cls(centre, coef * units * scale + [level, 0], covariance, variance * scale**2)

    def predict(self, windows: Windows) -> tuple[Array, Array]:
        """Return the expected level at each window's landmark, and slope, given its records alone."""
        gram, cross = _statistics(windows, self.centre, self.coef[0])
        relative = self.covariance / self.residual_variance
        shrink, _ = _shrinkage(gram, relative)
        weighted = np.einsum("ijn,jn->in", shrink, cross - gram[:, 1] * self.coef[1])
        level, slope = self.coef[:, None] + np.einsum("ij,jn->in", relative, weighted)
        return level + slope * (windows.landmark - self.centre), slope

    def _after_load(self) -> None:
        require((self.coef.shape, self.covariance.shape) == ((2,), (2, 2)), "a level and a slope")
        require(
            finite(self.centre, self.coef, self.covariance) and 0 < self.residual_variance < np.inf,
            "finite parameters",
        )


def _statistics(windows: Windows, centre: float, level: float) -> tuple[Array, Array]:
    """Return Z'Z and Z'(value - level) for Z = (1, time - centre), with the windows on the last axis."""
    n, moments = windows.count, windows.moments
    time, value, time_time, time_value = np.where(
        n > 0, [moments.mean_time - centre, moments.mean - level, moments.time_time, moments.time_value], 0
    )
    gram = np.array([[n, n * time], [n * time, time_time + n * time**2]])
    return gram, np.array([n * value, time_value + n * time * value])


def _shrinkage(gram: Array, relative: Array) -> tuple[Array, Array]:
    """Return the inverse and the determinant of ``I + Z'Z relative``."""
    (a, b), (c, d) = np.einsum("ijn,jk->ikn", gram, relative) + np.eye(2)[..., None]
    determinant = a * d - b * c
    return np.array([[d, -b], [-c, a]]) / determinant, determinant


def _profile(x: Array, gram: Array, cross: Array, squares: float) -> tuple[float, Array, Array, Array, float]:
    """Return the profile log-likelihood, its gradient, and the coefficients, relative covariance and noise.

    ``sinh(x)`` is the Cholesky factor of the covariance relative to the noise, so that a variance of zero is
    an ordinary point and a huge one is a few steps away.
    """
    factor = np.zeros((2, 2))
    factor[_LOWER] = np.sinh(x)
    relative = factor @ factor.T
    shrink, determinant = _shrinkage(gram, relative)
    precision, weighted = np.einsum("ijn,jkn->ikn", shrink, gram), np.einsum("ijn,jn->in", shrink, cross)
    total_precision, total = precision.sum(axis=-1), weighted.sum(axis=-1)
    coef = np.linalg.pinv(total_precision, rcond=1e-12) @ total
    n = gram[0, 0].sum()
    variance = (squares - np.sum(cross * (relative @ weighted)) - coef @ total) / n + _NOISE_FLOOR
    residual = weighted - np.einsum("ijn,j->in", precision, coef)
    gradient = ((residual @ residual.T / variance - total_precision) @ factor)[_LOWER] * np.cosh(x)
    return -(n * np.log(variance) + np.log(determinant).sum()) / 2, gradient, coef, relative, variance
