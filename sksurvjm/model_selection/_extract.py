"""Notice a feature that tells who cannot be followed to the horizon, as the date of entry does.

Censoring weights let those who stay stand for those who leave. Past some value of such a feature nobody
stays, so only the cases are scored there, and a model gains by calling everyone there a case.
"""

from collections.abc import Hashable, Iterator, Mapping
from itertools import chain

import numpy as np
import pandas as pd
from scipy.special import pdtrc

from sksurvjm.cohort import count_before, later
from sksurvjm.exceptions import first_few
from sksurvjm.metrics import METRICS, ValidationStudy, Window
from sksurvjm.numerics import Array, Flags

# A group is cut off if it has this many censored in the window, and that share of everyone at risk,
_FEWEST, _SMALLEST_SHARE = 10, 0.03
# at most this many followed to the horizon for each of them, which lets a few wrong dates pass,
_STRAYS = 0.02
# and is censored this many times as fast as the rest, far beyond chance. Early deaths alone do not do that.
_RATIO, _LEVEL = 3.0, 1e-7


def extract_note(
    study: ValidationStudy, windows: Mapping[float, Window], risks: Mapping[str, Mapping[float, Array]]
) -> str | None:
    """Return a sentence on the first feature, or model, that marks out a group with no full follow-up."""
    censored = [
        s for s, w in windows.items() if not METRICS["brier"].obstacle(w) and _lost(w).sum() >= _FEWEST
    ]
    # Whatever cuts a group off at one landmark does so at its neighbours too.
    for landmark in dict.fromkeys(censored[:: max(len(censored) // 3, 1)] + censored[-1:]):
        rows = np.unique(windows[landmark].subject, return_index=True)[1]
        window = windows[landmark].take(rows)
        columns = chain(
            ((repr(name), column) for name, column in study.features(window)),
            [(f"The risk of {name!r}", pd.Series(by[landmark][rows, -1])) for name, by in risks.items()],
        )
        lost = _lost(window)
        stayed = ~later(window.landmark + window.horizon, window.exit)
        expected = _expected_losses(window, lost)
        for name, column in columns:
            for values, group in _cut_off(column, lost, stayed):
                if _lost_faster(group, lost, expected):
                    return (
                        f"{name} predicts censoring: at landmark {landmark:.12g}, {stayed[group].sum()} of "
                        f"the {group.sum()} subjects with {values} are followed to the horizon. The scores "
                        "then reward a model that has learned when the data were extracted. Pass "
                        "follow_up_end=, each subject's time of the extract, to score only the windows that "
                        "end by then."
                    )
    return None


def _lost(window: Window) -> Flags:
    return (window.event == 0) & later(window.landmark + window.horizon, window.exit)


def _expected_losses(window: Window, lost: Flags) -> Array:
    """Return everyone's cumulative hazard of censoring, by each row's exit."""
    time = window.time
    when = np.sort(time[lost])
    hazard = 1 / (len(time) - count_before(np.sort(time), when))
    return np.append(0.0, np.cumsum(hazard))[np.searchsorted(when, time, side="right")]


def _cut_off(column: pd.Series, lost: Flags, stayed: Flags) -> Iterator[tuple[str, Flags]]:
    """Yield, with words for them, the extremes or the levels of a feature in which next to nobody stays."""
    try:
        codes, levels = pd.factorize(column, sort=column.dtype.kind in "iufmM")
    except (TypeError, NotImplementedError):  # lists or other objects, for the user's own transformer
        return
    known = codes >= 0
    n_lost, n_stayed = (np.bincount(codes[known], flags[known], len(levels)) for flags in (lost, stayed))
    if column.dtype.kind not in "iufmM":
        cut = np.flatnonzero((n_lost >= _FEWEST) & (n_stayed <= _STRAYS * n_lost))
        if len(cut):
            yield f"the values {first_few(levels[cut])}", np.isin(codes, cut)
        return
    for step, words in ((1, "or less"), (-1, "or more")):
        order = np.arange(len(levels))[::step]
        clear = np.cumsum(n_stayed[order]) <= _STRAYS * np.cumsum(n_lost[order])
        if len(inside := np.flatnonzero(clear & (n_lost[order] > 0))):
            edge = order[inside[-1]]
            yield f"a value of {_shown(levels[edge])} {words}", known & (step * codes <= step * edge)


def _shown(value: Hashable) -> str:
    return f"{value:.6g}" if isinstance(value, float | np.floating) else str(value)


def _lost_faster(group: Flags, lost: Flags, expected: Array) -> bool:
    seen, due = lost[group].sum(), expected[group].sum()
    if seen < max(_FEWEST, _SMALLEST_SHARE * len(group)):
        return False
    faster = seen * expected[~group].sum() > _RATIO * due * lost[~group].sum()
    return bool(faster and pdtrc(seen - 1, due) < _LEVEL)
