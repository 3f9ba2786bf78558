"""A comparison as one figure, as tables for a notebook, and as a self-contained HTML page."""

from base64 import b64encode
from collections.abc import Callable, Sequence
from html import escape
from io import BytesIO
from typing import Any

import pandas as pd

_PANELS_PER_ROW = 5
_PANEL_INCHES = 2.5
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 75rem; margin: 2rem auto; padding: 0 1rem; }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; }
th, td { border-bottom: 1px solid #ddd; padding: 0.2rem 0.7rem; text-align: left; vertical-align: top; }
img { max-width: 100%; }
"""
_METHODS = (
    "Subjects at risk at a landmark are cases if the event falls within the horizon, and otherwise controls, "
    "also after a competing event. Censoring is handled by inverse probability weights. AUC and concordance "
    "count only pairs from one fold; the other metrics and the curves pool the folds. Brackets hold 95% "
    "intervals from influence functions, which take the fitted models as given and are not adjusted for "
    "multiple comparisons."
)


def draw_overview(comparison: Any, metrics: Sequence[str], figure: Any) -> Any:
    """Draw metrics by landmark above a calibration panel for each landmark."""
    n_rows = _n_rows(comparison)
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure(**_figure_options(3.8 + _PANEL_INCHES * n_rows))
    top, bottom = figure.add_gridspec(2, 1, height_ratios=[3.2, _PANEL_INCHES * n_rows])
    for cell, metric in zip(top.subgridspec(1, len(metrics)), metrics, strict=True):
        display = comparison.plot_scores(metric, ax=figure.add_subplot(cell))
        display.ax_.get_legend().remove()
    _by_landmark(figure, bottom, comparison, comparison.plot_calibration)
    figure.legend(
        handles=display.lines_, loc="outside upper center", ncols=min(len(display.lines_), 6), frameon=False
    )
    return figure


def _n_rows(comparison: Any) -> int:
    return -(-len(comparison.landmarks) // _PANELS_PER_ROW)


def _figure_options(height: float) -> dict[str, Any]:
    return {"figsize": (11, height), "layout": "constrained"}


def _by_landmark(figure: Any, cell: Any, comparison: Any, draw: Callable[..., Any]) -> Any:
    """Fill a cell with one panel for each landmark, and return the last display."""
    grid = cell.subgridspec(_n_rows(comparison), min(len(comparison.landmarks), _PANELS_PER_ROW))
    for k, landmark in enumerate(comparison.landmarks):
        ax = figure.add_subplot(grid[k])
        display = draw(landmark, ax=ax)
        ax.get_legend().remove()
        ax.set_title(f"Landmark {landmark:g}", fontsize="medium")
        if k % _PANELS_PER_ROW:
            ax.set_ylabel("")
    return display


def tables(comparison: Any, brief: bool = False) -> str:
    """Return the comparison's tables as HTML; `brief` leaves out the longer ones."""
    fits = comparison.fits.groupby("model", sort=False)
    times = (
        fits[["fit_time", "predict_time"]].mean().assign(converged=fits["converged"].sum(), folds=fits.size())
    )
    by_group = None if comparison.subgroup_scores is None else comparison.table("subgroup_scores")
    sections: dict[str, pd.DataFrame | None] = {
        "Failures": comparison.failures,
        "Mean over the landmarks": comparison.table("mean_scores"),
        "Paired differences in the means": comparison.table("mean_differences"),
        "By landmark": comparison.table("scores"),
        "By subgroup": by_group,
        "Paired differences by landmark": None if brief else comparison.table("differences"),
        "Seconds per fold": None if brief else times.dropna(axis=1, how="all"),
    }
    parts = [
        f"<h3>{heading}</h3>\n{table.to_html(border=0, float_format='{:.3g}'.format)}"
        for heading, table in sections.items()
        if table is not None and len(table)
    ]
    return "\n".join([f"<p>{escape(comparison.describe())}</p>", *parts])


def report(comparison: Any, metrics: Sequence[str], title: str) -> str:
    """Return a whole page, with its figures embedded."""
    from matplotlib.figure import Figure

    height = _PANEL_INCHES * _n_rows(comparison)
    overview = draw_overview(comparison, metrics, Figure(**_figure_options(3.8 + height)))
    figures = {"Scores and calibration": overview}
    for heading, draw in (
        ("ROC curves", comparison.plot_roc),
        ("Decision curves", comparison.plot_decision_curve),
    ):
        figures[heading] = figure = Figure(**_figure_options(0.6 + height))
        lines = _by_landmark(figure, figure.add_gridspec()[0], comparison, draw).lines_
        labels = [text.get_text() for text in overview.legends[0].get_texts()]
        figure.legend(lines, labels, loc="outside upper center", ncols=min(len(lines), 6), frameon=False)
    images = [
        f'<h3>{name}</h3>\n<img alt="{name}" src="{_data_url(figure)}">' for name, figure in figures.items()
    ]
    return "\n".join(
        [
            '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
            f"<title>{escape(title)}</title>\n<style>{_STYLE}</style>\n</head>\n<body>",
            f"<h1>{escape(title)}</h1>\n<h2>Tables</h2>",
            tables(comparison),
            "<h2>Figures</h2>",
            *images,
            f"<h2>Methods</h2>\n<p>{_METHODS}</p>\n</body>\n</html>\n",
        ]
    )


def _data_url(figure: Any) -> str:
    buffer = BytesIO()
    figure.savefig(buffer, format="png", dpi=130, metadata={"Software": None})
    return f"data:image/png;base64,{b64encode(buffer.getvalue()).decode()}"
