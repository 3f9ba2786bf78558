"""Simulated markers and event times from a joint model with a known truth."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit

from sksurvjm.datasets._follow_up import APART, CENSORING_RATE, TrendingWeibull, draw_entrants, visit_times
from sksurvjm.numerics import Array, Flags

_RATE, _SHAPE = 0.02, 1.3
_COVARIATES = {"x": 0.5, "age": 0.3}
_SIGMA, _T_DF, _SIZE, _THRESHOLDS = 0.5, 4.0, 3.0, (-1.0, 0.5, 2.0)


@dataclass(frozen=True)
class _MarkerDistribution:
    draw: Callable[[np.random.Generator, Array], NDArray[Any]]
    parameters: dict[str, Any]
    intercept: float = 0.5
    spread: float = 1.0  # scales the trajectory, so that counts stay of a realistic size


_FAMILIES = {
    "gaussian": _MarkerDistribution(lambda rng, m: rng.normal(m, _SIGMA), {"sigma": _SIGMA}),
    "student_t": _MarkerDistribution(
        lambda rng, m: m + _SIGMA * rng.standard_t(_T_DF, len(m)), {"sigma": _SIGMA, "df": _T_DF}
    ),
    "bernoulli": _MarkerDistribution(lambda rng, m: rng.binomial(1, expit(m)), {}, intercept=-0.5),
    "poisson": _MarkerDistribution(lambda rng, m: rng.poisson(np.exp(m)), {}, spread=0.5),
    "negative_binomial": _MarkerDistribution(
        lambda rng, m: rng.negative_binomial(_SIZE, expit(np.log(_SIZE) - m)), {"size": _SIZE}, spread=0.5
    ),
    "ordinal": _MarkerDistribution(
        lambda rng, m: np.searchsorted(_THRESHOLDS, rng.logistic(m)),
        {"thresholds": _THRESHOLDS},
        intercept=0.0,
    ),
}


@dataclass(frozen=True)
class JointTruth:
    """The model behind the tables of :func:`make_joint`.

    Attributes
    ----------
    coef : pandas.Series
        The hazard and trajectory coefficients, indexed by ``(part, term)`` as a fit's ``summary()`` is.
    rate, shape : float
        Each cause's cumulative baseline hazard is ``rate * t ** shape``.
    covariance : ndarray of shape (2 * n_markers, 2 * n_markers)
        Of the random effects: the first marker's intercept and slope, then the second's, and so on.
    families : dict
        For each marker, its ``family`` and that family's ``sigma``, ``df``, ``size`` or ``thresholds``.
    random_effects : ndarray of shape (n_subjects, 2 * n_markers)
    level, trend : ndarray of shape (n_subjects, n_causes)
        A subject's hazard is the baseline's times ``exp(level + trend * t)``.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> *_, truth = sj.datasets.make_joint(50, random_state=0, return_truth=True)
    >>> float(truth.coef["hazard", "value(m1)"]), truth.risk(landmark=2, horizon=3).shape
    (0.8, (50,))
    """

    coef: pd.Series
    rate: float
    shape: float
    covariance: Array
    families: dict[str, dict[str, Any]]
    random_effects: Array
    level: Array
    trend: Array

    def risk(self, landmark: float, horizon: float, cause: int = 1) -> Array:
        """Return each subject's true risk in ``(landmark, landmark + horizon]``, given their random effects.

        This risk is calibrated, and no model of the noisy markers can discriminate better.
        """
        # Squaring the nodes smooths the Weibull hazard at time 0.
        nodes, weights = np.polynomial.legendre.leggauss(24)
        root = (nodes + 1) / 2
        before = _cumulative(self.level, self.trend, landmark).sum(axis=1)
        total = -np.expm1(before - _cumulative(self.level, self.trend, landmark + horizon).sum(axis=1))
        if self.level.shape[1] == 1 == cause:
            return total
        shares = np.zeros_like(self.level)
        for t, weight in zip(landmark + horizon * root**2, weights * root, strict=True):
            survival = np.exp(before - _cumulative(self.level, self.trend, t).sum(axis=1))
            shares += weight * t ** (self.shape - 1) * np.exp(self.level + self.trend * t) * survival[:, None]
        return total * shares[:, cause - 1] / shares.sum(axis=1)


def make_joint(
    n_subjects: int = 500,
    *,
    markers: int | Sequence[str] = 1,
    association: ArrayLike | None = None,
    n_causes: int = 1,
    max_entry: float = 0.0,
    follow_up: float = 10.0,
    visit_interval: float = 0.85,
    random_state: int | np.random.Generator | None = None,
    return_truth: bool = False,
) -> tuple[Any, ...]:
    """Simulate a cohort in which the hazard depends on the current values of noisy markers.

    On its link scale each marker is a straight line in time, with a correlated random intercept and slope.
    Each cause has a Weibull hazard, proportional in ``x``, ``age`` and those lines. With the defaults a
    subject has about six visits, and about half have an event.

    Parameters
    ----------
    n_subjects : int, default=500
    markers : int or list of str, default=1
        A number of Gaussian markers, or one family per marker: "gaussian", "student_t", "bernoulli",
        "poisson", "negative_binomial" or "ordinal" (0 to 3, by cumulative logits).
    association : float or array of shape (n_markers,) or (n_causes, n_markers), optional
        The log hazard ratio per unit of each marker. By default the signs alternate from marker to marker,
        and each further cause has -0.5 times the values of the one before.
    n_causes : int, default=1
    max_entry : float, default=0.0
        Entry is uniform up to this time. Only those who are event-free at entry are seen, and from then on.
    follow_up : float, default=10.0
        The end of the study. Some subjects are censored earlier, at random.
    visit_interval : float, default=0.85
        The mean time between visits. The first is at entry.
    random_state : int or numpy.random.Generator, optional
    return_truth : bool, default=False

    Returns
    -------
    subjects : pandas.DataFrame
        ``id``, ``x`` (0/1), ``age`` (standardised), ``time``, ``event`` (0 or the cause) and, under delayed
        entry, ``entry``.
    visits : pandas.DataFrame
        ``id``, ``t`` and the markers ``m1``, ``m2``, ...
    truth : JointTruth
        Only with `return_truth`.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> subjects, visits = sj.datasets.make_joint(50, markers=["gaussian", "poisson"], random_state=0)
    >>> list(subjects), list(visits)
    (['id', 'x', 'age', 'time', 'event'], ['id', 't', 'm1', 'm2'])
    """
    kinds = ["gaussian"] * int(markers) if isinstance(markers, int | np.integer) else list(markers)
    if not kinds or not set(kinds) <= set(_FAMILIES):
        raise ValueError(
            f"markers must be a positive number or a list from {list(_FAMILIES)}; got {markers!r}."
        )
    if min(n_subjects, n_causes) < 1 or visit_interval <= 0 or not 0 <= max_entry < follow_up:
        raise ValueError(
            "Need n_subjects and n_causes >= 1, visit_interval > 0 and 0 <= max_entry < follow_up."
        )
    rng = np.random.default_rng(random_state)
    model, fixed, alpha = _model(kinds, association, n_causes)
    gamma = np.outer(list(_COVARIATES.values()), (-0.5) ** np.arange(n_causes))

    def draw(n: int) -> tuple[Flags, list[NDArray[Any]]]:
        covariates = np.column_stack([rng.binomial(1, 0.5, n), rng.normal(size=n)])
        lines = rng.multivariate_normal(fixed, model.covariance, n, method="cholesky")
        level, trend = covariates @ gamma + lines[:, ::2] @ alpha.T, lines[:, 1::2] @ alpha.T
        latent = TrendingWeibull(_RATE, _SHAPE, level, trend).draw(rng, 0.0, follow_up)
        entry = rng.uniform(0, max_entry, n)
        end = np.minimum(entry + rng.exponential(1 / CENSORING_RATE, n), follow_up)
        time = np.minimum(latent.min(axis=1), end)
        event = np.where(time < end, latent.argmin(axis=1) + 1, 0)
        return time > entry * APART, [covariates, lines, level, trend, entry, time, event]

    covariates, lines, level, trend, entry, time, event = draw_entrants(draw, n_subjects)
    subjects = pd.DataFrame({"id": np.arange(n_subjects), "x": covariates[:, 0].astype(np.int64)})
    subjects = subjects.assign(
        age=covariates[:, 1], time=time, event=event, **{"entry": entry} if max_entry else {}
    )
    subject, t = visit_times(rng, entry, time, visit_interval)
    visits = pd.DataFrame({"id": subject, "t": t})
    for k, (name, kind) in enumerate(zip(model.families, kinds, strict=True)):
        visits[name] = _FAMILIES[kind].draw(rng, lines[subject, 2 * k] + lines[subject, 2 * k + 1] * t)
    if return_truth:
        return subjects, visits, replace(model, random_effects=lines - fixed, level=level, trend=trend)
    return subjects, visits


def _model(kinds: list[str], association: ArrayLike | None, n_causes: int) -> tuple[JointTruth, Array, Array]:
    """Return the truth without its subjects, the mean intercepts and slopes, and the associations."""
    names = [f"m{k + 1}" for k in range(len(kinds))]
    families = [_FAMILIES[kind] for kind in kinds]
    by_cause = (-0.5) ** np.arange(n_causes)
    if association is None:
        association = np.outer(by_cause, 0.8 * (-1.0) ** np.arange(len(kinds)) / np.sqrt(len(kinds)))
    alpha = np.broadcast_to(np.asarray(association, dtype=np.float64), (n_causes, len(kinds)))
    fixed = np.ravel([(family.intercept, 0.15 * family.spread) for family in families])
    sd = np.outer([family.spread for family in families], [1.0, 0.2]).ravel()
    covariance = np.outer(sd, sd) * (0.3 + 0.7 * np.eye(len(sd)))
    coef: dict[tuple[str, str], float] = {}
    for cause in range(n_causes):
        part = "hazard" if n_causes == 1 else f"hazard {cause + 1}"
        coef |= {(part, name): value * by_cause[cause] for name, value in _COVARIATES.items()}
        coef |= {(part, f"value({name})"): value for name, value in zip(names, alpha[cause], strict=True)}
    for k, name in enumerate(names):
        # An ordinal marker's thresholds take the place of its intercept.
        coef |= {} if kinds[k] == "ordinal" else {(name, "Intercept"): fixed[2 * k]}
        coef[name, "time"] = fixed[2 * k + 1]
    described = {
        name: {"family": kind, **_FAMILIES[kind].parameters} for name, kind in zip(names, kinds, strict=True)
    }
    none = np.empty((0, 0))
    series = pd.Series(coef, name="coef").rename_axis(["part", "term"])
    return JointTruth(series, _RATE, _SHAPE, covariance, described, none, none, none), fixed, alpha


def _cumulative(level: Array, trend: Array, t: float) -> Array:
    return TrendingWeibull(_RATE, _SHAPE, level, trend).cumulative(t)
