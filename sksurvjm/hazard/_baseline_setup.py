"""A smooth baseline for some events, or from published values: its origin, its knots and their checks."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sksurvjm.exceptions import check_choice
from sksurvjm.hazard._baselines import BASELINES, Baseline, EventTimes, Knots, read_increasing
from sksurvjm.numerics import Array

_MOST_KNOTS = 100


def baseline_origin(kind: str, entry: Array) -> float:
    """Return the time from which a baseline counts, and at which the random effects have their prior.

    A flexible baseline knows nothing of the time before anyone was seen, so it starts at the earliest
    entry. A parametric one is a law for the whole clock.
    """
    return 0.0 if kind in BASELINES and not BASELINES[kind].flexible else float(entry.min())


def make_baseline(
    kind: str,
    event_times: ArrayLike,
    knots: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    origin: float = 0.0,
    widths: ArrayLike = 0.0,
) -> Baseline:
    """Set up a baseline for events that lie within `widths` before their times, each counted `weights` times.

    `knots` lists the interior knots, or is their number. By default that grows with the events, so that a
    small fold stays stable. Knots that are not listed sit at quantiles of the event times.
    """
    times = np.asarray(event_times, dtype=np.float64)
    counts = np.ones(len(times)) if weights is None else np.asarray(weights, dtype=np.float64)
    wanted = read_knots(kind, knots)
    events = (values[counts > 0] for values in (times, np.broadcast_to(widths, len(times)), counts))
    return BASELINES[kind].learn(EventTimes(*events), wanted, origin)


def given_baseline(
    kind: str, parameters: Mapping[str, Any], knots: ArrayLike | None = None
) -> tuple[Baseline, Array]:
    """Return the baseline and the coefficients of a published hazard.

    ``"exponential"`` takes ``rate``; ``"weibull"`` takes ``rate`` and ``shape``, for a cumulative hazard
    ``rate * t ** shape``; ``"piecewise"`` takes a ``rate`` per interval between `knots`; ``"spline"``
    takes its knots as ``times`` and the ``rate`` at each. The last two may start at an ``origin`` after 0,
    and a spline with a ``shift`` is in ``log(t - origin + shift)``.
    """
    interior = read_knots(kind, knots)
    family = BASELINES[kind]
    if set(parameters) - set(family.options) != set(family.takes):
        raise ValueError(f"The {kind} baseline takes {sorted(family.takes)}; got {sorted(parameters)}.")
    rate = np.atleast_1d(np.asarray(parameters["rate"], dtype=np.float64))
    if not np.all(rate > 0):
        raise ValueError("A baseline's rate must be positive.")
    origin = float(parameters.get("origin", 0.0))
    baseline, coef = family.given({**parameters, "rate": rate}, interior, origin)
    if not 0 <= origin < baseline.breaks.min(initial=np.inf):
        raise ValueError(f"A baseline's origin must be 0 or more, and before its first knot; got {origin:g}.")
    if len(coef) != baseline.n_parameters:
        raise ValueError(f"This {kind} baseline has the terms {baseline.names}; got {len(rate)} rates.")
    return baseline, coef


def read_knots(kind: str, knots: ArrayLike | None) -> Knots:
    """Check a smooth baseline's options, and return its interior knots or their number."""
    check_choice("baseline", kind, sorted(BASELINES))
    if knots is None:
        return None
    if not BASELINES[kind].flexible:
        raise ValueError(f"The {kind} baseline has no knots; use 'piecewise' or 'spline'.")
    if isinstance(knots, Integral) and not isinstance(knots, bool | np.timedelta64):
        if not 0 <= int(knots) <= _MOST_KNOTS:
            raise ValueError(f"A number of knots must be from 0 to {_MOST_KNOTS}; got {knots!r}.")
        return int(knots)
    return read_increasing(knots)
