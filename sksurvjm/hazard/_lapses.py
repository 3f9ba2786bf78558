"""Predictions that start when a subject's state was last known, and are conditional on reaching the landmark.

Where hazards depend on more than the present state, the states that a subject may be in unseen do not say
what comes next. If nothing but the final event could have been seen since, a prediction from before that
lapse holds all that is needed.
"""

import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd

from sksurvjm.exceptions import UndefinedWarning, first_few
from sksurvjm.hazard._questions import Question
from sksurvjm.hazard._spells import Spells
from sksurvjm.numerics import Array, Flags


def can_predict_across(hidden: Spells, question: Question) -> Flags:
    """Return, for each subject of some `hidden` spells, whether `across_lapse` answers the question."""
    transitions, first = question.transitions, np.flatnonzero(np.diff(hidden.subject, prepend=-1))
    # A difference between two times does not give the next occurrence of an event that can happen again.
    if not (question.counts or all(map(transitions.once_bit, question.events))):
        return np.zeros(len(first), dtype=bool)
    codes = range(len(transitions.events) + 1)
    returns = np.array([bool(transitions.following(code) & set(transitions.reentered)) for code in codes])
    watched = np.array(transitions.once_after)[hidden.state] & ~hidden.had & ~hidden.unwatched
    moved = ~np.array([True, *transitions.recurrent])[hidden.event]
    return ~np.logical_or.reduceat(returns[hidden.state] | (watched != 0) | moved, first)


def across_lapse(
    predict: Callable[[Question, Array], Array], question: Question, landmark: Array, times: Array
) -> Array:
    """Return the answer from each landmark, given a function that answers from before the lapse."""
    transitions, start = question.transitions, landmark[:, None]
    found = predict(question, np.hstack([start, np.maximum(times, start)]))
    if question.counts:
        ended = np.ones(1, dtype=bool)
        reached = predict(Question.read(transitions, "incidence", None), start)[:, :1]
    else:
        ends = [question.columns[code] for code in (*range(1, transitions.n_causes + 1), *question.events)]
        ended = np.isin(np.arange(question.n_columns), ends)
        reached = found[:, ~ended, :1].sum(axis=1, keepdims=True)
    since = np.maximum(found[..., 1:] - found[..., :1] * ended[:, None], 0)
    return since / np.where(reached > 0, reached, np.nan)


def warn_of_lapses(ids: pd.Index) -> None:
    """Say why some subjects whose state is not known have no prediction."""
    if len(ids):
        warnings.warn(
            f"Predictions for subjects {first_few(ids.unique())} are NaN: they may have changed state unseen "
            "before the landmark, and this model cannot average over that for them. Predict from the time "
            "when they were last seen, or use a FrailtyPHRegressor with no frailty and no gap clock.",
            UndefinedWarning,
            stacklevel=4,
        )
