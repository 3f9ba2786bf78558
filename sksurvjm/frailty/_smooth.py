"""The likelihood with a smooth baseline in each stratum."""

import numpy as np

from sksurvjm.frailty._curves import SmoothCurve
from sksurvjm.frailty._kernels import scatter
from sksurvjm.frailty._law import Law, sum_by
from sksurvjm.frailty._sample import Sample, State
from sksurvjm.numerics import Array


class SmoothLikelihood:
    """The full log-likelihood of the coefficients, the law's parameters and the baselines' coefficients."""

    state: State

    def __init__(self, sample: Sample, law: Law, curve: SmoothCurve) -> None:
        self.sample, self.law, self.curve = sample, law, curve
        n = len(sample.start)
        # The baseline is integrated once per distinct time; place 0 of a table is time 0.
        times, stratum = np.append(sample.start, sample.stop), np.tile(sample.stratum, 2)
        place = np.zeros(2 * n, dtype=np.intp)
        self._times, self._spans, size = [], [], 1
        for number in range(len(curve.baselines)):
            inside = np.flatnonzero((stratum == number) & (times > 0))
            distinct, inverse = np.unique(times[inside], return_inverse=True)
            place[inside] = size + inverse
            self._times.append(distinct)
            self._spans.append(slice(size, size := size + len(distinct)))
        self._low, self._high, self._size = place[:n], place[n:], size
        self._event_design = curve.design(sample.stratum[sample.failed], sample.stop[sample.failed])

    def evaluate(self, x: Array, accuracy: float = 0.0) -> tuple[float, Array, Array]:
        """Return the value, the gradient and the information, which are exact whatever the `accuracy`."""
        sample, p = self.sample, self.sample.X.shape[1]
        m = p + self.law.n_parameters
        coef, pieces = (
            x[m:],
            list(zip(self.curve.baselines, self.curve.parts, self._times, self._spans, strict=True)),
        )
        cumulative, slopes = np.zeros(self._size), np.zeros((self._size, len(coef)))
        for baseline, part, times, span in pieces:
            cumulative[span], slopes[span, part] = baseline.cumulative(coef[part], times)
        self._slopes = slopes
        risk, exposure = (
            np.exp(sample.X @ x[:p]) * sample.copies,
            cumulative[self._high] - cumulative[self._low],
        )
        state = self.state = State.at(sample, self.law, risk, exposure, x[p:m])
        observed = sample.count @ self._event_design
        value = state.value + float(sample.event_covariates @ x[:p] + observed @ coef)

        gradient, own, mixed = state.derivatives()
        pull = sum_by(self._high, state.pull, self._size) - sum_by(self._low, state.pull, self._size)
        covariates = np.zeros((self._size, p))
        scatter(sample.X, self._low, self._high, state.pull, sample.rows, covariates)
        link, block = np.zeros((len(coef), m)), np.zeros((len(coef), len(coef)))
        link[:, :p] = slopes.T @ covariates
        for baseline, part, times, span in pieces:
            block[part, part] = baseline.cumulative_hessian(coef[part], times, pull[span])
        if self.law.n_parameters:
            change = sample.table_sums(slopes, self._low, self._high, risk)
            link -= change.T @ mixed
            block -= change.T @ state.terms.bend(change)
        return value, np.append(gradient, observed - pull @ slopes), np.block([[own, link.T], [link, block]])

    def by_cluster(self, x: Array) -> Array:
        """Return each cluster's log-likelihood, given that it reached entry."""
        sample, failed = self.sample, self.sample.failed
        self.evaluate(x)
        p = sample.X.shape[1]
        log_hazard = sample.X[failed] @ x[:p] + self._event_design @ x[p + self.law.n_parameters :]
        events = sum_by(sample.cells.cluster[sample.cell[failed]], log_hazard, sample.n_clusters)
        return events + (np.sign(sample.weight) * self.state.terms.value).reshape(-1, sample.n_clusters).sum(
            axis=0
        )

    def cluster_scores(self) -> Array:
        """Return each cluster's score, without frailty, at the point last evaluated."""
        sample, failed, pull = self.sample, self.sample.failed, self.state.pull
        scores = -np.hstack(
            [
                sample.covariate_sums(pull * self.state.exposure),
                sample.table_sums(self._slopes, self._low, self._high, pull),
            ]
        )
        np.add.at(
            scores,
            sample.cell[failed],
            sample.count[:, None] * np.hstack([sample.X[failed], self._event_design]),
        )
        return sample.per_copy(scores)
