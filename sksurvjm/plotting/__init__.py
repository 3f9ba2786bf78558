"""Displays in scikit-learn's style."""

from sksurvjm.plotting._coefficients import CoefficientDisplay
from sksurvjm.plotting._curves import CalibrationDisplay, DecisionCurveDisplay, RocDisplay
from sksurvjm.plotting._landmarks import LandmarkScoreDisplay
from sksurvjm.plotting._patient import PatientDisplay

__all__ = [
    "CalibrationDisplay",
    "CoefficientDisplay",
    "DecisionCurveDisplay",
    "LandmarkScoreDisplay",
    "PatientDisplay",
    "RocDisplay",
]
