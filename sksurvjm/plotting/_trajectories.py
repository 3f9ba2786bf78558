"""A marker's measurements in a cohort, beside the mean trajectory that a joint model fits to them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from sksurvjm.cohort import Cohort, OutcomeTable, as_frame, split_cohort
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.joint import JointModelPredictor
from sksurvjm.metrics import GroupLabels, read_labels
from sksurvjm.plotting._style import axes_or_new, plain_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_GROUPS, _MOST_POINTS, _FEWEST_IN_BIN = 8, 4000, 10


class TrajectoryDisplay:
    """A marker's measurements over time, with its observed and fitted means in each group.

    The dashed line is the mean trajectory that the population would have if nobody left. The solid line is
    the fitted mean of those who were measured, and should pass through the circles, which are their observed
    means. The gap between the two lines is the effect of dropout.

    Parameters
    ----------
    measurements : DataFrame
        ``group``, ``time`` and ``observed``, for each measurement.
    means : DataFrame
        By group and period: the means of ``time``, ``observed``, ``fitted`` and ``population_fitted``.
    marker : str

    Attributes
    ----------
    ax_, figure_, lines_
        What `plot` drew.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(
    ...     sj.datasets.load_pbc(), id="id", visit_time="year", event_time="years", event="death",
    ...     baseline=["trt"], varying=["log_bili"],
    ... )
    >>> model = sj.JointModelPredictor(["log_bili"], trajectory="time + trt:time").fit(X, y)
    >>> display = sj.TrajectoryDisplay.from_estimator(model, X, y, "log_bili", by="trt")
    >>> display.means.columns.tolist()
    ['time', 'observed', 'fitted', 'population_fitted']
    """

    def __init__(self, measurements: pd.DataFrame, means: pd.DataFrame, *, marker: str = "") -> None:
        self.measurements = measurements
        self.means = means
        self.marker = marker

    @classmethod
    def from_estimator(
        cls,
        model: JointModelPredictor,
        X: Cohort,
        y: OutcomeTable,
        marker: str | None = None,
        *,
        by: GroupLabels | None = None,
        n_bins: int = 12,
        ax: Axes | None = None,
    ) -> Self:
        """Draw one marker of a fitted joint model, on the scale of any transform.

        Parameters
        ----------
        model : JointModelPredictor
        X, y : cohort
        marker : str, optional
            By default, the first.
        by : str, Series by id or array of shape (n_subjects,), optional
            A baseline column, or a label for each subject, with up to eight values.
        n_bins : int, default=12
            The periods of equal length over which means are taken. One with under ten measurements is left
            out.
        ax : matplotlib axes, optional
        """
        if not isinstance(model, JointModelPredictor):
            raise TypeError(f"Only a joint model has trajectories; got a {type(model).__name__}.")
        table = model.residuals(X, y, kind="marker")
        labels = {one.marker.name: one.marker.label for one in model.record_.specification.markers}
        if (label := labels.get(next(iter(labels)) if marker is None else marker)) is None:
            raise ValueError(f"marker must be one of {first_few(labels, 30)}; got {marker!r}.")
        baseline = split_cohort(as_frame(X))[0]
        groups = (
            pd.Series("", range(len(baseline)))
            if by is None
            else read_labels(by, "by", baseline.index, baseline)
        )
        if groups.nunique() > _MOST_GROUPS:
            raise DataError(
                f"by has {groups.nunique()} values, and the limit is {_MOST_GROUPS}; cut it into bands."
            )
        if isinstance(by, str):
            groups = groups.astype("category").cat.rename_categories(lambda value: f"{by} = {value}")
        table = table.xs(label, level="marker").reset_index()
        table["group"] = groups.array[baseline.index.to_flat_index().get_indexer(table["id"])]
        period = pd.cut(table["time"], n_bins, labels=False).rename("period")
        binned = table.groupby(["group", period], observed=True)[
            ["time", "observed", "fitted", "population_fitted"]
        ]
        means = binned.mean()[binned.size() >= _FEWEST_IN_BIN]
        return cls(table[["group", "time", "observed"]], means, marker=label).plot(ax)

    def plot(self, ax: Axes | None = None, **line_options: Any) -> Self:
        """Draw on `ax`, or on a new figure; the other keywords go to matplotlib's ``plot``."""
        axes = self.ax_ = axes_or_new(ax)
        self.figure_, self.lines_ = axes.figure, []
        shown = self.measurements.iloc[:: max(len(self.measurements) // _MOST_POINTS, 1)]
        for group, means in self.means.groupby(level=0, observed=True):
            options: dict[str, Any] = {"label": plain_text(group)} | line_options
            (line,) = axes.plot(means["time"], means["fitted"], **options)
            own, color = shown[shown["group"] == group], line.get_color()
            axes.scatter(own["time"], own["observed"], 5, color=color, alpha=0.2, linewidths=0, zorder=1)
            axes.plot(means["time"], means["population_fitted"], "--", color=color)
            axes.plot(means["time"], means["observed"], "o", color=color, markerfacecolor="white", zorder=3)
            self.lines_.append(line)
        for style, text in (
            ("o", "Observed mean"),
            ("-", "Fitted, those measured"),
            ("--", "Fitted, no dropout"),
        ):
            axes.plot(np.nan, np.nan, style, color="0.3", markerfacecolor="white", label=text)
        axes.set(xlabel="Time", ylabel=plain_text(self.marker))
        axes.legend(fontsize="small", frameon=False)
        return self
