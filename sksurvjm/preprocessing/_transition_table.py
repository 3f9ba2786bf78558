"""The table of the transitions that a cohort made."""

import numpy as np
import pandas as pd

from sksurvjm.base import WeightType, read_weights
from sksurvjm.cohort import (
    Cohort,
    OutcomeTable,
    PerSubject,
    as_frame,
    later,
    observed_outcome,
    read_outcome,
    split_cohort,
)
from sksurvjm.hazard import join_outcome, transitions_of
from sksurvjm.preprocessing._start_stop import split_history


def transition_table(
    X: Cohort,
    y: OutcomeTable,
    sample_weight: PerSubject | None = None,
    *,
    weight_type: WeightType = "sampling",
) -> pd.DataFrame:
    """Count the events of each kind in each state, and the time that subjects spent at risk of them.

    Parameters
    ----------
    X, y : cohort
    sample_weight : array of shape (n_subjects,) or Series by id, optional
    weight_type : {"sampling", "counts"}, default="sampling"
        Sampling weights are scaled to a mean of 1, so the subjects add up to the size of the sample. Counts
        repeat subjects.

    Returns
    -------
    pandas.DataFrame
        Indexed by the state ``from`` and the event ``to``. ``subjects`` were ever at risk of it in that
        state, for ``time_at_risk`` in all; those who have had an event that happens once are not.
        ``events`` happened during that time, and ``rate`` is their ratio to it.
        ``by_entry`` counts those at or before a subject's entry, which are history: they set the state in
        which follow-up begins. The final event is listed for every state, even where it never happened.
        Where follow-up for an event ended early, the final events after that are from the state ``"unseen"``.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_colon(), id="id", event_time="time", event="death",
    ...                       events={"recurrence": ("recurrence_time", "recurrence")})
    >>> int(sj.transition_table(X, y).loc[("start", "recurrence"), "events"])
    468
    """
    baseline, history = split_cohort(as_frame(X))
    outcome = read_outcome(y, baseline.index, history)
    rows = split_history(baseline[[]], history, outcome, columns=[])
    whole, outcome = outcome, observed_outcome(rows.unseen, outcome, rows.events.names, "transition_table")
    weight, sampled = read_weights(sample_weight, outcome.ids, weight_type)
    transitions = transitions_of(rows, outcome)
    spells = join_outcome(rows, outcome, transitions)
    spells = spells.where(~spells.pre_entry)
    events, code = transitions.number(rows.events)
    earlier = np.flatnonzero(~later(events.time, outcome.entry[events.subject]))
    state: dict[int, int] = {}
    before = dict.fromkeys(transitions.pairs, 0.0)
    for subject, event in zip(events.subject[earlier].tolist(), code[earlier].tolist(), strict=True):
        before[state.get(subject, 0), event] += weight[subject]
        if not transitions.recurrent[event - 1]:
            state[subject] = event
    table = {}
    for place, count in enumerate(transitions.counts(spells, weight)):
        pair, inside = transitions.pairs[place], spells.where(transitions.at_risk(spells, place))
        if count or before[pair] or (len(inside) and pair[1] <= transitions.n_causes):
            table[tuple(map(transitions.name, pair))] = {
                "subjects": weight[np.unique(inside.subject)].sum(),
                "events": count,
                "time_at_risk": weight[inside.subject] @ (inside.stop - inside.start),
                "by_entry": before[pair],
            }
    if (ended := later(whole.time, outcome.time)).any():
        for cause, name in enumerate(whole.names, 1):
            table["unseen", name] = {
                "subjects": weight[ended].sum(),
                "events": weight[ended & (whole.event == cause)].sum(),
                "time_at_risk": weight @ (whole.time - outcome.time),
                "by_entry": 0.0,
            }
    frame = pd.DataFrame.from_dict(table, orient="index").rename_axis(["from", "to"])
    frame.insert(3, "rate", frame["events"] / frame["time_at_risk"])
    return frame if sampled else frame.astype(dict.fromkeys(["subjects", "events", "by_entry"], np.int64))
