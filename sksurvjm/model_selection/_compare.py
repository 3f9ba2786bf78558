"""Compare models by cross-validation, or fitted models on new data."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from sksurvjm.base import WeightType
from sksurvjm.cohort import Cohort, OutcomeTable, PerSubject, subjects_of
from sksurvjm.metrics import (
    Cause,
    GroupLabels,
    Origin,
    ValidationStudy,
    gather_study,
    horizons_for,
    read_landmarks,
    read_metrics,
)
from sksurvjm.model_selection._comparison import Comparison
from sksurvjm.model_selection._folds import Seed, Splitter, draw_folds
from sksurvjm.model_selection._held_out import Models, predict_held_out, read_models
from sksurvjm.partitions import is_partitioned

_DEFAULT_METRICS = ("auc", "brier", "scaled_brier", "observed_over_expected", "slope", "ici")


def compare_models(
    models: Models,
    X: Cohort,
    y: OutcomeTable,
    *,
    landmarks: ArrayLike,
    horizon: float,
    cv: Splitter = 5,
    groups: GroupLabels | None = None,
    n_jobs: int | None = None,
    n_repeats: int = 1,
    random_state: Seed = 0,
    metrics: Sequence[str] = _DEFAULT_METRICS,
    threshold: float | None = None,
    by: GroupLabels | None = None,
    cause: Cause = 1,
    landmark_origin: Origin = "zero",
    censoring: BaseEstimator | None = None,
    sample_weight: PerSubject | None = None,
    weight_type: WeightType = "sampling",
    follow_up_end: PerSubject | str | None = None,
    verbose: bool = True,
) -> Comparison:
    """Estimate how well each model predicts the window after each landmark, for subjects it has not seen.

    Every model is fitted on the same folds, and predicts each test subject from their history up to the
    landmark. The out-of-fold risks are pooled, except that AUC and concordance count only pairs from one
    fold. Standard errors describe the sampling of the scored subjects, and take the fitted models as given.

    Parameters
    ----------
    models : dict of str to estimator
        Estimators, pipelines or searches; they are cloned. One that fails in a fold is reported, with a
        warning and in ``failures``, and its scores are NaN.
    X, y : cohort
    landmarks : array of shape (n_landmarks,)
    horizon : float
    cv : int, splitter or iterable of (train, test), default=5
        An integer means shuffled folds, stratified by event.
    groups : str, Series or array of shape (n_subjects,), optional
        Clusters, or the baseline column that holds them. They are held out whole, also in a nested search
        whose splitter takes groups, and the standard errors treat them as the independent units.
    n_jobs : int, optional
        The number of fits to run at once, on joblib's backend.
    n_repeats : int, default=1
        How many times to draw the folds, for an integer `cv`.
    random_state : int or RandomState, default=0
        Seeds the folds of an integer `cv`.
    metrics : list of str
        Among ``"auc"``, ``"brier"``, ``"scaled_brier"``, ``"observed_over_expected"``, ``"slope"`` and
        ``"ici"``, which are the default, and ``"concordance"``, ``"integrated_brier"``, ``"log_loss"`` and
        ``"net_benefit"``.
    threshold : float, optional
        For ``"net_benefit"``, the risk that prompts action.
    by : str, Series or array of shape (n_subjects,), optional
        Subgroups to score as well, in ``subgroup_scores``.
    cause, landmark_origin, censoring
        As for :func:`dynamic_auc`.
    sample_weight : Series or array of shape (n_subjects,), optional
        Weights both the fits and the scores.
    weight_type : {"sampling", "counts"}, default="sampling"
        What the weights mean, as for :func:`dynamic_auc`. It holds for every model's fits too.
    follow_up_end : float, Series, array of shape (n_subjects,) or str, optional
        Each subject's time of the data extract, on the study clock. Only the windows that end by then are
        scored; the fits use everyone. Without it, a feature that reveals that time gets a warning.
    verbose : bool, default=True
        Show a progress bar.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_colon(), id="id", event_time="time", event="death",
    ...                       baseline=["age", "extent"])
    >>> models = {name: sj.FrailtyPHRegressor(formula=name) for name in ["age", "extent"]}
    >>> result = sj.compare_models(models, X, y, landmarks=[0], horizon=1826, cv=2, verbose=False)
    >>> result.table("mean_differences")[["AUC"]]
                                      AUC
    model  versus
    extent age     0.055 (0.009 to 0.101)
    """
    models, grid, chosen = read_models(models), read_landmarks(landmarks), read_metrics(metrics, threshold)
    y, study, labels = _read_study(locals())
    folds = draw_folds(cv, n_repeats, random_state, study, by_id=is_partitioned(X))
    horizons = horizons_for(chosen, horizon)
    held_out = predict_held_out(models, X, y, study, grid, horizons, folds, n_jobs, verbose)
    return Comparison(held_out, study, chosen, threshold, labels, folds)


def validate_models(
    models: Models,
    X: Cohort,
    y: OutcomeTable,
    *,
    landmarks: ArrayLike,
    horizon: float,
    groups: GroupLabels | None = None,
    n_jobs: int | None = None,
    metrics: Sequence[str] = _DEFAULT_METRICS,
    threshold: float | None = None,
    by: GroupLabels | None = None,
    cause: Cause = 1,
    landmark_origin: Origin = "zero",
    censoring: BaseEstimator | None = None,
    sample_weight: PerSubject | None = None,
    weight_type: WeightType = "sampling",
    follow_up_end: PerSubject | str | None = None,
    verbose: bool = True,
) -> Comparison:
    """Estimate how well fitted models predict the window after each landmark, in new data.

    The twin of :func:`compare_models`, with the same parameters and result. Nothing is refitted: `models`
    are fitted already, to other subjects than these, so `groups` serves only the standard errors and
    `sample_weight` only the scores.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_colon(), id="id", event_time="time", event="death",
    ...                       baseline=["age", "extent"])
    >>> models = {"Cox": sj.FrailtyPHRegressor().fit(X[:600], y[:600])}
    >>> result = sj.validate_models(models, X[600:], y[600:], landmarks=[0], horizon=1826, verbose=False)
    >>> result.mean_scores[["auc", "observed_over_expected"]].round(2)
            auc  observed_over_expected
    model
    Cox    0.56                    1.11
    """
    models, grid, chosen = read_models(models), read_landmarks(landmarks), read_metrics(metrics, threshold)
    y, study, labels = _read_study(locals())
    horizons = horizons_for(chosen, horizon)
    held_out = predict_held_out(models, X, y, study, grid, horizons, None, n_jobs, verbose)
    return Comparison(held_out, study, chosen, threshold, labels, None)


def _read_study(given: Mapping[str, Any]) -> tuple[Any, ValidationStudy, pd.Series | None]:
    """Return `y` in the order of `X`, the study that the arguments describe, and any subgroups' labels."""
    names = "X by horizon cause landmark_origin censoring sample_weight weight_type follow_up_end groups"
    y, question = gather_study(given["y"], {name: given[name] for name in names.split()})
    by, study = question.pop("by"), ValidationStudy(y, **question)
    study.require_cause()
    # A y that Dask holds in that order stays with the workers, for the fits.
    held = all(map(is_partitioned, (given["X"], given["y"]))) and subjects_of(given["y"])[0].equals(y.index)
    return given["y"] if held else y, study, None if by is None else study.labels(by, "by")
