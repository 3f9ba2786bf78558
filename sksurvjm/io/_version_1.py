"""The migration of a description from version 1 of the format to today's.

It works on plain JSON, with the arrays in place, and imports no model. Each function takes a part of a
version 1 description, and returns it under the keys that its record has today. When a field is renamed or
changes its meaning, change the line here that writes it. A new field with a default needs nothing.
"""

from collections.abc import Callable, Iterator

import numpy as np

from sksurvjm.io._arrays import Json

_MOST_GIVEN = 10_000


def migrate(description: Json) -> Json:
    """Return a version 1 description as the current version has it."""
    return description | {
        "model": _walk(description["model"]),
        "recipe": _maybe(_recipe, description["recipe"]),
    }


def _walk(old: Json) -> Json:
    """Migrate every model and marker inside a description, the innermost first."""
    if isinstance(old, list):
        return [_walk(item) for item in old]
    if not isinstance(old, dict):
        return old
    new = {key: _walk(item) for key, item in old.items()}
    if new.keys() == {"marker", "options"}:
        return {"record": "marker", "name": new["marker"], **new["options"]}
    if "requests" in new and new["model"] in _FITTED:
        new["fitted"] = new["fitted"] and _FITTED[new["model"]](new["fitted"], new["options"])
    return new


def _maybe(convert: Callable[[Json], Json], old: Json) -> Json:
    return None if old is None else convert(old)


def _keep(old: Json, *keys: str, **renamed: str) -> Json:
    """Return some entries under the same keys, and others as ``new_key="old_key"``."""
    return {key: old[key] for key in keys} | {new: old[key] for new, key in renamed.items()}


def _schema(old: Json) -> Json:
    """Return what version 1 knew of the meaning of the training data."""
    return _keep(old, "time_unit")


def _floats(values: Json) -> Json:
    return np.array(values, dtype=np.float64)


def _each(items: Json, key: str) -> list[Json]:
    return [item[key] for item in items]


def _estimates(items: Json) -> Json:
    return _floats(_each(items, "estimate"))


def _rows(items: Json) -> Json:
    return np.array([-1 if row is None else row for row in _each(items, "row")], dtype=np.int64)


# What both likelihood engines share


def _transitions(old: Json) -> Json:
    names = _each(old["events"], "name")
    return {
        "events": names,
        "n_causes": sum(_each(old["events"], "final")),
        "recurrent": _each(old["events"], "recurs"),
        "pairs": [
            [
                0 if hazard["from"] is None else 1 + names.index(hazard["from"]),
                1 + names.index(hazard["event"]),
            ]
            for hazard in old["hazards"]
        ],
    }


def _levels(old: Json) -> Json:
    if old is None:
        return {"columns": [], "labels": [None], "shares": [1.0]}
    return _keep(old, "columns", "shares", labels="levels")


def _resolution(old: Json) -> Json:
    return old and {"grids": [{"step": old["step"], "tolerance": 0.5}]}


def _baseline(old: Json) -> Json:
    if old["form"] == "weibull":
        return {"record": "weibull baseline", "unit": old["reference_time"]}
    return {"record": f"{old['form']} baseline", "breaks": _floats(old["knots"]), "origin": old["origin"]}


def _covariance(old: Json) -> Json:
    if old["kind"] != "given":
        return _keep(old, "kind", "matrix", df="degrees_of_freedom")
    if (size := len(old["rows"])) > _MOST_GIVEN:
        raise ValueError(f"it has more than {_MOST_GIVEN} given parameters")
    return {"kind": "given", "matrix": np.full((size, size), np.nan), "df": np.full(size, np.inf)}


def _totals(old: Json) -> Json:
    same = ("log_likelihood", "n_parameters", "n_subjects", "converged", "time_at_risk")
    return _keep(old, *same, n_iter="n_iterations", events="n_events")


# FrailtyPHRegressor


def _proportional_hazards(old: Json, options: Json) -> Json:
    given, method, covariance = old["input"], old["method"], _covariance(old["covariance"])
    # Version 1 has coefficients in the units of the data, where a record has them standardised.
    units = np.ones(len(covariance["matrix"]) + 1)  # a coefficient that is held at 0 has the row -1
    for hazard in old["hazards"]:
        units[_rows(hazard["coefficients"])] = _each(hazard["coefficients"], "spread")
    units = units[:-1]
    frailties = [_frailty(each, old["random"]) for each in old["frailties"]]
    frailties *= len(old["hazards"]) if old["shared_frailty"] else 1
    return {
        "encoding": {
            "columns": {
                "random": old["random"] and old["random"]["formula"],
                "strata": _levels(old["strata"])["columns"],
                "cluster": old["cluster"],
                "pre_entry": old["pre_entry"],
                "gap_time": old["clock"] == "gap",
                "first_gap_from_entry": False,
            },
            "transitions": _transitions(old),
            "strata": _levels(old["strata"]),
            "random": old["random"] and old["random"]["design"],
            "resolution": _resolution(old["time_resolution"]),
            "grid": _maybe(_floats, given["landmarks"]),
            "schema": _schema(old),
            **_keep(old, "origin"),
            **_keep(given, "used", "horizon", "target", kind="rows", final="final_events"),
        },
        "settings": {
            **_keep(method, "baseline", "alpha", "l1_ratio", "max_iter"),
            "efron": method["ties"] == "efron",
            "n_jobs": options.get("n_jobs"),
            "verbose": bool(options.get("verbose")),
        },
        "hazards": [
            _hazard(place, hazard, frailty, units)
            for place, (hazard, frailty) in enumerate(zip(old["hazards"], frailties, strict=True))
        ],
        "shared": old["shared_frailty"],
        "covariance": covariance | {"matrix": covariance["matrix"] * units * units[:, None]},
        **_keep(given, features="columns", named="has_names"),
        "clusters": _maybe(_levels, old["clusters"]),
        "statistics": _maybe(_totals, old["training"]),
    }


def _hazard(place: int, old: Json, frailty: Json, units: Json) -> Json:
    terms, baseline = old["coefficients"], old["baseline"]
    scale, powers = _floats(_each(terms, "spread")), frailty["asked"].get("events", [])
    if baseline["type"] == "smooth":
        estimates = [each for stratum in baseline["strata"] for each in stratum["coefficients"]]
        forms, places = [_baseline(stratum) for stratum in baseline["strata"]], _rows(estimates)
        curve = {"record": "smooth", "baselines": forms, "coef": _estimates(estimates)}
    else:
        errors = baseline["errors"]
        places = np.append(errors["rows"], errors["block_rows"])
        curve = {
            "record": "step",
            **_keep(baseline, "time", "stratum", "jump", "follow_up", "origin"),
            **_keep(baseline, factor="tie_factor", mean="expected_events"),
            **_keep(errors, "variance", tail="one_event", blocks="block_edges"),
            "drift": errors["slopes"] / units[errors["rows"]],
        }
    return {
        "place": place,
        "covariates": {
            "design": old["design"],
            "centre": _floats(_each(terms, "centre")),
            "scale": scale,
            "level": old["offset_centre"],
        },
        "coef": _estimates(terms) * scale,
        "baseline": curve,
        "frailty": frailty,
        "coef_places": _rows(terms),
        "curve_places": places,
        "power": 1 + powers.index(old["event"]) if old["event"] in powers else 0,
    }


def _frailty(old: Json, random: Json) -> Json:
    none = {"record": "no frailty"}
    asked, estimates = (_law(old, random), old["parameters"] or []) if old else (none, [])
    new = {
        "asked": asked,
        "law": asked if estimates else none,
        "parameters": _estimates(estimates),
        "places": _rows(estimates),
        "gain": old["log_likelihood_gain"] if old else 0.0,
    }
    if old and (past := old["posteriors"]):
        new |= {"cells": _keep(past, "events", "cluster", design="terms"), "cell_hazard": past["hazard"]}
    return new


def _law(old: Json, random: Json) -> Json:
    if "powers_on" in old:
        return {"record": "powered frailty", **_keep(old, name="distribution", events="powers_on")}
    if random:
        names = _each(random["design"]["terms"], "label")
        return {"record": "random coefficients", "names": names, "whitening": old["basis"]}
    own = _keep(old, size="n_values", average="mean") if old["distribution"] == "discrete" else {}
    return {"record": f"{old['distribution']} frailty", **own}


# JointModelPredictor


def _joint(old: Json, options: Json) -> Json:
    effects = old["random_effects"]
    # An estimate's row is its place among the parameters, in the order that `Structure` had in version 1.
    estimates = sorted(_joint_estimates(old), key=lambda each: each["row"])
    support = effects["support"] and effects["support"] | {"weights": _floats(effects["support"]["weights"])}
    return {
        "specification": {
            "markers": [_marker(each) for each in old["markers"]],
            "transitions": _transitions(old),
            "hazards": _each(old["hazards"], "design"),
            "baselines": [_baseline(hazard["baseline"]) for hazard in old["hazards"]],
            "strata": _levels(old["strata"]),
            "groups": _levels(effects["groups"]),
            "covariance": effects["correlation"],
            "frailty": old["frailty"] is not None,
            "time_resolution": _resolution(old["time_resolution"]),
            "schema": _schema(old),
            **_keep(old, "pre_entry"),
        },
        "parameters": _estimates(estimates),
        "covariance": _covariance(old["covariance"]),
        "integration": old["integration"] | {"support": support},
        "training": _maybe(_training, old["training"]),
    }


def _joint_estimates(old: Json) -> Iterator[Json]:
    for marker in old["markers"]:
        yield from marker["coefficients"] + marker["family_parameters"]
    for listed in [*old["random_effects"]["factors"], old["frailty"] or []]:
        yield from listed
    for hazard in old["hazards"]:
        for listed in [hazard["coefficients"], *hazard["baseline"]["coefficients"]]:
            yield from listed


def _marker(old: Json) -> Json:
    return {
        "marker": {
            "record": "marker",
            **_keep(old, "name", "family", "transform", "lag"),
            "trajectory": old["fixed"]["formula"],
            "random": old["random"]["formula"],
            "association": {"tuple": old["association"]},
            "lower_limit": _maybe(float, old["limits"][0]),
            "upper_limit": _maybe(float, old["limits"][1]),
        },
        "fixed": old["fixed"]["design"],
        "random": old["random"]["design"],
        **_keep(old, "grades", categories="grade_labels"),
    }


def _training(old: Json) -> Json:
    return {
        **_totals(old),
        **_keep(old, "columns", "follow_up", "integration_error", "at_boundary"),
        **_keep(old, measurements="n_measurements", steps="derivative_steps"),
        "ranges": [[each["kind"], each["name"], each["least"], each["greatest"]] for each in old["ranges"]],
        "associations": {each["name"]: [each["mean"], each["sd"]] for each in old["associations"]},
    }


# The transformers, and LandmarkPredictor


def _columns(names: Json) -> Json:
    return {"n_features_in": len(names), "feature_names_in": names}


def _transformer(old: Json) -> Json:
    return {
        **_columns(old["columns"]),
        "schema": _schema(old),
        **_keep(old, baseline_columns="baseline", names_out="output"),
        "fields": _each(old["fields"], "name"),
        "numeric_fields": [field["name"] for field in old["fields"] if field["numeric"]],
    }


def _start_stop_rows(old: Json, options: Json) -> Json:
    return {**_transformer(old), "cuts": _floats(old["cuts"]), "initial": old["initial"]}


def _landmark_rows(old: Json, options: Json) -> Json:
    fields, features = {field["name"]: field for field in old["fields"]}, old["event_features"]
    return {
        **_transformer(old),
        **_keep(old, has_entries="delayed_entry", first_entry="origin", outcome="target"),
        "landmarks": _floats(old["landmarks"]),
        "features": {name: field["summaries"] for name, field in fields.items()},
        "indicators": [name for name, field in fields.items() if field["only_when_true"]],
        "mixed_models": {
            name: _keep(mixed, "centre", "covariance", "residual_variance")
            | {"coef": _floats(mixed["level_and_slope"])}
            for name, field in fields.items()
            if (mixed := field["mixed_model"])
        },
        "event_names": _each(old["events"], "name"),
        "recurrent": _each(old["events"], "recurs"),
        "event_features": features and _event_features(features),
    }


def _landmark_learner(old: Json, options: Json) -> Json:
    features = {each["column"]: each for each in old["features"]}
    return {
        **_columns(old["columns"]),
        "schema": _schema(old),
        **_keep(old, "time_resolution", "n_causes"),
        **_keep(old, outcome="target", event_names="final_events", estimators="learners"),
        "landmarks": _floats(old["landmarks"]),
        "inputs": {
            "names": {column: each["name"] for column, each in features.items()},
            "labels": {
                column: _category(column, each["labels"])
                for column, each in features.items()
                if each["labels"]
            },
            "origin": old["origin"],
        },
        "model": _risks(old["risks"]),
    }


def _category(column: str, old: Json) -> Json:
    levels = {"columns": [column], **_keep(old, "shares", labels="levels")}
    return {"levels": levels, **_keep(old, "ordered", category="as_category", strict="refuse_unseen")}


def _event_features(old: Json) -> Json:
    # Version 1 kept no shares of the states, and no prediction reads them.
    seen = {"columns": ["state"], "labels": old["states"], "shares": [0.0 for _ in old["states"]]}
    return {"means": old["means"], "seen": seen}


def _risks(old: Json) -> Json:
    if old["type"] == "curves":
        return {
            "record": "curves",
            **_keep(old, "causes", "times", "interpolate", "strata"),
            "follow_up": [[each["stratum"]["tuple"], each["end"]] for each in old["follow_up"]],
        }
    return {
        "record": "discrete_hazard",
        **_keep(old, "causes", "blend", column="bin_column", centres="score_centres"),
        "bins": {"ends": _floats(old["bin_ends"]), **_keep(old, "times", pooled="pooled_incidence")},
        "calibration": _keep(old, "intercept", "slope"),
    }


# Models made of other models


def _ensemble(old: Json) -> Json:
    named = {} if old["columns"] is None else _columns(old["columns"])
    named["schema"] = _schema(old)
    return _keep(old, "cause", event_names="final_events", n_features_in="n_columns") | named


def _super_learner(old: Json, options: Json) -> Json:
    members = {each["name"]: each for each in old["members"]}
    used = {name: each for name, each in members.items() if each["model"]}
    return {
        **_ensemble(old),
        "weights": {name: each["weight"] for name, each in members.items()},
        "brier": {name: each["brier"] for name, each in members.items()},
        "models": {name: each["model"] for name, each in used.items()},
        "score_scales": {name: [each["score_mean"], each["score_sd"]] for name, each in used.items()},
    }


def _recalibrated(old: Json, options: Json) -> Json:
    return _ensemble(old) | _keep(old, "intercept", "slope", estimator="model")


# The recipe


def _recipe(old: Json) -> Json:
    return {"record": "recipe", **old["options"], "layout": _maybe(_layout, old["tables"])}


def _layout(old: Json) -> Json:
    def variables(listed: Json) -> Json:
        return [[each["name"], _keep(each, "type", "levels")] for each in listed]

    return {
        "baseline": variables(old["baseline"]),
        "fields": variables(old["fields"]),
        **_keep(old, "events", "units", dated="date_columns", reach="longest_follow_up"),
    }


# Each takes what a model had in `fitted`, and its options, which it may change in place.
_FITTED: dict[str, Callable[[Json, Json], Json]] = {
    "proportional_hazards": _proportional_hazards,
    "joint": _joint,
    "start_stop_rows": _start_stop_rows,
    "landmark_rows": _landmark_rows,
    "landmark_learner": _landmark_learner,
    "super_learner": _super_learner,
    "recalibrated": _recalibrated,
}
