"""Risks for subjects that the models were not fitted to: out of fold, or in new data."""

import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import FitFailedWarning
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.parallel import Parallel, delayed

from sksurvjm.base import (
    UnseenLevels,
    clone_averaging,
    clone_for_weights,
    fit_with,
    unwrap,
)
from sksurvjm.cohort import Cohort, OutcomeTable, read_outcome, read_schema, structured_outcome, subjects_of
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.learners import adapt_final
from sksurvjm.metrics import Cause, ValidationStudy, Window, held_out_risks
from sksurvjm.model_selection._folds import Fold, fit_parameter, keep_groups_in_search
from sksurvjm.numerics import Array, Index
from sksurvjm.partitions import is_partitioned, refuse
from sksurvjm.prediction import take_subjects

Models: TypeAlias = Mapping[str, BaseEstimator] | Sequence[tuple[str, BaseEstimator]]
# The subjects to predict at one landmark, and that landmark for each on the study clock.
AtRisk: TypeAlias = tuple[Index, Array]


@dataclass(frozen=True)
class HeldOut:
    """Every model's risks at every landmark.

    Attributes
    ----------
    windows : dict of float to Window
        By landmark; a row for each subject at risk in each test fold.
    risks : dict of str to dict of float to ndarray of shape (n_rows, n_horizons)
        By model and landmark; NaN in a fold where the model failed.
    fits : DataFrame
        Indexed by ``(model, fold)``: ``fit_time``, ``predict_time``, ``converged``, ``error`` and
        ``unseen_levels``.
    """

    windows: dict[float, Window]
    risks: dict[str, dict[float, Array]]
    fits: pd.DataFrame


class _FoldResult(NamedTuple):
    """One model in one fold."""

    risks: list[Array]
    fit_time: float
    predict_time: float
    converged: bool
    error: str | None  # text, since not every exception survives the trip back from a worker
    unseen_levels: str | None


def read_models(models: Models) -> dict[str, BaseEstimator]:
    """Return models by name, from a dict or a list of pairs."""
    pairs = list(models.items()) if isinstance(models, Mapping) else models
    listed = isinstance(pairs, list | tuple) and all(isinstance(p, tuple) and len(p) == 2 for p in pairs)
    if not listed or not pairs or not all(isinstance(name, str) for name, _ in pairs):
        raise TypeError('models must name at least one model, as in {"cox": model} or [("cox", model)].')
    if len(dict(pairs)) < len(pairs):
        raise ValueError(f"Each model needs a name of its own; got {[name for name, _ in pairs]}.")
    return dict(pairs)


def predict_held_out(
    models: Mapping[str, BaseEstimator],
    X: Cohort,
    y: OutcomeTable,
    study: ValidationStudy,
    landmarks: Sequence[float],
    horizons: Array,
    folds: Sequence[Fold] | None,
    n_jobs: int | None,
    verbose: bool,
) -> HeldOut:
    """Fit a clone of each model in each fold and predict the rest; without folds, the models are fitted."""
    splits: Sequence[tuple[Index | None, Index]] = folds or [(None, np.arange(len(study.sample_weight)))]
    for model in models.values():
        study.check_model(clone(model) if folds else model)  # a frozen model's clone is still fitted
        if folds and is_partitioned(X):
            _check_partitioned(model)
    windows = {s: _stack(study.window(s), [test for _, test in splits]) for s in landmarks}
    for window in windows.values():
        _ = window.counts  # a censoring model that cannot be fitted should say so before the long part
    requests = [
        [(w.subject[w.fold == k], w.landmark[w.fold == k]) for w in windows.values()]
        for k in range(len(splits))
    ]
    given = fit_arguments(study)
    # X and y go whole into every task, so that a cluster's workers need to receive them only once.
    tasks = (
        delayed(_run)(
            model if train is None else clone_for_weights(model, study.weights),
            X,
            y,
            train,
            given,
            asked,
            horizons,
            study.cause,
        )
        for model in models.values()
        for (train, _), asked in zip(splits, requests, strict=True)
    )
    index = pd.MultiIndex.from_product([list(models), range(len(splits))], names=["model", "fold"])
    # Each fit to partitions already has the whole cluster.
    finished = Parallel(n_jobs=1 if is_partitioned(X) else n_jobs, return_as="generator")(tasks)
    if verbose:
        from tqdm.auto import tqdm

        finished = tqdm(finished, total=len(index), desc="Comparing models", unit="fit" if folds else "model")
    runs = dict(zip(index, finished, strict=True))
    fits = pd.DataFrame([run[1:] for run in runs.values()], index, columns=_FoldResult._fields[1:])
    _report_failures(fits["error"])
    risks = {
        name: {
            s: np.concatenate([runs[name, k].risks[j] for k in range(len(splits))])
            for j, s in enumerate(windows)
        }
        for name in models
    }
    return HeldOut(windows, risks, fits)


def _check_partitioned(model: BaseEstimator) -> None:
    """Refuse, before anything is fitted, a model that has a step which cannot be fitted to partitions."""
    if isinstance(model, Pipeline):
        for _, step in model.steps:
            _check_partitioned(step)
    elif hasattr(model, "_check_partitioned"):
        model._check_partitioned()
    elif isinstance(model, BaseEstimator) and not isinstance(model, FrozenEstimator):
        refuse("A comparison", {type(model).__name__: True})


def _stack(window: Window, tests: list[Index]) -> Window:
    """Lay the test folds' rows end to end. Repeated folds then need no rule of their own."""
    rows = [np.flatnonzero(np.isin(window.subject, test)) for test in tests]
    fold = np.repeat(np.arange(len(rows)), [len(part) for part in rows])
    return replace(window.take(np.concatenate(rows)), fold=fold)


def fit_arguments(study: ValidationStudy) -> tuple[Array, Index | None, Array | None]:
    """Return each subject's weight, cluster and end of follow-up, as `fit_model` takes them."""
    return study.sample_weight, study.groups, study.follow_up_end


def fit_model(
    model: BaseEstimator,
    X: Cohort,
    y: OutcomeTable,
    weight: Array,
    groups: Index | None,
    follow_up_end: Array | None = None,
) -> BaseEstimator:
    """Fit a model, and give it the groups and the ends of follow-up if it scores folds of its own."""
    if adapt_final(model).needs_structured_y:
        outcome = read_outcome(y)
        if outcome.entry.any() or outcome.n_causes > 1 or outcome.recurrent or outcome.interval.any():
            raise DataError(
                "scikit-survival has no delayed entry, competing causes, recurrences or intervals. Put its "
                "estimator in a LandmarkPredictor, after a LandmarkBuilder."
            )
        y = structured_outcome(outcome.event > 0, outcome.time)
    if groups is not None and read_schema(y).patient:
        keep_groups_in_search(model)
    given = {"groups": groups, "follow_up_end": follow_up_end}
    routed = {fit_parameter(model, name): values for name, values in given.items() if values is not None}
    return fit_with(model, X, y, weight, **{route: values for route, values in routed.items() if route})


def _run(
    model: BaseEstimator,
    X: Cohort,
    y: OutcomeTable,
    train: Index | None,
    given: tuple[Array, Index | None, Array | None],
    requests: list[AtRisk],
    horizons: Array,
    cause: Cause,
) -> _FoldResult:
    fit_time, start = np.nan, time.perf_counter()
    try:
        if train is not None:
            weight, groups, end = given
            groups, end = None if groups is None else groups[train], None if end is None else end[train]
            model = clone_averaging(model)
            X_train, own = take_subjects(X, train), cast(Any, weight[train])
            if is_partitioned(X) and (own != 1).any():
                own = pd.Series(own, subjects_of(X_train)[0])  # partitions take weights by id
            fit_model(model, X_train, take_subjects(y, train), own, groups, end)
            fit_time, start = time.perf_counter() - start, time.perf_counter()
        risks, unseen = held_out_risks(model, X, requests, horizons, cause)
    except Exception as error:  # one model's failure must not cost the others' results
        blank = [np.full((len(subject), len(horizons)), np.nan) for subject, _ in requests]
        return _FoldResult(blank, fit_time, np.nan, False, f"{type(error).__name__}: {error}", None)
    converged = bool(getattr(unwrap(model)[1], "converged_", True))
    return _FoldResult(risks, fit_time, time.perf_counter() - start, converged, None, list_unseen(unseen))


def list_unseen(unseen: UnseenLevels) -> str | None:
    """Return the unseen levels as text, if there are any."""
    return "; ".join(f"{first_few(levels)} in {name!r}" for name, levels in unseen.items() if levels) or None


def unseen_note(listed: Sequence[str]) -> str:
    """Return the sentence that reports some lists of unseen levels."""
    found = list(dict.fromkeys(listed))
    return (
        f"Some scored subjects have a level that the training subjects lack ({'; '.join(found[:5])}"
        f"{'; ...' * (len(found) > 5)}). They got the training average of the levels' effects."
    )


def _report_failures(errors: pd.Series) -> None:
    failed = errors.dropna()
    lines = [
        f"{name!r} failed in folds {found.index.unique('fold').tolist()}, first with {found.iloc[0]}"
        for name, found in failed.groupby("model", sort=False)
    ]
    if len(failed) == len(errors):
        raise ValueError("\n".join(["Every model failed in every fold.", *lines]))
    if lines:
        warnings.warn(
            "\n".join(["Some models failed; the others are kept.", *lines]), FitFailedWarning, stacklevel=4
        )
