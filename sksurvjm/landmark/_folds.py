"""Splits of rows that keep each subject on one side."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_random_state

from sksurvjm.base import takes_groups
from sksurvjm.numerics import Index

_DEFAULT_FOLDS = 5

Folds = list[tuple[Index, Index]]


def folds_of_subjects(cv: Any, y: NDArray[Any], subject: Index) -> Folds:
    """Return the folds of rows that a number or a splitter stands for."""
    position, kind = _subjects(y, subject)
    if cv is None or isinstance(cv, int | np.integer):
        # The subjects with each outcome are dealt out in turn.
        n_folds, fold = cv or _DEFAULT_FOLDS, np.empty(len(kind), dtype=np.intp)
        if n_folds > len(kind):
            raise ValueError(f"{len(kind)} subjects cannot be split in {n_folds} folds; use fewer.")
        fold[np.argsort(kind, kind="stable")] = np.arange(len(kind)) % n_folds
        return [
            (np.flatnonzero(fold[position] != k), np.flatnonzero(fold[position] == k)) for k in range(n_folds)
        ]
    if not hasattr(cv, "get_metadata_routing") or takes_groups(cv):
        return list(cv.split(subject[:, None], y, subject))
    # A splitter that ignores groups, such as KFold, is given the subjects to split instead of the rows.
    return [
        (np.flatnonzero(np.isin(position, train)), np.flatnonzero(np.isin(position, test)))
        for train, test in cv.split(kind[:, None], kind > 0)
    ]


def draws_folds(model: object) -> bool:
    """Return whether a model's `cv` is left for it to draw, and is no list of folds or "prefit"."""
    cv = vars(model).get("cv", "") if hasattr(model, "fit") and not isinstance(model, type) else ""
    return (
        cv is None or isinstance(cv, int | np.integer) or (hasattr(cv, "split") and not isinstance(cv, str))
    )


def hold_out(share: float, y: NDArray[Any], subject: Index, random_state: Any) -> tuple[Index, Index]:
    """Return the rows to train on, and those of a random share of the subjects with each outcome."""
    position, kind = _subjects(y, subject)
    seeded = isinstance(random_state, np.random.Generator)
    random = random_state if seeded else check_random_state(random_state)
    held = np.zeros(len(kind), dtype=bool)
    for value in np.unique(kind):
        members = random.permutation(np.flatnonzero(kind == value))
        held[members[: min(int(np.ceil(share * len(members))), len(members) - 1)]] = True
    if not held.any():
        raise ValueError("There are too few subjects to hold some out for early stopping; turn it off.")
    return np.flatnonzero(~held[position]), np.flatnonzero(held[position])


def _subjects(y: NDArray[Any], subject: Index) -> tuple[Index, Index]:
    """Return each row's place among the subjects, and the rank of each subject's rarest outcome."""
    position = np.unique(subject, return_inverse=True)[1]
    _, label, count = np.unique(y["event"] if y.dtype.names else y, return_inverse=True, return_counts=True)
    rank = np.append(0, 1 + np.argsort(np.argsort(-count[1:], kind="stable")))
    kind = np.zeros(position.max() + 1, dtype=np.intp)
    np.maximum.at(kind, position, rank[label])
    return position, kind
