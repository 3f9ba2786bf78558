"""The markers' trajectories given each subject's history: forecasts and residuals."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import ndtr

from sksurvjm.inference import normal_quantile
from sksurvjm.joint._model import Model, Posteriors
from sksurvjm.joint.likelihood._units import build_units, past_points
from sksurvjm.joint.spec._families import Family, Gaussian
from sksurvjm.joint.spec._structure import MarkerPart
from sksurvjm.joint.spec._subjects import Subjects
from sksurvjm.joint.spec._trajectories import Points
from sksurvjm.numerics import Array

# A trapezoid rule for the standard normal: a distribution function is too step-like for Gauss-Hermite.
_GRID = np.linspace(-6, 6, 121)
_MASS = np.exp(-(_GRID**2) / 2) / np.exp(-(_GRID**2) / 2).sum()


def forecast_markers(
    model: Model, subjects: Subjects, times: Array, level: float, n_jobs: int | None
) -> pd.DataFrame:
    """Return the expected measurement with its two intervals, by subject, marker and time."""
    structure, half = model.structure, normal_quantile(level)

    def work(some: Subjects, chosen: slice) -> tuple[Array]:
        units = build_units(structure, some, past_points(model.time_rule, some))
        points = Points(some.baseline, np.repeat(np.arange(len(some)), times.shape[1]), times[chosen].ravel())
        moments = [_link_moments(model, part, points) for part in structure.parts]

        def on_link_scale(parameters: Array) -> Array:
            posteriors = model.summarise(units, parameters)
            return np.array([of(parameters, posteriors) for of in moments])

        centre, variance = on_link_scale(model.parameters).transpose(1, 0, 2)
        total = variance
        if model.uncertainty is not None:
            total = variance + model.standard_error(on_link_scale)[:, 0] ** 2
        tables = []
        for part, mean, own_sd, sd in zip(
            structure.parts, centre, np.sqrt(variance), np.sqrt(total), strict=True
        ):
            family, own = part.family, model.parameters[part.own]
            expected = family.mean(own, mean[:, None] + own_sd[:, None] * _GRID) @ _MASS
            band = [family.mean(own, mean + side * half * sd) for side in (-1, 1)]
            new = [family.record(_quantile(family, own, mean, sd, side * half)) for side in (-1, 1)]
            tables.append(np.column_stack([expected, *band, *new]).reshape(len(some), times.shape[1], 5))
        return (np.stack(tables, axis=1),)

    (values,) = model.in_batches(work, subjects, n_jobs, times.shape[1] * len(_GRID) // 4)
    subject, marker, step = np.indices(values.shape[:3]).reshape(3, -1)
    names = np.array([part.marker.name for part in structure.parts], dtype=object)
    levels = [subjects.baseline.index.to_flat_index()[subject], names[marker], times[subject, step]]
    index = pd.MultiIndex.from_arrays(levels, names=["id", "marker", "time"])
    return pd.DataFrame(values.reshape(-1, 5), index, ["mean", "lower", "upper", "new_lower", "new_upper"])


def marker_residuals(model: Model, subjects: Subjects, n_jobs: int | None) -> pd.DataFrame:
    """Return each measurement beside its fitted values, with and without the subject's random effects."""
    posteriors, ids, tables = model.posteriors(subjects, n_jobs), subjects.baseline.index.to_flat_index(), []
    for part, found in zip(model.structure.parts, subjects.measurements, strict=True):
        moments = _link_moments(model, part, Points(subjects.baseline, found.subject, found.time))
        own, table = model.parameters[part.own], {"observed": found.value}
        for prefix, known in (
            ("", posteriors),
            ("population_", posteriors._replace(mean=0 * posteriors.mean)),
        ):
            table[f"{prefix}fitted"] = part.family.mean(own, moments(model.parameters, known)[0])
            table[f"{prefix}residual"] = found.value - table[f"{prefix}fitted"]
        levels = [ids[found.subject], [part.marker.name] * len(found.time), found.time]
        tables.append(pd.DataFrame(table, pd.MultiIndex.from_arrays(levels, names=["id", "marker", "time"])))
    return pd.concat(tables)


def _link_moments(
    model: Model, part: MarkerPart, points: Points
) -> Callable[[Array, Posteriors], tuple[Array, Array]]:
    """Return the mean and the variance of a trajectory at some points, as a function of the posteriors."""
    fixed, random = (
        model.structure.trajectories.values(terms, points) for terms in (part.fixed, part.random)
    )

    def moments(parameters: Array, posteriors: Posteriors) -> tuple[Array, Array]:
        effects = posteriors.mean[:, part.effects][points.subject]
        covariance = posteriors.covariance[:, part.effects[:, None], part.effects][points.subject]
        mean = np.sum(fixed * parameters[part.beta], axis=1) + np.sum(random * effects, axis=1)
        return mean, np.maximum(np.einsum("na,nab,nb->n", random, covariance, random), 0)

    return moments


def _quantile(family: Family, own: Array, mean: Array, sd: Array, z: float) -> Array:
    """Return the quantile at the normal score `z` of a new measurement whose predictor is normal."""
    if isinstance(family, Gaussian):
        return mean + z * np.hypot(sd, family.report(own)[0])
    predictor, centre = mean[:, None] + sd[:, None] * _GRID, family.mean(own, mean)
    scale = 1.0 if family.discrete else family.report(own)[0][0]
    # Bisection through sinh covers heavy tails and is still fine near the centre.
    low, high = np.full(len(mean), -20.0), np.full(len(mean), 20.0)
    for _ in range(32):
        middle = (low + high) / 2
        reached = family.cdf(own, predictor, (centre + scale * np.sinh(middle))[:, None]) @ _MASS >= ndtr(z)
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return centre + scale * np.sinh(high)
