"""The plot of a hazard ratio over a variable's range, or over time."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from sksurvjm.base import unwrap
from sksurvjm.cohort import Cohort
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.formula import TIME
from sksurvjm.inference import Effects
from sksurvjm.numerics import Array
from sksurvjm.plotting._style import REFERENCE_LINE, axes_or_new, plain_text, ratio_ticks
from sksurvjm.prediction import read_model, subject_shares

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POINTS = 200
# A band that runs to infinity is cut here.
_WIDEST = 1e6


class EffectDisplay:
    """A hazard ratio over the range of a variable, or over time, with its pointwise confidence band.

    Parameters
    ----------
    table : DataFrame
        ``hazard_ratio``, ``lower`` and ``upper``, indexed by the curve's label and by what is on the x axis.
    xlabel, ylabel : str

    Attributes
    ----------
    ax_, figure_, lines_
        What `plot` drew.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_colon(), id="id", event_time="time", event="death",
    ...                       baseline=["age", "extent"])
    >>> model = sj.FrailtyPHRegressor(formula="ns(age, 3)").fit(X, y)
    >>> sj.EffectDisplay.from_estimator(model, X, "age", reference=60).ax_.get_xlabel()
    'age'
    """

    def __init__(self, table: pd.DataFrame, *, xlabel: str = "", ylabel: str = "Hazard ratio") -> None:
        self.table = table
        self.xlabel = xlabel
        self.ylabel = ylabel

    @classmethod
    def from_estimator(
        cls,
        model: BaseEstimator,
        X: Cohort,
        variable: Hashable,
        *,
        over: Hashable = None,
        values: ArrayLike | None = None,
        reference: object = None,
        at: Mapping[Hashable, object] | None = None,
        part: str | None = None,
        level: float = 0.95,
        ax: Axes | None = None,
    ) -> Self:
        """Draw the effect of one variable, with a curve for each level of whatever modifies it.

        Parameters
        ----------
        model : estimator, Pipeline, search or PooledModel
            Fitted. The variables are the columns that reach its last step, with a final scaler undone.
        X : dataframe
            Subjects, usually the training data, who give the ranges and medians.
        variable : str
            A column, an association such as ``"value(bili)"``, or ``"time"`` for every effect that changes.
        over : str, optional
            The x axis: `variable` itself, or a variable that modifies its effect. By default it is time for
            an effect that changes with time, and otherwise `variable`. Over a modifier, the ratios are those
            of :func:`~sksurvjm.hazard_ratio_table`.
        values : array, optional
            Where to evaluate a numeric x axis. By default, across the central 95% of the subjects or events.
        reference : float or str, optional
            The value of `variable` to compare with. By default, its reference level or its median.
        at : dict, optional
            Values, one or several, for the other variables that modify the effect.
        part : str, optional
            One hazard of ``summary()``. By default, each that has the variable.
        level : float, default=0.95
        ax : matplotlib axes, optional
        """
        regression, rows = read_model(model, X)
        if part is not None and part not in regression.hazards:
            raise ValueError(f"part must be one of {first_few(regression.hazards, 30)}; got {part!r}.")
        # Landmark rows off the grid are there to be predicted, and lie beyond what was fitted.
        fitted = slice(None) if rows.grid_position is None else rows.grid_position >= 0
        frame, share = (
            rows.features.iloc[fitted],
            subject_shares(rows.subject[fitted], np.ones(len(rows.ids))),
        )
        parts = regression.hazards if part is None else [part]
        hazards = [Effects(regression, each, frame, share, at or {}) for each in parts]
        shown = [(effects, name) for effects in hazards for name in _shown(effects, variable)]
        if not shown:
            known = {name: None for effects in hazards for name in effects.variables}
            what = "that changes with time" if variable == TIME else f"of {variable!r}"
            raise DataError(f"The model has no effect {what}; its variables are {first_few(known, 30)}.")
        timed = any(effects.design.clock and TIME in effects.modifiers(name) for effects, name in shown)
        over = over if over is not None else TIME if timed else variable
        if over != variable and not any(over in effects.modifiers(name) for effects, name in shown):
            raise DataError(
                f"The effect of {variable!r} does not depend on {over!r}, so cannot be shown over it."
            )
        # Every part is drawn over the range of one that has the variable.
        axis = next(effects for effects, _ in shown if over in effects.design.names)
        names, points = _axis(axis, over, values)
        if over == variable and not (timed and over == TIME):
            groups = axis.groups(over)
            default = axis.quantiles(over)[2] if groups is None else groups.values[0]
            reference = default if reference is None else reference
            text = f"{reference:g}" if isinstance(reference, float) else reference
            ylabel = f"Hazard ratio against {variable} = {text}"
        else:
            ylabel = "Hazard ratio"
        curves = {}
        for effects, name in shown:
            for words, ratios in _curves(effects, name, over, points, reference, level):
                label = ", ".join(filter(None, [effects.part * (len(regression.hazards) > 1), *words]))
                curves[label] = ratios.set_axis(names)
        unit = getattr(unwrap(model)[1], "time_unit_", None)
        xlabel = str(over) if over != TIME else f"Time ({unit})" if unit else "Time"
        table = pd.concat(curves, names=["curve", over]).drop(columns="p")
        return cls(table, xlabel=xlabel, ylabel=ylabel).plot(ax)

    def plot(self, ax: Axes | None = None, **line_options: Any) -> Self:
        """Draw on `ax`, or on a new figure; the other keywords go to matplotlib's ``plot``."""
        axes = self.ax_ = axes_or_new(ax)
        self.figure_, self.lines_ = axes.figure, []
        labels, points = self.table.index.unique(0), self.table.index.unique(1)
        numeric = points.dtype.kind in "fiu"
        for k, label in enumerate(labels):
            curve = self.table.xs(label).clip(1 / _WIDEST, _WIDEST)
            x = curve.index if numeric else np.arange(len(curve)) + 0.4 * ((k + 0.5) / len(labels) - 0.5)
            style: dict[str, Any] = {} if numeric else {"marker": "o", "linestyle": "none"}
            style["label"] = plain_text(label)
            (line,) = axes.plot(x, curve["hazard_ratio"], **style | line_options)
            if numeric:
                axes.fill_between(x, curve["lower"], curve["upper"], color=line.get_color(), alpha=0.18, lw=0)
            else:
                axes.vlines(x, curve["lower"], curve["upper"], color=line.get_color())
            self.lines_.append(line)
        if not numeric:
            axes.set_xticks(range(len(points)), [plain_text(name) for name in points])
            axes.set_xlim(-0.5, len(points) - 0.5)
        axes.axhline(1, **REFERENCE_LINE)
        axes.set(xlabel=plain_text(self.xlabel), ylabel=plain_text(self.ylabel), yscale="log")
        ratio_ticks(axes.yaxis)
        if any(labels):
            axes.legend(fontsize="small", frameon=False)
        return self


def _shown(effects: Effects, variable: Hashable) -> list[Hashable]:
    if variable == TIME and effects.design.clock:
        return [name for name in effects.variables if TIME in effects.modifiers(name)]
    return [variable] if variable in effects.variables else []


def _axis(
    effects: Effects, over: Hashable, values: ArrayLike | None
) -> tuple[ArrayLike, list[object] | Array]:
    """Return the labels of the points on the x axis, and their values."""
    if values is not None:
        return (points := np.atleast_1d(np.asarray(values, dtype=np.float64))), points
    if (groups := effects.groups(over)) is not None:
        return groups.names, groups.values
    low, median, high = effects.quantiles(over)[::2]
    corners = np.array([corner for corner in effects.design.corners(over) if low < corner < high])
    # Points on both sides of a jump keep it upright.
    beside = np.add.outer(corners, np.array([-1e-9, 1e-9]) * (high - low)).ravel()
    points = np.unique([*np.linspace(low, high, _POINTS), median, *beside])
    return points, points


def _curves(
    effects: Effects,
    name: Hashable,
    over: Hashable,
    points: list[object] | Array,
    reference: object,
    level: float,
) -> Iterator[tuple[list[str], pd.DataFrame]]:
    """Yield the words that tell each curve from the others, and its ratios."""
    for words, setting, *_ in effects.subgroups(name, free=over):
        if over == name:
            yield [words], effects.ratios({**setting, name: points}, {**setting, name: reference}, level)
            continue
        for label, high, low in _pairs(effects, name, reference):
            a, b = ({**setting, over: points, name: value} for value in (high, low))
            yield [f"{name}: {label}", words], effects.ratios(a, b, level)


def _pairs(effects: Effects, name: Hashable, reference: object) -> list[tuple[str, object, object]]:
    if (groups := effects.groups(name)) is None:
        label, high, low = effects.comparison(name)
        if reference is None or effects.design.is_linear(name):
            return [(label, high, low)]
        return [(f"{high:g} vs {reference}", high, reference)]
    text, base = (groups.names[0], groups.values[0]) if reference is None else (reference, reference)
    levels = zip(groups.names, groups.values, strict=True)
    return [(f"{label} vs {text}", value, base) for label, value in levels if value != base]
