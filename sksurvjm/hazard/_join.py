"""The join of expanded rows to the outcome."""

from dataclasses import replace

import numpy as np

from sksurvjm.cohort import Outcome, Rows, later
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.hazard._landmark_spells import landmark_spells
from sksurvjm.hazard._snap import snap_to_events
from sksurvjm.hazard._spells import Spells
from sksurvjm.numerics import Index


def join_outcome(rows: Rows, outcome: Outcome) -> Spells:
    """Cut rows at each subject's entry and exit, and mark those that end in an event."""
    if len(outcome.time) != rows.n_subjects:
        raise DataError(f"X has {rows.n_subjects} subjects but y has {len(outcome.time)} rows.")
    if rows.kind == "landmark":
        return landmark_spells(rows, outcome)
    exit = outcome.time[rows.subject]
    row = np.flatnonzero(later(exit, rows.start) & rows.at_risk)
    # Training rows mostly all count, and for millions of rows fresh memory costs more than the arithmetic.
    chosen = slice(None) if len(row) == len(exit) else row
    subject, start, stop, exit = rows.subject[chosen], rows.start[chosen], rows.stop[chosen], exit[chosen]
    leaves = ~later(exit, stop)
    _check_follow_up(rows, outcome, subject[leaves])
    event = np.zeros(len(row), dtype=np.int64)
    recurs = np.flatnonzero(rows.recurrence[chosen])
    event[recurs] = ~later(stop[recurs], exit[recurs])
    final = outcome.event[subject[leaves]]
    event[leaves] = np.where(final > 0, final, event[leaves])
    spells = Spells.plain(row, subject, start, np.where(leaves, exit, stop), event)
    if outcome.entry.any():
        spells, pre_entry = spells.cut(outcome.entry)
        spells = replace(spells, pre_entry=pre_entry, event=np.where(pre_entry, 0, spells.event))
    start, stop = snap_to_events(spells.start, spells.stop, spells.event > 0)
    return replace(spells, start=start, stop=stop)


def _check_follow_up(rows: Rows, outcome: Outcome, at_risk_at_exit: Index) -> None:
    """Check that the rows reach every exit, and that no event falls in a gap."""
    last = np.flatnonzero(np.diff(rows.subject, append=-1))
    covered = np.zeros(rows.n_subjects)
    covered[rows.subject[last]] = rows.stop[last]
    short = later(outcome.time, covered)
    if short.any():
        raise DataError(
            f"The rows of subjects {first_few(rows.ids[short])} end before their exit. Pass the same y as "
            "to fit_transform, or use the rows of transform(X)."
        )
    lost = outcome.event > 0
    lost[at_risk_at_exit] = False
    if lost.any():
        raise DataError(
            f"Subjects {first_few(rows.ids[lost])} have their event inside a gap in risk. Check that y "
            "belongs to this X, or close the gap before the event."
        )
