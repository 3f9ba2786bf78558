"""A regression at the end of a pipeline, in the units that its columns had before they were scaled."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

from sksurvjm.formula import in_units
from sksurvjm.inference._mixin import RegressionMixin
from sksurvjm.inference._regression import Regression

# What scikit-learn's transformers learn that changes the meaning of a coefficient after them.
_LEARNED = ("scale_", "components_", "bsplines_", "bin_edges_", "quantiles_", "lambdas_")
ColumnUnits = dict[Hashable, tuple[float, float]]


def unscaled(
    steps: Sequence[object], final: RegressionMixin
) -> tuple[Regression, ColumnUnits, dict[str, object]]:
    """Undo the scalers that are the last of some steps.

    Returns
    -------
    regression : Regression
        With the same coefficients, as a function of the unscaled columns.
    units : dict
        The origin and the unit of each such column.
    learned : dict
        Whatever else the steps learned that sets the meaning of a parameter.
    """
    fit, names, scalers = final._regression(), final._inputs(), list(_last_scalers(steps, 0))
    units: ColumnUnits = {}
    for scaler, start in scalers:
        zero, one = scaler.inverse_transform(np.outer([0.0, 1.0], np.ones(scaler.n_features_in_)))
        for j, pair in enumerate(zip(zero, one - zero, strict=True), start):
            units[names[j] if names else f"x{j}"] = pair
    # The variance of a random slope is in its variable's scaled units.
    learned = dict(_learned(steps, [] if getattr(final, "random", None) else [s for s, _ in scalers]))
    if not units:
        return fit, units, learned
    # A category is matched exactly, which a value that is scaled anew would not be.
    for factor in (factor for design in fit.designs.values() for factor in design.factors):
        ops = {node.op for node in factor.tree.walk()}
        if factor.levels is not None or ops & {"equal", "not_equal", "isin"}:
            learned |= {f"scale of {name}": units.pop(name) for name in factor.variables & units.keys()}
    hazards, means = (
        {part: in_units(design, units) for part, design in designs.items()}
        for designs in (fit.hazards, fit.means)
    )
    return replace(fit, hazards=hazards, means=means), units, learned


def _last_scalers(steps: Sequence[object], start: int) -> Iterator[tuple[BaseEstimator, int]]:
    """Yield the scalers whose output is that of some steps, each with the place of its first column."""
    for step in steps[-1:]:
        if isinstance(step, Pipeline):
            yield from _last_scalers([inner for _, inner in step.steps], start)
        elif isinstance(step, ColumnTransformer):
            for name, inner, _ in step.transformers_:
                if (place := step.output_indices_[name]).stop > place.start:
                    yield from _last_scalers([inner], start + place.start)
        elif isinstance(step, StandardScaler | RobustScaler | MinMaxScaler | MaxAbsScaler):
            yield step, start


def _learned(steps: Iterable[object], known: list[object], path: str = "") -> Iterator[tuple[str, object]]:
    """Yield whatever some transformers, but the `known`, learned that sets the unit of their output."""
    for step in steps:
        if isinstance(step, Pipeline):
            yield from _learned((inner for _, inner in step.steps), known, path)
        elif isinstance(step, ColumnTransformer | FeatureUnion):
            for name, inner, *_ in getattr(step, "transformers_", None) or step.transformer_list:
                yield from _learned([inner], known, f"{path}{name}: ")
        for name in () if step in known else _LEARNED:
            if (value := getattr(step, name, None)) is not None:
                yield f"{path}{type(step).__name__}.{name}", [getattr(each, "t", each) for each in value]
