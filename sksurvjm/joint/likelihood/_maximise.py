"""Maximum likelihood for the joint model: cheap steps first, and exact ones to finish."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from sksurvjm.joint.likelihood._derivatives import Likelihood
from sksurvjm.joint.likelihood._integration import Integration
from sksurvjm.joint.likelihood._objective import MOSTLY_ROUGH, NOISE, Penalised
from sksurvjm.joint.likelihood._scaling import Scaling, make_scaling
from sksurvjm.joint.likelihood._warm_up import Start, warm_up
from sksurvjm.joint.spec._structure import Structure
from sksurvjm.joint.spec._subjects import Subjects
from sksurvjm.numerics import Array, Maximum, maximise

# The last, unchecked Newton step starts within the root of the tolerance, in standard errors, from the
# maximum. What it leaves, and the change in the information, fall with the root of the subjects, so a
# larger cohort may start it farther off.
_TOLERANCE_EACH, _TOLERANCES = 1e-10, (1e-5, 1e-2)
# Where integrals are mostly rough, their error is most of what is left. A search then ends at this tolerance,
# and finer integrals take the last step.
_LOOSE = 5e-3
# Integrals are refined, at most so often, until that step is within the root of `_CONFIRMED` in standard
# errors, and the log-likelihood of 300 subjects changes by less than `_SETTLED`. The finer one's own error is
# about a third of either. After a step beyond `_FAR`, the search is repeated.
_REFINEMENTS, _CONFIRMED, _SETTLED, _FAR = 3, 0.01, 0.04, 0.1
# A rule that errs by more than this in one subject's log-likelihood is not kept for predictions.
_ONE_SUBJECT = 0.05
# A standardised random effect with a conditional standard deviation below this is at the boundary.
_NO_VARIANCE = 2e-3
# A search whose last several steps gain less than this is over.
_LEAST_GAIN = 5e-3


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
    start = warm_up(structure, subjects, weight / unit, integration, search.n_jobs, scaling, ridge / unit)
    likelihood = Likelihood(structure, subjects, weight, integration, search.n_jobs, scaling(start.x))
    objective, error = Penalised(likelihood, scaling, ridge, integration), np.nan
    maximum = _climb(objective, _approach(objective, start, weight), search, weight, start.costly)
    # Finer integrals would only follow a search that is running off.
    if likelihood.rough and not _runs_off(maximum, structure):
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
        _spare_effects(structure, parameters, scaling),
        scaling.axes @ root,
        steps,
        likelihood.scores(parameters) if search.scores else None,
    )


def _spare_effects(structure: Structure, parameters: Array, scaling: Scaling) -> list[str]:
    """Name the random effects that are linear in the earlier ones."""
    factors = np.linalg.solve(scaling.effects, structure.factor(parameters))
    least = np.abs(np.diagonal(factors, axis1=1, axis2=2)).min(axis=0)
    names = [f"{marker}: {term}" for marker, term in structure.effect_names]
    return [name for name, sd in zip(names, least, strict=True) if sd < _NO_VARIANCE]


def _tolerance(weight: Array) -> float:
    return float(np.clip(_TOLERANCE_EACH * len(weight) ** 2, *_TOLERANCES) * weight.mean())


def _runs_off(maximum: Maximum, structure: Structure) -> bool:
    return maximum.out_of_steps or bool(np.delete(maximum.diverging, structure.may_drift).any())


def _damped_step(gradient: Array, information: Array, unit: float) -> tuple[Array, float]:
    """Return Newton's step and its decrement, but for directions so flat that any error would lead astray."""
    curvature, axes = np.linalg.eigh(information)
    step = axes @ (gradient @ axes / (np.abs(curvature) + unit))
    return step, float(gradient @ step)


def _approach(objective: Penalised, start: Start, weight: Array) -> Array:
    """Step from a sample's maximum towards the whole cohort's, with one coarse information for all steps."""
    x, last, before, n, tolerance = start.x, start.x, np.inf, len(weight), _tolerance(weight) / 2
    # A full Newton step turns a decrement d into about d**2 / n. If one will do, it had better be exact.
    chance = len(x) * (n / start.n_subjects - 1)
    if start.costly or chance**2 / n * weight.mean() < tolerance:
        return x
    with np.errstate(all="ignore"):
        _, gradient, information = replace(objective, integration=objective.integration.coarse())(x)
        while np.isfinite(gradient + information).all():
            step, decrement = _damped_step(gradient, information, weight.mean())
            if decrement > before / 10 or np.abs(step).max() > 0.3:
                return x if decrement < before else last
            if before < np.inf and decrement**2 / before < tolerance:
                return x + step
            x, last, before = x + step, x, decrement
            gradient = objective.slope(x)[1]
    return last


def _climb(objective: Penalised, x: Array, search: Search, weight: Array, costly: bool) -> Maximum:
    """Search from near the maximum; if nodes are `costly`, steer by coarse integrals until the last steps."""
    likelihood, unit = objective.likelihood, float(weight.mean())
    climb = partial(
        maximise,
        max_iter=search.max_iter,
        least_gain=_LEAST_GAIN * unit,
        noise=NOISE * weight.sum(),
        # The rest have valid limits, or are free if the random effects' covariance is singular.
        bounded=~np.isin(np.arange(len(x)), likelihood.structure.may_drift),
        verbose=search.verbose,
    )
    if not costly:
        return climb(objective, x, tol=_tolerance(weight))
    near = climb(replace(objective, steering=objective.integration.coarse()), x, tol=_LOOSE * unit)
    if _runs_off(near, likelihood.structure):
        return near
    if likelihood.rough > MOSTLY_ROUGH:
        return climb(objective, near.x, tol=4 * _LOOSE * unit, last_step=0.0)
    return climb(objective, near.x, tol=_tolerance(weight))


def _refine(
    objective: Penalised, maximum: Maximum, search: Search, weight: Array
) -> tuple[Maximum, Penalised, float]:
    """Correct a maximum by ever finer integrals, since rough ones have no error bound.

    Returns it, an objective fine enough for predictions, and the last change in the log-likelihood.
    """
    likelihood, unit, finer = objective.likelihood, float(weight.mean()), objective
    for left in reversed(range(_REFINEMENTS)):
        before, finer = likelihood.integrals, replace(finer, integration=finer.integration.finer())
        with np.errstate(all="ignore"):
            value, gradient = finer.slope(maximum.x)
        # The subjects' errors are about independent, so their sum can be small, or twice as large, by chance.
        change = likelihood.integrals - before
        total, typical = abs(change.sum()), float(np.linalg.norm(change))
        error, settled = max(total, typical), _SETTLED * unit * np.sqrt(max(len(weight) / 300, 1))
        if np.abs(change).max() > _ONE_SUBJECT * unit:
            objective = finer
        step, decrement = _damped_step(gradient, maximum.information, unit)
        if decrement < _CONFIRMED * unit and max(total / 2.5, typical) < settled:
            break
        if decrement > _FAR * unit and left:
            objective, maximum = finer, _climb(finer, maximum.x, search, weight, costly=True)
            if not maximum.converged or _runs_off(maximum, likelihood.structure):
                return maximum, objective, error
    if not decrement <= _FAR * unit:
        return replace(maximum, converged=False), objective, error
    return replace(maximum, x=maximum.x + step, value=value + decrement / 2, converged=True), objective, error
