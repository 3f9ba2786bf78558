"""Dynamic prediction from any fitted model: cut at the landmark, then through a Pipeline or a search."""

from sksurvjm.prediction._batches import batches as batches, undefined_warnings as undefined_warnings
from sksurvjm.prediction._features import take_subjects as take_subjects
from sksurvjm.prediction._hazard_ratios import (
    hazard_ratio_table,
    read_model as read_model,
    subject_shares as subject_shares,
)
from sksurvjm.prediction._intervals import (
    band as band,
    predict_event_count_interval,
    predict_risk_interval,
    predict_survival_interval,
    survival_band as survival_band,
)
from sksurvjm.prediction._median import predict_median, predict_median_interval
from sksurvjm.prediction._partial import why_not_scored
from sksurvjm.prediction._predict import (
    conditional_incidence,
    predict_event_count,
    predict_incidence,
    predict_risk,
    predict_survival,
    window_ends as window_ends,
)
from sksurvjm.prediction._query import Query as Query, ask_inner as ask_inner, jump_times as jump_times
from sksurvjm.prediction._restricted_mean import (
    predict_restricted_mean,
    predict_restricted_mean_interval,
    predict_time_in_states,
)
from sksurvjm.prediction._risk_history import risk_history
from sksurvjm.prediction._shapley import explain_risk
from sksurvjm.prediction._states import predict_states, predict_states_interval
from sksurvjm.prediction._support import check_support
from sksurvjm.prediction._swap import Donors as Donors

__all__ = [
    "check_support",
    "conditional_incidence",
    "explain_risk",
    "hazard_ratio_table",
    "predict_event_count",
    "predict_event_count_interval",
    "predict_incidence",
    "predict_median",
    "predict_median_interval",
    "predict_restricted_mean",
    "predict_restricted_mean_interval",
    "predict_risk",
    "predict_risk_interval",
    "predict_states",
    "predict_states_interval",
    "predict_survival",
    "predict_survival_interval",
    "predict_time_in_states",
    "risk_history",
    "why_not_scored",
]
