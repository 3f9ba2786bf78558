"""Predictions for subjects whose state at the landmark is not known: the average over those it may be."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sksurvjm.base import Request
from sksurvjm.cohort import Rows, position_after
from sksurvjm.frailty._encoding import hidden_panels
from sksurvjm.frailty._record import FrailtyRecord
from sksurvjm.frailty.predict._covariate_paths import CovariatePaths
from sksurvjm.frailty.predict._estimates import estimates
from sksurvjm.hazard import (
    HiddenChain,
    Question,
    Spells,
    StepCurve,
    across_lapse,
    can_predict_across,
    read_features,
)
from sksurvjm.numerics import Array, Flags, Index

# A hazard beyond this over one panel leaves nobody in the state, and a larger one would only take longer.
_MOST_HAZARD = 20.0


def can_average(model: FrailtyRecord, hidden: Spells, question: Question) -> Flags:
    """Return, for each subject of some `hidden` spells, whether `averaged_over_states` serves them."""
    return can_predict_across(hidden, question) | _is_markov(model) | _implies_the_state(question)


def _is_markov(model: FrailtyRecord) -> bool:
    return not (model.has_frailty or model.encoding.columns.gap_time)


def _implies_the_state(question: Question) -> bool:
    """Return whether the risk is that of the only state to pass through, and so of someone in the first."""
    transitions = question.transitions
    passed = [state for state in transitions.states if state > transitions.n_causes]
    return len(passed) == 1 and passed[0] in question.events and bool(transitions.once_bit(passed[0]))


def averaged_over_states(
    model: FrailtyRecord,
    rows: Rows,
    hidden: Spells,
    question: Question,
    request: Request,
    on_record: CovariatePaths,
) -> Callable[[FrailtyRecord], Array]:
    """Return the answer for the subjects of some `hidden` spells, as a function of the model's record.

    The risk of an event that happens once is for someone who has not had it, so it is conditional on that.
    `on_record` holds their paths from the landmark, with any fitted frailties.
    """
    first = np.flatnonzero(np.diff(hidden.subject, prepend=-1))
    subjects, landmark, transitions = hidden.subject[first], on_record.landmark, question.transitions

    def paths(record: FrailtyRecord, start: Array) -> CovariatePaths:
        now = position_after(rows.subject, rows.start, subjects, start) - 1
        until = request.times.max(axis=1)
        found = CovariatePaths.read(rows, record, now, start, until, history=record.has_frailty)
        return replace(found, cluster=on_record.cluster, centres=on_record.centres)

    def predict(record: FrailtyRecord, asked: Question, times: Array, whole: CovariatePaths) -> Array:
        return whole.within_follow_up(
            record.encoding.strata, lambda own: estimates(record, asked, own, times, request.plug_in)
        )

    if _is_markov(model):
        once = [code for code in question.events if transitions.once_bit(code)]
        states = StateFilter(model, rows, hidden)

        def mixture(record: FrailtyRecord) -> Array:
            held, whole, chain = states.probabilities(record), paths(record, landmark), states.chain
            at_risk = ~np.isin(chain.state, once) & ((chain.had & sum(map(transitions.once_bit, once))) == 0)
            held = np.where((held @ at_risk > 0)[:, None], held * at_risk, held)
            held /= held.sum(axis=1, keepdims=True)
            total = np.zeros((len(held), question.n_columns, request.times.shape[1]))
            for node in np.flatnonzero(held.any(axis=0)):
                state, had = (np.full(len(whole.state), each[node]) for each in (chain.state, chain.had))
                own = np.flatnonzero(held[:, node])
                found = predict(
                    record, question, request.times[own], replace(whole, state=state, had=had).take(own)
                )
                total[own] += held[own, node, None, None] * found
            return total

        return mixture

    def given_survival(record: FrailtyRecord) -> Array:
        if _implies_the_state(question):
            return predict(record, question, request.times, paths(record, landmark))
        whole = paths(record, hidden.start[first])
        return across_lapse(
            lambda asked, times: predict(record, asked, times, whole), question, landmark, request.times
        )

    return given_survival


class StateFilter:
    """The probabilities of the states at the end of some hidden spells, under a Markov model."""

    def __init__(self, record: FrailtyRecord, rows: Rows, spells: Spells) -> None:
        encoding, hazards = record.encoding, record.hazards
        span = ((record.statistics and record.statistics.last_exit) or 0.0) - encoding.origin
        panels = hidden_panels(
            [h.covariates for h in hazards], [h.curve for h in hazards], span if span > 0 else 1.0
        )
        self.chain = chain = HiddenChain.of(spells, encoding.transitions, panels)
        ids = rows.ids[spells.subject]
        frame = read_features(rows, spells.row, encoding.used, spells.pre_entry, "entrants")
        self._stratum = encoding.strata.codes(frame, ids)[chain.spell]
        self._coded = [(h.covariates.matrix(frame, ids), h.covariates.offset(frame, ids)) for h in hazards]

    def probabilities(self, record: FrailtyRecord) -> Array:
        """Return each subject's probability of each node of the chain, given all that was seen of them."""

        def in_stratum(level: int) -> Array:
            return self.chain.filter(self._rates(record, np.where(self._stratum < 0, level, self._stratum)))[
                1
            ]

        return record.encoding.strata.average(in_stratum) if (self._stratum < 0).any() else in_stratum(0)

    def _rates(self, record: FrailtyRecord, stratum: Index) -> Array:
        time, width, spell, rates = self.chain.time, self.chain.width, self.chain.spell, []
        for hazard, (X, offset) in zip(record.hazards, self._coded, strict=True):
            curve, covariates = hazard.curve, hazard.covariates
            if isinstance(curve, StepCurve):
                # At an exact event only the ratios of the rates matter, and the mean so far stands for them.
                low, high = np.where(width > 0, time - width / 2, 0), time + width / 2
                rate = (curve.cumulative(stratum, high) - curve.cumulative(stratum, low)) / (
                    high - low
                ) + 1e-100
            else:
                rate = curve.rate(stratum, time) * (time >= record.encoding.origin)
            timed = covariates.design.clock
            effect = (X[spell] * covariates.timing(time)) @ hazard.coef if timed else (X @ hazard.coef)[spell]
            rates.append(rate * np.exp(np.minimum(effect + offset[spell], 300)))
        return np.minimum(np.column_stack(rates), _MOST_HAZARD / np.maximum(width, 1e-200)[:, None])
