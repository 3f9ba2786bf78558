"""The curves of several groups: their values, summaries, contrasts, test and figure."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtr

from sksurvjm.base import read_times
from sksurvjm.curves._log_rank import LogRankTest
from sksurvjm.curves._source import CurveSource
from sksurvjm.exceptions import UndefinedWarning, first_few
from sksurvjm.inference import t_quantile
from sksurvjm.numerics import Array, later
from sksurvjm.plotting import RiskCurveDisplay
from sksurvjm.prediction import band

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# A model's step curve is read at each jump up to this many. Beyond that, or if it is smooth, a curve is read
# at the second number of times, and its errors at the third.
_MOST_JUMPS, _POINTS, _PIECES = 1000, 150, 24


class _GroupFigures(NamedTuple):
    """One figure for each group, with their covariance and degrees of freedom."""

    estimate: Array
    covariance: Array
    df: Array


@dataclass(frozen=True, repr=False, eq=False)
class RiskCurves:
    """What :func:`~sksurvjm.observed_curves` and :func:`~sksurvjm.adjusted_curves` return.

    Times are on the study clock, and durations count from the landmark. Where a group has no subjects, or a
    time is past its follow-up, its figures are NaN, with one warning.

    Attributes
    ----------
    groups : list
        The labels of the curves, in order.
    landmark : float
    estimand : {"risk", "count", "state"}
        Whether a curve is the risk of an event, the mean count of a recurrent one, or the probability of
        being in a state. The tables call each of them ``risk``.
    event, variable, unit : str or None
        The names of the event or state, of what defines the groups, and of the unit of time.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_colon(), id="id", event_time="time", event="death",
    ...                       baseline=["rx"])
    >>> sj.observed_curves(X, y, by="rx").contrast(1826).loc["Lev+5FU"].round(2)
                                estimate  lower   upper     p
    measure
    risk difference                -0.11  -0.19   -0.03  0.01
    risk ratio                      0.77   0.64    0.93  0.01
    restricted mean difference    111.44  19.29  203.59  0.02
    """

    _source: CurveSource
    groups: list[Hashable]
    landmark: float
    estimand: Literal["risk", "count", "state"]
    event: str | None
    variable: str | None
    unit: str | None

    def at(self, times: ArrayLike, *, level: float = 0.95) -> pd.DataFrame:
        """Return each curve at some times, with pointwise confidence intervals.

        The interval of a probability is symmetric in ``log(-log(1 - risk))``, and that of a count in its
        logarithm. Before a group's first event, the upper limit is the exact one for no event among those
        at risk.

        Returns
        -------
        pandas.DataFrame
            By ``(group, time)``: ``risk``, ``se``, ``lower``, ``upper`` and ``n_at_risk``. The last is NaN
            for adjusted curves.
        """
        asked = read_times(times, 1)[0]
        tables = [self._table(group, asked, level) for group in range(len(self.groups))]
        self._warn([table["risk"].isna().any() for table in tables])
        return pd.concat(tables, ignore_index=True).set_axis(self._index(self.groups, asked, "time"))

    def median(self, *, level: float = 0.95) -> pd.DataFrame:
        """Return the time from the landmark until each risk reaches a half, with its confidence interval.

        The limits are the times at which the limits of `at` reach a half (Brookmeyer and Crowley). Each is
        NaN if its curve does not get that far. If a step is at exactly a half, the median is its middle.

        Returns
        -------
        pandas.DataFrame
            By group: ``estimate``, ``lower`` and ``upper``.
        """
        if self.estimand != "risk":
            raise ValueError(
                f"A median is the time to a first event, but these are curves of a {self.estimand}."
            )
        rows = []
        for group in range(len(self.groups)):
            knots, steps = self._source.knots(group)
            times = knots if steps else np.union1d(knots, np.linspace(self.landmark, knots[-1], _PIECES**4))
            risk = partial(self._source.values, group)
            reaches, passes = (_first_time(risk, times, 0.5 + margin) for margin in (-1e-9, 1e-9))
            limits = (partial(self._limit, group, level, name) for name in ("upper", "lower"))
            rows.append(
                [(reaches + np.fmin(passes, times[-1])) / 2, *(_first_time(f, times, 0.5) for f in limits)]
            )
        return self._by_group(np.array(rows) - self.landmark, ["estimate", "lower", "upper"])

    def restricted_mean(self, time: float, *, level: float = 0.95) -> pd.DataFrame:
        """Return the mean time free of the event, or in the state, between the landmark and `time`.

        With competing events this is the length of that span less the mean time lost to the event.

        Returns
        -------
        pandas.DataFrame
            By group: ``estimate``, ``se``, ``lower`` and ``upper``.
        """
        if self.estimand == "count":
            raise ValueError("A restricted mean is a time free of an event, but these are mean counts.")
        estimate, covariance, df = self._risks_and_means(time)[1]
        self._warn(np.isnan(estimate))
        se = np.sqrt(np.maximum(np.diag(covariance), 0))
        half = np.outer(t_quantile(level, df) * se, [-1, 1])
        limits = np.clip(estimate[:, None] + half, 0, time - self.landmark)
        return self._by_group(np.column_stack([estimate, se, limits]), ["estimate", "se", "lower", "upper"])

    def contrast(self, time: float, *, level: float = 0.95) -> pd.DataFrame:
        """Compare each group with the first, at one time.

        Returns
        -------
        pandas.DataFrame
            By ``(group, measure)``: ``estimate``, ``lower``, ``upper`` and ``p``. The measures are the
            ``"risk difference"``, the ``"risk ratio"``, whose interval is symmetric in its logarithm, and the
            ``"restricted mean difference"``. Mean counts have the first two.
        """
        if len(self.groups) < 2:
            raise ValueError("A contrast needs two groups or more. Give by=, or several values.")
        (risk, covariance, df), means = self._risks_and_means(time)
        self._warn(np.isnan(risk))
        with np.errstate(divide="ignore", invalid="ignore"):
            log_risk = np.where(risk > 0, np.log(risk), np.nan)
            ratio = _against_first(log_risk, covariance / np.outer(risk, risk), df, level)
            ratio[:, :3] = np.exp(ratio[:, :3])
            ratio[:, 0] = risk[1:] / np.where(risk[0] > 0, risk[0], np.nan)
            measures = {"risk difference": _against_first(risk, covariance, df, level), "risk ratio": ratio}
            if self.estimand != "count":
                measures["restricted mean difference"] = _against_first(*means, level)
        rows = np.stack(list(measures.values()), axis=1).reshape(-1, 4)
        index = self._index(self.groups[1:], list(measures), "measure")
        return pd.DataFrame(rows, index, ["estimate", "lower", "upper", "p"])

    def test(self) -> LogRankTest:
        """Test that observed groups have the same curve: by the log-rank test, or Gray's if events compete.

        With clusters, sampling weights, recurrences or intervals, the variance is a sandwich. Empty groups,
        and the subjects whose group is missing, are left out.

        Returns
        -------
        LogRankTest
            With ``chi2``, ``df``, ``p`` and ``method``.
        """
        found = self._source.test()
        if not found.df:
            warnings.warn(
                "The test is undefined: at no event were two groups at risk.", UndefinedWarning, stacklevel=2
            )
        return found

    def plot(
        self,
        ax: Axes | None = None,
        *,
        until: float | None = None,
        survival: bool = False,
        bands: bool | None = None,
        level: float = 0.95,
        **line_options: Any,
    ) -> RiskCurveDisplay:
        """Draw the curves, with the numbers at risk beneath observed ones.

        Parameters
        ----------
        ax : matplotlib axes, optional
        until : float, optional
            Where the figure ends; by default, with the follow-up.
        survival : bool, default=False
            Draw 1 less the risk, as a Kaplan-Meier figure usually does.
        bands : bool, optional
            Whether to shade the pointwise intervals; by default, for up to three groups.
        level : float, default=0.95
        **line_options
            For matplotlib's ``plot``.
        """
        if survival and self.estimand != "risk":
            raise ValueError(
                f"survival=True is for the risk of an event, not for curves of a {self.estimand}."
            )
        bands, lines, steps = len(self.groups) <= 3 if bands is None else bands, {}, True
        for group, label in enumerate(self.groups):
            knots, steps = self._source.knots(group)
            times = self._edges(group, knots[-1] if until is None else min(self._ahead(until), knots[-1]))
            risk = self._source.values(group, times)
            lines[label] = line = pd.DataFrame({"risk": risk}, times)
            if bands and (risk > 0).any():
                # The variance over the risk changes slowly, so between many steps it is interpolated.
                read = _thinned(np.flatnonzero(risk > 0), _PIECES if self._source.predicted else _POINTS)
                covariance, df = self._source.covariance([group], times[read], None)
                ratio = np.interp(times, times[read], covariance[:, 0, 0] / risk[read])
                se = np.sqrt(np.maximum(ratio * risk, 0))
                line["lower"], line["upper"] = self._limits(risk, se, df[0], level)
        self._warn([line["risk"].isna().all() for line in lines.values()])

        def at_risk(times: Array) -> pd.DataFrame:
            return self._by_group([self._source.at_risk(g, times) for g in range(len(self.groups))], times)

        name = {"risk": "Risk", "count": "Mean number", "state": "Probability"}[self.estimand]
        name = f"{name} of {self.event or 'the event'}"
        if survival:
            lines = {
                label: 1 - line.rename(columns={"lower": "upper", "upper": "lower"})
                for label, line in lines.items()
            }
            name = f"Probability of no {self.event or 'event'}"
        labels = f"Time ({self.unit})" if self.unit else "Time", name, self.variable
        return RiskCurveDisplay(lines, at_risk, *labels, steps=steps).plot(ax, **line_options)

    def __repr__(self) -> str:
        return (
            f"RiskCurves of {self.event or 'the event'} from time {self.landmark:.12g}, for the groups "
            f"{first_few(self.groups, 10)}"
        )

    def _table(self, group: int, asked: Array, level: float) -> pd.DataFrame:
        times = np.maximum(asked, self.landmark)
        risk, at_risk = self._source.values(group, times), self._source.at_risk(group, times)
        se, df, known = np.full(len(times), np.nan), np.full(1, np.inf), ~np.isnan(risk)
        if known.any():
            covariance, df = self._source.covariance([group], times[known], None)
            se[known] = np.sqrt(np.maximum(covariance[:, 0, 0], 0))
        lower, upper = self._limits(risk, se, df[0], level)
        with np.errstate(divide="ignore"):
            rate = -np.log((1 - level) / 2) / at_risk
        unseen = (risk == 0) & later(times, self.landmark)
        upper = np.where(unseen, rate if self.estimand == "count" else -np.expm1(-rate), upper)
        return pd.DataFrame({"risk": risk, "se": se, "lower": lower, "upper": upper, "n_at_risk": at_risk})

    def _limits(self, risk: Array, se: Array, df: float, level: float) -> tuple[Array, Array]:
        if self.estimand == "count":
            with np.errstate(invalid="ignore"):
                factor = np.exp(t_quantile(level, df) * se / np.where(risk > 0, risk, 1))
            return risk / factor, risk * factor
        found = band(risk, se, False, level, df)
        # A curve that has reached 1 has no spread to give a lower limit.
        return np.where(risk >= 1, np.nan, found["lower"]), np.where(np.isnan(se), np.nan, found["upper"])

    def _limit(self, group: int, level: float, name: str, times: Array) -> Array:
        table = self._table(group, times, level)
        return table[name].where(table["risk"] > 0).to_numpy()

    def _ahead(self, time: float) -> float:
        if np.ndim(time) or not later(asked := read_times(time, 1)[0, 0], self.landmark):
            raise ValueError(f"Give one time after the landmark, {self.landmark:.12g}; got {time!r}.")
        return float(asked)

    def _edges(self, group: int, end: float) -> Array:
        """Return times from the landmark to `end`, between which a curve is level or nearly straight."""
        knots, steps = self._source.knots(group)
        knots = knots[later(end, knots)]
        if self._source.predicted and len(knots) > _MOST_JUMPS:
            knots, steps = knots[:0], False
        fine = np.linspace(0, 1, 2 if steps else _POINTS) ** 2
        return np.union1d(knots, np.append(self.landmark + (end - self.landmark) * fine[:-1], end))

    def _risks_and_means(self, time: float) -> tuple[_GroupFigures, _GroupFigures]:
        """Return the groups' risks at a time, and their restricted means up to it by the midpoint rule."""
        end, size = self._ahead(time), len(self.groups)
        edges = [self._edges(group, end) for group in range(size)]
        curves = [self._source.values(g, np.append((e[1:] + e[:-1]) / 2, end)) for g, e in enumerate(edges)]
        risk = np.array([curve[-1] for curve in curves])
        area = np.array([curve @ np.diff(e, append=end) for curve, e in zip(curves, edges, strict=True)])

        shared = np.unique(np.concatenate(edges))
        if self._source.predicted and len(shared) > _PIECES:
            shared = np.linspace(self.landmark, end, _PIECES + 1)
        times = np.append((shared[1:] + shared[:-1]) / 2, end)
        weights = np.column_stack([np.arange(len(times)) == len(times) - 1, np.diff(shared, append=end)])
        covariance, df = np.full((2, size, size), np.nan), np.full(size, np.inf)
        if len(known := np.flatnonzero(~np.isnan(risk))):
            covariance[:, known[:, None], known], df[known] = self._source.covariance(
                known.tolist(), times, weights
            )
        mean = area if self.estimand == "state" else end - self.landmark - area
        return _GroupFigures(risk, covariance[0], df), _GroupFigures(mean, covariance[1], df)

    def _by_group(self, rows: Any, columns: Any) -> pd.DataFrame:
        return pd.DataFrame(rows, pd.Index(self.groups, name="group", tupleize_cols=False), columns)

    def _index(self, groups: list[Hashable], inner: Sequence[Any] | Array, name: str) -> pd.MultiIndex:
        # Levels in the order given, so that the table can be sliced without being sorted.
        codes, levels = pd.factorize(np.asarray(inner))
        both = [np.repeat(np.arange(len(groups)), len(codes)), np.tile(codes, len(groups))]
        return pd.MultiIndex([pd.Index(groups, tupleize_cols=False), levels], both, names=["group", name])

    def _warn(self, undefined: Sequence[Any] | np.ndarray) -> None:
        if labels := [label for label, lacks in zip(self.groups, undefined, strict=True) if lacks]:
            warnings.warn(
                f"The curves of {first_few(labels, 8)} are NaN where the data do not reach: nobody in the "
                "group is at risk after the landmark, or the time is past its follow-up.",
                UndefinedWarning,
                stacklevel=3,
            )


def _against_first(estimate: Array, covariance: Array, df: Array, level: float) -> Array:
    """Return each later estimate less the first, with its limits and its p-value."""
    gap, df = estimate[1:] - estimate[0], np.minimum(df[1:], df[0])
    variance = np.diag(covariance)[1:] + covariance[0, 0] - 2 * covariance[0, 1:]
    se = np.sqrt(np.where(variance > 0, variance, np.nan))
    half = t_quantile(level, df) * se
    return np.column_stack([gap, gap - half, gap + half, 2 * stdtr(df, -np.abs(gap) / se)])


def _thinned(values: np.ndarray, most: int) -> np.ndarray:
    """Return at most this many of some values, evenly by rank, with the first and the last."""
    return values[np.linspace(0, len(values) - 1, min(most, len(values))).round().astype(np.intp)]


def _first_time(curve: Callable[[Array], Array], times: Array, height: float) -> float:
    """Return the first of some times at which a rising curve reaches a height, or NaN, from few readings."""
    while len(times):
        read = _thinned(times, _PIECES + 1)
        values = curve(read)
        if not (reached := values >= height).any():
            # A curve may end, or lose its limit, between two readings.
            known = np.flatnonzero(~np.isnan(values))
            if len(read) == len(times) or not len(known) or known[-1] == len(read) - 1:
                break
            times = times[(times > read[known[-1]]) & (times < read[known[-1] + 1])]
            continue
        place = int(np.argmax(reached))
        if len(read) == len(times) or not place:
            return float(read[place])
        times = times[(times > read[place - 1]) & (times <= read[place])]
    return np.nan
