"""How well a risk orders the subjects of a window: AUC, concordance and the ROC curve."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from sksurvjm.cohort import upper_edge
from sksurvjm.metrics._concordance import ranked_sums
from sksurvjm.metrics._registry import Statistic, metric
from sksurvjm.metrics._window import Window
from sksurvjm.numerics import Array, Index

Rows = Index | slice
# From some rows and their ranks: each one's weight of partners in the right order, and of all partners.
Pairs = Callable[[Window, Rows, Index], tuple[Array, Array]]


@metric("AUC", "auc", scale="logit", bounds=(0, 1), needs="pair")
def auc(window: Window, risk: Array) -> Statistic:
    """Return the probability that a case has a higher risk than a control."""
    return _share_in_order(window, risk, _case_control_pairs)


@metric("Concordance", "concordance", scale="logit", bounds=(0, 1), needs="pair")
def concordance(window: Window, risk: Array) -> Statistic:
    """Return the probability that a case has a higher risk than a control or a later case."""
    return _share_in_order(window, risk, _ordered_pairs)


def roc_table(window: Window, risk: Array) -> pd.DataFrame:
    """Return the shares of controls and of cases whose risk reaches each threshold."""
    values, rank = np.unique(risk, return_inverse=True)
    table = {"threshold": np.concatenate([[np.inf], values[::-1]])}
    for name, members in (("fpr", ~window.case), ("tpr", window.case)):
        reached = np.cumsum(np.bincount(rank, window.weight * members)[::-1])
        table[name] = np.concatenate([[0.0], reached / reached[-1]])
    return pd.DataFrame(table)


def _share_in_order(window: Window, risk: Array, pairs: Pairs) -> Statistic:
    right, total = np.empty((2, len(risk)))
    weight = window.weight
    # Risks from different folds come from different fits. A fold with more events leaves fewer to train on
    # and gets lower risks, so pairs across folds would put a model with no covariates below 0.5.
    folds: Sequence[Rows] = [slice(None)] if window.fold is None else window.fold_members
    for rows in folds:
        rank = np.unique(risk[rows], return_inverse=True)[1]
        right[rows], total[rows] = pairs(window, rows, rank)
    n_pairs = weight @ total / 2
    share = float(weight @ right / 2 / n_pairs)
    return Statistic(share, window.influence(weight * (right - share * total) / n_pairs))


def _case_control_pairs(window: Window, rows: Rows, rank: Index) -> tuple[Array, Array]:
    case, weight = window.case[rows], window.weight[rows]
    cases, controls = np.bincount(rank, weight * case), np.bincount(rank, weight * ~case)
    controls_below = np.cumsum(controls) - controls / 2
    cases_above = np.cumsum(cases[::-1])[::-1] - cases / 2
    right = cases_above[rank]
    right[case] = controls_below[rank[case]]
    return right, np.where(case, controls.sum(), cases.sum())


def _ordered_pairs(window: Window, rows: Rows, rank: Index) -> tuple[Array, Array]:
    right, total = _case_control_pairs(window, rows, rank)
    case = window.case[rows]
    time, weight, rank = window.time[rows][case], window.weight[rows][case], rank[case]
    edge = upper_edge(time)
    later_and_lower, later = ranked_sums(-time, rank, weight, -edge, rank)
    earlier_and_lower, earlier = ranked_sums(edge, rank, weight, time, rank)
    right[case] += later_and_lower + earlier - earlier_and_lower
    total[case] += later + earlier
    if window.imputed is not None:
        # Rows that were placed in one cell stand for true times in either order, so their pairs count a half.
        cell = np.unique(window.imputed.time[rows][case].round(6), return_inverse=True)[1]
        placed = window.imputed.share[rows][case] < 1
        together = placed * np.bincount(cell, placed * weight)[cell]
        right[case] += together / 2
        total[case] += together
    return right, total
