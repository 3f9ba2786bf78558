"""Bar charts of what a model relies on: for everyone, and for one patient."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from sksurvjm.inference import normal_quantile
from sksurvjm.metrics import METRICS
from sksurvjm.plotting._style import REFERENCE_LINE, axes_or_new, plain_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_RAISES, _LOWERS = "#c8553d", "#2a7ab0"


class ImportanceDisplay:
    """The most important columns and visit fields, with 95% intervals.

    Parameters
    ----------
    importance : DataFrame
        From :func:`~sksurvjm.marker_importance`.
    max_rows : int, default=15

    Attributes
    ----------
    ax_, figure_, bars_
        What `plot` drew.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_colon(), id="id", event_time="time", event="death",
    ...                       baseline=["age", "extent"])
    >>> model = sj.FrailtyPHRegressor().fit(X, y)
    >>> importance = sj.marker_importance(model, X, y, landmarks=[0], horizon=1826, n_repeats=1)
    >>> display = sj.ImportanceDisplay(importance).plot()
    """

    def __init__(self, importance: pd.DataFrame, *, max_rows: int = 15) -> None:
        self.importance = importance
        self.max_rows = max_rows

    def plot(self, ax: Axes | None = None, **bar_options: Any) -> Self:
        """Draw on `ax`, or on a new figure; the other keywords go to matplotlib's ``barh``."""
        self.ax_ = ax = axes_or_new(ax)
        self.figure_ = ax.figure
        shown = self.importance.sort_values("importance", ascending=False, kind="stable").head(self.max_rows)
        rows, half = np.arange(len(shown)), normal_quantile(0.95) * shown["se"]
        style: dict[str, Any] = {"height": 0.6, "color": _LOWERS} | bar_options
        self.bars_ = ax.barh(rows, shown["importance"], **style)
        ax.hlines(rows, shown["importance"] - half, shown["importance"] + half, color="0.15", linewidth=1)
        ax.axvline(0, **REFERENCE_LINE)
        ax.set_yticks(rows, [plain_text(name) for name in shown.index])
        metric = self.importance.attrs.get("metric")
        score = f"{METRICS[metric].label}: how much worse" if metric else "Loss"
        ax.use_sticky_edges = False
        ax.set(ylim=(len(rows) - 0.5, -0.5), xlabel=f"{score} when swapped between subjects")
        return self


class ExplanationDisplay:
    """One patient's risk, built up from the background's by each column and visit field.

    Parameters
    ----------
    explanation : Series or DataFrame
        One row of :func:`~sksurvjm.explain_risk`.
    max_rows : int, default=10
        The smallest contributions beyond this many share a bar.

    Attributes
    ----------
    ax_, figure_, bars_
        What `plot` drew.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_colon(), id="id", event_time="time", event="death",
    ...                       baseline=["age", "extent"])
    >>> model = sj.FrailtyPHRegressor().fit(X, y)
    >>> explanation = sj.explain_risk(model, X[:1], 1826, landmark=0, background=X[:50])
    >>> display = sj.ExplanationDisplay(explanation).plot()
    """

    def __init__(self, explanation: pd.Series | pd.DataFrame, *, max_rows: int = 10) -> None:
        self.explanation = explanation
        self.max_rows = max_rows

    def plot(self, ax: Axes | None = None, **bar_options: Any) -> Self:
        """Draw on `ax`, or on a new figure; the other keywords go to matplotlib's ``barh``."""
        from matplotlib.ticker import PercentFormatter

        table = self.explanation.to_frame().T if isinstance(self.explanation, pd.Series) else self.explanation
        if len(table) != 1 or "base" not in table or table.isna().any(axis=None):
            raise ValueError(
                "explanation must be one row of explain_risk, such as table.loc[id], with no NaN."
            )
        base, parts = table["base"].iloc[0], table.drop(columns="base").iloc[0]
        parts = parts.sort_values(key=np.abs, ascending=False, kind="stable")
        names, sizes = [plain_text(name) for name in parts.index], parts.to_numpy(np.float64)
        if (rest := len(sizes) - self.max_rows + 1) > 1:
            names, sizes = [*names[:-rest], f"{rest} others"], np.append(sizes[:-rest], sizes[-rest:].sum())
        ends, rows = base + np.cumsum(sizes), np.arange(len(sizes)) + 1

        self.ax_ = ax = axes_or_new(ax)
        self.figure_ = ax.figure
        style: dict[str, Any] = {"height": 0.6, "color": np.where(sizes > 0, _RAISES, _LOWERS)} | bar_options
        self.bars_ = ax.barh(rows, sizes, left=ends - sizes, **style)
        totals = ax.barh([0, len(rows) + 1], [base, ends[-1]], height=0.6, color="0.55")
        ax.vlines(
            np.append(base, ends), np.append(0, rows), np.append(rows, len(rows) + 1), "0.45", linewidth=0.6
        )
        texts = [f"{base:.1%}", *(f"{100 * size:+.1f}" for size in sizes), f"{ends[-1]:.1%}"]
        for row, (text, bar) in enumerate(zip(texts, [totals[0], *self.bars_, totals[1]], strict=True)):
            right = bar.get_x() + max(bar.get_width(), 0)
            ax.annotate(text, (right, row), (4, 0), textcoords="offset points", va="center", fontsize="small")
        ax.set_yticks(np.arange(len(texts)), ["Background", *names, "This patient"])
        ax.xaxis.set_major_formatter(PercentFormatter(1))
        ax.set(xlim=(0, 1.15 * max(base, ends.max()) or 1), ylim=(len(texts) - 0.5, -0.5), xlabel="Risk")
        return self
