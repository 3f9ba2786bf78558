"""The positive stable frailty."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from sksurvjm.exceptions import DataError
from sksurvjm.frailty.laws._continuous import GRID, Continuous, normalise
from sksurvjm.frailty.laws._law import Cells, Law, sum_by
from sksurvjm.hazard import ragged
from sksurvjm.inference import Covariance, Estimates
from sksurvjm.numerics import Array, Index

_MOST_EVENTS = 2000
# At this log frailty, an event is certain in any interval.
_CERTAIN = 18.0


class PositiveStable(Continuous, name="positive_stable"):
    """Positive stable, with ``E[exp(-s Z)] = exp(-s**alpha)`` and ``alpha = 1 / (1 + sigma**2)``."""

    whole_events = True
    reported = "kendall_tau"
    stated = ("alpha",)

    @classmethod
    def given(cls, alpha: Array) -> tuple[Law, Array]:
        if not 0 < alpha <= 1:
            raise ValueError(f"alpha must be in (0, 1]; got {alpha}.")
        return cls(), np.sqrt([1 / float(alpha) - 1])

    def check(self, most_events: float, alone: bool, baseline: str) -> None:
        if most_events > _MOST_EVENTS:
            raise DataError(
                f"A cluster has {most_events:g} events, and the positive stable frailty's limit is "
                f'{_MOST_EVENTS}. Use frailty="gamma" or "lognormal".'
            )
        if most_events < 2 and alone and baseline in ("breslow", "weibull"):
            raise DataError(
                "With one event per frailty, a positive stable frailty only rescales the coefficients, so it "
                "cannot be estimated. Give a cluster column, or choose another frailty."
            )

    def starts(self, variance: float) -> list[Array]:
        return [np.sqrt([variance / 3])]

    def expand(self, events: Array, hazard: Array, sigma: float) -> Iterator[Array]:
        alpha, d = 1 / (1 + sigma**2), np.rint(events).astype(np.intp)
        # The mean is infinite, so a hazard of exactly 0 is given one too small to matter.
        log_h = np.log(np.maximum(hazard, 1e-150))
        power = np.where(hazard > 0, np.exp(alpha * log_h), 0)
        owner, m = ragged(d + 1)
        start, table = _stable_coefficients(np.flatnonzero(np.bincount(d)), sigma**2 * alpha)
        size, c_a, c_aa = table[:, start[d][owner] + m]
        total, share = normalise(size + m * alpha * log_h[owner], owner, m)
        yield total - power - d * log_h

        def average(values: Array | Index) -> Array:
            return sum_by(owner, share * values)

        score = c_a + m * log_h[owner]
        mean_m, mean_score = average(m), average(score)
        excess, score = m - mean_m[owner], score - mean_score[owner]
        inverse, left = np.exp(-log_h), mean_m - np.exp(alpha * log_h)
        by_a = mean_score - power * log_h
        a_s, a_ss = -2 * sigma * alpha**2, alpha**2 * (8 * sigma**2 * alpha - 2)
        yield (alpha * left - d) * inverse
        yield by_a * a_s
        yield (d - alpha * left + alpha**2 * (average(excess**2) - power)) * inverse**2
        yield (left + alpha * (average(excess * score) - power * log_h)) * inverse * a_s
        yield (average(score**2 + c_aa - c_a**2) - power * log_h**2) * a_s**2 + by_a * a_ss

    def mean(self, cells: Cells, hazard: Array, parameters: Array, design: Array) -> Array:
        return np.where(hazard[:, None] > 0, super().mean(cells, hazard, parameters, design), np.inf)

    def histogram(self, sigma: float) -> tuple[Array, Array]:
        # Kanter (1975): log Z = sigma**2 * (log A(U) - log E), with U uniform and E exponential.
        alpha, step = 1 / (1 + sigma**2), 25 / 4000
        rest = np.exp(-step * (np.arange(4000) + 0.5))
        log_a = np.log(np.sin(alpha * np.pi * (1 - rest)) / np.sin(np.pi * rest)) / (1 - alpha)
        log_a += np.log(np.sin((1 - alpha) * np.pi * (1 - rest)) / np.sin(alpha * np.pi * (1 - rest)))
        edges = log_a[0] - 5 + 4 * np.sinh((GRID + 1) / 2 * np.arcsinh(5 / (1 - alpha)))
        below = np.exp(-np.exp(np.minimum(log_a - edges[:, None], 700))) @ rest
        return np.clip(sigma**2 * edges, -300, 300), np.log(np.maximum(np.diff(below), 1e-300))

    def grid_size(self, cells: Cells, parameters: Array, room: int) -> int:
        return len(GRID) - 1

    def grid_rule(self, cells: Cells, hazard: Array, parameters: Array, size: int) -> tuple[Array, Array]:
        edges, prior = self.histogram(max(abs(parameters[0]), 1e-6))
        logs, mass = np.minimum((edges[1:] + edges[:-1]) / 2, _CERTAIN), np.exp(prior)
        # Taking off the second difference turns the bins' masses into densities at their middles.
        mass = np.maximum(mass - np.diff(mass, 2, prepend=mass[0], append=mass[-1]) / 24, 1e-300)
        height = np.log(mass / mass.sum()) + np.outer(cells.events, logs) - np.outer(hazard, np.exp(logs))
        return np.broadcast_to(np.exp(logs), height.shape), height

    def describe(self, parameters: Array) -> dict[str, Any]:
        alpha = float(1 / (1 + parameters[0] ** 2))
        return {"variance": np.inf if alpha < 1 else 0.0, "alpha": alpha, "kendall_tau": 1 - alpha}

    def summary(self, part: str, parameters: Array, covariance: Covariance) -> Estimates:
        tau = self.describe(parameters)["kendall_tau"]
        spread = 2 * covariance.se[0] / (abs(parameters[0]) or np.nan)
        return Estimates(part, [self.reported], tau, tau * (1 - tau) * spread, "logit", covariance.df)


def _stable_coefficients(counts: Index, tau: float) -> tuple[Index, Array]:
    """Tabulate ``c[d, m]`` in ``E[Z**d exp(-Z H)] = exp(-H**alpha) sum(c[d, m] * H**(m * alpha - d))``.

    Differentiating once more gives ``c[d + 1, m] = alpha * c[d, m - 1] + (d - m * alpha) * c[d, m]``.
    Returns where each d of `counts` starts, and rows of ``log c``, ``c' / c`` and ``c'' / c`` in alpha.
    """
    start, kept, wanted = np.zeros(counts[-1] + 1, dtype=np.intp), [], set(counts.tolist())
    start[counts] = np.cumsum(counts + 1) - counts - 1
    row = np.zeros((3, 1))
    for d in range(counts[-1] + 1):
        if d in wanted:
            kept.append(row)
        m = np.arange(d + 1)
        both = np.zeros((2, 3, d + 2))
        both[:, 0] = -1e300
        stay = np.maximum(d - m + m * tau, 1e-300)
        for out, factor, slope in ((both[0, :, 1:], 1 - tau, 1), (both[1, :, :-1], stay, -m)):
            relative = slope / factor
            out[:] = row[0] + np.log(factor), row[1] + relative, row[2] + 2 * row[1] * relative
        size = np.logaddexp(both[0, 0], both[1, 0])
        row = np.vstack([size, np.sum(np.exp(both[:, :1] - size) * both[:, 1:], axis=0)])
    return start, np.hstack(kept)
