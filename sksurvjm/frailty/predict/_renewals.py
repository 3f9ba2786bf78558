"""The expected number of recurrences whose clock restarts at each one."""

import numpy as np

from sksurvjm.frailty.laws import Powered
from sksurvjm.frailty.predict._course import Course
from sksurvjm.frailty.predict._paths import Paths
from sksurvjm.frailty.predict._route import Route
from sksurvjm.frailty.predict._segments import Segments
from sksurvjm.frailty.predict._timeline import Timeline
from sksurvjm.numerics import Array

_N_BINS = 128


def renewals(route: Route, paths: Paths, times: Array) -> Array:
    """Return the expected events in ``(landmark, time]``; NaN where the baseline has ended."""
    chain, out = route.chain, np.zeros(times.shape)
    if (chain.source != chain.state).any():
        raise ValueError(
            'With time_scale="gap", recurrences are counted only in a state that leads straight to the final '
            'event. Use time_scale="calendar".'
        )
    if not chain.counted.any():
        return out
    width = _N_BINS * (route.n_nodes if route.n_nodes > 1 else route.cost(1)[1] * 16)
    for part in paths.chunks(np.arange(len(paths)), width, width // _N_BINS):
        some = paths.take(part)
        course = Course(route, some, times[part])
        counts = [_solve(course, span) for span in (course.times - some.landmark[:, None]).T]
        out[part] = np.where(course.covered(), np.column_stack(counts), np.nan)
    return out


def _multipliers(course: Course, edge: int, line: Timeline) -> tuple[Array, Array]:
    """Return a hazard's multipliers at the nodes, (n, n_nodes, n_pieces or 1), and the nodes' weights."""
    hazard = course.route.hazards[edge]
    if (posterior := course.posteriors.get(course.route.frailty_of(hazard))) is None:
        return np.ones((1, 1, 1)), np.ones((1, 1))
    if isinstance(posterior.law, Powered):
        return posterior.nodes[0][:, hazard.power, :, None], posterior.nodes[1]
    atoms, weights = posterior.law.atoms(
        posterior.cells, posterior.exposure, posterior.parameters, line.design
    )
    return atoms.transpose(0, 2, 1), weights


def _survival(course: Course, edge: int, line: Timeline) -> Array:
    """Return, at each node and time, the probability that one hazard has not yet led to its event."""
    route, hazard = course.route, course.route.hazards[edge]
    origin = course.origin(hazard, line.subject, course.paths.landmark)
    future = line.segments(hazard, origin).amounts.reshape(line.row.shape)
    posterior = course.posteriors.get(route.frailty_of(hazard))
    if posterior is None or route.record.shared or route.chain.counted[edge]:
        amounts = future[:, None] * _multipliers(course, edge, line)[0]
    else:
        amounts = posterior.marginal(future, line.design)[:, None]
    return np.exp(-line.at_times(np.cumsum(amounts, axis=2)))


def _solve(course: Course, span: Array) -> Array:
    """Solve the renewal equation over `span` at each node of the posterior, and average.

    An event is placed in the middle of its bin, which makes the error of second order in the bin's width.
    """
    paths, counted, n = course.paths, course.route.chain.counted, len(span)
    edge, width, everyone = int(np.argmax(counted)), span[:, None] / _N_BINS, np.arange(n)
    hazard, ends = course.route.hazards[edge], paths.landmark[:, None] + width * np.arange(1, _N_BINS + 1)
    line = Timeline(paths, everyone, paths.landmark, ends, ends[:, :0])
    atoms, weights = _multipliers(course, edge, line)
    first = -np.diff(_survival(course, edge, line), axis=2, prepend=1)
    # Given the frailty, the final event does not depend on the recurrences, and only ends their count.
    alive = np.ones(first.shape)
    for other in np.flatnonzero(~counted).tolist():
        alive = alive * _survival(course, other, line)
    alive -= np.diff(alive, axis=2, prepend=1) / 2

    # Each bin's relative hazard is its mean over the bin; its stratum and changing effects are its last.
    relative = line.segments(hazard, paths.landmark).risk.reshape(line.row.shape)
    relative *= np.diff(line.edges) / np.where(width > 0, width, 1)
    risk = np.diff(line.at_times(np.cumsum(relative[:, None] * atoms, axis=2)), axis=2, prepend=0)
    row = np.take_along_axis(line.row, np.maximum(line.column - 1, 0), axis=1)
    ages = width * np.maximum(np.arange(_N_BINS + 1) - 0.5, 0)
    waiting, total = np.zeros(first.shape), np.zeros(first.shape[:2])
    for j in range(_N_BINS):
        if j == 0 or (row[:, j] != row[:, j - 1]).any():
            exposure = Segments(hazard, paths, everyone, row[:, [j] * _N_BINS], ages).baseline.reshape(n, -1)
        # waiting[i] is the probability that the latest event so far was in bin i.
        ended = waiting[..., :j] * -np.expm1(-risk[..., j, None] * exposure[:, None, j:0:-1])
        waiting[..., :j] -= ended
        waiting[..., j] = first[..., j] + ended.sum(axis=2)
        # Further events within the bin count too; for a constant hazard this is exact.
        again = 2 * risk[..., j] * exposure[:, :1]
        more = np.where(again > 1e-12, again / -np.expm1(-np.maximum(again, 1e-12)), 1)
        total += waiting[..., j] * more * alive[..., j]
    return np.sum(total * weights, axis=1)
