"""The estimator's parameters: their checks, their defaults, and the model that published values describe."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from sksurvjm.base import read_grid
from sksurvjm.cohort import Rows, name_list
from sksurvjm.exceptions import DataError, check_choice, first_few
from sksurvjm.formula import Design
from sksurvjm.frailty._continuous import Gamma, InverseGaussian, LogNormal, PositiveStable
from sksurvjm.frailty._curves import SmoothCurve
from sksurvjm.frailty._discrete import Discrete
from sksurvjm.frailty._encoding import Columns, Encoding
from sksurvjm.frailty._fit import Hazard, Settings
from sksurvjm.frailty._law import Cells, Law
from sksurvjm.frailty._random import RandomCoefficients
from sksurvjm.frailty._study import Study
from sksurvjm.hazard import SMOOTH_BASELINES, given_baseline
from sksurvjm.numerics import Array

_CONTINUOUS: dict[str | None, type[Law]] = {
    None: Law,
    "gamma": Gamma,
    "inverse_gaussian": InverseGaussian,
    "positive_stable": PositiveStable,
    "lognormal": LogNormal,
}
_CHOICES = {
    "frailty": ("auto", *_CONTINUOUS, "discrete"),
    "baseline": ("breslow", *SMOOTH_BASELINES),
    "ties": ("auto", "efron", "breslow"),
    "pre_entry": ("history", "first_value", "entrants"),
    "time_scale": ("calendar", "gap"),
}
_RANGES = {"alpha": (Real, 0, 1e300), "n_support": (Integral, 2, 10), "max_iter": (Integral, 1, 10**9)}
_MOST_STABLE_EVENTS = 2000
_MOST_NODES = 100_000_000


def read_columns(model: Any) -> Columns:
    """Check an estimator's parameters, and return the roles that they give to the columns."""
    for name, choices in _CHOICES.items():
        check_choice(name, getattr(model, name), choices)
    for name, (kind, least, most) in _RANGES.items():
        if not (isinstance(value := getattr(model, name), kind) and least <= float(value) <= most):
            whole = "whole " * (kind is Integral)
            raise ValueError(f"{name} must be a {whole}number from {least} to {most:g}; got {value!r}.")
    if not pd.api.types.is_scalar(model.cluster):
        raise ValueError("cluster must be the name of one column of X, not a list or the labels themselves.")
    for broken, message in (
        (
            model.random is not None and model.frailty not in ("auto", "lognormal"),
            'random needs frailty="lognormal"',
        ),
        (
            model.knots is not None and model.baseline == "breslow",
            'knots need baseline="piecewise" or "spline"',
        ),
        (model.ties != "auto" and model.baseline != "breslow", 'ties matter only with baseline="breslow"'),
        (model.n_support != 2 and model.frailty != "discrete", 'n_support needs frailty="discrete"'),
    ):
        if broken:
            raise ValueError(f"{message}; change one of the two.")
    read_grid(model.knots, "knots")
    strata = name_list(model.strata)
    random = None if model.random is None or str(model.random).strip() == "1" else model.random
    return Columns(model.formula, random, strata, model.cluster, model.pre_entry, model.time_scale == "gap")


def frailty_name(model: Any, landmark_rows: bool = False) -> str | None:
    """Return the frailty after defaults."""
    name = model.frailty
    if name == "auto":
        name = "lognormal" if model.random is not None else None if landmark_rows else "gamma"
    if landmark_rows and (name is not None or model.time_scale == "gap"):
        raise ValueError(
            "Landmark rows overlap, so they carry no frailty, and their clock starts at the landmark. "
            "Leave frailty, random and time_scale at their defaults, or use a StartStopSplitter."
        )
    return name


def choose_settings(model: Any, name: str | None, rows: Rows, study: Study) -> Settings:
    """Return the choices for a fit to these data."""
    law = Discrete(model.n_support) if name == "discrete" else _CONTINUOUS[name]()
    if study.encoding.random is not None:
        law = study.random_coefficients()
        n_cells = len(study.sample(1).cells.events)
        if n_cells * law.n_nodes > _MOST_NODES:
            raise DataError(
                f"The clusters hold {n_cells} distinct values of {first_few(law.names)}, and the limit "
                f"for these terms is {_MOST_NODES // law.n_nodes}. Round the covariates, or use fewer terms."
            )
    _check_identified(model, law, study)
    repeated = rows.kind == "landmark" or bool(rows.recurrence.any()) or model.cluster is not None
    efron = model.ties == "efron" or (model.ties == "auto" and name is None)
    return _settings(model, law, efron, sandwich=name is None and repeated)


def _settings(model: Any, law: Law, efron: bool, sandwich: bool) -> Settings:
    return Settings(
        law,
        model.baseline,
        model.knots,
        efron,
        sandwich,
        model.alpha,
        model.max_iter,
        model.n_jobs,
        bool(model.verbose),
    )


def _check_identified(model: Any, law: Law, study: Study) -> None:
    spells = study.spells
    if model.cluster is not None and len(study.clusters) < 2:
        raise DataError(
            f"Column {model.cluster!r} holds a single cluster; give two or more, or cluster=None."
        )
    if model.baseline != "breslow" and study.stratum.any():
        for cause in range(1, spells.event.max() + 1):
            empty = np.setdiff1d(study.stratum, study.stratum[spells.event == cause])
            if len(empty):
                assert study.encoding.strata is not None
                raise DataError(
                    f"The strata {first_few(study.encoding.strata[empty])} have no events of cause {cause}, "
                    'so a smooth baseline cannot be fitted. Merge them, or use baseline="breslow".'
                )
    if not law.whole_events:
        return
    copies = study.weight[spells.subject] if model.cluster is not None else 1.0
    events = np.bincount(study.cluster, (spells.event > 0) * copies)
    if model.cluster is not None and not np.array_equal(study.weight, np.rint(study.weight)):
        raise DataError(
            f"With clusters, the {model.frailty} frailty needs whole numbers as sample_weight. "
            'Use frailty="gamma" or "lognormal" for fractional weights.'
        )
    if isinstance(law, PositiveStable):
        if events.max() > _MOST_STABLE_EVENTS:
            raise DataError(
                f"A cluster has {events.max():g} events, and the positive stable frailty's limit is "
                f'{_MOST_STABLE_EVENTS}. Use frailty="gamma" or "lognormal".'
            )
        if events.max() < 2 and model.cluster is None and model.baseline in ("breslow", "weibull"):
            raise DataError(
                "With one event per frailty, a positive stable frailty only rescales the coefficients, so it "
                "cannot be estimated. Give a cluster column, or choose another frailty."
            )


def given_model(
    model: Any, coef: Any, baseline_parameters: Any, frailty_parameters: Any
) -> tuple[Encoding, Settings, list[Hazard]]:
    """Return the model that stated values describe; lists hold one entry per cause."""
    columns, name = read_columns(model), frailty_name(model)
    if columns.strata or columns.formula is not None or model.baseline == "breslow":
        raise ValueError(
            "from_parameters needs one smooth baseline, and takes its covariates from coef, not formula."
        )
    coefs = coef if isinstance(coef, list) else [coef]
    baselines, frailties = (
        v if isinstance(v, list) else [v] * len(coefs) for v in (baseline_parameters, frailty_parameters)
    )
    if not len(coefs) == len(baselines) == len(frailties) or not all(
        isinstance(c, Mapping | pd.Series) for c in coefs
    ):
        raise ValueError("coef must be a dict by column; for competing causes, give lists of one length.")
    table = pd.DataFrame([dict(c) for c in coefs], index=range(len(coefs)), dtype=np.float64).fillna(0.0)
    design = Design.learn(None, table)
    random = None if columns.random is None else Design.learn(columns.random, table, intercept=True)
    size = len(design.terms)
    encoding = Encoding(columns, list(table.columns), design, random, np.zeros(size), np.ones(size))
    hazards, nothing = [], np.zeros(0)
    for values, stated, frailty in zip(table.to_numpy(), baselines, frailties, strict=True):
        law, parameters = _given_law(name, dict(frailty or {}), random)
        baseline, own = given_baseline(model.baseline, stated, model.knots)
        curve = SmoothCurve([baseline], own, size + len(parameters))
        unknown = np.full((curve.n_before + len(own),) * 2, np.nan)
        hazards.append(Hazard(values, law, parameters, curve, unknown, Cells.shared(nothing), nothing))
    law = max((hazard.law for hazard in hazards), key=lambda law: law.n_parameters)
    return encoding, _settings(model, law, efron=False, sandwich=False), hazards


def _given_law(name: str | None, stated: dict[str, Any], random: Design | None) -> tuple[Law, Array]:
    expected = {None: [], "discrete": ["support", "weights"], "positive_stable": ["alpha"]}.get(
        name, ["variance"]
    )
    if sorted(stated) != expected:
        raise ValueError(f"frailty={name!r} takes the frailty_parameters {expected}; got {sorted(stated)}.")
    values = [np.asarray(stated[key], dtype=np.float64) for key in expected]
    if name == "discrete":
        support, weights = values
        valid = support.ndim == 1 and support.shape == weights.shape and len(support) > 1
        if not (
            valid
            and support.min() >= 0 < support.max()
            and weights.min() > 0
            and np.isclose(weights.sum(), 1)
        ):
            raise ValueError(
                "support must hold two or more values, none negative, with positive weights that sum to 1."
            )
        order = np.argsort(support)
        parameters = np.maximum(Discrete.encode(support[order], weights[order]), 1e-100)
        return Discrete(len(support), float(support @ weights)), parameters
    if random is not None:
        size, matrix = len(random.terms), np.atleast_2d(values[0])
        if (
            matrix.shape != (size, size)
            or not np.allclose(matrix, matrix.T)
            or np.linalg.eigvalsh(matrix)[0] <= 0
        ):
            raise ValueError(f"variance must be the positive definite covariance matrix of {random.terms}.")
        return RandomCoefficients(random.terms, np.linalg.cholesky(matrix).astype(float)), np.eye(size)[
            np.tril_indices(size)
        ]
    with np.errstate(divide="ignore"):
        square = 0.0 if name is None else float(1 / values[0] - 1 if name == "positive_stable" else values[0])
    if not 0 <= square < np.inf:
        raise ValueError(f"A variance must be 0 or more, and alpha in (0, 1]; got {stated}.")
    return (_CONTINUOUS[name](), np.sqrt([square])) if square else (Law(), np.zeros(0))
