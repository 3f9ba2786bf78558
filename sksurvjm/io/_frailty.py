"""The description of a proportional-hazards model, with or without frailty."""

from dataclasses import replace
from typing import Any

import numpy as np

from sksurvjm.formula import Design
from sksurvjm.frailty import (
    Columns,
    Covariates,
    Encoding,
    FitStatistics,
    Frailty,
    FrailtyPHRegressor,
    FrailtyRecord,
    Hazard,
    Powered,
    Settings,
)
from sksurvjm.hazard import PRE_ENTRY, SMOOTH_BASELINES, SmoothCurve, StepCurve, Transitions
from sksurvjm.io._entries import Entry, Json, Packer, number, numbers
from sksurvjm.io._frailty_laws import describe_frailty, read_frailty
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
from sksurvjm.numerics import Array, Index


def describe_regressor(packer: Packer, model: FrailtyPHRegressor) -> Json:
    """Describe a fitted model, with its coefficients in the units of the data."""
    record = model.record_
    encoding, settings, fit = record.encoding, record.settings, record.statistics
    columns, transitions = encoding.columns, encoding.transitions
    parameters = Parameters(len(record.covariance.matrix))
    units = _units(len(parameters.names), [(h.coef_places, h.covariates.scale) for h in record.hazards])
    parts = ["frailty"] if record.shared else transitions.parts("frailty")
    clusters = record.clusters if packer.include_data else None
    return {
        "input": {
            "columns": packer.values(record.features),
            "has_names": record.named,
            "used": packer.values(encoding.used),
            "rows": encoding.kind,
            "landmarks": None if encoding.grid is None else numbers(encoding.grid),
            "horizon": None if encoding.horizon is None else number(encoding.horizon),
            "target": encoding.target,
            "final_events": list(encoding.final),
        },
        "time_unit": encoding.unit,
        "time_resolution": describe_resolution(encoding.resolution),
        "origin": number(encoding.origin),
        "clock": "gap" if columns.gap_time else "study",
        "pre_entry": columns.pre_entry,
        "strata": describe_levels(packer, encoding.strata),
        "cluster": packer.value(columns.cluster),
        "random": encoding.random and {"formula": columns.random, "design": encoding.random.to_dict()},
        "events": describe_events(transitions),
        "hazards": [_describe_hazard(packer, parameters, transitions, h, units) for h in record.hazards],
        "shared_frailty": record.shared,
        "frailties": [
            describe_frailty(packer, parameters, part, frailty)
            for part, frailty in zip(parts, record.frailties, strict=True)
        ],
        "clusters": clusters and describe_levels(packer, clusters),
        "covariance": parameters.covariance(
            packer, replace(record.covariance, matrix=record.covariance.matrix / units / units[:, None])
        ),
        "method": {
            "baseline": settings.baseline,
            "ties": "efron" if settings.efron else "breslow",
            "alpha": number(settings.alpha),
            "l1_ratio": number(settings.l1_ratio),
            "max_iter": settings.max_iter,
        },
        "training": fit
        and {
            "log_likelihood": number(fit.log_likelihood),
            "n_parameters": number(fit.n_parameters),
            "n_subjects": number(fit.n_subjects),
            "n_iterations": int(fit.n_iter),
            "converged": bool(fit.converged),
            "n_events": numbers(fit.events),
            "time_at_risk": number(fit.time_at_risk),
        },
    }


def _units(size: int, scales: list[tuple[Index, Array]]) -> Array:
    """Return the factor by which each row of the covariance is standardised in a record."""
    units = np.ones(size + 1)  # a fixed coefficient has the place -1
    for places, scale in scales:
        units[places] = scale
    return units[:-1]


def _describe_hazard(
    packer: Packer, parameters: Parameters, transitions: Transitions, hazard: Hazard, units: Array
) -> Json:
    covariates, curve, rows = hazard.covariates, hazard.curve, hazard.curve_places
    part, baseline_part = (transitions.parts(kind)[hazard.place] for kind in ("hazard", "baseline"))
    coef = parameters.estimates(
        part, covariates.design.terms, hazard.coef / covariates.scale, hazard.coef_places
    )
    baseline: Json
    if isinstance(curve, SmoothCurve):
        baseline = {"type": "smooth", "strata": []}
        for k, (form, own) in enumerate(zip(curve.baselines, curve.parts, strict=True)):
            name = baseline_part + f" [{k}]" * (len(curve.baselines) > 1)
            estimates = parameters.estimates(name, coefficient_names(form), curve.coef[own], rows[own])
            baseline["strata"].append({**describe_form(form), "coefficients": estimates})
    else:
        moving, shifts = np.split(rows, [curve.drift.shape[1]])
        parameters.name(baseline_part, [f"shift {k}" for k in range(len(shifts))], shifts)
        baseline = {
            "type": "step",
            "origin": number(curve.origin),
            "time": packer.array(curve.time),
            "stratum": packer.array(curve.stratum),
            "jump": packer.array(curve.jump),
            "tie_factor": packer.array(curve.factor),
            "expected_events": None if curve.mean is None else packer.array(curve.mean),
            "follow_up": packer.array(curve.follow_up),
            "errors": {
                "rows": packer.array(moving),
                "slopes": packer.array(curve.drift * units[moving]),
                "block_rows": packer.array(shifts),
                "block_edges": packer.array(curve.blocks),
                "variance": packer.array(curve.variance),
                "one_event": packer.array(curve.tail),
            },
        }
    return {
        **describe_transition(transitions, hazard.place),
        "design": covariates.design.to_dict(),
        "coefficients": [
            {**estimate, "centre": number(centre), "spread": number(scale)}
            for estimate, centre, scale in zip(coef, covariates.centre, covariates.scale, strict=True)
        ],
        "offset_centre": number(covariates.level),
        "baseline": baseline,
    }


def read_regressor(entry: Entry, options: dict[str, Any]) -> FrailtyPHRegressor:
    """Return the model that `describe_regressor` described."""
    encoding, covariance = _read_encoding(entry), read_covariance(entry["covariance"])
    transitions, size, listed = encoding.transitions, len(covariance.matrix), entry["hazards"].each()
    shared, method = entry["shared_frailty"].flag(), entry["method"]
    settings = Settings(
        method["baseline"].choice(("breslow", *SMOOTH_BASELINES)),
        method["ties"].choice(("efron", "breslow")) == "efron",
        method["alpha"].finite(0),
        method["l1_ratio"].finite(0),
        method["max_iter"].whole(1),
        options.get("n_jobs"),
        bool(options.get("verbose")),
    )
    clusters = entry["clusters"].maybe(read_levels)
    frailties = [
        read_frailty(each, encoding, shared, clusters, size)
        for each in entry["frailties"].each(1 if shared else len(listed))
    ]
    covariates = _read_covariates(listed, encoding)
    coefs = [
        read_estimates(each["coefficients"], own.design.terms, size, may_be_fixed=True)
        for each, own in zip(listed, covariates, strict=True)
    ]
    units = _units(size, [(rows, own.scale) for (_, rows), own in zip(coefs, covariates, strict=True)])
    hazards = []
    for place, (each, own, (coef, rows)) in enumerate(zip(listed, covariates, coefs, strict=True)):
        step = settings.baseline == "breslow"
        each["baseline"]["type"].choice(["step" if step else "smooth"])
        curve, directions = (_read_steps if step else _read_smooth)(
            each["baseline"], encoding.strata.size, units
        )
        frailty = frailties[0 if shared else place]
        power = _power(frailty, transitions.name(transitions.pairs[place][1]))
        hazards.append(Hazard(place, own, coef * own.scale, curve, frailty, rows, directions, power))
    record = FrailtyRecord(
        encoding,
        settings,
        hazards,
        shared,
        replace(covariance, matrix=covariance.matrix * units * units[:, None]),
        entry["input"]["columns"].labels(),
        entry["input"]["has_names"].flag(),
        clusters,
        _read_statistics(entry["training"], len(hazards)) if entry["training"] else None,
    )
    return FrailtyPHRegressor.from_record(record, **options)


def _power(frailty: Frailty, event: str) -> int:
    law = frailty.asked
    return 1 + law.events.index(event) if isinstance(law, Powered) and event in law.events else 0


def _read_encoding(entry: Entry) -> Encoding:
    given, strata, random = entry["input"], read_levels(entry["strata"]), entry["random"]
    columns = Columns(
        random["formula"].text() if random else None,
        list(strata.columns),
        entry["cluster"].label(),
        entry["pre_entry"].choice(PRE_ENTRY),
        entry["clock"].choice(("study", "gap")) == "gap",
    )
    kind = given["rows"].choice((None, "start_stop", "landmark"))
    stacked = kind == "landmark"
    given.require(stacked or not (given["landmarks"] or given["horizon"]), "without a grid of landmarks")
    return Encoding(
        columns,
        given["used"].labels(),
        read_transitions(entry["events"], entry["hazards"]),
        strata,
        Design.from_dict(random["design"].json) if random else None,
        entry["origin"].finite(0),
        read_resolution(entry["time_resolution"]),
        entry["time_unit"].maybe(Entry.text),
        kind,
        given["landmarks"].rising(given["landmarks"].vector(), least=1) if stacked else None,
        given["horizon"].positive() if stacked else None,
        given["target"].maybe(Entry.text),
        tuple(given["final_events"].texts()),
    )


def _read_covariates(hazards: list[Entry], encoding: Encoding) -> list[Covariates]:
    """Return each hazard's covariates, the equal ones as one object."""
    distinct: dict[object, Covariates] = {}
    found = []
    for each, design in zip(hazards, read_designs(each["design"] for each in hazards), strict=True):
        usable = not any(design.associations) and set(design.columns) <= set(encoding.used)
        each["design"].require(usable, "in the columns that the model uses, and without markers")
        terms = each["coefficients"].each(len(design.terms))
        centre, scale = (
            tuple(t["centre"].finite() for t in terms),
            tuple(t["spread"].positive() for t in terms),
        )
        level = each["offset_centre"].finite()
        covariates = Covariates(design, np.array(centre), np.array(scale), level)
        found.append(distinct.setdefault((design, centre, scale, level), covariates))
    return found


def _read_smooth(entry: Entry, n_strata: int, units: Array) -> tuple[StepCurve | SmoothCurve, Index]:
    strata = entry["strata"].each(n_strata)
    forms = [read_form(each) for each in strata]
    pairs = zip(strata, forms, strict=True)
    estimates = [read_baseline_estimates(each["coefficients"], form, len(units)) for each, form in pairs]
    coef, rows = map(np.concatenate, zip(*estimates, strict=True))
    return SmoothCurve(forms, coef), rows


def _read_steps(entry: Entry, n_strata: int, units: Array) -> tuple[StepCurve | SmoothCurve, Index]:
    time, errors = entry["time"].array(None, least=0), entry["errors"]
    n = len(time)
    stratum = entry["stratum"].positions(n, n_strata)
    ordered = (np.diff(stratum) > 0) | ((np.diff(stratum) == 0) & (np.diff(time) > 0))
    entry["time"].require(n and ordered.all(), "some times, in order of stratum and then time")
    moving, shifts = (errors[name].positions(None, len(units)) for name in ("rows", "block_rows"))
    edges = errors["block_edges"].positions(len(shifts) + bool(len(shifts)), n + 1)
    covering = not len(edges) or (edges[0] == 0 and edges[-1] == n and (np.diff(edges) > 0).all())
    errors["block_edges"].require(covering, "increasing from 0 to the number of jumps")
    tail = errors["one_event"].any_array(n_strata, None)
    errors["one_event"].require(tail.size, "one or more values for each stratum")
    jump = entry["jump"].any_array(n)
    entry["jump"].require((jump >= 0).all(), "0 or more")
    curve = StepCurve(
        time=time,
        stratum=stratum,
        jump=jump,
        factor=entry["tie_factor"].any_array(n),
        follow_up=entry["follow_up"].array(n_strata, least=0),
        tail=tail,
        drift=errors["slopes"].any_array(n, len(moving)) / units[moving],
        variance=errors["variance"].any_array(n),
        blocks=edges,
        origin=entry["origin"].finite(0),
        mean=entry["expected_events"].any_array(n) if entry["expected_events"] else None,
    )
    return curve, np.append(moving, shifts)


def _read_statistics(entry: Entry, n_hazards: int) -> FitStatistics:
    return FitStatistics(
        log_likelihood=entry["log_likelihood"].number(),
        n_parameters=entry["n_parameters"].number(),
        n_subjects=entry["n_subjects"].positive(),
        n_iter=entry["n_iterations"].whole(),
        converged=entry["converged"].flag(),
        events=entry["n_events"].vector(n_hazards, least=0).tolist(),
        time_at_risk=entry["time_at_risk"].number(),
    )
