"""Real data sets (``load_*``) and simulators (``make_*``), as the tables that users hold."""

from sksurvjm.datasets._load import load_cgd, load_heart, load_kidney, load_pbc, load_rats

__all__ = ["load_cgd", "load_heart", "load_kidney", "load_pbc", "load_rats"]
