"""What the descriptions of both model-based estimators share."""

import json
from collections.abc import Iterable, Sequence
from graphlib import TopologicalSorter

import numpy as np

from sksurvjm.formula import Design
from sksurvjm.hazard import Baseline, Levels, Piecewise, Resolution, Spline, Transitions, Weibull
from sksurvjm.inference import Covariance
from sksurvjm.io._entries import Entry, Json, Packer, number, numbers
from sksurvjm.numerics import Array, Index

_MOST_EVENTS, _MOST_KNOTS = 200, 1000
_MOST_GIVEN = 10_000


class Parameters:
    """Names the rows of a model's covariance as their estimates are described."""

    def __init__(self, size: int) -> None:
        self.names: list[list[str] | None] = [None] * size

    def name(self, part: str, names: Iterable[str], rows: Iterable[int]) -> None:
        """Name some rows."""
        for name, row in zip(names, rows, strict=True):
            if row >= 0:
                self.names[row] = [part, name]

    def estimates(self, part: str, names: Sequence[str], values: Array, rows: Index) -> list[Json]:
        """Describe some estimates; one that is held fixed has no row."""
        self.name(part, names, rows)
        return [
            {"name": name, "estimate": number(value), "row": None if row < 0 else int(row)}
            for name, value, row in zip(names, values, rows, strict=True)
        ]

    def covariance(self, packer: Packer, covariance: Covariance) -> Json:
        """Describe the covariance, once every estimate has been."""
        known = covariance.kind != "given"
        return {
            "kind": covariance.kind,
            "rows": self.names,
            "matrix": packer.array(covariance.matrix) if known else None,
            "degrees_of_freedom": packer.array(covariance.df) if known else None,
        }


def read_covariance(entry: Entry) -> Covariance:
    """Return a model's covariance."""
    kind = entry["kind"].choice(("information", "sandwich", "penalised", "given"))
    if kind == "given":
        return Covariance.unknown(len(entry["rows"].each(most=_MOST_GIVEN)))
    size = len(entry["rows"].each())
    df = entry["degrees_of_freedom"].any_array(size)
    entry["degrees_of_freedom"].require(not (df <= 0).any(), "above 0")
    return Covariance(entry["matrix"].any_array(size, size), kind, df)


def read_estimates(
    entry: Entry, names: Sequence[str] | int, n_rows: int, *, may_be_fixed: bool = False
) -> tuple[Array, Index]:
    """Return estimates and their rows in the covariance, given their names or their number."""
    items = entry.each(names if isinstance(names, int) else len(names))
    if not isinstance(names, int):
        entry.require([item["name"].text() for item in items] == list(names), "named after the terms")
    rows = [-1 if may_be_fixed and not item["row"] else item["row"].whole(0, n_rows - 1) for item in items]
    return np.array([item["estimate"].finite() for item in items]), np.array(rows, dtype=np.intp)


def describe_events(transitions: Transitions) -> list[Json]:
    """Describe the events of a model, the causes of the final one first."""
    return [
        {"name": name, "final": k < transitions.n_causes, "recurs": bool(recurs)}
        for k, (name, recurs) in enumerate(zip(transitions.events, transitions.recurrent, strict=True))
    ]


def describe_transition(transitions: Transitions, place: int) -> Json:
    """Describe which event a hazard is of, and in which state; None is the first."""
    state, event = transitions.pairs[place]
    return {"from": transitions.name(state) if state else None, "event": transitions.name(event)}


def read_transitions(events: Entry, hazards: Entry) -> Transitions:
    """Return the transitions, if they are such as a fit can have."""
    listed = events.each(least=1, most=_MOST_EVENTS)
    names, final = [e["name"].text() for e in listed], [e["final"].flag() for e in listed]
    recurs, n_causes = tuple(e["recurs"].flag() for e in listed), sum(final)
    events.require(n_causes and all(final[:n_causes]), "led by the causes of the final event")
    recurrent = [name for name, again in zip(names, recurs, strict=True) if again]
    possible = Transitions.possible(names[:n_causes], names[n_causes:], recurrent)
    pairs = tuple(
        (
            1 + names.index(h["from"].choice(names)) if h["from"] else 0,
            1 + names.index(h["event"].choice(names)),
        )
        for h in hazards.each(least=1)
    )
    if possible.has_history:
        distinct = len(set(pairs)) == len(pairs)
        hazards.require(distinct and set(pairs) <= set(possible.pairs), "distinct transitions between states")
        events.require(not any(recurs[:n_causes]), "without a final event that recurs")
        sources: TopologicalSorter[int] = TopologicalSorter()
        for state, event in pairs:
            sources.add(event, *[state] * (not recurs[event - 1]))
        sources.prepare()
    else:
        hazards.require(pairs == possible.pairs, "one for each cause")
    return Transitions(tuple(names), n_causes, recurs, pairs)


def read_designs(entries: Iterable[Entry]) -> list[Design]:
    """Return designs, the equal ones as one object, so that a prediction codes their columns once."""
    texts = [(json.dumps(entry.json), entry) for entry in entries]
    designs = {text: Design.from_dict(entry.json) for text, entry in dict(texts).items()}
    return [designs[text] for text, _ in texts]


def describe_levels(packer: Packer, levels: Levels) -> Json:
    """Describe strata or other groups; None if there are none."""
    if not levels.columns:
        return None
    return {
        "columns": packer.values(levels.columns),
        "levels": packer.values(levels.labels),
        "shares": numbers(levels.shares),
    }


def read_levels(entry: Entry, most: float = np.inf) -> Levels:
    """Return strata or other groups."""
    if not entry:
        return Levels.none()
    columns, labels = entry["columns"].labels(), entry["levels"].labels()
    entry.require(columns and 0 < len(labels) <= most, f"some columns with 1 to {most} levels")
    if len(columns) > 1:
        whole = all(isinstance(label, tuple) and len(label) == len(columns) for label in labels)
        entry["levels"].require(whole, "tuples with a value for each column")
    return Levels(columns, labels, entry["shares"].vector(len(labels), least=0).tolist())


def describe_form(baseline: Baseline) -> Json:
    """Describe the basis of a smooth log hazard."""
    if isinstance(baseline, Weibull):
        return {"form": "weibull", "reference_time": number(baseline.unit)}
    form = {Piecewise: "piecewise", Spline: "spline"}[type(baseline)]
    return {"form": form, "origin": number(baseline.origin), "knots": numbers(baseline.breaks)}


def coefficient_names(baseline: Baseline) -> list[str]:
    """Return the names of a smooth baseline's coefficients, as they are held."""
    return ["log(hazard) at reference_time", "shape - 1"] if isinstance(baseline, Weibull) else baseline.names


def read_form(entry: Entry) -> Baseline:
    """Return the basis of a smooth log hazard."""
    form = entry["form"].choice(("weibull", "piecewise", "spline"))
    if form == "weibull":
        return Weibull(entry["reference_time"].positive())
    entry["knots"].each(most=_MOST_KNOTS)
    knots = entry["knots"].rising(entry["knots"].vector(least=0), least=2 * (form == "spline"))
    return (Spline if form == "spline" else Piecewise)(knots, entry["origin"].finite(0))


def read_baseline_estimates(entry: Entry, baseline: Baseline, n_rows: int) -> tuple[Array, Index]:
    """Return a smooth baseline's coefficients and their rows."""
    coef, rows = read_estimates(entry, baseline.n_parameters, n_rows)
    entry.require(baseline.shape(coef) > 0, "of a positive shape")
    return coef, rows


def describe_resolution(resolution: Resolution | None) -> Json:
    """Describe the grid to which event times were rounded, if there was one."""
    return resolution and {
        "step": number(resolution.step),
        "share_ahead": number(resolution.ahead),
        "censored_within": number(resolution.censored_within),
    }


def read_resolution(entry: Entry) -> Resolution | None:
    """Return the grid to which event times were rounded."""
    if not entry:
        return None
    return Resolution(
        entry["step"].positive(), entry["share_ahead"].finite(0), entry["censored_within"].finite(0)
    )
