"""The spells of landmark rows, whose clock starts at the landmark."""

import numpy as np

from sksurvjm.cohort import Outcome, Rows, at_risk, later
from sksurvjm.hazard._snap import snap_to_events
from sksurvjm.hazard._spells import Spells


def landmark_spells(rows: Rows, outcome: Outcome) -> Spells:
    """Return one spell for each training row whose subject is at risk at its landmark."""
    assert rows.horizon is not None
    followed = at_risk(outcome.entry[rows.subject], outcome.time[rows.subject], rows.start)
    row = np.flatnonzero(~rows.own & followed & rows.at_risk)
    subject, start, stop = rows.subject[row], rows.start[row], rows.stop[row]
    exit = outcome.time[subject]
    leaves = ~later(exit, stop)
    final = np.where(leaves, outcome.event[subject], 0)
    event = np.where(final > 0, final, rows.recurrence[row] & ~later(stop, exit))
    stop = np.where(leaves, exit, stop)
    stop = np.where(later(start + rows.horizon, stop), stop - start, rows.horizon)
    return Spells.plain(row, subject, *snap_to_events(np.zeros(len(row)), stop, event > 0), event)
