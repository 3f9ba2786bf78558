"""The shape of an event that is known only to lie in an interval.

Its rows are each competing hazard at the same points of the interval, the event's own first. The probability
of that event, given survival to the start, is the probability of any event times its cause's share:

    (1 - exp(-H)) * Σ_j h_j S_j / Σ_j H_j S_j,

where `h_j` is the cause's weighted hazard at point `j`, `H_j` that of all causes, `H` their sum, and `S_j`
the survival to the point. The first factor needs no `S_j`, and the second stays within (0, 1) however steep
the hazard is. `data` holds the points' weights, then the matrix `P` with ``-log S = P @ (H_j)``.
"""

from sksurvjm.joint.kernels.lanes import WIDTH, exp, filled, if_less, load, log, store
from sksurvjm.joint.kernels.shapes import new_shape
from sksurvjm.joint.kernels.terms import Term
from sksurvjm.joint.kernels.views import fold, keep_small
from sksurvjm.numerics import routine


def _interval(term: Term, points: int, exact: bool) -> None:
    keep_small()
    rows, hazard = term.x.lines, term.work
    for n in range(0, term.x.columns if rows else 0, WIDTH):
        whole = filled(0.0)
        for j in range(rows):
            x = load(term.x, j, n)
            # Beyond these limits the event is impossible, or certain.
            value = term.data[0, j % points] * exp(if_less(x, -300.0, -300.0, if_less(40.0, x, 40.0, x)))
            store(hazard, j, n, value)
            whole += value
        survival = exp(0.0 - whole)
        # 1 - exp(-H) would cancel in a narrow interval.
        series = 1.0 - whole * (1 / 2 - whole * (1 / 6 - whole * (1 / 24 - whole * (1 / 120))))
        failed = if_less(whole, 0.005, whole * series, 1.0 - survival)
        store(term.total, 0, n, load(term.total, 0, n) + log(failed))
        first = whole * survival / failed  # the derivative in log H
        for j in range(rows):
            share = load(hazard, j, n) / whole
            store(hazard, rows + j, n, share)
            store(term.slope, j, n, first * share)
            # If not exact, as if all the rows moved together.
            store(term.curvature, j, n, first * share * (1.0 - first - whole))
        if exact:
            for j in range(rows):
                half = first * (first + whole) * load(hazard, rows + j, n) * 0.5
                for k in range(rows):
                    store(term.cross, j * rows + k, n, half * (1.0 * (j == k) - load(hazard, rows + k, n)))
        if rows > points:
            _add_share(term, points, n, exact)


@routine
def _add_share(term: Term, points: int, n: int, exact: bool) -> None:
    """Add the log of the cause's share, as ``log N - log D``, at one set of lanes."""
    keep_small()
    rows, work = term.x.lines, term.work
    partial = fold(term.data[0, points:], points, points, points)
    # A line for each row, and then a line for each point, of which there are at most half as many.
    hazard, direct, gap, both = (
        work[:rows],
        work[rows : 2 * rows],
        work[2 * rows : 3 * rows],
        work[3 * rows :],
    )
    every, alive = work[4 * rows :], work[4 * rows + points :]
    own_share, any_share = work[5 * rows :], work[5 * rows + points :]
    for j in range(points):
        total = filled(0.0)
        for row in range(j, rows, points):
            total += load(hazard, row, n)
        store(every, j, n, total)
    least = filled(1e300)
    for j in range(points):
        total = filled(0.0)
        for i in range(points):
            total += partial[j, i] * load(every, i, n)
        store(alive, j, n, total)
        least = if_less(total, least, total, least)
    above = below = filled(0.0)
    for j in range(points):
        store(alive, j, n, exp(least - load(alive, j, n)))
        above += load(hazard, j, n) * load(alive, j, n)
        below += load(every, j, n) * load(alive, j, n)
    store(term.total, 0, n, load(term.total, 0, n) + log(above / below))
    for j in range(points):
        store(own_share, j, n, load(hazard, j, n) * load(alive, j, n) / above)
        store(any_share, j, n, load(every, j, n) * load(alive, j, n) / below)
    # The gradients of log N and log D, as their difference `gap` and their sum `both`.
    for i in range(points):
        later_gap = later_both = filled(0.0)
        for j in range(points):
            later_gap += partial[j, i] * (load(own_share, j, n) - load(any_share, j, n))
            later_both += partial[j, i] * (load(own_share, j, n) + load(any_share, j, n))
        for row in range(i, rows, points):
            value = load(hazard, row, n)
            in_above, in_below = load(own_share, i, n) * (1.0 * (row == i)), value * load(alive, i, n) / below
            slope = in_above - in_below - value * later_gap
            store(direct, row, n, in_above - in_below)
            store(gap, row, n, slope)
            store(both, row, n, in_above + in_below - value * later_both)
            store(term.slope, row, n, load(term.slope, row, n) + slope)
    if not exact:
        return
    for i in range(points):
        for k in range(points):
            later = filled(0.0)
            for j in range(points):
                later += partial[j, i] * partial[j, k] * (load(own_share, j, n) - load(any_share, j, n))
            for row in range(i, rows, points):
                through = load(hazard, row, n) * later * 0.5 - load(direct, row, n) * partial[i, k]
                for other in range(k, rows, points):
                    square = load(gap, row, n) * 0.5 * (1.0 * (row == other) - load(both, other, n))
                    at = row * rows + other
                    store(
                        term.cross, at, n, load(term.cross, at, n) + through * load(hazard, other, n) + square
                    )


INTERVAL = new_shape(_interval, roughness=1.0)
