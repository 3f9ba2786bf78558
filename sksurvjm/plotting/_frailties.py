"""The caterpillar plot of the centres' effects."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from sksurvjm.base import unwrap
from sksurvjm.exceptions import check_choice
from sksurvjm.plotting._style import REFERENCE_LINE, axes_or_new, plain_text, ratio_ticks

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# With more centres than this their names would overprint, so the axis shows ranks.
_MOST_NAMED = 30


class FrailtyDisplay:
    """Each centre's hazard ratio against a centre with a frailty of 1, in order, with 95% intervals.

    The estimates are posterior means, so those of small centres are drawn towards 1.

    Parameters
    ----------
    table : DataFrame
        By centre, with the columns ``frailty``, ``lower`` and ``upper``.
    label : str, default="Frailty"
        Of the axis of ratios.

    Attributes
    ----------
    ax_, figure_, points_
        What `plot` drew.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> rats = sj.datasets.load_rats().rename(columns={"status": "event"})
    >>> model = sj.FrailtyPHRegressor(cluster="litter").fit(rats[["rx", "litter"]], rats[["event", "time"]])
    >>> len(sj.FrailtyDisplay.from_estimator(model).table)
    100
    """

    def __init__(self, table: pd.DataFrame, *, label: str = "Frailty") -> None:
        self.table = table.sort_values("frailty", kind="stable")
        self.label = label

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        *,
        cluster: Hashable | None = None,
        term: str | None = None,
        cause: int | str | None = None,
        ax: Axes | None = None,
    ) -> Self:
        """Draw the ``frailties_`` of a :class:`FrailtyPHRegressor` that was given a `cluster`.

        Parameters
        ----------
        estimator : estimator, Pipeline or search
        cluster : str, optional
            Which of several cluster columns; by default the first.
        term : str, optional
            Which random coefficient; by default the first. The plot has the ratio of a centre's hazard ratio
            for that term to the typical one.
        cause : int or str, optional
            Which hazard, as the index of ``frailties_`` names it; by default the first.
        ax : matplotlib axes, optional
        """
        final: Any = unwrap(estimator)[1]
        if not hasattr(type(final), "frailties_"):
            raise TypeError(f"{type(final).__name__} has no frailties to draw.")
        table, label = final.frailties_, "Frailty"
        if table.index.nlevels > 1 and table.index.names[0] == "cause":
            table = table.loc[_choose("cause", cause, table.index)]
        elif cause not in (None, 1):
            raise ValueError("The model has one frailty, so there is no cause to choose.")
        if table.index.names == ["cluster", "level"]:
            table = table.loc[cluster := _choose("cluster", cluster, table.index)].rename_axis([cluster])
        elif cluster is not None:
            check_choice("cluster", cluster, table.index.names)
        if table.columns.nlevels > 1:
            term = _choose("term", term, table.columns)
            table, label = np.exp(table[term]).rename(columns={"coef": "frailty"}), f"exp(random {term})"
        elif term is not None:
            raise ValueError("term chooses among random coefficients, and the model has none.")
        return cls(table, label=label).plot(ax)

    def plot(self, ax: Axes | None = None, **point_options: Any) -> Self:
        """Draw on `ax`, or on a new figure; the other keywords go to matplotlib's ``plot``."""
        self.ax_ = ax = axes_or_new(ax)
        self.figure_ = ax.figure
        table, rank = self.table, 1 + np.arange(len(self.table))
        few, name = len(table) <= _MOST_NAMED, plain_text(table.index.name or "cluster")
        point_options = {"marker": "o", "markersize": 5 if few else 2, "linestyle": "none"} | point_options
        (self.points_,) = ax.plot(table["frailty"], rank, **point_options)
        ax.hlines(rank, table["lower"], table["upper"], self.points_.get_color(), alpha=1 if few else 0.3)
        ax.axvline(1, **REFERENCE_LINE)
        if few:
            parts = (label if isinstance(label, tuple) else [label] for label in table.index)
            ax.set_yticks(rank, [plain_text(" / ".join(map(str, own))) for own in parts])
        ax.set(xscale="log", xlabel=plain_text(self.label), ylabel=name if few else f"{name}, by rank")
        ratio_ticks(ax.xaxis)
        return self


def _choose(option: str, given: Any, index: pd.Index) -> Any:
    """Return a label of an index's outer level; the first if none is given."""
    labels = index.unique(0).tolist()
    check_choice(option, chosen := labels[0] if given is None else given, labels)
    return chosen
