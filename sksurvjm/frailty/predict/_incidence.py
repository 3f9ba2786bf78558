"""Probabilities, counts and their standard errors, integrated over each subject's posterior frailty."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from sksurvjm.cohort import later
from sksurvjm.frailty._record import FrailtyRecord, Hazard
from sksurvjm.frailty.predict._course import Course, Move
from sksurvjm.frailty.predict._paths import Paths
from sksurvjm.frailty.predict._renewals import renewals
from sksurvjm.frailty.predict._route import Route
from sksurvjm.frailty.predict._segments import Segments, clock_of, relative_hazard
from sksurvjm.hazard import Question, StepCurve, ragged
from sksurvjm.numerics import Array, Index

_STEP = 1e-5
# A later stage holds each of its lines at every time, so it takes few enough times to keep to this size.
_MOST_HELD = 1_000_000


def answer(record: FrailtyRecord, question: Question, paths: Paths, times: Array, plug_in: bool) -> Array:
    """Return the answer to a question, as (n, n_columns, n_times); NaN where the baselines have ended."""
    out = np.empty((len(times), question.n_columns, times.shape[1]))
    for state, subjects in paths.by_state():
        route, size = Route(record, question, state, plug_in, rough=False), times.shape[1]
        if question.counts and record.encoding.columns.gap_time:
            out[subjects, 0] = renewals(route, paths.take(subjects), times[subjects])
            continue
        if len(route.legs) > 1:
            room = max(_MOST_HELD, 2 * route.cost(1)[0])
            size = min(size, next(k for k in (64, 16, 4, 1) if route.cost(k)[0] <= room))
        for part in paths.chunks(subjects, *route.cost(size)):
            for some in (slice(k, k + size) for k in range(0, times.shape[1], size)):
                course = Course(route, paths.take(part), times[part, some])
                values = question.answer(course.held())
                out[part, :, some] = np.where(course.covered()[:, None], values, np.nan)
    return out


def standard_error(
    record: FrailtyRecord,
    question: Question,
    paths: Paths,
    times: Array,
    plug_in: bool,
    estimate: Array,
    weights: Array | None,
) -> Array:
    """Return the standard errors of an `estimate`, or of its sum over the times with `weights`.

    This is the delta method, with slopes by finite differences.
    """
    out = np.empty((*estimate.shape[:2], times.shape[1] if weights is None else 1))
    for state, subjects in paths.by_state():
        route = Route(record, question, state, plug_in, rough=True)
        per_subject, per_row = route.cost(times.shape[1])
        for part in paths.chunks(subjects, 8 * per_subject, 8 * per_row):
            course = Course(route, paths.take(part), times[part])
            out[part] = _delta_method(course, None if weights is None else weights[part, None])
            certain = estimate[part] == (np.arange(question.n_columns) == question.columns[state])[:, None]
            certain &= later(course.times, course.paths.landmark[:, None])[:, None]
            if weights is None and isinstance(record.hazards[0].curve, StepCurve) and certain.any():
                out[part] = np.where(certain, _single_event(course), out[part])
    return out


def _delta_method(course: Course, weights: Array | None) -> Array:
    def values(move: Move | None) -> Array:
        curves = course.route.question.answer(course.held(move))
        return curves if weights is None else np.sum(curves * weights, axis=2, keepdims=True)

    centre = values(None)
    variance, slopes = np.zeros_like(centre), dict[int, Array]()
    for place, move in _moves(course):
        slope = (values(move) - centre) / _STEP
        if place is None:
            variance += slope**2
        else:
            slopes[place] = slopes.get(place, 0) + slope
    if slopes:
        covariance = course.record.covariance_of(np.array(list(slopes))).matrix
        stacked = np.array(list(slopes.values()))
        variance += np.sum(np.tensordot(covariance, stacked, 1) * stacked, axis=0)
    return np.sqrt(np.maximum(variance, 0))


def _moves(course: Course) -> Iterator[tuple[int | None, Move]]:
    """Yield small moves of the model, each with its place in the model's covariance.

    Those without a place are independent and of variance 1: one for each stretch of a step baseline between
    two of a subject's points.
    """
    for key, past in course.pasts.items():
        for place in (frailty := past.frailty).places:
            parameters = frailty.parameters + _STEP * (frailty.places == place)
            yield int(place), Move(course.route.frailties[key], {}, parameters)
    behind = [own for past in course.pasts.values() for own in past.segments]
    ahead = [own for stage in course.stages for own in stage.segments]
    for hazard in course.record.hazards:
        if not (every := [own for own in behind + ahead if own.hazard is hazard]):
            continue
        alone = np.setdiff1d(hazard.coef_places, np.append(hazard.curve_places, -1))
        places = np.append(hazard.curve_places, alone)
        for place, *slopes in zip(places, *(own.slopes(places) for own in every), strict=True):
            yield int(place), _shifted(hazard, every, slopes)
        if isinstance(curve := hazard.curve, StepCurve):
            points = [own for own in behind if own.hazard is hazard]
            points += [course.probe(hazard)] if hazard.place in course.route.chain.place else []
            cuts = _stretches(points, len(course.paths), len(curve.time))
            for low, high in pairwise(cuts):
                error = curve.relative_error(low, high)
                shifts = [error[own.owner] * own.within(low[own.owner], high[own.owner]) for own in every]
                yield None, _shifted(hazard, every, shifts)


def _shifted(hazard: Hazard, segments: list[Segments], shifts: list[Array]) -> Move:
    pairs = zip(segments, shifts, strict=True)
    return Move(
        hazard, {own: np.where(own.amounts < 1e60, own.amounts + _STEP * s, 1e60) for own, s in pairs}
    )


def _stretches(segments: list[Segments], n: int, n_jumps: int) -> Index:
    """Return the distinct ends of each subject's segments among the jumps, in order, as a column."""
    keys = [own.owner * (n_jumps + 1) + end for own in segments for end in (own.low, own.high)]
    owner, end = np.divmod(np.unique(np.concatenate(keys)), n_jumps + 1)
    sizes = np.bincount(owner, minlength=n)
    cuts = np.zeros((sizes.max(), n), dtype=np.intp)
    cuts[ragged(sizes)[1], owner] = end
    return np.maximum.accumulate(cuts, axis=0)


def _single_event(course: Course) -> Array:
    """Return the hazard that one more training event would add by each time, which bounds a certainty."""
    route, line, columns = course.route, course.stages[0].line, course.route.question.columns
    out = np.zeros((len(line.row), route.question.n_columns, course.times.shape[1]))
    # A later transition counts only as far as the first state can have been left.
    lasts, state = line.lasts, route.chain.state
    leaves = 1 - course.held()[..., state]
    for hazard, source, target in zip(route.hazards, route.chain.source, route.chain.target, strict=True):
        assert isinstance(hazard.curve, StepCurve)
        origin = course.origin(hazard, line.subject, course.paths.landmark)
        row, clock = line.row[lasts], clock_of(hazard, line.edges[:, 1:], origin[:, None])[lasts]
        amounts = np.zeros(lasts.shape)
        amounts[lasts] = hazard.curve.single_jump(course.paths.stratum[row], clock)
        amounts[lasts] *= relative_hazard(hazard, course.paths, row, clock)
        if (posterior := course.posteriors.get(route.frailty_of(hazard))) is not None:
            amounts *= posterior.mean(hazard, line.design)
        bound = line.at_times(np.maximum.accumulate(amounts, axis=1))
        if source == state:
            leaves = np.minimum(leaves + bound, 1)
        else:
            bound = bound * leaves
        if columns[source] != columns[target]:
            for column in {columns[target], *[columns[source]] * (columns[source] == columns[state])}:
                out[:, column] = np.maximum(out[:, column], bound)
    return out
