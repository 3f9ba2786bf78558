"""The training rows of a landmark model, joined to their outcome."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sksurvjm.cohort import Outcome, Resolution, Rows
from sksurvjm.hazard import as_intervals, spread_spells
from sksurvjm.learners import Rarity
from sksurvjm.numerics import Array, Flags, Index
from sksurvjm.partitions import stacked

# A curve that may be interpolated is read at no more times than this, so that the cost of a prediction does
# not grow with the training set.
MOST_TIMES = 500


@dataclass(frozen=True)
class LandmarkSample:
    """Spells, with time counted from the landmark and censored at the horizon.

    Attributes
    ----------
    table : pandas.DataFrame
        The features of the rows.
    row : ndarray of int
        Each spell's place in `table`. A case known only to an interval has several spells for a row.
    subject : ndarray of int
        The same for a patient's admissions, and for a subject's copies in a bootstrap sample, so that no
        fold separates them.
    """

    table: pd.DataFrame
    row: Index
    time: Array
    event: NDArray[np.int64]
    subject: Index
    weight: Array

    @classmethod
    def of(
        cls, rows: Rows, outcome: Outcome, weight: Array, resolution: Resolution | None, n_draws: int
    ) -> LandmarkSample:
        """Join rows to their outcome, with `n_draws` likely times for each event that lies in an interval."""
        spells, share = spread_spells(rows, as_intervals(outcome, resolution), weight, n_draws, resolution)
        subject = (pd.factorize(rows.ids)[0] if outcome.patient is None else outcome.patient)[spells.subject]
        weight = weight[spells.subject] * share
        return cls(
            with_text_names(rows.features), spells.row, spells.stop, spells.event, subject, weight
        ).take(weight > 0)

    @classmethod
    def joined(cls, parts: Sequence[LandmarkSample]) -> LandmarkSample:
        """Return the samples of different subjects as one."""
        rows = np.cumsum([0, *(len(part.table) for part in parts)])
        subjects = np.cumsum([0, *(part.subject.max(initial=-1) + 1 for part in parts)])
        moved = [
            (p.row + rows[k], p.time, p.event, p.subject + subjects[k], p.weight) for k, p in enumerate(parts)
        ]
        table = stacked([part.table for part in parts]).reset_index(drop=True)
        return cls(table, *map(np.concatenate, zip(*moved, strict=True)))

    def compact(self) -> LandmarkSample:
        """Return the sample without the rows that no spell has."""
        used, row = np.unique(self.row, return_inverse=True)
        return replace(self, table=take_rows(self.table, used), row=row)

    @property
    def features(self) -> pd.DataFrame:
        """The features of each spell."""
        return take_rows(self.table, self.row)

    @property
    def causes(self) -> list[int]:
        """The causes that occur."""
        return np.unique(self.event[self.event > 0]).tolist()

    def rarity(self, n_rows: int) -> Rarity:
        """Return how few events there are in a learner's table of so many rows."""
        failed = self.event > 0
        n_cases = len(np.unique(self.subject[failed]))
        return Rarity(n_rows, n_cases, len(np.unique(self.row[failed])) / n_cases)

    def take(self, keep: Flags | Index) -> LandmarkSample:
        """Return the chosen spells."""
        arrays = {name: values[keep] for name, values in vars(self).items() if name != "table"}
        return replace(self, **arrays)


def with_text_names(features: pd.DataFrame) -> pd.DataFrame:
    """Return features under names that are all text, as scikit-learn wants, and without their index."""
    features = features.copy(deep=False)
    features.index, features.columns = pd.RangeIndex(len(features)), [str(name) for name in features.columns]
    return features


def take_rows(table: pd.DataFrame, rows: Index) -> pd.DataFrame:
    """Return some rows under a fresh index."""
    taken = table.take(rows)
    taken.index = pd.RangeIndex(len(rows))
    return taken


def event_quantiles(time: Array, failed: Flags, n_bins: int) -> Array:
    """Return the ends of bins that hold about equal numbers of events, and reach the last time."""
    quantiles = np.quantile(time[failed], np.arange(1, n_bins) / n_bins, method="inverted_cdf")
    return np.unique(np.append(quantiles, time.max()))
