"""The log-normal frailty."""

from collections.abc import Iterator

import numpy as np

from sksurvjm.frailty.laws._continuous import GRID, Continuous
from sksurvjm.frailty.laws._law import Cells
from sksurvjm.numerics import Array, kernel

# A grid's half-width, in standard deviations. Large clusters would need more nodes, and have no heavy tail.
_REACH, _MOST_NODES = 8.0, 200


class LogNormal(Continuous, name="lognormal"):
    """Log-normal: the log frailty has mean 0 and variance ``sigma**2``."""

    noise = 1e-10

    def expand(self, events: Array, hazard: Array, sigma: float) -> Iterator[Array]:
        out = np.full((6, len(events)), np.nan)
        # The nodes multiply with sigma, and no data support one this large.
        if abs(sigma) < 30:
            _integrate(events, hazard, float(abs(sigma)), out)
            out[[2, 4]] *= np.sign(sigma)
        yield from out

    def histogram(self, sigma: float) -> tuple[Array, Array]:
        return 10 * sigma * GRID, -((5 * (GRID[1:] + GRID[:-1])) ** 2) / 2

    def grid_size(self, cells: Cells, parameters: Array, room: int) -> int:
        most = cells.events.max()
        size = 2 * _REACH * np.sqrt(1.5 + parameters[0] ** 2 * (6 + 1.5 * most)) + 1
        return int(size) if size <= min(room, _MOST_NODES) and most <= 20 else 0

    def grid_rule(self, cells: Cells, hazard: Array, parameters: Array, size: int) -> tuple[Array, Array]:
        normal, step = np.linspace(-_REACH, _REACH, size, retstep=True)
        logs, prior = abs(parameters[0]) * normal, np.log(step / np.sqrt(2 * np.pi)) - normal**2 / 2
        height = prior + np.outer(cells.events, logs) - np.outer(hazard, np.exp(logs))
        return np.broadcast_to(np.exp(logs), height.shape), height


@kernel
def _integrate(events: Array, hazard: Array, sigma: float, out: Array) -> None:
    """Write ``log E[Z**events * exp(-Z * hazard)]`` and five derivatives, for ``log Z = sigma * N(0, 1)``.

    The trapezoid rule converges geometrically on this integrand. Unlike Gauss-Hermite it keeps about ten
    digits for a skewed posterior, so nodes are laid from the mode outwards until they stop mattering.
    """
    for i in range(len(events)):
        d, h = events[i], max(hazard[i], 1e-100)
        # Newton's method cannot overshoot from a start to the right of the mode.
        mode = min(sigma * d, max(0.0, np.log(d / h) / sigma))
        for _ in range(1000):
            centre = np.exp(sigma * mode)
            precision = 1 + sigma * sigma * h * centre
            move = (sigma * (d - h * centre) - mode) / precision
            if not move * move * precision > 1e-3:
                break
            mode += move
        step = 1 / np.sqrt(precision / 0.81 + sigma * sigma / 0.16)
        peak = sigma * d * mode - h * centre - mode * mode / 2
        mass = s_h = s_s = s_hh = s_hs = s_ss = 0.0
        for side in (1.0, -1.0):
            ratio = np.exp(side * sigma * step)
            v, z = (mode, centre) if side > 0 else (mode - step, centre * ratio)
            # The bound is far beyond any walk, unless an overflow has made the step 0.
            for _ in range(20_000):
                height = sigma * d * v - h * z - v * v / 2 - peak
                # On the right, the second moment of Z reaches further than the density.
                if not height + 2 * sigma * max(v - mode, 0.0) > -26:
                    break
                w, excess, score = np.exp(height), z - centre, v * (d - h * z)
                mass += w
                s_h += w * excess
                s_s += w * score
                s_hh += w * excess * excess
                s_hs += w * (excess * score + v * z)
                s_ss += w * (score * score - h * v * v * z)
                v, z = v + side * step, z * ratio
        s_h, s_s = s_h / mass, s_s / mass
        out[0, i] = peak + np.log(mass * step / np.sqrt(2 * np.pi))
        out[1, i] = -centre - s_h
        out[2, i] = s_s
        out[3, i] = s_hh / mass - s_h * s_h
        out[4, i] = s_h * s_s - s_hs / mass
        out[5, i] = s_ss / mass - s_s * s_s
