"""Likely times for events that are known only to lie in intervals, for a landmark model to train on.

A landmark model cannot use an interval as it stands. Dropping the cases who may have failed before a
landmark, or censoring those whose interval passes the horizon, selects on the outcome. So the working model
says how the probability is spread over each interval, given a risk score from the latest landmark's features.
"""

from __future__ import annotations

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from sksurvjm.cohort import Outcome, Rows, later
from sksurvjm.hazard._pooled_hazards import PooledHazards, score_groups
from sksurvjm.hazard._working_model import Endings, FollowUp, GroupChanges
from sksurvjm.numerics import Array, Index

# In standard deviations: one wild value must not decide when its subject failed.
_FURTHEST = 4.0
# As a share of the horizon: an interval this short is its end.
_NEGLIGIBLE = 1e-5
_MOST_COPIES = 20_000
_MOST_LEVELS = 20
# Extra cells at the start of the window, where a hazard like Weibull's changes fastest.
_EARLY_CUTS = np.array([1 / 96, 1 / 48, 1 / 24])
_GOLDEN = (np.sqrt(5) - 1) / 2


def likely_times(rows: Rows, outcome: Outcome, weight: Array, n_draws: int) -> tuple[Index, Array]:
    """Return `n_draws` equally likely times for each case of `outcome.interval`, as subjects and times.

    They are quantiles of the time given the interval and the features. The quantiles are staggered among
    similar subjects, so that together they cover each interval evenly, with no random numbers. A subject
    who counts several times gets the draws of each copy.
    """
    assert rows.grid is not None and rows.horizon is not None
    counted = np.flatnonzero(weight > 0)
    cases = np.flatnonzero(outcome.interval[counted])
    # Only training rows count, so that the rows of transform(X) give the same times.
    followed = ~later(outcome.entry[rows.subject], rows.start) & later(outcome.time[rows.subject], rows.start)
    row = np.flatnonzero(~rows.own & rows.at_risk & followed & (weight > 0)[rows.subject])
    if not len(cases) or not len(row):
        return counted[cases], outcome.time[counted[cases]]
    # The working model's window runs from the first landmark to the end of the last one's horizon.
    zero = rows.grid[0] + (outcome.entry if rows.origin.any() else np.zeros(len(weight)))
    length = rows.grid[-1] - rows.grid[0] + rows.horizon
    times = (np.array([outcome.entry, outcome.after, outcome.time]) - zero)[:, counted] / length
    follow_up = FollowUp(times[0], times[1], times[2], outcome.event[counted], weight[counted])
    owner, start = (
        np.searchsorted(counted, rows.subject[row]),
        (rows.start - zero[rows.subject])[row] / length,
    )

    risk = _risk_scores(rows.features.take(row), owner, start, follow_up)
    group, scores = score_groups(risk, follow_up.mass[owner])
    # A subject's first row also stands for the time before it, and one who has no row is of average risk.
    first, last = np.diff(owner, prepend=-1) > 0, np.diff(owner, append=-1) != 0
    initial = np.full(len(counted), np.abs(scores).argmin())
    initial[owner[first]] = group[first]
    moved = np.flatnonzero(~first & (group != np.roll(group, 1)))
    changes = GroupChanges(owner[moved], start[moved], group[moved - 1], group[moved])
    model, fit = PooledHazards(counted, follow_up).given_scores(
        follow_up, initial, scores, _EARLY_CUTS, changes
    )

    latest = np.zeros(len(counted))
    latest[owner[last]] = risk[last]
    cases = cases[np.lexsort((latest[cases], follow_up.cause[cases], *np.round(times[:0:-1, cases], 7)))]
    copies = follow_up.mass[cases]
    if not (weight % 1).any() and copies.sum() <= len(cases) + _MOST_COPIES:
        cases = np.repeat(cases, copies.astype(np.intp))
    stagger = (0.5 + _GOLDEN * np.arange(len(cases))) % 1
    levels = (np.arange(n_draws) + stagger[:, None]).ravel() / n_draws
    cases = np.repeat(cases, n_draws)
    subject = counted[cases]
    drawn = zero[subject] + length * _quantiles(model.endings, fit.share, cases, levels)
    after, found = outcome.after[subject], outcome.time[subject]
    usable = later(drawn, after) & (found - after > _NEGLIGIBLE * rows.horizon)
    return subject, np.where(usable, np.minimum(drawn, found), found)


def _quantiles(endings: Endings, share: Array, subject: Index, level: Array) -> Array:
    """Return quantiles of some subjects' times, whose probability is spread evenly within each ending."""
    # Each subject's shares sum to 1, so one running sum serves them all.
    reached, target = np.cumsum(share), subject + level
    last = np.append(endings.first[1:], len(share)) - 1
    at = np.clip(np.searchsorted(reached, target), endings.first[subject], last[subject])
    left = np.clip((reached[at] - target) / np.maximum(share[at], 1e-12), 0, 1)
    return endings.high[at] - left * (endings.high - endings.low)[at]


def _risk_scores(features: pd.DataFrame, owner: Index, start: Array, follow_up: FollowUp) -> Array:
    """Return a linear score for each landmark row that rises with the hazard of any event.

    It is the ridge regression of events on the features, with each event in the middle of its interval. Only
    its ranks are used, since the working model then finds how the hazard depends on them.
    """
    mass, middle = follow_up.mass[owner], (follow_up.after + follow_up.exit)[owner] / 2
    stop = np.where(np.diff(owner, append=-1) == 0, np.roll(start, -1), 1.0)
    exposure = mass * np.maximum(np.minimum(stop, middle) - start, 0)
    events = mass * (follow_up.cause[owner] > 0) * (middle > start + 1e-7) * (middle <= stop + 1e-7)
    expected = exposure * (events.sum() + 0.5) / (exposure.sum() + 0.5)
    design = np.column_stack([np.ones(len(owner)), _standardised(features, mass)])
    information = design.T * expected @ design + design.shape[1] * np.eye(design.shape[1])
    # Rounding keeps the order of subjects who are alike from turning on the last digits.
    return np.round(design @ np.linalg.solve(information, (events - expected) @ design), 7)


def _standardised(features: pd.DataFrame, weight: Array) -> Array:
    """Return any features as standardised numbers: labels are indicators, and a missing value the mean."""
    columns = []
    for name, column in features.items():
        if name == "landmark":  # the terms in time have it
            continue
        if is_numeric_dtype(column):
            columns.append(column.to_numpy(np.float64, na_value=np.nan))
        else:
            codes = pd.factorize(column.astype(str), sort=True)[0]
            common = np.argsort(-np.bincount(codes, weight), kind="stable")[:_MOST_LEVELS]
            columns += [1.0 * (codes == code) for code in common]
    standard = []
    for values in columns:
        seen = np.isfinite(values)
        if seen.any() and np.ptp(values[seen]):
            centred = np.where(seen, values - np.average(values[seen], weights=weight[seen]), 0)
            standard.append(centred / np.sqrt(np.average(centred**2, weights=weight)))
    return np.clip(np.reshape(standard, (len(standard), len(weight))).T, -_FURTHEST, _FURTHEST)
