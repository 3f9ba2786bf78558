"""What is kept of a likelihood at its maximum: the covariance, and a step baseline with its errors."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag
from scipy.special import digamma

from sksurvjm.frailty.laws import sum_by
from sksurvjm.frailty.likelihood._maximise import LikelihoodFit
from sksurvjm.frailty.likelihood._sample import LikelihoodData
from sksurvjm.frailty.likelihood._state import LikelihoodPoint
from sksurvjm.frailty.likelihood._step import StepLikelihood
from sksurvjm.frailty.likelihood._sweeps import RiskSets
from sksurvjm.hazard import StepCurve
from sksurvjm.inference import MANY_CLUSTERS, Covariance, sandwich
from sksurvjm.numerics import Array, Index, Maximum, later, map_chunks

_N_BLOCKS, _N_TAIL = 24, 16
# The variance of standardised estimates along a direction in which the likelihood has no maximum.
_FLAT = 1e4


@dataclass(frozen=True)
class CovarianceParts:
    """One sample's part of a model's covariance: its parameters, then the shifts of its blocks of jumps.

    Attributes
    ----------
    inverse, shift_inverse : ndarray
        The inverse information about each.
    flat : ndarray
        The part of `inverse` that lies along estimates which run to infinity.
    counted : ndarray
        The variance of each shift that the jumps' independent errors already make.
    scores : list of ndarray
        For a sandwich, by cluster: those of the parameters, and then those of a few shifts at a time.
    information : ndarray of shape (n_clusters, n_parameters, n_parameters) or None
        For a sandwich of few clusters.
    """

    inverse: Array
    shift_inverse: Array
    flat: Array
    counted: Array
    scores: list[Array]
    information: Array | None


def errors_of(
    fit: LikelihoodFit, curves: list[StepCurve], clusters: Index | None, few: bool
) -> CovarianceParts:
    """Return a fit's errors; a sandwich needs its `clusters`, and whether to allow for their being `few`."""
    likelihood, (inverse, flat) = fit.likelihood, _bounded_covariance(fit.maximum)
    scores = [] if clusters is None else [likelihood.cluster_scores()[clusters]]
    shift_inverse: Array = np.zeros((0, 0))
    counted = np.zeros(0)
    if isinstance(likelihood, StepLikelihood) and len(curves[0].blocks):
        sets, sizes = likelihood.sets, np.concatenate([np.diff(curve.blocks) for curve in curves])
        block = np.repeat(np.arange(len(sizes)), sizes)
        deaths, first = sum_by(block, sets.deaths), sets.first_step[np.cumsum(sizes) - sizes]
        variance = np.concatenate([curve.variance for curve in curves])
        counted = sum_by(block, variance * sets.deaths**2) / deaths**2

        def project(part: slice) -> tuple[Array, Array]:
            basis = block_directions(len(sets.clock), first, part)
            own = basis[:0] if clusters is None else likelihood.jump_scores(basis)[clusters]
            if likelihood.law.is_none:
                return np.zeros((len(deaths), basis.shape[1])), own
            return np.add.reduceat(likelihood.coupling(basis, sets.new_table(basis.shape[1])), first), own

        parts = list(map_chunks(project, likelihood.column_groups(len(deaths)), likelihood.n_jobs))
        information = np.diag(deaths) - np.hstack([part for part, _ in parts])
        shift_inverse = np.asarray(np.linalg.pinv(information, hermitian=True), dtype=np.float64)
        scores += [own for _, own in parts]
    if clusters is None:
        return CovarianceParts(inverse, shift_inverse, flat, counted, [], None)
    # With a frailty a cluster's information need not be positive, so the clusters then count alike.
    shares = likelihood.cluster_information(clusters) if few and not likelihood.law.n_parameters else None
    return CovarianceParts(inverse, shift_inverse, flat, counted, scores, shares)


def block_directions(n_steps: int, first: Index, part: slice) -> Array:
    """Return the directions that shift some blocks of log steps, given the `first` step of every block."""
    basis, edges = np.zeros((n_steps, part.stop - part.start)), np.append(first, n_steps)
    for column, number in enumerate(range(part.start, part.stop)):
        basis[edges[number] : edges[number + 1], column] = 1
    return basis


def _bounded_covariance(maximum: Maximum) -> tuple[Array, Array]:
    """Return the inverse information, with a fixed variance along any direction that runs to infinity.

    That variance says only where the search stopped. Left at a billion, it would magnify the rounding in what
    the data do determine, such as the risks in a category's other levels when its reference has no events.
    """
    inverse = maximum.covariance()
    if not (maximum.diverging.any() and np.isfinite(inverse).all()):
        return inverse, np.zeros_like(inverse)
    variance, axes = np.linalg.eigh(inverse)
    flat = (variance > _FLAT) & (np.sum(axes[maximum.diverging] ** 2, axis=0) > 0.5)
    return (axes * np.where(flat, _FLAT, variance)) @ axes.T, (axes * flat * _FLAT) @ axes.T


def pool_errors(parts: list[CovarianceParts], copies: Array | None, penalised: bool) -> Covariance:
    """Return the covariance of all parts' parameters, and then of all their shifts.

    `copies` is how many independent clusters each row of a sandwich's scores stands for.
    """
    inverse = _diagonal_blocks([part.inverse for part in parts] + [part.shift_inverse for part in parts])
    covariance = Covariance.normal(inverse)
    if copies is not None:
        scores = [part.scores[0] for part in parts] + [own for part in parts for own in part.scores[1:]]
        if (copies != 1).any():
            scores = [own / copies[:, None] for own in scores]
        known, information = [part.information for part in parts if part.information is not None], None
        if copies.sum() < MANY_CLUSTERS and len(known) == len(parts):
            information = (
                np.array([block_diag(*own) for own in zip(*known, strict=True)]) / copies[:, None, None]
            )
        covariance = sandwich(inverse, scores, copies, information)
        # No cluster has a score towards an infinite estimate, so a sandwich alone would call it exact.
        flat = _diagonal_blocks([part.flat for part in parts] + [0 * part.shift_inverse for part in parts])
        covariance = replace(covariance, matrix=covariance.matrix + flat)
    counted = np.concatenate([part.counted for part in parts])
    matrix = covariance.matrix - np.diag(np.pad(counted, (len(inverse) - len(counted), 0)))
    return Covariance(matrix, "penalised" if penalised else covariance.kind, covariance.df)


def _diagonal_blocks(blocks: list[Array]) -> Array:
    return block_diag(*[block for block in blocks if block.size] or [np.zeros((0, 0))])


def step_curve(
    likelihood: StepLikelihood, strata: range, origin: float, correlated: bool, recurs: bool
) -> StepCurve:
    """Return the baseline of the hazard that has these strata.

    Clusters make its jumps `correlated`. An event that `recurs` competes with no other.
    """
    sets, sample, steps = likelihood.sets, likelihood.sample, likelihood.state.size
    own = slice(*np.searchsorted(sets.stratum, [strata.start, strata.stop]))
    jump = sets.by_time(steps)
    share = steps / jump[sets.step_time]
    variance = sets.by_time(share**2 / sets.step_deaths)
    if sample.sampled:
        variance *= sum_by(sets.when, sample.count**2) / sets.deaths
    competes = sample.leaves is not None and sample.censoring_group is None and not recurs
    factor = _competing_jumps(likelihood) / jump if competes else np.ones(len(jump))
    follow_up, tail = _tail(likelihood, strata, origin)
    return StepCurve(
        time=sets.time[own],
        stratum=sets.stratum[own] - strata.start,
        jump=(jump * factor)[own],
        factor=factor[own],
        follow_up=follow_up,
        tail=tail,
        drift=sets.by_time(share[:, None] * likelihood.drift)[own],
        variance=variance[own],
        blocks=_blocks(sets.deaths[own], jump[own]) if correlated else np.zeros(0, dtype=np.intp),
        origin=origin,
        mean=(sets.deaths / likelihood.state.risk.total(likelihood.state.pull)[sets.first_step])[own]
        if recurs
        else None,
    )


def _competing_jumps(likelihood: StepLikelihood) -> Array:
    """Return the jumps that give the right probabilities when competing events share a time.

    Everyone who fails at a time, of any cause, leaves the risk set evenly during it. Without covariates the
    probabilities are then Aalen and Johansen's.
    """
    sets = likelihood.sets
    leaving, count, total, selected = likelihood.total(_leaving)
    total = np.maximum(total, leaving)
    if likelihood.law.is_none:
        return sets.deaths / leaving * -np.log(np.maximum(1 - leaving / total, 1e-12))
    # A frailty's posterior needs a finite hazard even where all fail, so they leave one by one.
    places = count * total / leaving + 1
    return sets.deaths / leaving * (digamma(places) - digamma(places - count)) * total / selected


def _leaving(state: LikelihoodPoint, sets: RiskSets) -> tuple[Array, Array, Array, Array]:
    """Return, by event time, the hazards and the number of those who leave, and the hazards of those at risk.

    The last are given twice: without, and with, those who have yet to enter.
    """
    sample, risk, reached, n = state.risk.sample, state.risk, sets.reached, len(sets.time)
    assert sample.leaves is not None
    rows = np.flatnonzero(
        sample.leaves & sample.at_risk & (reached >= 0) & ~later(sample.stop, sets.time[reached])
    )
    pull = state.pull * sample.at_risk
    own = (
        pull[:, rows] if risk.blend is None else pull[:, rows] * risk.blend[:, sets.first_step[reached[rows]]]
    )
    count = sum_by(reached[rows], np.ones(len(rows)) if sample.sampled else sample.multiplicity[rows], n)
    total = risk.total(pull)[sets.first_step]
    selected = total if sample.at_risk.all() else risk.total(state.pull)[sets.first_step]
    return sum_by(reached[rows], own.sum(axis=0), n), count, total, selected


def _tail(likelihood: StepLikelihood, strata: range, origin: float) -> tuple[Array, Array]:
    """Return each stratum's follow-up, and the jump that one event would make at times after its last."""
    sets, size = likelihood.sets, max(strata.stop, likelihood.sample.stratum.max() + 1)
    last = np.full(size, origin)
    last[sets.stratum] = sets.time
    follow_up = np.max(likelihood.total(_follow_up, last), axis=0)
    total = likelihood.total(_leaving_after, last, np.maximum(follow_up - last, 1e-300))
    at_risk = np.cumsum(total.reshape(size, -1)[:, :0:-1], axis=1)[:, ::-1]
    own = slice(strata.start, strata.stop)
    return follow_up[own], 1 / np.maximum(at_risk[own], 1e-100)


def _after(sample: LikelihoodData, last: Array) -> Index:
    """Return the spells that reach their stratum's `last` event."""
    return np.flatnonzero(
        (sample.stop >= (last[sample.stratum] if len(last) > 1 else last[0])) & sample.at_risk
    )


def _follow_up(state: LikelihoodPoint, sets: RiskSets, last: Array) -> list[Array]:
    sample, follow_up = state.risk.sample, np.zeros(len(last))
    rows = _after(sample, last)
    np.maximum.at(follow_up, sample.stratum[rows], sample.stop[rows])
    return [follow_up]


def _leaving_after(state: LikelihoodPoint, sets: RiskSets, last: Array, width: Array) -> Array:
    """Return the hazards that leave, less those that enter, in each stretch after the last event."""
    rows = _after(sample := state.risk.sample, last)
    stratum, pull, total = (
        sample.stratum[rows],
        state.pull[:, rows].mean(axis=0),
        np.zeros(len(last) * (_N_TAIL + 1)),
    )
    for time, sign in ((sample.stop, 1), (sample.start, -1)):
        passed = (np.maximum(time[rows] - last[stratum], 0) / width[stratum] * _N_TAIL + 1e-9).astype(np.intp)
        total += sign * sum_by(stratum * (_N_TAIL + 1) + passed, pull, len(total))
    return total


def _blocks(deaths: Array, jump: Array) -> Index:
    """Cut the jumps into blocks that are short both in events and in hazard."""
    # Under delayed entry the first jumps weigh most, so the cube root makes their blocks shorter.
    progress = np.cbrt(np.cumsum(deaths) / deaths.sum()) + np.cumsum(jump) / jump.sum()
    inner = np.searchsorted(progress, 2 * np.arange(1, _N_BLOCKS) / _N_BLOCKS + 1e-9)
    return np.unique(np.concatenate([[0], inner, [len(jump)]]))
