"""The estimator's methods that check a fit against data."""

from dataclasses import replace

import numpy as np
import pandas as pd

from sksurvjm.cohort import Cohort, OutcomeTable, PerSubject
from sksurvjm.exceptions import DataError, check_choice
from sksurvjm.frailty._blocks import StackedHazards
from sksurvjm.frailty._record import FrailtyRecord, Hazard
from sksurvjm.frailty._study import EncodedCohort
from sksurvjm.frailty._summary import FrailtySummary
from sksurvjm.frailty.laws import Continuous, Law, Powered
from sksurvjm.frailty.likelihood import (
    TRANSFORMS,
    Likelihood,
    SmoothLikelihood,
    StepLikelihood,
    estimate,
    evaluated,
    martingale_residuals,
    profile_interval,
    proportional_hazards_test,
    schoenfeld_residuals,
)
from sksurvjm.hazard import SmoothCurve
from sksurvjm.numerics import Array


class FrailtyChecks(FrailtySummary):
    """The likelihood, residuals and tests of `FrailtyPHRegressor`.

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
        for block in _blocks(record, study):
            likelihood, x = _at_fit(record, block)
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
        block = _block_of(record, self._study(X, y, sample_weight), hazard)
        likelihood, x = _at_fit(record, block)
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

    def residuals(
        self,
        X: Cohort,
        y: OutcomeTable,
        sample_weight: PerSubject | None = None,
        *,
        kind: str = "martingale",
        cause: int | str = 1,
    ) -> pd.Series | pd.DataFrame:
        """Return residuals, given each cluster's posterior mean frailty.

        Parameters
        ----------
        X, y, sample_weight
            Usually the training data; a step baseline is estimated anew from them.
        kind : {"martingale", "schoenfeld"}, default="martingale"
        cause : int or str, default=1

        Returns
        -------
        pandas.Series or pandas.DataFrame
            Martingale: each subject's events less those expected. Schoenfeld: each event's covariates less
            their hazard-weighted mean over its risk set, indexed by ``(id, time)`` in order of time.
        """
        check_choice("kind", kind, ("martingale", "schoenfeld"))
        record, study = self._record(), self._study(X, y, sample_weight, exact=kind == "schoenfeld")
        hazard = record.hazard(cause)
        block = _block_of(record, study, hazard)
        (likelihood, x), sample, own = _at_fit(record, block), block.sample, block.own(hazard.place)
        evaluated(likelihood, x)
        if kind == "martingale":
            return pd.Series(
                martingale_residuals(likelihood.state, own, len(study.ids)), study.ids, name=kind
            )
        _require_times(study, "Schoenfeld residuals")
        values = schoenfeld_residuals(likelihood.state, x[: sample.X.shape[1]], record.settings.efron)
        values = values[own[sample.failed]][:, block.columns(hazard.place)] * hazard.covariates.scale
        subject, time = sample.subject[sample.event & own], sample.stop[sample.event & own]
        index = pd.MultiIndex.from_arrays([study.ids.to_flat_index()[subject], time], names=["id", "time"])
        return pd.DataFrame(values, index, hazard.covariates.design.terms).iloc[np.lexsort((subject, time))]

    def test_proportional_hazards(
        self,
        X: Cohort,
        y: OutcomeTable,
        sample_weight: PerSubject | None = None,
        *,
        transform: str = "km",
        cause: int | str = 1,
    ) -> pd.DataFrame:
        """Test whether each coefficient changes with time, given the frailty.

        This is the score test for adding ``covariate * g(time)`` to the model with a step baseline. It uses a
        sandwich variance where the fit did. Terms in ``time``, and those that the lasso set to zero, are not
        tested.

        Parameters
        ----------
        X, y, sample_weight
            The training data.
        transform : {"km", "rank", "identity", "log"}, default="km"
            ``g``: the Kaplan-Meier probability of an earlier event, the rank among events, time or its log.
        cause : int or str, default=1

        Returns
        -------
        pandas.DataFrame
            A row per term and a last, ``"GLOBAL"``, for all at once; columns ``statistic``, ``df`` and ``p``.
        """
        check_choice("transform", transform, TRANSFORMS)
        record, study = self._record(), self._study(X, y, sample_weight, exact=True)
        hazard, settings = record.hazard(cause), replace(record.settings, verbose=False)
        _require_times(study, "The test of proportional hazards")
        block = _block_of(record, study, hazard)
        if isinstance(hazard.curve, SmoothCurve):
            fit = estimate(replace(block, curves=[]).likelihood(settings), hazard.frailty.law, settings)
            likelihood, x, kept = fit.likelihood, fit.maximum.x, fit.columns
        else:
            likelihood, x = _at_fit(record, block)
            kept = np.flatnonzero(np.concatenate([record.hazards[k].coef_places for k in block.places]) >= 0)
            x = np.append(x[kept], x[block.sample.X.shape[1] :])
            likelihood = likelihood.with_data(block.sample.with_columns(kept), likelihood.law)
        assert isinstance(likelihood, StepLikelihood)
        constant = block.columns(hazard.place)[hazard.covariates.design.time_function == 0]
        if not len(tested := np.flatnonzero(np.isin(kept, constant))):
            raise ValueError("The model has no covariates whose effects could change with time.")
        robust, own = study.needs_sandwich(block.law), block.own(hazard.place)
        table = proportional_hazards_test(likelihood, x, tested, own, settings, transform, robust)
        return table.set_axis(
            pd.Index([*(likelihood.sample.terms[j] for j in tested), "GLOBAL"], name="term")
        )


def _blocks(record: FrailtyRecord, study: EncodedCohort) -> list[StackedHazards]:
    laws = [hazard.frailty.asked for hazard in record.hazards]
    curves = [hazard.curve for hazard in record.hazards if isinstance(hazard.curve, SmoothCurve)]
    if study.spells.uncertain.any() and not curves:
        raise DataError(
            "Some events are known only to an interval, which a step baseline gives no likelihood."
        )
    return StackedHazards.all_of(study, laws, record.settings.alpha > 0, curves)


def _block_of(record: FrailtyRecord, study: EncodedCohort, hazard: Hazard) -> StackedHazards:
    """Return the block that holds a hazard, in data that have its events."""
    block = next(block for block in _blocks(record, study) if hazard.place in block.places)
    for place, part in zip(block.places, block.parts, strict=True):
        if not len(part.failed):
            name = record.encoding.transitions.labels[place] or 1
            raise DataError(f"y has no events of cause {name}; pass the data that the model was fitted on.")
    return block


def _at_fit(record: FrailtyRecord, block: StackedHazards) -> tuple[Likelihood, Array]:
    """Return a block's likelihood under a model's law, and the model's parameters in its order."""
    hazards = [record.hazards[place] for place in block.places]
    frailties = [hazard.frailty for hazard in hazards[: 1 if record.shared else None]]
    x = [
        *(hazard.coef for hazard in hazards),
        *(own.parameters for own in frailties),
        *(c.coef for c in block.curves),
    ]
    law = block.joined([frailty.law for frailty in frailties])
    return block.likelihood(record.settings).with_data(block.sample, law), np.concatenate(x)


def _require_times(study: EncodedCohort, what: str) -> None:
    if study.spells.uncertain.any():
        raise DataError(
            f"{what} cannot be had for events that are known only to an interval. Add a term such as "
            "x:log(time) to the formula, and read its test in summary()."
        )
