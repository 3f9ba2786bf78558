"""Dynamic prediction from any fitted model: cut at the landmark, then through a Pipeline or a search."""

from sksurvjm.prediction._foreign import is_lifelines as is_lifelines, survival_on_grid as survival_on_grid
from sksurvjm.prediction._predict import (
    of_cause as of_cause,
    predict_event_count,
    predict_incidence,
    predict_risk,
    predict_risk_interval,
    predict_survival,
    predict_survival_interval,
    risk_history,
)
from sksurvjm.prediction._query import Query as Query, conditional_incidence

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
