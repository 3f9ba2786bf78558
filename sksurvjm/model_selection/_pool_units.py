"""The regressions at the ends of several pipelines, in the units of the first."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

from sksurvjm.base import unwrap
from sksurvjm.exceptions import first_few
from sksurvjm.formula import in_units
from sksurvjm.inference import Regression, alike

# What scikit-learn's transformers learn that changes the meaning of a coefficient after them.
_LEARNED = ("scale_", "components_", "bsplines_", "bin_edges_", "quantiles_", "lambdas_")


def in_common_units(models: Sequence[BaseEstimator]) -> list[Regression]:
    """Return each model's regression as a function of the columns that reach the first one's."""
    common, learned = _read(models[0])
    fits = []
    for model in models:
        own, other = _read(model)
        if own.keys() != common.keys() or not alike(learned, other):
            raise ValueError(
                f"The pipelines learned different {first_few(learned | other) or 'scales'}, so their "
                "coefficients are of different terms. Leave out that step, or fit it once and wrap it in a "
                "FrozenEstimator."
            )
        units = {
            name: (common[name][1] / unit, (common[name][0] - origin) / unit)
            for name, (origin, unit) in own.items()
            if not alike((origin, unit), common[name])
        }
        fit = unwrap(model)[1]._regression()
        if units:
            hazards, means = (
                {part: in_units(design, units) for part, design in designs.items()}
                for designs in (fit.hazards, fit.means)
            )
            fit = replace(fit, hazards=hazards, means=means)
        fits.append(fit)
    return fits


def _read(model: BaseEstimator) -> tuple[dict[Hashable, tuple[float, float]], dict[str, object]]:
    """Return the origin and unit of each column that comes from a scaler, and all else that was learned."""
    steps, final = unwrap(model)
    # The variance of a random slope is in its variable's units too, and is not converted.
    scalers = [] if getattr(final, "random", None) else list(_last_scalers(steps, 0))
    units, names = {}, final._inputs()
    for scaler, start in scalers:
        zero, one = scaler.inverse_transform(np.outer([0.0, 1.0], np.ones(scaler.n_features_in_)))
        for j, pair in enumerate(zip(zero, one - zero, strict=True), start):
            units[names[j] if names else f"x{j}"] = pair
    return units, dict(_learned(steps, [scaler for scaler, _ in scalers]))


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
