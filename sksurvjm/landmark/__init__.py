"""Landmark prediction with any learner."""

from sksurvjm.landmark._predictor import LandmarkPredictor

__all__ = ["LandmarkPredictor"]
