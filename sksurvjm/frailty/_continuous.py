"""The continuous frailties with one parameter: gamma, inverse Gaussian, positive stable and log-normal."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import digamma, expit, gammaincinv, gammaln, logit, zeta

from sksurvjm.frailty._kernels import integrate_lognormal
from sksurvjm.frailty._law import Cells, Law, Terms, ragged, sum_by
from sksurvjm.inference import normal_quantile, wald_table
from sksurvjm.numerics import Array, Index, chunk_slices

_GRID = np.linspace(-1, 1, 1025)


class Continuous(Law):
    """A law with one parameter ``sigma``, where 0 is no frailty."""

    n_parameters = 1
    reported = "variance"

    def expand(self, events: Array, hazard: Array, sigma: float) -> Iterator[Array]:
        """Yield the log integral, then its derivatives in: H; sigma; H twice; H and sigma; sigma twice."""
        raise NotImplementedError

    def histogram(self, sigma: float) -> tuple[Array, Array]:
        """Return fine bins of the log frailty: their edges, and their log probabilities up to a constant."""
        raise NotImplementedError

    def starts(self, variance: float) -> list[Array]:
        return [np.sqrt([variance])]

    def terms(self, cells: Cells, hazard: Array, parameters: Array, weight: Array) -> Terms:
        value, by_h, by_s, by_hh, by_hs, by_ss = self.expand(cells.events, hazard, parameters[0])
        # A cluster that met no hazard cannot change, though its derivatives may be infinite.
        curvature, cross = (np.where(hazard > 0, weight * part, 0)[:, None] for part in (by_hh, by_hs))
        score, hessian = np.array([weight @ by_s]), np.array([[weight @ by_ss]])
        return Terms(value, -weight * by_h, lambda change: curvature * change, cross, score, hessian)

    def log_integral(self, events: Array, hazard: Array, parameters: Array) -> Array:
        return next(self.expand(events, hazard, parameters[0]))

    def quantiles(self, events: Array, hazard: Array, parameters: Array, levels: Array) -> Array:
        edges, prior = self.histogram(abs(parameters[0]))
        middle, width = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
        out = np.empty((len(events), len(levels)))
        for part in chunk_slices(len(events), 256):
            height = prior + events[part, None] * middle - hazard[part, None] * np.exp(middle)
            mass = np.exp(height - height.max(axis=1, keepdims=True))
            below = np.cumsum(mass, axis=1)
            target = below[:, -1:] * levels
            place = np.argmax(below[:, None] >= target[:, :, None], axis=2)
            excess = (np.take_along_axis(below, place, 1) - target) / np.take_along_axis(mass, place, 1)
            out[part] = np.exp(edges[place + 1] - excess * width[place])
        return out

    def describe(self, parameters: Array) -> dict[str, Any]:
        return {"variance": float(parameters[0] ** 2)}

    def summary(self, part: str, parameters: Array, covariance: Array, level: float) -> pd.DataFrame:
        se = 2 * np.abs(parameters) * np.sqrt(covariance[0])
        return wald_table(part, [self.reported], parameters**2, se, level=level, scale="log")


class Gamma(Continuous):
    """Gamma, with mean 1 and variance ``sigma**2``."""

    def expand(self, events: Array, hazard: Array, sigma: float) -> Iterator[Array]:
        theta = sigma**2
        counts, place = _distinct(events)
        rising = _log_rising(counts, theta)
        log_growth = np.log1p(theta * hazard)
        yield rising[0][place] - (events + 1 / theta) * log_growth
        shrink = 1 / (1 + theta * hazard)
        mean, exposed = (1 + theta * events) * shrink, hazard * shrink
        slope, bend = _log1p_ratio_derivatives(theta * hazard, log_growth)
        by_t = rising[1][place] - events * exposed - hazard**2 * slope
        yield -mean
        yield 2 * sigma * by_t
        yield theta * mean * shrink
        yield 2 * sigma * (hazard - events) * shrink**2
        yield 2 * by_t + 4 * theta * (rising[2][place] + events * exposed**2 - hazard**2 * hazard * bend)

    def quantiles(self, events: Array, hazard: Array, parameters: Array, levels: Array) -> Array:
        shape = 1 / parameters[0] ** 2
        counts, place = _distinct(events)
        return gammaincinv(shape + counts[:, None], levels)[place] / (shape + hazard[:, None])


class InverseGaussian(Continuous):
    """Inverse Gaussian, with mean 1 and variance ``sigma**2``; the integral is a Bessel polynomial."""

    whole_events = True

    def expand(self, events: Array, hazard: Array, sigma: float) -> Iterator[Array]:
        theta, degree = sigma**2, np.maximum(np.rint(events).astype(np.intp) - 1, 0)
        root = np.sqrt(1 + 2 * theta * hazard)
        owner, k = ragged(degree + 1)
        log_factorial = gammaln(np.arange(2 * degree.max() + 1) + 1.0)
        size = log_factorial[degree[owner] + k] - log_factorial[k] - log_factorial[degree[owner] - k]
        total, share = _normalise(size + k * np.log(theta / (2 * root))[owner], owner, k)
        yield total - 2 * hazard / (1 + root) - events * np.log(root)
        power = np.bincount(owner, share * k)
        spread = np.bincount(owner, share * (k - power[owner]) ** 2)
        # Derivatives of log(root), and of the log of the polynomial's argument.
        r_h, r_s = theta / root**2, 2 * sigma * hazard / root**2
        t_s, count = 2 / sigma - r_s, events + power
        lead = 4 * hazard**2 / (root * (1 + root) ** 2)
        yield -1 / root - count * r_h
        yield sigma * lead - events * r_s + power * t_s
        yield r_h / root + (2 * count + spread) * r_h**2
        yield r_s / root - count * 2 * sigma / root**4 - spread * r_h * t_s
        r_ss = 2 * hazard / root**2 - 2 * r_s**2
        lead_s = lead * (1 - sigma * r_s * (1 + 3 * root) / (1 + root))
        yield lead_s - count * r_ss - 2 * power / theta + spread * t_s**2

    def histogram(self, sigma: float) -> tuple[Array, Array]:
        edges = 2 * np.arcsinh(6 * sigma) * _GRID
        middle = (edges[1:] + edges[:-1]) / 2
        return edges, -middle / 2 - 2 * (np.sinh(middle / 2) / sigma) ** 2


class PositiveStable(Continuous):
    """Positive stable, with ``E[exp(-s Z)] = exp(-s**alpha)`` and ``alpha = 1 / (1 + sigma**2)``."""

    whole_events = True
    reported = "kendall_tau"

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
        total, share = _normalise(size + m * alpha * log_h[owner], owner, m)
        yield total - power - d * log_h

        def average(values: np.ndarray) -> Array:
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
        edges = log_a[0] - 5 + 4 * np.sinh((_GRID + 1) / 2 * np.arcsinh(5 / (1 - alpha)))
        below = np.exp(-np.exp(np.minimum(log_a - edges[:, None], 700))) @ rest
        return np.clip(sigma**2 * edges, -300, 300), np.log(np.maximum(np.diff(below), 1e-300))

    def describe(self, parameters: Array) -> dict[str, Any]:
        alpha = float(1 / (1 + parameters[0] ** 2))
        return {"variance": np.inf if alpha < 1 else 0.0, "alpha": alpha, "kendall_tau": 1 - alpha}

    def summary(self, part: str, parameters: Array, covariance: Array, level: float) -> pd.DataFrame:
        tau = self.describe(parameters)["kendall_tau"]
        spread = 2 * np.sqrt(covariance[0, 0]) / (abs(parameters[0]) or np.nan)
        half = normal_quantile(level) * spread
        table = wald_table(part, [self.reported], tau, tau * (1 - tau) * spread, level=level)
        return table.assign(lower=expit(logit(tau) - half), upper=expit(logit(tau) + half), p=np.nan)


class LogNormal(Continuous):
    """Log-normal: the log frailty has mean 0 and variance ``sigma**2``."""

    noise = 1e-10

    def expand(self, events: Array, hazard: Array, sigma: float) -> Iterator[Array]:
        out = np.full((6, len(events)), np.nan)
        # The nodes multiply with sigma, and no data support one this large.
        if abs(sigma) < 30:
            integrate_lognormal(events, hazard, float(abs(sigma)), out)
            out[[2, 4]] *= np.sign(sigma)
        yield from out

    def histogram(self, sigma: float) -> tuple[Array, Array]:
        return 10 * sigma * _GRID, -((5 * (_GRID[1:] + _GRID[:-1])) ** 2) / 2


def _distinct(events: Array) -> tuple[Array, Index]:
    """Return a short list of values that holds every count of events, and each count's place in it."""
    whole = events.astype(np.intp)
    if whole.max() < len(events) and np.array_equal(whole, events):
        return np.arange(whole.max() + 1.0), whole
    return events, np.arange(len(events))


def _log1p_ratio_derivatives(x: Array, log1p: Array) -> tuple[Array, Array]:
    """Return the first two derivatives of ``log1p(x) / x``, by a series where the formula cancels."""
    small = x < 1e-4
    inverse, shrink = 1 / np.maximum(x, 1e-4), 1 / (1 + x)
    slope = (shrink - log1p * inverse) * inverse
    bend = -(shrink**2 + 2 * slope) * inverse
    x = x[small]
    slope[small], bend[small] = -1 / 2 + x * (2 / 3 - x * 3 / 4), 2 / 3 - x * (3 / 2 - x * 12 / 5)
    return slope, bend


def _log_rising(d: Array, theta: float) -> tuple[Array, Array, Array]:
    """Return ``sum(log(1 + k * theta) for k < d)``, for any real d, and two derivatives in theta."""
    if theta > 1e-3:
        a = 1 / theta
        first, second = digamma(a + d) - digamma(a), zeta(2, a + d) - zeta(2, a)
        value = gammaln(a + d) - gammaln(a) + d * np.log(theta)
        return value, a * (d - a * first), a**2 * (a * (2 * first + a * second) - d)
    # The gamma functions cancel near 0, where Stirling's series is exact to rounding.
    log_growth, shrink = np.log1p(d * theta), 1 / (1 + d * theta)
    slope, bend = _log1p_ratio_derivatives(d * theta, log_growth)
    return (
        (1 / theta + d - 0.5) * log_growth - d + theta * (shrink - 1) / 12,
        d**2 * slope + (d - 0.5) * d * shrink + (shrink**2 - 1) / 12,
        d**3 * bend - (d - 0.5) * (d * shrink) ** 2 - d * shrink**3 / 6,
    )


def _normalise(height: Array, owner: Index, place: Index) -> tuple[Array, Array]:
    """Return the log of each group's sum of ``exp(height)``, and each item's share of it."""
    peak = np.maximum.reduceat(height, np.flatnonzero(place == 0))
    mass = np.exp(height - peak[owner])
    total = np.bincount(owner, mass)
    return peak + np.log(total), mass / total[owner]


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
