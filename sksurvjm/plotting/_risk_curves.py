"""The figure of risk curves by group, with the numbers at risk beneath."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from sksurvjm.numerics import Array
from sksurvjm.plotting._style import plain_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# In points: the height of a row of the table, and the room above it for the axis and its label.
_ROW, _BELOW_AXIS = 13, 44


class RiskCurveDisplay:
    """Curves by group with their bands, as the ``plot`` of :func:`~sksurvjm.observed_curves` draws them.

    Parameters
    ----------
    curves : dict of label to DataFrame
        Each by time, with ``risk`` and, for a band, ``lower`` and ``upper``.
    at_risk : callable
        From some times to a frame of the numbers at risk, by group. If they are NaN there is no table.
    xlabel, ylabel, title : str
        The last is that of the legend, and may be None.
    steps : bool
        Whether the curves are step functions.

    Attributes
    ----------
    at_risk_ : DataFrame
        The numbers beneath the figure.
    ax_, figure_, lines_
        What `plot` drew.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_colon(), id="id", event_time="time", event="death",
    ...                       baseline=["rx"])
    >>> display = sj.observed_curves(X, y, by="rx").plot(survival=True, bands=False)
    >>> display.at_risk_[0].tolist()
    [315, 310, 304]
    """

    def __init__(
        self,
        curves: Mapping[Hashable, pd.DataFrame],
        at_risk: Callable[[Array], pd.DataFrame],
        xlabel: str,
        ylabel: str,
        title: str | None,
        *,
        steps: bool,
    ) -> None:
        self.curves, self.at_risk, self.steps = curves, at_risk, steps
        self.xlabel, self.ylabel, self.title = xlabel, ylabel, title

    def plot(self, ax: Axes | None = None, **line_options: Any) -> Self:
        """Draw on `ax`, or on a new figure; the other keywords go to matplotlib's ``plot``."""
        from matplotlib.ticker import MaxNLocator

        times = np.concatenate([curve.index for curve in self.curves.values()])
        ticks = np.array(MaxNLocator(7, steps=[1, 2, 5, 10]).tick_values(times.min(), times.max()))
        ticks = ticks[(ticks >= times.min()) & (ticks <= times.max())]
        # The first column of the table is at the landmark, and any tick too near to it gives way.
        ticks = np.append(times.min(), ticks[ticks > times.min() + np.ptp(times) / 14])
        self.at_risk_ = self.at_risk(ticks).dropna()
        if ax is None:
            from matplotlib import pyplot

            height = 4.2 + _ROW * len(self.at_risk_) / 72
            ax = pyplot.subplots(figsize=(7, height), layout="constrained")[1]
        self.ax_, self.figure_, self.lines_ = ax, ax.figure, []
        for position, (label, curve) in enumerate(self.curves.items()):
            style: dict[str, Any] = {
                "label": plain_text(label),
                "linestyle": ("-", "--", ":")[position // 10 % 3],
            }
            style["drawstyle"] = "steps-post" if self.steps else "default"
            (line,) = ax.plot(curve.index, curve["risk"], **style | line_options)
            self.lines_.append(line)
            if "lower" in curve:
                shade: dict[str, Any] = {"color": line.get_color(), "alpha": 0.15, "linewidth": 0}
                ax.fill_between(
                    curve.index, curve["lower"], curve["upper"], step="post" if self.steps else None, **shade
                )
        ax.set(xlabel=plain_text(self.xlabel), ylabel=plain_text(self.ylabel), xticks=ticks)
        ax.xaxis.set_major_formatter("{x:.6g}")
        ax.margins(x=0.04)
        ax.set_ylim(bottom=0)
        ax.spines[["top", "right"]].set_visible(False)
        if len(self.curves) > 1:
            outside = (
                {"loc": "upper left", "bbox_to_anchor": (1, 1)} if len(self.curves) > 4 else {"loc": "best"}
            )
            title = None if self.title is None else plain_text(self.title)
            ax.legend(title=title, fontsize="small", frameon=False, **outside)
        if len(self.at_risk_):
            self._draw_table(ax)
        return self

    def _draw_table(self, ax: Axes) -> None:
        """Write the numbers at a fixed distance below the axes; a constrained layout makes room for them."""

        def write(text: str, time: float | None, row: float, **style: Any) -> None:
            offset = (-12 if time is None and row >= 0 else 0, -_BELOW_AXIS - _ROW * (row + 1))
            place = ("axes fraction" if time is None else "data", "axes fraction")
            options: dict[str, Any] = {"fontsize": "small", "va": "center", "annotation_clip": False} | style
            ax.annotate(text, (time or 0, 0), offset, xycoords=place, textcoords="offset points", **options)

        write("Number at risk", None, -1, ha="left", fontweight="bold")
        for row, (line, (label, numbers)) in enumerate(
            zip(self.lines_, self.at_risk_.iterrows(), strict=True)
        ):
            write(plain_text(label), None, row, ha="right", color=line.get_color())
            for time, number in zip(self.at_risk_.columns, numbers, strict=True):
                write(f"{number:,.0f}", time, row, ha="center")
