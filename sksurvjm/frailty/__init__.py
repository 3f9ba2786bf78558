"""Proportional-hazards models, with or without frailty."""

from sksurvjm.frailty._estimator import FrailtyPHRegressor

__all__ = ["FrailtyPHRegressor"]
