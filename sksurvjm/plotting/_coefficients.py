"""The forest plot of a fitted model's coefficients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from sksurvjm.base import unwrap
from sksurvjm.inference import RegressionMixin
from sksurvjm.plotting._style import REFERENCE_LINE, axes_or_new, plain_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# An interval that runs to infinity is cut here, where the ratio is about a million.
_WIDEST = 14.0


class CoefficientDisplay:
    """Coefficients with their confidence intervals, one row for each term.

    Parameters
    ----------
    table : DataFrame
        Rows of a model's ``summary()``.
    hazard_ratios : bool, default=False
        Show the exponentials of the coefficients, on a log axis.

    Attributes
    ----------
    ax_, figure_, points_
        What `plot` drew.
    """

    def __init__(self, table: pd.DataFrame, *, hazard_ratios: bool = False) -> None:
        self.table = table
        self.hazard_ratios = hazard_ratios

    @classmethod
    def from_estimator(
        cls, estimator: BaseEstimator, *, parts: str | Sequence[str] | None = None, ax: Axes | None = None
    ) -> Self:
        """Draw a fitted model's hazard ratios, or the coefficients of other parts of its summary.

        Parameters
        ----------
        estimator : estimator, Pipeline or search
        parts : str or list of str, optional
            Parts of ``summary()``, such as a marker's name. By default, those of the hazards.
        ax : matplotlib axes, optional
        """
        final: Any = unwrap(estimator)[1]
        if not isinstance(final, RegressionMixin):
            raise TypeError(f"{type(final).__name__} has no summary() of coefficients to draw.")
        table = final.summary()  # type: ignore[attr-defined]
        part = table.index.get_level_values("part")
        hazard = part.isin(list(final._regression().hazards))
        wanted = [parts] if isinstance(parts, str) else parts
        keep = hazard if wanted is None else part.isin(wanted)
        if not keep.any() or not set(wanted or ()) <= set(part):
            raise ValueError(
                f"No coefficients in {wanted or 'the hazard'}; the parts are {list(part.unique())}."
            )
        return cls(table[keep], hazard_ratios=bool(hazard[keep].all())).plot(ax)

    def plot(self, ax: Axes | None = None, **point_options: Any) -> Self:
        """Draw on `ax`, or on a new figure; the other keywords go to matplotlib's ``plot``."""
        from matplotlib.ticker import LogLocator, NullFormatter

        self.ax_ = ax = axes_or_new(ax)
        self.figure_ = ax.figure
        values = self.table[["coef", "lower", "upper"]].to_numpy().T
        coef, lower, upper = np.exp(np.clip(values, -_WIDEST, _WIDEST)) if self.hazard_ratios else values
        rows = np.arange(len(coef))
        point_options = {"marker": "o", "linestyle": "none"} | point_options
        (self.points_,) = ax.plot(coef, rows, **point_options)
        ax.hlines(rows, lower, upper, color=self.points_.get_color())
        ax.axvline(1 if self.hazard_ratios else 0, **REFERENCE_LINE)
        several = len(self.table.index.unique("part")) > 1
        labels = [plain_text(f"{part}: {term}" if several else term) for part, term in self.table.index]
        ax.set_yticks(rows, labels)
        ax.set(ylim=(len(rows) - 0.5, -0.5), xlabel="Hazard ratio" if self.hazard_ratios else "Coefficient")
        if self.hazard_ratios:
            ax.set_xscale("log")
            low, high = ax.get_xlim()
            ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,)))
            ax.xaxis.set_major_formatter("{x:g}")
            ax.xaxis.set_minor_formatter(NullFormatter())
        return self
