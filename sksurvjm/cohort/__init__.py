"""The data model: cohorts, outcomes, time rules, expanded rows and formulas."""

from sksurvjm.cohort._as_of import as_of
from sksurvjm.cohort._build import make_cohort, nest_visits

__all__ = ["as_of", "make_cohort", "nest_visits"]
