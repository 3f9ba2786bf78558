"""Joint models of repeated measurements and events."""

from sksurvjm.joint._estimator import JointModelPredictor
from sksurvjm.joint._record import JointRecord as JointRecord, Training as Training
from sksurvjm.joint.kernels.shapes import compile_shapes as compile_shapes
from sksurvjm.joint.likelihood._integration import Integration as Integration, Support as Support
from sksurvjm.joint.predict._marker_methods import RandomEffects
from sksurvjm.joint.spec._marker import Marker
from sksurvjm.joint.spec._specification import (
    MarkerSpecification as MarkerSpecification,
    Specification as Specification,
)
from sksurvjm.joint.spec._structure import Structure as Structure

__all__ = ["JointModelPredictor", "Marker", "RandomEffects"]
