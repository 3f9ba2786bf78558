"""The risk score at a landmark, and its concordance with what happened."""

from dataclasses import replace

import numpy as np

from sksurvjm.cohort import just_before, later
from sksurvjm.joint._model import Model
from sksurvjm.joint.predict._extended import mean_function_terms
from sksurvjm.joint.spec._subjects import CodedSpells, JointSubjects
from sksurvjm.joint.spec._trajectories import SubjectTimes
from sksurvjm.metrics import concordance
from sksurvjm.numerics import Array, Index

# Risks are updated before every event time, or before this many of them if there are more.
_MOST_UPDATES = 64


def risk_score(model: Model, subjects: JointSubjects, cause: int | str, n_jobs: int | None) -> Array:
    """Return the posterior mean of an event's log hazard just after each landmark, less the baseline."""
    places = model.structure.transitions.places_of(cause)
    now = subjects.future.where(np.searchsorted(subjects.future.subject, np.arange(len(subjects))))
    return _log_ratios(model, subjects, now, places, n_jobs, after=True)


def _log_ratios(
    model: Model,
    subjects: JointSubjects,
    spans: CodedSpells,
    places: list[int],
    n_jobs: int | None,
    *,
    after: bool,
) -> Array:
    """Return the score at the subject's `end` under each span's state and covariates; NaN if it has none."""
    structure, parameters = model.structure, model.parameters
    time, scale = (
        subjects.end[spans.subject],
        np.maximum(subjects.end, model.follow_up or structure.origin + 1),
    )
    points = SubjectTimes(subjects.covariates, spans.subject, time)
    features = structure.trajectories.features(structure.features, points, scale, after)
    # A term such as x:log(time) has no value at 0, but ranks the subjects just after it.
    time = np.where(time > 0, time, 1e-6 * scale[spans.subject])
    if structure.functions.terms:
        effects, functions = mean_function_terms(model, subjects, spans, time, features)
    else:
        effects, functions = (
            model.posteriors(subjects, n_jobs).mean[spans.subject],
            np.zeros((len(time), len(structure.rates))),
        )
    scores, at_risk = np.full(len(time), np.nan), structure.at_risk(spans._replace(pre_entry=time < 0))
    for place in places:
        on, event = at_risk[place], structure.transitions.pairs[place][1]
        scores[on] = functions[on, place] + structure.hazards[place].log_ratio(
            parameters, time[on], spans.covariates[on], features[on], effects[on]
        )
        if structure.specification.frailty:
            scores[on] += effects[on, -1] * (
                parameters[structure.powers[event]] if event in structure.powers else 1
            )
    return scores


def running_concordance(model: Model, subjects: JointSubjects, weight: Array, n_jobs: int | None) -> float:
    """Compare each event of cause 1 with those then at risk, by scores from what was known before it."""
    past, pairs = subjects.past, model.structure.transitions.pairs
    counted = np.isin(past.state, [state for state, event in pairs if event == 1]) & ~past.pre_entry
    # Someone whose event may have happened is at risk only at the end of their interval, as the event.
    spans = past._replace(start=np.where(past.uncertain, just_before(past.stop), past.start))
    spans = spans.where(counted & (~past.uncertain | (past.event == 1)))
    times = np.unique(spans.stop[spans.event == 1])
    first = np.unique(np.linspace(0, len(times), _MOST_UPDATES, endpoint=False).astype(int))[: len(times)]
    updates, edges = times[first], np.append(0, times)[first]
    stratum = subjects.group // model.record.specification.groups.size
    rows: list[tuple[Array | Index, ...]] = [(np.zeros(0),) * 6]
    for update, low, high in zip(updates, edges, np.append(edges, np.inf)[1:], strict=True):
        some = spans.where((spans.stop >= update) & (spans.start < high))
        present, place = np.unique(some.subject, return_inverse=True)
        known = _known_before(subjects.take(present), update)
        # Each span carries its own covariates, which were known at its start.
        risk = _log_ratios(
            model,
            known,
            some._replace(subject=place),
            model.structure.transitions.places_of(1),
            n_jobs,
            after=False,
        )
        event = (some.event == 1) & ~later(some.stop, high)
        start, stop = np.maximum(some.start, low), np.minimum(some.stop, high)
        group = stratum[some.subject] * (len(model.structure.transitions.events) + 1) + some.state
        rows.append((start, stop, event, risk, group, weight[some.subject]))
    return concordance(*(np.concatenate(column) for column in zip(*rows, strict=True)))


def _known_before(subjects: JointSubjects, time: float) -> JointSubjects:
    """Return the subjects as they were known just before a time at which all are still followed."""
    earlier = [found.where(later(time, found.time)) for found in subjects.measurements]
    past = subjects.past.where((subjects.past.start < time) & ~subjects.past.uncertain)
    past = past._replace(stop=np.minimum(past.stop, time), event=past.event * (past.stop < time))
    return replace(
        subjects,
        unwatched=None,
        end=np.full(len(subjects), time),
        event=0 * subjects.event,
        measurements=earlier,
        past=past,
    )
