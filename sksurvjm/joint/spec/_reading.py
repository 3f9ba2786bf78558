"""From a cohort's baseline columns and history to the subjects that a joint model integrates over."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from sksurvjm.cohort import (
    AT_RISK,
    PLANNED,
    VISITS,
    History,
    MissingValueError,
    Outcome,
    Rows,
    later,
    read_rows,
    require_columns,
    upper_edge,
)
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.hazard import (
    Spells,
    allow_for_rounding,
    as_intervals,
    check_known,
    join_outcome,
    read_features,
    selecting,
)
from sksurvjm.joint.spec._measurements import read_measurements
from sksurvjm.joint.spec._onsets import exact_exits, integrable_outcome, unwatched_from
from sksurvjm.joint.spec._specification import Specification
from sksurvjm.joint.spec._subjects import CodedSpells, JointSubjects, StepCovariate, TrajectoryCovariates
from sksurvjm.numerics import Array, Flags, Index
from sksurvjm.preprocessing import split_history


def read_observed(
    specification: Specification,
    baseline: pd.DataFrame,
    history: History,
    outcome: Outcome,
    plain: bool = True,
) -> JointSubjects:
    """Return the subjects as followed to their exit, for a model that may be `plain`."""
    transitions = specification.transitions
    history = history.read_as(specification.schema)
    specification.schema.check_outcome(outcome.schema)
    transitions.check_causes(outcome.n_causes)
    outcome = integrable_outcome(history, outcome, plain)
    history = up_to_exit(history, outcome)
    resolution, markers = specification.time_resolution, [one.marker.name for one in specification.markers]
    rows = hazard_rows(baseline, history, specification.hazard_columns)
    history = before_events(history, markers, as_intervals(outcome, resolution))
    rows, outcome = exact_exits(*allow_for_rounding(rows, outcome, resolution), outcome)
    spells = join_outcome(rows, outcome, transitions)
    transitions.check_seen(spells, baseline.index)
    return make_subjects(specification, baseline, history, outcome, rows, spells)


def read_at_landmark(specification: Specification, baseline: pd.DataFrame, history: History) -> JointSubjects:
    """Return the subjects as known at their own landmarks, with their future."""
    transitions, n = specification.transitions, len(baseline)
    history = history.read_as(specification.schema)
    for name in (one.marker.name for one in specification.markers if PLANNED in history):
        if name in history and history.flag(PLANNED)[history.records(name).visit].any():
            raise DataError(
                f"A planned path cannot set the marker {name!r}: the model forecasts it. Only the step "
                "covariates in `formula` and `trajectory` can be planned."
            )
    rows, landmark = hazard_rows(baseline, history, specification.hazard_columns), history.landmarks()
    outcome = Outcome(
        np.zeros(n, np.int64), landmark, history.entries(), baseline.index, transitions.n_causes
    )
    spells = join_outcome(rows, outcome, transitions)
    outcome = replace(outcome, time=np.maximum(landmark, specification.origin))
    subjects = make_subjects(specification, baseline, history, outcome, rows, spells, predicting=True)

    events, code = transitions.number(rows.events)
    (state, had), changes = np.zeros((2, n), dtype=np.intp), ~np.array(transitions.recurrent)[code - 1]
    state[events.subject[changes]] = code[changes]  # the last one stands
    had[events.subject] = transitions.had(events.subject, code)
    row = np.flatnonzero(later(rows.stop, outcome.time[rows.subject]))
    subject, start = rows.subject[row], np.maximum(rows.start, outcome.time[rows.subject])[row]
    future = Spells.plain(row, subject, start, rows.stop[row], np.zeros(len(row), dtype=np.int64))
    future = replace(future, state=state[subject], had=had[subject])
    return replace(subjects, future=_spans(specification, rows, future, subjects.covariates, rows.stop < 0))


def hazard_rows(baseline: pd.DataFrame, history: History, columns: Sequence[Hashable]) -> Rows:
    """Return the rows on which some columns are constant; any that are visit fields are step covariates."""
    steps = [name for name in history.names if name in columns and name not in baseline]
    if steps or AT_RISK in history or history.events().names:
        used = baseline[[name for name in baseline.columns if name in columns]]
        return split_history(used, history, columns=steps)
    return read_rows(baseline)


def up_to_exit(history: History, outcome: Outcome) -> History:
    """Keep the visits up to and at the exit."""
    history.check_whole(outcome.time)
    keep = ~later(history.time, outcome.time[history.subject]) & ~history.flag(PLANNED)
    return history if keep.all() else history.select(keep)


def before_events(history: History, markers: Sequence[str], outcome: Outcome) -> History:
    """Leave out the markers' values inside an event's interval, since the event may have moved them.

    The likelihood is then that of the earlier values and of the interval, which needs no assumption on that.
    """
    if not outcome.interval.any():
        return history
    unsure = later(history.time, np.where(outcome.interval, outcome.after, np.inf)[history.subject])
    for records, name in ((history.records(name), name) for name in markers if name in history):
        history.check_measurements(name)
        kept = ~unsure[records.visit]
        history = history.with_field(name, records.values.filter(kept), records.visit[kept])
    return history


def read_covariates(
    columns: Sequence[Hashable], baseline: pd.DataFrame, history: History, known_by: Array, pre_entry: str
) -> TrajectoryCovariates:
    """Return some of the baseline columns and visit fields, for the trajectories."""
    require_columns(columns, [*baseline.columns, *history.names])
    steps: dict[Hashable, StepCovariate] = {}
    for name in (name for name in columns if name not in baseline):
        records = history.records(str(name))
        column = records.values.to_pandas()
        first = np.diff(records.subject, prepend=-1) > 0
        changes = first | (np.diff(pd.factorize(column)[0], prepend=-1) != 0)
        held_before = first & ~later(records.time, known_by[records.subject]) & (pre_entry == "first_value")
        if name in (history.schema.indicators or ()):
            everyone, place = np.arange(history.n_subjects), records.offsets[:-1]
            steps[name] = StepCovariate(
                np.insert(records.subject, place, everyone),
                np.insert(records.time, place, -np.inf),
                pd.Series(np.insert(records.numbers, place, 0.0)).array,
            )
            continue
        time = np.where(held_before, -np.inf, records.time)
        steps[name] = StepCovariate(records.subject[changes], time[changes], column.array[changes])
    return TrajectoryCovariates(
        baseline.index, {n: baseline[n].array for n in columns if n not in steps}, steps
    )


def make_subjects(
    specification: Specification,
    baseline: pd.DataFrame,
    history: History,
    outcome: Outcome,
    rows: Rows,
    spells: Spells,
    predicting: bool = False,
) -> JointSubjects:
    """Return the subjects, given their `hazard_rows` and the spells of those.

    For a prediction, `pre_entry` also says what to do with a covariate that was first recorded after entry.
    """
    ids, rule = baseline.index, specification.pre_entry
    require_columns([one.marker.name for one in specification.markers], history.names, VISITS)
    measurements = [read_measurements(one.marker, one.family, history, ids) for one in specification.markers]
    names, known_by = specification.hazard_columns, outcome.time if predicting else outcome.entry
    covariates = read_covariates(specification.trajectory_columns, baseline, history, known_by, rule)
    spells = selecting(spells, rule, specification.origin).since(specification.origin)
    check_known(rows, spells.row, names, spells.pre_entry, rule)
    if predicting and rule == "entrants":
        spells = spells.where(rows.known_for(names)[spells.row])
    past = _spans(specification, rows, spells, covariates, ~later(rows.stop, known_by[rows.subject]))
    if predicting and rule == "entrants":
        for steps in covariates.steps.values():
            past = past.where(~pd.isna(steps.at(past.subject, upper_edge(past.start))))
    check_steps(covariates, past.subject, past.start, past.pre_entry)
    for found in measurements:
        check_steps(covariates, found.subject, found.time)
    group = _groups(specification, baseline)
    return JointSubjects(
        covariates,
        group,
        outcome.entry,
        outcome.time,
        outcome.event,
        measurements,
        past,
        past.where(group[:0]),
        unwatched_from(rows, outcome, specification.transitions, specification.examinations),
    )


def check_steps(
    covariates: TrajectoryCovariates, subject: Index, time: Array, pre_entry: Flags | bool = False
) -> None:
    """Refuse a step covariate of the trajectories that has no value at some times."""
    for name, steps in covariates.steps.items():
        unknown = pd.isna(steps.at(subject, upper_edge(time)))
        if (unknown & ~np.asarray(pre_entry)).any():
            raise _no_value(name, covariates.ids[subject[unknown]])
        if unknown.any():
            ids = covariates.ids[subject[unknown]].unique()
            message = (
                f"{name!r} has no value before the entry of subjects {first_few(ids)}, and the model is "
                "conditioned on surviving that time. Record the earlier values, or choose "
                'pre_entry="first_value" or "entrants".'
            )
            raise MissingValueError(message, name, ids)


def _no_value(name: Hashable, ids: pd.Index) -> MissingValueError:
    message = (
        f"The step covariate {name!r} is NaN for subjects {first_few(ids.unique())} until it is first "
        "recorded, and the model needs it earlier. Add a visit with its starting value, or let follow-up "
        'begin at the first visit: make_cohort(..., entry_at_first_visit=True), with pre_entry="first_value" '
        'or "entrants".'
    )
    return MissingValueError(message, name, ids.unique())


def _groups(specification: Specification, baseline: pd.DataFrame) -> Index:
    """Number each pair of stratum and covariance group; those with an unseen level follow, as in `Model`."""
    strata, groups = specification.strata, specification.groups
    stratum, group = (levels.codes(baseline, baseline.index) for levels in (strata, groups))
    unseen = (stratum < 0) + 2 * (group < 0)
    return ((unseen * strata.size + np.maximum(stratum, 0)) * groups.size + np.maximum(group, 0)).astype(
        np.int64
    )


def _spans(
    specification: Specification, rows: Rows, spells: Spells, covariates: TrajectoryCovariates, early: Flags
) -> CodedSpells:
    """Return spells with the hazards' covariates, cut wherever these or the trajectories' change.

    The `early` rows are those that may take a covariate's first value for an unknown one.
    """
    coded = np.diff(spells.row, prepend=-1) != 0
    row, names = spells.row[coded], specification.hazard_columns
    frame = read_features(rows, np.arange(len(early)), names, early, specification.pre_entry)
    frame = frame if len(row) == len(frame) else frame.take(row)
    ids, columns = rows.ids[rows.subject[row]], []
    for name in names if rows.unknown is not None else ():
        if (unknown := ~rows.known_for([name])[row] & frame[name].isna().to_numpy()).any():
            raise _no_value(name, ids[unknown])
    for design in specification.covariate_places:
        columns += [design.matrix(frame, ids), *([design.offset(frame, ids)] if design.offsets else [])]
    matrix = np.column_stack(columns)
    if len(matrix) < len(spells):
        matrix = matrix[np.cumsum(coded) - 1]
    spans = CodedSpells._make(
        [*(np.array(getattr(spells, name)) for name in CodedSpells._fields[:-1]), matrix]
    )
    if rows.kind != "flat":
        spans = _joined(spans)
    if covariates.steps:
        subject, time = covariates.changes()
        for lag in {float(one.marker.lag or 0) for one in specification.markers}:
            spans = spans.cut(subject, time + lag)
    return spans


def _joined(spans: CodedSpells) -> CodedSpells:
    """Join neighbours that do not differ. Rows are split at every visit, and each span costs points."""
    fresh = np.ones(len(spans.subject), dtype=bool)
    fresh[1:] = (spans.covariates[1:] != spans.covariates[:-1]).any(axis=1) | (spans.event[:-1] > 0)
    fresh[1:] |= spans.start[1:] != spans.stop[:-1]
    for values in (spans.subject, spans.pre_entry, spans.state, spans.had, spans.uncertain):
        fresh[1:] |= values[1:] != values[:-1]
    last = np.roll(fresh, -1)
    return spans.where(fresh)._replace(stop=spans.stop[last], event=spans.event[last])
