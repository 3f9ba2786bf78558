"""Strata, clusters and other groups of subjects, and a smooth baseline for each stratum."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sksurvjm.cohort import (
    MissingValueError,
    check_spelling,
    match_labels,
    plain_column,
    require_columns,
    trimmed,
    unseen_levels_allowed,
)
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.hazard._baseline_setup import make_baseline
from sksurvjm.hazard._baselines import Baseline
from sksurvjm.numerics import Array, Flags, Index
from sksurvjm.records import finite, require

_MOST_BASELINE_TERMS = 300
# An average over more levels than this takes the largest, which bounds its cost.
_MOST_AVERAGED = 20


@dataclass(frozen=True)
class Levels:
    """The combinations of some columns that a model knows; a single one if there are no columns.

    Attributes
    ----------
    columns : list
    labels : list
        In sorted order; tuples if there are several columns.
    shares : list of float
        The part of the training rows that each had.
    """

    columns: list[Hashable]
    labels: list[Hashable]
    shares: list[float]

    @classmethod
    def none(cls) -> Levels:
        """Return the one level of a model without groups."""
        return cls([], [None], [1.0])

    @classmethod
    def learn(
        cls, columns: Sequence[Hashable], frame: pd.DataFrame, ids: pd.Index, most: int | None = None
    ) -> tuple[Levels, Index]:
        """Return the levels in a frame, and each row's place among them; `ids` names each row's subject."""
        if not columns:
            return cls.none(), np.zeros(len(frame), dtype=np.intp)
        codes, labels = _factorize(columns, frame, ids)
        for number, name in enumerate(columns):
            if (values := labels.get_level_values(number)).dtype.kind not in "biuf":
                check_spelling(values.unique(), f"Column {name!r}")
        if most is not None and len(labels) > most:
            raise DataError(
                f"{first_few(columns)} has {len(labels)} levels, and each has parameters of its own; the "
                f"limit is {most}. Merge some, or use it as a covariate."
            )
        return cls(list(columns), labels.tolist(), (np.bincount(codes) / len(codes)).tolist()), codes

    @property
    def size(self) -> int:
        """The number of levels."""
        return len(self.labels)

    @cached_property
    def index(self) -> pd.Index:
        """The labels, under the columns' names."""
        return pd.Index(self.labels).set_names(self.columns or [None])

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
        """Return `find`, refusing an unseen level unless a comparison has asked for its `average`."""
        codes = self.find(frame, ids)
        if (unseen := codes < 0).any():
            labels = _factorize(self.columns, frame[unseen], ids[unseen])[1]
            if self._may_be_unseen(labels):
                return codes
            raise DataError(
                f"{first_few(self.columns)} has the levels {first_few(labels)}, unseen in training (subjects "
                f"{first_few(ids[unseen].unique())}), so they have no parameters. The model knows "
                f"{first_few(self.labels, 10)}; merge rare levels into those."
            )
        return codes

    def left_out(self, failed: Sequence[Index]) -> Flags:
        """Return which strata a fold leaves out of its fit, and so predicts as unseen ones.

        These have no event for some smooth baseline; `failed` has the strata of each hazard's events.
        """
        lacking = np.any([np.bincount(own, minlength=self.size) == 0 for own in failed], axis=0)
        return lacking & (lacking.any() and not lacking.all() and self._may_be_unseen(self.index[lacking]))

    def average(self, predict: Callable[[int], Array]) -> Array:
        """Return the training average of a prediction over the levels for which it is defined."""
        total, mass = np.zeros(()), np.zeros(())
        for level in np.argsort(self.shares, kind="stable")[-_MOST_AVERAGED:]:
            values = predict(int(level))
            share = self.shares[level] * ~np.isnan(values)
            total, mass = total + share * np.nan_to_num(values), mass + share
        return total / np.where(mass > 0, mass, np.nan)

    def suffix(self, level: int) -> str:
        """Return the text that marks a level's parameters in a summary."""
        return f" [{self.labels[level]}]" if self.columns else ""

    def _may_be_unseen(self, labels: pd.Index) -> bool:
        return unseen_levels_allowed(
            self.columns[0] if len(self.columns) == 1 else tuple(self.columns), labels
        )

    def _after_load(self) -> None:
        require(
            0 < len(set(self.labels)) == len(self.labels) == len(self.shares), "distinct levels, with shares"
        )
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
                "every subject needs a stratum, group or cluster, so fill it in or drop them.",
                column.name,
                ids[missing].unique(),
            )
    index = pd.Index(values[0]) if len(values) == 1 else pd.MultiIndex.from_arrays(values)
    return index.factorize(sort=True)


def stratum_baselines(
    kind: str,
    strata: Levels,
    stratum: Index,
    time: Array,
    width: Array,
    count: Array,
    *,
    knots: ArrayLike | None,
    origin: float,
    of: str = "",
    shared: bool = False,
) -> list[Baseline]:
    """Return each stratum's smooth baseline, given the `stratum`, `time` and `count` of a hazard's events.

    An event lies within `width` before its time. `of` names the hazard in errors, as " of cause 2" does. With
    `shared`, all strata have the same knots.
    """
    events = np.bincount(stratum, count, minlength=strata.size)
    if not events.all():
        raise DataError(
            f"The strata {first_few(strata.index[events == 0])} have no events{of}, so a smooth baseline "
            "cannot be fitted there. Merge them with others, or make the column a covariate."
        )
    if shared:
        # The smallest stratum decides how many knots the events can bear.
        share = events.min() / events.sum()
        return [make_baseline(kind, time, knots, count * share, origin, width)] * strata.size
    baselines: list[Baseline] = []
    for level in range(strata.size):
        own = stratum == level
        baselines.append(make_baseline(kind, time[own], knots, count[own], origin, width[own]))
        if sum(baseline.n_parameters for baseline in baselines) > _MOST_BASELINE_TERMS:
            raise DataError(
                f"A smooth baseline in each of {strata.size} strata has over {_MOST_BASELINE_TERMS} terms. "
                'Use baseline="breslow", or fewer strata.'
            )
    return baselines
