"""Dynamic prediction from any fitted model: cut at the landmark, then through a Pipeline or a search."""

from sksurvjm.prediction._predict import (
    predict_event_count,
    predict_incidence,
    predict_risk,
    predict_risk_interval,
    predict_survival,
    predict_survival_interval,
    risk_history,
)
from sksurvjm.prediction._query import conditional_incidence

__all__ = [
    "conditional_incidence",
    "predict_event_count",
    "predict_incidence",
    "predict_risk",
    "predict_risk_interval",
    "predict_survival",
    "predict_survival_interval",
    "risk_history",
]
