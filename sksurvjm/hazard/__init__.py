"""Who is at risk of what and when, baseline hazards, and the step from hazards to probabilities."""

from sksurvjm.hazard._baselines import (
    SMOOTH_BASELINES as SMOOTH_BASELINES,
    Baseline as Baseline,
    given_baseline as given_baseline,
    make_baseline as make_baseline,
)
from sksurvjm.hazard._spells import (
    Spells as Spells,
    join_outcome as join_outcome,
    snap_to_events as snap_to_events,
)
