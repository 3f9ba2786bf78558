"""What the two transformers share: reading a cohort, scikit-learn's interface, and the finished table."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping
from copy import copy
from dataclasses import replace
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sksurvjm.base import PartitionedCohort, check_partition
from sksurvjm.cohort import (
    Cohort,
    History,
    KeepsSchema,
    Outcome,
    OutcomeTable,
    Records,
    Rows,
    as_frame,
    as_numbers,
    by_partition,
    match_labels,
    name_list,
    read_cohort,
    read_history,
    read_outcome,
    require_columns,
    split_cohort,
)
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.numerics import Array, Flags, Index
from sksurvjm.partitions import Parts, is_partitioned, partitions_of, refuse
from sksurvjm.records import require

T = TypeVar("T")
# The baseline columns, the history and, if it was given, the outcome.
Training = tuple[pd.DataFrame, History, Outcome | None]
Columns = list[tuple[Hashable, ArrayLike]]

VISITS = "The visit history"


# scikit-learn's wrapping of the output is off: under a global setting of "polars" it would drop the index.
class RowTransformer(KeepsSchema, TransformerMixin, BaseEstimator, ABC, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Base of the transformers that expand a cohort to several rows per subject."""

    fields_: list[str]
    _baseline_columns: list[Hashable]
    _numeric_fields: list[str]
    _names_out: list[Hashable]
    _n_subjects: int | None

    @abstractmethod
    def _learn(self, baseline: pd.DataFrame, history: History, outcome: Outcome | None) -> None:
        """Check the parameters, and set `fields_` and any other fitted state."""

    @abstractmethod
    def _expand(self, baseline: pd.DataFrame, history: History, outcome: Outcome | None) -> Rows:
        """Return every row or, given the outcome, the training rows."""

    @abstractmethod
    def _table(self, rows: Rows, outcome: Outcome) -> tuple[Index, Columns]:
        """Return the row behind each line of the finished table, and its columns but for the id."""

    def fit(self, X: Cohort, y: OutcomeTable | None = None) -> Self:
        """Learn the columns of the cohort `X`."""
        (self._fit_partitions if is_partitioned(X, y) else self._fit)(X, y)
        return self

    def transform(self, X: Cohort) -> pd.DataFrame:
        """Return every row of the cohort `X`, with its subject and span in the index."""
        if is_partitioned(X):
            return by_partition(type(self).transform, locals())
        return self._expand(*self._read(X), None).to_frame()

    def fit_transform(self, X: Cohort, y: OutcomeTable | None = None) -> pd.DataFrame:
        """Fit, and return only the rows that a model trains on; without `y`, every row.

        `y` only selects rows, and changes no feature.
        """
        if is_partitioned(X, y):
            cohort, fitted = self._fit_partitions(X, y), copy(self)
            if cohort is None:
                return self.transform(X)
            return cohort.as_frames(
                lambda part: fitted._expand(*fitted._read(part.X), part.outcome).to_frame()
            )
        return self._expand(*self._fit(X, y)).to_frame()

    def to_table(self, X: Cohort, y: OutcomeTable) -> pd.DataFrame:
        """Return the time at risk as one flat table, ready for lifelines or R.

        An unfitted transformer fits a copy of itself on `X`.

        Parameters
        ----------
        X, y : cohort

        Returns
        -------
        pandas.DataFrame
            ``id, start, stop, event`` from the splitter, or ``id, landmark, time, event`` from the builder
            (`time` counts from the landmark), then the features. `event` is boolean, or the cause if there
            are several. An id of several columns keeps their names. With an event history, the splitter adds
            ``state`` and a column per named event. With interval-censored events, the splitter adds
            ``after``, and the builder has several lines for a case, each with its ``weight``.
        """
        if is_partitioned(X, y):
            fitted = copy(self) if self.__sklearn_is_fitted__() else clone(self).fit(X, y)
            cohort = PartitionedCohort.read(type(self).__name__, X, y)
            fitted.schema_.check_outcome(cohort.schema)
            refuse(f"{type(self).__name__}.to_table", {"events in intervals": cohort.counts.has_intervals})
            return cohort.as_frames(lambda part: fitted._flat_table(fitted._read(part.X), part.outcome))
        if self.__sklearn_is_fitted__():
            fitted, (baseline, history), outcome = self, self._read(X), None
        else:
            baseline, history, outcome = (fitted := clone(self))._fit(X, y)
        if outcome is None:
            outcome = read_outcome(y, baseline.index, history)
            fitted.schema_.check_outcome(outcome.schema)
        return fitted._flat_table((baseline, history), outcome)

    def _flat_table(self, cohort: tuple[pd.DataFrame, History], outcome: Outcome) -> pd.DataFrame:
        rows = self._expand(*cohort, outcome)
        row, columns = self._table(rows, outcome)
        ids = rows.ids[rows.subject[row]]
        names = ids.names if ids.nlevels > 1 else ["id"]
        head = [(name, ids.get_level_values(level).array) for level, name in enumerate(names)]
        return new_frame([*head, *columns], pd.RangeIndex(len(ids)))

    def get_feature_names_out(self, input_features: Iterable[str] | None = None) -> NDArray[np.object_]:
        """Return the names of the output columns."""
        check_is_fitted(self)
        if input_features is not None and list(input_features) != list(self.feature_names_in_):
            raise ValueError("input_features is not equal to feature_names_in_.")
        return np.array(self._names_out, dtype=object)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Accept "pandas" or "default": the output is always a pandas frame, since it needs an index."""
        if transform not in (None, "default", "pandas"):
            raise ValueError(
                f"{type(self).__name__} keeps each row's subject in a pandas index, so it cannot give "
                f'{transform!r} output. Use transform="pandas".'
            )
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_features_in_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = []
        return tags

    def _fitted_for(self, X: Cohort) -> Self:
        """Return this transformer or, if it is not fitted, a copy fitted on `X`."""
        return self if self.__sklearn_is_fitted__() else clone(self).fit(X)

    def _fit(self, X: Cohort, y: OutcomeTable | None) -> Training:
        frame = as_frame(X)
        baseline, history, outcome = (*read_history(frame), None) if y is None else read_cohort(frame, y)
        if not len(frame):
            raise DataError("X has no subjects.")
        training = self._fit_columns(frame, baseline, history, outcome)
        self._learn_from_all(lambda function: function(training))
        return training

    def _fit_columns(
        self, frame: pd.DataFrame, baseline: pd.DataFrame, history: History, outcome: Outcome | None
    ) -> Training:
        if kept := [name for name in history.schema.indicators or () if self._keeps_text(name)]:
            others = [name for name in history.schema.indicators or () if name not in kept]
            history = replace(split_cohort(frame)[1], schema=history.schema).with_indicators(others)
        self.schema_ = history.schema
        self._learn(baseline, history, outcome)
        self._n_subjects = len(frame)
        self._baseline_columns = list(baseline.columns)
        self._numeric_fields = [name for name in self.fields_ if history.is_numeric(name)]
        no_one = history.take(np.empty(0, dtype=np.intp))
        self._names_out = list(self._expand(baseline.iloc[:0], no_one, None).features.columns)
        self.feature_names_in_ = np.asarray(frame.columns, dtype=object)
        self.n_features_in_ = frame.shape[1]
        return baseline, history, outcome

    def _fit_partitions(self, X: Any, y: Any) -> PartitionedCohort | None:
        """Fit to a cohort that Dask holds, and return it if there is an outcome."""
        self._check_partitioned()
        cohort = None if y is None else PartitionedCohort.read(type(self).__name__, X, y)
        given: Parts[Any] = partitions_of(X).map(lambda X: (X, None))
        if cohort is not None:
            given = cohort.parts.map(lambda part: (part.X, part.outcome))
        sizes = np.array(given.map(lambda part: len(part[0])).compute())
        if not sizes.any():
            raise DataError("X has no subjects.")
        # One partition shows the columns and their types; what depends on the values is then summed over all.
        self.__dict__.update(given.take([int(sizes.argmax())]).total(_fitted_state, clone(self)))
        self._n_subjects, fitted = int(sizes.sum()), copy(self)
        parts = given.map(lambda part: (*fitted._read(part[0]), part[1]))
        self._learn_from_all(parts.take(np.flatnonzero(sizes)).total)
        return cohort

    def _check_partitioned(self) -> None:
        """Refuse the options that need the whole cohort in one memory."""

    def _learn_from_all(self, total: Callable[..., Any]) -> None:
        """Learn what depends on the values; ``total(function)`` adds a function of the training data up."""

    def _keeps_text(self, name: str) -> bool:
        """Return whether the options treat a field as labels, even if it holds only a word for yes."""
        return False

    def _read(self, X: Cohort) -> tuple[pd.DataFrame, History]:
        """Return the baseline columns, in the order fitted, and the history."""
        check_is_fitted(self)
        baseline, history = split_cohort(as_frame(X))
        history = history.read_as(self.schema_)
        require_columns(self._baseline_columns, baseline.columns)
        if lacking := [name for name in self.fields_ if name not in history]:
            raise DataError(
                f"{VISITS} has no column {first_few(lacking)}; it has {first_few(history.names) or 'none'}. "
                "A test that these subjects never had must still be named in varying=."
            )
        for name in self._numeric_fields:
            if not history.is_numeric(name) and len(records := history.records(name, versions=True)):
                if (numbers := as_numbers(records.values)) is not None:  # yes and no
                    history = history.with_field(name, numbers, records.visit)
                check_numeric([name], history, "it was when the transformer was fitted")
        return baseline[self._baseline_columns], history

    def _records(self, history: History, name: str) -> Records:
        """Return a field's records. One that nobody in this batch has may have been read as any type."""
        records, numeric = history.records(name, versions=True), name in self._numeric_fields
        if len(records) or history.is_numeric(name) == numeric:
            return records
        return replace(records, values=pa.array([], pa.float64() if numeric else pa.string()))

    def _after_load(self) -> None:
        require(set(self._numeric_fields) <= set(self.fields_), "numeric fields among its fields")


def _fitted_state(part: tuple[pd.DataFrame, Outcome | None], transformer: RowTransformer) -> dict[str, Any]:
    frame, outcome = as_frame(part[0]), part[1]
    check_partition(type(transformer).__name__, split_cohort(frame)[1])
    baseline, history = read_history(frame)
    fitted, history = (
        copy(transformer),
        history if outcome is None else replace(history, schema=outcome.schema),
    )
    fitted._fit_columns(frame, baseline, history, outcome)
    return {name: value for name, value in vars(fitted).items() if name not in vars(transformer)}


def named_fields(names: object, known: Iterable[Hashable]) -> list[Any]:
    """Return the fields or columns that an option names. A test's code may be given as a number."""
    given, choices = name_list(names), list(known)
    place = match_labels(given, choices)
    return [
        name if isinstance(name, str) or k < 0 else choices[k] for name, k in zip(given, place, strict=True)
    ]


def by_field(option: Mapping[Any, T] | None, known: Iterable[Hashable]) -> dict[Any, T]:
    """Return an option that is a dict, by the fields that it names."""
    return dict(zip(named_fields(option, known), (option or {}).values(), strict=True))


def check_numeric(names: Iterable[str], history: History, reason: str) -> None:
    """Refuse visit fields of text or categories where numbers are needed."""
    for name in names:
        if not history.is_numeric(name):
            example = first_few(history.records(name).values[:1].to_pylist())
            raise DataError(
                f"Visit field {name!r} holds text or categories ({example}), "
                f"but must be numeric, as {reason}. Convert it to numbers before make_cohort."
            )


def take_columns(frame: pd.DataFrame, rows: Index) -> Columns:
    """Return the chosen rows of each column."""
    return [(name, column.array.take(rows)) for name, column in frame.items()]


def new_frame(columns: Columns, index: pd.Index) -> pd.DataFrame:
    """Return the columns as a frame, refusing a user's column that has the name of one we add."""
    names = pd.Index([name for name, _ in columns])
    if names.has_duplicates:
        raise DataError(
            f"The output would have two columns named {first_few(names[names.duplicated()])}. "
            "Rename yours before make_cohort."
        )
    return pd.DataFrame(dict(columns), index=index, copy=False)


def with_products(
    features: pd.DataFrame, names: list[str], factors: dict[str, Array | Flags]
) -> pd.DataFrame:
    """Add ``<name>_<suffix>``: each named column times each factor, and 0 wherever the factor is."""
    if not names:
        return features
    require_columns(names := named_fields(names, features), features.columns, "The output")
    if text := [name for name in names if not pd.api.types.is_numeric_dtype(features[name])]:
        raise DataError(
            f"Columns {first_few(text)} hold text or categories, so their effect cannot be made to change "
            "with time. Code them as numbers first, for example with a OneHotEncoder."
        )
    products = [
        (f"{name}_{suffix}", np.where(factor != 0, features[name].astype(np.float64), 0) * factor)
        for name in names
        for suffix, factor in factors.items()
    ]
    return new_frame([*features.items(), *products], features.index)
