"""New cohorts drawn from a model."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from sksurvjm.cohort import (
    ENTRY,
    RECURRENCE,
    Events,
    History,
    Outcome,
    check_follow_up,
    later,
    outcome_frame,
    split_cohort,
    with_history,
)
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.hazard import Transitions
from sksurvjm.joint._model import Model
from sksurvjm.joint.likelihood._integrands import follow_up_points
from sksurvjm.joint.likelihood._time_quadrature import cut_geometrically
from sksurvjm.joint.predict._drawn import DrawnSubjects
from sksurvjm.joint.spec._measurements import as_measured
from sksurvjm.joint.spec._reading import read_observed
from sksurvjm.joint.spec._structure import MarkerPart
from sksurvjm.joint.spec._subjects import CodedSpells, JointSubjects
from sksurvjm.numerics import Array, Index

_MOST_EVENTS = 1000


def simulate_cohort(
    model: Model, X: pd.DataFrame, follow_up: Array, visit_times: Array | None, rng: np.random.Generator
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Draw random effects, events and measurements for the subjects of `X`."""
    structure, specification, (baseline, history), n = (
        model.structure,
        model.record.specification,
        split_cohort(X),
        len(X),
    )
    transitions, entry = structure.transitions, history.entries()
    check_follow_up(entry, follow_up, X.index, ("entry", "follow_up"))
    if visit_times is not None:
        if structure.visits:
            raise ValueError("A model of informative visits draws their times itself; leave out visit_times.")
        subject, step = np.nonzero(~later(entry[:, None], visit_times))
        history = history.with_visits(subject, visit_times[subject, step])[0]
    history = history.without(*history.unseen_marks).with_events(Events.none())
    history = replace(history, schema=replace(history.schema, events=None, in_intervals=()))
    for part in structure.parts:
        history = history.with_field(part.marker.name, pa.nulls(len(history.time), pa.float64()))
    censored = Outcome(np.zeros(n, dtype=np.int64), follow_up, entry, X.index, structure.n_causes)
    subjects = read_observed(specification, baseline, history, censored)

    drawn = DrawnSubjects.draw(model, subjects, rng)
    subject, time, code = _draw_events(drawn, rng)
    final = (code <= transitions.n_causes) & ~np.array(transitions.recurrent)[code - 1]
    exit, event = follow_up.copy(), np.zeros(n, dtype=np.int64)
    exit[subject[final]], event[subject[final]] = time[final], code[final]

    history = history.select(~later(history.time, exit[history.subject]))
    measured = np.arange(len(history.time))
    if structure.visits:
        # The rows of X stay only for their other fields. Everyone is measured at entry, and then when they
        # come.
        others = [history.recorded(name) for name in history.names]
        history = history.select(
            np.logical_or.reduce([*others, ~later(history.time, entry[history.subject])])
        )
        present, (who, when) = np.flatnonzero(later(exit, entry)), drawn.visits(exit, rng)
        history, measured = history.with_visits(np.append(present, who), np.append(entry[present], when))
        measured = np.unique(measured)
    for k, part in enumerate(structure.parts):
        values = drawn.measure(k, history.subject[measured], history.time[measured], rng)
        history = history.with_field(part.marker.name, _field(part, values), measured)
    history = _with_events(history, transitions, subject[~final], time[~final], code[~final])

    names = transitions.events[: transitions.n_causes]
    schema = replace(history.schema, causes=names, final_recurs=transitions.recurrent[0])
    schema = replace(schema.with_events(history.events()), causes_named=specification.schema.causes_named)
    schema = replace(schema, reentered=tuple(map(transitions.name, transitions.reentered)))
    history = replace(history, schema=schema)
    y = outcome_frame(event, exit, entry if ENTRY in history else None, X.index, schema)
    entered = later(exit, entry)
    return with_history(X, history)[entered], y[entered]


def _draw_events(drawn: DrawnSubjects, rng: np.random.Generator) -> tuple[Index, Array, Index]:
    """Return the subject, time and number of every event, drawing each subject's next until none is left."""
    model, subjects = drawn.model, drawn.subjects
    transitions, n = model.structure.transitions, len(subjects)
    codes, recurs = np.array(transitions.pairs)[:, 1], transitions.recurs
    now, active, (state, had) = (
        np.full(n, model.structure.origin),
        np.arange(n),
        np.zeros((2, n), dtype=np.intp),
    )
    bits = np.array([transitions.once_bit(code) for code in codes.tolist()])
    found: list[tuple[Index, Array, Index]] = []
    while len(active):
        if len(found) == _MOST_EVENTS:
            raise DataError(
                f"Subjects {first_few(subjects.ids[active])} reached {_MOST_EVENTS} events, the limit. "
                "Check the rates, or shorten follow_up."
            )
        draws = np.column_stack([rng.exponential(size=len(active)), rng.random(len(active))])
        left = drawn.take(active)
        work = partial(_next_event, left, now[active], state[active], had[active], draws)
        time, place = model.in_batches(work, left.subjects, None)
        active, time, place = active[place >= 0], time[place >= 0], place[place >= 0]
        found.append((active, time, codes[place]))
        now[active], state[active] = time, np.where(recurs[place], state[active], codes[place])
        had[active] |= bits[place]
        active = active[recurs[place] | (codes[place] > transitions.n_causes)]
    subject, time, code = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(subject, kind="stable")
    return subject[order], time[order], code[order]


def _next_event(
    drawn: DrawnSubjects,
    now: Array,
    state: Index,
    had: Index,
    draws: Array,
    subjects: JointSubjects,
    part: slice,
) -> tuple[Array, Index]:
    """Return when the hazard since `now` adds up to the first draw, and the hazard that the second picks."""
    from scipy.optimize.elementwise import find_root

    now, state, had, draws = now[part], state[part], had[part], draws[part]
    model, structure, drawn = drawn.model, drawn.model.structure, drawn.take(np.arange(part.start, part.stop))
    spans = cut_geometrically(
        subjects.past, 0 * now + structure.origin, model.time_scale(subjects.end), subjects.end
    )
    spans = drawn.cut(spans)
    spans = spans._replace(
        start=np.maximum(spans.start, now[spans.subject]), state=state[spans.subject], had=had[spans.subject]
    )

    def hazards(subject: Index, time: Array, covariates: Array) -> Array:
        return drawn.rates(subject, time, covariates)[: len(structure.hazards)]

    def up_to(time: Array, chosen: Index) -> CodedSpells:
        limit = np.zeros(len(subjects))
        limit[chosen] = time
        past = spans._replace(stop=np.minimum(spans.stop, limit[spans.subject]))
        return past.where(past.start < past.stop)

    def excess(time: Array, chosen: Index) -> Array:
        end = subjects.end.copy()
        end[chosen] = time
        points = follow_up_points(model.time_quadrature, replace(subjects, end=end, past=up_to(time, chosen)))
        acting = points.at_risk.T[: len(structure.hazards)]
        total = np.sum(hazards(points.subject, points.time, points.covariates) * acting, axis=0)
        reached = np.bincount(points.subject, total * points.weight, minlength=len(subjects))[chosen]
        return np.log1p(reached) - np.log1p(draws[chosen, 0])

    time, place = subjects.end.copy(), np.full(len(subjects), -1)
    failed = np.flatnonzero(excess(time, np.arange(len(time))) > 0)
    if len(failed):
        root = find_root(excess, (now[failed], time[failed]), args=(failed,), tolerances={"fatol": 1e-11})
        time[failed] = np.maximum(root.x, np.nextafter(now[failed], np.inf))
        past = up_to(time[failed], failed)
        last = past.where(past.last(failed))
        shares = np.cumsum(hazards(failed, time[failed], last.covariates) * structure.at_risk(last), axis=0)
        place[failed] = np.sum(shares <= draws[failed, 1] * shares[-1], axis=0)
    return time, place


def _with_events(
    history: History, transitions: Transitions, subject: Index, time: Array, code: Index
) -> History:
    if transitions.recurrent[0]:
        return history.with_events(Events(subject, time, code - 1, (RECURRENCE,), (True,)))
    named = slice(transitions.n_causes, None)
    kind = code - 1 - transitions.n_causes
    return history.with_events(
        Events(subject, time, kind, transitions.events[named], transitions.recurrent[named])
    )


def _field(part: MarkerPart, values: Array) -> pa.Array:
    if categories := getattr(part.family, "categories", None):
        return pa.DictionaryArray.from_arrays(values.astype(np.int32), pa.array(categories), ordered=True)
    return pa.array(as_measured(part.marker, part.family, values))
