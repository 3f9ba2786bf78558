"""Wald tables: the one layout of every model summary."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from sksurvjm.hazard import Baseline
from sksurvjm.numerics import Array


def normal_quantile(level: float) -> float:
    """Return the half-width, in standard errors, of a two-sided normal interval."""
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95; got {level!r}.")
    return float(ndtri((1 + level) / 2))


def wald_table(
    part: str,
    terms: Sequence[Hashable],
    coef: ArrayLike,
    se: ArrayLike,
    *,
    level: float = 0.95,
    scale: str = "linear",
) -> pd.DataFrame:
    """Return one part of a summary, indexed by ``(part, term)``.

    `coef` and `se` are on the reported scale. The interval is symmetric on `scale`: ``"linear"``,
    ``"log"`` for a positive parameter, or ``"atanh"`` for a correlation. A positive parameter has no
    p-value, because zero is on its boundary.
    """
    estimate, error = np.atleast_1d(np.asarray(coef, float)), np.atleast_1d(np.asarray(se, float))
    half = np.array([[-1.0], [1.0]]) * normal_quantile(level) * error
    with np.errstate(all="ignore"):
        p = 2 * ndtr(-np.abs(estimate / error))
        if scale == "log":
            (lower, upper), p = estimate * np.exp(half / estimate), np.nan
        elif scale == "atanh":
            lower, upper = np.tanh(np.arctanh(estimate) + half / (1 - estimate**2))
        else:
            lower, upper = estimate + half
    index = pd.MultiIndex.from_arrays([[part] * len(terms), terms], names=["part", "term"])
    return pd.DataFrame({"coef": estimate, "se": error, "lower": lower, "upper": upper, "p": p}, index=index)


def baseline_table(
    part: str, baseline: Baseline, coef: Array, covariance: Array, level: float
) -> pd.DataFrame:
    """Return the part of a summary that holds one smooth baseline."""
    values, jacobian, scales = baseline.report(coef)
    rows = zip(
        baseline.names, values, np.sqrt(np.diag(jacobian @ covariance @ jacobian.T)), scales, strict=True
    )
    return pd.concat(
        wald_table(part, [name], value, se, level=level, scale=scale) for name, value, se, scale in rows
    )
