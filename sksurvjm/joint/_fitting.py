"""A fit from end to end: read the cohort, maximise, and keep a record."""

import warnings
from collections.abc import Hashable
from numbers import Integral, Real
from typing import Any, cast

import numpy as np
import pandas as pd
from sklearn.utils import check_scalar

from sksurvjm.base import pooled_ranges, read_weights
from sksurvjm.cohort import (
    Cohort,
    Levels,
    Outcome,
    OutcomeTable,
    PerSubject,
    as_frame,
    read_cohort,
)
from sksurvjm.exceptions import BoundaryWarning, DataError, first_few
from sksurvjm.inference import MANY_CLUSTERS, Covariance, sandwich
from sksurvjm.joint._model import Model
from sksurvjm.joint._record import JointRecord, Training
from sksurvjm.joint._summary import parameter_names
from sksurvjm.joint._totals import Totals
from sksurvjm.joint.factors._maximise import fit_factor_parameters
from sksurvjm.joint.likelihood._integration import Integration
from sksurvjm.joint.likelihood._maximise import (
    JointEstimate,
    SearchSettings,
    climb_from,
    find_start,
    fit_parameters,
)
from sksurvjm.joint.likelihood._partitioned import PartitionedLikelihood, sample_of
from sksurvjm.joint.likelihood.extended._search import fit_extended_parameters
from sksurvjm.joint.spec._learning import EventlessStrata, check_ranks, learn_structure
from sksurvjm.joint.spec._partitioned import check_partitioned, learn_over_partitions
from sksurvjm.joint.spec._specification import JointSettings
from sksurvjm.joint.spec._structure import LOG_SD, Structure
from sksurvjm.joint.spec._subjects import JointSubjects
from sksurvjm.numerics import Array, Flags, Index, report_convergence
from sksurvjm.partitions import is_partitioned

_LATE_ENTRY = (
    " Under delayed entry, a trajectory at times when few were seen may be unidentified: try random='1' or "
    "pre_entry='entrants'."
)
# With fewer events than this, in all or for each coefficient, a variance of 0 says little.
_FEWEST_EVENTS, _EVENTS_PER_TERM = 30, 5


def fit_model(settings: JointSettings, X: Cohort, y: OutcomeTable, sample_weight: PerSubject | None) -> Model:
    """Return the model that an estimator's settings describe, fitted, having warned of any trouble."""
    check_scalar(settings.alpha, "alpha", Real, min_val=0, max_val=np.inf, include_boundaries="left")
    check_scalar(settings.l1_ratio, "l1_ratio", Real, min_val=0, max_val=1)
    check_scalar(settings.max_iter, "max_iter", Integral, min_val=1)
    integration = Integration(settings.integration, settings.resolution, settings.n_samples)
    search = SearchSettings(
        settings.alpha, settings.l1_ratio, settings.max_iter, settings.n_jobs, settings.verbose
    )
    fitted = _fit_partitions if is_partitioned(X, y) else _fit_in_memory
    structure, fit, covariance, totals = fitted(settings, X, y, sample_weight, integration, search)
    advice = _LATE_ENTRY if totals.n_late else ""
    if set(fit.inferred[fit.maximum.diverging]) & set(structure.powers.values()):
        advice += " The frailty's power did not settle either: try frailty=None."
    training = Training(
        columns=list(cast(pd.DataFrame, X if is_partitioned(X) else as_frame(X)).columns),
        follow_up=max(totals.last_exits),
        ranges=pooled_ranges(totals.ranges),
        associations=totals.pooled_associations(),
        events=totals.events.tolist(),
        measurements=totals.measurements.tolist(),
        time_at_risk=totals.time_at_risk,
        steps=_steps(fit, covariance),
        log_likelihood=float(fit.log_likelihood + totals.log_jacobian),
        integration_error=float(fit.integration_error),
        n_parameters=fit.n_parameters,
        n_subjects=totals.n_subjects,
        n_iter=fit.maximum.n_iter,
        converged=report_convergence(fit.maximum, parameter_names(structure, fit.inferred), advice),
        at_boundary=bool(fit.spare_effects),
    )
    if fit.spare_effects:
        _report_boundary(fit.spare_effects, training, len(structure.penalised))
    inferred = fit.inferred if len(fit.inferred) < structure.n_parameters else None
    record = JointRecord(
        structure.specification, fit.parameters, covariance, fit.integration, training, inferred
    )
    return Model(record, structure)


Fitted = tuple[Structure, JointEstimate, Covariance, Totals]


def _fit_in_memory(
    settings: JointSettings,
    X: Cohort,
    y: OutcomeTable,
    sample_weight: PerSubject | None,
    integration: Integration,
    search: SearchSettings,
) -> Fitted:
    cohort = as_frame(X)
    outcome = read_cohort(cohort, y)[2]
    weight, sampled = read_weights(sample_weight, outcome.ids, settings.weight_type)
    structure, subjects, weight = _read(settings, cohort, outcome, weight, weight > 0)
    cluster = _clusters(settings.cluster, cohort, subjects.covariates.ids)
    maximise = fit_factor_parameters if settings.n_factors else fit_parameters
    fit = (fit_extended_parameters if structure.extended else maximise)(
        structure, subjects, weight, integration, search._replace(scores=sampled or cluster is not None)
    )
    totals = Totals.of(
        structure, subjects, weight, fit.parameters, sampled, bool(subjects.past.pre_entry.any())
    )
    return structure, fit, _covariance(fit, weight, settings.alpha, cluster), totals


def _fit_partitions(
    settings: JointSettings,
    X: Any,
    y: Any,
    sample_weight: Any,
    integration: Integration,
    search: SearchSettings,
) -> Fitted:
    check_partitioned(settings)
    structure, parts, counts = learn_over_partitions(settings, X, y, sample_weight)
    specification, search = structure.specification, search._replace(n_jobs=None)

    def begin(sample: tuple[JointSubjects, Array]) -> tuple[Any, ...]:
        check_ranks(own := Structure(specification), sample[0])
        return find_start(own, *sample, integration, search, is_sample=True)

    scaling, start = sample_of(parts, specification, counts.by_cause).total(begin)
    likelihood = PartitionedLikelihood(structure, parts, integration, scaling(start.x))
    weight = np.broadcast_to(counts.total_weight / counts.by_cause.sum(), counts.by_cause.sum())
    fit = climb_from(start, scaling, likelihood, weight, integration, search._replace(scores=counts.sampled))
    late, parameters = parts.total(lambda part: part[0].past.pre_entry.any()), fit.parameters
    totals = parts.total(
        lambda part: Totals.of(Structure(specification), part[0], part[1], parameters, counts.sampled, late)
    )
    return structure, fit, _covariance(fit, np.ones(1), settings.alpha, None), totals


def _read(
    settings: JointSettings, cohort: pd.DataFrame, outcome: Outcome, weight: Array, kept: Flags
) -> tuple[Structure, JointSubjects, Array]:
    """Return the structure, and the subjects and weights of those who are `kept`."""
    if not kept.all():
        cohort, outcome, weight = cohort[kept], outcome.where(kept), weight[kept]
    try:
        return *learn_structure(settings, cohort, outcome, weight), weight
    except EventlessStrata as strata:
        return _read(settings, cohort, outcome, weight, ~strata.members)


def _clusters(column: Hashable | None, cohort: pd.DataFrame, ids: pd.Index) -> Index | None:
    """Return the centre of each subject who is in the fit."""
    if column is None:
        return None
    if not pd.api.types.is_scalar(column):
        raise ValueError("cluster must name one column of X. Of nested centres, give the outermost.")
    levels, cluster = Levels.learn([column], cohort if len(ids) == len(cohort) else cohort.loc[ids], ids)
    if levels.size < 2:
        raise DataError(f"Column {column!r} holds a single cluster; give two or more, or cluster=None.")
    return cluster


def _covariance(fit: JointEstimate, weight: Array, alpha: float, cluster: Index | None) -> Covariance:
    if fit.scores is None:
        return Covariance.normal(fit.root @ fit.root.T, "penalised" if alpha else "information")
    if cluster is not None:
        totals = pd.DataFrame(weight[:, None] * fit.scores).groupby(cluster).sum().to_numpy()
        shares = None
        if len(totals) < MANY_CLUSTERS:
            # The products of a centre's subjects' scores measure its part of the information.
            own = (cluster == k for k in range(len(totals)))
            shares = np.array([(fit.scores[each].T * weight[each]) @ fit.scores[each] for each in own])
        return sandwich(fit.root @ fit.root.T, totals, information=shares)
    # In coordinates where the information is the identity, no parameter's units cost another its digits.
    return sandwich(np.eye(len(fit.root)), weight[:, None] * fit.scores @ fit.root).of(fit.root)


def _steps(fit: JointEstimate, covariance: Covariance) -> Array:
    """Return steps along the covariance's root that are short in the optimiser's own coordinates too."""
    if not np.isfinite(covariance.matrix).all():
        return fit.steps
    lengths = np.linalg.norm(fit.maximum.root() @ np.linalg.solve(fit.root, covariance.root()), axis=0)
    return 0.01 / np.maximum(lengths, 0.1)


def _report_boundary(effects: list[str], training: Training, n_terms: int) -> None:
    events = sum(training.events)
    if training.converged and events >= max(_FEWEST_EVENTS, _EVENTS_PER_TERM * n_terms):
        verdict = "It is valid, and a simpler `random` may fit as well."
    elif training.converged:
        verdict = (
            f"With only {events:g} events, that may show no more than a lack of data, and the estimates and "
            "their intervals are unreliable. Simplify the model, or use more subjects."
        )
    else:
        verdict = "Try a simpler `random`."
    if all(effect.endswith((": process", f": {LOG_SD}")) for effect in effects):
        verdict = verdict.replace("a simpler `random`", "the marker without process= or noise=")
    if "frailty: log" in effects:
        verdict = verdict.replace("a simpler `random`", "frailty=None")
    warnings.warn(
        f"The fit reached the boundary: the random effects {first_few(effects)} have no variance beyond what "
        f"the others explain. {verdict}",
        BoundaryWarning,
        stacklevel=4,
    )
