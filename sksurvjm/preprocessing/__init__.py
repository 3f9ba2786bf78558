"""The transformers that expand a cohort to start-stop or landmark rows."""

from sksurvjm.preprocessing._audit import audit_risk_set
from sksurvjm.preprocessing._base import VISITS as VISITS
from sksurvjm.preprocessing._builder import LandmarkBuilder
from sksurvjm.preprocessing._history_features import EventFeatures as EventFeatures
from sksurvjm.preprocessing._landmark_times import regular_times as regular_times
from sksurvjm.preprocessing._mixed import MixedModel as MixedModel
from sksurvjm.preprocessing._records import follow as follow, last_values as last_values
from sksurvjm.preprocessing._splitter import StartStopSplitter
from sksurvjm.preprocessing._start_stop import split_history as split_history
from sksurvjm.preprocessing._steps import values_in_force as values_in_force
from sksurvjm.preprocessing._transition_table import transition_table

__all__ = ["LandmarkBuilder", "StartStopSplitter", "audit_risk_set", "transition_table"]
