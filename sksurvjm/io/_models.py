"""Each kind of model under its name in a file, with its options; anything else goes to skops."""

import inspect
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import pandas as pd
from sklearn import config_context, get_config, model_selection
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from sksurvjm.frailty import FrailtyPHRegressor
from sksurvjm.io import _composites, _frailty, _joint, _landmark
from sksurvjm.io._entries import Entry, Json, Packer
from sksurvjm.joint import JointModelPredictor, Marker
from sksurvjm.landmark import LandmarkPredictor
from sksurvjm.metrics import METRICS
from sksurvjm.model_selection import (
    DynamicScorer,
    PooledModel,
    RecalibratedPredictor,
    SuperLearner,
    dynamic_scorer,
)
from sksurvjm.preprocessing import LandmarkBuilder, StartStopSplitter


class Kind(NamedTuple):
    """A class, an attribute that it has only when fitted, and the two halves of its description."""

    type: type[BaseEstimator]
    fitted: str
    describe: Callable[[Packer, Any], Json]
    read: Callable[[Entry, dict[str, Any]], BaseEstimator]


_KINDS = {
    "proportional_hazards": Kind(
        FrailtyPHRegressor, "record_", _frailty.describe_regressor, _frailty.read_regressor
    ),
    "joint": Kind(JointModelPredictor, "record_", _joint.describe_joint, _joint.read_joint),
    "landmark_learner": Kind(
        LandmarkPredictor, "n_features_in_", _landmark.describe_predictor, _landmark.read_predictor
    ),
    "landmark_rows": Kind(
        LandmarkBuilder, "n_features_in_", _landmark.describe_builder, _landmark.read_builder
    ),
    "start_stop_rows": Kind(
        StartStopSplitter, "n_features_in_", _landmark.describe_splitter, _landmark.read_splitter
    ),
    "super_learner": Kind(
        SuperLearner, "models_", _composites.describe_super_learner, _composites.read_super_learner
    ),
    "recalibrated": Kind(
        RecalibratedPredictor, "estimator_", _composites.describe_recalibrated, _composites.read_recalibrated
    ),
    "pooled": Kind(PooledModel, "models_", _composites.describe_pooled, _composites.read_pooled),
}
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
_MARKER = ("trajectory", "random", "association", "family", "transform", "lag", "lower_limit", "upper_limit")
_SCORER = ("landmarks", "horizon", "cause", "landmark_origin", "censoring", "threshold")
_MOST_JOBS = 4096


def _kind(name: str) -> Kind:
    if name in _KINDS:
        return _KINDS[name]
    if name.startswith("halving"):
        from sklearn.experimental import enable_halving_search_cv  # noqa: F401
    search = getattr(model_selection, _SEARCHES[name])
    return Kind(search, "cv_results_", _composites.describe_search, partial(_composites.read_search, search))


def _from_scikit_learn(value: object, names: Iterable[str]) -> bool:
    return type(value).__module__.startswith("sklearn.model_selection.") and type(value).__name__ in names


def describe_object(packer: Packer, value: Any) -> Json:
    """Describe a model, or an option that is not plain data."""
    for name, kind in _KINDS.items():
        if type(value) is kind.type:
            return _describe_model(packer, name, value)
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
    if type(value) is Marker:
        return {"marker": value.name, "options": _named(packer, value, _MARKER)}
    if type(value) is DynamicScorer:
        return _describe_scorer(packer, value)
    if _from_scikit_learn(value, _FOLDS):
        held = vars(value) | getattr(value, "cvargs", {})
        names = inspect.signature(type(value)).parameters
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
    kind, options = _kind(name), model.get_params(deep=False)
    if "cv" in options:
        options["cv"] = _portable_folds(packer, options["cv"], getattr(model, "n_splits_", 5))
    routing = model.get_metadata_routing() if name in _KINDS else None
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
        "fitted": kind.describe(packer, model) if hasattr(model, kind.fitted) else None,
    }


def _portable_folds(packer: Packer, cv: Any, n_splits: int) -> object:
    """Return folds that list the training subjects as their number, unless the data may be saved."""
    listed = isinstance(cv, list | tuple | model_selection.PredefinedSplit)
    if listed and packer.include_data:
        return cv if isinstance(cv, list | tuple) else list(cv.split())
    if listed:
        return max(2, len(cv) if isinstance(cv, list | tuple) else cv.get_n_splits())
    return max(2, n_splits) if isinstance(cv, Iterable) else cv  # an iterator, which the fit used up


def _describe_scorer(packer: Packer, scorer: DynamicScorer) -> Json:
    options, by_id = {name: clone(getattr(scorer, name), safe=False) for name in _SCORER}, {}
    for name in ("sample_weight", "follow_up_end"):
        if not isinstance(values := getattr(scorer, name), pd.Series):
            options[name] = values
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
    if "model" in entry and entry["model"].json == "frozen":
        return FrozenEstimator(entry["fitted"].model())
    options = {name: value.value() for name, value in entry["options"].named().items()}
    if "marker" in entry:
        return Marker(entry["marker"].text(), **options)
    if "folds" in entry:
        return getattr(model_selection, entry["folds"].choice(_FOLDS))(**options)
    if "distribution" in entry:
        entry.require(family := _distribution(entry["distribution"].text()), "one of SciPy's distributions")
        return family(*options["args"], **options["kwds"])
    if "scorer" in entry:
        options |= {name: pd.Series(values.value()) for name, values in entry["by_id"].named().items()}
        scorer = dynamic_scorer(entry["scorer"].text(), **options)
        return scorer.set_score_request(sample_weight=entry["weight_request"].value())
    name = entry["model"].choice([*_KINDS, *_SEARCHES, "pipeline"])
    if name == "pipeline":
        return _read_pipeline(entry, options)
    if options.get("n_jobs") is not None:
        entry["options"]["n_jobs"].whole(-_MOST_JOBS, _MOST_JOBS)
    kind = _kind(name)
    model = kind.read(entry["fitted"], options) if entry["fitted"] else kind.type(**options)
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
    return Pipeline(steps, transform_input=options["transform_input"], verbose=options["verbose"])
