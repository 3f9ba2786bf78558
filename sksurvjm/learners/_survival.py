"""The survival libraries: scikit-survival, lifelines and hazardous."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import issparse
from sklearn.ensemble import HistGradientBoostingClassifier

from sksurvjm.cohort import as_frame, count_up_to, later, require_columns
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.learners._adapter import Adapter, Defaults, LearnerData, Matrix, Rarity, read_steps
from sksurvjm.learners._scikit_learn import LEAF_SIZE, fit_with_monitor, ready_to_bin
from sksurvjm.numerics import Array


class ScikitSurvival(Adapter):
    """Any of scikit-survival's estimators, whose curves are step functions that share their steps."""

    task = "one cause"
    needs_structured_y = True
    # Its boosters accept weights, but leave them out of the risk sets and the baseline hazard.
    takes_weights = False

    def survival(self, X: Matrix, times: Array, **options: Any) -> tuple[Array, Array | float]:
        return read_steps(self.model.predict_survival_function(X, **options), times)


class Coxnet(ScikitSurvival):
    """The elastic-net Cox model, which gives no curves unless it is asked before the fit."""

    def defaults(self, rarity: Rarity) -> Defaults:
        return {"fit_baseline_model": True}

    @property
    def gives_curves(self) -> bool:
        return self.model.fit_baseline_model


class SurvivalTrees(ScikitSurvival):
    """A survival tree or forest. A leaf's curve stays level after the last exit in it."""

    takes_weights = curve_in_each_leaf = needs_full_follow_up = True

    def defaults(self, rarity: Rarity) -> Defaults:
        return {LEAF_SIZE: max(rarity.rows_for(5), 3)}

    @property
    def gives_curves(self) -> bool:
        return not self.model.low_memory


class SurvivalBoosting(ScikitSurvival):
    """scikit-survival's boosters.

    They follow the gradient with no Newton step, so the fewer the events, the less far they get. Their scores
    rank well but are too alike, and need calibrating.
    """

    calibrated = False

    def defaults(self, rarity: Rarity) -> Defaults:
        rate = rarity.n_cases * rarity.repeats / rarity.n_rows
        return {"learning_rate n_estimators loss": float(np.clip(0.05 / rate, 0.1, 1))}

    @property
    def gives_curves(self) -> bool:
        return self.model.loss == "coxph"


class SurvivalTreeBoosting(SurvivalBoosting):
    """scikit-survival's boosted trees."""

    can_stop_early = True

    def defaults(self, rarity: Rarity) -> Defaults:
        return super().defaults(rarity) | {
            LEAF_SIZE: rarity.rows_for(3),
            "max_depth max_leaf_nodes": rarity.depth,
        }

    def validation_share(self, n_rows: int) -> float:
        return 0.0 if self.model.n_iter_no_change is None else self.model.validation_fraction

    def fit(self, train: LearnerData, validation: LearnerData | None) -> None:
        if validation is None:
            return super().fit(train, None)

        def losses() -> Iterator[float]:
            loss = _cox_loss if self.gives_curves else _censored_square_loss
            for score in self.model.staged_predict(validation.X):
                yield loss(score, validation.y)

        fit_with_monitor(self.model, train, losses())


def _cox_loss(score: Array, y: NDArray[np.void]) -> float:
    """Return minus Breslow's partial log-likelihood, per row."""
    place = np.unique(-y["time"], return_inverse=True)[1]
    score = score - score.max()
    at_risk = np.cumsum(np.bincount(place, np.exp(score)))[place]
    return float(np.mean(y["event"] * (np.log(at_risk) - score)))


def _censored_square_loss(predicted: Array, y: NDArray[np.void]) -> float:
    """Return the mean squared error of log times; a prediction past a censored time has none."""
    error = np.log(y["time"] / predicted)
    return float(np.mean(np.where(y["event"], error, np.maximum(error, 0)) ** 2))


class Lifelines(Adapter):
    """A lifelines regression fitter, which takes the features and the outcome in one table."""

    task = "one cause"
    smooth_curves = True

    @property
    def takes_weights(self) -> bool:
        # Its penalty grows with the number of rows and the columns' spread, and weights enter neither.
        return not np.any(self.model.penalizer)

    @property
    def jump_times(self) -> ArrayLike:
        return self.model.durations

    def fit(self, train: LearnerData, validation: LearnerData | None) -> None:
        table, weighted = _table(train.X).assign(_time=train.y["time"], _event=train.y["event"]), {}
        if train.weight is not None:
            table["_weight"], weighted = train.weight, {"weights_col": "_weight"}
        with warnings.catch_warnings():
            if weighted:  # it warns about standard errors under weights, and those are not used
                from lifelines.exceptions import StatisticalWarning

                warnings.simplefilter("ignore", StatisticalWarning)
            self.model.fit(table, duration_col="_time", event_col="_event", **weighted)

    def survival(self, X: Matrix, times: Array, **options: Any) -> tuple[Array, Array | float]:
        rows = _table(X)
        # The answer has a column per subject, and groups the columns by stratum.
        curves = self.model.predict_survival_function(rows, times=times, **options)
        return curves[rows.index].to_numpy().T, np.inf


class LifelinesAalen(Lifelines):
    """Aalen's additive model, which answers only at its own times."""

    takes_weights = False

    def survival(self, X: Matrix, times: Array, **options: Any) -> tuple[Array, Array | float]:
        rows = _table(X)
        curves = self.model.predict_survival_function(rows, **options)[rows.index]
        steps = count_up_to(curves.index.to_numpy(np.float64), times)
        return np.where(steps > 0, curves.to_numpy().T[:, steps - 1], 1.0), float(self.model.durations.max())


class LifelinesCox(Lifelines):
    """Cox's model in lifelines, whose step baseline is held level outside the training times."""

    def survival(self, X: Matrix, times: Array, **options: Any) -> tuple[Array, Array | float]:
        if self.model.baseline_estimation_method != "breslow":
            return super().survival(X, times, **options)
        self._check_entry()
        end = self._follow_up(_table(X))
        survival = super().survival(X, times, **options)[0]
        return np.where(later(self.model.durations.min(), times), 1.0, survival), end

    def _check_entry(self) -> None:
        """Refuse a model whose baseline counted subjects as at risk before they entered."""
        model = self.model
        if model.entry_col is None:
            return
        failed = model.event_observed.to_numpy(bool)
        if not later(np.min(model.durations.to_numpy(), initial=np.inf, where=failed), model.entries.max()):
            raise ValueError(
                f"This {type(model).__name__} was fitted with entry_col={model.entry_col!r}. lifelines "
                "uses delayed entry for the coefficients but not for Breslow's baseline, so its risks are "
                "too low. Fit FrailtyPHRegressor with an entry column in y, or pass lifelines "
                'baseline_estimation_method="spline".'
            )

    def _follow_up(self, rows: pd.DataFrame) -> Array | float:
        """Return the last training time, in each row's stratum if there are strata."""
        durations, hazards, strata = self.model.durations.to_numpy(), self.model.baseline_hazard_, self.strata
        if not strata:
            return float(durations.max())
        require_columns(strata, rows.columns)
        # The durations are sorted by stratum and then by time, so a stratum ends where they fall. If two
        # strata's times do not overlap there may be no fall, and only the last events are known for sure.
        ends = durations[np.append(np.diff(durations) < 0, True)]
        if len(ends) != hazards.shape[1]:
            ends = np.where(hazards > 0, hazards.index.to_numpy()[:, None], 0).max(axis=0)
        levels = [level if isinstance(level, tuple) else (level,) for level in hazards.columns]
        asked = pd.MultiIndex.from_frame(rows[strata])
        place = pd.MultiIndex.from_tuples(levels).get_indexer(asked)
        if (place < 0).any():
            raise DataError(
                f"The strata {first_few(asked[place < 0].unique())} of {first_few(strata)} were not seen in "
                "training, so have no baseline; merge rare strata into others."
            )
        return ends[place]


def _table(X: Matrix) -> pd.DataFrame:
    return as_frame(X.toarray() if issparse(X) else X).reset_index(drop=True)


class Hazardous(Adapter):
    """hazardous's SurvivalBoost, which weights rows by their chance of being censored."""

    can_stop_early = needs_full_follow_up = reads_missing = True
    calibrated = False

    @property
    def jump_times(self) -> ArrayLike:
        return self.model.time_grid_

    def defaults(self, rarity: Rarity) -> Defaults:
        return {
            "min_samples_leaf": max(self.model.n_horizons_per_observation * rarity.rows_for(5), 50),
            "max_leaf_nodes max_depth": rarity.n_leaves + 2,
        }

    def fit(self, train: LearnerData, validation: LearnerData | None) -> None:
        model = self.model
        seed = int(model.random_state) if isinstance(model.random_state, int | np.integer) else 0
        X = ready_to_bin(train.X, HistGradientBoostingClassifier().max_bins)
        _seeding(model, seed).fit(X, train.y)
        sampler = model.weighted_targets_
        sampler.ipcw_estimator = sampler.ipcw_estimator.original
        model.set_params(show_progressbar=False)  # or every prediction would draw one


def _seeding(original: Any, seed: int) -> Any:
    """Return a view of one of hazardous's estimators that configures each booster as it is stored.

    SurvivalBoost builds one scikit-learn booster for events and one for censoring, and passes its seed to
    neither. Above 10,000 rows each would hold out a tenth of the rows at random, whoever they belong to.
    """

    class Seeding(type(original)):  # type: ignore[misc]
        def __setattr__(self, name: str, value: Any) -> None:
            if isinstance(value, HistGradientBoostingClassifier):
                value.set_params(early_stopping=False, random_state=seed)
            elif name == "weighted_targets_":
                value.ipcw_estimator = _seeding(value.ipcw_estimator, seed)
            super().__setattr__(name, value)

    Seeding.original = original
    view = object.__new__(Seeding)
    view.__dict__ = vars(original)
    return view
