"""The base of the displays that draw one line for each model or subgroup."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from sksurvjm.base import unwrap
from sksurvjm.cohort import Cohort, OutcomeTable, PerSubject
from sksurvjm.metrics import ValidationStudy, predicted_risks
from sksurvjm.numerics import Array
from sksurvjm.plotting._style import axes_or_new, plain_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D


class LineDisplay:
    """Results by label, and the means to draw them."""

    def __init__(self, results: Mapping[Any, Any]) -> None:
        self.results = results

    def plot(self, ax: Axes | None = None, **line_options: Any) -> Self:
        """Draw on `ax`, or on a new figure; the other keywords go to matplotlib's ``plot``."""
        self.ax_ = ax = axes_or_new(ax)
        self.figure_ = ax.figure
        self.lines_ = []
        for position, (label, result) in enumerate(self.results.items()):
            style: dict[str, Any] = {"label": plain_text(self._label(label, result))} | line_options
            (line,) = ax.plot([], [], **style)
            self._draw(ax, line, result, position)
            self.lines_.append(line)
        self._finish(ax)
        ax.legend(fontsize="small", frameon=False)
        return self

    def _label(self, label: Hashable, result: Any) -> object:
        return label

    def _draw(self, ax: Axes, line: Line2D, result: Any, position: int) -> None:
        """Give the line its points, and add whatever goes with it."""
        raise NotImplementedError

    def _finish(self, ax: Axes) -> None:
        """Label and scale the axes."""
        raise NotImplementedError


def group_label(name: str, group: Hashable, result: Any) -> str:
    """Return the label of one subgroup's line."""
    return f"{name}, {group}{' (sparse)' * result.sparse}"


def model_name(model: BaseEstimator, name: str | None) -> str:
    """Return the given name, or that of the model's final estimator."""
    return type(unwrap(model)[1]).__name__ if name is None else name


def risks_of(
    model: BaseEstimator,
    X: Cohort,
    y: OutcomeTable,
    landmark: PerSubject,
    horizons: Array,
    options: Mapping[str, Any],
) -> Array:
    """Return every subject's risk within each horizon, NaN for those not at risk at the landmark."""
    question = {name: options[name] for name in ("cause", "landmark_origin") if name in options}
    study = ValidationStudy(y, X, horizon=horizons[-1], **question)
    study.check_model(model)
    window = study.window(landmark)
    risks = np.full((len(study.outcome.time), len(horizons)), np.nan)
    risks[window.subject] = predicted_risks(model, X, window.subject, window.landmark, horizons, study.cause)
    return risks
