"""Turnbull's estimate for events that lie in intervals, with delayed entry and competing causes.

The likelihood depends only on the probability of each *innermost interval*: a stretch that lies within some
subject's interval and holds no other's end. These masses are laid end to end, cause after cause, with that of
no event last. The probability of what was seen of a subject, and that of their reaching entry, are then
differences of the running sum, and a sparse matrix reads each.
"""

from __future__ import annotations

from copy import copy
from dataclasses import replace

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, cg

from sksurvjm.curves._spells import AWAITED, COMPETING, CurveSpells
from sksurvjm.hazard import ragged
from sksurvjm.numerics import Array, count_before, count_up_to, later

_TOLERANCE, _MOST_STEPS = 1e-8, 5000
# A mass this small is on its way to 0.
_NO_MASS = 1e-7


class TurnbullCurve:
    """The nonparametric maximum-likelihood estimate of the risk after a landmark.

    Within an innermost interval the data say nothing of the time, and the curve is drawn straight.

    Attributes
    ----------
    left, right, cause, mass : ndarray
        Each innermost interval ``(left, right]``, a single time if the two are equal, and its probability.
    """

    def __init__(self, spells: CurveSpells, landmark: float) -> None:
        self.spells, self.landmark = spells, landmark
        times = np.unique(np.concatenate([spells.start, spells.after, spells.stop]))
        times = np.append(times[np.append(True, later(times[1:], times[:-1]))], np.inf)
        # On this scale time k is 2k + 1, and the open stretch before it is 2k.
        start, after, stop = (
            2 * count_up_to(times, t) - 1 for t in (spells.start, spells.after, spells.stop)
        )
        after -= (spells.event > 0) & (after == stop)
        censored, n = spells.event == 0, len(stop)
        blocks, seen, entered, size = [], [], [], 0
        for cause in (AWAITED, COMPETING):
            own = spells.event == cause
            lefts, rights = np.unique(after[own | censored]), np.unique(np.append(stop[own], start))
            place = np.unique(np.searchsorted(rights, lefts, "right"))
            right = rights[place[place < len(rights)]]
            left = lefts[np.searchsorted(lefts, right) - 1]
            covered = np.searchsorted(np.sort(after[own]), right) > np.searchsorted(np.sort(stop[own]), right)
            left, right = left[covered], right[covered]
            low, high, first = (size + np.searchsorted(right, at, "right") for at in (after, stop, start))
            size += len(right)
            seen.append((low, np.where(own, high, np.where(censored, size, low))))
            entered.append((first, np.full(n, size)))
            blocks.append((times[left // 2], times[right // 2], np.full(len(right), cause)))
        seen.append((np.full(n, size), size + censored))
        entered.append((np.full(n, size), np.full(n, size + 1)))
        blocks.append((times[-1:], times[-1:], np.zeros(1, np.intp)))
        self.left, self.right, self.cause = map(np.concatenate, zip(*blocks, strict=True))
        self._seen, self._entered = (_differences(ranges, size + 1) for ranges in (seen, entered))
        self.mass = self._maximise()

    @property
    def knots(self) -> Array:
        """The times at which the curve jumps or bends."""
        held = (self.mass > _NO_MASS) & (self.cause == AWAITED)
        return np.union1d(self.left[held], self.right[held])

    def at(self, times: Array) -> Array:
        """Return the risk by each time, given no event by the landmark."""
        own = (self.cause == AWAITED) & (self.mass > 0)
        left, right, mass = np.append(self.left[own], np.inf), self.right[own], np.append(self.mass[own], 0)
        ends = np.append(self.landmark, times)
        done = count_up_to(right, ends)
        with np.errstate(invalid="ignore", divide="ignore"):
            part = np.nan_to_num((ends - left[done]) / (np.append(right, np.inf)[done] - left[done]))
        risk = np.append(0, np.cumsum(mass))[done] + np.clip(part, 0, 1) * mass[done]
        return (risk[1:] - risk[0]) / (self.mass @ (1 - self._passed(self.landmark)))

    def influence(self, times: Array, coefficients: Array) -> Array:
        """Return each spell's influence on ``at(times) @ coefficients``, with the support held fixed."""
        held, weight = self.mass > _NO_MASS, self.spells.weight
        seen, entered = self._read(self.mass)
        curvature = weight / seen**2, -weight / entered**2

        def information(move: Array) -> Array:
            changes = self._read(move * held)
            return np.where(held, np.add(*self._spread(*map(np.multiply, curvature, changes))), 0.0)

        ahead, size = 1 - self._passed(self.landmark), len(held)
        scale = held * self.mass / self._spread(weight / seen, weight / entered)[1]
        operator = LinearOperator((size, size), information, dtype=np.float64)
        preconditioner = LinearOperator((size, size), lambda x: scale * x, dtype=np.float64)
        influence = np.empty((len(weight), coefficients.shape[1]))
        for column, value, own in zip(
            influence.T, self.at(times) @ coefficients, coefficients.T, strict=True
        ):
            passed = sum(own[k] * self._passed(times[k]) for k in np.flatnonzero(own))
            gradient = (self.cause == AWAITED) * (passed - own.sum() * (1 - ahead)) - value * ahead
            # Only the ratios of the masses matter, so no statistic moves with their sum.
            gradient = held * (gradient - gradient @ (held * self.mass)) / (self.mass @ ahead)
            changes = self._read(cg(operator, gradient, rtol=1e-6, maxiter=1000, M=preconditioner)[0])
            column[:] = weight * (changes[0] / seen - changes[1] / entered)
        return influence

    def placement_error(self, times: Array) -> Array:
        """Estimate how far the curve is off at each time because it rises in a few places only.

        Where examinations fall at any time, the estimate is a staircase under a smooth truth, and each level
        stretch estimates the risk at its middle. `influence` cannot see that. The error is the distance to
        the curve in which each mass is spread out to the middles on either side, as far as the intervals of
        its subjects reach. It is 0 for exact times, and where every period of a common schedule has a mass.
        """
        smooth, held = copy(self), self.mass > _NO_MASS
        smooth.left, smooth.right, smooth.cause, smooth.mass = (
            each[held] for each in (self.left, self.right, self.cause, self.mass)
        )
        own, cases = smooth.cause == AWAITED, self.spells.take(self.spells.event == AWAITED)
        left, right = smooth.left[own], smooth.right[own]
        middle = (np.append(self.spells.start.min(), right) + np.append(left, self.spells.stop.max())) / 2
        by_after, by_stop = np.argsort(cases.after), np.argsort(cases.stop)
        latest = np.maximum.accumulate(cases.stop[by_after])[count_up_to(cases.after[by_after], left) - 1]
        earliest = np.minimum.accumulate(cases.after[by_stop][::-1])[::-1]
        earliest = earliest[count_before(cases.stop[by_stop], right)]
        smooth.left[own] = np.where(left < right, np.maximum(middle[:-1], earliest), left)
        smooth.right[own] = np.where(left < right, np.minimum(middle[1:], latest), right)
        return smooth.at(times) - self.at(times)

    def share_after(self, time: float) -> Array:
        """Return each spell's probability of lasting beyond a time, given its interval."""
        spells = self.spells
        share = self._read(self.mass * (1 - self._passed(time)))[0] / self._read(self.mass)[0]
        return np.where(later(spells.stop, time), np.where(later(time, spells.after), share, 1.0), 0.0)

    def expected_spells(self) -> CurveSpells:
        """Return spells with exact times, among which each event is shared by its probability."""
        spells, held = self.spells, np.flatnonzero(self.mass > _NO_MASS)
        parts = [
            (np.flatnonzero(exact := spells.after == spells.stop), spells.stop[exact], 1.0 * exact[exact])
        ]
        for cause in (AWAITED, COMPETING):
            rows, own = np.flatnonzero(~exact & (spells.event == cause)), held[self.cause[held] == cause]
            low, high = (count_up_to(self.right[own], t[rows]) for t in (spells.after, spells.stop))
            owner, place = ragged(high - low)
            cell = own[low[owner] + place]
            parts.append(
                (rows[owner], self.right[cell], self.mass[cell] / np.bincount(owner, self.mass[cell])[owner])
            )
        row, time, share = map(np.concatenate, zip(*parts, strict=True))
        return replace(spells.take(row), after=time, stop=time, weight=spells.weight[row] * share)

    def _passed(self, time: float) -> Array:
        """Return the share of each mass that lies at or before a time."""
        with np.errstate(invalid="ignore", divide="ignore"):
            part = np.nan_to_num((time - self.left) / (self.right - self.left))
        return np.where(later(self.right, time), np.clip(part, 0, 1), 1.0)

    def _read(self, mass: Array) -> tuple[Array, Array]:
        """Return each spell's probability of what was seen, and of reaching its start."""
        running = np.cumsum(mass)
        return self._seen @ running, self._entered @ running

    def _spread(self, seen: Array, entered: Array) -> tuple[Array, Array]:
        """Return the transposes of `_read`: for each mass, the sums over the spells that it counts for."""
        return np.cumsum((seen @ self._seen)[::-1])[::-1], np.cumsum((entered @ self._entered)[::-1])[::-1]

    def _maximise(self) -> Array:
        """Alternate the EM algorithm, which is safe, with the convex minorant step, which finds the zeros."""
        weight, squares = self.spells.weight, self._seen.multiply(self._seen)
        mass = np.full(len(self.cause), 1 / len(self.cause))

        def log_likelihood(mass: Array) -> float:
            seen, entered = self._read(mass)
            return float(weight @ np.log(seen / entered)) if seen.min() > 0 else -np.inf

        for _ in range(_MOST_STEPS):
            wanted, exposed = self._spread(*(weight / part for part in self._read(mass)))
            ratio = wanted / exposed
            if ratio.max() < 1 + _TOLERANCE:
                break
            # Under delayed entry the curve can head for 0 before the next entrant, who must keep some chance.
            mass = np.maximum(mass * ratio, 1e-12 * (mass > 0))
            mass /= mass.sum()
            seen, entered = self._read(mass)
            gradient = (weight / seen) @ self._seen - (weight / entered) @ self._entered
            curvature = np.maximum((weight / seen**2) @ squares, weight.mean())
            running = isotonic_regression(np.cumsum(mass) + gradient / curvature, weights=curvature).x
            step, before = np.diff(np.maximum(running, 0), prepend=0) - mass, log_likelihood(mass)
            trials = (mass + step / 2**halvings for halvings in range(6))
            mass = next((trial for trial in trials if log_likelihood(trial) > before), mass)
        return mass / mass.sum()


def _differences(ranges: list[tuple[np.ndarray, np.ndarray]], size: int) -> csr_array:
    """Return the matrix that takes a running sum of masses to each row's total over ranges ``low:high``."""
    ends = np.column_stack([end for pair in ranges for end in pair])
    signs = np.resize([-1.0, 1.0], ends.shape)
    row = np.repeat(np.arange(len(ends)), ends.shape[1])
    matrix = csr_array((signs.ravel(), (row, ends.ravel())), (len(ends), size + 1))[:, 1:]
    matrix.eliminate_zeros()
    return matrix
