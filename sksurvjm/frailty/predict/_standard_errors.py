"""The standard errors of each subject's predictions: the delta method, with slopes by finite differences."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from sksurvjm.cohort import later
from sksurvjm.frailty._record import FrailtyRecord, Hazard
from sksurvjm.frailty.predict._covariate_paths import CovariatePaths
from sksurvjm.frailty.predict._estimates import array_sizes, integrate, plans_by_state
from sksurvjm.frailty.predict._increments import (
    STEP,
    HazardIncrements,
    Perturbation,
    clock_of,
    relative_hazard,
)
from sksurvjm.frailty.predict._product_integral import ProductIntegral
from sksurvjm.hazard import Question, StepCurve, ragged
from sksurvjm.numerics import Array, Index, chunk_slices

# As many perturbations are integrated at once as keep the arrays to about this size.
_AT_ONCE = 500_000


def standard_errors(
    record: FrailtyRecord,
    question: Question,
    paths: CovariatePaths,
    times: Array,
    plug_in: bool,
    estimate: Array,
    weights: Array | None,
) -> Array:
    """Return the standard errors of an `estimate`, or of its sum over the times with `weights`."""
    out = np.empty((*estimate.shape[:2], times.shape[1] if weights is None else 1))
    for plan, subjects in plans_by_state(record, question, paths, plug_in, rough=True):
        per_subject, per_row = array_sizes(plan, times.shape[1])
        nothing_yet = np.arange(question.n_columns) == question.columns[plan.chain.slot[0]]
        for part in paths.chunks(subjects, 8 * per_subject, 8 * per_row):
            integral = ProductIntegral(plan, paths.take(part), times[part])
            at_once = _AT_ONCE // (
                per_subject * len(part) + per_row * np.sum((paths.end - paths.first)[part])
            )
            out[part] = _errors_by_perturbation(
                integral, None if weights is None else weights[part, None], at_once or 1
            )
            certain = estimate[part] == nothing_yet[:, None]
            certain &= later(integral.times, integral.paths.landmark[:, None])[:, None]
            if weights is None and isinstance(record.hazards[0].curve, StepCurve) and certain.any():
                out[part] = np.where(certain, _one_more_event(integral), out[part])
    return out


def _errors_by_perturbation(integral: ProductIntegral, weights: Array | None, at_once: int) -> Array:
    def summed(curves: Array) -> Array:
        return curves if weights is None else np.sum(curves * weights, axis=3, keepdims=True)

    centre, every = summed(integrate(integral)), list(_perturbations(integral))
    variance, slopes = np.zeros_like(centre[0]), dict[int, Array]()
    for some in chunk_slices(len(every), at_once) if every else ():
        if not every[some]:
            continue
        places, changes = zip(*every[some], strict=True)
        for place, slope in zip(places, (summed(integrate(integral, changes)) - centre) / STEP, strict=True):
            if place is None:
                variance += slope**2
            else:
                slopes[place] = slopes.get(place, 0) + slope
    if slopes:
        covariance = integral.plan.record.covariance_of(np.array(list(slopes))).matrix
        stacked = np.array(list(slopes.values()))
        variance += np.sum(np.tensordot(covariance, stacked, 1) * stacked, axis=0)
    return np.sqrt(np.maximum(variance, 0))


def _perturbations(integral: ProductIntegral) -> Iterator[tuple[int | None, Perturbation]]:
    """Yield small changes of the model, each with the place of its parameter in the model's covariance.

    Those without a place are independent and of variance 1: the jumps of a step baseline have errors of their
    own, and those between two of a subject's cuts act together.
    """
    plan = integral.plan
    for key, past in integral.pasts.items():
        for place in (frailty := past.frailty).places:
            parameters = frailty.parameters + STEP * (frailty.places == place)
            yield int(place), Perturbation(plan.frailties[key], frailty_parameters=parameters)
    for hazard in plan.record.hazards:
        known = [own for past in integral.pasts.values() for own in past.increments if own.hazard is hazard]
        if not known and hazard.place not in plan.chain.place:
            continue
        for place in np.setdiff1d(np.append(hazard.curve_places, hazard.coef_places), -1).tolist():
            yield place, Perturbation(hazard, partial(HazardIncrements.slope, place=place))
        if isinstance(curve := hazard.curve, StepCurve):
            cuts = _cuts_among_jumps(known + _ahead(integral, hazard), len(integral.paths), len(curve.time))
            for low, high, error in zip(
                cuts[:-1], cuts[1:], curve.relative_error(cuts[:-1], cuts[1:]), strict=True
            ):
                if error.any():
                    yield None, Perturbation(hazard, partial(_between, low, high, error))


def _between(low: Index, high: Index, error: Array, increments: HazardIncrements) -> Array:
    """Return the change in some increments if each subject's jumps ``low:high`` are off by their `error`."""
    owner = increments.owner
    return error[owner] * increments.within(low[owner], high[owner])


def _ahead(integral: ProductIntegral, hazard: Hazard) -> list[HazardIncrements]:
    """Return a hazard on the pieces after the landmark: in the present stay, and in one begun there."""
    found = [own for own in integral.passes[0].increments if own.hazard is hazard]
    if hazard.place in integral.plan.chain.place and (
        not found or integral.plan.returns or integral.plan.renews
    ):
        partition = integral.partition
        found.append(
            partition.increments(hazard, integral.origin(hazard, partition.subject, integral.paths.landmark))
        )
    return found


def _cuts_among_jumps(increments: list[HazardIncrements], n: int, n_jumps: int) -> Index:
    """Return the distinct ends of each subject's pieces, as places among the jumps, down a column."""
    keys = [own.owner * (n_jumps + 1) + end for own in increments for end in (own.low, own.high)]
    owner, end = np.divmod(np.unique(np.concatenate(keys)), n_jumps + 1)
    sizes = np.bincount(owner, minlength=n)
    cuts = np.zeros((sizes.max(), n), dtype=np.intp)
    cuts[ragged(sizes)[1], owner] = end
    return np.maximum.accumulate(cuts, axis=0)


def _one_more_event(integral: ProductIntegral) -> Array:
    """Return the hazard that one more training event would add by each time.

    Where training saw no event, a risk of exactly 0 has no error by the delta method, and this bounds it.
    """
    plan, chain, paths, partition = integral.plan, integral.plan.chain, integral.paths, integral.partition
    lasts, column = partition.lasts, np.array(plan.question.columns)[chain.slot]
    out, bounds = np.zeros((len(paths), plan.question.n_columns, integral.times.shape[1])), []
    for hazard in plan.hazards:
        assert isinstance(hazard.curve, StepCurve)
        origin = integral.origin(
            hazard, partition.subject, None if integral.is_present(hazard) else paths.landmark
        )
        row, clock = partition.row[lasts], clock_of(hazard, partition.edges[:, 1:], origin[:, None])[lasts]
        amounts = np.zeros(lasts.shape)
        amounts[lasts] = hazard.curve.single_jump(paths.stratum[row], clock)
        amounts[lasts] *= relative_hazard(hazard, paths, row, clock)
        if (posterior := integral.posteriors.get(plan.frailty_of(hazard))) is not None:
            amounts *= posterior.mean(hazard, partition.design)
        bounds.append(partition.at_times(np.maximum.accumulate(amounts, axis=1)))
    # A later transition counts only as far as the first state can have been left.
    left = 1 - integral.occupancy()[0, ..., chain.slot[0]]
    for k, source, target in zip(
        chain.hazard, chain.source, np.where(chain.tally < 0, chain.target, chain.tally), strict=True
    ):
        bound = bounds[k] * left if source else bounds[k]
        left = left if source else np.minimum(left + bound, 1)
        if column[source] != column[target]:
            for own in {column[target], *[column[source]] * int(column[source] == column[0])}:
                out[:, own] = np.maximum(out[:, own], bound)
    return out
