"""The joint model's methods for judging it: its estimates, and its fit to subjects with known outcomes."""

from typing import Any

import numpy as np
import pandas as pd

from sksurvjm.base import read_sample_weight
from sksurvjm.joint._fitted import Fitted
from sksurvjm.joint._summary import summary_table
from sksurvjm.joint.predict._forecast import marker_residuals
from sksurvjm.joint.predict._risk_score import running_concordance


class Inference(Fitted):
    """Summaries and checks of a joint model."""

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Return every estimate, with its standard error from the observed information.

        Parameters
        ----------
        level : float, default=0.95

        Returns
        -------
        pandas.DataFrame
            ``coef``, ``se``, ``lower``, ``upper`` and ``p``, indexed by ``(part, term)``. The parts are
            ``"hazard"``, each marker, ``"variance"`` and ``"baseline"``; the first and last are numbered
            under competing causes. Intervals are on the log scale for a positive parameter, and on Fisher's
            for a correlation.
        """
        return summary_table(self._fitted(), level)

    def log_likelihood(self, X: Any, y: Any) -> pd.Series:
        """Return the log density of each subject's measurements and outcome, given survival to their entry.

        Parameters
        ----------
        X, y : cohort

        Returns
        -------
        pandas.Series
            By id.
        """
        subjects = self._observed(X, y)
        return pd.Series(
            self._model.log_likelihood(subjects, self.n_jobs), subjects.baseline.index, name="log_likelihood"
        )

    def residuals(self, X: Any, y: Any, kind: str = "martingale") -> pd.Series | pd.DataFrame:
        """Return what was observed less what the model expects, given all that is known of each subject.

        Parameters
        ----------
        X, y : cohort
        kind : {"martingale", "marker"}, default="martingale"

        Returns
        -------
        pandas.Series or pandas.DataFrame
            ``"martingale"``: by id, the event indicator less the posterior mean of the cumulative hazard
            since entry, with a column per cause if there are several. ``"marker"``: by
            ``(id, marker, time)``, the ``observed`` value, the mean ``fitted`` at the subject's posterior
            mean random effects and its ``residual``, and the same with the random effects at 0 as
            ``population_fitted`` and ``population_residual``.
        """
        if kind not in ("martingale", "marker"):
            raise ValueError(f"kind must be 'martingale' or 'marker'; got {kind!r}.")
        subjects = self._observed(X, y)
        if kind == "marker":
            return marker_residuals(self._model, subjects, self.n_jobs)
        causes = pd.RangeIndex(1, self._model.structure.n_causes + 1, name="cause")
        expected = self._model.posteriors(subjects, self.n_jobs).exposure
        values = (subjects.event[:, None] == np.asarray(causes)) - expected
        table = pd.DataFrame(values, subjects.baseline.index, causes)
        return table if len(causes) > 1 else table[1].rename("martingale")

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the concordance: how often a subject with an event was riskier than another then at risk.

        Each comparison uses only the measurements before the event. Risks are updated before every event
        time, or before 64 evenly spaced ones if there are more. Comparisons stay within strata, and under
        competing causes the event is cause 1.

        Parameters
        ----------
        X, y : cohort
        sample_weight : array of shape (n_subjects,) or Series by id, optional
            How many times each subject counts.

        Returns
        -------
        float
        """
        subjects = self._observed(X, y)
        weight = read_sample_weight(sample_weight, subjects.baseline.index)
        counted = np.flatnonzero(weight)
        return running_concordance(self._model, subjects.take(counted), weight[counted], self.n_jobs)
