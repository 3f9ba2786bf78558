"""Displays of one landmark: ROC, calibration and decision curves."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator

from sksurvjm.cohort import Cohort, OutcomeTable, PerSubject
from sksurvjm.metrics import (
    Calibration,
    DecisionCurve,
    RocCurve,
    Subgroups,
    dynamic_calibration,
    dynamic_decision_curve,
    dynamic_roc_curve,
)
from sksurvjm.plotting._display import LineDisplay, group_label, model_name, risks_of
from sksurvjm.plotting._style import REFERENCE_LINE

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D


class _CurveDisplay(LineDisplay):
    _metric: ClassVar[Callable[..., Any]]

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: Cohort,
        y: OutcomeTable,
        *,
        landmark: PerSubject,
        horizon: float,
        name: str | None = None,
        ax: Axes | None = None,
        **options: Any,
    ) -> Self:
        """Draw the curve of a fitted model, which sees each history only up to the landmark.

        The other parameters are those of `from_predictions`.
        """
        risk = risks_of(estimator, X, y, landmark, np.array([horizon]), options)[:, 0]
        name = model_name(estimator, name)
        return cls.from_predictions(
            y, risk, landmark=landmark, horizon=horizon, name=name, ax=ax, X=X, **options
        )

    @classmethod
    def from_predictions(
        cls,
        y: OutcomeTable,
        risk: PerSubject,
        *,
        landmark: PerSubject,
        horizon: float,
        name: str = "Model",
        ax: Axes | None = None,
        **options: Any,
    ) -> Self:
        """Draw the curve of some risks, or one curve for each subgroup.

        Parameters
        ----------
        y, risk, landmark, horizon, **options
            As for the metric that the display shows; ``by=`` gives the subgroups.
        name : str
            For the legend.
        ax : matplotlib axes, optional
        """
        result = cls._metric(y, risk, landmark=landmark, horizon=horizon, **options)
        if isinstance(result, Subgroups):
            return cls({group_label(name, group, r): r for group, r in result.items()}).plot(ax)
        return cls({name: result}).plot(ax)


class RocDisplay(_CurveDisplay):
    """ROC curves, as :func:`dynamic_roc_curve` estimates them.

    Parameters
    ----------
    results : dict of label to RocCurve

    Attributes
    ----------
    ax_, figure_, lines_
        What `plot` drew.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> import pandas as pd
    >>> y = pd.DataFrame({"time": [1, 2, 2.5, 4, 5, 6], "event": [1, 1, 0, 1, 0, 0]})
    >>> risk = [0.9, 0.4, 0.3, 0.5, 0.2, 0.1]
    >>> sj.RocDisplay.from_predictions(y, risk, landmark=0, horizon=3).lines_[0].get_label()
    'Model (AUC 0.833)'
    """

    _metric = staticmethod(dynamic_roc_curve)

    def _label(self, label: Hashable, result: RocCurve) -> str:
        return f"{label} (AUC {result.auc.estimate:.3f})"

    def _draw(self, ax: Axes, line: Line2D, result: RocCurve, position: int) -> None:
        line.set_data(result.table["fpr"], result.table["tpr"])

    def _finish(self, ax: Axes) -> None:
        ax.plot([0, 1], [0, 1], **REFERENCE_LINE)
        limits = (-0.02, 1.02)
        ax.set(xlabel="1 - specificity", ylabel="Sensitivity", xlim=limits, ylim=limits, aspect="equal")


class CalibrationDisplay(_CurveDisplay):
    """Observed against predicted risk, as :func:`dynamic_calibration` estimates it.

    Parameters
    ----------
    results : dict of label to Calibration
    detail : bool, default=True
        Draw each smooth curve's 95% band, and the groups as points with their intervals.

    Attributes
    ----------
    ax_, figure_, lines_
        What `plot` drew.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> import pandas as pd
    >>> y = pd.DataFrame({"time": [1, 2, 2.5, 4, 5, 6], "event": [1, 1, 0, 1, 0, 0]})
    >>> risk = [0.9, 0.4, 0.3, 0.5, 0.2, 0.1]
    >>> sj.CalibrationDisplay.from_predictions(y, risk, landmark=0, horizon=3).ax_.get_ylabel()
    'Observed risk'
    """

    _metric = staticmethod(dynamic_calibration)

    def __init__(self, results: Mapping[Any, Calibration], *, detail: bool = True) -> None:
        super().__init__(results)
        self.detail = detail

    def _draw(self, ax: Axes, line: Line2D, result: Calibration, position: int) -> None:
        curve, groups, color = result.curve, result.table.dropna(), line.get_color()
        line.set_data(curve["predicted"], curve["observed"])
        line.set_marker("o" if len(curve) == 1 else line.get_marker())
        if self.detail:
            ax.fill_between(
                curve["predicted"], curve["lower"], curve["upper"], color=color, alpha=0.15, linewidth=0
            )
            ax.vlines(groups["predicted"], groups["lower"], groups["upper"], color=color, linewidth=0.8)
            ax.scatter(groups["predicted"], groups["observed"], color=color, s=14, zorder=3)

    def _finish(self, ax: Axes) -> None:
        # Rare events get axes of their own size, wide enough for what was on them before.
        points = [np.asarray(line.get_xydata()) for line in ax.get_lines() if line.get_gid() != "diagonal"]
        if self.detail:
            points += [r.table[["predicted", "upper"]].dropna().to_numpy() for r in self.results.values()]
        top = 1.05 * max((p.max(initial=0) for p in points), default=0)
        top = top if 0 < top < 0.8 else 1.0
        ax.locator_params(nbins=5)
        ax.xaxis.set_major_formatter("{x:g}")
        ax.yaxis.set_major_formatter("{x:g}")
        ax.plot([0, 1], [0, 1], gid="diagonal", **REFERENCE_LINE)
        limits = (-0.02 * top, 1.02 * top)
        ax.set(xlabel="Predicted risk", ylabel="Observed risk", xlim=limits, ylim=limits, aspect="equal")


class DecisionCurveDisplay(_CurveDisplay):
    """Net benefit by risk threshold, as :func:`dynamic_decision_curve` estimates it.

    Parameters
    ----------
    results : dict of label to DecisionCurve

    Attributes
    ----------
    ax_, figure_, lines_
        What `plot` drew.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> import pandas as pd
    >>> y = pd.DataFrame({"time": [1, 2, 2.5, 4, 5, 6], "event": [1, 1, 0, 1, 0, 0]})
    >>> risk = [0.9, 0.4, 0.3, 0.5, 0.2, 0.1]
    >>> sj.DecisionCurveDisplay.from_predictions(y, risk, landmark=0, horizon=3).ax_.get_ylabel()
    'Net benefit'
    """

    _metric = staticmethod(dynamic_decision_curve)

    def _draw(self, ax: Axes, line: Line2D, result: DecisionCurve, position: int) -> None:
        line.set_data(result.table.index, result.table["net_benefit"])

    def _finish(self, ax: Axes) -> None:
        # Models on the same subjects share one line for acting on everyone; subgroups each have their own.
        drawn = [line for line in ax.get_lines() if line.get_gid() == "everyone"]
        for result in self.results.values():
            everyone = result.table["treat_all"]
            if not any(np.array_equal(everyone, line.get_ydata()) for line in drawn):
                label = None if drawn else "Act on everyone"
                drawn += ax.plot(
                    everyone.index, everyone.to_numpy(), gid="everyone", label=label, **REFERENCE_LINE
                )
        ax.axhline(0, color="0.45", linewidth=0.9, zorder=1)
        heights = np.concatenate([line.get_ydata() for line in ax.get_lines()])
        top = np.nanmax(heights) or 0.01
        ax.set(xlabel="Risk threshold", ylabel="Net benefit", ylim=(-0.25 * top, 1.1 * top))
