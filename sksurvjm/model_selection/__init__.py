"""Choosing, validating and combining models by their predictions at landmarks."""

from sksurvjm.model_selection._bootstrap import BootstrapValidation, bootstrap_validate
from sksurvjm.model_selection._compare import compare_models, validate_models
from sksurvjm.model_selection._comparison import Comparison
from sksurvjm.model_selection._importance import marker_importance
from sksurvjm.model_selection._pool import PooledModel, pool
from sksurvjm.model_selection._scorer import DynamicScorer as DynamicScorer, dynamic_scorer
from sksurvjm.model_selection._temporal import temporal_split
from sksurvjm.model_selection.ensemble import RecalibratedPredictor, SuperLearner

__all__ = [
    "BootstrapValidation",
    "Comparison",
    "PooledModel",
    "RecalibratedPredictor",
    "SuperLearner",
    "bootstrap_validate",
    "compare_models",
    "dynamic_scorer",
    "marker_importance",
    "pool",
    "temporal_split",
    "validate_models",
]
