"""The transforms that learn from the training rows, and the plain descriptions that they leave."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from sksurvjm.numerics import Array, Flags, quantile

MOST_DF, MOST_DEGREE = 100, 20
NO_ROWS = "there are no rows from which to learn it"
BEYOND = ("linear", "extend", "periodic", "clip", "zero", "raise")


@dataclass(frozen=True)
class Sample:
    """The values that a transform learns from; with a `count`, each stands for that many rows."""

    values: Array
    count: Array | None = None

    @property
    def size(self) -> float:
        return len(self.values) if self.count is None else float(self.count.sum())

    def where(self, keep: Flags) -> Sample:
        return Sample(self.values[keep], None if self.count is None else self.count[keep])

    def distinct(self) -> Sample:
        return Sample(np.unique(self.values))

    def sum(self, terms: Array) -> Array:
        """Add up one term, or one row of terms, for each value."""
        return terms.sum(axis=0) if self.count is None else self.count @ terms


@dataclass(frozen=True, eq=False)
class SplineBasis:
    """Columns ``B(x) @ coefficients``, with ``B`` the B-splines of a degree on some knots.

    Outside its range it is a straight line, the last polynomial, periodic, constant, zero or undefined, by
    the six values of `beyond`.
    """

    knots: Array
    degree: int
    coefficients: Array
    beyond: str

    @property
    def width(self) -> int:
        return self.coefficients.shape[1]

    @property
    def breaks(self) -> Array:
        """The distinct knots, from one end of the range to the other."""
        return np.unique(self.knots[self.degree : len(self.knots) - self.degree])

    def __call__(self, x: Array) -> Array:
        from scipy.interpolate import BSpline

        spline = BSpline.construct_fast(self.knots, self.coefficients, self.degree)
        if self.beyond in ("extend", "periodic"):
            return spline(x, extrapolate=self.beyond == "extend" or "periodic")
        inside = np.clip(x, self.knots[self.degree], self.knots[-self.degree - 1])
        values = spline(inside)
        outside = np.flatnonzero(x != inside)
        if len(outside) and self.beyond == "linear":
            values[outside] += spline(inside[outside], 1) * (x - inside)[outside, None]
        elif self.beyond in ("zero", "raise"):
            values[outside] *= 0 if self.beyond == "zero" else np.nan
        return values


@dataclass(frozen=True, eq=False)
class PolynomialBasis:
    """Columns ``P[k + 1] / scale[k]``, with ``P[k + 1] = (x - alpha[k]) P[k] - beta[k] P[k - 1]`` from 1."""

    alpha: Array
    beta: Array
    scale: Array

    @property
    def width(self) -> int:
        return len(self.alpha)

    def __call__(self, x: Array) -> Array:
        values = np.empty((len(x), self.width))
        before, current = np.zeros_like(x), np.ones_like(x)
        for k in range(self.width):
            before, current = current, (x - self.alpha[k]) * current - self.beta[k] * before
            values[:, k] = current / self.scale[k]
        return values


Basis = SplineBasis | PolynomialBasis


def ns(
    x: Sample,
    df: float | None = None,
    knots: Sequence[float] | None = None,
    bounds: Sequence[float] | None = None,
) -> SplineBasis:
    """Return the natural cubic spline basis of R's ``ns``: linear beyond `bounds`, with no constant."""
    from scipy.interpolate import BSpline

    low, high = _bounds(x, *((None, None) if bounds is None else bounds))
    breaks = _breaks(x, low, high, _inner(df, knots, -1), knots)
    padded = np.pad(breaks, 3, mode="edge")
    basis = np.eye(len(breaks) + 2)[:, 1:]
    curvature = BSpline(padded, basis, 3)(breaks[[0, -1]], 2)
    return SplineBasis(padded, 3, basis @ np.linalg.qr(curvature.T, mode="complete").Q[:, 2:], "linear")


def bs(
    x: Sample,
    df: float | None = None,
    knots: Sequence[float] | None = None,
    degree: float = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    extrapolation: str = "extend",
) -> SplineBasis:
    """Return the B-spline basis of R's ``bs``."""
    order = _whole("degree", degree, 0, MOST_DEGREE)
    low, high = _bounds(x, lower_bound, upper_bound)
    knots = () if df is None and knots is None else knots
    breaks = _breaks(x, low, high, _inner(df, knots, -order - bool(include_intercept)), knots)
    basis = np.eye(len(breaks) + order - 1)[:, int(not include_intercept) :]
    return SplineBasis(
        np.pad(breaks, order, mode="edge"), order, basis.copy(), _beyond(extrapolation, "extend")
    )


def cr(
    x: Sample,
    df: float | None = None,
    knots: Sequence[float] | None = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    constraints: str | None = "center",
    cyclic: bool = False,
    extrapolation: str = "extend",
) -> SplineBasis:
    """Return mgcv's cubic regression spline, whose coefficients are its values at the knots, centred."""
    from scipy.interpolate import make_interp_spline

    if constraints not in ("center", None):
        raise ValueError("constraints must be 'center' or None")
    low, high = _bounds(x, lower_bound, upper_bound)
    inner = _inner(df, knots, (constraints is not None) + bool(cyclic) - 2)
    breaks = _breaks(x.distinct(), low, high, inner, knots)
    heights = np.eye(len(breaks))
    if cyclic:
        heights = np.vstack([heights[:-1, :-1], heights[0, :-1]])
    through = make_interp_spline(breaks, heights, bc_type="periodic" if cyclic else "natural")
    beyond = _beyond(extrapolation, "periodic" if cyclic else "linear")
    free = SplineBasis(through.t, 3, np.ascontiguousarray(through.c), beyond)
    if constraints is None:
        return free
    mean = x.sum(free(_some(x))) / x.size
    return SplineBasis(
        free.knots, 3, free.coefficients @ np.linalg.qr(mean[:, None], "complete").Q[:, 1:], beyond
    )


def poly(x: Sample, degree: float = 1, raw: bool = False) -> PolynomialBasis:
    """Return the polynomials that are orthonormal on the training rows, or the plain powers."""
    size = _whole("degree", degree, 1, MOST_DEGREE)
    alpha, beta, norm = np.zeros(size), np.zeros(size), np.ones(size + 1)
    if raw:
        return PolynomialBasis(alpha, beta, norm[1:])
    if len(np.unique(_some(x))) <= size:
        raise ValueError(f"a degree of {size} needs more than {size} distinct values")
    before, current, norm[0] = np.zeros_like(x.values), np.ones_like(x.values), x.size
    for k in range(size):
        alpha[k], beta[k] = x.sum(x.values * current**2) / norm[k], norm[k] / norm[k - 1] if k else 0
        before, current = current, (x.values - alpha[k]) * current - beta[k] * before
        norm[k + 1] = x.sum(current**2)
    return PolynomialBasis(alpha, beta, np.sqrt(norm[1:]))


def scale(x: Sample, center: float = True, scale: float = True, ddof: float = 1) -> tuple[float, float]:
    """Return what to subtract, and what then to divide by."""
    shift = float(x.sum(_some(x)) / x.size if center is True else center)
    if scale is not True:
        return shift, 1.0 if scale is False else float(scale)
    # A constant stays one, to be reported as such.
    return shift, float(np.sqrt(x.sum((_some(x) - shift) ** 2) / max(x.size - ddof, 1))) or 1.0


def center(x: Sample) -> tuple[float, float]:
    """Return the mean to subtract, and a divisor of 1."""
    return scale(x, scale=False)


BASES: dict[str, Callable[..., Basis]] = {"ns": ns, "bs": bs, "cr": cr, "poly": poly}
SCALES: dict[str, Callable[..., tuple[float, float]]] = {"center": center, "scale": scale}


def _some(x: Sample) -> Array:
    if not x.size:
        raise ValueError(
            f"{NO_ROWS}. State it in full, as in ns(x, knots=[2, 5], "
            "bounds=[0, 10]), poly(x, 2, raw=True) or I(x - 50)"
        )
    return x.values


def _whole(name: str, value: float, least: int, most: int) -> int:
    if not least <= value <= most or value != int(value):
        raise ValueError(f"{name} must be a whole number from {least} to {most}")
    return int(value)


def _beyond(extrapolation: str, extended: str) -> str:
    choices = {"extend": extended, "clip": "clip", "zero": "zero", "raise": "raise", "na": "raise"}
    if extrapolation not in choices:
        raise ValueError(f"extrapolation must be one of {', '.join(choices)}")
    return choices[extrapolation]


def _bounds(x: Sample, low: float | None, high: float | None) -> tuple[float, float]:
    return float(_some(x).min() if low is None else low), float(_some(x).max() if high is None else high)


def _inner(df: float | None, knots: Sequence[float] | None, shift: int) -> int:
    """Return the number of interior knots, which is ``df + shift``."""
    if (df is None) == (knots is None):
        raise ValueError("give a spline either df or knots")
    if df is None:
        return _whole("the number of knots", np.size(np.asarray(knots)), 0, MOST_DF)
    return _whole("df", df, max(1, -shift), MOST_DF) + shift


def _breaks(x: Sample, low: float, high: float, inner: int, knots: Sequence[float] | None) -> Array:
    breaks = np.concatenate([[low], np.zeros(inner), [high]])
    if knots is not None:
        breaks[1:-1] = np.sort(np.ravel(knots))
    elif inner:
        within, levels = (
            x.where((x.values >= low) & (x.values <= high)),
            np.arange(1, inner + 1) / (inner + 1),
        )
        breaks[1:-1] = quantile(_some(within), levels, within.count)
        if (np.diff(breaks) <= 0).any():  # heavy ties, such as everyone's visit at time 0
            breaks[1:-1] = quantile(within.distinct().values, levels)
    if not (np.isfinite(breaks).all() and (np.diff(breaks) > 0).all()):
        raise ValueError(f"the knots must be distinct and inside the range {low:g} to {high:g}")
    return breaks
