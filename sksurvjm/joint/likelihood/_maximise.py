"""Maximum likelihood for the joint model, by Newton's method.

An exact evaluation on a whole cohort is dear, so the search makes few. It starts at the maximum for a sample
of the subjects, moves on with a cheap approximation of the information, and ends with exact steps. Integrals
that were sampled have no error bound, so the maximum is then checked against finer ones.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from sksurvjm.joint.likelihood._integration import Integration
from sksurvjm.joint.likelihood._log_likelihood import JointLikelihood
from sksurvjm.joint.likelihood._objective import (
    MOSTLY_ROUGH,
    NOISE,
    ElasticNet,
    PenalisedLikelihood,
)
from sksurvjm.joint.likelihood._standardise import Standardisation, standardise_parameters
from sksurvjm.joint.likelihood._warm_up import WarmStart, warm_up
from sksurvjm.joint.spec._structure import VISIT_EFFECT, Structure
from sksurvjm.joint.spec._subjects import JointSubjects
from sksurvjm.numerics import Array, Index, Maximum, maximise, maximise_sparse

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


class SearchSettings(NamedTuple):
    """The estimator's settings for the search, and whether a sandwich needs each subject's `scores`."""

    alpha: float
    l1_ratio: float
    max_iter: int
    n_jobs: int | None
    verbose: bool
    scores: bool = False


class JointEstimate(NamedTuple):
    """The estimates, with their information; `maximum` is the optimiser's own, in standardised coordinates.

    `integration` is a rule fine enough for predictions, `n_parameters` is the effective number under a
    penalty, and `spare_effects` names the random effects that have no variance of their own.
    """

    maximum: Maximum
    parameters: Array
    inferred: Index  # the parameters that `maximum`, `root` and `scores` are of
    integration: Integration
    log_likelihood: float
    n_parameters: float
    integration_error: float
    spare_effects: list[str]
    root: Array  # the inverse information is ``root @ root.T``
    steps: Array  # a short step along each column of `root`
    scores: Array | None  # (subjects, parameters): the gradient of each one's unweighted log-likelihood


def fit_parameters(
    structure: Structure,
    subjects: JointSubjects,
    weight: Array,
    integration: Integration,
    search: SearchSettings,
) -> JointEstimate:
    """Maximise the joint likelihood, less any penalty on the standardised terms of the hazards."""
    scaling, start = find_start(structure, subjects, weight, integration, search)
    likelihood = JointLikelihood(structure, subjects, weight, integration, search.n_jobs, scaling(start.x))
    return climb_from(start, scaling, likelihood, weight, integration, search)


def find_start(
    structure: Structure,
    subjects: JointSubjects,
    weight: Array,
    integration: Integration,
    search: SearchSettings,
    is_sample: bool = False,
) -> tuple[Standardisation, WarmStart]:
    """Return the coordinates of the search, and its start; a sample's subjects are all used for that."""
    net = ElasticNet.on_hazards(structure, search.alpha, search.l1_ratio)
    scaling = standardise_parameters(structure, subjects, weight, net.sparse)
    unit = float(weight.mean())
    ridge = (net.ridge + net.lasso) / unit
    return scaling, warm_up(
        structure, subjects, weight / unit, integration, search.n_jobs, scaling, ridge, is_sample
    )


def climb_from(
    start: WarmStart,
    scaling: Standardisation,
    likelihood: JointLikelihood,
    weight: Array,
    integration: Integration,
    search: SearchSettings,
) -> JointEstimate:
    """Go from the start to the maximum. Of the weights, only their number and their mean matter here."""
    structure = likelihood.structure
    net = ElasticNet.on_hazards(structure, search.alpha, search.l1_ratio)
    # The tolerance is in standard errors, which weights that are not counts would distort.
    unit = float(weight.mean())
    objective, error = PenalisedLikelihood(likelihood, scaling, net, integration), np.nan
    if net.lasso.any():
        # Once the lasso's zeros are known, the rest is an ordinary smooth maximum.
        smooth = replace(objective, net=net._replace(lasso=0 * net.lasso))
        tol, noise = 100 * _LOOSE * unit, NOISE * weight.sum()
        x = maximise_sparse(smooth, start.x, net.lasso, tol=tol, max_iter=search.max_iter, noise=noise).x
        objective = replace(objective, free=net.free(x))
    else:
        x = _quasi_newton(objective, start, weight)
    maximum, free = _newton(objective, x, search, weight, start.costly), net.free(x)
    # Finer integrals cannot help a search that diverges.
    if likelihood.rough and not diverges(maximum, structure):
        maximum, objective, error = _check_with_finer_rules(objective, maximum, search, weight)
    parameters = scaling(maximum.x * free)
    value = maximum.value + objective.penalty(maximum.x * free)
    scores = likelihood.scores(parameters)[:, free] if search.scores else None
    found = parameters, np.flatnonzero(free), objective.integration, value, error, scores
    return estimate_at(structure, scaling, net, maximum.over(free), *found)


def estimate_at(
    structure: Structure,
    scaling: Standardisation,
    net: ElasticNet,
    maximum: Maximum,
    parameters: Array,
    inferred: Index,
    integration: Integration,
    log_likelihood: float,
    integration_error: float,
    scores: Array | None,
) -> JointEstimate:
    """Return the estimates where a search ended; `maximum` is over the parameters that are `inferred`."""
    root, k = maximum.root(), structure.specification.n_factors
    zeros = np.count_nonzero(np.delete(net.lasso, inferred))
    # A rotation of the factors changes no probability, so it is no parameter.
    n_free = structure.n_parameters - zeros - k * (k - 1) // 2
    return JointEstimate(
        maximum,
        parameters,
        inferred,
        integration,
        log_likelihood,
        float(n_free - net.ridge[inferred] @ np.sum(root**2, axis=1)),
        integration_error,
        _spare_effects(structure, parameters, scaling),
        scaling.axes[np.ix_(inferred, inferred)] @ root,
        np.minimum(0.1, 0.01 / np.linalg.norm(root, axis=0)),
        scores,
    )


def _spare_effects(structure: Structure, parameters: Array, scaling: Standardisation) -> list[str]:
    """Name the random effects that make the covariance singular, being linear in the earlier ones."""
    factors = np.linalg.qr(np.linalg.solve(scaling.effects, structure.factor(parameters)).mT, mode="r")
    least = np.abs(np.diagonal(factors, axis1=1, axis2=2)).min(axis=0)
    names = [f"{marker}: {term}" for marker, term in structure.effect_names]
    spare = [name for name, sd in zip(names, least, strict=True) if sd < _NO_VARIANCE]
    for part in (structure.parts[k] for k in structure.wandering):
        if abs(parameters[part.process]) < _NO_VARIANCE * scaling.axes[part.process, part.process]:
            spare.append(f"{part.marker.label}: process")
    # Nobody asks for the visits' own effect, so its absence is no news.
    return [name for name in spare if name != ": ".join(VISIT_EFFECT)]


def _tolerance(weight: Array) -> float:
    """Return the Newton decrement, a squared distance in standard errors, at which the search ends."""
    return float(np.clip(_TOLERANCE_EACH * len(weight) ** 2, *_TOLERANCES) * weight.mean())


def diverges(maximum: Maximum, structure: Structure) -> bool:
    """Return whether the search ran out of steps, or a coefficient is heading to infinity."""
    return maximum.out_of_steps or bool(np.delete(maximum.diverging, structure.may_drift).any())


def damped_step(gradient: Array, information: Array, unit: float) -> tuple[Array, float]:
    """Return Newton's step and its decrement, but for directions so flat that any error would lead astray."""
    curvature, axes = np.linalg.eigh(information)
    step = axes @ (gradient @ axes / (np.abs(curvature) + unit))
    return step, float(gradient @ step)


def _quasi_newton(objective: PenalisedLikelihood, start: WarmStart, weight: Array) -> Array:
    """Step from a sample's maximum towards the whole cohort's, with one coarse information for all steps."""
    x, last, before, n, tolerance = start.x, start.x, np.inf, len(weight), _tolerance(weight) / 2
    # A full Newton step turns a decrement d into about d**2 / n. If one will do, it had better be exact.
    chance = len(x) * (n / start.n_subjects - 1)
    if start.costly or chance**2 / n * weight.mean() < tolerance:
        return x
    with np.errstate(all="ignore"):
        _, gradient, information = replace(objective, integration=objective.integration.coarse())(x)
        while np.isfinite(gradient + information).all():
            step, decrement = damped_step(gradient, information, weight.mean())
            if decrement > before / 10 or np.abs(step).max() > 0.3:
                return x if decrement < before else last
            if before < np.inf and decrement**2 / before < tolerance:
                return x + step
            x, last, before = x + step, x, decrement
            gradient = objective.gradient(x)[1]
    return last


def _newton(
    objective: PenalisedLikelihood, x: Array, search: SearchSettings, weight: Array, costly: bool
) -> Maximum:
    """Take Newton steps to the maximum; if nodes are `costly`, the first use a coarse information."""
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
    if diverges(near, likelihood.structure):
        return near
    if likelihood.rough > MOSTLY_ROUGH:
        return climb(objective, near.x, tol=4 * _LOOSE * unit, last_step=0.0)
    return climb(objective, near.x, tol=_tolerance(weight))


def _check_with_finer_rules(
    objective: PenalisedLikelihood, maximum: Maximum, search: SearchSettings, weight: Array
) -> tuple[Maximum, PenalisedLikelihood, float]:
    """Correct a maximum by ever finer integrals, since rough ones have no error bound.

    Returns it, an objective fine enough for predictions, and the last change in the log-likelihood.
    """
    likelihood, unit, finer = objective.likelihood, float(weight.mean()), objective
    for left in reversed(range(_REFINEMENTS)):
        before, finer = likelihood.integrals, replace(finer, integration=finer.integration.finer())
        with np.errstate(all="ignore"):
            value, gradient = finer.gradient(maximum.x)
        # The subjects' errors are about independent, so their sum can be small, or twice as large, by chance.
        change = likelihood.integrals - before
        total, typical = abs(change.sum()), float(np.linalg.norm(change))
        error, settled = max(total, typical), _SETTLED * unit * np.sqrt(max(len(weight) / 300, 1))
        if np.abs(change).max() > _ONE_SUBJECT * unit:
            objective = finer
        step, decrement = damped_step(gradient, maximum.information, unit)
        if decrement < _CONFIRMED * unit and max(total / 2.5, typical) < settled:
            break
        if decrement > _FAR * unit and left:
            objective, maximum = finer, _newton(finer, maximum.x, search, weight, costly=True)
            if not maximum.converged or diverges(maximum, likelihood.structure):
                return maximum, objective, error
    if not decrement <= _FAR * unit:
        return replace(maximum, converged=False), objective, error
    return replace(maximum, x=maximum.x + step, value=value + decrement / 2, converged=True), objective, error
