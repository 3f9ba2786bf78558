"""A label for each subject, as ``by=`` and ``groups=`` take it: a column's name, a Series or an array."""

from collections.abc import Hashable
from typing import TypeAlias, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sksurvjm.cohort import check_spelling, has_ids, require_columns
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.numerics import Index

# The name of a baseline column, a Series by id, or an array by position.
GroupLabels: TypeAlias = str | pd.Series | ArrayLike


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


def read_clusters(groups: GroupLabels, ids: pd.Index, baseline: pd.DataFrame | None) -> Index:
    """Return the number of each subject's cluster."""
    codes = pd.factorize(read_labels(groups, "groups", ids, baseline), sort=True)[0]
    if (codes < 0).any():
        raise DataError(f"groups is missing for subjects {first_few(ids[codes < 0])}; give each one.")
    return codes
