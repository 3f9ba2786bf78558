"""A model's specification, learned from the training cohort."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd

from sksurvjm.cohort import (
    VISITS,
    Cohort,
    History,
    Levels,
    Outcome,
    Resolution,
    Rows,
    Unseen,
    UnseenRule,
    later,
    name_list,
    require_columns,
    split_cohort,
    upper_edge,
)
from sksurvjm.exceptions import DataError
from sksurvjm.formula import TIME, Association, Design, formulas_by_part
from sksurvjm.hazard import (
    Baseline,
    Examinations,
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
from sksurvjm.joint.spec._measurements import check_distinct, learn_grades, read_measurements
from sksurvjm.joint.spec._onsets import exact_exits, integrable_outcome, is_plain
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
    process_cells,
    read_markers,
    split_formulas,
    trajectory_formulas,
)
from sksurvjm.joint.spec._structure import Structure
from sksurvjm.joint.spec._subjects import JointSubjects
from sksurvjm.joint.spec._visits import VisitSpecification, visit_times
from sksurvjm.numerics import Array, Flags, Index
from sksurvjm.partitions import Tally

MOST_LEVELS = 50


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
    if settings.visits == "informative" and (
        history.schema.in_intervals or (outcome.interval.any() and not outcome.schema.rounded)
    ):
        raise DataError(
            "Informative visits cannot be modelled when the event is found only at examinations, since those "
            "visits also set its interval. Leave visits at 'ignorable'."
        )
    outcome = given = integrable_outcome(history, outcome)
    examined = (unseen := Unseen.of(history)) is not None and unseen.has_intervals
    history = up_to_exit(history, outcome)
    sampled = settings.weight_type == "sampling"
    grid = choose_resolution(
        settings.time_resolution,
        outcome,
        history.events().none() if examined else history.events(),
        weight,
        sampled,
    )
    history = before_events(history, [marker.name for marker in markers], as_intervals(outcome, grid))
    submodels = learn_markers(
        markers, baseline, history, outcome.entry, settings.pre_entry, settings.unseen_levels
    )

    (strata, stratum), (groups, _) = (
        Levels.learn(name_list(names), baseline, baseline.index, MOST_LEVELS, settings.unseen_levels)
        for names in (settings.strata, settings.covariance_by)
    )
    of_hazards, of_visits = split_formulas(settings)
    default, named = hazard_columns(settings, markers, baseline, history)
    rows, outcome = allow_for_rounding(hazard_rows(baseline, history, [*default, *named]), outcome, grid)
    rows, outcome = exact_exits(rows, outcome, given)
    possible = transitions_of(rows, outcome)
    spells = join_outcome(rows, outcome, possible)
    followed = spells.where(~spells.pre_entry)
    transitions = possible.seen(followed)
    transitions.check_events(followed)
    transitions.check_stays(rows.events, outcome.time)

    ends = transitions.ends(followed)
    if (eventless := strata.left_out([stratum[followed.subject[on]] for on in ends])).any():
        raise EventlessStrata(eventless[stratum])
    formulas, designs = formulas_by_part(of_hazards, transitions.parts()), {}
    samples = value_samples(submodels, history, baseline.index) if of_hazards or of_visits else {}
    for formula in dict.fromkeys(formulas):
        own = np.sort(np.hstack([on for on, text in zip(ends, formulas, strict=True) if text == formula]))
        frame = training_rows(rows, followed, default if formula is None else named)
        designs[formula] = learn_hazard(
            formula, frame, submodels, followed.stop[own], strata, samples=samples
        )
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
    visits = None
    if settings.visits == "informative":
        used = {name for design in hazards for name in design.columns if name in baseline} - set(
            strata.columns
        )
        frame = training_rows(
            rows, followed, named if of_visits else [name for name in baseline if name in used]
        )
        subject, time = _visits_after_entry(submodels, history, outcome)
        design = learn_hazard(of_visits, frame, submodels, time, strata, samples=samples, of_visits=True)
        counted = stratum[subject], time, 0 * time, weight[subject]
        (rate, *_) = stratum_baselines(
            "spline", strata, *counted, knots=None, origin=origin, of=" (visits)", shared=True
        )
        visits = VisitSpecification(design, rate)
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
        visits=visits,
        n_cells=process_cells(settings),
        examinations=Examinations.learn(unseen, outcome.entry),
    )
    structure = Structure(specification)
    subjects = make_subjects(specification, baseline, history, outcome, rows, spells)
    if subjects.unwatched is not None and not is_plain(structure):
        return learn_structure(settings, X, integrable_outcome(history, given, plain=False), weight)
    _check_repeats(structure, subjects)
    if not settings.alpha:
        check_ranks(structure, subjects)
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
    check_distinct([marker.name for marker in markers], history)
    frame = trajectory_rows(markers, baseline, history, entry, pre_entry)
    return learn_submodels(markers, {marker.name: history for marker in markers}, frame, unseen)


def learn_submodels(
    markers: Sequence[Marker],
    values: Mapping[Hashable, History],
    frame: pd.DataFrame | Mapping[Hashable, Tally],
    unseen: UnseenRule,
) -> list[MarkerSpecification]:
    """Learn the same from a history of each marker's `values`, and from the `trajectory_rows`."""
    grades = [learn_grades(marker, values[marker.name]) for marker in markers]
    designs = {
        text: Design.learn(text, frame, intercept=True, unseen=unseen)
        for text in trajectory_formulas(markers)
    }
    return [
        MarkerSpecification(marker, designs[str(marker.trajectory)], designs[str(marker.random)], *own)
        for marker, own in zip(markers, grades, strict=True)
    ]


def hazard_columns(
    settings: JointSettings, markers: Sequence[Marker], baseline: pd.DataFrame, history: History
) -> tuple[list[Hashable], list[Hashable]]:
    """Return the columns of any hazard that has no formula, and those that the formulas name."""
    of_hazards, of_visits = split_formulas(settings)
    written = list(of_hazards.values()) if isinstance(of_hazards, Mapping) else [of_hazards]
    others = [*name_list(settings.strata), settings.cluster]
    default = [name for name in baseline.columns if name not in others] * (None in written)
    return default, named_columns(
        [*written, of_visits], [*baseline.columns, *history.names], markers, hazard=True
    )


def value_samples(
    markers: Sequence[MarkerSpecification], history: History, ids: pd.Index
) -> dict[str, Array]:
    """Return measurements on the scale of ``value(m)``, by its label. Signs and grades show nothing of it."""
    return {
        Association("value", one.marker.label).label: one.family.link(
            read_measurements(one.marker, one.family, history, ids).value
        )
        for one in markers
        if one.marker.family not in ("bernoulli", "ordinal")
    }


def _visits_after_entry(
    markers: Sequence[MarkerSpecification], history: History, outcome: Outcome
) -> tuple[Index, Array]:
    """Return the subject and time of the visits that measured any marker, but for those up to entry."""
    measured = history.measured(one.marker.name for one in markers)
    counted = measured & later(history.time, outcome.entry[history.subject])
    if len(np.unique(history.time[counted])) < 2:
        raise DataError(
            "Informative visits need measurements at several times after entry, and these subjects have "
            "none; leave visits at 'ignorable'."
        )
    return history.subject[counted], history.time[counted]


def _check_repeats(structure: Structure, subjects: JointSubjects) -> None:
    """Refuse a process or a noise level if each subject's curve could pass through all their values."""
    for part, found in zip(structure.parts, subjects.measurements, strict=True):
        if part.process is None and part.noise is None:
            continue
        owner = found.subject if part.process is None else visit_times([found])[0]
        if np.bincount(owner).max() <= len(part.random):
            what = "a subject's own noise" if part.process is None else "a Brownian motion"
            raise DataError(
                f"No subject has more than {np.bincount(owner).max()} measurements of {part.marker.name!r}, "
                f"so {what} cannot be told apart from the {len(part.random)} random terms of their curve. "
                "Leave out process= and noise=, or use data with more measurements each."
            )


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


def training_rows(rows: Rows, followed: Spells, columns: list[Hashable]) -> pd.DataFrame:
    """Return some columns, in the rows during which a subject is followed."""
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


def check_ranks(structure: Structure, subjects: JointSubjects) -> None:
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
    if visits := structure.visits:
        at_risk = structure.acting(past)[-1]
        try:
            visits.design.check_rank(
                past.covariates[at_risk, visits.covariates][:, : len(visits.coef)],
                times=visit_times(subjects.measurements)[1] if visits.design.clock else (),
            )
        except DataError as error:
            raise DataError(f"In the rate of visits: {error}") from None
