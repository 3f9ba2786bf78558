"""Simulated clusters and recurrent events from a shared frailty model with a known truth."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sksurvjm.datasets._follow_up import APART, draw_entrants
from sksurvjm.exceptions import check_choice
from sksurvjm.numerics import Array, Flags

_RATE, _SHAPE = 0.05, 1.3
_CENSORING_RATE = 0.05
_MOST_RECURRENCES = 1000


def _positive_stable(rng: np.random.Generator, index: float, n: int) -> Array:
    """Draw the law with Laplace transform ``exp(-s ** index)``, by Kanter's representation."""
    angle = rng.uniform(0, np.pi, n)
    tail = (np.sin((1 - index) * angle) / rng.exponential(size=n)) ** ((1 - index) / index)
    return np.sin(index * angle) / np.sin(angle) ** (1 / index) * tail


_LAWS: dict[str, Callable[[np.random.Generator, float, int], Array]] = {
    "gamma": lambda rng, variance, n: rng.gamma(1 / variance, variance, n),
    "inverse_gaussian": lambda rng, variance, n: rng.wald(1, 1 / variance, n),
    "lognormal": lambda rng, variance, n: rng.lognormal(0, np.sqrt(variance), n),
    "positive_stable": lambda rng, variance, n: _positive_stable(rng, 1 / (1 + variance), n),
}


@dataclass(frozen=True)
class FrailtyTruth:
    """The model behind the table of :func:`make_frailty`.

    Attributes
    ----------
    coef : pandas.Series
        The log hazard ratios given the frailty, by column.
    rate, shape : float
        The cumulative baseline hazard is ``rate * t ** shape``.
    variance : float
        As passed to :func:`make_frailty`.
    frailties : pandas.Series
        The factor on each cluster's hazard.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> table, truth = sj.datasets.make_frailty(50, random_state=0, return_truth=True)
    >>> truth.coef.to_dict(), truth.variance
    ({'x1': 0.5, 'x2': -0.5}, 0.5)
    """

    coef: pd.Series
    rate: float
    shape: float
    variance: float
    frailties: pd.Series


def make_frailty(
    n_clusters: int = 200,
    cluster_size: int = 3,
    *,
    frailty: str = "gamma",
    variance: float = 0.5,
    coef: Sequence[float] = (0.5, -0.5),
    max_entry: float = 0.0,
    follow_up: float = 10.0,
    recurrent: bool = False,
    random_state: int | np.random.Generator | None = None,
    return_truth: bool = False,
) -> Any:
    """Simulate subjects whose Weibull hazard is multiplied by a frailty that their cluster shares.

    Parameters
    ----------
    n_clusters : int, default=200
    cluster_size : int, default=3
        Use 1 for a frailty per subject.
    frailty : {"gamma", "inverse_gaussian", "lognormal", "positive_stable"}, default="gamma"
    variance : float, default=0.5
        Of a gamma or inverse Gaussian frailty with mean 1, or of a log-normal frailty's logarithm, with mean
        0. A positive stable frailty has none: its index is ``1 / (1 + variance)``. 0 means no frailty.
    coef : list of float, default=(0.5, -0.5)
        One log hazard ratio per covariate. ``x1`` is 0/1, and the others are standard normal.
    max_entry : float, default=0.0
        Each subject's entry is uniform up to this time. A cluster is seen only if no member had an event
        before entry, so the clusters that are seen are less frail than the population.
    follow_up : float, default=10.0
        The end of the study. Some subjects are censored earlier, at random.
    recurrent : bool, default=False
        Whether subjects stay at risk after an event, on the same clock. Follow-up ends at the 1,000th.
    random_state : int or numpy.random.Generator, optional
    return_truth : bool, default=False

    Returns
    -------
    table : pandas.DataFrame
        ``id``, ``cluster``, ``x1``, ``x2``, ..., ``time``, ``event`` and, under delayed entry, ``entry``.
        Recurrent events come as start-stop rows, with ``start`` and ``stop`` for ``entry`` and ``time``.
    truth : FrailtyTruth
        Only with `return_truth`.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> table = sj.datasets.make_frailty(50, cluster_size=2, random_state=0)
    >>> len(table), list(table)
    (100, ['id', 'cluster', 'x1', 'x2', 'time', 'event'])
    """
    check_choice("frailty", frailty, _LAWS)
    if min(n_clusters, cluster_size) < 1 or variance < 0 or not 0 <= max_entry < follow_up:
        raise ValueError(
            "Need n_clusters and cluster_size >= 1, variance >= 0 and 0 <= max_entry < follow_up."
        )
    rng = np.random.default_rng(random_state)
    beta = pd.Series(coef, index=[f"x{j + 1}" for j in range(len(coef))], dtype=np.float64, name="coef")

    def draw(n: int) -> tuple[Flags, list[Array]]:
        frailties = _LAWS[frailty](rng, variance, n) if variance else np.ones(n)
        x = rng.normal(size=(n, cluster_size, len(beta)))
        x[..., :1] = x[..., :1] > 0
        rate = _RATE * frailties[:, None] * np.exp(x @ beta.to_numpy())
        entry, first = rng.uniform(0, max_entry, rate.shape), _next_event(rng, 0.0, rate)
        return (first > entry * APART).all(axis=1), [frailties, x, rate, entry, first]

    frailties, x, *per_subject = draw_entrants(draw, n_clusters)
    rate, entry, first = (values.ravel() for values in per_subject)
    end = np.minimum(entry * APART + rng.exponential(1 / _CENSORING_RATE, len(entry)), follow_up)
    subject, start, stop, event = _spells(rng, rate, entry, first, end, _MOST_RECURRENCES if recurrent else 1)
    covariates = dict(zip(beta.index, x.reshape(len(rate), len(beta))[subject].T, strict=True))
    times = {"start": start, "stop": stop} if recurrent else {"entry": start, "time": stop}
    table = pd.DataFrame(
        {"id": subject, "cluster": subject // cluster_size, **covariates, **times, "event": event}
    )
    if not (recurrent or max_entry):
        del table["entry"]
    by_cluster = pd.Series(frailties, name="frailty").rename_axis("cluster")
    return (table, FrailtyTruth(beta, _RATE, _SHAPE, variance, by_cluster)) if return_truth else table


def _next_event(rng: np.random.Generator, now: Array | float, rate: Array) -> Array:
    with np.errstate(divide="ignore", over="ignore"):  # a frailty can underflow to 0: no event, ever
        time = (now**_SHAPE + rng.exponential(size=rate.shape) / rate) ** (1 / _SHAPE)
    return np.maximum(time, now * APART + 1e-9)


def _spells(
    rng: np.random.Generator, rate: Array, start: Array, stop: Array, end: Array, most: int
) -> list[NDArray[Any]]:
    """Return the subject, start, stop and event of each spell at risk, up to `most` for a subject."""
    subject = np.arange(len(rate))
    spells: list[tuple[NDArray[Any], ...]] = []
    while len(subject) and len(spells) < most:
        spells.append(
            (subject, start, np.minimum(stop, end[subject]), (stop < end[subject]).astype(np.int64))
        )
        goes_on = stop * APART < end[subject]
        subject, start = subject[goes_on], stop[goes_on]
        stop = _next_event(rng, start, rate[subject])
    columns = [np.concatenate(parts) for parts in zip(*spells, strict=True)]
    order = np.argsort(columns[0], kind="stable")
    return [column[order] for column in columns]
