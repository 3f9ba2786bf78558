"""Several cluster columns: their levels, and whether the data say which are nested in which."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from sksurvjm.cohort import Levels
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.frailty.laws import sum_by
from sksurvjm.numerics import Array, Index

# The standard errors by which pairs of levels must differ, beyond their own frailties, to raise a question.
_EVIDENT = 4.0
_MOST_STRATA = 1000


def read_groupings(cluster: Sequence[Hashable], nested: object) -> list[list[Hashable]]:
    """Return the columns that identify a level of each cluster column: those it is nested in, then itself."""
    if not cluster or not all(map(pd.api.types.is_scalar, cluster)) or len(set(cluster)) < len(cluster):
        raise ValueError(
            "cluster must name one column of X, or list distinct columns; not the labels themselves."
        )
    outer = nested or {}
    if not isinstance(outer, Mapping) or not all(name in cluster for pair in outer.items() for name in pair):
        raise ValueError(
            'nested must be False, or a dict such as {"ward": "hospital"} of the columns in cluster; '
            f"got {nested!r}."
        )
    groupings = [[name] for name in cluster]
    for columns in groupings:
        while columns[0] in outer:
            if outer[columns[0]] in columns:
                raise ValueError(f"nested has {columns[0]!r} inside itself.")
            columns.insert(0, outer[columns[0]])
    return groupings


def learn_centres(
    groupings: list[list[Hashable]], frame: pd.DataFrame, ids: pd.Index
) -> tuple[list[Levels], Index]:
    """Return the levels of each grouping, and each row's place among them as (n_rows, n_groupings)."""
    levels, codes = zip(*(Levels.learn(columns, frame, ids) for columns in groupings), strict=True)
    return list(levels), np.column_stack(codes)


def check_identified(centres: list[Levels], codes: Index) -> None:
    """Refuse groupings whose variances cannot be told apart; the last column of `codes` is the stratum."""
    if (n_strata := codes[:, -1].max() + 1) > _MOST_STRATA:
        raise DataError(f"Several cluster columns allow {_MOST_STRATA} strata, and there are {n_strata}.")
    for a, levels in enumerate(centres):
        if levels.size < 2:
            raise DataError(f"Column {levels.columns[-1]!r} holds a single cluster; leave it out of cluster.")
        if _pairs(codes, a, -1).max() + 1 == n_strata:
            raise DataError(
                f"Each stratum lies within one level of {levels.columns[-1]!r}, so its baseline absorbs that "
                "frailty. Leave the column out of cluster."
            )
    for (a, first), (b, second) in combinations(enumerate(centres), 2):
        if first.size == second.size == _pairs(codes, a, b).max() + 1:
            raise DataError(
                f"Columns {first.columns[-1]!r} and {second.columns[-1]!r} make the same groups, so their "
                "variances cannot be told apart. Leave one out of cluster."
            )


def check_crossed(centres: list[Levels], codes: Index, subject: Index, residual: Array) -> None:
    """Ask whether a label that several centres use is one thing, if the outcomes say that it is not.

    Ward "A" of two hospitals is two wards, and surgeon "A" of two hospitals is one surgeon; the labels look
    the same. If they are two wards, their subjects' martingale residuals are correlated within each pair of
    labels. This is the score test of that (Commenges and Andersen, 1995), with an empirical variance.
    """
    found = []
    for a, b in combinations(range(len(centres)), 2):
        pair = _pairs(codes, a, b)
        if pair.max() + 1 == max(centres[a].size, centres[b].size):
            continue
        member, keys = pd.factorize(subject * (pair.max() + 1) + pair)
        own, pair = sum_by(member, residual), keys % (pair.max() + 1)
        total, squares, fourth = (sum_by(pair, own**power) for power in (1, 2, 4))
        if (statistic := np.sum(total**2 - squares)) > _EVIDENT * np.sqrt(
            2 * max(np.sum(squares**2 - fourth), 1)
        ):
            found.append((statistic, a, b))
    if not found:
        return
    _, a, b = max(found)
    outer, inner = centres[a].columns[-1], centres[b].columns[-1]
    both = np.unique(codes[:, [a, b]], axis=0)
    label = np.bincount(both[:, 1]).argmax()
    raise DataError(
        f"The labels of {inner!r} repeat across {outer!r}: {centres[b].labels[label]!r} is in "
        f"{first_few(centres[a].index[both[both[:, 1] == label, 0]])}, and the risk under one label differs "
        f"from one {outer!r} to another beyond chance. If each {outer!r} has its own, pass "
        f"nested={{{inner!r}: {outer!r}}}; swap the two if it is the other way round. If a label means "
        "the same everywhere, pass nested=False."
    )


def _pairs(codes: Index, a: int, b: int) -> Index:
    """Number the combinations of two groupings."""
    return pd.factorize(codes[:, a] * (codes[:, b].max() + 1) + codes[:, b])[0]
