"""Each measurement beside the subject's fitted trajectory."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from sksurvjm.joint._model import Model
from sksurvjm.joint.likelihood._log_likelihood import batch_slices
from sksurvjm.joint.predict._extended import TrueValues, true_values
from sksurvjm.joint.predict._forecast import MarkerPredictor
from sksurvjm.joint.spec._subjects import JointSubjects
from sksurvjm.joint.spec._trajectories import SubjectTimes
from sksurvjm.joint.spec.families import Family, Gaussian
from sksurvjm.numerics import Array, map_chunks


def marker_residuals(model: Model, subjects: JointSubjects, n_jobs: int | None) -> pd.DataFrame:
    """Return each measurement beside its fitted values, with and without the subject's random effects."""
    structure, parameters = model.structure, model.parameters

    def work(chosen: slice) -> list[pd.DataFrame]:
        some = subjects.take(np.arange(chosen.start, chosen.stop))
        points = [SubjectTimes(some.covariates, found.subject, found.time) for found in some.measurements]
        predictors = [
            MarkerPredictor(model, part, own) for part, own in zip(structure.parts, points, strict=True)
        ]
        if structure.extended:
            posteriors = true_values(model, some, points)(parameters)
        else:
            effects = model.posteriors(some, None, covariance=True)
            moments = (each.moments(effects, each.subject) for each in predictors)
            posteriors = [
                TrueValues(*np.stack([mean, var, 1 + 0 * var, 0 * var])[..., None]) for mean, var in moments
            ]
        tables, typical = [], np.zeros((len(some), structure.n_effects))
        for predictor, found, true in zip(predictors, some.measurements, posteriors, strict=True):
            family, table = predictor.part.family, {"observed": found.value}
            for prefix, linear in (("", true.centre), ("population_", predictor.at(parameters, typical))):
                table[f"{prefix}fitted"] = family.mean(predictor.own, linear)
                table[f"{prefix}residual"] = found.value - table[f"{prefix}fitted"]
            table["standardised"] = _standardised(family, predictor.own, found.value, true)
            levels = [
                some.ids.to_flat_index()[found.subject],
                [predictor.part.marker.label] * len(found.time),
                found.time,
            ]
            tables.append(
                pd.DataFrame(table, pd.MultiIndex.from_arrays(levels, names=["id", "marker", "time"]))
            )
        return tables

    by_batch = list(map_chunks(work, batch_slices(structure, len(subjects)), n_jobs))
    return pd.concat([table for tables in zip(*by_batch, strict=True) for table in tables])


def _standardised(family: Family, own: Array, value: Array, true: TrueValues) -> Array:
    """Return residuals on the standard normal scale."""
    if isinstance(family, Gaussian):
        # A measurement pulls the fit towards itself, which takes the fit's variance off the residual's.
        noise = np.exp(2 * (true.log_noise - own[0]))
        each = (value[:, None] - true.mean) / np.sqrt(np.maximum(noise - true.variance, 1e-6 * noise))
        return np.where(family.kind(value) == 0, np.sum(true.share * each, axis=1), np.nan)
    # A count or a grade takes the middle of its own step in the distribution function.
    below = value - 1e-6 * np.maximum(np.abs(value), 1) * family.discrete
    return ndtri(
        np.clip(
            (family.cdf(own, true.centre, below) + family.cdf(own, true.centre, value)) / 2, 1e-15, 1 - 1e-15
        )
    )
