"""The curves that a model predicts for a sample, with everyone given each value of one variable."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from sksurvjm.base import SurvivalEstimator, WeightType, check_duration, read_weights, unwrap
from sksurvjm.cohort import (
    Cohort,
    History,
    OutcomeTable,
    PerSubject,
    as_frame,
    as_of,
    history_column,
    just_before,
    later,
    match_labels,
    name_list,
    read_history,
    read_outcome,
    require_columns,
    split_cohort,
    with_history,
)
from sksurvjm.curves._groups import MOST_GROUPS, distinct_values
from sksurvjm.curves._log_rank import LogRankTest
from sksurvjm.curves._result import RiskCurves
from sksurvjm.exceptions import DataError, UndefinedWarning, first_few
from sksurvjm.hazard import Cause, Estimand, listed
from sksurvjm.metrics import GroupLabels, SamplingUnits, read_clusters
from sksurvjm.numerics import Array, Index
from sksurvjm.prediction import Query, undefined_warnings
from sksurvjm.preprocessing import LandmarkBuilder

# A number with more values than this is shown at its quartiles.
_FEW_VALUES = 10
# The predictions that are held at once, and the times whose errors are found together.
_MOST_HELD, _TIMES_AT_ONCE = 2_000_000, 32


def adjusted_curves(
    model: BaseEstimator,
    X: Cohort,
    variable: Hashable,
    *,
    values: Sequence[Hashable] | None = None,
    landmark: float = 0,
    cause: Cause | None = None,
    y: OutcomeTable | None = None,
    sample_weight: PerSubject | None = None,
    weight_type: WeightType = "sampling",
    groups: GroupLabels | None = None,
) -> RiskCurves:
    """Estimate the risk that a population would have if everyone had each value of a variable.

    Each curve is the model's mean prediction for the subjects of `X`, with the variable set to one value and
    all else as it was at the landmark. So the groups differ in that variable alone. This is known as direct
    adjustment, standardisation or the g-formula, and is a causal effect if the model holds all confounders.

    The standard errors add the uncertainty of the fit, by the delta method, to that of sampling the subjects.
    A model that has no standard errors, such as a forest, gets a warning, and curves with none.

    Parameters
    ----------
    model : estimator, Pipeline or search
        Fitted.
    X : dataframe
        The subjects to average over, often those that the model was fitted to.
    variable : str
        A baseline column, or a visit field, which then has the value throughout.
    values : list, optional
        The first is the reference of the contrasts. By default all that occur, or the quartiles of a number
        with more than ten.
    landmark : float, default=0
    cause : int, str or list of them, optional
        As for :func:`observed_curves`. For a recurrent event the curves are mean counts. A model that
        learned one event, as a Fine-Gray or a landmark model does, has that as its default.
    y : dataframe, optional
        The outcome. Give it with a later landmark, so that those who had left by then are not averaged over.
    sample_weight, weight_type
        The subjects' weights in the mean, as for :func:`dynamic_auc`.
    groups : str, Series or array of shape (n_subjects,), optional
        The clusters in which the subjects were sampled; by default the model's outermost ``cluster``.

    Returns
    -------
    RiskCurves
        With ``at``, ``contrast``, ``median``, ``restricted_mean`` and ``plot``.

    References
    ----------
    Makuch (1982), Journal of Chronic Diseases 35, 437-443.

    Chen and Tsiatis (2001), Biometrics 57, 1030-1038.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_colon(), id="id", event_time="time", event="death",
    ...                       baseline=["rx", "age", "extent"])
    >>> curves = sj.adjusted_curves(sj.FrailtyPHRegressor().fit(X, y), X, "rx")
    >>> curves.at([1826])[["risk", "lower", "upper"]].round(2)
                    risk  lower  upper
    group   time
    Obs     1826.0  0.48   0.42   0.53
    Lev     1826.0  0.47   0.42   0.52
    Lev+5FU 1826.0  0.36   0.31   0.42
    """
    check_duration(landmark, "landmark", allow_zero=True)
    landmark, frame = float(landmark), as_frame(X)
    baseline, history = (frame, None) if history_column(frame) is None else read_history(frame)
    seen = _recorded(variable, baseline, history)
    labels = _values(seen) if values is None else list(values)
    if not 0 < len(set(labels)) == len(labels) <= MOST_GROUPS:
        raise DataError(
            f"{variable!r} must be given 1 to {MOST_GROUPS} distinct values, but has {len(labels)}. List a "
            "few in values=."
        )
    weight, sampled = read_weights(sample_weight, frame.index, weight_type)
    outcome = None if y is None else read_outcome(y, frame.index, history)
    kept = (weight > 0) & (True if outcome is None else later(outcome.time, landmark))
    if not kept.any():
        raise DataError(f"Nobody is at risk after the landmark, {landmark:.12g}. Choose an earlier one.")

    given = (_given(frame[kept], variable, seen, value, landmark) for value in labels)
    queries = [Query.prepare(model, each, landmark) for each in given]
    estimator, schema = queries[0].estimator, queries[0].schema
    asked = listed(_own_cause(model) if cause is None else cause)
    recurs = (
        match_labels([each], schema.recurrent)[0] >= 0 or (each == 1 and schema.final_recurs)
        for each in asked
    )
    counts = all(recurs) and "expected counts" in estimator.capabilities
    # Those who have had the event by the landmark have no prediction after it, and are not at risk.
    scored = ~np.isnan(queries[0].risk([2 * landmark - just_before(landmark)], asked)[:, 0])
    if not scored.any():
        raise DataError(
            f"The model gives no prediction from the landmark {landmark:.12g}. Choose one that it covers."
        )

    groups = _outermost_cluster(estimator, baseline) if groups is None else groups
    clusters = None if groups is None else read_clusters(groups, frame.index, baseline)
    subject = np.flatnonzero(kept)[scored]
    units = SamplingUnits(np.ones(len(weight)) if sampled else np.maximum(weight, 1), clusters)
    share = weight[kept] * scored / weight[subject].sum()
    end = np.fmin(estimator.last_time(landmark), np.nan if outcome is None else outcome.time.max())
    estimand: Estimand = "count" if counts else "incidence"
    source = _Adjusted(queries, asked, estimand, share, subject, units.among(subject, weight[subject]), end)
    if estimator.delta_method(lambda _: np.zeros(1), landmark, np.zeros(0)) is None:
        warnings.warn(
            "This model has no standard errors, so neither have its curves: their intervals and p-values are "
            "NaN. For intervals, refit it to bootstrap samples of the subjects.",
            UndefinedWarning,
            stacklevel=2,
        )
    causes = dict(enumerate(schema.causes or getattr(estimator, "event_names_", ()), 1))
    name = " or ".join(each if isinstance(each, str) else causes.get(each, f"cause {each}") for each in asked)
    return RiskCurves(
        source, labels, landmark, "count" if counts else "risk", name, str(variable), schema.time_unit
    )


def _own_cause(model: BaseEstimator) -> Cause:
    """Return the one event that a model learned, or else the first cause."""
    steps, final = unwrap(model)
    built = [step.outcome_ for step in steps if isinstance(step, LandmarkBuilder) and step.outcome_]
    return getattr(final, "cause_", built[0] if built else 1)


def _outermost_cluster(estimator: SurvivalEstimator, baseline: pd.DataFrame) -> pd.Series | None:
    """Return the cluster column with the fewest levels, of those that are not labelled within another."""
    inner = getattr(estimator, "nested", None) or ()
    names = [name for name in name_list(getattr(estimator, "cluster", None)) if name not in inner]
    return min((baseline[name] for name in names if name in baseline), key=pd.Series.nunique, default=None)


def _recorded(variable: Hashable, baseline: pd.DataFrame, history: History | None) -> pd.Series:
    """Return the values that a baseline column or a visit field has in the data."""
    require_columns([variable], [*baseline.columns, *(history.names if history else ())])
    if history is None or variable in baseline:
        return baseline[variable]
    seen = history.records(str(variable)).values.to_pandas()
    return pd.Series([0.0, *seen.unique()]) if variable in (history.schema.indicators or ()) else seen


def _values(seen: pd.Series) -> list[Hashable]:
    if isinstance(seen.dtype, pd.CategoricalDtype):
        return distinct_values(seen.cat.remove_unused_categories())
    if seen.dtype.kind in "iuf" and seen.nunique() > _FEW_VALUES:
        return distinct_values(seen.quantile([0.25, 0.5, 0.75], interpolation="nearest"))
    return distinct_values(seen)


def _given(
    X: pd.DataFrame, variable: Hashable, seen: pd.Series, value: Hashable, landmark: float
) -> pd.DataFrame:
    """Return the subjects with one value of a variable, in the form in which it was `seen`."""
    if seen.dtype.kind in "iuf":
        filler = pd.Series([value], dtype=np.float64)
        filler = filler.astype(seen.dtype) if filler.isin(seen).all() else filler
    else:
        levels = pd.Series(pd.Categorical(seen).categories).astype(seen.dtype)
        if (place := int(match_labels([value], levels.tolist())[0])) >= 0:
            filler = levels.iloc[[place]]
        elif isinstance(seen.dtype, pd.CategoricalDtype):
            raise DataError(f"{variable!r} has no level {value!r}; it has {first_few(levels, 20)}.")
        else:  # these subjects may lack a level that the model knows
            filler = pd.Series([value], dtype=seen.dtype)
    if variable in X.columns:
        X = X.copy(deep=False)
        X[variable] = filler.repeat(len(X)).array
        return X
    history = split_cohort(X := as_of(X, landmark))[1]
    history = history.with_visits(np.arange(len(X)), np.zeros(len(X)))[0]
    return with_history(X, history.with_field(str(variable), filler.repeat(len(history.time))))


@dataclass(frozen=True, eq=False)
class _Adjusted:
    """The `CurveSource` of adjusted curves: a query for each group, and the subjects' shares in a mean."""

    queries: list[Query]
    cause: Cause
    estimand: Estimand
    share: Array
    subject: Index
    units: SamplingUnits
    end: float
    predicted: bool = True

    def _predict(self, query: Query, times: Array, weights: Array | None = None) -> Array:
        """Return the prediction of each subject who counts, at each time or summed with `weights`."""
        with undefined_warnings(limit=0):
            curves = query.ask(times, self.cause, estimand=self.estimand).estimate
        values = curves[self.share > 0, int(self.estimand == "incidence")]
        return values if weights is None else values @ weights

    def values(self, group: int, times: Array) -> Array:
        size = max(_MOST_HELD // len(self.share), 1)
        parts = (self._predict(self.queries[group], times[k : k + size]) for k in range(0, len(times), size))
        return np.concatenate([self.share[self.share > 0] @ part for part in parts])

    @cached_property
    def _knots(self) -> tuple[Array, bool]:
        query = self.queries[0]
        # The subjects share a landmark, so one has everyone's jumps.
        jumps = query.jump_times()[0]
        jumps = np.unique(jumps[later(jumps, query.landmark[0])])
        if later(self.end, jumps.max(initial=query.landmark[0])) and not np.isnan(
            self.values(0, np.array([self.end]))[0]
        ):
            knots = np.append(jumps, self.end)
        elif not len(knots := jumps):
            raise ValueError(
                "This model does not say how far its follow-up went. Pass y= to adjusted_curves."
            )
        # Some curves only bend at these times, and so have left 0 before the first.
        return knots, bool(len(jumps) and self.values(0, (query.landmark[:1] + jumps[0]) / 2)[0] == 0)

    def knots(self, group: int) -> tuple[Array, bool]:
        return self._knots

    def covariance(self, groups: Sequence[int], times: Array, weights: Array | None) -> tuple[Array, Array]:
        queries, size, share = [self.queries[g] for g in groups], len(groups), self.share[self.share > 0]
        if weights is None and len(times) > _TIMES_AT_ONCE:
            halves = [self.covariance(groups, half, None) for half in np.array_split(times, 2)]
            return np.concatenate([half[0] for half in halves]), halves[0][1]

        def means(estimator: SurvivalEstimator) -> Array:
            each = (self._predict(replace(query, estimator=estimator), times, weights) for query in queries)
            return np.column_stack([share @ values for values in each]).ravel()

        fit = queries[0].estimator.delta_method(
            means, queries[0].landmark[0], times if weights is None else times[-1:]
        )
        if fit is None:
            return np.full((len(times if weights is None else weights.T), size, size), np.nan), np.full(
                size, np.inf
            )
        own = np.stack([self._predict(query, times, weights) for query in queries])
        matrices = []
        for k, influence in enumerate(np.moveaxis(share[:, None] * (own - (share @ own)[:, None]), 2, 0)):
            terms = np.array([self.units.terms(self.subject, row) for row in influence])
            place = slice(k * size, (k + 1) * size)
            matrices.append(fit.matrix[place, place] + terms @ terms.T)
        return np.array(matrices), np.full(size, fit.df.min())

    def at_risk(self, group: int, times: Array) -> Array:
        return np.full(len(times), np.nan)

    def test(self) -> LogRankTest:
        raise ValueError("Adjusted curves have no rank test. Use contrast(time), or the model's anova().")
