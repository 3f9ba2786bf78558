"""The record of a model that stated values describe."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sksurvjm.cohort import Levels, Resolution
from sksurvjm.exceptions import first_few
from sksurvjm.formula import Design, formula_columns, formulas_by_part
from sksurvjm.frailty._blocks import powers, shares_frailty
from sksurvjm.frailty._encoding import Covariates, Encoding
from sksurvjm.frailty._options import FrailtyOptions, choose_settings, frailty_name, read_columns
from sksurvjm.frailty._record import Frailty, FrailtyRecord, Hazard
from sksurvjm.frailty.laws import LAWS, Law, Powered, RandomCoefficients
from sksurvjm.hazard import (
    ByPart,
    SmoothCurve,
    by_part,
    given_baseline,
    published_transitions,
)
from sksurvjm.inference import Covariance
from sksurvjm.numerics import Array


def published_record(
    model: FrailtyOptions,
    coef: ByPart,
    baseline_parameters: ByPart,
    frailty_parameters: ByPart | None,
    recurrent: Sequence[str] | bool,
    X: pd.DataFrame | None,
) -> FrailtyRecord:
    """Return the record of stated values; `X` has the columns that any formula reads."""
    columns, name, settings = read_columns(model), frailty_name(model), choose_settings(model)
    if columns.strata or settings.baseline == "breslow":
        raise ValueError("from_parameters needs one smooth baseline for each hazard, and so takes no strata.")
    transitions = published_transitions(coef, recurrent)
    parts = transitions.parts()
    coefs = by_part("coef", coef, transitions)
    baselines = by_part("baseline_parameters", baseline_parameters, transitions, shared=True)
    formulas = formulas_by_part(model.formula, parts)
    if X is None and any(formula is not None for formula in formulas):
        raise ValueError(
            "With a formula, from_parameters needs X: a frame with its columns and their levels."
        )
    named = [term for own, formula in zip(coefs, formulas, strict=True) if formula is None for term in own]
    frame = pd.DataFrame(0.0, index=range(1 if X is None else len(X)), columns=list(dict.fromkeys(named)))
    if X is not None:
        frame = X.reset_index(drop=True).join(frame.drop(columns=X.columns, errors="ignore"))
    random = None if columns.random is None else Design.learn(columns.random, frame, intercept=True)
    shared = name is not None and shares_frailty(transitions)
    events, numbers = powers(transitions) if shared else ((), [0] * len(parts))
    if shared and not isinstance(frailty_parameters, Mapping):
        raise ValueError(
            "Recurrences share one frailty with the other events, so frailty_parameters is one dict."
        )
    stated: Sequence[Any] = [frailty_parameters]
    if not shared:
        stated = by_part("frailty_parameters", frailty_parameters or {}, transitions, shared=True)

    hazards, frailties, size = [], [], 0
    for own in stated:
        asked, parameters = _law(name, own, random, events)
        law, parameters = (asked, parameters) if parameters.any() else (Law(), np.zeros(0))
        frailties.append(Frailty(asked, law, parameters, np.arange(size, size := size + len(parameters))))
    for place, (own, formula) in enumerate(zip(coefs, formulas, strict=True)):
        design, values = _design(own, formula, frame, list(own) if transitions.has_history else named)
        baseline, shape = given_baseline(settings.baseline, baselines[place], model.knots)
        places = np.arange(size, size := size + len(values)), np.arange(size, size := size + len(shape))
        curve, frailty = SmoothCurve([baseline], shape), frailties[0 if shared else place]
        hazards.append(
            Hazard(place, Covariates.plain(design), values, curve, frailty, *places, numbers[place])
        )
    designs = [hazard.covariates.design for hazard in hazards] + [random] * (random is not None)
    used = list(dict.fromkeys(column for design in designs if design for column in design.columns))
    origin = 0.0 if columns.gap_time else min(float(own.get("origin", 0.0)) for own in baselines)
    step = model.time_resolution
    resolution = None if step is None or isinstance(step, str) else Resolution.of_every_time(step)
    encoding = Encoding(columns, used, transitions, Levels.none(), random, origin, resolution)
    return FrailtyRecord(encoding, settings, hazards, shared, Covariance.unknown(size), used)


def _design(
    coef: dict[Hashable, float], formula: str | None, frame: pd.DataFrame, named: list[Hashable]
) -> tuple[Design, Array]:
    """Return a hazard's design and its coefficients; without a formula, they are of the `named` columns."""
    if formula is None:
        names = list(dict.fromkeys(named))
        design = Design.learn(None, pd.DataFrame(0.0, index=[0], columns=names))
        values = np.array([coef.get(name, 0.0) for name in names], dtype=np.float64)
    else:
        own = frame[formula_columns(formula, frame.columns, clock=True)]
        design = Design.learn(formula, own, times=[1.0, 2.0], stated=True)
        if set(coef) != set(design.terms):
            raise ValueError(
                f"The formula has the terms {first_few(design.terms, 30)}; coef has {first_few(coef, 30)}."
            )
        values = np.array([coef[term] for term in design.terms], dtype=np.float64)
    if not np.isfinite(values).all():
        raise ValueError(f"coef must be finite numbers; got {coef}.")
    return design, values


def _law(
    name: str | None, stated: dict[str, Any], random: Design | None, events: tuple[str, ...]
) -> tuple[Law, Array]:
    """Return a law and its parameters; it acts on `events` by their powers."""
    expected = [*LAWS[name].stated, *["power"] * bool(events)]
    if set(stated) != set(expected):
        raise ValueError(f"frailty={name!r} takes the frailty_parameters {expected}; got {sorted(stated)}.")
    values = [np.asarray(stated[key], dtype=np.float64) for key in LAWS[name].stated]
    law, parameters = (
        LAWS[name].given(*values) if random is None else RandomCoefficients.given(random.terms, *values)
    )
    if not events:
        return law, parameters
    law, power = Powered(str(name) if random is None else "random", events), stated["power"]
    power = np.atleast_1d(
        np.asarray(
            [power[event] for event in events] if isinstance(power, Mapping | pd.Series) else power,
            dtype=np.float64,
        )
    )
    if power.shape != (len(events),) or not np.isfinite(power).all():
        raise ValueError(
            f"power must be a finite number for each of {first_few(events, 20)}; got {stated['power']}."
        )
    return law, parameters * np.append(1, power)
