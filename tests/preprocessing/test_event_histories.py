"""Rows and tables of a small history, worked by hand."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sksurvjm as sj
from sksurvjm.cohort import read_rows

EVENTS = pd.DataFrame(
    [
        ("a", 1, "admission"),
        ("a", 2, "relapse"),
        ("a", 2, "admission"),
        ("b", 0.5, "transplant"),
        ("b", 4, "relapse"),
        ("c", 2.5, "admission"),
        ("c", 2.5, "admission"),
    ],
    columns=["id", "t", "event"],
)


@pytest.fixture(scope="module")
def history(cohort):
    subjects = {"id": [*"abcd"], "exit": [5, 4, 6, 2], "event": [1, 1, 0, 1]}
    visits = {"id": [*"abcd"], "t": 0, "x": [1, 2, 3, 4]}
    return cohort(
        subjects, visits, events=EVENTS.rename(columns={"t": "time"}).reset_index(), recurrent=["admission"]
    )


def lines(table, *names):
    return list(table[list(names)].itertuples(index=False, name=None))


def test_the_splitter_cuts_at_every_event(history):
    table = sj.StartStopSplitter(recurrences=True).to_table(*history)
    assert lines(table, "id", "start", "stop", "state", "relapse", "admission", "event", "n_recurrences") == [
        ("a", 0, 1, "start", False, 1, False, 0),
        ("a", 1, 2, "start", True, 1, False, 1),
        ("a", 2, 5, "relapse", False, 0, True, 2),
        ("b", 0, 0.5, "start", False, 0, False, 0),
        ("b", 0.5, 4, "transplant", True, 0, True, 0),
        ("c", 0, 2.5, "start", False, 2, False, 0),
        ("c", 2.5, 6, "start", False, 0, False, 2),
        ("d", 0, 2, "start", False, 0, True, 0),
    ]


def test_the_audit_shows_states_and_the_events_of_that_time(history):
    audit = sj.audit_risk_set(*history, 2).reset_index()
    assert lines(audit, "id", "state", "relapse", "admission", "event") == [
        ("a", "start", True, 1, False),
        ("b", "transplant", False, 0, False),
        ("c", "start", False, 0, False),
        ("d", "start", False, 0, True),
    ]


@pytest.mark.parametrize("transformer", [sj.StartStopSplitter(), sj.LandmarkBuilder([1], 2)], ids=type)
def test_the_events_pass_through_other_steps(history, transformer, tmp_path):
    scale = make_column_transformer((StandardScaler(), ["x"]), ("passthrough", ["x"]))
    pipeline = make_pipeline(transformer, scale, "passthrough", memory=str(tmp_path)).set_output(
        transform="pandas"
    )
    for _ in range(2):
        events = read_rows(pipeline.fit_transform(*history)).events
        found = zip(
            history[0].index[events.subject], events.time, np.array(events.names)[events.kind], strict=True
        )
        assert sorted(found) == sorted(lines(EVENTS, "id", "t", "event"))


def test_a_named_event_is_learned_with_the_final_event_competing(history):
    def table(outcome):
        found = sj.LandmarkBuilder([1, 2], 3, outcome=outcome).to_table(*history)
        return lines(found, "id", "landmark", "time", "event")

    assert table("Relapse") == [
        ("a", 1, 1, 1),
        ("b", 1, 3, 1),
        ("b", 2, 2, 1),
        ("c", 1, 3, 0),
        ("c", 2, 3, 0),
        ("d", 1, 1, 2),
    ]
    assert table("admission") == [
        ("a", 1, 1, 1),
        ("a", 2, 3, 2),
        ("b", 1, 3, 2),
        ("b", 2, 2, 2),
        ("c", 1, 1.5, 1),
        ("c", 2, 0.5, 1),
        ("d", 1, 1, 2),
    ]
    assert table("event") == table(None)


def test_the_events_so_far_are_features_where_they_tell_rows_apart(history):
    X, y = history
    builder = sj.LandmarkBuilder([0, 1, 3], 3)
    rows = builder.to_table(X, y).query("landmark == 3")
    assert set(rows.columns[5:]) == {"state_relapse", "state_transplant", "n_admission", "time_in_state"}
    expected = [[1, 0, 2, 1], [0, 1, 0, 2.5], [0, 0, 2, 0]]
    assert_array_equal(rows[["state_relapse", "state_transplant", "n_admission", "time_in_state"]], expected)
    assert list(sj.LandmarkBuilder([0], 3).fit_transform(X, y).columns) == ["x", "landmark"]

    builder.fit(X, y)
    for s in (0, 1, 3):
        assert_array_equal(builder.transform_own(sj.as_of(X, s)), builder.transform(X).query("grid == @s"))


def test_the_path_to_a_state_is_a_feature_if_paths_differ(history):
    X, y = history
    rows = sj.LandmarkBuilder([0, 1, 3, 4.5], 3).to_table(X, y.assign(time=9)).query("landmark == 4.5")
    assert lines(rows, "state_relapse", "had_transplant")[:2] == [(1, 0), (1, 1)]
