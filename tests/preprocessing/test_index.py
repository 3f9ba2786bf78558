"""The index that ties rows to subjects, through scikit-learn's steps."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sksurvjm as sj
from sksurvjm.cohort import read_rows, split_cohort, upper_edge
from sksurvjm.hazard import join_outcome
from sksurvjm.preprocessing import split_history


@pytest.fixture(params=[sj.StartStopSplitter(count=["albumin"]), sj.LandmarkBuilder([1, 3], 2)], ids=type)
def transformer(request):
    return clone(request.param)


def spells(frame, y):
    rows = read_rows(frame)
    return pd.DataFrame(vars(join_outcome(rows, rows.outcome(y))))


@pytest.mark.parametrize("ids", ["plain", "bootstrap", "two columns", "text"])
def test_the_index_survives_other_steps_and_a_cache(transformer, pbc, ids, tmp_path):
    X, y = pbc
    if ids == "bootstrap":
        X, y = (part.iloc[np.random.default_rng(0).integers(0, 312, 312)] for part in pbc)
    elif ids != "plain":
        index = pd.MultiIndex.from_arrays([X.index // 2, X.index % 2], names=["patient", "eye"])
        X, y = (part.set_axis(X.index.map("p{}".format) if ids == "text" else index) for part in pbc)
    pipeline = make_pipeline(
        make_column_transformer((StandardScaler(), ["age"]), remainder="passthrough"),
        transformer,
        SimpleImputer(),
        make_column_transformer((StandardScaler(), ["albumin"]), remainder="passthrough"),
        memory=str(tmp_path),
    ).set_output(transform="pandas")
    expected = spells(clone(transformer).fit_transform(X, y), y)
    for _ in range(2):
        rows = pipeline.fit_transform(X, y)
        pd.testing.assert_frame_equal(spells(rows, y), expected)
        assert list(read_rows(rows).ids) == list(X.index)
    assert list(rows.columns) == list(pipeline.get_feature_names_out())
    assert len(read_rows(pickle.loads(pickle.dumps(pipeline)).transform(X)).own_rows()) == len(X)
    id_columns = ["patient", "eye"] if ids == "two columns" else ["id"]
    assert list(transformer.to_table(X, y).columns[: len(id_columns)]) == id_columns


def test_shuffled_rows_are_put_back_and_missing_rows_refused(transformer, pbc):
    rows = transformer.fit_transform(*pbc)
    pd.testing.assert_frame_equal(read_rows(rows.sample(frac=1, random_state=0)).features, rows)
    for damaged in (rows.iloc[:-1], rows.dropna(subset="log_platelet").iloc[1:], pd.concat([rows, rows[:1]])):
        with pytest.raises(sj.DataError, match="went missing or were repeated"):
            read_rows(damaged)


def test_a_lost_index_says_how_to_keep_it(transformer, pbc):
    X, y = pbc
    array = make_pipeline(transformer, SimpleImputer()).fit_transform(X, y)
    with pytest.raises(sj.DataError, match=r'set_output\(transform="pandas"\)'):
        read_rows(array).outcome(y)
    with pytest.raises(sj.DataError, match=r'set_output\(transform="pandas"\)'):
        read_rows(array, "landmark")


def test_y_must_pair_with_the_rows(transformer, pbc):
    X, y = pbc
    with pytest.raises(sj.DataError, match="different order"):
        transformer.fit_transform(X, y[::-1])
    with pytest.raises(sj.DataError, match="different order"):
        spells(transformer.fit_transform(X), y[::-1])
    with pytest.raises(sj.DataError, match="training rows"):
        read_rows(sj.LandmarkBuilder([1], 1).fit_transform(X, y)).own_rows()
    with pytest.raises(sj.DataError, match="end before their exit"):
        spells(sj.StartStopSplitter().fit_transform(X, y), y.assign(time=y["time"] + 1))


def test_scikit_learn_manners(transformer, pbc):
    X, y = pbc
    before = X.copy()
    with pytest.raises(NotFittedError):
        transformer.transform(X)
    transformer.to_table(X, y)
    with pytest.raises(NotFittedError):
        transformer.get_feature_names_out()
    with config_context(transform_output="polars"):
        rows = transformer.fit(X).transform(X)
    assert list(transformer.feature_names_in_) == list(X.columns)
    pd.testing.assert_frame_equal(transformer.transform(X[X.columns[::-1]]), rows)
    assert len(pickle.dumps(transformer)) < 3000
    rows.iloc[:, :] = 0
    pd.testing.assert_frame_equal(X, before)
    with pytest.raises(ValueError, match="pandas index"):
        transformer.set_output(transform="polars")
    with pytest.raises(sj.DataError, match="no column 'age'"):
        transformer.transform(X.drop(columns="age"))
    with pytest.raises(sj.DataError, match="make_cohort"):
        transformer.fit(sj.datasets.load_pbc())


def test_a_polars_cohort_and_a_structured_y(transformer, pbc):
    polars = pytest.importorskip("polars")
    X, y = pbc
    rows = transformer.fit_transform(polars.from_pandas(X), y.to_records(index=False))
    expected = transformer.fit_transform(X, y)
    assert_array_equal(rows, expected)
    pd.testing.assert_frame_equal(spells(rows, y), spells(expected, y))


def test_entry_splits_a_row_and_unknown_values_stay_marked_after_an_imputer(cohort):
    subjects = {"id": [1], "entry": 3, "exit": 6, "event": 1}
    X, y = cohort(subjects, {"id": 1, "t": [0, 3, 4], "x": [1, 2, 3], "z": [np.nan, 1, 2]})
    frame = (
        make_pipeline(sj.StartStopSplitter(), SimpleImputer())
        .set_output(transform="pandas")
        .fit_transform(X, y)
    )
    assert list(read_rows(frame).known) == [False, True, True]
    assert read_rows(frame).known_for(["x"]).all()
    assert list(read_rows(frame).origin) == list(split_history(*split_cohort(X)).origin) == [3, 3, 3]
    assert not read_rows(frame.add_prefix("renamed__")).known_for(["renamed__x"]).all()
    result = spells(frame, y.assign(entry=3.5))[["row", "start", "stop", "event", "pre_entry"]]
    assert_array_equal(
        result.astype(float), [[0, 0, 3, 0, 1], [1, 3, 3.5, 0, 1], [1, 3.5, 4, 0, 0], [2, 4, 6, 1, 0]]
    )


def test_times_tied_with_an_event_are_snapped_at_any_magnitude():
    times = np.exp(np.random.default_rng(0).uniform(-8, 20, 300))
    tolerance = upper_edge(times) - times
    y = pd.DataFrame({"time": (times + np.outer([0, 0.93, -0.93, 1.33], tolerance)).ravel()})
    result = spells(np.zeros((1200, 1)), y.assign(event=np.arange(1200) < 300))
    assert_array_equal(result["stop"].to_numpy().reshape(4, -1) == times, [[1] * 300] * 3 + [[0] * 300])


def test_only_times_that_are_tied_with_an_event_are_moved():
    nudge = (upper_edge(3.0) - 3.0) / 2
    y = pd.DataFrame({"time": [1, 2, 2 + nudge, 3 - nudge, 3, 4, 4], "event": [1, 0, 0, 0, 1, 1, 0]})
    assert list(spells(np.zeros((7, 1)), y)["stop"]) == [1, 2, 2 + nudge, 3, 3, 4, 4]


def test_a_run_of_tied_events_cannot_swallow_a_short_follow_up():
    y = pd.DataFrame(
        {"event": True, "time": 1 + 0.67 * (upper_edge(1) - 1) * np.arange(5), "entry": [0, 0, 0, 0, 1.0]}
    )
    result = spells(np.zeros((5, 1)), y)
    assert (result["start"] < result["stop"]).all()
    assert list(result.loc[result["event"] > 0, "stop"]) == [y["time"].max()] * 5


def test_an_event_inside_a_gap_is_refused(recurrent):
    _, X, y = recurrent
    with pytest.raises(sj.DataError, match=r"'a'.*inside a gap"):
        sj.StartStopSplitter().to_table(X, y.assign(time=6.0))
