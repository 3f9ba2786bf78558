"""Maximum likelihood with shared factors.

Two steps take turns. Quasi-Newton steps move all the parameters, which are too many for a Hessian. Newton's
method then settles the hazards' own, which sets a lasso's zeros and gives their information. At the end, that
is reduced by what it costs to have estimated the markers' parameters.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from sksurvjm.joint.factors._log_likelihood import FactorLikelihood
from sksurvjm.joint.likelihood._integration import Integration
from sksurvjm.joint.likelihood._maximise import JointEstimate, SearchSettings, estimate_at
from sksurvjm.joint.likelihood._objective import NOISE, ElasticNet
from sksurvjm.joint.likelihood._standardise import Standardisation, standardise_parameters
from sksurvjm.joint.likelihood._warm_up import LEAST_CURVATURE
from sksurvjm.joint.spec._structure import Structure
from sksurvjm.joint.spec._subjects import JointSubjects
from sksurvjm.numerics import Array, Flags, Index, Maximum, ascend, maximise, maximise_sparse

# The quasi-Newton steps of one turn. The first is short, since its scaling is that of the starting values.
_FIRST_STEPS, _STEPS = 8, 40
# The search ends when no score is above this many of its standard deviations, or when a turn gains less than
# `_LEAST_GAIN` for each marker.
_SCORE, _LEAST_GAIN = 0.01, 1e-3
# How the markers' parameters follow the hazards' is refined at most so often, in the directions where what is
# left costs more than `_LEAST_LOSS` of the information.
_PASSES, _LEAST_LOSS = 3, 2e-3


@dataclass(frozen=True)
class FactorSearch:
    """The penalised log-likelihood in standardised coordinates, and the two kinds of step."""

    likelihood: FactorLikelihood
    scaling: Standardisation
    penalty: ElasticNet
    weight: Array

    @cached_property
    def axes(self) -> sparse.csr_array:
        return sparse.csr_array(self.scaling.axes)

    @cached_property
    def by_marker(self) -> list[Index]:
        """The positions of each marker's parameters."""
        structure = self.likelihood.structure
        lines = [structure.cholesky[0, part.effects] for part in structure.parts]
        return [np.hstack([p.beta, p.own, at[at >= 0]]) for p, at in zip(structure.parts, lines, strict=True)]

    @cached_property
    def hazards(self) -> Index:
        """The positions of all the other parameters."""
        return np.setdiff1d(np.arange(len(self.scaling.start)), np.hstack(self.by_marker))

    def parameters(self, x: Array) -> Array:
        return self.scaling.start + self.axes @ x

    def settle_hazards(self, x: Array, max_iter: int) -> Maximum:
        """Return the maximum over the hazards' parameters, with the markers' held as in `x`."""
        at, moved = self.hazards, x.copy()
        axes, ridge, lasso = self.axes[at][:, at].toarray(), self.penalty.ridge[at], self.penalty.lasso[at]

        def evaluate(own: Array) -> tuple[float, Array, Array]:
            moved[at] = own
            value, gradient, information = self.likelihood.derivatives(self.parameters(moved), at)
            information = axes.T @ information @ axes + np.diag(ridge)
            return value - float(ridge @ own**2) / 2, gradient[at] @ axes - ridge * own, information

        tol, noise = 1e-2 * self.weight.mean(), NOISE * self.weight.sum()
        if lasso.any():
            return maximise_sparse(evaluate, x[at], lasso, tol=10 * tol, max_iter=max_iter, noise=noise)
        bounded = ~np.isin(at, self.likelihood.structure.may_drift)
        least_gain = tol / 2
        return maximise(
            evaluate, x[at], tol=tol, max_iter=max_iter, least_gain=least_gain, noise=noise, bounded=bounded
        )

    def move_all(self, x: Array, free: Flags, hazards: Array | None, steps: int) -> tuple[Array, bool]:
        """Return where quasi-Newton steps in the `free` parameters lead, and whether that is the maximum.

        They are taken in units of standard errors, as far as each marker's scores and the information of the
        `hazards` tell them.
        """
        blocks = [at[free[at]] for at in (*self.by_marker, self.hazards)]
        squares = self._score_squares(x, blocks)
        if hazards is not None:
            squares[-1] = hazards[free[self.hazards]][:, free[self.hazards]]
        # The lasso's corners would stall the line search, so its signs are held until the next turn.
        ridge, slope = self.penalty.ridge, self.penalty.lasso * np.sign(x)

        def evaluate(point: Array) -> tuple[float, Array]:
            value, gradient, _ = self.likelihood.derivatives(self.parameters(point))
            value -= float(point @ (slope + ridge * point / 2))
            return value, gradient @ self.axes - slope - ridge * point

        tol = _SCORE * np.sqrt(self.weight.mean())
        return ascend(evaluate, x, list(zip(blocks, squares, strict=True)), tol=tol, max_iter=steps)

    def allow_for_markers(self, x: Array, at: Index, maximum: Maximum) -> tuple[Maximum, Array]:
        """Return the `maximum` of the parameters `at`, with the markers' eliminated from its information.

        The array says how far all the parameters go, in `x`, when one of those moves and the markers' follow.
        The markers' own information is too large to form. Their scores tell the few directions in which they
        follow, and differences of the gradient give the information along those.
        """
        root, moves = maximum.root(), np.zeros((len(x), len(at)))
        moves[at] = np.eye(len(at))
        centre, squares = self._gradient(x), self._score_squares(x, self.by_marker)

        def information_times(ways: Array) -> Array:
            steps = 0.01 / np.linalg.norm(ways, axis=0)
            return np.column_stack([centre - self._gradient(x + move) for move in (steps * ways).T]) / steps

        cross = information_times(moves @ root)
        left: NDArray[np.floating] = cross
        follow: NDArray[np.floating]
        ways, pulls, follow = moves[:, :0], moves[:, :0], 0 * moves
        for _ in range(_PASSES):
            guess = np.zeros(moves.shape)
            for own, square in zip(self.by_marker, squares, strict=True):
                guess[own] = np.linalg.solve(square, left[own])
            loss, axes = np.linalg.eigh(left.T @ guess)
            if not (kept := loss > _LEAST_LOSS).any():
                break
            fresh = guess @ axes[:, kept] / np.sqrt(loss[kept])
            ways, pulls = np.hstack([ways, fresh]), np.hstack([pulls, information_times(fresh)])
            # The scores put these at 1. Far less is a flat direction, such as a rotation of the factors.
            curvature, axes = np.linalg.eigh((ways.T @ pulls + pulls.T @ ways) / 2)
            amounts = axes / np.maximum(curvature, 0.05) @ axes.T @ ways.T @ cross
            follow, left = ways @ amounts, cross - pulls @ amounts
        cross, follow = (np.linalg.solve(root.T, each.T).T for each in (cross, follow))
        return replace(maximum, information=maximum.information - cross.T @ follow), moves - follow

    def _gradient(self, x: Array) -> Array:
        return self.likelihood.derivatives(self.parameters(x))[1] @ self.axes

    def _score_squares(self, x: Array, blocks: list[Index]) -> list[Array]:
        """Return a guess at the information of each block of parameters, from the subjects' scores."""
        squares = [LEAST_CURVATURE * self.weight.sum() * np.eye(len(at)) for at in blocks]
        for some, scores in self.likelihood.scores_by_slice(self.parameters(x)):
            standardised = self.axes.T @ (scores.T * np.sqrt(self.weight[some]))
            for square, at in zip(squares, blocks, strict=True):
                square += standardised[at] @ standardised[at].T
        return squares


def fit_factor_parameters(
    structure: Structure,
    subjects: JointSubjects,
    weight: Array,
    integration: Integration,
    settings: SearchSettings,
) -> JointEstimate:
    """Maximise the likelihood of a model with shared factors, less any penalty on the hazards' terms."""
    from tqdm.auto import tqdm

    penalty = ElasticNet.on_hazards(structure, settings.alpha, settings.l1_ratio)
    scaling = standardise_parameters(structure, subjects, weight, penalty.sparse)
    likelihood = FactorLikelihood(structure, subjects, weight, integration, settings.n_jobs)
    _start_loadings(likelihood, scaling, weight)
    search, x = FactorSearch(likelihood, scaling, penalty, weight), np.zeros(structure.n_parameters)
    x, _ = search.move_all(x, ~np.isin(np.arange(len(x)), structure.penalised), None, _FIRST_STEPS)
    if structure.singular:
        # The points in time depend on how steep a Weibull baseline is.
        likelihood = FactorLikelihood(structure, subjects, weight, integration, settings.n_jobs, scaling(x))
        search = FactorSearch(likelihood, scaling, penalty, weight)

    at, best, reached = search.hazards, -np.inf, False
    turns = range(1, settings.max_iter + 1)
    for n_iter in tqdm(turns, desc="Turns", bar_format="{desc}: {n}") if settings.verbose else turns:
        maximum = search.settle_hazards(x, settings.max_iter)
        # A last step of the hazards that still gained much would have moved the markers' maximum too.
        still = np.abs(maximum.x - x[at]) @ np.sqrt(np.abs(np.diag(maximum.information)) / weight.mean()) < 1
        x[at], gain, best = maximum.x, maximum.value - best, maximum.value
        done = (reached and still) or gain < _LEAST_GAIN * len(structure.parts) * weight.mean()
        if done or n_iter == settings.max_iter or not maximum.converged:
            break
        x, reached = search.move_all(x, penalty.free(x), maximum.information, _STEPS)

    parameters, error = _on_principal_axes(structure, scaling, search.parameters(x)), np.nan
    value, inferred = maximum.value + penalty(x), at[penalty.free(x)[at]]
    if likelihood.rough:
        finer = likelihood.derivatives(parameters, integration=integration.finer())[0]
        value, error = finer, abs(finer - value)
    out_of_steps = maximum.out_of_steps or (maximum.converged and not done)
    maximum = replace(maximum.over(penalty.free(x)[at]), n_iter=n_iter, out_of_steps=out_of_steps)
    maximum, moves = search.allow_for_markers(x, inferred, maximum)
    scores = None
    if settings.scores:
        moves = search.axes @ moves @ np.linalg.inv(scaling.axes[np.ix_(inferred, inferred)])
        scores = np.vstack([each @ moves for _, each in likelihood.scores_by_slice(search.parameters(x))])
    return estimate_at(
        structure, scaling, penalty, maximum, parameters, inferred, integration, value, error, scores
    )


def _start_loadings(likelihood: FactorLikelihood, scaling: Standardisation, weight: Array) -> None:
    """Start the factors at the principal components of how the markers' own estimates are correlated.

    No loadings at all would be a saddle point.
    """
    structure = likelihood.structure
    size, k = structure.n_marker_effects, structure.specification.n_factors
    products = np.zeros((size, size))
    for some, means in likelihood.own_effects(scaling.start):
        products += (means[:, :size].T * weight[some]) @ means[:, :size]
    spread = np.sqrt(np.diag(products)) + 1e-9 * np.sqrt(weight.sum())
    correlation = products / spread / spread[:, None]
    for part in structure.parts:
        correlation[np.ix_(part.effects, part.effects)] = 0
    strength, axes = np.linalg.eigh(correlation)
    own = structure.factor(scaling.start)[0, :size, :size]
    loadings = own @ (axes[:, -k:] * np.sqrt(np.maximum(strength[-k:], 0.05)))
    scaling.start[structure.cholesky[0, :size, -k:]] = loadings


def _on_principal_axes(structure: Structure, scaling: Standardisation, parameters: Array) -> Array:
    """Rotate the factors, which changes no probability, so that they come in order of strength."""
    size = structure.n_marker_effects
    at = structure.cholesky[0, :size, structure.n_effects :]
    left, _, right = np.linalg.svd(np.linalg.solve(scaling.effects[:size, :size], parameters[at]), False)
    parameters[at] = parameters[at] @ right.T * np.sign(left[np.abs(left).argmax(axis=0), range(len(right))])
    return parameters
