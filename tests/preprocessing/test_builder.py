import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.stats import multivariate_normal
from sklearn.pipeline import make_pipeline

import sksurvjm as sj

quick = settings(derandomize=True, max_examples=20, deadline=None)
seeds = st.integers(0, 10**6)
GRID = [0, 1, 2.25]
MIXED = ["mixed_value", "mixed_slope"]


def weighted_mean(t, x, s):
    held = np.diff([*t, s])
    return np.average(x, weights=held) if held.sum() else x[-1]


DEFINITIONS = {
    "last": lambda t, x, s: x[-1],
    "first": lambda t, x, s: x[0],
    "count": lambda t, x, s: len(x),
    "time_since_last": lambda t, x, s: s - t[-1],
    "time_since_first": lambda t, x, s: s - t[0],
    "any": lambda t, x, s: x.any(),
    "sum": lambda t, x, s: x.sum(),
    "mean": lambda t, x, s: x.mean(),
    "min": lambda t, x, s: x.min(),
    "max": lambda t, x, s: x.max(),
    "sd": lambda t, x, s: x.std(ddof=1) if len(x) > 1 else np.nan,
    "slope": lambda t, x, s: np.polyfit(t, x, 1)[0] if len(x) > 1 else np.nan,
    "time_weighted_mean": weighted_mean,
}


def test_pbc_rows_and_events_per_landmark(pbc, reference):
    expected = reference("frailty")["pbc_landmark"]
    table = sj.LandmarkBuilder(range(6), 3).to_table(*pbc)
    assert list(table.columns[:6]) == ["id", "landmark", "time", "event", "age", "trt"]
    assert list(table.groupby("landmark").size()) == expected["rows_per_landmark"]
    assert list(table.groupby("landmark")["event"].sum()) == expected["events_per_landmark"]


def test_lifelines_fits_the_table_to_our_coefficients(pbc, reference):
    lifelines = pytest.importorskip("lifelines")
    expected = reference("frailty")["pbc_landmark"]["coef"]
    builder = sj.LandmarkBuilder(range(6), 3)
    table = builder.to_table(*pbc)[["landmark", "time", "event", *expected]]
    peer = lifelines.CoxPHFitter().fit(
        table, "time", "event", strata="landmark", fit_options={"precision": 1e-12}
    )
    ours = make_pipeline(builder, sj.FrailtyPHRegressor(strata="landmark", formula=" + ".join(expected))).fit(
        *pbc
    )
    assert_allclose(peer.params_, [coef for coef, _ in expected.values()], atol=1e-5)
    assert_allclose(peer.params_, ours[-1].coef_, atol=1e-5)


@quick
@given(seeds, st.sampled_from([None, 1, 1.75]))
def test_every_summary_equals_its_definition(cohort, random_tables, seed, lookback):
    subjects, visits = random_tables(seed, n=5)
    X, _ = cohort(subjects, visits)
    rows = sj.LandmarkBuilder(GRID, 2, {"x": list(DEFINITIONS)}, lookback=lookback).fit_transform(X)
    for who, values in zip(rows.index.get_level_values("id"), rows.to_numpy(), strict=True):
        s = values[-1]
        t, x = visits.loc[visits["id"] == who, ["t", "x"]].dropna().to_numpy().T
        seen = (t <= s) & (t > s - (lookback or np.inf))
        expected = [
            define(t[seen], x[seen], s) if seen.any() or name in ("count", "any", "sum") else np.nan
            for name, define in DEFINITIONS.items()
        ]
        assert_allclose(values[1:-1], expected, atol=1e-12)


@quick
@given(seeds, st.booleans())
def test_rows_and_outcomes_follow_the_time_rules(cohort, random_tables, seed, delayed):
    subjects, visits = random_tables(seed, delayed, n=20)
    table = sj.LandmarkBuilder(GRID, 1.5).to_table(*cohort(subjects, visits))
    expected = [
        (row.id, s, min(row.exit - s, 1.5), row.event and row.exit <= s + 1.5)
        for row in subjects.itertuples()
        for s in GRID
        if getattr(row, "entry", 0) <= s < row.exit
    ]
    assert list(table.iloc[:, :4].itertuples(index=False, name=None)) == expected


@quick
@given(seeds, st.sampled_from(GRID))
def test_nothing_after_a_landmark_changes_its_features(cohort, random_tables, seed, landmark):
    subjects, visits = random_tables(seed)
    X, y = cohort(subjects, visits)
    builder = sj.LandmarkBuilder(GRID, 2, [*DEFINITIONS, *MIXED], interactions=True)
    training = builder.fit_transform(X, y)
    rows = builder.transform(X)
    expected = rows.query("grid == @landmark")

    other_future = pd.concat([visits[visits["t"] <= landmark], subjects[["id"]].assign(t=50, x=1e9, z=-1e9)])
    changed = builder.transform(cohort(subjects.assign(exit=99), other_future)[0])
    assert_array_equal(changed.query("grid == @landmark"), expected)
    assert_array_equal(builder.transform(sj.as_of(X, landmark)).query("own"), expected)
    assert_array_equal(builder.transform(X.iloc[[-1]]), rows.iloc[-len(GRID) - 1 :])
    exit = y["time"].to_numpy()[rows.index.get_level_values("subject")]
    assert_array_equal(training, rows[(rows["landmark"] < exit) & ~rows.index.get_level_values("own")])


def test_the_mixed_model_is_the_maximum_likelihood_fit_and_its_features_are_conditional_means(cohort):
    rng = np.random.default_rng(0)
    who, t = np.repeat(np.arange(25), 4), rng.random(100) * 4
    effects = rng.normal([5, 1], [1, 0.5], (25, 2))
    x = effects[who, 0] + effects[who, 1] * t + rng.normal(0, 0.4, 100)
    X, _ = cohort({"id": range(26), "exit": 5, "event": 1}, {"id": who, "t": t, "x": x})
    builder = sj.LandmarkBuilder([2], 1, MIXED).fit(X)
    Z = np.column_stack([np.ones(100), t])

    def moments(p):
        factor = np.array([[p[2], 0], [p[3], p[4]]])
        between = factor @ factor.T
        return p[:2], between, Z @ between @ Z.T * (who[:, None] == who) + p[5] ** 2 * np.eye(100)

    def deviance(p):
        coef, _, dense = moments(p)
        return -multivariate_normal.logpdf(x, Z @ coef, dense)

    coef, between, dense = moments(minimize(deviance, [5, 1, 1, 0, 0.5, 0.4]).x)
    expected = []
    for i in range(26):
        seen = (who == i) & (t <= 2)
        line = coef + between @ Z[seen].T @ np.linalg.solve(dense[np.ix_(seen, seen)], (x - Z @ coef)[seen])
        expected.append([line @ [1, 2], line[1]])
    assert_allclose(builder.transform(X).query("not own").iloc[:, :2], expected, atol=1e-4)

    rescaled, _ = cohort({"id": range(26), "exit": 5e7, "event": 1}, {"id": who, "t": t * 1e7, "x": x / 1e3})
    features = sj.LandmarkBuilder([2e7], 1, MIXED).fit_transform(rescaled).query("not own")
    assert_allclose(features.iloc[:, :2] * [1e3, 1e10], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("t", "x", "expected"),
    [
        ([0, 1, 2] * 3, [0.1] * 9, [0.1] * 3),
        ([0, 1, 2] * 3, [0, 1, 2, 5, 4, 3, 1, 3, 5], [3, 2, 7]),
        ([0] * 9, [1] * 3 + [2] * 3 + [3] * 3, None),
    ],
    ids=["constant", "exact lines", "one time"],
)
def test_the_mixed_model_survives_degenerate_fields(cohort, t, x, expected):
    X, _ = cohort({"id": range(3), "exit": 5, "event": 1}, {"id": np.repeat(range(3), 3), "t": t, "x": x})
    values = sj.LandmarkBuilder([3], 1, "mixed_value").fit_transform(X).query("not own")["x_mixed_value"]
    assert np.isfinite(values).all()
    assert_allclose(values if expected else values.mean(), expected or 2, atol=1e-3)


def test_interactions_and_text_fields(cohort):
    X, y = cohort(
        {"id": [1], "exit": 9, "event": 1, "age": 50}, {"id": 1, "t": [0, 2], "x": [1, 2], "drug": ["a", "b"]}
    )
    rows = sj.LandmarkBuilder([1, 3], 1, ["last", "mean"], interactions=["age", "x_mean"]).fit_transform(X, y)
    assert rows.to_dict("list") == {
        "age": [50, 50],
        "x": [1, 2],
        "x_mean": [1, 1.5],
        "drug": ["a", "b"],
        "landmark": [1, 3],
        "age_x_landmark": [50, 150],
        "x_mean_x_landmark": [1, 4.5],
    }


def test_an_own_landmark_tied_with_the_grid_takes_its_value(cohort):
    X, _ = cohort({"id": [1], "exit": 9, "event": 1}, {"id": [1], "t": 0.7 - 0.4, "x": 1})
    assert list(sj.LandmarkBuilder([0.1 + 0.2], 1).fit_transform(X)["landmark"]) == [0.1 + 0.2] * 2


def test_the_outcome_of_a_recurrent_event_is_the_next_one(recurrent):
    _, X, y = recurrent
    table = sj.LandmarkBuilder([0, 2, 3, 6, 7], 3, recurrences=True).to_table(X, y)
    assert list(table.drop(columns="x").itertuples(index=False, name=None)) == [
        ("a", 0, 2, True, 0),
        ("a", 2, 3, True, 1),
        ("a", 3, 2, True, 1),
        ("a", 7, 2, True, 2),
        ("b", 2, 1, False, 0),
        ("b", 6, 2, False, 0),
        ("b", 7, 1, False, 0),
    ]


def test_counting_from_entry_equals_restarting_the_clock(cohort, random_tables):
    subjects, visits = random_tables(0, n=30)
    entry = pd.Series(np.linspace(0, 70.3, 30), subjects["id"])
    X, y = cohort(subjects, visits)
    X_age, y_age = cohort(
        subjects.assign(entry=entry.to_numpy(), exit=subjects["exit"] + entry.to_numpy()),
        visits.assign(t=visits["t"] + visits["id"].map(entry)),
    )
    plain = sj.LandmarkBuilder(GRID, 2, list(DEFINITIONS), lookback=1.5).fit(X)
    aged = sj.LandmarkBuilder(GRID, 2, list(DEFINITIONS), lookback=1.5, landmark_origin="entry").fit(X_age)
    pd.testing.assert_frame_equal(aged.to_table(X_age, y_age), plain.to_table(X, y))
    assert_allclose(aged.transform(sj.as_of(X_age, entry + 1)), plain.transform(sj.as_of(X, 1)), atol=1e-9)
    with pytest.raises(sj.DataError, match="entry_time"):
        aged.transform(X)
    with pytest.raises(sj.DataError, match="entry_time"):
        aged.fit_transform(X, y_age)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"landmarks": []}, "at least one"),
        ({"landmarks": [-1]}, "none below 0"),
        ({"landmarks": [365]}, "No one is at risk"),
        ({"horizon": 0}, "horizon"),
        ({"lookback": -1}, "lookback"),
        ({"lookback": []}, "empty list"),
        ({"lookback": [1, 1.0]}, "repeats"),
        ({"outcome": "relapse"}, "not an event of this cohort, which has 'event'"),
        ({"features": "median"}, "Unknown features 'median'"),
        ({"features": []}, "at least one"),
        ({"features": {"y": "last"}}, "no column 'y'"),
        ({"features": "mean"}, "'drug' holds text"),
        ({"features": {"x": "mixed_value"}}, "'x' is infinite for subjects 1"),
        ({"interactions": ["drug"]}, "'drug' hold text"),
        ({"landmark_origin": "birth"}, "landmark_origin"),
    ],
)
def test_bad_options_are_refused(cohort, options, message):
    X, y = cohort({"id": [1], "exit": 9, "event": 1}, {"id": [1], "t": 0, "x": np.inf, "drug": "a"})
    with pytest.raises(ValueError, match=message):
        sj.LandmarkBuilder(**{"landmarks": [1], "horizon": 1} | options).fit_transform(X, y)
