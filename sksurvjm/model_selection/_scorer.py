"""Scorers for ``scoring=``, which predict from each landmark and average a metric over them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.metadata_routing import MetadataRequest

from sksurvjm.metrics import (
    METRICS,
    Cause,
    Origin,
    Study,
    check_question,
    horizons_for,
    predicted_risks,
    read_landmarks,
    read_metrics,
    warn_undefined,
)

_METRIC_OF = {metric.scorer: name for name, metric in METRICS.items()}


def dynamic_scorer(
    metric: str,
    *,
    landmarks: ArrayLike,
    horizon: float,
    cause: Cause = 1,
    landmark_origin: Origin = "zero",
    censoring: Any = None,
    threshold: float | None = None,
) -> "DynamicScorer":
    """Make a scorer: the mean of a metric over landmarks, for which higher is better.

    At each landmark the model sees only the history up to it, and predicts the event within the horizon,
    the next one if events recur. A landmark at which the outcome alone leaves the metric undefined is
    skipped with a warning, for every model alike. A missing prediction is never skipped: the score is NaN.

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

    Returns
    -------
    callable
        ``scorer(model, X, y, sample_weight=None)``, for ``scoring=`` in scikit-learn. Under metadata
        routing it is given the weights after ``.set_score_request(sample_weight=True)``.
    """
    if metric not in _METRIC_OF:
        raise ValueError(f"metric must be one of {', '.join(_METRIC_OF)} (higher is better); got {metric!r}.")
    read_metrics(_METRIC_OF[metric], threshold)
    check_question(horizon, cause, landmark_origin, censoring)
    return DynamicScorer(
        metric, read_landmarks(landmarks), horizon, cause, landmark_origin, censoring, threshold
    )


@dataclass(eq=False)
class DynamicScorer:
    """What `dynamic_scorer` returns; a class, so that it can be pickled."""

    metric: str
    landmarks: list[float]
    horizon: float
    cause: Cause
    landmark_origin: Origin
    censoring: Any
    threshold: float | None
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

    def _accept_sample_weight(self) -> bool:
        # Without routing, a weighted search asks this of each scorer in a dict, and fails if it cannot.
        return True

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Score a fitted model on some subjects, each of whom counts `sample_weight` times."""
        metric = METRICS[_METRIC_OF[self.metric]]
        study = Study(
            y,
            X,
            horizon=self.horizon,
            cause=self.cause,
            landmark_origin=self.landmark_origin,
            censoring=self.censoring,
            sample_weight=sample_weight,
        )
        horizons = horizons_for([metric], self.horizon)
        skipped, estimates = {}, {}
        for landmark in self.landmarks:
            place, window = f"{metric.name} at landmark {landmark:g}", study.window(landmark)
            if obstacle := metric.obstacle(window):
                skipped[place] = obstacle
                continue
            risks = predicted_risks(estimator, X, window.subject, window.landmark, horizons, self.cause)
            estimates[place] = metric.estimate_from_curves(window, risks, self.threshold)
        if not estimates:
            warn_undefined(
                skipped.items(), "NaN for every model, so that a search cannot choose", stacklevel=3
            )
            return np.nan
        warn_undefined(skipped.items(), "skipped", stacklevel=3)
        warn_undefined(((place, e.undefined) for place, e in estimates.items()), stacklevel=3)
        return float(np.mean([metric.utility(e.estimate) for e in estimates.values()]))
