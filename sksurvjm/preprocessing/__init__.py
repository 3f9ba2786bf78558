"""The transformers that expand a cohort to start-stop or landmark rows."""

from sksurvjm.preprocessing._audit import audit_risk_set
from sksurvjm.preprocessing._builder import LandmarkBuilder
from sksurvjm.preprocessing._splitter import StartStopSplitter

__all__ = ["LandmarkBuilder", "StartStopSplitter", "audit_risk_set"]
