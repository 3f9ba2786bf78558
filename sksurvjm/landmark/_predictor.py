"""Any survival learner or classifier, trained on landmark rows."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, gen_batches, get_tags
from sklearn.utils.validation import check_is_fitted

from sksurvjm.base import (
    DynamicEstimator,
    PartitionedCohort,
    Prediction,
    Request,
    WeightType,
    conditioned,
    innermost,
    read_weights,
    unwrap,
)
from sksurvjm.cohort import (
    Cohort,
    KeepsSchema,
    Outcome,
    OutcomeTable,
    PerSubject,
    Rows,
    Schema,
    UnseenRule,
    by_partition,
    later,
    read_rows,
    upper_edge,
)
from sksurvjm.exceptions import DataError, UndefinedWarning, first_few
from sksurvjm.hazard import N_DRAWS, Endpoint, choose_resolution, learned_cause, spread_spells
from sksurvjm.landmark._discrete import DiscreteHazard
from sksurvjm.landmark._inputs import LearnerInputs, check_finite, naming_bad_features
from sksurvjm.landmark._partitioned import fit_partitions
from sksurvjm.landmark._sample import LandmarkSample, take_rows
from sksurvjm.landmark._survival import LearnerCurves, stores_curves
from sksurvjm.learners import DaskBooster, adapt, adapt_final, takes_weights, with_defaults
from sksurvjm.metrics import concordance
from sksurvjm.numerics import Array, Index
from sksurvjm.partitions import is_partitioned, refuse
from sksurvjm.records import increasing, require, stored

_BINS_OF_TREES = 32
# The most that sampling weights may lengthen the table of a learner that takes none.
_MOST_COPIES = 5
# A learner's curves have a value at every training event time, so they are read a few subjects at a time.
_VALUES_PER_BATCH = 2_000_000


@stored("landmark_learner")
class LandmarkPredictor(KeepsSchema, DynamicEstimator):
    """Predict the risk of an event after a landmark, given the history up to it, with any learner.

    This is the last step after a :class:`LandmarkBuilder`. One learner is trained on the rows of all the
    landmarks, with time counted from the landmark and censored at the horizon. It predicts up to the
    horizon, from any landmark that the builder serves; any other prediction is NaN, with a warning.

    Parameters
    ----------
    estimator : object
        The learner, which is copied. It may be a pipeline or a search: its steps get a `y` with one entry
        per row, and its folds and early stopping hold out whole subjects. In boosters and forests, the
        settings left at their defaults are replaced by ones that suit the number of events.

        - A classifier learns a discrete hazard. It gets a row for each subject, landmark and bin of time at
          risk, with the number of the ``bin`` as a feature, and learns which cause, if any, ends it.
        - A scikit-survival estimator, a lifelines regression fitter, or XGBoost with the objective
          ``"survival:cox"`` or ``"survival:aft"``, is fitted once per cause. If it gives only a score, a
          discrete hazard is fitted to that.
        - hazardous's ``SurvivalBoost`` is fitted to all causes at once.
    n_bins : int, None or "auto", default="auto"
        For a classifier, the number of bins, which hold about equal pooled hazard. By default it is 10, or
        fewer with under 100 events or a very large table. A survival learner's outcome times are rounded to
        this many bins: by default 32 for scikit-survival's trees and forests, which store a curve per leaf,
        and otherwise not at all, as with None.
    calibration_folds : int, None or "auto", default="auto"
        Rescale a learner's scores by how they do on subjects that it was not fitted to, at the cost of so
        many more fits. "auto" is 3, but none for logistic regression, linear discriminants, a stack or a
        ``CalibratedClassifierCV``. The curves of survival regressions and forests are kept as they are.
    time_resolution : float, None or "auto", default="auto"
        The step to which event times were rounded, which makes each an interval. "auto" finds a coarse
        grid, such as whole years, and None takes the times as exact.
    unseen_levels : {"error", "average"}, default="error"
        What a prediction does with a category or stratum that training lacked: refuse it, or give it the
        training average over the others. :func:`~sksurvjm.compare_models` sets ``"average"`` for its folds.
    weight_type : {"sampling", "counts"}, default="sampling"
        What `sample_weight` means. Sampling weights say how many people each subject stands for, and their
        scale changes nothing. Counts say how many times each subject was observed.

    Attributes
    ----------
    estimators_ : list
        The fitted learner; one for each cause that occurred, if it is fitted by cause.
    estimator_ : object
        The first of them.
    landmarks_ : ndarray of float
        The grid landmarks that had training rows.
    horizon_ : float
        The builder's horizon, or the longest follow-up after a landmark if that is shorter.
    bins_ : ndarray of float or None
        The ends of the bins of a discrete hazard, counted from the landmark.
    outcome_ : str or None
        The event of the history that was learned; None for the final event.
    n_causes_ : int
        For such an event 2: itself, and the final event.
    event_names_ : list of str
        The causes of the final event.
    time_resolution_ : float or None
    schema_ : Schema
        What the training data mean. New data are checked against it.
    time_unit_ : str or None
    feature_names_in_ : ndarray of object
    n_features_in_ : int

    References
    ----------
    van Houwelingen, H. C. and Putter, H. (2012). Dynamic Prediction in Clinical Survival Analysis. CRC Press.

    Tutz, G. and Schmid, M. (2016). Modeling Discrete Time-to-Event Data. Springer.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn.pipeline import make_pipeline
    >>> X, y = sj.make_cohort(
    ...     sj.datasets.load_pbc(), id="id", visit_time="year", event_time="years", event="death",
    ...     varying=["log_bili", "albumin"],
    ... )
    >>> builder = sj.LandmarkBuilder(every=1, horizon=3)
    >>> model = make_pipeline(builder, sj.LandmarkPredictor(LogisticRegression())).fit(X, y)
    >>> sj.predict_risk(model, X[:3], horizon=3, landmark=0.5).round(1).tolist()
    [0.9, 0.1, 0.1]
    """

    estimators_: list[BaseEstimator]
    landmarks_: Array
    outcome_: str | tuple[str, ...] | None
    n_causes_: int
    event_names_: list[str]
    time_resolution_: float | None
    _inputs: LearnerInputs
    _model: LearnerCurves | DiscreteHazard

    def __init__(
        self,
        estimator: BaseEstimator,
        *,
        n_bins: int | Literal["auto"] | None = "auto",
        calibration_folds: int | Literal["auto"] | None = "auto",
        time_resolution: float | Literal["auto"] | None = "auto",
        unseen_levels: UnseenRule = "error",
        weight_type: WeightType = "sampling",
    ) -> None:
        self.estimator = estimator
        self.n_bins = n_bins
        self.calibration_folds = calibration_folds
        self.time_resolution = time_resolution
        self.unseen_levels = unseen_levels
        self.weight_type = weight_type

    def fit(self, X: Cohort, y: OutcomeTable, sample_weight: PerSubject | None = None) -> Self:
        """Train the learner on the grid landmarks at which each subject was at risk.

        Parameters
        ----------
        X : pandas.DataFrame
            The rows of a :class:`LandmarkBuilder`.
        y : dataframe or structured array
            One row per subject.
        sample_weight : array-like of shape (n_subjects,), optional
            Sampling weights or counts, as `weight_type` says.
        """
        n_bins = self._read_parameters()
        if is_partitioned(X, y):
            return self._fit_partitions(X, y, sample_weight, n_bins)
        rows = read_rows(X, "landmark")
        outcome = rows.outcome(y)
        sample = self._sample(rows, outcome, sample_weight)
        assert rows.grid is not None and rows.grid_position is not None
        self.landmarks_ = rows.grid[np.unique(rows.grid_position[sample.row])]
        given = sample.table
        if len(self.landmarks_) == 1:  # a constant column would make a regression singular
            given = given.drop(columns="landmark", errors="ignore")
        # A step before this one may have scaled the landmark, and so already taken its origin away.
        start = rows.start[sample.row]
        landmark = given["landmark"].to_numpy()[sample.row] if "landmark" in given else start * np.nan
        unscaled = np.array_equal(landmark, np.clip(start, landmark.min(), landmark.max()))
        self._inputs = LearnerInputs.learn(
            self.estimator,
            given,
            np.bincount(sample.row, sample.weight, len(given)).astype(np.float64),
            len(np.unique(sample.subject)),
            float(outcome.entry.min()) if unscaled else 0.0,
            self.unseen_levels,
        )
        sample = replace(sample, table=self._inputs.prepare(given))

        with naming_bad_features(self.estimator, given, sample.row, rows.ids[rows.subject]):
            if adapt_final(self.estimator).task == "classes":
                fitted = DiscreteHazard.of_classifier(self.estimator, sample, n_bins, self.calibration_folds)
                self.estimators_, self._model = fitted
            else:
                learner = with_defaults(self.estimator, sample.rarity(len(sample.row)))
                self.estimators_, self._model = LearnerCurves.fit(learner, sample, n_bins, rows.rolling)
                finals, folds = [adapt(unwrap(one)[1]) for one in self.estimators_], self.calibration_folds
                if not all(one.gives_curves and (one.calibrated or folds is None) for one in finals):
                    self._model = DiscreteHazard.of_scores(learner, self.estimators_, sample, folds)
        return self._keep(rows, outcome.names, outcome.schema)

    def _check_partitioned(self) -> None:
        learner = f"{type(self.estimator).__name__}, and not a classifier of LightGBM or XGBoost,"
        adapter = adapt(self.estimator)
        usable = isinstance(adapter, DaskBooster) and adapter.task == "classes"
        refuse(
            type(self).__name__,
            {learner: not usable, "early stopping": usable and adapter.validation_share(0)},
        )

    def _fit_partitions(self, X: Any, y: Any, sample_weight: Any, n_bins: int | None) -> Self:
        self._check_partitioned()
        cohort = PartitionedCohort.read(type(self).__name__, X, y, sample_weight, self.weight_type)
        rows, names = cohort.parts.take([0]).total(
            lambda part: (read_rows(part.X, "landmark").without_rows(), part.outcome.names)
        )
        stated = self.time_resolution
        resolution = cohort.of_outcome(
            lambda outcome, weights: choose_resolution(stated, outcome, rows.events, *weights)
        )
        learner, self._model, plan = fit_partitions(
            self.estimator, cohort, resolution, n_bins, self.unseen_levels
        )
        self.estimators_, self._inputs, self.landmarks_ = [learner], plan.inputs, plan.landmarks
        self.time_resolution_ = None if resolution is None else resolution.step
        return self._keep(rows, names, cohort.schema)

    def _keep(self, rows: Rows, causes: tuple[str, ...], schema: Schema) -> Self:
        self._derive_attributes()
        self.outcome_, self.n_causes_ = rows.target, len(causes) if rows.target is None else 2
        self.event_names_, self.schema_ = list(causes), schema
        self.feature_names_in_ = np.asarray(rows.features.columns, dtype=object)
        self.n_features_in_ = len(self.feature_names_in_)
        return self

    def predict(self, X: Cohort) -> Array:
        """Return each subject's risk score at their own landmark: the risk of any event by the horizon.

        After ``LandmarkBuilder(outcome=)`` it is the risk of that event. Outside the grid's range this is an
        extrapolation, good only for ranking.
        """
        if is_partitioned(X):
            return by_partition(type(self).predict, locals())
        rows = self._read(X)
        return self._risk(rows, rows.own_rows())

    def _answer(self, X: Cohort, request: Request) -> Prediction:
        rows = self._read(X)
        cause = learned_cause(request.cause, self.outcome_, self.event_names_)
        if later(request.landmark, rows.start[rows.own_rows()]).any():
            curves = conditioned(
                self._curves(rows, np.column_stack([request.landmark, request.times])), rows.ids
            )
        else:
            curves = self._curves(rows, request.times)
        if cause is not None:
            curves = Endpoint.read(cause, (), self.n_causes_).curves(curves)
        return Prediction(request.summed(curves))

    def _curves(self, rows: Rows, times: Array) -> Array:
        """Return survival and the incidences from each subject's own row; NaN where the model ends."""
        own = rows.own_rows()
        landmark = rows.start[own, None]
        ahead = later(times, landmark)
        # A step that is tied with a time on the study clock has happened by then.
        elapsed = np.where(ahead, (times if self._model.interpolate else upper_edge(times)) - landmark, 0)
        incidence, reach = self._incidence(rows, own, elapsed)
        result = np.concatenate([np.maximum(1 - incidence.sum(axis=1, keepdims=True), 0), incidence], axis=1)

        beyond = later(times, landmark + reach[:, None]) | np.isnan(result[:, 0])
        undefined = ahead & (~rows.served(self.landmarks_)[own, None] | beyond) & ~rows.past_target[own, None]
        if undefined.any():
            shorter = ", or a stratum's follow-up if that is shorter" * bool((reach < self.horizon_).any())
            state = ", in the states seen at those in training" * (rows.unknown is not None)
            served = (
                "at any time" if rows.rolling else f"from {self.landmarks_[0]:g} to {self.landmarks_[-1]:g}"
            )
            warnings.warn(
                f"Predictions for subjects {first_few(rows.ids[undefined.any(axis=1)])} are NaN: the model "
                f"serves landmarks {served}{state}, and times up to {self.horizon_:g} after the "
                f"landmark{shorter}. Lengthen the builder's horizon, or give it every= for any landmark.",
                UndefinedWarning,
                stacklevel=2,
            )
        return np.where((undefined | rows.past_target[own, None])[:, None], np.nan, result)

    def jump_times(self, X: Cohort, *, landmark: PerSubject | None = None) -> Array:
        """Return the times on the study clock at which each subject's curves jump or bend.

        They count from the landmark of the subject's own row, which `landmark` can only repeat.
        """
        origin, times = self.jumps_since(X, landmark)
        return origin[:, None] + times

    def jumps_since(self, X: Cohort, landmark: PerSubject | None) -> tuple[Array, Array]:
        """Return the landmark of each subject's own row, and the times of the jumps after it."""
        rows = self._read(X)
        return rows.start[rows.own_rows()], self._model.times

    def score(self, X: Cohort, y: OutcomeTable, sample_weight: PerSubject | None = None) -> float:
        """Return the concordance within the horizon, comparing only subjects at the same grid landmark."""
        rows = self._read(X)
        assert rows.grid_position is not None
        outcome = rows.outcome(y)
        self.schema_.check_outcome(outcome.schema)
        weight = read_weights(sample_weight, outcome.ids, self.weight_type)[0]
        spells, share = spread_spells(rows, outcome, weight, 1)
        event = spells.event if self.outcome_ is None else spells.event == 1
        risk, landmark = self._risk(rows, spells.row), rows.grid_position[spells.row]
        return concordance(spells.start, spells.stop, event, risk, landmark, weight[spells.subject] * share)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if hasattr(innermost(self.estimator), "__sklearn_tags__") and not isinstance(self.estimator, type):
            tags.input_tags.allow_nan = get_tags(self.estimator).input_tags.allow_nan
        return tags

    def _read_parameters(self) -> int | None:
        """Check the parameters, and return the number of bins unless that is left to the data."""
        if adapt_final(self.estimator).task is None:
            raise TypeError(
                "estimator must be a survival learner or a classifier: a scikit-survival estimator, a "
                'lifelines regression fitter such as CoxPHFitter(), XGBRegressor(objective="survival:cox") '
                f"or a scikit-learn classifier; got {self.estimator!r}."
            )
        for name, least in (("n_bins", 1), ("calibration_folds", 2)):
            value = getattr(self, name)
            if value not in ("auto", None) and not (isinstance(value, int | np.integer) and value >= least):
                raise ValueError(
                    f'{name} must be a whole number above {least - 1}, None or "auto"; got {value!r}.'
                )
        if isinstance(self.n_bins, str):
            return _BINS_OF_TREES if stores_curves(self.estimator) else None
        return self.n_bins

    def _sample(self, rows: Rows, outcome: Outcome, sample_weight: PerSubject | None) -> LandmarkSample:
        weight, sampled = read_weights(sample_weight, outcome.ids, self.weight_type)
        # A classifier's rows may be repeated at little cost, as a calibration with the exact weights follows.
        weighted = takes_weights(self.estimator) or adapt_final(self.estimator).task == "classes"
        if sampled and not takes_weights(self.estimator):
            # Rows will be repeated in proportion. On this scale even the lightest subject keeps one.
            weight = weight / max(weight[weight > 0].min(), 1 / _MOST_COPIES)
        resolution = choose_resolution(self.time_resolution, outcome, rows.events, weight, sampled)
        self.time_resolution_ = None if resolution is None else resolution.step
        sample = LandmarkSample.of(rows, outcome, weight, resolution, N_DRAWS if weighted else 1)
        if not (sample.event > 0 if rows.target is None else sample.event == 1).any():
            which = "" if rows.target is None else f" {rows.target!r}"
            raise DataError(
                f"There are no events{which} within the horizon of any landmark. Check the units of "
                "landmarks and horizon, or lengthen the horizon."
            )
        return sample

    def _read(self, X: Cohort) -> Rows:
        check_is_fitted(self)
        rows = read_rows(X, "landmark")
        self.schema_.check(rows.schema)
        if rows.target != self.outcome_:
            raise DataError(
                f"These rows are of a LandmarkBuilder with outcome={rows.target!r}, but the model was fitted "
                f"to one with outcome={self.outcome_!r}."
            )
        return rows

    def _risk(self, rows: Rows, chosen: Index) -> Array:
        incidence = self._incidence(rows, chosen, np.full((len(chosen), 1), self.horizon_))[0][..., 0]
        return incidence.sum(axis=1) if self.outcome_ is None else incidence[:, 0]

    def _incidence(self, rows: Rows, chosen: Index, elapsed: Array) -> tuple[Array, Array]:
        """Return the chosen rows' incidence at times since their landmark, and how far it is known."""
        model, ids = self._model, rows.ids[rows.subject[chosen]]
        given = take_rows(self._inputs.select(rows.features), chosen)
        table, source, weight = self._inputs.with_known_levels(given, ids)
        features, causes = self._inputs.prepare(table), np.array(model.causes) - 1
        curves = np.zeros((len(source), self.n_causes_, elapsed.shape[1]))
        size = max(1, _VALUES_PER_BATCH // (model.values_per_row + elapsed.shape[1]))
        for batch in gen_batches(len(source), size) if len(source) else ():
            part = features.iloc[batch].reset_index(drop=True)
            with naming_bad_features(self.estimator, given, source, ids):
                curves[batch, causes] = model.incidence(self.estimators_, part, elapsed[source[batch]])
        if (failed := source[np.isnan(curves).any(axis=(1, 2))]).size:
            check_finite(given.take(failed), ids[failed])
        if table is given:
            return curves, model.reach(features)
        result, reach = np.zeros((len(chosen), *curves.shape[1:])), np.full(len(chosen), np.inf)
        np.add.at(result, source, curves * (weight / np.bincount(source, weight)[source])[:, None, None])
        np.minimum.at(reach, source, model.reach(features))
        return result, reach

    def _derive_attributes(self) -> None:
        self.estimator_, self.horizon_ = self.estimators_[0], float(self._model.times[-1])
        self.bins_ = self._model.bins.ends if isinstance(self._model, DiscreteHazard) else None

    def _after_load(self) -> None:
        causes = self._model.causes
        require(
            increasing(causes, 1) and 0 < causes[0] <= causes[-1] <= self.n_causes_ <= 200,
            "risks of its own causes",
        )
        require(len(self.estimators_) in (1, len(causes)), "one learner, or one for each cause")
        require(increasing(self.landmarks_, 1) and increasing(self._model.times, 1), "increasing times")
        self._derive_attributes()
