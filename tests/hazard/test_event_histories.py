"""Spells and transitions, against histories worked by hand and against plain counts."""

import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st

import sksurvjm as sj
from sksurvjm.cohort import read_outcome, split_cohort
from sksurvjm.hazard import Transitions, join_outcome, transitions_of
from sksurvjm.preprocessing import split_history


def cohort(people, events, recurrent=()):
    """`people` holds (entry, exit, died), and `events` holds (id, time, name)."""
    subjects = pd.DataFrame(people, columns=["entry", "exit", "death"]).reset_index(names="id")
    table = pd.DataFrame(events, columns=["id", "time", "event"])
    names = {"id": "id", "visit_time": None, "event_time": "exit", "event": "death", "entry_time": "entry"}
    return sj.make_cohort(subjects, **names, events=table, recurrent=list(recurrent))


def read(X, y):
    rows = split_history(*split_cohort(X), read_outcome(y, X.index))
    outcome = rows.outcome(y)
    spells = join_outcome(rows, outcome)
    return spells, transitions_of(rows, outcome).seen(spells)


def listed(spells):
    return list(zip(spells.subject, spells.start, spells.stop, spells.event, strict=True))


def test_illness_and_death_on_both_clocks():
    people = [(0, 5, 1), (0, 4, 1), (3, 9, 0), (0, 6, 0), (0, 2, 1)]
    spells, transitions = read(*cohort(people, [(0, 2, "relapse"), (2, 1, "relapse"), (4, 0, "relapse")]))
    assert transitions.parts() == ["start -> relapse", "start -> death", "relapse -> death"]
    assert [transitions.name(state) for state in transitions.states] == ["start", "relapse", "death"]
    followed = spells.where(~spells.pre_entry)
    assert listed(transitions.spells(followed, 0)[1]) == [(0, 0, 2, 1), (1, 0, 4, 0), (3, 0, 6, 0)]
    assert listed(transitions.spells(followed, 2)[1]) == [(0, 2, 5, 1), (2, 3, 9, 0), (4, 0, 2, 1)]
    gaps = transitions.spells(followed, 2, gap_time=True)[1]
    assert listed(gaps) == [(0, 0, 3, 1), (2, 2, 8, 0), (4, 0, 2, 1)]


def test_events_of_one_day_are_all_kept_and_the_final_one_comes_last():
    events = [(0, 3, "admission"), (0, 3, "relapse"), (0, 1, "admission")]
    spells, transitions = read(*cohort([(0, 3, 1), (0, 2, 0)], events, ["admission"]))
    own = spells.where(spells.subject == 0)
    assert [transitions.name(code) for code in own.event] == ["admission", "admission", "relapse", "death"]
    assert own.stop[0] == 1
    assert 2 < own.stop[1] < own.stop[2] < own.stop[3] == 3
    assert own.renewed.tolist() == [0, *own.stop[:-1]]
    assert own.entered.tolist() == [0, 0, 0, own.stop[2]]


def test_recurrences_before_entry_select_no_one():
    events = [(0, 1, "admission"), (0, 3, "admission")]
    spells, transitions = read(*cohort([(2, 5, 1)], events, ["admission"]))
    assert transitions.parts() == ["admission", "death"]
    assert listed(transitions.spells(spells, 0)[1]) == [(0, 2, 3, 1), (0, 3, 5, 0)]
    assert transitions.spells(spells, 1)[1].start[0] == 0


def test_those_who_have_had_an_event_are_not_at_risk_of_it_in_a_later_state():
    events = [(0, 1, "a"), (0, 2, "b"), (1, 1, "a"), (2, 1, "b"), (2, 2, "a")]
    spells, transitions = read(*cohort([(0, 3, 1)] * 3, events))
    place = transitions.find("a -> b")
    assert listed(transitions.spells(spells, place)[1]) == [(0, 1, 2, 1), (1, 1, 3, 0)]
    assert transitions.following(3) == {1, 2, 3} and not transitions.reentered


def test_too_few_events_name_the_transition():
    spells, transitions = read(*cohort([(0, 5, 1), (0, 4, 1), (0, 3, 1)], [(0, 2, "relapse")]))
    transitions.check_events(spells, [0, 1, 0])
    with pytest.raises(sj.DataError, match=r"'relapse -> death' happened 1 times.*formula="):
        transitions.check_events(spells, [0, 1, 1])


def test_published_transitions():
    parts = ["start -> relapse", "start -> death", "relapse -> death"]
    assert Transitions.named(parts).parts() == parts
    assert Transitions.named(["admission", "death"], ["admission"]).recurs.tolist() == [True, False]
    assert Transitions.named(parts).find("relapse") == 0
    with pytest.raises(ValueError, match="must be one of"):
        Transitions.named(parts).find("death")
    with pytest.raises(ValueError, match="No transition leads to"):
        Transitions.named(["relapse -> death"])


day = st.integers(0, 7)
person = st.tuples(st.integers(0, 3), st.integers(1, 4), st.booleans(), day, st.sets(day, max_size=3))


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(person, min_size=1, max_size=6))
def test_table_equals_a_plain_count(people):
    people = [(0, 4, True, 2, {1}), *people]
    subjects = [(entry, entry + stay, died) for entry, stay, died, _, _ in people]
    events = [
        (id, time, name)
        for id, (entry, stay, _, relapse, admissions) in enumerate(people)
        for time, name in [(relapse, "relapse"), *((time, "admission") for time in admissions)]
        if time <= entry + stay
    ]
    table = sj.transition_table(*cohort(subjects, events, ["admission"]))
    by_event = table.groupby("to").sum()
    for name in ("relapse", "admission"):
        followed = [time > subjects[id][0] for id, time, event in events if event == name]
        assert by_event.loc[name, ["events", "by_entry"]].tolist() == [sum(followed), followed.count(False)]
    assert by_event.loc["death", "events"] == sum(died for _, _, died in subjects)
    assert by_event.loc["death", "time_at_risk"] == pytest.approx(sum(b - a for a, b, _ in subjects))
    ill = {id for id, _, event in events if event == "relapse"}
    assert table.loc[("relapse", "death"), "events"] == sum(subjects[id][2] for id in ill)
