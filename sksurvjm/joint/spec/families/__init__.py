"""The distributions of a measurement given its linear predictor; a new file here is found by itself."""

from importlib import import_module
from pkgutil import iter_modules

from sksurvjm.joint.spec.families._continuous import Gaussian as Gaussian
from sksurvjm.joint.spec.families._counts import Poisson as Poisson
from sksurvjm.joint.spec.families._family import (
    FAMILIES as FAMILIES,
    DensityTerm as DensityTerm,
    Family as Family,
)
from sksurvjm.joint.spec.families._grades import Ordinal as Ordinal

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
