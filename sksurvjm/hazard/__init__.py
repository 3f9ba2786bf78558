"""Who is at risk of what and when, baseline hazards, and the step from hazards to probabilities."""

from sksurvjm.hazard._baseline_setup import (
    baseline_origin as baseline_origin,
    given_baseline as given_baseline,
    make_baseline as make_baseline,
    read_knots as read_knots,
)
from sksurvjm.hazard._baselines import (
    BASELINES as BASELINES,
    Baseline as Baseline,
    Piecewise as Piecewise,
    Spline as Spline,
    Weibull as Weibull,
)
from sksurvjm.hazard._chain import Chain as Chain
from sksurvjm.hazard._curves import SmoothCurve as SmoothCurve, StepCurve as StepCurve
from sksurvjm.hazard._endpoint import Cause as Cause, Endpoint as Endpoint, listed as listed
from sksurvjm.hazard._event_table import AllEvents as AllEvents, EventTable as EventTable
from sksurvjm.hazard._hidden_chain import HiddenChain as HiddenChain, Panels as Panels
from sksurvjm.hazard._hidden_kernel import ChainDerivatives as ChainDerivatives
from sksurvjm.hazard._join import join_outcome as join_outcome, transitions_of as transitions_of
from sksurvjm.hazard._landmark_spells import (
    N_DRAWS as N_DRAWS,
    learned_cause as learned_cause,
    spread_spells as spread_spells,
)
from sksurvjm.hazard._lapses import (
    across_lapse as across_lapse,
    can_predict_across as can_predict_across,
    warn_of_lapses as warn_of_lapses,
)
from sksurvjm.hazard._pooled_hazards import PooledHazards as PooledHazards, score_groups as score_groups
from sksurvjm.hazard._pre_entry import (
    PRE_ENTRY as PRE_ENTRY,
    check_known as check_known,
    read_features as read_features,
    selecting as selecting,
)
from sksurvjm.hazard._product_integral import (
    JumpTable as JumpTable,
    Steps as Steps,
    occupancy as occupancy,
    spread as spread,
)
from sksurvjm.hazard._published import (
    ByPart as ByPart,
    by_part as by_part,
    published_transitions as published_transitions,
)
from sksurvjm.hazard._questions import Estimand as Estimand, Question as Question
from sksurvjm.hazard._rounded_times import (
    WITHIN_STEP as WITHIN_STEP,
    allow_for_rounding as allow_for_rounding,
    as_intervals as as_intervals,
    check_resolution as check_resolution,
    choose_resolution as choose_resolution,
    in_one_step as in_one_step,
    knot_spans as knot_spans,
)
from sksurvjm.hazard._snap import snap_to_events as snap_to_events
from sksurvjm.hazard._spells import Spells as Spells, ragged as ragged
from sksurvjm.hazard._strata import stratum_baselines as stratum_baselines
from sksurvjm.hazard._transitions import START as START, Transitions as Transitions
from sksurvjm.hazard._unseen_spells import (
    Examinations as Examinations,
    as_usually_examined as as_usually_examined,
    check_examined as check_examined,
    hides_too_much_to_censor as hides_too_much_to_censor,
    unseen_at as unseen_at,
    with_unseen as with_unseen,
)
from sksurvjm.hazard._working_model import (
    FollowUp as FollowUp,
    WorkingFit as WorkingFit,
    WorkingModel as WorkingModel,
)
