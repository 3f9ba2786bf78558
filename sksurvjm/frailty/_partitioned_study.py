"""The encoding of a cohort that Dask holds, learned from the sums of its partitions."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sksurvjm.base import Partition, PartitionedCohort, Weights
from sksurvjm.cohort import Levels, Outcome, Resolution, Rows
from sksurvjm.exceptions import DataError
from sksurvjm.formula import Design, formulas_by_part
from sksurvjm.frailty._encoding import ColumnRoles, Covariates, Encoding
from sksurvjm.frailty._options import FrailtyOptions, choose_baseline, choose_times
from sksurvjm.frailty._study import encode, features_of, in_strata, join_spells
from sksurvjm.hazard import (
    AllEvents,
    EventTable,
    Spells,
    Transitions,
    allow_for_rounding,
    as_intervals,
    baseline_origin,
    transitions_of,
)
from sksurvjm.numerics import Array
from sksurvjm.partitions import Parts, Tally, refuse, spanning_rows, tally_columns
from sksurvjm.preprocessing import split_history

OWNER = "FrailtyPHRegressor"
# About so many rows of each partition show the scale of the covariates.
_ROWS_TO_SCALE_BY = 2000


class TrainingRows(NamedTuple):
    """One partition's rows, with its subjects' outcome and weights."""

    rows: Rows
    outcome: Outcome
    weights: Weights


class SpellRule(NamedTuple):
    """How rows become spells at risk. If there are `strata`, the spells of any other are left out."""

    transitions: Transitions
    resolution: Resolution | None
    columns: ColumnRoles
    used: list[Hashable]
    strata: Levels | None = None

    def follow(self, part: TrainingRows) -> tuple[Spells, pd.DataFrame] | None:
        """Return a partition's spells at risk and their features, if it has any."""
        rows, outcome, weights = part
        spells = join_spells(rows, outcome, self.transitions, weights.values, self.resolution)[0]
        spells = spells.where(~spells.pre_entry)
        if len(spells) and self.strata is not None:
            spells = spells.where(in_strata(rows, spells, self.columns, self.strata))
        return (spells, features_of(rows, spells, self.used, self.columns)) if len(spells) else None


class Census(NamedTuple):
    """What the encoding is learned from. It adds up over partitions."""

    columns: dict[Hashable, Tally]
    strata: Tally  # of the spells
    exposure: Tally  # of their weighted lengths, by stratum
    events: EventTable
    limits: list[float]  # each partition's first start and last stop
    grid: list[float]
    n_uncertain: int

    def levels(self, columns: ColumnRoles) -> Levels:
        """Return the strata."""
        rows, count = self.strata.rows, self.strata.count
        return Levels.learn(columns.strata, rows, rows.index, unseen=columns.unseen, count=count)[0]


class PartitionedStudy(NamedTuple):
    """A cohort's encoding, its events, each stratum's time at risk, and each partition's rows."""

    encoding: Encoding
    covariates: list[Covariates]
    events: AllEvents
    exposure: Array
    last_exit: float
    intervals: bool  # whether y has any, before rounded times are read
    unplaced: bool  # whether any remain after that
    left_out: bool  # whether some strata are, for lack of events
    parts: Parts[TrainingRows]


def learn_over_partitions(
    model: FrailtyOptions, columns: ColumnRoles, cohort: PartitionedCohort
) -> PartitionedStudy:
    """Learn the transitions and the coding of the columns, as `EncodedCohort.learn` does in memory."""
    parts = cohort.parts.map(_rows)
    like, transitions = parts.take([0]).total(
        lambda part: (part.rows.without_rows(), transitions_of(part.rows, part.outcome))
    )

    def times(outcome: Outcome, weights: Weights) -> tuple[bool, Resolution | None, bool]:
        intervals, resolution = choose_times(model, like, outcome, weights, None, columns)
        return intervals, resolution, bool(as_intervals(outcome, resolution).interval.any())

    intervals, resolution, spread = cohort.of_outcome(times)
    refuse(
        OWNER, {"landmark rows whose events lie in intervals or steps": spread and like.kind == "landmark"}
    )
    formulas = formulas_by_part(model.formula, transitions.parts())
    # Whether there are several landmarks, and so an effect of them, is known only for all partitions.
    used = columns.used(replace(like, grid=None), formulas)
    parts = parts.map(_rounded, resolution)
    rule = SpellRule(transitions, resolution, columns, used)
    census = parts.total(_census, rule)
    where = " within the horizon of any landmark" * (like.kind == "landmark")
    if census is None:
        raise DataError(f"Nobody is at risk{where}. Check the units of the times.")
    like = like if like.grid is None else replace(like, grid=np.unique(census.grid))
    strata, baseline = census.levels(columns), choose_baseline(model, intervals)
    events = census.events.joined(strata, transitions, cohort.counts.n_subjects, where)
    origin, eventless = baseline_origin(baseline, np.array(census.limits)), events.left_out(strata)
    if left_out := baseline != "breslow" and bool(eventless.any()):
        rule = rule._replace(strata=strata.without(eventless))
        census = parts.total(_census, rule)
        strata = census.levels(columns)
        events = census.events.joined(strata, transitions, cohort.counts.n_subjects, where)
    encoding = Encoding(
        columns,
        columns.used(like, formulas),
        transitions,
        strata,
        origin=origin,
        resolution=resolution,
        schema=cohort.schema,
        grid=like.grid,
        horizon=like.horizon,
    )
    designs = [
        Design.learn(
            formula,
            {name: census.columns[name] for name in columns.covariates(like, formula)},
            times=events.time[events.cause == place + 1],
            strata=columns.strata,
            unseen=columns.unseen,
        )
        for place, formula in enumerate(formulas)
    ]
    shown = parts.map(_some_rows, rule, strata, designs).summed()
    at_events = [
        events.time[events.cause == k + 1] if design.clock else np.ones(1) for k, design in enumerate(designs)
    ]
    covariates = shown.total(_learn_covariates, designs, at_events, baseline != "breslow")
    rows = census.exposure.rows
    exposure = np.bincount(strata.codes(rows, rows.index), census.exposure.count).astype(np.float64)
    found = max(census.limits), intervals, census.n_uncertain > 0, left_out
    return PartitionedStudy(encoding, covariates, events, exposure, *found, parts)


def _rows(part: Partition) -> TrainingRows:
    rows = part.rows if part.history is None else split_history(part.baseline, part.history, part.outcome)
    assert rows is not None
    return TrainingRows(rows, part.outcome, part.weights)


def _rounded(part: TrainingRows, resolution: Resolution | None) -> TrainingRows | None:
    if not len(part.rows.subject):
        return None
    return TrainingRows(*allow_for_rounding(part.rows, part.outcome, resolution), part.weights)


def _census(part: TrainingRows, rule: SpellRule) -> Census | None:
    if (found := rule.follow(part)) is None:
        return None
    (rows, outcome, (weight, _)), (spells, frame), names = part, found, rule.columns.strata
    Levels.learn(names, frame, outcome.ids[spells.subject])  # names any subject who has no stratum
    return Census(
        tally_columns(frame),
        Tally.of(frame[names]),
        Tally.of(frame[names], weight[spells.subject] * (spells.stop - spells.start)),
        EventTable.of(spells, outcome, weight, frame[names], np.arange(len(spells))),
        [float(spells.start.min()), float(spells.stop.max())],
        [] if rows.grid is None else rows.grid.tolist(),
        int(spells.uncertain.sum()),
    )


def _some_rows(
    part: TrainingRows, rule: SpellRule, strata: Levels, designs: list[Design]
) -> tuple[Any, ...] | None:
    """Return, for each design, evenly spaced rows and those that span the rest: with offsets, and strata."""
    if (found := rule.follow(part)) is None:
        return None
    (spells, frame), shown = found, []
    stratum = strata.codes(frame, ids := part.outcome.ids[spells.subject])
    for design in designs:
        X, offset = encode(design, frame, ids, slice(None))
        rows = np.union1d(np.arange(0, len(X), len(X) // _ROWS_TO_SCALE_BY + 1), spanning_rows(X, stratum))
        shown.append([(X[rows], 0 * rows if offset is None else offset[rows], stratum[rows])])
    return tuple(shown)


def _learn_covariates(
    shown: Any, designs: list[Design], times: list[Array], smooth: bool
) -> list[Covariates]:
    learned = []
    for parts, design, own in zip(shown, designs, times, strict=True):
        X, offset, stratum = map(np.concatenate, zip(*parts, strict=True))
        design.check_rank(X, strata=stratum, times=own)
        learned.append(Covariates.learn(design, X, offset, own, smooth))
    return learned
