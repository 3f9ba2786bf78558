"""When an event that is known only to lie in an interval probably happened.

A landmark model cannot use the interval as it stands. Dropping the cases who may have failed before a
landmark, or censoring those whose interval passes the horizon, selects on the outcome. So a working model
says how the probability is spread over each interval, as in the E step of an EM algorithm: proportional
hazards for each cause on the study clock, with a smooth baseline and the features of the latest landmark.
"""

from __future__ import annotations

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from sksurvjm.cohort import Outcome, Rows, count_before, count_up_to, later
from sksurvjm.numerics import Array, Flags, Index

_PIECES, _BASELINE_TERMS = 24, 3
_MOST_STEPS, _TOLERANCE = 40, 1e-3
# In standard deviations: one wild value must not decide when its subject failed.
_FURTHEST = 4.0
# As a share of the horizon: an interval this short is its end.
_NEGLIGIBLE = 1e-5
_MOST_COPIES = 20_000
_MOST_LEVELS = 20
_GOLDEN = (np.sqrt(5) - 1) / 2


def likely_times(rows: Rows, outcome: Outcome, weight: Array, n_draws: int) -> tuple[Index, Array]:
    """Return `n_draws` equally likely times for each case of `outcome.interval`, as subjects and times.

    They are quantiles of the time given the interval and the features. The quantiles are staggered among
    similar subjects, so that together they cover each interval evenly, with no random numbers. A subject
    who counts several times gets the draws of each copy.
    """
    origin = outcome.entry if rows.origin.any() else np.zeros(len(weight))
    entry, after, time = outcome.entry - origin, outcome.after - origin, outcome.time - origin
    assert rows.grid is not None and rows.horizon is not None
    cases, counted = np.flatnonzero(outcome.interval & (weight > 0)), weight > 0
    # The model is fitted as far as the intervals that reach into the last window, and is level from there.
    end = rows.grid[-1] + rows.horizon
    first, last = (
        entry[counted].min(),
        time[cases].max(initial=min(end, time[counted].max()), where=after[cases] < end),
    )
    if not later(last, first) or not len(cases):
        return cases, outcome.time[cases]
    knots = first + (last - first) * np.linspace(0, 1, _PIECES + 1) ** 2
    knots = np.union1d(knots, rows.grid[later(rows.grid, first) & later(last, rows.grid)])
    knots = np.append(knots, np.inf)

    low, high = (np.clip(bound[cases, None], knots[:-1], knots[1:]) for bound in (after, time))
    certain = np.diff(np.clip(knots, entry[:, None], after[:, None]))
    exact = np.flatnonzero((outcome.event > 0) & ~outcome.interval)
    piece = np.maximum(count_before(knots, time[exact]) - 1, 0)
    counts = np.bincount(outcome.event, weight, outcome.n_causes + 1)[1:] + 0.5
    model = _WorkingModel(rows, outcome, weight, knots, counts / (weight @ ((after + time) / 2 - entry)))
    for _ in range(_MOST_STEPS):
        rates = model.rates(cases)
        mass = _spread(rates, outcome.event[cases] - 1, high - low)
        events = np.zeros((outcome.n_causes, *certain.shape))
        events[outcome.event[exact] - 1, exact, piece] = 1
        events[outcome.event[cases] - 1, cases] = mass
        exposure = certain.copy()
        exposure[cases] += (high - low) * (1 - np.cumsum(mass, axis=1) + mass / 2)
        events[..., -1] = exposure[:, -1] = 0
        if model.improve(events, exposure) < _TOLERANCE:
            break

    # Rounding keeps the order of subjects who are alike from turning on the last digits.
    risk = np.round(np.log(rates.sum(axis=(0, 2))), 7)
    bounds = np.round((np.array([time, after])[:, cases] - first) / (last - first), 7)
    order = np.lexsort((risk, outcome.event[cases], *bounds))
    counts = weight[cases[order]]
    if not (weight % 1).any() and counts.sum() <= len(cases) + _MOST_COPIES:
        order = np.repeat(order, counts.astype(np.intp))
    offset = (0.5 + _GOLDEN * np.arange(len(order))) % 1
    reached, times = np.cumsum(mass, axis=1)[order], np.empty((len(order), n_draws))
    for draw in range(n_draws):
        level = (draw + offset) / n_draws
        at = np.minimum((reached < level[:, None]).sum(axis=1), len(knots) - 2)
        left = (reached[np.arange(len(order)), at] - level) / np.maximum(
            mass[order, at], np.finfo(float).tiny
        )
        times[:, draw] = high[order, at] - np.clip(left, 0, 1) * (high[order, at] - low[order, at])
    subject = np.repeat(cases[order], n_draws)
    drawn, found = times.ravel() + origin[subject], outcome.time[subject]
    usable = later(drawn, outcome.after[subject]) & ((time - after)[subject] > _NEGLIGIBLE * rows.horizon)
    return subject, np.where(usable, np.minimum(drawn, found), found)


def _spread(rates: Array, cause: Index, width: Array) -> Array:
    """Return the probability of each piece, given an event of `cause` in the pieces' `width`."""
    total = rates.sum(axis=0)
    hazard = total * width
    share = rates[cause, np.arange(len(cause))] / total
    mass = share * np.exp(hazard - np.cumsum(hazard, axis=1)) * -np.expm1(-hazard)
    return mass / np.maximum(mass.sum(axis=1, keepdims=True), np.finfo(float).tiny)


class _WorkingModel:
    """Poisson regressions on a table of subjects by pieces of time.

    Before a subject's first row, their features are not known: those who left early have no row at all. That
    time informs only the baseline, at the average risk, while `rates` carries the first row back over it.
    """

    def __init__(self, rows: Rows, outcome: Outcome, weight: Array, knots: Array, crude: Array) -> None:
        assert rows.grid is not None and rows.grid_position is not None
        # Only training rows count, so that the rows of transform(X) give the same model.
        row = np.flatnonzero(
            ~rows.own
            & rows.at_risk
            & ~later(outcome.entry[rows.subject], rows.start)
            & later(outcome.time[rows.subject], rows.start)
        )
        subject, n_rows = rows.subject[row], len(row)
        self.weight = weight[:, None]
        design = _design(rows.features.take(row), weight[subject])
        # The last line stands for a subject with no row.
        self.design = np.vstack([design, np.zeros(design.shape[1])])
        latest = np.full((len(weight), len(rows.grid) + 1), -1)
        latest[subject, rows.grid_position[row] + 1] = np.arange(n_rows)
        self.row = np.maximum.accumulate(latest, axis=1)[:, count_up_to(rows.grid, knots[:-1])]
        self.known: Flags = self.row >= 0
        self.first = np.flatnonzero(np.diff(subject, prepend=-1))
        self.first_weight = weight[subject[self.first]] + np.finfo(float).tiny
        earliest = np.full(len(weight), n_rows)
        earliest[subject[self.first]] = self.first
        self.row = np.where(self.known, self.row, earliest[:, None])

        # Weibull's hazard times Gompertz's can rise, fall or turn. Examinations on a fixed schedule say
        # nothing of the shape between them, so anything more flexible would wander.
        middle = np.minimum(((knots[1:] + knots[:-1]) / 2 - knots[0]) / (knots[-2] - knots[0]), 1)
        self.basis = np.column_stack([np.ones(len(middle)), np.log(middle) + 1, 3 * middle - 1.5])
        shape = 1 + np.array([1e-3, 1e-2]) * (weight @ (outcome.event > 0))
        # The level is free, and the linear predictor has a prior variance of about 1.
        self.ridge = np.concatenate([[1e-6], shape, np.full(design.shape[1], design.shape[1])])
        self.coef = np.zeros((outcome.n_causes, len(self.ridge)))
        self.coef[:, 0] = np.log(crude)

    def _parts(self, coef: Array) -> tuple[Array, Array]:
        """Return the baseline in each piece, and the relative risk of each row."""
        return np.exp(self.basis @ coef[:_BASELINE_TERMS]), np.exp(
            np.clip(self.design @ coef[_BASELINE_TERMS:], -20, 20)
        )

    def rates(self, subjects: Index) -> Array:
        """Return the hazards of some subjects, of shape (n_causes, n_subjects, n_pieces)."""
        row = self.row[subjects]
        return np.array([baseline * risk[row] for baseline, risk in map(self._parts, self.coef)])

    def improve(self, events: Array, exposure: Array) -> float:
        """Take a Newton step for each cause on these expected events and times at risk; return its length."""
        row, size = np.where(self.known, self.row, len(self.design) - 1), 0.0

        def by_row(values: Array) -> np.ndarray:
            return np.bincount(row.ravel(), values.ravel(), len(self.design))

        for coef, happened in zip(self.coef, events, strict=True):
            baseline, risk = self._parts(coef)
            risk[-1] = np.average(risk[self.first], weights=self.first_weight) if len(self.first) else 1
            expected = self.weight * exposure * baseline * risk[row]
            residual = self.weight * happened - expected
            score = np.append(residual.sum(axis=0) @ self.basis, by_row(residual) @ self.design)
            cross = np.array([by_row(expected * column) for column in self.basis.T]) @ self.design
            information = np.block(
                [
                    [self.basis.T * expected.sum(axis=0) @ self.basis, cross],
                    [cross.T, self.design.T * by_row(expected) @ self.design],
                ]
            )
            pull = self.ridge * coef
            pull[0] = 0
            step = np.linalg.solve(information + np.diag(self.ridge), score - pull)
            coef += step / max(1, 2 * np.abs(step).max())
            size = max(size, np.abs(step).max())
        return size


def _design(features: pd.DataFrame, weight: Array) -> Array:
    """Return any features as standardised numbers: labels are indicators, and a missing value the mean."""
    columns = []
    for name, column in features.items():
        if name == "landmark":  # the baseline has it
            continue
        if is_numeric_dtype(column):
            columns.append(column.to_numpy(np.float64, na_value=np.nan))
        else:
            codes = pd.factorize(column.astype(str), sort=True)[0]
            common = np.argsort(-np.bincount(codes, weight), kind="stable")[:_MOST_LEVELS]
            columns += [1.0 * (codes == code) for code in common]
    standard = []
    for values in columns:
        seen = np.isfinite(values) & (weight > 0)
        if seen.any() and np.ptp(values[seen]):
            centred = np.where(seen, values - np.average(values[seen], weights=weight[seen]), 0)
            standard.append(centred / np.sqrt(np.average(centred**2, weights=weight)))
    return np.clip(np.reshape(standard, (len(standard), len(weight))).T, -_FURTHEST, _FURTHEST)
