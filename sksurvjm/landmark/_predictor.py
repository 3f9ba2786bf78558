"""Any survival learner or classifier, trained on landmark rows."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import is_classifier, is_regressor
from sklearn.utils import Tags, gen_batches
from sklearn.utils.validation import check_is_fitted

from sksurvjm.base import SurvivalEstimator, innermost, read_sample_weight, read_times
from sksurvjm.cohort import Rows, later, read_rows, require_columns, upper_edge
from sksurvjm.exceptions import DataError, UndefinedWarning, first_few
from sksurvjm.hazard import join_outcome
from sksurvjm.landmark._inner import check_finite, naming_bad_features
from sksurvjm.landmark._learners import AtHorizon, CauseSpecific, Sample, stores_curves
from sksurvjm.metrics import censoring_weights, concordance
from sksurvjm.numerics import Array
from sksurvjm.prediction import is_lifelines

_DEFAULT_BINS = 32
# A learner's curves have a value at every training event time, so they are read a few subjects at a time.
_VALUES_PER_BATCH = 2_000_000


class LandmarkPredictor(SurvivalEstimator):
    """Predict the risk of an event after a landmark, given the history up to it, with any learner.

    This is the last step after a :class:`LandmarkBuilder`. One learner is trained on the rows of all the
    grid landmarks, with time counted from the landmark and censored at the horizon. It serves landmarks
    inside the grid's range and times up to the horizon; any other prediction is NaN, with a warning.

    Parameters
    ----------
    estimator : object
        The learner, which is copied. It may be a pipeline or a search: its steps get a `y` with one entry
        per row, and its folds keep each subject's rows together.

        - A scikit-survival estimator or a lifelines regression fitter is fitted once per cause. If it gives
          only a score, a logistic regression turns that into a risk at the horizon.
        - A scikit-learn classifier learns how the window ends, from the rows not censored inside it,
          weighted by the inverse of their chance of that. Before the horizon, its risk is scaled by the
          share of the training cases that had happened by then.
    n_bins : int, None or "auto", default="auto"
        Round a survival learner's outcome times to this many bins, and interpolate between them. "auto" is
        32 for scikit-survival's trees and forests, which store a curve per leaf, and otherwise None.
    censoring : estimator, optional
        For a classifier, a survival model of the censoring given the features. By default the weights are
        Kaplan-Meier's, at each landmark.

    Attributes
    ----------
    estimators_ : list
        The fitted classifier, or one fitted survival learner for each cause that occurred.
    estimator_ : object
        The first of them.
    landmarks_ : ndarray of float
        The grid landmarks that had training rows.
    horizon_ : float
        The builder's horizon, or the longest follow-up after a landmark if that is shorter.
    n_causes_ : int
    feature_names_in_ : ndarray of object
    n_features_in_ : int
    """

    def __init__(
        self, estimator: Any, *, n_bins: int | Literal["auto"] | None = "auto", censoring: Any = None
    ) -> None:
        self.estimator = estimator
        self.n_bins = n_bins
        self.censoring = censoring

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Train the learner on the grid landmarks at which each subject was at risk.

        Parameters
        ----------
        X : pandas.DataFrame
            The rows of a :class:`LandmarkBuilder`.
        y : dataframe or structured array
            One row per subject.
        sample_weight : array-like of shape (n_subjects,), optional
        """
        classifies, n_bins = self._read_parameters()
        rows = read_rows(X, "landmark")
        assert rows.grid is not None and rows.grid_position is not None
        outcome = rows.outcome(y)
        spells = join_outcome(rows, outcome)
        weight = read_sample_weight(sample_weight, outcome.ids)[spells.subject]
        landmark = rows.grid[rows.grid_position[spells.row]]
        # scikit-learn refuses a mix of text and other column names, and the builder adds one of text.
        features = rows.features.take(spells.row).rename(columns=str)
        sample = Sample(features, spells.stop, spells.event, spells.subject, weight).take(weight > 0)
        landmark = landmark[weight > 0]
        _check_events(sample)
        if len(np.unique(landmark)) == 1:  # a constant column would make a regression singular
            sample = replace(sample, features=sample.features.drop(columns="landmark", errors="ignore"))

        model: CauseSpecific | AtHorizon
        with naming_bad_features(sample.features, rows.ids[sample.subject]):
            if classifies:
                known, landmark = self._known_at_horizon(sample, landmark, rows)
                model = AtHorizon.fit(self.estimator, known, outcome.n_causes)
                self.estimators_ = [model.classifier]
            else:
                model = CauseSpecific.fit(self.estimator, sample, n_bins)
                self.estimators_ = list(model.learners.values())
                if not model.has_curves(sample.features):
                    known, landmark = self._known_at_horizon(sample, landmark, rows)
                    model = AtHorizon.of_scores(model, known, outcome.n_causes)
        self._model, self._columns = model, list(sample.features.columns)
        self.estimator_ = self.estimators_[0]
        self.landmarks_, self.horizon_ = np.unique(landmark), float(model.times[-1])
        self.n_causes_ = outcome.n_causes
        self.feature_names_in_ = np.asarray(rows.features.columns, dtype=object)
        self.n_features_in_ = len(self.feature_names_in_)
        return self

    def predict(self, X: Any) -> Array:
        """Return each subject's risk score at their own landmark: the risk of any event by the horizon.

        Outside the grid's range this is an extrapolation, good only for ranking.
        """
        rows = self._read(X)
        return self._risk(rows, rows.own_rows())

    def predict_cumulative_incidence(self, X: Any, times: ArrayLike) -> Array:
        """Predict the probability of no event, and of each cause, between the landmark and each time.

        Parameters
        ----------
        X : pandas.DataFrame
            The rows of ``LandmarkBuilder.transform``.
        times : array of shape (n_times,) or (n_subjects, n_times)
            On the study clock. A time before the landmark gives survival 1.

        Returns
        -------
        ndarray of shape (n_subjects, n_causes + 1, n_times)
            Survival first. NaN for a landmark outside the grid's range, or a time past the horizon or the
            training follow-up.
        """
        rows = self._read(X)
        own = rows.own_rows()
        times, landmark = read_times(times, len(own)), rows.start[own, None]
        ahead = later(times, landmark)
        # A step that is tied with a time on the study clock has happened by then.
        elapsed = (times if self._model.interpolate else upper_edge(times)) - landmark
        incidence = self._incidence(rows, own, np.where(ahead, elapsed, 0))
        result = np.concatenate([np.maximum(1 - incidence.sum(axis=1, keepdims=True), 0), incidence], axis=1)

        served = rows.served(self.landmarks_)[own, None]
        reach = self._model.reach(rows.features.take(own))[:, None]
        undefined = ahead & (~served | later(times, landmark + reach))
        if undefined.any():
            shorter = ", or a stratum's follow-up if that is shorter" * bool((reach < self.horizon_).any())
            warnings.warn(
                f"Predictions for subjects {first_few(rows.ids[undefined.any(axis=1)])} are NaN: the model "
                f"serves landmarks from {self.landmarks_[0]:g} to {self.landmarks_[-1]:g}, and times up to "
                f"{self.horizon_:g} after the landmark{shorter}. Widen the builder's landmarks or horizon.",
                UndefinedWarning,
                stacklevel=2,
            )
        return np.where(undefined[:, None], np.nan, result)

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Return the concordance within the horizon, comparing only subjects at the same grid landmark."""
        rows = self._read(X)
        assert rows.grid_position is not None
        outcome = rows.outcome(y)
        spells = join_outcome(rows, outcome)
        risk, landmark = self._risk(rows, spells.row), rows.grid_position[spells.row]
        weight = read_sample_weight(sample_weight, outcome.ids)[spells.subject]
        return concordance(spells.start, spells.stop, spells.event, risk, landmark, weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if hasattr(self.estimator, "__sklearn_tags__"):
            tags.input_tags.allow_nan = self.estimator.__sklearn_tags__().input_tags.allow_nan
        return tags

    def _read_parameters(self) -> tuple[bool, int | None]:
        """Return whether the learner is a classifier, and the number of bins."""
        if not _is_learner(self.estimator):
            raise TypeError(
                "estimator must be a survival learner or a classifier: a scikit-survival estimator, a "
                "lifelines regression fitter such as CoxPHFitter(), or a scikit-learn classifier; "
                f"got {self.estimator!r}."
            )
        classifies = hasattr(self.estimator, "__sklearn_tags__") and is_classifier(self.estimator)
        if self.censoring is not None and not classifies:
            raise ValueError("censoring is for classifiers; a survival learner handles censoring itself.")
        if self.n_bins == "auto":
            return classifies, _DEFAULT_BINS if stores_curves(self.estimator) else None
        if self.n_bins is not None and classifies:
            raise ValueError(
                "n_bins is for survival learners; a classifier sees only the status at the horizon."
            )
        if self.n_bins is not None and not (isinstance(self.n_bins, int | np.integer) and self.n_bins >= 1):
            raise ValueError(f'n_bins must be a whole number above 0, None or "auto"; got {self.n_bins!r}.')
        return classifies, self.n_bins

    def _known_at_horizon(self, sample: Sample, landmark: Array, rows: Rows) -> tuple[Sample, Array]:
        """Return the rows not censored inside their window, weighted to stand for all, and the landmarks."""
        assert rows.horizon is not None
        weight = np.zeros(len(landmark))
        uncovered = []
        for value in np.unique(landmark):
            at = landmark == value
            part = sample.take(at)
            found = censoring_weights(
                part.time, part.event, 0.0, rows.horizon, part.weight, self.censoring, part.features
            )
            if found.covered:
                weight[at] = found.weight
            else:
                uncovered.append(value)
        if uncovered:
            problem = f"No one is followed for {rows.horizon:g} after the landmarks {first_few(uncovered)}"
            if not weight.any():
                raise DataError(f"{problem}, so the status at the horizon is unknown. Shorten the horizon.")
            warnings.warn(f"{problem}, so they are left out of the fit.", UndefinedWarning, stacklevel=3)
        known = replace(sample, weight=weight).take(weight > 0)
        _check_events(known)
        if len(np.unique(known.event)) == 1:
            raise DataError(
                "Every window ends in the event, so there is nothing to classify. Shorten the horizon."
            )
        return known, landmark[weight > 0]

    def _read(self, X: Any) -> Rows:
        check_is_fitted(self)
        rows = read_rows(X, "landmark")
        features = rows.features.rename(columns=str)
        require_columns(self._columns, features.columns)
        return replace(rows, features=features)

    def _risk(self, rows: Rows, chosen: NDArray[np.intp]) -> Array:
        return self._incidence(rows, chosen, np.full((len(chosen), 1), self.horizon_)).sum(axis=(1, 2))

    def _incidence(self, rows: Rows, chosen: NDArray[np.intp], elapsed: Array) -> Array:
        """Return the chosen rows' cumulative incidence at times since their landmark."""
        features = rows.features[self._columns].take(chosen).reset_index(drop=True)
        ids = rows.ids[rows.subject[chosen]]
        knots = np.append(0.0, self._model.times)
        position = np.interp(elapsed, knots, np.arange(len(knots)))[:, None]
        left = np.searchsorted(knots, elapsed, side="right")[:, None] - 1
        share = (position - left) * self._model.interpolate
        result = np.empty((len(chosen), self.n_causes_, elapsed.shape[1]))
        for batch in gen_batches(len(chosen), max(1, _VALUES_PER_BATCH // len(knots))) if len(chosen) else ():
            with naming_bad_features(features.iloc[batch], ids[batch]):
                curves = self._model.incidence(features.iloc[batch], self.n_causes_)
            curves = np.concatenate([np.zeros_like(curves[..., :1]), curves, curves[..., -1:]], axis=2)
            low, high = (np.take_along_axis(curves, left[batch] + k, axis=2) for k in (0, 1))
            result[batch] = low + share[batch] * (high - low)
        if (failed := np.isnan(result).any(axis=(1, 2))).any():
            check_finite(features[failed], ids[failed])
        return result


def _is_learner(estimator: Any) -> bool:
    if isinstance(estimator, type) or not hasattr(estimator, "fit"):
        return False
    if not hasattr(estimator, "get_params"):
        return is_lifelines(estimator)
    final = innermost(estimator)
    # Some survival learners are regressors too, so only scikit-learn's own regressors can be told apart.
    return not (type(final).__module__.startswith("sklearn.") and is_regressor(final))


def _check_events(sample: Sample) -> None:
    if not sample.event.any():
        raise DataError(
            "There are no events within the horizon of any landmark. Check the units of landmarks and "
            "horizon, or lengthen the horizon."
        )
