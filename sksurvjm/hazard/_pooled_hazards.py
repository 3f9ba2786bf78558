"""The terms of the working model: a smooth function of time, times one of a risk score and of time.

It is fitted in two stages. The hazards of everyone together come from the whole study. The effect of the
score comes only from what follows the landmark, since those who failed before it have no score. Times here
are measured from the landmark, in units of the window that follows it.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from sksurvjm.hazard._working_model import FollowUp, GroupChanges, WorkingFit, WorkingModel
from sksurvjm.numerics import Array, Index

# The cells of the window, and how much wider each cell outside it is than the one before.
_CELLS, _GROWTH = 12, 1.3
# Normal priors keep the hazards finite in a small sample, and near Weibull's where the examinations leave
# them open. These are their standard deviations, for the terms in time and for those in the score.
_TIME_PRIOR = np.array([10, 2, 3, 0.25, 0.25, 0.25, 0.25, 0.25])
_SCORE_PRIOR = np.array([3, 3, 0.5, 0.3, 1, 1, 0.7, 0.7])
# Subjects whose normal scores are this close share a hazard.
_SCORE_STEP = 0.1


@dataclass(frozen=True, eq=False)
class PooledHazards:
    """Each cause's hazard among all the subjects of a study, on both sides of a landmark.

    Attributes
    ----------
    subject : ndarray of int
        The position in the study of each subject of `follow_up`.
    follow_up : FollowUp
    """

    subject: Index
    follow_up: FollowUp

    @cached_property
    def n_causes(self) -> int:
        """The number of hazards."""
        return int(self.follow_up.cause.max(initial=1))

    @property
    def priors(self) -> tuple[Array, Array]:
        """The prior standard deviations of the coefficients in time, and of those in the score."""
        return np.tile(_TIME_PRIOR, self.n_causes), np.tile(_SCORE_PRIOR, self.n_causes)

    @cached_property
    def fit(self) -> WorkingFit:
        """The first stage: the hazards as functions of time alone."""
        edges, everyone = self._edges(np.empty(0)), np.zeros(len(self.subject), dtype=np.intp)
        design, counted = self._by_cause(self._in_time(edges)[None]), np.ones(len(edges) - 1)
        model = WorkingModel(self.follow_up, everyone, edges, design, self._offset, counted, self.priors[0])
        return model.fit(np.empty(0))

    def given_scores(
        self,
        follow_up: FollowUp,
        group: Index,
        scores: Array,
        cuts: Array,
        changes: GroupChanges | None = None,
    ) -> tuple[WorkingModel, WorkingFit]:
        """Fit the second stage to the groups of `score_groups`, on cells that also end at `cuts`."""
        edges = self._edges(cuts)
        middle, z = (edges[:-1] + edges[1:]) / 2, scores[:, None]
        trend = np.clip(middle / self._reach, -1, 1) - 0.5
        in_score = 1.0, z, (z**2 - 1) / 2, (z**3 - 3 * z) / 6
        # A marker tells less as it ages, and not at a steady rate.
        terms = np.stack(np.broadcast_arrays(*in_score, trend, z * trend, trend**2, z * trend**2), -1)
        in_time = np.broadcast_to(self._in_time(edges), (len(scores), len(middle), len(_TIME_PRIOR)))
        design = np.concatenate([self._by_cause(in_time), self._by_cause(terms)], axis=3)
        counted = ((middle > 0) & (middle < self._reach)).astype(np.float64)
        model = WorkingModel(follow_up, group, edges, design, self._offset, counted, self.priors[1], changes)
        return model, model.fit(self.fit.coef)

    @cached_property
    def _reach(self) -> float:
        """The time by which most of the intervals that cross the end of the window have ended."""
        _, after, exit, _, mass = self.follow_up
        crossing = (after < 1) & (exit > 1)
        if not crossing.any():
            return 1.0
        return float(np.quantile(exit[crossing], 0.9 - 1e-11, weights=mass[crossing], method="inverted_cdf"))

    @cached_property
    def _offset(self) -> Array:
        """The log of each cause's crude rate."""
        entry, after, exit, cause, mass = self.follow_up
        events = np.bincount(cause, mass, self.n_causes + 1)[1:]
        return np.log((events + 0.5) / (mass @ ((after + exit) / 2 - entry) + 0.5))

    def _edges(self, cuts: Array) -> Array:
        """Return a grid over all the follow-up that is finest in the window, and has the `cuts`."""
        first, last = min(self.follow_up.entry.min(), 0), max(self.follow_up.exit.max(), 1)
        outward = np.cumsum(_GROWTH ** np.arange(120)) / _CELLS
        inner = np.concatenate([-outward, np.arange(_CELLS + 1) / _CELLS, cuts, 1 + outward]).round(9)
        return np.unique(np.append(inner[(inner > first + 1e-6) & (inner < last - 1e-6)], [first, last]))

    def _in_time(self, edges: Array) -> Array:
        """Return each cell's terms in time: those of Weibull and Gompertz, and bumps around the window."""
        time, first = (edges[:-1] + edges[1:]) / 2, edges[0]
        centres, spacing = np.linspace(max(first, 1 - 2 * self._reach), self._reach, 5, retstep=True)
        bumps = np.exp(-0.5 * ((time[:, None] - centres) / spacing) ** 2)
        weibull = np.log((time - first) / (0.5 - first))
        return np.column_stack([np.ones(len(time)), weibull, (time - 0.5) / (edges[-1] - first), bumps])

    def _by_cause(self, design: Array) -> Array:
        """Give each cause its own coefficients for a design of shape (groups, cells, terms)."""
        blocks = np.einsum("kl,gjp->gjklp", np.eye(self.n_causes), design)
        return blocks.reshape(*design.shape[:2], self.n_causes, -1)


def score_groups(risk: Array, mass: Array) -> tuple[Index, Array]:
    """Group risks by their rank; return each one's group, and each group's normal score."""
    rank = np.unique(risk, return_inverse=True)[1]
    level = np.bincount(rank, mass)
    score = np.clip(ndtri((np.cumsum(level) - level / 2) / level.sum()), -2.5, 2.5)
    steps, group = np.unique(np.round(score / _SCORE_STEP), return_inverse=True)
    return group[rank], steps * _SCORE_STEP
