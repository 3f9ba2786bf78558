"""Predictions from a fitted `FrailtyPHRegressor`.

A request passes through the files in this order:

- `_methods` and `_risk_scores` hold the estimator's own methods.
- `_past_events` and `_covariate_paths` read each subject's state and covariates, past and future.
- `_posterior` updates their frailties by that past.
- `_plan` chooses how finely to cut the future, `_partition` cuts it, and `_increments` sums each hazard over
  the pieces.
- `_product_integral` turns those increments into the probabilities of the states; `_renewals` counts
  recurrences on the gap clock.
- `_estimates` and `_standard_errors` run that for a whole cohort, a few subjects at a time.
- `_unseen_states` averages the result over the states that a subject may have entered unseen.

`_delta_method` gives standard errors to anything else that is computed from a fit, such as an adjusted curve.
"""

from sksurvjm.frailty.predict._methods import Predictions as Predictions, RecordEstimator as RecordEstimator
