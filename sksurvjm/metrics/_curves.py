"""ROC, calibration and decision curves of a window."""

from numbers import Integral

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sksurvjm.metrics._accuracy import brier, net_benefit
from sksurvjm.metrics._calibration import grouped_table, ici, observed_over_expected, slope, smooth_curve
from sksurvjm.metrics._discrimination import auc, roc_table
from sksurvjm.metrics._registry import check_threshold
from sksurvjm.metrics._results import Calibration, DecisionCurve, RocCurve
from sksurvjm.metrics._window import Window
from sksurvjm.numerics import Array


def window_roc_curve(window: Window, risk: Array) -> RocCurve:
    """Return the ROC curve, which has no points where the AUC is undefined."""
    window, risk = window.given(risk)
    area = auc.estimate(window, risk)
    table = _empty("threshold", "fpr", "tpr") if area.undefined else roc_table(window, risk)
    return RocCurve(table=table, auc=area, counts=window.counts, undefined=area.undefined)


def window_calibration(window: Window, risk: Array, n_groups: int = 10) -> Calibration:
    """Return the grouped and smooth calibration curves, and the figures that sum them up."""
    if not isinstance(n_groups, Integral) or n_groups < 1:
        raise ValueError(f"n_groups must be a positive integer; got {n_groups!r}.")
    window, risk = window.given(risk)
    ratio, line, distance = (metric.estimate(window, risk) for metric in (observed_over_expected, slope, ici))
    points = ("predicted", "observed", "lower", "upper")
    no_groups = brier.estimate(window, risk).undefined
    reasons = [f"{e.metric}, as {e.undefined}" for e in (ratio, line) if e.undefined]
    return Calibration(
        table=_empty("n_at_risk", "n_cases", *points) if no_groups else grouped_table(window, risk, n_groups),
        curve=_empty(*points) if distance.undefined else smooth_curve(window, risk),
        observed_over_expected=ratio,
        slope=line,
        ici=distance,
        counts=window.counts,
        undefined=distance.undefined or " and ".join(reasons) or None,
    )


def window_decision_curve(window: Window, risk: Array, thresholds: ArrayLike | None = None) -> DecisionCurve:
    """Return the net benefit of the risk, and of acting on everyone, at each threshold."""
    grid = np.arange(1, 100) / 100 if thresholds is None else np.atleast_1d(np.asarray(thresholds, float))
    if grid.ndim != 1 or not len(grid):
        raise ValueError(f"thresholds must be a list of risks; got {thresholds!r}.")
    window, risk = window.given(risk)
    everyone, rows = np.ones(len(risk)), []
    for threshold in grid:
        check_threshold(threshold)
        benefit = net_benefit.estimate(window, risk, threshold=threshold)
        treat_all = net_benefit.estimate(window, everyone, threshold=threshold)
        rows.append(benefit.figures() | {"treat_all": treat_all.estimate})
    table = pd.DataFrame(rows, index=pd.Index(grid, name="threshold"))
    table = table.rename(columns={"estimate": "net_benefit"})
    return DecisionCurve(table=table, counts=window.counts, undefined=benefit.undefined)


def _empty(*columns: str) -> pd.DataFrame:
    return pd.DataFrame(columns=list(columns), dtype=np.float64)
