"""Wald tables: the one layout of every model summary."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtri, stdtr, stdtrit

from sksurvjm.hazard import Baseline
from sksurvjm.numerics import Array


def normal_quantile(level: float) -> float:
    """Return the half-width, in standard errors, of a two-sided normal interval."""
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95; got {level!r}.")
    return float(ndtri((1 + level) / 2))


def t_quantile(level: float, df: ArrayLike) -> Array:
    """Return the same for a t interval, which is the normal one where `df` is infinite."""
    return np.where(np.isinf(df), normal_quantile(level), stdtrit(df, (1 + level) / 2))


def wald_table(
    part: str,
    terms: Sequence[Hashable],
    coef: ArrayLike,
    se: ArrayLike,
    *,
    level: float = 0.95,
    scale: str = "linear",
    df: ArrayLike = np.inf,
) -> pd.DataFrame:
    """Return one part of a summary, indexed by ``(part, term)``.

    `coef` and `se` are on the reported scale. The interval is symmetric on `scale`: ``"linear"``,
    ``"log"`` for a positive parameter, or ``"atanh"`` for a correlation. A positive parameter has no
    p-value, because zero is on its boundary.
    """
    estimate, error = np.atleast_1d(np.asarray(coef, float)), np.atleast_1d(np.asarray(se, float))
    half = np.array([[-1.0], [1.0]]) * t_quantile(level, df) * error
    with np.errstate(all="ignore"):
        p = 2 * stdtr(df, -np.abs(estimate / error))
        if scale == "log":
            (lower, upper), p = estimate * np.exp(half / estimate), np.nan
        elif scale == "atanh":
            lower, upper = np.tanh(np.arctanh(estimate) + half / (1 - estimate**2))
        else:
            lower, upper = estimate + half
    index = pd.MultiIndex.from_arrays([[part] * len(terms), terms], names=["part", "term"])
    return pd.DataFrame({"coef": estimate, "se": error, "lower": lower, "upper": upper, "p": p}, index=index)


def baseline_table(
    part: str, baseline: Baseline, coef: Array, covariance: Array, level: float, df: float = np.inf
) -> pd.DataFrame:
    """Return the part of a summary that holds one smooth baseline."""
    values, jacobian, scales = baseline.report(coef)
    names, se = np.array(baseline.names, dtype=object), np.sqrt(np.diag(jacobian @ covariance @ jacobian.T))
    on = {scale: np.equal(scales, scale) for scale in scales}
    return pd.concat(
        wald_table(part, list(names[at]), values[at], se[at], level=level, scale=scale, df=df)
        for scale, at in on.items()
    )
