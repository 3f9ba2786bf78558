"""The smooth baseline hazards, one in each file."""

from importlib import import_module
from pkgutil import iter_modules

from sksurvjm.hazard._baselines._base import (
    BASELINES as BASELINES,
    Baseline as Baseline,
    EventTimes as EventTimes,
    Knots as Knots,
    read_increasing as read_increasing,
)
from sksurvjm.hazard._baselines._piecewise import Piecewise as Piecewise
from sksurvjm.hazard._baselines._spline import Spline as Spline
from sksurvjm.hazard._baselines._weibull import Weibull as Weibull

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
