"""Values that are categories: reading them, and telling which are the same."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sksurvjm.cohort import match_labels, plain_column
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.numerics import Flags, Index

Level = str | int | float | bool


class CodedLabels(NamedTuple):
    """Each row's place in `seen`, or -1 if missing; `order` ranks the labels of an ordered category."""

    codes: Index
    seen: list[Level]
    declared: bool = False  # whether `seen` is in the order of a category dtype
    order: list[Level] | None = None


def read_labels(column: pd.Series, order: list[Level] | None = None) -> CodedLabels:
    """Return a column as labels; blank text is missing."""
    if column.dtype != object:
        column = plain_column(column)
    declared = isinstance(column.dtype, pd.CategoricalDtype)
    try:
        codes, seen = (column.array.codes, column.array.categories) if declared else pd.factorize(column)
    except TypeError:
        raise DataError(
            f"Column {column.name!r} holds neither numbers nor text; drop or convert it."
        ) from None
    levels = [as_level(value) for value in seen.tolist()]
    if "" in levels:
        codes = np.where(np.array([*(level == "" for level in levels), True])[codes], -1, codes)
    return CodedLabels(codes, levels, declared, order)


def as_labels(values: Any) -> CodedLabels:
    """Return computed values as labels."""
    if isinstance(values, CodedLabels):
        return values
    codes, seen = pd.factorize(np.ravel(values))
    return CodedLabels(codes.reshape(np.shape(values)), [as_level(value) for value in seen])


def as_level(value: object) -> Level:
    """Return a label in a JSON type; an interval or a date becomes its text."""
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    if isinstance(value, int) or (isinstance(value, float) and np.isfinite(value)):
        return int(value) if isinstance(value, float) and value.is_integer() else value
    return str(value).strip()


def present(labels: CodedLabels) -> list[Level]:
    """Return the labels that some row has: in their declared order, or else sorted."""
    used = np.bincount(labels.codes[labels.codes >= 0], minlength=len(labels.seen)) > 0
    levels = list(dict.fromkeys(level for level, kept in zip(labels.seen, used, strict=True) if kept))
    return levels if labels.declared else sorted(levels, key=lambda level: (isinstance(level, str), level))


def positions(values: Sequence[Level], levels: Sequence[Level]) -> Index:
    """Return the place of each value among the levels, however it is spelled, or -1."""
    exact = {level: j for j, level in enumerate(levels)}
    found = [exact.get(value, -1) for value in values]
    # Scoring one patient cannot afford the Series that the general match makes.
    return match_labels(values, levels) if -1 in found else np.array(found, dtype=np.intp)


def compare(op: str, left: Any, right: Any) -> Flags:
    """Compare values of which some are labels: any for equality, and ordered categories by their order."""
    left, right = as_labels(left), as_labels(right)
    if op in ("equal", "not_equal"):
        if len(left.seen) < len(right.seen):
            left, right = right, left
        levels = list(dict.fromkeys(right.seen))
    elif (order := left.order or right.order) is not None:
        levels = order
        if unknown := [v for side in (left, right) for v in side.seen if positions([v], levels)[0] < 0]:
            raise ValueError(f"{first_few(unknown)} is not among its categories, {first_few(levels, 10)}")
    else:
        raise ValueError("only numbers and ordered categories have an order")
    return getattr(np, op)(*(np.append(positions(s.seen, levels), -1)[s.codes] for s in (left, right)))


def is_among(values: Any, options: Sequence[Any]) -> Flags:
    """Return whether each value is one of some constants."""
    labels = as_labels(values)
    levels = list(dict.fromkeys(as_labels(option).seen[0] for option in options))
    return np.append(positions(labels.seen, levels) >= 0, False)[labels.codes]


def choose(condition: Any, yes: Any, no: Any) -> CodedLabels:
    """Return ``np.where`` of labels."""
    yes, no = as_labels(yes), as_labels(no)
    shifted = np.where(no.codes < 0, -1, no.codes.astype(np.intp) + len(yes.seen))
    return CodedLabels(np.where(condition, yes.codes, shifted), yes.seen + no.seen)
