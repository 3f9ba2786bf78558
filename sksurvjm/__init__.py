"""Survival analysis with changing covariates, inside scikit-learn."""

from sksurvjm import datasets
from sksurvjm.base import likelihood_ratio_test
from sksurvjm.cohort import as_of, make_cohort, nest_visits
from sksurvjm.exceptions import BoundaryWarning, DataError, UndefinedWarning
from sksurvjm.preprocessing import LandmarkBuilder, StartStopSplitter

__all__ = [
    "BoundaryWarning",
    "DataError",
    "LandmarkBuilder",
    "StartStopSplitter",
    "UndefinedWarning",
    "as_of",
    "datasets",
    "likelihood_ratio_test",
    "make_cohort",
    "nest_visits",
]
