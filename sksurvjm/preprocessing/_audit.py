"""One risk set, laid out for checking."""

import warnings

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from sksurvjm.base import check_duration, unwrap
from sksurvjm.cohort import (
    Cohort,
    OutcomeTable,
    as_frame,
    history_column,
    later,
    read_outcome,
    read_rows,
    read_times,
    tied,
)
from sksurvjm.exceptions import UndefinedWarning
from sksurvjm.numerics import Array
from sksurvjm.preprocessing._base import new_frame, take_columns
from sksurvjm.preprocessing._splitter import StartStopSplitter
from sksurvjm.preprocessing._start_stop import time_at_risk

_NOT_EVENTS = ("start", "stop", "after", "state")


def audit_risk_set(
    X: Cohort, y: OutcomeTable, time: float, *, model: BaseEstimator | None = None
) -> pd.DataFrame:
    """List who was at risk at a time, with the values then in force and when each was recorded.

    A subject is at risk if ``entry < time <= exit``, outside any gap. The values are those known just
    before `time`.

    Parameters
    ----------
    X, y : cohort, or time-fixed data
    time : float
    model : estimator, optional
        A :class:`StartStopSplitter`, whose options then apply, or a fitted :class:`FrailtyPHRegressor`,
        alone or at the end of a pipeline or search.

    Returns
    -------
    pandas.DataFrame
        Indexed by id: the span ``start`` to ``stop`` of the row in force, ``event`` (whether one happened
        at `time`, or its cause), the values as they left the splitter, and ``<field>_recorded`` for each
        visit field. An event history adds ``state``, and for each named event whether it happened at
        `time`. A fitted model adds each subject's ``hazard`` and ``share`` of their sum, which is a
        share of the event rate at that instant and not a probability over any interval.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_pbc(), id="id", visit_time="day", event_time="futime",
    ...                       event="death", varying=["bili"])
    >>> sj.audit_risk_set(X, y, 400).head(2)
        start   stop  event  bili  bili_recorded
    id
    1   192.0  400.0   True  21.3          192.0
    2   365.0  768.0  False   1.0          365.0
    """
    check_duration(time, "time")
    time = float(read_times(time))
    transformers, final = unwrap(model)
    if final is None or isinstance(final, StartStopSplitter):
        transformers, final = [*transformers, *[final] * (final is not None)], None
    elif not hasattr(final, "row_hazard"):
        raise TypeError(
            f"model must be, or end in, a StartStopSplitter or a FrailtyPHRegressor; got {final!r}."
        )
    splits = [isinstance(step, StartStopSplitter) for step in transformers]
    position = splits.index(True) if any(splits) else len(transformers)
    for transformer in transformers[:position]:
        X = transformer.transform(X)
    split = as_frame(X)
    recorded: dict[str, Array] = {}
    if any(splits) or history_column(split) is not None:
        splitter = (transformers[position] if any(splits) else StartStopSplitter())._fitted_for(X)
        split = splitter.transform(X)
        recorded = splitter._recorded_at(X, read_rows(split))

    rows = read_rows(split)
    if rows.kind == "landmark":
        raise TypeError(
            "Landmark rows have no single risk set on the study clock; see LandmarkBuilder.to_table."
        )
    outcome = read_outcome(y, as_frame(X).index, rows)
    row, spells = time_at_risk(rows, outcome)
    inside = later(time, spells["start"]) & ~later(time, spells["stop"])
    row, ends_now = row[inside], tied(spells["stop"][inside], time)
    columns = [
        *(
            (name, values[inside] if name in _NOT_EVENTS else values[inside] * ends_now)
            for name, values in spells.items()
        ),
        *take_columns(rows.features, row),
        *((f"{name}_recorded", when[row]) for name, when in recorded.items()),
    ]
    if final is not None:
        for transformer in transformers[position + 1 :]:
            split = transformer.transform(split)
        hazard = np.asarray(final.row_hazard(split, time))[row]
        total = hazard.sum()
        if len(row) and not total > 0:
            message = (
                f"The shares at time {time:g} are NaN, because the hazards are missing or all zero: a step "
                "baseline has none after the last event."
            )
            warnings.warn(message, UndefinedWarning, stacklevel=2)
        columns += [("hazard", hazard), ("share", hazard / (total or np.nan))]
    return new_frame(columns, outcome.ids[rows.subject[row]])
