"""The forest plot of a fitted model's coefficients."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from sksurvjm.base import unwrap
from sksurvjm.formula import Design
from sksurvjm.inference import RegressionMixin
from sksurvjm.numerics import Array
from sksurvjm.plotting._style import REFERENCE_LINE, plain_text, ratio_ticks

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

# An interval that runs to infinity is cut here, where the ratio is about a million.
_WIDEST = 14.0
# In inches: a row, and the title and axis of a panel.
_ROW, _MARGINS = 0.21, 0.9


class CoefficientDisplay:
    """A forest plot: coefficients with their confidence intervals, one row for each term.

    A new figure has a panel for each part of the model, and is as tall as its rows need.

    Parameters
    ----------
    table : DataFrame
        Rows of a model's ``summary()``.
    hazard_ratios : bool, default=False
        Show the exponentials of the coefficients, on a log axis.
    references : dict, optional
        The label of a category's reference level, by the ``(part, term)`` that it is to stand above.

    Attributes
    ----------
    figure_ : Figure
    axes_ : list of Axes
        The panels; ``ax_`` is the first.
    points_ : Line2D or list of Line2D
        The estimates; a list if there are several panels.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_pbc(), id="id", event_time="years", event="death",
    ...                       baseline=["age", "sex"])
    >>> display = sj.CoefficientDisplay.from_estimator(sj.FrailtyPHRegressor().fit(X, y))
    >>> [label.get_text() for label in display.ax_.get_yticklabels()]
    ['age', 'sex[f] (reference)', 'sex[T.m]']
    """

    def __init__(
        self,
        table: pd.DataFrame,
        *,
        hazard_ratios: bool = False,
        references: Mapping[tuple[str, str], str] | None = None,
    ) -> None:
        self.table = table
        self.hazard_ratios = hazard_ratios
        self.references = references

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        *,
        parts: str | Sequence[str] | None = None,
        ax: Axes | Sequence[Axes] | None = None,
    ) -> Self:
        """Draw a fitted model's hazard ratios, or the coefficients of other parts of its summary.

        Parameters
        ----------
        estimator : estimator, Pipeline or search
        parts : str or list of str, optional
            Parts of ``summary()``, such as a marker's name. By default, those of the hazards.
        ax : matplotlib axes, optional
            One for all the parts, or one for each.
        """
        final: Any = unwrap(estimator)[1]
        if not isinstance(final, RegressionMixin):
            raise TypeError(f"{type(final).__name__} has no summary() of coefficients to draw.")
        table, regression = final.summary(), final._regression()  # type: ignore[attr-defined]
        part = table.index.get_level_values("part")
        hazard = part.isin([*regression.hazards, "shared"])
        wanted = [parts] if isinstance(parts, str) else parts
        keep = hazard if wanted is None else part.isin(wanted)
        if not keep.any() or not set(wanted or ()) <= set(part):
            raise ValueError(
                f"No coefficients in {wanted or 'the hazard'}; the parts are {list(part.unique())}."
            )
        references = {
            (name, term): label
            for own, design in regression.designs.items()
            for term, label in _reference_levels(design)
            for name in (own, "shared")
        }
        return cls(table[keep], hazard_ratios=bool(hazard[keep].all()), references=references).plot(ax)

    def plot(self, ax: Axes | Sequence[Axes] | None = None, **point_options: Any) -> Self:
        """Draw on `ax`, or on a new figure; the other keywords go to matplotlib's ``plot``."""
        parts = list(self.table.index.unique("part"))
        axes = [] if ax is None else list(np.ravel(np.array(ax, dtype=object)))
        if len(axes) not in (0, 1, len(parts)):
            raise ValueError(f"Give one axes for all, or one for each of the {len(parts)} parts.")
        panels = [parts] if len(axes) == 1 else [[part] for part in parts]
        rows = [self._rows(own) for own in panels]
        self.axes_ = axes or _new_panels(rows)
        self.ax_, self.figure_ = self.axes_[0], self.axes_[0].figure
        options = {"marker": "o", "markersize": 5, "linestyle": "none"} | point_options
        points = [self._draw(*pair, options) for pair in zip(self.axes_, rows, strict=True)]
        self.points_ = points if len(points) > 1 else points[0]
        for own, (part, *_) in zip(self.axes_, panels, strict=True) if len(panels) > 1 else ():
            own.set_title(plain_text(part), fontsize="medium")
        return self

    def _rows(self, parts: list[str]) -> pd.DataFrame:
        """Return the rows of one panel under their labels, with NaN in a reference level's."""
        labels, rows = [], []
        for (part, term), *values in self.table.loc[parts, ["coef", "lower", "upper"]].itertuples():
            prefix = f"{part}: " * (len(parts) > 1)
            if reference := (self.references or {}).get((part, term)):
                labels.append(f"{prefix}{reference} (reference)")
                rows.append([np.nan] * 3)
            labels.append(f"{prefix}{term}")
            rows.append(values)
        return pd.DataFrame(rows, list(map(plain_text, labels)))

    def _draw(self, ax: Axes, rows: pd.DataFrame, options: dict[str, Any]) -> Line2D:
        from matplotlib import rcParams

        def shown(values: ArrayLike) -> Array:
            return np.exp(np.clip(values, -_WIDEST, _WIDEST)) if self.hazard_ratios else np.asarray(values)

        (coef, lower, upper), place, null = shown(rows.to_numpy().T), np.arange(len(rows)), shown(0.0)
        reference = np.isnan(coef)
        (points,) = ax.plot(coef[~reference], place[~reference], **options)
        ax.hlines(place, lower, upper, color=points.get_color())
        ax.plot(np.full(reference.sum(), null), place[reference], "o", color="0.45", mfc="white", ms=5)
        ax.axvline(float(null), **REFERENCE_LINE)
        ax.set_yticks(place, rows.index)
        ax.grid(axis="y", color="0.93")
        ax.set(ylim=(len(rows) - 0.5, -0.5), xlabel="Hazard ratio" if self.hazard_ratios else "Coefficient")
        ax.set_axisbelow(True)
        # On a user's axes the rows may be closer than the text is tall.
        spacing = ax.get_window_extent().height * 72 / ax.figure.dpi / len(rows)
        ax.tick_params(axis="y", labelsize=min(rcParams["font.size"], 0.9 * spacing))
        if self.hazard_ratios:
            # Every panel has one scale, which an estimate that runs to infinity does not set.
            values = self.table[["lower", "coef", "upper"]].to_numpy()
            bounded = np.append(values[~(values[:, 2] - values[:, 0] > _WIDEST)], [-0.1, 0.1])
            low, high = np.nanmin(bounded), np.nanmax(bounded)
            ax.set(xscale="log", xlim=shown([low - (high - low) / 20, high + (high - low) / 20]))
            ratio_ticks(ax.xaxis)
        return points


def _reference_levels(design: Design) -> Iterator[tuple[str, str]]:
    """Yield the first term of each category that is coded against a reference, and that level's label."""
    products = set(design.products)
    for term, product in zip(design.terms, design.products, strict=True):
        for f, level in product if len(product) == 1 else ():
            if (factor := design.factors[f]).levels and level == 1 and ((f, 0),) not in products:
                yield term, f"{factor.label}[{factor.levels[0]}]"


def _new_panels(rows: list[pd.DataFrame]) -> list[Axes]:
    """Return panels side by side if they have the same rows, and otherwise one above another."""
    from matplotlib import pyplot

    labels = 0.08 * max(len(label) for own in rows for label in own.index)
    if all(own.index.equals(rows[0].index) for own in rows):
        across = -(-len(rows) // (down := -(-len(rows) // 4)))
        size = labels + max(2.8 * across, 4.5), down * (_ROW * max(len(rows[0]), 4) + _MARGINS)
        axes = pyplot.subplots(down, across, sharey=True, squeeze=False, figsize=size, layout="constrained")[
            1
        ]
    else:
        heights = [max(len(own), 2) for own in rows]
        size = labels + 4.5, _ROW * sum(heights) + _MARGINS * len(rows)
        axes = pyplot.subplots(len(rows), height_ratios=heights, figsize=size, layout="constrained")[1]
    for spare in axes.flat[len(rows) :]:
        spare.remove()
    axes.flat[0].figure.draw_without_rendering()  # lays the panels out, so that their heights are known
    return list(axes.flat[: len(rows)])
