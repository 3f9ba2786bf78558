"""The description of a joint model."""

from typing import Any

import numpy as np

from sksurvjm.formula import Design
from sksurvjm.hazard import PRE_ENTRY
from sksurvjm.inference import Covariance
from sksurvjm.io._entries import Entry, Json, Packer, number, numbers
from sksurvjm.io._hazards import (
    Parameters,
    coefficient_names,
    describe_events,
    describe_form,
    describe_levels,
    describe_resolution,
    describe_transition,
    read_baseline_estimates,
    read_covariance,
    read_designs,
    read_estimates,
    read_form,
    read_levels,
    read_resolution,
    read_transitions,
)
from sksurvjm.joint import (
    Integration,
    JointModelPredictor,
    JointRecord,
    Marker,
    MarkerSpecification,
    Specification,
    Structure,
    Support,
    Training,
)
from sksurvjm.numerics import Array, Index

_FAMILIES = (None, "gaussian", "student_t", "bernoulli", "poisson", "negative_binomial", "ordinal")
_ASSOCIATIONS = ("value", "slope", "area", "random_effects")
_MOST_LEVELS, _MOST_MARKERS, _MOST_GRADES = 50, 24, 1000


def describe_joint(packer: Packer, model: JointModelPredictor) -> Json:
    """Describe a fitted model."""
    record = model.record_
    specification, integration = record.specification, record.integration
    structure, transitions = Structure(specification), specification.transitions
    parameters = Parameters(structure.n_parameters)

    def estimates(part: str, names: list[str], rows: Index) -> list[Json]:
        return parameters.estimates(part, names, record.parameters[rows], rows)

    markers = []
    for one, part in zip(specification.markers, structure.parts, strict=True):
        step = "log(gap to {})" if one.grades else "log({})"
        markers.append(
            {
                **_describe_marker(packer, one),
                "coefficients": estimates(one.marker.label, part.fixed, part.beta),
                "family_parameters": estimates(
                    one.marker.label, list(map(step.format, part.family.labels)), part.own
                ),
            }
        )
    hazards = []
    for place, hazard in enumerate(structure.hazards):
        part_name, baseline_name = (transitions.parts(kind)[place] for kind in ("hazard", "baseline"))
        names = coefficient_names(hazard.baseline)
        by_stratum = [
            estimates(baseline_name + f" [{k}]" * (len(hazard.base) > 1), names, rows)
            for k, rows in enumerate(hazard.base)
        ]
        hazards.append(
            {
                **describe_transition(transitions, place),
                "design": hazard.design.to_dict(),
                "coefficients": estimates(part_name, hazard.design.terms, hazard.coef),
                "baseline": {**describe_form(hazard.baseline), "coefficients": by_stratum},
            }
        )
    support, frailty = integration.support, _frailty(structure)
    return {
        "time_unit": specification.unit,
        "time_resolution": describe_resolution(specification.time_resolution),
        "pre_entry": specification.pre_entry,
        "strata": describe_levels(packer, specification.strata),
        "markers": markers,
        "random_effects": {
            "names": [list(name) for name in structure.effect_names[: structure.n_marker_effects]],
            "correlation": specification.covariance,
            "groups": describe_levels(packer, specification.groups),
            "factors": [
                estimates("random effects" + f" [{k}]" * (specification.groups.size > 1), *factor)
                for k, factor in enumerate(_factors(structure))
            ],
            "support": support
            and {"points": packer.array(support.points), "weights": numbers(support.weights)},
        },
        "frailty": estimates("frailty", *frailty) if specification.frailty else None,
        "events": describe_events(transitions),
        "hazards": hazards,
        "covariance": parameters.covariance(packer, record.covariance),
        "integration": {
            "method": integration.method,
            "resolution": number(integration.resolution),
            "n_samples": int(integration.n_samples),
        },
        "training": record.training and _describe_training(packer, record.training),
    }


def _factors(structure: Structure) -> list[tuple[list[str], Index]]:
    """Return the names and positions of the free elements of each group's Cholesky factor."""
    size = structure.n_marker_effects
    places = structure.cholesky[:, :size, :size]
    return [([f"L[{i}, {j}]" for i, j in np.argwhere(own >= 0)], own[own >= 0]) for own in places]


def _frailty(structure: Structure) -> tuple[list[str], Index]:
    """Return the names and positions of a frailty's parameters."""
    names = [f"power [{structure.transitions.name(event)}]" for event in structure.powers]
    return ["sigma", *names], np.array([structure.cholesky[0, -1, -1], *structure.powers.values()])


def _describe_marker(packer: Packer, one: MarkerSpecification) -> Json:
    marker = one.marker
    return {
        "name": marker.name,
        "family": marker.family,
        "transform": marker.transform,
        "limits": [
            None if limit is None else number(limit) for limit in (marker.lower_limit, marker.upper_limit)
        ],
        "grades": numbers(one.grades),
        "grade_labels": packer.values(one.categories),
        "lag": number(marker.lag or 0),
        "association": list(marker.association or ()),
        "fixed": {"formula": marker.trajectory, "design": one.fixed.to_dict()},
        "random": {"formula": marker.random, "design": one.random.to_dict()},
    }


def _describe_training(packer: Packer, training: Training) -> Json:
    return {
        "columns": packer.values(training.columns),
        "log_likelihood": number(training.log_likelihood),
        "integration_error": number(training.integration_error),
        "n_parameters": number(training.n_parameters),
        "n_subjects": number(training.n_subjects),
        "n_iterations": int(training.n_iter),
        "converged": bool(training.converged),
        "at_boundary": bool(training.at_boundary),
        "n_events": numbers(training.events),
        "n_measurements": numbers(training.measurements),
        "time_at_risk": number(training.time_at_risk),
        "follow_up": number(training.follow_up),
        "ranges": [
            {"kind": kind, "name": packer.value(name), "least": number(low), "greatest": number(high)}
            for kind, name, low, high in training.ranges
        ],
        "associations": [
            {"name": name, "mean": number(mean), "sd": number(sd)}
            for name, (mean, sd) in training.associations.items()
        ],
        "derivative_steps": packer.array(training.steps),
    }


def read_joint(entry: Entry, options: dict[str, Any]) -> JointModelPredictor:
    """Return the model that `describe_joint` described.

    The kernels' tables are all derived from the specification, as in a fit, so none comes from the file.
    """
    specification, covariance = _read_specification(entry), read_covariance(entry["covariance"])
    size, effects = len(covariance.matrix), entry["random_effects"]
    # Each of these has its own parameters, so they bound the work of laying out the model.
    listed = specification.strata.size * sum(form.n_parameters for form in specification.baselines)
    listed += sum(len(design.terms) for design in specification.hazards) + specification.groups.size
    entry["covariance"].require(listed <= size, "of all the parameters")
    structure = Structure(specification)
    entry["covariance"].require(structure.n_parameters == size, f"of {structure.n_parameters} parameters")
    values, rows = np.zeros(size), np.full(size, -1)

    def fill(estimates: Entry, names: list[str] | int, at: Index) -> None:
        values[at], rows[at] = read_estimates(estimates, names, size)

    for each, part in zip(entry["markers"].each(), structure.parts, strict=True):
        fill(each["coefficients"], part.fixed, part.beta)
        fill(each["family_parameters"], len(part.own), part.own)
    for each, factor in zip(
        effects["factors"].each(specification.groups.size), _factors(structure), strict=True
    ):
        fill(each, *factor)
    if specification.frailty:
        fill(entry["frailty"], *_frailty(structure))
    for each, hazard in zip(entry["hazards"].each(), structure.hazards, strict=True):
        fill(each["coefficients"], hazard.design.terms, hazard.coef)
        for own, at in zip(each["baseline"]["coefficients"].each(len(hazard.base)), hazard.base, strict=True):
            values[at], rows[at] = read_baseline_estimates(own, hazard.baseline, size)
    entry["covariance"].require((np.sort(rows) == np.arange(size)).all(), "of a row for each estimate")
    entry["training"].require(entry["training"] or covariance.kind == "given", "given for a fitted model")

    settings = entry["integration"]
    integration = Integration(
        settings["method"].text(),
        settings["resolution"].finite(),
        settings["n_samples"].whole(),
        _read_support(effects["support"], structure.n_effects) if effects["support"] else None,
    )
    record = JointRecord(
        specification,
        values,
        Covariance(covariance.matrix[np.ix_(rows, rows)], covariance.kind, covariance.df[rows]),
        integration,
        _read_training(entry["training"], specification, size) if entry["training"] else None,
    )
    return JointModelPredictor.from_record(record, **options)


def _read_specification(entry: Entry) -> Specification:
    transitions, effects = read_transitions(entry["events"], entry["hazards"]), entry["random_effects"]
    markers = [_read_marker(each) for each in entry["markers"].each(least=1, most=_MOST_MARKERS)]
    entry["markers"].require(len({one.marker.name for one in markers}) == len(markers), "distinct")
    hazards = entry["hazards"].each()
    baselines = [read_form(each["baseline"]) for each in hazards]
    entry["hazards"].require(len({form.origin for form in baselines}) == 1, "of baselines with one origin")
    designs = read_designs(each["design"] for each in hazards)
    known = {(kind, one.marker.label) for one in markers for kind in _ASSOCIATIONS[:3]}
    known |= {
        (_ASSOCIATIONS[3], f"{one.marker.label}: {term}") for one in markers for term in one.random.terms
    }
    linked = {tuple(association) for design in designs for association in design.associations if association}
    entry["hazards"].require(linked <= known, "associated only with the model's markers")
    return Specification(
        markers=markers,
        transitions=transitions,
        hazards=designs,
        baselines=baselines,
        strata=read_levels(entry["strata"], _MOST_LEVELS),
        groups=read_levels(effects["groups"], _MOST_LEVELS),
        covariance=effects["correlation"].choice(("full", "block", "diagonal")),
        pre_entry=entry["pre_entry"].choice(PRE_ENTRY),
        frailty=bool(entry["frailty"]),
        unit=entry["time_unit"].maybe(Entry.text),
        time_resolution=read_resolution(entry["time_resolution"]),
    )


def _read_marker(entry: Entry) -> MarkerSpecification:
    lower, upper = (limit.maybe(Entry.number) for limit in entry["limits"].each(2))
    marker = Marker(
        entry["name"].text(),
        trajectory=entry["fixed"]["formula"].text(),
        random=entry["random"]["formula"].text(),
        association=tuple(kind.choice(_ASSOCIATIONS) for kind in entry["association"].each()),
        family=entry["family"].choice(_FAMILIES),
        transform=entry["transform"].choice((None, "log", "sqrt", "logit")),
        lag=entry["lag"].finite(0),
        lower_limit=lower,
        upper_limit=upper,
    )
    designs: list[Design] = read_designs(entry[part]["design"] for part in ("fixed", "random"))
    for design in designs:
        plain = not (design.clock or design.offsets or any(design.associations))
        entry.require(plain and len(set(design.terms)) == len(design.terms), "of a trajectory's own terms")
    entry["grades"].each(most=_MOST_GRADES)
    grades = entry["grades"].rising(entry["grades"].vector(), least=2 * (marker.family == "ordinal"))
    return MarkerSpecification(
        marker, designs[0], designs[1], grades.tolist(), entry["grade_labels"].labels()
    )


def _read_support(entry: Entry, n_effects: int) -> Support:
    weights: Array = entry["weights"].vector(least=0)
    entry["weights"].require(weights.all() and abs(weights.sum() - 1) < 1e-6, "positive, and sum to 1")
    return Support(entry["points"].array(len(weights), n_effects), weights)


def _read_training(entry: Entry, specification: Specification, n_parameters: int) -> Training:
    entry["follow_up"].require(entry["follow_up"].finite() > specification.origin, "after the origin")
    return Training(
        columns=entry["columns"].labels(),
        follow_up=entry["follow_up"].finite(),
        ranges=[
            (each["kind"].text(), each["name"].label(), each["least"].number(), each["greatest"].number())
            for each in entry["ranges"].each()
        ],
        associations={
            each["name"].text(): (each["mean"].number(), each["sd"].number())
            for each in entry["associations"].each()
        },
        events=entry["n_events"].vector(len(specification.hazards), least=0).tolist(),
        measurements=entry["n_measurements"].vector(len(specification.markers), least=0).tolist(),
        time_at_risk=entry["time_at_risk"].number(),
        steps=entry["derivative_steps"].any_array(n_parameters),
        log_likelihood=entry["log_likelihood"].number(),
        integration_error=entry["integration_error"].number(),
        n_parameters=entry["n_parameters"].number(),
        n_subjects=entry["n_subjects"].positive(),
        n_iter=entry["n_iterations"].whole(),
        converged=entry["converged"].flag(),
        at_boundary=entry["at_boundary"].flag(),
    )
