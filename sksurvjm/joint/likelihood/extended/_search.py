"""Maximum likelihood for an extended model.

The observed information costs a gradient for each parameter, so it is found once if possible. The outer
products of the subjects' scores stand in for it on the way to the maximum, first on a sample of the subjects
and then on all. Finer integrals then check the maximum, and take the last step.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from sksurvjm.joint.likelihood._integration import Integration
from sksurvjm.joint.likelihood._maximise import (
    JointEstimate,
    SearchSettings,
    damped_step,
    diverges,
    estimate_at,
)
from sksurvjm.joint.likelihood._objective import NOISE, ElasticNet, PenalisedLikelihood
from sksurvjm.joint.likelihood._standardise import Standardisation, standardise_parameters
from sksurvjm.joint.likelihood._warm_up import outcome_sample
from sksurvjm.joint.likelihood.extended._log_likelihood import ExtendedLikelihood
from sksurvjm.joint.spec._structure import Structure
from sksurvjm.joint.spec._subjects import JointSubjects
from sksurvjm.numerics import Array, Flags, Maximum, maximise, maximise_sparse

# Tolerances are Newton decrements: squared distances to the maximum, in standard errors. The information is
# found within this much for each subject, between these limits, since it changes less over a standard error
# in a large cohort.
_TOLERANCE_EACH, _TOLERANCES = 1e-4, (0.01, 0.3)
# Once found, it is kept for steps within this many times that.
_NEAR = 10
# Integrals are refined, at most so often, until that moves the maximum by less than `_CONFIRMED` and the
# log-likelihood of 300 subjects by less than `_SETTLED`. If it moves by over `_FAR` for each 300 subjects,
# the information was too coarse as well, and the search is repeated.
_REFINEMENTS, _CONFIRMED, _SETTLED, _FAR = 4, 0.1, 0.25, 0.15
# The search itself starts with a rule that is refined at most this often.
_EARLY_REFINEMENTS = 2
# How many past steps correct the outer products.
_SECANTS = 6


def fit_extended_parameters(
    structure: Structure,
    subjects: JointSubjects,
    weight: Array,
    integration: Integration,
    search: SearchSettings,
) -> JointEstimate:
    """Maximise an extended model's likelihood, less any penalty on the standardised terms of the hazards."""
    net = ElasticNet.on_hazards(structure, search.alpha, search.l1_ratio)
    scaling = standardise_parameters(structure, subjects, weight, net.sparse)
    x, unit = np.zeros(structure.n_parameters), float(weight.mean())
    movable = _anchor_factors(structure, scaling)
    tolerance = unit * float(np.clip(_TOLERANCE_EACH * len(weight), *_TOLERANCES))

    chosen, counts = outcome_sample(subjects.event, weight / unit, len(subjects))
    sample = ExtendedLikelihood(structure, subjects.take(chosen), counts, integration, search.n_jobs)
    # A light ridge on everything keeps a sample that lacks a rare category from running off.
    light = ElasticNet((net.ridge + net.lasso) * counts.sum() / weight.sum() + 0.05, 0 * x)
    x, rule = _start(PenalisedLikelihood(sample, scaling, light, integration, free=movable), x, len(chosen))

    likelihood = ExtendedLikelihood(structure, subjects, weight, rule, search.n_jobs, scaling(x))
    objective = PenalisedLikelihood(likelihood, scaling, net, rule, free=movable)
    if net.lasso.any():
        # Once the lasso's zeros are known, the rest is an ordinary smooth maximum.
        smooth, noise = replace(objective, net=net._replace(lasso=0 * x)), NOISE * weight.sum()
        x = maximise_sparse(smooth, x, net.lasso, tol=tolerance, max_iter=search.max_iter, noise=noise).x
        objective = replace(objective, free=net.free(x) & movable)
    else:
        x = _approach(objective, x, 10 * tolerance, unit, len(weight))
    likelihood.axes, free = scaling.axes, net.free(x) & movable
    maximum, objective, error = _finish(objective, x, tolerance, weight, search)
    parameters, value = scaling(maximum.x * free), maximum.value + objective.penalty(maximum.x * free)
    scores = likelihood.scores(parameters)[:, free] if search.scores else None
    found = parameters, np.flatnonzero(free), integration, value, error, scores
    return estimate_at(structure, scaling, net, maximum.over(free), *found)


def _anchor_factors(structure: Structure, scaling: Standardisation) -> Flags:
    """Start any shared factors off 0, which is a saddle point, and return which parameters are to move.

    A rotation of the factors changes nothing, so the loadings above the diagonal stay at 0.
    """
    effects = slice(structure.n_noise, structure.n_marker_effects)
    at = structure.cholesky[0, effects, structure.n_effects :]
    scaling.start[at] = scaling.effects[effects, effects] @ (
        0.2 * np.eye(*at.shape) + 0.1 * np.tri(*at.shape)
    )
    return ~np.isin(np.arange(structure.n_parameters), at[np.tri(*at.shape) == 0])


def _start(objective: PenalisedLikelihood, x: Array, n: int) -> tuple[Array, Integration]:
    """Return a sample's maximum, and the coarsest rule whose gradient there agrees with a finer one's.

    Wide posteriors under a steep hazard need more nodes than usual, and a search with too few would not
    settle.
    """
    for _ in range(_EARLY_REFINEMENTS):
        x = _approach(objective, x, len(x), 1.0, n)
        finer = replace(objective, integration=objective.integration.finer())
        with np.errstate(all="ignore"):
            (_, gradient, _), (_, better, information) = objective(x), finer(x)
        if not np.isfinite(information).all() or damped_step(better - gradient, information, 1.0)[
            1
        ] < _FAR * max(n / 300, 1):
            break
        objective = finer
    return x, objective.integration


def _approach(objective: PenalisedLikelihood, x: Array, tolerance: float, unit: float, n: int) -> Array:
    """Search with the outer products of the scores as the information.

    Those match it only at the true model, so the last few changes in the gradient correct them, as in BFGS.
    """
    path: list[tuple[Array, Array]] = []

    def corrected(x: Array) -> tuple[float, Array, Array]:
        value, gradient, information = objective(x)
        if np.isfinite(value + gradient).all():
            path.append((x, gradient))
        for (before, slope), (after, next_slope) in pairwise(path[-_SECANTS - 1 :]):
            step, change = after - before, slope - next_slope
            expected = information @ step
            if 0.1 < change @ step / (expected @ step) < 10:
                information += np.outer(change, change) / (change @ step)
                information -= np.outer(expected, expected) / (expected @ step)
        # Every subject's score vanishes where a variance does, though the curvature does not.
        return value, gradient, information + unit * np.eye(len(x))

    limits: dict[str, Any] = {"tol": tolerance, "least_gain": tolerance / 4, "noise": NOISE * unit * n}
    nowhere = np.zeros(len(x), bool)
    return maximise(
        corrected, x, max_iter=40, first_step=0.5, last_step=0.3, patience=3, bounded=nowhere, **limits
    ).x


def _keeping_information(
    objective: PenalisedLikelihood, reach: float
) -> Callable[[Array], tuple[float, Array, Array]]:
    """Return the objective, keeping a definite information while `x` stays within `reach` of it."""
    kept: list[tuple[Array, Array]] = []

    def evaluate(x: Array) -> tuple[float, Array, Array]:
        for place, information in kept:
            if (x - place) @ information @ (x - place) < reach:
                return *objective.gradient(x), information
        value, gradient, information = objective(x)
        if np.isfinite(information).all() and np.linalg.eigvalsh(information)[0] > reach:
            kept[:] = [(x, information)]
        return value, gradient, information

    return evaluate


def _finish(
    objective: PenalisedLikelihood, x: Array, tolerance: float, weight: Array, search: SearchSettings
) -> tuple[Maximum, PenalisedLikelihood, float]:
    """Take Newton steps with the observed information, and correct the maximum by ever finer integrals.

    Returns it, the last objective, and the change in the log-likelihood that the last refinement made.
    """
    structure, unit = objective.likelihood.structure, float(weight.mean())
    newton = partial(
        maximise,
        tol=tolerance,
        max_iter=search.max_iter,
        last_step=0.1,
        least_gain=tolerance / 2,
        noise=NOISE * weight.sum(),
        bounded=~np.isin(np.arange(len(x)), structure.may_drift),
        verbose=search.verbose,
    )
    maximum, error, settled = (
        newton(_keeping_information(objective, _NEAR * tolerance), x),
        np.nan,
        _SETTLED * unit * np.sqrt(max(len(weight) / 300, 1)),
    )
    decrement = 0.0
    for _ in range(_REFINEMENTS):
        # Finer integrals cannot help a search that diverges.
        if diverges(maximum, structure):
            return maximum, objective, error
        if (finer := objective.integration.finer()).n_samples == objective.integration.n_samples:
            break
        objective = replace(objective, integration=finer)
        with np.errstate(all="ignore"):
            value, gradient = objective.gradient(maximum.x)
        step, decrement = damped_step(gradient, maximum.information, unit)
        error = abs(value - maximum.value)
        if not decrement < _FAR * unit * max(len(weight) / 300, 1):
            maximum = newton(_keeping_information(objective, _NEAR * tolerance), maximum.x)
            continue
        maximum = replace(maximum, x=maximum.x + step, value=value + decrement / 2, converged=True)
        if decrement < _CONFIRMED * unit + tolerance and error < settled:
            break
    return replace(maximum, converged=maximum.converged and bool(decrement < unit)), objective, error
