"""A cohort as a fit reads it, with a schema that leaves nothing undecided."""

from dataclasses import replace

import pandas as pd

from sksurvjm.cohort._frames import as_frame, has_ids
from sksurvjm.cohort._history import History
from sksurvjm.cohort._meaning import ask_about_ids, count_truths, decide_indicators, find_reentered
from sksurvjm.cohort._nested import split_cohort
from sksurvjm.cohort._outcome import Outcome, read_outcome
from sksurvjm.cohort._types import Cohort, OutcomeTable


def read_cohort(X: Cohort, y: OutcomeTable) -> tuple[pd.DataFrame, History, Outcome]:
    """Return the baseline columns, the history and the outcome of training data.

    The history and the outcome have one schema, which is the one for a model to keep.
    """
    baseline, history = read_history(X)
    outcome = read_outcome(y, baseline.index, history)
    if not history.schema.ids and _lacks_ids(baseline) and hasattr(y, "columns"):
        table = as_frame(y)
        ask_about_ids(baseline, [*table.columns, *table.index.names])
    return baseline, replace(history, schema=outcome.schema), outcome


def read_history(X: Cohort) -> tuple[pd.DataFrame, History]:
    """Return the baseline columns and the history of training data.

    What `make_cohort` would have decided is decided here for a history that came from elsewhere.
    """
    baseline, history = split_cohort(as_frame(X))
    if _lacks_ids(baseline):
        ask_about_ids(baseline)
    schema = replace(history.schema, levels=())
    if schema.events is None:
        events = history.events()
        schema = replace(schema.with_events(events), reentered=find_reentered(events, baseline.index, ()))
    if (indicators := schema.indicators) is None:
        indicators = decide_indicators(count_truths(history), None, ask=True)
    return baseline, replace(history, schema=schema).with_indicators(indicators)


def _lacks_ids(baseline: pd.DataFrame) -> bool:
    return not has_ids(baseline.index) or baseline.index.names == [None]
