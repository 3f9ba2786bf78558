"""Real data sets (``load_*``) and simulators (``make_*``), as the tables that users hold."""

from sksurvjm.datasets._load import load_cgd, load_colon, load_heart, load_kidney, load_pbc, load_rats
from sksurvjm.datasets._make_frailty import FrailtyTruth, make_frailty
from sksurvjm.datasets._make_joint import JointTruth, make_joint

__all__ = [
    "FrailtyTruth",
    "JointTruth",
    "load_cgd",
    "load_colon",
    "load_heart",
    "load_kidney",
    "load_pbc",
    "load_rats",
    "make_frailty",
    "make_joint",
]
