"""Events in intervals, as weighted rows with exact times that any metric can score.

An event in ``(after, exit]`` becomes several rows, one for each cell of a time grid that the interval meets,
which share the subject's weight by the probability of each. The metrics and the censoring weights then apply
unchanged, and rows that end before the landmark are not at risk.

The probabilities come from the working model, given the rank of the risk. They never come from the model
under test, which would confirm its own errors. All times here are in horizons since the landmark.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sksurvjm.hazard import FollowUp, PooledHazards, WorkingFit, WorkingModel, score_groups
from sksurvjm.numerics import Array, Flags, Index


@dataclass(frozen=True, eq=False)
class Imputed:
    """Rows with exact times that stand for a window's rows with intervals.

    Attributes
    ----------
    model, fit : WorkingModel and WorkingFit
    kept : ndarray of bool
        The model's endings that follow the landmark, each of which is a row.
    subject : ndarray of int
        The position in the study of each row of the window.
    background : PooledHazards
    """

    model: WorkingModel
    fit: WorkingFit
    kept: Flags
    subject: Index
    background: PooledHazards

    @cached_property
    def span(self) -> Index:
        """The row of the window that each row stands for."""
        return self.model.endings.subject[self.kept]

    @property
    def time(self) -> Array:
        """When each row ends."""
        return self.model.endings.time[self.kept]

    @property
    def share(self) -> Array:
        """Each row's probability, above 0 so that every risk leaves the same rows possible."""
        return np.maximum(self.fit.share[self.kept], 1e-12)

    def through_the_fit(self, influence: Array) -> tuple[Index, Array, Array]:
        """Return what the rows' influence on a statistic adds to it by way of the working model.

        That is some subjects, each one's added influence, and that of each prior. The last widens an interval
        by what the examinations leave open.
        """
        fit, endings, pooled = self.fit, self.model.endings, self.background
        # A subject's shares sum to 1, so what one ending gains the others lose.
        centred = -fit.share * np.bincount(self.span, influence, len(endings.first))[endings.subject]
        centred[self.kept] += influence
        gradient, n = centred @ self.model.reader @ fit.scores, len(pooled.fit.coef)
        by_score, own = fit.respond(gradient[n:])
        by_time, everyone = pooled.fit.respond(gradient[:n] - by_score @ fit.jacobian[:, :n])
        priors = np.append(by_time, by_score) / np.concatenate(pooled.priors)
        return np.append(self.subject, pooled.subject), np.append(own, everyone), priors


def impute(
    follow_up: FollowUp, subject: Index, risk: Array, background: PooledHazards, cuts: Array
) -> Imputed:
    """Share each row's weight among the times at which it can have ended, given the rank of its risk."""
    model, fit = background.given_scores(follow_up, *score_groups(risk, follow_up.mass), cuts)
    kept = (model.endings.time > 0) | (follow_up.after[model.endings.subject] >= 0)
    return Imputed(model, fit, kept, subject, background)
