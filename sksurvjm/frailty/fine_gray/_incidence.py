"""Cumulative incidences from subdistribution hazards, and their standard errors by the delta method."""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from sksurvjm.frailty._record import FrailtyRecord, Hazard
from sksurvjm.hazard import Endpoint, StepCurve
from sksurvjm.numerics import Array, Index, chunk_slices

_STEP, _AT_ONCE = 1e-7, 2_000_000


class CumulativeHazard(NamedTuple):
    """One cause's cumulative subdistribution hazard for some subjects, each at several times.

    Attributes
    ----------
    values : ndarray of shape (n, n_times)
    slopes : ndarray of shape (n, n_times, n_directions)
        Along the directions of the baseline, which include the coefficients.
    variance : ndarray of shape (n, n_times)
        From the independent errors of the jumps.
    one_event : ndarray of shape (n, n_times)
        What one more training event would add.
    """

    values: Array
    slopes: Array
    variance: Array
    one_event: Array


def incidences(
    record: FrailtyRecord,
    frame: pd.DataFrame,
    ids: pd.Index,
    stratum: Index,
    clock: Array,
    endpoint: Endpoint | None,
    with_se: bool,
    weights: Array | None,
) -> Array:
    """Return curves of shape (n, n_curves, n_times), followed on the last axis by any standard errors.

    The first column of `clock` is the landmark, and the others are the times asked. With `weights`, the one
    error is that of the weighted sum over the times. Past the training follow-up the curves are NaN.
    """
    own = record.hazards[record.reported].curve
    assert isinstance(own, StepCurve)
    covered = own.covers(stratum[:, None], clock[:, 1:])[:, None]
    clock = np.column_stack([clock, own.follow_up[stratum]])
    designs = [(h.covariates.matrix(frame, ids), h.covariates.offset(frame, ids)) for h in record.hazards]
    width = clock.shape[1] * (len(record.hazards) + 1) * (len(record.covariance.matrix) if with_se else 1)
    parts = []
    for some in chunk_slices(len(clock), max(_AT_ONCE // width, 1)):
        hazards = [
            _cumulative(hazard, X[some], offset[some], stratum[some], clock[some], with_se)
            for hazard, (X, offset) in zip(record.hazards, designs, strict=True)
        ]
        curves = _curves(np.stack([each.values for each in hazards], axis=1), record.reported, endpoint)
        found = [np.where(covered[some], curves, np.nan)]
        if with_se:
            found.append(_errors(record, hazards, endpoint, None if weights is None else weights[some]))
        parts.append(np.concatenate(found, axis=2))
    return np.concatenate(parts)


def _curves(cumulative: Array, own: int, endpoint: Endpoint | None) -> Array:
    """Turn each cause's cumulative hazard at the landmark, the times and the end of follow-up into curves.

    The causes' models are separate, so their incidences can add up to more than 1. The others then stop where
    they would leave no room for the whole incidence of the `own` cause, which is never altered.
    """
    free = np.exp(-cumulative)
    gains = free[..., :1] - free[..., 1:-1]
    others = np.arange(free.shape[1]) != own
    competing = np.minimum(np.sum(1 - free[:, others], axis=1), free[:, own, -1:])
    alive = free[:, own] - competing
    unlimited = gains[:, others].sum(axis=1)
    gains[:, others] *= ((competing[:, 1:-1] - competing[:, :1]) / np.maximum(unlimited, 1e-300))[:, None]
    curves = np.concatenate([alive[:, None, 1:-1], gains], axis=1)
    curves = np.clip(curves / np.where(alive[:, :1] > 0, alive[:, :1], np.nan)[:, None], 0, 1)
    return curves if endpoint is None else endpoint.curves(curves)


def _errors(
    record: FrailtyRecord, hazards: list[CumulativeHazard], endpoint: Endpoint | None, weights: Array | None
) -> Array:
    cumulative = np.stack([each.values for each in hazards], axis=1)
    centre = _curves(cumulative, record.reported, endpoint)
    slopes, variance = [], np.zeros(())
    for k, hazard in enumerate(hazards):
        # The curves' derivatives in the hazard up to the landmark, and in the hazard since.
        before, since = (
            (_curves(_moved(cumulative, k, first), record.reported, endpoint) - centre) / _STEP
            for first in (0, 1)
        )
        by_then = hazard.slopes[:, None, :1]
        slope = before[..., None] * by_then + since[..., None] * (hazard.slopes[:, None, 1:-1] - by_then)
        early, late = hazard.variance[:, None, :1], hazard.variance[:, None, 1:-1]
        if weights is None:
            variance = variance + before**2 * early + since**2 * (late - early)
        else:
            slope = np.einsum("nctm,nt->ncm", slope, weights)[:, :, None]
            # The jumps between two times act on every later time together.
            order = np.argsort(late, axis=2)
            lasting = np.cumsum(np.take_along_axis(since * weights[:, None], order, 2)[..., ::-1], 2)[
                ..., ::-1
            ]
            added = np.diff(np.take_along_axis(late, order, 2), prepend=early)
            variance = variance + np.sum(before * weights[:, None], 2, keepdims=True) ** 2 * early
            variance = variance + np.sum(lasting**2 * added, 2, keepdims=True)
        slopes.append(slope)
    places = np.concatenate([hazard.curve_places for hazard in record.hazards])
    slope = np.concatenate(slopes, axis=3)
    se = np.sqrt(np.maximum(variance + np.sum(slope @ record.covariance_of(places).matrix * slope, 3), 0))
    if weights is not None:
        return se
    # A risk of exactly 0 has no error by the delta method, so it gets what one more event would add.
    bounds = np.stack([hazard.one_event[:, 1:-1] for hazard in hazards], axis=1)
    bounds = np.concatenate([bounds.max(axis=1, keepdims=True), bounds], axis=1)
    certain = centre == (np.arange(centre.shape[1]) == 0)[:, None]
    return np.where(certain, bounds if endpoint is None else endpoint.curves(bounds), se)


def _moved(cumulative: Array, cause: int, first: int) -> Array:
    moved = cumulative.copy()
    moved[:, cause, first:] += _STEP
    return moved


def _cumulative(
    hazard: Hazard, X: Array, offset: Array, stratum: Index, clock: Array, with_se: bool
) -> CumulativeHazard:
    """Return a hazard's sums up to some times, for subjects with these standardised covariates."""
    curve, changes, free = hazard.curve, hazard.covariates.design.time_function > 0, hazard.coef_places >= 0
    assert isinstance(curve, StepCurve)
    low, high = np.searchsorted(curve.stratum, stratum)[:, None], curve.place(stratum[:, None], clock)
    strata = np.broadcast_to(stratum[:, None], clock.shape)
    values, variance, one_event = np.zeros((3, *clock.shape))
    slopes = np.zeros((*clock.shape, len(hazard.curve_places) * with_se))
    # Subjects who agree in every term that changes with time have one baseline between them.
    groups: list[Index | slice] = [slice(None)]
    if changes.any():
        timing = hazard.covariates.timing(curve.time) * changes
        groups = list(pd.DataFrame(X[:, changes]).groupby([*range(changes.sum())]).indices.values())
    for rows in groups:
        own = curve
        if changes.any():
            terms = timing * X[rows][0]
            own = replace(
                curve, jump=curve.jump * np.exp(terms @ hazard.coef), drift=curve.drift + terms[:, free]
            )
        values[rows] = own.up_to(strata[rows], high[rows])
        if with_se:
            ends = low[rows], high[rows]
            along = [own.direction(j, *ends) for j in range(own.drift.shape[1])]
            along += [own.total(*(np.clip(end, *block) for end in ends)) for block in pairwise(own.blocks)]
            slopes[rows] = np.stack(along, axis=2)
            variance[rows] = (own.relative_error(*ends) * values[rows]) ** 2
            one_event[rows] = own.single_jump(strata[rows], clock[rows])
    constant = X * ~changes
    if with_se:
        slopes[..., : free.sum()] += values[..., None] * constant[:, None, free]
    ratio = np.exp(np.minimum(constant @ hazard.coef + offset, 300))[:, None]
    return CumulativeHazard(values * ratio, slopes * ratio[..., None], variance * ratio**2, one_event * ratio)
