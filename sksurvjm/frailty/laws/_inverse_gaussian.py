"""The inverse Gaussian frailty."""

from collections.abc import Iterator

import numpy as np
from scipy.special import gammaln

from sksurvjm.frailty.laws._continuous import GRID, Continuous, normalise
from sksurvjm.hazard import ragged
from sksurvjm.numerics import Array


class InverseGaussian(Continuous, name="inverse_gaussian"):
    """Inverse Gaussian, with mean 1 and variance ``sigma**2``; the integral is a Bessel polynomial."""

    whole_events = True

    def expand(self, events: Array, hazard: Array, sigma: float) -> Iterator[Array]:
        theta, degree = sigma**2, np.maximum(np.rint(events).astype(np.intp) - 1, 0)
        root = np.sqrt(1 + 2 * theta * hazard)
        owner, k = ragged(degree + 1)
        log_factorial = gammaln(np.arange(2 * degree.max() + 1) + 1.0)
        size = log_factorial[degree[owner] + k] - log_factorial[k] - log_factorial[degree[owner] - k]
        total, share = normalise(size + k * np.log(theta / (2 * root))[owner], owner, k)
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
        edges = 2 * np.arcsinh(6 * sigma) * GRID
        middle = (edges[1:] + edges[:-1]) / 2
        return edges, -middle / 2 - 2 * (np.sinh(middle / 2) / sigma) ** 2
