"""One factor of a term, with what it learned from the training rows."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from sksurvjm.cohort import Levels, MissingValueError, UnseenRule, check_spelling, trimmed
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.formula._bases import BASES, SCALES, Basis, Sample
from sksurvjm.formula._labels import CodedLabels, Level, as_labels, as_level, positions, present
from sksurvjm.formula._tree import TIME, Node, Values, as_numbers, number
from sksurvjm.numerics import Array, Flags, Index

MOST_LEVELS = 500
Data = Mapping[Hashable, Values]


class Association(NamedTuple):
    """A summary of a marker's trajectory in a hazard, such as its ``"value"``, ``"slope"`` or ``"area"``."""

    kind: str
    marker: str

    @property
    def label(self) -> str:
        return f"{self.kind}({self.marker})"


@dataclass(frozen=True, eq=False)
class Factor:
    """An expression, taken as one number, as the columns of a basis, or as categories.

    Attributes
    ----------
    label : str
    tree : Node
        An association stands in it as the variable of its label.
    basis : SplineBasis, PolynomialBasis or None
    categories : Levels or None
        With the reference first.
    association : Association or None
        The summary of a marker's trajectory that it is, or is a function of.
    """

    label: str
    tree: Node
    basis: Basis | None = None
    categories: Levels | None = None
    association: Association | None = None

    @cached_property
    def variables(self) -> frozenset[Hashable]:
        return frozenset(self.tree.variables())

    @property
    def levels(self) -> list[Level] | None:
        """The labels of its categories, if it has any."""
        return None if self.categories is None else cast(list[Level], self.categories.labels)

    @property
    def width(self) -> int:
        """The number of its columns or levels."""
        return len(self.levels) if self.levels is not None else 1 if self.basis is None else self.basis.width

    @classmethod
    def learn(
        cls,
        label: str,
        tree: Node,
        data: Data,
        learnable: bool,
        unseen: UnseenRule,
        count: Array | None = None,
    ) -> Factor:
        """Learn its levels, knots and scales; the last two only if `learnable`. Rows may have a `count`."""
        with _computing(label):
            outer = tree if tree.op in ("C", "offset", *BASES) else None
            tree = _with_scales(tree if outer is None else tree.args[0], data, learnable, count)
            values = tree.evaluate(data)
            if outer is None:
                return (
                    cls._categories(label, tree, values, unseen, count)
                    if isinstance(values, CodedLabels)
                    else cls(label, tree)
                )
            if outer.op == "offset":
                as_numbers(values)
                return cls(label, tree)
            args, options = outer.value
            if outer.op == "C":
                return cls._categories(label, tree, as_labels(values), unseen, count, *args, **options)
            with np.errstate(all="ignore"):
                return cls(label, tree, BASES[outer.op](_sample(values, learnable, count), *args, **options))

    @classmethod
    def _categories(
        cls,
        label: str,
        tree: Node,
        labels: CodedLabels,
        unseen: UnseenRule,
        count: Array | None,
        /,
        reference: Any = None,
        levels: Sequence[Any] | None = None,
    ) -> Factor:
        known = present(labels) if levels is None else list(dict.fromkeys(map(as_level, levels)))
        if len(known) > MOST_LEVELS:
            raise DataError(
                f"{label!r} has {len(known)} categories ({first_few(known, 3)}), and the limit is "
                f"{MOST_LEVELS}. If it identifies subjects or clusters, leave it out of the covariates."
            )
        if levels is None:
            check_spelling(known, repr(label))
        if reference is not None:
            if (first := positions([as_level(reference)], known)[0]) >= 0:
                known.insert(0, known.pop(first))
            elif unseen == "error":
                raise DataError(f"The reference level of {label!r} is not among {first_few(known, 10)}.")
        place = np.append(positions(labels.seen, known), -1)[labels.codes]
        counts = np.bincount(place + 1, count, len(known) + 1)[1:]
        if unseen == "average":
            known, counts = [known[j] for j in np.flatnonzero(counts)], counts[counts > 0]
        shares = (counts / max(counts.sum(), 1)).tolist()
        return cls(label, tree, categories=Levels([name_of(label, tree)], list(known), shares, unseen))

    def parts(self, full: bool) -> list[tuple[int, str]]:
        """Return the position and label of each of its columns; `full` keeps the reference level."""
        if self.categories is None:
            return [(j, self.label + f"[{j + 1}]" * (self.width > 1)) for j in range(self.width)]
        # A lone level keeps its column, so that it is reported as constant and not silently dropped,
        # unless other levels are expected.
        full = full or (self.width == 1 and not self.categories.averages())
        prefix = "" if full else "T."
        return [
            (j, f"{self.label}[{prefix}{level}]")
            for j, level in enumerate(self.categories.labels)
            if full or j
        ]

    def values(self, data: Data, ids: ArrayLike | None) -> Array | Index:
        """Return numbers of shape (n, width), or each row's place among the levels, -1 for an unseen one."""
        if self.tree.op == "variable" and self.basis is None and self.levels is None:
            return as_numbers(data[self.tree.value])[:, None]
        with _computing(self.label):
            values = self.tree.evaluate(data)
            if self.categories is not None:
                return self._places(as_labels(values), self.categories, ids)
            values = as_numbers(values)
            with np.errstate(all="ignore"):
                values = values[:, None] if self.basis is None else self.basis(values)
        if not np.isfinite(values).all():
            inputs = {name: data[name] for name in self.tree.variables()}
            rows = np.asarray(~np.isfinite(values).all(axis=1))
            raise not_finite(f"The term {self.label!r}", ids, rows, inputs, column=self.label)
        return values

    def column(self, values: NDArray[Any], j: int) -> NDArray[Any]:
        """Return one of its columns, from its `values`."""
        if self.categories is None:
            return values[:, j]
        return (
            values == j
            if values.min(initial=0) >= 0
            else np.where(values < 0, self.categories.shares[j], values == j)
        )

    def _places(self, labels: CodedLabels, categories: Levels, ids: ArrayLike | None) -> Index:
        levels = self.levels or []
        if (labels.codes < 0).any():
            raise not_finite(f"The term {self.label!r}", ids, labels.codes < 0)
        place = positions(labels.seen, levels)[labels.codes]
        if not (place < 0).any():
            return place
        codes = np.unique(labels.codes[place < 0])
        unseen, name = [labels.seen[code] for code in codes], categories.columns[0]
        # Whether "NA" is a label or a missing value depends on the labels beside it.
        blank = trimmed(pd.Series([*unseen, *levels], dtype=object)).isna().to_numpy()[: len(codes)]
        if blank.any():
            what = f"{'Column' if self.tree.op == 'variable' else 'The term'} {name!r}"
            raise not_finite(what, ids, np.isin(labels.codes, codes[blank]), column=self.tree.value)
        categories.admit(unseen, None if ids is None else pd.Index(ids)[place < 0])
        return place


def name_of(label: str, tree: Node) -> Hashable:
    """Return the column that a factor is, or else its label."""
    return tree.value if tree.op == "variable" else label


def _with_scales(tree: Node, data: Data, learnable: bool, count: Array | None) -> Node:
    """Return a tree with each ``center`` and ``scale`` replaced by the arithmetic that it learned."""
    if not tree.args:
        return tree
    tree = replace(tree, args=tuple(_with_scales(arg, data, learnable, count) for arg in tree.args))
    if tree.op not in SCALES:
        return tree
    (inner,), (args, options) = tree.args, tree.value
    shift, divisor = SCALES[tree.op](_sample(inner.evaluate(data), learnable, count), *args, **options)
    centred = Node("subtract", (inner, number(shift)))
    return centred if divisor == 1 else Node("divide", (centred, number(divisor)))


def _sample(values: Values, learnable: bool, count: Array | None) -> Sample:
    x = as_numbers(values)
    return Sample(x, count).where(np.isfinite(x) & learnable)


@contextmanager
def _computing(label: str) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except (ValueError, TypeError, OverflowError) as error:
        raise DataError(f"The term {label!r} cannot be computed: {error}.") from None


def _subjects(ids: ArrayLike, rows: Flags) -> str:
    return first_few(pd.Index(ids)[rows].unique())


def not_finite(
    what: str, ids: ArrayLike | None, rows: Flags, inputs: Data | None = None, column: Hashable = None
) -> DataError:
    """Return the error for unusable values; rows that are not subjects are told by their `inputs`."""
    if ids is None:
        numbers = {name: x for name, x in (inputs or {}).items() if not isinstance(x, CodedLabels)}
        at = "".join(f" at {name} {first_few(np.unique(x[rows]))}" for name, x in numbers.items())
        remedy = " For a value at 0, shift the origin, as in log(time + 1)." if TIME in numbers else ""
        return DataError(f"{what} is NaN or infinite{at}.{remedy}")
    message = (
        f"{what} is NaN or infinite for subjects {_subjects(ids, rows)}. Impute it (with a SimpleImputer in "
        "the pipeline), leave those subjects out with make_cohort's complete_cases=True, or avoid log(0). A "
        "covariate that has no value until its first visit needs a starting value, or make_cohort's "
        "entry_at_first_visit=True."
    )
    return (
        DataError(message)
        if column is None
        else MissingValueError(message, column, pd.Index(ids)[rows].unique())
    )
