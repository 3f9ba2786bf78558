"""Questions too large to ask at once, asked of a few subjects at a time."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from sksurvjm.base import Landmark, Path, Plan, SurvivalEstimator, WhichFrailty, read_subjects, unwrap
from sksurvjm.cohort import PLANNED, UNSCORED, Cohort, as_frame, split_cohort, with_history
from sksurvjm.exceptions import UndefinedWarning
from sksurvjm.numerics import Array, Index
from sksurvjm.prediction._features import take_subjects
from sksurvjm.prediction._query import Query
from sksurvjm.preprocessing import LandmarkBuilder, StartStopSplitter, values_in_force

# The visits, or the predicted values, in one batch: a few tens of megabytes of work.
_BATCH = 200_000


def batches(cost: Array | Index) -> list[Index]:
    """Return runs of positions whose costs add up to a modest total, or that hold a single position."""
    batch = np.cumsum(cost) // _BATCH
    return np.split(np.arange(len(cost)), np.flatnonzero(np.diff(batch)) + 1)


def queries(
    model: BaseEstimator,
    X: Cohort,
    subject: Index,
    landmark: Array,
    cost: Array | Index,
    path: Path | None,
    frailty: WhichFrailty,
    plug_in: bool,
) -> Iterator[Query]:
    """Yield the queries of the subjects at some positions, which may repeat, a batch at a time."""
    frame = as_frame(X)
    plan = None if path is None else Plan.read(path, frame.index)
    for part in batches(cost):
        some = subject[part]
        rows = take_subjects(X if isinstance(X, np.ndarray) else frame, some)
        query = Query.prepare(model, rows, landmark[part], plan and plan.take(some), frailty, plug_in)
        yield replace(query, request=replace(query.request, ids=frame.index[some]))


def queries_over_time(
    model: BaseEstimator,
    X: pd.DataFrame,
    subject: Index,
    landmark: Array,
    path: Path | None,
    frailty: WhichFrailty,
    plug_in: bool,
) -> Iterator[Query]:
    """Yield the queries of a cohort's subjects, who are in order, each at many landmarks."""
    history, steps = split_cohort(X)[1], unwrap(model)[0]
    if path is None and history.has_only_values and not _needs_past(model):
        without_visits = with_history(X, history.select(np.zeros(len(history.time), dtype=bool)))
        for part in batches(np.full(len(subject), 2 + len(history.names) // 20)):
            some, start = subject[part], landmark[part]
            latest = values_in_force(history.take(np.arange(some[0], some[-1] + 1)), some - some[0], start)
            rows = with_history(without_visits.take(some), latest)
            yield Query.prepare(model, rows, start, None, frailty, plug_in)
        return
    if (
        path is not None
        or UNSCORED in history
        or PLANNED in history
        or not (steps and isinstance(steps[0], LandmarkBuilder))
    ):
        # Each prediction holds a copy of its subject's history.
        cost = 1 + np.diff(history.offsets)[subject]
        yield from queries(model, X, subject, landmark, cost, path, frailty, plug_in)
        return
    # A builder looks only backwards from each landmark, so one pass over a history serves all of them.
    first = Query.prepare(model, X.take(subject[:1]), landmark[:1], None, frailty, plug_in)
    for part in batches(np.full(len(subject), 1 + len(steps[0].get_feature_names_out()) // 20)):
        some, start = subject[part], landmark[part]
        features = steps[0].transform_at(X.iloc[some[0] : some[-1] + 1], some - some[0], start)
        for step in steps[1:]:
            features = step.transform(features)
        request = replace(first.request, ids=X.index[some], landmark=start, times=start[:, None])
        yield replace(first, features=features, request=request)


def _needs_past(model: BaseEstimator) -> bool:
    """Return whether a model may read more of the visits than each field's latest value."""
    steps, final = unwrap(model)
    if steps and (not isinstance(steps[0], StartStopSplitter) or steps[0].needs_past()):
        return True
    return not isinstance(final, SurvivalEstimator) or final.needs_past()


def queries_by_jumps(
    model: BaseEstimator,
    X: Cohort,
    landmark: Landmark,
    points: int,
    path: Path | None,
    frailty: WhichFrailty,
    plug_in: bool,
    read: bool = True,
) -> Iterator[Query]:
    """Yield everyone's queries, in batches with room for `points` times and every jump of the curves.

    Jumps at which the curves are not `read` need little room, and none if one row of them serves everyone.
    """
    start = read_subjects(X, landmark)[2]
    jumps = Query.prepare(model, take_subjects(X, [0]), start[:1]).ordered_jumps()[1]
    n_jumps = jumps.shape[-1] if read else jumps.shape[-1] // 16 * (jumps.ndim > 1 or path is not None)
    everyone, cost = np.arange(len(start)), np.full(len(start), points + n_jumps)
    return queries(model, X, everyone, start, cost, path, frailty, plug_in)


@contextmanager
def undefined_warnings(limit: int) -> Iterator[None]:
    """Let through only the first `limit` warnings of undefined predictions, which each batch would repeat."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UndefinedWarning)
        yield
    undefined = [found for found in caught if found.category is UndefinedWarning]
    for found in [found for found in caught if found.category is not UndefinedWarning] + undefined[:limit]:
        warnings.warn(found.message, stacklevel=4)
