"""One subject's likelihood and predictions from whole paths on a dense grid, with no code of the package.

The marker has the mean 0.5 + 0.2 t. Given the subject's noise, its path and its measurements are jointly
normal, so paths are drawn given the measurements, and weighted by everything else that happened.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special, stats

STEP = 0.04
GRID = np.arange(STEP / 2, 6, STEP)


@cache
def _normals(size):
    half = special.ndtri(stats.qmc.Sobol(size, rng=1).random(2048))
    return np.vstack([half, -half]).T


@dataclass
class DensePaths:
    """`covariance` is of the log of the noise, the intercept and the slope. Rates take (t, m, log noise)."""

    covariance: np.ndarray
    process_sd: float
    log_hazards: list
    log_visit_rate: object = None
    visit_sd: float = 0.0

    def draws(self, t, y, also=()):
        """Yield each log noise, its weight, and paths at the measurements, on the grid and at `also`."""
        times, spread = np.concatenate([t, GRID, also]), np.sqrt(self.covariance[0, 0])
        slope = self.covariance[1:, 0] / (spread or 1)
        line, n = np.column_stack([np.ones(len(times)), times]), len(t)
        joint = line @ (self.covariance[1:, 1:] - np.outer(slope, slope)) @ line.T
        joint += self.process_sd**2 * np.minimum.outer(times, times)
        levels = np.linspace(-4.5, 4.5, 16) if spread else np.zeros(1)
        for level, mass in zip(levels, stats.norm.pdf(levels) / stats.norm.pdf(levels).sum(), strict=True):
            mean, log_noise = line @ ([0.5, 0.2] + slope * level), np.log(0.4) + spread * level
            seen = joint[:n, :n] + np.exp(2 * log_noise) * np.eye(n)
            gain = np.linalg.solve(seen, joint[:n]).T
            size, axes = np.linalg.eigh(joint - gain @ joint[:n])
            root = (axes * np.sqrt(np.maximum(size, 0)))[:, :-61:-1]
            paths = (mean + gain @ (y - mean[:n]))[:, None] + root @ _normals(60)
            density = stats.multivariate_normal.pdf(y, mean[:n], seen) if n else 1.0
            yield (
                log_noise,
                mass * density / paths.shape[1],
                paths[:n],
                paths[n : n + len(GRID)],
                paths[n + len(GRID) :],
            )

    def posterior(self, t, y, end, entry=0.0, also=()):
        """Yield each log noise, the paths' weights given the history, their hazards, and values at `also`."""
        for log_noise, weight, at_visits, paths, others in self.draws(t, y, also):
            hazards = (
                np.array([np.exp(rate(GRID[:, None], paths, log_noise)) for rate in self.log_hazards]) * STEP
            )
            weight = weight * np.exp(-hazards[:, end > GRID].sum(axis=(0, 1)))
            if self.log_visit_rate is not None and end > entry:
                total = np.exp(self.log_visit_rate(paths[(entry < GRID) & (end > GRID)])).sum(axis=0) * STEP
                logs, habit = self.log_visit_rate(at_visits[t > entry]), np.linspace(-5, 5, 21)[:, None]
                terms = (
                    logs.sum(axis=0)
                    + len(logs) * self.visit_sd * habit
                    - total * np.exp(self.visit_sd * habit)
                )
                weight = weight * np.average(np.exp(terms), axis=0, weights=stats.norm.pdf(habit[:, 0]))
            yield log_noise, weight, hazards, others

    def log_likelihood(self, t, y, end, cause, entry=0.0):
        ends = self.posterior(t, y, end, entry, [end])
        top = sum(w @ np.exp(self.log_hazards[cause - 1](end, path[0], noise)) for noise, w, _, path in ends)
        return np.log(top / sum(w.sum() for _, w, _, _ in self.posterior(t[:0], y[:0], entry, entry)))

    def predictions(self, t, y, landmark, entry, times):
        """Return the first cause's incidence by the grid's end, and the marker's mean and SD at `times`."""
        sums = 0
        for _, weight, hazards, paths in self.posterior(t, y, landmark, entry, times):
            ahead = hazards[:, landmark < GRID]
            total = ahead.sum(axis=0)
            lost = np.exp(total - np.cumsum(total, axis=0)) * -np.expm1(-total)
            risk = np.sum(lost * ahead[0] / total, axis=0)
            sums = sums + np.vstack([np.ones(len(weight)), risk, paths, paths**2]) @ weight
        mean, square = (sums[2:] / sums[0]).reshape(2, -1)
        return sums[1] / sums[0], mean, np.sqrt(square - mean**2)
