"""What a fit learns about its columns, and how it reads them from any rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from sksurvjm.cohort import Rows, plain_column, require_columns, tied
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.formula import Design, check_full_rank, formula_columns
from sksurvjm.frailty._law import Cells, sum_by
from sksurvjm.frailty._random import NODES_PER_TERM
from sksurvjm.numerics import Array, Index


@dataclass(frozen=True)
class Columns:
    """The roles that an estimator's parameters give to the columns, and the rules for reading them."""

    formula: str | None
    random: str | None
    strata: list[Any]
    cluster: Any
    pre_entry: str
    gap_time: bool

    def covariates(self, rows: Rows) -> list[Any]:
        """Return the columns of the fixed effects."""
        names = list(rows.features.columns)
        if self.formula is not None:
            return list(formula_columns(self.formula, names))
        # One landmark, alone or in its own stratum, has no effect to estimate.
        lone = ["landmark"] if rows.grid is not None and len(rows.grid) == 1 else []
        return [name for name in names if name not in [*self.strata, self.cluster, *lone]]

    def used(self, rows: Rows) -> list[Any]:
        """Return every column that the hazard reads."""
        random = [] if self.random is None else formula_columns(self.random, list(rows.features.columns))
        return list(dict.fromkeys([*self.covariates(rows), *random, *self.strata]))

    def take(self, rows: Rows, row: Index, names: list[Any], past: np.ndarray) -> pd.DataFrame:
        """Return columns of the chosen rows, which are in order and end each subject with one not `past`.

        Under ``pre_entry="first_value"`` an unknown value in the past is the next known one.
        """
        require_columns(names, rows.features.columns)
        whole = len(row) == len(rows.subject) and np.array_equal(row, np.arange(len(row)))
        columns = {}
        for name in names:
            values, source = rows.features[name].array, row
            if self.pre_entry == "first_value" and past.any():
                usable = np.flatnonzero(rows.known_for([name])[row] | ~past)
                source = row[usable[np.searchsorted(usable, np.arange(len(row)))]]
            columns[name] = values if whole and source is row else values.take(source)
        return pd.DataFrame(columns, index=pd.RangeIndex(len(row)), copy=False)

    def clock_origin(self, rows: Rows) -> Array:
        """Return, for each row, the study time from which the baseline's clock counts."""
        if rows.kind == "landmark":
            return rows.start
        if not self.gap_time:
            return np.zeros(len(rows.start))
        restarts = np.roll(rows.recurrence, 1) | (np.diff(rows.subject, prepend=-1) != 0)
        return rows.start[np.flatnonzero(restarts)][np.cumsum(restarts) - 1]


@dataclass(frozen=True)
class Encoding:
    """The coding of the columns.

    Attributes
    ----------
    columns : Columns
    used : list
        The columns that the hazard reads.
    design, random : Design
        Of the fixed effects, and of any random coefficients.
    centre, scale : ndarray of shape (n_terms,)
    strata : pandas.Index or None
    grid, horizon
        Those of the landmark rows that the model was fitted on, or None.
    """

    columns: Columns
    used: list[Any]
    design: Design
    random: Design | None
    centre: Array
    scale: Array
    strata: pd.Index | None = None
    grid: Array | None = None
    horizon: float | None = None

    @classmethod
    def learn(cls, columns: Columns, rows: Rows, frame: pd.DataFrame, ids: pd.Index) -> Encoding:
        """Learn the coding from the training spells' `frame`, as yet without standardising."""
        design = Design.learn(columns.formula, frame[columns.covariates(rows)])
        random = None if columns.random is None else Design.learn(columns.random, frame, intercept=True)
        if random is not None and len(random.terms) not in NODES_PER_TERM:
            raise DataError(
                f"random has {len(random.terms)} terms ({first_few(random.terms)}); "
                f"it needs from 1 to {max(NODES_PER_TERM)}."
            )
        strata = read_labels(frame, columns.strata, ids)[1] if columns.strata else None
        centre, scale = np.zeros(len(design.terms)), np.ones(len(design.terms))
        return cls(
            columns, list(frame.columns), design, random, centre, scale, strata, rows.grid, rows.horizon
        )

    def standardised(self, X: Array, weight: Array, stratum: Index) -> Encoding:
        """Check that every term has an effect to estimate; then centre and scale `X`, in place."""
        centre = weight @ X / weight.sum()
        if stratum.any():
            self._check_within_strata(X, stratum)
        else:
            check_full_rank(X, self.design.terms)
        X -= centre
        scale = np.sqrt(np.einsum("i,ij,ij->j", weight, X, X) / weight.sum())
        if not scale.all():
            constant = np.array(self.design.terms)[scale == 0]
            raise DataError(f"{first_few(constant)} is constant over the time at risk; drop it.")
        X /= scale
        return replace(self, centre=centre, scale=scale)

    def _check_within_strata(self, X: Array, stratum: Index) -> None:
        member = np.zeros(stratum.max() + 1, dtype=np.intp)
        member[stratum] = np.arange(len(stratum))
        within = X - X[member[stratum]]
        if (fixed := np.abs(within).max(axis=0, initial=0) <= 1e-12 * np.abs(X).max(axis=0, initial=0)).any():
            raise DataError(
                f"{first_few(np.array(self.design.terms)[fixed])} is constant within each stratum, whose "
                "baseline absorbs its effect; drop it."
            )
        check_full_rank(within, self.design.terms, constant=False)

    def matrix(self, frame: pd.DataFrame, ids: pd.Index) -> Array:
        """Return the standardised covariates."""
        X = self.design.matrix(frame, ids)
        X -= self.centre
        X /= self.scale
        return X

    def random_matrix(self, frame: pd.DataFrame, ids: pd.Index) -> Array:
        """Return the covariates of the random coefficients; no columns for a shared frailty."""
        return np.empty((len(frame), 0)) if self.random is None else self.random.matrix(frame, ids)

    def stratum(self, frame: pd.DataFrame, ids: pd.Index) -> Index:
        """Return each row's place among the strata."""
        if self.strata is None:
            return np.zeros(len(frame), dtype=np.intp)
        codes, labels = read_labels(frame, self.columns.strata, ids)
        place = self.strata.get_indexer(labels)
        if (place < 0).any():
            raise DataError(
                f"The strata {first_few(labels[place < 0])} of {first_few(self.columns.strata)} were not "
                f"seen in training (subjects {first_few(ids[place[codes] < 0].unique())}), so have no "
                f"baseline. The model knows {first_few(self.strata, 10)}; merge rare strata into those."
            )
        return place[codes]


def read_labels(frame: pd.DataFrame, names: list[Any], ids: pd.Index) -> tuple[Index, pd.Index]:
    """Return each row's code among the sorted combinations of some columns, and those combinations."""
    columns = [plain_column(frame[name]) for name in names]
    for column in columns:
        if (missing := column.isna().to_numpy()).any():
            raise DataError(
                f"Column {column.name!r} is missing for subjects {first_few(ids[missing].unique())}; "
                "every subject needs a stratum and a cluster, so fill it in or drop them."
            )
    index = pd.Index(columns[0]) if len(names) == 1 else pd.MultiIndex.from_arrays(columns)
    codes, labels = index.factorize(sort=True)
    if len(names) == 1:
        labels = pd.Index(np.asarray(labels))
    return codes, labels.set_names(names)


def make_cells(cluster: Index, n_clusters: int, events: Array, design: Array) -> tuple[Cells, Index]:
    """Group rows by cluster and by their random terms' covariates; return the cells and each row's."""
    if not design.shape[1]:
        return Cells.shared(sum_by(cluster, events, n_clusters)), cluster
    # A blank row in each cluster gives a cell to those that have none.
    blank = np.setdiff1d(np.arange(n_clusters), cluster)
    keys = pd.DataFrame(
        np.column_stack([np.append(cluster, blank), np.pad(design, ((0, len(blank)), (0, 0)))])
    )
    cell = keys.groupby(list(keys.columns)).ngroup().to_numpy(copy=True)
    distinct = np.empty((cell.max() + 1, keys.shape[1]))
    distinct[cell] = keys.to_numpy()
    cell = cell[: len(cluster)]
    counts = sum_by(cell, events, len(distinct))
    return Cells(counts, distinct[:, 0].astype(np.intp), distinct[:, 1:]), cell


def since(time: Array, origin: Array) -> Array:
    """Return the time since an origin, which is 0 where the two are tied."""
    return np.where(tied(time, origin), 0, time - origin) if origin.any() else time
