"""A model from published or hypothetical parameters."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike

from sksurvjm.cohort import History, as_frame, split_cohort
from sksurvjm.formula import Design
from sksurvjm.hazard import given_baseline
from sksurvjm.joint._learn import formulas, learn_trajectories, read_markers
from sksurvjm.joint._model import Model
from sksurvjm.joint.likelihood._integration import Integration, Support
from sksurvjm.joint.spec._marker import ASSOCIATIONS, Marker
from sksurvjm.joint.spec._measurements import make_family
from sksurvjm.joint.spec._structure import Structure
from sksurvjm.joint.spec._subjects import Levels, Reader
from sksurvjm.joint.spec._trajectories import TIME
from sksurvjm.numerics import Array


def given_model(
    settings: Any,
    coef: Any,
    marker_parameters: Mapping[str, Mapping[str, Any]],
    baseline_parameters: Any,
    covariance: Any,
    support: ArrayLike | None,
    weights: ArrayLike | None,
    X: Any,
) -> Model:
    """Return the model that the arguments of `JointModelPredictor.from_parameters` describe."""
    markers = read_markers(settings)
    if settings.strata is not None or settings.covariance_by is not None:
        raise ValueError("from_parameters takes neither strata nor covariance_by; build one model per group.")
    if (covariance is None) == (support is None):
        raise ValueError("Give either random_effects_covariance or, for discrete random effects, support.")
    hazards = [dict(one) for one in _by_cause(coef)]
    baselines = [
        given_baseline(settings.baseline, one, settings.knots) for one in _by_cause(baseline_parameters)
    ]
    if len(hazards) != len(baselines):
        raise ValueError(f"coef has {len(hazards)} causes but baseline_parameters has {len(baselines)}.")
    _check_names("marker_parameters", marker_parameters, [marker.name for marker in markers])
    structure = _structure(
        settings, markers, marker_parameters, hazards[0], [pair[0] for pair in baselines], X
    )

    parameters = np.empty(structure.n_parameters)
    for part in structure.parts:
        given = marker_parameters[part.marker.name]
        _check_names(f"marker_parameters[{part.marker.name!r}]", given, [*part.fixed, *part.family.names])
        parameters[part.beta] = [given[term] for term in part.fixed]
        with np.errstate(all="ignore"):
            parameters[part.own] = part.family.given(given)
    for cause, hazard in enumerate(hazards):
        _check_names("coef", hazard, structure.hazard_terms)
        parameters[structure.hazard[cause]] = [hazard[term] for term in structure.hazard_terms]
        parameters[structure.base[cause][0]] = baselines[cause][1]
    discrete = None if support is None else _support(support, weights, structure.n_effects)
    factor = np.eye(structure.n_effects) if support is not None else _factor(covariance, structure)
    free = structure.cholesky[0] >= 0
    parameters[structure.cholesky[0][free]] = factor[free]
    if not np.isfinite(parameters).all():
        raise ValueError(
            "Parameters must be finite; scales must be positive, and thresholds rise from above 0."
        )
    return Model(
        structure,
        parameters,
        Integration(settings.integration, settings.resolution, settings.n_samples, discrete),
    )


def _by_cause(values: Any) -> list[Any]:
    if isinstance(values, pd.DataFrame):
        return [values[cause] for cause in values]
    return list(values) if isinstance(values, Sequence) else [values]


def _check_names(what: str, given: Mapping[str, Any], expected: list[str]) -> None:
    if set(given) != set(expected):
        raise ValueError(f"{what} must have exactly the keys {expected}; got {list(given)}.")


def _structure(
    settings: Any,
    markers: list[Marker],
    given: Mapping[str, Any],
    hazard: dict[str, float],
    baselines: list[Any],
    X: Any,
) -> Structure:
    named = [term for term in hazard if not str(term).startswith(tuple(f"{kind}(" for kind in ASSOCIATIONS))]
    if X is None:
        baseline, history = _stand_in([*formulas(markers), settings.formula or ""], named, markers)
    else:
        baseline, history = split_cohort(as_frame(X))
    # Whether a covariate is a baseline column or a visit field is settled by each cohort that is read.
    fields = {name: history.fields[name].to_pandas() for name in history.names} if settings.formula else {}
    frame = pd.concat([baseline.reset_index(drop=True), pd.DataFrame(fields)], axis=1)
    covariates = Design.learn(
        settings.formula, frame[named] if X is None and settings.formula is None else frame
    )
    families = [
        make_family(marker, range(len(given[marker.name].get("thresholds", ())) + 2)) for marker in markers
    ]
    reader = Reader(markers, families, covariates, Levels([], [None]), Levels([], [None]), settings.pre_entry)
    return Structure(reader, learn_trajectories(markers, baseline, history), baselines, settings.covariance)


def _stand_in(texts: list[str], named: list[str], markers: list[Marker]) -> tuple[pd.DataFrame, History]:
    """Return a numeric cohort with every name in the formulas, from which plain terms can be learned."""
    for text in texts:
        if re.search(r"\b(bs|cr|poly|center|scale|C)\s*\(", text) or ("ns(" in text and "bounds" not in text):
            raise ValueError(
                f"The formula {text!r} learns knots, scales or categories from data. Pass the cohort to "
                "learn them from as X, or write them out, as in ns(time, knots=[2, 5], bounds=[0, 10])."
            )
    words = [a or b for text in texts for a, b in re.findall(r"`([^`]*)`|([^\W\d][\w.]*)", text)]
    values = np.arange(1.0, 4.0)
    own = {marker.name: pa.array(values) for marker in markers}
    baseline = pd.DataFrame({name: values for name in [*named, *words] if name != TIME and name not in own})
    return baseline, History(np.arange(4), values, own)


def _factor(covariance: Any, structure: Structure) -> Array:
    """Return a lower triangular root of a covariance matrix, which may be singular."""
    matrix, size = np.atleast_2d(np.asarray(covariance, dtype=np.float64)), structure.n_effects
    if matrix.shape != (size, size) or not np.allclose(matrix, matrix.T):
        raise ValueError(
            f"random_effects_covariance must be symmetric, with a line for each of {structure.effect_names}."
        )
    factor, rest = np.zeros((size, size)), matrix.copy()
    for j in range(size):
        if rest[j, j] > 1e-12 * matrix[j, j] > 0:
            factor[j:, j] = rest[j:, j] / np.sqrt(rest[j, j]) * (structure.cholesky[0, j:, j] >= 0)
            rest -= np.outer(factor[:, j], factor[:, j])
    if not (np.abs(rest) <= 1e-5 * np.sqrt(np.abs(np.outer(np.diag(matrix), np.diag(matrix))))).all():
        raise ValueError(
            "random_effects_covariance must be positive semi-definite, in the form that `covariance` says."
        )
    return factor


def _support(support: ArrayLike, weights: ArrayLike | None, n_effects: int) -> Support:
    points = np.asarray(support, dtype=np.float64).reshape(len(np.atleast_1d(support)), -1)
    mass = np.full(len(points), 1 / len(points)) if weights is None else np.asarray(weights, dtype=np.float64)
    if points.shape[1] != n_effects or not np.isfinite(points).all():
        raise ValueError(
            f"support must have a line for each point and {n_effects} finite random effects in each."
        )
    if mass.shape != (len(points),) or not ((mass > 0).all() and abs(mass.sum() - 1) < 1e-6):
        raise ValueError("weights must be positive and sum to 1, with one for each point of the support.")
    return Support(points, mass / mass.sum())
