"""The estimator's methods that describe a fit."""

import warnings
from collections.abc import Collection, Hashable
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import chdtrc
from sklearn.base import BaseEstimator, clone

from sksurvjm.base import LikelihoodRatioTest, read_times
from sksurvjm.exceptions import UndefinedWarning
from sksurvjm.formula import formulas_by_part, restricted
from sksurvjm.frailty._reader import Reader
from sksurvjm.frailty._record import FrailtyRecord, Hazard
from sksurvjm.frailty._shared_terms import is_shared
from sksurvjm.frailty.laws import Centres, Discrete
from sksurvjm.hazard import SmoothCurve, StepCurve
from sksurvjm.inference import (
    Covariance,
    Estimates,
    Regression,
    RegressionMixin,
    baseline_estimates,
    wald_summary,
)


class FrailtySummary(Reader, RegressionMixin):
    """The tables of `FrailtyPHRegressor`, which need only its record."""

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
            under competing causes each is followed by the cause. In an event history the coefficients' parts
            are the transitions, and ``"shared"``. A variance at zero, or a coefficient that the lasso set to
            zero, has no standard error. If event times were read as rounded, ``("time", "resolution")`` has
            their step.
        """
        record, tables, common = self._record(), [], dict[str, Estimates]()
        transitions = record.encoding.transitions
        names = (transitions.parts(kind) for kind in ("hazard", "frailty", "baseline"))
        for hazard, part, frailty_part, baseline_part in zip(record.hazards, *names, strict=True):
            errors, covariates = record.covariance_of(hazard.coef_places), hazard.covariates
            coef, se = (
                np.array([hazard.coef, np.where(hazard.coef_places < 0, np.nan, errors.se)])
                / covariates.scale
            )
            terms, shared = (
                np.array(covariates.design.terms, dtype=object),
                is_shared(covariates.design, record.encoding.columns.shared),
            )
            tables.append(
                Estimates(part, list(terms[~shared]), coef[~shared], se[~shared], df=errors.df[~shared])
            )
            for k in np.flatnonzero(shared):
                common.setdefault(terms[k], Estimates("shared", [terms[k]], coef[k], se[k], df=errors.df[k]))
            frailty = hazard.frailty
            if (size := frailty.asked.n_parameters) and (not record.shared or hazard is record.hazards[-1]):
                errors = (
                    Covariance.unknown(size) if frailty.law.is_none else record.covariance_of(frailty.places)
                )
                part = "frailty" if record.shared else frailty_part
                table, columns = frailty.asked.summary(part, frailty.stated, errors), record.encoding.columns
                if columns.groupings and list(table.terms) == ["variance"]:
                    table = table._replace(terms=[f"variance: {columns.cluster}"])
                tables.append(table)
            tables += _baseline_tables(record, hazard, baseline_part)
        if (grid := record.encoding.resolution) is not None and not grid.tied:
            tables.append(Estimates("time", ["resolution"], grid.step, np.nan))
        return wald_summary([*common.values(), *tables], level)

    def _regression(self) -> Regression:
        record = self._record()
        encoding, hazards, settings = record.encoding, record.hazards, record.settings
        parts, scale = encoding.transitions.parts(), np.concatenate([h.covariates.scale for h in hazards])
        errors = record.covariance_of(np.concatenate([hazard.coef_places for hazard in hazards]))
        likelihood: dict[str, object] = {}
        if record.statistics is not None:
            partial = settings.baseline == "breslow"
            likelihood = {
                "events": dict(zip(parts, record.statistics.events, strict=True)),
                "time at risk": record.statistics.time_at_risk,
                "kind of likelihood": f"partial, {'efron' if settings.efron else 'breslow'}"
                if partial
                else "full",
                "strata": [*encoding.columns.strata, *["gap time"] * encoding.columns.gap_time] * partial,
                "time resolution": encoding.resolution and encoding.resolution.reported,
            }
        return Regression(
            hazards={part: hazard.covariates.design for part, hazard in zip(parts, hazards, strict=True)},
            coef=np.concatenate([hazard.coef for hazard in hazards]) / scale,
            covariance=replace(errors, matrix=errors.matrix / scale / scale[:, None]),
            likelihood=likelihood,
        )

    def _unadjusted(self, variables: Collection[Hashable]) -> BaseEstimator:
        record, model = self._record(), clone(self)
        parts, remaining = record.encoding.transitions.parts(), set(variables)
        written = zip(parts, formulas_by_part(model.formula, parts), strict=True)
        formulas = {part: restricted(formula, variables, record.features) for part, formula in written}
        for design in (hazard.covariates.design for hazard in record.hazards):
            pairs = zip(design.terms, design.term_variables, strict=True)
            remaining.update(term for term, names in pairs if names <= set(variables))
        shared = [name for name in record.encoding.columns.shared if name in remaining]
        return model.set_params(formula=formulas, alpha=0.0, shared=shared or None)

    @property
    def frailties_(self) -> pd.DataFrame:
        """Each training cluster's posterior mean ``frailty``, with the ``lower`` and ``upper`` ends of 95%.

        The parameters are taken as known. Random coefficients have the columns ``(term, "coef")``,
        ``(term, "lower")`` and ``(term, "upper")``. Hazards with frailties of their own add the cause, or the
        transition, to the index. With several cluster columns the index is ``(cluster, level)``. A model
        keeps these only if it was given a `cluster`.
        """
        record, tables = self._record(), {}
        transitions = record.encoding.transitions
        for place, frailty in enumerate(record.frailties):
            if frailty.cells is None or frailty.cell_hazard is None:
                raise AttributeError(
                    "frailties_ needs a model that was fitted with a frailty and a cluster, since no other "
                    'keeps ids. Give cluster="id", or use predict_frailty(as_of(X, y["time"])). A saved '
                    "model keeps them only with include_data=True."
                )
            if isinstance(frailty.asked, Centres):
                sizes = [levels.size for levels in record.centres]
                table = frailty.asked.effects(frailty.cells, frailty.cell_hazard, frailty.stated, sizes)
                labels = [(levels.columns[-1], label) for levels in record.centres for label in levels.labels]
                table.index = pd.MultiIndex.from_tuples(labels, names=["cluster", "level"])
            else:
                assert record.clusters is not None
                table = frailty.posterior(frailty.cells, frailty.cell_hazard, 0.95).set_axis(
                    record.clusters.index
                )
            tables[transitions.labels[place] if transitions.has_history else place + 1] = table
        return table if len(tables) == 1 else pd.concat(tables, names=["cause"])

    def baseline_cumulative_hazard(self, times: ArrayLike, *, cause: int | str = 1) -> pd.DataFrame:
        """Return the cumulative hazard at covariates of 0 and a frailty of 1.

        Parameters
        ----------
        times : array of shape (n_times,)
            On the baseline's clock. Past the follow-up of a step baseline the result is NaN, with a warning.
        cause : int or str, default=1
            A cause, a named event or a part of the summary.

        Returns
        -------
        pandas.DataFrame
            Times by strata.
        """
        record = self._record()
        hazard, strata, grid = record.hazard(cause), record.encoding.strata, read_times(times, 1)[0]
        covariates, curve = hazard.covariates, hazard.curve
        time, stratum = np.broadcast_arrays(grid[:, None], np.arange(strata.size))
        # The fit centred the covariates, which moved their effect at the centre into the baseline.
        effects = covariates.centre / covariates.scale * hazard.coef
        if isinstance(curve, StepCurve):
            moved = np.exp(-covariates.timing(curve.time) @ effects - covariates.level)
            values = replace(curve, jump=curve.jump / curve.factor * moved).cumulative(stratum, time)
        else:
            values = curve.cumulative(stratum, time) * np.exp(-effects.sum() - covariates.level)
        if not (covered := curve.covers(stratum, time)).all():
            warnings.warn(
                "A step baseline is NaN past the training follow-up.", UndefinedWarning, stacklevel=2
            )
        names = strata.index if strata.columns else pd.Index(["baseline"])
        return pd.DataFrame(
            np.where(covered, values, np.nan), index=pd.Index(grid, name="time"), columns=names
        )

    def test_frailty(self, *, cause: int | str = 1) -> LikelihoodRatioTest:
        """Test for no frailty by the likelihood ratio, allowing for a null hypothesis on the boundary.

        With ``df`` frailty parameters, the statistic is referred to an equal mixture of chi-squared on
        ``df - 1`` and ``df``. That is the limit for one parameter, and conservative for more.

        Parameters
        ----------
        cause : int or str, default=1

        Returns
        -------
        LikelihoodRatioTest
            With ``statistic``, ``df`` and ``p``.
        """
        record = self._record()
        frailty = record.frailties[0] if record.shared else record.hazard(cause).frailty
        if record.statistics is None or frailty.asked.is_none:
            raise ValueError("test_frailty needs a model that was fitted with a frailty.")
        self._require_likelihood("test_frailty")
        if isinstance(frailty.asked, Discrete):
            raise ValueError(
                "The likelihood ratio of a discrete frailty is not chi-squared; compare aic_ instead."
            )
        if np.isnan(frailty.gain):
            raise ValueError(
                "With events in intervals the causes are fitted together. Test all their frailties with "
                "likelihood_ratio_test against frailty=None, or one with profile_interval."
            )
        statistic, df = 2 * frailty.gain, frailty.asked.n_parameters
        p = (chdtrc(df, statistic) + (chdtrc(df - 1, statistic) if df > 1 else statistic == 0)) / 2
        return LikelihoodRatioTest(statistic, df, float(p))

    def _require_likelihood(self, what: str) -> None:
        if (kind := self._record().covariance.kind) != "information":
            reason = {"sandwich": "has sampling weights", "penalised": "is penalised"}.get(
                kind, "was not estimated"
            )
            raise ValueError(
                f"{what} is a likelihood ratio, which does not hold for a fit that {reason}. summary() has "
                "the Wald interval of the variance."
            )


def _baseline_tables(record: FrailtyRecord, hazard: Hazard, part: str) -> list[Estimates]:
    curve, covariates, tables = hazard.curve, hazard.covariates, []
    if not isinstance(curve, SmoothCurve):
        return []
    for number, (baseline, own) in enumerate(zip(curve.baselines, curve.parts, strict=True)):
        # The fit centred the covariates, which moved a constant into the baseline.
        constant = baseline.constant
        jacobian = np.hstack(
            [-np.outer(constant, covariates.centre / covariates.scale), np.eye(len(constant))]
        )
        errors = record.covariance_of(np.append(hazard.coef_places, hazard.curve_places[own])).of(jacobian)
        coef = jacobian @ np.append(hazard.coef, curve.coef[own]) - covariates.level * constant
        name = part + record.encoding.strata.suffix(number)
        tables.append(baseline_estimates(name, baseline, coef, errors.matrix, errors.df.min()))
    return tables
