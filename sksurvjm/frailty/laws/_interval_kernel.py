"""The probability that one of several causes ends an interval, at each node of the frailties; compiled.

The interval is in pieces. A *component* is a piece, or else a pair of them, and holds the cause's own hazard
over it times the mean survival there. The sums over the pieces and over the pairs extrapolate to the
integral. The nodes are a grid with an axis for each cause, so an exponential is needed only for each point of
an axis.
"""

import numpy as np

from sksurvjm.numerics import Array, Index, kernel


@kernel
def competing_intervals(
    pieces: Array,
    cause: Index,
    axes: Array,
    place: Index,
    share: Array,
    probability: Array,
    slopes: Array,
    bends: Array,
) -> None:
    """Set each event's `probability` by node; and its log's `slopes`, or its `bends`, if either has room.

    Parameters
    ----------
    pieces : ndarray of shape (n_events, n_causes, n_pieces)
    axes : ndarray of shape (n_events, n_causes, n_points)
        The multipliers. Node ``n`` has the point ``place[k, n]`` of cause ``k``.
    share : ndarray of shape (n_events, n_nodes)
        The weights of the mean in `bends`.
    slopes : ndarray of shape (n_events, n_causes * n_pieces, n_nodes)
    bends : ndarray of shape (n_events, n_components, 2 * n_causes, 2 * n_causes)
        The components' mean second derivatives over the probability: in each cause's hazard within the
        component, and then in each one's hazard before it.
    """
    n_events, n_causes, n_pieces = pieces.shape
    n_nodes, size = place.shape[1], n_pieces + n_pieces // 2
    z, axis, own = np.empty((n_causes, n_nodes)), np.empty(axes.shape[2]), np.empty(size)
    total, failed, mass = np.empty((size, n_nodes)), np.empty((size, n_nodes)), np.empty((size, n_nodes))
    decay, portion, alive = (
        np.empty((size, n_nodes)),
        np.empty((size, n_nodes)),
        np.empty((n_pieces + 1, n_nodes)),
    )
    fine, coarse, work = np.empty(n_nodes), np.empty(n_nodes), np.empty(n_nodes)
    for j in range(n_events):
        mine = cause[j]
        for k in range(n_causes):
            for n in range(n_nodes):
                z[k, n] = axes[j, k, place[k, n]]
        for n in range(n_nodes):
            alive[0, n], fine[n], coarse[n] = 1.0, 0.0, 0.0
        for q in range(n_pieces):
            own[q] = pieces[j, mine, q]
            for n in range(n_nodes):
                total[q, n], failed[q, n] = 1e-300, 1e-300
            for k in range(n_causes):
                hazard = pieces[j, k, q]
                for m in range(len(axis)):
                    axis[m] = -np.expm1(-hazard * axes[j, k, m])
                for n in range(n_nodes):
                    work[n] = axis[place[k, n]]
                for n in range(n_nodes):
                    total[q, n] += hazard * z[k, n]
                    failed[q, n] += work[n] * (1 - failed[q, n])
            for n in range(n_nodes):
                alive[q + 1, n] = alive[q, n] * (1 - failed[q, n])
                mass[q, n] = alive[q, n] * failed[q, n] / total[q, n]
                fine[n] += own[q] * mass[q, n]
        for c in range(n_pieces, size):
            q = 2 * (c - n_pieces)
            own[c] = own[q] + own[q + 1]
            for n in range(n_nodes):
                total[c, n] = total[q, n] + total[q + 1, n]
                failed[c, n] = failed[q, n] + failed[q + 1, n] * (1 - failed[q, n])
            for n in range(n_nodes):
                mass[c, n] = alive[q, n] * failed[c, n] / total[c, n]
                coarse[n] += own[c] * mass[c, n]
        for n in range(n_nodes):
            # Extrapolation cuts an error of second order, and is left out where the two rules are far apart.
            gain = (coarse[n] < 2 * fine[n]) / 3
            probability[j, n] = max(z[mine, n] * (fine[n] + gain * (fine[n] - coarse[n])), 1e-300)
            fine[n], coarse[n] = (1 + gain) / probability[j, n], -gain / probability[j, n]
        if not (len(slopes) or len(bends)):
            continue

        for c in range(size):
            rule = fine if c < n_pieces else coarse
            for n in range(n_nodes):
                mass[c, n] *= rule[n]
                portion[c, n] = own[c] * z[mine, n] * mass[c, n]
            for n in range(n_nodes):
                x, f = total[c, n], failed[c, n]
                decay[c, n] = x / 12 - 0.5 if x < 2e-3 else (x - f) / (x * f) - 1
        if len(slopes):
            for n in range(n_nodes):
                fine[n] = 0.0  # from here on, the portions of the components after a piece
            for q in range(n_pieces - 1, -1, -1):
                c, first_of_pair = n_pieces + q // 2, 1.0 - q % 2
                for n in range(n_nodes):
                    work[n] = portion[q, n] * decay[q, n] + portion[c, n] * decay[c, n] - fine[n]
                    fine[n] += portion[q, n] + first_of_pair * portion[c, n]
                for k in range(n_causes):
                    direct = 1.0 * (k == mine)
                    for n in range(n_nodes):
                        slopes[j, k * n_pieces + q, n] = z[k, n] * (
                            work[n] + direct * (mass[q, n] + mass[c, n])
                        )
        for c in range(size if len(bends) else 0):
            for n in range(n_nodes):
                x, d = total[c, n], decay[c, n]
                work[n] = d * d + (1 / 12 - x * x / 240 if x < 0.02 else -d * (1 + d) - (1 + 2 * d) / x)
            for k in range(n_causes):
                for other in range(k + 1):
                    twice = once = never = own_once = own_never = 0.0
                    for n in range(n_nodes):
                        weight = share[j, n] * z[k, n] * z[other, n]
                        twice += weight * portion[c, n] * work[n]
                        once += weight * portion[c, n] * decay[c, n]
                        never += weight * portion[c, n]
                        own_once += weight * mass[c, n] * decay[c, n]
                        own_never += weight * mass[c, n]
                    for a, b in ((k, other), (other, k)):
                        bends[j, c, a, b] = twice + ((a == mine) * 1.0 + (b == mine)) * own_once
                        mixed = -once - (a == mine) * own_never
                        bends[j, c, a, n_causes + b] = bends[j, c, n_causes + b, a] = mixed
                        bends[j, c, n_causes + a, n_causes + b] = never


@kernel
def bend_intervals(
    clusters: tuple[Index, Index, Index],
    copies: Array,
    share: Array,
    of_cells: Array,
    slopes: Array,
    bends: Array,
    change: tuple[Array, Array],
    out: tuple[Array, Array],
) -> None:
    """Multiply changes in the hazards of the base cells and of the pieces by the log integrals' Hessian.

    That is the covariance of the nodes' gradients, plus the mean of their own second derivatives. `clusters`
    has where each one's cells begin, where its events begin among some members, and those members. `change`
    and `out` hold arrays (cause, cell, direction) and (cause, piece, event, direction).
    """
    (first_cell, first, members), (base, pieces), (out_base, out_pieces) = clusters, change, out
    n_causes, n_pieces, _, width = pieces.shape
    n_nodes, most = share.shape[1], 0
    for i in range(len(share)):
        most = max(most, first[i + 1] - first[i])
    height, own = np.empty((width, n_nodes)), np.empty((most, width, n_nodes))
    sums, bent = np.empty((2 * n_causes, width)), np.empty((2 * n_causes, width))
    before, work = np.empty((n_causes, n_pieces + 1, width)), np.empty(n_nodes)
    for i in range(len(share)):
        events = members[first[i] : first[i + 1]]
        height.fill(0.0)
        for k in range(n_causes):
            for cell in range(first_cell[i], first_cell[i + 1]):
                for w in range(width):
                    step = base[k, cell, w]
                    for n in range(n_nodes):
                        height[w, n] -= step * of_cells[k, cell, n]
        for e, j in enumerate(events):
            own[e].fill(0.0)
            for w in range(width):
                for k in range(n_causes):
                    for q in range(n_pieces):
                        step, line = pieces[k, q, j, w], k * n_pieces + q
                        for n in range(n_nodes if step else 0):
                            own[e, w, n] += step * slopes[j, line, n]
                for n in range(n_nodes):
                    height[w, n] += copies[j] * own[e, w, n]
        for w in range(width):
            mean = 0.0
            for n in range(n_nodes):
                mean += share[i, n] * height[w, n]
            for n in range(n_nodes):
                height[w, n] = share[i, n] * (height[w, n] - mean)
            for k in range(n_causes):
                for cell in range(first_cell[i], first_cell[i + 1]):
                    total = 0.0
                    for n in range(n_nodes):
                        total -= of_cells[k, cell, n] * height[w, n]
                    out_base[k, cell, w] = total
        for e, j in enumerate(events):
            for w in range(width):
                for n in range(n_nodes):
                    work[n] = height[w, n] - share[i, n] * own[e, w, n]
                for k in range(n_causes):
                    before[k, 0, w] = 0.0
                    for q in range(n_pieces):
                        total, line = 0.0, k * n_pieces + q
                        for n in range(n_nodes):
                            total += slopes[j, line, n] * work[n]
                        out_pieces[k, q, j, w] = total
                        before[k, q + 1, w] = before[k, q, w] + pieces[k, q, j, w]
            for c in range(bends.shape[1]):
                low = c if c < n_pieces else 2 * (c - n_pieces)
                high = low + 1 + (c >= n_pieces)
                for k in range(n_causes):
                    for w in range(width):
                        sums[k, w] = before[k, high, w] - before[k, low, w]
                        sums[n_causes + k, w] = before[k, low, w]
                bent.fill(0.0)
                for a in range(2 * n_causes):
                    for b in range(2 * n_causes):
                        for w in range(width):
                            bent[a, w] += bends[j, c, a, b] * sums[b, w]
                for k in range(n_causes):
                    for q in range(high):
                        line = k if q >= low else n_causes + k
                        for w in range(width):
                            out_pieces[k, q, j, w] += bent[line, w]
