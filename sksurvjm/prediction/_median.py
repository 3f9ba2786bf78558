"""The median time to an event: where a survival curve first falls to a half."""

import warnings
from collections.abc import Iterable

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from sksurvjm.base import Landmark, Path, WhichFrailty
from sksurvjm.cohort import Cohort, by_partition, later
from sksurvjm.exceptions import UndefinedWarning, first_few
from sksurvjm.hazard import Cause
from sksurvjm.numerics import Array, Flags
from sksurvjm.partitions import is_partitioned
from sksurvjm.prediction._batches import queries_by_jumps, undefined_warnings
from sksurvjm.prediction._intervals import survival_band
from sksurvjm.prediction._query import Query

# Each round of the search reads a curve at these shares of the bracket, and at these distances from where a
# straight line puts the crossing. Every reading of a band costs a standard error, so rounds must be few.
_SHARES, _NEAR = np.array([0.25, 0.5, 0.75]), np.array([-0.15, -0.03, -3e-3, -5e-5, 5e-5, 3e-3, 0.03, 0.15])
_N_PROBES = len(_SHARES) + len(_NEAR)
# While there is no bracket, it is read at these multiples of the last time, or of the estimated median.
_OUTWARDS = 2 ** np.linspace(0.5, 7, _N_PROBES)
_AROUND = np.array([0.25, 0.5, 0.7, 0.82, 0.92, 1, 1.09, 1.22, 1.45, 2, 4])
# Tens of thousands of years, on a clock in seconds: a curve that is above a half here stays there.
_FARTHEST = 1e12
# Across a bracket of this relative width, a straight line is right to about ten digits.
_NARROW = 1e-5


def predict_median(
    model: BaseEstimator,
    X: Cohort,
    *,
    landmark: Landmark,
    cause: Cause | None = None,
    path: Path | None = None,
    frailty: WhichFrailty = "marginal",
    plug_in: bool = False,
) -> pd.Series:
    """Predict the median time from the landmark to the final event, or to the event that `cause` names.

    This is the first time at which the curve of :func:`predict_survival`, whose parameters these are, is a
    half or less. With a `cause`, it is when that event's cumulative incidence reaches a half. On a
    step curve it is one of the jumps, exactly. A smooth baseline is followed past the end
    of the training data, as it is there.

    Returns
    -------
    pandas.Series
        By id: the time left, counted from the landmark. NaN where the curve ends, or levels off, above a
        half.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_colon(), id="id", event_time="time", event="death",
    ...                       baseline=["node4"], events={"recurrence": ("recurrence_time", "recurrence")})
    >>> model = sj.FrailtyPHRegressor().fit(X, y)
    >>> sj.predict_median(model, X.loc[[4]], landmark=0).tolist()
    [963.0]
    >>> sj.predict_median(model, X.loc[[4]], landmark=0, cause=["recurrence", "death"]).tolist()
    [499.0]
    """
    if is_partitioned(X):
        return by_partition(predict_median, locals(), "landmark")
    queries = queries_by_jumps(model, X, landmark, 2 * _N_PROBES, path, frailty, plug_in)
    return _medians(queries, cause, None)["estimate"].rename("median")


def predict_median_interval(
    model: BaseEstimator,
    X: Cohort,
    *,
    landmark: Landmark,
    cause: Cause | None = None,
    level: float = 0.95,
    path: Path | None = None,
    frailty: WhichFrailty = "marginal",
    plug_in: bool = False,
) -> pd.DataFrame:
    """Predict the median time left, with Brookmeyer and Crowley's confidence interval.

    The limits are the times at which the band of :func:`predict_survival_interval` falls to a half.

    Returns
    -------
    pandas.DataFrame
        By id, with the columns ``estimate``, ``lower`` and ``upper``. Each is NaN if its curve does not get
        to a half, so a lower limit may stand alone.

    References
    ----------
    Brookmeyer, R. and Crowley, J. (1982). A confidence interval for the median survival time. Biometrics 38,
    29-41.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_pbc(), id="id", visit_time="year", event_time="years",
    ...                       event="death", baseline=["age"], varying=["log_bili"])
    >>> model = sj.FrailtyPHRegressor().fit(X, y)
    >>> sj.predict_median_interval(model, X.loc[[4]], landmark=3).round(1)
        estimate  lower  upper
    id
    4        7.3    6.0   10.9
    """
    if is_partitioned(X):
        return by_partition(predict_median_interval, locals(), "landmark")
    return _medians(queries_by_jumps(model, X, landmark, 2 * _N_PROBES, path, frailty, plug_in), cause, level)


def _medians(queries: Iterable[Query], cause: Cause | None, level: float | None) -> pd.DataFrame:
    tables = []
    # The search looks past the end of a curve on purpose.
    with undefined_warnings(limit=0):
        for query in queries:
            tables.append(_table(query, cause, level))
    table = pd.concat(tables)
    if (absent := table.pop("absent").to_numpy()).any():
        warnings.warn(
            f"The model has no curve after the landmark of subjects {first_few(table.index[absent])}, so "
            "their medians are NaN. It does not cover that landmark, or they are past the event.",
            UndefinedWarning,
            stacklevel=3,
        )
    return table


def _table(query: Query, cause: Cause | None, level: float | None) -> pd.DataFrame:
    start = query.landmark[:, None]
    jumps = query.jump_times() - start
    # Reading a curve just before a jump too tells at once whether it crosses at the jump.
    jumps = np.sort(np.hstack([jumps, jumps * (1 - _NARROW / 2), np.full(start.shape, np.inf)]), axis=1)
    median = _Bracket(jumps, query.landmark)
    while (probes := median.probes()).any():
        median.narrow(probes, query.survival(start + probes, cause))
    table = {"estimate": median.crossing(), "absent": median.has_no_curve()}
    if level is not None:
        edges = {name: _Bracket(jumps, query.landmark) for name in ("lower", "upper")}
        probes = np.where(median.low < _FARTHEST, median.low, 0)[:, None] * _AROUND
        while True:
            band = survival_band(query, start + probes, cause, level)
            for name, edge in edges.items():
                edge.narrow(probes, band[name])
            if not (probes := np.sort(np.hstack([edge.probes() for edge in edges.values()]))).any():
                break
            probes = probes[:, probes.any(axis=0)]
        table |= {name: edge.crossing() for name, edge in edges.items()}
    return pd.DataFrame(table, query.ids)


class _Bracket:
    """Each subject's times ``(low, high]`` since the landmark in which a curve falls to a half, or ends.

    It closes in on the curve's `jumps` first, so that the time of a step is found exactly.
    """

    def __init__(self, jumps: Array, landmark: Array) -> None:
        self.jumps, self.landmark, n = jumps, landmark, len(landmark)
        self.low, self.high, self.above, self.below = (
            np.zeros(n),
            np.full(n, np.inf),
            np.ones(n),
            np.full(n, np.nan),
        )
        self.flat = np.zeros(n, dtype=bool)

    def probes(self) -> Array:
        """Return the times at which to read each curve next, in order; 0 where the search is over."""
        low, high = self.low[:, None], self.high[:, None]
        first = (self.jumps <= low).sum(axis=1, keepdims=True)
        count = (self.jumps < high).sum(axis=1, keepdims=True) - first
        known, guess = ~np.isnan(self.below)[:, None], self._share()[:, None]
        # Among jumps, the probes are at least one apart.
        apart = np.maximum(
            np.abs(_NEAR),
            (np.abs(np.arange(len(_NEAR)) - 3.5) - 0.5 + 1e-3) / np.maximum(count, 1) * (count > 0),
        )
        near = np.hstack([np.clip(guess + np.sign(_NEAR) * apart, 1e-9, 1 - 1e-9), _SHARES + 0 * low])
        shares = np.where(known, np.sort(near, axis=1), np.arange(1, _N_PROBES + 1) / (_N_PROBES + 1))
        among = np.take_along_axis(self.jumps, first + (count * shares).astype(np.intp), axis=1)
        outwards = np.where(low > 0, low, 1 / _OUTWARDS[-1]) * _OUTWARDS
        between = np.where(np.isinf(high), outwards, low + (high - low) * shares)
        wide = (high - low > _NARROW * low) & later(
            self.landmark[:, None] + high, self.landmark[:, None] + low
        )
        # A step curve that has passed its last jump will not cross, wherever exactly it ends.
        wide &= (low < _FARTHEST) & ~(self.flat[:, None] & ~known & np.isfinite(high))
        return np.where(count > 0, among, np.where(wide, between, 0))

    def narrow(self, probes: Array, values: Array) -> None:
        """Move the ends to the nearest of some readings of the curves."""
        rows, inside = np.arange(len(probes)), (probes > self.low[:, None]) & (probes < self.high[:, None])
        fallen = np.where(inside & ~(values > 0.5), probes, np.inf)
        place = fallen.argmin(axis=1)
        moved = fallen[rows, place] < self.high
        self.high = np.where(moved, probes[rows, place], self.high)
        self.below = np.where(moved, values[rows, place], self.below)
        standing = np.where(inside & (probes < self.high[:, None]), probes, 0)
        place = standing.argmax(axis=1)
        moved = standing[rows, place] > 0
        self.flat = np.where(moved, (values[rows, place] == self.above) & (self.above < 1), self.flat)
        self.low = np.where(moved, probes[rows, place], self.low)
        self.above = np.where(moved, values[rows, place], self.above)

    def crossing(self) -> Array:
        """Return where each curve falls to a half; NaN if it ends or levels off first."""
        high = np.where(np.isnan(self.below), np.nan, self.high)
        steep = (self.above - self.below) * high > 100 * (high - self.low)
        at_jump = steep | (self.jumps == high[:, None]).any(axis=1)
        return np.where(at_jump, high, self.low + self._share() * (high - self.low))

    def has_no_curve(self) -> Flags:
        """Return whose curve is undefined from the landmark on."""
        return np.isfinite(self.high) & np.isnan(self.below) & ~later(self.landmark + self.low, self.landmark)

    def _share(self) -> Array:
        """Return how far through the bracket a straight line between its ends gets to a half."""
        return (self.above - 0.5) / (self.above - np.nan_to_num(self.below))
