"""What every figure shares: where it is drawn, and how users' text gets into it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from sksurvjm.base import read_times
from sksurvjm.cohort import later
from sksurvjm.numerics import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

REFERENCE_LINE: dict[str, Any] = {"color": "0.45", "linewidth": 0.9, "linestyle": "--", "zorder": 1}


def axes_or_new(ax: Axes | None) -> Axes:
    """Return the given axes, or those of a new figure."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def ratio_ticks(axis: Axis) -> None:
    """Mark a log axis of ratios with plain, round numbers."""
    from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

    low, high = axis.get_view_interval()
    by_span = {4: (1, 1.5, 2, 3, 5, 7), 10: (1, 2, 3, 5, 7), 150: (1, 2, 5)}
    wide = LogLocator(subs=next((subs for span, subs in by_span.items() if high < span * low), (1,)))
    axis.set_major_locator(wide if high > 2 * low else MaxNLocator(5, steps=[1, 2, 5, 10]))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(NullLocator())


def plain_text(label: object) -> str:
    """Return a label that matplotlib shows as written: not as mathematics, and not hidden from a legend."""
    text = str(label).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def time_text(time: float) -> str:
    """Return a time to four figures or, so that far ones can be told apart, to two decimals."""
    return f"{time:.4g}" if abs(time) < 100 else f"{time:.2f}".rstrip("0").rstrip(".")


def times_ahead(times: ArrayLike, landmark: float, n_points: int) -> Array:
    """Return the times of a curve from the landmark: those asked for, or evenly spaced up to a single one."""
    asked = np.unique(read_times(times, 1))
    if not len(ahead := asked[later(asked, landmark)]):
        raise ValueError(
            f"times must reach past the landmark, {time_text(landmark)}; the last is {time_text(asked[-1])}."
        )
    return np.linspace(landmark, ahead[0], n_points) if len(ahead) == 1 else np.append(landmark, ahead)
