"""A discrete hazard, from a classifier or from the scores of a survival learner."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from sksurvjm.base import innermost, unwrap
from sksurvjm.exceptions import DataError
from sksurvjm.landmark._bins import Bins, PersonPeriods
from sksurvjm.landmark._calibration import HazardCalibration, ScoreBlend
from sksurvjm.landmark._folds import folds_of_subjects
from sksurvjm.landmark._inner import fit_clone
from sksurvjm.landmark._sample import LandmarkSample, take_rows
from sksurvjm.landmark._scores import LEAST, classifier_scores, log_odds, survival_scores
from sksurvjm.landmark._survival import fit_survival
from sksurvjm.learners import adapt, adapt_final, with_defaults
from sksurvjm.numerics import Array, Index
from sksurvjm.records import finite, increasing, require, stored

_BINS, _BINS_OF_SCORES, _EVENTS_PER_BIN = 10, 20, 10
# By default a wide, long table gets fewer bins, down to three, so that it stays under about 2 GB.
_MOST_VALUES, _FEWEST_BINS = 250_000_000, 3
_FOLDS = 3
# A longer person-period table is thinned for a learner that is calibrated on the whole of it afterwards.
LONG_TABLE = 30_000
# A typical subject's curve is the median of so many rows', at even quantiles of the risk.
_TYPICAL_OF = 100
# A classifier is refitted while better weights for the partly seen bins would move this share of the events.
_REFIT_ABOVE, _MOST_FITS = 0.005, 12

Learners = list[BaseEstimator]


@stored("discrete_hazard")
@dataclass(frozen=True)
class DiscreteHazard:
    """The risk of each cause in each bin, for those who reach it. The learners are kept apart.

    Attributes
    ----------
    bins : Bins
    causes : list of int
        Those that occurred.
    calibration : HazardCalibration
    blend : ScoreBlend or None
        None if the learner's log odds are taken as they are.
    column : str or None
        The name under which a classifier gets the bin's number, if there are several.
    centres : ndarray of shape (n_bins, n_causes, n_forms), optional
        For survival learners, their mean scores in training.
    """

    bins: Bins
    causes: list[int]
    calibration: HazardCalibration
    blend: ScoreBlend | None
    column: str | None = None
    centres: Array | None = None
    interpolate = True

    @classmethod
    def of_classifier(
        cls, estimator: BaseEstimator, sample: LandmarkSample, n_bins: int | None, n_folds: int | str | None
    ) -> tuple[Learners, DiscreteHazard]:
        """Fit a classifier to a row for each subject, landmark and bin at risk."""
        bins = choose_bins(sample, n_bins)
        learners, fitted = cls._on_bins(estimator, sample, bins, n_folds)
        if fitted.blend is not None:
            return learners, fitted
        # If those at high risk leave all at once, the pooled hazard drops where nobody's own does. A
        # regression cannot follow that with one slope on the bin, and would put it down to the features.
        midway = np.full((len(sample.row), 1), bins.ends[len(bins) // 2])
        risk = fitted.incidence(learners, take_rows(sample.table, sample.row), midway).sum(axis=(1, 2))
        order = np.argsort(risk)
        below = np.cumsum(sample.weight[order]) / sample.weight.sum()
        levels = (np.arange(_TYPICAL_OF) + 0.5) / _TYPICAL_OF
        some = take_rows(sample.table, sample.row[order[np.searchsorted(below, levels)]])
        curves = fitted.incidence(learners, some, np.tile(bins.times, (len(some), 1))).sum(axis=1)
        even = bins.evened(np.median(curves, axis=0))
        return (learners, fitted) if even is None else cls._on_bins(estimator, sample, even, n_folds)

    @classmethod
    def _on_bins(
        cls, estimator: BaseEstimator, sample: LandmarkSample, bins: Bins, n_folds: int | str | None
    ) -> tuple[Learners, DiscreteHazard]:
        """Fit and calibrate a classifier, and again while that changes the weights of partly seen bins."""
        cells, column = bins.expand(sample), bin_column(sample.table, bins)
        if cells.event.all():
            raise DataError(
                "Every window ends in the event, so there is nothing to classify. Shorten the horizon."
            )
        every, weight = np.arange(len(cells.row)), bins.weights(sample, cells, bins.hazard[cells.bin])
        final, n_causes = adapt_final(estimator), len(sample.causes)
        thin = (
            len(every) > LONG_TABLE and n_folds is not None and final.takes_weights and not final.calibrated
        )
        taught = cells.thinned(weight) if thin else weight
        estimator = with_defaults(estimator, sample.rarity(int(np.count_nonzero(taught))))

        def features(chosen: Index) -> pd.DataFrame:
            return with_bin(sample.table, cells.row[chosen], cells.bin[chosen], column)

        def fit(learner: BaseEstimator, chosen: Index) -> BaseEstimator:
            chosen = chosen[taught[chosen] > 0]
            return fit_clone(
                learner, features(chosen), cells.event[chosen], cells.subject[chosen], taught[chosen]
            )

        def refitted(learner: BaseEstimator, train: Index, test: Index) -> Array:
            return _cell_scores(fit(learner, train), sample, bins, cells.row[test], cells.bin[test])

        some = np.union1d(every[::50], np.flatnonzero(cells.event))
        for attempt in range(1, _MOST_FITS + 1):
            model = fit(estimator, every)
            constant = not np.ptp(log_odds(model, features(some), n_causes), axis=0).any()
            trusted, odds = constant or adapt(unwrap(model)[1]).calibrated, hasattr(model, "predict_proba")
            folds = n_folds if n_folds != "auto" else None if trusted else _FOLDS
            held_out = _held_out(
                partial(refitted, getattr(model, "best_estimator_", estimator)), cells, folds
            )
            scores, blend = log_odds(model, features(every), n_causes) if held_out is None else held_out, None
            if held_out is not None or not odds:
                blend = ScoreBlend.fit(scores, cells, taught, -np.log(LEAST) - 1 if odds else np.inf)
            calibrate = partial(HazardCalibration.fit, _blended(scores, blend), rescale=blend is not None)
            if held_out is None and not trusted:  # its risks for its own training rows are too extreme
                return [model], cls(bins, sample.causes, calibrate(cells, weight, bins.shares), blend, column)
            adjusted, calibration, weight, moved = _calibrate_and_reweight(
                calibrate, bins, sample, cells, weight
            )
            if moved <= _REFIT_ABOVE or (held_out is not None and attempt > 1):
                break
            taught = cells.thinned(weight) if thin else weight
        return [model], cls(adjusted, sample.causes, calibration, blend, column)

    @classmethod
    def of_held_out(cls, model: BaseEstimator, sample: LandmarkSample, bins: Bins) -> DiscreteHazard:
        """Calibrate a classifier that has probabilities, on subjects whom it was not fitted to."""
        cells = bins.expand(sample)
        weight = bins.weights(sample, cells, bins.hazard[cells.bin])
        scores = _cell_scores(model, sample, bins, cells.row, cells.bin)
        blend = ScoreBlend.fit(scores, cells, weight, -np.log(LEAST) - 1)
        calibrate = partial(HazardCalibration.fit, blend(scores), rescale=True)
        adjusted, calibration, *_ = _calibrate_and_reweight(calibrate, bins, sample, cells, weight)
        return cls(adjusted, sample.causes, calibration, blend, bin_column(sample.table, bins))

    @classmethod
    def of_scores(
        cls, estimator: BaseEstimator, learners: Learners, sample: LandmarkSample, n_folds: int | str | None
    ) -> DiscreteHazard:
        """Calibrate the scores of fitted survival learners, which also finds which way they point."""
        at_once = adapt_final(estimator).task == "all causes"
        bins = Bins.learn(sample, _default_bins(sample, _BINS if at_once else _BINS_OF_SCORES))
        cells = bins.expand(sample)
        trained, place = np.unique(sample.row, return_inverse=True)
        table = take_rows(sample.table, trained)

        def scores(models: Learners, train: Index) -> tuple[Array, Array]:
            # A score has no natural zero, so those of different fits are compared from their means.
            found = survival_scores(models, table, bins.ends)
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
        blend = ScoreBlend.fit(found, cells, weight)
        adjusted, calibration, *_ = _calibrate_and_reweight(
            partial(HazardCalibration.fit, blend(found), rescale=True), bins, sample, cells, weight
        )
        return cls(adjusted, sample.causes, calibration, blend, centres=centres)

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
        if self.centres is not None:
            scores = (survival_scores(learners, features, self.bins.ends) - self.centres)[row, place]
        elif self.blend is None or self.blend.weights.shape[1] == 1:
            scores = log_odds(learners[0], with_bin(features, row, place, self.column), len(self.causes))
        else:
            table = with_bin(features, row, place, self.column)
            scores = classifier_scores(learners[0], table, len(self.bins), len(self.causes))
        risk = self.calibration.risk(_blended(scores, self.blend), place)
        risk = risk.reshape(len(features), len(self.bins), -1)
        return self.bins.incidence(risk.swapaxes(1, 2), elapsed)

    def _after_load(self) -> None:
        bins, line, blend, n = self.bins, self.calibration, self.blend, len(self.causes)
        require(
            increasing(bins.ends, 1)
            and finite(bins.pooled, least=0)
            and bins.pooled.shape == (n, len(bins.times)),
            "bins, with the incidence of each cause",
        )
        require(
            line.intercept.shape == line.slope.shape == (n, len(bins.ends))
            and finite(line.intercept, line.slope),
            "a line for each cause and bin",
        )
        if blend is not None:
            require(
                blend.limits.shape == (2, n, blend.weights.shape[-1]) == (2, *blend.weights.shape),
                "weights for each cause",
            )
            require(
                blend.heights.shape == blend.knots.shape == (n, blend.knots.shape[-1]),
                "a height at each knot",
            )
            require(
                blend.weights.size and blend.knots.size and finite(blend.weights, blend.knots, blend.heights),
                "a finite blend",
            )
        if self.centres is not None:
            require(
                blend
                and self.centres.shape == (len(bins.ends), *blend.weights.shape)
                and finite(self.centres),
                "a centre for each score",
            )


def _calibrate_and_reweight(
    calibrate: partial[HazardCalibration],
    bins: Bins,
    sample: LandmarkSample,
    cells: PersonPeriods,
    weight: Array,
) -> tuple[Bins, HazardCalibration, Array, float]:
    """Alternate between calibrating the scores and weighting the partly seen bins by the risks that gives.

    Returns the bins adjusted for those risks, the calibration, the weights, and the share of the expected
    events that the new weights move.
    """
    given = weight
    for _ in range(_MOST_FITS):
        calibration = calibrate(cells, weight, bins.shares)
        risk = calibration.risk(calibrate.args[0], cells.bin).sum(axis=1)
        hazard = -np.log1p(-np.clip(risk, LEAST, 1 - LEAST))
        adjusted = bins.adjusted(sample, cells, hazard)
        weight, before = adjusted.weights(sample, cells, hazard), weight
        if np.abs(weight - before) @ risk <= _REFIT_ABOVE * (weight @ risk):
            break
    return adjusted, calibration, weight, float(np.abs(weight - given) @ risk / (weight @ risk))


def choose_bins(sample: LandmarkSample, n_bins: int | None) -> Bins:
    """Return a classifier's bins: by default, as many as the events and the size of the table allow."""
    affordable = max(_MOST_VALUES // (len(sample.row) * (sample.table.shape[1] + 1)), _FEWEST_BINS)
    return Bins.learn(sample, n_bins or _default_bins(sample, min(_BINS, affordable)))


def bin_column(table: pd.DataFrame, bins: Bins) -> str | None:
    """Return a free name for the bin's number, if there are several bins."""
    column = "bin" if len(bins) > 1 else None
    while column in table.columns:
        column = f"_{column}"
    return column


def _cell_scores(model: BaseEstimator, sample: LandmarkSample, bins: Bins, row: Index, place: Index) -> Array:
    """Return all forms of a classifier's scores for some rows, each in the bin at a `place`."""
    (rows, position), n = np.unique(row, return_inverse=True), len(bins)
    table = with_bin(
        sample.table, rows.repeat(n), np.tile(range(n), len(rows)), bin_column(sample.table, bins)
    )
    return classifier_scores(model, table, n, len(sample.causes))[position * n + place]


def _default_bins(sample: LandmarkSample, most: int) -> int:
    return int(np.clip(sample.weight @ (sample.event > 0) / _EVENTS_PER_BIN + 1e-6, 1, most))


def with_bin(table: pd.DataFrame, row: Index, place: Index, column: str | None) -> pd.DataFrame:
    """Return some rows of a table, each with the number of a bin in `column`."""
    features = take_rows(table, row)
    return features if column is None else pd.concat([features, pd.Series(place * 1.0, name=column)], axis=1)


def _blended(scores: Array, blend: ScoreBlend | None) -> Array:
    return scores[..., 0] if blend is None else blend(scores)


def _held_out(
    score: Callable[[Index, Index], Array], cells: PersonPeriods, n_folds: int | str | None
) -> Array | None:
    """Return each cell's scores from a fit without its subject; None if a cause is too rare for folds."""
    if not isinstance(n_folds, int | np.integer):
        return None
    n_causes = cells.event.max()
    if any(len(np.unique(cells.subject[cells.event == k])) < n_folds for k in range(n_causes + 1)):
        return None
    folds = folds_of_subjects(n_folds, cells.event, cells.subject)
    order = np.argsort(np.concatenate([test for _, test in folds]))
    return np.concatenate([score(train, test) for train, test in folds])[order]
