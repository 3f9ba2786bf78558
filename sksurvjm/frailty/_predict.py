"""Cumulative incidence and its standard error, integrated over each subject's posterior frailty."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sksurvjm.frailty._curves import StepCurve
from sksurvjm.frailty._fit import Hazard
from sksurvjm.frailty._paths import Paths, Timeline
from sksurvjm.numerics import Array

# The times at which competing causes share out the drop in survival. An error needs fewer digits.
_FINE, _COARSE = 400, 24
_STEP = 1e-5


def incidence(hazards: list[Hazard], paths: Paths, times: Array, plug_in: bool) -> Array:
    """Return survival and each cause's incidence, of shape (n, K + 1, m); NaN where a baseline has ended."""
    out = np.empty((len(times), len(hazards) + 1, times.shape[1]))
    for part, line in timelines(paths, times, hazards, _FINE * (len(hazards) > 1)):
        marginal = [
            _marginal(line, hazard, hazard.curve.cumulative(line.stratum, line.clock), cause, plug_in)
            for cause, hazard in enumerate(hazards)
        ]
        out[part] = np.where(line.covered(hazards[0])[:, None], _combine(line, marginal), np.nan)[
            ..., : times.shape[1]
        ]
    return out


def incidence_error(hazards: list[Hazard], paths: Paths, times: Array, plug_in: bool) -> Array:
    """Return the standard errors of `incidence` by the delta method, with slopes by finite differences."""
    m = times.shape[1]
    out = np.empty((len(times), len(hazards) + 1, m))
    for part, line in timelines(paths, times, hazards, _COARSE * (len(hazards) > 1), copies=8):
        baselines = [hazard.curve.cumulative(line.stratum, line.clock) for hazard in hazards]
        marginal = [_marginal(line, h, baselines[cause], cause, plug_in) for cause, h in enumerate(hazards)]
        centre = _combine(line, marginal)[..., :m]
        variance = np.zeros_like(centre)
        for cause, hazard in enumerate(hazards):
            slopes: list[Array] = []
            for moved, shift in _nudges(line, hazard):
                changed = _marginal(line, moved, baselines[cause] + shift, cause, plug_in)
                slope = (
                    _combine(line, [*marginal[:cause], changed, *marginal[cause + 1 :]])[..., :m] - centre
                ) / _STEP
                if len(slopes) < len(hazard.covariance):
                    slopes.append(slope)
                else:
                    variance += slope**2
            if slopes:
                variance += np.sum(np.tensordot(hazard.covariance, slopes, 1) * slopes, axis=0)
        out[part] = np.sqrt(np.maximum(variance, 0))
    return out


def timelines(
    paths: Paths, times: Array, hazards: list[Hazard], n_grid: int = 0, copies: int = 1
) -> Iterator[tuple[np.ndarray, Timeline]]:
    """Yield groups of subjects, cut at their `times` and then at up to `n_grid` more."""
    steps = [hazard.curve.time for hazard in hazards if isinstance(hazard.curve, StepCurve)]
    grid = (np.arange(n_grid) / max(n_grid, 1)) ** 2
    if steps and n_grid:
        grid = np.unique(np.concatenate(steps))
        grid = grid[np.linspace(0, len(grid) - 1, min(n_grid, len(grid))).astype(np.intp)]
    width = copies * max(hazard.law.n_nodes for hazard in hazards)
    for part, chunk in paths.chunks(width * (times.shape[1] + len(grid)), width):
        landmark = chunk.landmark[:, None]
        own = np.maximum(times[part], landmark)
        last = own.max(axis=1, keepdims=True)
        extra = chunk.origin[chunk.current, None] + grid if steps else landmark + (last - landmark) * grid
        yield part, Timeline(chunk, np.hstack([own, np.clip(extra, landmark, last)]))


def _marginal(line: Timeline, hazard: Hazard, baseline: Array, cause: int, plug_in: bool) -> Array:
    """Return one cause's hazard on each piece, averaged over the frailty of those still event-free."""
    cells, past, future = line.hazards(hazard, baseline, recurrent=cause == 0)
    if not hazard.law.n_parameters:
        return future
    if plug_in:
        return np.where(future > 0, hazard.law.mean(cells, past, hazard.parameters, line.design), 0) * future
    log_survival = hazard.law.log_survival(cells, past, hazard.parameters, future, line.design)
    return np.maximum(-np.diff(log_survival, axis=1, prepend=0), 0)


def _combine(line: Timeline, marginal: list[Array]) -> Array:
    """Share each piece's drop in survival among the causes, in proportion to their hazards."""
    pieces = np.stack(marginal, axis=1)
    total = pieces.sum(axis=1, keepdims=True)
    log_survival = -np.cumsum(total, axis=2)
    failed = -np.expm1(log_survival)
    if len(marginal) > 1:
        failed = np.cumsum(
            np.diff(failed, axis=2, prepend=0) * pieces / np.where(total > 0, total, 1), axis=2
        )
    return np.concatenate([line.at_times(np.exp(log_survival), 1.0), line.at_times(failed)], axis=1)


def _nudges(line: Timeline, hazard: Hazard) -> Iterator[tuple[Hazard, Array]]:
    """Yield small moves of the model and of its cumulative baseline at the timeline's points.

    First come those along the directions of `hazard.covariance`. The rest are independent and of variance
    1: one for each stretch of a step baseline between two of a subject's own points.
    """
    p, own = len(hazard.coef), np.append(hazard.coef, hazard.parameters)
    for number, direction in enumerate(hazard.curve.directions(line.stratum, line.clock)):
        moved = own + _STEP * (np.arange(len(own)) == number)
        yield replace(hazard, coef=moved[:p], parameters=moved[p:]), _STEP * direction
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
        yield hazard, _STEP * spread[line.owner] * (stretch >= number)
