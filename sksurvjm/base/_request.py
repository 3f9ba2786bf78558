"""What is asked of a fitted estimator, and the form of its answer."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from sksurvjm.base._path import Plan
from sksurvjm.cohort import (
    Cohort,
    History,
    PerSubject,
    as_frame,
    history_column,
    later,
    read_landmark,
    split_cohort,
)
from sksurvjm.exceptions import DataError, check_choice
from sksurvjm.hazard import Cause, Estimand
from sksurvjm.inference import normal_quantile
from sksurvjm.numerics import Array, Flags, Index

Landmark: TypeAlias = PerSubject | str
WhichFrailty: TypeAlias = Literal["marginal", "fitted"]
Capability: TypeAlias = Literal["intervals", "states", "expected counts", "fitted frailties", "plug-in risks"]


@dataclass(frozen=True)
class Request:
    """One question about some subjects, who are free of the final event at their landmarks.

    Attributes
    ----------
    ids : pandas.Index
    landmark : ndarray of shape (n,)
    times : ndarray of shape (n, n_times)
        On the study clock.
    estimand : {"incidence", "states", "count"}
        Cumulative incidences, the probability of each state, or the expected number of a recurrent event.
    cause : int, str or list of them, optional
        The event that is awaited or counted; of several, the first to happen is awaited.
    path : Plan, optional
        Planned values of step covariates. They are already in the history that the estimator is given, so
        only an estimator that asks other models needs them.
    level : float, optional
        The coverage of an interval. Without it, no standard errors are computed.
    weights : ndarray of shape (n, n_times), optional
        Ask for the weighted sum over the times, such as an area under the curve.
    frailty : {"marginal", "fitted"}
        Whether a frailty is learned from the subject's own history, or is that of their training cluster.
    plug_in : bool
        Whether random effects are fixed at their posterior mean, in place of being averaged over.
    """

    ids: pd.Index
    landmark: Array
    times: Array
    estimand: Estimand = "incidence"
    cause: Cause | None = None
    path: Plan | None = None
    level: float | None = None
    weights: Array | None = None
    frailty: WhichFrailty = "marginal"
    plug_in: bool = False

    def __post_init__(self) -> None:
        check_choice("frailty", self.frailty, ("marginal", "fitted"))
        if self.level is not None:
            normal_quantile(self.level)  # refuses a level outside (0, 1)

    @property
    def ahead(self) -> Flags:
        """Which times are after the landmark."""
        return later(self.times, self.landmark[:, None])

    @property
    def needs(self) -> list[Capability]:
        """What an estimator must be able to give, beyond cumulative incidences."""
        needed: dict[Capability, bool] = {
            "intervals": self.level is not None,
            "states": self.estimand == "states",
            "expected counts": self.estimand == "count",
            "fitted frailties": self.frailty == "fitted",
            "plug-in risks": bool(self.plug_in),
        }
        return [name for name, asked in needed.items() if asked]

    def take(self, subjects: Index) -> Request:
        """Return the same question about some of the subjects."""
        return replace(
            self,
            ids=self.ids[subjects],
            landmark=self.landmark[subjects],
            times=self.times[subjects],
            path=self.path and self.path.take(subjects),
            weights=None if self.weights is None else self.weights[subjects],
        )

    def summed(self, curves: Array) -> Array:
        """Return curves as they are asked for: at each time or, with `weights`, summed over the times."""
        return curves if self.weights is None else np.sum(curves * self.weights[:, None], 2, keepdims=True)


class Prediction(NamedTuple):
    """An estimator's answer to a `Request`.

    Attributes
    ----------
    estimate : ndarray of shape (n, n_curves, n_times)
        For incidences with no `cause`: survival, then each cause of the final event. With a `cause`, three
        curves: nothing yet, that cause first, and a competing final event first. For states, one curve for
        each; for a count, one curve. A weighted sum has a single time.
    se : ndarray of the same shape, or None
    df : float
        The degrees of freedom of the standard errors.
    """

    estimate: Array
    se: Array | None = None
    df: float = np.inf


def read_subjects(
    X: Cohort, landmark: Landmark, *, allow_empty: bool = False
) -> tuple[pd.DataFrame, History | None, Array]:
    """Return the subjects as a frame, their history if they have one, and each one's landmark."""
    frame = as_frame(X)
    if not len(frame) and not (allow_empty and history_column(frame) is not None):
        raise DataError("X holds no subjects.")
    history = None if history_column(frame) is None else split_cohort(frame)[1]
    if isinstance(landmark, str):
        if landmark != "last_visit":
            raise ValueError(f'landmark must be a number, a Series by id or "last_visit"; got {landmark!r}.')
        landmark = 0.0 if history is None else history.landmarks()
    return frame, history, read_landmark(landmark, frame.index)


def check_one_row_each(n_rows: int, n_subjects: int) -> None:
    """Check that a model answered once per subject."""
    if n_rows != n_subjects:
        raise ValueError(
            f"The model gave {n_rows} rows for {n_subjects} subjects. After StartStopSplitter or "
            "LandmarkBuilder, end the pipeline with FrailtyPHRegressor, or wrap another learner in "
            "LandmarkPredictor."
        )
