"""The descriptions of models that hold other models: searches, ensembles and pooled fits."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import check_scoring

from sksurvjm.io._entries import Entry, Json, Packer, number
from sksurvjm.io._landmark import name_array
from sksurvjm.model_selection import PooledModel, RecalibratedPredictor, SuperLearner, pool

# With more folds than this, as when one is left out at a time, a fold's score may be a subject's.
_MOST_FOLDS = 25
_SEARCH_FACTS = (
    "best_index",
    "best_score",
    "best_params",
    "n_splits",
    "multimetric",
    "refit_time",
    "feature_names_in",
    "n_resources",
    "n_candidates",
    "n_remaining_candidates",
    "min_resources",
    "max_resources",
    "n_iterations",
    "n_possible_iterations",
    "n_required_iterations",
)


def describe_search(packer: Packer, search: BaseEstimator) -> Json:
    """Describe the best model of a search, and the candidates' scores."""
    results = search.cv_results_
    hidden = ("param", "split") if search.n_splits_ > _MOST_FOLDS and not packer.include_data else "param"
    return {
        "best": packer.value(getattr(search, "best_estimator_", None)),
        "candidates": packer.values(results["params"]),
        "results": {
            name: packer.value(values) for name, values in results.items() if not name.startswith(hidden)
        },
        "facts": {
            name: packer.value(getattr(search, f"{name}_"))
            for name in _SEARCH_FACTS
            if hasattr(search, f"{name}_")
        },
    }


def read_search(kind: type[BaseEstimator], entry: Entry, options: dict[str, Any]) -> BaseEstimator:
    """Return a fitted search."""
    search, listed = kind(**options), entry["candidates"].each(least=1)
    candidates = [each.value() for each in listed]
    entry["candidates"].require(all(isinstance(each, dict) for each in candidates), "sets of parameters")
    results = {name: values.value() for name, values in entry["results"].named().items()}
    entry["results"].require(all(len(v) == len(listed) for v in results.values()), "by candidate")
    names = dict.fromkeys(name for candidate in candidates for name in candidate)
    entry["candidates"].require(len(names) * len(listed) <= 10**8, "fewer")
    for name in names:
        column = results[f"param_{name}"] = np.ma.masked_all(len(listed), dtype=object)
        for k, candidate in enumerate(candidates):
            if name in candidate:
                column[k] = candidate[name]
        if all(isinstance(value, int | float) for value in column.compressed()):
            results[f"param_{name}"] = column.astype(np.array(column.compressed().tolist()).dtype)
    search.cv_results_ = {**results, "params": candidates}
    for name, fact in entry["facts"].named().items():
        entry["facts"].require(name in _SEARCH_FACTS, f"without {name!r}")
        setattr(search, f"{name}_", fact.value())
    if entry["best"]:
        search.best_estimator_ = entry["best"].model()
    scoring = search.scoring
    if isinstance(scoring, list | tuple):
        scoring = dict(zip(scoring, scoring, strict=True))
    if isinstance(scoring, Mapping):
        search.scorer_ = {name: check_scoring(search.estimator, each) for name, each in scoring.items()}
    else:
        search.scorer_ = check_scoring(search.estimator, scoring, allow_none=True)
    return search


def _describe_question(packer: Packer, model: SuperLearner | RecalibratedPredictor) -> Json:
    named = hasattr(model, "feature_names_in_")
    return {
        "time_unit": model.time_unit_,
        "cause": packer.value(model.cause_),
        "final_events": model.event_names_,
        "n_columns": int(model.n_features_in_),
        "columns": packer.values(model.feature_names_in_) if named else None,
    }


def _read_question(entry: Entry, model: SuperLearner | RecalibratedPredictor) -> None:
    cause = entry["cause"]
    model.cause_ = cause.text() if isinstance(cause.json, str) else cause.whole(1)
    model.time_unit_, model.event_names_ = entry["time_unit"].maybe(Entry.text), entry["final_events"].texts()
    model.n_features_in_ = entry["n_columns"].whole()
    if entry["columns"]:
        model.feature_names_in_ = name_array(entry["columns"].labels(model.n_features_in_))


def describe_super_learner(packer: Packer, model: SuperLearner) -> Json:
    """Describe the members of a super learner, and their weights."""
    members = []
    for name, weight in model._weights.items():
        member = {"name": name, "weight": number(weight), "brier": number(model._brier[name]), "model": None}
        if name in model.models_:
            mean, spread = map(number, model._score_scales[name])
            member |= {"model": packer.value(model.models_[name]), "score_mean": mean, "score_sd": spread}
        members.append(member)
    return {**_describe_question(packer, model), "members": members}


def read_super_learner(entry: Entry, options: dict[str, Any]) -> SuperLearner:
    """Return a fitted super learner."""
    model = SuperLearner(**options)
    _read_question(entry, model)
    members = {each["name"].text(): each for each in entry["members"].each()}
    model._weights = {name: each["weight"].finite(0) for name, each in members.items()}
    model._brier = {name: each["brier"].number() for name, each in members.items()}
    entry["members"].require(abs(sum(model._weights.values()) - 1) < 1e-6, "of weights that sum to 1")
    used = {name: each for name, each in members.items() if model._weights[name]}
    model.models_ = {name: each["model"].model() for name, each in used.items()}
    model._score_scales = {
        name: (e["score_mean"].number(), e["score_sd"].number()) for name, e in used.items()
    }
    return model


def describe_recalibrated(packer: Packer, model: RecalibratedPredictor) -> Json:
    """Describe a model and the line that corrects its log odds."""
    line = {"intercept": number(model.intercept_), "slope": number(model.slope_)}
    return {**_describe_question(packer, model), **line, "model": packer.value(model.estimator_)}


def read_recalibrated(entry: Entry, options: dict[str, Any]) -> RecalibratedPredictor:
    """Return a fitted recalibration."""
    model = RecalibratedPredictor(**options)
    _read_question(entry, model)
    model.intercept_, model.slope_ = entry["intercept"].finite(), entry["slope"].finite(0)
    model.estimator_ = entry["model"].model()
    return model


def describe_pooled(packer: Packer, model: PooledModel) -> Json:
    """Describe the fits to each imputation."""
    return {"models": packer.values(model.models_)}


def read_pooled(entry: Entry, options: dict[str, Any]) -> PooledModel:
    """Return fits pooled by Rubin's rules."""
    return pool([each.model() for each in entry["models"].each()]).set_params(**options)
