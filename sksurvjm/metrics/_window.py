"""The subjects at risk at a landmark, and what became of them within the horizon."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sksurvjm.base import check_duration, read_grid, read_sample_weight
from sksurvjm.cohort import (
    AT_RISK,
    RECURRENCE,
    as_frame,
    at_risk,
    history_column,
    later,
    read_landmark,
    read_outcome,
    split_cohort,
)
from sksurvjm.exceptions import DataError, check_choice
from sksurvjm.metrics._censoring import CensoringWeights, censoring_weights
from sksurvjm.metrics._results import Counts
from sksurvjm.numerics import Array
from sksurvjm.preprocessing import Records, outside_gaps, visits_up_to, window_ends

Origin = Literal["zero", "entry"]
Cause = int | Literal["any"]
# A value, and the influence on it of each row of a window.
Statistic = tuple[float, Array]


class UndefinedError(ArithmeticError):
    """A statistic has no value for these predictions; the message is the reason."""


@dataclass(frozen=True, eq=False)
class _Modelled:
    """A censoring model's weights by horizon, fitted once for all the subgroups, folds and models."""

    window: Window
    model: Any
    covariates: pd.DataFrame
    fitted: dict[float, CensoringWeights] = field(default_factory=dict)

    def __call__(self, horizon: float) -> CensoringWeights:
        if horizon not in self.fitted:
            rows = self.window
            self.fitted[horizon] = censoring_weights(
                rows.exit, rows.event, rows.landmark, horizon, rows.mass, self.model, self.covariates
            )
        return self.fitted[horizon]


@dataclass(frozen=True, eq=False)
class Window:
    """One row for each subject at risk at a landmark, or one for each of their test folds.

    Attributes
    ----------
    subject : ndarray of int
        The row's position in ``y``.
    landmark, exit, event : ndarray
        The row's landmark, and the time and cause of its next event or censoring, on the study clock.
    mass : ndarray
        The subject's sample weight, above 0.
    horizon : float
    cause : int or "any"
    modelled : callable, optional
        From a horizon to the weights of the user's censoring model, fitted to everyone at risk.
    place : ndarray of int, optional
        The row's position among those weights.
    fold : ndarray of int, optional
        The fit that predicted the row.
    unit : pandas.Categorical, optional
        The independent unit that the row belongs to; by default every row is one.
    """

    subject: NDArray[np.intp]
    landmark: Array
    exit: Array
    event: NDArray[np.int64]
    mass: Array
    horizon: float
    cause: Cause
    modelled: Callable[[float], CensoringWeights] | None = None
    place: NDArray[np.intp] | None = None
    fold: NDArray[np.intp] | None = None
    unit: pd.Categorical | None = None

    def take(self, rows: NDArray[np.intp]) -> Window:
        """Return the window of some rows, whose Kaplan-Meier weights are their own."""
        names = ("subject", "landmark", "exit", "event", "mass", "place", "fold", "unit")
        parts = {name: getattr(self, name) for name in names}
        return replace(self, **{k: part.take(rows) for k, part in parts.items() if part is not None})

    @cached_property
    def weights(self) -> CensoringWeights:
        """The rows' status at the horizon and their censoring weights."""
        own = censoring_weights(self.exit, self.event, self.landmark, self.horizon, self.mass)
        if self.modelled is None or not own.covered or not len(self.subject):
            return own
        weight = self.modelled(self.horizon).weight[self.place]
        return CensoringWeights(own.status, weight, self.mass, covered=bool(weight.sum() > 0))

    @property
    def weight(self) -> Array:
        """How many subjects each row stands for."""
        return self.weights.weight

    @cached_property
    def case(self) -> NDArray[np.bool_]:
        """Where the event of interest was seen within the horizon."""
        return self.weights.status > 0 if self.cause == "any" else self.weights.status == self.cause

    @cached_property
    def control(self) -> NDArray[np.bool_]:
        """Where it is known not to have happened, a competing event included."""
        return ~self.case & (self.weight != 0)

    @property
    def time(self) -> Array:
        """The exits on a clock that aligns the landmarks."""
        return self.exit + (self.landmark.max() - self.landmark)

    @cached_property
    def fold_members(self) -> list[NDArray[np.intp]]:
        """The rows of each fold."""
        return list(pd.Series(self.fold).groupby(self.fold).indices.values())

    def count(self, rows: NDArray[np.bool_]) -> int:
        """Count the subjects among some rows, each once however many folds tested them."""
        return int(rows.sum() if self.fold is None else len(np.unique(self.subject[rows])))

    @cached_property
    def counts(self) -> Counts:
        """The numbers at risk, of cases and of controls."""
        return Counts(*map(self.count, (np.ones(len(self.subject), dtype=bool), self.case, self.control)))

    @cached_property
    def n_units(self) -> int:
        """The number of independent units present."""
        return len(self.subject) if self.unit is None else len(self.unit.unique())

    def influence(self, contribution: Array) -> Array:
        """Return each row's influence on a statistic, from its derivatives by the log weights."""
        return self.weights.influence(contribution)

    def by_unit(self, influence: Array) -> Array:
        """Sum the rows' influence within independent units."""
        if self.unit is None:
            return influence
        return np.bincount(self.unit.codes, influence, len(self.unit.categories)).astype(np.float64)


class Study:
    """An outcome, the covariates if there are any, and the question that is asked at every landmark."""

    def __init__(
        self,
        y: Any,
        X: Any = None,
        *,
        horizon: float,
        cause: Cause = 1,
        landmark_origin: Origin = "zero",
        censoring: Any = None,
        sample_weight: Any = None,
    ) -> None:
        check_question(horizon, cause, landmark_origin, censoring)
        self.horizon, self.cause = float(horizon), cause
        self.landmark_origin, self.censoring = landmark_origin, censoring
        self.frame = None if X is None else as_frame(X)
        self.outcome = read_outcome(y, None if self.frame is None else self.frame.index)
        self.mass = read_sample_weight(sample_weight, self.outcome.ids)
        self.baseline, self.history = self.frame, None
        if history_column(self.frame) is not None:
            self.baseline, self.history = split_cohort(self.frame)
        if self.history is None and getattr(y, "attrs", {}).get("recurrent"):
            raise DataError("The events are recurrent, and the history holds them. Pass the cohort as X=.")
        if censoring is not None and X is None:
            raise ValueError("A censoring model needs covariates. Pass the cohort as X=.")

    def require_cause(self) -> None:
        """Refuse a cause that the outcome does not have."""
        if self.cause != "any" and self.cause > self.outcome.n_causes:
            raise DataError(f"cause={self.cause}, but y has only causes up to {self.outcome.n_causes}.")

    def landmarks(self, landmark: Any) -> Array:
        """Return each subject's landmark on the study clock."""
        times = read_landmark(landmark, self.outcome.ids)
        return times + self.outcome.entry if self.landmark_origin == "entry" else times

    def window(self, landmark: Any) -> Window:
        """Return the subjects at risk at a landmark, in the order of ``y``."""
        outcome, history, start = self.outcome, self.history, self.landmarks(landmark)
        subject = np.flatnonzero(at_risk(outcome.entry, outcome.time, start) & (self.mass > 0))
        exit, event = outcome.time[subject], outcome.event[subject]
        window = Window(subject, start[subject], exit, event, self.mass[subject], self.horizon, self.cause)
        if history is not None and {RECURRENCE, AT_RISK} & set(history.fields):
            visits = visits_up_to(history, subject, window.landmark)
            stop, recurs = window_ends(history, subject, visits, exit)
            window = replace(
                window, exit=stop, event=np.where(later(exit, stop) | (event == 0), recurs, event)
            )
            window = window.take(np.flatnonzero(outside_gaps(history, subject, visits)))
        if self.censoring is None:
            return window
        modelled = _Modelled(window, self.censoring, self._covariates(window.subject, window.landmark))
        return replace(window, modelled=modelled, place=np.arange(len(window.subject)))

    def _covariates(self, subject: NDArray[np.intp], landmark: Array) -> pd.DataFrame:
        """Return the baseline columns, and the last value of each visit field at the landmark."""
        assert self.baseline is not None
        frame = self.baseline.take(subject).reset_index(drop=True)
        if self.history is not None:
            visits = visits_up_to(self.history, subject, landmark)
            for name in self.history.names:
                records = Records(self.history, name)
                frame[name] = records.values(records.latest(subject, visits))
        return frame


def check_question(horizon: Any, cause: Any, landmark_origin: Any, censoring: Any) -> None:
    """Check the options that every metric takes."""
    check_duration(horizon, "horizon")
    if cause != "any" and (not isinstance(cause, Integral) or int(cause) < 1):
        raise ValueError(f'cause must be 1, 2, ... or "any"; got {cause!r}.')
    check_choice("landmark_origin", landmark_origin, ("zero", "entry"))
    if censoring is not None and not hasattr(censoring, "fit"):
        raise TypeError(
            f"censoring must be a survival estimator, or None for Kaplan-Meier; got {censoring!r}."
        )


def read_landmarks(landmarks: Any) -> list[float]:
    """Return a grid of landmarks, sorted and without repeats."""
    grid = read_grid(landmarks, "landmarks")
    if not len(grid):
        raise ValueError("landmarks is empty; give at least one time.")
    return grid.tolist()
