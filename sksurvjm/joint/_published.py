"""The record of a published or hypothetical model."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sksurvjm.cohort import Cohort, Levels, Resolution, Schema, as_frame, read_schema, split_cohort
from sksurvjm.formula import TIME, Design, formulas_by_part
from sksurvjm.hazard import ByPart, by_part, given_baseline, published_transitions
from sksurvjm.inference import Covariance
from sksurvjm.joint._record import JointRecord
from sksurvjm.joint._summary import BASIS, PROCESS_SD
from sksurvjm.joint.likelihood._integration import Integration, Support
from sksurvjm.joint.spec._learning import trajectory_rows, value_samples
from sksurvjm.joint.spec._marker import ASSOCIATIONS, Marker
from sksurvjm.joint.spec._specification import (
    JointSettings,
    MarkerSpecification,
    Specification,
    has_frailty,
    learn_hazard,
    named_columns,
    process_cells,
    read_markers,
    split_formulas,
    trajectory_formulas,
)
from sksurvjm.joint.spec._structure import Structure
from sksurvjm.joint.spec._visits import VisitSpecification
from sksurvjm.numerics import Array

_WORD = r"`([^`]*)`|([^\W\d][\w.]*)"
Named = Mapping[str, Any]


class Published(NamedTuple):
    """The values that `JointModelPredictor.from_parameters` takes."""

    coef: ByPart
    marker_parameters: Mapping[str, Named]
    baseline_parameters: ByPart
    covariance: ArrayLike | None
    support: ArrayLike | None
    weights: ArrayLike | None
    recurrent: Sequence[str] | bool
    frailty: Named | None
    factor_loadings: ArrayLike | None
    visits: Named | None


def published_record(settings: JointSettings, given: Published, X: Cohort | None) -> JointRecord:
    """Return the record of a model with these settings and values; `X` only shows how columns are coded."""
    markers = read_markers(settings)
    if settings.strata is not None or settings.covariance_by is not None:
        raise ValueError("from_parameters takes neither strata nor covariance_by; build one model per group.")
    if (given.covariance is None) == (given.support is None):
        raise ValueError("Give either random_effects_covariance or, for discrete random effects, support.")
    if (given.factor_loadings is None) != (settings.n_factors is None) or (
        settings.n_factors and given.covariance is None
    ):
        raise ValueError("Shared factors need factor_loadings, and random_effects_covariance as a whole.")
    _check_names("marker_parameters", given.marker_parameters, [marker.name for marker in markers])
    transitions = published_transitions(given.coef, given.recurrent)
    coefs = by_part("coef", given.coef, transitions)
    stated = by_part("baseline_parameters", given.baseline_parameters, transitions, shared=True)
    baselines, base = zip(
        *(given_baseline(settings.baseline, one, settings.knots) for one in stated), strict=True
    )
    if len({baseline.origin for baseline in baselines}) > 1:
        raise ValueError("Every baseline must have the same origin.")
    frailty = given.frailty is not None
    if frailty and given.support is not None:
        raise ValueError("A frailty is log-normal, so it needs normal random effects and not a support.")
    if frailty != has_frailty(settings, transitions) and not (frailty and transitions.has_history):
        raise ValueError(
            "A frailty needs frailty_parameters, and earlier events; for none, pass frailty=None."
        )
    submodels = _submodels(markers, given.marker_parameters, X, settings.pre_entry)
    of_hazards, of_visits = split_formulas(settings)
    formulas, step = formulas_by_part(of_hazards, transitions.parts()), settings.time_resolution
    if (given.visits is None) == (settings.visits == "informative"):
        raise ValueError("visits='informative' and visit_parameters go together.")
    visits = None
    if given.visits is not None:
        _check_names("visit_parameters", given.visits, ["coef", "baseline", "variance"])
        coef, stated_rate = dict(given.visits["coef"]), given.visits["baseline"]
        rate, level = given_baseline("spline" if "times" in stated_rate else "exponential", stated_rate)
        visits = VisitSpecification(_hazard(of_visits, coef, submodels, X, of_visits=True), rate)
    specification = Specification(
        submodels,
        transitions,
        [_hazard(formula, coef, submodels, X) for formula, coef in zip(formulas, coefs, strict=True)],
        list(baselines),
        Levels.none(),
        Levels.none(),
        settings.covariance,
        settings.pre_entry,
        frailty,
        Schema(time_unit=None if X is None else read_schema(X).time_unit),
        None if step is None or isinstance(step, str) else Resolution.of_every_time(step),
        n_factors=int(settings.n_factors or 0),
        visits=visits,
        n_cells=process_cells(settings),
    )
    structure = Structure(specification)
    if given.support is not None and (structure.extended or visits):
        raise ValueError(
            "A support cannot go with process, noise, informative visits or functions of associations."
        )
    if visits:
        coefs, base = [*coefs, coef], (*base, level)
    discrete = None if given.support is None else _support(given.support, given.weights, structure.n_effects)
    return JointRecord(
        specification,
        _parameters(structure, given, coefs, base),
        Covariance.unknown(structure.n_parameters),
        Integration(settings.integration, settings.resolution, settings.n_samples, discrete),
    )


def _parameters(
    structure: Structure, given: Published, coefs: Sequence[Named], base: Sequence[Array]
) -> Array:
    parameters = np.empty(structure.n_parameters)
    for part in structure.parts:
        values = {
            key: value for key, value in given.marker_parameters[part.marker.name].items() if key != BASIS
        }
        names = [*part.fixed, *part.family.names, *[PROCESS_SD] * (part.process is not None)]
        _check_names(f"marker_parameters[{part.marker.name!r}]", values, names)
        if part.process is not None:
            parameters[part.process] = values[PROCESS_SD] if values[PROCESS_SD] >= 0 else np.nan
        parameters[part.beta] = [values[term] for term in part.fixed]
        with np.errstate(all="ignore"):
            parameters[part.own] = part.family.given(values)
    for hazard, coef, baseline in zip(structure.rates, coefs, base, strict=True):
        terms = hazard.design.terms
        # A fitted model's `coef_` has 0 for the terms that only its other parts have.
        _check_names("coef", {term: value for term, value in coef.items() if value or term in terms}, terms)
        parameters[hazard.coef], parameters[hazard.base[0]] = [coef[term] for term in terms], baseline
    factor, size = np.eye(*structure.cholesky.shape[1:]), structure.n_marker_effects
    shared = factor[:size, structure.n_effects :]
    if given.factor_loadings is not None:
        if np.shape(given.factor_loadings) != shared.shape:
            raise ValueError(
                f"factor_loadings must have the shape {shared.shape}: random effects by factors."
            )
        shared[:] = given.factor_loadings
        if shared[: structure.n_noise].any():
            raise ValueError("A marker's noise level shares no factor, so its factor_loadings must be 0.")
    if given.covariance is not None:
        factor[:size, :size] = _factor(given.covariance, shared, structure)
    if given.visits is not None:
        factor[size, size] = np.sqrt(given.visits["variance"]) if given.visits["variance"] >= 0 else np.nan
    if given.frailty is not None:
        _check_names("frailty_parameters", given.frailty, ["variance", *["power"] * bool(structure.powers)])
        variance, last = given.frailty["variance"], structure.n_effects - 1
        factor[last, last] = np.sqrt(variance) if variance >= 0 else np.nan
        events, power = list(map(structure.transitions.name, structure.powers)), given.frailty.get("power")
        power = dict(power) if isinstance(power, Mapping | pd.Series) else dict.fromkeys(events, power)
        _check_names("frailty_parameters['power']", power, events)
        parameters[list(structure.powers.values())] = [power[event] for event in events]
    free = structure.cholesky[0] >= 0
    parameters[structure.cholesky[0][free]] = factor[free]
    if not np.isfinite(parameters).all():
        raise ValueError(
            "Parameters must be finite; scales must be positive, and thresholds rise from above 0."
        )
    return parameters


def _check_names(what: str, given: Named, expected: list[str]) -> None:
    if set(given) != set(expected):
        raise ValueError(f"{what} must have exactly the keys {expected}; got {list(given)}.")


def _no_rows(formulas: Sequence[str]) -> pd.DataFrame:
    """Return an empty column for every word of some formulas: enough to code terms stated in full."""
    words = [a or b for text in formulas for a, b in re.findall(_WORD, text)]
    coded = {a or b for text in formulas for a, b in re.findall(rf"\bC\(\s*(?:{_WORD})", text)}
    kinds = {word: "category" if word in coded else float for word in words if word != TIME}
    return pd.DataFrame({word: pd.Series(dtype=kind) for word, kind in kinds.items()})


def _with_levels(design: Design) -> Design:
    for factor in design.factors:
        if factor.levels == []:
            raise ValueError(
                f"The categories of {factor.label!r} are unknown. List them, as in C(sex, levels=['f', "
                "'m']), or pass the cohort that the model was fitted to as X."
            )
    return design


def _submodels(
    markers: list[Marker], given: Mapping[str, Named], X: Cohort | None, pre_entry: str
) -> list[MarkerSpecification]:
    designs: dict[str, Design] = {}
    for marker in markers:
        for formula, description in given[marker.name].get(BASIS, {}).items():
            if designs.setdefault(formula, Design.from_dict(description)).to_dict() != description:
                raise ValueError(f"Markers with the formula {formula!r} must share its knots.")
    if formulas := [formula for formula in trajectory_formulas(markers) if formula not in designs]:
        if X is None:
            frame = _no_rows(formulas).assign(**{TIME: np.zeros(0)})
            named_columns(formulas, frame.columns, markers, hazard=False)
        else:
            baseline, history = split_cohort(as_frame(X))
            frame = trajectory_rows(markers, baseline, history, history.entries(), pre_entry)
        for text in formulas:
            designs[text] = _with_levels(Design.learn(text, frame, intercept=True, stated=X is None))
    submodels = []
    for marker in markers:
        n_grades = len(given[marker.name].get("thresholds", ())) + 2 if marker.family == "ordinal" else 0
        fixed, random = designs[str(marker.trajectory)], designs[str(marker.random)]
        submodels.append(MarkerSpecification(marker, fixed, random, [*map(float, range(n_grades))], []))
    return submodels


def _hazard(
    formula: str | None,
    coef: Named,
    markers: list[MarkerSpecification],
    X: Cohort | None,
    of_visits: bool = False,
) -> Design:
    samples = {}
    # Whether a covariate is a baseline column or a visit field is settled by each cohort that is read.
    if X is None and formula is None:
        linked = tuple(f"{kind}(" for kind in ASSOCIATIONS)
        frame = pd.DataFrame({term: np.zeros(0) for term in coef if not str(term).startswith(linked)})
    elif X is None:
        frame = _no_rows([str(formula)])
    else:
        baseline, history = split_cohort(as_frame(X))
        fields = {name: history.records(name).values.to_pandas() for name in history.names if formula}
        frame = pd.concat([baseline.reset_index(drop=True), pd.DataFrame(fields)], axis=1)
        if of_visits and formula is None:
            frame = frame[
                [name for name in frame if any(str(term).partition("[")[0] == str(name) for term in coef)]
            ]
        if formula and all(one.marker.name in history.names for one in markers):
            samples = value_samples(markers, history, baseline.index)
    named_columns([formula], frame.columns, [one.marker for one in markers], hazard=True)
    return _with_levels(
        learn_hazard(
            formula,
            frame,
            markers,
            np.zeros(0),
            Levels.none(),
            X is None,
            samples=samples,
            of_visits=of_visits,
        )
    )


def _factor(covariance: ArrayLike, shared: Array, structure: Structure) -> Array:
    """Return a triangular root of what `shared` factors leave of a covariance, which may be singular."""
    matrix, size = np.atleast_2d(np.asarray(covariance, dtype=np.float64)), structure.n_marker_effects
    if matrix.shape != (size, size) or not np.allclose(matrix, matrix.T):
        raise ValueError(
            "random_effects_covariance must be symmetric, with a line for each of "
            f"{structure.effect_names[:size]}."
        )
    factor, rest = np.zeros((size, size)), matrix - shared @ shared.T
    for j in range(size):
        if rest[j, j] > 1e-12 * matrix[j, j] > 0:
            factor[j:, j] = rest[j:, j] / np.sqrt(rest[j, j]) * (structure.cholesky[0, j:size, j] >= 0)
            rest -= np.outer(factor[:, j], factor[:, j])
    if not (np.abs(rest) <= 1e-5 * np.sqrt(np.abs(np.outer(np.diag(matrix), np.diag(matrix))))).all():
        raise ValueError(
            "random_effects_covariance must be positive semi-definite, in the form that `covariance` and any "
            "factor_loadings say."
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
