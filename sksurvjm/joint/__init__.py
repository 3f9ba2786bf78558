"""Joint models of repeated measurements and an event."""

from sksurvjm.joint._estimator import JointModelPredictor
from sksurvjm.joint._marker import Marker
from sksurvjm.joint._predictions import RandomEffects

__all__ = ["JointModelPredictor", "Marker", "RandomEffects"]
