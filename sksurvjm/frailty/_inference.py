"""The estimator's methods that describe and check a fit."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import chdtrc

from sksurvjm.base import LikelihoodRatioTest, read_sample_weight, read_times
from sksurvjm.exceptions import DataError, UndefinedWarning, check_choice
from sksurvjm.frailty import _diagnostics
from sksurvjm.frailty._breslow import BreslowLikelihood
from sksurvjm.frailty._continuous import Continuous
from sksurvjm.frailty._curves import SmoothCurve
from sksurvjm.frailty._discrete import Discrete
from sksurvjm.frailty._fit import Hazard, fit_hazard, likelihood_at
from sksurvjm.frailty._fitted import Fitted
from sksurvjm.frailty._sample import Sample
from sksurvjm.frailty._smooth import SmoothLikelihood
from sksurvjm.frailty._study import Study
from sksurvjm.inference import baseline_table, wald_table


class Inference(Fitted):
    """The tables, tests and residuals of `FrailtyPHRegressor`.

    A fitted model keeps no data, so the methods that need the likelihood take the training data again.
    """

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Return the estimates, with Wald intervals and p-values.

        Parameters
        ----------
        level : float, default=0.95

        Returns
        -------
        pandas.DataFrame
            Indexed by ``(part, term)``, with columns ``coef``, ``se``, ``lower``, ``upper`` and ``p``. The
            parts are ``"hazard"``, ``"frailty"`` and, if it is smooth, ``"baseline"`` (at covariates of 0);
            under competing causes each is followed by the cause. A variance at zero has no standard error.
        """
        model, tables = self._fitted(), []
        encoding = model.encoding
        for cause, hazard in enumerate(model.hazards, 1):
            suffix, p = f" {cause}" * (len(model.hazards) > 1), len(hazard.coef)
            se = np.sqrt(np.diag(hazard.covariance)[:p])
            terms, scale = encoding.design.terms, encoding.scale
            tables.append(wald_table("hazard" + suffix, terms, hazard.coef / scale, se / scale, level=level))
            law, parameters = model.stated_law(hazard)
            if size := law.n_parameters:
                own = hazard.covariance[p : p + size, p : p + size]
                covariance = own if hazard.law.n_parameters else np.full((size, size), np.nan)
                tables.append(law.summary("frailty" + suffix, parameters, covariance, level))
            tables += self._baseline_tables("baseline" + suffix, hazard, level)
        return pd.concat(tables)

    def _baseline_tables(self, part: str, hazard: Hazard, level: float) -> list[pd.DataFrame]:
        curve, encoding, tables = hazard.curve, self._model.encoding, []
        if not isinstance(curve, SmoothCurve):
            return []
        for number, (baseline, own) in enumerate(zip(curve.baselines, curve.parts, strict=True)):
            # The fit centred the covariates, which moved a constant into the baseline.
            jacobian = np.eye(len(hazard.x))[curve.n_before :][own]
            jacobian[:, : len(hazard.coef)] = -np.outer(baseline.constant, encoding.centre / encoding.scale)
            name = part if encoding.strata is None else f"{part} [{encoding.strata[number]}]"
            tables.append(
                baseline_table(
                    name, baseline, jacobian @ hazard.x, jacobian @ hazard.covariance @ jacobian.T, level
                )
            )
        return tables

    @property
    def frailties_(self) -> pd.DataFrame:
        """Each training cluster's posterior mean ``frailty``, with the ``lower`` and ``upper`` ends of 95%.

        The parameters are taken as known. Random coefficients have the columns ``(term, "coef")``,
        ``(term, "lower")`` and ``(term, "upper")``. Competing causes add the cause to the index.
        """
        model, tables = self._fitted(), {}
        if not len(model.clusters):
            raise AttributeError("frailties_ needs a model that was fitted with a frailty.")
        for cause, hazard in enumerate(model.hazards, 1):
            tables[cause] = model.posterior(hazard, hazard.cells, hazard.cell_hazard, 0.95).set_axis(
                model.clusters
            )
        return tables[1] if len(tables) == 1 else pd.concat(tables, names=["cause"])

    def baseline_cumulative_hazard(self, times: ArrayLike, *, cause: int = 1) -> pd.DataFrame:
        """Return the cumulative hazard at covariates of 0 and a frailty of 1.

        Parameters
        ----------
        times : array of shape (n_times,)
            On the baseline's clock. Past the follow-up of a step baseline the result is NaN, with a warning.
        cause : int, default=1

        Returns
        -------
        pandas.DataFrame
            Times by strata.
        """
        hazard, encoding, grid = self._fitted().hazard(cause), self._model.encoding, read_times(times, 1)[0]
        names = pd.Index(["baseline"]) if encoding.strata is None else encoding.strata
        time, stratum = np.broadcast_arrays(grid[:, None], np.arange(len(names)))
        values = hazard.curve.cumulative(stratum, time) * np.exp(
            -encoding.centre / encoding.scale @ hazard.coef
        )
        if not (covered := hazard.curve.covers(stratum, time)).all():
            warnings.warn(
                "A step baseline is NaN past the training follow-up.", UndefinedWarning, stacklevel=2
            )
        return pd.DataFrame(
            np.where(covered, values, np.nan), index=pd.Index(grid, name="time"), columns=names
        )

    def log_likelihood(self, X: Any, y: Any) -> pd.Series:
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
        model, study = self._fitted(), self._study(X, y, None)
        total = np.zeros(len(study.clusters))
        for cause, hazard in enumerate(model.hazards, 1):
            if not isinstance(hazard.curve, SmoothCurve):
                raise ValueError(
                    "A step baseline gives a new event time no density, so log_likelihood needs a smooth "
                    'one, such as baseline="spline". The partial likelihood is in log_likelihood_.'
                )
            total += SmoothLikelihood(study.sample(cause), hazard.law, hazard.curve).by_cluster(hazard.x)
        return pd.Series(total, index=study.clusters, name="log_likelihood")

    def test_frailty(self, *, cause: int = 1) -> LikelihoodRatioTest:
        """Test for no frailty by the likelihood ratio, allowing for a null hypothesis on the boundary.

        With ``df`` frailty parameters, the statistic is referred to an equal mixture of chi-squared on
        ``df - 1`` and ``df``. That is the limit for one parameter, and conservative for more.

        Parameters
        ----------
        cause : int, default=1

        Returns
        -------
        LikelihoodRatioTest
            With ``statistic``, ``df`` and ``p``.
        """
        hazard, law = self._fitted().hazard(cause), self._model.settings.law
        if not len(self._model.clusters):
            raise ValueError("test_frailty needs a model that was fitted with a frailty.")
        if isinstance(law, Discrete):
            raise ValueError(
                "The likelihood ratio of a discrete frailty is not chi-squared; compare aic_ instead."
            )
        statistic, df = 2 * hazard.gain, law.n_parameters
        p = (chdtrc(df, statistic) + (chdtrc(df - 1, statistic) if df > 1 else statistic == 0)) / 2
        return LikelihoodRatioTest(statistic, df, float(p))

    def profile_interval(
        self, X: Any, y: Any, sample_weight: Any = None, *, level: float = 0.95, cause: int = 1
    ) -> tuple[float, float]:
        """Return the profile-likelihood interval of the frailty variance.

        For the positive stable frailty, whose variance is infinite, it is the interval of Kendall's tau.

        Parameters
        ----------
        X, y, sample_weight
            The training data.
        level : float, default=0.95
        cause : int, default=1

        Returns
        -------
        lower, upper : float
        """
        hazard, settings = self._fitted().hazard(cause), replace(self._model.settings, verbose=False)
        if not isinstance(law := settings.law, Continuous):
            raise ValueError(
                "A profile interval needs a frailty with one parameter; see summary() for the others."
            )
        ends = _diagnostics.profile_interval(
            hazard, self._study(X, y, sample_weight).sample(cause), settings, level
        )
        lower, upper = (law.describe(np.array([sigma]))[law.reported] for sigma in ends)
        return lower, upper

    def residuals(
        self, X: Any, y: Any, sample_weight: Any = None, *, kind: str = "martingale", cause: int = 1
    ) -> pd.Series | pd.DataFrame:
        """Return residuals, given each cluster's posterior mean frailty.

        Parameters
        ----------
        X, y, sample_weight
            Usually the training data; a step baseline is estimated anew from them.
        kind : {"martingale", "schoenfeld"}, default="martingale"
        cause : int, default=1

        Returns
        -------
        pandas.Series or pandas.DataFrame
            Martingale: each subject's events less those expected. Schoenfeld: each event's covariates less
            their hazard-weighted mean over its risk set, indexed by ``(id, time)`` in order of time.
        """
        check_choice("kind", kind, ("martingale", "schoenfeld"))
        model, study = self._fitted(), self._study(X, y, sample_weight)
        hazard, sample = model.hazard(cause), self._sample_with_events(study, cause)
        state = likelihood_at(hazard, sample, model.settings).state
        if kind == "martingale":
            return pd.Series(_diagnostics.martingale_residuals(state, len(study.ids)), study.ids, name=kind)
        values = _diagnostics.schoenfeld_residuals(state, model.settings.efron) * model.encoding.scale
        subject, time = sample.subject[sample.failed], sample.stop[sample.failed]
        index = pd.MultiIndex.from_arrays([study.ids.to_flat_index()[subject], time], names=["id", "time"])
        return pd.DataFrame(values, index, model.encoding.design.terms).iloc[np.lexsort((subject, time))]

    def test_proportional_hazards(
        self, X: Any, y: Any, sample_weight: Any = None, *, transform: str = "km", cause: int = 1
    ) -> pd.DataFrame:
        """Test whether each coefficient changes with time, given the frailty.

        This is the score test for adding ``covariate * g(time)`` to the model with a step baseline. It uses a
        sandwich variance where the fit did.

        Parameters
        ----------
        X, y, sample_weight
            The training data.
        transform : {"km", "rank", "identity", "log"}, default="km"
            ``g``: the Kaplan-Meier probability of an earlier event, the rank among events, time or its log.
        cause : int, default=1

        Returns
        -------
        pandas.DataFrame
            A row per term and a last, ``"GLOBAL"``, for all at once; columns ``statistic``, ``df`` and ``p``.
        """
        check_choice("transform", transform, _diagnostics.TRANSFORMS)
        model, study = self._fitted(), self._study(X, y, sample_weight)
        hazard, sample = model.hazard(cause), self._sample_with_events(study, cause)
        if not len(hazard.coef):
            raise ValueError("The model has no covariates whose effects could change with time.")
        settings = replace(model.settings, baseline="breslow", law=hazard.law, verbose=False)
        if isinstance(hazard.curve, SmoothCurve):
            hazard = fit_hazard(sample, settings)[0]
        likelihood = likelihood_at(hazard, sample, settings)
        assert isinstance(likelihood, BreslowLikelihood)
        table = _diagnostics.proportional_hazards_test(likelihood, hazard.x, settings, transform)
        return table.set_axis(pd.Index([*model.encoding.design.terms, "GLOBAL"], name="term"))

    def _study(self, X: Any, y: Any, sample_weight: Any) -> Study:
        rows, model = self._rows(X), self._fitted()
        outcome = rows.outcome(y)
        if outcome.n_causes > len(model.hazards):
            raise DataError(
                f"y has events of cause {outcome.n_causes}, but the model has {len(model.hazards)}."
            )
        weight = read_sample_weight(sample_weight, outcome.ids)
        return Study.read(rows, outcome, weight, model.encoding, frailty=model.settings.law.n_parameters > 0)

    @staticmethod
    def _sample_with_events(study: Study, cause: int) -> Sample:
        if not (study.spells.event == cause).any():
            raise DataError(f"y has no events of cause {cause}; pass the data that the model was fitted on.")
        return study.sample(cause)
