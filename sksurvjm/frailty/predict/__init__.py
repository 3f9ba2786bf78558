"""Predictions from a fitted model's record."""

from sksurvjm.frailty.predict._methods import Predictions as Predictions
