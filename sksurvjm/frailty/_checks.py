"""The estimator's methods that evaluate its likelihood on data."""

from dataclasses import replace

import numpy as np
import pandas as pd

from sksurvjm.cohort import Cohort, OutcomeTable, PerSubject
from sksurvjm.frailty._cox_checks import CoxChecks, at_fit, block_of, blocks_of
from sksurvjm.frailty._summary import FrailtySummary
from sksurvjm.frailty.laws import Continuous, Law, Powered
from sksurvjm.frailty.likelihood import (
    SmoothLikelihood,
    profile_interval,
)


class FrailtyChecks(CoxChecks, FrailtySummary):
    """The likelihood of new data, and the profile interval, of `FrailtyPHRegressor`.

    A fitted model keeps no data, so these take the training data again.
    """

    def log_likelihood(self, X: Cohort, y: OutcomeTable) -> pd.Series:
        """Return the log-likelihood of each subject or cluster, with the frailty integrated out.

        It is conditional on survival to entry, as `pre_entry` says, and needs a smooth baseline.

        Parameters
        ----------
        X, y : cohort

        Returns
        -------
        pandas.Series
            By cluster, or by subject if there is no cluster column.
        """
        record, study = self._record(), self._study(X, y, None)
        if record.settings.baseline == "breslow":
            raise ValueError(
                "A step baseline gives a new event time no density, so log_likelihood needs a smooth "
                'one, such as baseline="spline". The partial likelihood is in log_likelihood_.'
            )
        total = np.zeros(study.n_clusters)
        for block in blocks_of(record, study):
            likelihood, x = at_fit(record, block)
            assert isinstance(likelihood, SmoothLikelihood)
            total += likelihood.by_cluster(x)
        return pd.Series(
            total, study.ids if study.clusters is None else study.clusters.index, name="log_likelihood"
        )

    def profile_interval(
        self,
        X: Cohort,
        y: OutcomeTable,
        sample_weight: PerSubject | None = None,
        *,
        level: float = 0.95,
        cause: int | str = 1,
    ) -> tuple[float, float]:
        """Return the profile-likelihood interval of the frailty variance.

        For the positive stable frailty, whose variance is infinite, it is the interval of Kendall's tau.

        Parameters
        ----------
        X, y, sample_weight
            The training data.
        level : float, default=0.95
        cause : int or str, default=1

        Returns
        -------
        lower, upper : float
        """
        record = self._record()
        hazard = record.hazards[0] if record.shared else record.hazard(cause)
        if not isinstance(law := hazard.frailty.asked, Continuous | Powered):
            raise ValueError(
                "A profile interval needs a frailty with one variance; see summary() for the others."
            )
        self._require_likelihood("profile_interval")
        block = block_of(record, self._study(X, y, sample_weight), hazard)
        likelihood, x = at_fit(record, block)
        frailties = [record.hazards[k].frailty for k in block.places]
        place = block.sample.X.shape[1]
        if not record.shared:
            place += sum(len(frailty.parameters) for frailty in frailties[: block.places.index(hazard.place)])
        if hazard.frailty.law.is_none:
            x = np.insert(x, place, law.absent())
        free, plain = (
            block.joined([own if frailty is hazard.frailty else frailty.law for frailty in frailties])
            for own in (law, Law())
        )
        settings = replace(record.settings, verbose=False)
        ends = profile_interval(likelihood.with_data(block.sample, free), plain, x, place, settings, level)
        reported = law.reported if isinstance(law, Continuous) else "variance"
        lower, upper = (law.describe(np.full(law.n_parameters, sigma))[reported] for sigma in ends)
        return lower, upper
