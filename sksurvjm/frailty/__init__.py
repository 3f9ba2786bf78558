"""Proportional-hazards models, with or without frailty, and Fine and Gray's model."""

from sksurvjm.frailty._estimator import FrailtyPHRegressor
from sksurvjm.frailty.fine_gray import FineGrayRegressor

__all__ = ["FineGrayRegressor", "FrailtyPHRegressor"]
