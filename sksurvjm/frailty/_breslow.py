"""The likelihood with a step baseline, maximised over the baseline's jumps.

Its information about the log jumps is a diagonal less a term that couples them through the clusters. That
matrix is never formed: one product with it is a sweep over the rows, and conjugate gradients solve with it.
"""

import numpy as np

from sksurvjm.frailty._kernels import conjugate_step
from sksurvjm.frailty._law import Law
from sksurvjm.frailty._risk_sets import RiskSets
from sksurvjm.frailty._sample import State
from sksurvjm.numerics import Array, chunk_slices, map_chunks

# Squared errors of the information, relative to it: enough to steer by, and enough to report.
ROUGH, EXACT = 1e-3, 1e-11
# Beyond this many numbers in an array, columns are solved a few at a time and can go to threads.
_LARGE = 500_000
# Trial jumps over a whole search. A fit takes tens; past this the jumps have no maximum, and the search ends.
_MOST_TRIALS = 2000


class BreslowLikelihood:
    """The profile log-likelihood of the coefficients and the law's parameters, on Cox's partial scale.

    Attributes
    ----------
    jumps : ndarray of shape (n_steps,)
        The best jumps at the point last evaluated.
    state : State
    drift : ndarray of shape (n_steps, n_parameters)
        The derivative of the best log jumps in the parameters.
    """

    state: State
    drift: Array

    def __init__(
        self, sets: RiskSets, law: Law, jumps: Array | None = None, n_jobs: int | None = None
    ) -> None:
        self.sets, self.sample, self.law, self.n_jobs = sets, sets.sample, law, n_jobs
        self.jumps = self._start = sets.step_deaths if jumps is None else jumps
        self._best: tuple[float, Array, Array, Array] | None = None
        self._patience = _MOST_TRIALS
        self._constant = float(sets.step_deaths @ (1 - np.log(sets.step_deaths)))

    def evaluate(self, x: Array, accuracy: float = ROUGH) -> tuple[float, Array, Array]:
        """Return the value, the gradient and the information."""
        sample, sets, p = self.sample, self.sets, self.sample.X.shape[1]
        risk = np.exp(sample.X @ x[:p]) * sample.copies
        if self.law.n_parameters:
            value = self._maximise_jumps(risk, x) if self._patience > 0 or accuracy == EXACT else np.nan
        else:
            # Without frailty a cluster and its twin cancel before entry, and the best jumps are Breslow's.
            risk *= sample.at_risk
            self.jumps = sets.step_deaths / sets.total(risk * sample.repeats)
            self.state = State.at(sample, self.law, risk, sets.exposure(self.jumps), x[p:])
            value = self._value(self.state, self.jumps)
        value += float(sample.event_covariates @ x[:p])
        if not np.isfinite(value):
            return np.nan, x, np.eye(len(x))

        gradient, information, mixed = self.state.derivatives()
        link = self.link(np.ones(len(self.jumps)), mixed)
        guess = None if self._best is None else self._best[3]
        self.drift, reduction = self.eliminate(link, np.diag(information), accuracy, guess)
        if self.law.n_parameters:
            # What is left of the jumps' own score would move the gradient by this much.
            gradient += self._unsettled @ self.drift
            if self._best is None or value > self._best[0] - 10:
                self._best = value, x.copy(), self.jumps, self.drift
        return value, gradient, information - reduction

    def link(self, timing: Array, mixed: Array) -> Array:
        """Return minus the information between the log jumps and the parameters.

        The covariates act with weight `timing` at each step; `mixed` is as `State.derivatives` gives it.
        """
        sample, sets = self.sample, self.sets
        direct = sets.to_steps(-self.jumps * timing, sample.X, self.state.pull, sample.rows)
        if not self.law.n_parameters:
            return direct
        link = sets.to_steps(self.jumps, mixed, self.state.risk, sample.cell)
        link[:, : direct.shape[1]] += direct
        return link

    def eliminate(
        self, link: Array, scale: Array, accuracy: float, guess: Array | None = None
    ) -> tuple[Array, Array]:
        """Return the drift of the log jumps for a `link`, and the information that estimating them costs."""
        deaths = self.sets.step_deaths
        if not self.law.n_parameters:
            drift = link / deaths[:, None]
            return drift, link.T @ drift

        def solve(part: slice) -> tuple[Array, Array]:
            start = None if guess is None else guess[:, part].copy()
            return self._solve(link[:, part].copy(), deaths, start, scale[part], accuracy)

        drift, groups = np.empty_like(link), self.column_groups(link.shape[1])
        residuals = []
        for part, (solution, residual) in zip(groups, map_chunks(solve, groups, self.n_jobs), strict=True):
            drift[:, part] = solution
            residuals.append(residual)
        # Adding the residual leaves an error of second order.
        reduction = link.T @ drift + np.vstack([residual.T @ drift for residual in residuals])
        return drift, (reduction + reduction.T) / 2

    def column_groups(self, n_columns: int) -> list[slice]:
        """Cut the columns of a sweep into groups, by the size of the problem alone."""
        return chunk_slices(n_columns, max(6, _LARGE // len(self.jumps)))

    def coupling(self, directions: Array, table: Array) -> Array:
        """Multiply directions in the log jumps by the frailties' part of the Hessian, within `table`."""
        sets, state = self.sets, self.state
        change = state.terms.bend(sets.to_cells(self.jumps, directions, state.risk, table))
        return sets.to_steps(self.jumps, change, state.risk, self.sample.cell, table)

    def cluster_scores(self, drift: Array, timing: Array | None = None) -> Array:
        """Return each cluster's score, without frailty, along directions of the log jumps.

        With `timing`, direction ``j`` also moves coefficient ``j``, by that much at each step.
        """
        sample, sets, pull = self.sample, self.sets, self.state.pull
        share = (sets.step_deaths / sets.deaths[sets.step_time])[:, None]
        observed = sets.by_time(share * drift)[sets.when]
        scores = -sets.to_cells(self.jumps, drift, pull)
        if timing is not None:
            observed += sets.by_time(share * timing[:, None])[sets.when] * sample.X[sample.failed]
            scores -= sample.covariate_sums(pull * sets.exposure(self.jumps * timing))
        np.add.at(scores, sample.cell[sample.failed], sample.count[:, None] * observed)
        return sample.per_copy(scores)

    def _value(self, state: State, jumps: Array) -> float:
        return state.value + float(self.sets.step_deaths @ np.log(jumps)) + self._constant

    def _maximise_jumps(self, risk: Array, x: Array) -> float:
        """Find the best jumps by Newton's method, from where the last good point's drift leads."""
        sets, deaths, parameters = self.sets, self.sets.step_deaths, x[self.sample.X.shape[1] :]

        def move_to(jumps: Array) -> float:
            self._patience -= 1
            self.jumps = jumps
            self.state = State.at(self.sample, self.law, risk, sets.exposure(jumps), parameters)
            return self._value(self.state, jumps)

        if self._best is None:
            value = move_to(self._start)
        else:
            _, origin, jumps, drift = self._best
            value = move_to(jumps * np.exp(drift @ (x - origin)))
        for _ in range(60):
            expected = self.jumps * sets.total(self.state.pull)
            gradient, diagonal = deaths - expected, np.maximum(deaths, expected)
            error = gradient @ (gradient / diagonal)
            if not np.isfinite(error + value):
                break
            if error < 1e-12:
                self._unsettled = gradient
                return value
            goal = np.array([max(error * min(1e-2, error / deaths.sum()), 1e-13)])
            step = self._solve(gradient[:, None].copy(), diagonal, None, goal, None)[0][:, 0]
            step *= min(1.0, 3 / np.abs(step).max())
            floor, jumps = value - 1e-12 * abs(value) - 1e3 * self.law.noise, self.jumps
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
        left, table = scale.copy(), self.sets.new_table(len(scale))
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
