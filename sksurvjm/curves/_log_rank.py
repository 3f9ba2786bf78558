"""Tests that several groups have one curve: the log-rank test, Gray's, and their robust forms.

All compare each group's events with its share of the pooled events, time by time. That share follows the
number at risk, enlarged where there are competing events by those who would be at risk but for them.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtrc, fdtrc

from sksurvjm.curves._spells import AWAITED, COMPETING, CurveSpells
from sksurvjm.metrics import SamplingUnits
from sksurvjm.numerics import Array, ProductLimit, count_before, count_up_to


class LogRankTest(NamedTuple):
    """The test that all the groups of :func:`~sksurvjm.observed_curves` have the same curve.

    Attributes
    ----------
    chi2 : float
    df : int
    p : float
    method : str
        ``"log-rank"``, ``"Gray"`` or ``"mean count"``, after ``"robust"`` if the variance is a sandwich.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_colon(), id="id", event_time="time", event="death",
    ...                       baseline=["rx"])
    >>> test = sj.observed_curves(X, y, by="rx").test()
    >>> print(f"{test.method}: {test.chi2:.2f} on {test.df} df, p = {test.p:.4f}")
    log-rank: 11.68 on 2 df, p = 0.0029
    """

    chi2: float
    df: int
    p: float
    method: str


class _RiskTable:
    """One group's numbers at risk, events and curves, at the times of the events of all groups."""

    def __init__(self, spells: CurveSpells, times: Array, counts: bool) -> None:
        self.spells, self.times = spells, times
        fit = ProductLimit(
            spells.stop, spells.event, start=spells.start, weight=spells.weight, target=spells.target
        )
        self.survival, self.incidence = fit.occupancy(), fit.incidence(AWAITED)
        self.first, self.last = count_up_to(times, spells.start), count_up_to(times, spells.stop)
        self.at_risk = self._sum_at_risk(spells.weight) * (self._sum_at_risk(np.ones(len(spells.stop))) > 0)
        self.awaited, self.competing = (
            np.bincount(self.last, spells.weight * (spells.event == kind), len(times) + 1)[1:]
            for kind in (AWAITED, COMPETING)
        )
        self.counts, self.alive = counts, self.survival.at(times, before=True)
        spared = 1.0 if counts else 1 - self.incidence.at(times, before=True)
        self.enlargement = _ratio(spared, self.alive)
        self.exposed = self.at_risk * self.enlargement

    def _sum_at_risk(self, values: Array) -> Array:
        size = len(self.times) + 1
        return np.cumsum(
            (np.bincount(self.last, values, size) - np.bincount(self.first, values, size))[:0:-1]
        )[::-1]

    def influence(self, by_event: Array, by_exposed: Array) -> Array:
        """Return each spell's influence on statistics with these derivatives, of shape (n_times, m)."""
        spells, padding = self.spells, ((1, 0), (0, 0))
        running = np.cumsum(np.pad(by_exposed * self.enlargement[:, None], padding), axis=0)
        own = np.pad(by_event, padding)[self.last] * (spells.event == AWAITED)[:, None]
        influence = spells.weight[:, None] * (own + running[self.last] - running[self.first])
        # The enlargement is estimated too. With no competing events its two parts cancel.
        parts = [(self.survival, self.exposed), (self.incidence, self.at_risk * (not self.counts))]
        for curve, size in parts:
            gradient = np.zeros((len(curve.values), by_event.shape[1]))
            np.add.at(
                gradient,
                count_before(curve.fit.times, self.times),
                by_exposed * _ratio(size, self.alive)[:, None],
            )
            influence -= curve.influence(gradient)
        return influence


def compare_groups(groups: list[CurveSpells], method: str, units: SamplingUnits | None) -> LogRankTest:
    """Test that groups with exact times have one curve; given `units`, the variance is a sandwich."""
    stop, event = (np.concatenate([getattr(group, name) for group in groups]) for name in ("stop", "event"))
    times = ProductLimit(stop, event).times
    tables = [_RiskTable(group, times, method == "mean count") for group in groups]
    events, exposed = (np.column_stack([getattr(t, name) for t in tables]) for name in ("awaited", "exposed"))
    total, share = events.sum(axis=1), _ratio(exposed, exposed.sum(axis=1, keepdims=True))
    score, n_clusters = events.sum(axis=0) - total @ share, np.inf
    if units is not None:
        subject = np.concatenate([group.subject for group in groups])
        units = units.among(subject, np.concatenate([group.weight for group in groups]))
        hazard, own = _ratio(total, exposed.sum(axis=1))[:, None], np.eye(len(groups))
        influence = np.vstack(
            [t.influence(own[g] - share, (share - own[g]) * hazard) for g, t in enumerate(tables)]
        )
        terms = np.array([units.terms(subject, column) for column in influence.T])
        variance, method = terms @ terms.T, f"robust {method}"
        n_clusters = units.n if units.between else np.inf
    elif method == "Gray":
        variance = _gray_variance(tables, total)
    else:
        at_risk = exposed.sum(axis=1)
        spread = total * _ratio(at_risk - total, at_risk - 1)
        variance = np.diag(spread @ share) - share.T * spread @ share
    # The scores sum to 0, and a group that is never at risk at an event adds nothing.
    informative = np.flatnonzero(np.diag(variance) > 1e-10 * max(total.sum(), 1))[1:]
    if not (df := len(informative)):
        return LogRankTest(np.nan, 0, np.nan, method)
    chi2 = float(
        score[informative]
        @ np.linalg.lstsq(variance[np.ix_(informative, informative)], score[informative])[0]
    )
    if np.isinf(n_clusters):
        return LogRankTest(chi2, df, float(chdtrc(df, chi2)), method)
    # With few clusters a robust score statistic cannot exceed their number. This is Hotelling's test of it.
    ratio = chi2 / max(n_clusters - chi2, 1e-12) * (n_clusters - df) / df
    return LogRankTest(chi2, df, float(fdtrc(df, n_clusters - df, ratio)), method)


def _gray_variance(tables: list[_RiskTable], total: Array) -> Array:
    """Return the variance of the scores under the null hypothesis, by Gray's (1988) equation 2.10."""
    # Those who would be at risk if no event of any cause removed anyone.
    uncensored = np.column_stack([_ratio(table.at_risk, table.alive) for table in tables])
    everyone = uncensored.sum(axis=1)
    rise = _ratio(total, everyone)
    spared, share = 1 - np.cumsum(rise), _ratio(uncensored, everyone[:, None])
    variance = np.zeros((len(tables),) * 2)
    for own, size, table in zip(np.eye(len(tables)), uncensored.T, tables, strict=True):
        now = size[:, None] * (own - share)
        steps = now * _ratio(rise, spared + rise)[:, None]
        to_come = steps.sum(axis=0) - np.cumsum(steps, axis=0)
        left = _ratio(spared, table.survival.at(table.times))[:, None]
        awaited = _ratio(rise, size) * (1 - _ratio(np.maximum(total - 1, 0), everyone * table.alive - 1))
        competing = _ratio(table.competing, size**2) * (
            1 - _ratio(np.maximum(table.competing - 1, 0), table.at_risk - 1)
        )
        for effect, spread in ((now + (1 - left) * to_come, awaited), (left * to_come, competing)):
            variance += effect.T * spread @ effect
    return variance


def _ratio(top: ArrayLike, bottom: Array) -> Array:
    """Return a quotient that is 0 where there is nothing to divide by."""
    return np.divide(top, bottom, out=np.zeros(np.broadcast(top, bottom).shape), where=np.abs(bottom) > 1e-12)
