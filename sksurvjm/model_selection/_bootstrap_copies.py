"""A bootstrap resample, and a model made ready for the copies of subjects and clusters that it holds."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import check_cv

from sksurvjm.base import takes_groups
from sksurvjm.cohort import Cohort, OutcomeTable, name_list, read_schema
from sksurvjm.landmark import LandmarkPredictor
from sksurvjm.metrics import ValidationStudy
from sksurvjm.model_selection._folds import keep_groups_in_search
from sksurvjm.model_selection.ensemble import OutOfFoldEstimator
from sksurvjm.numerics import Index
from sksurvjm.prediction import take_subjects


@dataclass(frozen=True)
class Resample:
    """The position of each subject drawn, and which copy of them it is, counted from 0."""

    subject: Index
    copy: Index

    @classmethod
    def draw(cls, unit: Index, rng: np.random.Generator) -> Self:
        """Draw as many units as there are, with replacement, each with all of its subjects."""
        n_units = unit.max() + 1
        copies = np.bincount(rng.integers(n_units, size=n_units), minlength=n_units)[unit]
        subject = np.repeat(np.arange(len(unit)), copies)
        return cls(subject, np.arange(len(subject)) - np.searchsorted(subject, subject))

    def prepare(self, model: BaseEstimator, X: Cohort, clustered: bool) -> tuple[BaseEstimator, Cohort]:
        """Return a clone whose folds keep copies together, and the resample with its clusters told apart."""
        model, clusters = clone(model), set[Hashable]()
        if read_schema(X).patient:
            keep_groups_in_search(model)
        for step in _steps(model):
            clusters.update(name_list(getattr(step, "cluster", None)))
            if not hasattr(step, "cv") or isinstance(step.cv, str):
                continue
            own_folds = isinstance(step, OutOfFoldEstimator) and isinstance(step.cv, int | np.integer)
            if not own_folds and not (clustered and takes_groups(step.cv)):
                step.cv = _CopiesTogether(check_cv(step.cv), self.subject)
        if clustered and isinstance(X, pd.DataFrame):
            X = X.copy(deep=False)
            for name in clusters & set(X.columns):
                X[name] = self._told_apart(X[name])
        return model, X

    def _told_apart(self, labels: pd.Series) -> np.ndarray:
        """Give each later copy of a cluster a label of its own, so that it has a frailty of its own."""
        values = labels.to_numpy()
        if values.dtype.kind in "iuf":
            return values + self.copy * (np.ptp(values) + 1)
        return np.array([f"{v} (copy {k})" if k else str(v) for v, k in zip(values, self.copy, strict=True)])


def one_row_each(
    X: Cohort, y: OutcomeTable, horizon: float, options: dict[str, Any]
) -> tuple[Cohort, OutcomeTable, ValidationStudy]:
    """Return a cohort and its study, with counts written out as rows so that each can be drawn alone."""
    study = ValidationStudy(y, X, horizon=horizon, **options)
    study.require_cause()
    if study.sampled or (study.sample_weight == 1).all():
        return X, y, study
    rows = np.repeat(np.arange(len(study.sample_weight)), study.sample_weight.astype(np.intp))
    X, y = take_subjects(X, rows), take_subjects(y, rows)
    each = {name: getattr(study, name) for name in ("groups", "follow_up_end")}
    options = options | {name: values[rows] for name, values in each.items() if values is not None}
    options["sample_weight"] = None
    return X, y, ValidationStudy(y, X, horizon=horizon, **options)


def _steps(value: object) -> Iterator[Any]:
    """Yield the estimators at any depth, the candidates in a parameter grid among them."""
    if isinstance(value, Mapping | list | tuple):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _steps(part)
    # The first is never refitted, and the second splits its rows by id already.
    elif isinstance(value, BaseEstimator) and not isinstance(value, FrozenEstimator | LandmarkPredictor):
        yield value
        yield from _steps(value.get_params(deep=False))


@dataclass(frozen=True, eq=False)
class _CopiesTogether:
    """A splitter that deals out the distinct subjects, so that each one's copies stay on one side."""

    cv: Any
    subject: Index

    def split(self, X: Cohort, y: Any = None, groups: object = None) -> Iterator[tuple[Index, Index]]:
        subject = self._subjects(X, y)
        first = np.unique(subject, return_index=True)[1]
        labels = None if y is None else take_subjects(y, first)
        for sides in self.cv.split(first[:, None], labels):
            train, test = (np.flatnonzero(np.isin(subject, subject[first[side]])) for side in sides)
            yield train, test

    def get_n_splits(self, X: Cohort | None = None, y: Any = None, groups: object = None) -> int:
        return len(list(self.split(X, y))) if X is not None else int(self.cv.get_n_splits())

    def _subjects(self, X: Any, y: Any) -> Index:
        if np.shape(X)[0] == len(self.subject):
            return self.subject
        # Inside another estimator's fold, only the index says who is who.
        for table in (y, X):
            if isinstance(table, pd.DataFrame):
                return pd.factorize(table.index)[0]
        raise ValueError(
            "Nested folds cannot tell the copies of a subject apart in arrays; pass data frames."
        )
