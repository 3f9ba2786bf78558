"""Choosing, validating and combining models by their predictions at landmarks."""

from sksurvjm.model_selection._compare import compare_models, validate_models
from sksurvjm.model_selection._comparison import Comparison
from sksurvjm.model_selection._pool import PooledModel, pool
from sksurvjm.model_selection._recalibration import RecalibratedPredictor
from sksurvjm.model_selection._scorer import dynamic_scorer
from sksurvjm.model_selection._super_learner import SuperLearner

__all__ = [
    "Comparison",
    "PooledModel",
    "RecalibratedPredictor",
    "SuperLearner",
    "compare_models",
    "dynamic_scorer",
    "pool",
    "validate_models",
]
