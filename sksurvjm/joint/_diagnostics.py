"""The joint model's methods for judging its fit to subjects with known outcomes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from sksurvjm.base import read_sample_weight
from sksurvjm.cohort import Cohort, OutcomeTable, PerSubject
from sksurvjm.joint._assumptions import assumption_table
from sksurvjm.joint._model import HasModel
from sksurvjm.joint.predict._residuals import marker_residuals
from sksurvjm.joint.predict._risk_score import running_concordance


class Diagnostics(HasModel):
    """Checks of a joint model."""

    def log_likelihood(self, X: Cohort, y: OutcomeTable) -> pd.Series:
        """Return the log density of each subject's measurements and events, given survival to their entry.

        Parameters
        ----------
        X, y : cohort

        Returns
        -------
        pandas.Series
            By id.
        """
        subjects = self._fitted().observed(X, y)
        return pd.Series(
            self._model.log_likelihood(subjects, self.n_jobs), subjects.ids, name="log_likelihood"
        )

    def residuals(self, X: Cohort, y: OutcomeTable, kind: str = "martingale") -> pd.Series | pd.DataFrame:
        """Return what was observed less what the model expects, given all that is known of each subject.

        Parameters
        ----------
        X, y : cohort
        kind : {"martingale", "marker"}, default="martingale"

        Returns
        -------
        pandas.Series or pandas.DataFrame
            ``"martingale"``: by id, the number of events less the posterior mean of the cumulative hazard
            since entry, with a column per cause or transition if there are several. ``"marker"``: by
            ``(id, marker, time)``, the ``observed`` value, the mean ``fitted`` at the subject's posterior
            mean random effects and its ``residual``, and the same with the random effects at 0 as
            ``population_fitted`` and ``population_residual``. These are on the scale of any transform. Under
            the model, ``standardised`` is standard normal for a Gaussian marker. For another it is the normal
            score of the value at the fitted trajectory, which is narrower; it is NaN beyond a detection
            limit.
        """
        if kind not in ("martingale", "marker"):
            raise ValueError(f"kind must be 'martingale' or 'marker'; got {kind!r}.")
        subjects = self._fitted().observed(X, y)
        if kind == "marker":
            return marker_residuals(self._model, subjects, self.n_jobs)
        subjects.require_states("A martingale residual")
        structure, past = self._model.structure, subjects.past
        ended = structure.ended(past) & ~past.pre_entry
        observed = np.column_stack([np.bincount(past.subject, own, len(subjects)) for own in ended])
        values = observed - self._model.posteriors(subjects, self.n_jobs).exposure
        if structure.transitions.has_history:
            return pd.DataFrame(values, subjects.ids, pd.Index(structure.transitions.parts(), name="part"))
        table = pd.DataFrame(values, subjects.ids, pd.RangeIndex(1, structure.n_causes + 1, name="cause"))
        return table if structure.n_causes > 1 else table[1].rename("martingale")

    def check_assumptions(
        self,
        X: Cohort,
        y: OutcomeTable,
        sample_weight: PerSubject | None = None,
        *,
        markers: Sequence[str] | None = None,
    ) -> pd.DataFrame:
        """Test four assumptions about each marker, and name the setting that drops each.

        - ``"straight"``: the true value keeps to the subject's own curve, and does not wander about it.
        - ``"steady"``: every subject's measurements have the same noise.
        - ``"linear"``: the log hazard is linear in the true value.
        - ``"visits"``: the rate of visits does not depend on the true value.

        The first two are likelihood ratio tests on the residuals within subjects, and each allows for the
        other to fail. The last two are Wald tests in a larger model, which takes several times as long as the
        fit.

        Parameters
        ----------
        X, y : cohort
            Usually the training data.
        sample_weight : array of shape (n_subjects,) or Series by id, optional
            For the larger models, as in `fit`.
        markers : list of str, optional
            The markers to check; by default all.

        Returns
        -------
        pandas.DataFrame
            Indexed by ``(marker, assumption)``, with ``p`` and the ``setting`` to try if that is small. ``p``
            is NaN where the model does not make the assumption, or where these data cannot test it.

        Examples
        --------
        >>> import sksurvjm as sj
        >>> X, y = sj.make_cohort(
        ...     sj.datasets.load_pbc(), id="id", visit_time="year", event_time="years", event="death",
        ...     baseline=["age"], varying=["log_bili"],
        ... )
        >>> checks = sj.JointModelPredictor(["log_bili"]).fit(X, y).check_assumptions(X, y)
        >>> checks.loc[checks["p"] < 0.001, "setting"].tolist()
        ["Marker('log_bili', process='brownian')", "Marker('log_bili', noise='subject')"]
        """
        return assumption_table(self, self._fitted(), X, y, sample_weight, markers)

    def score(self, X: Cohort, y: OutcomeTable, sample_weight: PerSubject | None = None) -> float:
        """Return the concordance: how often a subject with an event was riskier than another then at risk.

        Each comparison uses only the measurements before the event. Risks are updated before every event
        time, or before 64 evenly spaced ones if there are more. Comparisons stay within strata and states,
        and the event is cause 1 of the final event. Nobody is compared with while their event may have
        happened.

        Parameters
        ----------
        X, y : cohort
        sample_weight : array of shape (n_subjects,) or Series by id, optional
            How many times each subject counts.

        Returns
        -------
        float
        """
        subjects = self._fitted().observed(X, y)
        weight = read_sample_weight(sample_weight, subjects.ids)
        counted = np.flatnonzero(weight)
        return running_concordance(self._model, subjects.take(counted), weight[counted], self.n_jobs)
