"""A discrete hazard, from a classifier or from the scores of a survival learner."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier

from sksurvjm.base import innermost, unwrap
from sksurvjm.exceptions import DataError
from sksurvjm.landmark._bins import Bins, Cells
from sksurvjm.landmark._calibration import Calibration
from sksurvjm.landmark._folds import folds_of_subjects
from sksurvjm.landmark._inner import fit_clone
from sksurvjm.landmark._libraries import learns_all_causes, parameters, risk_score
from sksurvjm.landmark._sample import Sample, take_rows
from sksurvjm.landmark._stopping import stopping_as_for
from sksurvjm.landmark._survival import fit_survival, incidence_of_all_causes
from sksurvjm.numerics import Array, Index

_BINS, _BINS_OF_SCORES, _EVENTS_PER_BIN = 10, 20, 10
# By default a wide, long table gets fewer bins, down to three, so that it stays under about 2 GB.
_MOST_VALUES, _FEWEST_BINS = 250_000_000, 3
_FOLDS = 3
# A classifier is refitted while better weights for the partly seen bins would move this share of the events.
_REFIT_ABOVE, _MOST_FITS = 0.005, 12
_LEAST = 1e-9

Learners = list[BaseEstimator]


@dataclass(frozen=True)
class DiscreteHazard:
    """The risk of each cause in each bin, for those who reach it. The learners are kept apart.

    Attributes
    ----------
    bins : Bins
    causes : list of int
        Those that occurred.
    calibration : Calibration
    column : str or None
        The name under which a classifier gets the bin's number, if there are several.
    centres : ndarray of shape (n_bins, n_causes), optional
        For survival learners, their mean scores in training.
    """

    bins: Bins
    causes: list[int]
    calibration: Calibration
    column: str | None = None
    centres: Array | None = None
    interpolate = True

    @classmethod
    def of_classifier(
        cls, estimator: BaseEstimator, sample: Sample, n_bins: int | None, n_folds: int | str | None
    ) -> tuple[Learners, DiscreteHazard]:
        """Fit a classifier to a row for each subject, landmark and bin at risk."""
        affordable = max(_MOST_VALUES // (len(sample.row) * (sample.table.shape[1] + 1)), _FEWEST_BINS)
        bins = Bins.learn(sample, n_bins or _default_bins(sample, min(_BINS, affordable)))
        cells, column = bins.expand(sample), "bin" if len(bins) > 1 else None
        while column in sample.table.columns:
            column = f"_{column}"
        if cells.event.all():
            raise DataError(
                "Every window ends in the event, so there is nothing to classify. Shorten the horizon."
            )

        def features(chosen: Index) -> pd.DataFrame:
            return _with_bin(sample.table, cells.row[chosen], cells.bin[chosen], column)

        def fit(learner: BaseEstimator, chosen: Index) -> BaseEstimator:
            chosen = chosen[weight[chosen] > 0]
            return fit_clone(
                learner, features(chosen), cells.event[chosen], cells.subject[chosen], weight[chosen]
            )

        def scores(model: BaseEstimator, chosen: Index) -> Array:
            return _log_odds(model, features(chosen), len(sample.causes))

        def refitted(learner: BaseEstimator, train: Index, test: Index) -> Array:
            return scores(fit(learner, train), test)

        every, weight = np.arange(len(cells.row)), bins.weights(sample, cells, bins.hazard[cells.bin])
        for attempt in range(1, _MOST_FITS + 1):
            model = fit(estimator, every)
            found, odds = scores(model, every), hasattr(model, "predict_proba")
            honest = _gives_honest_odds(model) or not np.ptp(found, axis=0).any()
            folds = n_folds if n_folds != "auto" else None if honest else _FOLDS
            chosen = stopping_as_for(
                getattr(model, "best_estimator_", estimator), int(np.count_nonzero(weight))
            )
            held_out = _held_out(partial(refitted, chosen), cells, folds)
            calibrate = partial(
                Calibration.fit,
                found if held_out is None else held_out,
                rescale=held_out is not None or not odds,
                certain=-np.log(_LEAST) - 1 if odds else np.inf,
            )
            if held_out is None and not honest:  # its own risks for its training rows are not to be trusted
                return [model], cls(bins, sample.causes, calibrate(cells, weight, bins.shares), column)
            adjusted, calibration, weight, moved = _settle(calibrate, bins, sample, cells, weight)
            if moved <= _REFIT_ABOVE or (held_out is not None and attempt > 1):
                break
        return [model], cls(adjusted, sample.causes, calibration, column)

    @classmethod
    def of_scores(
        cls, estimator: BaseEstimator, learners: Learners, sample: Sample, n_folds: int | str | None
    ) -> DiscreteHazard:
        """Calibrate the scores of fitted survival learners, which also finds which way they point."""
        at_once = learns_all_causes(estimator)
        bins = Bins.learn(sample, _default_bins(sample, _BINS if at_once else _BINS_OF_SCORES))
        cells = bins.expand(sample)
        trained, place = np.unique(sample.row, return_inverse=True)
        table = take_rows(sample.table, trained)

        def scores(models: Learners, train: Index) -> tuple[Array, Array]:
            # A score has no natural zero, so those of different fits are compared from their means.
            found = _survival_scores(models, table, bins.ends)
            centres = np.average(found[place[train]], axis=0, weights=sample.weight[train])
            return found[np.searchsorted(trained, cells.row), cells.bin] - centres[cells.bin], centres

        def refitted(_: Index, test: Index) -> Array:
            train = np.flatnonzero(~np.isin(sample.subject, cells.subject[test]))
            part, causes = sample.take(train), [sample.causes] if at_once else [[k] for k in sample.causes]
            chosen = [getattr(learner, "best_estimator_", estimator) for learner in learners]
            models = [fit_survival(model, part, own)[0] for model, own in zip(chosen, causes, strict=True)]
            return scores(models, train)[0][test]

        found, centres = scores(learners, np.arange(len(place)))
        if (held_out := _held_out(refitted, cells, _FOLDS if n_folds == "auto" else n_folds)) is not None:
            found = held_out
        if not np.isfinite(found).all():
            raise ValueError(
                f"{type(innermost(estimator)).__name__} gave scores that are not finite, as a booster does "
                "when it runs away. Use a lower learning rate, shallower trees or a stronger penalty."
            )
        weight = bins.weights(sample, cells, bins.hazard[cells.bin])
        adjusted, calibration, *_ = _settle(
            partial(Calibration.fit, found, rescale=True), bins, sample, cells, weight
        )
        return cls(adjusted, sample.causes, calibration, centres=centres)

    @property
    def times(self) -> Array:
        """The times since the landmark at which the curves bend."""
        return self.bins.times

    @property
    def values_per_row(self) -> int:
        """How many numbers a prediction for one row holds, but for its answer."""
        return 20 * len(self.bins)

    def reach(self, features: pd.DataFrame) -> Array:
        """Return how long after the landmark each row's curve is known."""
        return np.full(len(features), self.times[-1])

    def incidence(self, learners: Learners, features: pd.DataFrame, elapsed: Array) -> Array:
        """Return the incidence of `causes`, of shape (n, n_causes, m), at times since the landmark."""
        row, place = np.divmod(np.arange(len(features) * len(self.bins)), len(self.bins))
        if self.centres is None:
            scores = _log_odds(learners[0], _with_bin(features, row, place, self.column), len(self.causes))
        else:
            scores = (_survival_scores(learners, features, self.bins.ends) - self.centres)[row, place]
        risk = self.calibration.risk(scores, place).reshape(len(features), len(self.bins), -1)
        return self.bins.incidence(risk.swapaxes(1, 2), elapsed)


def _settle(
    calibrate: partial[Calibration], bins: Bins, sample: Sample, cells: Cells, weight: Array
) -> tuple[Bins, Calibration, Array, float]:
    """Alternate between calibrating the scores and weighting the partly seen bins by the risks that gives.

    Returns the bins adjusted for those risks, the calibration, the weights, and the share of the expected
    events that the new weights move.
    """
    given = weight
    for _ in range(_MOST_FITS):
        calibration = calibrate(cells, weight, bins.shares)
        risk = calibration.risk(calibrate.args[0], cells.bin).sum(axis=1)
        hazard = -np.log1p(-np.clip(risk, _LEAST, 1 - _LEAST))
        adjusted = bins.adjusted(sample, cells, hazard)
        weight, before = adjusted.weights(sample, cells, hazard), weight
        if np.abs(weight - before) @ risk <= _REFIT_ABOVE * (weight @ risk):
            break
    return adjusted, calibration, weight, float(np.abs(weight - given) @ risk / (weight @ risk))


def _gives_honest_odds(model: BaseEstimator) -> bool:
    """Return whether a fitted classifier is a plain regression, or has calibrated itself out of fold."""
    final = unwrap(model)[1]
    linear = hasattr(final, "coef_") and "learning_rate" not in parameters(final)
    calibrated = isinstance(final, CalibratedClassifierCV | StackingClassifier)
    return hasattr(final, "predict_proba") and (linear or calibrated)


def _default_bins(sample: Sample, most: int) -> int:
    return int(np.clip(sample.weight @ (sample.event > 0) / _EVENTS_PER_BIN + 1e-6, 1, most))


def _with_bin(table: pd.DataFrame, row: Index, place: Index, column: str | None) -> pd.DataFrame:
    features = take_rows(table, row)
    return features if column is None else pd.concat([features, pd.Series(place * 1.0, name=column)], axis=1)


def _log_odds(model: BaseEstimator, features: pd.DataFrame, n_causes: int) -> Array:
    """Return a classifier's score for each cause against no event: the log odds, if it has probabilities."""
    scores = np.full((len(features), n_causes + 1), np.log(_LEAST))
    classes = np.asarray(model.classes_, dtype=np.intp)
    if hasattr(model, "predict_proba"):
        scores[:, classes] = np.log(np.maximum(np.asarray(model.predict_proba(features), np.float64), _LEAST))
    elif hasattr(model, "decision_function"):
        margin = model.decision_function(features)
        scores[:, classes] = margin if margin.ndim > 1 else margin[:, None] * [0, 1]
    else:
        raise TypeError(
            f"{type(model).__name__} gives only classes, and no risks. Choose a classifier that has "
            "predict_proba or decision_function."
        )
    return scores[:, 1:] - scores[:, :1]


def _survival_scores(learners: Learners, features: pd.DataFrame, ends: Array) -> Array:
    """Return survival learners' scores, of shape (n, n_bins, n_causes)."""
    if not learns_all_causes(learners[0]):
        scores = np.column_stack([risk_score(model, features) for model in learners])
        return np.broadcast_to(scores[:, None], (len(scores), len(ends), len(learners)))
    # The logarithm of each cause's share of the cumulative hazard.
    incidence = np.maximum(incidence_of_all_causes(learners[0], features, ends), _LEAST).swapaxes(1, 2)
    total = np.minimum(incidence.sum(axis=2, keepdims=True), 1 - _LEAST)
    return np.log(-np.log1p(-total) * incidence / total)


def _held_out(
    score: Callable[[Index, Index], Array], cells: Cells, n_folds: int | str | None
) -> Array | None:
    """Return each cell's scores from a fit without its subject; None if a cause is too rare for folds."""
    if not isinstance(n_folds, int | np.integer):
        return None
    n_causes = cells.event.max()
    if any(len(np.unique(cells.subject[cells.event == k])) < n_folds for k in range(n_causes + 1)):
        return None
    scores = np.empty((len(cells.row), n_causes))
    for train, test in folds_of_subjects(n_folds, cells.event, cells.subject):
        scores[test] = score(train, test)
    return scores
