"""From a cohort that Dask holds to the record of its fit, which has no frailty."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sksurvjm.base import Counts, PartitionedCohort
from sksurvjm.cohort import Kind, later
from sksurvjm.frailty._blocks import StackedHazards, stacked_timing
from sksurvjm.frailty._encoding import ColumnRoles, Covariates, Encoding
from sksurvjm.frailty._fit import Searches, at_constant_rates, kind_needed, parameter_names, placed
from sksurvjm.frailty._options import FrailtyOptions, choose_settings, frailty_name
from sksurvjm.frailty._partitioned_study import OWNER, PartitionedStudy, TrainingRows, learn_over_partitions
from sksurvjm.frailty._record import FitStatistics, Frailty, FrailtyRecord, Hazard
from sksurvjm.frailty._study import EncodedCohort
from sksurvjm.frailty.laws import Cells, Law
from sksurvjm.frailty.likelihood import (
    CovarianceParts,
    FitSettings,
    LikelihoodData,
    LikelihoodFit,
    PartitionedSmooth,
    PartitionedSteps,
    errors_of,
    estimate,
    pool_errors,
    step_curve,
)
from sksurvjm.hazard import SmoothCurve, StepCurve, stratum_baselines
from sksurvjm.inference import MANY_CLUSTERS, stand_in_scores
from sksurvjm.numerics import Array
from sksurvjm.partitions import Parts, condensed, refuse


def check_partitioned(model: FrailtyOptions) -> None:
    """Refuse the settings that need the whole cohort in one memory."""
    asked = {
        "cluster=": model.cluster is not None,
        "random=": model.random is not None,
        f"frailty={model.frailty!r}": frailty_name(model),
        "alpha=": model.alpha,
        "shared=": model.shared is not None,
        'time_scale="gap"': model.time_scale == "gap",
    }
    refuse(OWNER, asked)


def fit_partitions(
    model: FrailtyOptions, columns: ColumnRoles, X: Any, y: Any, sample_weight: Any
) -> tuple[FrailtyRecord, Searches, Kind | None]:
    """Fit every cause; also return the kind of rows that `X` is, unless it has a row for each subject."""
    check_partitioned(model)
    cohort = PartitionedCohort.read(OWNER, X, y, sample_weight, model.weight_type)
    study, counts = learn_over_partitions(model, columns, cohort), cohort.counts
    kind = cohort.parts.take([0]).total(lambda part: part.rows and kind_needed(part.rows, part.baseline))
    del cohort  # so that its worker forgets the outcome
    settings = replace(choose_settings(model, study.intervals, study.unplaced), n_jobs=None)
    encoding, events, causes = study.encoding, study.events, range(len(study.covariates))
    curves = [
        _first_curve(study, place, settings, model.knots)
        for place in causes
        if settings.baseline != "breslow"
    ]
    robust = counts.sampled or kind == "landmark"
    encoded = study.parts.map(_encoded, encoding, study.covariates, settings, study.left_out)
    longest = float(events.weight.sum() / study.exposure.sum() * events.width.max())
    encoded = encoded.map(lambda own: replace(own, interval_hazard=longest))

    blocks, errors, searches, scores, log_likelihood = [], [], [], [], 0.0
    # An event in an interval could have been forestalled by any cause, which joins their likelihoods.
    for places in [causes] if study.unplaced else [range(k, k + 1) for k in causes]:
        own = curves[places.start : places.stop]
        likelihood = _likelihood(study, places, own, settings, counts, encoded.map(_sample, places, own))
        fit = estimate(likelihood, Law(), settings)
        blocks.append(hazards := _hazards(study, places, own, fit, robust))
        errors.append(
            errors_of(fit, [h.curve for h in hazards if isinstance(h.curve, StepCurve)], None, False)
        )
        searches.append((fit.maximum, parameter_names(encoding.transitions, fit, hazards)))
        scores += [likelihood.subject_scores(hazards[0].curve)] if robust else []
        log_likelihood += fit.log_likelihood
    copies = None
    if robust:
        errors, copies = _with_scores(errors, Parts.zip(encoded.map(_copies), *scores))
    statistics = FitStatistics(
        log_likelihood=log_likelihood,
        n_parameters=float(sum(len(maximum.x) for maximum, _ in searches)),
        n_subjects=counts.total_weight,
        n_iter=max(maximum.n_iter for maximum, _ in searches),
        converged=True,
        last_exit=study.last_exit,
        events=np.bincount(events.cause, events.weight)[1:].tolist(),
        time_at_risk=float(study.exposure.sum()),
    )
    covariance = pool_errors(errors, copies, False)
    record = FrailtyRecord(encoding, settings, placed(blocks, errors), False, covariance, list(X.columns))
    return replace(record, statistics=statistics), searches, kind


def _first_curve(study: PartitionedStudy, place: int, settings: FitSettings, knots: Any) -> SmoothCurve:
    encoding, events = study.encoding, study.events.of_cause(place + 1)
    options: dict[str, Any] = {
        "knots": knots,
        "origin": encoding.origin,
        "of": encoding.transitions.of(place),
    }
    baselines = stratum_baselines(settings.baseline, encoding.strata, *events, **options)
    return at_constant_rates(baselines, np.bincount(events[0], events[3]) / study.exposure)


def _encoded(
    part: TrainingRows,
    encoding: Encoding,
    covariates: list[Covariates],
    settings: FitSettings,
    left_out: bool,
) -> EncodedCohort | None:
    study = EncodedCohort.encoded(*part, encoding, covariates, settings, frailty=False, left_out=left_out)
    return study if len(study.spells) else None


def _sample(study: EncodedCohort, places: range, curves: list[SmoothCurve]) -> Any:
    """Return a partition's arrays for some causes, and the law of any events in intervals."""
    block = StackedHazards(study, places, Law(), False, curves)
    if study.spells.uncertain.any():
        (block,) = StackedHazards.all_of(study, [Law()] * len(places), False, curves)
    return block.sample, block.joined([Law()] * len(places))


def _likelihood(
    study: PartitionedStudy,
    places: range,
    curves: list[SmoothCurve],
    settings: FitSettings,
    counts: Counts,
    parts: Parts[Any],
) -> PartitionedSteps | PartitionedSmooth:
    """Return the likelihood of some causes, whose own sample holds only their events."""
    events, covariates = study.events, study.covariates[places.start : places.stop]
    order = np.argsort(events.time, kind="stable")
    time = events.time[order]
    # A run of event times, each tied with the next, is one time: the latest of the run.
    closes = np.append(later(time[1:], time[:-1]), True)
    run, own = (
        np.cumsum(closes) - closes,
        (events.cause[order] > places.start) & (events.cause[order] <= places.stop),
    )
    order, latest, earliest = order[own], time[closes][run[own]], time[np.roll(closes, 1)][run[own]]
    terms, n = [term for each in covariates for term in each.design.terms], len(order)
    zero, always = np.broadcast_to(np.intp(0), n), np.ones(n, dtype=bool)
    sample = LikelihoodData(
        X=np.broadcast_to(0.0, (n, len(terms))),
        terms=terms,
        spread=np.ones(len(terms)),
        offset=None,
        timing=partial(stacked_timing, covariates, None) if any(c.design.clock for c in covariates) else None,
        corners=[],
        start=np.broadcast_to(0.0, n),
        stop=latest,
        event=always,
        at_risk=always,
        leaves=always if len(study.covariates) > 1 else None,
        stratum=events.stratum[order],
        subject=zero,
        before=zero,
        cell=zero,
        copies=events.weight[order],
        cells=Cells.shared(np.zeros(1)),
        weight=np.broadcast_to(1.0, counts.n_subjects),
        n_clusters=counts.n_subjects,
        sampled=counts.sampled,
    )
    if not curves:
        return PartitionedSteps(sample, settings.efron, earliest, parts)
    baselines = [baseline for curve in curves for baseline in curve.baselines]
    return PartitionedSmooth(sample, SmoothCurve(baselines, np.concatenate([c.coef for c in curves])), parts)


def _hazards(
    study: PartitionedStudy, places: range, curves: list[SmoothCurve], fit: LikelihoodFit, robust: bool
) -> list[Hazard]:
    """Return some causes' hazards, with places among their own parameters and then their shifts."""
    x, covariates, encoding = fit.maximum.x, study.covariates[places.start : places.stop], study.encoding
    sizes = [len(own.scale) for own in covariates] + [len(curve.coef) for curve in curves]
    own = np.split(np.arange(len(x)), np.cumsum(sizes)[:-1])
    fitted: list[Any] = [
        replace(curve, coef=x[rows]) for curve, rows in zip(curves, own[len(places) :], strict=True)
    ]
    if isinstance(fit.likelihood, PartitionedSteps):
        fitted = [step_curve(fit.likelihood, range(encoding.strata.size), encoding.origin, robust, False)]
        own.append(np.arange(len(x) + len(fitted[0].blocks[1:])))
    return [
        Hazard(
            place,
            covariates[k],
            x[own[k]],
            fitted[k],
            Frailty(Law(), Law(), x[:0], own[k][:0], 0.0),
            own[k],
            own[len(places) + k],
        )
        for k, place in enumerate(places)
    ]


def _copies(study: EncodedCohort) -> Array:
    """Return how many independent subjects each stands for; none, if they are never at risk."""
    at_risk = np.bincount(study.spells.subject, minlength=len(study.weight)) > 0
    return np.where(at_risk, 1.0 if study.sampled else study.weight, 0.0)


def _with_scores(errors: list[CovarianceParts], parts: Parts[Any]) -> tuple[list[CovarianceParts], Array]:
    """Give each block its columns of a few rows that stand for all subjects' scores."""
    found, n_subjects = parts.total(_condensed_scores)
    refuse(OWNER, {f"sandwich errors for fewer than {MANY_CLUSTERS} subjects": n_subjects < MANY_CLUSTERS})
    rows = stand_in_scores(found, MANY_CLUSTERS)
    sizes = [size for own in errors for size in (len(own.inverse), len(own.counted))]
    columns = np.split(rows, np.cumsum(sizes)[:-1], axis=1)
    errors = [replace(own, scores=columns[2 * k : 2 * k + 2]) for k, own in enumerate(errors)]
    return errors, np.ones(len(rows))


def _condensed_scores(part: tuple[Any, ...]) -> tuple[list[Array], float] | None:
    if (copies := part[0]) is None:
        return None
    counted = copies > 0
    return [condensed(np.hstack(part[1:])[counted] / np.sqrt(copies[counted, None]))], float(copies.sum())
