"""The subjects at risk at a landmark, and what became of them within the horizon."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from sksurvjm.cohort import tied
from sksurvjm.hazard import FollowUp, PooledHazards
from sksurvjm.metrics._censoring import CensoringModel, CensoringWeights, censoring_weights
from sksurvjm.metrics._estimate import Counts
from sksurvjm.metrics._intervals import Imputed, impute
from sksurvjm.metrics._sampling_units import SamplingUnits
from sksurvjm.numerics import Array, Flags, Index

# How a row's follow-up ends, beside 0 for censoring.
CASE, COMPETING = 1, 2
# A subject decides a score if censoring makes them stand for this many, and for this share of their kind.
_MANY, _DECISIVE = 20, 0.1


@dataclass(frozen=True, eq=False)
class Window:
    """The prediction window after one landmark: who was at risk, and what became of them by the horizon.

    There is a row for each subject at risk or, in a repeated cross-validation, for each time that they were
    held out. Every metric is a statistic of these rows, their censoring weights and one risk for each.

    Where events are known only to lie in intervals, the rows are those who may be at risk. They are neither
    cases nor controls until `given` has shared each event among the times that it can have had.

    Attributes
    ----------
    subject : ndarray of int
        The row's position in ``y``.
    landmark, exit, event : ndarray
        The row's landmark and the end of its follow-up, on the study clock, and 0, `CASE` or `COMPETING`.
    sample_weight : ndarray
        The user's weight, above 0. The property `weight` also allows for censoring.
    horizon : float
    counted : bool
        Whether the weights are numbers of subjects.
    units : SamplingUnits, optional
        By default every row is a unit.
    censoring : CensoringModel, optional
        The user's, fitted to everyone at risk.
    fold : ndarray of int, optional
        The fit that predicted the row.
    after, background : optional
        For intervals: the last time seen event-free, and the whole study's hazards.
    source, imputed : optional
        For rows that `given` made: the window that they stand for, and how.
    """

    subject: Index
    landmark: Array
    exit: Array
    event: Index
    sample_weight: Array
    horizon: float
    counted: bool = False
    units: SamplingUnits | None = None
    censoring: CensoringModel | None = None
    fold: Index | None = None
    after: Array | None = None
    background: PooledHazards | None = None
    source: Window | None = None
    imputed: Imputed | None = None

    def take(self, rows: Index) -> Window:
        """Return the window of some rows, whose Kaplan-Meier weights are their own."""
        names = ("subject", "landmark", "exit", "event", "sample_weight", "fold", "after")
        parts = {name: getattr(self, name) for name in names}
        return replace(self, **{k: part.take(rows) for k, part in parts.items() if part is not None})

    def given(self, risk: Array, horizons: Array | None = None) -> tuple[Window, Array]:
        """Return a window whose times are exact, and the risks of its rows; this one, if they already are.

        `risk` may have a column for each of `horizons`, of which the last places the events.
        """
        if self.background is None or self.after is None or not len(self.subject):
            return self, risk
        after, exit = (self.since_landmark(time) for time in (self.after, self.exit))
        follow_up = FollowUp(np.zeros(len(exit)), after, exit, self.event, self.sample_weight)
        cuts = np.empty(0) if horizons is None else horizons / self.horizon
        imputed = impute(follow_up, self.subject, risk.reshape(len(exit), -1)[:, -1], self.background, cuts)
        rows = self.take(imputed.span)
        placed = np.where(
            (after < exit)[imputed.span], rows.landmark + imputed.time * self.horizon, rows.exit
        )
        exact = replace(
            rows, exit=placed, sample_weight=rows.sample_weight * imputed.share, after=None, background=None
        )
        return replace(exact, source=self, imputed=imputed), risk[imputed.span]

    def since_landmark(self, time: Array) -> Array:
        """Return the rows' times in horizons since their landmark, exactly 0 or 1 but for rounding."""
        elapsed = np.where(tied(time, self.landmark), 0.0, (time - self.landmark) / self.horizon)
        return np.where(tied(time, self.landmark + self.horizon), 1.0, elapsed)

    @property
    def known(self) -> Window:
        """What the outcome alone says: this window, with any events placed as if all had one risk."""
        if self.source is not None:
            return self.source.known
        return self if self.background is None else self._placed_alike

    @cached_property
    def _placed_alike(self) -> Window:
        return self.given(np.zeros(len(self.subject)))[0]

    @cached_property
    def weights(self) -> CensoringWeights:
        """The rows' status at the horizon and their censoring weights."""
        assert self.background is None or not len(self.subject), "the events have not been placed"
        own = censoring_weights(self.exit, self.event, self.landmark, self.horizon, self.sample_weight)
        if self.censoring is None or not own.covered or not len(self.subject):
            return own
        return self.censoring.weights(self.subject, self.exit - self.landmark, self.horizon, own)

    @property
    def weight(self) -> Array:
        """The inverse-probability-of-censoring weights: how many subjects each row stands for."""
        return self.weights.weight

    @cached_property
    def case(self) -> Flags:
        """Where the event of interest was seen within the horizon."""
        return self.weights.status == CASE

    @cached_property
    def control(self) -> Flags:
        """Where the event of interest is known not to have happened, as after a competing event."""
        return ~self.case & (self.weight != 0)

    @cached_property
    def time(self) -> Array:
        """The exits on a clock that aligns the landmarks."""
        return self.exit + (self.landmark.max() - self.landmark)

    @cached_property
    def fold_members(self) -> list[Index]:
        """The rows of each fold."""
        return list(pd.Series(self.fold).groupby(self.fold).indices.values())

    def count(self, rows: Flags) -> int:
        """Count the subjects among some rows, each once however many folds tested them."""
        if self.fold is None and self.imputed is None:
            return int(self.sample_weight @ rows if self.counted else rows.sum())
        return round(self._by_subject(rows).sum())

    def _by_subject(self, rows: Flags) -> Array:
        """Return what each subject adds to a count: a fraction, if their event lies in an interval."""
        whole = self.source or self
        number = self.sample_weight if self.counted else 1.0 if self.imputed is None else self.imputed.share
        n_tests = np.bincount(whole.subject)
        return np.bincount(self.subject, number * rows, len(n_tests)) / np.maximum(n_tests, 1)

    @property
    def _kinds(self) -> tuple[Flags, Flags, Flags]:
        return np.ones(len(self.subject), dtype=bool), self.case, self.control

    @cached_property
    def counts(self) -> Counts:
        """The numbers at risk, of cases and of controls."""
        return Counts(*map(self.known.count, self.known._kinds))

    def rests_on_one(self, rows: Flags) -> bool:
        """Return whether so few of some rows outlast the censoring that one subject decides their mean."""
        heavy = rows & (self.weight > _MANY * self.sample_weight)
        if not heavy.any():
            return False
        copies = np.maximum(self.sample_weight, 1) if self.counted else 1.0
        largest = np.bincount(self.subject, heavy * self.weight / copies).max()
        return bool(largest > _DECISIVE * (self.weight @ rows))

    @cached_property
    def _own_units(self) -> SamplingUnits | None:
        return self.units and self.units.among(self.subject, self.sample_weight)

    @property
    def n_units(self) -> float:
        """The number of independent units present."""
        return self.counts.n_at_risk if self._own_units is None else self._own_units.n

    @property
    def clustered(self) -> bool:
        """Whether the units are clusters of subjects."""
        return self._own_units is not None and self._own_units.between > 0

    def influence(self, contribution: Array) -> Array:
        """Return each row's influence on a statistic, from its derivatives by the log weights."""
        return self.weights.influence(contribution)

    def by_unit(self, influence: Array) -> Array:
        """Return, from the rows' influence, independent terms whose squares sum to a statistic's variance."""
        # Each of w copies has 1 / w of the influence, so their squares sum to 1 / w of its square.
        if self._own_units is None:
            return influence / np.sqrt(self.sample_weight) if self.counted else influence
        subject, priors = self.subject, np.empty(0)
        if self.imputed is not None:
            others, indirect, priors = self.imputed.through_the_fit(influence)
            subject, influence = np.append(subject, others), np.append(influence, indirect)
        return np.append(self._own_units.terms(subject, influence), priors)


def pooled_counts(windows: Sequence[Window]) -> Counts:
    """Count the subjects who are at risk, a case and a control in any of the windows of one study."""
    most = np.zeros((3, max(window.subject.max(initial=0) for window in windows) + 1))
    for known in (window.known for window in windows):
        for total, rows in zip(most, known._kinds, strict=True):
            number = known._by_subject(rows)
            total[: len(number)] = np.maximum(total[: len(number)], number)
    return Counts(*map(round, most.sum(axis=1)))
