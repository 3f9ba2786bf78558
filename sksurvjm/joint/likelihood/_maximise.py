"""Maximum likelihood for the joint model: cheap steps first, and exact ones to finish."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from sksurvjm.joint.likelihood._derivatives import Likelihood
from sksurvjm.joint.likelihood._integration import Integration
from sksurvjm.joint.likelihood._objective import Penalised
from sksurvjm.joint.likelihood._scaling import Scaling, make_scaling
from sksurvjm.joint.spec._structure import Structure
from sksurvjm.joint.spec._subjects import Subjects
from sksurvjm.numerics import Array, Index, Maximum, maximise

# The warm-up starts with this many subjects with each outcome, and grows by this factor.
_FEWEST, _GROWTH = 300, 6
# The last, unchecked Newton step starts within the root of the tolerance, in standard errors, from the
# maximum. What it leaves falls with the root of the subjects, so a larger cohort may start it farther off.
_TOLERANCE_EACH, _TOLERANCES = 1e-7, (1e-5, 1e-2)
# With more than this share of rough integrals, nodes are most of the work, and their error is most of what
# is left. A search then ends at the looser tolerance, and finer integrals take the last step.
_MOSTLY_ROUGH, _LOOSE = 0.1, 5e-3
# Integrals are refined, at most so often, until that step is within the root of `_CONFIRMED` in standard
# errors, and the log-likelihood of 300 subjects changes by less than `_SETTLED`. The finer one's own error is
# about a third of either. After a step beyond `_FAR`, the search is repeated.
_REFINEMENTS, _CONFIRMED, _SETTLED, _FAR = 3, 0.01, 0.04, 0.1
# A standardised random effect with a conditional standard deviation below this is at the boundary.
_NO_VARIANCE = 2e-3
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
    x, costly = _warm_up(structure, subjects, weight / unit, integration, search, scaling, ridge / unit)
    likelihood = Likelihood(structure, subjects, weight, integration, search.n_jobs, scaling(x))
    objective, error = Penalised(likelihood, scaling, ridge, integration), np.nan
    maximum = _climb(objective, x, search, weight, costly)
    # Finer integrals would only follow a search that is running off.
    if likelihood.rough and maximum.converged:
        maximum, objective, error = _refine(objective, maximum, search, weight)
    parameters, root = scaling(maximum.x), maximum.root()
    steps = np.minimum(0.1, 0.01 / np.linalg.norm(root, axis=0))
    return Fit(
        maximum,
        parameters,
        objective.integration,
        maximum.value + objective.penalty(maximum.x),
        float(structure.n_parameters - ridge @ np.sum(root**2, axis=1)),
        error,
        _spare_effects(structure, np.linalg.solve(scaling.effects, structure.factor(parameters))),
        scaling.axes @ root,
        steps,
        likelihood.scores(parameters) if search.scores else None,
    )


def _spare_effects(structure: Structure, factors: Array) -> list[str]:
    """Name the random effects that are linear in the earlier ones, given standardised Cholesky factors."""
    least = np.abs(np.diagonal(factors, axis1=1, axis2=2)).min(axis=0)
    names = [f"{marker}: {term}" for marker, term in structure.effect_names]
    return [name for name, sd in zip(names, least, strict=True) if sd < _NO_VARIANCE]


def _climb(objective: Penalised, x: Array, search: Search, weight: Array, costly: bool) -> Maximum:
    """Search from near the maximum; if nodes are `costly`, steer by coarse integrals until the last steps."""
    likelihood, unit = objective.likelihood, float(weight.mean())
    # The rest have valid limits, or are free if the random effects' covariance is singular.
    bounded = ~np.isin(np.arange(len(x)), likelihood.structure.may_drift)
    climb = partial(
        maximise,
        max_iter=search.max_iter,
        noise=_NOISE * weight.sum(),
        bounded=bounded,
        verbose=search.verbose,
    )
    if costly:
        near = climb(replace(objective, steering=objective.integration.coarse()), x, tol=_LOOSE * unit)
        if not near.converged:
            return near
        if likelihood.rough > _MOSTLY_ROUGH:
            return climb(objective, near.x, tol=4 * _LOOSE * unit, last_step=0.0)
        x = near.x
    return climb(objective, x, tol=np.clip(_TOLERANCE_EACH * len(weight), *_TOLERANCES) * unit)


def _refine(
    objective: Penalised, maximum: Maximum, search: Search, weight: Array
) -> tuple[Maximum, Penalised, float]:
    """Correct a maximum by ever finer integrals, since rough ones have no error bound.

    Returns it, the objective that was last searched, and the last change in the log-likelihood.
    """
    likelihood, unit, finer = objective.likelihood, float(weight.mean()), objective
    for left in reversed(range(_REFINEMENTS)):
        before, finer = likelihood.integrals, replace(finer, integration=finer.integration.finer())
        value, gradient = finer.slope(maximum.x)
        # The units' errors are about independent, and their sum can be small by chance.
        change = likelihood.integrals - before
        error = max(abs(change.sum()), float(np.linalg.norm(change)))
        # Damped, so as not to chase the error of integration along directions that are flat.
        curvature, axes = np.linalg.eigh(maximum.information)
        step = axes @ (gradient @ axes / (np.abs(curvature) + unit))
        decrement = float(gradient @ step)
        if decrement > _FAR * unit and left:
            objective, maximum = finer, _climb(finer, maximum.x, search, weight, True)
            if not maximum.converged:
                return maximum, objective, error
        elif decrement < _CONFIRMED * unit and error < _SETTLED * unit * np.sqrt(max(len(weight) / 300, 1)):
            break
    found = replace(
        maximum, x=maximum.x + step, value=value + decrement / 2, converged=decrement <= _FAR * unit
    )
    return found, objective, error


def _warm_up(
    structure: Structure,
    subjects: Subjects,
    weight: Array,
    integration: Integration,
    search: Search,
    scaling: Scaling,
    ridge: Array,
) -> tuple[Array, bool]:
    """Get near the maximum by coarse integrals on growing samples; also say if many were rough."""
    samples, stride = [_sample(subjects.event, weight, len(subjects))], _GROWTH
    while len(subjects) / stride > 2 * len(samples[0][0]):
        samples.insert(1, _sample(subjects.event, weight, stride))
        stride *= _GROWTH
    x, coarse = np.zeros(structure.n_parameters), integration.coarse()
    for number, (chosen, counts) in enumerate(samples):
        likelihood = Likelihood(structure, subjects.take(chosen), counts, coarse, search.n_jobs)
        # A light ridge on everything keeps a sample that lacks a rare category from running off.
        objective = Penalised(likelihood, scaling, ridge * counts.sum() / weight.sum() + 0.05, coarse)
        climb = partial(
            maximise, max_iter=30, noise=10 * _NOISE * len(chosen), bounded=np.zeros(len(x), bool)
        )
        if number == 0:
            # With no association the markers and the hazard separate, and a step is far cheaper.
            free = 1.0 - np.isin(np.arange(len(x)), structure.linking)
            x = climb(replace(objective, free=free), x, tol=10.0, first_step=0.5, least_gain=30.0).x
            tol = 0.1 if len(chosen) == len(subjects) else 3.0
            x = climb(objective, x, tol=tol, first_step=0.5, last_step=0.3, least_gain=5 * tol).x
            costly = likelihood.rough > _MOSTLY_ROUGH
        else:
            # The last sample's maximum is this near by chance alone, and one step from there is enough.
            tol = 3.0 * len(x) * len(chosen) / len(samples[number - 1][0])
            exact = replace(objective, integration=integration, steering=coarse if costly else None)
            x = climb(exact, x, tol=tol, first_step=0.5, last_step=0.3).x
    return x, costly


def _sample(event: Index, weight: Array, stride: int) -> tuple[Index, Array]:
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
