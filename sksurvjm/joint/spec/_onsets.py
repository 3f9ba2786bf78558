"""Which onsets a joint model integrates over, and from when each subject may have had one unseen."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from sksurvjm.cohort import History, Outcome, Rows, Unseen, later, observed_outcome
from sksurvjm.exceptions import DataError
from sksurvjm.hazard import Examinations, Transitions, as_usually_examined
from sksurvjm.joint.spec._structure import Structure
from sksurvjm.numerics import Array

_WHAT = "A joint model with several states, with factors, or with wandering markers or functions of them,"


def is_plain(structure: Structure) -> bool:
    """Return whether a model has the likelihood that can sum over a subject's possible histories."""
    return not (structure.extended or structure.specification.n_factors)


def integrable_outcome(history: History, outcome: Outcome, plain: bool = True) -> Outcome:
    """Return the outcome, censored where follow-up ended for an event that the model cannot integrate over.

    A `plain` model integrates over one illness.
    """
    unseen, events = Unseen.of(history), history.events()
    if (
        plain
        and events.recurrent.count(False) == 1
        and not (history.schema.state or history.schema.reentered)
    ):
        return outcome
    return observed_outcome(unseen, outcome, events.names, _WHAT)


def exact_exits(rows: Rows, outcome: Outcome, recorded: Outcome) -> tuple[Rows, Outcome]:
    """Beside onsets in intervals, put rounded exits mid-step, and refuse other intervals."""
    if rows.unseen is None or not rows.unseen.has_intervals or not outcome.interval.any():
        return rows, outcome
    if recorded.interval.any() and not recorded.schema.in_true_time:
        raise DataError("Beside an illness in intervals, the joint model needs the time of the final event.")
    middle = (outcome.after + outcome.time) / 2
    return rows, replace(outcome, time=middle, after=middle)


def unwatched_from(
    rows: Rows, outcome: Outcome, transitions: Transitions, examinations: list[Examinations]
) -> Array | None:
    """Return the time after which each subject may have fallen ill unseen; None if nobody may have."""
    if rows.unseen is None or not transitions.has_history:
        return None
    if rows.unseen.states:
        raise DataError("A joint model cannot read states that are seen only at examinations.")
    unseen = as_usually_examined(rows.unseen, examinations, outcome.entry, outcome.time)
    after = np.maximum(unseen.after.min(axis=1, initial=np.inf), outcome.entry)
    hidden = later(np.minimum(unseen.found.min(axis=1, initial=np.inf), outcome.time), after)
    if not hidden.any() or not any(state > transitions.n_causes for state in transitions.states):
        return None
    return np.where(hidden, after, np.inf)
