"""The plot that shows whether, and how, a hazard ratio changes with time."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from sksurvjm.base import read_sample_weight, unwrap
from sksurvjm.cohort import Cohort, OutcomeTable, PerSubject, name_list
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.formula import Design
from sksurvjm.inference import normal_quantile
from sksurvjm.numerics import Array
from sksurvjm.plotting._style import REFERENCE_LINE, plain_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

_MOST_PANELS, _MOST_POINTS, _EVENTS_PER_DF = 36, 3000, 8


class SchoenfeldDisplay:
    """Scaled Schoenfeld residuals against time, with a panel for each term.

    The smooth curve through a term's residuals estimates its log hazard ratio at each time. Under
    proportional hazards it follows the dashed line, which is the fitted coefficient. The curve is a natural
    spline of up to three degrees of freedom, with a pointwise 95% band.

    Parameters
    ----------
    residuals : DataFrame
        From ``residuals(X, y, kind="scaled_schoenfeld")``.
    coef : dict
        The fitted coefficient of each term.
    p : dict, optional
        For each term, the p-value of its variable's test of proportional hazards.
    weight : ndarray of shape (n_events,), optional

    Attributes
    ----------
    figure_ : Figure
    axes_ : list of Axes
    lines_ : list of Line2D
        The smooth curves.

    References
    ----------
    Grambsch and Therneau (1994). Proportional hazards tests and diagnostics based on weighted residuals.
    Biometrika 81, 515-526.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_colon(), id="id", event_time="time", event="death",
    ...                       baseline=["age", "obstruct"])
    >>> display = sj.SchoenfeldDisplay.from_estimator(sj.FrailtyPHRegressor().fit(X, y), X, y)
    >>> display.axes_[1].get_title()
    'obstruct (p = 0.0...)'
    """

    def __init__(
        self,
        residuals: pd.DataFrame,
        coef: Mapping[str, float],
        p: Mapping[str, float] | None = None,
        weight: Array | None = None,
    ) -> None:
        self.residuals = residuals
        self.coef = coef
        self.p = p
        self.weight = weight

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: Cohort,
        y: OutcomeTable,
        *,
        variables: Hashable | Sequence[Hashable] | None = None,
        cause: int | str | None = None,
        sample_weight: PerSubject | None = None,
        ax: Axes | Sequence[Axes] | None = None,
    ) -> Self:
        """Draw the residuals of a Cox, frailty or Fine-Gray model.

        Parameters
        ----------
        estimator : estimator, Pipeline or search
        X, y, sample_weight
            The training data.
        variables : str or list of str, optional
            Draw only the terms that hold these. Terms in ``time`` are never drawn.
        cause : int or str, optional
            A cause, a named event or a part of the summary, as for ``residuals``.
        ax : matplotlib axes, optional
            One for each term.
        """
        steps, final = unwrap(estimator)
        if not hasattr(final, "test_proportional_hazards"):
            raise TypeError(f"A {type(final).__name__} has no Schoenfeld residuals.")
        for step in steps:
            X = step.transform(X)
        hazard, wanted = final._checked_hazard(cause), set(name_list(variables))
        design = hazard.covariates.design
        if unknown := wanted.difference(design.columns):
            raise DataError(
                f"The model has no variable {first_few(unknown)}; it has {first_few(design.columns, 30)}."
            )
        residuals = final.residuals(X, y, sample_weight, kind="scaled_schoenfeld", cause=cause)
        tests = final.test_proportional_hazards(X, y, sample_weight, cause=cause)
        if tests.index.nlevels > 1:
            tests = tests.loc[final.parts_[hazard.place]]
        p = {
            term: tests["p"][design.variable_labels[j]]
            for j, term in enumerate(design.terms)
            if hazard.coef_places[j] >= 0
            and not design.time_function[j]
            and (not wanted or wanted & design.term_variables[j])
        }
        weight = None
        if sample_weight is not None:
            ids = final._rows(X).ids
            weight = (
                pd.Series(read_sample_weight(sample_weight, ids), ids.to_flat_index()).groupby(level=0).mean()
            )
            weight = weight.loc[residuals.index.get_level_values("id")].to_numpy()
        coef = dict(zip(design.terms, hazard.coef / hazard.covariates.scale, strict=True))
        return cls(residuals[list(p)], coef, p, weight).plot(ax)

    def plot(self, ax: Axes | Sequence[Axes] | None = None, **line_options: Any) -> Self:
        """Draw on `ax`, or on a new figure; the other keywords go to matplotlib's ``plot`` of the curves."""
        size, time = self.residuals.shape[1], self.residuals.index.get_level_values("time").to_numpy()
        if not 0 < size <= _MOST_PANELS:
            raise ValueError(
                f"There are {size} terms to draw; choose from 1 to {_MOST_PANELS} with variables=."
            )
        self.axes_ = _new_panels(size) if ax is None else list(np.ravel(np.array(ax, dtype=object)))
        if len(self.axes_) != size:
            raise ValueError(f"Give one axes for each of the terms {first_few(self.residuals.columns, 12)}.")
        self.figure_ = self.axes_[0].figure
        self.lines_: list[Line2D] = []
        grid, smoother = _smoother(time, np.ones(len(time)) if self.weight is None else self.weight)
        some = slice(None, None, len(time) // _MOST_POINTS + 1)
        for own, (term, column) in zip(self.axes_, self.residuals.items(), strict=True):
            values = column.to_numpy()
            curve = smoother @ values
            # The residuals are nearly uncorrelated, but their spread changes with time.
            half = normal_quantile(0.95) * np.sqrt(smoother**2 @ (values - np.interp(time, grid, curve)) ** 2)
            own.plot(time[some], values[some], ".", color="0.6", markersize=3, alpha=0.6)
            self.lines_ += own.plot(grid, curve, **line_options)
            own.fill_between(
                grid, curve - half, curve + half, color=self.lines_[-1].get_color(), alpha=0.2, lw=0, zorder=2
            )
            own.axhline(self.coef[str(term)], **REFERENCE_LINE)
            p = (self.p or {}).get(str(term), np.nan)
            test = "" if np.isnan(p) else " (p < 0.001)" if p < 0.001 else f" (p = {p:.3f})"
            own.set_title(plain_text(term) + test, fontsize="medium")
            own.set(xlabel="Time", ylabel="Log hazard ratio")
        return self


def _smoother(time: Array, weight: Array) -> tuple[Array, Array]:
    """Return a grid of times, and the matrix that takes values at the events to their smooth curve on it."""
    df = min(3, len(np.unique(time)) - 1, max(len(time) // _EVENTS_PER_DF, 1))
    grid = np.unique(
        np.append(np.linspace(time.min(), time.max(), 30), np.quantile(time, np.arange(1, 20) / 20))
    )
    design = Design.learn(f"ns(t, {df})" if df else "1", events := pd.DataFrame({"t": time}), intercept=True)
    root = np.sqrt(weight)
    return grid, design.matrix(pd.DataFrame({"t": grid})) @ np.linalg.pinv(
        design.matrix(events) * root[:, None]
    ) * root


def _new_panels(size: int) -> list[Axes]:
    from matplotlib import pyplot

    across = min(size, 2 if size == 4 else 3 if size <= 9 else 4)
    down = -(-size // across)
    figure = pyplot.figure(figsize=(3.4 * across, 2.6 * down), layout="constrained")
    return [figure.add_subplot(down, across, k + 1) for k in range(size)]
