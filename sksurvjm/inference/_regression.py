"""The regression terms of a fitted model, as plain data."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtrc

from sksurvjm.exceptions import first_few
from sksurvjm.formula import Design
from sksurvjm.inference._covariance import Covariance
from sksurvjm.inference._wald import part_index
from sksurvjm.numerics import Array


@dataclass(frozen=True)
class Regression:
    """All that tests, contrasts and pooling need of a fit.

    Attributes
    ----------
    hazards, means : dict of Design
        By part of the summary: the log hazards, and the markers' linear predictors.
    coef : ndarray
        Those of each design in turn, the hazards first, in the data's own units.
    covariance : Covariance
        Of `coef`.
    likelihood : dict
        What two fits must share for their likelihoods to be compared, each under a name fit for a message.
    spread : dict
        The mean and standard deviation in training of each association, by its label.
    """

    hazards: Mapping[str, Design]
    coef: Array
    covariance: Covariance
    means: Mapping[str, Design] = field(default_factory=dict)
    likelihood: Mapping[str, object] = field(default_factory=dict)
    spread: Mapping[str, tuple[float, float]] = field(default_factory=dict)

    @property
    def designs(self) -> dict[str, Design]:
        """Every design, by part."""
        return {**self.hazards, **self.means}

    @property
    def index(self) -> pd.MultiIndex:
        """The part and term of each coefficient."""
        parts = [part for part, design in self.designs.items() for _ in design.terms]
        return part_index(parts, [term for design in self.designs.values() for term in design.terms])

    def part(self, name: str) -> str:
        """Return a part's name, checked."""
        if name not in self.designs:
            raise ValueError(f"part must be one of {first_few(self.designs, 30)}; got {name!r}.")
        return name

    def widen(self, part: str, weights: Array) -> Array:
        """Return rows of weights on one part's coefficients as weights on all of them."""
        sizes = {name: len(design.terms) for name, design in self.designs.items()}
        return np.hstack(
            [weights if name == part else np.zeros((len(weights), n)) for name, n in sizes.items()]
        )

    def difference(self, part: str, a: pd.DataFrame, b: pd.DataFrame) -> tuple[Array, Array, Array]:
        """Return a part's linear predictor at `a` less that at `b`, its errors and degrees of freedom."""
        (high, high_offset), (low, low_offset) = (self.designs[part].at(values) for values in (a, b))
        weights = self.widen(part, high - low)
        se, df = np.sqrt(variances(weights, self.covariance.matrix)), self.covariance.fewest_df(weights)
        return weights @ self.coef + high_offset - low_offset, se, df

    def test(self, weights: Array) -> tuple[float, float]:
        """Return the Wald statistic for some combinations all being zero, and its p-value.

        A covariance with few degrees of freedom makes it Hotelling's statistic. Both are NaN where the
        covariance cannot tell that many combinations apart.
        """
        size, df = len(weights), float(self.covariance.fewest_df(weights).min())
        estimate = weights @ self.coef
        chi2 = float(estimate @ solve(covariances(weights, self.covariance.matrix), estimate))
        if np.isinf(df):
            return chi2, float(chdtrc(size, chi2))
        left = df - size + 1
        return (chi2, float(fdtrc(size, left, chi2 * left / (df * size)))) if left > 0 else (np.nan, np.nan)


def variances(weights: Array, matrix: Array) -> Array:
    """Return the variance of each combination; NaN if it holds a coefficient with none, as a lasso's 0."""
    variance = np.maximum(np.sum(weights @ np.nan_to_num(matrix) * weights, axis=1), 0)
    return np.where(weights[:, ~(np.diag(matrix) > 0)].any(axis=1), np.nan, variance)


def covariances(weights: Array, matrix: Array) -> Array:
    """Return the covariance matrix of some combinations, from the coefficients that enter them."""
    used = weights.any(axis=0)
    return weights[:, used] @ matrix[np.ix_(used, used)] @ weights[:, used].T


def solve(covariance: Array, right: Array) -> Array:
    """Return the inverse of a covariance times a vector or matrix; NaN if it has none."""
    if not (np.isfinite(covariance).all() and (np.diag(covariance) > 0).all()):
        return np.full(right.shape, np.nan)
    # On the scale of correlations, so that units do not matter.
    scale = np.sqrt(np.diag(covariance))
    size, axes = np.linalg.eigh(covariance / scale / scale[:, None])
    if size[0] < 1e-13 * size[-1]:
        return np.full(right.shape, np.nan)
    axes = axes / scale[:, None]
    return (axes / size) @ (axes.T @ right)


def alike(first: object, second: object) -> bool:
    """Return whether two pieces of plain data are equal but for rounding."""
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return first.keys() == second.keys() and all(alike(first[key], second[key]) for key in first)
    if isinstance(first, list | tuple | np.ndarray) and isinstance(second, list | tuple | np.ndarray):
        return len(first) == len(second) and all(map(alike, first, second))
    if isinstance(first, Real) and isinstance(second, Real):
        return math.isclose(first, second, rel_tol=1e-9, abs_tol=1e-12)
    return type(first) is type(second) and bool(first == second)
