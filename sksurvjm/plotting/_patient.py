"""One patient's history, beside their predicted survival."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from sksurvjm.base import Landmark, Path, WhichFrailty
from sksurvjm.cohort import (
    RECURRENCE,
    Cohort,
    as_frame,
    as_of,
    history_column,
    name_list,
    split_cohort,
)
from sksurvjm.exceptions import first_few
from sksurvjm.hazard import Cause, listed
from sksurvjm.joint import JointModelPredictor
from sksurvjm.plotting._style import REFERENCE_LINE, axes_or_new, plain_text, time_text, times_ahead
from sksurvjm.prediction import Query, predict_survival, predict_survival_interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POINTS, _MOST_PANELS = 60, 8
_EVENT_COLOR = "#c8553d"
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
    events : Series, optional
        The names of the events up to the landmark, by time.
    outcome : str, default="event"
        What the curve is the probability of being free of.

    Attributes
    ----------
    marker_axes_ : dict
        By marker, its panel to the left of the landmark.
    event_ax_
        The panel of the events, below those; None if there is no event.
    survival_ax_
        The panel to the right.
    ax_, figure_
        The hidden axes that hold the panels, and their figure.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_pbc(), id="id", visit_time="year", event_time="years",
    ...                       event="death", baseline=["age"], varying=["log_bili"])
    >>> from sklearn.pipeline import make_pipeline
    >>> model = make_pipeline(sj.LandmarkBuilder([2], horizon=3), sj.FrailtyPHRegressor()).fit(X, y)
    >>> display = sj.PatientDisplay.from_estimator(model, X.loc[[2]], 5, landmark=2)
    """

    def __init__(
        self,
        survival: pd.DataFrame,
        measurements: Mapping[str, pd.Series],
        trajectories: Mapping[str, pd.DataFrame] | None = None,
        events: pd.Series | None = None,
        outcome: str = "event",
    ) -> None:
        self.survival = survival
        self.measurements = measurements
        self.trajectories = trajectories
        self.events = events
        self.outcome = outcome

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: Cohort,
        times: ArrayLike,
        *,
        landmark: Landmark,
        cause: Cause | None = None,
        level: float | None = 0.95,
        fields: Sequence[str] | None = None,
        ax: Axes | None = None,
        path: Path | None = None,
        frailty: WhichFrailty = "marginal",
        plug_in: bool = False,
    ) -> Self:
        """Draw what a fitted model makes of one patient, from nothing after the landmark.

        A joint model shows its markers, with their fitted trajectories. Any other model shows the numeric
        visit fields. Past events are marked on them, and named in a panel below.

        Parameters
        ----------
        estimator : estimator, Pipeline or search
        X : dataframe
            A cohort of one patient, such as ``X.loc[[id]]``.
        times : float or array of shape (n_times,)
            On the study clock: where the survival curve ends, or every time at which to evaluate it.
        landmark : float, pandas.Series or "last_visit"
        cause : int, str or list of them, optional
            One cause, or an event of the history: the curve is then 1 minus its cumulative incidence.
        level : float or None, default=0.95
            The coverage of the pointwise bands, for a model that gives intervals. None draws no band.
        fields : list of str, optional
            The markers or fields to show. By default all, or the eight most often measured.
        ax : matplotlib axes, optional
            The space to divide among the panels.
        path, frailty, plug_in
            As for :func:`~sksurvjm.predict_survival`.
        """
        if len(X := as_frame(X)) != 1:
            raise ValueError(f"X must hold one patient, as X.loc[[id]] does; it has {len(X)}.")
        query = Query.prepare(estimator, X, landmark)
        grid = times_ahead(times, now := query.landmark[0], _POINTS)
        # A model built from given parameters has no uncertainty to show.
        has_band = "intervals" in query.estimator.capabilities and hasattr(query.estimator, "converged_")
        question: dict[str, Any] = {
            "landmark": now,
            "cause": cause,
            "path": path,
            "frailty": frailty,
            "plug_in": plug_in,
        }
        if level is not None and has_band:
            survival = predict_survival_interval(estimator, X, grid, level=level, **question)
        else:
            survival = predict_survival(estimator, X, grid, **question).T.set_axis(["estimate"], axis=1)
        survival = survival.set_axis(pd.Index(grid, name="time"))
        if cause is not None and survival["estimate"].iloc[1:].isna().all():
            raise ValueError(
                f"This patient has no risk of {cause!r} at the landmark, as after an event that does not "
                "recur. Take an earlier landmark, or another cause."
            )

        events = [] if cause is None else [c for c in listed(cause) if c != "any"]
        asked = " or ".join(c if isinstance(c, str) else f"cause {c}" for c in events)
        if history_column(X) is None:
            return cls(survival, {}, outcome=asked or "event").plot(ax)
        events = _past_events(known := as_of(X, now))
        # Beside other events, the curve must say which it is about.
        named = set(split_cohort(X)[1].events().names) - {RECURRENCE}
        final = " or ".join(getattr(query.estimator, "event_names_", ()) if named else ())
        outcome = asked or final or "event"
        if not isinstance(query.estimator, JointModelPredictor):
            return cls(survival, _chosen(_numeric_fields(known), fields), None, events, outcome).plot(ax)
        measurements = _chosen(query.estimator._measurements(query.features), fields)
        past = np.linspace(_first_time(measurements.values(), now), now, _POINTS)
        fitted = query.estimator.predict_markers(query.features, past, level or 0.95).droplevel("id")
        shown = ["mean"] if level is None else ["mean", "lower", "upper"]
        trajectories = {name: fitted.loc[name, shown] for name in measurements}
        return cls(survival, measurements, trajectories, events, outcome).plot(ax)

    def plot(self, ax: Axes | None = None, **line_options: Any) -> Self:
        """Draw in the space of `ax`, or on a new figure; the other keywords go to matplotlib's ``plot``."""
        self.ax_ = ax = axes_or_new(ax)
        self.figure_ = ax.figure
        ax.set_axis_off()
        now, end = self.survival.index[[0, -1]]
        events = pd.Series(dtype=object) if self.events is None else self.events
        start = _first_time([*self.measurements.values(), events], now)
        # The two sides share one time scale, unless that would leave either too narrow to read.
        width = np.clip((now - start) / (end - start), 0.3, 0.7) if self.measurements or len(events) else 0.0
        margin = 0.04 * ((now - start) or (end - now))

        floor = min(0.07 * events.nunique(), 0.4) if self.measurements else 1.0
        self.marker_axes_ = {}
        for row, (name, values) in enumerate(self.measurements.items()):
            height = (1 - floor) / len(self.measurements)
            panel = self.marker_axes_[name] = ax.inset_axes((0, 1 - (row + 1) * height, width, height))
            panel.plot(values.index, values, "o", color="0.15", markersize=4, clip_on=False, zorder=3)
            if self.trajectories is not None:
                _draw_curve(panel, self.trajectories[name], "mean", line_options)
            panel.set_ylabel(plain_text(name))
            panel.margins(y=0.12)
        self.event_ax_ = _draw_events(ax.inset_axes((0, 0, width, floor)), events) if len(events) else None
        panels = [*self.marker_axes_.values(), *filter(None, [self.event_ax_])]
        for panel in panels:
            panel.set_xlim(start - margin, now)
            panel.spines["right"].set_visible(False)
            panel.tick_params(labelbottom=panel is panels[-1])
            for time in events.index.unique():
                panel.axvline(time, color=_EVENT_COLOR, linewidth=0.8, alpha=0.5, zorder=1)
        if panels:
            # The survival panel labels the landmark.
            panel.set_xticks([t for t in panel.get_xticks() if start - margin <= t < now - 2 * margin])
            panel.set_xlabel("Time")
            self.figure_.align_ylabels(list(self.marker_axes_.values()))

        self.survival_ax_ = panel = ax.inset_axes((width, 0, 1 - width, 1))
        _draw_curve(panel, self.survival, "estimate", line_options)
        panel.set(
            xlim=(now, end),
            ylim=(0, 1.02),
            xlabel="Time",
            ylabel=f"Probability of no {plain_text(self.outcome)}",
        )
        panel.yaxis.set(ticks_position="right", label_position="right")
        panel.spines["left"].set(color=REFERENCE_LINE["color"], linestyle=REFERENCE_LINE["linestyle"])
        panel.set_title(f"Landmark {time_text(now)}", x=0, fontsize="medium")
        return self


def _draw_curve(ax: Axes, table: pd.DataFrame, column: str, line_options: Mapping[str, Any]) -> None:
    (line,) = ax.plot(table.index, table[column], **line_options)
    if "lower" in table:
        ax.fill_between(table.index, table["lower"], table["upper"], color=line.get_color(), **_BAND)


def _draw_events(ax: Axes, events: pd.Series) -> Axes:
    rows, names = pd.factorize(events)
    ax.plot(events.index, rows, "D", color=_EVENT_COLOR, markersize=5, clip_on=False, zorder=3)
    ax.set_yticks(range(len(names)), [plain_text(name) for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)
    return ax


def _chosen(measurements: dict[str, pd.Series], fields: Sequence[str] | None) -> dict[str, pd.Series]:
    if fields is None:
        commonest = sorted(measurements, key=lambda name: -len(measurements[name]))[:_MOST_PANELS]
        return {name: values for name, values in measurements.items() if name in commonest}
    if not set(names := name_list(fields)) <= set(measurements):
        raise ValueError(f"fields must be among {first_few(measurements, 30)}; got {first_few(names, 30)}.")
    return {name: measurements[name] for name in names}


def _first_time(measurements: Iterable[pd.Series], landmark: float) -> float:
    """Return the first measurement's time, which on an age clock is far from 0."""
    return min((values.index[0] for values in measurements if len(values)), default=landmark)


def _numeric_fields(X: pd.DataFrame) -> dict[str, pd.Series]:
    history = split_cohort(X)[1]
    fields = {name: history.records(name) for name in history.names if history.is_numeric(name)}
    return {name: pd.Series(records.numbers, records.time) for name, records in fields.items()}


def _past_events(X: pd.DataFrame) -> pd.Series:
    events = split_cohort(X)[1].events()
    names = ["event" if name == RECURRENCE else name for name in events.names]
    return pd.Series([names[kind] for kind in events.kind], events.time, dtype=object)
