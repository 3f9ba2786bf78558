"""What each threshold catches, against the work that it makes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import pandas as pd
from numpy.typing import ArrayLike

from sksurvjm.cohort import OutcomeTable
from sksurvjm.metrics import alert_table
from sksurvjm.plotting._display import LineDisplay

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D


class AlertDisplay(LineDisplay):
    """The share of events caught against the rate of alerts, with intervals, for each threshold.

    Each point is labelled with its threshold and, if there is one line, its ``ppv`` and median lead time.

    Parameters
    ----------
    results : dataframe, or dict of label to dataframe
        From :func:`alert_table`. One with subgroups gives a line for each.

    Attributes
    ----------
    ax_, figure_, lines_
        What `plot` drew.

    Examples
    --------
    >>> import pandas as pd
    >>> import sksurvjm as sj
    >>> y = pd.DataFrame({"time": [2.5, 3], "event": [True, False]}, index=["Ann", "Bob"])
    >>> risks = pd.DataFrame({"landmark": [0, 1, 2] * 2, "risk": [0.1, 0.4, 0.6, 0.3, 0.1, 0.1]},
    ...                      index=["Ann"] * 3 + ["Bob"] * 3)
    >>> sj.AlertDisplay.from_predictions(risks, y, [0.2, 0.5], horizon=2).ax_.get_ylabel()
    'Share of events with an alert in time'
    """

    def __init__(self, results: pd.DataFrame | Mapping[Any, pd.DataFrame]) -> None:
        if isinstance(results, pd.DataFrame):
            if results.index.nlevels == 1:
                results = {"Risk threshold": results}
            else:
                parts = results.groupby(results.index.codes[0], sort=False)
                results = {part.index[0][0]: part.droplevel(0) for _, part in parts}
        super().__init__(results)

    @classmethod
    def from_predictions(
        cls,
        risks: pd.DataFrame,
        y: OutcomeTable,
        thresholds: ArrayLike,
        *,
        ax: Axes | None = None,
        **options: Any,
    ) -> Self:
        """Draw the :func:`alert_table` of these arguments, on `ax` or on a new figure."""
        return cls(alert_table(risks, y, thresholds, **options)).plot(ax)

    def _draw(self, ax: Axes, line: Line2D, result: pd.DataFrame, position: int) -> None:
        rate, caught, color = result["alerts_per_time"], result["sensitivity"], line.get_color()
        line.set_data(rate, caught)
        line.set(marker="o", markersize=4)
        bars: dict[str, Any] = {"color": color, "linewidth": 0.8, "alpha": 0.5}
        ax.vlines(rate, result["sensitivity_lower"], result["sensitivity_upper"], **bars)
        ax.hlines(caught, result["alerts_per_time_lower"], result["alerts_per_time_upper"], **bars)
        # More labels than this would overlap.
        for threshold, row in result.dropna(subset="sensitivity").iloc[:: len(result) // 9 + 1].iterrows():
            text = f"{threshold:g}"
            if len(self.results) == 1 and row[["ppv", "lead_time"]].notna().all():
                text += (
                    f": {row['ppv']:.0%} true\n{row['lead_time']:.3g} {self._unit or ''}".rstrip() + " ahead"
                )
            place = row["alerts_per_time"], row["sensitivity"]
            ax.annotate(
                text, place, (5, -3), textcoords="offset points", va="top", fontsize="small", color=color
            )

    @property
    def _unit(self) -> str | None:
        return next((table.attrs.get("time_unit") for table in self.results.values()), None)

    def _finish(self, ax: Axes) -> None:
        unit = (self._unit or "unit of time").removesuffix("s")
        ax.margins(x=0.3 if len(self.results) == 1 else 0.1)
        ax.set(
            xlabel=f"Alerts per subject and {unit} at risk", ylabel="Share of events with an alert in time"
        )
        ax.set(xlim=(0, None), ylim=(0, 1.02))
