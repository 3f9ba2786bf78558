"""Fine and Gray's model of a cumulative incidence. Its likelihood is in `likelihood/_subdistribution`."""

from sksurvjm.frailty.fine_gray._estimator import FineGrayRegressor as FineGrayRegressor
