"""A model's hazard ratios beside the counts that they rest on."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from numbers import Real

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from sksurvjm.base import Weights, WeightType, read_weights, unwrap
from sksurvjm.cohort import (
    Cohort,
    OutcomeTable,
    PerSubject,
    Rows,
    as_frame,
    history_column,
    read_rows,
    split_cohort,
)
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.hazard import Spells
from sksurvjm.inference import Effects, Regression, RegressionMixin, Subgroup, unscaled
from sksurvjm.numerics import Array, Index
from sksurvjm.preprocessing import split_history

_RATIO = ["hazard_ratio", "lower", "upper", "p"]


def hazard_ratio_table(
    model: BaseEstimator,
    X: Cohort,
    y: OutcomeTable,
    *,
    at: Mapping[Hashable, object] | None = None,
    per: Mapping[Hashable, float] | None = None,
    unadjusted: bool = False,
    level: float = 0.95,
    sample_weight: PerSubject | None = None,
    weight_type: WeightType = "sampling",
) -> pd.DataFrame:
    """Tabulate each variable's adjusted hazard ratios, with the subjects, events and time at risk.

    A category has a row for each level, against its reference. A number has one row: per unit if its effect
    is linear, and otherwise its upper against its lower quartile. An effect that depends on other variables
    is repeated for each of their levels, or at their median. One that steps in time has rows for each period.
    One that changes smoothly is shown at the quartiles of the event times, and each of those rows counts the
    follow-up that is nearest to its time.

    Parameters
    ----------
    model : estimator, Pipeline, search or PooledModel
        Fitted. The variables are the columns that reach its last step, with a final scaler undone.
    X, y : dataframe
        The subjects to count, usually the training data. Missing values count towards no level.
    at : dict, optional
        Other values, one or several, for variables that modify an effect, such as ``{"time": [1, 5]}``.
    per : dict, optional
        The increase to show for a number, such as ``{"age": 10}``; from its median, if it is not linear.
    unadjusted : bool, default=False
        Add the same comparisons from fits to `X` and `y` with one variable at a time. Each keeps the
        variable's own terms and modifiers, and the model's strata, offsets and frailty, but no penalty.
    level : float, default=0.95
    sample_weight : array or Series, optional
        Weights for the counts, and for the unadjusted fits.
    weight_type : {"sampling", "counts"}, default="sampling"
        Sampling weights are scaled to a mean of 1. Counts repeat subjects.

    Returns
    -------
    pandas.DataFrame
        Indexed by ``(part, variable, level)``, with ``reference``, ``subjects``, ``events``,
        ``person_time``, ``hazard_ratio`` with its ``lower`` and ``upper`` limits, and ``p``. With
        `unadjusted`, the last four also come with the prefix ``unadjusted_``. Someone whose level changes
        counts in each, with the time and events that they had there.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_pbc(), id="id", event_time="years", event="death",
    ...                       baseline=["age", "sex"])
    >>> model = sj.FrailtyPHRegressor().fit(X, y)
    >>> table = sj.hazard_ratio_table(model, X, y, per={"age": 10}, unadjusted=True).loc["hazard"]
    >>> table.filter(like="hazard_ratio").loc[("age", "per 10")].round(2).to_dict()
    {'unadjusted_hazard_ratio': 1.56, 'hazard_ratio': 1.51}
    """
    regression, rows = read_model(model, X)
    outcome, final = rows.outcome(y), unwrap(model)[1]
    weights = read_weights(sample_weight, outcome.ids, weight_type)
    at_risk, weight, per = final._spells_at_risk(rows, outcome), weights.values, per or {}
    if unknown := [part for part in regression.hazards if part not in at_risk]:
        raise DataError(f"These data have no events for the model's {first_few(unknown)}; pass its own y.")
    refit = _refitter(model, X, y, weights) if unadjusted else None
    keys, records, numbers = [], [], set()
    for part in regression.hazards:
        own = at_risk[part].where(~at_risk[part].pre_entry & (weight[at_risk[part].subject] > 0))
        frame = rows.features.iloc[own.row]
        effects = Effects(regression, part, frame, subject_shares(own.subject, weight), at or {})
        for name in effects.variables:
            fits = {"": effects}
            if refit is not None:
                alone = refit(frozenset([name, *effects.modifiers(name)]))
                fits["unadjusted_"] = replace(effects, regression=alone, at={})
            if effects.groups(name) is None:
                numbers.add(name)
            for subgroup, label, ratio in _lines(fits, name, per.get(name), level):
                keys.append((part, f"{name} | {subgroup.words}" if subgroup.words else name, label))
                records.append({**_counts(own, subgroup, weights), **ratio})
    if wrong := [name for name in per if name not in numbers]:
        raise DataError(
            f"per= names {first_few(wrong)}, but the numbers in the table are {first_few(numbers, 30)}."
        )
    index = pd.MultiIndex.from_tuples(keys, names=["part", "variable", "level"])
    before = [f"unadjusted_{name}" for name in _RATIO] * unadjusted
    return pd.DataFrame(records, index, ["reference", "subjects", "events", "person_time", *before, *_RATIO])


def _refitter(
    model: BaseEstimator, X: Cohort, y: OutcomeTable, weights: Weights
) -> Callable[[frozenset[Hashable]], Regression]:
    """Return a function that fits a model's last step again, with only some variables."""
    steps, final = unwrap(model)
    for step in steps:
        X = step.transform(X)
    weighted = weights.sampled or (weights.values != 1).any()

    @cache
    def refit(variables: frozenset[Hashable]) -> Regression:
        alone = final._unadjusted(variables)
        alone.set_params(weight_type="sampling" if weights.sampled else "counts")
        return unscaled(steps, alone.fit(X, y, weights.values if weighted else None))[0]

    return refit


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


def _lines(
    fits: Mapping[str, Effects], name: Hashable, per: float | None, level: float
) -> Iterator[tuple[Subgroup, str, dict[str, float]]]:
    """Yield whom each row of a variable counts, its label, and its ratios under each fit's prefix."""
    effects = fits[""]
    if per is not None and not (isinstance(per, Real) and np.isfinite(float(per)) and per):
        raise ValueError(f"per must give a finite number other than 0 for {name!r}; got {per!r}.")
    high: object
    low: object
    if (groups := effects.groups(name)) is None:
        label, high, low = effects.comparison(name, per)
        known = effects.frame[name].notna().to_numpy() if name in effects.design.columns else True
        lines = [(label, known, False)]
    else:
        high, low = groups.values, groups.values[0]
        lines = [(label, groups.codes == k, not k) for k, label in enumerate(groups.names)]
    for subgroup in effects.subgroups(name):
        a, b = ({**subgroup.values, name: value} for value in (high, low))
        ratios = pd.concat([fit.ratios(a, b, level).add_prefix(key) for key, fit in fits.items()], axis=1)
        for k, (label, rows, reference) in enumerate(lines):
            ratio = {f"{key}hazard_ratio": 1.0 for key in fits} if reference else ratios.iloc[k]
            yield subgroup._replace(rows=subgroup.rows & rows), label, {"reference": reference, **ratio}


def _counts(spells: Spells, subgroup: Subgroup, weights: Weights) -> dict[str, float]:
    first, last = subgroup.period
    duration = np.minimum(spells.stop, last) - np.maximum(spells.start, first)
    chosen, weight = subgroup.rows & (duration > 0), weights.values
    subject, ends = spells.subject[chosen], (spells.event * (spells.stop <= last))[chosen]
    counts = {"subjects": weight[np.unique(subject)].sum(), "events": weight[subject] @ ends}
    if not weights.sampled:
        counts = {name: int(count) for name, count in counts.items()}
    return {**counts, "person_time": weight[subject] @ duration[chosen]}
