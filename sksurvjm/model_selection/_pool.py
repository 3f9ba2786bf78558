"""One model from fits to several imputations of the missing covariates."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from copy import copy
from functools import partial
from typing import Any, Self, get_args

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import make_pipeline
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from sksurvjm.base import (
    Capability,
    DynamicEstimator,
    Prediction,
    Request,
    fit_with,
    innermost,
    read_sample_weight,
    unwrap,
)
from sksurvjm.cohort import Cohort, Outcome, OutcomeTable, PerSubject, Rows, as_frame
from sksurvjm.exceptions import first_few
from sksurvjm.hazard import Spells
from sksurvjm.inference import (
    Covariance,
    PooledRegression,
    RegressionMixin,
    alike,
    pool_regressions,
    pool_summaries,
    unscaled,
)
from sksurvjm.numerics import Array
from sksurvjm.prediction import ask_inner, jump_times
from sksurvjm.records import stored

_SHARED = ("event_names_", "state_names_", "schema_", "time_unit_", "origin_", "n_causes_", "n_subjects_")


def pool(models: Iterable[BaseEstimator]) -> PooledModel:
    """Combine fits to several imputations of the same subjects by Rubin's rules.

    An estimate is the mean of the fits' estimates. Its variance is their mean variance plus ``1 + 1 / m``
    times the variance between them, and its degrees of freedom are Barnard and Rubin's.

    Parameters
    ----------
    models : list of estimator or Pipeline
        Two or more, fitted, with the same terms. Where they learned different scales or knots, the pooled
        coefficients are in those of the first.

    Returns
    -------
    PooledModel
        Fitted, with ``summary``, ``anova``, ``contrast`` and predictions.

    References
    ----------
    Barnard and Rubin (1999), Biometrika 86, 948-955.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_colon(), id="id", event_time="time", event="death",
    ...                       baseline=["nodes"])
    >>> copies = [X.fillna({"nodes": value}) for value in (1, 3, 6)]  # in place of proper imputations
    >>> pooled = sj.pool([sj.FrailtyPHRegressor().fit(copy, y) for copy in copies])
    >>> pooled.summary()[["coef", "se"]].round(3)
                   coef     se
    part   term
    hazard nodes  0.091  0.009
    """
    if isinstance(models, BaseEstimator):
        raise ValueError("pool takes a list of fitted models, one for each imputation.")
    fitted = list(models.values() if isinstance(models, Mapping) else models)
    return PooledModel(fitted)._keep(fitted)


@stored("pooled")
class PooledModel(RegressionMixin, DynamicEstimator):
    """Fits to several imputations, as one model; made by :func:`pool`.

    A predicted probability is the mean of the fits' probabilities, with Rubin's standard error.

    Parameters
    ----------
    models : list of estimator or Pipeline
        `fit` refits each to one data set, which suits pipelines that begin with a random imputer.

    Attributes
    ----------
    models_ : list
        The fitted models.
    converged_ : bool
        Whether all of them converged.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_colon(), id="id", event_time="time", event="death",
    ...                       baseline=["nodes"])
    >>> copies = [X.fillna({"nodes": value}) for value in (1, 3, 6)]  # in place of proper imputations
    >>> pooled = sj.pool([sj.FrailtyPHRegressor().fit(copy, y) for copy in copies])
    >>> sj.predict_risk_interval(pooled, X[:1], 1826, landmark=0).round(2)
        estimate    se  lower  upper
    id
    1       0.47  0.02   0.44   0.51
    """

    models_: list[BaseEstimator]

    capabilities = frozenset(get_args(Capability))

    def __init__(self, models: Sequence[BaseEstimator]) -> None:
        self.models = models

    def fit(self, X: Cohort, y: OutcomeTable, sample_weight: PerSubject | None = None) -> Self:
        """Fit a copy of each model, and pool them."""
        weight = None if sample_weight is None else read_sample_weight(sample_weight, as_frame(X).index)
        return self._keep([fit_with(clone(model), X, y, weight) for model in self.models])

    def _keep(self, models: list[BaseEstimator]) -> Self:
        _check_poolable(models)
        finals = [unwrap(model)[1] for model in models]
        _pooled(models)
        self.models_ = list(models)
        self.converged_ = all(getattr(final, "converged_", True) for final in finals)
        for name in _SHARED:
            if hasattr(finals[0], name):
                setattr(self, name, getattr(finals[0], name))
        return self

    def _finals(self) -> list[Any]:
        check_is_fitted(self, "models_")
        return [unwrap(model)[1] for model in self.models_]

    def _inputs(self) -> list[Hashable]:
        return self._finals()[0]._inputs()

    def _spells_at_risk(self, rows: Rows, outcome: Outcome) -> dict[str, Spells]:
        return self._finals()[0]._spells_at_risk(rows, outcome)

    def _regression(self) -> PooledRegression:
        check_is_fitted(self, "models_")
        return _pooled(self.models_)

    @property
    def inference_df_(self) -> float:
        """The degrees of freedom of a prediction's interval: the fewest of any coefficient."""
        return float(np.nanmin(self._regression().covariance.df, initial=np.inf))

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Return the pooled estimates, with t intervals and p-values.

        Returns
        -------
        pandas.DataFrame
            As each model's summary, with ``df``, the degrees of freedom, and ``fmi``, the fraction of the
            information that the missing values cost. Baselines are left out if the models learned different
            scales or knots, or outcomes were imputed too, since their parameters then differ in meaning.
        """
        finals, regression = self._finals(), self._regression()
        tables = [final.summary() for final in finals]
        index = tables[0].index
        same = all(alike(fit.likelihood, regression.fits[0].likelihood) for fit in regression.fits)
        for table, fit, recoded in zip(tables, regression.fits, regression.recoded, strict=True):
            if recoded is not fit:
                for row, *values in zip(fit.index, recoded.coef, recoded.covariance.se, strict=True):
                    table.loc[row if row in table.index else ("shared", row[1]), ["coef", "se"]] = values
                same = False
        if not same:
            index = index[~index.get_level_values("part").str.startswith("baseline")]
        for table in tables:
            index = index[index.isin(table.index)]
        own = regression.within.df
        complete = pd.Series(own, regression.index).reindex(index, fill_value=own.min(initial=np.inf))
        return pool_summaries([table.loc[index] for table in tables], complete.to_numpy(), level)

    def predict(self, X: Cohort, **options: object) -> Array:
        """Predict the mean of the models' risk scores; higher is riskier."""
        check_is_fitted(self, "models_")
        return np.mean([model.predict(X, **options) for model in self.models_], axis=0)

    def score(self, X: Cohort, y: OutcomeTable, sample_weight: PerSubject | None = None) -> float:
        """Return the mean of the models' concordances."""
        check_is_fitted(self, "models_")
        return float(np.mean([model.score(X, y, sample_weight=sample_weight) for model in self.models_]))

    def check_request(self, request: Request) -> None:
        """Refuse what the pooled models cannot answer."""
        self._finals()[0].check_request(request)

    def _answer(self, X: Cohort, request: Request) -> Prediction:
        """Return the mean answer and Rubin's error, holding one model's at a time (Welford's sums)."""
        mean = squares = within = np.zeros(())
        for m, model in enumerate(self.models_, 1):
            estimate, se, _ = ask_inner(model, X, request)
            move = estimate - mean
            mean = mean + move / m
            squares, within = squares + move * (estimate - mean), within + (0 if se is None else se**2)
        if request.level is None:
            return Prediction(mean)
        return Prediction(mean, np.sqrt(within / m + (1 + 1 / m) * squares / (m - 1)), self.inference_df_)

    def last_time(self, landmark: float) -> float:
        """Return the study time up to which training informs a prediction from a landmark."""
        return float(self._finals()[0].last_time(landmark))

    def delta_method(
        self, function: Callable[[Self], Array], landmark: float, times: Array
    ) -> Covariance | None:
        """Return Rubin's covariance of a vector function that is linear in the predictions."""

        def of_one(steps: list[BaseEstimator], final: BaseEstimator) -> Array:
            single = copy(self)
            single.models_ = [make_pipeline(*steps, final)]
            return function(single)

        parts, m = list(map(unwrap, self.models_)), len(self.models_)
        within = [final.delta_method(partial(of_one, steps), landmark, times) for steps, final in parts]
        between = np.atleast_2d(np.cov([of_one(*part) for part in parts], rowvar=False))
        matrix = np.mean([each.matrix for each in within], axis=0) + (1 + 1 / m) * between
        return Covariance(matrix, within[0].kind, np.full(len(matrix), self.inference_df_))

    def jump_times(self, X: Cohort, *, landmark: PerSubject | None = None) -> Array:
        """Return the times at which each subject's curves may jump."""
        check_is_fitted(self, "models_")
        distinct: list[Array] = []
        for model in self.models_:
            times = jump_times(model, X, "last_visit" if landmark is None else landmark)
            distinct += [] if any(np.array_equal(times, other) for other in distinct) else [times]
        return np.hstack(distinct)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(innermost(self.models[0])).input_tags
        return tags

    def _after_load(self) -> None:
        self._keep(self.models_)


def _pooled(models: Sequence[BaseEstimator]) -> PooledRegression:
    """Pool with the degrees of freedom of complete data: a part's events, or subjects, less its terms."""
    fits, _, learned = zip(*(unscaled(*unwrap(model)) for model in models), strict=True)
    if other := [each for each in learned if not alike(each, learned[0])]:
        raise ValueError(
            f"The pipelines learned different {first_few(learned[0] | other[0])}, so their coefficients are "
            "of different terms. Leave out that step, or fit it once and wrap it in a FrozenEstimator."
        )
    first = unwrap(models[0])[1]
    events, subjects = fits[0].likelihood.get("events", {}), getattr(first, "n_subjects_", np.inf)
    sizes = {part: len(design.terms) for part, design in fits[0].designs.items()}
    df = [max(events.get(part, subjects) - size, 1) for part, size in sizes.items()]
    return pool_regressions(fits, np.repeat(np.array(df, dtype=np.float64), list(sizes.values())))


def _check_poolable(models: Sequence[BaseEstimator]) -> None:
    if len(models) < 2:
        raise ValueError(f"pool needs at least two models, one for each imputation; got {len(models)}.")
    first = unwrap(models[0])[1]
    for _, final in map(unwrap, models):
        if not isinstance(final, RegressionMixin) or isinstance(final, PooledModel):
            raise ValueError(
                f"pool takes models that end in a FrailtyPHRegressor or a JointModelPredictor; got a "
                f"{type(final).__name__}."
            )
        parts = [_parts(first), _parts(final)]
        if type(final) is not type(first) or parts[0] != parts[1] or _family(final) != _family(first):
            raise ValueError(
                f"The models must be of one kind, with the same terms, baseline and frailty; got {first} "
                f"with the parts {first_few(parts[0], 10)}, and {final} with {first_few(parts[1], 10)}."
            )
        for name in _SHARED:
            if not alike(ours := getattr(first, name, None), theirs := getattr(final, name, None)):
                raise ValueError(
                    f"The models must be fitted to imputations of the same subjects, but their {name} is "
                    f"{ours} and {theirs}."
                )


def _parts(final: BaseEstimator) -> list[str]:
    return list(final.summary().index.unique("part"))


def _family(final: BaseEstimator) -> list[object]:
    return [getattr(final, name, None) for name in ("baseline", "frailty", "time_scale")]
