"""Scorers for ``scoring=``, which predict from each landmark and average a metric over them."""

import warnings
from dataclasses import dataclass, field
from numbers import Real
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.metadata_routing import MetadataRequest

from sksurvjm.base import WeightType
from sksurvjm.cohort import (
    Cohort,
    OutcomeTable,
    PerSubject,
    as_frame,
    read_per_subject,
)
from sksurvjm.metrics import (
    METRICS,
    Cause,
    Origin,
    ValidationStudy,
    check_question,
    gather_study,
    held_out_risks,
    horizons_for,
    read_landmarks,
    read_metrics,
    warn_undefined,
)
from sksurvjm.model_selection._held_out import list_unseen, unseen_note


def dynamic_scorer(
    metric: str,
    *,
    landmarks: ArrayLike,
    horizon: float,
    cause: Cause = 1,
    landmark_origin: Origin = "zero",
    censoring: BaseEstimator | None = None,
    threshold: float | None = None,
    sample_weight: pd.Series | None = None,
    weight_type: WeightType = "sampling",
    follow_up_end: pd.Series | float | str | None = None,
) -> "DynamicScorer":
    """Make a scorer: the mean of a metric over landmarks, for which higher is better.

    At each landmark the model sees only the history up to it, and predicts the event within the horizon,
    the next one if events recur. A landmark at which the outcome alone leaves the metric undefined is
    skipped with a warning, for every model alike. A missing prediction is never skipped: the score is NaN.
    The landmarks count equally, but for one with a handful of cases where the others have many.
    A level that the model's training subjects lack gets the average of the levels' effects, with a warning.

    Parameters
    ----------
    metric : str
        ``"auc"``, ``"concordance"``, ``"neg_brier"``, ``"neg_integrated_brier"`` (over 12 equal steps),
        ``"scaled_brier"``, ``"neg_log_loss"``, ``"net_benefit"``, ``"neg_ici"``, ``"neg_slope_error"`` (the
        calibration slope's distance from 1) or ``"neg_observed_over_expected_error"`` (the size of the log
        of that ratio).
    landmarks : array of shape (n_landmarks,)
    horizon : float
    cause, landmark_origin, censoring
        As for :func:`dynamic_auc`.
    threshold : float, optional
        For ``"net_benefit"``, the risk that prompts action.
    sample_weight : Series, optional
        By id, so that it serves every fold. Weights that are passed to the scorer itself take its place.
    weight_type : {"sampling", "counts"}, default="sampling"
        What the weights mean, as for :func:`dynamic_auc`.
    follow_up_end : Series, float or str, optional
        Each subject's time of the data extract, by id, or the baseline column that holds it. Only the windows
        that end by then are scored.

    Returns
    -------
    callable
        ``scorer(model, X, y, sample_weight=None)``, for ``scoring=`` in scikit-learn. Under metadata
        routing it is given the weights after ``.set_score_request(sample_weight=True)``.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_colon(), id="id", event_time="time", event="death",
    ...                       baseline=["age", "extent"])
    >>> from sklearn.model_selection import cross_val_score
    >>> scorer = sj.dynamic_scorer("auc", landmarks=[0], horizon=1826)
    >>> cross_val_score(sj.FrailtyPHRegressor(), X, y, scoring=scorer, cv=2).round(2)
    array([0.55, 0.54])
    """
    names = {known.scorer: name for name, known in METRICS.items()}
    if metric not in names:
        raise ValueError(f"metric must be one of {', '.join(names)} (higher is better); got {metric!r}.")
    read_metrics(names[metric], threshold)
    for name, values in (("sample_weight", sample_weight), ("follow_up_end", follow_up_end)):
        if not isinstance(values, pd.Series | Real | str | None):
            raise TypeError(f"A scorer meets the subjects fold by fold, so {name} must be a Series by id.")
    check_question(horizon, cause, landmark_origin, censoring)
    return DynamicScorer(
        names[metric],
        read_landmarks(landmarks),
        horizon,
        cause,
        landmark_origin,
        censoring,
        threshold,
        sample_weight,
        follow_up_end,
        weight_type,
    )


@dataclass(eq=False)
class DynamicScorer:
    """What `dynamic_scorer` returns; a class, so that it can be pickled."""

    metric: str
    landmarks: list[float]
    horizon: float
    cause: Cause
    landmark_origin: Origin
    censoring: BaseEstimator | None
    threshold: float | None
    sample_weight: pd.Series | None = field(repr=False)
    follow_up_end: pd.Series | float | str | None = field(repr=False)
    weight_type: WeightType = "sampling"
    weight_request: bool | str | None = False

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Ask scikit-learn's metadata routing for the weights, under their own name (True) or another."""
        self.weight_request = sample_weight
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        """Return what `set_score_request` asked for."""
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=self.weight_request)
        return request

    def __call__(
        self, estimator: BaseEstimator, X: Cohort, y: OutcomeTable, sample_weight: PerSubject | None = None
    ) -> float:
        """Score a fitted model on some subjects, with any weights."""
        metric = METRICS[self.metric]
        y, given = gather_study(
            y,
            {
                "X": X,
                "sample_weight": sample_weight,
                "follow_up_end": self.follow_up_end,
                "censoring": self.censoring,
            },
        )
        if sample_weight is None and self.sample_weight is not None:
            given["sample_weight"] = read_per_subject(
                self.sample_weight, as_frame(given["X"]).index, "sample_weight"
            )
        study = ValidationStudy(
            y,
            horizon=self.horizon,
            cause=self.cause,
            landmark_origin=self.landmark_origin,
            weight_type=self.weight_type,
            **given,
        )
        study.check_model(estimator)
        horizons = horizons_for([metric], self.horizon)
        windows = {landmark: study.window(landmark) for landmark in self.landmarks}
        places = {
            f"{metric.name} at landmark {landmark:.12g}": window for landmark, window in windows.items()
        }
        skipped = {
            place: obstacle for place, window in places.items() if (obstacle := metric.obstacle(window))
        }
        scored = {place: window for place, window in places.items() if place not in skipped}
        asked = [(window.subject, window.landmark) for window in scored.values()]
        risks, unseen = held_out_risks(estimator, X, asked, horizons, study.cause)
        estimates = {
            place: metric.estimate_from_curves(window, own, self.threshold)
            for (place, window), own in zip(scored.items(), risks, strict=True)
        }
        if listed := list_unseen(unseen):
            warnings.warn(unseen_note([listed]), UserWarning, stacklevel=2)
        if not estimates:
            warn_undefined(
                skipped.items(), "NaN for every model, so that a search cannot choose", stacklevel=3
            )
            return np.nan
        warn_undefined(skipped.items(), "skipped", stacklevel=3)
        warn_undefined(((place, e.undefined) for place, e in estimates.items()), stacklevel=3)
        weights = list(metric.landmark_weights(windows).values())
        return float(np.average([metric.utility(e.estimate) for e in estimates.values()], weights=weights))
