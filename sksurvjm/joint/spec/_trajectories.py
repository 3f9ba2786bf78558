"""The terms of the trajectories, and their values, slopes and areas at any time."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from sksurvjm.cohort import just_before, position_after, upper_edge
from sksurvjm.formula import INTERCEPT, TIME, Design
from sksurvjm.joint.spec._subjects import TrajectoryCovariates
from sksurvjm.numerics import Array, Index, legendre_rule

# The term `time` of a default trajectory whose model has an origin after 0. No formula gives this label.
ELAPSED = "time since the origin"
_STRAIGHT = (INTERCEPT, TIME, ELAPSED)


class Feature(NamedTuple):
    """A function of time that a hazard sees: the value, slope or area of one term, `lag` earlier."""

    kind: str
    lag: float
    term: str


CONSTANT = Feature("value", 0.0, INTERCEPT)


class SubjectTimes(NamedTuple):
    """Times at which to evaluate terms, each for one subject of `covariates`."""

    covariates: TrajectoryCovariates
    subject: Index
    time: Array


class Trajectories:
    """All the markers' formulas. They learned from the same rows, so a label means one column in all."""

    def __init__(self, designs: Iterable[Design], origin: float) -> None:
        self.designs, self.origin = list(dict.fromkeys(designs)), origin
        self._source: dict[str, tuple[Design, int]] = {}
        for design in self.designs:
            for j, term in enumerate(design.terms):
                self._source.setdefault(term, (design, j))
        # The most terms in time alone that a formula has: how much a trajectory can bend.
        self.bends = max(1, *(design.term_columns.count(frozenset([TIME])) for design in self.designs))

    def feature(self, kind: str, lag: float, term: str) -> Feature | None:
        """Return a feature under the one name that all equal ones share, or None if it is always 0."""
        if term == INTERCEPT and kind != "area":
            return CONSTANT if kind == "value" else None
        if kind == "slope" and term in _STRAIGHT:
            return CONSTANT
        if kind == "slope" and TIME not in self._source[term][0].term_columns[self._source[term][1]]:
            return None
        return Feature(kind, lag, term)

    def breaks(self, feature: Feature) -> Array:
        """Return the times at which a feature is not smooth enough to integrate across."""
        times = self._corners([feature.term])
        if feature.kind == "slope":
            # A cubic spline's value hides its knots well enough, but its slope does not.
            times += self._source[feature.term][0].knots(TIME, [feature.term])
        later = [time for time in times if time > self.origin] + [self.origin] * (feature.lag > 0)
        return np.array(later) + feature.lag

    def values(self, terms: Sequence[str], points: SubjectTimes, known: Array | None = None) -> Array:
        """Return the terms at the points.

        A step covariate has the last value recorded up to `known`: by default, up to the point itself.
        """
        out = np.empty((len(points.time), len(terms)))
        matrices: dict[Design, Array] = {}
        for j, term in enumerate(terms):
            if term in _STRAIGHT:
                out[:, j] = 1.0 if term == INTERCEPT else points.time - self.origin * (term == ELAPSED)
                continue
            design, column = self._source[term]
            if design not in matrices:
                known = upper_edge(points.time) if known is None else known
                frame = points.covariates.frame(design.columns, points.subject, points.time, known)
                matrices[design] = design.matrix(frame, points.covariates.ids[points.subject])
            out[:, j] = matrices[design][:, column]
        return out

    def features(
        self, features: Sequence[Feature], points: SubjectTimes, end: Array, after: bool = False
    ) -> Array:
        """Return the features as the hazard sees them at the points or, if `after`, just after them.

        `end` is a typical time for each subject.
        """
        out = np.empty((len(points.time), len(features)))
        for kind, lag in dict.fromkeys(feature[:2] for feature in features):
            chosen = [j for j, feature in enumerate(features) if feature[:2] == (kind, lag)]
            terms = [features[j].term for j in chosen]
            seen = points._replace(time=np.maximum(points.time - lag, self.origin)) if lag else points
            known = seen.time
            if points.covariates.steps:
                # A value never acts on an event at the time when it is recorded.
                known = upper_edge(points.time) if after else just_before(points.time)
                known = np.maximum(known - lag, upper_edge(self.origin))
            if kind == "value":
                out[:, chosen] = self.values(terms, seen, known)
            elif kind == "slope":
                scale = np.maximum(end[points.subject], points.time) - self.origin
                out[:, chosen] = self._slopes(terms, seen, np.where(scale > 0, scale, 1.0), known, after)
            else:
                out[:, chosen] = self._areas(terms, seen)
        return out

    def _slopes(
        self, terms: Sequence[str], points: SubjectTimes, scale: Array, known: Array, after: bool
    ) -> Array:
        """Differentiate by differences on one side of each point, so that none spans a jump or a corner.

        They go forwards, where a term such as sqrt(time) is defined, unless a corner is just ahead. At the
        corner itself the slope is the one before it or, if `after`, the one after it.
        """
        time, step = points.time, 1e-5 * scale
        corners = np.array([*(corner for corner in self._corners(terms) if corner > self.origin), np.inf])
        ahead = corners[np.searchsorted(corners, upper_edge(time) if after else just_before(time))]
        step = (time + np.where(ahead < time + 4 * step, -step, step) - time)[:, None]
        return self._sum(terms, points, time[:, None] + step * [1, 2, 3], [-2.5, 4, -1.5] / step, known)

    def _areas(self, terms: Sequence[str], points: SubjectTimes) -> Array:
        """Integrate from 0, piece by piece between the changes of the step covariates."""
        if not points.covariates.steps:
            return self._integrate(terms, points, np.zeros(len(points.time)))
        everyone = np.arange(len(points.covariates.ids))
        subject, time = points.covariates.changes()
        subject, time = subject[time > 0], time[time > 0]
        first = np.searchsorted(subject, everyone)
        subject, start = np.insert(subject, first, everyone), np.insert(time, first, 0.0)
        ended = np.flatnonzero(start > 0)
        whole = np.zeros((len(start), len(terms)))
        before = SubjectTimes(points.covariates, subject[ended], start[ended])
        whole[ended] = self._integrate(terms, before, start[ended - 1])
        # Restarted for each subject: differences of one long sum would depend on the rest of the batch.
        reached = pd.DataFrame(whole).groupby(subject).cumsum().to_numpy()
        piece = position_after(subject, start, points.subject, points.time) - 1
        return reached[piece] + self._integrate(terms, points, start[piece])

    def _integrate(self, terms: Sequence[str], points: SubjectTimes, start: Array) -> Array:
        """Integrate from `start` to each point, with the step covariates as they are at `start`."""
        nodes, mass = legendre_rule(2 if set(terms) <= set(_STRAIGHT) else 8 + 4 * self.bends)
        corners = [0.0, *(time for time in self._corners(terms) if time > 0), np.inf]
        edges = np.clip(corners, start[:, None], points.time[:, None])
        width = np.diff(edges)
        times = np.hstack([edges[:, [j]] + width[:, [j]] * nodes for j in range(width.shape[1])])
        return self._sum(
            terms, points, times, np.kron(width, mass).astype(np.float64, copy=False), upper_edge(start)
        )

    def _sum(
        self, terms: Sequence[str], points: SubjectTimes, times: Array, weights: Array, known: Array
    ) -> Array:
        """Return, for each point, the weighted sum of the terms at some times of its own."""
        around = SubjectTimes(points.covariates, np.repeat(points.subject, times.shape[1]), times.ravel())
        values = self.values(terms, around, np.repeat(known, times.shape[1]))
        return np.einsum("nk,nkp->np", weights, values.reshape(*times.shape, len(terms)))

    def _corners(self, terms: Sequence[str]) -> list[float]:
        """Return where terms such as ``maximum(time - 2, 0)`` or ``I(time > 2)`` bend or jump."""
        bent = [term for term in terms if term not in _STRAIGHT]
        return sorted({time for term in bent for time in self._source[term][0].corners(TIME, [term])})
