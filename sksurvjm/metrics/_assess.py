"""The steps that every public metric takes, from its arguments to a result for each subgroup."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypedDict

from sklearn.base import BaseEstimator

from sksurvjm.base import WeightType
from sksurvjm.cohort import Cohort, OutcomeTable, PerSubject
from sksurvjm.metrics._estimate import MetricResult
from sksurvjm.metrics._inputs import Risk, as_probability, read_risk, subgroup_rows
from sksurvjm.metrics._labels import GroupLabels
from sksurvjm.metrics._partitioned import gather_study
from sksurvjm.metrics._registry import METRICS, warn_undefined
from sksurvjm.metrics._results import Subgroups
from sksurvjm.metrics._study import Cause, Origin, ValidationStudy
from sksurvjm.metrics._window import Window
from sksurvjm.numerics import Array


class Options(TypedDict, total=False):
    """The keywords that every metric takes, as :func:`dynamic_auc` describes them."""

    X: Cohort | None
    by: GroupLabels | None
    censoring: BaseEstimator | None
    landmark_origin: Origin
    sample_weight: PerSubject | None
    weight_type: WeightType
    follow_up_end: PerSubject | str | None
    groups: GroupLabels | None


def assess(
    name: str,
    y: OutcomeTable,
    risk: Risk,
    landmark: PerSubject,
    horizon: float,
    cause: Cause,
    options: Options,
    compute: Callable[[Window, Array], MetricResult] | None = None,
    horizons: Array | None = None,
    label: str | None = None,
) -> Any:
    """Check the input, and compute a result for the window or for each of its subgroups."""
    y, question = gather_study(y, {**options, "risk": risk, "landmark": landmark})
    risk, landmark = question.pop("risk"), question.pop("landmark")
    metric, by = METRICS[name], question.pop("by", None)
    compute, label = compute or metric.estimate, label or name
    study = ValidationStudy(y, horizon=horizon, cause=cause, **question)
    study.require_cause()
    window = study.window(landmark)
    if study.groups is None and window.background is None:
        window = replace(window, units=None)  # a term for each row, not for each of the study's subjects
    risk = read_risk(risk, study, landmark, horizons)[window.subject]
    if not metric.ranks_only:
        risk = as_probability(risk, study, window)
    if by is None:
        result = compute(window, risk)
        warn_undefined([(label, result.undefined)])
        return result
    members = subgroup_rows(study.labels(by, "by"), window)
    results = Subgroups({group: compute(window.take(rows), risk[rows]) for group, rows in members.items()})
    results.same_units = window.units is not None
    warn_undefined((f"{label} in group {group!r}", result.undefined) for group, result in results.items())
    return results
