"""A model's specification, learned from the training cohort."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd

from sksurvjm.cohort import (
    VISITS,
    Cohort,
    History,
    Outcome,
    Resolution,
    Rows,
    UnseenRule,
    name_list,
    require_columns,
    split_cohort,
    upper_edge,
)
from sksurvjm.exceptions import DataError
from sksurvjm.formula import TIME, Design, formulas_by_part
from sksurvjm.hazard import (
    Baseline,
    Levels,
    Spells,
    allow_for_rounding,
    as_intervals,
    baseline_origin,
    choose_resolution,
    join_outcome,
    knot_spans,
    stratum_baselines,
    transitions_of,
)
from sksurvjm.joint.spec._marker import Marker
from sksurvjm.joint.spec._measurements import check_distinct, learn_grades
from sksurvjm.joint.spec._reading import (
    before_events,
    check_steps,
    hazard_rows,
    make_subjects,
    read_covariates,
    up_to_exit,
)
from sksurvjm.joint.spec._specification import (
    JointSettings,
    MarkerSpecification,
    Specification,
    has_frailty,
    learn_hazard,
    named_columns,
    read_markers,
    trajectory_formulas,
)
from sksurvjm.joint.spec._structure import Structure
from sksurvjm.joint.spec._subjects import JointSubjects
from sksurvjm.numerics import Array, Flags, Index

_MOST_LEVELS = 50


class EventlessStrata(Exception):
    """In a fold, strata without an event are left out of the fit, and so predicted as unseen ones are."""

    def __init__(self, members: Flags) -> None:
        self.members = members


def learn_structure(
    settings: JointSettings, X: Cohort, outcome: Outcome, weight: Array
) -> tuple[Structure, JointSubjects]:
    """Return the structure that an estimator's settings ask for, and the cohort as it reads it."""
    markers, (baseline, history) = read_markers(settings), split_cohort(X)
    require_columns([marker.name for marker in markers], history.names, VISITS)
    history = history.read_as(outcome.schema)
    recorded = history.events().names
    if not recorded:
        outcome.require_history()
        if not outcome.event.any():
            raise DataError("There are no events in y, so there is no hazard to estimate.")
    history = up_to_exit(history, outcome)
    sampled = settings.weight_type == "sampling"
    grid = choose_resolution(settings.time_resolution, outcome, history.events(), weight, sampled)
    history = before_events(history, [marker.name for marker in markers], as_intervals(outcome, grid))
    submodels = learn_markers(
        markers, baseline, history, outcome.entry, settings.pre_entry, settings.unseen_levels
    )

    (strata, stratum), (groups, _) = (
        Levels.learn(name_list(names), baseline, baseline.index, _MOST_LEVELS, settings.unseen_levels)
        for names in (settings.strata, settings.covariance_by)
    )
    written = list(settings.formula.values()) if isinstance(settings.formula, Mapping) else [settings.formula]
    default = [name for name in baseline.columns if name not in strata.columns] * (None in written)
    named = named_columns(written, [*baseline.columns, *history.names], markers, hazard=True)
    rows, outcome = allow_for_rounding(hazard_rows(baseline, history, [*default, *named]), outcome, grid)
    possible = transitions_of(rows, outcome)
    spells = join_outcome(rows, outcome, possible)
    followed = spells.where(~spells.pre_entry)
    transitions = possible.seen(followed, baseline.index)
    transitions.check_events(followed)

    ends = transitions.ends(followed)
    if (eventless := strata.left_out([stratum[followed.subject[on]] for on in ends])).any():
        raise EventlessStrata(eventless[stratum])
    formulas, designs = formulas_by_part(settings.formula, transitions.parts()), {}
    for formula in dict.fromkeys(formulas):
        own = np.sort(np.hstack([on for on, text in zip(ends, formulas, strict=True) if text == formula]))
        frame = _training_rows(rows, followed, default if formula is None else named)
        designs[formula] = learn_hazard(formula, frame, submodels, followed.stop[own], strata)
    hazards = [designs[formula] for formula in formulas]
    if not settings.alpha:
        transitions.check_events(followed, [len(design.terms) for design in hazards])

    origin = baseline_origin(settings.baseline, outcome.entry)
    baselines = [
        _learn_baseline(
            settings,
            strata,
            stratum,
            followed.where(on),
            outcome,
            weight,
            origin,
            transitions.of(k),
            (grid, bool(recorded)),
        )
        for k, on in enumerate(ends)
    ]
    specification = Specification(
        submodels,
        transitions,
        hazards,
        baselines,
        strata,
        groups,
        settings.covariance,
        settings.pre_entry,
        has_frailty(settings, transitions),
        outcome.schema,
        grid,
        n_factors=int(settings.n_factors or 0),
    )
    structure = Structure(specification)
    subjects = make_subjects(specification, baseline, history, outcome, rows, spells)
    if not settings.alpha:
        _check_ranks(structure, subjects)
    return structure, subjects


def learn_markers(
    markers: Sequence[Marker],
    baseline: pd.DataFrame,
    history: History,
    entry: Array,
    pre_entry: str,
    unseen: UnseenRule = "error",
) -> list[MarkerSpecification]:
    """Learn the grades, and the trajectories' knots and levels from the visits that measured any marker."""
    grades = [learn_grades(marker, history) for marker in markers]
    check_distinct([marker.name for marker in markers], history)
    frame = trajectory_rows(markers, baseline, history, entry, pre_entry)
    designs = {
        text: Design.learn(text, frame, intercept=True, unseen=unseen)
        for text in trajectory_formulas(markers)
    }
    return [
        MarkerSpecification(marker, designs[str(marker.trajectory)], designs[str(marker.random)], *own)
        for marker, own in zip(markers, grades, strict=True)
    ]


def trajectory_rows(
    markers: Sequence[Marker], baseline: pd.DataFrame, history: History, entry: Array, pre_entry: str
) -> pd.DataFrame:
    """Return what the trajectories' formulas name, at the visits that measured any marker."""
    # A baseline column named like the clock would be ambiguous, which the lookup reports as a repeated name.
    available = [TIME, *baseline.columns, *history.names]
    columns = named_columns(trajectory_formulas(markers), available, markers, hazard=False)
    columns = [name for name in columns if name != TIME]
    measured = np.logical_or.reduce([history.recorded(marker.name) for marker in markers])
    subject, time = history.subject[measured], history.time[measured]
    covariates = read_covariates(columns, baseline, history, entry, pre_entry)
    check_steps(covariates, subject, time)
    return covariates.frame(columns, subject, time, upper_edge(time) if covariates.steps else time)


def _training_rows(rows: Rows, followed: Spells, columns: list[Hashable]) -> pd.DataFrame:
    frame = rows.features[columns]
    return frame if rows.kind == "flat" else frame.take(np.unique(followed.row))


def _learn_baseline(
    settings: JointSettings,
    strata: Levels,
    stratum: Index,
    ends: Spells,
    outcome: Outcome,
    weight: Array,
    origin: float,
    of: str,
    rounding: tuple[Resolution | None, bool],
) -> Baseline:
    return stratum_baselines(
        settings.baseline,
        strata,
        stratum[ends.subject],
        *knot_spans(ends.stop, (ends.stop - outcome.after[ends.subject]) * ends.uncertain, *rounding),
        weight[ends.subject],
        knots=settings.knots,
        origin=origin,
        of=of,
        shared=True,
    )[0]


def _check_ranks(structure: Structure, subjects: JointSubjects) -> None:
    """Name any term of a hazard that has no effect of its own among those at risk of it."""
    past, specification, checked = subjects.past, structure.specification, set()
    for hazard, at_risk, ended, (state, _), of in zip(
        structure.hazards,
        structure.at_risk(past) & ~past.pre_entry,
        structure.ended(past),
        structure.transitions.pairs,
        map(structure.transitions.of, range(len(structure.hazards))),
        strict=True,
    ):
        if (hazard.design, state) in checked:
            continue
        checked.add((hazard.design, state))
        stratum = subjects.group[past.subject[at_risk]] // specification.groups.size
        try:
            hazard.design.check_rank(
                past.covariates[at_risk, hazard.covariates][:, : len(hazard.coef)],
                strata=stratum if specification.strata.columns else None,
                times=past.stop[ended],
            )
        except DataError as error:
            raise DataError(f"In the hazard{of}: {error}" if of else str(error)) from None
