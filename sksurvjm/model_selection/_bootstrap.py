"""Internal validation by the bootstrap: apparent scores, less their optimism."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import FitFailedWarning
from sklearn.utils import check_random_state
from sklearn.utils.parallel import Parallel, delayed

from sksurvjm.base import clone_averaging, copy_averaging
from sksurvjm.cohort import Cohort, OutcomeTable
from sksurvjm.exceptions import DataError, check_choice
from sksurvjm.metrics import (
    METRICS,
    Estimate,
    GroupLabels,
    Metric,
    ValidationStudy,
    Window,
    horizons_for,
    predicted_risks,
    read_landmarks,
    read_metrics,
    warn_undefined,
)
from sksurvjm.model_selection import _tables
from sksurvjm.model_selection._bootstrap_copies import Resample, one_row_each
from sksurvjm.model_selection._held_out import fit_arguments, fit_model, read_models
from sksurvjm.numerics import Array, Index
from sksurvjm.prediction import take_subjects

_DEFAULT_METRICS = ("auc", "brier", "scaled_brier", "observed_over_expected", "slope")


@dataclass(frozen=True, repr=False, eq=False)
class BootstrapValidation:
    """What :func:`bootstrap_validate` returns.

    Under its own name, a metric has the columns ``auc`` (corrected), ``auc_apparent`` and ``auc_optimism``,
    of which the first is the second less the third. ``auc_se``, ``auc_lower`` and ``auc_upper`` are the
    apparent score's standard error and 95% interval, moved to the corrected one.

    Attributes
    ----------
    scores : DataFrame
        Indexed by ``(model, landmark)``, with ``n_at_risk`` and ``n_cases``.
    mean_scores : DataFrame
        Indexed by model: the mean over the landmarks at which the outcome lets the metric be defined.
    failures : DataFrame
        The ``error`` of each ``(model, resample)`` that could not be fitted, and was left out.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_colon(), id="id", event_time="time", event="death",
    ...                       baseline=["age", "extent"])
    >>> result = sj.bootstrap_validate({"Cox": sj.FrailtyPHRegressor()}, X, y, landmarks=[0], horizon=1826,
    ...                                n_resamples=3, random_state=0, verbose=False)
    >>> result.table()[["AUC"]]
                              AUC
    model
    Cox    0.574 (0.536 to 0.610)
    """

    scores: pd.DataFrame
    mean_scores: pd.DataFrame
    failures: pd.DataFrame

    def table(self, name: str = "mean_scores") -> pd.DataFrame:
        """Return ``"mean_scores"`` or ``"scores"`` with each corrected metric and its interval as text."""
        check_choice("name", name, ("mean_scores", "scores"))
        table = getattr(self, name)
        return _tables.for_reading(table, [METRICS[column] for column in table if column in METRICS])

    def __repr__(self) -> str:
        names = [column for column in self.mean_scores if column in METRICS]
        parts = {"apparent": "_apparent", "optimism": "_optimism", "corrected": ""}
        columns = {
            part: self.mean_scores[[name + suffix for name in names]].set_axis(names, axis=1).T.unstack()
            for part, suffix in parts.items()
        }
        return pd.DataFrame(columns).to_string(float_format="{:.3f}".format)


def bootstrap_validate(
    models: Mapping[str, BaseEstimator],
    X: Cohort,
    y: OutcomeTable,
    *,
    landmarks: ArrayLike,
    horizon: float,
    n_resamples: int = 200,
    random_state: int | np.random.RandomState | None = None,
    groups: GroupLabels | None = None,
    metrics: Sequence[str] = _DEFAULT_METRICS,
    threshold: float | None = None,
    n_jobs: int | None = None,
    verbose: bool = True,
    **options: Any,
) -> BootstrapValidation:
    """Estimate how well each model, fitted to all these subjects, will predict for new ones.

    A model's *apparent* score is on the subjects that it was fitted to. Its *optimism* is the mean, over
    bootstrap resamples, of the score of a refit on its own resample less that refit's score on the original
    subjects. The corrected score is the difference (Efron's and Harrell's method). Every step of a pipeline
    is refitted, tuning included, and no inner fold splits the copies of a subject.

    A learner that can memorise its training data, such as a deep forest, stays too optimistic under this
    method, since a resample holds most of the original subjects. Use :func:`compare_models` for those.

    Parameters
    ----------
    models, X, y, landmarks, horizon, threshold, n_jobs, verbose
        As for :func:`compare_models`. Every model gets the same resamples.
    n_resamples : int, default=200
    random_state : int or RandomState, optional
    groups : str, Series or array of shape (n_subjects,), optional
        Clusters, or the baseline column that holds them. They are resampled whole, and for a model with
        ``cluster=`` each copy is a cluster of its own.
    metrics : list of str
        As for :func:`compare_models`; by default all of its defaults but ``"ici"``.
    **options
        ``cause``, ``sample_weight``, ``weight_type``, ``landmark_origin``, ``censoring`` and
        ``follow_up_end``, as for :func:`compare_models`.

    Returns
    -------
    BootstrapValidation

    References
    ----------
    Harrell, Lee and Mark (1996), Statistics in Medicine 15, 361-387.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_colon(), id="id", event_time="time", event="death",
    ...                       baseline=["age", "extent"])
    >>> result = sj.bootstrap_validate({"Cox": sj.FrailtyPHRegressor()}, X, y, landmarks=[0], horizon=1826,
    ...                                n_resamples=3, random_state=0, verbose=False)
    >>> result.mean_scores[["auc_apparent", "auc_optimism", "auc"]].round(2)
           auc_apparent  auc_optimism   auc
    model
    Cox            0.58           0.0  0.57
    """
    models, grid, chosen = read_models(models), read_landmarks(landmarks), read_metrics(metrics, threshold)
    if not isinstance(n_resamples, Integral) or n_resamples < 1:
        raise ValueError(f"n_resamples must be a positive integer; got {n_resamples!r}.")
    X, y, study = one_row_each(X, y, horizon, options | {"groups": groups})
    everyone = np.arange(len(study.sample_weight))
    unit = everyone if study.groups is None else study.groups
    if unit.max() == 0:
        raise DataError("The bootstrap needs several subjects or groups, and these data are one sample.")
    windows = {s: study.window(s) for s in grid}
    bootstrap = _Bootstrap(X, y, study, unit, windows, chosen, threshold)

    fitted = {name: bootstrap.fit(clone(model), X, y, everyone) for name, model in models.items()}
    risks = {name: bootstrap.risks(model) for name, model in fitted.items()}
    apparent = _tables.estimate_all(windows, risks, chosen, threshold)

    seeds = check_random_state(random_state).randint(2**31 - 1, size=n_resamples)
    index = pd.MultiIndex.from_product([list(models), range(n_resamples)], names=["model", "resample"])
    finished = Parallel(n_jobs=n_jobs, return_as="generator")(
        delayed(bootstrap.optimism)(models[name], seeds[k]) for name, k in index
    )
    if verbose:
        from tqdm.auto import tqdm

        finished = tqdm(finished, total=len(index), desc="Resampling", unit="fit")
    gaps, errors = zip(*finished, strict=True)
    failures = pd.DataFrame({"error": errors}, index).dropna()
    for name, failed in failures.groupby("model", sort=False)["error"]:
        warnings.warn(
            f"{name!r} failed in {len(failed)} of {n_resamples} resamples, which are left out; first with "
            f"{failed.iloc[0]}",
            FitFailedWarning,
            stacklevel=2,
        )
    by_model = np.reshape(gaps, (len(models), n_resamples, len(grid), len(chosen)))
    optimism = np.ma.masked_invalid(by_model).mean(axis=1).filled(np.nan)
    corrected = {
        name: {s: list(map(_less, apparent[name][s], row)) for s, row in zip(grid, table, strict=True)}
        for name, table in zip(models, optimism, strict=True)
    }
    warn_undefined(
        (
            (f"{e.metric} of {name!r} at landmark {s:.12g}", e.undefined)
            for name, found in corrected.items()
            for s, row in found.items()
            for e in row
        ),
        stacklevel=3,
    )
    scores, means = zip(*(_tabulate(found, windows, chosen) for found in (corrected, apparent)), strict=True)
    return BootstrapValidation(_beside(*scores, chosen), _beside(*means, chosen), failures)


@dataclass(frozen=True)
class _Bootstrap:
    """The original subjects, and what is asked about them; `unit` numbers those that are drawn together."""

    X: Cohort
    y: OutcomeTable
    study: ValidationStudy
    unit: Index
    windows: dict[float, Window]
    metrics: list[Metric]
    threshold: float | None

    def fit(self, model: BaseEstimator, X: Cohort, y: OutcomeTable, rows: Index) -> BaseEstimator:
        """Fit a model to a cohort made of these rows of the original one."""
        given: list[Any] = [None if values is None else values[rows] for values in fit_arguments(self.study)]
        return fit_model(model, X, y, *given)

    def risks(self, model: BaseEstimator) -> dict[float, Array]:
        """Return a fitted model's risks for the original subjects at risk at each landmark."""
        horizons, cause = horizons_for(self.metrics, self.study.horizon), self.study.cause
        return {
            s: predicted_risks(model, self.X, w.subject, w.landmark, horizons, cause)
            for s, w in self.windows.items()
        }

    def optimism(self, model: BaseEstimator, seed: int) -> tuple[Array, str | None]:
        """Return one resample's optimism by landmark and metric, and the error if the model failed."""
        resample = Resample.draw(self.unit, np.random.default_rng(seed))
        rows = resample.subject
        try:
            model, X = resample.prepare(model, take_subjects(self.X, rows), self.study.groups is not None)
            # A resample lacks about a third of the subjects, and with them any rare level.
            model = self.fit(clone_averaging(model), X, take_subjects(self.y, rows), rows)
            risks = self.risks(copy_averaging(model)[0])
        except Exception as error:  # one resample's failure must not cost the others
            return np.full((len(self.windows), len(self.metrics)), np.nan), f"{type(error).__name__}: {error}"
        copies = np.bincount(rows, minlength=len(self.unit))
        return np.array([self._gaps(w, risks[s], copies) for s, w in self.windows.items()]), None

    def _gaps(self, window: Window, risk: Array, copies: Index) -> list[float]:
        # A subject's copies have the subject's own prediction, so one set of risks serves both scores.
        rows = np.repeat(np.arange(len(risk)), copies[window.subject])
        drawn, given = window.take(rows).given(risk[rows]), window.given(risk)
        return [
            metric.estimate_from_curves(*drawn, self.threshold).estimate
            - metric.estimate_from_curves(*given, self.threshold).estimate
            for metric in self.metrics
        ]


def _less(apparent: Estimate, optimism: float) -> Estimate:
    reason = "no resample gave a score" if np.isnan(optimism) else None
    corrected = float(np.clip(apparent.estimate - optimism, *apparent.bounds))
    return replace(apparent, estimate=corrected, undefined=apparent.undefined or reason)


def _tabulate(
    found: _tables.Estimates, windows: Mapping[float, Window], metrics: Sequence[Metric]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    means = _tables.average_landmarks(found, windows, metrics)
    return (
        _tables.to_table(_tables.score_rows(found), ["model", "landmark"]),
        _tables.to_table({(name,): _tables.score_row(row) for name, row in means.items()}, ["model"]),
    )


def _beside(corrected: pd.DataFrame, apparent: pd.DataFrame, metrics: Sequence[Metric]) -> pd.DataFrame:
    names = [metric.name for metric in metrics]
    optimism = apparent[names] - corrected[names]
    return pd.concat(
        [corrected, apparent[names].add_suffix("_apparent"), optimism.add_suffix("_optimism")], axis=1
    )
