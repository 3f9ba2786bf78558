"""Observed against predicted risk: overall, by a line, by a smooth curve and in groups."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import expit, logit, stdtrit

from sksurvjm.inference import normal_quantile
from sksurvjm.metrics._accuracy import RISK_FLOOR, observed_risk
from sksurvjm.metrics._registry import Statistic, UndefinedError, metric
from sksurvjm.metrics._window import Window
from sksurvjm.numerics import Array, Flags, maximise

# Keeps a curve finite where it separates the cases from the controls, and is negligible elsewhere.
_RIDGE = 1e-3
# Predictions that differ by less than this in log odds differ by rounding only.
_FLAT = 1e-8
# The noise in a curve is simulated this many times, at this many quantiles of the risk.
_DRAWS, _TYPICAL = 1000, 40


def log_odds(risk: Array) -> Array:
    """Return the finite log odds of each risk."""
    return logit(np.clip(risk, RISK_FLOOR, 1 - RISK_FLOOR))


@metric(
    "Observed over expected",
    "neg_observed_over_expected_error",
    utility=lambda ratio: -abs(np.log(ratio)),
    scale="log",
    bounds=(0, np.inf),
    needs="case",
    digits=2,
)
def observed_over_expected(window: Window, risk: Array) -> Statistic:
    """Return the observed risk over the mean predicted risk."""
    expected = _plain_mean(window, risk)
    if expected.value < RISK_FLOOR**2:  # so far down that the ratio's variance could overflow
        raise UndefinedError("every predicted risk is 0")
    observed = observed_risk(window)
    ratio = observed.value / expected.value
    return Statistic(ratio, (observed.influence - ratio * expected.influence) / expected.value)


def _plain_mean(window: Window, values: Array) -> Statistic:
    """Return the mean of values that are known for everyone, censored or not."""
    share = window.sample_weight / window.sample_weight.sum()
    mean = share @ values
    return Statistic(mean, share * (values - mean))


@metric("Calibration slope", "neg_slope_error", utility=lambda slope: -abs(slope - 1), needs="both", digits=2)
def slope(window: Window, risk: Array) -> Statistic:
    """Return the slope of a logistic regression of the outcome on the predicted log odds."""
    x = log_odds(risk)
    cases, controls = x[window.case], x[window.control]
    if np.ptp(x) < _FLAT:
        raise UndefinedError("everyone has the same risk")
    if cases.min() >= controls.max() or cases.max() <= controls.min():
        raise UndefinedError("the risks separate the cases from the controls")
    design = np.column_stack([np.ones(len(x)), (x - x.mean()) / x.std()])
    coef, influence, _ = _regress(window, design, ridge=0.0)
    return Statistic(coef[1] / x.std(), influence[:, 1] / x.std())


@metric("Integrated calibration index", "neg_ici", utility=np.negative, bounds=(0, 1), needs="both")
def ici(window: Window, risk: Array) -> Statistic:
    """Return the mean distance from the risks to the smooth calibration curve."""
    basis = _spline_basis(window, risk)
    design = basis(risk)
    coef, influence, _ = _regress(window, design, _RIDGE)
    observed = expit(design @ coef)
    distance = _plain_mean(window, np.abs(observed - risk))
    gradient = (
        (np.sign(observed - risk) * observed * (1 - observed) * window.sample_weight)
        @ design
        / window.sample_weight.sum()
    )

    # Noise can only add to a distance of 0, so a symmetric interval would never cover a calibrated model. By
    # the triangle inequality it adds at most the mean distance between the fitted curve and the true one.
    spread, axes = np.linalg.eigh(_covariance(window, influence))
    root = axes * np.sqrt(np.maximum(spread, 0)) @ axes.T  # symmetric, so the signs of the axes do not matter
    errors = np.random.default_rng(0).normal(size=(_DRAWS, len(coef))) @ root
    typical = basis(_quantiles(window, risk, (np.arange(_TYPICAL) + 0.5) / _TYPICAL)).T
    noise = np.abs(expit((coef + errors) @ typical) - expit(coef @ typical)).mean(axis=1)
    return Statistic(distance.value, influence @ gradient + distance.influence, noise=np.sort(noise))


def smooth_curve(window: Window, risk: Array) -> pd.DataFrame:
    """Return the smooth calibration curve and its pointwise band, over the central 98% of the risks."""
    basis = _spline_basis(window, risk)
    coef, influence, by_model = _regress(window, basis(risk), _RIDGE)
    low, high = _quantiles(window, risk, np.array([0.01, 0.99]))
    grid = np.unique(np.linspace(low, high, 101))
    design = basis(grid)
    centre = design @ coef
    # Where the curve meets no case, or no control, the residuals vanish and only the model shows the doubt.
    variance = [np.sum(design @ part * design, axis=1) for part in (_covariance(window, influence), by_model)]
    half = _quantile(window) * np.sqrt(np.max(variance, axis=0))
    limits = {"lower": expit(centre - half), "upper": expit(centre + half)}
    return pd.DataFrame({"predicted": grid, "observed": expit(centre)} | limits)


def grouped_table(window: Window, risk: Array, n_groups: int) -> pd.DataFrame:
    """Return the predicted and observed risk in groups of about equal size; equal risks stay together."""
    edges = _quantiles(window, risk, np.arange(1, n_groups) / n_groups)
    group = np.searchsorted(edges, risk)
    rows = []
    for label in np.unique(group):
        members = group == label
        counts = {"n_at_risk": window.count(members), "n_cases": window.count(members & window.case)}
        predicted = np.average(risk[members], weights=window.sample_weight[members])
        rows.append(counts | {"predicted": predicted} | _observed_among(window, members))
    return pd.DataFrame(rows).rename_axis("risk_group")


def _observed_among(window: Window, members: Flags) -> dict[str, float]:
    """Return a group's observed risk with Wilson's interval, which has a width even with no case."""
    weight = window.weight * members
    if not weight.any():
        return dict.fromkeys(["observed", "lower", "upper"], np.nan)
    share = weight / weight.sum()
    p = min(share @ window.case, 1.0)
    mixed = 0 < window.case[weight > 0].mean() < 1
    # The size of the simple random sample that would be as precise.
    spread = window.influence(share * (window.case - p)) / np.sqrt(p * (1 - p)) if mixed else share
    one_over_n = float(np.sum(window.by_unit(spread) ** 2))
    if window.clustered:  # the residuals of a group that lies within one cluster cancel
        one_over_n = max(one_over_n, 1 / max(window.count(members), 1))
    z2_over_n = _quantile(window) ** 2 * one_over_n
    half = np.sqrt(z2_over_n * p * (1 - p) + z2_over_n**2 / 4)
    lower, upper = (p + z2_over_n / 2 + np.array([-half, half])) / (1 + z2_over_n)
    return {"observed": p, "lower": np.clip(lower, 0, p), "upper": np.clip(upper, p, 1)}


def _quantile(window: Window) -> float:
    """Return the half-width of a 95% interval in standard errors, which is more with few clusters."""
    n = window.n_units
    if not window.clustered or n < 2:
        return normal_quantile(0.95)
    return float(stdtrit(n - 1, 0.975) * np.sqrt(n / (n - 1)))


def _quantiles(window: Window, risk: Array, levels: Array) -> Array:
    """Return the risks that each share of the subjects reaches, counting each by their weight."""
    # A level that a sum of weights meets exactly must not fall either side of it by rounding.
    return np.quantile(risk, levels - 1e-11, weights=window.sample_weight, method="inverted_cdf")


def _spline_basis(window: Window, risk: Array) -> Callable[[Array], Array]:
    """Return a natural cubic spline basis in the log odds, with three knots; it spans the constant."""
    from scipy.interpolate import CubicSpline

    knots = log_odds(_quantiles(window, risk, np.array([0.1, 0.5, 0.9])))
    knots = np.append(knots, [log_odds(risk.min()), log_odds(risk.max())]) if np.ptp(knots) < _FLAT else knots
    knots = np.sort(knots)
    knots = knots[np.diff(knots, prepend=-np.inf) > _FLAT]
    if len(knots) == 1:
        return lambda at: np.ones((len(at), 1))
    spline = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")

    def basis(at: Array) -> Array:
        x = log_odds(at)
        inside = np.clip(x, knots[0], knots[-1])
        return spline(inside) + (x - inside)[:, None] * spline(inside, 1)

    return basis


def fit_logistic(
    design: Array, case: Flags, weight: Array, ridge: float = _RIDGE, offset: Array | float = 0.0
) -> tuple[Array, Array]:
    """Return the coefficients of a weighted logistic regression, and their covariance by the model."""

    def evaluate(coef: Array) -> tuple[float, Array, Array]:
        eta = design @ coef + offset
        p = expit(eta)
        value = weight @ (case * eta - np.logaddexp(0, eta)) - ridge * coef @ coef / 2
        information = (design.T * (weight * p * (1 - p))) @ design + ridge * np.eye(len(coef))
        return float(value), (weight * (case - p)) @ design - ridge * coef, information

    maximum = maximise(evaluate, np.zeros(design.shape[1]), max_step=50.0)
    return maximum.x, maximum.covariance()


def _regress(window: Window, design: Array, ridge: float) -> tuple[Array, Array, Array]:
    """Return a regression's coefficients, each row's influence on them, and their covariance by the model."""
    weight = window.weight
    coef, covariance = fit_logistic(design, window.case, weight, ridge)
    scores = design * (weight * (window.case - expit(design @ coef)))[:, None]
    return coef, np.column_stack([window.influence(column) for column in (scores @ covariance).T]), covariance


def _covariance(window: Window, influence: Array) -> Array:
    by_unit = np.column_stack([window.by_unit(column) for column in influence.T])
    return by_unit.T @ by_unit
