"""The delta method for any function of a fitted model, such as a mean of its predictions.

The function is called again for a small change of each parameter. `_standard_errors` is the faster way for
each subject's own prediction.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from sksurvjm.frailty._record import FrailtyRecord, Hazard
from sksurvjm.hazard import StepCurve
from sksurvjm.inference import Covariance
from sksurvjm.numerics import Array

_STEP = 1e-5
# Neighbouring jumps of a step baseline are changed together, in about this many stretches and those asked.
_STRETCHES = 8


def delta_covariance(
    record: FrailtyRecord, function: Callable[[FrailtyRecord], Array], times: Array
) -> Covariance:
    """Return the covariance of a vector function of the model, which reads the baselines up to `times`.

    Besides the parameters, each jump of a step baseline has an independent error. A prediction depends on the
    jumps almost only through their sums between the times, so a stretch of them is changed as one.
    """
    slopes, own = _slopes(record, function, times)
    found = record.covariance.of(slopes.T)
    return replace(found, matrix=found.matrix + own.T @ own)


def delta_errors(record: FrailtyRecord, function: Callable[[FrailtyRecord], Array], times: Array) -> Array:
    """Return the standard errors of `delta_covariance`, without the rest of the matrix."""
    slopes, own = _slopes(record, function, times)
    return np.sqrt(
        np.maximum(np.sum(record.covariance.matrix @ slopes * slopes, axis=0), 0) + np.sum(own**2, axis=0)
    )


def _slopes(
    record: FrailtyRecord, function: Callable[[FrailtyRecord], Array], times: Array
) -> tuple[Array, Array]:
    """Return a function's slopes along each parameter, and along each independent stretch of jumps."""
    centre = function(record)

    def slope(hazards: list[Hazard]) -> Array:
        return (function(replace(record, hazards=hazards)) - centre) / _STEP

    size = len(record.covariance.matrix)
    slopes = np.reshape(
        [slope(_along_parameter(record, place)) for place in range(size)], (size, len(centre))
    )
    return slopes, np.reshape(
        [slope(hazards) for hazards in _along_stretches(record, times)], (-1, len(centre))
    )


def _along_parameter(record: FrailtyRecord, place: int) -> list[Hazard]:
    """Return the hazards after a small change of the parameter at one place of the covariance."""
    frailties = [replace(f, parameters=f.parameters + _STEP * (f.places == place)) for f in record.frailties]
    moved = []
    for hazard in record.hazards:
        curve, along = hazard.curve, 1.0 * (hazard.curve_places == place)
        if isinstance(curve, StepCurve):
            n_drifts = curve.drift.shape[1]
            shift = np.repeat(along[n_drifts:], np.diff(curve.blocks)) if len(curve.blocks) else 0.0
            curve = _scaled(curve, curve.drift @ along[:n_drifts] + shift)
        else:
            curve = replace(curve, coef=curve.coef + _STEP * along)
        coef, frailty = (
            hazard.coef + _STEP * (hazard.coef_places == place),
            frailties[0 if record.shared else hazard.place],
        )
        moved.append(replace(hazard, coef=coef, curve=curve, frailty=frailty))
    return moved


def _along_stretches(record: FrailtyRecord, times: Array) -> Iterator[list[Hazard]]:
    """Yield the hazards after a small change of each stretch of jumps, in units of its standard error."""
    for hazard in record.hazards:
        if not isinstance(curve := hazard.curve, StepCurve):
            continue
        for stratum in np.unique(curve.stratum):
            first = np.searchsorted(curve.stratum, stratum)
            cuts = curve.place(np.full(len(times), stratum), times)
            cuts = np.union1d(cuts, np.linspace(first, cuts.max(), _STRETCHES + 1).round().astype(np.intp))
            for (low, high), error in zip(
                pairwise(cuts), curve.relative_error(cuts[:-1], cuts[1:]), strict=True
            ):
                shift = np.zeros(len(curve.jump))
                shift[low:high] = error
                moved = replace(hazard, curve=_scaled(curve, shift))
                yield [moved if other is hazard else other for other in record.hazards]


def _scaled(curve: StepCurve, shift: Array) -> StepCurve:
    factor = 1 + _STEP * shift
    return replace(curve, jump=curve.jump * factor, mean=None if curve.mean is None else curve.mean * factor)
