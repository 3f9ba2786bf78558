"""Values that stand in for missing landmark features, of numbers and of text alike."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from sksurvjm.partitions import Tally

MISSING = "missing"


def count_values(features: pd.DataFrame) -> dict[Hashable, Any]:
    """Return the sum and the number of each numeric column's values, and the tally of any other column."""
    return {
        name: (float(column.astype(np.float64).sum()), int(column.count()))
        if is_numeric_dtype(column) and not is_bool_dtype(column)
        else Tally.of(column.to_frame())
        for name, column in features.items()
    }


def learn_fill_values(counted: Mapping[Hashable, Any]) -> dict[Hashable, Hashable]:
    """Return what fills each column: the mean of numbers, or else a level.

    Text that is sometimes missing in training gets a level of its own for that. Any other column of labels
    gets its commonest one, since a model could know nothing of a new level.
    """
    fills: dict[Hashable, Hashable] = {}
    for name, own in counted.items():
        if not isinstance(own, Tally):
            fills[name] = own[0] / max(own[1], 1)
        elif own.values.isna().any() and all(isinstance(level, str) for level in own.values.dropna()):
            fills[name] = MISSING
        else:
            count = own.count * own.values.notna().to_numpy()
            fills[name] = own.values[count == count.max()].sort_values().tolist()[0]
    return fills


def filled(features: pd.DataFrame, fills: Mapping[Hashable, Hashable]) -> pd.DataFrame:
    """Return the features with no missing value in the columns of `fills`."""
    features = features.copy(deep=False)
    for name, fill in fills.items():
        if name not in features or not (missing := (column := features[name]).isna()).any():
            continue
        if isinstance(column.dtype, pd.CategoricalDtype):
            column = column if fill in column.cat.categories else column.cat.add_categories([fill])
            features[name] = column.fillna(fill)
        else:
            values = np.where(missing, np.array(fill, object), column.to_numpy(object))
            features[name] = values.astype(type(fill) if isinstance(fill, float | bool) else object)
    return features
