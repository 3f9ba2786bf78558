"""The expected number of recurrent events after the landmark."""

import numpy as np

from sksurvjm.frailty._record import Hazard
from sksurvjm.frailty.predict._incidence import timelines
from sksurvjm.frailty.predict._paths import Paths, Timeline
from sksurvjm.numerics import Array

_N_BINS = 128


def expected_count(hazard: Hazard, paths: Paths, times: Array, gap_time: bool) -> Array:
    """Return the expected events in ``(landmark, time]``; NaN where the baseline has ended."""
    out = np.empty(times.shape)
    for part, line in timelines(paths, times, [hazard], copies=_N_BINS if gap_time else 1):
        if gap_time:
            ends = line.at_times(line.edges[:, 1:] - line.edges[:, :1])
            count = np.column_stack([_renewals(hazard, line.paths, span) for span in ends.T])
        else:
            cells, past, future = line.hazards(hazard, hazard.curve.cumulative(line.stratum, line.clock))
            mean = hazard.frailty.law.mean(cells, past, hazard.frailty.parameters, line.design)
            count = line.at_times(np.cumsum(np.where(future > 0, mean, 0) * future, axis=1))
        out[part] = np.where(line.covered(hazard), count, np.nan)
    return out


def _renewals(hazard: Hazard, paths: Paths, span: Array) -> Array:
    """Solve the renewal equation over `span` for each atom of the posterior, and average.

    An event is placed in the middle of its bin, which makes the error of second order in the bin's width.
    """
    width = span[:, None] / _N_BINS
    line = Timeline(paths, paths.landmark[:, None] + width * np.arange(1, _N_BINS + 1))
    cells, past, future = line.hazards(hazard, hazard.curve.cumulative(line.stratum, line.clock))
    atoms, weights = hazard.frailty.law.atoms(cells, past, hazard.frailty.parameters, line.design)
    atoms = np.broadcast_to(atoms, (*future.shape, atoms.shape[2])).transpose(0, 2, 1)
    first = np.diff(-np.expm1(-line.at_times(np.cumsum(future[:, None] * atoms, axis=2))), axis=2, prepend=0)

    # Each bin's relative hazard is its mean over the bin, and its stratum the one that it ends in.
    relative = paths.risk(hazard, line.row) * np.diff(line.edges) / np.where(width > 0, width, 1)
    risk = np.diff(line.at_times(np.cumsum(relative[:, None] * atoms, axis=2)), axis=2, prepend=0)
    stratum = line.at_times(paths.stratum[line.row], 0).astype(np.intp)
    ages, exposure = width * (np.arange(_N_BINS) + 0.5), np.zeros(stratum.shape)
    waiting, total = np.zeros(first.shape), np.zeros(first.shape[:2])
    for j in range(_N_BINS):
        if j == 0 or (stratum[:, j] != stratum[:, j - 1]).any():
            strata = np.broadcast_to(stratum[:, j, None], ages.shape)
            exposure = np.diff(hazard.curve.cumulative(strata, ages), axis=1, prepend=0)
        # waiting[i] is the probability that the latest event so far was in bin i.
        ended = waiting[..., :j] * -np.expm1(-risk[..., j, None] * exposure[:, None, j:0:-1])
        waiting[..., :j] -= ended
        waiting[..., j] = first[..., j] + ended.sum(axis=2)
        # Further events within the bin count too; for a constant hazard this is exact.
        again = 2 * risk[..., j] * exposure[:, :1]
        total += waiting[..., j] * np.where(again > 1e-12, again / -np.expm1(-np.maximum(again, 1e-12)), 1)
    return np.sum(total * weights, axis=1)
