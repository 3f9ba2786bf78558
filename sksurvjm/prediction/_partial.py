"""A question about a cohort as of a date, which is put only of those who can be scored then."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from sksurvjm.base import read_times, unwrap
from sksurvjm.cohort import (
    RECURRENCE,
    History,
    MissingValueError,
    as_frame,
    as_of,
    history_column,
    match_labels,
    read_rows,
    unscored,
)
from sksurvjm.exceptions import DataError, UndefinedWarning, first_few
from sksurvjm.numerics import Array, Index
from sksurvjm.prediction._path import Plan
from sksurvjm.prediction._query import Query

T = TypeVar("T")

_OFF_GRID = "outside the landmarks or the horizon that the model serves"
_UNREACHED = "past the follow-up, the landmarks or the states that the model was fitted to"


class _Reasons(dict[Hashable, str]):
    """Reasons in ``attrs``, which pandas would otherwise copy at every step."""

    def __deepcopy__(self, memo: object) -> Self:
        return self


class _Served:
    """The subjects who have not yet been found unfit to score, and the query about them."""

    def __init__(
        self, model: BaseEstimator, frame: pd.DataFrame, history: History, landmark: Array, plan: Plan | None
    ) -> None:
        self.model, self.frame, self.history, self.landmark, self.plan = model, frame, history, landmark, plan
        self.reasons = unscored(history)
        self.kept: Index = np.flatnonzero(pd.isna(self.reasons))
        self.query: Query | None = None
        self.told = np.zeros(len(frame), dtype=bool)

    def ask(self, question: Callable[[Query, Index], T]) -> T | None:
        """Return the answer for those who are `kept`, after dropping any who lack a value; None if all do."""
        while len(self.kept):
            frame = self.frame if len(self.kept) == len(self.frame) else self.frame.take(self.kept)
            try:
                if self.query is None:
                    plan = self.plan and self.plan.take(self.kept)
                    self.query = Query.of(
                        self.model, frame, frame, self.history, self.landmark[self.kept], plan
                    )
                return question(self.query, self.kept)
            except ValueError as error:
                column, ids = _lacking(error, self.model, frame, self.landmark[self.kept])
                if not (lacks := frame.index.isin(ids)).any():
                    raise
            self.reasons[self.kept[lacks]] = f"no value of {column!r}"
            self.kept, self.query = self.kept[~lacks], None
        return None

    def warn(self) -> None:
        """Say, once, who was left out and why. A model explains for itself where it does not reach."""
        new = ~self.told
        new[self.kept] = False
        if new.any():
            self.told |= new
            ids, reasons = self.frame.index[new], self.reasons[new]
            found = (f"{why} ({first_few(ids[reasons == why])})" for why in pd.unique(reasons))
            message = f"Predictions are NaN for {new.sum()} of {len(new)} subjects: {'; '.join(found)}."
            warnings.warn(message, UndefinedWarning, stacklevel=6)


def _lacking(
    error: ValueError, model: BaseEstimator, frame: pd.DataFrame, landmark: Array
) -> tuple[Hashable, pd.Index]:
    """Return the column and the subjects that an error is about, if it is about missing values."""
    if isinstance(error, MissingValueError):
        return error.column, error.ids
    if isinstance(error, DataError) or "NaN" not in str(error):
        return None, frame.index[:0]
    # Another package's step names nobody, so look at what it was given.
    features = as_of(frame, landmark)
    for transformer in unwrap(model)[0]:
        try:
            features = getattr(transformer, "transform_own", transformer.transform)(features)
        except ValueError:
            break
    table = as_frame(features)
    rows = read_rows(table.drop(columns=history_column(table) or []))
    for name, column in rows.features.items():
        if (missing := column.isna().to_numpy()).any():
            return name, frame.index[rows.subject[missing]]
    return None, frame.index[:0]


@dataclass(frozen=True)
class PartialQuery(Query):
    """A query that answers NaN for those who cannot be scored; its `features` are only of the others."""

    served: _Served

    @classmethod
    def start(
        cls, model: BaseEstimator, frame: pd.DataFrame, history: History, landmark: Array, plan: Plan | None
    ) -> PartialQuery:
        """Return the query about a cohort that has the marks of ``Recipe.nest_visits(at=)``."""
        served, estimator = _Served(model, frame, history, landmark, plan), unwrap(model)[1]
        features = served.ask(lambda query, _: query.features)
        return cls(
            estimator, features, frame.index, landmark, RECURRENCE in history, history.unit, plan, served
        )

    def notes(self) -> dict[str, object]:
        """Return why each subject whose answer is NaN was not scored."""
        some = np.flatnonzero(pd.notna(reasons := self.served.reasons))
        return {"not_scored": _Reasons(zip(self.ids[some].tolist(), reasons[some], strict=True))}

    def incidence(self, times: ArrayLike, **options: object) -> Array:
        """Return `Query.incidence`, or NaN."""
        asked = read_times(times, len(self.ids))
        answer = self.served.ask(lambda query, kept: query.incidence(asked[kept], **options))
        return self._spread(answer, (self._n_curves(options), asked.shape[1]), options)

    def incidence_with_se(
        self, times: ArrayLike, weights: Array | None, **options: object
    ) -> tuple[Array, Array]:
        """Return `Query.incidence_with_se`, or NaN."""
        asked = read_times(times, len(self.ids))
        self._method("predict_cumulative_incidence_se", "intervals")
        each = None if weights is None else np.broadcast_to(weights, asked.shape)
        answers = self.served.ask(
            lambda query, kept: query.incidence_with_se(
                asked[kept], None if each is None else each[kept], **options
            )
        )
        estimate, se = answers or (None, None)
        shape = self._n_curves(options), asked.shape[1] if weights is None else 1
        return self._spread(estimate, shape, options), self._spread(se, shape, None)

    def expected_count(self, times: ArrayLike, **options: object) -> Array:
        """Return `Query.expected_count`, or NaN."""
        asked = read_times(times, len(self.ids))
        answer = self.served.ask(lambda query, kept: query.expected_count(asked[kept], **options))
        return self._spread(answer, asked.shape[1:], options)

    def jump_times(self) -> Array:
        """Return `Query.jump_times`, or the landmark."""
        found = self.served.ask(lambda query, _: query.jump_times())
        times = np.repeat(self.landmark[:, None], 0 if found is None else found.shape[1], axis=1)
        times[self.served.kept] = 0 if found is None else found
        return times

    def _n_curves(self, options: dict[str, object]) -> int:
        if options.get("states"):
            return len(self.estimator.state_names_)
        n_causes = getattr(self.estimator, "n_causes_", len(getattr(self.estimator, "event_names_", [None])))
        return 3 if options.get("event") else 1 + n_causes

    def _spread(
        self, answer: Array | None, shape: tuple[int, ...], options: dict[str, object] | None
    ) -> Array:
        """Return an answer among NaN for the others. Given `options`, note the reasons for its own NaN."""
        served = self.served
        served.warn()
        whole = np.full((len(self.ids), *(shape if answer is None else answer.shape[1:])), np.nan)
        if answer is not None:
            whole[served.kept] = answer
            undefined = served.kept[np.isnan(answer).reshape(len(answer), -1).any(axis=1)]
            if options is not None and len(undefined):
                self._explain(undefined, options.get("event"))
        return whole

    def _explain(self, undefined: Index, event: object) -> None:
        served, events = self.served, self.served.history.events()
        on_grid = any(hasattr(step, "landmarks_") for step in unwrap(served.model)[0])
        served.reasons[undefined] = _OFF_GRID if on_grid else _UNREACHED
        kind = -1 if event is None else match_labels([event], events.names)[0]
        if kind >= 0 and not events.recurrent[kind]:
            had = np.intersect1d(undefined, events.subject[events.kind == kind])
            served.reasons[had] = f"already had {events.names[kind]!r}"
