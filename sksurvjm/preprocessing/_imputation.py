"""Values that stand in for missing landmark features, of numbers and of text alike."""

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

MISSING = "missing"


def learn_fill_values(features: pd.DataFrame) -> dict[Hashable, Hashable]:
    """Return what fills each column: the mean of numbers, or else a level.

    Text that is sometimes missing in training gets a level of its own for that. Any other column of labels
    gets its commonest one, since a model could know nothing of a new level.
    """
    fills: dict[Hashable, Hashable] = {}
    for name, column in features.items():
        known = column.dropna()
        if is_numeric_dtype(column) and not is_bool_dtype(column):
            fills[name] = float(known.mean()) if len(known) else 0.0
        elif len(known) < len(column) and all(isinstance(level, str) for level in known.unique()):
            fills[name] = MISSING
        else:
            fills[name] = known.mode().tolist()[0]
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
