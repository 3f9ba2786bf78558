"""The distributions of a frailty, one in each file."""

from importlib import import_module
from pkgutil import iter_modules

from sksurvjm.frailty.laws._centres import CentreCells as CentreCells, Centres as Centres
from sksurvjm.frailty.laws._continuous import Continuous as Continuous
from sksurvjm.frailty.laws._discrete import Discrete as Discrete
from sksurvjm.frailty.laws._intervals import Intervals as Intervals
from sksurvjm.frailty.laws._law import (
    LAWS as LAWS,
    Cells as Cells,
    Law as Law,
    Terms as Terms,
    sum_by as sum_by,
)
from sksurvjm.frailty.laws._powered import Powered as Powered
from sksurvjm.frailty.laws._random import RandomCoefficients as RandomCoefficients

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
