"""Simulated event histories, and events found at examinations, from a model with a known truth."""

from typing import Any

import numpy as np
import pandas as pd

from sksurvjm.datasets._follow_up import CENSORING_RATE, TrendingWeibull, draw_entrants, visit_times
from sksurvjm.datasets._history_truth import HistoryTruth
from sksurvjm.exceptions import check_choice
from sksurvjm.numerics import Array, Flags, Index

_LINE, _SIGMA = np.array([0.5, 0.1]), 0.5
_COVARIANCE = np.array([[0.64, 0.03], [0.03, 0.0225]])
_MOST_ADMISSIONS = 1000
# By part: the Weibull rate and shape, and the log hazard ratios of x, age and the marker's value.
_MODELS = {
    "illness_death": {
        "start -> illness": (0.05, 1.2, 0.5, 0.2, 0.6),
        "start -> death": (0.01, 1.4, 0.0, 0.5, 0.5),
        "illness -> death": (0.08, 1.1, -0.3, 0.3, 0.4),
    },
    "admissions": {"admission": (0.3, 1.0, 0.3, 0.1, 0.3), "death": (0.025, 1.3, 0.4, 0.4, 0.5)},
    "examinations": {"hazard": (0.03, 1.3, 0.5, 0.3, 0.7)},
}


def make_illness_death(
    n_subjects: int = 500,
    *,
    association: float = 1.0,
    max_entry: float = 0.0,
    follow_up: float = 10.0,
    visit_interval: float = 0.85,
    random_state: int | np.random.Generator | None = None,
    return_truth: bool = False,
) -> tuple[Any, ...]:
    """Simulate subjects who may fall ill and may die, with a noisy marker.

    Each of the three transitions has a Weibull hazard on the study clock, proportional in ``x``, ``age`` and
    the marker's true value, which is a straight line with a random intercept and slope.

    Parameters
    ----------
    n_subjects : int, default=500
    association : float, default=1.0
        Multiplies the marker's log hazard ratios. With 0, a model without the marker is the true one.
    max_entry : float, default=0.0
        Entry is uniform up to this time. Those who are alive then are seen, and some are ill already.
    follow_up : float, default=10.0
        The end of the study. Some subjects are censored earlier, at random.
    visit_interval : float, default=0.85
        The mean time between visits. The first is at entry.
    random_state : int or numpy.random.Generator, optional
    return_truth : bool, default=False

    Returns
    -------
    subjects : pandas.DataFrame
        ``id``, ``x`` (0/1), ``age`` (standardised), ``time``, ``death`` and, under delayed entry, ``entry``.
    visits : pandas.DataFrame
        ``id``, ``t`` and the marker ``m``.
    events : pandas.DataFrame
        ``id``, ``time`` and ``event``, which is "illness".
    truth : HistoryTruth
        Only with `return_truth`.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> subjects, visits, events = sj.datasets.make_illness_death(50, random_state=0)
    >>> X, y = sj.make_cohort(subjects, visits, id="id", visit_time="t", event_time="time", event="death",
    ...                       varying=["m"], events=events)
    >>> sj.read_schema(X).events
    ('illness',)
    """
    entrants = _Entrants(
        "illness_death", n_subjects, association, max_entry, follow_up, visit_interval, random_state
    )
    subjects, visits = entrants.tables(entrants.exit, entrants.final < entrants.end, "death")
    ill = np.flatnonzero(entrants.illness < entrants.exit)
    events = pd.DataFrame({"id": ill, "time": entrants.illness[ill], "event": "illness"})
    return subjects, visits, events, *[entrants.truth] * return_truth


def make_admissions(
    n_subjects: int = 500,
    *,
    frailty: str = "gamma",
    variance: float = 0.5,
    power: float = 0.8,
    association: float = 1.0,
    max_entry: float = 0.0,
    follow_up: float = 10.0,
    visit_interval: float = 0.85,
    random_state: int | np.random.Generator | None = None,
    return_truth: bool = False,
) -> tuple[Any, ...]:
    """Simulate admissions that death ends, with a shared frailty and a noisy marker.

    A frailty ``Z`` multiplies the rate of admission, and ``Z ** power`` the hazard of death. The rest of the
    model, and the other parameters, are as in :func:`make_illness_death`. Admissions before entry are not
    seen, nor any after a subject's 1,000th.

    Parameters
    ----------
    frailty : {"gamma", "lognormal"}, default="gamma"
    variance : float, default=0.5
        Of a gamma frailty with mean 1, or of a log-normal frailty's logarithm. 0 means no frailty.
    power : float, default=0.8

    Returns
    -------
    subjects, visits, events : pandas.DataFrame
        As from :func:`make_illness_death`; each ``event`` is "admission".
    truth : HistoryTruth
        Only with `return_truth`.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> subjects, visits, events = sj.datasets.make_admissions(50, random_state=0)
    >>> X, y = sj.make_cohort(subjects, id="id", event_time="time", event="death", events=events,
    ...                       recurrent=["admission"])
    >>> sj.read_schema(X).recurrent
    ('admission',)
    """
    check_choice("frailty", frailty, ("gamma", "lognormal"))
    if not variance >= 0:
        raise ValueError(f"variance must be at least 0; got {variance!r}.")
    options = (n_subjects, association, max_entry, follow_up, visit_interval, random_state)
    entrants = _Entrants("admissions", *options, frailty=(frailty, variance, power))
    subjects, visits = entrants.tables(entrants.exit, entrants.final < entrants.end, "death")
    subject, now = np.arange(n_subjects), entrants.entry
    found: list[pd.DataFrame] = []
    while len(subject) and len(found) < _MOST_ADMISSIONS:
        now = entrants.hazard(0, entrants.level[subject], entrants.trend[subject]).draw(
            entrants.rng, now, follow_up
        )
        seen = now < entrants.exit[subject]
        subject, now = subject[seen], now[seen]
        found.append(pd.DataFrame({"id": subject, "time": now, "event": "admission"}))
    events = pd.concat(found).sort_values(["id", "time"], ignore_index=True)
    return subjects, visits, events, *[entrants.truth] * return_truth


def make_examinations(
    n_subjects: int = 500,
    *,
    association: float = 1.0,
    max_entry: float = 0.0,
    follow_up: float = 10.0,
    visit_interval: float = 2.0,
    random_state: int | np.random.Generator | None = None,
    return_truth: bool = False,
) -> tuple[Any, ...]:
    """Simulate an event that is found only at the next examination, where a noisy marker is measured too.

    The examinations do not depend on the event. The model, and the parameters, are as in
    :func:`make_illness_death`, with one transition.

    Returns
    -------
    subjects : pandas.DataFrame
        ``id``, ``x``, ``age``, ``event``, ``time`` (the examination that found it, or else the last),
        ``after`` (the one before that, for events) and, under delayed entry, ``entry``. Subjects who had no
        examination after the first are censored at entry.
    visits : pandas.DataFrame
        ``id``, ``t`` and the marker ``m``, at each examination up to ``time``.
    truth : HistoryTruth
        Only with `return_truth`. Its ``times`` are the exact ones.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> subjects, visits = sj.datasets.make_examinations(50, random_state=0)
    >>> X, y = sj.make_cohort(subjects, id="id", event_time="time", event="event", event_after="after")
    >>> list(y)
    ['event', 'time', 'after']
    """
    entrants = _Entrants(
        "examinations", n_subjects, association, max_entry, follow_up, visit_interval, random_state
    )
    subject, t = visit_times(entrants.rng, entrants.entry, entrants.end, visit_interval)
    first = np.searchsorted(subject, np.arange(n_subjects))
    clear = first + np.bincount(subject[t < entrants.final[subject]]) - 1
    found = clear + 1 < np.append(first[1:], len(t))
    time = t[clear + found]
    attended = t <= time[subject]
    subjects, visits = entrants.tables(time, found, "event", (subject[attended], t[attended]))
    subjects["after"] = np.where(found, t[clear], np.nan)
    return subjects, visits, *[entrants.truth] * return_truth


class _Entrants:
    """The subjects who reach entry under one of the models, with their latent times."""

    def __init__(
        self,
        model: str,
        n: int,
        association: float,
        max_entry: float,
        follow_up: float,
        visit_interval: float,
        random_state: int | np.random.Generator | None,
        frailty: tuple[str, float, float] = ("gamma", 0.0, 1.0),
    ) -> None:
        if n < 1 or visit_interval <= 0 or not 0 <= max_entry < follow_up:
            raise ValueError("Need n_subjects >= 1, visit_interval > 0 and 0 <= max_entry < follow_up.")
        self.rng, self.visit_interval, self.delayed = (
            np.random.default_rng(random_state),
            visit_interval,
            max_entry > 0,
        )
        self.parts = pd.DataFrame(_MODELS[model], ["rate", "shape", "x", "age", "value(m)"]).T
        self.parts["value(m)"] *= association
        drawn = draw_entrants(lambda size: self._draw(size, max_entry, follow_up, *frailty), n)
        self.covariates, self.lines, self.frailties, self.level, self.trend = drawn[:5]
        self.illness, self.final, self.entry = drawn[5:]
        self.end = np.minimum(self.entry + self.rng.exponential(1 / CENSORING_RATE, n), follow_up)
        self.exit = np.minimum(self.final, self.end)

    def hazard(self, part: int, level: Array, trend: Array) -> TrendingWeibull:
        return TrendingWeibull(
            self.parts["rate"].iloc[part], self.parts["shape"].iloc[part], level[:, part], trend[:, part]
        )

    def _draw(
        self, n: int, max_entry: float, follow_up: float, law: str, variance: float, power: float
    ) -> tuple[Flags, list[Array]]:
        rng, parts = self.rng, self.parts
        covariates = np.column_stack([rng.binomial(1, 0.5, n), rng.normal(size=n)])
        lines = rng.multivariate_normal(_LINE, _COVARIANCE, n, method="cholesky")
        alpha = parts["value(m)"].to_numpy()
        level, trend = (
            covariates @ parts[["x", "age"]].to_numpy().T + lines[:, :1] * alpha,
            lines[:, 1:] * alpha,
        )
        frailties = np.ones(n)
        if variance:
            drawn = (
                rng.gamma(1 / variance, variance, n) if law == "gamma" else rng.lognormal(0, variance**0.5, n)
            )
            frailties = np.maximum(drawn, 1e-100)  # a gamma draw can underflow to 0
            level = level + np.log(frailties)[:, None] * [1, power]
        illness, final = (
            np.full(n, np.inf),
            self.hazard(min(1, len(parts) - 1), level, trend).draw(rng, 0.0, follow_up),
        )
        if len(parts) == 3:
            illness = self.hazard(0, level, trend).draw(rng, 0.0, follow_up)
            illness[illness > final] = np.inf
            ill = np.isfinite(illness)
            final[ill] = self.hazard(2, level[ill], trend[ill]).draw(rng, illness[ill], follow_up)
        entry = rng.uniform(0, max_entry, n)
        return final > entry, [covariates, lines, frailties, level, trend, illness, final, entry]

    def tables(
        self, time: Array, event: Flags, name: str, visits: tuple[Index, Array] | None = None
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        x, age = self.covariates.T
        subjects = pd.DataFrame(
            {"id": np.arange(len(time)), "x": x.astype(np.int64), "age": age, "time": time}
        )
        subjects[name] = event.astype(np.int64)
        if self.delayed:
            subjects["entry"] = self.entry
        subject, t = visits or visit_times(self.rng, self.entry, time, self.visit_interval)
        m = self.rng.normal(self.lines[subject, 0] + self.lines[subject, 1] * t, _SIGMA)
        return subjects, pd.DataFrame({"id": subject, "t": t, "m": m})

    @property
    def truth(self) -> HistoryTruth:
        parts = self.parts
        coef = {(part, term): parts.loc[part, term] for part in parts.index for term in parts.columns[2:]}
        coef |= {("m", "Intercept"): _LINE[0], ("m", "time"): _LINE[1]}
        series = pd.Series(coef, name="coef").rename_axis(["part", "term"])
        model = (series, parts["rate"], parts["shape"], _SIGMA, _COVARIANCE.copy())
        return HistoryTruth(*model, self.level, self.trend, self.frailties, self.final)
