"""The spells in which a subject's state is not known, and what each one's end shows of it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from sksurvjm.cohort import (
    MissingValueError,
    Outcome,
    Rows,
    Unseen,
    later,
    match_labels,
    position_after,
    tied,
)
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.hazard._join import join_outcome, transitions_of
from sksurvjm.hazard._spells import Spells
from sksurvjm.hazard._transitions import Transitions
from sksurvjm.numerics import Array, Flags, Index
from sksurvjm.records import finite, require

# This share of the subjects, and of the final events, is few.
_FEW = 0.05


def with_unseen(spells: Spells, unseen: Unseen | None, transitions: Transitions) -> Spells:
    """Return spells that are `hidden` from the first moment at which a transition could go unseen.

    Where states are seen only at examinations, that is a subject's first examination, and the time before it
    is left out: the likelihood is conditional on the state that was found there.
    """
    if unseen is None or not transitions.has_history or not len(spells):
        return spells
    if unseen.states:
        return _between_examinations(spells.where(~spells.pre_entry), unseen, transitions.n_causes)
    for after in unseen.after.T:
        spells = spells.cut(after)[0]
    unwatched, shows = np.zeros((2, len(spells)), dtype=np.intp)
    exposed = spells.uncertain.copy()
    for k, code in enumerate(_codes(unseen, transitions)):
        after, found = unseen.after[spells.subject, k], unseen.found[spells.subject, k]
        inside = ~later(after, spells.start) & ~later(spells.stop, found) & ~spells.pre_entry & (code > 0)
        unwatched |= transitions.once_bit(code) * inside
        shows |= transitions.once_bit(code) * (inside & ~later(found, spells.stop))
        exposed |= inside & np.isin(
            spells.state, [state for state, event in transitions.pairs if event == code]
        )
    return replace(spells, hidden=_from_first(spells.subject, exposed), unwatched=unwatched, shows=shows)


def _between_examinations(spells: Spells, unseen: Unseen, n_causes: int) -> Spells:
    def examined(time: Array) -> Flags:
        last = position_after(unseen.examined, unseen.examined_at, spells.subject, time) - 1
        subject, at = np.append(unseen.examined, -1)[last], np.append(unseen.examined_at, 0)[last]
        return (subject == spells.subject) & tied(np.maximum(at, 0), time)

    shows = np.where(spells.event > n_causes, spells.event, spells.state) * examined(spells.stop)
    hidden = _from_first(spells.subject, examined(spells.start))
    return replace(spells, hidden=hidden, unwatched=np.full(len(spells), -1), shows=shows).where(hidden)


def _from_first(subject: Index, chosen: Flags) -> Flags:
    """Return each subject's spells from the first of those chosen."""
    running = np.cumsum(chosen)
    return running > (running - chosen)[np.searchsorted(subject, subject)]


def _codes(unseen: Unseen, transitions: Transitions) -> list[int]:
    """Return the model's number for each of the unseen events, or 0."""
    return (match_labels(unseen.names, transitions.events) + 1).tolist()


def hides_too_much_to_censor(rows: Rows, outcome: Outcome) -> bool:
    """Return whether follow-up for an event ended early so often that a default fit should integrate over it.

    A few such subjects are censored there, which keeps Cox's model. Between few and many the user is asked,
    so that no one record changes the kind of baseline.
    """
    if (unseen := rows.unseen) is None or rows.kind == "landmark":
        return False
    spells = join_outcome(rows, replace(outcome, after=outcome.time))
    spells = with_unseen(spells, unseen, transitions_of(rows, outcome).seen(spells))
    hidden, failed = np.unique(spells.subject[spells.hidden]), outcome.event > 0
    excess = max(len(hidden) - _FEW * len(failed), failed[hidden].sum() - _FEW * failed.sum())
    if 2 < excess < 4:
        raise DataError(
            f"Follow-up for {first_few(unseen.names)} ends before the exit for {len(hidden)} of "
            f"{len(failed)} subjects, who go on to have {failed[hidden].sum()} of the {failed.sum()} final "
            "events. Pass "
            'baseline="spline" to use those, or baseline="breslow" for Cox\'s model, which censors them '
            "there."
        )
    return bool(excess >= 4)


@dataclass(frozen=True)
class Examinations:
    """When the subjects of a study were examined for an event, as far as the intervals of its cases show.

    At a landmark, a cohort that has been cut there may not say when a subject was last examined: the start of
    an interval would give away that the event is about to be found, and of the others only the very last
    examination is on record. The same rule must then serve both.

    Attributes
    ----------
    event : str
    at_visits : float
        The share of the intervals that start at a visit.
    lag : float
        The mean time since the last examination, at a moment chosen at random. An event is more likely to
        fall in a long gap, just as such a moment is, so this is half the mean length of the intervals.
    """

    event: str
    at_visits: float
    lag: float

    @classmethod
    def learn(cls, unseen: Unseen | None, entry: Array) -> list[Examinations]:
        """Return the pattern of each event that some subjects have in an interval."""
        learned = []
        for name, after, found in (
            zip(unseen.names, unseen.after.T, unseen.found.T, strict=True) if unseen else ()
        ):
            assert unseen is not None
            if (cases := np.isfinite(found) & later(found, after)).any():
                # An interval that starts at entry says nothing of the visits, but its end does.
                examination = np.where(cases, np.where(later(after, entry), after, found), 0)
                at_visits = tied(unseen.last_examination(examination), examination)[cases]
                learned.append(
                    cls(name, float(at_visits.mean()), float(np.mean(found[cases] - after[cases]) / 2))
                )
        return learned

    def _after_load(self) -> None:
        require(
            finite(self.at_visits, self.lag, least=0) and self.at_visits <= 1, "a share and a length of time"
        )


def as_usually_examined(unseen: Unseen, examinations: list[Examinations], entry: Array, end: Array) -> Unseen:
    """Return the record with a last examination by their `end` for the subjects of whom it says nothing."""
    after, last = unseen.after.copy(), unseen.last_examination(end)
    for own, k in zip(
        examinations, match_labels([each.event for each in examinations], unseen.names), strict=True
    ):
        if k >= 0:
            usual = np.maximum([last, end - own.lag], entry).T @ [own.at_visits, 1 - own.at_visits]
            silent = np.isinf(after[:, k]) & np.isinf(unseen.found[:, k])
            after[silent, k] = usual[silent]
    return replace(unseen, after=after)


def unseen_at(
    rows: Rows, landmark: Array, transitions: Transitions, examinations: list[Examinations]
) -> Spells | None:
    """Return the hidden spells that lead up to each subject's landmark, or None if every state is known."""
    if (unseen := rows.unseen) is None or rows.kind == "landmark" or not transitions.has_history:
        return None
    entry = np.zeros(rows.n_subjects)
    entry[rows.subject] = np.minimum(rows.origin, landmark[rows.subject])
    unseen = as_usually_examined(unseen, examinations, entry, landmark)
    if unseen.states:
        entry = np.maximum(unseen.last_examination(landmark), 0)
    if not later(landmark, np.maximum(entry, 0 if unseen.states else unseen.after.min(axis=1))).any():
        return None
    alive = Outcome(np.zeros(len(entry), dtype=np.intp), landmark, entry, rows.ids, 1)
    spells = with_unseen(join_outcome(rows, alive, transitions), unseen, transitions)
    return spells.where(spells.hidden) if spells.hidden.any() else None


def check_examined(rows: Rows, landmark: Array) -> None:
    """Refuse subjects who have no state on record by their landmark, for a model of examined states."""
    last = (
        np.full(rows.n_subjects, -np.inf) if rows.unseen is None else rows.unseen.last_examination(landmark)
    )
    if (bad := np.isinf(last)).any():
        raise MissingValueError(
            f"Subjects {first_few(rows.ids[bad])} have no examination by the landmark, and this model "
            "predicts from the state that was last seen. Give state= to make_cohort or nest_visits, and "
            "choose a landmark at or after each subject's first examination.",
            rows.schema.state,
            rows.ids[bad],
        )
