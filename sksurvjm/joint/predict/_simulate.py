"""New cohorts drawn from a model."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sksurvjm.cohort import (
    COMPETING,
    ENTRY,
    History,
    Outcome,
    check_follow_up,
    later,
    split_cohort,
    with_history,
)
from sksurvjm.joint._model import Model
from sksurvjm.joint.likelihood._time_rule import widening
from sksurvjm.joint.likelihood._units import hazard_at, last_spans, past_points
from sksurvjm.joint.spec._families import Ordinal
from sksurvjm.joint.spec._subjects import Subjects
from sksurvjm.joint.spec._trajectories import Points
from sksurvjm.numerics import Array
from sksurvjm.preprocessing import entries, sort_key


def simulate_cohort(
    model: Model, X: pd.DataFrame, follow_up: Array, visit_times: Array | None, rng: np.random.Generator
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Draw random effects, an exit and measurements for the subjects of `X`."""
    structure, (baseline, history), n = model.structure, split_cohort(X), len(X)
    history, entry = _schedule(history, visit_times), entries(history, 0.0)
    check_follow_up(entry, follow_up, X.index)
    blank = {part.marker.name: pa.nulls(len(history.time), pa.float64()) for part in structure.parts}
    history = replace(history, fields=history.fields | blank)
    censored = Outcome(np.zeros(n, dtype=np.int64), follow_up, entry, X.index, structure.n_causes)
    subjects = structure.reader.observed(with_history(X, history), censored)

    support = model.integration.support
    u = (
        rng.standard_normal((n, structure.n_effects))
        if support is None
        else rng.choice(support.points, n, p=support.weights)
    )
    thresholds = rng.exponential(size=n), rng.random(n)
    time, event = model.in_batches(
        lambda some, part: _exits(model, some, u[part], thresholds[0][part], thresholds[1][part]),
        subjects,
        None,
    )
    history = history.select(~later(history.time, time[history.subject]))
    factor = structure.factor(model.parameters)[subjects.group % len(structure.cholesky)]
    effects = np.einsum("nab,nb->na", factor, u)
    points, fields = Points(baseline, history.subject, history.time), {}
    for part in structure.parts:
        fixed, random = (structure.trajectories.values(terms, points) for terms in (part.fixed, part.random))
        predictor = fixed @ model.parameters[part.beta] + np.sum(
            random * effects[:, part.effects][points.subject], axis=1
        )
        fields[part.marker.name] = _field(
            part.family, part.family.draw(model.parameters[part.own], predictor, rng)
        )

    y = pd.DataFrame({"event": event if structure.n_causes > 1 else event > 0, "time": time}, X.index)
    y.attrs[COMPETING] = structure.n_causes > 1
    entered = later(time, entry)
    cohort = with_history(X, replace(history, fields=history.fields | fields))
    return cohort[entered], (y.assign(entry=entry) if ENTRY in history.fields else y)[entered]


def _schedule(history: History, visit_times: Array | None) -> History:
    """Add empty visits at the given times, from each subject's entry on, where there is none yet."""
    if visit_times is None:
        return history
    subject, step = np.nonzero(~later(entries(history, 0.0)[:, None], visit_times))
    keys = np.append(sort_key(history.subject, history.time), sort_key(subject, visit_times[subject, step]))
    keys, source = np.unique(keys, return_index=True)
    take = pa.array(source, mask=source >= len(history.time))
    offsets = np.searchsorted(keys.real, np.arange(history.n_subjects + 1))
    return History(
        offsets, keys.imag.copy(), {name: field.take(take) for name, field in history.fields.items()}
    )


def _exits(model: Model, subjects: Subjects, u: Array, exposure: Array, share: Array) -> tuple[Array, Any]:
    """Return when each cumulative hazard reaches `exposure`, and the cause that `share` picks."""
    from scipy.optimize.elementwise import find_root

    structure, t = model.structure, np.column_stack([np.ones(len(u)), u])
    kappa = (structure.loadings(model.parameters)[subjects.group] @ t[:, :, None])[:, :, 0]

    spans = widening(subjects.past, 0 * subjects.end, model.time_scale(subjects.end), subjects.end)

    def hazards(subject: Any, time: Array, covariates: Array) -> Array:
        designs = hazard_at(structure, subjects, subject, time, covariates)
        own = [kappa[:, structure.cause_columns(cause)][subject] for cause in range(structure.n_causes)]
        logs = [np.sum(design[:, : k.shape[1]] * k, axis=1) for design, k in zip(designs, own, strict=True)]
        return np.exp(np.minimum(logs, 300))

    def up_to(time: Array, chosen: Any) -> Subjects:
        limit = np.zeros(len(subjects))
        limit[chosen] = time
        past = spans._replace(stop=np.minimum(spans.stop, limit[spans.subject]))
        return replace(subjects, end=limit, past=past.where(past.start < past.stop))

    def excess(time: Array, chosen: Any) -> Array:
        points = past_points(model.time_rule, up_to(time, chosen))
        total = hazards(points.subject, points.time, points.covariates).sum(axis=0) * points.weight
        return np.log1p(np.bincount(points.subject, total, minlength=len(subjects))[chosen]) - np.log1p(
            exposure[chosen]
        )

    time, event = subjects.end.copy(), np.zeros(len(subjects), dtype=np.int64)
    failed = np.flatnonzero(excess(time, np.arange(len(time))) > 0)
    if len(failed):
        bracket = (0 * time[failed], time[failed])
        time[failed] = find_root(excess, bracket, args=(failed,), tolerances={"xrtol": 1e-10}).x
        past = up_to(time[failed], failed).past
        by_cause = np.cumsum(hazards(failed, time[failed], past.covariates[last_spans(past, failed)]), axis=0)
        event[failed] = 1 + np.sum(by_cause < share[failed] * by_cause[-1], axis=0)
    return time, event


def _field(family: Any, values: Array) -> pa.Array:
    if isinstance(family, Ordinal) and family.categories:
        return pa.DictionaryArray.from_arrays(
            values.astype(np.int32), pa.array(family.categories), ordered=True
        )
    return pa.array(family.record(values))
