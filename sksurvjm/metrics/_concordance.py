"""Concordance on counting-process rows, and the ranked sums that it is built on."""

import warnings

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sksurvjm.cohort import count_before, count_up_to
from sksurvjm.exceptions import UndefinedWarning
from sksurvjm.numerics import Array, Index, kernel


def concordance(
    start: ArrayLike,
    stop: ArrayLike,
    event: ArrayLike,
    risk: ArrayLike,
    strata: ArrayLike | None = None,
    weight: ArrayLike = 1.0,
) -> float:
    """Return the share of comparisons in which the row with the event had the higher risk.

    Each row with an event is compared with the other rows of its stratum that are at risk at that time and
    have no event then. Equal risks count a half. With one row per subject this is Harrell's C.

    Parameters
    ----------
    start, stop : array-like of shape (n_rows,)
        The interval ``(start, stop]`` that a row covers; `start` may be one number.
    event : array-like of shape (n_rows,)
        True, or not zero, where the row ends in an event.
    risk : array-like of shape (n_rows,)
        Higher is riskier. A NaN gives NaN.
    strata : array-like of shape (n_rows,), optional
    weight : array-like of shape (n_rows,), default=1.0
        How many times each row counts.
    """
    stop, risk = np.asarray(stop, dtype=np.float64), np.asarray(risk, dtype=np.float64)
    failed = np.asarray(event) != 0
    if np.isnan(risk).any():
        return np.nan
    grid, when = np.unique(stop[failed], return_inverse=True)
    enter = count_up_to(grid, np.broadcast_to(np.asarray(start, dtype=np.float64), stop.shape))
    leave = np.maximum(enter, np.where(failed, count_before(grid, stop), count_up_to(grid, stop)))
    if strata is not None:
        # Laid end to end in time, a stratum's rows have all left before those of the next one enter.
        shift = pd.factorize(np.asarray(strata), use_na_sentinel=False)[0] * (len(grid) + 1)
        enter, leave, when = enter + shift, leave + shift, when + shift[failed]
    rank = np.unique(risk, return_inverse=True)[1]
    weight = np.broadcast_to(np.asarray(weight, dtype=np.float64), stop.shape)
    # A row that is at risk at no event time is in no comparison, and one that outlasts them all never leaves.
    comes = np.flatnonzero((leave > enter) & (weight > 0))
    goes = comes[leave[comes] <= when.max(initial=-1)]
    lower, comparable = ranked_sums(
        np.concatenate([enter[comes], leave[goes]]),
        np.concatenate([rank[comes], rank[goes]]),
        np.concatenate([weight[comes], -weight[goes]]),
        when,
        rank[failed],
    )
    lower, comparable = lower @ weight[failed], comparable @ weight[failed]
    # Fractional weights that have come and gone leave a trace of rounding.
    if comparable <= 1e-14 * weight.sum() * weight[failed].sum():
        warnings.warn(
            "The concordance is undefined: no event has anyone to be compared with.",
            UndefinedWarning,
            stacklevel=3,
        )
        return np.nan
    return float(np.clip(lower / comparable, 0, 1))


def ranked_sums(
    key: Array | Index, rank: Index, weight: Array, query_key: Array | Index, query_rank: Index
) -> tuple[Array, Array]:
    """Sum, for each query, the weights of the points whose key is at most the query's.

    Returns the sum over those of lower rank, with half of those of equal rank, and the sum over all ranks.
    """
    points, queries = np.argsort(key), np.argsort(query_key)
    reach = np.searchsorted(key[points], query_key[queries], side="right").astype(np.int64)
    weight = weight[points].astype(np.float64)
    n_ranks = int(max(rank.max(initial=0), query_rank.max(initial=0))) + 1
    lower, total = np.empty((2, len(queries)))
    lower[queries] = _sweep(
        rank[points].astype(np.int64), weight, reach, query_rank[queries].astype(np.int64), n_ranks
    )
    total[queries] = np.concatenate([[0.0], np.cumsum(weight)])[reach]
    return lower, total


@kernel
def _sweep(rank: Index, weight: Array, reach: Index, query_rank: Index, n_ranks: int) -> Array:
    """Answer the queries in order from a Fenwick tree over the ranks."""
    tree = np.zeros(n_ranks + 1)
    equal = np.zeros(n_ranks)
    lower = np.zeros(len(reach))
    added = 0
    for query in range(len(reach)):
        while added < reach[query]:
            equal[rank[added]] += weight[added]
            node = rank[added] + 1
            while node <= n_ranks:
                tree[node] += weight[added]
                node += node & -node
            added += 1
        node = query_rank[query]
        total = 0.5 * equal[node]
        while node > 0:
            total += tree[node]
            node -= node & -node
        lower[query] = total
    return lower
