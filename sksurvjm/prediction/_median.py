"""The median time to an event: where a survival curve first falls to a half."""

import warnings
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from sksurvjm.base import Landmark, Path, WhichFrailty
from sksurvjm.cohort import Cohort, later
from sksurvjm.exceptions import UndefinedWarning, first_few
from sksurvjm.hazard import Cause
from sksurvjm.numerics import Array, Flags
from sksurvjm.prediction._batches import queries_by_jumps, undefined_warnings
from sksurvjm.prediction._intervals import survival_band
from sksurvjm.prediction._query import Query

# The times read on a curve in each round of the search, as shares of the bracket, and while there is none.
_SHARES = np.arange(1, 8) / 8
_OUTWARDS = 2.0 ** np.arange(1, 8)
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
    """
    queries = queries_by_jumps(model, X, landmark, len(_SHARES), path, frailty, plug_in)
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
    """
    return _medians(queries_by_jumps(model, X, landmark, len(_SHARES), path, frailty, plug_in), cause, level)


def _medians(queries: Iterable[Query], cause: Cause | None, level: float | None) -> pd.DataFrame:
    tables = []
    # The search looks past the end of a curve on purpose.
    with undefined_warnings(limit=0):
        for query in queries:
            curves = _curves(query, cause, level)
            jumps = np.sort(query.jump_times() - query.landmark[:, None], axis=1)
            found = {name: _crossing(curve, jumps, query.landmark) for name, curve in curves.items()}
            columns = {name: time for name, (time, _) in found.items()}
            tables.append(pd.DataFrame(columns | {"absent": found["estimate"][1]}, query.ids))
    table = pd.concat(tables)
    if (absent := table.pop("absent").to_numpy()).any():
        warnings.warn(
            f"The model has no curve after the landmark of subjects {first_few(table.index[absent])}, so "
            "their medians are NaN. It does not cover that landmark, or they are past the event.",
            UndefinedWarning,
            stacklevel=3,
        )
    return table


def _curves(query: Query, cause: Cause | None, level: float | None) -> dict[str, Callable[[Array], Array]]:
    """Return survival and the edges of its band, as functions of the time since the landmark."""
    start = query.landmark[:, None]
    curves = {"estimate": lambda left: query.survival(start + left, cause)}
    if level is None:
        return curves

    def edge(name: str) -> Callable[[Array], Array]:
        return lambda left: survival_band(query, start + left, cause, level)[name]

    return curves | {"lower": edge("lower"), "upper": edge("upper")}


def _crossing(curve: Callable[[Array], Array], jumps: Array, landmark: Array) -> tuple[Array, Flags]:
    """Return where each subject's curve first falls to a half, and whether they have no curve at all.

    The bracket ``(low, high]`` holds the crossing or the curve's end. It closes in on the `jumps` first, so
    that a step's time is found exactly.
    """
    n = len(landmark)
    low, high, rows = np.zeros(n), np.full(n, np.inf), np.arange(n)
    jumps = np.pad(jumps, ((0, 0), (0, 1)), constant_values=np.inf)
    while True:
        first = (jumps <= low[:, None]).sum(axis=1)
        count = (jumps < high[:, None]).sum(axis=1) - first
        wide = (high - low > _NARROW * low) & later(landmark + high, landmark + low) & (low < _FARTHEST)
        if not (active := wide | (count > 0)).any():
            break
        among = np.take_along_axis(jumps, first[:, None] + (count[:, None] * _SHARES).astype(np.intp), axis=1)
        even = np.where(
            np.isinf(high)[:, None],
            np.where(low > 0, low, 1 / _OUTWARDS[-1])[:, None] * _OUTWARDS,
            low[:, None] + (high - low)[:, None] * _SHARES,
        )
        probes = np.where(count[:, None] > 0, among, even) * active[:, None]
        passed = np.logical_and.accumulate(curve(probes) > 0.5, axis=1).sum(axis=1)
        edges = np.column_stack([low, probes, high])
        low, high = (
            np.where(active, edges[rows, passed], low),
            np.where(active, edges[rows, passed + 1], high),
        )

    reached = np.isfinite(high)
    low, high = low * reached, np.where(reached, high, 0)
    before, middle, after = curve(np.column_stack([low, (low + high) / 2, high])).T
    # A step is flat up to its jump, so its line never gets to a half inside the bracket.
    share = np.divide(before - 0.5, 2 * (before - middle), out=np.ones(n), where=before > middle)
    time = np.where(share < 1, low + share * (high - low), high)
    return np.where(after <= 0.5, time, np.nan), np.isnan(after) & ~later(landmark + low, landmark)
