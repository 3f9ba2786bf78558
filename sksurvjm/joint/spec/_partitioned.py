"""A model's specification, learned from the sums of a cohort's partitions."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from sksurvjm.base import Counts, Partition, PartitionedCohort, Weights
from sksurvjm.cohort import (
    VISITS,
    Events,
    History,
    Levels,
    Outcome,
    Resolution,
    Schema,
    as_frame,
    by_partition,
    name_list,
    require_columns,
    split_cohort,
)
from sksurvjm.exceptions import DataError
from sksurvjm.formula import Association, formulas_by_part
from sksurvjm.hazard import (
    EventTable,
    Transitions,
    allow_for_rounding,
    as_intervals,
    baseline_origin,
    choose_resolution,
    join_outcome,
    stratum_baselines,
)
from sksurvjm.joint.spec._learning import (
    MOST_LEVELS,
    hazard_columns,
    learn_submodels,
    training_rows,
    trajectory_rows,
)
from sksurvjm.joint.spec._measurements import check_distinct
from sksurvjm.joint.spec._reading import before_events, hazard_rows, read_observed, up_to_exit
from sksurvjm.joint.spec._specification import (
    JointSettings,
    Specification,
    has_frailty,
    learn_hazard,
    process_cells,
    read_markers,
    split_formulas,
)
from sksurvjm.joint.spec._structure import Structure
from sksurvjm.joint.spec._subjects import JointSubjects
from sksurvjm.numerics import Array
from sksurvjm.partitions import Parts, Tally, gathered, refuse, tally_columns

OWNER = "JointModelPredictor"


class Counted(NamedTuple):
    """One partition's subjects of positive weight."""

    baseline: pd.DataFrame
    history: History
    outcome: Outcome
    weight: Array


class Census(NamedTuple):
    """What the specification is learned from. It adds up over partitions."""

    markers: dict[Hashable, Tally]
    at_visits: dict[Hashable, Tally]
    at_risk: dict[Hashable, Tally]
    levels: tuple[Tally, Tally]  # of the strata, and of the groups of covariance
    events: EventTable
    default: dict[Hashable, None]  # the columns of a hazard without a formula
    alike: list[DataError | None]  # whether each partition has two markers that are the same


def check_partitioned(settings: JointSettings) -> None:
    """Refuse the settings that need the whole cohort in one memory."""
    markers = read_markers(settings)
    asked = {
        "Marker(process=)": any(marker.process for marker in markers),
        'Marker(noise="subject")': any(marker.noise == "subject" for marker in markers),
        'visits="informative"': settings.visits == "informative",
        "n_factors=": settings.n_factors,
        "alpha=": settings.alpha,
        "cluster=": settings.cluster is not None,
    }
    refuse(OWNER, asked)


def learn_over_partitions(
    settings: JointSettings, X: Any, y: Any, sample_weight: Any
) -> tuple[Structure, Parts[tuple[JointSubjects, Array]], Counts]:
    """Return the structure that the settings ask for, the subjects on the workers, and their numbers."""
    cohort = PartitionedCohort.read(OWNER, X, y, sample_weight, settings.weight_type)
    if not cohort.counts.by_cause[1:].any():
        raise DataError("There are no events in y, so there is no hazard to estimate.")
    grid = cohort.of_outcome(_resolution, settings.time_resolution)
    parts = cohort.parts.map(_counted)
    found = parts.map(_census, settings, grid).summed()
    learned = found.total(_learn, settings, cohort.schema, cohort.counts, grid)
    if isinstance(learned, Levels):
        X = by_partition(_in_strata, {"X": X, "strata": learned})
        return learn_over_partitions(settings, X, gathered(y), gathered(sample_weight))
    structure = Structure(learned)
    refuse(OWNER, {"a function of a marker's value in its formula": structure.extended})
    return structure, parts.map(_subjects, learned).keep().filled(), cohort.counts


def _in_strata(X: pd.DataFrame, strata: Levels) -> pd.DataFrame:
    return X[strata.find(split_cohort(as_frame(X))[0], X.index) >= 0]


def _resolution(outcome: Outcome, weights: Weights, stated: float | str | None) -> Resolution | None:
    counted = weights.values > 0
    return choose_resolution(
        stated, outcome.where(counted), Events.none(), weights.values[counted], weights.sampled
    )


def _counted(part: Partition) -> Counted | None:
    history = part.history or split_cohort(part.baseline)[1]  # which says that there is none
    weight = part.weights.values
    if (counted := weight > 0).all():
        return Counted(part.baseline, history, part.outcome, weight)
    if not counted.any():
        return None
    chosen = np.flatnonzero(counted)
    return Counted(part.baseline[counted], history.take(chosen), part.outcome.where(counted), weight[chosen])


def _census(part: Counted, settings: JointSettings, grid: Resolution | None) -> Census:
    (baseline, history, outcome, weight), markers = part, read_markers(settings)
    require_columns(names := [marker.name for marker in markers], history.names, VISITS)
    for name in names:
        history.check_measurements(name)
    history = before_events(up_to_exit(history, outcome), names, as_intervals(outcome, grid))
    groupings = [name_list(columns) for columns in (settings.strata, settings.covariance_by)]
    for columns in groupings:
        Levels.learn(columns, baseline, baseline.index)  # names any subject who has none
    default, named = hazard_columns(settings, markers, baseline, history)
    rows, outcome = allow_for_rounding(hazard_rows(baseline, history, [*default, *named]), outcome, grid)
    spells = join_outcome(rows, outcome)
    followed = spells.where(~spells.pre_entry)
    alike = None
    try:
        check_distinct(names, history)
    except DataError as error:
        alike = error
    return Census(
        {name: Tally.of(history.records(name).values.to_pandas().to_frame()) for name in names},
        tally_columns(trajectory_rows(markers, baseline, history, outcome.entry, settings.pre_entry)),
        tally_columns(training_rows(rows, followed, name_list([*default, *named]))),
        (Tally.of(baseline[groupings[0]]), Tally.of(baseline[groupings[1]])),
        EventTable.of(followed, outcome, weight, baseline[groupings[0]], followed.subject),
        dict.fromkeys(default),
        [alike],
    )


def _learn(
    census: Census, settings: JointSettings, schema: Schema, counts: Counts, grid: Resolution | None
) -> Specification | Levels:
    """Return the specification or, if some strata are to be left out for lack of events, the others."""
    if all(census.alike):
        raise census.alike[0] or DataError()
    markers, unseen = read_markers(settings), settings.unseen_levels
    # A marker's distinct values tell as much of its kind as all of them do.
    distinct = {name: _as_history(str(name), own.values) for name, own in census.markers.items()}
    submodels = learn_submodels(markers, distinct, census.at_visits, unseen)
    strata, groups = (
        Levels.learn(list(own.rows), own.rows, own.rows.index, MOST_LEVELS, unseen, own.count)[0]
        for own in census.levels
    )
    transitions = Transitions.possible(schema.causes[: len(counts.by_cause) - 1])
    events = census.events.joined(strata, transitions, counts.n_subjects)
    if (eventless := events.left_out(strata)).any():
        return strata.without(eventless)
    formulas, designs = formulas_by_part(split_formulas(settings)[0], transitions.parts()), {}
    # Only a function of a marker's value learns from these, and that is refused once it is found.
    samples = {Association("value", marker.label).label: np.linspace(-3, 3, 99) for marker in markers}
    for formula in dict.fromkeys(formulas):
        own = np.isin(events.cause, [k + 1 for k, text in enumerate(formulas) if text == formula])
        columns: Mapping[Hashable, Tally] = census.at_risk
        if formula is None:
            columns = {name: census.at_risk[name] for name in census.default}
        designs[formula] = learn_hazard(
            formula, columns, submodels, events.time[own], strata, samples=samples
        )
    origin = baseline_origin(settings.baseline, np.array([counts.first_entry]))
    options: dict[str, Any] = {"knots": settings.knots, "origin": origin, "shared": True}
    baselines = [
        stratum_baselines(
            settings.baseline, strata, *events.of_cause(k + 1), of=transitions.of(k), **options
        )[0]
        for k in range(len(transitions))
    ]
    return Specification(
        submodels,
        transitions,
        [designs[formula] for formula in formulas],
        baselines,
        strata,
        groups,
        settings.covariance,
        settings.pre_entry,
        has_frailty(settings, transitions),
        schema,
        grid,
        n_cells=process_cells(settings),
    )


def _as_history(name: str, values: pd.Series) -> History:
    return History(
        np.array([0, len(values)]), np.zeros(len(values)), {name: pa.array(values, from_pandas=True)}
    )


def _subjects(part: Counted, specification: Specification) -> tuple[JointSubjects, Array]:
    return read_observed(specification, part.baseline, part.history, part.outcome), part.weight
