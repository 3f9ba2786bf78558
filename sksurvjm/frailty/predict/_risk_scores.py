"""The estimator's methods that rank subjects, or give their hazard at one time."""

import numpy as np

from sksurvjm.base import read_sample_weight
from sksurvjm.cohort import (
    Cohort,
    Levels,
    OutcomeTable,
    PerSubject,
    by_partition,
    just_before,
    later,
    require_columns,
)
from sksurvjm.frailty._reader import Reader
from sksurvjm.frailty._record import FrailtyRecord, Hazard
from sksurvjm.frailty.predict._covariate_paths import CovariatePaths, check_has_past
from sksurvjm.frailty.predict._increments import relative_hazard
from sksurvjm.frailty.predict._past_events import PastEvents
from sksurvjm.frailty.predict._posterior import PastExposure
from sksurvjm.hazard import StepCurve, join_outcome, read_features
from sksurvjm.metrics import concordance
from sksurvjm.numerics import Array, Flags, Index
from sksurvjm.partitions import is_partitioned

# Changing effects are read at every event time or, past this many rows, at the middle of each run of them.
_MOST_ROWS, _FEWEST_RUNS = 500_000, 16


class RiskScores(Reader):
    """The risk scores of `FrailtyPHRegressor`."""

    def predict(self, X: Cohort, *, cause: int | str = 1) -> Array:
        """Predict each subject's log relative hazard at their landmark; higher is riskier.

        It is the linear predictor, with changing effects as they are just after the landmark, plus the log of
        the factor by which the subject's own history has changed their expected frailty.

        Parameters
        ----------
        X : dataframe or array
        cause : int or str, default=1
            A cause of the final event, the name of any event, or a part of the summary.

        Returns
        -------
        ndarray of shape (n_subjects,)
            NaN for a subject who is not at risk of that event in their state.
        """
        if is_partitioned(X):
            return by_partition(type(self).predict, locals())
        rows, model = self._rows(X), self._record()
        hazards, now = _hazards_of(model, cause), rows.own_rows()
        frail = any(not hazard.frailty.law.is_none for hazard in hazards)
        paths = CovariatePaths.read(
            rows, model, now, rows.start[now], rows.start[now], history=frail, strata=frail
        )
        scores = np.full(len(now), np.nan)
        for hazard in hazards:
            own = np.flatnonzero(paths.at_risk(hazard, paths.current))
            if len(own):
                scores[own] = _log_ratio(model, hazard, paths.take(own))
        return scores

    def row_hazard(self, X: Cohort, time: float) -> Array:
        """Return the hazard of the final event at a time, of any cause, given the history before it.

        A step baseline's rate is its next jump, spread over the time since the one before.

        Parameters
        ----------
        X : dataframe or array
        time : float

        Returns
        -------
        ndarray of shape (n_rows,)
            One value per start-stop row; NaN on rows that do not hold `time` or lack a covariate.
        """
        rows, model = self._rows(X), self._record()
        if rows.kind == "landmark":
            raise ValueError("Landmark rows overlap, so a subject has no one hazard at a time.")
        require_columns(model.encoding.used, rows.features.columns)
        complete = rows.features[model.encoding.used].notna().all(axis=1).to_numpy()
        now = np.flatnonzero(later(time, rows.start) & ~later(time, rows.stop) & complete)
        out = np.full(len(rows.start), np.nan)
        if not len(now):
            return out
        before = np.full(len(now), just_before(time))
        paths = CovariatePaths.read(rows, model, now, before, before, history=model.has_frailty)
        row, out[now] = paths.current, 0
        for hazard, (_, event) in zip(model.hazards, paths.transitions.pairs, strict=True):
            if event <= paths.transitions.n_causes:
                clock = time - paths.origin(hazard, row)
                rate = hazard.curve.rate(paths.stratum[row], clock) * paths.at_risk(hazard, row)
                mean = (
                    PastExposure(model, hazard, paths).posterior().mean(hazard, paths.design[row, None])[:, 0]
                )
                out[now] += rate * relative_hazard(hazard, paths, row, clock) * mean
        return out

    def score(self, X: Cohort, y: OutcomeTable, sample_weight: PerSubject | None = None) -> float:
        """Return the concordance of the linear predictor with the events of cause 1.

        Each event is compared with those then at risk in its stratum and state, and at its landmark for
        landmark rows, by the covariates and effects in force just before it. On time-fixed data this is
        Harrell's C.

        Parameters
        ----------
        X, y : cohort
        sample_weight : array of shape (n_subjects,) or Series by id, optional
            How many times each subject counts.

        Returns
        -------
        float
        """
        rows, model = self._rows(X), self._record()
        encoding, columns, outcome = model.encoding, model.encoding.columns, rows.outcome(y)
        if rows.kind == "flat":
            outcome.require_history()
        if rows.kind == "flat" and len(encoding.transitions.states) > 1 + encoding.transitions.n_causes:
            check_has_past(model, rows, outcome.time)
        transitions = PastEvents.read(rows, encoding.transitions).transitions
        spells = join_outcome(rows, outcome, transitions if transitions.has_history else None)
        spells, weight = spells.where(~spells.pre_entry), read_sample_weight(sample_weight, outcome.ids)
        parts: list[tuple[Array | Index | Flags, ...]] = [(np.zeros(0),) * 6]
        for hazard in _hazards_of(model, 1):
            own = transitions.spells(spells, hazard.place, columns.gap_time)[1]
            if not len(own):
                continue
            ids, covariates = rows.ids[own.subject], hazard.covariates
            frame = read_features(rows, own.row, encoding.used, own.pre_entry, columns.pre_entry)
            strata = Levels.learn(columns.strata, frame, ids)[1] * len(model.hazards) + hazard.place
            if rows.grid is not None and rows.grid_position is not None:
                strata = strata * len(rows.grid) + rows.grid_position[own.row]
            terms, offset = covariates.matrix(frame, ids) * hazard.coef, covariates.offset(frame, ids)
            for low, high, timing in _runs(hazard, own.stop[own.event > 0], len(own)):
                on = np.flatnonzero((own.stop > low) & (own.start < high))
                # Unlike a matrix product, this sum gives equal rows exactly equal risks.
                risk = np.sum(terms[on] * timing, axis=1) + offset[on]
                start, stop = np.maximum(own.start[on], low), np.minimum(own.stop[on], high)
                event = (own.event[on] > 0) & (own.stop[on] <= high)
                parts.append((start, stop, event, risk, strata[on], weight[own.subject[on]]))
        return concordance(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def _hazards_of(model: FrailtyRecord, cause: int | str) -> list[Hazard]:
    """Return the hazards of an event in every state, or that of one part."""
    return [model.hazards[place] for place in model.encoding.transitions.places_of(cause)]


def _log_ratio(model: FrailtyRecord, hazard: Hazard, paths: CovariatePaths) -> Array:
    covariates, row = hazard.covariates, paths.current
    effects, shift = paths.effects[hazard.place][row], covariates.centre / covariates.scale * hazard.coef
    score = effects[:, 0] + shift.sum() + covariates.level
    if effects.shape[1] > 1:
        # A term such as x:log(time) has no value at 0, but ranks the subjects just after it.
        earliest = hazard.curve.time.min() if isinstance(hazard.curve, StepCurve) else 1e-6
        clock = paths.landmark - paths.origin(hazard, row)
        timing = covariates.design.time_functions(np.where(later(clock, 0), clock, earliest))
        score = np.sum(effects * timing, axis=1) + timing[:, covariates.design.time_function] @ shift
        score += covariates.level
    if hazard.frailty.law.is_none:
        return score

    def learned(paths: CovariatePaths) -> Array:
        posterior, design = PastExposure(model, hazard, paths).posterior(), paths.design[row, None]
        ratio = posterior.mean(hazard, design) / posterior.prior().mean(hazard, 0 * design)
        return np.log(np.maximum(ratio[:, 0], 1e-300))

    return score + paths.over_strata(model.encoding.strata, learned)


def _runs(hazard: Hazard, events: Array, n_rows: int) -> list[tuple[float, float, Array]]:
    """Return spans of time, and the multipliers of the terms by which the events in each are compared."""
    if not hazard.covariates.design.clock or not len(events):
        return [(-np.inf, np.inf, np.ones(len(hazard.coef)))]
    times = np.unique(events)
    runs = np.array_split(times, min(len(times), max(_MOST_ROWS // n_rows, _FEWEST_RUNS)))
    ends, timing = (
        [run[-1] for run in runs],
        hazard.covariates.timing(np.array([r[len(r) // 2] for r in runs])),
    )
    return list(zip([-np.inf, *ends[:-1]], ends, timing, strict=True))
