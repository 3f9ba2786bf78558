"""The likelihood of a cohort in which some transitions could go unseen.

Without frailty the process is Markov, so a subject's likelihood is that of the spells in which their state is
known, times that of the hidden spells given the state in which those begin.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from sksurvjm.frailty.laws import Law, sum_by
from sksurvjm.frailty.likelihood._sample import LikelihoodData, sum_rows
from sksurvjm.frailty.likelihood._smooth import SmoothLikelihood
from sksurvjm.hazard import ChainDerivatives, HiddenChain, SmoothCurve
from sksurvjm.numerics import Array, Index


@dataclass(frozen=True)
class HiddenData:
    """The hidden spells of a study, with log rates that are linear in the parameters.

    Attributes
    ----------
    chain : HiddenChain
    design, slots, parameter, stratum
        As in `ChainDerivatives`.
    offset : ndarray of shape (n_points, n_transitions)
    weight, cluster : ndarray
        For each of the chain's subjects.
    size : int
        The number of parameters: all the coefficients, and then the baselines'.
    """

    chain: HiddenChain
    design: Array
    slots: Index
    parameter: Index
    stratum: Index
    offset: Array
    weight: Array
    cluster: Index
    size: int

    def evaluate(self, x: Array) -> tuple[Array, Array, Array]:
        """Return each subject's log-likelihood and scores, and the information of their weighted sum."""
        own, weight = [slice(*ends) for ends in pairwise(self.slots)], self.weight
        strata = (
            [slice(None)]
            if len(self.parameter) == 1
            else [self.stratum == k for k in range(len(self.parameter))]
        )
        hazard = np.repeat(np.eye(len(own)), np.diff(self.slots), axis=0)
        rate = self.offset.copy()
        for points, places in zip(strata, self.parameter, strict=True):
            rate[points] += self.design[points] @ (x[places, None] * hazard)
        scores, pull, cross = (
            np.zeros((len(weight), self.size)),
            np.zeros(rate.shape),
            np.zeros((self.size,) * 2),
        )
        out = ChainDerivatives(
            self.design, self.slots, self.parameter, self.stratum, weight, scores, pull, cross
        )
        value = self.chain.carry(np.exp(rate, out=rate), out)[0]
        hessian = cross + cross.T - (scores.T * weight) @ scores
        for points, places in zip(strata, self.parameter, strict=True):
            for k, slots in enumerate(own):
                design = self.design[points, slots]
                np.add.at(
                    hessian, np.ix_(places[slots], places[slots]), (design.T * pull[points, k]) @ design
                )
        return value, scores, -hessian


class UnseenLikelihood(SmoothLikelihood):
    """The full log-likelihood of the `sample` of known spells, together with the hidden ones."""

    def __init__(self, sample: LikelihoodData, curve: SmoothCurve, hidden: HiddenData) -> None:
        super().__init__(sample, Law(), curve)
        self.hidden, self._n_columns = hidden, sample.X.shape[1]

    @property
    def _places(self) -> Index:
        """Where the parameters are among the hidden data's, which have those that a lasso left out too."""
        columns = np.arange(self._n_columns) if self.sample.columns is None else self.sample.columns
        return np.append(columns, np.arange(self._n_columns, self.hidden.size))

    def evaluate(self, x: Array, accuracy: float = 0.0) -> tuple[float, Array, Array]:
        """Return the value, the gradient and the information."""
        value, gradient, information = super().evaluate(x)
        if not np.isfinite(value):
            return value, gradient, information
        places, weight, whole = self._places, self.hidden.weight, np.zeros(self.hidden.size)
        whole[places] = x
        self._values, scores, own = self.hidden.evaluate(whole)
        self._scores = scores[:, places]
        return (
            value + float(weight @ self._values),
            gradient + weight @ self._scores,
            information + own[np.ix_(places, places)],
        )

    def by_cluster(self, x: Array) -> Array:
        """Return each cluster's log-likelihood, given the states at entry."""
        known, hidden = super().by_cluster(x), self.hidden
        return known + sum_by(hidden.cluster, hidden.weight * self._values, len(known))

    def cluster_scores(self) -> Array:
        """Return each cluster's part of the gradient, at the point last evaluated."""
        known, hidden = super().cluster_scores(), self.hidden
        return known + sum_rows(hidden.cluster, hidden.weight, self._scores, len(known))
