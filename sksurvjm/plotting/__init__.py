"""Displays in scikit-learn's style."""

from sksurvjm.plotting._alerts import AlertDisplay
from sksurvjm.plotting._coefficients import CoefficientDisplay
from sksurvjm.plotting._curves import CalibrationDisplay, DecisionCurveDisplay, RocDisplay
from sksurvjm.plotting._effect import EffectDisplay
from sksurvjm.plotting._explanations import ExplanationDisplay, ImportanceDisplay
from sksurvjm.plotting._frailties import FrailtyDisplay
from sksurvjm.plotting._landmarks import LandmarkScoreDisplay
from sksurvjm.plotting._overview import (
    Compared as Compared,
    draw_overview as draw_overview,
    draw_panels as draw_panels,
    figure_size as figure_size,
)
from sksurvjm.plotting._patient import PatientDisplay
from sksurvjm.plotting._risk_curves import RiskCurveDisplay as RiskCurveDisplay
from sksurvjm.plotting._schoenfeld import SchoenfeldDisplay
from sksurvjm.plotting._states import StateDisplay
from sksurvjm.plotting._style import time_text as time_text
from sksurvjm.plotting._trajectories import TrajectoryDisplay

__all__ = [
    "AlertDisplay",
    "CalibrationDisplay",
    "CoefficientDisplay",
    "DecisionCurveDisplay",
    "EffectDisplay",
    "ExplanationDisplay",
    "FrailtyDisplay",
    "ImportanceDisplay",
    "LandmarkScoreDisplay",
    "PatientDisplay",
    "RocDisplay",
    "SchoenfeldDisplay",
    "StateDisplay",
    "TrajectoryDisplay",
]
