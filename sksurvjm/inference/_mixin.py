"""The tests and contrasts that every model with regression terms offers."""

import pandas as pd

from sksurvjm.inference._regression import Regression


class RegressionMixin:
    """Tests and contrasts in the user's variables, under whichever covariance the fit has."""

    def _regression(self) -> Regression:
        """Return the fit's regression terms, or raise NotFittedError."""
        raise NotImplementedError

    @property
    def coef_covariance_(self) -> pd.DataFrame:
        """The covariance of the regression terms, indexed both ways like ``summary()``."""
        regression = self._regression()
        return pd.DataFrame(regression.covariance.matrix, regression.index, regression.index, copy=True)
