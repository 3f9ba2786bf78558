"""The base of the estimators that learn from other models' out-of-fold risks."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from sksurvjm.base import SurvivalEstimator, innermost
from sksurvjm.cohort import PLANNED, as_frame, history_column, read_landmark, split_cohort
from sksurvjm.exceptions import DataError
from sksurvjm.metrics import METRICS, Study, read_landmarks, warn_undefined
from sksurvjm.model_selection._folds import Positions, draw_folds, read_groups
from sksurvjm.model_selection._held_out import predict_held_out
from sksurvjm.model_selection._scorer import dynamic_scorer
from sksurvjm.numerics import Array


class Stacked(NamedTuple):
    """Out-of-fold risks, a column per model, with a row for each known outcome at each landmark.

    `weight` allows for censoring, and sums to the same total at every landmark. `sample_weight` and `groups`
    have one entry per subject.
    """

    risks: pd.DataFrame
    case: NDArray[np.bool_]
    weight: Array
    sample_weight: Array
    groups: Positions | None


class OutOfFoldEstimator(SurvivalEstimator):
    """An estimator whose own parameters are fitted to out-of-fold risks at a grid of landmarks."""

    landmarks: Any
    horizon: float
    cause: Any
    landmark_origin: Any
    censoring: Any
    cv: Any
    random_state: Any
    n_jobs: int | None
    verbose: bool

    def _named(self) -> dict[str, Any]:
        """Return the unfitted models by name."""
        raise NotImplementedError

    def _question(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("horizon", "cause", "landmark_origin", "censoring")}

    def _out_of_fold(
        self, models: Mapping[str, Any], X: Any, y: Any, sample_weight: Any, groups: Any
    ) -> Stacked:
        frame = as_frame(X)
        study = Study(y, frame, sample_weight=sample_weight, **self._question())
        study.require_cause()
        grid, clusters = read_landmarks(self.landmarks), read_groups(groups, study)
        obstacles = {s: METRICS["brier"].obstacle(study.window(s)) for s in grid}
        usable = [s for s in grid if not obstacles[s]]
        if not any(study.window(s).case.any() for s in usable):
            raise DataError(
                f"No event is seen within a fully followed horizon of {self.horizon:g} at the landmarks "
                f"{grid}. Check their units, or shorten the horizon."
            )
        warn_undefined(((f"landmark {s:g}", reason) for s, reason in obstacles.items()), "skipped")
        folds = draw_folds(self.cv, 1, self.random_state, study, clusters)
        horizons = np.array([study.horizon])
        held_out = predict_held_out(
            models, X, y, study, usable, horizons, folds, clusters, self.n_jobs, self.verbose
        )

        windows = [w for w in held_out.windows.values() if not METRICS["brier"].obstacle(w)]
        kept = [s for s, w in held_out.windows.items() if w in windows]
        weight = np.concatenate([w.weight / w.weight.sum() for w in windows])
        risks = {name: np.concatenate([risk[s][:, 0] for s in kept]) for name, risk in held_out.risks.items()}
        known = weight > 0
        self.n_features_in_ = frame.shape[1]
        self.__dict__.pop("feature_names_in_", None)
        if hasattr(X, "columns"):
            self.feature_names_in_ = np.asarray(frame.columns, dtype=object)
        case = np.concatenate([w.case for w in windows])[known]
        return Stacked(
            pd.DataFrame(risks)[known], case, weight[known] / weight[known].mean(), study.mass, clusters
        )

    def _own_landmarks(self, X: Any, landmark: Any) -> Array:
        """Return each subject's landmark: the last visit or, for data with no history, the one given."""
        check_is_fitted(self)
        frame = as_frame(X)
        history = None if history_column(frame) is None else split_cohort(frame)[1]
        if history is not None and history.flag(PLANNED).any():
            raise DataError(
                f"{type(self).__name__} was fitted to forecasts from the history alone, so it cannot follow "
                "a planned covariate path. Ask a model inside it."
            )
        if landmark is not None:
            return read_landmark(landmark, frame.index)
        return np.zeros(len(frame)) if history is None else history.landmarks()

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the concordance within the horizon, averaged over the estimator's landmarks.

        Each comparison uses only the history up to its landmark.
        """
        check_is_fitted(self)
        scorer = dynamic_scorer("concordance", landmarks=self.landmarks, **self._question())
        return scorer(self, X, y, sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags, finals = super().__sklearn_tags__(), [innermost(model) for model in self._named().values()]
        if finals and all(hasattr(final, "__sklearn_tags__") for final in finals):
            for name in ("allow_nan", "categorical", "string"):
                setattr(tags.input_tags, name, all(getattr(get_tags(f).input_tags, name) for f in finals))
        return tags
