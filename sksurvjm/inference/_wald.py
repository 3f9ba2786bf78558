"""Wald tables: the one layout of every model summary."""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit, logit, ndtri, stdtr, stdtrit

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


class Estimates(NamedTuple):
    """Some rows of a summary, with `coef` and `se` on the reported scale.

    The interval is symmetric on `scale`, one for all or for each: ``"linear"``, ``"log"`` for a positive
    parameter, ``"logit"`` for a proportion, or ``"atanh"`` for a correlation. A positive parameter or a
    proportion has no p-value, because zero is on its boundary.
    """

    part: str
    terms: Sequence[Hashable]
    coef: ArrayLike
    se: ArrayLike
    scale: str | Sequence[str] = "linear"
    df: ArrayLike = np.inf


def wald_summary(blocks: Iterable[Estimates], level: float = 0.95) -> pd.DataFrame:
    """Return a summary, indexed by ``(part, term)``."""
    blocks = list(blocks)
    ends = np.cumsum([0, *(len(block.terms) for block in blocks)])
    (coef, se, df), scale = np.empty((3, ends[-1])), np.empty(ends[-1], dtype=object)
    for block, start, stop in zip(blocks, ends, ends[1:], strict=False):
        coef[start:stop], se[start:stop], scale[start:stop], df[start:stop] = block[2:]
    parts = [block.part for block in blocks for _ in block.terms]
    index = part_index(parts, [term for block in blocks for term in block.terms])
    return wald_rows(index, coef, se, df, level, scale)


def wald_rows(
    index: pd.Index, coef: Array, se: Array, df: Array, level: float, scale: ArrayLike = "linear"
) -> pd.DataFrame:
    """Return estimates with their intervals and p-values."""
    half = np.array([[-1.0], [1.0]]) * t_quantile(level, df) * se
    positive, share, correlation = (np.asarray(scale) == name for name in ("log", "logit", "atanh"))
    with np.errstate(all="ignore"):
        # The test is on the interval's scale, so that the two agree.
        z = np.where(correlation, np.arctanh(coef) * (1 - coef**2), coef) / se
        p = np.where(positive | share, np.nan, 2 * stdtr(df, -np.abs(z)))
        limits = np.where(positive, coef * np.exp(half / coef), coef + half)
        limits = np.where(share, expit(logit(coef) + half / (coef * (1 - coef))), limits)
        limits = np.where(correlation, np.tanh(np.arctanh(coef) + half / (1 - coef**2)), limits)
    return pd.DataFrame(np.vstack([coef, se, limits, p]).T, index, ["coef", "se", "lower", "upper", "p"])


def part_index(parts: Sequence[str], terms: Sequence[Hashable]) -> pd.MultiIndex:
    """Return the index ``(part, term)``; pandas' own constructors cost a tenth of a small fit."""
    levels = [sorted(set(labels), key=str) for labels in (parts, terms)]
    places = [{label: code for code, label in enumerate(level)} for level in levels]
    codes = [[place[label] for label in labels] for place, labels in zip(places, (parts, terms), strict=True)]
    return pd.MultiIndex(levels, codes, names=["part", "term"], verify_integrity=False)


def baseline_estimates(
    part: str, baseline: Baseline, coef: Array, covariance: Array, df: float = np.inf
) -> Estimates:
    """Return the part of a summary that holds one smooth baseline."""
    values, jacobian, scales = baseline.report(coef)
    se = np.sqrt(np.diag(jacobian @ covariance @ jacobian.T))
    return Estimates(part, baseline.names, values, se, scales, df)
