"""The estimator's parameters: their checks, and their defaults for given data."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Literal, Protocol

import pandas as pd
from numpy.typing import ArrayLike

from sksurvjm.base import Weights, WeightType
from sksurvjm.cohort import RECURRENCE, Outcome, Resolution, Rows, UnseenRule, name_list
from sksurvjm.exceptions import DataError, check_choice
from sksurvjm.frailty._centres import read_groupings
from sksurvjm.frailty._encoding import ColumnRoles
from sksurvjm.frailty.laws import LAWS
from sksurvjm.frailty.likelihood import FitSettings
from sksurvjm.hazard import (
    BASELINES,
    PRE_ENTRY,
    check_resolution,
    choose_resolution,
    hides_too_much_to_censor,
    read_knots,
)

_CHOICES = {
    "ties": ("auto", "efron", "breslow"),
    "pre_entry": ("auto", *PRE_ENTRY),
    "covariance": ("full", "diagonal"),
    "time_scale": ("calendar", "gap"),
}
_OVERWHELMING = 1e9
_RANGES = {
    "alpha": (Real, 0, 1e300),
    "l1_ratio": (Real, 0, 1),
    "n_support": (Integral, 2, 10),
    "max_iter": (Integral, 1, 10**9),
}


class FrailtyOptions(Protocol):
    """The parameters of a `FrailtyPHRegressor`, as its docstring describes them."""

    frailty: str | None
    cluster: Hashable | Sequence[Hashable] | None
    baseline: str
    ties: str
    strata: Hashable | Sequence[Hashable] | None
    formula: str | Mapping[str, str | None] | None
    pre_entry: str
    shared: Hashable | Sequence[Hashable] | None
    random: str | None
    covariance: str
    nested: Mapping[Hashable, Hashable] | bool | None
    time_scale: str
    time_resolution: float | str | None
    knots: ArrayLike | None
    n_support: int
    alpha: float | Literal["cv"]
    l1_ratio: float
    unseen_levels: UnseenRule
    weight_type: WeightType
    max_iter: int
    n_jobs: int | None
    verbose: bool


def read_columns(model: FrailtyOptions) -> ColumnRoles:
    """Check an estimator's parameters, and return the roles that they give to the columns."""
    registered = {"frailty": ("auto", *LAWS), "baseline": ("auto", "breslow", *sorted(BASELINES))}
    for name, choices in (registered | _CHOICES).items():
        check_choice(name, getattr(model, name), choices)
    for name, (kind, least, most) in _RANGES.items():
        if name == "alpha" and isinstance(model.alpha, str):
            check_choice(name, model.alpha, ("cv",))
            continue
        if not (isinstance(value := getattr(model, name), kind) and least <= float(value) <= most):
            whole = "whole " * (kind is Integral)
            raise ValueError(f"{name} must be a {whole}number from {least} to {most:g}; got {value!r}.")
    check_resolution(model.time_resolution)
    if model.covariance != "full" and model.random is None:
        raise ValueError("covariance is that of the random coefficients, so it needs random.")
    if model.random is not None and model.frailty not in ("auto", "lognormal"):
        raise ValueError('random needs frailty="lognormal"; change one of the two.')
    if model.n_support != 2 and model.frailty != "discrete":
        raise ValueError('n_support needs frailty="discrete"; change one of the two.')
    random = None if model.random is None or str(model.random).strip() == "1" else model.random
    groupings = _groupings(model, random)
    cluster = model.cluster if not groupings else groupings[0][0] if len(groupings) == 1 else None
    return ColumnRoles(
        random,
        name_list(model.strata),
        cluster,
        # The first gap counts from entry, so that clock has no time before it.
        "entrants" if model.time_scale == "gap" else model.pre_entry.replace("auto", "history"),
        model.time_scale == "gap",
        model.unseen_levels,
        shared=tuple(name_list(model.shared)),
        groupings=groupings,
    )


def _groupings(model: FrailtyOptions, random: str | None) -> list[list[Hashable]]:
    """Check `cluster` and `nested`, and return the groupings of a list of cluster columns."""
    if pd.api.types.is_scalar(model.cluster):
        if model.nested:
            raise ValueError('nested needs a list of columns, such as cluster=["hospital", "ward"].')
        return []
    groupings = read_groupings(model.cluster if isinstance(model.cluster, list | tuple) else [], model.nested)
    if len(groupings) > 1 and (random is not None or model.frailty not in ("auto", "lognormal")):
        raise ValueError(
            "Several cluster columns each have a log-normal frailty. For another frailty, for random "
            "coefficients, or for sandwich errors with frailty=None, give one column, such as the outermost."
        )
    return groupings


def choose_baseline(model: FrailtyOptions, intervals: bool) -> str:
    """Return the baseline after defaults; `intervals` says that `y` has events with no known time."""
    if model.baseline != "auto":
        return model.baseline
    return "spline" if intervals or model.time_resolution not in ("auto", None) else "breslow"


def choose_times(
    model: FrailtyOptions,
    rows: Rows,
    outcome: Outcome,
    weights: Weights,
    frailty: str | None,
    columns: ColumnRoles,
) -> tuple[bool, Resolution | None]:
    """Return whether some events have no known time, and how the times are taken to be rounded."""
    landmarks = rows.kind == "landmark"
    intervals = (outcome.schema.in_true_time or bool(outcome.interval.any())) and not landmarks
    # Given a choice that needs known states, follow-up that ends early for one event is censored there.
    examined = rows.unseen is not None and rows.unseen.has_intervals and not landmarks
    markov = frailty is None and not columns.gap_time and model.ties == model.baseline == "auto"
    intervals = intervals or examined or (markov and hides_too_much_to_censor(rows, outcome))
    steps = choose_baseline(model, intervals) == "breslow"
    needed = not steps or rows.kind == "start_stop"
    resolution = choose_resolution(
        model.time_resolution,
        outcome,
        rows.events.none() if examined else rows.events,
        *weights,
        needed=needed,
    )
    if resolution and steps:
        # Ties would keep those who die in a step at risk of recurrences for all of it, and a frailty that
        # the two share would take that for a weaker link between them.
        linked = frailty is not None and any(rows.events.recurrent) and RECURRENCE not in rows.events.names
        # They would also put only those who die in a step at risk in a state that was entered in it.
        moves = outcome.schema.in_true_time and not all(rows.events.recurrent)
        resolution = replace(resolution, tied=not (linked or moves))
    return intervals, resolution


def choose_settings(model: FrailtyOptions, intervals: bool = False, unplaced: bool = False) -> FitSettings:
    """Return the choices for a fit; `unplaced` says that `intervals` remain once rounded times are read."""
    baseline = choose_baseline(model, intervals)
    if baseline != "breslow":
        read_knots(baseline, model.knots)
        if model.ties != "auto":
            raise ValueError('ties matter only with baseline="breslow"; change one of the two.')
    elif model.knots is not None:
        raise ValueError('knots need baseline="piecewise" or "spline"; change one of the two.')
    elif model.time_resolution not in ("auto", None):
        raise ValueError(
            'time_resolution needs a smooth baseline, such as baseline="spline"; steps take ties.'
        )
    elif unplaced:
        raise DataError(
            "Some events are known only to lie in an interval, so a step baseline has no times to jump at. "
            'Use baseline="auto", or a smooth one such as "spline".'
        )
    # Until it is chosen, the penalty is one that leaves no effect.
    alpha = _OVERWHELMING if model.alpha == "cv" else float(model.alpha)
    efron, penalty = model.ties != "breslow", (alpha, float(model.l1_ratio))
    return FitSettings(baseline, efron, *penalty, int(model.max_iter), model.n_jobs, bool(model.verbose))


def frailty_name(model: FrailtyOptions, landmark_rows: bool = False, recurrent: bool = False) -> str | None:
    """Return the frailty after defaults."""
    name = model.frailty
    if name == "auto" and (model.random is not None or not pd.api.types.is_scalar(model.cluster)):
        name = "lognormal"
    elif name == "auto":
        # With one event each, a frailty would only absorb hazards that are not proportional.
        name = "gamma" if (recurrent or model.cluster is not None) and not landmark_rows else None
    if landmark_rows and (name is not None or model.time_scale == "gap"):
        raise ValueError(
            "Landmark rows overlap, so they carry no frailty, and their clock starts at the landmark. "
            "Leave frailty, random and time_scale at their defaults, and give cluster no list; or use a "
            "StartStopSplitter."
        )
    return name
