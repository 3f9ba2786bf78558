"""The check that every column of a design has an effect of its own to estimate."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg.lapack import dpotrf

from sksurvjm.exceptions import DataError, first_few
from sksurvjm.formula._learn import INTERCEPT
from sksurvjm.numerics import Array, Flags, Index

# The share of a term's variance that the terms before it must leave unexplained.
_RANK_TOLERANCE = 1e-12
_BLOCK = 65_536


def check_full_rank(
    matrix: Array,
    terms: Sequence[str],
    *,
    constant: bool | Flags = True,
    strata: Index | None = None,
    overlap: Array | None = None,
) -> None:
    """Name any term that is constant, or a linear combination of the others.

    Parameters
    ----------
    matrix : ndarray of shape (n_rows, n_terms)
    terms : list of str
    constant : bool, or one for each term
        Whether the model has a constant even if no term is the intercept, as a baseline hazard is.
    strata : ndarray of shape (n_rows,), optional
        Codes of groups that each have a constant of their own.
    overlap : ndarray of shape (n_terms, n_terms), optional
        The correlations, about zero, of whatever else multiplies each column.
    """
    if not len(matrix):
        raise DataError(f"There are no rows from which to estimate {first_few(terms)}.")
    kept = np.array([term != INTERCEPT for term in terms], dtype=bool)
    names = np.array(terms, dtype=object)[kept]
    if not len(names):
        return
    if np.any(constant) and len(matrix) == 1:
        raise DataError(f"The effects of {first_few(names)} cannot be estimated from one sample; use more.")
    if len(names) > len(matrix) and overlap is None:
        raise DataError(
            f"{len(names)} terms are collinear in {len(matrix)} rows, so their effects cannot be told apart. "
            "Use fewer, or a penalty (alpha=)."
        )
    strata = strata if strata is not None and strata.any() else None
    gram, size = _gram(matrix, constant, strata)
    gram = (gram if overlap is None else gram * overlap)[np.ix_(kept, kept)]
    scale = np.sqrt(np.diag(gram))
    if (flat := scale <= 1e-10 * size[kept]).any():
        reason = "in these rows, so has no effect to estimate"
        if strata is not None:
            reason = "within each stratum, whose baseline absorbs its effect"
        raise DataError(f"{first_few(names[flat])} is constant {reason}; drop it.")
    correlation = gram / np.outer(scale, scale)
    root, failed = dpotrf(correlation)
    unexplained = np.diag(root) ** 2
    if failed:
        unexplained[failed - 1] = 0
    if (unexplained < _RANK_TOLERANCE).any():
        j = int(np.argmax(unexplained < _RANK_TOLERANCE))
        weights = np.abs(np.linalg.solve(correlation[:j, :j], correlation[:j, j]))
        raise DataError(
            f"{names[j]!r} is collinear with {first_few(names[:j][weights > 1e-4 * weights.max()], 10)} in "
            "these rows, so their effects cannot be told apart; drop one of them."
        )


def _gram(matrix: Array, constant: bool | Flags, strata: Index | None) -> tuple[Array, Array]:
    """Return the mean products of the columns less their constants, and the size of those constants."""
    if strata is None:
        centres = matrix.mean(axis=0, keepdims=True) * constant
    else:
        member = np.zeros(strata.max() + 1, dtype=np.intp)
        member[strata] = np.arange(len(strata))
        centres = matrix[member] * constant
    gram = np.zeros((matrix.shape[1],) * 2)
    for start in range(0, len(matrix), _BLOCK):
        rows = slice(start, start + _BLOCK)
        block = matrix[rows] - (centres if strata is None else centres[strata[rows]])
        gram += block.T @ block
    return gram / len(matrix), np.abs(centres).max(axis=0)
