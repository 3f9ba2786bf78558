"""Putting requests to any fitted model: an estimator, a pipeline, a search, or another package's model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from sksurvjm.base import (
    Landmark,
    Path,
    Plan,
    Prediction,
    Request,
    SurvivalEstimator,
    WhichFrailty,
    is_search,
    read_subjects,
    read_times,
    unwrap,
)
from sksurvjm.cohort import RECURRENCE, UNSCORED, Cohort, Schema, read_schema
from sksurvjm.hazard import Cause, Estimand
from sksurvjm.numerics import Array
from sksurvjm.prediction._features import features_at
from sksurvjm.prediction._foreign import ForeignModel
from sksurvjm.prediction._partial import PartialCohort


@dataclass(frozen=True)
class Query:
    """A model and some subjects as of their landmarks, ready for any number of questions.

    Attributes
    ----------
    estimator : SurvivalEstimator
        The model's last step.
    features : object
        What the steps before it made of the subjects.
    request : Request
        What all the questions share: the subjects, landmarks, path and treatment of random effects.
    schema : Schema
        That of the model, with anything that only the subjects' own states.
    partial : PartialCohort or None
        For a cohort as of a date, who can be scored. The `features` are then of them alone.
    """

    estimator: SurvivalEstimator
    features: Any
    request: Request
    schema: Schema
    partial: PartialCohort | None

    @classmethod
    def prepare(
        cls,
        model: BaseEstimator,
        X: Cohort,
        landmark: Landmark,
        path: Path | Plan | None = None,
        frailty: WhichFrailty = "marginal",
        plug_in: bool = False,
    ) -> Query:
        """Cut the histories at the landmark, add any planned path, and run the model's transformers."""
        if is_search(final := unwrap(model)[1]):
            raise NotFittedError(
                f"This {type(final).__name__} has no best_estimator_: fit it, with refit on."
            )
        frame, history, start = read_subjects(X, landmark, allow_empty=True)
        fitted, given = getattr(final, "schema_", Schema()), read_schema(frame)
        fitted.check(given)
        recurs = history is not None and RECURRENCE in history
        plan = None if path is None else Plan.read(path, frame.index)
        if history is not None and (UNSCORED in history or not len(frame)):
            partial = PartialCohort(model, frame, history, start, plan)
            features = partial.run(lambda features: features)
        else:
            partial, features = None, features_at(model, X if history is None else frame, start, plan)
        return cls(
            final if isinstance(final, SurvivalEstimator) else ForeignModel(final),
            features,
            Request(frame.index, start, start[:, None], path=plan, frailty=frailty, plug_in=plug_in),
            replace(fitted, time_unit=fitted.time_unit or given.time_unit, final_recurs=recurs),
            partial,
        )

    @property
    def ids(self) -> pd.Index:
        """The subjects."""
        return self.request.ids

    @property
    def landmark(self) -> Array:
        """Each subject's landmark."""
        return self.request.landmark

    def ask(
        self,
        times: ArrayLike,
        cause: Cause | None = None,
        *,
        estimand: Estimand = "incidence",
        level: float | None = None,
        weights: Array | None = None,
    ) -> Prediction:
        """Return the model's answer at some times; the arguments are those of a `Request`."""
        grid = read_times(times, len(self.ids))
        return self.answer(
            replace(self.request, times=grid, cause=cause, estimand=estimand, level=level, weights=weights)
        )

    def answer(self, request: Request) -> Prediction:
        """Return the model's answer to a request about these subjects."""
        if self.partial is not None:
            return self.partial.answer(self.estimator, request)
        return self.estimator.answer(self.features, request)

    def risk(self, times: ArrayLike, cause: Cause) -> Array:
        """Return a cause's cumulative incidence since the landmark, of shape (n, n_times)."""
        return self.ask(times, cause).estimate[:, 1]

    def survival(self, times: ArrayLike, cause: Cause | None = None) -> Array:
        """Return the probability of no final event or, with a `cause`, 1 less its cumulative incidence."""
        return spared(self.ask(times, cause).estimate, cause)

    def jump_times(self) -> Array:
        """Return the times at which each subject's curves may jump or bend, of shape (n, k)."""
        if self.partial is not None:
            times = self.partial.jump_times(self.estimator)
        else:
            times = self.estimator.jump_times(self.features, landmark=self.landmark)
        times = np.broadcast_to(np.asarray(times, dtype=np.float64), (len(self.ids), np.shape(times)[-1]))
        path = self.request.path
        return times if path is None else np.hstack([times, path.times(len(self.ids))])

    def ordered_jumps(self) -> tuple[Array, Array]:
        """Return each subject's origin and the `jump_times` after it, in order: in one row, or one each."""
        if self.partial is None and self.request.path is None:
            origin, times = self.estimator.jumps_since(self.features, self.landmark)
        else:
            origin, times = None, self.jump_times()
        return np.zeros(len(self.ids)) if origin is None else origin, np.sort(np.asarray(times, np.float64))

    def notes(self) -> dict[str, object]:
        """Return what an answer's ``attrs`` should say of it, besides the question."""
        return {} if self.partial is None else {"not_scored": self.partial.not_scored()}


def spared(curves: Array, cause: Cause | None) -> Array:
    """Return the probability of not having had the event, from the curves of a `Prediction`."""
    if cause is None:
        return curves[:, 0]
    # Near 1 the complement is exact, and near 0 the sum keeps its digits.
    return np.where(curves[:, 1] < 0.5, 1 - curves[:, 1], curves[:, 0] + curves[:, 2])


def ask_inner(model: BaseEstimator, X: Cohort, request: Request) -> Prediction:
    """Put a request to a model inside an estimator that combines or corrects others."""
    return Query.prepare(model, X, request.landmark, request.path).answer(request)


def jump_times(model: BaseEstimator, X: Cohort, landmark: Landmark) -> Array:
    """Return the times at which a model's curves may jump, for an estimator that wraps it."""
    return Query.prepare(model, X, landmark).jump_times()
