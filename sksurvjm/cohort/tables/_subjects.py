"""Who the subjects of a table are, and the columns that hold one value for each."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from sksurvjm.cohort._columns import plain_column, read_column, trimmed
from sksurvjm.cohort._frames import require_columns
from sksurvjm.cohort._history import History, is_reserved
from sksurvjm.cohort._labels import label_key, match_labels
from sksurvjm.cohort._nested import history_to_column
from sksurvjm.cohort._schema import Schema
from sksurvjm.cohort._storage import VISITS, attach_schema
from sksurvjm.cohort._time import is_single
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.numerics import Flags, Index


def name_list(names: object) -> list[Any]:
    """Return None, one name or several as a list without repeats."""
    if names is None:
        return []
    return (
        list(dict.fromkeys(names)) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    )


def check_covariate_names(baseline: Sequence[Hashable], varying: Sequence[Hashable]) -> None:
    """Check that the chosen columns can sit side by side in a cohort."""
    if both := [name for name in baseline if name in varying]:
        raise DataError(f"{first_few(both)} cannot be both baseline and varying; copy it under another name.")
    taken = [name for name in baseline if name == VISITS] + [
        name for name in varying if name == "time" or is_reserved(name)
    ]
    if taken:
        raise DataError(f"A cohort keeps the name {first_few(taken)} for its own use; rename that column.")


def check_outcome_left_out(covariates: Sequence[Hashable], outcome: Sequence[Hashable]) -> None:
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
    position: Index

    @classmethod
    def read(
        cls, table: pd.DataFrame, id: str | Sequence[str], columns: Sequence[Hashable], label: str
    ) -> Subjects:
        """Find the subjects of a table; a row that lacks an id must be empty in the other `columns`."""
        keys = name_list(id) or [None]  # which the check of the columns then reports
        if unmoved := [key for key in keys if key not in table.columns and key in table.index.names]:
            table = table.assign(**{key: table.index.get_level_values(key) for key in unmoved})
        require_columns([*keys, *columns], table.columns, label)
        # Whatever else is done to ids is done to the few distinct ones.
        codes, seen = zip(*(pd.factorize(table[key]) for key in keys), strict=True)
        levels = [_id_values(pd.Series(each, name=key)) for key, each in zip(keys, seen, strict=True)]
        named = np.logical_and.reduce([each >= 0 for each in codes])
        if not named.all():
            filled = table.loc[~named, name_list([*keys, *columns])].notna().any(axis=1)
            if filled.any():
                raise DataError(
                    f"{label} has {filled.sum()} rows with values but no {first_few(keys)} (rows "
                    f"{first_few(filled.index[filled])}); give them their id or drop them."
                )
        if len(keys) == 1:
            return cls(table, levels[0], codes[0])
        position = np.full(len(table), -1, dtype=np.intp)
        ids = pd.MultiIndex(levels, [each[named] for each in codes])
        if len(ids):  # pandas cannot factorize an empty MultiIndex
            position[named], ids = ids.factorize()
        return cls(table, ids.set_names(keys), position)

    def among(self, ids: pd.Index, label: str) -> Subjects:
        """Return the table with each row's position among the subjects `ids`."""
        found = ids.get_indexer(self.ids)
        if (found < 0).any():
            unknown = self.ids[found < 0]
            alike = match_labels(unknown[:5], ids)
            raise DataError(
                f"{label} has {first_few(ids.names)} values that the subject table lacks: "
                f"{first_few(unknown)} (the subject table has "
                f"{first_few(ids[alike[alike >= 0]] if (alike >= 0).any() else ids, 3)}). Add those "
                "subjects, drop their rows, or give the id the same type and spelling in both tables."
            )
        return Subjects(self.table, ids, np.append(found, -1)[self.position])

    def named(self, rows: Index | Flags) -> str:
        """Return the first few subjects of some rows, for a message."""
        return first_few(self.ids[np.unique(self.position[rows])])

    def constant(self, name: Hashable) -> pd.Series:
        """Return a column's one value per subject, which any of their rows may hold."""
        column = plain_column(self.table[name])
        if is_single(self.table[name]) and column.dtype.kind == "f":
            column = column.astype(np.float32)  # times are read by the type that they came in
        elif len(self.table) > len(self.ids) and infer_dtype(column) == "string":
            column = trimmed(column)
        values = (column.cat.codes if isinstance(column.dtype, pd.CategoricalDtype) else column).to_numpy()
        filled = np.flatnonzero(column.notna().to_numpy())
        owner = self.position[filled]
        source = np.full(len(self.ids), -1)
        source[owner] = filled
        repeats = np.flatnonzero(source[owner] != filled)
        filled, owner = filled[repeats], owner[repeats]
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

    def cohort(self, baseline: Sequence[Hashable], history: History) -> pd.DataFrame:
        """Return `X`: the baseline columns, then the visits."""
        columns = {name: read_column(self.constant(name), codes=True) for name in baseline}
        fragile = []
        for name, column in columns.items():
            if not isinstance(column.dtype, pd.CategoricalDtype):
                continue
            if isinstance(column.cat.categories, pd.IntervalIndex):  # from pd.cut; Parquet cannot hold them
                columns[name] = column = column.cat.rename_categories(str)
            # Parquet gives numbered levels back as plain numbers, and Polars sorts levels of text.
            levels, ordered = column.cat.categories, bool(column.cat.ordered)
            unsorted = infer_dtype(levels) == "string" and (ordered or not levels.is_monotonic_increasing)
            if levels.dtype.kind in "biuf" or unsorted:
                fragile.append((str(name), tuple(levels.tolist()), ordered))
        schema = replace(history.schema, levels=tuple(fragile))
        visits = history_to_column(replace(history, schema=schema))
        X = pd.DataFrame({**columns, VISITS: visits}, index=self.ids)
        # Without its history, X has no times and no events, and may serve any outcome.
        return attach_schema(X, Schema(ids=schema.ids, levels=schema.levels))


def _check_spelling(ids: pd.Index) -> None:
    """Refuse text ids that would split one subject in two, or make one subject of all who lack an id."""
    if ids.dtype.kind == "O":
        keys = pd.Series([label_key(value) for value in ids], dtype=object)
        if len(alike := keys[keys.duplicated(keep=False) | keys.isin(["", "."])]):
            raise DataError(
                f"The ids {first_few(ids[alike.sort_values(kind='stable').index], 6)} are blank, or differ "
                f"only in spaces or type, or in case. Correct {ids.name!r}, as "
                ".astype(str).str.strip().str.lower() does; or, if they are different subjects, number them, "
                "as pd.factorize does."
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
    _check_spelling(ids := pd.Index(values, name=column.name))
    return ids
