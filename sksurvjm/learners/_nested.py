"""Questions about a whole learner, which may be a pipeline, a search or an ensemble of others."""

from collections.abc import Iterator, Mapping
from typing import Any

from sklearn.base import BaseEstimator, clone
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.preprocessing import FunctionTransformer

from sksurvjm.base import innermost, unwrap
from sksurvjm.learners._adapter import Adapter, Matrix, Rarity, library_of
from sksurvjm.learners._table import adapt, listed_class


def parameters(model: object) -> dict[str, Any]:
    """Return a model's own parameters; none for anything else, or for one that is frozen."""
    if isinstance(model, type | FrozenEstimator) or not hasattr(model, "get_params"):
        return {}
    return model.get_params(deep=False)


def everything_in(value: object) -> Iterator[Any]:
    """Yield a model and its parameters at any depth, the candidates in a parameter grid among them."""
    yield value
    parts = value if isinstance(value, Mapping | list | tuple) else parameters(value)
    for part in parts.values() if isinstance(parts, Mapping) else parts:
        yield from everything_in(part)


def adapt_final(model: BaseEstimator) -> Adapter:
    """Return the adapter of the last estimator inside any nest of pipelines and searches."""
    return adapt(innermost(model))


def last_step(model: BaseEstimator, X: Matrix) -> tuple[Adapter, Matrix]:
    """Return a fitted model's final estimator in its adapter, and what the steps before it make of `X`."""
    transformers, final = unwrap(model)
    for transformer in transformers:
        X = transformer.transform(X)
    return adapt(final), X


def takes_weights(model: BaseEstimator) -> bool:
    """Return whether weights reach the final estimator, and count there as copies of a row."""
    return adapt_final(model).takes_weights


def with_defaults(learner: BaseEstimator, rarity: Rarity) -> BaseEstimator:
    """Return a copy of a learner in which every booster and forest is set for rows with few events.

    A setting is left alone if it, or another that does the same job, differs from the library's default or
    is named in a parameter grid.
    """
    learner = clone(learner, safe=False)
    parts = list(everything_in(learner))
    searched = {str(key).rpartition("__")[2] for part in parts if isinstance(part, Mapping) for key in part}
    for part in parts:
        if defaults := adapt(part).defaults(rarity):
            given, usual = parameters(part), parameters(listed_class(part)[0]())
            chosen = searched | {name for name in given if repr(given[name]) != repr(usual.get(name))}
            part.set_params(
                **{key.split()[0]: value for key, value in defaults.items() if chosen.isdisjoint(key.split())}
            )
    return learner


def _transformers(model: BaseEstimator) -> list[Any]:
    """Return the steps and the user's functions that may change the features before a learner gets them."""
    return [
        part
        for part in everything_in(model)
        if not isinstance(part, type)
        and (callable(part) or (hasattr(part, "transform") and adapt(part).task != "classes"))
        and innermost(part) is part
    ]


def may_encode(model: BaseEstimator) -> bool:
    """Return whether some step may read the levels of a text column by their names."""
    return any(
        library_of(type(step)) != "sklearn"
        or type(step).__name__.endswith("Encoder")
        or isinstance(step, FunctionTransformer | FrozenEstimator)
        for step in _transformers(model)
    )


def needs_numbers(model: BaseEstimator) -> bool:
    """Return whether every column is sure to be cast to numbers, with no step to encode or drop it."""
    steps = _transformers(model)
    if may_encode(model) or any(isinstance(step, ColumnTransformer) for step in steps):
        return False
    learners = [part for part in everything_in(model) if hasattr(part, "fit")]
    return bool(steps) or all(
        library_of(type(part)) in ("sklearn", "sksurv", "hazardous", "lifelines")
        and not adapt(part).reads_categories
        for part in learners
    )


def needs_complete_rows(model: BaseEstimator) -> bool:
    """Return whether some step refuses missing values, and no imputer could have filled them."""
    steps = _transformers(model)
    if any(type(step).__name__.endswith("Imputer") for step in steps):
        return False
    return not all(adapt(part).reads_missing for part in (*steps, innermost(model)))
