"""From a study to the record of its fit."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sksurvjm.cohort import Cohort, Kind, Rows, history_column
from sksurvjm.exceptions import DataError
from sksurvjm.formula import check_full_rank
from sksurvjm.frailty._blocks import StackedHazards, powers, shares_frailty
from sksurvjm.frailty._centres import check_crossed, check_identified
from sksurvjm.frailty._cluster_terms import allow_for_cluster_terms
from sksurvjm.frailty._record import FitStatistics, Frailty, FrailtyRecord, Hazard
from sksurvjm.frailty._shared_terms import check_some_columns, is_shared
from sksurvjm.frailty._study import EncodedCohort
from sksurvjm.frailty._unseen import UnseenHazards, stack_hazards
from sksurvjm.frailty.laws import LAWS, Centres, Intervals, Law, Powered, RandomCoefficients, sum_by
from sksurvjm.frailty.likelihood import (
    CovarianceParts,
    FitSettings,
    LikelihoodFit,
    SmoothLikelihood,
    errors_of,
    estimate,
    pool_errors,
    step_curve,
)
from sksurvjm.hazard import (
    Baseline,
    SmoothCurve,
    StepCurve,
    Transitions,
    baseline_origin,
    knot_spans,
    stratum_baselines,
)
from sksurvjm.inference import MANY_CLUSTERS
from sksurvjm.numerics import Array, Index, Maximum, report_convergence

_VANISHED = 1e-3
# In choosing knots, an event that was found at an examination says about this much of the hazard's shape.
_LATE_EVENT = 0.25

# Where each search ended, and the names of its parameters.
Searches = list[tuple[Maximum, list[str]]]


def choose_law(study: EncodedCohort, name: str | None, n_support: int, correlated: bool = True) -> Law:
    """Return the law to fit to a study."""
    encoding, law = study.encoding, LAWS[name].to_fit(n_support)
    if study.centres:
        if shares_frailty(encoding.transitions):
            raise DataError(
                "A named event that recurs shares one frailty with the other events, which takes one cluster "
                "column. Give one, or make the recurrences the only outcome."
            )
        check_identified(study.centres, study.design.astype(np.intp))
        return Centres([str(levels.columns[-1]) for levels in study.centres])
    if encoding.random is not None:
        check_full_rank(study.design, encoding.random.terms, constant=False)
        law = RandomCoefficients.scaled_to(
            encoding.random.terms, study.design, study.subject_shares(slice(None)), correlated
        )
    if (
        name is not None
        and shares_frailty(encoding.transitions)
        and (events := powers(encoding.transitions)[0])
    ):
        return Powered(name if encoding.random is None else "random", events)
    return law


def fit_study(
    study: EncodedCohort,
    law: Law,
    settings: FitSettings,
    knots: ArrayLike | None,
    features: list[Hashable],
    ask: bool = False,
) -> tuple[FrailtyRecord, Searches]:
    """Fit every transition; the record says that the fit converged until a caller finds otherwise.

    With `ask`, nobody has said whether a label of one cluster column means the same in all of another.
    """
    encoding, transitions = study.encoding, study.encoding.transitions
    if encoding.columns.cluster is not None and study.n_clusters < 2:
        raise DataError(
            f"Column {encoding.columns.cluster!r} holds a single cluster; give two or more, or cluster=None."
        )
    clusters = copies = None
    if study.needs_sandwich(law):
        clusters = np.flatnonzero(np.bincount(study.cluster))
        copies = (
            study.weight[clusters] if study.clusters is None and not study.sampled else np.ones(len(clusters))
        )
    few = copies is not None and copies.sum() < MANY_CLUSTERS and not settings.alpha
    few = few and not study.spells.hidden.any()  # a cluster's information need not be positive then

    hazards: list[list[Hazard]] = []
    errors: list[CovarianceParts] = []
    searches: Searches = []
    totals = np.zeros(2)
    smooth = range(len(transitions) * (settings.baseline != "breslow"))
    curves = [_first_curve(study, place, settings, knots) for place in smooth]
    blocks = stack_hazards(study, [law] * len(transitions), settings.alpha > 0, curves)
    while blocks:
        block = blocks.pop(0)  # so that its arrays are freed once it is fitted
        _check_law(block, settings)
        if encoding.columns.shared and not settings.alpha:
            _check_shared_terms(block)
        try:
            if isinstance(block, UnseenHazards):
                fit = block.estimate(settings)
            else:
                fit = estimate(block.likelihood(settings), block.joined([law] * len(block.places)), settings)
        except DataError as error:
            if not transitions.has_history or len(block.places) > 1:
                raise
            raise DataError(
                f"The hazard of {transitions.labels[block.places[0]]!r} cannot be identified: {error}"
            ) from None
        if ask and study.centres:
            _check_crossed(study, fit)
        own = _hazards(block, fit, clusters is not None)
        errors.append(errors_of(fit, [h.curve for h in own if isinstance(h.curve, StepCurve)], clusters, few))
        hazards.append(own)
        searches.append((fit.maximum, parameter_names(transitions, fit, own)))
        totals += fit.log_likelihood, fit.n_parameters

    spells = study.spells
    duration = (spells.stop - spells.start) * ~spells.pre_entry
    statistics = FitStatistics(
        log_likelihood=float(totals[0]),
        n_parameters=float(totals[1]),
        n_subjects=float(study.weight.sum()),
        n_iter=max(maximum.n_iter for maximum, _ in searches),
        converged=True,
        last_exit=float(spells.stop.max()),
        events=transitions.counts(spells, study.weight).tolist(),
        time_at_risk=float(
            duration.sum() if (study.weight == 1).all() else duration @ study.spell_weight(slice(None))
        ),
    )
    every = placed(hazards, errors)
    covariance = allow_for_cluster_terms(pool_errors(errors, copies, settings.alpha > 0), study, every)
    shared, kept = not law.is_none and shares_frailty(transitions), None if law.is_none else study.clusters
    record = FrailtyRecord(encoding, settings, every, shared, covariance, features, True, kept, statistics)
    return replace(record, clusters=None, centres=study.centres) if study.centres else record, searches


def _check_crossed(study: EncodedCohort, fit: LikelihoodFit) -> None:
    sample, state = fit.likelihood.sample, fit.likelihood.state
    residual = sample.event - state.expected.sum(axis=0) / sample.multiplicity
    check_crossed(study.centres, sample.cells.design.astype(np.intp)[sample.cell], sample.subject, residual)


def finished(record: FrailtyRecord, searches: Searches, X: Cohort, kind: Kind | None) -> FrailtyRecord:
    """Warn of any search that found no maximum, and note that and the `kind` of rows in a fit's record."""
    assert record.statistics is not None
    converged = True
    for maximum, names in searches:
        converged &= report_convergence(maximum, names, stacklevel=5)
    encoding, statistics = (
        replace(record.encoding, kind=kind),
        replace(record.statistics, converged=converged),
    )
    return replace(record, encoding=encoding, named=hasattr(X, "columns"), statistics=statistics)


def kind_needed(rows: Rows, frame: pd.DataFrame) -> Kind | None:
    """Return the kind of rows that a model needs, if a transformer made those that it was given."""
    return rows.kind if rows.kind != "flat" and history_column(frame) is None else None


def _check_law(block: StackedHazards, settings: FitSettings) -> None:
    law, cells = block.law, block.sample.cells
    if law.is_none:
        return
    if law.whole_events and not np.array_equal(cells.events, np.rint(cells.events)):
        raise DataError(
            f"Within a cluster, the {law.name} frailty needs equal or whole numbers as sample_weight. "
            'Use frailty="gamma" or "lognormal" for other weights.'
        )
    if isinstance(law, RandomCoefficients):
        law.check_size(cells)
    law.check(
        float(sum_by(cells.cluster, cells.events).max()), block.study.clusters is None, settings.baseline
    )


def _check_shared_terms(block: StackedHazards) -> None:
    """Name any shared term that no transition can estimate."""
    designs, shared = [part.covariates.design for part in block.parts], block.study.encoding.columns.shared
    chosen = block.by_column([is_shared(design, shared) & (design.time_function == 0) for design in designs])
    if not isinstance(block, UnseenHazards):  # whose sample lacks the hidden spells
        check_some_columns(block.sample.X, block.sample.terms, chosen, block.sample.stratum)


def _origin(study: EncodedCohort, place: int, baseline: str) -> float:
    """Return the time from which a transition's baseline counts, on its own clock."""
    spells = study.parts[place].spells
    return (
        baseline_origin(baseline, spells.start[~spells.pre_entry])
        if study.encoding.columns.gap_time
        else study.encoding.origin
    )


def _first_curve(
    study: EncodedCohort, place: int, settings: FitSettings, knots: ArrayLike | None
) -> SmoothCurve:
    """Return each stratum's baseline at its constant rate."""
    part, strata, transitions = study.parts[place], study.encoding.strata, study.encoding.transitions
    spells, failed, stratum, weight = (
        part.spells,
        part.failed,
        study.stratum[part.chosen],
        study.spell_weight(part.chosen),
    )
    of = transitions.of(place)
    origin = _origin(study, place, settings.baseline)
    times, exposure = spells.stop[failed], weight * (spells.stop - spells.start) * ~spells.pre_entry
    exposure[spells.uncertain] /= 2
    width = sum_by(spells.subject, (spells.stop - spells.start) * spells.uncertain)[spells.subject[failed]]
    placed = study.encoding.grid is None and (transitions.has_history or bool(transitions.recurs.any()))
    count = weight[failed]
    if spells.hidden.any():
        late, placed = (
            (spells.shows[failed] != 0) & (transitions.pairs[place][1] > transitions.n_causes),
            placed and not spells.shows.any(),
        )
        width = np.where(late, (spells.stop - spells.start)[failed], width)
        count = count * np.where(late, _LATE_EVENT, 1)
        exposure *= np.where(spells.state == transitions.pairs[place][0], 1, 0.05)
    events = stratum[failed], *knot_spans(times, width, study.encoding.resolution, placed), count
    baselines = stratum_baselines(settings.baseline, strata, *events, knots=knots, origin=origin, of=of)
    if part.offset is not None:
        exposure *= np.exp(part.offset)
    return at_constant_rates(baselines, sum_by(stratum[failed], weight[failed]) / sum_by(stratum, exposure))


def at_constant_rates(baselines: list[Baseline], rates: Array) -> SmoothCurve:
    """Return the curve in which each stratum's baseline is level at its rate."""
    return SmoothCurve(
        baselines, np.concatenate([np.log(r) * b.constant for r, b in zip(rates, baselines, strict=True)])
    )


def _frailties(block: StackedHazards, fit: LikelihoodFit) -> list[Frailty]:
    """Return the frailty of each of a block's hazards."""
    law, state, sample = fit.likelihood.law, fit.likelihood.state, block.sample
    places, kept = (
        len(fit.columns) + np.arange(law.n_parameters),
        block.study.clusters and not block.law.is_none,
    )
    if not isinstance(law, Intervals):
        frailties, posteriors = (
            [Frailty(block.law, law, state.parameters, places, fit.gain)],
            [(sample.cells, state.hazard)] if kept else [],
        )
    else:
        frailties, posteriors = [], law.as_exact(state.hazard, state.parameters) if kept else []
        for own, part in zip(law.laws, law.parts, strict=True):
            # The causes are fitted together, so one's frailty can vanish alone, and has no gain of its own.
            if np.allclose(state.parameters[part], own.absent(), atol=_VANISHED):
                own, part = Law(), slice(0)
            gain = 0.0 if own.is_none else fit.gain if len(law.laws) == 1 else np.nan
            frailties.append(Frailty(block.law, own, state.parameters[part], places[part], gain))
    for number, (whole, hazard) in enumerate(posteriors):
        cells, source = whole.take(np.arange(sample.n_clusters))
        frailties[number] = replace(frailties[number], cells=cells, cell_hazard=hazard[source])
    return frailties * (len(block.places) // len(frailties))


def _hazards(block: StackedHazards, fit: LikelihoodFit, robust: bool) -> list[Hazard]:
    """Return a block's hazards, with places among its own parameters and then its shifts."""
    likelihood, x, sample, p = fit.likelihood, fit.maximum.x, block.sample, len(fit.columns)
    coef, coef_places = np.zeros(sample.X.shape[1]), np.full(sample.X.shape[1], -1)
    coef[fit.columns], coef_places[fit.columns] = x[:p], np.arange(p)
    law, end = likelihood.law, p + likelihood.law.n_parameters
    frailties, recurs = _frailties(block, fit), block.study.encoding.transitions.recurs
    hazards = []
    for number, (place, part) in enumerate(zip(block.places, block.parts, strict=True)):
        curve: StepCurve | SmoothCurve
        if isinstance(likelihood, SmoothLikelihood):
            places = np.arange(end, end := end + len(block.curves[number].coef))
            curve = replace(block.curves[number], coef=x[places])
        else:
            origin = _origin(block.study, place, "breslow")
            curve = step_curve(
                likelihood, block.strata(place), origin, robust or not law.is_none, recurs[place]
            )
            places = np.append(np.arange(len(x)), np.arange(end, end := end + len(curve.blocks[1:])))
        own = block.columns(place)
        power = powers(block.study.encoding.transitions)[1][place] if isinstance(block.law, Powered) else 0
        hazards.append(
            Hazard(
                place, part.covariates, coef[own], curve, frailties[number], coef_places[own], places, power
            )
        )
    return hazards


def placed(blocks: list[list[Hazard]], errors: list[CovarianceParts]) -> list[Hazard]:
    """Return the hazards with their places among all blocks' parameters, and then all their shifts."""
    sizes: Array = np.array([[len(own.inverse), len(own.counted)] for own in errors]).T
    firsts = (np.cumsum(sizes) - sizes.ravel()).reshape(sizes.shape)
    every = []
    for hazards, size, first in zip(blocks, sizes.T, firsts.T, strict=True):
        moved: Index = np.concatenate([first[0] + np.arange(size[0]), first[1] + np.arange(size[1]), [-1]])
        frailties = {id(h.frailty): replace(h.frailty, places=moved[h.frailty.places]) for h in hazards}
        every += [
            replace(
                h,
                frailty=frailties[id(h.frailty)],
                coef_places=moved[h.coef_places],
                curve_places=moved[h.curve_places],
            )
            for h in hazards
        ]
    return every


def parameter_names(transitions: Transitions, fit: LikelihoodFit, hazards: list[Hazard]) -> list[str]:
    """Return a name for each parameter of a search."""
    names = np.full(len(fit.maximum.x) + 1, "frailty variance", dtype=object)
    for hazard in hazards:
        label = transitions.labels[hazard.place]
        suffix = f" ({'cause ' * (not transitions.has_history)}{label})" * bool(label)
        names[hazard.coef_places] = [term + suffix for term in hazard.covariates.design.terms]
        names[hazard.frailty.places] = "frailty variance" + suffix * (not shares_frailty(transitions))
        if isinstance(hazard.curve, SmoothCurve):
            own = [name for baseline in hazard.curve.baselines for name in baseline.names]
            names[hazard.curve_places] = [f"baseline {name}{suffix}" for name in own]
    return list(names[:-1])
