"""Scoring a cohort as of a date, where some subjects cannot be scored and the others must be."""

import warnings
from collections.abc import Callable, Hashable
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import get_tags

from sksurvjm.base import Plan, Prediction, Request, SurvivalEstimator, unwrap
from sksurvjm.cohort import (
    History,
    MissingValueError,
    as_frame,
    as_of,
    by_partition,
    history_column,
    match_labels,
    read_rows,
    unscored,
)
from sksurvjm.exceptions import DataError, UndefinedWarning, first_few
from sksurvjm.hazard import listed
from sksurvjm.numerics import Array, Index
from sksurvjm.partitions import is_partitioned
from sksurvjm.prediction._features import features_at, transform

T = TypeVar("T")

_OFF_GRID = "outside the landmarks or the horizon that the model serves"
_UNREACHED = "past the follow-up, the landmarks or the states that the model was fitted to"


class _Reasons(dict[Hashable, str]):
    """Reasons in ``attrs``, which pandas would otherwise copy at every step."""

    def __deepcopy__(self, memo: object) -> Self:
        return self


class _IdAsText(str):
    """An id that JSON cannot have as a key, such as one of two columns. pandas writes ``attrs`` as JSON.

    It is written as its text, and a dict still finds it by the id itself.
    """

    id: Hashable

    def __new__(cls, id: Hashable) -> Self:
        text = super().__new__(cls, str(id))
        text.id = id
        return text

    def __hash__(self) -> int:
        return hash(self.id)

    def __eq__(self, other: object) -> bool:
        return bool(self.id == getattr(other, "id", other))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.id,)


def why_not_scored(prediction: pd.Series | pd.DataFrame) -> pd.Series:
    """Return the reason for each NaN in a prediction for a cohort from :meth:`Recipe.nest_visits`.

    Parameters
    ----------
    prediction : pandas.Series or pandas.DataFrame
        As :func:`predict_risk` or :func:`predict_survival` returned it, or as it was read from Parquet.
        Give a lazy one before it is computed.

    Returns
    -------
    pandas.Series
        Named ``not_scored``, with the same ids; None for those who were scored.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> pbc = sj.datasets.load_pbc().drop_duplicates("id")
    >>> recipe = sj.Recipe(id="id", event_time="years", event="death", baseline=["age"])
    >>> model = sj.FrailtyPHRegressor().fit(*recipe.make_cohort(pbc))
    >>> today = recipe.nest_visits(pbc.head(2).assign(age=[60, 9999]), errors="not_scored")
    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore", category=sj.UndefinedWarning):
    ...     risk = sj.predict_risk(model, today, 5, landmark=0)
    >>> sj.why_not_scored(risk).tolist()
    [None, "'age' holds 9999, far outside anything in training"]
    """
    if is_partitioned(prediction):
        return by_partition(lambda X: why_not_scored(X), {"X": prediction})
    reasons = {str(id): why for id, why in prediction.attrs.get("not_scored", {}).items()}
    found = [reasons.get(str(id)) for id in prediction.index.tolist()]
    why = pd.Series(found, prediction.index, object, "not_scored")
    if not prediction.attrs:  # pandas drops those that differ when it joins tables, as Dask's compute does
        why[pd.DataFrame(prediction).isna().all(axis=1).to_numpy()] = (
            "unknown: the prediction has lost its attrs"
        )
    return why


class PartialCohort:
    """A cohort from ``Recipe.nest_visits(at=)``: who can be scored, and why the others cannot.

    Attributes
    ----------
    kept : ndarray of int
        The subjects who have not been found to lack anything.
    reasons : ndarray of object
        For each subject, why they have no prediction, or None.
    """

    def __init__(
        self, model: BaseEstimator, frame: pd.DataFrame, history: History, landmark: Array, path: Plan | None
    ) -> None:
        self.model, self.frame, self.history, self.landmark, self.path = model, frame, history, landmark, path
        self.reasons = unscored(history)
        self.kept: Index = np.flatnonzero(pd.isna(self.reasons))
        self._features: Any = None
        self._told = np.zeros(len(frame), dtype=bool)

    def run(self, predict: Callable[[Any], T]) -> T | None:
        """Return a function of the features of those `kept`, less any who lack a value; None if all do."""
        while len(self.kept):
            frame = self.frame if len(self.kept) == len(self.frame) else self.frame.take(self.kept)
            try:
                if self._features is None:
                    path = self.path and self.path.take(self.kept)
                    self._features = features_at(self.model, frame, self.landmark[self.kept], path)
                return predict(self._features)
            except ValueError as error:
                column, ids = _lacking(error, self.model, frame, self.landmark[self.kept])
                if not (lacks := frame.index.isin(ids)).any():
                    raise
            self.reasons[self.kept[lacks]] = f"no value of {column!r}"
            self.kept, self._features = self.kept[~lacks], None
        return None

    def answer(self, estimator: SurvivalEstimator, request: Request) -> Prediction:
        """Return the estimator's answer for those who can be scored, and NaN for the others."""
        estimator.check_request(request)
        found = self.run(lambda features: estimator.answer(features, request.take(self.kept)))
        self._warn()
        if found is None:
            shape = 0, _n_curves(estimator, request), request.times.shape[1] if request.weights is None else 1
            found = Prediction(np.empty(shape), None if request.level is None else np.empty(shape))
        self._explain(self.kept[np.isnan(found.estimate).any(axis=(1, 2))], request)

        def spread(values: Array) -> Array:
            whole = np.full((len(self.frame), *values.shape[1:]), np.nan)
            whole[self.kept] = values
            return whole

        return Prediction(spread(found.estimate), None if found.se is None else spread(found.se), found.df)

    def jump_times(self, estimator: SurvivalEstimator) -> Array:
        """Return the times at which each subject's curves may jump; the landmark for those without any."""
        found = self.run(lambda features: estimator.jump_times(features, landmark=self.landmark[self.kept]))
        times = np.repeat(self.landmark[:, None], 0 if found is None else np.shape(found)[-1], axis=1)
        times[self.kept] = 0 if found is None else found
        return times

    def not_scored(self) -> dict[Hashable, str]:
        """Return, by id, why each subject whose answer is NaN was not scored."""
        some = np.flatnonzero(pd.notna(self.reasons))
        ids = [
            id if isinstance(id, str | int | float) else _IdAsText(id)
            for id in self.frame.index[some].tolist()
        ]
        return _Reasons(zip(ids, self.reasons[some], strict=True))

    def _warn(self) -> None:
        """Say, once, who was left out and why. A model explains for itself where it does not reach."""
        new = ~self._told
        new[self.kept] = False
        if new.any():
            self._told |= new
            ids, reasons = self.frame.index[new], self.reasons[new]
            kinds = pd.unique(reasons)
            found = [f"{why} ({first_few(ids[reasons == why])})" for why in kinds[:8]] + ["..."] * (
                len(kinds) > 8
            )
            message = f"Predictions are NaN for {new.sum()} of {len(new)} subjects: {'; '.join(found)}."
            warnings.warn(message, UndefinedWarning, stacklevel=6)

    def _explain(self, undefined: Index, request: Request) -> None:
        """Note why the model itself gave some subjects NaN."""
        if not len(undefined):
            return
        on_grid = any(hasattr(step, "landmarks_") for step in unwrap(self.model)[0])
        self.reasons[undefined], events = _OFF_GRID if on_grid else _UNREACHED, self.history.events()
        names = [] if request.cause is None else [c for c in listed(request.cause) if isinstance(c, str)]
        fitted = getattr(unwrap(self.model)[1], "schema_", self.history.schema)
        once = events.once(fitted.reentered)
        for kind in match_labels(names, events.names):
            if kind >= 0 and once[kind]:
                had = np.intersect1d(undefined, events.subject[events.kind == kind])
                self.reasons[had] = f"already had {events.names[kind]!r}"


def _n_curves(estimator: SurvivalEstimator, request: Request) -> int:
    """Return the number of curves in an answer, for when there is nobody to ask about."""
    if request.estimand != "incidence":
        return len(estimator.state_names_) if request.estimand == "states" else 1
    return 3 if request.cause is not None else 1 + max(len(getattr(estimator, "event_names_", ())), 1)


def _lacking(
    error: ValueError, model: BaseEstimator, frame: pd.DataFrame, landmark: Array
) -> tuple[Hashable, pd.Index]:
    """Return the column and the subjects that an error is about, if it is about missing values."""
    nobody = None, frame.index[:0]
    if isinstance(error, DataError):
        return (error.column, error.ids) if isinstance(error, MissingValueError) else nobody
    # Another package's step names nobody, so find the step that failed and look at what it was given.
    features, (transformers, failed) = as_of(frame, landmark), unwrap(model)
    for step in transformers:
        try:
            features = transform(step, features)
        except ValueError:
            failed = step
            break
    if isinstance(failed, SurvivalEstimator) or (
        isinstance(failed, BaseEstimator) and get_tags(failed).input_tags.allow_nan
    ):
        return nobody
    table = as_frame(features)
    rows = read_rows(table.drop(columns=history_column(table) or []))
    for name, column in rows.features.items():
        if (missing := column.isna().to_numpy()).any():
            return name, frame.index[rows.subject[missing]]
    return nobody
