"""Log-normal frailties for several groupings at once, nested or crossed, by Laplace's approximation.

A cell is one combination of levels, such as a hospital, a ward and a surgeon. Its log frailty is the sum over
the groupings of ``sigma * v``, with a standard normal ``v`` for each level. Crossing ties all cells together,
so the sample is one cluster, and the integral over ``v`` has thousands of dimensions.

A level with few events has a skewed posterior, for which Laplace's approximation alone overstates the
variance. Each level's own error is therefore found by quadrature, with the others at their modes, and taken
off. If only one grouping varies, the integral is then exact.

The baseline hazard can take over the mean of the log frailties, and plain maximum likelihood would therefore
understate a variance of ``m`` levels by ``(m - 1) / m``. The fit allows for that degree of freedom in each
stratum, as integrating Cox's partial likelihood does (Ripatti and Palmgren, 2000).
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.linalg import lapack

from sksurvjm.frailty.laws._cholesky import Cholesky, Pattern
from sksurvjm.frailty.laws._law import Cells, Law, Terms, sum_by
from sksurvjm.frailty.laws._lognormal import LogNormal
from sksurvjm.frailty.laws._random import NormalEffects, RandomCoefficients
from sksurvjm.inference import Covariance, Estimates, normal_quantile
from sksurvjm.numerics import Array, Index, chunk_slices
from sksurvjm.records import stored

# A standard deviation below this has vanished.
_NO_SD = 1e-4
_DIFFERENCE, _STRATA_AT_ONCE = 1e-4, 16
_ONE_EFFECT = RandomCoefficients(["log frailty"], np.eye(1))


class Crossing:
    """Which level of each grouping every cell has, with all levels numbered in one sequence.

    Attributes
    ----------
    level : ndarray of int of shape (n_cells, n_groupings)
    stratum : ndarray of int of shape (n_cells,)
    grouping : ndarray of int of shape (n_levels,)
    incidence : sparse array of shape (n_cells, n_levels)
    last : tuple or None
        The latest mode and factor, from which the search for the next mode starts.
    """

    def __init__(self, design: Array, sizes: ArrayLike) -> None:
        codes, self.stratum = design[:, :-1].astype(np.intp), design[:, -1].astype(np.intp)
        n, k = codes.shape
        self.level, self.grouping = (
            codes + np.cumsum(sizes) - sizes,
            np.repeat(np.arange(k), np.asarray(sizes)),
        )
        every = np.arange(len(self.grouping))
        self.incidence = sparse.csr_array(
            (np.ones(n * k), self.level.ravel(), np.arange(0, n * k + 1, k)), shape=(n, len(every))
        )
        self.by_level = self.incidence.T.tocsr()
        graph = (self.by_level @ self.incidence + sparse.eye_array(len(every))).astype(bool).tocsr()
        self._pattern = Pattern(graph, self.grouping == np.argmax(sizes))
        self._pairs = a, b = np.tril_indices(k)
        self._places = self._pattern.place(self.level.T[a].ravel(), self.level.T[b].ravel()).reshape(-1, n)
        self.diagonal = self._pattern.place(every, every)
        self.last: tuple[Array, Cholesky] | None = None

    def precision(self, sigma: Array, expected: Array) -> Cholesky:
        """Factor minus the Hessian of the log posterior of ``v``, given each cell's expected events."""
        a, b = self._pairs
        parts = np.outer(sigma[a] * sigma[b], expected)
        values = sum_by(self._places.ravel(), parts.ravel(), self._pattern.n_values)
        values[self.diagonal] += 1
        return Cholesky(self._pattern, values)

    def covariances(self, sigma: Array, inverse: Array) -> Array:
        """Return the covariances of each cell's log frailty with its own ``v``, as (k, n_cells)."""
        a, b = self._pairs
        loading = np.zeros((len(sigma), len(a)))
        loading[a, np.arange(len(a))], loading[b, np.arange(len(a))] = sigma[b], sigma[a]
        return loading @ inverse[self._places]


class CentreCells(Cells):
    """Cells whose `design` holds their level of each grouping, and then their stratum."""

    @cached_property
    def crossing(self) -> Crossing:
        """The layout of the sparse matrices, which a whole fit shares."""
        return Crossing(self.design, self.design[:, :-1].max(axis=0).astype(np.intp) + 1)


class Laplace:
    """The normal approximation to the posterior of ``v``, and the log integral that it gives.

    Attributes
    ----------
    mode : ndarray of shape (n_levels,)
    expected : ndarray of shape (n_cells,)
        The events expected at the mode.
    """

    def __init__(self, crossing: Crossing, events: Array, hazard: Array, sigma: Array) -> None:
        self.crossing, self.events, self.hazard, self.sigma = crossing, events, hazard, sigma
        self._scale = sigma[crossing.grouping]
        self.mode, self.factor, found = self._find_mode()
        log_frailty = self.to_cells(self.mode)
        self.frailty = np.exp(log_frailty)
        self.expected = hazard * self.frailty
        height = events @ log_frailty - self.expected.sum() - self.mode @ self.mode / 2
        self._laplace = float(height - self.factor.log_determinant / 2) if found else np.nan
        if np.isfinite(self._laplace):
            crossing.last = self.mode, self.factor

    def to_cells(self, v: Array) -> Array:
        """Return the cells' log frailties for values of ``v``, or for columns of them."""
        return self.crossing.incidence @ (v.T * self._scale).T

    def to_levels(self, values: Array) -> Array:
        """Apply the transpose of `to_cells`."""
        return ((self.crossing.by_level @ values).T * self._scale).T

    def _find_mode(self) -> tuple[Array, Cholesky, bool]:
        """Run Newton's method. A step with an older factor is far cheaper, and serves while it gains fast."""
        crossing = self.crossing
        mode, factor = crossing.last or (np.zeros(len(self._scale)), None)
        before = np.inf
        for _ in range(100):
            expected = self.hazard * np.exp(self.to_cells(mode))
            gradient = self.to_levels(self.events - expected) - mode
            step = gradient if factor is None else factor.solve(gradient)
            if fresh := factor is None or not 1e-20 < gradient @ step < before / 16:
                factor = crossing.precision(self.sigma, expected)
                step = factor.solve(gradient)
            assert factor is not None
            before = float(gradient @ step)
            if fresh and not before > 1e-17:
                return mode + step, factor, bool(np.isfinite(before))
            # The quadratic model holds while no frailty changes by more than a factor of e.
            mode = mode + step / max(np.abs(self.to_cells(step)).max(), 1)
        assert factor is not None
        return mode, factor, False

    @cached_property
    def _skewness(self) -> tuple[float, Array, Array]:
        """Return the sum of the levels' errors, and its derivatives in their expected events and in sigma."""
        total, by_expected, by_sigma = 0.0, [], []
        expected = self.crossing.by_level @ self.expected
        for k, sigma in enumerate(self.sigma):
            # About its mode, a level's integrand is that of a cluster with as many events as it expects.
            own, sd = expected[self.crossing.grouping == k], sigma or 1e-10
            exact, by_hazard, by_sd, *_ = LogNormal().expand(own, own, sd)
            precision = 1 + sd**2 * own
            total += np.sum(exact + own + np.log(precision) / 2)
            by_expected.append((1 + by_hazard) * precision + sd**2 / precision / 2)
            by_sigma.append(np.sum(by_sd + sd * own / precision))
        return total, np.concatenate(by_expected), np.array(by_sigma)

    @property
    def log_integral(self) -> float:
        """The log of the integral over all the effects."""
        return self._laplace + self._skewness[0]

    @cached_property
    def _inverse(self) -> Array:
        return self.factor.inverse()

    @cached_property
    def _covariances(self) -> Array:
        return self.crossing.covariances(self.sigma, self._inverse)

    @cached_property
    def variance(self) -> Array:
        """The posterior variance of each cell's log frailty, at a known baseline."""
        return self.sigma @ self._covariances

    @cached_property
    def mean(self) -> Array:
        """The posterior mean of ``v``, which its skewness puts below the mode."""
        return self.mode - self.factor.solve(self.to_levels(self.expected * self.variance)) / 2

    @cached_property
    def _baselines(self) -> tuple[float, Array, Array]:
        """Treat the level of each stratum's log baseline as unknown.

        Returns what that adds to the log integral, and a root of the covariance that it adds: as uncorrelated
        moves of ``v``, of shape (n_levels, n_strata), and the moves of the log baselines that go with them.
        """
        stratum, total = self.crossing.stratum, self._stratum_events
        by_stratum = sparse.csr_array((self.expected, stratum, np.arange(len(stratum) + 1)))
        shared = (self.crossing.by_level @ by_stratum).toarray() * self._scale[:, None]
        takeover = self.factor.solve(shared)
        root, failed = lapack.dpotrf(np.diag(total) - shared.T @ takeover)
        moves = lapack.dtrtri(root)[0] * (np.nan if failed else 1)
        return float(np.log(np.sqrt(total) * moves.diagonal()).sum()), -takeover @ moves, moves

    @cached_property
    def _stratum_events(self) -> Array:
        """The events expected in each stratum; 1 for one that has none, which then counts for nothing."""
        total = sum_by(self.crossing.stratum, self.expected)
        return np.where(total > 0, total, 1)

    @property
    def restriction(self) -> float:
        """What allowing for the baselines' levels adds to the log integral."""
        return self._baselines[0]

    def effects(self) -> tuple[Array, Array]:
        """Return each level's posterior mean log frailty, and its variance with the baselines unknown."""
        variance = self._inverse[self.crossing.diagonal] + np.sum(self._baselines[1] ** 2, axis=1)
        return self._scale * self.mean, self._scale**2 * variance

    @cached_property
    def gradient(self) -> tuple[Array, Array]:
        """The derivatives of ``log_integral + restriction``: minus those in the hazards, and in sigma."""
        expected, residual, level = self.expected, self.events - self.expected, self.crossing.level.T
        (_, of_v, of_baselines), stratum = self._baselines, self.crossing.stratum
        # The derivative of the log determinants in each cell's expected events, and directly in sigma.
        slope, direct = self.variance - 1 / self._stratum_events[stratum], self._covariances.copy()
        for some in chunk_slices(len(of_baselines), _STRATA_AT_ONCE):
            moves = self.to_cells(of_v[:, some]) + of_baselines[stratum, some]
            slope += np.einsum("js,js->j", moves, moves)
            direct += np.einsum("kjs,js->kj", of_v[level, some], moves)
        slope -= self.crossing.incidence @ (2 * self._skewness[1])
        # The mode moves too, and changes the expected events in turn.
        passed = self.factor.solve(self.to_levels(expected * slope))
        slope -= self.to_cells(passed)
        by_sigma = self.mode[level] @ (residual - expected * slope / 2) - passed[level] @ residual / 2
        return self.frailty * (1 + slope / 2), by_sigma - direct @ expected + self._skewness[2]


class _LaplaceTerms(Terms):
    """`Terms` whose second derivatives are worked out only if a search asks for them."""

    def __init__(self, laplace: Laplace) -> None:
        mean, by_sigma = laplace.gradient
        value, extra = np.array([laplace.log_integral + laplace.restriction]), laplace.restriction
        vars(self).update(value=value, mean=mean, scores=by_sigma[None], restriction=extra, laplace=laplace)

    laplace: Laplace

    @cached_property
    def _spread(self) -> tuple[Array, Cholesky]:
        laplace = self.laplace
        mean = np.maximum(self.mean, 0)
        return mean[:, None], laplace.crossing.precision(laplace.sigma, laplace.hazard * mean)

    def bend(self, change: Array) -> Array:
        """Multiply by the posterior covariance of the cells' frailties, to first order in their logs."""
        mean, factor = self._spread
        return mean * self.laplace.to_cells(factor.solve(self.laplace.to_levels(mean * change)))

    @cached_property
    def _differences(self) -> tuple[Array, Array]:
        """The derivatives in sigma of the gradient. In closed form they would need the whole inverse."""
        at = self.laplace
        moves = at.sigma + _DIFFERENCE * np.eye(len(at.sigma))
        means, scores = zip(
            *(Laplace(at.crossing, at.events, at.hazard, s).gradient for s in moves), strict=True
        )
        hessian = (np.array(scores) - self.scores) / _DIFFERENCE
        return (self.mean - np.array(means)).T / _DIFFERENCE, (hessian + hessian.T) / 2

    @property
    def cross(self) -> Array:
        return self._differences[0]

    @property
    def hessian(self) -> Array:
        return self._differences[1]


@stored("centres")
@dataclass(frozen=True)
class Centres(NormalEffects):
    """A log-normal frailty for each of the groupings in `names`; the parameters are their ``sigma``.

    In a prediction each subject is one cell. Its `design` is empty if their centres are taken to be new, and
    otherwise holds the mean and the standard deviation of their log frailty, given the training data.
    """

    names: list[str]
    name = "lognormal"
    noise = 1e-9
    n_nodes = _ONE_EFFECT.n_nodes

    def __post_init__(self) -> None:
        object.__setattr__(self, "n_parameters", len(self.names))

    def starts(self, variance: float) -> list[Array]:
        return [np.full(len(self.names), np.sqrt(variance))]

    def terms(self, cells: Cells, hazard: Array, parameters: Array, weight: Array) -> Terms:
        assert isinstance(cells, CentreCells)
        return _LaplaceTerms(Laplace(cells.crossing, cells.events, hazard, parameters))

    def effects(self, cells: Cells, hazard: Array, parameters: Array, sizes: list[int]) -> pd.DataFrame:
        """Return each training level's posterior frailty and 95% interval, given the groupings' `sizes`."""
        crossing = Crossing(cells.design, sizes)
        mean, variance = Laplace(crossing, cells.events, hazard, parameters).effects()
        half = normal_quantile(0.95) * np.sqrt(variance)
        logs = {"frailty": mean + variance / 2, "lower": mean - half, "upper": mean + half}
        return pd.DataFrame({name: np.exp(values) for name, values in logs.items()})

    def given_training(self, cells: Cells, hazard: Array, parameters: Array, codes: Index) -> Array:
        """Return the mean and standard deviation of the log frailty at some levels; -1 is a new one."""
        known = cells.design[:, :-1].astype(np.intp)
        sizes = np.maximum(known.max(axis=0), codes.max(axis=0, initial=0)) + 1
        # As cells with no time at risk, the combinations learn from their levels and teach them nothing.
        asked, place = np.unique(np.where(codes < 0, sizes, codes), axis=0, return_inverse=True)
        events, hazard = (np.pad(values, (len(asked), 0)) for values in (cells.events, hazard))
        design = np.vstack([np.pad(asked, ((0, 0), (0, 1))), cells.design])
        laplace = Laplace(Crossing(design, sizes + 1), events, hazard, parameters)
        return np.column_stack([laplace.to_cells(laplace.mean), np.sqrt(laplace.variance)])[place.ravel()]

    def _prior(self, cells: Cells, parameters: Array) -> Array:
        new = np.broadcast_to([0, np.linalg.norm(parameters)], (len(cells.events), 2))
        return (cells.design if cells.design.shape[1] else new).T

    def atoms(self, cells: Cells, hazard: Array, parameters: Array, design: Array) -> tuple[Array, Array]:
        mean, sd = self._prior(cells, parameters)
        own, centre = Cells(cells.events, cells.cluster, sd[:, None]), np.exp(mean)
        multiplier, share = _ONE_EFFECT.atoms(own, hazard * centre, np.ones(1), sd[:, None, None])
        return centre[:, None, None] * multiplier, share

    def posterior(self, cells: Cells, hazard: Array, parameters: Array, level: float) -> pd.DataFrame:
        sigma = np.array([np.linalg.norm(parameters)])
        return (LogNormal() if sigma[0] else Law()).posterior(cells, hazard, sigma, level)

    def describe(self, parameters: Array) -> dict[str, Any]:
        return {"variance": pd.Series(parameters**2, self.names, name="variance")}

    def is_degenerate(self, parameters: Array) -> bool:
        return bool(np.abs(parameters).min() < _NO_SD)

    def summary(self, part: str, parameters: Array, covariance: Covariance) -> Estimates:
        sd = np.where(np.abs(parameters) < _NO_SD, 0, np.abs(parameters))
        # Wald errors do not hold on the boundary.
        se = np.where(sd > 0, 2 * sd * covariance.se, np.nan)
        return Estimates(part, [f"variance: {name}" for name in self.names], sd**2, se, "log", covariance.df)
