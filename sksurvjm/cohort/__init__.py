"""The data model: cohorts, outcomes, time rules, expanded rows and formulas."""

from sksurvjm.cohort._as_of import as_of
from sksurvjm.cohort._build import make_cohort, nest_visits
from sksurvjm.cohort._start_stop import from_start_stop

__all__ = ["as_of", "from_start_stop", "make_cohort", "nest_visits"]
