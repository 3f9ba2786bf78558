"""Proportional-hazards models, with or without frailty, and Fine and Gray's model."""

from sksurvjm.frailty._encoding import (
    ColumnRoles as ColumnRoles,
    Covariates as Covariates,
    Encoding as Encoding,
)
from sksurvjm.frailty._estimator import FrailtyPHRegressor
from sksurvjm.frailty._record import (
    FitStatistics as FitStatistics,
    Frailty as Frailty,
    FrailtyRecord as FrailtyRecord,
    Hazard as Hazard,
)
from sksurvjm.frailty.fine_gray import FineGrayRegressor
from sksurvjm.frailty.laws import (
    LAWS as LAWS,
    Cells as Cells,
    Discrete as Discrete,
    Law as Law,
    Powered as Powered,
    RandomCoefficients as RandomCoefficients,
)
from sksurvjm.frailty.likelihood import FitSettings as FitSettings

__all__ = ["FineGrayRegressor", "FrailtyPHRegressor"]
