"""The folds of a comparison, drawn once for all models."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.model_selection import (
    BaseCrossValidator,
    GroupKFold,
    StratifiedGroupKFold,
    StratifiedKFold,
    check_cv,
)
from sklearn.pipeline import Pipeline
from sklearn.utils import check_random_state
from sklearn.utils.validation import has_fit_parameter

from sksurvjm.base import is_search, takes_groups
from sksurvjm.exceptions import DataError
from sksurvjm.metrics import ValidationStudy
from sksurvjm.numerics import Index

Fold: TypeAlias = tuple[Index, Index]
Splitter: TypeAlias = int | BaseCrossValidator | Iterable[tuple[ArrayLike, ArrayLike]]
Seed: TypeAlias = int | np.random.RandomState | None


def draw_folds(
    cv: Splitter, n_repeats: int, random_state: Seed, study: ValidationStudy, by_id: bool = False
) -> list[Fold]:
    """Return the positions of the training and test subjects of every fold.

    With `by_id` they are drawn as if the subjects were in order of id, so that partitions change nothing.
    """
    if not isinstance(n_repeats, Integral) or n_repeats < 1:
        raise ValueError(f"n_repeats must be a positive integer; got {n_repeats!r}.")
    event, ids, groups = study.outcome.event, study.outcome.ids, study.groups
    if groups is None and (patient := study.outcome.schema.patient):
        raise DataError(
            f"y has lost its column {patient!r}, which keeps each patient's admissions in one fold. Keep "
            "that column, or pass groups=."
        )
    if study.endpoint.earlier:
        event = study.first_events()
    if by_id:
        order = ids.argsort() if isinstance(cv, Integral) or hasattr(cv, "split") else np.arange(len(ids))
        if groups is not None:
            # Patients are numbered as they first appear, and other groups by their labels.
            groups = pd.factorize(groups[order])[0] if groups is study.outcome.patient else groups[order]
        given = event[order], ids[order], groups, study.frame.take(order)
        return [
            (np.sort(order[train]), np.sort(order[test]))
            for train, test in _draw(cv, n_repeats, random_state, *given)
        ]
    return _draw(cv, n_repeats, random_state, event, ids, groups, study.frame)


def _draw(
    cv: Any,
    n_repeats: int,
    random_state: Any,
    event: Index,
    ids: pd.Index,
    groups: Index | None,
    X: pd.DataFrame,
) -> list[Fold]:
    if isinstance(cv, Integral):
        # A bootstrap sample repeats ids, and a subject's copies must stay on one side.
        together = pd.factorize(ids)[0] if groups is None and not ids.is_unique else groups
        return _stratified(int(cv), n_repeats, check_random_state(random_state), event, together)
    if n_repeats != 1:
        raise ValueError("n_repeats needs an integer cv; otherwise pass a splitter such as RepeatedKFold.")
    splitter = check_cv(cv)
    splits = splitter.split(X, event, groups if takes_groups(splitter) else None)
    everyone = np.arange(len(event))
    folds = [(everyone[train], everyone[test]) for train, test in splits]
    if not folds:
        raise ValueError("cv gives no folds; a generator can be used only once.")
    unit = everyone if groups is None else groups
    if any(np.isin(unit[test], unit[train]).any() for train, test in folds):
        raise ValueError(
            f"cv puts a {'subject' if groups is None else 'group'} on both sides of a fold. Pass an integer, "
            "or a splitter that keeps them apart (GroupKFold for groups)."
        )
    return folds


def _stratified(
    n_folds: int, n_repeats: int, rng: np.random.RandomState, event: Index, groups: Index | None
) -> list[Fold]:
    n_units = len(event) if groups is None else groups.max() + 1
    units = "subjects" if groups is None else "groups"
    if n_units == 1:
        raise DataError(f"Cross-validation needs several {units}, and these data are one sample.")
    if not 2 <= n_folds <= n_units:
        raise ValueError(f"cv must be from 2 to the number of {units}, {n_units}; got {n_folds}.")
    # An outcome too rare to reach every fold is dealt out with the commonest.
    counts = np.bincount(event)
    labels = np.where(counts[event] < n_folds, counts.argmax(), event)
    kind = StratifiedKFold if groups is None else StratifiedGroupKFold
    splitter = kind(n_folds, shuffle=True, random_state=rng)
    return [fold for _ in range(n_repeats) for fold in splitter.split(labels, labels, groups)]


def keep_groups_in_search(model: BaseEstimator) -> None:
    """Change a search whose splitter would part a group, so that it has as many folds of whole groups."""
    if isinstance(model, Pipeline):
        keep_groups_in_search(model[-1])
    elif (
        is_search(model)
        and not takes_groups(model.cv)
        and hasattr(splitter := check_cv(model.cv), "n_splits")
    ):
        model.cv = GroupKFold(max(splitter.n_splits, 2))


def fit_parameter(model: BaseEstimator, name: str) -> str | None:
    """Return the argument of a model's ``fit`` that reaches its own folds as `name`, if there is one."""
    if isinstance(model, Pipeline):
        step, final = model.steps[-1]
        route = fit_parameter(final, name)
        return route and f"{step}__{route}"
    if name == "groups":  # a search keeps these for its splitter
        return name if has_fit_parameter(model, name) or takes_groups(getattr(model, "cv", None)) else None
    if is_search(model):
        return fit_parameter(model.estimator, name)
    return name if has_fit_parameter(model, name) else None
