"""An outcome and the question asked of it, from which the window at any landmark is cut."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from sksurvjm.base import WeightType, check_duration, clone_for_weights, read_grid, read_weights, unwrap
from sksurvjm.cohort import (
    RECURRENCE,
    Cohort,
    Events,
    OutcomeTable,
    PerSubject,
    Resolution,
    Schema,
    Unseen,
    as_frame,
    at_risk,
    history_column,
    later,
    match_labels,
    observed_outcome,
    read_landmark,
    read_outcome,
    read_per_subject,
    split_cohort,
)
from sksurvjm.exceptions import DataError, check_choice, first_few
from sksurvjm.hazard import Cause as Cause, Endpoint, FollowUp, PooledHazards, choose_resolution, listed
from sksurvjm.metrics._censoring import CensoringModel
from sksurvjm.metrics._labels import GroupLabels, baseline_column, read_clusters, read_labels
from sksurvjm.metrics._sampling_units import SamplingUnits
from sksurvjm.metrics._window import CASE, COMPETING, Window
from sksurvjm.numerics import Array, Flags, Index
from sksurvjm.preprocessing import follow, last_values

Origin = Literal["zero", "entry"]


class ValidationStudy:
    """The subjects on whom predictions are scored, with the event and the horizon that are predicted.

    It checks the user's input once. `window` then gives the cases and controls after any landmark.
    The parameters are those of :func:`dynamic_auc`.

    Attributes
    ----------
    endpoint : Endpoint
        The event of interest.
    cause : int, str or tuple
        The same as a model is asked for it: final events by their codes, and others by their names.
    sample_weight : ndarray
        Each subject's weight: a count, or a sampling weight among others whose mean is 1.
    groups : ndarray of int or None
        Each subject's cluster.
    """

    def __init__(
        self,
        y: OutcomeTable,
        X: Cohort | None = None,
        *,
        horizon: float,
        cause: Cause = 1,
        landmark_origin: Origin = "zero",
        censoring: BaseEstimator | None = None,
        sample_weight: PerSubject | None = None,
        weight_type: WeightType = "sampling",
        follow_up_end: PerSubject | str | None = None,
        groups: GroupLabels | None = None,
    ) -> None:
        check_question(horizon, cause, landmark_origin, censoring)
        self.horizon, self.landmark_origin, self.censoring = float(horizon), landmark_origin, censoring
        self.frame = None if X is None else as_frame(X)
        self.baseline, self.history = self.frame, None
        if history_column(self.frame) is not None:
            self.baseline, self.history = split_cohort(self.frame)
        self.outcome = read_outcome(y, None if self.frame is None else self.frame.index, self.history)
        self.weights = read_weights(sample_weight, self.outcome.ids, weight_type)
        self.sample_weight, self.sampled = self.weights
        if self.history is None and self.outcome.recurrent:
            raise DataError("The events are recurrent, and the history holds them. Pass the cohort as X=.")
        if censoring is not None and X is None:
            raise ValueError("A censoring model needs covariates. Pass the cohort as X=.")
        self.unit = self.outcome.unit
        self._events = Events.none() if self.history is None else self.history.events()
        self.endpoint = self._read_cause(cause)
        unseen = None if self.history is None else Unseen.of(self.history)
        self.outcome = observed_outcome(unseen, self.outcome, self.endpoint.earlier, "A score")
        self.cause = "any" if listed(cause) == ["any"] else self.endpoint.cause
        if self.history is not None and {*self.endpoint.earlier, RECURRENCE} & set(self._events.names):
            self.history.check_whole(self.outcome.time)
        self.groups, self.follow_up_end = self.outcome.patient, self.outcome.follow_up_end
        if groups is not None:
            self.groups = read_clusters(groups, self.outcome.ids, self.baseline)
        if follow_up_end is not None:
            if isinstance(follow_up_end, str):
                follow_up_end = baseline_column(
                    follow_up_end, "follow_up_end", self.outcome.ids, self.baseline
                )
            self.follow_up_end = read_per_subject(follow_up_end, self.outcome.ids, "follow_up_end")

    def _read_cause(self, cause: Cause) -> Endpoint:
        final, earlier = self.outcome.declared, [name for name in self._events.names if name != RECURRENCE]
        for name in listed(cause):
            if isinstance(name, str) and name != "any" and match_labels([name], [*final, *earlier])[0] < 0:
                hint = " Events before the exit are in the history: pass the cohort as X=."
                raise DataError(
                    f"cause={name!r}, but the events are {first_few([*final, *earlier], 20)}."
                    f"{hint * (self.history is None)}"
                )
        # A fold may lack a cause that the whole cohort has.
        n_causes = max([len(final), *(code for code in listed(cause) if not isinstance(code, str))])
        return Endpoint.read(cause, final, n_causes, earlier)

    def asks(self, cause: Cause) -> bool:
        """Return whether a cause, by any of its names, is the one of interest."""
        try:
            return self._read_cause(cause) == self.endpoint
        except DataError:
            return False

    def check_model(self, model: BaseEstimator) -> None:
        """Refuse a model that was fitted to data with another meaning, such as another unit of time."""
        getattr(unwrap(model)[1], "schema_", Schema()).check_outcome(self.outcome.schema)

    def require_cause(self) -> None:
        """Refuse a cause that the outcome does not have."""
        if self.cause != "any" and max(self.endpoint.final, default=0) > self.outcome.n_causes:
            raise DataError(f"cause={self.cause}, but y has only causes up to {self.outcome.n_causes}.")

    @property
    def event_name(self) -> str | None:
        """What the event of interest is called, if the cohort says."""
        name = " or ".join(self.endpoint.names(self.outcome.declared))
        # "event" is the name of every outcome that has none of its own.
        return None if name.split(" or ")[0].rstrip("0123456789") in ("event", "event_") else name

    def labels(self, labels: GroupLabels, name: str) -> pd.Series:
        """Return one label per subject, by position; `name` is the argument's, for the messages."""
        return read_labels(labels, name, self.outcome.ids, self.baseline)

    def landmarks(self, landmark: PerSubject) -> Array:
        """Return each subject's landmark on the study clock."""
        times = read_landmark(landmark, self.outcome.ids)
        return times + self.outcome.entry if self.landmark_origin == "entry" else times

    @cached_property
    def units(self) -> SamplingUnits:
        """The independent units of the standard errors."""
        return SamplingUnits(
            np.ones(len(self.sample_weight)) if self.sampled else np.maximum(self.sample_weight, 1),
            self.groups,
        )

    def first_events(self) -> Index:
        """Return 0, `CASE` or `COMPETING` for what each subject met first, from entry."""
        return self.follow(self.outcome.entry)[-1]

    def window(self, landmark: PerSubject) -> Window:
        """Return the subjects at risk at a landmark, in the order of ``y``."""
        start = self.landmarks(landmark)
        eligible, after, exit, event = self.follow(start)
        if self.follow_up_end is not None:
            eligible &= ~later(start + self.horizon, self.follow_up_end)
        subject = np.flatnonzero(eligible)
        rows = start[subject], exit[subject], event[subject], self.sample_weight[subject]
        counted = not self.sampled and bool((self.sample_weight > 1).any())
        window = Window(subject, *rows, self.horizon, counted, self.units)
        if self.outcome.interval.any() or self._steps is not None:
            window = replace(window, after=after[subject], background=self._background(start))
        if self.censoring is None:
            return window
        # An event leaves the risk set for censoring at about the middle of its interval.
        middle = (np.maximum(after, start) + exit)[subject] / 2
        features = pd.DataFrame(dict(self.features(window)), range(len(subject)))
        model = CensoringModel(
            clone_for_weights(self.censoring, self.weights),
            subject,
            features,
            window.landmark,
            middle,
            window.event,
            window.sample_weight,
        )
        return replace(window, censoring=model)

    def follow(self, start: Array, subject: Index | None = None) -> tuple[Flags, Array, Array, Index]:
        """Return who is at risk at `start`, the interval in which their follow-up then ends, and how.

        There is a time for each subject or, if it is given, for each of `subject`.
        """
        outcome, history, (final, earlier) = self.outcome, self.history, self.endpoint
        own = slice(None) if subject is None else subject
        entry, after, exit = outcome.entry[own], outcome.after[own], outcome.time[own]
        eligible = at_risk(entry, exit, start) & (self.sample_weight[own] > 0)
        event = np.where(np.isin(outcome.event, final), CASE, COMPETING * (outcome.event > 0))[own]
        if history is None:
            return eligible, after, exit, event
        target = (RECURRENCE,) if RECURRENCE in self._events.names else earlier
        stop, reached, able = follow(
            history, self._events, target, np.arange(len(outcome.time))[own], start, exit
        )
        sooner = reached | later(exit, stop)
        met = reached * (CASE if earlier or 1 in final else COMPETING)
        after = np.where(sooner, stop, after)
        if self._steps is not None:
            after = np.where(reached, np.maximum(stop - self._steps.width(stop, entry), entry), after)
        return eligible & able, after, stop, np.where(sooner, met, event)

    @cached_property
    def _steps(self) -> Resolution | None:
        """The steps that the events of the history stand for, if the cohort says that they were rounded."""
        if not (self.outcome.schema.in_true_time and self._events.names):
            return None
        return choose_resolution("auto", self.outcome, self._events, self.sample_weight, sampled=True)

    def _background(self, start: Array) -> PooledHazards:
        eligible, after, exit, event = self.follow(self.outcome.entry)
        subject = np.flatnonzero(eligible | ~eligible.any() & (self.sample_weight > 0))
        entry, after, exit = (np.stack([self.outcome.entry, after, exit]) - start)[:, subject] / self.horizon
        return PooledHazards(
            subject, FollowUp(entry, after, exit, event[subject], self.sample_weight[subject])
        )

    def features(self, window: Window) -> Iterator[tuple[Hashable, pd.Series]]:
        """Yield the baseline columns of a window's rows, and the last value of each visit field."""
        assert self.baseline is not None
        yield from self.baseline.take(window.subject).reset_index(drop=True).items()
        if self.history is not None:
            for name in self.history.names:
                yield name, pd.Series(last_values(self.history, name, window.subject, window.landmark))


def check_question(horizon: float, cause: Cause, landmark_origin: str, censoring: object) -> None:
    """Check the options that every metric takes."""
    check_duration(horizon, "horizon")
    listed(cause)
    check_choice("landmark_origin", landmark_origin, ("zero", "entry"))
    if censoring is not None and not hasattr(censoring, "fit"):
        raise TypeError(
            f"censoring must be a survival estimator, or None for Kaplan-Meier; got {censoring!r}."
        )


def read_landmarks(landmarks: ArrayLike) -> list[float]:
    """Return a grid of landmarks, sorted and without repeats."""
    grid = read_grid(landmarks, "landmarks")
    if not len(grid):
        raise ValueError("landmarks is empty; give at least one time.")
    return grid.tolist()
