"""The base of the estimators that learn from other models' out-of-fold risks."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from sksurvjm.base import DynamicEstimator, Request, WeightType, innermost
from sksurvjm.cohort import Cohort, KeepsSchema, OutcomeTable, PerSubject, as_frame, read_schema
from sksurvjm.exceptions import DataError
from sksurvjm.hazard import Endpoint
from sksurvjm.metrics import (
    METRICS,
    Cause,
    GroupLabels,
    Origin,
    ValidationStudy,
    read_landmarks,
    warn_undefined,
)
from sksurvjm.model_selection._extract import extract_note
from sksurvjm.model_selection._folds import Seed, Splitter, draw_folds
from sksurvjm.model_selection._held_out import predict_held_out
from sksurvjm.model_selection._scorer import dynamic_scorer
from sksurvjm.numerics import Array, Flags
from sksurvjm.prediction import jump_times


class OutOfFoldRisks(NamedTuple):
    """Out-of-fold risks, a column per model, with a row for each known outcome at each landmark.

    `weight` allows for censoring, and gives each landmark its weight in a mean of Brier scores.
    """

    risks: pd.DataFrame
    case: Flags
    weight: Array


class OutOfFoldEstimator(KeepsSchema, DynamicEstimator):
    """An estimator whose own parameters are fitted to out-of-fold risks at a grid of landmarks."""

    cause_: int | str | tuple[int | str, ...]
    event_names_: list[str]

    landmarks: ArrayLike
    horizon: float
    cause: Cause
    landmark_origin: Origin
    censoring: BaseEstimator | None
    weight_type: WeightType
    cv: Splitter
    random_state: Seed
    n_jobs: int | None
    verbose: bool

    def _named(self) -> dict[str, BaseEstimator]:
        """Return the unfitted models by name."""
        raise NotImplementedError

    def _question(self) -> dict[str, Any]:
        names = "horizon", "cause", "landmark_origin", "censoring", "weight_type"
        return {name: getattr(self, name) for name in names}

    def _fitted(self) -> list[BaseEstimator]:
        """Return the fitted models."""
        raise NotImplementedError

    def _study(
        self,
        X: Cohort,
        y: OutcomeTable,
        sample_weight: PerSubject | None,
        groups: GroupLabels | None,
        follow_up_end: PerSubject | str | None,
    ) -> ValidationStudy:
        frame = as_frame(X)
        study = ValidationStudy(
            y,
            frame,
            sample_weight=sample_weight,
            groups=groups,
            follow_up_end=follow_up_end,
            **self._question(),
        )
        study.require_cause()
        self.cause_, self.event_names_ = study.cause, list(study.outcome.names)
        self.schema_ = study.outcome.schema
        self.n_features_in_ = frame.shape[1]
        self.__dict__.pop("feature_names_in_", None)
        if hasattr(X, "columns"):
            self.feature_names_in_ = np.asarray(frame.columns, dtype=object)
        return study

    def _out_of_fold(
        self, models: Mapping[str, BaseEstimator], X: Cohort, y: OutcomeTable, study: ValidationStudy
    ) -> OutOfFoldRisks:
        grid, brier = read_landmarks(self.landmarks), METRICS["brier"]
        windows = {s: study.window(s) for s in grid}
        obstacles = {s: brier.obstacle(window) for s, window in windows.items()}
        usable = [s for s in grid if not obstacles[s]]
        if not any(windows[s].known.case.any() for s in usable):
            raise DataError(
                f"No event is seen within a fully followed horizon of {self.horizon:g} at the landmarks "
                f"{grid}. Check their units, or shorten the horizon."
            )
        warn_undefined(((f"landmark {s:.12g}", reason) for s, reason in obstacles.items()), "skipped")
        folds, horizons = draw_folds(self.cv, 1, self.random_state, study), np.array([study.horizon])
        held_out = predict_held_out(models, X, y, study, usable, horizons, folds, self.n_jobs, self.verbose)
        if note := extract_note(study, held_out.windows, held_out.risks):
            warnings.warn(note, UserWarning, stacklevel=3)

        parts = []
        for s, share in brier.landmark_weights(held_out.windows).items():
            each = np.column_stack([risk[s] for risk in held_out.risks.values()])
            # Events between examinations are placed by the models' mean, which favours none of them.
            window, risks = held_out.windows[s].given(np.column_stack([each, np.nansum(each, axis=1)]))
            known, weight = window.weight > 0, share * window.weight / window.weight.sum()
            parts.append((risks[known, :-1], window.case[known], weight[known]))
        risks, case, weight = (np.concatenate(part) for part in zip(*parts, strict=True))
        return OutOfFoldRisks(pd.DataFrame(risks, columns=list(models)), case, weight / weight.mean())

    def _in_own_terms(self, X: Cohort, request: Request) -> tuple[Request, Endpoint | None]:
        """Check a request, and give its final causes by number, since a model inside may know no names."""
        check_is_fitted(self)
        self.schema_.check(read_schema(X))
        if request.path is not None:
            raise DataError(
                f"{type(self).__name__} was fitted to forecasts from the history alone, so it cannot follow "
                "a planned covariate path. Ask a model inside it."
            )
        if request.cause is None:
            return request, None
        endpoint = self._endpoint(request.cause)
        return replace(request, cause=endpoint.cause), endpoint

    def _endpoint(self, cause: Cause) -> Endpoint:
        return Endpoint.read(cause, self.event_names_, len(self.event_names_), None)

    def jump_times(self, X: Cohort, *, landmark: PerSubject | None = None) -> Array:
        """Return the times at which each subject's curves may jump or bend, of shape (n_subjects, k)."""
        check_is_fitted(self)
        start = "last_visit" if landmark is None else landmark
        return np.hstack([jump_times(model, X, start) for model in self._fitted()])

    def score(self, X: Cohort, y: OutcomeTable, sample_weight: PerSubject | None = None) -> float:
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
