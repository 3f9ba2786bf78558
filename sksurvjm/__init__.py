"""Survival analysis with changing covariates, inside scikit-learn."""

from sksurvjm import datasets
from sksurvjm.base import likelihood_ratio_test
from sksurvjm.cohort import as_of, from_start_stop, make_cohort, nest_visits
from sksurvjm.exceptions import BoundaryWarning, DataError, UndefinedWarning
from sksurvjm.frailty import FrailtyPHRegressor
from sksurvjm.joint import JointModelPredictor, Marker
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
from sksurvjm.model_selection import (
    RecalibratedPredictor,
    SuperLearner,
    compare_models,
    dynamic_scorer,
    validate_models,
)
from sksurvjm.plotting import (
    CalibrationDisplay,
    CoefficientDisplay,
    DecisionCurveDisplay,
    LandmarkScoreDisplay,
    PatientDisplay,
    RocDisplay,
)
from sksurvjm.prediction import (
    conditional_incidence,
    predict_event_count,
    predict_incidence,
    predict_median,
    predict_median_interval,
    predict_restricted_mean,
    predict_restricted_mean_interval,
    predict_risk,
    predict_risk_interval,
    predict_survival,
    predict_survival_interval,
    risk_history,
)
from sksurvjm.preprocessing import LandmarkBuilder, StartStopSplitter, audit_risk_set

__all__ = [
    "BoundaryWarning",
    "CalibrationDisplay",
    "CoefficientDisplay",
    "DataError",
    "DecisionCurveDisplay",
    "FrailtyPHRegressor",
    "JointModelPredictor",
    "LandmarkBuilder",
    "LandmarkPredictor",
    "LandmarkScoreDisplay",
    "Marker",
    "PatientDisplay",
    "RecalibratedPredictor",
    "RocDisplay",
    "StartStopSplitter",
    "SuperLearner",
    "UndefinedWarning",
    "as_of",
    "audit_risk_set",
    "compare_models",
    "conditional_incidence",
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
    "dynamic_scorer",
    "from_start_stop",
    "likelihood_ratio_test",
    "make_cohort",
    "nest_visits",
    "predict_event_count",
    "predict_incidence",
    "predict_median",
    "predict_median_interval",
    "predict_restricted_mean",
    "predict_restricted_mean_interval",
    "predict_risk",
    "predict_risk_interval",
    "predict_survival",
    "predict_survival_interval",
    "risk_history",
    "validate_models",
]
