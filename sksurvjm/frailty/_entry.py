"""Whether delayed entry selected whole clusters, or their members one by one."""

import numpy as np

from sksurvjm.cohort import Levels, Outcome, Rows
from sksurvjm.exceptions import DataError
from sksurvjm.frailty._encoding import ColumnRoles
from sksurvjm.hazard import baseline_origin

# In members, and in the events that a cluster's members would have had before entry. Up to either of the
# first, clusters are like families, or the two readings agree. From both of the second, hardly one cluster in
# a thousand would have been found whole.
_FAMILY, _HARMLESS = 5, 0.5
_CENTRE, _IMPOSSIBLE = 10, 7.0


def choose_pre_entry(rows: Rows, outcome: Outcome, columns: ColumnRoles, baseline: str) -> str:
    """Return the rule for delayed entry under a shared frailty, or ask if the data leave it open.

    ``"history"`` takes a cluster to be in the study only because all of its members reached entry, as pairs
    of twins are. A hospital is in it whoever died before entry, which is ``"entrants"``.
    """
    features = columns.with_cluster(rows).features
    waited = outcome.entry - baseline_origin(baseline, outcome.entry)
    if columns.cluster not in features.columns or outcome.recurrent or not waited.any():
        return "history"
    last = np.flatnonzero(np.diff(rows.subject, append=-1))
    subject = rows.subject[last]
    cluster = Levels.learn([columns.cluster], features[[columns.cluster]].take(last), rows.ids[subject])[1]
    rate = np.count_nonzero(outcome.event) / np.sum(outcome.time - outcome.entry)
    # Both are those of the average subject's cluster.
    size, lost = (
        np.bincount(cluster)[cluster].mean(),
        rate * np.bincount(cluster, waited[subject])[cluster].mean(),
    )
    if size <= _FAMILY or lost <= _HARMLESS:
        return "history"
    if size >= _CENTRE and lost >= _IMPOSSIBLE:
        return "entrants"
    raise DataError(
        f"Subjects enter late, and the clusters in {columns.cluster!r} have about {size:.0f} members, who "
        f"would have had about {lost:.1f} events before entry. If members entered one by one, as patients "
        'do in a centre, give pre_entry="entrants". If a cluster is in the study only because all of its '
        'members reached entry, give pre_entry="history".'
    )
