"""The public scores. All take ``(y, risk, *, landmark, horizon)`` and the options of `dynamic_auc`."""

from functools import partial
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from sksurvjm.base import WeightType, read_grid
from sksurvjm.cohort import Cohort, OutcomeTable, PerSubject
from sksurvjm.metrics._assess import Options, assess
from sksurvjm.metrics._estimate import Estimate
from sksurvjm.metrics._inputs import Risk
from sksurvjm.metrics._labels import GroupLabels
from sksurvjm.metrics._registry import METRICS, check_threshold
from sksurvjm.metrics._results import Subgroups
from sksurvjm.metrics._study import Cause, Origin


def dynamic_auc(
    y: OutcomeTable,
    risk: Risk,
    *,
    landmark: PerSubject,
    horizon: float,
    cause: Cause = 1,
    X: Cohort | None = None,
    by: GroupLabels | None = None,
    censoring: BaseEstimator | None = None,
    landmark_origin: Origin = "zero",
    sample_weight: PerSubject | None = None,
    weight_type: WeightType = "sampling",
    follow_up_end: PerSubject | str | None = None,
    groups: GroupLabels | None = None,
) -> Estimate | Subgroups:
    """Estimate the probability that a case has a higher risk than a control.

    Among the subjects at risk at the landmark (``entry <= landmark < time``), a case has the event in
    ``(landmark, landmark + horizon]``. Everyone else is a control, also after a competing event. Subjects
    censored inside the window are stood for by the rest, through weights. Equal risks count a half. An event
    that is known only to lie between two examinations is shared among the times that it can have had.

    Parameters
    ----------
    y : dataframe or structured array
        The outcome, one row per subject.
    risk : Series or array of shape (n_subjects,)
        Higher is riskier; ignored for subjects not at risk. A Series from :func:`predict_risk` must have
        the ids of `y`, and this landmark, horizon and cause.
    landmark : float, Series or array of shape (n_subjects,)
    horizon : float
    cause : int, str or list of them, default=1
        A final event, by its code or its name, or ``"any"`` of them. Or the name of an event in the history
        of `X`, with which the final event then competes; those who have had it are not at risk if it happens
        only once. A list is the first of its events.
    X : dataframe, optional
        The cohort. Needed for the events in its history, for gaps in risk, for a `censoring` model and for
        the name of a column.
    by : str, Series or array of shape (n_subjects,), or a list of those, optional
        A baseline column of `X`, or labels; several give a subgroup for each combination. Each is scored
        alone, with its own Kaplan-Meier weights; a `censoring` model is fitted to all of them together.
    censoring : estimator, optional
        A survival model for flat data, such as ``FrailtyPHRegressor(frailty=None, formula="age")``. A clone
        is fitted to the censorings in the window, from the baseline columns and the last values at the
        landmark. By default the weights are Kaplan-Meier's, which needs censoring unrelated to risk.
    landmark_origin : {"zero", "entry"}, default="zero"
        With ``"entry"`` the landmark counts from each subject's entry.
    sample_weight : Series or array of shape (n_subjects,), optional
    weight_type : {"sampling", "counts"}, default="sampling"
        Sampling weights say how many people each subject stands for, and their scale changes nothing. Counts
        give the result of a table in which each subject is repeated that many times.
    follow_up_end : float, Series, array of shape (n_subjects,) or str, optional
        Each subject's time of the data extract, on the study clock, or the baseline column that holds it.
        Only those whose window ends by then are scored, cases or not. A cohort that was made with `extract`
        knows it.
    groups : str, Series or array of shape (n_subjects,), optional
        Clusters, which the standard errors then treat as the independent units; by default, the cohort's
        `patient`.

    Returns
    -------
    Estimate
        With ``estimate``, ``se``, ``lower``, ``upper``, ``n_at_risk`` and ``n_cases``; NaN, with an
        `UndefinedWarning`, if there is no case or no control. With `by`, `Subgroups` of these.

    References
    ----------
    Blanche, Dartigues and Jacqmin-Gadda (2013), Statistics in Medicine 32, 5381-5397.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> import pandas as pd
    >>> y = pd.DataFrame({"time": [1, 2, 2.5, 4, 5, 6], "event": [1, 1, 0, 1, 0, 0]})
    >>> risk = [0.9, 0.4, 0.3, 0.5, 0.2, 0.1]
    >>> round(sj.dynamic_auc(y, risk, landmark=0, horizon=3).estimate, 3)
    0.833
    """
    options = Options(X=X, by=by, censoring=censoring, landmark_origin=landmark_origin, groups=groups)
    options |= Options(sample_weight=sample_weight, weight_type=weight_type, follow_up_end=follow_up_end)
    return assess("auc", y, risk, landmark, horizon, cause, options)


def dynamic_concordance(
    y: OutcomeTable,
    risk: Risk,
    *,
    landmark: PerSubject,
    horizon: float,
    cause: Cause = 1,
    **options: Unpack[Options],
) -> Estimate | Subgroups:
    """Estimate the probability that a case has a higher risk than a control or a later case.

    This is the concordance truncated at the horizon and weighted for censoring. Cases at the same time are
    not compared. Parameters and result are those of :func:`dynamic_auc`.

    References
    ----------
    Uno, Cai, Pencina, D'Agostino and Wei (2011), Statistics in Medicine 30, 1105-1117.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> import pandas as pd
    >>> y = pd.DataFrame({"time": [1, 2, 2.5, 4, 5, 6], "event": [1, 1, 0, 1, 0, 0]})
    >>> risk = [0.9, 0.4, 0.3, 0.5, 0.2, 0.1]
    >>> round(sj.dynamic_concordance(y, risk, landmark=0, horizon=3).estimate, 3)
    0.852
    """
    return assess("concordance", y, risk, landmark, horizon, cause, options)


def dynamic_brier(
    y: OutcomeTable,
    risk: Risk,
    *,
    landmark: PerSubject,
    horizon: float,
    cause: Cause = 1,
    **options: Unpack[Options],
) -> Estimate | Subgroups:
    """Estimate the mean squared difference between being a case (1 or 0) and the predicted probability.

    Lower is better. Parameters and result are those of :func:`dynamic_auc`, but the score is defined even
    when there is no case.

    References
    ----------
    Graf, Schmoor, Sauerbrei and Schumacher (1999), Statistics in Medicine 18, 2529-2545.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> import pandas as pd
    >>> y = pd.DataFrame({"time": [1, 2, 2.5, 4, 5, 6], "event": [1, 1, 0, 1, 0, 0]})
    >>> risk = [0.9, 0.4, 0.3, 0.5, 0.2, 0.1]
    >>> round(sj.dynamic_brier(y, risk, landmark=0, horizon=3).estimate, 3)
    0.128
    """
    return assess("brier", y, risk, landmark, horizon, cause, options)


def dynamic_scaled_brier(
    y: OutcomeTable,
    risk: Risk,
    *,
    landmark: PerSubject,
    horizon: float,
    cause: Cause = 1,
    **options: Unpack[Options],
) -> Estimate | Subgroups:
    """Estimate one minus the Brier score over that of a model with no covariates.

    That model gives everyone the observed risk and scores 0; a perfect one scores 1. Parameters and result
    are those of :func:`dynamic_auc`.

    References
    ----------
    Kattan and Gerds (2018), Diagnostic and Prognostic Research 2, 7.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> import pandas as pd
    >>> y = pd.DataFrame({"time": [1, 2, 2.5, 4, 5, 6], "event": [1, 1, 0, 1, 0, 0]})
    >>> risk = [0.9, 0.4, 0.3, 0.5, 0.2, 0.1]
    >>> round(sj.dynamic_scaled_brier(y, risk, landmark=0, horizon=3).estimate, 3)
    0.422
    """
    return assess("scaled_brier", y, risk, landmark, horizon, cause, options)


def dynamic_integrated_brier(
    y: OutcomeTable,
    risk: Risk,
    *,
    landmark: PerSubject,
    horizon: ArrayLike,
    cause: Cause = 1,
    **options: Unpack[Options],
) -> Estimate | Subgroups:
    """Estimate the Brier score averaged over all horizons from 0 to the last, by the trapezoid rule.

    Parameters
    ----------
    y, landmark, cause, **options
        As for :func:`dynamic_auc`.
    risk : dataframe or array of shape (n_subjects, n_horizons)
        The probability of the event within each horizon, such as ``1 - predict_survival(...)``.
    horizon : array of shape (n_horizons,)
        Positive and increasing, counted from the landmark.

    Returns
    -------
    Estimate

    References
    ----------
    Graf, Schmoor, Sauerbrei and Schumacher (1999), Statistics in Medicine 18, 2529-2545.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> import pandas as pd
    >>> y = pd.DataFrame({"time": [1, 2, 2.5, 4, 5, 6], "event": [1, 1, 0, 1, 0, 0]})
    >>> risk = [0.9, 0.4, 0.3, 0.5, 0.2, 0.1]
    >>> risks = pd.DataFrame({"by 1.5": [each / 2 for each in risk], "by 3": risk})
    >>> round(sj.dynamic_integrated_brier(y, risks, landmark=0, horizon=[1.5, 3]).estimate, 3)
    0.069
    """
    read_grid(horizon, "horizon")
    horizons = np.asarray(horizon, dtype=np.float64)
    if horizons.ndim != 1 or len(horizons) < 2 or not (np.diff(horizons, prepend=0) > 0).all():
        raise ValueError(f"horizon must list two or more positive, increasing horizons; got {horizon!r}.")
    compute = partial(METRICS["integrated_brier"].estimate, horizons=horizons)
    return assess("integrated_brier", y, risk, landmark, horizons[-1], cause, options, compute, horizons)


def dynamic_log_loss(
    y: OutcomeTable,
    risk: Risk,
    *,
    landmark: PerSubject,
    horizon: float,
    cause: Cause = 1,
    **options: Unpack[Options],
) -> Estimate | Subgroups:
    """Estimate the mean negative log of the probability given to what happened.

    Lower is better. Probabilities below 1e-7 count as 1e-7. Parameters and result are those of
    :func:`dynamic_auc`.

    References
    ----------
    Graf, Schmoor, Sauerbrei and Schumacher (1999), Statistics in Medicine 18, 2529-2545.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> import pandas as pd
    >>> y = pd.DataFrame({"time": [1, 2, 2.5, 4, 5, 6], "event": [1, 1, 0, 1, 0, 0]})
    >>> risk = [0.9, 0.4, 0.3, 0.5, 0.2, 0.1]
    >>> round(sj.dynamic_log_loss(y, risk, landmark=0, horizon=3).estimate, 3)
    0.397
    """
    return assess("log_loss", y, risk, landmark, horizon, cause, options)


def dynamic_net_benefit(
    y: OutcomeTable,
    risk: Risk,
    *,
    landmark: PerSubject,
    horizon: float,
    threshold: float,
    cause: Cause = 1,
    **options: Unpack[Options],
) -> Estimate | Subgroups:
    """Estimate the net benefit of acting on everyone whose risk is at least `threshold`.

    That is the true positives per subject, less the false positives times ``threshold / (1 - threshold)``.
    The other parameters and the result are those of :func:`dynamic_auc`.

    References
    ----------
    Vickers and Elkin (2006), Medical Decision Making 26, 565-574.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> import pandas as pd
    >>> y = pd.DataFrame({"time": [1, 2, 2.5, 4, 5, 6], "event": [1, 1, 0, 1, 0, 0]})
    >>> risk = [0.9, 0.4, 0.3, 0.5, 0.2, 0.1]
    >>> round(sj.dynamic_net_benefit(y, risk, landmark=0, horizon=3, threshold=0.25).estimate, 3)
    0.259
    """
    check_threshold(threshold)
    compute = partial(METRICS["net_benefit"].estimate, threshold=threshold)
    return assess("net_benefit", y, risk, landmark, horizon, cause, options, compute)


def dynamic_sensitivity(
    y: OutcomeTable,
    risk: Risk,
    *,
    landmark: PerSubject,
    horizon: float,
    threshold: float,
    cause: Cause = 1,
    **options: Unpack[Options],
) -> Estimate | Subgroups:
    """Estimate the share of the cases whose risk is at least `threshold`.

    The other parameters and the result are those of :func:`dynamic_auc`.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> import pandas as pd
    >>> y = pd.DataFrame({"time": [1, 2, 2.5, 4, 5, 6], "event": [1, 1, 0, 1, 0, 0]})
    >>> risk = [0.9, 0.4, 0.3, 0.5, 0.2, 0.1]
    >>> round(sj.dynamic_sensitivity(y, risk, landmark=0, horizon=3, threshold=0.45).estimate, 3)
    0.5
    """
    check_threshold(threshold)
    compute = partial(METRICS["sensitivity"].estimate, threshold=threshold)
    return assess("sensitivity", y, risk, landmark, horizon, cause, options, compute)


def dynamic_specificity(
    y: OutcomeTable,
    risk: Risk,
    *,
    landmark: PerSubject,
    horizon: float,
    threshold: float,
    cause: Cause = 1,
    **options: Unpack[Options],
) -> Estimate | Subgroups:
    """Estimate the share of the controls whose risk is below `threshold`.

    The other parameters and the result are those of :func:`dynamic_auc`.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> import pandas as pd
    >>> y = pd.DataFrame({"time": [1, 2, 2.5, 4, 5, 6], "event": [1, 1, 0, 1, 0, 0]})
    >>> risk = [0.9, 0.4, 0.3, 0.5, 0.2, 0.1]
    >>> round(sj.dynamic_specificity(y, risk, landmark=0, horizon=3, threshold=0.45).estimate, 3)
    0.667
    """
    check_threshold(threshold)
    compute = partial(METRICS["specificity"].estimate, threshold=threshold)
    return assess("specificity", y, risk, landmark, horizon, cause, options, compute)
