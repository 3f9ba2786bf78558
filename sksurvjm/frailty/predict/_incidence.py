"""Cumulative incidence and its standard error, integrated over each subject's posterior frailty."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sksurvjm.cohort import later
from sksurvjm.frailty._record import FrailtyRecord, Hazard
from sksurvjm.frailty.predict._paths import Paths, Timeline
from sksurvjm.hazard import StepCurve, first_event
from sksurvjm.numerics import Array, Index

# The times at which competing causes share out the drop in survival. An error needs fewer digits.
_FINE, _COARSE = 400, 24
_STEP = 1e-5


def incidence(hazards: list[Hazard], paths: Paths, times: Array, plug_in: bool) -> Array:
    """Return survival and each cause's incidence, of shape (n, K + 1, m); NaN where a baseline has ended."""
    out = np.empty((len(times), len(hazards) + 1, times.shape[1]))
    for part, line in timelines(paths, times, hazards, _FINE * (len(hazards) > 1)):
        marginal = [
            _marginal(line, h, h.curve.cumulative(line.stratum, line.clock), plug_in) for h in hazards
        ]
        out[part] = np.where(line.covered(hazards[0])[:, None], _combine(line, marginal), np.nan)[
            ..., : times.shape[1]
        ]
    return out


def incidence_error(
    record: FrailtyRecord, paths: Paths, times: Array, plug_in: bool, weights: Array | None
) -> Array:
    """Return the standard errors of `incidence`, or of its sum over the times with `weights`.

    This is the delta method, with slopes by finite differences.
    """
    hazards, m = record.hazards, times.shape[1]
    out = np.empty((len(times), len(hazards) + 1, m if weights is None else 1))
    for part, line in timelines(paths, times, hazards, _COARSE * (len(hazards) > 1), copies=8):

        def curves(pieces: list[Array], line: Timeline = line, part: Index = part) -> Array:
            values = _combine(line, pieces)[..., :m]
            return values if weights is None else np.sum(values * weights[part, None], axis=2, keepdims=True)

        baselines = [hazard.curve.cumulative(line.stratum, line.clock) for hazard in hazards]
        marginal = [_marginal(line, h, baselines[h.place], plug_in) for h in hazards]
        centre = curves(marginal)
        variance, slopes = np.zeros_like(centre), dict[int, Array]()
        for cause, hazard in enumerate(hazards):
            for place, moved, shift in _nudges(line, hazard):
                changed = _marginal(line, moved, baselines[cause] + shift, plug_in)
                slope = (curves([*marginal[:cause], changed, *marginal[cause + 1 :]]) - centre) / _STEP
                if place is None:
                    variance += slope**2
                else:
                    slopes[place] = slopes.get(place, 0) + slope
        if slopes:
            covariance, stacked = (
                record.covariance_of(np.array(list(slopes))).matrix,
                np.array(list(slopes.values())),
            )
            variance += np.sum(np.tensordot(covariance, stacked, 1) * stacked, axis=0)
        out[part] = np.sqrt(np.maximum(variance, 0))
        if weights is None and isinstance(hazards[0].curve, StepCurve):
            unseen = np.stack([_single_event(line, hazard)[:, :m] for hazard in hazards], axis=1)
            unseen = np.concatenate([unseen.max(axis=1, keepdims=True), unseen], axis=1)
            certain = np.concatenate([centre[:, :1] == 1, centre[:, 1:] == 0], axis=1)
            out[part] = np.where(certain, unseen, out[part])
    return out


def _single_event(line: Timeline, hazard: Hazard) -> Array:
    """Return the hazard that one more training event would add by each time, which bounds a risk of 0."""
    assert isinstance(hazard.curve, StepCurve)
    ends, frailty = slice(len(line.clock) - line.row.size, None), hazard.frailty
    jump = hazard.curve.single_jump(line.stratum[ends], line.clock[ends]).reshape(line.row.shape)
    cells, past, _ = line.hazards(hazard, hazard.curve.cumulative(line.stratum, line.clock))
    mean = frailty.law.mean(cells, past + 1e-12, frailty.parameters, line.design)
    amounts = np.where(
        later(line.edges[:, 1:], line.edges[:, :-1]), mean * jump * line.paths.risk(hazard, line.row), 0
    )
    return line.at_times(np.maximum.accumulate(amounts, axis=1))


def timelines(
    paths: Paths, times: Array, hazards: list[Hazard], n_grid: int = 0, copies: int = 1
) -> Iterator[tuple[Index, Timeline]]:
    """Yield groups of subjects, cut at their `times` and then at up to `n_grid` more."""
    steps = [hazard.curve.time for hazard in hazards if isinstance(hazard.curve, StepCurve)]
    grid = (np.arange(n_grid) / max(n_grid, 1)) ** 2
    if steps and n_grid:
        grid = np.unique(np.concatenate(steps))
        grid = grid[np.linspace(0, len(grid) - 1, min(n_grid, len(grid))).astype(np.intp)]
    width = copies * max(hazard.frailty.law.n_nodes for hazard in hazards)
    for part, chunk in paths.chunks(width * (times.shape[1] + len(grid)), width):
        landmark = chunk.landmark[:, None]
        own = np.maximum(times[part], landmark)
        last = own.max(axis=1, keepdims=True)
        extra = chunk.origin[chunk.current, None] + grid if steps else landmark + (last - landmark) * grid
        yield part, Timeline(chunk, np.hstack([own, np.clip(extra, landmark, last)]))


def _marginal(line: Timeline, hazard: Hazard, baseline: Array, plug_in: bool) -> Array:
    """Return one cause's hazard on each piece, averaged over the frailty of those still event-free."""
    cells, past, future = line.hazards(hazard, baseline)
    law, parameters = hazard.frailty.law, hazard.frailty.parameters
    if law.is_none:
        return future
    if plug_in:
        return np.where(future > 0, law.mean(cells, past, parameters, line.design), 0) * future
    log_survival = law.log_survival(cells, past, parameters, future, line.design)
    return np.maximum(-np.diff(log_survival, axis=1, prepend=0), 0)


def _combine(line: Timeline, marginal: list[Array]) -> Array:
    """Return survival and the causes' incidences at the timeline's times."""
    curves = first_event(np.stack(marginal, axis=1))
    return np.concatenate([line.at_times(curves[:, :1], 1.0), line.at_times(curves[:, 1:])], axis=1)


def _nudges(line: Timeline, hazard: Hazard) -> Iterator[tuple[int | None, Hazard, Array]]:
    """Yield small moves of the model and of its cumulative baseline at the timeline's points.

    First come those along the parameters of the model's covariance, each with its place there. The rest are
    independent and of variance 1: one for each stretch of a step baseline between two of a subject's points.
    """
    frailty, directions = hazard.frailty, hazard.curve.directions(line.stratum, line.clock)
    alone = np.setdiff1d(np.append(hazard.coef_places, frailty.places), np.append(hazard.curve_places, -1))
    for place in np.append(hazard.curve_places, alone):
        moved = replace(frailty, parameters=frailty.parameters + _STEP * (frailty.places == place))
        coef = hazard.coef + _STEP * (hazard.coef_places == place)
        yield place, replace(hazard, coef=coef, frailty=moved), _STEP * next(directions, np.zeros(1))
    variance = hazard.curve.independent_variance(line.stratum, line.clock)
    order = np.lexsort((variance, line.owner))
    gap = np.diff(variance[order], prepend=0)
    fresh = np.diff(line.owner[order], prepend=-1) > 0
    gap[fresh] = 0
    passed = np.cumsum(gap > 0)
    stretch = np.empty_like(passed)
    stretch[order] = passed - passed[fresh][line.owner[order]]
    for number in range(1, stretch.max() + 1):
        spread = np.sqrt(np.bincount(line.owner[order], gap * (stretch[order] == number)))
        yield None, hazard, _STEP * spread[line.owner] * (stretch >= number)
