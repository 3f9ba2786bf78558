"""Survival analysis with changing covariates, inside scikit-learn."""

from sksurvjm.exceptions import BoundaryWarning, DataError, UndefinedWarning

__all__ = [
    "BoundaryWarning",
    "DataError",
    "UndefinedWarning",
]
