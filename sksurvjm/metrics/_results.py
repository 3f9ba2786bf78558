"""The results that are more than one number: curves, and results by subgroup."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import pandas as pd

from sksurvjm.metrics._estimate import Estimate, MetricResult, group_difference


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


def by_group(labels: Sequence[Hashable], tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Stack a table for each subgroup under its label, which may be a tuple or missing."""
    table = pd.concat(tables)
    groups = pd.Index(labels, name="group", tupleize_cols=False).repeat([len(each) for each in tables])
    return table.set_axis(pd.MultiIndex.from_arrays([groups, table.index]))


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

    # Whether the estimates have an influence for each of the study's units, and not only for their own rows.
    same_units = False

    def differences(self) -> pd.DataFrame:
        """Return each subgroup's estimate less that of each one before it, with a 95% interval and ``p``.

        The index is ``(group, versus, metric)``. A cluster or a patient may be in several subgroups.
        """
        if any(isinstance(result, DecisionCurve) for result in self.values()):
            raise ValueError(
                "Decision curves have no one difference; use dynamic_net_benefit at a threshold."
            )
        rows = {
            (group, versus, first.metric): group_difference(first, second, same_units=self.same_units)
            for versus, group in combinations(self, 2)
            for first, second in zip(self[group]._estimates(), self[versus]._estimates(), strict=True)
        }
        levels = [pd.Index([key[j] for key in rows], tupleize_cols=False) for j in range(3)]
        index = pd.MultiIndex.from_arrays(levels, names=["group", "versus", "metric"])
        return pd.DataFrame(list(rows.values()), index, ["estimate", "se", "lower", "upper", "p"])

    def summary(self) -> pd.DataFrame:
        """Return the subgroups' summaries in one table; ``sparse`` flags those too small to judge."""
        return by_group(list(self), [result.summary() for result in self.values()])

    __repr__ = MetricResult.__repr__
    _repr_html_ = MetricResult._repr_html_
