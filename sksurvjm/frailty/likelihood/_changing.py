"""Relative hazards that change with time, from their values at a few times.

Spell ``i`` has the relative hazard ``exp(effects[i] @ functions(t))``. Over all spells and times this is a
matrix of low numerical rank, so its values at any time are a fixed blend of those at a few *nodes*. A cross
approximation finds the nodes, for smooth functions and for steps alike. A likelihood then sweeps once per
node, and never forms spells by times.
"""

import numpy as np

from sksurvjm.numerics import Array, Index

# Of a relative hazard, against the greatest that it reaches in a panel of time.
_TOLERANCE = 2e-12
# A panel is halved until no log hazard varies more than this, which bounds the relative error.
_WIDEST = 9.0
_MOST_NODES = 320
_N_TIMES, _N_SPELLS = 300, 40


def interpolate(functions: Array, effects: Array) -> tuple[Index, Array] | None:
    """Return the nodes among the rows of `functions`, and their weights at every row, of shape (m, n_times).

    None means that the effects are too large for any modest number of nodes.
    """
    path = np.append(0, np.cumsum(np.abs(np.diff(functions, axis=0)) @ (1 / _range(functions))))
    turns = functions[_spaced(path, 12)]
    contrasts = effects @ np.vstack([np.eye(effects.shape[1]), np.diff(turns, axis=0), turns - turns[0]]).T
    extreme = np.unique([contrasts.argmin(axis=0), contrasts.argmax(axis=0)])
    probes = effects[np.append(extreme, np.linspace(0, len(effects) - 1, _N_SPELLS).astype(np.intp))]
    panels, waiting = [], [(0, len(functions))]
    while waiting:
        first, last = waiting.pop()
        found = _panel(functions[first:last], path[first:last], probes)
        if found is None:
            middle = np.searchsorted(path, (path[first] + path[last - 1]) / 2)
            middle = int(np.clip(middle, first + 1, last - 1))
            waiting += [(first, middle), (middle, last)]
        else:
            panels.append((first, last, *found))
        if sum(len(panel[2]) for panel in panels) > _MOST_NODES:
            return None
    nodes = np.concatenate([first + own for first, _, own, _ in panels])
    blend, row = np.zeros((len(nodes), len(functions))), 0
    for first, last, own, weights in panels:
        blend[row : (row := row + len(own)), first:last] = weights
    return nodes, blend


def _range(functions: Array) -> Array:
    spread = np.ptp(functions, axis=0)
    return np.where(spread > 0, spread, np.inf)


def _spaced(path: Array, size: int) -> Index:
    """Return rows that are evenly spaced in number, and along the path of the functions."""
    along = np.searchsorted(path, np.linspace(path[0], path[-1], size))
    return np.unique(np.append(along, np.linspace(0, len(path) - 1, size).astype(np.intp)))


def _panel(functions: Array, path: Array, probes: Array) -> tuple[Index, Array] | None:
    """Return the nodes and weights of one panel, or None if it is too wide."""
    if len(functions) == 1:
        return np.zeros(1, dtype=np.intp), np.ones((1, 1))
    # The likelihood's derivatives need the neighbours of each spell's effects too.
    nudges = np.random.default_rng(0).uniform(-0.5, 0.5, (2 * len(probes), probes.shape[1]))
    probes = np.vstack([probes, np.tile(probes, (2, 1)) + nudges / _range(functions)])
    functions, times = functions - functions[0], _spaced(path, _N_TIMES)
    logs = probes @ functions[times].T
    if not np.ptp(logs[: len(probes) // 3], axis=1).max() <= _WIDEST:
        return None
    peak = logs.max(axis=1, keepdims=True)
    residual, pivots = np.exp(logs - peak), []
    while True:
        probe, time = divmod(int(np.abs(residual).argmax()), len(times))
        if abs(residual[probe, time]) < _TOLERANCE:
            break
        pivots.append((probe, time))
        if len(pivots) > len(probes) // 2:
            return None
        residual -= np.outer(residual[:, time], residual[probe] / residual[probe, time])
    chosen, places = np.array(pivots).T
    nodes = times[places]

    def hazards(which: Index) -> Array:
        return np.exp(probes[which] @ functions.T - peak[which])

    known = hazards(chosen)
    weights = np.asarray(np.linalg.solve(known[:, nodes], known), dtype=np.float64)
    # The search saw only some of the times, so other probes check the result at all of them.
    others = hazards(np.arange(len(probes) // 3, len(probes), len(probes) // 8))
    return (nodes, weights) if np.abs(others[:, nodes] @ weights - others).max() < 500 * _TOLERANCE else None
