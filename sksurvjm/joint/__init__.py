"""Joint models of repeated measurements and events."""

from sksurvjm.joint._estimator import JointModelPredictor
from sksurvjm.joint.kernels.shapes import compile_shapes as compile_shapes
from sksurvjm.joint.predict._marker_methods import RandomEffects
from sksurvjm.joint.spec._marker import Marker

__all__ = ["JointModelPredictor", "Marker", "RandomEffects"]
