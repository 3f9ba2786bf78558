"""A booster trained on the landmark rows of all partitions, and calibrated on subjects who are held out."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from sksurvjm.base import Partition, PartitionedCohort
from sksurvjm.cohort import Resolution, UnseenRule
from sksurvjm.exceptions import DataError
from sksurvjm.hazard import N_DRAWS
from sksurvjm.landmark._bins import Bins
from sksurvjm.landmark._discrete import LONG_TABLE, DiscreteHazard, bin_column, choose_bins, with_bin
from sksurvjm.landmark._inputs import LearnerInputs
from sksurvjm.landmark._sample import LandmarkSample, take_rows
from sksurvjm.learners import DaskBooster, Rarity, adapt, with_defaults
from sksurvjm.numerics import Array, Flags
from sksurvjm.partitions import Parts, as_dask, emptied

# So many subjects, or at most this share of them, set the bins and the calibration on one worker.
_HELD_OUT, _MOST_HELD_OUT = 200_000, 0.2
_NO_EVENTS = "There are no events within the horizon of any landmark. Check the units of both."


class Split(NamedTuple):
    """A partition's spells, which of them are `held` out, and the landmarks that they have."""

    sample: LandmarkSample
    held: Flags
    landmarks: Array


class HeldOut(NamedTuple):
    """The held-out spells, and the labels, landmarks and causes of all. It adds up over partitions."""

    samples: list[LandmarkSample]
    examples: list[pd.DataFrame]  # a row with each of the labels
    landmarks: list[float]
    causes: list[int]


class Plan(NamedTuple):
    """How each partition's rows become the learner's, which are `thin` if there are very many."""

    inputs: LearnerInputs
    bins: Bins
    causes: list[int]
    landmarks: Array
    rarity: Rarity
    thin: bool


def fit_partitions(
    estimator: BaseEstimator,
    cohort: PartitionedCohort,
    resolution: Resolution | None,
    n_bins: int | None,
    unseen: UnseenRule,
) -> tuple[BaseEstimator, DiscreteHazard, Plan]:
    """Return the learner, as its library's estimator for one machine, and the hazard that it gives."""
    import dask

    share = min(_HELD_OUT / cohort.counts.n_subjects, _MOST_HELD_OUT)
    estimator = cast(DaskBooster, adapt(estimator)).for_one_machine()
    halves = cohort.parts.map(_split, resolution, share)
    held = halves.map(_held_out).summed().keep()
    plan = held.total(_plan, estimator, n_bins, cohort.counts.first_entry, unseen, share)
    if plan is None:  # no partition has a row
        raise DataError(_NO_EVENTS)
    tables: Parts[Any] = Parts(list(dask.persist(*halves.map(_person_periods, plan).tasks())))
    tables = tables.filled()
    like = tables.take([0]).total(lambda table: list(map(emptied, table)))
    train = (as_dask(tables.map(tuple.__getitem__, k), own) for k, own in enumerate(like))
    learner = cast(DaskBooster, adapt(with_defaults(estimator, plan.rarity))).fit_partitions(*train)
    return learner, held.total(_calibrate, learner, plan), plan


def _split(part: Partition, resolution: Resolution | None, share: float) -> Split | None:
    rows = part.rows
    assert rows is not None and rows.grid is not None and rows.grid_position is not None
    if not len(rows.subject):
        return None
    sample = LandmarkSample.of(rows, part.outcome, part.weights.values, resolution, N_DRAWS)
    # The id alone decides, so the same subjects are held out however they are partitioned.
    held = pd.util.hash_pandas_object(_people(part), index=False).to_numpy() / 2.0**64 < share
    return Split(sample, held[rows.subject[sample.row]], rows.grid[np.unique(rows.grid_position[sample.row])])


def _people(part: Partition) -> pd.Index | pd.Series:
    """Return each subject's id or, for admissions, their patient's, all of whose are held out together."""
    ids, patient = part.outcome.ids, part.outcome.schema.patient
    if part.outcome.patient is None:
        return ids
    return part.y[patient] if patient in part.y else ids.get_level_values(patient)


def _held_out(part: Split) -> HeldOut:
    sample, held, landmarks = part
    labels = sample.table.select_dtypes(exclude="number").reset_index(drop=True)
    first = [own.drop_duplicates().index for _, own in labels.items()]
    examples = take_rows(sample.table, np.unique(np.concatenate([[0], *first])))
    return HeldOut([sample.take(held).compact()], [examples], landmarks.tolist(), sample.causes)


def _plan(
    held: HeldOut,
    estimator: BaseEstimator,
    n_bins: int | None,
    origin: float,
    unseen: UnseenRule,
    share: float,
) -> Plan:
    if not held.causes:
        raise DataError(_NO_EVENTS)
    sample, landmarks = LandmarkSample.joined(held.samples), np.unique(held.landmarks)
    if sample.causes != sorted(set(held.causes)):
        raise DataError(
            f"The {share:.0%} of subjects who are held out for calibration lack an event of some cause. A "
            "cohort with so few events is better fitted in memory: call .compute() on it."
        )
    table = pd.concat([sample.table, *held.examples], ignore_index=True)
    table = table if len(landmarks) > 1 else table.drop(columns="landmark", errors="ignore")
    weight = np.pad(
        np.bincount(sample.row, sample.weight).astype(float),
        (0, len(table) - len(sample.table)),
        constant_values=1,
    )
    n_subjects, others = len(np.unique(sample.subject)), 1 / share - 1
    on_clock = "landmark" in table and table["landmark"].min() >= origin
    inputs = LearnerInputs.learn(estimator, table, weight, int(n_subjects / share), origin * on_clock, unseen)
    bins = choose_bins(sample, n_bins)
    cells = bins.expand(sample)
    thin = len(cells.row) * others > LONG_TABLE
    rarity = sample.rarity(int(np.count_nonzero(cells.thinned(cells.entered) if thin else cells.entered)))
    rarity = rarity._replace(n_rows=round(rarity.n_rows * others), n_cases=round(rarity.n_cases * others))
    return Plan(inputs, bins, sample.causes, landmarks, rarity, thin)


def _prepared(sample: LandmarkSample, plan: Plan) -> LandmarkSample:
    return replace(sample, table=plan.inputs.prepare(plan.inputs.select(sample.table)))


def _person_periods(part: Split, plan: Plan) -> tuple[pd.DataFrame, pd.Series, pd.Series] | None:
    """Return the features, the event and the weight of each row and bin that the learner is trained on."""
    if part.held.all():
        return None
    sample, bins = _prepared(part.sample.take(~part.held), plan), plan.bins
    # The bins end where the follow-up of those who are held out does.
    sample = replace(
        sample,
        time=np.minimum(sample.time, bins.ends[-1]),
        event=sample.event * (sample.time <= bins.ends[-1]),
    )
    cells = bins.expand(sample, plan.causes)
    weight = bins.weights(sample, cells, bins.hazard[cells.bin])
    weight = cells.thinned(weight) if plan.thin and cells.event.any() else weight
    kept = np.flatnonzero(weight)
    features = with_bin(sample.table, cells.row[kept], cells.bin[kept], bin_column(sample.table, bins))
    return features, pd.Series(cells.event[kept]), pd.Series(weight[kept])


def _calibrate(held: HeldOut, learner: BaseEstimator, plan: Plan) -> DiscreteHazard:
    return DiscreteHazard.of_held_out(
        learner, _prepared(LandmarkSample.joined(held.samples), plan), plan.bins
    )
