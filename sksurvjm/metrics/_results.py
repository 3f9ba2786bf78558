"""The results that are more than one number: curves, and results by subgroup."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from sksurvjm.metrics._estimate import Estimate, MetricResult


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class RocCurve(MetricResult):
    """The ROC curve of a risk at a landmark.

    Attributes
    ----------
    table : DataFrame
        ``threshold``, and the shares of controls (``fpr``) and cases (``tpr``) with at least that risk.
    auc : Estimate

    Examples
    --------
    >>> import sksurvjm as sj
    >>> import pandas as pd
    >>> y = pd.DataFrame({"time": [1, 2, 2.5, 4, 5, 6], "event": [1, 1, 0, 1, 0, 0]})
    >>> risk = [0.9, 0.4, 0.3, 0.5, 0.2, 0.1]
    >>> round(sj.dynamic_roc_curve(y, risk, landmark=0, horizon=3).auc.estimate, 3)
    0.833
    """

    table: pd.DataFrame
    auc: Estimate

    def _estimates(self) -> Sequence[Estimate]:
        return [self.auc]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DecisionCurve(MetricResult):
    """Net benefit over a range of risk thresholds.

    Attributes
    ----------
    table : DataFrame
        Indexed by threshold: ``net_benefit``, ``se``, ``lower``, ``upper``, and ``treat_all``, the net
        benefit of acting on everyone.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> import pandas as pd
    >>> y = pd.DataFrame({"time": [1, 2, 2.5, 4, 5, 6], "event": [1, 1, 0, 1, 0, 0]})
    >>> risk = [0.9, 0.4, 0.3, 0.5, 0.2, 0.1]
    >>> list(sj.dynamic_decision_curve(y, risk, landmark=0, horizon=3, thresholds=[0.25]).table)
    ['net_benefit', 'se', 'lower', 'upper', 'treat_all']
    """

    table: pd.DataFrame

    def summary(self) -> pd.DataFrame:
        """Return the table with the counts."""
        return self.table.assign(**self.counts._asdict(), sparse=self.sparse)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Calibration(MetricResult):
    """How the observed risk compares with the predicted one.

    Attributes
    ----------
    table : DataFrame
        One row per group of similar predictions: ``n_at_risk``, ``n_cases``, the mean ``predicted`` risk,
        and the ``observed`` risk with its 95% interval, ``lower`` and ``upper``.
    curve : DataFrame
        The smooth curve: ``predicted``, ``observed``, ``lower`` and ``upper``.
    observed_over_expected : Estimate
        Below 1 if the risks are too high on average.
    slope : Estimate
        Of the outcome's log odds on the predicted log odds; below 1 if the risks are too extreme.
    ici : Estimate
        The integrated calibration index: the mean distance between a prediction and the smooth curve.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> import pandas as pd
    >>> y = pd.DataFrame({"time": [1, 2, 2.5, 4, 5, 6], "event": [1, 1, 0, 1, 0, 0]})
    >>> risk = [0.9, 0.4, 0.3, 0.5, 0.2, 0.1]
    >>> groups = sj.dynamic_calibration(y, risk, landmark=0, horizon=3, n_groups=2).table
    >>> groups[["predicted", "observed"]].round(2)
                predicted  observed
    risk_group
    0                 0.2       0.0
    1                 0.6       0.6
    """

    table: pd.DataFrame
    curve: pd.DataFrame
    observed_over_expected: Estimate
    slope: Estimate
    ici: Estimate

    def _estimates(self) -> Sequence[Estimate]:
        return [self.observed_over_expected, self.slope, self.ici]


class Subgroups(dict[Hashable, Any]):
    """A result for each subgroup, by the subgroup's label.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> import pandas as pd
    >>> y = pd.DataFrame({"time": [1, 2, 2.5, 4, 5, 6], "event": [1, 1, 0, 1, 0, 0]})
    >>> risk = [0.9, 0.4, 0.3, 0.5, 0.2, 0.1]
    >>> by_sex = sj.dynamic_brier(y, risk, landmark=0, horizon=3, by=["f", "m", "f", "m", "f", "m"])
    >>> round(by_sex["m"].estimate, 3)
    0.207
    """

    def summary(self) -> pd.DataFrame:
        """Return the subgroups' summaries in one table; ``sparse`` flags those too small to judge."""
        tables = [result.summary() for result in self.values()]
        return pd.concat(tables, keys=pd.Index(list(self), tupleize_cols=False), names=["group"])

    __repr__ = MetricResult.__repr__
    _repr_html_ = MetricResult._repr_html_
