"""How well a risk predicts the window after a landmark, with standard errors.

Inside the package, a `ValidationStudy` cuts a `Window` at each landmark, `predicted_risks` fills it from a
model, and a `Metric` turns the two into an `Estimate`.
"""

from sksurvjm.metrics._accuracy import RISK_FLOOR as RISK_FLOOR, null_brier as null_brier
from sksurvjm.metrics._alerts import alert_table
from sksurvjm.metrics._assess import assess as assess
from sksurvjm.metrics._calibration import fit_logistic as fit_logistic, log_odds as log_odds
from sksurvjm.metrics._concordance import concordance as concordance
from sksurvjm.metrics._curves import (
    window_calibration as window_calibration,
    window_decision_curve as window_decision_curve,
    window_roc_curve as window_roc_curve,
)
from sksurvjm.metrics._dynamic import (
    dynamic_auc,
    dynamic_brier,
    dynamic_concordance,
    dynamic_integrated_brier,
    dynamic_log_loss,
    dynamic_net_benefit,
    dynamic_scaled_brier,
    dynamic_sensitivity,
    dynamic_specificity,
)
from sksurvjm.metrics._dynamic_curves import dynamic_calibration, dynamic_decision_curve, dynamic_roc_curve
from sksurvjm.metrics._estimate import (
    Estimate,
    group_difference as group_difference,
    mean_of as mean_of,
    paired_difference as paired_difference,
)
from sksurvjm.metrics._inputs import (
    held_out_risks as held_out_risks,
    predicted_risks as predicted_risks,
    subgroup_rows as subgroup_rows,
)
from sksurvjm.metrics._labels import (
    GroupLabels as GroupLabels,
    read_clusters as read_clusters,
    read_labels as read_labels,
)
from sksurvjm.metrics._partitioned import gather_study as gather_study
from sksurvjm.metrics._registry import (
    METRICS as METRICS,
    Metric as Metric,
    horizons_for as horizons_for,
    read_metrics as read_metrics,
    warn_undefined as warn_undefined,
)
from sksurvjm.metrics._results import Calibration, DecisionCurve, RocCurve, Subgroups
from sksurvjm.metrics._sampling_units import SamplingUnits as SamplingUnits
from sksurvjm.metrics._study import (
    Cause as Cause,
    Origin as Origin,
    ValidationStudy as ValidationStudy,
    check_question as check_question,
    read_landmarks as read_landmarks,
)
from sksurvjm.metrics._window import Window as Window, pooled_counts as pooled_counts

__all__ = [
    "Calibration",
    "DecisionCurve",
    "Estimate",
    "RocCurve",
    "Subgroups",
    "alert_table",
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
    "dynamic_sensitivity",
    "dynamic_specificity",
]
