"""Who the subjects of a table are, and the columns that hold one value for each."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sksurvjm.cohort._columns import plain_column, read_column
from sksurvjm.cohort._frames import require_columns
from sksurvjm.cohort._history import VISITS, History, is_reserved
from sksurvjm.exceptions import DataError, first_few


def name_list(names: Any) -> list[Any]:
    """Return None, one name or several as a list without repeats."""
    if names is None:
        return []
    several = isinstance(names, Iterable) and not isinstance(names, str)
    return list(dict.fromkeys(names)) if several else [names]


def check_covariate_names(baseline: list[Any], varying: list[Any]) -> None:
    """Check that the chosen columns can sit side by side in a cohort."""
    if both := [name for name in baseline if name in varying]:
        raise DataError(f"{first_few(both)} cannot be both baseline and varying; copy it under another name.")
    taken = [name for name in baseline if name == VISITS] + [
        name for name in varying if name == "time" or is_reserved(name)
    ]
    if taken:
        raise DataError(f"A cohort keeps the name {first_few(taken)} for its own use; rename that column.")


def check_outcome_left_out(covariates: list[Any], outcome: list[Any]) -> None:
    """Refuse the columns of the outcome as covariates, as a list of "all the other columns" may have them."""
    if leaked := [name for name in outcome if name in covariates]:
        raise DataError(
            f"{first_few(leaked)} is part of the outcome, so a model that had it as a covariate would know "
            "the future. Take it out of baseline= and varying=."
        )


@dataclass(frozen=True)
class Subjects:
    """A table with one or more rows per subject.

    Attributes
    ----------
    table : pandas.DataFrame
    ids : pandas.Index
        In order of first appearance; a MultiIndex for an id of several columns.
    position : ndarray of int
        Each row's subject, or -1 for an empty row.
    """

    table: pd.DataFrame
    ids: pd.Index
    position: NDArray[np.intp]

    @classmethod
    def read(cls, table: pd.DataFrame, id: Any, columns: list[Any], label: str) -> Subjects:
        """Find the subjects of a table; a row that lacks an id must be empty in the other `columns`."""
        keys = name_list(id) or [None]  # which the check of the columns then reports
        if unmoved := [key for key in keys if key not in table.columns and key in table.index.names]:
            table = table.assign(**{key: table.index.get_level_values(key) for key in unmoved})
        require_columns([*keys, *columns], table.columns, label)
        named = table[keys].notna().all(axis=1).to_numpy()
        if not named.all():
            filled = table.loc[~named, name_list([*keys, *columns])].notna().any(axis=1)
            if filled.any():
                raise DataError(
                    f"{label} has {filled.sum()} rows with values but no {first_few(keys)} (rows "
                    f"{first_few(filled.index[filled])}); give them their id or drop them."
                )
        levels = [_id_values(table[key][named]) for key in keys]
        codes, uniques = (levels[0] if len(keys) == 1 else pd.MultiIndex.from_arrays(levels)).factorize()
        for level in uniques.levels if len(keys) > 1 else [uniques]:
            _check_spelling(level)
        position = np.full(len(table), -1, dtype=np.intp)
        position[named] = codes
        return cls(table, uniques.set_names(keys), position)

    def constant(self, name: Hashable) -> pd.Series:
        """Return a column's one value per subject, which any of their rows may hold."""
        column = plain_column(self.table[name])
        values = (column.cat.codes if isinstance(column.dtype, pd.CategoricalDtype) else column).to_numpy()
        filled = np.flatnonzero(column.notna().to_numpy())
        owner = self.position[filled]
        source = np.full(len(self.ids), -1)
        source[owner] = filled
        differ = values[filled] != values[source[owner]]
        if differ.any():
            example = column.iloc[[filled[differ][0], source[owner[differ][0]]]]
            raise DataError(
                f"Column {name!r} varies within subjects {first_few(self.ids[np.unique(owner[differ])])} "
                f"(as in {first_few(example)}), but must hold one value for each. Correct it; or, for a "
                "covariate that changes, name it in varying=; or, for a table of (start, stop] rows, use "
                "from_start_stop."
            )
        taken = column.array.take(source, allow_fill=bool((source < 0).any()))
        return pd.Series(
            taken, index=self.ids, name=name, dtype=column.dtype if column.dtype == object else None
        )

    def cohort(self, baseline: list[Any], history: History) -> pd.DataFrame:
        """Return `X`: the baseline columns, then the visits."""
        columns = {name: read_column(self.constant(name), codes=True) for name in baseline}
        return pd.DataFrame({**columns, VISITS: history.to_column()}, index=self.ids)


def _check_spelling(ids: pd.Index) -> None:
    """Refuse text ids that would split one subject in two, or make one subject of all who lack an id."""
    if ids.dtype.kind == "O":
        text = pd.Index([str(value).strip() for value in ids])
        if (alike := text.duplicated(keep=False) | (text == "")).any():
            raise DataError(
                f"The ids {first_few(ids[alike])} are blank, or differ only in spaces or type. Correct "
                "them, as .astype(str).str.strip() does."
            )


def _id_values(column: pd.Series) -> pd.Index:
    values = np.asarray(plain_column(column))
    # One empty row is enough to turn a column of whole numbers into floats.
    if values.dtype.kind == "f" and np.isfinite(values).all() and (values == np.floor(values)).all():
        if np.abs(values).max(initial=0) >= 2.0 ** (np.finfo(values.dtype).nmant + 1):
            raise DataError(
                f"The ids in {column.name!r} are too long for floating point, so different subjects may "
                'share one; read the column as text or with dtype "Int64".'
            )
        values = values.astype(np.int64)
    return pd.Index(values)
