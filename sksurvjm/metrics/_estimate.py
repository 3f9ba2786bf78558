"""One metric with its sampling uncertainty, and means and differences of such."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit, stdtr, stdtrit

from sksurvjm.inference import normal_quantile
from sksurvjm.numerics import Array

Scale = Literal["linear", "logit", "log", "log_complement"]

# With fewer cases or controls than this, a normal interval alone is not to be trusted.
SPARSE_BELOW = 10
# The allowance for that fades out by this many, so that one more case changes an interval little.
_AMPLE = 15
# A standard error this small, against the estimate, is the rounding of 0.
_NO_SPREAD = 1e-10


class Counts(NamedTuple):
    """The subjects at risk at a landmark, and those among them known to be cases or controls."""

    n_at_risk: int
    n_cases: int
    n_controls: int


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class MetricResult:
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
class Estimate(MetricResult):
    """The value of one metric, with its standard error and confidence interval.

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

    Examples
    --------
    >>> import sksurvjm as sj
    >>> import pandas as pd
    >>> y = pd.DataFrame({"time": [1, 2, 2.5, 4, 5, 6], "event": [1, 1, 0, 1, 0, 0]})
    >>> risk = [0.9, 0.4, 0.3, 0.5, 0.2, 0.1]
    >>> brier = sj.dynamic_brier(y, risk, landmark=0, horizon=3)
    >>> round(brier.estimate, 3), round(brier.se, 3), brier.n_cases, brier.sparse
    (0.128, 0.066, 2, True)
    """

    metric: str
    estimate: float
    # One term per independent unit, a subject or a cluster; their squares sum to the estimate's variance.
    influence: Array = field(default_factory=lambda: np.full(1, np.nan))
    n_units: float = 0
    scale: Scale = "linear"
    bounds: tuple[float, float] = (-np.inf, np.inf)
    # The metric sets cases against controls, so the fewer of the two limit what the sample can show.
    contrasts: bool = False
    # A lack of spread comes from how the estimate is made, as when two models rank alike, not from the data.
    exact: bool = False
    # For a distance: sorted draws of the most that sampling error can have added to it.
    noise: Array | None = None
    # For a difference of distances: how far noise can have moved it up, and down.
    slack: tuple[float, float] = (0.0, 0.0)

    @property
    def se(self) -> float:
        """The standard error."""
        if self.n_units < 2:
            return np.nan
        return float(np.sqrt(self.influence @ self.influence * self.n_units / (self.n_units - 1)))

    @property
    def _flat(self) -> bool:
        """Whether the standard error is 0 but for rounding."""
        return self.se <= _NO_SPREAD * max(abs(self.estimate), 1e-3)

    @property
    def _thinness(self) -> float:
        """From 0 to 1, how much the interval must allow for kinds of subject that the sample missed."""
        if self._flat and not self.exact:
            return 1.0
        fewest = min(self.counts.n_cases, self.counts.n_controls)
        return float(np.interp(fewest, [SPARSE_BELOW - 1, _AMPLE], [1, 0]))

    @property
    def _support(self) -> float:
        """The number of subjects that the estimate rests on."""
        seen = self.counts.n_cases, self.counts.n_controls
        return max(min(seen) if self.contrasts else sum(seen), 1)

    @property
    def _room(self) -> Array:
        """The signed distances to the metric's bounds, or one unit where it has none."""
        return np.where(np.isinf(self.bounds), [-1.0, 1.0], np.subtract(self.bounds, self.estimate))

    @property
    def _inflation(self) -> float:
        """The upward bias that sampling noise may give the ICI; true and random errors add in squares."""
        if self.noise is None:
            return 0.0
        return self.estimate - np.sqrt(max(self.estimate**2 - np.quantile(self.noise, 0.95) ** 2, 0))

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """Return a confidence interval that stays within the values the metric can take.

        With few cases or controls, or no spread at all, it also allows for the share of subjects that a
        sample of this size can have missed altogether, and takes those at their worst and their best.
        """
        normal_quantile(level)  # refuses a level outside (0, 1)
        value = self.estimate
        lower, upper = self._wald(level)
        if self.noise is not None:
            lower = np.minimum(lower, value - np.quantile(self.noise, (1 + level) / 2))
        missed = 1 - ((1 - level) / 2) ** (1 / self._support)
        worst, best = value + self._thinness * missed * self._room
        lower, upper = np.minimum(lower, worst), np.maximum(upper, best)
        if self.scale == "logit":  # no sample shows more than a perfect one of its size would
            lower, upper = np.minimum(lower, 1 - missed), np.maximum(upper, missed)
        return float(np.clip(lower, *self.bounds)), float(np.clip(upper, *self.bounds))

    def _wald(self, level: float) -> Array:
        # Student's t matters when the units are a handful of clusters.
        half = np.array([-1.0, 1.0]) * stdtrit(self.n_units - 1, (1 + level) / 2) * self.se
        value = self.estimate
        if self._flat:
            return np.full(2, value)
        half += [-self.slack[0], self.slack[1]]
        if self.scale == "logit" and 0 < value < 1:
            return expit(logit(value) + half / (value * (1 - value)))
        if self.scale == "log" and value > 0:
            return value * np.exp(np.minimum(half / value, 50))
        if self.scale == "log_complement" and value < 1:
            return 1 - (1 - value) * np.exp(np.minimum(-half / (1 - value), 50))
        return value + half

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


def mean_of(
    estimates: Sequence[Estimate], counts: Counts | None = None, weights: Sequence[float] | None = None
) -> Estimate:
    """Average estimates from one study, allowing for the correlation between them.

    `counts` are of the distinct subjects behind them all; by default, the most behind any one.
    """
    shares = np.ones(len(estimates)) if weights is None else np.array(weights)
    parts = list(zip(shares / shares.sum(), estimates, strict=True))
    noises = [share * e.noise for share, e in parts if e.noise is not None]
    return replace(
        estimates[0],
        noise=np.sum(noises, axis=0) if noises else None,
        estimate=float(np.average([e.estimate for e in estimates], weights=shares)),
        influence=sum((share * e.influence for share, e in parts), np.zeros(1)),
        n_units=max(e.n_units for e in estimates),
        counts=counts or Counts(*map(max, zip(*(e.counts for e in estimates), strict=True))),
    )


def _difference(first: Estimate, second: Estimate) -> Estimate:
    """Return ``first - second``, both estimated on the same subjects."""
    span = first.bounds[1] - first.bounds[0]
    return replace(
        first,
        estimate=first.estimate - second.estimate,
        influence=first.influence - second.influence,
        scale="linear",
        bounds=(-span, span),
        exact=not (first._flat or second._flat),
        noise=None,
        slack=(first._inflation, second._inflation),
    )


def paired_difference(first: Estimate, second: Estimate) -> dict[str, float]:
    """Return the figures of ``first - second``, and the level at which its interval reaches 0, as ``p``."""
    gap = _difference(first, second)
    size = abs(gap.estimate)
    beyond_noise = size - gap.slack[int(gap.estimate < 0)]
    with np.errstate(divide="ignore", invalid="ignore"):
        p = 2 * stdtr(gap.n_units - 1, 0.0 if beyond_noise < 1e-13 else -np.divide(beyond_noise, gap.se))
    if room := gap._thinness * abs(gap._room[int(gap.estimate < 0)]):
        p = np.maximum(p, np.minimum(2 * max(1 - size / room, 0) ** gap._support, 1))
    return gap.figures() | {"p": float(p)}


def group_difference(first: Estimate, second: Estimate, *, same_units: bool) -> dict[str, float]:
    """Return the figures of ``first - second``, estimated on different subjects, as `paired_difference` does.

    With `same_units`, both have an influence for every unit of the study, and may share clusters.
    """
    if first.undefined or second.undefined or np.isnan([first.se, second.se]).any():
        gap = {"estimate": first.estimate - second.estimate}
        return gap | dict.fromkeys(("se", "lower", "upper", "p"), np.nan)
    # The smaller group sets the degrees of freedom, and each group keeps its own standard error.
    n = min(first.n_units, second.n_units)
    ours, theirs = (e.influence * np.sqrt(e.n_units / (e.n_units - 1) * (n - 1) / n) for e in (first, second))
    if not same_units:
        ours, theirs = np.pad(ours, (0, len(theirs))), np.pad(theirs, (len(ours), 0))
    thinner = min(first, second, key=lambda e: (-e._thinness, e._support)).counts
    return paired_difference(
        replace(first, influence=ours, n_units=n, counts=thinner),
        replace(second, influence=theirs, n_units=n),
    )
