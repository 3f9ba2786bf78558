"""The display of one metric over the landmarks."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from sksurvjm.cohort import Cohort, OutcomeTable
from sksurvjm.metrics import (
    METRICS,
    Cause,
    Estimate,
    Subgroups,
    Window,
    assess,
    horizons_for,
    read_landmarks,
    read_metrics,
)
from sksurvjm.numerics import Array
from sksurvjm.plotting._display import LineDisplay, group_label, model_name, risks_of
from sksurvjm.plotting._style import time_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

_MOST_TICKS = 12


class LandmarkScoreDisplay(LineDisplay):
    """A metric at each landmark, with its 95% interval.

    Parameters
    ----------
    results : dict of label to dict of landmark to Estimate

    Attributes
    ----------
    ax_, figure_, lines_
        What `plot` drew.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_colon(), id="id", event_time="time", event="death",
    ...                       baseline=["age", "extent"])
    >>> model = sj.FrailtyPHRegressor().fit(X, y)
    >>> display = sj.LandmarkScoreDisplay.from_estimator(model, X, y, landmarks=[0, 365], horizon=1000)
    >>> display.ax_.get_ylabel()
    'AUC'
    """

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: Cohort,
        y: OutcomeTable,
        *,
        landmarks: ArrayLike,
        horizon: float,
        metric: str = "auc",
        name: str | None = None,
        **options: Any,
    ) -> Self:
        """Draw the scores of a fitted model, which sees each history only up to the landmark.

        The other parameters, `ax` among them, are those of `from_predictions`.
        """
        horizons = horizons_for(read_metrics(metric, options.get("threshold")), horizon)
        columns = 0 if len(horizons) == 1 else slice(None)
        risks = {
            s: risks_of(estimator, X, y, s, horizons, options)[:, columns] for s in read_landmarks(landmarks)
        }
        name = model_name(estimator, name)
        return cls.from_predictions(y, risks, horizon=horizon, metric=metric, name=name, X=X, **options)

    @classmethod
    def from_predictions(
        cls,
        y: OutcomeTable,
        risks: Mapping[float, ArrayLike],
        *,
        horizon: float,
        metric: str = "auc",
        cause: Cause = 1,
        threshold: float | None = None,
        name: str = "Model",
        ax: Axes | None = None,
        **options: Any,
    ) -> Self:
        """Draw the scores of risks that were predicted at several landmarks.

        Parameters
        ----------
        y, horizon, cause, **options
            As for :func:`dynamic_auc`; ``by=`` gives one line for each subgroup.
        risks : dict of landmark to risk
            For ``"integrated_brier"``, each risk has 12 columns, at equal steps up to the horizon.
        metric, threshold
            One of the metrics of :func:`compare_models`.
        name : str
            For the legend.
        ax : matplotlib axes, optional
        """
        (chosen,) = read_metrics(metric, threshold)
        horizons = horizons_for([chosen], horizon)

        def compute(window: Window, risk: Array) -> Estimate:
            return chosen.estimate_from_curves(window, risk.reshape(-1, len(horizons)), threshold)

        steps = horizons if len(horizons) > 1 else None
        shared: Any = options
        found = {
            s: assess(metric, y, risk, s, horizon, cause, shared, compute, steps) for s, risk in risks.items()
        }
        if not found:
            raise ValueError("risks is empty; give the risks at one landmark or more.")
        first = found[min(found)]
        if not isinstance(first, Subgroups):
            return cls({name: found}).plot(ax)
        # Groups pair by position, since a missing label is not equal to itself.
        lines = zip(
            first.items(), zip(*(groups.values() for groups in found.values()), strict=True), strict=True
        )
        return cls(
            {group_label(name, *head): dict(zip(found, line, strict=True)) for head, line in lines}
        ).plot(ax)

    def _draw(self, ax: Axes, line: Line2D, result: Mapping[float, Estimate], position: int) -> None:
        landmarks = np.array(sorted(result))
        estimate, _, lower, upper = np.array([list(result[s].figures().values()) for s in landmarks]).T
        # Lines are set slightly apart, so that no interval hides another.
        spacing = np.diff(landmarks).min() if len(landmarks) > 1 else 1.0
        x = landmarks + spacing * 0.35 * ((position + 0.5) / len(self.results) - 0.5)
        line.set(data=(x, estimate), marker="o", markersize=4)
        # One broken line rather than a collection, which a legend would not keep clear of.
        bars = np.column_stack([lower, upper, np.full(len(x), np.nan)]).ravel()
        ax.plot(np.repeat(x, 3), bars, color=line.get_color(), linewidth=1, alpha=0.6)

    def _finish(self, ax: Axes) -> None:
        first: Mapping[float, Estimate] = next(iter(self.results.values()))
        ax.set(xlabel="Landmark", ylabel=METRICS[next(iter(first.values())).metric].label)
        if len(first) <= _MOST_TICKS:
            ax.set_xticks(list(first), [time_text(landmark) for landmark in first])
