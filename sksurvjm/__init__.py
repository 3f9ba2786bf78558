"""Survival analysis with changing covariates, inside scikit-learn."""

from sksurvjm import datasets
from sksurvjm.base import likelihood_ratio_test
from sksurvjm.cohort import as_of, make_cohort, nest_visits
from sksurvjm.exceptions import BoundaryWarning, DataError, UndefinedWarning

__all__ = [
    "BoundaryWarning",
    "DataError",
    "UndefinedWarning",
    "as_of",
    "datasets",
    "likelihood_ratio_test",
    "make_cohort",
    "nest_visits",
]
