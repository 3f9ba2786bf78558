"""The risks of a window: as users pass them, checked against the study, or predicted by a fitted model."""

from collections.abc import Hashable, Mapping, Sequence
from functools import reduce
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from sksurvjm.base import UnseenLevels, copy_averaging
from sksurvjm.cohort import Cohort, PerSubject, Schema, count_before, count_up_to, has_ids, tied
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.metrics._study import Cause, ValidationStudy
from sksurvjm.metrics._window import Window
from sksurvjm.numerics import Array, Index
from sksurvjm.partitions import Parts, is_partitioned, partitions_of, plus
from sksurvjm.prediction import Query, take_subjects

Risk: TypeAlias = pd.Series | pd.DataFrame | ArrayLike

# A probability computed as a difference or a ratio can leave [0, 1] by rounding.
_ROUNDING = 1e-6


def read_risk(
    risk: Risk, study: ValidationStudy, landmark: PerSubject, horizons: Array | None = None
) -> Array:
    """Return one risk per subject, or one for each of `horizons`, after checking whose and what it is."""
    ids = study.outcome.ids
    shape = (len(ids),) if horizons is None else (len(ids), len(horizons))
    if np.shape(risk) != shape:
        raise DataError(
            f"risk has shape {np.shape(risk)}, but must have shape {shape}: one row per subject of y, "
            "at risk or not, as predict_risk returns."
        )
    if isinstance(risk, pd.Series | pd.DataFrame):
        _check_ids(risk.index, ids)
        _check_attrs(risk.attrs, study, landmark, with_horizon=horizons is None)
        _check_times(risk, horizons if horizons is not None else np.array([study.horizon]))
    try:
        return pd.DataFrame(risk).to_numpy(np.float64, na_value=np.nan).reshape(shape)
    except (TypeError, ValueError):
        raise DataError(f"risk must hold numbers, but holds {first_few(np.ravel(risk))}.") from None


def as_probability(risk: Array, study: ValidationStudy, window: Window) -> Array:
    """Check that the risks of a window's rows are probabilities that do not fall with the horizon."""
    curves = risk.reshape(len(risk), -1 if len(risk) else 0)
    if (bad := ((curves < -_ROUNDING) | (curves > 1 + _ROUNDING)).any(axis=1)).any():
        raise DataError(
            f"risk is outside [0, 1] for subjects {first_few(study.outcome.ids[window.subject[bad]])}. This "
            "metric needs probabilities, as predict_risk gives; predict gives only a score."
        )
    change = np.diff(curves, axis=1)
    if (change < -_ROUNDING).any() and not (change > _ROUNDING).any():
        raise DataError("risk falls as the horizon grows, so it looks like survival; pass 1 - survival.")
    return np.clip(risk, 0, 1)


def _check_ids(theirs: pd.Index, ids: pd.Index) -> None:
    if theirs.equals(ids) or not (has_ids(theirs) and has_ids(ids)):
        return
    given, wanted = theirs.to_flat_index().astype(object), ids.to_flat_index().astype(object)
    differ = np.asarray(given != wanted)
    numbered = any(index.name is None and index.equals(pd.RangeIndex(len(ids))) for index in (theirs, ids))
    if differ.any() and (not numbered or set(given) == set(wanted)):
        raise DataError(
            f"risk and y hold different ids, or the same ids in a different order: risk has "
            f"{first_few(given[differ])} where y has {first_few(wanted[differ])}. Align them with "
            "risk.loc[y.index]."
        )


def _check_attrs(
    attrs: Mapping[Any, Any], study: ValidationStudy, landmark: PerSubject, with_horizon: bool
) -> None:
    wrong = {}
    if "landmark" in attrs:
        made = attrs["landmark"]
        if isinstance(made, str) or not _among(study.landmarks(landmark), np.atleast_1d(made)):
            asked = landmark if np.ndim(landmark) == 0 else "one per subject"
            since = " after entry" * (study.landmark_origin == "entry")
            wrong["landmark"] = (made if np.ndim(made) == 0 else "one per subject", f"{asked}{since}")
    if with_horizon and not tied(attrs.get("horizon", study.horizon), study.horizon):
        wrong["horizon"] = (attrs["horizon"], f"{study.horizon:.12g}")
    if "cause" in attrs and not study.asks(attrs["cause"]):
        wrong["cause"] = (attrs["cause"], f"{study.cause}")
    if study.unit and attrs.get("time_unit") not in (None, study.unit):
        wrong["unit of time"] = (attrs["time_unit"], study.unit)
    if wrong:
        details = "; ".join(f"its {name} is {made}, not {asked}" for name, (made, asked) in wrong.items())
        raise DataError(f"risk answers another question: {details}. Predict and score with the same values.")
    Schema(causes=attrs.get("causes", ()), causes_named=True).check_causes(study.outcome.schema)
    if attrs.get("recurrent") and study.history is None:
        raise DataError(
            "risk is that of the next recurrence, and the history holds those. Pass the cohort as X=."
        )


def _check_times(risk: pd.Series | pd.DataFrame, horizons: Array) -> None:
    """Check that columns taken from a table of predictions by time are those at which the windows end."""
    labels = [risk.name] if isinstance(risk, pd.Series) else list(risk.columns)
    landmark, times = risk.attrs.get("landmark"), risk.attrs.get("times", ())
    if not isinstance(landmark, float) or not all(label in times for label in labels):
        return
    if not tied(np.array(labels, dtype=np.float64), landmark + horizons).all():
        raise DataError(
            f"risk answers another question: it is for the time {first_few(labels)}, but the landmark plus "
            f"the horizon is {first_few(landmark + horizons)}. Times are on the study clock."
        )


def _among(times: Array, made: Array) -> bool:
    # Slicing or reordering a Series leaves its attrs as they were, so landmarks cannot pair by position.
    made = np.sort(made)
    return bool((count_up_to(made, times) > count_before(made, times)).all())


def subgroup_rows(labels: pd.Series, window: Window) -> dict[Hashable, Index]:
    """Return the window's rows for each label, even one with no one at risk; missing labels form a group."""
    codes, levels = pd.factorize(labels, sort=True, use_na_sentinel=False)
    present = codes[window.subject]
    order = np.argsort(present, kind="stable")
    ends = np.cumsum(np.bincount(present, minlength=len(levels)))
    return dict(zip(levels.tolist(), np.split(order, ends[:-1]), strict=True))


def predicted_risks(
    model: BaseEstimator, X: Cohort, subject: Index, landmark: Array, horizons: Array, cause: Cause
) -> Array:
    """Return some subjects' risks within each horizon, from their history up to their landmark."""
    if not len(subject):
        return np.empty((0, len(horizons)))
    query = Query.prepare(model, take_subjects(X, subject), landmark)
    return np.clip(query.risk(landmark[:, None] + horizons, cause), 0, 1)


def held_out_risks(
    model: BaseEstimator, X: Cohort, asked: Sequence[tuple[Index, Array]], horizons: Array, cause: Cause
) -> tuple[list[Array], UnseenLevels]:
    """Return `predicted_risks` for each pair of subjects and landmarks, and any unseen levels."""
    if not is_partitioned(X):
        model, unseen = copy_averaging(model)
        return [predicted_risks(model, X, *own, horizons, cause) for own in asked], unseen
    parts = partitions_of(X)  # whose subjects are asked for in order
    edges = np.cumsum([0, *parts.map(len).compute()])
    inside = [[slice(*np.searchsorted(subject, pair)) for subject, _ in asked] for pair in pairwise(edges)]
    shares = Parts.of(
        [(subject[own] - low, landmark[own]) for (subject, landmark), own in zip(asked, chosen, strict=True)]
        for low, chosen in zip(edges, inside, strict=False)
    )
    found = (
        Parts.zip(parts, shares)
        .map(lambda part: held_out_risks(model, part[0], part[1], horizons, cause))
        .compute()
    )
    risks = [np.empty((len(subject), len(horizons))) for subject, _ in asked]
    for chosen, (answers, _) in zip(inside, found, strict=True):
        for whole, own, answer in zip(risks, chosen, answers, strict=True):
            whole[own] = answer
    unseen = reduce(plus, (own for _, own in found))
    return risks, {name: list(dict.fromkeys(levels)) for name, levels in unseen.items()}
