"""Averages over a window's subjects: Brier scores, log loss, and what a threshold gives."""

from dataclasses import replace

import numpy as np

from sksurvjm.metrics._registry import Statistic, metric
from sksurvjm.metrics._window import Window
from sksurvjm.numerics import Array, Flags

# A forest can predict exactly 0 or 1, which has no logarithm.
RISK_FLOOR = 1e-7


def weighted_mean(window: Window, values: Array, among: Flags | bool = True) -> Statistic:
    """Return the mean that `values` would have `among` some rows, if nobody were censored in the window."""
    share = (weight := window.weight * among) / weight.sum()
    mean = share @ values
    return Statistic(mean, window.influence(share * (values - mean)))


def observed_risk(window: Window) -> Statistic:
    """Return the risk of being a case; with Kaplan-Meier weights, the Aalen-Johansen estimate."""
    return weighted_mean(window, window.case.astype(np.float64))


@metric("Brier score", "neg_brier", utility=np.negative, scale="logit", bounds=(0, 1))
def brier(window: Window, risk: Array) -> Statistic:
    """Return the mean squared difference between the outcome and the risk."""
    return weighted_mean(window, (window.case - risk) ** 2)


def null_brier(window: Window) -> float:
    """Return the Brier score of giving everyone the observed risk, or NaN if there is none."""
    risk = np.nan if brier.obstacle(window) else observed_risk(window.known).value
    return risk * (1 - risk)


@metric("Scaled Brier score", "scaled_brier", scale="log_complement", bounds=(-np.inf, 1), needs="both")
def scaled_brier(window: Window, risk: Array) -> Statistic:
    """Return one minus the Brier score over that of giving everyone the observed risk."""
    score, observed = brier.statistic(window, risk), observed_risk(window)
    null = observed.value * (1 - observed.value)
    null_influence = (1 - 2 * observed.value) * observed.influence
    return Statistic(1 - score.value / null, (score.value / null * null_influence - score.influence) / null)


@metric(
    "Integrated Brier score",
    "neg_integrated_brier",
    utility=np.negative,
    scale="logit",
    bounds=(0, 1),
    steps=12,
)
def integrated_brier(window: Window, risk: Array, horizons: Array) -> Statistic:
    """Return the Brier score averaged from horizon 0, where it is 0, to the last, by the trapezoid rule."""
    widths = np.diff(horizons, prepend=0.0) / horizons[-1]
    shares = (widths + np.append(widths[1:], 0.0)) / 2
    total, influence = 0.0, np.zeros(len(risk))
    for horizon, share, column in zip(horizons, shares, risk.T, strict=True):
        score = brier.statistic(replace(window, horizon=horizon), column)
        total += share * score.value
        influence += share * score.influence
    return Statistic(total, influence)


@metric("Log loss", "neg_log_loss", utility=np.negative, scale="log", bounds=(0, -np.log(RISK_FLOOR)))
def log_loss(window: Window, risk: Array) -> Statistic:
    """Return the mean negative log probability given to the outcome."""
    return weighted_mean(window, -np.log(np.maximum(np.where(window.case, risk, 1 - risk), RISK_FLOOR)))


@metric("Net benefit", "net_benefit", takes_threshold=True)
def net_benefit(window: Window, risk: Array, threshold: float) -> Statistic:
    """Return the true positives per subject, less the false positives at the odds of the threshold."""
    harm = -threshold / (1 - threshold)
    benefit = np.where(risk >= threshold, np.where(window.case, 1.0, harm), 0.0)
    return weighted_mean(window, benefit)._replace(bounds=(harm, 1.0))


@metric("Sensitivity", "sensitivity", scale="logit", bounds=(0, 1), needs="both", takes_threshold=True)
def sensitivity(window: Window, risk: Array, threshold: float) -> Statistic:
    """Return the share of the cases whose risk is at least the threshold."""
    return weighted_mean(window, (risk >= threshold).astype(np.float64), window.case)


@metric("Specificity", "specificity", scale="logit", bounds=(0, 1), needs="both", takes_threshold=True)
def specificity(window: Window, risk: Array, threshold: float) -> Statistic:
    """Return the share of the controls whose risk is below the threshold."""
    return weighted_mean(window, (risk < threshold).astype(np.float64), ~window.case)
