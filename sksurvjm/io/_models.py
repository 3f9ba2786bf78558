"""The descriptions of estimators, and of the options that are not plain data; anything else goes to skops."""

import dataclasses
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn import config_context, get_config, model_selection
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from sksurvjm.io._arrays import Json
from sksurvjm.io._codec import (
    TAG,
    fields_of,
    read,
    read_fields,
    read_record,
    restore,
    stored_name,
    write,
    write_fields,
    write_record,
)
from sksurvjm.io._entries import Entry, Packer
from sksurvjm.io._searches import describe_search, read_search
from sksurvjm.metrics import METRICS
from sksurvjm.model_selection import DynamicScorer, dynamic_scorer
from sksurvjm.records import STORED

# What scikit-learn has every estimator note of its columns, so that none need declare it.
_COLUMNS = {"n_features_in_": int, "feature_names_in_": NDArray[np.object_]}
_SEARCHES = {
    "grid_search": "GridSearchCV",
    "random_search": "RandomizedSearchCV",
    "halving_grid_search": "HalvingGridSearchCV",
    "halving_random_search": "HalvingRandomSearchCV",
}
_FOLDS = (
    "KFold",
    "GroupKFold",
    "StratifiedKFold",
    "StratifiedGroupKFold",
    "RepeatedKFold",
    "RepeatedStratifiedKFold",
    "ShuffleSplit",
    "GroupShuffleSplit",
    "StratifiedShuffleSplit",
    "TimeSeriesSplit",
    "LeaveOneOut",
    "LeavePOut",
    "LeaveOneGroupOut",
    "LeavePGroupsOut",
)
_MOST_JOBS = 4096


def _search_class(name: str) -> type[BaseEstimator]:
    if name.startswith("halving"):
        from sklearn.experimental import enable_halving_search_cv  # noqa: F401
    return getattr(model_selection, _SEARCHES[name])


def _from_scikit_learn(value: object, names: Iterable[str]) -> bool:
    return type(value).__module__.startswith("sklearn.model_selection.") and type(value).__name__ in names


def describe_object(packer: Packer, value: Any) -> Json:
    """Describe a model, or an option that is not plain data."""
    if name := stored_name(type(value)):
        return (
            _describe_model(packer, name, value)
            if isinstance(value, BaseEstimator)
            else write_record(packer, value)
        )
    for name, search in _SEARCHES.items():
        if _from_scikit_learn(value, [search]):
            return _describe_model(packer, name, value)
    if type(value) is Pipeline:
        # Its cache is a folder on one machine, and is left behind.
        return {
            "model": "pipeline",
            "options": _named(packer, value, ("transform_input", "verbose")),
            "steps": [{"name": name, "step": packer.value(step)} for name, step in value.steps],
            "pandas_output": get_config()["transform_output"] == "pandas",
        }
    if type(value) is FrozenEstimator:
        return {"model": "frozen", "fitted": packer.value(value.estimator)}
    if type(value) is DynamicScorer:
        return _describe_scorer(packer, value)
    if _from_scikit_learn(value, _FOLDS):
        # A repeated splitter keeps the class that it repeats in `cv`, and that one's options in `cvargs`.
        held = vars(value) | getattr(value, "cvargs", {})
        names = [name for name in held if not name.startswith(("_", "cv"))]
        return {"folds": type(value).__name__, "options": {name: packer.value(held[name]) for name in names}}
    family = getattr(value, "dist", None)
    if type(value).__module__.startswith("scipy.stats.") and _distribution(getattr(family, "name", "")):
        return {"distribution": value.dist.name, "options": _named(packer, value, ("args", "kwds"))}
    place = next((k for k, known in enumerate(packer.foreign) if known is value), len(packer.foreign))
    packer.foreign[place : place + 1] = [value]
    return {"skops": place, "type": f"{type(value).__module__}.{type(value).__qualname__}"}


def _named(packer: Packer, value: object, names: Iterable[str]) -> Json:
    return {name: packer.value(getattr(value, name)) for name in names}


def _describe_model(packer: Packer, name: str, model: BaseEstimator) -> Json:
    options = model.get_params(deep=False)
    if "cv" in options:
        options["cv"] = _portable_folds(packer, options["cv"], getattr(model, "n_splits_", 5))
    routing = model.get_metadata_routing() if name in STORED else None
    requests = {
        method: getattr(getattr(routing, method, None), "requests", {}) for method in ("fit", "score")
    }
    return {
        "model": name,
        # An estimator among the options is only a pattern, even if it has been fitted.
        "options": {key: packer.value(clone(value, safe=False)) for key, value in options.items()},
        "requests": {
            method: asked
            for method, every in requests.items()
            if (asked := {key: alias for key, alias in every.items() if alias is not None})
        },
        "fitted": _describe_fitted(packer, model),
    }


def _describe_fitted(packer: Packer, model: BaseEstimator) -> Json:
    """Describe what a model learned: its `record_` if it declares one, or else its declared attributes."""
    cls: Any = type(model)
    if not stored_name(cls):
        return describe_search(packer, model) if hasattr(model, "cv_results_") else None
    if record := fields_of(cls).get("record_"):
        return write(packer, getattr(model, "record_", None), record.hint)
    columns = {
        name[:-1]: write(packer, getattr(model, name), hint)
        for name, hint in _COLUMNS.items()
        if name in vars(model)
    }
    return columns | write_fields(packer, model) if vars(model).keys() & fields_of(cls) else None


def _read_fitted(cls: Any, entry: Entry, options: dict[str, Any]) -> BaseEstimator:
    with entry.checking():
        if not stored_name(cls):
            return read_search(cls, entry, options)
        if record := fields_of(cls).get("record_"):
            return cls.from_record(read(entry, record.hint), **options)
        columns = {
            name: read(entry[name[:-1]], hint) for name, hint in _COLUMNS.items() if name[:-1] in entry
        }
        return restore(cls(**options), columns | read_fields(entry, cls))


def _portable_folds(packer: Packer, cv: Any, n_splits: int) -> object:
    """Return folds that list the training subjects as their number, unless the data may be saved."""
    listed = isinstance(cv, list | tuple | model_selection.PredefinedSplit)
    if listed and packer.include_data:
        return cv if isinstance(cv, list | tuple) else list(cv.split())
    if listed:
        return max(2, len(cv) if isinstance(cv, list | tuple) else cv.get_n_splits())
    return max(2, n_splits) if isinstance(cv, Iterable) else cv  # an iterator, which the fit used up


def _describe_scorer(packer: Packer, scorer: DynamicScorer) -> Json:
    options, by_id = {}, {}
    for name in (
        each.name for each in dataclasses.fields(scorer) if each.name not in ("metric", "weight_request")
    ):
        if not isinstance(values := getattr(scorer, name), pd.Series):
            options[name] = clone(values, safe=False)
        elif packer.include_data:
            by_id[name] = packer.value(values.to_dict())
        else:
            warnings.warn(
                f"The scorer's {name} is by id, so it is left out of the file: predictions are the same, but "
                "score and a refit go without it. include_data=True keeps it.",
                stacklevel=2,
            )
    return {
        "scorer": METRICS[scorer.metric].scorer,
        "options": {name: packer.value(value) for name, value in options.items()},
        "by_id": by_id,
        "weight_request": scorer.weight_request,
    }


def _distribution(name: str) -> Any:
    from scipy import stats

    found = vars(stats).get(name)
    return found if isinstance(found, stats.rv_continuous | stats.rv_discrete) else None


def read_object(entry: Entry) -> object:
    """Return what `describe_object` described. No name in a file is ever imported."""
    if "skops" in entry:
        foreign = entry.source.foreign()
        return foreign[entry["skops"].whole(0, len(foreign) - 1)]
    if TAG in entry:
        return read_record(entry)
    if "model" in entry and entry["model"].json == "frozen":
        return FrozenEstimator(entry["fitted"].model())
    options = {name: value.value() for name, value in entry["options"].named().items()}
    if "folds" in entry:
        return getattr(model_selection, entry["folds"].choice(_FOLDS))(**options)
    if "distribution" in entry:
        entry.require(family := _distribution(entry["distribution"].text()), "one of SciPy's distributions")
        return family(*options["args"], **options["kwds"])
    if "scorer" in entry:
        options |= {name: pd.Series(values.value()) for name, values in entry["by_id"].named().items()}
        scorer = dynamic_scorer(entry["scorer"].text(), **options)
        return scorer.set_score_request(sample_weight=entry["weight_request"].value())
    estimators = [name for name, cls in STORED.items() if issubclass(cls, BaseEstimator)]
    name = entry["model"].choice([*estimators, *_SEARCHES, "pipeline"])
    if name == "pipeline":
        return _read_pipeline(entry, options)
    if options.get("n_jobs") is not None:
        entry["options"]["n_jobs"].whole(-_MOST_JOBS, _MOST_JOBS)
    cls = STORED.get(name) or _search_class(name)
    model = _read_fitted(cls, entry["fitted"], options) if entry["fitted"] else cls(**options)
    for method, asked in entry["requests"].named().items():
        entry["requests"].require(method in ("fit", "score"), "for fit or score")
        with config_context(enable_metadata_routing=True):
            getattr(model, f"set_{method}_request")(**{key: e.label() for key, e in asked.named().items()})
    return model


def _read_pipeline(entry: Entry, options: dict[str, Any]) -> Pipeline:
    steps = []
    for each in entry["steps"].each(least=1):
        step = each["step"].json if each["step"].json in (None, "passthrough") else each["step"].model()
        # The setting was global where the model was made, and need not be here.
        if entry["pandas_output"].flag() and hasattr(step, "set_output"):
            step.set_output(transform="pandas")
        steps.append((each["name"].text(), step))
    entry["steps"].require(len(dict(steps)) == len(steps), "of distinct names")
    return Pipeline(steps, transform_input=options["transform_input"], verbose=options["verbose"])
