"""The area under each subject's curves, from their landmark to a horizon.

A step curve's area is a sum over all its jumps, of which a large study has about as many as subjects. But one
model's curves are nearly combinations of a few, so a few times determine them. Those are found from some
subjects' whole curves, and used for each other subject whose curves they reproduce at further times.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import qr, solve_triangular
from sklearn.base import BaseEstimator

from sksurvjm.base import Landmark, Path, WhichFrailty, read_subjects
from sksurvjm.cohort import Cohort
from sksurvjm.numerics import Array, Flags, Index
from sksurvjm.prediction._batches import queries, queries_by_jumps, undefined_warnings
from sksurvjm.prediction._features import take_subjects
from sksurvjm.prediction._predict import window_ends
from sksurvjm.prediction._query import Query

# Shares of the horizon. They close in on the landmark, where a curve may be steep or have no finite slope.
_EDGES = np.concatenate([[0], np.geomspace(2.0**-24, 2.0**-4, 21)[:-1], np.linspace(2.0**-4, 1, 31)])
# About this many times are read on a curve, or one between each two of its jumps if that is more.
POINTS, _MOST_NODES = 1000, 4
# So many subjects' whole curves are read in a round, and so many further times check each of the others.
_PROBES, _CHECKS = 24, 24
# With fewer subjects or times than this, the whole sum is as quick.
_FEW_SUBJECTS, _FEW_TIMES = 10 * _PROBES, 2 * POINTS
_TOLERANCE, _LOOSEST = 1e-10, 1e-6

# A query's curves at each subject's times, of shape (subjects, curves, times).
Curves = Callable[[Query, Array], Array]


def areas_under(
    curves: Curves,
    model: BaseEstimator,
    X: Cohort,
    landmark: Landmark,
    horizon: float,
    path: Path | None,
    frailty: WhichFrailty,
    plug_in: bool,
) -> tuple[pd.Index, Array]:
    """Return the subjects, and the area under each of their curves."""
    frame, _, start = read_subjects(X, landmark)
    left, done, areas = np.arange(len(frame)), list[Index](), list[Array]()

    def asked(subjects: Index, cost: int) -> Iterator[Query]:
        return queries(
            model, X, subjects, start[subjects], np.full(len(subjects), cost), None, frailty, plug_in
        )

    with undefined_warnings(limit=1):
        rule = None
        while len(left) > _FEW_SUBJECTS and path is None and not np.ptp(start):
            probes = next(asked(left[np.linspace(0, len(left) - 1, _PROBES).astype(np.intp)], 0))
            if (rule := _FewTimes.learn(curves, probes, horizon, rule)) is None:
                break
            found = [rule.areas(curves, query) for query in asked(left, len(rule.read))]
            values, served = map(np.concatenate, zip(*found, strict=True))
            done, areas, left = [*done, left[served]], [*areas, values[served]], left[~served]
            if served.sum() < _PROBES:
                break
        if len(left):
            rest, since = (take_subjects(X, left), start[left]) if done else (X, landmark)
            for query in queries_by_jumps(model, rest, since, POINTS, path, frailty, plug_in):
                times, widths = quadrature(query, horizon)
                areas.append(np.sum(curves(query, times) * widths[:, None], axis=2))
    return frame.index, np.concatenate(areas)[np.argsort(np.concatenate([*done, left]))]


class _FewTimes(NamedTuple):
    """A rule that gives the area over some `times` from a curve's values at a few.

    Those at the first of `read` give, by `to_checks`, those at the others, and by `weights` the area. The
    rule was learned from the `known` curves.
    """

    times: Array
    known: Array
    read: Index
    to_checks: Array
    weights: Array
    tolerance: float

    @classmethod
    def learn(cls, curves: Curves, probes: Query, horizon: float, last: _FewTimes | None) -> _FewTimes | None:
        """Return the rule for the probes who have the first one's times, if it can save any work."""
        times, widths = quadrature(probes, horizon)
        if times.shape[1] < _FEW_TIMES:
            return None
        alike = (times == times[0]).all(axis=1)
        known = (whole := curves(probes, times)[alike]).reshape(-1, times.shape[1])
        if not np.isfinite(known).all():
            return None
        if last is not None and np.array_equal(last.times, times[0]):
            known = np.vstack([last.known, known])
        triangle, order = qr(known, mode="r", pivoting=True)
        rank = np.count_nonzero(np.abs(np.diag(triangle)) > _TOLERANCE / 1000)
        blend = solve_triangular(triangle[:rank, :rank], triangle[:rank])[:, np.argsort(order)]
        checks = np.linspace(0, times.shape[1] - 1, _CHECKS).astype(np.intp)
        read = np.append(order[:rank], checks)
        # A product integral depends a little on the times asked for, and no rule can be more exact than it.
        tolerance = max(
            _TOLERANCE, 10 * np.abs(curves(probes, times[0, read])[alike] - whole[..., read]).max()
        )
        return cls(times[0], known, read, blend[:, checks], blend @ widths[0], min(tolerance, _LOOSEST))

    def areas(self, curves: Curves, query: Query) -> tuple[Array, Flags]:
        """Return some subjects' areas, and for whom the rule holds."""
        values, checks = np.split(curves(query, self.times[self.read]), [len(self.weights)], axis=2)
        errors = np.abs(values @ self.to_checks - checks).max(axis=(1, 2))
        return values @ self.weights, errors < self.tolerance


def quadrature(query: Query, horizon: float) -> tuple[Array, Array]:
    """Return each subject's times in the window, and the weights under which a curve sums to its area."""
    start, end, jumps = query.landmark[:, None], window_ends(query, horizon), query.jump_times()
    jumps = jumps[:, ((jumps > start) & (jumps < end)).any(axis=0)]
    edges = np.sort(np.hstack([horizon * _EDGES[None].repeat(len(start), 0), jumps - start]), axis=1)
    edges = np.clip(edges, 0, horizon)
    # The rule is exact between jumps with any number of nodes; only a smooth curve needs several.
    nodes, weights = np.polynomial.legendre.leggauss(np.clip(POINTS // edges.shape[1], 1, _MOST_NODES))
    width = np.diff(edges, axis=1)[..., None]
    times = start + (edges[:, :-1, None] + width * (nodes + 1) / 2).reshape(len(start), -1)
    # The end itself has no weight, but says whether the curve gets that far.
    return np.hstack([times, end]), np.pad((width * weights / 2).reshape(len(start), -1), ((0, 0), (0, 1)))
