"""The public ROC, decision and calibration curves. They take the arguments of `dynamic_auc`."""

from functools import partial
from typing import Unpack

from numpy.typing import ArrayLike

from sksurvjm.cohort import OutcomeTable, PerSubject
from sksurvjm.metrics import _curves
from sksurvjm.metrics._assess import Options, assess
from sksurvjm.metrics._inputs import Risk
from sksurvjm.metrics._results import Calibration, DecisionCurve, RocCurve, Subgroups
from sksurvjm.metrics._study import Cause


def dynamic_roc_curve(
    y: OutcomeTable,
    risk: Risk,
    *,
    landmark: PerSubject,
    horizon: float,
    cause: Cause = 1,
    **options: Unpack[Options],
) -> RocCurve | Subgroups:
    """Estimate the shares of cases and of controls whose risk reaches each threshold.

    Parameters are those of :func:`dynamic_auc`. Returns a `RocCurve`.

    References
    ----------
    Heagerty, Lumley and Pepe (2000), Biometrics 56, 337-344.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> import pandas as pd
    >>> y = pd.DataFrame({"time": [1, 2, 2.5, 4, 5, 6], "event": [1, 1, 0, 1, 0, 0]})
    >>> risk = [0.9, 0.4, 0.3, 0.5, 0.2, 0.1]
    >>> sj.dynamic_roc_curve(y, risk, landmark=0, horizon=3).table.head(4).round(2)
       threshold   fpr  tpr
    0        inf  0.00  0.0
    1        0.9  0.00  0.5
    2        0.5  0.33  0.5
    3        0.4  0.33  1.0
    """
    return assess("auc", y, risk, landmark, horizon, cause, options, _curves.window_roc_curve)


def dynamic_decision_curve(
    y: OutcomeTable,
    risk: Risk,
    *,
    landmark: PerSubject,
    horizon: float,
    thresholds: ArrayLike | None = None,
    cause: Cause = 1,
    **options: Unpack[Options],
) -> DecisionCurve | Subgroups:
    """Estimate the net benefit at each of `thresholds`, by default 0.01 to 0.99.

    The other parameters are those of :func:`dynamic_auc`. Returns a `DecisionCurve`.

    References
    ----------
    Vickers and Elkin (2006), Medical Decision Making 26, 565-574.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> import pandas as pd
    >>> y = pd.DataFrame({"time": [1, 2, 2.5, 4, 5, 6], "event": [1, 1, 0, 1, 0, 0]})
    >>> risk = [0.9, 0.4, 0.3, 0.5, 0.2, 0.1]
    >>> curve = sj.dynamic_decision_curve(y, risk, landmark=0, horizon=3, thresholds=[0.25, 0.6])
    >>> curve.table[["net_benefit", "treat_all"]].round(2)
               net_benefit  treat_all
    threshold
    0.25              0.26       0.11
    0.60              0.17      -0.67
    """
    compute = partial(_curves.window_decision_curve, thresholds=thresholds)
    return assess("net_benefit", y, risk, landmark, horizon, cause, options, compute)


def dynamic_calibration(
    y: OutcomeTable,
    risk: Risk,
    *,
    landmark: PerSubject,
    horizon: float,
    cause: Cause = 1,
    n_groups: int = 10,
    **options: Unpack[Options],
) -> Calibration | Subgroups:
    """Estimate the risk that is observed among subjects with a given predicted risk.

    Parameters
    ----------
    y, risk, landmark, horizon, cause, **options
        As for :func:`dynamic_auc`.
    n_groups : int, default=10
        The number of groups, cut at quantiles of the risk, in the grouped curve.

    Returns
    -------
    Calibration
        The grouped ``table``, the smooth ``curve`` (a weighted logistic regression on a natural spline of the
        predicted log odds), and the estimates ``observed_over_expected``, ``slope`` and ``ici``.

    References
    ----------
    Austin, Harrell and van Klaveren (2020), Statistics in Medicine 39, 2714-2742.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> import pandas as pd
    >>> y = pd.DataFrame({"time": [1, 2, 2.5, 4, 5, 6], "event": [1, 1, 0, 1, 0, 0]})
    >>> risk = [0.9, 0.4, 0.3, 0.5, 0.2, 0.1]
    >>> round(sj.dynamic_calibration(y, risk, landmark=0, horizon=3).observed_over_expected.estimate, 3)
    0.833
    """
    compute = partial(_curves.window_calibration, n_groups=n_groups)
    return assess("ici", y, risk, landmark, horizon, cause, options, compute, label="calibration")
