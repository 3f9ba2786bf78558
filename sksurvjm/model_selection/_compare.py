"""Compare models by cross-validation, or fitted models on new data."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike

from sksurvjm.metrics import Cause, Origin, Study, horizons_for, read_labels, read_landmarks, read_metrics
from sksurvjm.model_selection._comparison import Comparison
from sksurvjm.model_selection._folds import draw_folds, read_groups
from sksurvjm.model_selection._held_out import predict_held_out, read_models

_DEFAULT_METRICS = ("auc", "brier", "scaled_brier", "observed_over_expected", "slope", "ici")


def compare_models(
    models: Any,
    X: Any,
    y: Any,
    *,
    landmarks: ArrayLike,
    horizon: float,
    cv: Any = 5,
    groups: Any = None,
    n_jobs: int | None = None,
    n_repeats: int = 1,
    random_state: Any = 0,
    metrics: Sequence[str] = _DEFAULT_METRICS,
    threshold: float | None = None,
    by: Any = None,
    cause: Cause = 1,
    landmark_origin: Origin = "zero",
    censoring: Any = None,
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
    verbose : bool, default=True
        Show a progress bar.

    Returns
    -------
    Comparison
    """
    models, grid, chosen = read_models(models), read_landmarks(landmarks), read_metrics(metrics, threshold)
    study = Study(y, X, horizon=horizon, cause=cause, landmark_origin=landmark_origin, censoring=censoring)
    study.require_cause()
    labels = None if by is None else read_labels(by, study, "by")
    clusters = read_groups(groups, study)
    folds = draw_folds(cv, n_repeats, random_state, study, clusters)
    horizons = horizons_for(chosen, horizon)
    held_out = predict_held_out(models, X, y, study, grid, horizons, folds, clusters, n_jobs, verbose)
    return Comparison(held_out, study, chosen, threshold, labels, folds)


def validate_models(
    models: Any,
    X: Any,
    y: Any,
    *,
    landmarks: ArrayLike,
    horizon: float,
    groups: Any = None,
    n_jobs: int | None = None,
    metrics: Sequence[str] = _DEFAULT_METRICS,
    threshold: float | None = None,
    by: Any = None,
    cause: Cause = 1,
    landmark_origin: Origin = "zero",
    censoring: Any = None,
    verbose: bool = True,
) -> Comparison:
    """Estimate how well fitted models predict the window after each landmark, in new data.

    The twin of :func:`compare_models`, with the same parameters and result. Nothing is refitted: `models`
    are fitted already, to other subjects than these, and `groups` serves only the standard errors.
    """
    models, grid, chosen = read_models(models), read_landmarks(landmarks), read_metrics(metrics, threshold)
    study = Study(y, X, horizon=horizon, cause=cause, landmark_origin=landmark_origin, censoring=censoring)
    study.require_cause()
    labels = None if by is None else read_labels(by, study, "by")
    clusters, horizons = read_groups(groups, study), horizons_for(chosen, horizon)
    held_out = predict_held_out(models, X, y, study, grid, horizons, None, clusters, n_jobs, verbose)
    return Comparison(held_out, study, chosen, threshold, labels, None)
