"""Where in its interval each event fell, by a working model of the hazard given the rank of the risk.

An event in ``(after, exit]`` becomes several rows, one for each cell of a time grid that the interval meets,
which share the subject's weight by the probability of each. The rows then have exact times, so the metrics
and the censoring weights apply unchanged; those before the landmark are not at risk.

The working hazard of each cause is a smooth function of time, fitted to the whole study, times a smooth
function of the risk's rank and of time, fitted to what follows the landmark. It is never the model under
test, which would confirm its own errors. All times here are in horizons since the landmark.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from sksurvjm.metrics._working_model import Fit, Paths, Spans, WorkingModel
from sksurvjm.numerics import Array, Flags, Index

# The cells of the window, and how much wider each cell outside it is than the one before.
_CELLS, _GROWTH = 12, 1.3
# Normal priors keep the hazards finite in a small sample, and near Weibull's where the examinations leave
# them open. These are their standard deviations, for the columns of the two designs.
_TIME_PRIOR = np.array([10, 2, 3, 0.25, 0.25, 0.25, 0.25, 0.25])
_RISK_PRIOR = np.array([3, 3, 0.5, 0.3, 1, 1, 0.7, 0.7])
# Subjects whose ranks have normal scores this close share a hazard.
_SCORE_STEP = 0.1


@dataclass(frozen=True, eq=False)
class Background:
    """The whole study around one landmark, which gives the hazards their shape on both sides of it."""

    subject: Index
    spans: Spans

    @cached_property
    def n_causes(self) -> int:
        """The number of hazards."""
        return int(self.spans.cause.max(initial=1))

    @cached_property
    def reach(self) -> float:
        """The time by which most of the intervals that cross the horizon have ended."""
        spans = self.spans
        crossing = (spans.after < 1) & (spans.exit > 1)
        if not crossing.any():
            return 1.0
        return float(
            np.quantile(
                spans.exit[crossing], 0.9 - 1e-11, weights=spans.mass[crossing], method="inverted_cdf"
            )
        )

    def edges(self, cuts: Array) -> Array:
        """Return a grid over all the follow-up that is finest in the window, and has the `cuts`."""
        first, last = min(self.spans.entry.min(), 0), max(self.spans.exit.max(), 1)
        outward = np.cumsum(_GROWTH ** np.arange(120)) / _CELLS
        inner = np.concatenate([-outward, np.arange(_CELLS + 1) / _CELLS, cuts, 1 + outward]).round(9)
        return np.unique(np.append(inner[(inner > first + 1e-6) & (inner < last - 1e-6)], [first, last]))

    def design(self, edges: Array) -> Array:
        """Return each cell's terms in time: those of Weibull and Gompertz, and bumps around the window."""
        time, first = (edges[:-1] + edges[1:]) / 2, edges[0]
        centres, spacing = np.linspace(max(first, 1 - 2 * self.reach), self.reach, 5, retstep=True)
        bumps = np.exp(-0.5 * ((time[:, None] - centres) / spacing) ** 2)
        weibull = np.log((time - first) / (0.5 - first))
        return np.column_stack([np.ones(len(time)), weibull, (time - 0.5) / (edges[-1] - first), bumps])

    @cached_property
    def offset(self) -> Array:
        """The log of each cause's crude rate."""
        spans = self.spans
        events = np.bincount(spans.cause, spans.mass, self.n_causes + 1)[1:]
        return np.log((events + 0.5) / (spans.mass @ ((spans.after + spans.exit) / 2 - spans.entry) + 0.5))

    @cached_property
    def fit(self) -> Fit:
        """The hazards of everyone together."""
        edges, everyone = self.edges(np.empty(0)), np.zeros(len(self.subject), dtype=np.intp)
        design = _by_cause(self.design(edges)[None], self.n_causes)
        counted, prior = np.ones(len(edges) - 1), np.tile(_TIME_PRIOR, self.n_causes)
        return WorkingModel(self.spans, everyone, edges, design, self.offset, counted, prior).fit(np.empty(0))


def _by_cause(design: Array, n_causes: int) -> Array:
    """Give each cause its own coefficients for a design of shape (groups, cells, terms)."""
    return np.einsum("kl,gjp->gjklp", np.eye(n_causes), design).reshape(*design.shape[:2], n_causes, -1)


@dataclass(frozen=True, eq=False)
class Imputed:
    """Rows with exact times that stand for the spans: the paths that follow the landmark are `kept`."""

    paths: Paths
    kept: Flags
    fit: Fit
    subject: Index  # of each span
    background: Background

    @cached_property
    def span(self) -> Index:
        """The span that each row stands for."""
        return self.paths.span[self.kept]

    @property
    def time(self) -> Array:
        """When each row ends."""
        return self.paths.time[self.kept]

    @property
    def share(self) -> Array:
        """Each row's probability, above 0 so that every risk leaves the same rows possible."""
        return np.maximum(self.fit.share[self.kept], 1e-12)

    def through_the_fit(self, influence: Array) -> tuple[Index, Array, Array]:
        """Return what the rows' influence on a statistic adds to it by way of the working model.

        That is some subjects, each one's added influence, and that of each prior. The last widens an interval
        by what the examinations leave open.
        """
        fit, paths, n_causes = self.fit, self.paths, self.background.n_causes
        # A span's shares sum to 1, so what one path gains the others lose.
        centred = -fit.share * np.bincount(self.span, influence, len(paths.first))[paths.span]
        centred[self.kept] += influence
        gradient, n = centred @ paths.reader @ fit.scores, len(self.background.fit.coef)
        by_risk, own = fit.respond(gradient[n:])
        by_time, everyone = self.background.fit.respond(gradient[:n] - by_risk @ fit.jacobian[:, :n])
        priors = np.append(by_time / np.tile(_TIME_PRIOR, n_causes), by_risk / np.tile(_RISK_PRIOR, n_causes))
        return np.append(self.subject, self.background.subject), np.append(own, everyone), priors


def impute(spans: Spans, subject: Index, risk: Array, background: Background, cuts: Array) -> Imputed:
    """Share each span's weight among the times at which it can have ended, given the rank of its risk."""
    edges, n_causes, reach = background.edges(cuts), background.n_causes, background.reach
    rank = np.unique(risk, return_inverse=True)[1]
    level = np.bincount(rank, spans.mass)
    score = np.clip(ndtri((np.cumsum(level) - level / 2) / level.sum()), -2.5, 2.5)
    steps, group = np.unique(np.round(score / _SCORE_STEP), return_inverse=True)

    middle, z = (edges[:-1] + edges[1:]) / 2, steps[:, None] * _SCORE_STEP
    trend = np.clip(middle / reach, -1, 1) - 0.5
    in_rank = 1.0, z, (z**2 - 1) / 2, (z**3 - 3 * z) / 6
    # A marker tells less as it ages, and not at a steady rate.
    terms = np.broadcast_arrays(*in_rank, trend, z * trend, trend**2, z * trend**2)
    in_time = np.broadcast_to(background.design(edges), (len(steps), len(middle), len(_TIME_PRIOR)))
    design = np.concatenate([_by_cause(part, n_causes) for part in (in_time, np.stack(terms, -1))], axis=3)

    # Those whose event was found by the landmark have no risk, so only what follows it can be counted.
    counted = ((middle > 0) & (middle < reach)).astype(np.float64)
    prior = np.tile(_RISK_PRIOR, n_causes)
    model = WorkingModel(spans, group[rank], edges, design, background.offset, counted, prior)
    kept = (model.paths.time > 0) | (spans.after[model.paths.span] >= 0)
    return Imputed(model.paths, kept, model.fit(background.fit.coef), subject, background)
