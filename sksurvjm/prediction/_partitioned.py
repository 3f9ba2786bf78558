"""Predictions for a cohort that Dask holds."""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from sksurvjm.base import Plan
from sksurvjm.cohort import as_frame, by_partition, subjects_of
from sksurvjm.partitions import Parts, first_of, gathered, partitions_of


def predict_by_partition(function: Callable[..., Any], arguments: Mapping[str, Any], by_subject: str) -> Any:
    """Return a lazy prediction, for which each partition gets its own subjects' rows of any path."""
    X, path = arguments["X"], gathered(arguments["path"])
    if path is None:
        return by_partition(function, arguments, by_subject)
    columns = path if isinstance(path, Mapping) else as_frame(path).columns
    if not any(name in columns for name in first_of(partitions_of(X), lambda own: list(own.index.names))):
        return by_partition(function, {**arguments, "path": path}, by_subject)
    ids, edges = subjects_of(X)
    plan = Plan.read(path, ids)
    plans = Parts.of(plan.take(np.arange(low, high)) for low, high in pairwise(edges))
    return by_partition(function, {**arguments, "path": plans}, by_subject, "path")
