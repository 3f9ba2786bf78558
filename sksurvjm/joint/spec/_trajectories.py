"""The terms of the trajectories, and their values, slopes and areas at any time."""

import re
from collections.abc import Iterable, Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sksurvjm.formula import INTERCEPT, Design
from sksurvjm.numerics import Array, legendre_rule

TIME = "time"
_NUMBER, _SIGN, _EXTREME = r"(\d*\.?\d+(?:e[-+]?\d+)?)", r" *(?:-|[<>]=?) *", r"m(?:in|ax)imum\("
_CORNERS = [
    pattern
    for left, right in permutations([rf"\b{TIME}\b", _NUMBER])
    for pattern in (f"{left}{_SIGN}{right}", f"{_EXTREME}{left}, *{right}")
]


class Feature(NamedTuple):
    """A column of the hazard's design: the value, slope or area of one term, `lag` earlier."""

    kind: str
    lag: float
    term: str


CONSTANT = Feature("value", 0.0, INTERCEPT)


class Points(NamedTuple):
    """Times at which to evaluate terms, each for one row of `baseline`."""

    baseline: pd.DataFrame
    subject: NDArray[np.intp]
    time: Array

    def frame(self, columns: Iterable[object]) -> pd.DataFrame:
        data = {name: self.baseline[name].array.take(self.subject) for name in columns if name != TIME}
        return pd.DataFrame({**data, TIME: self.time}, copy=False)


class Trajectories:
    """All the markers' formulas. They learn from the same rows, so a label means one column in all."""

    def __init__(self, formulas: Iterable[str], frame: pd.DataFrame) -> None:
        self.designs = {
            formula: Design.learn(formula, frame, intercept=True) for formula in dict.fromkeys(formulas)
        }
        self._source: dict[str, tuple[str, int]] = {}
        self._timed: set[str] = set()
        for formula, design in self.designs.items():
            for j, (term, columns) in enumerate(zip(design.terms, design.term_columns, strict=True)):
                self._source.setdefault(term, (formula, j))
                if TIME in columns:
                    self._timed.add(term)
        self.columns = list({c: None for d in self.designs.values() for c in d.columns if c != TIME})
        # The most terms in time alone that a formula has: how much a trajectory can bend.
        self.bends = max(
            1, *(design.term_columns.count(frozenset([TIME])) for design in self.designs.values())
        )

    def feature(self, kind: str, lag: float, term: str) -> Feature | None:
        """Return a feature under the one name that all equal ones share, or None if it is always 0."""
        if kind == "slope" and term == TIME:
            return CONSTANT
        if kind == "area" or term in self._timed:
            return Feature(kind, lag, term)
        return Feature(kind, 0.0, term) if kind == "value" else None

    def breaks(self, feature: Feature) -> Array:
        """Return the times at which a feature is not smooth enough to integrate across."""
        times = [0.0, *_corners([feature.term])]
        if feature.kind == "slope":
            # A cubic spline's value hides its knots well enough, but its slope does not.
            times += self.designs[self._source[feature.term][0]].knots(TIME)
        return np.array([time + feature.lag for time in times if time >= 0 and time + feature.lag > 0])

    def values(self, terms: Sequence[str], points: Points) -> Array:
        """Return the terms at the points."""
        out = np.empty((len(points.time), len(terms)))
        matrices: dict[str, Array] = {}
        for j, term in enumerate(terms):
            if term in (INTERCEPT, TIME):
                out[:, j] = points.time if term == TIME else 1.0
                continue
            formula, column = self._source[term]
            if formula not in matrices:
                design = self.designs[formula]
                ids = points.baseline.index[points.subject]
                matrices[formula] = design.matrix(points.frame(design.columns), ids)
            out[:, j] = matrices[formula][:, column]
        return out

    def features(self, features: Sequence[Feature], points: Points, unit: Array) -> Array:
        """Return the features at the points; `unit` is a typical time for each subject."""
        out = np.empty((len(points.time), len(features)))
        for kind, lag in dict.fromkeys(feature[:2] for feature in features):
            chosen = [j for j, feature in enumerate(features) if feature[:2] == (kind, lag)]
            terms, time = [features[j].term for j in chosen], np.maximum(points.time - lag, 0)
            if kind == "value":
                out[:, chosen] = self.values(terms, points._replace(time=time))
                continue
            if kind == "slope":
                # Forward differences never leave the times at which a term such as sqrt(time) is defined.
                scale = np.maximum(unit[points.subject], points.time)
                step = 1e-5 * np.where(scale > 0, scale, 1.0)[:, None]
                times, weights = time[:, None] + step * [0, 1, 2], np.array([-1.5, 2, -0.5]) / step
            else:
                nodes, mass = legendre_rule(2 if set(terms) <= {INTERCEPT, TIME} else 8 + 4 * self.bends)
                edges = np.minimum(time[:, None], [0.0, *_corners(terms), np.inf])
                width = np.diff(edges)
                times = np.hstack([edges[:, [j]] + width[:, [j]] * nodes for j in range(width.shape[1])])
                weights = np.kron(width, mass)
            around = Points(points.baseline, np.repeat(points.subject, times.shape[1]), times.ravel())
            values = self.values(terms, around).reshape(*times.shape, len(terms))
            out[:, chosen] = np.einsum("nk,nkp->np", weights, values)
        return out


def _corners(terms: Sequence[str]) -> list[float]:
    """Return where terms such as ``maximum(time - 2, 0)`` or ``I(time > 2)`` bend or jump."""
    return sorted({float(number) for term in terms for form in _CORNERS for number in re.findall(form, term)})
