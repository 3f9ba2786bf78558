"""What to compare to show a variable's effect, and at which values of the variables that modify it."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise, product
from math import prod
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from sksurvjm.cohort import just_before, match_labels, parse_numbers, require_columns
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.formula import SPREAD, TIME, Design
from sksurvjm.inference._contrast import contrast_table
from sksurvjm.inference._regression import Regression
from sksurvjm.numerics import Array, Flags, Index

_MOST_SETTINGS, _ALWAYS = 100, (-np.inf, np.inf)
Setting = dict[Hashable, object]


class VariableLevels(NamedTuple):
    """The levels of a variable, the reference first: a name and a value for each, and each row's level."""

    names: list[str]
    values: list[object]
    codes: Index


class ValuePair(NamedTuple):
    """Two values of a numeric variable that sum up its effect."""

    name: str
    high: float
    low: float


class Subgroup(NamedTuple):
    """Where an effect is shown: at some values of the variables that modify it.

    `rows` are those that have these values, and `period` is the stretch ``(start, stop]`` of the hazard's
    clock that a value of time stands for.
    """

    words: str
    values: Setting
    rows: Flags | bool = True
    period: tuple[float, float] = _ALWAYS


@dataclass(frozen=True)
class Effects:
    """One hazard of a fit, with some rows that show which values its variables take.

    Attributes
    ----------
    regression : Regression
    part : str
    frame : DataFrame
    share : ndarray
        Each row's weight in quantiles.
    at : dict
        The user's values, one or several, for variables that modify an effect.
    """

    regression: Regression
    part: str
    frame: pd.DataFrame
    share: Array
    at: Mapping[Hashable, object]

    def __post_init__(self) -> None:
        require_columns(self.design.columns, self.frame.columns)
        known = {name: None for design in self.regression.hazards.values() for name in design.names}
        if unknown := [name for name in self.at if name not in known]:
            raise DataError(f"The model has no variable {first_few(unknown)}; it has {first_few(known, 30)}.")

    @property
    def design(self) -> Design:
        return self.regression.hazards[self.part]

    @property
    def variables(self) -> list[Hashable]:
        """Those that have a hazard ratio: all with a coefficient, but for the clock and the strata."""
        design = self.design
        with_terms = frozenset().union(*design.term_variables) - {*design.strata, *[TIME] * design.clock}
        return [name for name in design.names if name in with_terms]

    def modifiers(self, name: Hashable) -> list[Hashable]:
        """Return the variables on which the effect of one depends."""
        design = self.design
        sets = (*design.term_variables, *(design.factors[f].variables for f in design.offsets))
        together = frozenset().union(*(names for names in sets if name in names))
        return [other for other in design.names if other in together and other != name]

    def groups(self, name: Hashable) -> VariableLevels | None:
        """Return the levels of a category, of a number with two values, or of one cut into bands."""
        design = self.design
        if name not in design.columns:
            return None
        column = self.frame[name]
        levels = design.levels(name)
        if levels is None and not design.variables[design.columns.index(name)].numeric:
            levels = sorted(column.dropna().unique().tolist(), key=str)
        if levels is not None:
            return VariableLevels(list(map(str, levels)), list(levels), match_labels(column, levels))
        values = self._numbers(name)
        distinct = np.unique(values[np.isfinite(values)])
        band = np.arange(2) if len(distinct) == 2 else design.bands(name, distinct)
        if band is None:
            return None
        first = np.flatnonzero(np.diff(band, prepend=-1))
        ends = zip(distinct[first], distinct[np.append(first[1:], len(band)) - 1], strict=True)
        names = [f"{low:g}" if low == high else f"{low:g} to {high:g}" for low, high in ends]
        codes = np.where(np.isfinite(values), np.searchsorted(distinct[first], values, "right") - 1, -1)
        return VariableLevels(names, distinct[first].tolist(), codes)

    def quantiles(self, name: Hashable) -> Array:
        """Return the `SPREAD` quantiles of a numeric variable, without digits that mean nothing."""
        if name in self.design.columns:
            values = self._numbers(name)
            known = np.isfinite(values)
            spread = np.quantile(values[known], SPREAD, weights=self.share[known], method="inverted_cdf")
        elif name == TIME:
            if not self.design.event_times:
                raise DataError("This model was not fitted to events, so say which times to show.")
            spread = np.array(self.design.event_times)
        else:
            mean, sd = self.regression.spread.get(str(name), (0.0, 0.5))
            spread = mean + sd * ndtri(SPREAD)
        if not (width := spread[3] - spread[1] or spread[4] - spread[0]):
            return spread
        rounded = np.round(spread, 2 - int(np.floor(np.log10(width))))
        # Never to 0, which may have no logarithm.
        return np.where(rounded == 0, spread, rounded)

    def comparison(self, name: Hashable, per: float | None = None) -> ValuePair:
        """Return `per` or one unit more if the effect is linear; else from the median, or the quartiles."""
        low, lower, median, upper, high = self.quantiles(name)
        if self.design.is_linear(name):
            return ValuePair("per unit" if per is None else f"per {per:g}", median + (per or 1), median)
        if per is not None:
            return ValuePair(f"{median + per:g} vs {median:g}", median + per, median)
        high, low = (upper, lower) if upper > lower else (high, low)
        return ValuePair(f"{high:g} vs {low:g}", high, low)

    def subgroups(self, name: Hashable, free: Hashable = None) -> Iterator[Subgroup]:
        """Yield each combination of values of a variable's modifiers but `free`.

        By default a modifier takes each of its levels or else its median. Time takes each period of an effect
        that steps, or else the quartiles of the event times.
        """
        options = {
            other: self._times(name) if other == TIME and self.design.clock else self._options(other)
            for other in self.modifiers(name)
            if other != free
        }
        if prod(map(len, options.values())) > _MOST_SETTINGS:
            raise DataError(
                f"The effect of {name!r} differs over more than {_MOST_SETTINGS} combinations of "
                f"{first_few(options)}; choose some with at=."
            )
        for chosen in product(*options.values()):
            values = {other: value for each in chosen for other, value in each.values.items()}
            rows = reduce(
                np.logical_and, (each.rows for each in chosen), np.ones(len(self.frame), dtype=bool)
            )
            period = next((each.period for each in chosen if np.isfinite(each.period).any()), _ALWAYS)
            yield Subgroup(", ".join(each.words for each in chosen), values, rows, period)

    def ratios(self, a: Setting, b: Setting, level: float) -> pd.DataFrame:
        """Return hazard ratios, with their limits and p-values."""
        table = contrast_table(self.regression, a, b, self.part, level)
        with np.errstate(over="ignore"):
            limits = np.exp(table[["lower", "upper"]])
        return table.assign(**limits)[["hazard_ratio", "lower", "upper", "p"]]

    def _options(self, name: Hashable) -> list[Subgroup]:
        groups = self.groups(name)
        if name in self.at:
            values = np.atleast_1d(np.array(self.at[name], dtype=object)).tolist()
            codes = [-1] * len(values) if groups is None else match_labels(values, groups.values).tolist()
            texts = [f"{value:g}" if isinstance(value, float) else str(value) for value in values]
        elif groups is not None:
            values, codes, texts = groups.values, list(range(len(groups.values))), groups.names
        else:
            values, codes, texts = [median := self.quantiles(name)[2]], [-1], [f"{median:g}"]
        return [
            Subgroup(f"{name} = {text}", {name: value}, groups is None or k < 0 or groups.codes == k)
            for value, k, text in zip(values, codes, texts, strict=True)
        ]

    def _times(self, name: Hashable) -> list[Subgroup]:
        """Return the times at which to show a changing effect, each with the period that it stands for."""
        steps = self.design.steps_in_time(name)
        if steps is not None and TIME not in self.at:
            times = np.convolve([0, *steps, 3 * steps[-1]], [0.5, 0.5], "valid")
        else:
            times = np.unique(
                np.asarray(self.at[TIME], float) if TIME in self.at else self.quantiles(TIME)[1:4]
            )
        words = [f"time = {time:g}" for time in times]
        if steps is None:
            edges, places = np.convolve(times, [0.5, 0.5], "full")[1:-1], np.arange(len(times))
        else:
            # An event at a step belongs to the side that the formula puts it on.
            column = self.design.time_function[[name in names for names in self.design.term_variables]]
            before, at = (
                self.design.time_functions(t)[:, column] for t in (just_before(np.array(steps)), steps)
            )
            edges = np.where((before == at).all(axis=1), steps, just_before(np.array(steps)))
            places = np.searchsorted(edges, times)
            if TIME not in self.at:
                words = [f"time {a:g} to {b:g}" for a, b in pairwise([0, *steps])] + [
                    f"time after {steps[-1]:g}"
                ]
        periods = list(pairwise([-np.inf, *edges, np.inf]))
        return [
            Subgroup(text, {TIME: time}, True, periods[k])
            for text, time, k in zip(words, times, places, strict=True)
        ]

    def _numbers(self, name: Hashable) -> Array:
        values = parse_numbers(self.frame[name]).to_numpy()
        if not np.isfinite(values).any():
            raise DataError(f"Column {name!r} has no value in these rows.")
        return values
