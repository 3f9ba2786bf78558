"""A model's parameters in the user's terms."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from sksurvjm.formula import INTERCEPT, TIME, Design
from sksurvjm.inference import Estimates, Regression, baseline_estimates, wald_summary
from sksurvjm.joint._model import Model
from sksurvjm.joint.spec._structure import VISIT_EFFECT, Structure
from sksurvjm.joint.spec._visits import VISITS_PART
from sksurvjm.numerics import Array, Index

# The key under which a marker's parameters carry what its formulas learned from the training data.
BASIS = "basis"
PROCESS_SD = "process_sd"


def public_attributes(model: Model) -> dict[str, object]:
    """Return, by name, the fitted attributes beyond those of `HazardsMixin`."""
    record, structure, transitions = model.record, model.structure, model.structure.transitions
    each = _baseline_parameters(model)
    visits = structure.visits and {
        "coef": dict(
            zip(structure.visits.design.terms, model.parameters[structure.visits.coef].tolist(), strict=True)
        ),
        "baseline": each.pop(),
        "variance": float(model.parameters[structure.visit_sd] ** 2),
    }
    by_cause = each[0] if len(each) == 1 else each
    baselines = dict(zip(transitions.parts(), each, strict=True)) if transitions.has_history else by_cause
    variance = float(model.parameters[structure.frailty_sd] ** 2)
    attributes: dict[str, object] = {
        "record_": record,
        "marker_parameters_": _marker_parameters(model),
        "baseline_parameters_": baselines,
        "random_effects_covariance_": _covariance_frame(model),
        "factor_loadings_": _factor_loadings(model),
        "visit_parameters_": visits,
        "frailty_variance_": variance if record.specification.frailty else 0.0,
        "frailty_power_": _frailty_power(model),
    }
    if (training := record.training) is not None:
        names = "log_likelihood integration_error n_parameters n_subjects n_iter converged at_boundary"
        attributes |= {f"{name}_": getattr(training, name) for name in names.split()}
        attributes["feature_names_in_"] = pd.Index(
            training.columns, dtype=object, tupleize_cols=False
        ).to_numpy()
        attributes["n_features_in_"] = len(training.columns)
    return attributes


def summary_table(model: Model, level: float) -> pd.DataFrame:
    """Return the Wald table of every parameter."""
    structure, values, covariance = model.structure, model.parameters, model.record.covariance
    se, df, strata = np.full(len(values), np.nan), covariance.df.min(), structure.specification.strata
    se[model.inferred] = covariance.se

    blocks = [
        Estimates(name, hazard.design.terms, values[hazard.coef], se[hazard.coef])
        for name, hazard in zip(_rate_names(structure), structure.rates, strict=True)
    ]
    blocks += [Estimates(p.marker.label, p.fixed, values[p.beta], se[p.beta]) for p in structure.parts]
    for part in structure.parts:
        estimate, jacobian = part.family.report(values[part.own])
        terms = [f"{label}({part.marker.label})" for label in part.family.labels]
        blocks.append(Estimates("variance", terms, estimate, _errors(model, jacobian, part.own), "log"))
        if (at := part.process) is not None:
            blocks.append(
                Estimates("variance", [f"{PROCESS_SD}({part.marker.label})"], abs(values[at]), se[at], "log")
            )
    if structure.visits:
        at = structure.visit_sd
        blocks.append(
            Estimates("variance", [f"sd({': '.join(VISIT_EFFECT)})"], abs(values[at]), se[at], "log")
        )
    blocks += [Estimates("variance", *rows) for rows in _covariance_rows(model)]
    if structure.specification.frailty:
        at, powers = structure.frailty_sd, list(structure.powers.values())
        blocks.append(
            Estimates("frailty", ["variance"], values[at] ** 2, 2 * abs(values[at]) * se[at], "log")
        )
        blocks.append(Estimates("frailty", _power_names(structure), values[powers], se[powers]))
    for name, hazard in zip(_rate_names(structure, "baseline"), structure.rates, strict=True):
        for stratum, at in enumerate(hazard.base):
            own = model.covariance(at).matrix
            blocks.append(baseline_estimates(name + strata.suffix(stratum), hazard.baseline, values[at], own))
    if (grid := structure.specification.time_resolution) is not None:
        blocks.append(Estimates("time", ["resolution"], grid.step, np.nan))
    return wald_summary((block._replace(df=df) for block in blocks), level)


def _rate_names(structure: Structure, kind: str = "hazard") -> list[str]:
    """Return the part of the summary that holds each rate's coefficients, or its baseline."""
    visits = VISITS_PART if kind == "hazard" else f"{kind} {VISITS_PART}"
    return structure.transitions.parts(kind) + [visits] * bool(structure.visits)


def regression(model: Model) -> Regression:
    """Return the hazards' and the trajectories' coefficients, for tests and contrasts."""
    structure, specification, training = model.structure, model.record.specification, model.record.training
    at = np.concatenate([*(rate.coef for rate in structure.rates), *(part.beta for part in structure.parts)])
    visits = {VISITS_PART: structure.visits.design} if structure.visits else {}
    likelihood = {}
    if training is not None:
        markers = [(part.marker.name, part.family.discrete) for part in structure.parts]
        likelihood = {
            "events": dict(zip(structure.transitions.parts(), training.events, strict=True)),
            "time at risk": training.time_at_risk,
            "markers": sorted((*marker, n) for marker, n in zip(markers, training.measurements, strict=True)),
            "time resolution": specification.time_resolution and specification.time_resolution.step,
        }
    return Regression(
        hazards=dict(zip(structure.transitions.parts(), specification.hazards, strict=True)),
        coef=model.parameters[at],
        covariance=model.covariance(at),
        means=visits | {one.marker.label: one.fixed for one in specification.markers},
        likelihood=likelihood,
        spread=_stated_spread(model) if training is None else training.associations,
    )


def _stated_spread(model: Model) -> dict[str, tuple[float, float]]:
    """Return the mean and standard deviation of each marker's intercept and slope, for want of data."""
    spread, variances = {}, np.diag(_effect_covariances(model)[0])
    for part in model.structure.parts:
        means = dict(zip(part.fixed, model.parameters[part.beta].tolist(), strict=True))
        for kind, term in ("value", INTERCEPT), ("slope", TIME):
            if term in part.random and (variance := variances[part.effects[part.random.index(term)]]):
                spread[f"{kind}({part.marker.label})"] = means.get(term, 0.0), float(np.sqrt(variance))
    return spread


def _errors(model: Model, jacobian: Array, at: Index) -> Array:
    """Return the standard errors of functions of some parameters, given their derivatives."""
    if not len(at):
        return np.full(len(jacobian), np.nan)
    own = model.covariance(at).matrix
    return np.sqrt(np.maximum(np.sum(jacobian @ own * jacobian, axis=1), 0))


def _covariance_rows(model: Model) -> Iterator[tuple[list[str], Array, Array, str]]:
    """Yield the standard deviations and the correlations of the markers' random effects, by group."""
    structure = model.structure
    names = [f"{marker}: {term}" for marker, term in structure.effect_names[: structure.n_marker_effects]]
    size = len(names)
    for group, covariance in enumerate(_effect_covariances(model)):
        positions = structure.cholesky[group, :size, :size]
        # With shared factors these rows have no errors, so no derivatives are needed.
        line, column = np.nonzero((positions >= 0) & (not structure.specification.n_factors))
        at, factor = positions[line, column], structure.factor(model.parameters)[group, :size]
        change = (np.arange(size)[:, None] == line)[:, None] * factor[:, column]
        change = change + change.transpose(1, 0, 2)
        sd, suffix = np.sqrt(np.diag(covariance)), structure.specification.groups.suffix(group)
        a, b = np.nonzero(np.tril(positions >= 0, -1))
        with np.errstate(all="ignore"):
            relative = np.einsum("aap->ap", change) / (2 * sd[:, None] ** 2)
            correlation = np.clip(covariance[a, b] / (sd[a] * sd[b]), -1, 1)
            slopes = change[a, b] / (sd[a] * sd[b])[:, None]
            slopes -= correlation[:, None] * (relative[a] + relative[b])
            errors = sd * _errors(model, relative, at), _errors(model, slopes, at)
        yield [f"sd({name}){suffix}" for name in names], sd, errors[0], "log"
        terms = [f"corr({names[j]}, {names[i]}){suffix}" for i, j in zip(a, b, strict=True)]
        yield terms, correlation, errors[1], "atanh"


def _effect_covariances(model: Model) -> Array:
    """Return the covariance of the markers' random effects in each group."""
    if (support := model.record.integration.support) is not None:
        centred = support.points - support.weights @ support.points
        return ((centred.T * support.weights) @ centred)[None]
    factor = model.structure.factor(model.parameters)[:, : model.structure.n_marker_effects]
    return factor @ factor.transpose(0, 2, 1)


def effect_index(structure: Structure, with_frailty: bool = False) -> pd.MultiIndex:
    """Return the labels of the markers' random effects, and perhaps of those of the visits and a frailty."""
    names = structure.effect_names[: None if with_frailty else structure.n_marker_effects]
    return pd.MultiIndex.from_tuples(names, names=["marker", "term"])


def _covariance_frame(model: Model) -> pd.DataFrame:
    """Return the covariance of the random effects, under an outer level of groups if it has them."""
    index, groups = effect_index(model.structure), model.record.specification.groups
    frames = [pd.DataFrame(covariance, index, index) for covariance in _effect_covariances(model)]
    return pd.concat(frames, keys=groups.labels, names=groups.columns) if groups.columns else frames[0]


def _factor_loadings(model: Model) -> pd.DataFrame | None:
    structure, k = model.structure, model.record.specification.n_factors
    loadings = structure.factor(model.parameters)[0, : structure.n_marker_effects, structure.n_effects :]
    return (
        pd.DataFrame(loadings, effect_index(structure), pd.RangeIndex(1, k + 1, name="factor")) if k else None
    )


def _marker_parameters(model: Model) -> dict[str, dict[str, object]]:
    """Return, by marker, its fixed effects and its family's parameters, as `from_parameters` takes them."""
    found: dict[str, dict[str, object]] = {}
    for part, one in zip(model.structure.parts, model.record.specification.markers, strict=True):
        own = part.family.report(model.parameters[part.own])[0].tolist()
        values = [
            *model.parameters[part.beta].tolist(),
            *([own] if part.family.names == ("thresholds",) else own),
        ]
        found[part.marker.name] = dict(zip([*part.fixed, *part.family.names], values, strict=True))
        if part.process is not None:
            found[part.marker.name][PROCESS_SD] = abs(float(model.parameters[part.process]))
        pairs = ((str(one.marker.trajectory), one.fixed), (str(one.marker.random), one.random))
        if learned := {text: design.to_dict() for text, design in pairs if _has_knots_or_scales(design)}:
            found[part.marker.name][BASIS] = learned
    return found


def _has_knots_or_scales(design: Design) -> bool:
    return any(f.basis is not None or re.search(r"\b(center|scale)\(", f.label) for f in design.factors)


def _baseline_parameters(model: Model) -> list[object]:
    """Return each hazard's baseline as `from_parameters` takes it, by stratum if there are strata."""
    strata = model.record.specification.strata
    found: list[object] = []
    for hazard in model.structure.rates:
        # The rate at covariates of 0 overflows if a coefficient has run off, which a fit reports.
        with np.errstate(over="ignore"):
            each = [hazard.baseline.parameters(model.parameters[at]) for at in hazard.base]
        found.append(dict(zip(strata.labels, each, strict=True)) if strata.columns else each[0])
    return found


def parameter_names(structure: Structure, chosen: Index) -> list[str | None]:
    """Return a name for each of some parameters that could run to infinity, for a warning."""
    names, transitions = np.full(structure.n_parameters, None, dtype=object), structure.transitions
    for part in structure.parts:
        names[part.beta] = [f"{part.marker.label}: {term}" for term in part.fixed]
        if not part.family.has_limit:
            names[part.own] = [f"{label}({part.marker.label})" for label in part.family.labels]
    for hazard, label in zip(structure.hazards, transitions.labels, strict=True):
        of = f" ({'' if transitions.has_history else 'cause '}{label})" * bool(label)
        names[hazard.coef] = [term + of for term in hazard.design.terms]
        for stratum, at in enumerate(hazard.base):
            suffix = structure.specification.strata.suffix(stratum)
            names[at] = [f"baseline {name}{suffix}{of}" for name in hazard.baseline.names]
    if visits := structure.visits:
        names[visits.coef] = [f"{term} ({VISITS_PART})" for term in visits.design.terms]
    return names[chosen].tolist()


def _frailty_power(model: Model) -> float | pd.Series | None:
    structure = model.structure
    powers = {
        structure.transitions.name(event): float(model.parameters[at])
        for event, at in structure.powers.items()
    }
    return pd.Series(powers, name="power") if len(powers) > 1 else next(iter(powers.values()), None)


def _power_names(structure: Structure) -> list[str]:
    several = len(structure.powers) > 1
    return ["power" + f" [{structure.transitions.name(event)}]" * several for event in structure.powers]
