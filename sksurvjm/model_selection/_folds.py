"""The folds of a comparison, drawn once for all models."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold, check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import check_random_state
from sklearn.utils.validation import has_fit_parameter

from sksurvjm.base import takes_groups
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.metrics import Study, read_labels

Positions = NDArray[np.intp]
Fold = tuple[Positions, Positions]


def read_groups(groups: Any, study: Study) -> Positions | None:
    """Return a cluster code for each subject, or None if the subjects are independent."""
    if groups is None:
        return None
    codes = pd.factorize(read_labels(groups, study, "groups"), sort=True)[0]
    if (codes < 0).any():
        raise DataError(
            f"groups is missing for subjects {first_few(study.outcome.ids[codes < 0])}; give each one."
        )
    return codes


def draw_folds(
    cv: Any, n_repeats: int, random_state: Any, study: Study, groups: Positions | None
) -> list[Fold]:
    """Return the positions of the training and test subjects of every fold."""
    if not isinstance(n_repeats, Integral) or n_repeats < 1:
        raise ValueError(f"n_repeats must be a positive integer; got {n_repeats!r}.")
    event, ids = study.outcome.event, study.outcome.ids
    if isinstance(cv, Integral):
        # A bootstrap sample repeats ids, and a subject's copies must stay on one side.
        together = pd.factorize(ids)[0] if groups is None and not ids.is_unique else groups
        return _stratified(int(cv), n_repeats, check_random_state(random_state), event, together)
    if n_repeats != 1:
        raise ValueError("n_repeats needs an integer cv; otherwise pass a splitter such as RepeatedKFold.")
    splitter = check_cv(cv)
    splits = splitter.split(study.frame, event, groups if takes_groups(splitter) else None)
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
    n_folds: int, n_repeats: int, rng: np.random.RandomState, event: NDArray, groups: Positions | None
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


def groups_parameter(model: Any) -> str | None:
    """Return the name under which a model's ``fit`` takes groups for its own folds, if it does."""
    if isinstance(model, Pipeline):
        step, final = model.steps[-1]
        name = groups_parameter(final)
        return name and f"{step}__{name}"
    nested = has_fit_parameter(model, "groups") or takes_groups(getattr(model, "cv", None))
    return "groups" if nested else None
