"""How well a risk predicts the window after a landmark, with standard errors."""

from sksurvjm.metrics._dynamic import (
    dynamic_auc,
    dynamic_brier,
    dynamic_calibration,
    dynamic_concordance,
    dynamic_decision_curve,
    dynamic_integrated_brier,
    dynamic_log_loss,
    dynamic_net_benefit,
    dynamic_roc_curve,
    dynamic_scaled_brier,
)
from sksurvjm.metrics._results import Calibration, DecisionCurve, Estimate, RocCurve, Subgroups

__all__ = [
    "Calibration",
    "DecisionCurve",
    "Estimate",
    "RocCurve",
    "Subgroups",
    "dynamic_auc",
    "dynamic_brier",
    "dynamic_calibration",
    "dynamic_concordance",
    "dynamic_decision_curve",
    "dynamic_integrated_brier",
    "dynamic_log_loss",
    "dynamic_net_benefit",
    "dynamic_roc_curve",
    "dynamic_scaled_brier",
]
