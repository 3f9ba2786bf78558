"""The ranges of a model's training data, and the new subjects who lie outside them."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from sksurvjm.cohort import later
from sksurvjm.numerics import Array, Index

# The kind, the name, and the least and greatest training value of each quantity.
Ranges = list[tuple[str, object, float, float]]


class Quantity(NamedTuple):
    """The values of one covariate, marker or time, and the position of the subject whose each is."""

    kind: str
    name: object
    subject: Index
    values: Array


def ranges_of(quantities: Iterable[Quantity]) -> Ranges:
    """Return the range of each quantity that has any value."""
    ranges: Ranges = []
    for kind, name, _, values in quantities:
        if len(values) and not np.isnan(low := np.fmin.reduce(values)):
            ranges.append((kind, name, float(low), float(np.fmax.reduce(values))))
    return ranges


def pooled_ranges(ranges: Ranges) -> Ranges:
    """Return the range of each quantity over all partitions, given each one's end to end."""
    widest: dict[tuple[str, object], tuple[float, float]] = {}
    for kind, name, low, high in ranges:
        least, most = widest.get((kind, name), (low, high))
        widest[kind, name] = min(least, low), max(most, high)
    return [(*key, *limits) for key, limits in widest.items()]


def outside(ranges: Ranges, quantities: Iterable[Quantity], ids: pd.Index) -> pd.DataFrame:
    """Return, for each subject and quantity, the value that lies farthest outside its range."""
    tables: list[pd.DataFrame] = []
    limits = {(kind, name): (low, high) for kind, name, low, high in ranges}
    for kind, name, subject, values in quantities:
        low, high = limits.get((kind, name), (-np.inf, np.inf))
        out = np.flatnonzero(later(low, values) | later(values, high))
        if len(out) or not tables:
            out = out[np.argsort(-np.maximum(low - values[out], values[out] - high), kind="stable")]
            out = out[np.unique(subject[out], return_index=True)[1]]
            columns = {"kind": kind, "name": name, "value": values[out], "low": low, "high": high}
            tables.append(pd.DataFrame(columns, subject[out]))
    table = pd.concat(tables[len(tables) > 1 and tables[0].empty :]).sort_index(kind="stable")
    return table.set_axis(ids[table.index])
