"""Estimators that learn from other models' out-of-fold risks."""

from sksurvjm.model_selection.ensemble._base import OutOfFoldEstimator as OutOfFoldEstimator
from sksurvjm.model_selection.ensemble._recalibration import RecalibratedPredictor
from sksurvjm.model_selection.ensemble._super_learner import SuperLearner

__all__ = ["RecalibratedPredictor", "SuperLearner"]
