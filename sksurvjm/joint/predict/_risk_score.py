"""The risk score at a landmark, and its concordance with what happened."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sksurvjm.cohort import later
from sksurvjm.joint._model import Model
from sksurvjm.joint.likelihood._units import last_spans
from sksurvjm.joint.spec._subjects import Subjects
from sksurvjm.joint.spec._trajectories import Points
from sksurvjm.metrics import concordance
from sksurvjm.numerics import Array

# Risks are updated before every event time, or before this many of them if there are more.
_MOST_UPDATES = 64


def risk_score(model: Model, subjects: Subjects, covariates: Array, cause: int, n_jobs: int | None) -> Array:
    """Return the posterior mean of the log hazard of a cause at each subject's `end`, less the baseline."""
    structure, parameters = model.structure, model.parameters
    effects = model.posteriors(subjects, n_jobs).mean
    points = Points(subjects.baseline, np.arange(len(subjects)), subjects.end)
    unit = np.maximum(subjects.end, model.follow_up or 1.0)
    features = structure.trajectories.features(structure.features, points, unit)
    values = np.zeros((len(subjects), len(structure.associations)))
    for target, linear in zip(values.T, structure.associations.values(), strict=True):
        target += sum(features[:, c] * parameters[p] for c, p in linear.fixed)
        target += sum(features[:, c] * effects[:, effect] for c, effect in linear.random)
    return np.sum(np.hstack([covariates, values]) * parameters[structure.hazard[cause - 1]], axis=1)


def running_concordance(model: Model, subjects: Subjects, weight: Array, n_jobs: int | None) -> float:
    """Compare each event of cause 1 with those then at risk, by scores from what was known before it."""
    failed, spans = subjects.event == 1, subjects.past.where(~subjects.past.pre_entry)
    # The spans' ends, unlike the exits, are equal wherever they are tied.
    times = np.unique(spans.stop[last_spans(spans, np.flatnonzero(failed))])
    first = np.unique(np.linspace(0, len(times), _MOST_UPDATES, endpoint=False).astype(int))[: len(times)]
    updates, edges = times[first], np.append(0, times)[first]
    stratum = subjects.group // model.structure.reader.groups.size
    rows: list[tuple[NDArray[Any], ...]] = [(np.zeros(0),) * 6]
    for update, low, high in zip(updates, edges, np.append(edges, np.inf)[1:], strict=True):
        some = spans.where((spans.stop >= update) & (spans.start < high))
        present, place = np.unique(some.subject, return_inverse=True)
        known = _known_before(subjects.take(present), update)
        # Each span carries its own covariates, which were known at its start.
        risk = risk_score(model, known, np.zeros((len(known), some.covariates.shape[1])), 1, n_jobs)[place]
        risk += some.covariates @ model.parameters[model.structure.hazard[0, : some.covariates.shape[1]]]
        event = np.zeros(len(risk))
        event[last_spans(some, present)] = failed[present] & ~later(subjects.end[present], high)
        start, stop = np.maximum(some.start, low), np.minimum(some.stop, high)
        rows.append((start, stop, event, risk, stratum[some.subject], weight[some.subject]))
    return concordance(*(np.concatenate(column) for column in zip(*rows, strict=True)))


def _known_before(subjects: Subjects, time: float) -> Subjects:
    """Return the subjects as they were known just before a time at which all are still followed."""
    earlier = [found.where(later(time, found.time)) for found in subjects.measurements]
    past = subjects.past.where(subjects.past.start < time)
    past = past._replace(stop=np.minimum(past.stop, time))
    return replace(
        subjects, end=np.full(len(subjects), time), event=0 * subjects.event, measurements=earlier, past=past
    )
