"""The descriptions of the two transformers, and of a learner on landmark rows."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sksurvjm.base import check_duration
from sksurvjm.io._entries import Entry, Json, Packer, number, numbers
from sksurvjm.landmark import (
    Bins,
    Blend,
    Calibration,
    Curves,
    DiscreteHazard,
    Inputs,
    Labels,
    LandmarkPredictor,
)
from sksurvjm.preprocessing import EventFeatures, LandmarkBuilder, MixedModel, StartStopSplitter

_MOST_CAUSES = 200
_SUMMARIES = (
    *("last", "first", "count", "any", "time_since_last", "time_since_first"),
    *("sum", "mean", "min", "max", "sd", "slope", "time_weighted_mean", "mixed_value", "mixed_slope"),
)


def name_array(names: list[Hashable]) -> NDArray[np.object_]:
    """Return names as ``feature_names_in_`` holds them, even if they are tuples."""
    return pd.Index(names, dtype=object, tupleize_cols=False).to_numpy(copy=True)


def _describe_columns(packer: Packer, step: StartStopSplitter | LandmarkBuilder) -> Json:
    return {
        "time_unit": step.time_unit_,
        "columns": packer.values(step.feature_names_in_),
        "baseline": packer.values(step._baseline_columns),
        "fields": [{"name": name, "numeric": name in step._numeric_fields} for name in step.fields_],
        "output": packer.values(step._names_out),
    }


def _read_columns(entry: Entry, step: StartStopSplitter | LandmarkBuilder) -> None:
    numeric = {each["name"].text(): each["numeric"].flag() for each in entry["fields"].each()}
    entry["fields"].each(len(numeric))
    step.fields_, step._numeric_fields = list(numeric), [name for name in numeric if numeric[name]]
    step.time_unit_ = entry["time_unit"].maybe(Entry.text)
    step._baseline_columns, step._names_out = entry["baseline"].labels(), entry["output"].labels()
    step.feature_names_in_ = name_array(entry["columns"].labels())
    step.n_features_in_ = len(step.feature_names_in_)


def describe_splitter(packer: Packer, step: StartStopSplitter) -> Json:
    """Describe what a splitter learned."""
    initial = {name: packer.value(value) for name, value in step.initial_.items()}
    return {**_describe_columns(packer, step), "cuts": numbers(step.cuts_), "initial": initial}


def read_splitter(entry: Entry, options: dict[str, Any]) -> StartStopSplitter:
    """Return a fitted splitter."""
    step = StartStopSplitter(**options)
    _read_columns(entry, step)
    for option in ("lag", "expiry"):
        for length in (getattr(step, option) or {}).values():
            check_duration(length, option, allow_zero=option == "lag")
    step.cuts_ = entry["cuts"].rising(entry["cuts"].vector(least=0))
    step.initial_ = {name: value.label() for name, value in entry["initial"].named().items()}
    return step


def describe_builder(packer: Packer, step: LandmarkBuilder) -> Json:
    """Describe what a builder learned."""
    described, features = _describe_columns(packer, step), step._event_features
    for field in described["fields"]:
        mixed = step.mixed_models_.get(field["name"])
        field["summaries"] = step.features_[field["name"]]
        field["only_when_true"] = field["name"] in step.indicators_
        field["mixed_model"] = mixed and {
            "centre": number(mixed.centre),
            "level_and_slope": numbers(mixed.coef),
            "covariance": packer.array(mixed.covariance),
            "residual_variance": number(mixed.residual_variance),
        }
    events = zip(step._event_names, step._recurrent, strict=True)
    return {
        **described,
        "landmarks": numbers(step.landmarks_),
        "delayed_entry": step._has_entries,
        "origin": number(step._first_entry),
        "target": step.outcome_,
        "events": [{"name": name, "recurs": bool(recurs)} for name, recurs in events],
        "event_features": features
        and {"means": {name: number(mean) for name, mean in features.means.items()}, "states": features.seen},
    }


def read_builder(entry: Entry, options: dict[str, Any]) -> LandmarkBuilder:
    """Return a fitted builder."""
    step = LandmarkBuilder(**options)
    _read_columns(entry, step)
    check_duration(step.horizon, "horizon")
    fields = dict(zip(step.fields_, entry["fields"].each(), strict=True))
    step.features_ = {
        name: [each.choice(_SUMMARIES) for each in field["summaries"].each()]
        for name, field in fields.items()
    }
    step.indicators_ = [name for name, field in fields.items() if field["only_when_true"].flag()]
    step.mixed_models_ = {
        name: _read_mixed(field["mixed_model"])
        for name, field in fields.items()
        if any(summary.startswith("mixed_") for summary in step.features_[name])
    }
    step.landmarks_ = entry["landmarks"].rising(entry["landmarks"].vector(least=0), least=1)
    step._has_entries, step._first_entry = entry["delayed_entry"].flag(), entry["origin"].finite()
    step._event_names = [each["name"].text() for each in entry["events"].each()]
    step._recurrent = [each["recurs"].flag() for each in entry["events"].each(len(set(step._event_names)))]
    step.outcome_, step._event_features = entry["target"].choice([None, *step._event_names]), None
    if features := entry["event_features"]:
        means = {name: mean.finite() for name, mean in features["means"].named().items()}
        known = {"time_in_state"} | {
            f"{prefix}_{name}"
            for name, recurs in zip(step._event_names, step._recurrent, strict=True)
            for prefix in (["n"] if recurs else ["state", "had"])
        }
        features["means"].require(means.keys() <= known, "of features of the events")
        step._event_features = EventFeatures(means, features["states"].texts())
    return step


def _read_mixed(entry: Entry) -> MixedModel:
    return MixedModel(
        entry["centre"].finite(),
        entry["level_and_slope"].vector(2),
        entry["covariance"].array(2, 2),
        entry["residual_variance"].positive(),
    )


def describe_predictor(packer: Packer, model: LandmarkPredictor) -> Json:
    """Describe the learners, how they get their features, and how their answers become risks."""
    inputs, answer = model._inputs, model._model
    risks: Json
    if isinstance(answer, Curves):
        risks = {
            "type": "curves",
            "interpolate": bool(answer.interpolate),
            "strata": packer.values(answer.strata),
            "follow_up": [{"stratum": packer.value(k), "end": number(end)} for k, end in answer.follow_up],
        }
    else:
        risks = {
            "type": "discrete_hazard",
            "bin_ends": numbers(answer.bins.ends),
            "bin_column": answer.column,
            "pooled_incidence": packer.array(answer.bins.pooled),
            "score_centres": None if answer.centres is None else packer.array(answer.centres),
            "blend": answer.blend
            and {
                name: packer.array(getattr(answer.blend, name))
                for name in ("limits", "weights", "knots", "heights")
            },
            "intercept": packer.array(answer.calibration.intercept),
            "slope": packer.array(answer.calibration.slope),
        }
    return {
        "time_unit": model.time_unit_,
        "time_resolution": None if model.time_resolution_ is None else number(model.time_resolution_),
        "landmarks": numbers(model.landmarks_),
        "origin": number(inputs.origin),
        "target": model.outcome_,
        "final_events": model.event_names_,
        "n_causes": int(model.n_causes_),
        "columns": packer.values(model.feature_names_in_),
        "features": [
            {"column": column, "name": name, "labels": _describe_labels(packer, inputs.labels.get(column))}
            for column, name in inputs.names.items()
        ],
        "learners": packer.values(model.estimators_),
        "risks": {**risks, "causes": list(map(int, answer.causes)), "times": packer.array(answer.times)},
    }


def _describe_labels(packer: Packer, labels: Labels | None) -> Json:
    return labels and {
        "levels": packer.values(labels.levels),
        "shares": numbers(labels.shares),
        "as_category": bool(labels.category),
        "ordered": bool(labels.ordered),
        "refuse_unseen": bool(labels.strict),
    }


def read_predictor(entry: Entry, options: dict[str, Any]) -> LandmarkPredictor:
    """Return a fitted landmark model."""
    model = LandmarkPredictor(**options)
    features = {each["column"].text(): each for each in entry["features"].each()}
    model._inputs = Inputs(
        {column: each["name"].text() for column, each in features.items()},
        {column: _read_labels(each["labels"]) for column, each in features.items() if each["labels"]},
        entry["origin"].finite(),
    )
    model.n_causes_ = entry["n_causes"].whole(1, _MOST_CAUSES)
    answer = model._model = _read_risks(entry["risks"], model.n_causes_)
    model.estimators_ = [each.model() for each in entry["learners"].each(least=1)]
    entry["learners"].require(len(model.estimators_) in (1, len(answer.causes)), "one, or one for each cause")
    model.estimator_, model.horizon_ = model.estimators_[0], float(answer.times[-1])
    model.bins_ = answer.bins.ends if isinstance(answer, DiscreteHazard) else None
    model.landmarks_ = entry["landmarks"].rising(entry["landmarks"].vector(least=0), least=1)
    model.outcome_, model.event_names_ = entry["target"].maybe(Entry.text), entry["final_events"].texts()
    model.time_unit_ = entry["time_unit"].maybe(Entry.text)
    model.time_resolution_ = entry["time_resolution"].maybe(Entry.positive)
    model.feature_names_in_ = name_array(entry["columns"].labels())
    model.n_features_in_ = len(model.feature_names_in_)
    return model


def _read_labels(entry: Entry) -> Labels:
    levels = entry["levels"].labels()
    flags = (entry[name].flag() for name in ("as_category", "ordered", "refuse_unseen"))
    return Labels(levels, entry["shares"].vector(len(levels), least=0).tolist(), *flags)


def _read_risks(entry: Entry, n_causes: int) -> Curves | DiscreteHazard:
    causes = [cause.whole(1, n_causes) for cause in entry["causes"].each()]
    entry["causes"].rising(np.array(causes), least=1)
    times = entry["times"].rising(entry["times"].array(None, least=0), least=1)
    if entry["type"].choice(("curves", "discrete_hazard")) == "curves":
        follow_up: list[Any] = [(e["stratum"].label(), e["end"].finite(0)) for e in entry["follow_up"].each()]
        return Curves(causes, times, entry["interpolate"].flag(), entry["strata"].labels(), follow_up)
    ends = entry["bin_ends"].rising(entry["bin_ends"].vector(least=0), least=1)
    shape, centres = (len(causes), len(ends)), entry["score_centres"]
    blend = _read_blend(entry["blend"], len(causes)) if entry["blend"] else None
    centres.require(blend or not centres, "null without a blend")
    return DiscreteHazard(
        Bins(ends, times, entry["pooled_incidence"].array(len(causes), len(times), least=0)),
        causes,
        Calibration(entry["intercept"].array(*shape), entry["slope"].array(*shape)),
        blend,
        entry["bin_column"].maybe(Entry.text),
        centres.array(len(ends), *blend.weights.shape) if blend and centres else None,
    )


def _read_blend(entry: Entry, n_causes: int) -> Blend:
    weights, knots = entry["weights"].array(n_causes, None), entry["knots"].array(n_causes, None)
    entry.require(weights.size and knots.size, "of some weights and knots")
    return Blend(
        entry["limits"].any_array(2, *weights.shape), weights, knots, entry["heights"].array(*knots.shape)
    )
