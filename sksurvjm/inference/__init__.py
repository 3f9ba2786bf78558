"""Covariances, tests, the delta method and summary tables, for both model-based estimators."""

from sksurvjm.inference._covariance import (
    MANY_CLUSTERS as MANY_CLUSTERS,
    Covariance as Covariance,
    sandwich as sandwich,
    stand_in_scores as stand_in_scores,
)
from sksurvjm.inference._delta import delta_method as delta_method, slopes as slopes
from sksurvjm.inference._effects import Effects as Effects, Subgroup as Subgroup
from sksurvjm.inference._mixin import RegressionMixin as RegressionMixin
from sksurvjm.inference._regression import Regression as Regression, alike as alike
from sksurvjm.inference._rubin import (
    PooledRegression as PooledRegression,
    pool_regressions as pool_regressions,
    pool_summaries as pool_summaries,
)
from sksurvjm.inference._units import unscaled as unscaled
from sksurvjm.inference._wald import (
    Estimates as Estimates,
    baseline_estimates as baseline_estimates,
    normal_quantile as normal_quantile,
    t_quantile as t_quantile,
    wald_summary as wald_summary,
)
