"""The independent units of a sample, subjects or clusters, by which influence functions are summed."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from sksurvjm.numerics import Array, Index

# From this share of the weight in one cluster up to all of it, the units pass from clusters to subjects.
_DOMINANT = 0.75


@dataclass(frozen=True, eq=False)
class SamplingUnits:
    """What was sampled independently: the clusters if there are several, and otherwise the subjects.

    A statistic of one cluster, such as a score at one hospital, describes that cluster, and its subjects are
    the units. A stray subject from another cluster must not make it a sample of two. So as one cluster comes
    to hold nearly everyone, the variance passes smoothly from that between clusters to that between subjects.

    Attributes
    ----------
    copies : ndarray of shape (n_subjects,)
        How many subjects each row of ``y`` stands for, which is 1 unless the weights are counts.
    cluster : ndarray of int of shape (n_subjects,) or None
    n : float
        The number of units behind a statistic, one more than its degrees of freedom; set by `among`.
    between : float
        The share of the variance that is taken between clusters; set by `among`.
    """

    copies: Array
    cluster: Index | None
    n: float = np.nan
    between: float = 0.0

    def among(self, subject: Index, weight: Array) -> SamplingUnits:
        """Return the units of a statistic of some rows, given each row's subject and weight."""
        n_subjects = float(self.copies @ (np.bincount(subject, minlength=len(self.copies)) > 0))
        if self.cluster is None or n_subjects < 2:
            return replace(self, n=n_subjects, between=0.0)
        size = np.bincount(self.cluster[subject], weight)
        between = min((1 - size.max() / size.sum()) / (1 - _DOMINANT), 1.0)
        per_degree = between / max(int(np.count_nonzero(size)) - 1, 1) + (1 - between) / (n_subjects - 1)
        return replace(self, n=1 + 1 / per_degree, between=between)

    def terms(self, subject: Index, influence: Array) -> Array:
        """Return, from some rows' influence on a statistic, terms whose squares sum to its variance."""
        own = np.bincount(subject, influence, len(self.copies)).astype(np.float64, copy=False)
        # Each of w copies has 1 / w of the influence, so their squares sum to 1 / w of its square.
        by_subject = own * np.sqrt((1 - self.between) / self.copies)
        if self.cluster is None:
            return by_subject
        by_cluster = np.bincount(self.cluster, own).astype(np.float64)
        return np.append(by_cluster * np.sqrt(self.between), by_subject)
