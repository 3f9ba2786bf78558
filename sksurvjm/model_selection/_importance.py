"""How much a fitted model's accuracy rests on each baseline column and visit field."""

from collections.abc import Hashable
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from sksurvjm.cohort import Cohort, OutcomeTable
from sksurvjm.exceptions import DataError
from sksurvjm.metrics import (
    Cause,
    Estimate,
    GroupLabels,
    Metric,
    Window,
    horizons_for,
    read_landmarks,
    read_metrics,
    warn_undefined,
)
from sksurvjm.model_selection._bootstrap_copies import one_row_each
from sksurvjm.numerics import Array, Flags, Index
from sksurvjm.prediction import Donors, take_subjects, undefined_warnings

_STEP = 1e-6


def marker_importance(
    model: BaseEstimator,
    X: Cohort,
    y: OutcomeTable,
    *,
    landmarks: ArrayLike,
    horizon: float,
    metric: str = "brier",
    n_repeats: int = 5,
    random_state: int | np.random.RandomState | None = None,
    threshold: float | None = None,
    groups: GroupLabels | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Estimate how much worse a model scores when one input is swapped among the subjects at risk.

    An input is a baseline column, the whole history of a visit field up to the landmark, or the past events.
    The loss is averaged over the landmarks and the repeats. It says what this model relies on, and not what
    a model fitted without the input would lose: two markers that carry the same news share the credit.

    Parameters
    ----------
    model : estimator, Pipeline or search
        Fitted, preferably to other subjects than these.
    X, y : cohort
    landmarks, horizon, metric, threshold
        As for :func:`compare_models`, with one metric. A landmark at which it is undefined is skipped, with
        a warning.
    n_repeats : int, default=5
        The swaps of each input at each landmark.
    random_state : int or RandomState, optional
    groups : str, Series or array of shape (n_subjects,), optional
        Clusters, which the standard errors treat as the independent units.
    **options
        ``cause``, ``sample_weight``, ``weight_type``, ``landmark_origin``, ``censoring`` and
        ``follow_up_end``, as for :func:`compare_models`.

    Returns
    -------
    pandas.DataFrame
        By input, the most important first. ``importance`` is positive if the swap does harm, whichever way
        the metric runs. ``se`` allows for the sampling of the subjects and of the swaps.

    References
    ----------
    Fisher, Rudin and Dominici (2019), Journal of Machine Learning Research 20(177), 1-81.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_colon(), id="id", event_time="time", event="death",
    ...                       baseline=["age", "extent"])
    >>> model = sj.FrailtyPHRegressor().fit(X, y)
    >>> sj.marker_importance(model, X, y, landmarks=[0], horizon=1826, random_state=0).round(3)
            importance     se
    input
    extent       0.012  0.003
    age          0.000  0.000
    """
    (chosen,), rng = read_metrics([metric], threshold), check_random_state(random_state)
    if not isinstance(n_repeats, Integral) or n_repeats < 1:
        raise ValueError(f"n_repeats must be a positive integer; got {n_repeats!r}.")
    X, _, study = one_row_each(X, y, horizon, options | {"groups": groups})
    study.check_model(model)
    windows = {landmark: study.window(landmark) for landmark in read_landmarks(landmarks)}
    losses, skipped = {}, {}
    with undefined_warnings(limit=1):
        for landmark, window in windows.items():
            # Influence passes from subject to subject below, so it is summed by cluster only at the end.
            window = replace(window, units=replace(study.units, cluster=None))
            found = chosen.obstacle(window) or _losses(
                model, X, study.cause, window, chosen, threshold, n_repeats, rng
            )
            if isinstance(found, str):
                skipped[f"{chosen.name} at landmark {landmark:.12g}"] = found
            else:
                losses[landmark] = found
    if not losses:
        reasons = "; ".join(f"{place}: {reason}" for place, reason in skipped.items())
        raise DataError(
            f"The model has no score to lose ({reasons}). Choose other landmarks or a shorter horizon."
        )
    warn_undefined(skipped.items(), "skipped", stacklevel=3)

    share = np.array(list(chosen.landmark_weights({s: windows[s] for s in losses}).values()))
    share /= share.sum()
    inputs, loss, influence, twice = zip(*losses.values(), strict=True)
    everyone = np.arange(len(study.sample_weight))
    units = study.units.among(everyone, study.sample_weight)
    squares = [np.sum(units.terms(everyone, row) ** 2) for row in np.tensordot(share, influence, 1)]
    variance = np.maximum(squares - share**2 @ twice, 0) * units.n / max(units.n - 1, 1)
    table = pd.DataFrame(
        {"importance": share @ loss, "se": np.sqrt(variance)}, pd.Index(inputs[0], name="input")
    )
    table = table.sort_values("importance", ascending=False, kind="stable")
    table.attrs["metric"] = chosen.name
    return table


def _losses(
    model: BaseEstimator,
    X: Cohort,
    cause: Cause,
    window: Window,
    metric: Metric,
    threshold: float | None,
    n_repeats: int,
    rng: np.random.RandomState,
) -> tuple[list[Hashable], Array, Array, Array] | str:
    """Return the inputs, their losses at one landmark and each subject's influence on those, or why not.

    A subject enters a loss both by receiving and by giving. Crediting each row's influence to both counts
    its own noise twice, and the last result is the variance which that adds.
    """
    donors = Donors.read([take_subjects(X, window.subject)], [window.landmark])
    own, inputs = np.arange(len(window.subject)), donors.inputs
    horizons, each = horizons_for([metric], window.horizon), np.eye(len(inputs), dtype=bool)

    def score(donor: Index, swapped: Flags) -> Estimate:
        risks = donors.risks(model, own, donor, swapped, horizons, cause)
        return metric.estimate_from_curves(window, np.clip(risks, 0, 1), threshold)

    if (intact := score(own, each[0])).undefined:
        return intact.undefined
    best, spread = _utility(metric, intact)
    loss, influence, twice = (
        np.zeros(len(inputs)),
        np.zeros((len(inputs), len(spread))),
        np.zeros(len(inputs)),
    )
    for _ in range(n_repeats):
        # Systematic sampling by weight, which for equal weights takes each subject once.
        marks = (rng.permutation(own) + rng.uniform()) * window.sample_weight.mean()
        donor = np.minimum(np.searchsorted(np.cumsum(window.sample_weight), marks), own[-1])
        for j, swapped in enumerate(each):
            value, moved = _utility(metric, score(donor, swapped))
            received = (spread - moved) / n_repeats
            loss[j] += (best - value) / n_repeats
            influence[j] += received + np.bincount(
                window.subject[donor], received[window.subject], len(spread)
            )
            twice[j] += received @ received
    return inputs, loss, influence, twice


def _utility(metric: Metric, found: Estimate) -> tuple[float, Array]:
    """Return a score for which higher is better, and each subject's influence on it."""
    value = metric.utility(found.estimate)
    return value, found.influence * (metric.utility(found.estimate + _STEP) - value) / _STEP
