"""Training data that Dask holds, and what one worker reads from all their outcomes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from sksurvjm.base._weights import Weights, WeightType, read_sample_weight, read_weights
from sksurvjm.cohort import (
    History,
    Outcome,
    Rows,
    Schema,
    WholeOutcome,
    as_frame,
    history_column,
    read_history,
    read_outcome,
    read_per_subject,
    read_rows,
    shares_of,
    split_cohort,
)
from sksurvjm.numerics import Index
from sksurvjm.partitions import Parts, as_dask, emptied, is_partitioned, partitions_of, refuse, stacked

T = TypeVar("T")


class Partition(NamedTuple):
    """One partition's training data: `X` as a cohort's `baseline` and `history`, or else as `rows`."""

    X: pd.DataFrame
    y: pd.DataFrame
    baseline: pd.DataFrame
    history: History | None
    rows: Rows | None
    outcome: Outcome
    weights: Weights


class Counts(NamedTuple):
    """The size of a cohort. `by_cause` counts the subjects of positive weight, the censored first."""

    n_subjects: int
    by_cause: Index
    total_weight: float
    first_entry: float
    sampled: bool
    has_intervals: bool


class AllOutcomes(NamedTuple):
    """A whole cohort's outcome and weights, which were divided by `unit`."""

    outcome: Outcome
    weights: Weights
    unit: float


@dataclass(frozen=True)
class PartitionedCohort:
    """A cohort, time-fixed data or a transformer's rows, with the outcome and the weights.

    Attributes
    ----------
    parts : Parts of Partition
        Those that hold a subject, the largest first.
    schema : Schema
    counts : Counts
    """

    parts: Parts[Partition]
    schema: Schema
    counts: Counts
    _outcome: Parts[AllOutcomes]
    _places: list[int | None]  # of each of the partitions of X among the parts

    @classmethod
    def read(
        cls, owner: str, X: Any, y: Any, sample_weight: Any = None, weight_type: WeightType = "sampling"
    ) -> PartitionedCohort:
        """Check the outcome and the weights as a whole; `owner` is who refuses an event history."""
        y = as_frame(y) if hasattr(y, "columns") and not is_partitioned(y) else y
        shares = shares_of(X, y=y, sample_weight=sample_weight)
        # The rows of a transformer are made anew for each pass, so they are left out of those over y.
        parts, outcomes = Parts.zip(partitions_of(X), *shares), Parts.zip(*shares)
        sizes = np.array((partitions_of(X) if y is None else shares[0]).map(len).compute())
        order = np.argsort(-sizes, kind="stable")[: max(np.count_nonzero(sizes), 1)]
        schema = parts.take(order[:1]).total(_schema_of, owner)
        outcome = outcomes.map(lambda part: [part]).summed().map(_read_whole, schema, weight_type).keep()
        whole, counts, unit = outcome.total(_facts)
        places = list(map({k: place for place, k in enumerate(order.tolist())}.get, range(len(parts))))
        return cls(
            parts.take(order).map(_read, whole, unit, counts.sampled), whole.schema, counts, outcome, places
        )

    def as_frames(self, function: Callable[[Partition], pd.DataFrame]) -> Any:
        """Return a lazy Dask data frame whose partitions pair with those of `y`."""
        parts = self.parts.map(function)
        like = parts.take([0]).total(emptied)
        tasks, nobody = parts.tasks(), Parts.of([like]).tasks()[0]
        return as_dask(Parts([nobody if place is None else tasks[place] for place in self._places]), like)

    def of_outcome(self, function: Callable[..., T], *arguments: Any) -> T:
        """Return ``function(outcome, weights, *arguments)`` for the whole cohort, computed by a worker."""
        return self._outcome.total(lambda whole: function(whole.outcome, whole.weights, *arguments))


def check_partition(owner: str, history: History) -> None:
    """Refuse a history that one partition cannot read as the whole would."""
    undecided = history.schema.indicators is None and history.names
    refuse(
        owner,
        {"an event history": history.events().names, "a history that make_cohort did not build": undecided},
    )


def _schema_of(part: tuple[Any, ...], owner: str) -> Schema:
    if history_column(X := as_frame(part[0])) is None:
        rows = read_rows(X)
        refuse(owner, {"an event history": rows.events.names})
        return rows.schema
    check_partition(owner, split_cohort(X)[1])
    return read_history(X)[1].schema


def _read_whole(parts: list[tuple[Any, Any]], schema: Schema, weight_type: WeightType) -> AllOutcomes:
    y, weight = (own[0] if np.ndim(own[0]) == 0 else stacked(own) for own in zip(*parts, strict=True))
    outcome = read_outcome(y, of=History(np.zeros(1, np.intp), np.empty(0), {}, schema))
    weights = read_weights(weight, outcome.ids, weight_type)
    return AllOutcomes(outcome, weights, read_sample_weight(weight, outcome.ids).max() / weights.values.max())


def _facts(whole: AllOutcomes) -> tuple[WholeOutcome, Counts, float]:
    outcome, (weight, sampled), unit = whole
    counted = weight > 0
    sizes = len(weight), np.bincount(outcome.event[counted]), float(weight.sum())
    counts = Counts(*sizes, float(outcome.entry[counted].min()), sampled, bool(outcome.interval.any()))
    return WholeOutcome.of(outcome), counts, unit


def _read(part: tuple[Any, ...], whole: WholeOutcome, unit: float, sampled: bool) -> Partition:
    X, y, weight = as_frame(part[0]), as_frame(part[1]), part[2]
    baseline, history, rows = X, None, None
    if history_column(X) is None:
        rows = read_rows(X)
        outcome = whole.read(y, rows.ids, rows)
    else:
        baseline, history = split_cohort(X)
        outcome = whole.read(y, X.index, history)
        history = replace(history, schema=outcome.schema).with_indicators(outcome.schema.indicators or ())
    weight = read_per_subject(1.0 if weight is None else weight, outcome.ids, "sample_weight")
    return Partition(X, y, baseline, history, rows, outcome, Weights(weight / unit, sampled))
