"""The gamma frailty."""

from collections.abc import Iterator

import numpy as np
from scipy.special import digamma, gammaincinv, gammaln, zeta

from sksurvjm.frailty.laws._continuous import Continuous
from sksurvjm.numerics import Array, Index


class Gamma(Continuous, name="gamma"):
    """Gamma, with mean 1 and variance ``sigma**2``."""

    rule_by_events = True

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

    def recurrence(
        self, events: Array, hazard: Array, sigma: float, size: int
    ) -> tuple[Array, Array, Array, Array]:
        shape, rate, k = 1 / sigma**2 + events[:, None], 1 / sigma**2 + hazard, np.arange(size)
        laguerre = 2 * k / np.sqrt(shape), np.sqrt(k[1:] * (shape + k[:-1]) / shape)
        return shape[:, 0] / rate, np.sqrt(shape[:, 0]) / rate, *laguerre

    def quantiles(self, events: Array, hazard: Array, parameters: Array, levels: Array) -> Array:
        shape = 1 / parameters[0] ** 2
        counts, place = _distinct(events)
        return gammaincinv(shape + counts[:, None], levels)[place] / (shape + hazard[:, None])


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
