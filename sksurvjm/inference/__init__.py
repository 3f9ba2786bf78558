"""Covariances, tests, the delta method and summary tables, for both model-based estimators."""

from sksurvjm.inference._wald import (
    baseline_table as baseline_table,
    normal_quantile as normal_quantile,
    wald_table as wald_table,
)
