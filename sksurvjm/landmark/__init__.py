"""Landmark prediction with any learner."""

from sksurvjm.landmark._bins import Bins as Bins
from sksurvjm.landmark._calibration import Blend as Blend, Calibration as Calibration
from sksurvjm.landmark._discrete import DiscreteHazard as DiscreteHazard
from sksurvjm.landmark._inputs import Inputs as Inputs, Labels as Labels
from sksurvjm.landmark._predictor import LandmarkPredictor
from sksurvjm.landmark._survival import Curves as Curves

__all__ = ["LandmarkPredictor"]
