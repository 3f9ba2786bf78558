"""Each kind of learner, fitted to landmark rows and turned into cumulative incidence at fixed times."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sksurvjm.base import innermost, unwrap
from sksurvjm.cohort import count_before, count_up_to, name_list, structured_outcome
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.landmark._inner import fit_clone
from sksurvjm.numerics import Array
from sksurvjm.prediction import is_lifelines, survival_on_grid

# A curve that may be interpolated is read at no more times than this, so that the cost of a prediction does
# not grow with the training set.
_MOST_TIMES = 500


@dataclass(frozen=True)
class Sample:
    """Training rows, with time counted from the landmark and censored at the horizon."""

    features: pd.DataFrame
    time: Array
    event: NDArray[np.int64]
    subject: NDArray[np.intp]
    weight: Array

    def take(self, keep: NDArray[np.bool_]) -> Sample:
        """Return the chosen rows."""
        features = self.features[keep].reset_index(drop=True)
        return Sample(features, self.time[keep], self.event[keep], self.subject[keep], self.weight[keep])


@dataclass(frozen=True)
class CauseSpecific:
    """One survival learner per cause, each censored at the other causes.

    Attributes
    ----------
    learners : dict
        By cause; a cause that never occurred has none.
    times : ndarray
        Where the curves are read.
    interpolate : bool
        Whether the curves run straight between those times, or are steps.
    follow_up : pandas.Series, optional
        For a stratified learner, the last training time in each stratum; the index names their columns.
    """

    learners: dict[int, Any]
    times: Array
    interpolate: bool
    follow_up: pd.Series | None

    @classmethod
    def fit(cls, estimator: Any, sample: Sample, n_bins: int | None) -> CauseSpecific:
        """Fit the learners, on outcome times rounded to at most `n_bins` values if given."""
        time, failed = sample.time, sample.event > 0
        times = np.unique(np.append(time[failed], time.max()))
        binned = n_bins is not None and len(np.unique(time)) > n_bins
        if binned:
            assert n_bins is not None
            times = _bin_ends(time, failed, n_bins)
            time = _rounded(time, failed, times)
        elif is_lifelines(estimator):
            times = _bin_ends(time, failed, _MOST_TIMES)
        if stores_curves(estimator) and len(np.unique(time)) == 1:
            raise DataError(
                f"Every window ends {time[0]:g} after its landmark, and a survival tree needs two different "
                "times. Use a classifier, which needs only how each window ends."
            )
        follow_up = _follow_up_by_stratum(estimator, sample.features, time)
        if follow_up is not None:
            times = np.union1d(times, follow_up)
        causes = np.unique(sample.event[failed]).tolist()
        learners = {k: _fit_survival(estimator, sample, time, sample.event == k) for k in causes}
        return cls(learners, times, binned or is_lifelines(estimator), follow_up)

    def reach(self, features: pd.DataFrame) -> Array:
        """Return how long after the landmark each row's curve is known."""
        if self.follow_up is None:
            return np.full(len(features), self.times[-1])
        strata = pd.MultiIndex.from_frame(features[list(self.follow_up.index.names)])
        place = self.follow_up.index.get_indexer(strata)
        if (place < 0).any():
            raise DataError(
                f"The strata {first_few(strata[place < 0].unique())} of {first_few(strata.names)} were not "
                "seen in training, so have no baseline; merge rare strata into others."
            )
        return self.follow_up.to_numpy()[place]

    def has_curves(self, features: pd.DataFrame) -> bool:
        """Return whether the learner gives survival curves; many have the method but refuse some settings."""
        try:
            self.incidence(features.iloc[:1], max(self.learners))
        except (AttributeError, NotImplementedError, ValueError):
            return False
        return True

    def scores(self, features: pd.DataFrame) -> pd.DataFrame:
        """Return each learner's own score."""
        return pd.DataFrame({f"cause {k}": model.predict(features) for k, model in self.learners.items()})

    def incidence(self, features: pd.DataFrame, n_causes: int) -> Array:
        """Return the cumulative incidence, of shape (n, n_causes, n_times), level past a row's `reach`."""
        hazard = np.zeros((len(features), n_causes, len(self.times)))
        n_known = count_up_to(self.times, self.reach(features))
        for size in np.unique(n_known):
            rows = n_known == size
            for cause, model in self.learners.items():
                survival = _survival(model, features[rows].reset_index(drop=True), self.times[:size])
                hazard[rows, cause - 1, :size] = -np.log(np.clip(survival, np.finfo(float).tiny, 1))
        np.maximum.accumulate(hazard, axis=2, out=hazard)
        # Each drop in overall survival is shared among the causes in proportion to their hazards.
        drop = np.diff(-np.expm1(-hazard.sum(axis=1, keepdims=True)), prepend=0)
        jump = np.diff(hazard, prepend=0)
        total = jump.sum(axis=1, keepdims=True)
        return np.cumsum(drop * jump / np.where(total > 0, total, 1), axis=2)


@dataclass(frozen=True)
class AtHorizon:
    """A classifier of how the window ends: in no event (0) or in each cause.

    Attributes
    ----------
    classifier : estimator
    times : ndarray
    timing : ndarray of shape (n_causes, n_times)
        The share of each cause's training cases that had happened by each time.
    ranker : CauseSpecific, optional
        Survival learners with no curves, whose scores are the classifier's features.
    """

    classifier: Any
    times: Array
    timing: Array
    ranker: CauseSpecific | None
    interpolate = True

    @classmethod
    def fit(
        cls, classifier: Any, sample: Sample, n_causes: int, ranker: CauseSpecific | None = None
    ) -> AtHorizon:
        """Fit to rows whose status at the horizon is known, weighted to stand for the censored ones too."""
        if hasattr(classifier, "decision_function") and not hasattr(classifier, "predict_proba"):
            classifier = CalibratedClassifierCV(classifier, ensemble=False)
        features = sample.features if ranker is None else ranker.scores(sample.features)
        fitted = fit_clone(classifier, features, sample.event, sample.subject, sample.weight)
        if not hasattr(fitted, "predict_proba"):
            raise TypeError(
                f"{type(fitted).__name__} gives only classes, and no risks. Choose a classifier "
                "that has predict_proba or decision_function."
            )
        times = _bin_ends(sample.time, sample.event > 0, _MOST_TIMES)
        position = count_before(times, sample.time)
        cases = np.cumsum(
            [
                np.bincount(position, sample.weight * (sample.event == k + 1), len(times))
                for k in range(n_causes)
            ],
            axis=1,
        )
        return cls(fitted, times, cases / np.where(cases[:, -1:] > 0, cases[:, -1:], 1), ranker)

    @classmethod
    def of_scores(cls, ranker: CauseSpecific, sample: Sample, n_causes: int) -> AtHorizon:
        """Turn scores into probabilities by logistic regression, which also finds which way they point."""
        return cls.fit(make_pipeline(StandardScaler(), LogisticRegression()), sample, n_causes, ranker)

    def reach(self, features: pd.DataFrame) -> Array:
        """Return how long after the landmark each row's curve is known."""
        return np.full(len(features), self.times[-1])

    def incidence(self, features: pd.DataFrame, n_causes: int) -> Array:
        """Return the cumulative incidence, of shape (n, n_causes, n_times)."""
        risk = np.zeros((len(features), n_causes + 1))
        inputs = features if self.ranker is None else self.ranker.scores(features)
        risk[:, self.classifier.classes_] = self.classifier.predict_proba(inputs)
        return risk[:, 1:, None] * self.timing


def stores_curves(estimator: Any) -> bool:
    """Return whether a learner keeps a curve in each leaf; scikit-survival's trees mark it by an option."""
    return bool(_options(estimator, "low_memory"))


def _options(estimator: Any, name: str) -> list[str]:
    params = estimator.get_params() if hasattr(estimator, "get_params") else ()
    return [key for key in params if key.rpartition("__")[2] == name]


def _follow_up_by_stratum(estimator: Any, features: pd.DataFrame, time: Array) -> pd.Series | None:
    """Return the last time in each stratum of a Cox learner, lifelines' or ours, if it has strata."""
    names = name_list(getattr(innermost(estimator), "strata", None))
    if not names or not set(names) <= set(features.columns):
        return None
    codes, strata = pd.MultiIndex.from_frame(features[names]).factorize()
    return pd.Series(time).groupby(codes).max().set_axis(strata.set_names(names))


def _bin_ends(time: Array, failed: NDArray[np.bool_], n_bins: int) -> Array:
    """Return the ends of bins that hold about equal numbers of events, and reach the last time."""
    quantiles = np.quantile(time[failed], np.arange(1, n_bins) / n_bins, method="inverted_cdf")
    return np.unique(np.append(quantiles, time.max()))


def _rounded(time: Array, failed: NDArray[np.bool_], ends: Array) -> Array:
    """Return the times moved to the ends of their bins."""
    bounds = np.append(0.0, ends)
    k = count_before(ends, time)
    # As in a life table, a censored row counts for a bin only if it lasted through half of it.
    counts = failed | (2 * time >= bounds[k] + ends[k])
    return np.where(counts, ends[k], np.maximum(bounds[k], ends[0] / 2))


def _fit_survival(estimator: Any, sample: Sample, time: Array, event: NDArray[np.bool_]) -> Any:
    if is_lifelines(estimator):
        table = sample.features.assign(_time=time, _event=event)
        weighted = {}
        if np.any(sample.weight != 1):
            table["_weight"], weighted = sample.weight, {"weights_col": "_weight"}
        return deepcopy(estimator).fit(table, duration_col="_time", event_col="_event", **weighted)
    # Coxnet gives no curves unless it is asked for them before the fit.
    estimator = clone(estimator).set_params(**dict.fromkeys(_options(estimator, "fit_baseline_model"), True))
    return fit_clone(
        estimator, sample.features, structured_outcome(event, time), sample.subject, sample.weight
    )


def _survival(model: Any, features: Any, times: Array) -> Array:
    """Return a fitted learner's survival curves, of shape (n, n_times)."""
    transformers, final = unwrap(model)
    for transformer in transformers:
        features = transformer.transform(features)
    return survival_on_grid(final, features, times)[0]
