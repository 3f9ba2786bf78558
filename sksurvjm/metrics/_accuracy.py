"""Averages over a window's subjects: Brier scores, log loss and net benefit."""

from dataclasses import replace

import numpy as np

from sksurvjm.metrics._window import Statistic, Window
from sksurvjm.numerics import Array

# A forest can predict exactly 0 or 1, which has no logarithm.
RISK_FLOOR = 1e-7


def weighted_mean(window: Window, values: Array) -> Statistic:
    """Return the mean that `values` would have if nobody were censored inside the window."""
    share = window.weight / window.weight.sum()
    mean = share @ values
    return mean, window.influence(share * (values - mean))


def observed_risk(window: Window) -> Statistic:
    """Return the risk of being a case; with Kaplan-Meier weights, the Aalen-Johansen estimate."""
    return weighted_mean(window, window.case.astype(np.float64))


def brier(window: Window, risk: Array) -> Statistic:
    """Return the mean squared difference between the outcome and the risk."""
    return weighted_mean(window, (window.case - risk) ** 2)


def scaled_brier(window: Window, risk: Array) -> Statistic:
    """Return one minus the Brier score over that of giving everyone the observed risk."""
    score, score_influence = brier(window, risk)
    observed, observed_influence = observed_risk(window)
    null = observed * (1 - observed)
    null_influence = (1 - 2 * observed) * observed_influence
    return 1 - score / null, (score / null * null_influence - score_influence) / null


def integrated_brier(window: Window, risk: Array, horizons: Array) -> Statistic:
    """Return the Brier score averaged from horizon 0, where it is 0, to the last, by the trapezoid rule."""
    widths = np.diff(horizons, prepend=0.0) / horizons[-1]
    shares = (widths + np.append(widths[1:], 0.0)) / 2
    total, influence = 0.0, np.zeros(len(risk))
    for horizon, share, column in zip(horizons, shares, risk.T, strict=True):
        score, score_influence = brier(replace(window, horizon=horizon), column)
        total += share * score
        influence += share * score_influence
    return total, influence


def log_loss(window: Window, risk: Array) -> Statistic:
    """Return the mean negative log probability given to the outcome."""
    return weighted_mean(window, -np.log(np.maximum(np.where(window.case, risk, 1 - risk), RISK_FLOOR)))


def net_benefit(window: Window, risk: Array, threshold: float) -> Statistic:
    """Return the true positives per subject, less the false positives at the odds of the threshold."""
    benefit = np.where(window.case, 1.0, -threshold / (1 - threshold))
    return weighted_mean(window, np.where(risk >= threshold, benefit, 0.0))


def check_threshold(threshold: float) -> None:
    """Check that a risk threshold has finite, positive odds."""
    if not 0 < threshold < 1:
        raise ValueError(f"A risk threshold must lie between 0 and 1; got {threshold}.")
