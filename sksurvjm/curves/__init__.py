"""Risk curves by group, as observed or as adjusted by a model, and the table that describes a cohort."""

from sksurvjm.curves._adjusted import adjusted_curves
from sksurvjm.curves._describe import describe_cohort
from sksurvjm.curves._log_rank import LogRankTest
from sksurvjm.curves._observed import observed_curves
from sksurvjm.curves._result import RiskCurves

__all__ = ["LogRankTest", "RiskCurves", "adjusted_curves", "describe_cohort", "observed_curves"]
