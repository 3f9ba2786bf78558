"""Rubin's rules: one estimate, and its error, from fits to several imputations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.linalg import block_diag
from scipy.special import chdtrc, fdtrc

from sksurvjm.exceptions import first_few
from sksurvjm.formula import recoding
from sksurvjm.inference._covariance import Covariance
from sksurvjm.inference._regression import Regression, covariances, solve, variances
from sksurvjm.inference._wald import wald_rows
from sksurvjm.numerics import Array


@dataclass(frozen=True, kw_only=True)
class PooledRegression(Regression):
    """Pooled regression terms, whose `covariance` is ``within + added``.

    Attributes
    ----------
    within : Covariance
        The mean of the fits' covariances, with the degrees of freedom that complete data would have.
    added : ndarray
        The covariance between the `m` estimates, times ``1 + 1 / m``.
    fits, recoded : list of Regression
        Each fit in its own knots and scales, and in those of the first.
    """

    within: Covariance
    added: Array
    fits: Sequence[Regression]
    recoded: Sequence[Regression]

    def difference(self, part: str, a: pd.DataFrame, b: pd.DataFrame) -> tuple[Array, Array, Array]:
        """Pool each fit's own contrast, with Barnard and Rubin's degrees of freedom."""
        estimates, errors, _ = np.stack([fit.difference(part, a, b) for fit in self.fits], axis=1)
        weights = self.widen(part, self.designs[part].at(a)[0] - self.designs[part].at(b)[0])
        return _rubin(estimates, errors, self.within.fewest_df(weights))[:3]

    def test(self, weights: Array) -> tuple[float, float]:
        """Return the D1 test for multiple imputation, as ``df`` times its F statistic.

        Its denominator's degrees of freedom are joined to those of the observed data as Barnard and Rubin's
        are, and for one combination they are theirs.
        """
        size, estimate = len(weights), weights @ self.coef
        within, added = (covariances(weights, matrix) for matrix in (self.within.matrix, self.added))
        increase = np.trace(solve(within, added)) / size
        chi2 = float(estimate @ solve(within, estimate) / (1 + increase))
        share, t = increase / (1 + increase), size * (len(self.fits) - 1)
        with np.errstate(divide="ignore"):
            if size > 1 and t > 4:
                between = 4 + (t - 4) * (1 + (1 - 2 / t) / increase) ** 2
            else:
                between = t * (1 + 1 / size) / (2 * share**2)
            complete = float(self.within.fewest_df(weights).min())
            left = complete - size + 1
            if left <= 0:
                return np.nan, np.nan
            df = 1 / (1 / between + 1 / _observed_df(share, np.array(left)))
        if np.isinf(df):
            return chi2, float(chdtrc(size, chi2))
        return chi2, float(fdtrc(size, df, chi2 / size * (1 - (size - 1) / complete)))


def barnard_rubin(share: Array, m: int, complete: Array) -> Array:
    """Return the degrees of freedom where a `share` of the variance is due to the missing values."""
    with np.errstate(divide="ignore"):
        return 1 / (share**2 / (m - 1) + 1 / _observed_df(share, complete))


def _rubin(estimates: Array, errors: Array, complete: Array) -> tuple[Array, Array, Array, Array]:
    """Return pooled estimates, their errors and degrees of freedom, and the missing values' share."""
    m = len(estimates)
    added = (1 + 1 / m) * estimates.var(axis=0, ddof=1)
    total = np.mean(errors**2, axis=0) + added
    share = _share(added, total)
    return estimates.mean(axis=0), np.sqrt(total), barnard_rubin(share, m, complete), share


def _observed_df(share: Array, complete: Array) -> Array:
    return (1 - 2 / (complete + 3)) * complete * (1 - share)


def _share(added: Array, total: Array) -> Array:
    return np.minimum(added / np.where(total > 0, total, 1), 1 - 1e-12)


def pool_regressions(fits: Sequence[Regression], complete_df: Array) -> PooledRegression:
    """Pool fits of the same terms; `complete_df` bounds each coefficient's degrees of freedom."""
    first, m = fits[0], len(fits)
    recoded = [_recoded(fit, first) for fit in fits]
    coefs = np.array([fit.coef for fit in recoded])
    deviations = coefs - coefs.mean(axis=0)
    added = (1 + 1 / m) * deviations.T @ deviations / (m - 1)
    df = np.minimum(complete_df, np.mean([fit.covariance.df for fit in recoded], axis=0))
    matrix = np.mean([fit.covariance.matrix for fit in recoded], axis=0)
    within = Covariance(matrix, first.covariance.kind, df)
    total = within.matrix + added
    covariance = Covariance(total, within.kind, barnard_rubin(_share(np.diag(added), np.diag(total)), m, df))
    return PooledRegression(
        first.hazards,
        coefs.mean(axis=0),
        covariance,
        first.means,
        spread=first.spread,
        within=within,
        added=added,
        fits=fits,
        recoded=recoded,
    )


def _recoded(other: Regression, first: Regression) -> Regression:
    """Return a fit in the knots and scales of the first; itself if they are its own."""
    if other.covariance.kind == "given":
        raise ValueError("A model from from_parameters has no standard errors, so it cannot be pooled.")
    if not first.index.equals(other.index):
        odd = first.index.symmetric_difference(other.index, sort=False)
        raise ValueError(
            f"The models have different terms ({first_few(odd) or 'the same in another order'}), so cannot "
            "be pooled. Fit one formula to each imputation, and impute categories as categories."
        )
    try:
        blocks = [recoding(other.designs[p], each, p in first.hazards) for p, each in first.designs.items()]
    except ValueError as error:
        raise ValueError(
            f"The models have different terms: {error}, so their coefficients do not estimate one thing. "
            "State the coding in the formula, as in I(x - 50) or C(x, reference='a')."
        ) from None
    matrix, own = block_diag(*blocks), other.covariance
    if np.array_equal(matrix, np.eye(len(matrix))):
        return other
    known = np.where(np.isnan(variances(matrix, own.matrix)), np.nan, 1)
    covariance = matrix @ np.nan_to_num(own.matrix) @ matrix.T * np.outer(known, known)
    df = own.fewest_df(matrix)
    return replace(first, coef=matrix @ other.coef, covariance=Covariance(covariance, own.kind, df))


def pool_summaries(tables: Sequence[pd.DataFrame], complete_df: Array, level: float) -> pd.DataFrame:
    """Pool the rows of some summaries, and add each one's ``df`` and fraction of missing information."""
    coefs, errors = (np.array([table[name] for table in tables]) for name in ("coef", "se"))
    coef, se, df, share = _rubin(coefs, errors, complete_df)
    pooled = wald_rows(tables[0].index, coef, se, df, level, _scales(tables[0]))
    return pooled.assign(df=df, fmi=share + (1 - share) * 2 / (df + 3))


def _scales(table: pd.DataFrame) -> ArrayLike:
    """Return the scale on which each interval of a summary is symmetric."""
    coef, se, lower, upper, p = table[["coef", "se", "lower", "upper", "p"]].to_numpy().T
    with np.errstate(all="ignore"):
        even = np.isnan(se) | np.isclose(upper - coef, coef - lower, rtol=1e-7, atol=0)
        proportion = (upper <= 1) & ~np.isclose(upper * lower, coef**2, rtol=1e-7, atol=0)
    return np.select([np.isnan(p) & proportion, np.isnan(p), even], ["logit", "log", "linear"], "atanh")
