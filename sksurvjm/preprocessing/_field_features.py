"""The visit fields as landmark features: which summaries, over which lookbacks, and of which records."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from sksurvjm.base import check_duration
from sksurvjm.cohort import History, Records, name_list, read_times, require_columns
from sksurvjm.exceptions import first_few
from sksurvjm.numerics import Array, Index
from sksurvjm.preprocessing._base import VISITS, Columns, by_field, check_numeric
from sksurvjm.preprocessing._mixed import MIXED, MixedModel
from sksurvjm.preprocessing._summaries import OF_ANY_FIELD, SUMMARIES, ZERO_UNTIL_TRUE, Windows


def read_features(
    features: str | Sequence[str] | Mapping[str, str | Sequence[str]], history: History
) -> dict[str, list[str]]:
    """Return the summaries of each field."""
    known = [*SUMMARIES, *MIXED]
    named = by_field(features, history.names) if isinstance(features, Mapping) else None
    for summaries in [features] if named is None else named.values():
        if not name_list(summaries):
            raise ValueError('features must name at least one summary, such as "last".')
        if unknown := [summary for summary in name_list(summaries) if summary not in known]:
            raise ValueError(
                f"Unknown features {first_few(unknown)}: choose from {first_few(known, len(known))}, "
                "or pass a dict of them by visit field."
            )
    require_columns(named or (), history.names, VISITS)
    chosen = {}
    for name in history.names if named is None else named:
        summaries = name_list(features if named is None else named[name])
        general = [summary for summary in summaries if summary in OF_ANY_FIELD]
        # A list for every field means "where it applies", unless that would drop a field altogether.
        if named is None and general and not history.is_numeric(name):
            summaries = general
        if summaries != general:
            check_numeric([name], history, f"its features are {first_few(summaries)}")
        chosen[name] = summaries
    return chosen


def read_lookbacks(lookback: float | Sequence[float | None] | None) -> dict[str, float | None]:
    """Return the lookbacks, by the suffix of their columns."""
    listed = isinstance(lookback, list | tuple | range | np.ndarray)
    lengths: list[float | None] = list(lookback) if listed else [lookback]  # type: ignore[arg-type, list-item]
    if not lengths:
        raise ValueError("lookback must not be an empty list; None is the whole history.")
    lookbacks = {}
    for length in lengths:
        suffix = ""
        if length is not None:
            check_duration(length, "lookback")
            length = float(read_times(length))
            suffix = "_" + np.format_float_positional(length, 6, trim="-") if listed else ""
        if suffix in lookbacks:
            raise ValueError(f"lookback repeats {length!r}; give each once.")
        lookbacks[suffix] = length
    return lookbacks


def summarise(
    name: str,
    records: Records,
    summaries: list[str],
    lookbacks: dict[str, float | None],
    landmarks: tuple[Index, Array, Array],
    *,
    indicator: bool,
    compact: bool,
    mixed: MixedModel | None,
) -> Columns:
    """Return one field's columns; `landmarks` holds each row's subject, landmark and its upper edge.

    With `compact`, flags and counts are stored in single bytes wherever that loses nothing.
    """
    columns: Columns = []
    for suffix, lookback in lookbacks.items():
        windows = Windows.before(records, *landmarks, lookback)
        smoothed = {} if mixed is None else dict(zip(MIXED, mixed.predict(windows), strict=True))
        for summary in summaries:
            values = smoothed[summary] if summary in smoothed else SUMMARIES[summary](windows)
            if indicator and summary in ZERO_UNTIL_TRUE:
                values = np.where(np.isnan(values), 0, values)
            if compact and (indicator or summary in ("count", "any")):
                values = _in_bytes(values)
            columns.append(
                (name if (summary, suffix) == ("last", "") else f"{name}_{summary}{suffix}", values)
            )
    return columns


def _in_bytes(values: Array) -> ArrayLike:
    with np.errstate(invalid="ignore"):
        small = values.astype(np.int8)
    return small if np.array_equal(small, values) else values
