"""Reaching the estimator inside pipelines and searches, to read it or to fit it."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import ArrayLike
from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from sksurvjm.base._estimator import SurvivalEstimator
from sksurvjm.cohort import Cohort, OutcomeTable
from sksurvjm.numerics import Array


def unwrap(model: BaseEstimator) -> tuple[list[BaseEstimator], BaseEstimator]:
    """Return the transformers and the final estimator inside any nest of pipelines and fitted searches."""
    if isinstance(model, Pipeline):
        before, final = unwrap(model[-1])
        return [*(step for _, step in model.steps[:-1] if step not in (None, "passthrough")), *before], final
    if isinstance(model, FrozenEstimator):
        return unwrap(model.estimator)
    if hasattr(model, "best_estimator_"):
        return unwrap(model.best_estimator_)
    return [], model


def is_search(model: BaseEstimator) -> bool:
    """Return whether a model chooses the parameters of the `estimator` inside it."""
    return hasattr(model, "refit") and hasattr(model, "estimator")


def innermost(model: BaseEstimator) -> BaseEstimator:
    """Return the last estimator, as it was given, inside any nest of pipelines and searches."""
    if isinstance(model, Pipeline):
        return innermost(model[-1])
    return innermost(model.estimator) if is_search(model) else model


def steps_with(value: object, parameter: str) -> Iterator[BaseEstimator]:
    """Yield this package's estimators that take a parameter, at any depth and among a search's candidates."""
    if isinstance(value, Mapping | list | tuple):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from steps_with(part, parameter)
    elif isinstance(value, BaseEstimator) and not isinstance(value, FrozenEstimator):
        parameters = value.get_params(deep=False)
        if isinstance(value, SurvivalEstimator) and parameter in parameters:
            yield value
        yield from steps_with(parameters, parameter)


def weight_parameter(model: BaseEstimator) -> str | None:
    """Return the argument of `fit` that reaches the innermost learner as its weights, if there is one."""
    if isinstance(model, SurvivalEstimator | FrozenEstimator):
        return "sample_weight"
    if isinstance(model, Pipeline):
        name, last = model.steps[-1]
        route = weight_parameter(last)
        return route and f"{name}__{route}"
    if is_search(model):  # hands every argument on
        return weight_parameter(model.estimator)
    inner = getattr(model, "estimator", None)
    direct = inner is None or weight_parameter(inner) == "sample_weight"
    return "sample_weight" if direct and has_fit_parameter(model, "sample_weight") else None


def fit_with(
    model: BaseEstimator,
    X: Cohort,
    y: OutcomeTable | ArrayLike,
    weight: Array | None = None,
    **params: object,
) -> BaseEstimator:
    """Fit a model in place, with any weights, and with other arguments addressed as ``step__name``."""
    if weight is not None and np.any(weight != 1):
        if (name := weight_parameter(model)) is None:
            raise ValueError(
                f"{type(innermost(model)).__name__} takes no sample_weight. Leave out the weights, or choose "
                "a model that takes them."
            )
        params[name] = weight
    # Routing would refuse arguments that are addressed by name, unless the user had requested each.
    with config_context(enable_metadata_routing=False):
        model.fit(X, y, **params)
    return model


def takes_groups(splitter: object) -> bool:
    """Return whether a splitter keeps groups together."""
    return bool(get_routing_for_object(splitter).consumes("split", ["groups"]))
