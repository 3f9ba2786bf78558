"""The features as a learner gets them: their names, their levels, and errors that say which is at fault."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from sksurvjm.cohort import (
    Levels,
    MissingValueError,
    UnseenRule,
    check_spelling,
    match_labels,
    require_columns,
)
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.landmark._sample import take_rows, with_text_names
from sksurvjm.learners import (
    adapt,
    adapt_final,
    everything_in,
    may_encode,
    needs_complete_rows,
    needs_numbers,
)
from sksurvjm.numerics import Array, Index


@dataclass(frozen=True)
class CategoryInput:
    """How one column of categories reaches a learner.

    Attributes
    ----------
    levels : Levels
        Their shares are of the training weight, and 0 for a category that no row had.
    category, ordered : bool
        Whether the learner gets a pandas category, and whether that is ordered.
    strict : bool
        Whether to refuse an unseen level; otherwise that is left to the learner's own encoder.
    """

    levels: Levels
    category: bool
    ordered: bool
    strict: bool


@dataclass(frozen=True)
class LearnerInputs:
    """How the columns of landmark rows become a learner's.

    Attributes
    ----------
    names : dict of str to str
        The learner's name for each column that it gets.
    labels : dict of str to CategoryInput
    origin : float
        The earliest training entry, which the learner's ``landmark`` counts from, so that a penalty or a
        solver meets the same numbers on any clock.
    numbered : bool
        Whether the levels of a category reach the learner as 1, 2 and so on, with 0 for a missing one.
    """

    names: dict[str, str]
    labels: dict[str, CategoryInput]
    origin: float
    numbered: bool = False

    @classmethod
    def learn(
        cls,
        estimator: BaseEstimator,
        table: pd.DataFrame,
        weight: Array,
        n_subjects: int,
        origin: float,
        unseen: UnseenRule,
    ) -> LearnerInputs:
        """Learn from the features of the rows, each with its weight in training."""
        parts = list(everything_in(estimator))
        adapters, numeric = list(map(adapt, parts)), needs_numbers(estimator)
        piped = any(isinstance(part, Pipeline) for part in parts)
        # A user's function or column selector gets text as it was given.
        by_hand = piped and any(callable(part) and not isinstance(part, type) for part in parts)
        native = any(part.reads_categories for part in adapters) and not (by_hand or numeric)
        numbered = native and any(part.needs_numbered_levels for part in adapters)
        numbered &= not may_encode(estimator)
        strata, labels = adapt_final(estimator).strata, {}
        for name, column in table.items():
            category = isinstance(column.dtype, pd.CategoricalDtype)
            if not (category or name in strata or infer_dtype(column) == "string"):
                continue
            coded = column.array if category else pd.Categorical(column.where(weight > 0))
            shares = np.bincount(coded.codes + 1, weight, len(coded.categories) + 1)[1:]
            if numeric and name not in strata and infer_dtype(coded.categories) == "string":
                # Codes such as "250.1" would be cast to one quantity, without a complaint from the learner.
                if np.count_nonzero(shares) > 2:
                    raise _text_error([name])
                category = False
            if np.count_nonzero(shares) > max(n_subjects / 2, 2):
                continue  # an identifier, whose values a model must not keep
            levels = (
                coded.categories.tolist()
                if len(shares) <= n_subjects
                else coded.categories[shares > 0].tolist()
            )
            shares = shares if len(levels) == len(shares) else shares[shares > 0]
            check_spelling(levels, f"Column {name!r}")
            strict = name in strata or numbered or (native and not piped)
            category |= native and name not in strata
            known = Levels([name], levels, (shares / weight.sum()).tolist(), unseen)
            labels[name] = CategoryInput(known, category, bool(coded.ordered), strict)
        names = {name: name for name in table.columns}
        if not piped and any(part.needs_plain_names for part in adapters):
            names = _plain_names(list(names))
        return cls(names, labels, origin, numbered)

    def select(self, features: pd.DataFrame) -> pd.DataFrame:
        """Return the columns that the learner gets, under their own names."""
        features = with_text_names(features)
        require_columns(self.names, features.columns)
        return features if list(features.columns) == list(self.names) else features[list(self.names)]

    def prepare(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return selected columns as the learner is to get them."""
        table = table.copy(deep=False)
        for name, labels in self.labels.items():
            codes = match_labels(table[name], labels.levels.labels)
            unseen = (codes < 0) & table[name].notna().to_numpy()
            extra, others = pd.factorize(table[name].to_numpy(object)[unseen])
            codes[unseen] = labels.levels.size + extra
            coded = pd.Categorical.from_codes(codes, [*labels.levels.labels, *others], labels.ordered)
            if self.numbered:  # by a range, since XGBoost refuses an array of levels that Dask has misaligned
                coded = pd.Categorical.from_codes(codes + 1, pd.RangeIndex(len(coded.categories) + 1))
            # Text keeps its type, by which a user's column selector may look for it.
            kind = table[name].dtype if isinstance(table[name].dtype, pd.StringDtype) else None
            table[name] = coded if labels.category else pd.Series(np.asarray(coded), table.index, kind)
        if self.origin and "landmark" in self.names:
            table["landmark"] = table["landmark"] - self.origin
        table.columns = list(self.names.values())
        return table

    def with_known_levels(self, table: pd.DataFrame, ids: pd.Index) -> tuple[pd.DataFrame, Index, Array]:
        """Return rows to predict for, the row of `table` that each stands for, and its weight in that.

        If unseen levels are averaged, a row with one becomes a row for each level of training.
        """
        source, weight = np.arange(len(table)), np.ones(len(table))
        for name, labels in self.labels.items():
            levels = labels.levels
            shares = np.append(levels.shares, 0)
            unseen = (shares[match_labels(table[name], levels.labels)] == 0) & table[name].notna().to_numpy()
            if not (unseen.any() and shares.any() and (labels.strict or levels.averages())):
                continue
            levels.admit(table[name][unseen].unique(), ids[source[unseen]])
            common = levels.commonest
            kept, level = np.flatnonzero(~unseen), np.tile(common, unseen.sum())
            rows = np.append(kept, np.repeat(np.flatnonzero(unseen), len(common)))
            values = np.append(
                table[name].to_numpy(object)[kept], np.array(levels.labels, dtype=object)[level]
            )
            table, source, weight = take_rows(table, rows), source[rows], weight[rows]
            table[name] = values
            weight[len(kept) :] *= shares[level]
        return table, source, weight


def _plain_names(names: list[str]) -> dict[str, str]:
    """Replace the characters that XGBoost or LightGBM refuse in a name, as in "sodium [mmol/l]"."""
    plain: dict[str, str] = {}
    for name in names:
        new = re.sub(r'[\s\[\]{}<",:]', "_", name)
        while new != name and (new in names or new in plain.values()):
            new += "_"
        plain[name] = new
    return plain


@contextmanager
def naming_bad_features(
    learner: BaseEstimator, table: pd.DataFrame, row: Index, ids: pd.Index
) -> Iterator[None]:
    """If a learner fails, name any column and subjects that it is known not to take.

    The learner gets the rows `row` of `table`, which has the `ids`. Nothing is refused beforehand, since a
    step inside the learner may drop a column or fill it in.
    """
    try:
        yield
    except DataError:
        raise
    except (ValueError, TypeError) as error:
        check_finite(table.take(row), ids[row], missing_too=needs_complete_rows(learner))
        labels = table.select_dtypes(exclude=["number", "bool"]).astype(object)
        strata = adapt_final(learner).strata
        text = [name for name in labels if name not in strata and str in set(map(type, labels[name]))]
        if text and needs_numbers(learner):
            raise _text_error(text) from error
        raise


def _text_error(names: list[str]) -> DataError:
    return DataError(
        f"The learner needs numbers, but columns {first_few(names)} hold text or categories. "
        "Code them first, for example with a OneHotEncoder."
    )


def check_finite(features: pd.DataFrame, ids: pd.Index, *, missing_too: bool = True) -> None:
    """Refuse infinite features, and missing ones unless told not to; `ids` has one entry per row."""
    for name, column in features.items():
        if (bad := ((column.isna() & missing_too) | column.isin([np.inf, -np.inf])).to_numpy(bool)).any():
            raise MissingValueError(
                f"{name!r} is missing or infinite at a landmark for subjects {first_few(ids[bad].unique())}, "
                "and the learner cannot take that. Put an imputer after the LandmarkBuilder, or leave those "
                "subjects out with make_cohort's complete_cases=True.",
                name,
                ids[bad].unique(),
            )
