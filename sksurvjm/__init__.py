"""Survival analysis with changing covariates, inside scikit-learn."""

from sksurvjm import datasets
from sksurvjm.base import likelihood_ratio_test
from sksurvjm.cohort import as_of, make_cohort, nest_visits
from sksurvjm.exceptions import BoundaryWarning, DataError, UndefinedWarning
from sksurvjm.frailty import FrailtyPHRegressor
from sksurvjm.landmark import LandmarkPredictor
from sksurvjm.metrics import (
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
from sksurvjm.preprocessing import LandmarkBuilder, StartStopSplitter, audit_risk_set

__all__ = [
    "BoundaryWarning",
    "DataError",
    "FrailtyPHRegressor",
    "LandmarkBuilder",
    "LandmarkPredictor",
    "StartStopSplitter",
    "UndefinedWarning",
    "as_of",
    "audit_risk_set",
    "datasets",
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
    "likelihood_ratio_test",
    "make_cohort",
    "nest_visits",
]
