"""A smooth baseline for each stratum."""

import numpy as np
from numpy.typing import ArrayLike

from sksurvjm.cohort import Levels
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.hazard._baseline_setup import make_baseline
from sksurvjm.hazard._baselines import Baseline
from sksurvjm.numerics import Array, Index

_MOST_BASELINE_TERMS = 300


def stratum_baselines(
    kind: str,
    strata: Levels,
    stratum: Index,
    time: Array,
    width: Array,
    count: Array,
    *,
    knots: ArrayLike | None,
    origin: float,
    of: str = "",
    shared: bool = False,
) -> list[Baseline]:
    """Return each stratum's smooth baseline, given the `stratum`, `time` and `count` of a hazard's events.

    An event lies within `width` before its time. `of` names the hazard in errors, as " of cause 2" does. With
    `shared`, all strata have the same knots.
    """
    events = np.bincount(stratum, count, minlength=strata.size)
    if not events.all():
        raise DataError(
            f"The strata {first_few(strata.index[events == 0])} have no events{of}, so a smooth baseline "
            "cannot be fitted there. Merge them with others, or make the column a covariate."
        )
    if shared:
        # The smallest stratum decides how many knots the events can bear.
        share = events.min() / events.sum()
        return [make_baseline(kind, time, knots, count * share, origin, width)] * strata.size
    baselines: list[Baseline] = []
    for level in range(strata.size):
        own = stratum == level
        baselines.append(make_baseline(kind, time[own], knots, count[own], origin, width[own]))
        if sum(baseline.n_parameters for baseline in baselines) > _MOST_BASELINE_TERMS:
            raise DataError(
                f"A smooth baseline in each of {strata.size} strata has over {_MOST_BASELINE_TERMS} terms. "
                'Use baseline="breslow", or fewer strata.'
            )
    return baselines
