"""Joint models of repeated measurements and an event."""

from sksurvjm.joint._estimator import JointModelPredictor
from sksurvjm.joint._predictions import RandomEffects
from sksurvjm.joint.spec._marker import Marker

__all__ = ["JointModelPredictor", "Marker", "RandomEffects"]
