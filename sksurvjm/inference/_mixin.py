"""The tests and contrasts that every model with regression terms offers."""

import warnings
from collections.abc import Collection, Hashable

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from sksurvjm.cohort import Outcome, Rows
from sksurvjm.exceptions import UndefinedWarning, first_few
from sksurvjm.formula import hypotheses
from sksurvjm.hazard import Spells, join_outcome, transitions_of
from sksurvjm.inference._contrast import Values, contrast_table
from sksurvjm.inference._regression import Regression


class RegressionMixin:
    """Tests and contrasts in the user's variables, under whichever covariance the fit has."""

    def _regression(self) -> Regression:
        """Return the fit's regression terms, or raise NotFittedError."""
        raise NotImplementedError

    def _inputs(self) -> list[Hashable]:
        """Return the columns that reached the regression, whether or not it uses them."""
        return list(getattr(self, "feature_names_in_", ()))

    def _spells_at_risk(self, rows: Rows, outcome: Outcome) -> dict[str, Spells]:
        """Return the follow-up for each hazard that some data have, on its clock and with its event as 1."""
        transitions, gap_time = transitions_of(rows, outcome), getattr(self, "time_scale", None) == "gap"
        spells = join_outcome(rows, outcome, transitions)
        return {
            part: transitions.spells(spells, k, gap_time)[1] for k, part in enumerate(transitions.parts())
        }

    def _unadjusted(self, variables: Collection[Hashable]) -> BaseEstimator:
        """Return an unfitted, unpenalised model with only the terms in some variables."""
        raise TypeError(
            f"A {type(self).__name__} cannot be refitted one variable at a time. For unadjusted ratios, "
            "tabulate a FrailtyPHRegressor or a FineGrayRegressor."
        )

    @property
    def coef_covariance_(self) -> pd.DataFrame:
        """The covariance of the regression terms, indexed both ways like ``summary()``."""
        regression = self._regression()
        return pd.DataFrame(regression.covariance.matrix, regression.index, regression.index, copy=True)

    def contrast(self, a: Values, b: Values, part: str = "hazard", *, level: float = 0.95) -> pd.DataFrame:
        """Return the log hazard ratio of covariate values `a` against `b`.

        Any frailty and random effects are the same on both sides. Any offset is included.

        Parameters
        ----------
        a, b : dict or dataframe
            Values by column, such as ``{"age": 70, "sex": "f"}``; a list or a frame gives several, and one
            row is compared with each. A variable that is left out is the same on both sides, and must be
            given if the answer depends on it. ``"time"`` and associations, such as ``"value(bili)"``, are
            variables too.
        part : str, default="hazard"
            A part of ``summary()``. For a marker, the result is the difference in its linear predictor.
        level : float, default=0.95

        Returns
        -------
        pandas.DataFrame
            A row for each pair. ``coef``, ``se``, ``lower``, ``upper`` and ``p`` are on the log scale, as in
            ``summary()``, and ``hazard_ratio`` is the exponential of ``coef``.
        """
        return contrast_table(self._regression(), a, b, part, level, self._inputs())

    def anova(self) -> pd.DataFrame:
        """Test each variable: the Wald test that all the terms which hold it are zero.

        Returns
        -------
        pandas.DataFrame
            Indexed by ``(part, variable)``, with ``chi2``, ``df`` and ``p``. A row ``"age (non-linear)"``
            tests that a spline or polynomial is a straight line, ``"age:sex"`` tests an interaction with any
            that contain it, and ``"GLOBAL"`` tests all terms. In a hazard, ``"time"`` tests that no effect
            changes. With few clusters, or after pooling, ``p`` is from an F distribution.
        """
        regression = self._regression()
        if regression.covariance.kind == "given":
            raise ValueError("A model from from_parameters has no standard errors, so it gives no tests.")
        keys, rows = [], []
        for part, design in regression.designs.items():
            for name, weights in hypotheses(design):
                chi2, p = regression.test(regression.widen(part, weights))
                keys.append((part, name))
                rows.append((chi2, len(weights), p))
        index = pd.MultiIndex.from_tuples(keys, names=["part", "variable"])
        table = pd.DataFrame(rows, index, ["chi2", "df", "p"])
        if (undefined := np.isnan(table["chi2"].to_numpy(np.float64))).any():
            warnings.warn(
                f"The tests of {first_few(index[undefined])} are NaN: they have more terms than the clusters "
                "or events can tell apart, or a term with no standard error.",
                UndefinedWarning,
                stacklevel=2,
            )
        return table
