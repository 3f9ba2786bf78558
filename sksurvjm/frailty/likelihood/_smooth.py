"""The likelihood with a smooth baseline in each stratum.

Its steps are the nodes of a quadrature rule, which is cut at the ends of every spell. Their logs are linear
in the baseline's coefficients, so the sweeps of a step baseline serve here too.
"""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy

import numpy as np

from sksurvjm.frailty.laws import Law
from sksurvjm.frailty.likelihood._sample import LikelihoodData
from sksurvjm.frailty.likelihood._state import LikelihoodPoint, RelativeHazards
from sksurvjm.frailty.likelihood._sweeps import Sweeps
from sksurvjm.hazard import Baseline, SmoothCurve
from sksurvjm.numerics import Array, Index, legendre_rule

# Three Gauss nodes keep ten digits on a panel across which the log hazard changes by a quarter.
_N_NODES, _PANELS_PER_PIECE, _LOG_WIDTH = 3, 32, 0.08
# Towards a singularity at 0 the panels widen, as the hazard left in them falls: their ends, in log time.
_DEPTHS = 0.8 * (1.1 ** np.arange(1, 70) - 1)
# Changing effects are held constant over this first share of the earliest panel.
_INSTANT = 1e-12


class SmoothLikelihood:
    """The full log-likelihood of the coefficients, the law's parameters and the baselines' coefficients."""

    state: LikelihoodPoint

    def __init__(self, sample: LikelihoodData, law: Law, curve: SmoothCurve) -> None:
        self.sample, self.law, self.curve = sample, law, curve
        low, high = np.zeros((2, len(sample.start)), dtype=np.intp)
        self._spans, self._designs, clocks, widths, size = [], [], [], [], 0
        for number, baseline in enumerate(curve.baselines):
            inside = np.flatnonzero(sample.stratum == number)
            ends = np.maximum(np.append(sample.start[inside], sample.stop[inside]), baseline.origin)
            edges, nodes, width, earliest = _quadrature(baseline, ends, sample)
            passed = _N_NODES * np.searchsorted(edges, ends)
            low[inside], high[inside] = np.where(passed > 0, size + passed, 0).reshape(2, -1)
            self._spans.append(slice(size, size := size + len(nodes)))
            self._designs.append(baseline.design(nodes))
            clocks.append(np.maximum(nodes, earliest))
            widths.append(width)
        previous = np.arange(size)
        previous[[span.start for span in self._spans if span.start < size]] = 0
        layout = previous, np.zeros(size, dtype=np.intp), np.ones(size)
        self._sweeps, self._width = Sweeps(np.concatenate(clocks), low, high, layout), np.concatenate(widths)
        self._event_design = curve.design(sample.stratum[sample.failed], sample.stop[sample.failed])

    def with_data(self, sample: LikelihoodData, law: Law) -> SmoothLikelihood:
        """Return the likelihood of the same spells with other covariates, or under another law."""
        other = copy(self)
        other.sample, other.law = sample, law
        return other

    def _directions(self) -> Iterator[Array]:
        """Yield the derivatives of the log steps in each stratum's coefficients."""
        for span, design in zip(self._spans, self._designs, strict=True):
            rest = len(self._width) - span.stop
            yield np.pad(design, ((span.start, rest), (0, 0))) if span.start or rest else design

    def evaluate(self, x: Array, accuracy: float = 0.0) -> tuple[float, Array, Array]:
        """Return the value, the gradient and the information, which are exact whatever the `accuracy`."""
        sample, p = self.sample, self.sample.X.shape[1]
        m = p + self.law.n_parameters
        coef, strata = x[m:], list(zip(self.curve.parts, self._spans, self._designs, strict=True))
        size = self._width * np.exp(np.concatenate([design @ coef[part] for part, _, design in strata]))
        risk = RelativeHazards.at(sample, self._sweeps, x[:p])
        state = self.state = LikelihoodPoint(risk, size, self.law, x[p:m])
        observed = sample.count @ self._event_design
        value = state.value + float(sample.event_covariates @ x[:p] + observed @ coef) + sample.event_offset
        shapes = (
            own.shape(coef[part]) for own, part in zip(self.curve.baselines, self.curve.parts, strict=True)
        )
        if not (np.isfinite(value) and min(shapes) > 0):
            return np.nan, x, np.eye(len(x))

        gradient, own, mixed = state.derivatives()
        by_step, expected = risk.covariates_by_step(size, state.pull), size * risk.total(state.pull)
        link, block = np.zeros((len(coef), m)), np.zeros((len(coef), len(coef)))
        for part, span, design in strata:
            link[part, :p] = design.T @ by_step[span]
            block[part, part] = (design.T * expected[span]) @ design
            observed[part] -= expected[span] @ design
        if not self.law.is_none:
            change = np.hstack([risk.to_cells(size, moves, risk.values) for moves in self._directions()])
            link -= change.T @ mixed
            block -= change.T @ state.terms.bend(change)
        return value, np.append(gradient, observed), np.block([[own, link.T], [link, block]])

    def by_cluster(self, x: Array) -> Array:
        """Return each cluster's log-likelihood, given that it reached entry."""
        sample, p = self.sample, self.sample.X.shape[1]
        self.evaluate(x)
        log_hazard = sample.at_events @ x[:p] + self._event_design @ x[p + self.law.n_parameters :]
        if sample.offset is not None:
            log_hazard += sample.offset[sample.failed]
        events = sample.by_cluster(np.zeros((len(sample.cells.events), 1)), log_hazard[:, None])[:, 0]
        terms = self.state.terms
        return events + (sample.weight * (terms.value - terms.restriction)).reshape(
            -1, sample.n_clusters
        ).sum(axis=0)

    def cluster_scores(self) -> Array:
        """Return each cluster's part of the gradient, at the point last evaluated."""
        pairs = zip(self._directions(), self.curve.parts, strict=True)
        own = [self.state.baseline_scores(moves, self._event_design[:, part]) for moves, part in pairs]
        return np.hstack([self.state.cluster_scores(), *own])

    def cluster_information(self, clusters: Index) -> Array:
        """Return clusters' parts of the information, without frailty."""
        unmoved = np.zeros((len(self._width), self.sample.X.shape[1]))
        return self.state.cluster_information(np.hstack([unmoved, *self._directions()]), clusters)


def _quadrature(baseline: Baseline, ends: Array, sample: LikelihoodData) -> tuple[Array, Array, Array, float]:
    """Return the edges of the panels, their nodes and weights, and the earliest time to read effects at."""
    if not len(ends) or not np.ptp(ends):
        return ends[:1], np.zeros(0), np.zeros(0), 0.0
    first, last = ends.min(), ends.max()
    pieces = np.unique(np.clip([first, *baseline.breaks, *sample.corners, last], first, last))
    edges = np.unique(np.append(ends, np.linspace(pieces[:-1], pieces[1:], _PANELS_PER_PIECE + 1)))
    nodes, weights = legendre_rule(_N_NODES)
    if not (baseline.singular or sample.timing is not None):
        width = np.diff(edges)[:, None]
        return edges, (edges[:-1, None] + width * nodes).ravel(), (width * weights).ravel(), 0.0
    # A power of time is smooth in log time.
    least = edges[edges > 0][0]
    ladder = least * np.exp(np.arange(0, np.log(last / least), _LOG_WIDTH))
    edges = np.unique(
        np.concatenate([edges[edges > 0], ladder, least * np.exp(-_DEPTHS[: 0 if first else None])])
    )
    width = np.log1p(np.diff(edges) / edges[:-1])[:, None]
    times = edges[:-1, None] * np.exp(width * nodes)
    return edges, times.ravel(), (times * width * weights).ravel(), least * _INSTANT
