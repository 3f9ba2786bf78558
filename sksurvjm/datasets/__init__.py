"""Real data sets (``load_*``) and simulators (``make_*``), as the tables that users hold."""

from sksurvjm.datasets._history_truth import HistoryTruth
from sksurvjm.datasets._load import load_cgd, load_colon, load_heart, load_kidney, load_pbc, load_rats
from sksurvjm.datasets._make_frailty import FrailtyTruth, make_frailty
from sksurvjm.datasets._make_history import make_admissions, make_examinations, make_illness_death
from sksurvjm.datasets._make_hospital import make_hospital
from sksurvjm.datasets._make_joint import JointTruth, make_joint

__all__ = [
    "FrailtyTruth",
    "HistoryTruth",
    "JointTruth",
    "load_cgd",
    "load_colon",
    "load_heart",
    "load_kidney",
    "load_pbc",
    "load_rats",
    "make_admissions",
    "make_examinations",
    "make_frailty",
    "make_hospital",
    "make_illness_death",
    "make_joint",
]
