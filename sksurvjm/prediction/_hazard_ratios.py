"""A model's hazard ratios beside the counts that they rest on."""

from collections.abc import Hashable, Iterator, Mapping

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from sksurvjm.base import WeightType, read_weights, unwrap
from sksurvjm.cohort import (
    Cohort,
    OutcomeTable,
    PerSubject,
    Rows,
    as_frame,
    history_column,
    read_outcome,
    read_rows,
    split_cohort,
)
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.hazard import Spells, join_outcome, transitions_of
from sksurvjm.inference import Effects, Regression, RegressionMixin, unscaled
from sksurvjm.numerics import Array, Flags, Index
from sksurvjm.preprocessing import split_history

_COLUMNS = ["reference", "subjects", "events", "person_time", "hazard_ratio", "lower", "upper", "p"]


def hazard_ratio_table(
    model: BaseEstimator,
    X: Cohort,
    y: OutcomeTable,
    *,
    at: Mapping[Hashable, object] | None = None,
    level: float = 0.95,
    sample_weight: PerSubject | None = None,
    weight_type: WeightType = "sampling",
) -> pd.DataFrame:
    """Tabulate each variable's adjusted hazard ratios, with the subjects, events and time at risk.

    A category has a row for each level, against its reference. A number has one row: per unit if its effect
    is linear, and otherwise its upper against its lower quartile. An effect that depends on other variables
    is repeated for each of their levels, or at their median, or at the quartiles of the event times.

    Parameters
    ----------
    model : estimator, Pipeline, search or PooledModel
        Fitted. The variables are the columns that reach its last step, with a final scaler undone.
    X, y : dataframe
        The subjects to count, usually the training data. Missing values count towards no level.
    at : dict, optional
        Other values, one or several, for variables that modify an effect, such as ``{"time": [1, 5]}``.
    level : float, default=0.95
    sample_weight : array or Series, optional
        Weights for the counts.
    weight_type : {"sampling", "counts"}, default="sampling"
        Sampling weights are scaled to a mean of 1. Counts repeat subjects.

    Returns
    -------
    pandas.DataFrame
        Indexed by ``(part, variable, level)``, with ``reference``, ``subjects``, ``events``,
        ``person_time``, ``hazard_ratio`` with its ``lower`` and ``upper`` limits, and ``p``. Someone whose
        level changes counts in each, with the time and events that they had there.
    """
    regression, rows = read_model(model, X)
    outcome = read_outcome(y, rows.ids)
    weight = read_weights(sample_weight, outcome.ids, weight_type).values
    transitions = transitions_of(rows, outcome)
    spells = join_outcome(rows, outcome, transitions)
    if unknown := [part for part in regression.hazards if part not in transitions.parts()]:
        raise DataError(f"These data have no events for the model's {first_few(unknown)}; pass its own y.")
    keys, records = [], []
    for part in regression.hazards:
        own = transitions.spells(spells, transitions.parts().index(part))[1]
        own = own.where(~own.pre_entry & (weight[own.subject] > 0))
        frame = rows.features.iloc[own.row]
        effects = Effects(regression, part, frame, subject_shares(own.subject, weight), at or {})
        for variable, name, chosen, ratio in _lines(effects, level):
            keys.append((part, variable, name))
            records.append({**_counts(own, chosen, weight), **ratio})
    index = pd.MultiIndex.from_tuples(keys, names=["part", "variable", "level"])
    return pd.DataFrame(records, index, _COLUMNS)


def read_model(model: BaseEstimator, X: Cohort) -> tuple[Regression, Rows]:
    """Return a model's regression terms, and the rows that reach them."""
    steps, final = unwrap(model)
    if not isinstance(final, RegressionMixin):
        raise TypeError(f"A {type(final).__name__} has no regression terms, so it gives no hazard ratios.")
    if inner := getattr(final, "models_", None):
        before, first = unwrap(inner[0])
        regression, units, steps = final._regression(), unscaled(before, first)[1], [*steps, *before]
    else:
        regression, units, _ = unscaled(steps, final)
    for step in steps:
        X = step.transform(X)
    frame = as_frame(X)
    names = final._inputs()
    if not hasattr(X, "columns") and frame.shape[1] == len(names):
        frame = frame.set_axis(names, axis=1)
    frame = frame.copy(deep=False)
    for name, (origin, unit) in units.items():
        frame[name] = (frame[name] * unit + origin).round(10 - int(np.log10(abs(unit)))) + 0.0
    if history_column(frame) is None:
        return regression, read_rows(frame)
    baseline, history = split_cohort(frame)
    used = {name for design in regression.hazards.values() for name in design.columns}
    return regression, split_history(
        baseline, history, None, [name for name in history.names if name in used]
    )


def subject_shares(subject: Index, weight: Array) -> Array:
    """Return weights under which a subject counts the same however many rows they have."""
    return weight[subject] / np.bincount(subject)[subject]


def _lines(effects: Effects, level: float) -> Iterator[tuple[Hashable, str, Flags, dict[str, float]]]:
    for name in effects.variables:
        groups = effects.groups(name)
        for words, setting, rows in effects.settings(name):
            variable = f"{name} | {words}" if words else name
            if groups is None:
                label, high, low = effects.comparison(name)
                ratio = effects.ratios({**setting, name: high}, {**setting, name: low}, level).iloc[0]
                known = effects.frame[name].notna().to_numpy() if name in effects.design.columns else True
                yield variable, label, rows & known, {"reference": False, **ratio}
                continue
            ratios = effects.ratios(
                {**setting, name: groups.values}, {**setting, name: groups.values[0]}, level
            )
            for k, label in enumerate(groups.names):
                ratio = (
                    {"reference": False, **ratios.iloc[k]} if k else {"reference": True, "hazard_ratio": 1}
                )
                yield variable, label, rows & (groups.codes == k), ratio


def _counts(spells: Spells, chosen: Flags, weight: Array) -> dict[str, float]:
    subject = spells.subject[chosen]
    counts = {"subjects": weight[np.unique(subject)].sum(), "events": weight[subject] @ spells.event[chosen]}
    if np.array_equal(weight, np.rint(weight)):
        counts = {name: int(count) for name, count in counts.items()}
    return {**counts, "person_time": weight[subject] @ (spells.stop - spells.start)[chosen]}
