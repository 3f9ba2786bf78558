"""Figures of a whole comparison, with a panel for each landmark."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol

from sksurvjm.plotting._display import LineDisplay
from sksurvjm.plotting._style import plain_text, time_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.gridspec import SubplotSpec

_PANEL_INCHES, _SCORE_INCHES = 2.5, 3.2
_PER_ROW = 5


class Compared(Protocol):
    """What these figures read of a comparison."""

    models: list[str]
    landmarks: list[float]

    def plot_scores(self, metric: str, *, ax: Axes) -> LineDisplay:
        """Draw one metric by landmark."""

    def plot_calibration(self, landmark: float, *, ax: Axes) -> LineDisplay:
        """Draw the calibration curves at one landmark."""


def draw_overview(
    comparison: Compared,
    metrics: Sequence[str],
    figure: Figure | None,
    landmarks: Sequence[float] | None = None,
    per_row: int = _PER_ROW,
) -> Figure:
    """Draw metrics by landmark above a calibration panel for each landmark."""
    landmarks = landmarks or comparison.landmarks
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure(
            figsize=figure_size(len(landmarks), per_row, len(metrics)), layout="constrained"
        )
    n_rows = _score_rows(per_row, len(metrics))
    heights = [_SCORE_INCHES * n_rows, _PANEL_INCHES * -(-len(landmarks) // per_row)]
    grid = figure.add_gridspec(2, 1, height_ratios=heights)
    cells = grid[0].subgridspec(n_rows, len(metrics) // n_rows)
    for k, metric in enumerate(metrics):
        comparison.plot_scores(metric, ax=figure.add_subplot(cells[k])).ax_.legend().remove()
    draw_panels(comparison, comparison.plot_calibration, figure, landmarks, per_row, grid[1])
    return figure


def draw_panels(
    comparison: Compared,
    draw: Callable[..., LineDisplay],
    figure: Figure,
    landmarks: Sequence[float],
    per_row: int,
    cell: SubplotSpec | None = None,
) -> Figure:
    """Fill a figure, or a cell of it, with one panel for each landmark, under one legend of the models."""
    cell = cell or figure.add_gridspec()[0]
    grid = cell.subgridspec(-(-len(landmarks) // per_row), min(len(landmarks), per_row))
    for k, landmark in enumerate(landmarks):
        ax = figure.add_subplot(grid[k])
        lines = draw(landmark, ax=ax).lines_
        ax.legend().remove()
        ax.set_title(f"Landmark {time_text(landmark)}", fontsize="medium")
        if k % per_row:
            ax.set_ylabel("")
    labels = [plain_text(name) for name in comparison.models]
    # As many columns as the longest name leaves room for, at about 12 letters to the inch.
    room = int(12 * figure.get_figwidth()) // (6 + max(map(len, labels)))
    figure.legend(
        lines, labels, loc="outside upper center", ncols=min(len(lines), max(room, 1)), frameon=False
    )
    return figure


def figure_size(n_landmarks: int, per_row: int, n_metrics: int = 0) -> tuple[float, float]:
    """Return the inches for some panels, below any of scores."""
    panels = _PANEL_INCHES * -(-n_landmarks // per_row)
    return 2.2 * per_row, 0.6 + panels + _SCORE_INCHES * _score_rows(per_row, n_metrics)


def _score_rows(per_row: int, n_metrics: int) -> int:
    return n_metrics if per_row < _PER_ROW else min(n_metrics, 1)
