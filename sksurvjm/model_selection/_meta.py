"""Moved to the ensemble folder."""

from sksurvjm.model_selection.ensemble import OutOfFoldEstimator as OutOfFoldEstimator
