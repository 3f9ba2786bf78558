"""The levels of a category that a model learned, and its rule for a level that it did not."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from sksurvjm.cohort._columns import plain_column, trimmed
from sksurvjm.cohort._frames import require_columns
from sksurvjm.cohort._labels import check_spelling, match_labels
from sksurvjm.cohort._unscored import MissingValueError
from sksurvjm.exceptions import DataError, check_choice, first_few
from sksurvjm.numerics import Array, Flags, Index
from sksurvjm.records import finite, require

UnseenRule: TypeAlias = Literal["error", "average"]
# An average over more levels than this takes the commonest, which bounds its cost.
_MOST_AVERAGED = 20


@dataclass(frozen=True)
class Levels:
    """The values of a column in training, or the combinations of several columns' values.

    A formula's categories, strata, clusters, a learner's categories and a landmark's states are all kept so.
    With no columns there is a single level, which everyone has.

    Attributes
    ----------
    columns : list
    labels : list
        Tuples if there are several columns.
    shares : list of float
        The part of the training rows that had each.
    unseen : {"error", "average"}
        Whether a prediction refuses any other level, or gives it the training average over these.
    """

    columns: list[Hashable]
    labels: list[Hashable]
    shares: list[float]
    unseen: UnseenRule = "error"

    def __post_init__(self) -> None:
        check_choice("unseen_levels", self.unseen, ("error", "average"))

    @classmethod
    def none(cls) -> Levels:
        """Return the one level of a model without groups."""
        return cls([], [None], [1.0])

    @classmethod
    def learn(
        cls,
        columns: Sequence[Hashable],
        frame: pd.DataFrame,
        ids: pd.Index,
        most: int | None = None,
        unseen: UnseenRule = "error",
        count: Array | None = None,
    ) -> tuple[Levels, Index]:
        """Return the sorted levels in a frame, and each row's place among them.

        `ids` names each row's subject, and a row may stand for `count` of them.
        """
        if not columns:
            return cls([], [None], [1.0], unseen), np.zeros(len(frame), dtype=np.intp)
        codes, labels = _factorize(columns, frame, ids)
        for number, name in enumerate(columns):
            if (values := labels.get_level_values(number)).dtype.kind not in "biuf":
                check_spelling(values.unique(), f"Column {name!r}")
        if most is not None and len(labels) > most:
            raise DataError(
                f"{first_few(columns)} has {len(labels)} levels, and each has parameters of its own; the "
                f"limit is {most}. Merge some, or use it as a covariate."
            )
        sizes = np.bincount(codes, count)
        return cls(list(columns), labels.tolist(), (sizes / sizes.sum()).tolist(), unseen), codes

    @property
    def size(self) -> int:
        """The number of levels."""
        return len(self.labels)

    @cached_property
    def index(self) -> pd.Index:
        """The labels, under the columns' names."""
        return pd.Index(self.labels).set_names(self.columns or [None])

    @property
    def commonest(self) -> Index:
        """The places of the levels that an average runs over."""
        order = np.argsort(np.negative(self.shares), kind="stable")
        return order[: min(np.count_nonzero(self.shares), _MOST_AVERAGED)]

    def find(self, frame: pd.DataFrame, ids: pd.Index) -> Index:
        """Return each row's place among the levels, or -1."""
        if not self.columns:
            return np.zeros(len(frame), dtype=np.intp)
        codes, labels = _factorize(self.columns, frame, ids)
        if not isinstance(self.index, pd.MultiIndex):
            return match_labels(labels, self.labels)[codes]
        places = [match_labels(labels.get_level_values(k), own) for k, own in enumerate(self.index.levels)]
        known = pd.MultiIndex.from_arrays(self.index.codes)
        return known.get_indexer(pd.MultiIndex.from_arrays(places))[codes]

    def codes(self, frame: pd.DataFrame, ids: pd.Index) -> Index:
        """Return `find`, having applied the rule to any unseen level."""
        codes = self.find(frame, ids)
        if (unseen := codes < 0).any():
            self.admit(_factorize(self.columns, frame[unseen], ids[unseen])[1], ids[unseen])
        return codes

    def averages(self, labels: Iterable[Hashable] = ()) -> bool:
        """Return whether levels that the model has no estimate for, such as these, get the average."""
        return self.unseen == "average"

    def admit(self, labels: Iterable[Hashable], ids: pd.Index | None) -> None:
        """Refuse the unseen levels that some subjects have, unless they are to be averaged."""
        if self.averages(labels):
            return
        who = "" if ids is None else f" (subjects {first_few(ids.unique())})"
        advice = ' Merge rare levels into those, or fit with unseen_levels="average".' * bool(who)
        raise DataError(
            f"{first_few(self.columns)} has the levels {first_few(labels)}, unseen in training{who}; the "
            f"model knows {first_few(self.labels, 10)}.{advice}"
        )

    def left_out(self, failed: Sequence[Index]) -> Flags:
        """Return which strata a fit leaves out, and later predicts as unseen ones, if those are averaged.

        These have no event for some smooth baseline; `failed` has the strata of each hazard's events.
        """
        lacking = np.any([np.bincount(own, minlength=self.size) == 0 for own in failed], axis=0)
        return lacking & (not lacking.all() and self.averages())

    def without(self, dropped: Flags) -> Levels:
        """Return the levels that are not `dropped`."""
        kept = np.flatnonzero(~dropped)
        shares = np.take(self.shares, kept)
        return replace(self, labels=[self.labels[k] for k in kept], shares=(shares / shares.sum()).tolist())

    def average(self, predict: Callable[[int], Array]) -> Array:
        """Return the training average of a prediction over the levels for which it is defined."""
        total, mass = np.zeros(()), np.zeros(())
        for level in self.commonest:
            values = predict(int(level))
            share = self.shares[level] * ~np.isnan(values)
            total, mass = total + share * np.nan_to_num(values), mass + share
        return total / np.where(mass > 0, mass, np.nan)

    def suffix(self, level: int) -> str:
        """Return the text that marks a level's parameters in a summary."""
        return f" [{self.labels[level]}]" if self.columns else ""

    def _after_load(self) -> None:
        require(len(set(self.labels)) == len(self.labels) == len(self.shares), "distinct levels, with shares")
        require(finite(self.shares, least=0) and (self.columns or self.size == 1), "columns for its levels")
        if (width := len(self.columns)) > 1:
            whole = all(isinstance(label, tuple) and len(label) == width for label in self.labels)
            require(whole, "a value of each column in every level")


def _factorize(columns: Sequence[Hashable], frame: pd.DataFrame, ids: pd.Index) -> tuple[Index, pd.Index]:
    """Return each row's code among the sorted combinations of some columns, and those combinations."""
    require_columns(columns, frame.columns)
    values = [trimmed(plain_column(frame[name])) for name in columns]
    for column in values:
        if (missing := column.isna().to_numpy()).any():
            raise MissingValueError(
                f"Column {column.name!r} is missing for subjects {first_few(ids[missing].unique())}; "
                "every subject needs a stratum, group or cluster, so fill it in, or leave them out with "
                "make_cohort's complete_cases=True.",
                column.name,
                ids[missing].unique(),
            )
    index = pd.Index(values[0]) if len(values) == 1 else pd.MultiIndex.from_arrays(values)
    return index.factorize(sort=True)
