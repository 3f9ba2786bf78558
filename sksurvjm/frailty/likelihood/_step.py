"""The likelihood with a step baseline, maximised over the baseline's jumps.

Its information about the log jumps is a diagonal less a term that couples them through the clusters. That
matrix is never formed: one product with it is a sweep over the rows, and conjugate gradients solve with it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from sksurvjm.frailty.laws import Law
from sksurvjm.frailty.likelihood._kernels import conjugate_step
from sksurvjm.frailty.likelihood._sample import LikelihoodData
from sksurvjm.frailty.likelihood._state import LikelihoodPoint, RelativeHazards, plain_pull
from sksurvjm.frailty.likelihood._sweeps import RiskSets, Sweeps
from sksurvjm.numerics import Array, Index, chunk_slices, map_chunks

T = TypeVar("T")

# Squared errors of the information, relative to it: enough to steer by, and enough to report.
ROUGH, EXACT = 1e-3, 1e-11
# Beyond this many numbers in an array, columns are solved a few at a time and can go to threads.
_LARGE = 500_000
# Trial jumps over a whole search. A fit takes tens; past this the jumps have no maximum, and the search ends.
_MOST_TRIALS = 2000


class StepLikelihood:
    """The profile log-likelihood of the coefficients and the law's parameters, on Cox's partial scale.

    Attributes
    ----------
    sweeps : Sweeps
        Who is exposed to which jumps: for Cox's model, the risk sets themselves.
    state : LikelihoodPoint
        At the point last evaluated, with the best jumps.
    drift : ndarray of shape (n_steps, n_parameters)
        The derivative of the best log jumps in the parameters.
    """

    state: LikelihoodPoint
    drift: Array

    def __init__(self, sample: LikelihoodData, law: Law, sets: RiskSets, n_jobs: int | None = None) -> None:
        self.sample, self.law, self.sets, self.n_jobs = sample, law, sets, n_jobs
        self.sweeps: Sweeps = sets
        self._best: tuple[float, Array, Array, Array] | None = None
        self._patience = _MOST_TRIALS
        self._constant = float(sets.step_deaths @ (1 - np.log(sets.step_deaths)))

    def with_data(self, sample: LikelihoodData, law: Law) -> StepLikelihood:
        """Return the likelihood of the same spells with other covariates, or under another law."""
        return StepLikelihood(sample, law, self.sets, self.n_jobs)

    def evaluate(self, x: Array, accuracy: float = ROUGH) -> tuple[float, Array, Array]:
        """Return the value, the gradient and the information."""
        sample, p = self.sample, self.sample.X.shape[1]
        risk = RelativeHazards.at(sample, self.sweeps, x[:p], relative=True)
        if self.law.is_none:
            self.state = LikelihoodPoint(risk, self._plain_jumps(risk), self.law, x[p:])
            value = self._value()
        else:
            value = (
                self._maximise_jumps(risk, x, accuracy) if self._patience > 0 or accuracy == EXACT else np.nan
            )
        value += float(sample.event_covariates @ x[:p]) + sample.event_offset
        if not np.isfinite(value):
            return np.nan, x, np.eye(len(x))
        if risk.excess is not None:
            # Each jump is too large by the excess of the spells that dominate its risk set.
            value -= float(self.state.expected[0] @ risk.excess)

        gradient, information, mixed = self.state.derivatives()
        guess = None if self._best is None or risk.excess is not None else self._best[3]
        self.drift, reduction = self._eliminate(self.state.link(mixed), np.diag(information), accuracy, guess)
        if not self.law.is_none:
            # What is left of the jumps' own score would move the gradient by this much.
            gradient += self._unsettled @ self.drift
            if risk.excess is None and (self._best is None or value > self._best[0] - 10):
                self._best = value, x.copy(), self.state.size, self.drift
        return value, gradient, information - reduction

    def total(self, function: Callable[..., T], *arguments: Any) -> T:
        """Return ``function(state, sets, *arguments)`` at the last point: any sum over the spells."""
        return function(self.state, self.sets, *arguments)

    def cluster_scores(self) -> Array:
        """Return each cluster's part of the gradient, at the point last evaluated."""
        return self.state.cluster_scores() + self.jump_scores(self.drift)

    def jump_scores(self, directions: Array) -> Array:
        """Return each cluster's score along directions of the log jumps."""
        return self.state.baseline_scores(directions, self.sets.at_events(directions))

    def cluster_information(self, clusters: Index) -> Array:
        """Return clusters' parts of the information, without frailty."""
        return self.state.cluster_information(self.drift, clusters)

    def _eliminate(
        self, link: Array, scale: Array, accuracy: float, guess: Array | None
    ) -> tuple[Array, Array]:
        """Return the drift of the log jumps for a `link`, and the information that estimating them costs."""
        deaths = self.sets.step_deaths
        if self.law.is_none:
            drift = link / deaths[:, None]
            return drift, link.T @ drift

        def solve(part: slice) -> tuple[Array, Array]:
            start = None if guess is None else guess[:, part].copy()
            return self._solve(link[:, part].copy(), deaths, start, scale[part], accuracy)

        solved = list(map_chunks(solve, self.column_groups(link.shape[1]), self.n_jobs))
        drift, residual = solved[0] if len(solved) == 1 else map(np.hstack, zip(*solved, strict=True))
        # Adding the residual leaves an error of second order.
        reduction = (link + residual).T @ drift
        return drift, (reduction + reduction.T) / 2

    def column_groups(self, n_columns: int) -> list[slice]:
        """Cut the columns of a sweep into groups, by the size of the problem alone."""
        return chunk_slices(n_columns, max(6, _LARGE // len(self.sets.clock)))

    def coupling(self, directions: Array, table: Array) -> Array:
        """Multiply directions in the log jumps by the frailties' part of the Hessian, within `table`."""
        state, risk = self.state, self.state.risk
        change = state.terms.bend(risk.to_cells(state.size, directions, risk.values, table))
        return risk.to_steps(state.size, change, risk.values, self.sample.cell, table)

    def _plain_jumps(self, risk: RelativeHazards) -> Array:
        return self.sets.step_deaths / risk.total(plain_pull(risk))

    def _value(self) -> float:
        return self.state.value + float(self.sets.step_deaths @ np.log(self.state.size)) + self._constant

    def _maximise_jumps(self, risk: RelativeHazards, x: Array, accuracy: float) -> float:
        """Find the best jumps by Newton's method, from where the last good point's drift leads."""
        deaths, parameters = self.sets.step_deaths, x[self.sample.X.shape[1] :]

        def move_to(jumps: Array) -> float:
            self._patience -= 1
            self.state = LikelihoodPoint(risk, jumps, self.law, parameters)
            return self._value()

        if self._best is None or risk.excess is not None:
            value = move_to(self._plain_jumps(risk))
        else:
            _, origin, jumps, drift = self._best
            value = move_to(jumps * np.exp(drift @ (x - origin)))
        enough = 1e-12
        for n_steps in range(60):
            jumps = self.state.size
            expected = jumps * risk.total(self.state.pull)
            gradient, diagonal = deaths - expected, np.maximum(deaths, expected)
            error = float(gradient @ (gradient / diagonal))
            if not np.isfinite(error + value):
                break
            if not n_steps and accuracy == ROUGH:
                # After a long move the search is still far from its end, and needs the jumps only roughly.
                enough = float(np.clip(1e-5 * error * min(error, 1.0), enough, 1e-3))
            if error < enough:
                self._unsettled = gradient
                return value + error / 2
            goal = np.array([max(error * min(1e-2, error / deaths.sum()), enough / 10)])
            step = self._solve(gradient[:, None].copy(), diagonal, None, goal, None)[0][:, 0]
            step *= min(1.0, 3 / np.abs(step).max())
            floor = value - 1e-12 * abs(value) - 1e3 * self.law.noise
            for _ in range(20):
                if (value := move_to(jumps * np.exp(step))) > floor:
                    break
                step /= 3
            else:
                break
        return np.nan

    def _solve(
        self, right: Array, diagonal: Array, solution: Array | None, scale: Array, accuracy: float | None
    ) -> tuple[Array, Array]:
        """Solve with the information about the log jumps, overwriting `right` with the residual.

        A column is done when its squared error is below `scale` or, given an `accuracy`, below that share of
        what is left of `scale` once the jumps are eliminated.
        """
        left, table = scale.copy(), self.state.risk.sweeps.new_table(len(scale))
        if solution is None:
            solution = np.zeros_like(right)
        else:
            left -= np.einsum("kj,kj->j", right, solution)
            coupled = self.coupling(solution, table)
            right += coupled
            right -= np.multiply(diagonal[:, None], solution, out=coupled)
            left -= np.einsum("kj,kj->j", right, solution)
        direction = right / diagonal[:, None]
        error = np.einsum("kj,kj->j", right, direction)
        for _ in range(200):
            goal = scale if accuracy is None else accuracy * (np.abs(left) + 1e-6 * np.abs(scale))
            if not (error > goal).any():
                break
            before, coupled = error.copy(), self.coupling(direction, table)
            left -= before * conjugate_step(solution, right, direction, coupled, diagonal, error)
        return solution, right
