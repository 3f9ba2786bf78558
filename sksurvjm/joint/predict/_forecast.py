"""The markers' trajectories given each subject's history, with their intervals."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import ndtr

from sksurvjm.inference import t_quantile
from sksurvjm.joint._model import Model, Posteriors
from sksurvjm.joint.kernels.arrays import Integrands
from sksurvjm.joint.likelihood._integrands import build_integrands, follow_up_points
from sksurvjm.joint.likelihood._onsets import averaged, possible_histories
from sksurvjm.joint.predict._extended import TrueValues, true_values
from sksurvjm.joint.spec._loadings import ONE
from sksurvjm.joint.spec._measurements import as_measured, transform_of
from sksurvjm.joint.spec._structure import MarkerPart
from sksurvjm.joint.spec._subjects import JointSubjects
from sksurvjm.joint.spec._trajectories import SubjectTimes
from sksurvjm.joint.spec.families import Family, Gaussian, Poisson
from sksurvjm.numerics import Array, Index, hermite_rule

# A trapezoid rule for the standard normal: a distribution function is too step-like for Gauss-Hermite.
_GRID = np.linspace(-6, 6, 121)
_MASS = np.exp(-(_GRID**2) / 2) / np.exp(-(_GRID**2) / 2).sum()
# The tilts that trace a skewed posterior, per standard deviation.
_TILTS = np.array([-6, -4.2, -2.8, -1.9, -1.2, -0.5, 0.5, 1.2, 1.9, 2.8, 4.2, 6])


def forecast_markers(
    model: Model, subjects: JointSubjects, times: Array, level: float, n_jobs: int | None
) -> pd.DataFrame:
    """Return the expected measurement with its two intervals, by subject, marker and time."""
    structure, half = model.structure, float(t_quantile(level, model.record.covariance.df.min()))

    def work(some: JointSubjects, chosen: slice) -> tuple[Array]:
        points = SubjectTimes(
            some.covariates, np.repeat(np.arange(len(some)), times.shape[1]), asked[chosen].ravel()
        )
        predictors = [MarkerPredictor(model, part, points) for part in structure.parts]
        if structure.extended:
            find = true_values(model, some, [points] * len(predictors))
            mixtures = find(model.parameters)
            errors = _errors(model, lambda parameters: np.array([one.centre for one in find(parameters)]))
            tables = [
                p.mixed_forecast(mixture, error, half)
                for p, mixture, error in zip(predictors, mixtures, errors, strict=True)
            ]
        else:
            integrands = build_integrands(structure, some, follow_up_points(model.time_quadrature, some))

            def centres(parameters: Array) -> Array:
                effects = model.summarise(integrands, parameters).mean
                return np.array([predictor.at(parameters, effects) for predictor in predictors])

            posteriors = model.summarise(integrands, model.parameters, covariance=True)
            pairs = zip(predictors, _errors(model, centres), strict=True)
            tables = [predictor.forecast(integrands, posteriors, error, half) for predictor, error in pairs]
        return (np.stack([table.reshape(len(some), -1, 5) for table in tables], axis=1),)

    each, onsets = (
        (subjects, None)
        if subjects.unwatched is None
        else possible_histories(model.time_quadrature, subjects)
    )
    asked = times if onsets is None else times[onsets.owner]
    (values,) = model.in_batches(work, each, n_jobs, times.shape[1] * len(_GRID) // 4)
    if onsets is not None:  # the histories' posteriors differ little, so their limits are averaged too
        values = averaged(onsets.posterior(model.posteriors(each, n_jobs).log_likelihood)[1], values)
    subject, marker, step = np.indices(values.shape[:3]).reshape(3, -1)
    names = np.array([part.marker.name for part in structure.parts], dtype=object)
    levels = [subjects.ids.to_flat_index()[subject], names[marker], times[subject, step]]
    index = pd.MultiIndex.from_arrays(levels, names=["id", "marker", "time"])
    return pd.DataFrame(values.reshape(-1, 5), index, ["mean", "lower", "upper", "new_lower", "new_upper"])


def _errors(model: Model, centres: Callable[[Array], Array]) -> Array:
    """Return the standard errors of each marker's forecasts, which are 0 for a model that was not fitted."""
    return model.standard_error(centres) if model.record.training else np.zeros(len(model.structure.parts))


class MarkerPredictor:
    """One marker's linear predictor at some points."""

    def __init__(self, model: Model, part: MarkerPart, points: SubjectTimes) -> None:
        self.model, self.part, self.subject = model, part, points.subject
        self.basis = model.structure.trajectories.values(part.basis, points)
        self.own = model.parameters[part.own]

    def at(self, parameters: Array, effects: Array) -> Array:
        """Return it, given each subject's random effects."""
        return self.part.predictor(self.basis, parameters, effects[self.subject])

    def forecast(self, integrands: Integrands, posteriors: Posteriors, error: Array, half: float) -> Array:
        """Return the mean and the four limits; `error` is what the parameters add to its deviation."""
        family = self.part.family
        centre, variance = self.moments(posteriors, self.subject)
        sd, scores = np.sqrt(variance), np.append(_GRID, [-half, half])
        if isinstance(family, Gaussian) or self.model.record.integration.support is not None:
            shape = np.broadcast_to(scores, (len(sd), len(scores)))
        else:
            shape = self._quantiles(integrands, posteriors, centre, sd, scores)
        if (support := self.model.record.integration.support) is not None:
            points = [self.part.predictor(self.basis, self.model.parameters, b[None]) for b in support.points]
            mean = np.sum(self._mean(np.column_stack(points)) * posteriors.support_mass[self.subject], axis=1)
        elif isinstance(family, Poisson):
            # A count's mean is set by a tail that quantiles barely reach, but it is a ratio of integrals.
            mean = np.exp(self._tilted(integrands, posteriors, np.ones(len(sd)))[0])
        else:
            mean = self._mean(centre[:, None] + sd[:, None] * shape[:, :-2]) @ _MASS
        total = np.hypot(sd, error)
        wide = centre[:, None] + total[:, None] * shape
        if isinstance(family, Gaussian):
            spread = half * np.hypot(total, family.report(self.own)[0])
            new = [centre - spread, centre + spread]
        else:
            scale = 1.0 if family.discrete else family.report(self.own)[0][0]
            new = [
                _new_quantile(family, self.own, wide[:, :-2], _MASS, scale, ndtr(side * half))
                for side in (-1, 1)
            ]
        limits = [as_measured(self.part.marker, family, limit) for limit in new]
        return np.column_stack([mean, self._mean(wide[:, -2:]), *limits])

    def mixed_forecast(self, true: TrueValues, error: Array, half: float) -> Array:
        """Return `forecast` for an extended model, whose posterior of the predictor is taken to be normal."""
        family, centre, sd = self.part.family, true.centre[:, None], np.sqrt(true.total_variance)[:, None]
        spread = np.hypot(sd, np.reshape(error, (-1, 1)))
        noise = np.sqrt(np.sum(true.share * np.exp(2 * true.log_noise), axis=1, keepdims=True))
        own, predictors, mass = self.own, centre + spread * _GRID, _MASS
        if isinstance(family, Gaussian):
            # At each of the subject's noise levels, a new measurement is normal.
            variance = true.variance + np.reshape(error, (-1, 1)) ** 2 + np.exp(2 * (true.log_noise - own[0]))
            own, predictors, mass = -np.log(variance[None]) / 2, true.mean, true.share
        scale = 1.0 if family.discrete else family.report(self.own)[0][0]
        new = [_new_quantile(family, own, predictors, mass, scale, ndtr(side * half)) for side in (-1, 1)]
        mean, limits = self._mean(centre + sd * _GRID, noise) @ _MASS, centre + spread * [-half, half]
        return np.column_stack(
            [mean, self._mean(limits, noise), *(as_measured(self.part.marker, family, q) for q in new)]
        )

    def _mean(self, predictor: Array, noise: Array | float = 1.0) -> Array:
        """Return the expected measurement given the predictor, and the subject's relative `noise`."""
        family, marker = self.part.family, self.part.marker
        if marker.transform is None:
            return family.mean(self.own, predictor)
        if not isinstance(family, Gaussian):
            return transform_of(marker).inverse(predictor)
        nodes, weights = hermite_rule(24)
        errors = zip(nodes[:, 0] * family.report(self.own)[0], weights, strict=True)
        terms = (weight * transform_of(marker).inverse(predictor + noise * error) for error, weight in errors)
        return sum(terms, np.zeros(predictor.shape))

    def moments(self, posteriors: Posteriors, unit: Index) -> tuple[Array, Array]:
        """Return the mean and the variance at each point, under the posterior of its `unit`."""
        effects, random = self.part.effects, self.basis[:, self.part.random_columns]
        covariance = posteriors.covariance[:, effects[:, None], effects][unit]
        mean = self.part.predictor(self.basis, self.model.parameters, posteriors.mean[unit])
        return mean, np.maximum(np.einsum("na,nab,nb->n", random, covariance, random), 0)

    def _tilted(
        self, integrands: Integrands, posteriors: Posteriors, tilt: Array
    ) -> tuple[Array, Array, Array]:
        """Return the cumulant generating function at `tilt` for each point, and its two derivatives."""
        structure, block = self.model.structure, self.part.blocks[0]
        own = structure.marker_blocks.index(([p is self.part for p in structure.parts].index(True), 0))
        scale = 1.0 if block.scale == ONE else np.exp(self.own[0])
        per_unit = ("gram", "linear", "starts", "bounds", "group")
        copies = integrands._replace(**{name: getattr(integrands, name)[self.subject] for name in per_unit})
        copies.linear[:, structure.columns(own)][:, : self.basis.shape[1]] += (
            tilt[:, None] / scale * self.basis
        )
        tilted = self.model.summarise(copies, self.model.parameters, covariance=True)
        gain = tilted.log_likelihood - posteriors.log_likelihood[self.subject]
        return gain, *self.moments(tilted, np.arange(len(tilt)))

    def _quantiles(
        self, integrands: Integrands, posteriors: Posteriors, centre: Array, sd: Array, scores: Array
    ) -> Array:
        """Return the standardised quantiles of a skewed posterior at some normal scores.

        Each tilt gives a point of the saddlepoint approximation to its distribution (Barndorff-Nielsen's).
        """
        scale = np.where(sd > 0, sd, 1.0)
        reached, quantiles = np.empty((2, len(sd), len(_TILTS)))
        for k, size in enumerate(_TILTS):
            gain, mean, variance = self._tilted(integrands, posteriors, size / scale)
            with np.errstate(all="ignore"):
                root = np.sign(size) * np.sqrt(2 * (size / scale * mean - gain))
                reached[:, k] = root + np.log(size / scale * np.sqrt(variance) / root) / root
            quantiles[:, k] = (mean - centre) / scale
        # A predictor that is known, or nearly, leaves nothing to trace.
        plain = ~(np.diff(reached) > 0).all(axis=1)
        reached[plain] = quantiles[plain] = _TILTS
        low = np.sum(reached[:, None, 1:-1] < scores[:, None], axis=2)
        (x0, x1), (y0, y1) = (
            [np.take_along_axis(a, low + k, 1) for k in (0, 1)] for a in (reached, quantiles)
        )
        shape = y0 + (y1 - y0) * (scores - x0) / (x1 - x0)
        # The mean and the variance are known exactly.
        shape -= (shape[:, : len(_GRID)] @ _MASS)[:, None]
        return shape / np.sqrt(shape[:, : len(_GRID)] ** 2 @ _MASS)[:, None]


def _new_quantile(
    family: Family, own: Array, predictor: Array, mass: Array, scale: float, share: float
) -> Array:
    """Return a quantile of a new measurement of about a given `scale`, mixed over values of its predictor."""
    centre = family.mean(own, np.vecdot(predictor, mass))
    # Bisection through sinh covers heavy tails and is still fine near the centre.
    low, high = np.full(len(centre), -20.0), np.full(len(centre), 20.0)
    for _ in range(32):
        middle = (low + high) / 2
        reached = (
            np.vecdot(family.cdf(own, predictor, (centre + scale * np.sinh(middle))[:, None]), mass) >= share
        )
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return centre + scale * np.sinh(high)
