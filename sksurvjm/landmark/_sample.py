"""The training rows of a landmark model, joined to their outcome."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sksurvjm.learners import Rarity
from sksurvjm.numerics import Array, Flags, Index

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


def take_rows(table: pd.DataFrame, rows: Index) -> pd.DataFrame:
    """Return some rows under a fresh index."""
    taken = table.take(rows)
    taken.index = pd.RangeIndex(len(rows))
    return taken


def event_quantiles(time: Array, failed: Flags, n_bins: int) -> Array:
    """Return the ends of bins that hold about equal numbers of events, and reach the last time."""
    quantiles = np.quantile(time[failed], np.arange(1, n_bins) / n_bins, method="inverted_cdf")
    return np.unique(np.append(quantiles, time.max()))
