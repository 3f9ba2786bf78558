"""A label for each subject, as ``by=`` and ``groups=`` take it: a column's name, a Series or an array."""

from collections.abc import Hashable
from typing import TypeAlias, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sksurvjm.cohort import check_spelling, has_ids, require_columns
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.numerics import Index

# The name of a baseline column, a Series by id or an array by position; or a list or a frame of several.
GroupLabels: TypeAlias = str | pd.Series | pd.DataFrame | ArrayLike


def baseline_column(
    column: GroupLabels, name: str, ids: pd.Index, baseline: pd.DataFrame | None
) -> pd.Series:
    """Return the baseline column that the argument `name` names."""
    if baseline is None:
        raise ValueError(f"{name}={column!r} names a column, so pass the cohort as X=; or pass its values.")
    require_columns([cast(Hashable, column)], baseline.columns)
    return baseline[column].set_axis(ids)


def read_labels(labels: GroupLabels, name: str, ids: pd.Index, baseline: pd.DataFrame | None) -> pd.Series:
    """Return one label per subject, by position; `name` is the argument's, for the messages."""
    if several := _several(labels, len(ids), baseline):
        return _crossed([read_labels(each, name, ids, baseline) for each in several])
    if np.ndim(labels) == 0:
        labels = baseline_column(labels, name, ids, baseline)
    elif isinstance(labels, pd.Series) and has_ids(ids) and not labels.index.equals(ids):
        if labels.index.is_unique and ids.isin(labels.index).all():
            labels = labels.reindex(ids)
        elif not labels.index.equals(pd.RangeIndex(len(ids))):
            raise DataError(f"{name} must have one label for each id of y; align it with .loc[y.index].")
    if np.shape(labels) != (len(ids),):
        raise DataError(
            f"{name} has shape {np.shape(labels)}; give one label for each of {len(ids)} subjects."
        )
    column = pd.Series(labels).reset_index(drop=True)
    if column.dtype.kind not in "biuf":
        check_spelling(column.dropna().unique(), name)
    return column


def _several(labels: GroupLabels, n_subjects: int, baseline: pd.DataFrame | None) -> list[GroupLabels]:
    """Return the columns that `labels` lists; none if it is itself one column, or the name of one."""
    if isinstance(labels, pd.DataFrame):
        return [column for _, column in labels.items()]
    if not isinstance(labels, list) or not labels:
        return []
    if isinstance(labels[0], pd.Series | np.ndarray | pd.Index):
        return labels
    names = all(isinstance(each, str | pd.Series | np.ndarray | pd.Index) for each in labels)
    if names and baseline is not None and isinstance(labels[0], str) and labels[0] in baseline:
        return labels if len(labels) != n_subjects or len(labels) <= baseline.shape[1] else []
    return []


def _crossed(columns: list[pd.Series]) -> pd.Series:
    """Return a tuple of labels for each subject, as categories in the columns' own order."""
    if len(columns) == 1:
        return columns[0]
    codes, levels = zip(
        *(pd.factorize(each, sort=True, use_na_sentinel=False) for each in columns), strict=True
    )
    cells, cell = np.unique(np.column_stack(codes), axis=0, return_inverse=True)
    labels = zip(*(own.take(code).tolist() for own, code in zip(levels, cells.T, strict=True)), strict=True)
    return pd.Series(pd.Categorical.from_codes(cell.ravel(), pd.Index(list(labels), tupleize_cols=False)))


def read_clusters(groups: GroupLabels, ids: pd.Index, baseline: pd.DataFrame | None) -> Index:
    """Return the number of each subject's cluster."""
    codes = pd.factorize(read_labels(groups, "groups", ids, baseline), sort=True)[0]
    if (codes < 0).any():
        raise DataError(f"groups is missing for subjects {first_few(ids[codes < 0])}; give each one.")
    return codes
