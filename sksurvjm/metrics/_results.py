"""What the metrics return: estimates with intervals, curves, and either of them by subgroup."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit, logit, stdtr, stdtrit

from sksurvjm.inference import normal_quantile

# With fewer cases or controls than this, a normal interval is not to be trusted.
SPARSE_BELOW = 10


class Counts(NamedTuple):
    """The subjects at risk at a landmark, and those among them known to be cases or controls."""

    n_at_risk: int
    n_cases: int
    n_controls: int


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Result:
    """What every result has: its counts, and the reason if it is undefined."""

    counts: Counts
    undefined: str | None = None

    @property
    def n_at_risk(self) -> int:
        """The number of subjects at risk at the landmark."""
        return self.counts.n_at_risk

    @property
    def n_cases(self) -> int:
        """The number of them seen to have the event within the horizon."""
        return self.counts.n_cases

    @property
    def sparse(self) -> bool:
        """Whether there are fewer than ten cases or ten controls."""
        return min(self.counts.n_cases, self.counts.n_controls) < SPARSE_BELOW

    def _estimates(self) -> Sequence[Estimate]:
        raise NotImplementedError

    def summary(self) -> pd.DataFrame:
        """Return one row per metric: the estimate, its standard error, a 95% interval and the counts."""
        rows = {e.metric: e.figures() | e.counts._asdict() | {"sparse": e.sparse} for e in self._estimates()}
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("metric")

    def __repr__(self) -> str:
        return self.summary().to_string(float_format="{:.4g}".format)

    def _repr_html_(self) -> str:
        return self.summary().to_html(float_format="{:.4g}".format)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Estimate(Result):
    """One metric with its sampling uncertainty.

    Attributes
    ----------
    metric : str
    estimate, se : float
    lower, upper : float
        The 95% interval; see `interval` for other levels.
    n_at_risk, n_cases : int
    sparse : bool
        Whether there are fewer than ten cases or ten controls.
    undefined : str or None
        Why the estimate is NaN, if it is.
    """

    metric: str
    estimate: float
    # One term per independent unit, a subject or a cluster; the terms sum to the estimate's error.
    influence: NDArray[np.float64] = field(default_factory=lambda: np.full(1, np.nan))
    n_units: int = 0
    scale: str = "linear"
    # For a distance: sorted draws of the most that sampling error can have added to it.
    noise: NDArray[np.float64] | None = None

    @property
    def se(self) -> float:
        """The standard error."""
        if self.n_units < 2:
            return np.nan
        return float(np.sqrt(self.influence @ self.influence * self.n_units / (self.n_units - 1)))

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """Return a confidence interval that stays within the values the metric can take."""
        normal_quantile(level)  # refuses a level outside (0, 1)
        value = self.estimate
        # Student's t matters when the units are a handful of clusters.
        half = np.array([-1.0, 1.0]) * stdtrit(self.n_units - 1, (1 + level) / 2) * self.se
        if self.scale == "logit" and 0 < value < 1:
            limits = expit(logit(value) + half / (value * (1 - value)))
        elif self.scale == "log" and value > 0:
            limits = value * np.exp(np.minimum(half / value, 700))
        else:
            limits = value + half
        if self.noise is not None:
            limits[0] = np.clip(limits[0], 0, max(value - np.quantile(self.noise, (1 + level) / 2), 0))
        return float(limits[0]), float(limits[1])

    @property
    def lower(self) -> float:
        """The lower limit of the 95% interval."""
        return self.interval()[0]

    @property
    def upper(self) -> float:
        """The upper limit of the 95% interval."""
        return self.interval()[1]

    def figures(self) -> dict[str, float]:
        """Return the estimate, the standard error and the 95% interval by name."""
        lower, upper = self.interval()
        return {"estimate": self.estimate, "se": self.se, "lower": lower, "upper": upper}

    def __float__(self) -> float:
        return self.estimate

    def _estimates(self) -> Sequence[Estimate]:
        return [self]


def mean_of(estimates: Sequence[Estimate]) -> Estimate:
    """Average estimates that share their units, allowing for the correlation between them."""
    noises = [e.noise for e in estimates if e.noise is not None]
    return replace(
        estimates[0],
        noise=np.mean(noises, axis=0) if noises else None,
        estimate=sum(e.estimate for e in estimates) / len(estimates),
        influence=np.mean(np.broadcast_arrays(*(e.influence for e in estimates)), axis=0),
        n_units=max(e.n_units for e in estimates),
    )


def paired_difference(first: Estimate, second: Estimate) -> dict[str, float]:
    """Return the figures of ``first - second``, estimated on the same units, with a two-sided p-value."""
    gap = replace(
        first,
        estimate=first.estimate - second.estimate,
        influence=first.influence - second.influence,
        scale="linear",
        noise=None,
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        t = 0.0 if gap.estimate == 0 else np.abs(np.divide(gap.estimate, gap.se))
    return gap.figures() | {"p": float(2 * stdtr(gap.n_units - 1, -t))}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class RocCurve(Result):
    """The ROC curve of a risk at a landmark.

    Attributes
    ----------
    table : DataFrame
        ``threshold``, and the shares of controls (``fpr``) and cases (``tpr``) with at least that risk.
    auc : Estimate
    """

    table: pd.DataFrame
    auc: Estimate

    def _estimates(self) -> Sequence[Estimate]:
        return [self.auc]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DecisionCurve(Result):
    """Net benefit over a range of risk thresholds.

    Attributes
    ----------
    table : DataFrame
        Indexed by threshold: ``net_benefit``, ``se``, ``lower``, ``upper``, and ``treat_all``, the net
        benefit of acting on everyone.
    """

    table: pd.DataFrame

    def summary(self) -> pd.DataFrame:
        """Return the table with the counts."""
        return self.table.assign(**self.counts._asdict(), sparse=self.sparse)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Calibration(Result):
    """How the observed risk compares with the predicted one.

    Attributes
    ----------
    table : DataFrame
        One row per group of similar predictions: ``n_at_risk``, ``n_cases``, the mean ``predicted`` risk,
        and the ``observed`` risk with its 95% interval, ``lower`` and ``upper``.
    curve : DataFrame
        The smooth curve: ``predicted``, ``observed``, ``lower`` and ``upper``.
    observed_over_expected : Estimate
        Below 1 if the risks are too high on average.
    slope : Estimate
        Of the outcome's log odds on the predicted log odds; below 1 if the risks are too extreme.
    ici : Estimate
        The integrated calibration index: the mean distance between a prediction and the smooth curve.
    """

    table: pd.DataFrame
    curve: pd.DataFrame
    observed_over_expected: Estimate
    slope: Estimate
    ici: Estimate

    def _estimates(self) -> Sequence[Estimate]:
        return [self.observed_over_expected, self.slope, self.ici]


class Subgroups(dict[Hashable, Any]):
    """A result for each subgroup, by the subgroup's label."""

    def summary(self) -> pd.DataFrame:
        """Return the subgroups' summaries in one table; ``sparse`` flags those too small to judge."""
        tables = [result.summary() for result in self.values()]
        return pd.concat(tables, keys=pd.Index(list(self), tupleize_cols=False), names=["group"])

    __repr__ = Result.__repr__
    _repr_html_ = Result._repr_html_
