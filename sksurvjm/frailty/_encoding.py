"""What a fit learns about its columns, and how it reads them from any rows."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pandas as pd

from sksurvjm.cohort import Kind, Levels, Resolution, Rows, Schema, UnseenRule
from sksurvjm.formula import Design, formula_columns
from sksurvjm.hazard import PRE_ENTRY, Examinations, Panels, Piecewise, SmoothCurve, StepCurve, Transitions
from sksurvjm.numerics import Array
from sksurvjm.records import finite, increasing, require

_ROWS_TO_SCALE_BY = 1024
# The panels of a product integral over the whole follow-up, for smooth baselines and for steps.
_SMOOTH_PANELS, _STEP_PANELS = 20, 400
# About the most that a log hazard changes over one of them, unless it adds up to less than the second.
_LOG_CHANGE, _NEGLIGIBLE = 0.4, 1e-6
_FEW_COLUMNS = 4


@dataclass(frozen=True)
class ColumnRoles:
    """The roles that an estimator's parameters give to the columns, and the rules for reading them.

    If the estimator's `cluster` is a list, `groupings` has the columns that identify a level of each of its
    entries. `cluster` here is then None, unless the list has only one.
    """

    random: str | None
    strata: list[Hashable]
    cluster: Hashable | None
    pre_entry: str
    gap_time: bool
    unseen: UnseenRule = "error"
    # Models in files of version 1 counted the first gap from time 0.
    first_gap_from_entry: bool = True
    # The columns, or terms, that have one coefficient in every transition.
    shared: tuple[Hashable, ...] = ()
    groupings: list[list[Hashable]] = field(default_factory=list)
    # Given only if the hazards are Fine and Gray's: the columns within which censoring is estimated.
    censoring_by: list[Hashable] | None = None

    @property
    def clusters(self) -> list[Hashable]:
        """Every cluster column."""
        return [self.cluster] if self.cluster is not None else [columns[-1] for columns in self.groupings]

    def covariates(self, rows: Rows, formula: str | None) -> list[Hashable]:
        """Return the columns of a hazard's fixed effects."""
        names = list(rows.features.columns)
        if formula is not None:
            return formula_columns(formula, names, clock=True)
        # One landmark, alone or in its own stratum, has no effect to estimate.
        lone = ["landmark"] if rows.grid is not None and len(rows.grid) == 1 else []
        return [name for name in names if name not in [*self.strata, *self.clusters, *lone]]

    def used(self, rows: Rows, formulas: list[str | None]) -> list[Hashable]:
        """Return every column that the hazards read."""
        random = [] if self.random is None else formula_columns(self.random, list(rows.features.columns))
        fixed = [name for formula in formulas for name in self.covariates(rows, formula)]
        return list(dict.fromkeys([*fixed, *random, *self.strata]))

    def with_cluster(self, rows: Rows) -> Rows:
        """Return rows that have every cluster among their columns, even one that is the subjects' id."""
        for name in (name for name in self.clusters if name not in rows.features.columns):
            if name in rows.ids.names or (name == "id" and rows.kind != "flat"):
                ids = rows.ids.get_level_values(name) if name in rows.ids.names else rows.ids.to_flat_index()
                features = rows.features.copy(deep=False)
                features[name] = ids.array.take(rows.subject)
                rows = replace(rows, features=features)
        return rows


@dataclass(frozen=True)
class Covariates:
    """A hazard's design, and the standardisation on which its coefficients act.

    Column ``j`` at time ``t`` is ``(design.matrix(frame)[:, j] - centre[j]) / scale[j] * timing(t)[j]``, and
    the offset is less its `level`.
    """

    design: Design
    centre: Array
    scale: Array
    level: float = 0.0

    @classmethod
    def plain(cls, design: Design) -> Covariates:
        """Return the design as it stands."""
        return cls(design, np.zeros(len(design.terms)), np.ones(len(design.terms)))

    @classmethod
    def learn(cls, design: Design, X: Array, offset: Array | None, times: Array, smooth: bool) -> Covariates:
        """Choose units in which a search is well conditioned; they change no estimate."""
        some = X[:: len(X) // _ROWS_TO_SCALE_BY + 1]
        low, middle, high = np.sort(some, axis=0)[
            (np.array([0.1, 0.5, 0.9]) * (len(some) - 1)).astype(np.intp)
        ]
        centre, scale = some.mean(axis=0), some.std(axis=0)
        # A rare level would hide a long step, and a gross outlier would squeeze the other values together.
        for j in np.flatnonzero(low == high):
            centre[j], scale[j] = X[:, j].mean(), max(X[:, j].std(), np.ptp(X[:, j]) / 8)
        outlying = (low < high) & (scale > 3 * (high - low))
        centre, scale = np.where(outlying, middle, centre), np.where(outlying, (high - low) / 2.5, scale)
        if design.clock:
            changes = design.time_function > 0
            if smooth:
                # Centring would move a function of time into the baseline, which only steps can take.
                scale, centre = np.hypot(scale, centre * changes), centre * ~changes
            scale *= np.sqrt(np.mean(design.time_functions(times) ** 2, axis=0))[design.time_function]
        constant = scale <= 1e-13 * np.abs(centre)
        level = 0.0 if offset is None else float(np.median(offset))
        return cls(design, np.where(constant, some[0], centre), np.where(constant, 1.0, scale), level)

    def standardise(self, X: Array) -> Array:
        """Centre and scale a matrix of the design, in place."""
        # NumPy's inner loop is slow to start, so it should not run along a few columns.
        order: Literal["F", "K"] = "F" if X.shape[1] <= _FEW_COLUMNS else "K"
        np.subtract(X, self.centre, out=X, order=order)
        np.multiply(X, 1 / self.scale, out=X, order=order)
        return X

    def matrix(self, frame: pd.DataFrame, ids: pd.Index) -> Array:
        """Return the standardised covariates, without their functions of time."""
        return self.standardise(self.design.matrix(frame, ids))

    def offset(self, frame: pd.DataFrame, ids: pd.Index) -> Array:
        """Return the centred offset."""
        return self.design.offset(frame, ids) - self.level

    def timing(self, time: Array) -> Array:
        """Return what multiplies each column at times on the baseline's clock, with shape (n_times, p)."""
        return self.design.time_functions(time)[:, self.design.time_function]

    def _after_load(self) -> None:
        require(
            self.centre.shape == self.scale.shape == (len(self.design.terms),),
            "a centre and a scale for each term",
        )
        require(
            finite(self.centre, self.scale, self.level) and (self.scale > 0).all(),
            "finite centres and positive scales",
        )
        require(not any(self.design.associations), "no markers")


def hidden_panels(
    covariates: Sequence[Covariates], curves: Sequence[StepCurve | SmoothCurve], span: float
) -> Panels:
    """Return how to cut hidden spells for some hazards, whose follow-up has the length `span`."""
    designs = [own.design for own in covariates if own.design.clock]
    baselines = [
        baseline for curve in curves if isinstance(curve, SmoothCurve) for baseline in curve.baselines
    ]
    pieces = [baseline for baseline in baselines if isinstance(baseline, Piecewise)]
    breaks = np.unique(np.concatenate([[], *(b.breaks for b in pieces), *(d.corners() for d in designs)]))
    if not baselines:
        return Panels(breaks, span / _STEP_PANELS, True)
    if len(pieces) == len(baselines) and not designs:
        return Panels(breaks, np.inf, True)
    breaks = np.union1d(
        breaks, _steep_edges([curve for curve in curves if isinstance(curve, SmoothCurve)], span)
    )
    singular = designs or any(
        baseline.singular or len(baseline.cuts) > len(baseline.breaks) for baseline in baselines
    )
    return Panels(breaks, span / _SMOOTH_PANELS, False, baselines[0].origin if singular else None)


def _steep_edges(curves: Sequence[SmoothCurve], span: float) -> Array:
    """Return times between which no smooth log hazard changes much, except where it is negligible."""
    times = curves[0].baselines[0].origin + span * np.linspace(0, 1, 2001)[1:] ** 2
    logs = [
        np.maximum(baseline.design(times) @ curve.coef[part], np.log(_NEGLIGIBLE / span))
        for curve in curves
        for baseline, part in zip(curve.baselines, curve.parts, strict=True)
        if not (baseline.singular or isinstance(baseline, Piecewise))
    ]
    change = np.abs(np.diff(np.reshape(logs, (-1, len(times))))).max(axis=0, initial=0)
    change *= (
        change > _LOG_CHANGE * _SMOOTH_PANELS * np.diff(times) / span
    )  # the regular panels follow the rest
    return times[1:][np.diff(np.cumsum(change) // _LOG_CHANGE, prepend=0) > 0]


@dataclass(frozen=True)
class Encoding:
    """What a model's hazards share in reading data.

    Attributes
    ----------
    columns : ColumnRoles
    used : list
        The columns that the hazards read.
    transitions : Transitions
    strata : Levels
    random : Design or None
        Of any random coefficients.
    origin : float
        The study time at which the frailty has its prior distribution, and before which there is no hazard.
    resolution : Resolution or None
        How the event times were taken to be rounded.
    schema : Schema
        What the training data mean.
    kind : str or None
        The kind of rows that the model needs, if it was fitted on a transformer's.
    grid, horizon, target
        Those of the landmark rows that the model was fitted on, or None.
    final : tuple of str
        The causes of the final event, if a `target` has taken their place among the transitions.
    examinations : list of Examinations
        For each event that training had in intervals.
    """

    columns: ColumnRoles
    used: list[Hashable]
    transitions: Transitions
    strata: Levels
    random: Design | None = None
    origin: float = 0.0
    resolution: Resolution | None = None
    schema: Schema = Schema()  # noqa: RUF009
    kind: Kind | None = None
    grid: Array | None = None
    horizon: float | None = None
    target: str | tuple[str, ...] | None = None
    final: tuple[str, ...] = ()
    examinations: list[Examinations] = field(default_factory=list)

    def random_matrix(self, frame: pd.DataFrame, ids: pd.Index) -> Array:
        """Return the covariates of the random coefficients; no columns for a shared frailty."""
        return np.empty((len(frame), 0)) if self.random is None else self.random.matrix(frame, ids)

    def _after_load(self) -> None:
        require(finite(self.origin, least=0), "an origin of 0 or more")
        require(self.columns.strata == self.strata.columns, "levels of its own strata")
        require(self.columns.pre_entry in PRE_ENTRY, "a known rule for delayed entry")
        if self.kind == "landmark":
            require(
                self.grid is not None and increasing(self.grid, 1) and (self.horizon or 0) > 0,
                "landmarks and a horizon",
            )
        else:
            require(self.grid is None and self.horizon is None, "no landmarks")
