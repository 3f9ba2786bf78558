"""Residuals and the test of proportional hazards, for Cox, frailty and Fine-Gray models."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import xlogy

from sksurvjm.cohort import Cohort, OutcomeTable, PerSubject
from sksurvjm.exceptions import DataError, check_choice, first_few
from sksurvjm.frailty._blocks import StackedHazards
from sksurvjm.frailty._reader import Reader
from sksurvjm.frailty._record import FrailtyRecord, Hazard
from sksurvjm.frailty._study import EncodedCohort
from sksurvjm.frailty._unseen import stack_hazards
from sksurvjm.frailty.laws import sum_by
from sksurvjm.frailty.likelihood import (
    TRANSFORMS,
    Likelihood,
    StepLikelihood,
    estimate,
    evaluated,
    expected_events,
    inverse_information,
    proportional_hazards_test,
    schoenfeld_residuals,
)
from sksurvjm.hazard import SmoothCurve
from sksurvjm.numerics import Array, Index

_BY_SUBJECT, _BY_EVENT = ("martingale", "deviance", "cox_snell"), ("schoenfeld", "scaled_schoenfeld")


class CoxChecks(Reader):
    """The checks of a proportional-hazards fit. A model keeps no data, so they take its training data."""

    def residuals(
        self,
        X: Cohort,
        y: OutcomeTable,
        sample_weight: PerSubject | None = None,
        *,
        kind: str = "martingale",
        cause: int | str | None = None,
    ) -> pd.Series | pd.DataFrame:
        """Return residuals of one hazard, given each cluster's posterior mean frailty.

        Parameters
        ----------
        X, y, sample_weight
            Usually the training data; a step baseline is estimated anew from them.
        kind : str, default="martingale"
            - ``"cox_snell"``: the number of events that each subject was expected to have.
            - ``"martingale"``: their events less that number, which shows the shape of a covariate's effect.
            - ``"deviance"``: the same made roughly symmetric, which shows subjects who fit badly.
            - ``"dfbeta"``: how much each coefficient would fall, roughly, without the subject. Where a
              cluster shares a frailty, it is without the cluster.
            - ``"schoenfeld"``: each event's covariates less their hazard-weighted mean over its risk set.
            - ``"scaled_schoenfeld"``: those rescaled so that their mean at a time estimates the coefficient
              then. :class:`~sksurvjm.SchoenfeldDisplay` draws them.
        cause : int or str, optional
            A cause, a named event or a part of the summary; by default the first cause.

        Returns
        -------
        pandas.Series or pandas.DataFrame
            By subject, except that Schoenfeld residuals are indexed by ``(id, time)`` in order of time. They
            and dfbeta have a column for each term.

        References
        ----------
        Therneau and Grambsch (2000). Modeling Survival Data: Extending the Cox Model, chapters 4 to 7.
        """
        check_choice("kind", kind, (*_BY_SUBJECT, "dfbeta", *_BY_EVENT))
        record, study = self._record(), self._study(X, y, sample_weight, exact=kind in _BY_EVENT)
        hazard = self._checked_hazard(cause)
        if kind != "dfbeta":
            _require_states(study, f"A residual of the kind {kind!r}")
        if kind == "dfbeta" and not record.has_frailty:
            study = replace(study, clusters=None, cluster=study.spells.subject)
        block = block_of(record, study, hazard)
        if kind in _BY_SUBJECT:
            return pd.Series(_subject_residuals(record, block, hazard, kind), study.ids, name=kind)
        if kind == "dfbeta":
            likelihood, x, columns = _without_zeros(record, block)
            influence = inverse_information(likelihood, x, record.settings)
            values = _of_hazard(likelihood.cluster_scores() @ influence, columns, block, hazard)
            index = study.ids if study.clusters is None else study.clusters.index
            return pd.DataFrame(values, index, hazard.covariates.design.terms)
        _require_times(study, "Schoenfeld residuals")
        values = _event_residuals(record, block, hazard, scaled=kind == "scaled_schoenfeld")
        ends = block.sample.event & block.own(hazard.place)
        subject, time = block.sample.subject[ends], block.sample.stop[ends]
        index = pd.MultiIndex.from_arrays([study.ids.to_flat_index()[subject], time], names=["id", "time"])
        return pd.DataFrame(values, index, hazard.covariates.design.terms).iloc[np.lexsort((subject, time))]

    def test_proportional_hazards(
        self,
        X: Cohort,
        y: OutcomeTable,
        sample_weight: PerSubject | None = None,
        *,
        transform: str = "km",
        cause: int | str | None = None,
    ) -> pd.DataFrame:
        """Test whether each variable's effect changes with time, given the frailty.

        This is the score test for adding each of the variable's columns times ``g(time)`` to the model with a
        step baseline. A category or a spline thus has one test, whatever its coding. The variance is a
        sandwich where the fit's was. Terms in ``time``, and those that the lasso set to zero, are not tested.

        Parameters
        ----------
        X, y, sample_weight
            The training data.
        transform : {"km", "rank", "identity", "log"}, default="km"
            ``g``: the Kaplan-Meier probability of an earlier event, the rank among events, time or its log.
        cause : int or str, optional
            A cause, a named event or a part of the summary. By default it is the first cause or, in an event
            history, every transition.

        Returns
        -------
        pandas.DataFrame
            With ``statistic``, ``df`` and ``p``, for each variable, each interaction, and ``"GLOBAL"`` for
            all at once. For every transition of a history, the index is ``(part, variable)``.

        References
        ----------
        Grambsch and Therneau (1994). Proportional hazards tests and diagnostics based on weighted residuals.
        Biometrika 81, 515-526.
        """
        check_choice("transform", transform, TRANSFORMS)
        record, study = self._record(), self._study(X, y, sample_weight, exact=True)
        _require_states(study, "The test of proportional hazards")
        _require_times(study, "The test of proportional hazards")
        transitions = record.encoding.transitions
        every = cause is None and transitions.has_history
        tables = {
            transitions.parts()[hazard.place]: _test(record, study, hazard, transform)
            for hazard in (record.hazards if every else [self._checked_hazard(cause)])
        }
        if not (tested := {part: table for part, table in tables.items() if table is not None}):
            raise ValueError("The model has no covariates whose effects could change with time.")
        return pd.concat(tested, names=["part"]) if every else tested.popitem()[1]

    def _checked_hazard(self, cause: int | str | None) -> Hazard:
        record = self._record()
        transitions = record.encoding.transitions
        if cause is None and sum(event == 1 for _, event in transitions.pairs) != 1:
            raise ValueError(f"Choose one of the hazards with cause=: {first_few(transitions.parts(), 20)}.")
        return record.hazard(1 if cause is None else cause)


def _require_states(study: EncodedCohort, what: str) -> None:
    if study.spells.hidden.any():
        raise DataError(
            f"{what} needs to know who is at risk, but some subjects may have changed state unseen. Compare "
            "the fit with one that has a term such as x:time. If follow-up only ended early, "
            'baseline="breslow" '
            "censors it there."
        )


def blocks_of(record: FrailtyRecord, study: EncodedCohort) -> list[StackedHazards]:
    """Return some data's hazards, stacked as a fitted model's were."""
    laws = [hazard.frailty.asked for hazard in record.hazards]
    curves = [hazard.curve for hazard in record.hazards if isinstance(hazard.curve, SmoothCurve)]
    if study.spells.uncertain.any() and not curves:
        raise DataError(
            "Some events are known only to an interval, which a step baseline gives no likelihood."
        )
    return stack_hazards(study, laws, record.settings.alpha > 0, curves)


def block_of(record: FrailtyRecord, study: EncodedCohort, hazard: Hazard) -> StackedHazards:
    """Return the block that holds a hazard, in data that have its events."""
    block = next(block for block in blocks_of(record, study) if hazard.place in block.places)
    for place, part in zip(block.places, block.parts, strict=True):
        if not len(part.failed):
            name = record.encoding.transitions.labels[place] or 1
            raise DataError(f"y has no events of cause {name}; pass the data that the model was fitted on.")
    return block


def at_fit(record: FrailtyRecord, block: StackedHazards) -> tuple[Likelihood, Array]:
    """Return a block's likelihood under a model's law, and the model's parameters in its order."""
    hazards = [record.hazards[place] for place in block.places]
    frailties = [hazard.frailty for hazard in hazards[: 1 if record.shared else None]]
    x = [
        block.by_column([hazard.coef for hazard in hazards]),
        *(own.parameters for own in frailties),
        *(c.coef for c in block.curves),
    ]
    law = block.joined([frailty.law for frailty in frailties])
    return block.likelihood(record.settings).with_data(block.sample, law), np.concatenate(x)


def _without_zeros(record: FrailtyRecord, block: StackedHazards) -> tuple[Likelihood, Array, Index]:
    """Return `at_fit` without the columns that the lasso left out, and the columns that remain."""
    likelihood, x = at_fit(record, block)
    kept = np.flatnonzero(block.by_column([record.hazards[k].coef_places for k in block.places]) >= 0)
    x = np.append(x[kept], x[block.sample.X.shape[1] :])
    return likelihood.with_data(block.sample.with_columns(kept), likelihood.law), x, kept


def _of_hazard(values: Array, kept: Index, block: StackedHazards, hazard: Hazard) -> Array:
    """Return changes in the `kept` coefficients as changes in one hazard's, in the units of the data."""
    wide = np.full((len(values), block.sample.X.shape[1]), np.nan)
    wide[:, kept] = values[:, : len(kept)]
    return wide[:, block.columns(hazard.place)] / hazard.covariates.scale


def _subject_residuals(record: FrailtyRecord, block: StackedHazards, hazard: Hazard, kind: str) -> Array:
    (likelihood, x), sample, size = at_fit(record, block), block.sample, len(block.study.ids)
    evaluated(likelihood, x)
    rows = np.flatnonzero(block.own(hazard.place) & sample.at_risk)
    expected = sum_by(sample.subject[rows], expected_events(likelihood.state, rows), size)
    if kind == "cox_snell":
        return expected
    observed = sum_by(sample.subject[rows], sample.event[rows] * 1.0, size)
    if kind == "martingale":
        return observed - expected
    deviance = 2 * (xlogy(observed, observed) - xlogy(observed, expected) - observed + expected)
    return np.sign(observed - expected) * np.sqrt(np.maximum(deviance, 0))


def _event_residuals(record: FrailtyRecord, block: StackedHazards, hazard: Hazard, scaled: bool) -> Array:
    (likelihood, x), sample, scale = at_fit(record, block), block.sample, hazard.covariates.scale
    evaluated(likelihood, x)
    own, columns = block.own(hazard.place)[sample.failed], block.columns(hazard.place)
    values = schoenfeld_residuals(likelihood, x[: sample.X.shape[1]], record.settings.efron)[own]
    if not scaled:
        return values[:, columns] * scale
    # The covariance of the covariates in a risk set is taken to be the same at every event.
    likelihood, x, kept = _without_zeros(record, block)
    mine = np.flatnonzero(np.isin(kept, columns))
    inverse = inverse_information(likelihood, x, record.settings)[mine] * sample.count[own].sum()
    return _of_hazard(values[:, kept[mine]] @ inverse, kept, block, hazard) + hazard.coef / scale


def _test(record: FrailtyRecord, study: EncodedCohort, hazard: Hazard, transform: str) -> pd.DataFrame | None:
    """Return the tests of one hazard, or None if it has no constant effect."""
    block, settings = block_of(record, study, hazard), replace(record.settings, verbose=False)
    if isinstance(hazard.curve, SmoothCurve):
        fit = estimate(replace(block, curves=[]).likelihood(settings), hazard.frailty.law, settings)
        likelihood, x, kept = fit.likelihood, fit.maximum.x, fit.columns
    else:
        likelihood, x, kept = _without_zeros(record, block)
    assert isinstance(likelihood, StepLikelihood)
    design, groups = hazard.covariates.design, dict[str, list[int]]()
    place = {column: j for j, column in enumerate(kept.tolist())}
    for j, column in enumerate(block.columns(hazard.place).tolist()):
        if column in place and not design.time_function[j]:
            groups.setdefault(design.variable_labels[j], []).append(place[column])
    if not groups:
        return None
    robust, own = study.needs_sandwich(block.law), block.own(hazard.place)
    table = proportional_hazards_test(likelihood, x, list(groups.values()), own, settings, transform, robust)
    return table.set_axis(pd.Index([*groups, "GLOBAL"], name="variable"))


def _require_times(study: EncodedCohort, what: str) -> None:
    if study.spells.uncertain.any():
        raise DataError(
            f"{what} cannot be had for events that are known only to an interval. Add a term such as "
            "x:log(time) to the formula, and read its test in summary()."
        )
