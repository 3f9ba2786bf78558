"""One patient's history, beside their predicted survival."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sksurvjm.base import read_times
from sksurvjm.cohort import as_frame, as_of, later, split_cohort
from sksurvjm.joint import JointModelPredictor
from sksurvjm.plotting._style import REFERENCE_LINE, axes_or_new, plain_text
from sksurvjm.prediction import Query, predict_survival, predict_survival_interval
from sksurvjm.preprocessing import is_numeric

_POINTS = 60
_BAND: dict[str, Any] = {"alpha": 0.2, "linewidth": 0}


class PatientDisplay:
    """A patient's measurements up to the landmark, and their probability of no event after it.

    Parameters
    ----------
    survival : DataFrame
        By time, starting at the landmark: ``estimate``, and ``lower`` and ``upper`` for a band.
    measurements : dict of Series
        By marker, its values by time.
    trajectories : dict of DataFrame, optional
        By marker, the fitted ``mean``, ``lower`` and ``upper`` by time.

    Attributes
    ----------
    marker_axes_ : dict
        By marker, its panel to the left of the landmark.
    survival_ax_
        The panel to the right.
    ax_, figure_
        The hidden axes that hold the panels, and their figure.
    """

    def __init__(
        self,
        survival: pd.DataFrame,
        measurements: Mapping[str, pd.Series],
        trajectories: Mapping[str, pd.DataFrame] | None = None,
    ) -> None:
        self.survival = survival
        self.measurements = measurements
        self.trajectories = trajectories

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        times: ArrayLike,
        *,
        landmark: Any,
        level: float | None = 0.95,
        ax: Any = None,
        **options: Any,
    ) -> Self:
        """Draw what a fitted model makes of one patient, from nothing after the landmark.

        A joint model shows its markers, with their fitted trajectories. Any other model shows the numeric
        visit fields.

        Parameters
        ----------
        estimator : estimator, Pipeline or search
        X : dataframe
            A cohort of one patient, such as ``X.loc[[id]]``.
        times : float or array of shape (n_times,)
            On the study clock: where the survival curve ends, or every time at which to evaluate it.
        landmark : float, pandas.Series or "last_visit"
        level : float or None, default=0.95
            The coverage of the pointwise bands, for a model that gives intervals. None draws no band.
        ax : matplotlib axes, optional
            The space to divide among the panels.
        **options
            As for :func:`~sksurvjm.predict_survival`.
        """
        if len(X := as_frame(X)) != 1:
            raise ValueError(f"X must hold one patient, as X.loc[[id]] does; it has {len(X)}.")
        query, asked = Query.prepare(estimator, X, landmark), np.unique(read_times(times, 1))
        now, ahead = query.landmark[0], asked[later(asked, query.landmark[0])]
        if not len(ahead):
            raise ValueError(f"times must reach past the landmark, {now:g}; the last is {asked[-1]:g}.")
        grid = np.linspace(now, ahead[0], _POINTS) if len(ahead) == 1 else np.append(now, ahead)
        # A model built from given parameters has no uncertainty to show.
        if level is not None and hasattr(query.estimator, "log_likelihood_"):
            survival = predict_survival_interval(estimator, X, grid, landmark=now, level=level, **options)
        else:
            survival = predict_survival(estimator, X, grid, landmark=now, **options).T
            survival.columns = pd.Index(["estimate"])
        survival = survival.set_axis(pd.Index(grid, name="time"))

        if not isinstance(query.estimator, JointModelPredictor):
            return cls(survival, _numeric_fields(as_of(X, now))).plot(ax)
        measurements = query.estimator._measurements(query.features)
        past = np.linspace(_first_time(measurements, now), now, _POINTS)
        fitted = query.estimator.predict_markers(query.features, past, level or 0.95).droplevel("id")
        shown = ["mean"] if level is None else ["mean", "lower", "upper"]
        return cls(survival, measurements, {name: fitted.loc[name, shown] for name in measurements}).plot(ax)

    def plot(self, ax: Any = None, **line_options: Any) -> Self:
        """Draw in the space of `ax`, or on a new figure; the other keywords go to matplotlib's ``plot``."""
        self.ax_ = ax = axes_or_new(ax)
        self.figure_ = ax.figure
        ax.set_axis_off()
        now, end = self.survival.index[[0, -1]]
        start = _first_time(self.measurements, now)
        # The two sides share one time scale, unless that would leave either too narrow to read.
        width = np.clip((now - start) / (end - start), 0.3, 0.7) if self.measurements else 0.0
        margin = 0.04 * ((now - start) or (end - now))

        self.marker_axes_ = {}
        for row, (name, values) in enumerate(self.measurements.items()):
            height = 1 / len(self.measurements)
            panel = self.marker_axes_[name] = ax.inset_axes([0, 1 - (row + 1) * height, width, height])
            panel.plot(values.index, values, "o", color="0.15", markersize=4, clip_on=False, zorder=3)
            if self.trajectories is not None:
                _draw_curve(panel, self.trajectories[name], "mean", line_options)
            panel.set(xlim=(start - margin, now), ylabel=plain_text(name))
            panel.margins(y=0.12)
            panel.spines["right"].set_visible(False)
            panel.tick_params(labelbottom=row == len(self.measurements) - 1)
        if self.marker_axes_:
            # The survival panel labels the landmark.
            panel.set_xticks([t for t in panel.get_xticks() if start - margin <= t < now - 2 * margin])
            panel.set_xlabel("Time")
            self.figure_.align_ylabels(list(self.marker_axes_.values()))

        self.survival_ax_ = panel = ax.inset_axes([width, 0, 1 - width, 1])
        _draw_curve(panel, self.survival, "estimate", line_options)
        panel.set(xlim=(now, end), ylim=(0, 1.02), xlabel="Time", ylabel="Probability of no event")
        panel.yaxis.set(ticks_position="right", label_position="right")
        panel.spines["left"].set(color=REFERENCE_LINE["color"], linestyle=REFERENCE_LINE["linestyle"])
        panel.set_title(f"Landmark {now:.4g}", x=0, fontsize="medium")
        return self


def _draw_curve(ax: Any, table: pd.DataFrame, column: str, line_options: Mapping[str, Any]) -> None:
    (line,) = ax.plot(table.index, table[column], **line_options)
    if "lower" in table:
        ax.fill_between(table.index, table["lower"], table["upper"], color=line.get_color(), **_BAND)


def _first_time(measurements: Mapping[str, pd.Series], landmark: float) -> float:
    """Return the first measurement's time, which on an age clock is far from 0."""
    return min((values.index[0] for values in measurements.values() if len(values)), default=landmark)


def _numeric_fields(X: pd.DataFrame) -> dict[str, pd.Series]:
    history = split_cohort(X)[1]
    names = [name for name in history.names if is_numeric(history.fields[name])]
    return {name: pd.Series(history.numeric(name), history.time).dropna() for name in names}
