"""Generated tables give a valid cohort or one of our own errors, and agree with a plain Python reading."""

from contextlib import suppress

import numpy as np
import pandas as pd
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose

import sksurvjm as sj
from sksurvjm.cohort import split_cohort
from sksurvjm.cohort._outcome import read_outcome
from sksurvjm.cohort._time import later
from sksurvjm.formula._design import Design

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)
NAMES = {"id": "id", "visit_time": "t", "event_time": "exit", "event": "event"}

times = st.integers(-4, 20).map(lambda k: k / 4)
values = st.none() | st.integers(0, 3).map(float)
visit_rows = st.lists(
    st.tuples(st.integers(0, 3), times, values, st.sampled_from([None, "a", "b"])), max_size=20
)
ODD = [None, np.nan, pd.NA, np.inf, -1, 0, 0.3, 0.1 + 0.2, 2, 1e300, True, "", "1", "1,5", "x"]
ODD += [pd.Timestamp("2020-01-01"), pd.Timedelta(days=1)]


def nest(rows):
    visits = pd.DataFrame(rows, columns=["id", "t", "a", "b"])
    subjects = pd.DataFrame({"id": range(4)})
    return sj.nest_visits(subjects, visits, id="id", visit_time="t", varying=["a", "b"], duplicates="last")


@quick
@given(visit_rows)
def test_nesting_equals_a_dictionary_of_visits(rows):
    expected = [{} for _ in range(4)]
    for subject, t, a, b in rows:
        visit = expected[subject].setdefault(t, {"time": t, "a": None, "b": None})
        visit |= {name: value for name, value in (("a", a), ("b", b)) if value is not None}
    assert nest(rows)["visits"].tolist() == [[own[t] for t in sorted(own)] for own in expected]


@quick
@given(visit_rows, visit_rows, st.lists(times.map(abs), min_size=4, max_size=4))
def test_as_of_forgets_everything_after_the_landmark(rows, others, landmarks):
    past = [row for row in rows if row[1] <= landmarks[row[0]]]
    future = [row for row in others if row[1] > landmarks[row[0]]]
    cut = sj.as_of(nest(past + future), landmarks)
    assert (
        cut["visits"].tolist()
        == nest(past + [(i, s, None, None) for i, s in enumerate(landmarks)])["visits"].tolist()
    )
    assert sj.as_of(nest(rows).iloc[2:3], landmarks[2])["visits"].tolist() == [cut["visits"][2]]


@quick
@given(
    st.lists(
        st.tuples(st.integers(0, 2), st.integers(0, 2), st.integers(1, 3), st.booleans(), values), min_size=1
    )
)
def test_start_stop_rows_keep_their_events_and_time_at_risk(spells):
    clock, rows = {}, []
    for subject, gap, length, event, dose in spells:
        start = clock.get(subject, 0) + gap * 0.1
        clock[subject] = start + length * 0.1
        rows.append((subject, start, clock[subject], event, dose))
    table = pd.DataFrame(rows[::-1], columns=["id", "start", "stop", "event", "dose"])
    X, y = sj.from_start_stop(
        table, id="id", start="start", stop="stop", event="event", varying="dose", recurrent=True
    )
    back = sj.StartStopSplitter().fit(X, y).to_table(X, y)

    def totals(rows):
        length = rows["stop"] - rows["start"]
        dose = rows.sort_values("start").astype({"dose": float}).groupby("id")["dose"].ffill()
        return (
            pd.concat([length, rows["event"] * rows["stop"], dose * length], axis=1).groupby(rows["id"]).sum()
        )

    assert_allclose(totals(back), totals(table))


@st.composite
def damaged_tables(draw):
    """Return a valid long table with some cells, or whole columns, replaced by odd values."""
    columns = {"id": [1, 1, 2, 3], "t": [0, 1, 0.3, 0], "stop": [1, 2, 1, 2], "exit": [2, 2, 1, 2]}
    columns |= {
        "event": [0, 0, 1, 1],
        "entry": [0] * 4,
        "age": [5, 5, 6, 7],
        "test": list("aaba"),
        "a": [1, 2, 3, 4],
    }
    for _ in range(draw(st.integers(1, 3))):
        name, value = draw(st.sampled_from(list(columns))), draw(st.sampled_from(ODD))
        for row in draw(st.sampled_from([[0], [2], [0, 1], range(4)])):
            columns[name][row] = value
    return pd.DataFrame(columns)


BUILDERS = [
    lambda t: sj.make_cohort(t, **NAMES, baseline=["age"], varying=["a"], entry_time="entry"),
    lambda t: sj.make_cohort(
        t, **NAMES, baseline=["age"], test="test", value="a", duplicates="mean", late_visits="drop"
    ),
    lambda t: sj.from_start_stop(
        t, id="id", start="t", stop="stop", event="event", baseline=["age"], varying=["a"]
    ),
]


def check_cohort(X, y):
    baseline, history = split_cohort(X)
    outcome = read_outcome(y, X.index)
    assert X.index.is_unique
    assert np.isfinite(history.time).all()
    assert not later(history.time, outcome.time[history.subject]).any()
    assert later(history.time[1:], history.time[:-1])[np.diff(history.subject) == 0].all()
    assert np.isfinite(Design.learn(None, baseline).matrix(baseline)).all()


def test_damaged_tables_give_a_valid_cohort_or_our_own_error():
    accepted = []

    @settings(quick, max_examples=3 * quick.max_examples)
    @given(damaged_tables(), st.sampled_from(BUILDERS))
    def check(table, build):
        with suppress(sj.DataError):
            check_cohort(*build(table))
            accepted.append(build)

    check()
    # Much of the damage is harmless, or is in a column that the call does not use.
    assert all(accepted.count(build) >= 3 for build in BUILDERS)
