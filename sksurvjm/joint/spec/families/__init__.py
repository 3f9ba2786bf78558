"""The distributions of a measurement given its linear predictor; a new one goes beside its kind."""

from sksurvjm.joint.spec.families._continuous import Gaussian as Gaussian
from sksurvjm.joint.spec.families._counts import Poisson as Poisson
from sksurvjm.joint.spec.families._family import (
    FAMILIES as FAMILIES,
    DensityTerm as DensityTerm,
    Family as Family,
)
from sksurvjm.joint.spec.families._grades import Ordinal as Ordinal
