"""The functions that a formula may call, and the evaluation of one factor."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import count
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sksurvjm.numerics import Array

State = dict[str, Any]


def natural_spline(
    x: Array,
    df: int | None = None,
    knots: ArrayLike | None = None,
    bounds: ArrayLike | None = None,
    *,
    _state: State,
) -> Array:
    """Return the natural cubic spline basis of R's ``ns``: linear beyond `bounds`, with no constant."""
    from scipy.interpolate import BSpline

    if not _state:
        breaks = _breaks(x, df, knots, bounds)
        padded = np.pad(breaks, 3, mode="edge")
        basis = np.eye(len(breaks) + 2)[:, 1:]
        curvature = BSpline(padded, basis, 3)(breaks[[0, -1]], 2)
        coefficients = basis @ np.linalg.qr(curvature.T, mode="complete").Q[:, 2:]
        _state.update(knots=padded, coefficients=coefficients)
    spline = BSpline.construct_fast(_state["knots"], np.ascontiguousarray(_state["coefficients"]), 3)
    inside = np.clip(x, _state["knots"][0], _state["knots"][-1])
    values = spline(inside)
    outside = np.flatnonzero(x != inside)
    values[outside] += spline(inside[outside], 1) * (x - inside)[outside, None]
    return values


def _breaks(x: Array, df: int | None, knots: ArrayLike | None, bounds: ArrayLike | None) -> Array:
    if (df is None) == (knots is None) or (df is not None and (df < 1 or df != int(df))):
        raise ValueError("give ns either a whole df of 1 or more, or knots")
    low, high = (x.min(), x.max()) if bounds is None else np.asarray(bounds, dtype=np.float64)
    if df is None:
        breaks = np.concatenate([[low], np.sort(np.ravel(np.asarray(knots, dtype=np.float64))), [high]])
    else:
        within, levels = x[(x >= low) & (x <= high)], np.arange(1, df) / df
        breaks = np.concatenate([[low], np.quantile(within, levels), [high]])
        if (np.diff(breaks) <= 0).any():  # heavy ties, such as everyone's visit at time 0
            breaks[1:-1] = np.quantile(np.unique(within), levels)
    if (np.diff(breaks) <= 0).any():
        raise ValueError(f"the knots must be distinct and inside the range {low:g} to {high:g}")
    return breaks


class Categories(NamedTuple):
    """``C(values)``: categories, of which `levels` lists all and `reference` names the first."""

    values: Any
    reference: Any = None
    levels: Sequence[Any] | None = None


def _from_formulaic(name: str, x: Array, *args: Any, **kwargs: Any) -> Array:
    from formulaic.transforms import TRANSFORMS

    values = TRANSFORMS[name](x, *args, **kwargs)
    return np.column_stack(list(values.values())) if isinstance(values, Mapping) else np.asarray(values)


# These learn knots, means or scales from the training data, and reuse them for any other.
_STATEFUL: dict[str, Callable[..., Array]] = {
    "ns": natural_spline,
    "bs": partial(_from_formulaic, "bs", extrapolation="extend"),
    "cr": partial(_from_formulaic, "cr", constraints="center"),
    **{name: partial(_from_formulaic, name) for name in ("poly", "center", "scale")},
}
_NUMPY = ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "minimum", "maximum")
_PLAIN = {"I": lambda x: x, "C": Categories, **{name: getattr(np, name) for name in _NUMPY}}
FUNCTIONS = (*_PLAIN, *_STATEFUL)


def evaluate(expression: str, columns: Mapping[str, Any], states: list[State]) -> Any:
    """Return the values of one factor; `states` is filled by the first call and only read by later ones."""
    if expression in columns:
        return columns[expression]
    calls = count()

    def call(function: Callable[..., Array], x: ArrayLike, *args: Any, **kwargs: Any) -> Array:
        if (position := next(calls)) == len(states):
            states.append({})
        x = np.asarray(x, dtype=np.float64)
        finite = np.isfinite(x)
        if finite.all():
            return function(x, *args, _state=states[position], **kwargs)
        # Carry the NaN through, so that the caller can name its subjects.
        result = function(
            np.where(finite, x, x[finite].min(initial=0)), *args, _state=states[position], **kwargs
        )
        result[~finite] = np.nan
        return result

    names = {
        "np": np,
        "contr": SimpleNamespace(treatment=lambda base=None: base),
        **_PLAIN,
        **{name: partial(call, function) for name, function in _STATEFUL.items()},
        **columns,
    }
    with np.errstate(all="ignore"):
        return eval(expression, names)
