"""A model's structure, learned from the training cohort."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sksurvjm.cohort import History, Outcome, require_columns, split_cohort
from sksurvjm.exceptions import DataError, check_choice, first_few
from sksurvjm.formula import Design, formula_columns
from sksurvjm.hazard import Baseline, join_outcome, make_baseline
from sksurvjm.joint.spec._marker import Marker, resolve_markers
from sksurvjm.joint.spec._measurements import check_distinct, learn_family
from sksurvjm.joint.spec._structure import COVARIANCES, Structure
from sksurvjm.joint.spec._subjects import PRE_ENTRY, Levels, Reader, Subjects, before_exit, hazard_rows
from sksurvjm.joint.spec._trajectories import TIME, Points, Trajectories
from sksurvjm.numerics import Array
from sksurvjm.preprocessing import VISITS


def read_markers(model: Any) -> list[Marker]:
    """Check the settings of a `JointModelPredictor` that need no data, and return its markers."""
    for name, choices in (("covariance", COVARIANCES), ("pre_entry", PRE_ENTRY)):
        check_choice(name, getattr(model, name), choices)
    defaults = {name: getattr(model, name) for name in ("trajectory", "random", "association", "lag")}
    return resolve_markers(model.markers, **defaults)


def formulas(markers: list[Marker]) -> list[str]:
    """Return the formulas of all the trajectories."""
    return [formula for marker in markers for formula in (marker.trajectory, marker.random)]  # type: ignore[misc]


def learn_structure(
    model: Any, X: pd.DataFrame, outcome: Outcome, weight: Array
) -> tuple[Structure, Subjects]:
    """Return the structure that a `JointModelPredictor` asks for, and the cohort as it reads it."""
    markers, (baseline, history) = read_markers(model), split_cohort(X)
    require_columns([marker.name for marker in markers], history.names, VISITS)
    if not outcome.event.any():
        raise DataError("There are no events in y, so there is no hazard to estimate.")
    history = before_exit(history, outcome)
    families = [learn_family(marker, history) for marker in markers]
    check_distinct([marker.name for marker in markers], history)

    strata, groups = (Levels.learn(names, baseline) for names in (model.strata, model.covariance_by))
    columns = [name for name in baseline.columns if name not in strata.columns]
    if model.formula is not None:
        columns = formula_columns(model.formula, [*baseline.columns, *history.names])
    rows = hazard_rows(X, columns)
    frame = baseline if rows.kind == "flat" else rows.features.take(join_outcome(rows, outcome).row)
    reader = Reader(
        markers, families, Design.learn(model.formula, frame[columns]), strata, groups, model.pre_entry
    )
    subjects = reader.observed(X, outcome)

    stratum = subjects.group // groups.size
    baselines = [
        _learn_baseline(model, outcome, cause, weight, stratum, strata)
        for cause in range(1, outcome.n_causes + 1)
    ]
    return Structure(
        reader, learn_trajectories(markers, baseline, history), baselines, model.covariance
    ), subjects


def learn_trajectories(markers: list[Marker], baseline: pd.DataFrame, history: History) -> Trajectories:
    """Learn the trajectories' knots and categories from the visits at which any marker was measured."""
    # A baseline column named like the clock would be ambiguous, which the lookup reports as a repeated name.
    available = [TIME, *baseline.columns, *history.names]
    columns = [name for formula in formulas(markers) for name in formula_columns(formula, available)]
    if changing := [name for name in history.names if name in columns]:
        raise DataError(
            f"A trajectory can use `time` and baseline columns, but {first_few(changing)} is a visit field. "
            "Make it a marker, or a step covariate in `formula`."
        )
    measured = np.logical_or.reduce([history.recorded(marker.name) for marker in markers])
    points = Points(baseline, history.subject[measured], history.time[measured])
    return Trajectories(formulas(markers), points.frame(columns))


def _learn_baseline(
    model: Any, outcome: Outcome, cause: int, weight: Array, stratum: NDArray[np.int64], strata: Levels
) -> Baseline:
    own = outcome.event == cause
    events = np.bincount(stratum[own], weight[own], minlength=strata.size)
    if not events.all():
        where = f" in the strata {first_few(np.array(strata.labels, object)[events == 0])}" * bool(
            strata.columns
        )
        raise DataError(
            f"There is no event of cause {cause}{where}, so its hazard cannot be estimated. Merge it with "
            "another, numbering the causes from 1."
        )
    # The strata share their knots, so the smallest decides how many the events can bear.
    return make_baseline(
        model.baseline, outcome.time[own], model.knots, weight[own] * (events.min() / events.sum())
    )
