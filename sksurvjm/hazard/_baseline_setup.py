"""A smooth baseline for some events, or from published values: its origin, its knots and their checks."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sksurvjm.exceptions import DataError, check_choice, first_few
from sksurvjm.hazard._baselines import Baseline, Piecewise, Spline, Weibull
from sksurvjm.numerics import Array, count_before

SMOOTH_BASELINES = ("exponential", "weibull", "piecewise", "spline")
_WITHOUT_KNOTS = ("exponential", "weibull")
_MOST_KNOTS = 100


def baseline_origin(kind: str, entry: Array) -> float:
    """Return the time from which a baseline counts, and at which the random effects have their prior.

    A flexible baseline knows nothing of the time before anyone was seen, so it starts at the earliest
    entry. A parametric one is a law for the whole clock.
    """
    return 0.0 if kind in _WITHOUT_KNOTS else float(entry.min())


def make_baseline(
    kind: str,
    event_times: ArrayLike,
    knots: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    origin: float = 0.0,
) -> Baseline:
    """Set up a baseline for the given event times, each counted `weights` times.

    `knots` lists the interior knots, or is their number. By default that grows with the events, so that a
    small fold stays stable. Knots that are not listed sit at quantiles of the event times.
    """
    times = np.asarray(event_times, dtype=np.float64)
    counts = np.ones(len(times)) if weights is None else np.asarray(weights, dtype=np.float64)
    times, counts = times[counts > 0], counts[counts > 0]

    def quantiles(levels: ArrayLike) -> Array:
        return np.unique(np.quantile(times, np.asarray(levels), weights=counts, method="inverted_cdf"))

    wanted = read_knots(kind, knots)
    if kind == "exponential":
        return Piecewise(np.zeros(0))
    if kind == "weibull":
        return Weibull(float(quantiles(0.5)[0]))
    if isinstance(wanted, np.ndarray):
        _check_events_between(kind, wanted, times, origin)
        if kind == "piecewise":
            return Piecewise(wanted, origin)
        everywhere = np.unique(np.concatenate([[times.min()], wanted, [times.max()]]))
    elif kind == "piecewise":
        pieces = int(np.clip(counts.sum() // 15, 1, 8)) if wanted is None else wanted + 1
        interior = quantiles(np.arange(1, pieces) / pieces)
        return Piecewise(interior[interior < times.max()], origin)
    else:
        size = np.searchsorted([40, 100, 400, 2000], counts.sum(), side="right") if wanted is None else wanted
        everywhere = quantiles(np.linspace(0.025, 0.975, 2 + int(size)))
    # Events at a single time say nothing about the shape.
    return Spline(everywhere, origin) if len(everywhere) > 1 else Piecewise(np.zeros(0), origin)


def _check_events_between(kind: str, knots: Array, times: Array, origin: float) -> None:
    empty = np.bincount(count_before(knots, times), minlength=len(knots) + 1) == 0
    if kind == "piecewise" and empty.any():
        raise DataError(
            "No event falls in the baseline's interval that starts at "
            f"{first_few(np.append(origin, knots)[empty])}. Remove or move that knot."
        )
    if kind == "spline" and len(knots) and not (times.min() < knots[0] and knots[-1] < times.max()):
        raise DataError(
            f"The knots ({first_few(knots)}) must lie between the first and the last event, "
            f"at {times.min():g} and {times.max():g}."
        )


def given_baseline(
    kind: str, parameters: Mapping[str, Any], knots: ArrayLike | None = None
) -> tuple[Baseline, Array]:
    """Return the baseline and the coefficients of a published hazard.

    ``"exponential"`` takes ``rate``; ``"weibull"`` takes ``rate`` and ``shape``, for a cumulative hazard
    ``rate * t ** shape``; ``"piecewise"`` takes a ``rate`` per interval between `knots`; ``"spline"``
    takes its knots as ``times`` and the ``rate`` at each. The last two may start at an ``origin`` after 0.
    """
    interior = read_knots(kind, knots)
    expected = {"weibull": {"rate", "shape"}, "spline": {"rate", "times"}}.get(kind, {"rate"})
    if set(parameters) - (set() if kind in _WITHOUT_KNOTS else {"origin"}) != expected:
        raise ValueError(f"The {kind} baseline takes {sorted(expected)}; got {sorted(parameters)}.")
    rate = np.atleast_1d(np.asarray(parameters["rate"], dtype=np.float64))
    shape, origin = float(parameters.get("shape", 1.0)), float(parameters.get("origin", 0.0))
    if not (np.all(rate > 0) and shape > 0):
        raise ValueError("A baseline's rate and shape must be positive.")
    baseline: Baseline
    if kind == "weibull":
        baseline, coef = Weibull(1.0), np.append(np.log(rate * shape), shape - 1)
    elif kind == "spline":
        baseline, coef = Spline(_read_times(parameters["times"]), origin), np.log(rate)
    elif isinstance(interior, int):
        raise ValueError("A published piecewise baseline needs the list of its knots, not their number.")
    else:
        baseline, coef = Piecewise(np.zeros(0) if interior is None else interior, origin), np.log(rate)
    if not 0 <= origin < baseline.breaks.min(initial=np.inf):
        raise ValueError(f"A baseline's origin must be 0 or more, and before its first knot; got {origin:g}.")
    if len(coef) != baseline.n_parameters:
        raise ValueError(f"This {kind} baseline has the terms {baseline.names}; got {len(rate)} rates.")
    return baseline, coef


def read_knots(kind: str, knots: ArrayLike | None) -> Array | int | None:
    """Check a smooth baseline's options, and return its interior knots or their number."""
    check_choice("baseline", kind, SMOOTH_BASELINES)
    if knots is None:
        return None
    if kind in _WITHOUT_KNOTS:
        raise ValueError(f"The {kind} baseline has no knots; use 'piecewise' or 'spline'.")
    if isinstance(knots, Integral) and not isinstance(knots, bool | np.timedelta64):
        if not 0 <= int(knots) <= _MOST_KNOTS:
            raise ValueError(f"A number of knots must be from 0 to {_MOST_KNOTS}; got {knots!r}.")
        return int(knots)
    return _read_times(knots)


def _read_times(knots: ArrayLike) -> Array:
    given = np.asarray(knots)
    times = given.astype(np.float64) if given.dtype.kind in "iuf" else np.array(np.nan)
    if times.ndim != 1 or not np.all(np.diff(times, prepend=0) > 0) or not np.isfinite(times).all():
        raise ValueError(
            "knots must be a whole number of knots, or a list of positive, increasing times that are numbers "
            f"on the study clock; got {first_few(given.ravel())}."
        )
    return times
