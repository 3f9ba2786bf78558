"""Maximum likelihood for the joint model: cheap steps first, and exact ones to finish."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sksurvjm.joint.likelihood._derivatives import Likelihood
from sksurvjm.joint.likelihood._integration import Integration
from sksurvjm.joint.likelihood._scaling import Scaling, make_scaling
from sksurvjm.joint.spec._structure import Structure
from sksurvjm.joint.spec._subjects import Subjects
from sksurvjm.numerics import Array, Maximum, Objective, maximise

# The warm-up starts with this many subjects with each outcome, and grows by this factor.
_FEWEST, _GROWTH = 300, 6
# The last, unchecked Newton step starts within the root of the tolerance, in standard errors, from the
# maximum. What it leaves falls with the root of the subjects, so a larger cohort may start it farther off.
_TOLERANCE_EACH, _TOLERANCES = 1e-7, (1e-5, 1e-2)
# Finer integrals may move the maximum by the root of this, in standard errors; if by more, they take over.
_CONFIRMED, _REFINEMENTS = 0.01, 2
# A standardised random effect with a conditional standard deviation below this is at the boundary.
_NO_VARIANCE = 2e-3
# Degrees of freedom or a size, over this, is taken off the objective. That stops one whose limit fits best
# at about 1e5, where the gain left is below the error of integration, and moves no other estimate.
_BARRIER = 1e9
# The error of one subject's integral, by which the value and the gradient can disagree.
_NOISE = 1e-3


class Search(NamedTuple):
    """The optimiser's settings."""

    alpha: float
    max_iter: int
    n_jobs: int | None
    verbose: bool
    scores: bool = False


class Fit(NamedTuple):
    """A finished search; `maximum` is in standardised coordinates."""

    maximum: Maximum
    parameters: Array
    integration: Integration
    log_likelihood: float
    n_parameters: float
    integration_error: float
    spare_effects: list[str]
    root: Array  # the inverse information of `parameters` is ``root @ root.T``
    steps: Array  # a short step along each column of `root`
    scores: Array | None  # (subjects, parameters): the gradient of each one's unweighted log-likelihood


def fit_parameters(
    structure: Structure, subjects: Subjects, weight: Array, integration: Integration, search: Search
) -> Fit:
    """Maximise the joint likelihood, less the ridge penalty on the standardised hazard terms."""
    scaling = make_scaling(structure, subjects, weight)
    ridge = np.zeros(structure.n_parameters)
    ridge[structure.penalised] = search.alpha
    # The tolerance is in standard errors, which weights that are not counts would distort.
    unit = float(weight.mean())
    x = _warm_up(structure, subjects, weight / unit, integration, search, scaling, ridge / unit)

    likelihood = Likelihood(structure, subjects, weight, integration, search.n_jobs, scaling(x))
    objective, error = _objective(likelihood, scaling, ridge), np.nan
    for refinement in range(_REFINEMENTS + 1):
        maximum = maximise(
            objective,
            x,
            tol=np.clip(_TOLERANCE_EACH * len(subjects), *_TOLERANCES) * unit,
            max_iter=search.max_iter,
            noise=_NOISE * weight.sum(),
            bounded=_bounded(structure),
            verbose=search.verbose,
        )
        # A search that used up its steps is running off, and finer integrals would only follow it slowly.
        if not likelihood.n_rough or (not maximum.converged and maximum.n_iter == search.max_iter):
            break
        # These integrals have no error bound, so finer ones must confirm that the maximum stays put.
        likelihood.rules = integration.finer().rules(structure.n_effects)
        value, gradient, _ = objective(x := maximum.x)
        error = abs(value - maximum.value)
        if np.sum((gradient @ maximum.root()) ** 2) < _CONFIRMED * unit:
            break
        if refinement == _REFINEMENTS:
            maximum = replace(maximum, converged=False)
        else:
            integration = integration.finer()
    log_likelihood = maximum.value + ridge @ maximum.x**2 / 2 + _barrier(structure, scaling(maximum.x)).sum()
    parameters, root = scaling(maximum.x), maximum.root()
    steps = np.minimum(0.1, 0.01 / np.linalg.norm(root, axis=0))
    return Fit(
        maximum,
        parameters,
        integration,
        float(log_likelihood),
        float(structure.n_parameters - ridge @ np.sum(root**2, axis=1)),
        error,
        _spare_effects(structure, np.linalg.solve(scaling.effects, structure.factor(parameters))),
        scaling.axes @ root,
        steps,
        likelihood.scores(parameters) if search.scores else None,
    )


def _spare_effects(structure: Structure, factors: NDArray[np.floating]) -> list[str]:
    """Name the random effects that are linear in the earlier ones, given standardised Cholesky factors."""
    least = np.abs(np.diagonal(factors, axis1=1, axis2=2)).min(axis=0)
    names = [f"{marker}: {term}" for marker, term in structure.effect_names]
    return [name for name, sd in zip(names, least, strict=True) if sd < _NO_VARIANCE]


def _bounded(structure: Structure) -> NDArray[np.bool_]:
    """Return the parameters that must settle: the rest have valid limits, or are free if `L` is singular."""
    must = np.ones(structure.n_parameters, dtype=bool)
    must[structure.may_drift] = False
    return must


def _barrier(structure: Structure, parameters: Array) -> Array:
    limits = [part.own[-1] for part in structure.parts if part.family.has_limit]
    barrier = np.zeros(len(parameters))
    barrier[limits] = np.exp(parameters[limits]) / _BARRIER
    return barrier


def _objective(
    likelihood: Likelihood, scaling: Scaling, ridge: Array, free: Array | None = None
) -> Objective:
    axes = scaling.axes if free is None else scaling.axes * free

    def evaluate(x: Array) -> tuple[float, Array, Array]:
        value, gradient, information = likelihood(scaling(x))
        barrier = _barrier(likelihood.structure, scaling(x))
        return (
            value - barrier.sum() - ridge @ x**2 / 2,
            (gradient - barrier) @ axes - ridge * x,
            axes.T @ (information + np.diag(barrier)) @ axes + np.diag(ridge),
        )

    return evaluate


def _warm_up(
    structure: Structure,
    subjects: Subjects,
    weight: Array,
    integration: Integration,
    search: Search,
    scaling: Scaling,
    ridge: Array,
) -> Array:
    """Get near the maximum on growing samples of the subjects, the first coarsely integrated."""
    coarse = replace(integration, resolution=0.3, n_samples=128)
    samples, stride = [_sample(subjects.event, weight, len(subjects))], _GROWTH
    while len(subjects) / stride > 4 * len(samples[0][0]):
        samples.insert(1, _sample(subjects.event, weight, stride))
        stride *= _GROWTH
    x = np.zeros(structure.n_parameters)
    for number, (chosen, counts) in enumerate(samples):
        rule = integration if number else coarse
        likelihood = Likelihood(structure, subjects.take(chosen), counts, rule, search.n_jobs)
        # A light ridge on everything keeps a sample that lacks a rare category from running off.
        pull = ridge * counts.sum() / weight.sum() + 0.05
        search_from = partial(
            maximise,
            first_step=0.5,
            max_iter=30,
            noise=10 * _NOISE * len(chosen),
            bounded=np.zeros(len(x), bool),
        )
        if number == 0:
            # With no association the markers and the hazard separate, and a step is far cheaper.
            free = np.ones(len(x))
            free[structure.linking] = 0
            x = search_from(_objective(likelihood, scaling, pull, free), x, tol=3.0).x
            tol = 0.1 if len(chosen) == len(subjects) else 3.0
        else:
            # The last sample's maximum is this near by chance alone, and one step from there is enough.
            tol = 3.0 * len(x) * len(chosen) / len(samples[number - 1][0])
        x = search_from(_objective(likelihood, scaling, pull), x, tol=tol, last_step=0.3).x
    return x


def _sample(event: NDArray[np.int64], weight: Array, stride: int) -> tuple[NDArray[np.intp], Array]:
    """Return evenly spaced subjects of each outcome, weighted to stand for the rest, with mean weight 1.

    They are one in `stride`, or more of an outcome that would have fewer than `_FEWEST`.
    """
    stands_for = np.zeros(len(event))
    for outcome in range(event.max() + 1):
        members = np.flatnonzero(event == outcome)
        widest = max(len(members) // _FEWEST, 1)
        some = members[:: min(stride, widest)]
        stands_for[some] = len(members) / max(len(some), 1)
    chosen = np.flatnonzero(stands_for)
    counts = (stands_for * weight)[chosen]
    return chosen, counts / counts.mean()
