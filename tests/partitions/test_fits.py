"""Fits to partitions, against those to the same cohort in memory."""

from functools import partial
from itertools import pairwise

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import sksurvjm as sj

Cox, Joint = sj.FrailtyPHRegressor, sj.JointModelPredictor
GRID = {"landmarks": [0, 400, 800], "horizon": 700}
MODELS = {
    "cox": Cox(),
    "breslow in strata": Cox(ties="breslow", strata=["sex"], formula="ns(age, 3) + region + scale(marker)"),
    "changing effect": Cox(
        formula="poly(age, 2) + marker + marker:log(time) + offset(0.1 * stroke) + I(age * marker)"
    ),
    "spline in strata": Cox(baseline="spline", strata="sex"),
    "weibull": Cox(baseline="weibull", formula={"hazard 1": "age + marker", "hazard 2": "1"}),
    "start-stop": make_pipeline(sj.StartStopSplitter(lag={"stroke": 30}, cumulative=["marker"]), Cox()),
    "landmark": make_pipeline(
        sj.LandmarkBuilder(**GRID, features=["last", "slope"], impute=True),
        Cox(formula="age + marker + marker_slope", strata="landmark"),
    ),
    "rolling": make_pipeline(sj.LandmarkBuilder(every=400, horizon=600), Cox(baseline="piecewise", knots=2)),
    "joint": Joint(["marker"], formula="age + stroke", baseline="weibull"),
    "joint in strata": Joint(
        ["marker"], trajectory="ns(time, 2) + region", random="1", strata="sex", formula="age"
    ),
}


def final(model):
    return model[-1] if hasattr(model, "steps") else model


def assert_same_fit(found, expected, X, tolerance=1e-6, landmark=400, horizon=500):
    ours, theirs = final(found).summary(), final(expected).summary()
    assert list(ours.index) == list(theirs.index)
    assert_allclose(
        (ours["coef"] - theirs["coef"])[theirs["se"] > 0] / theirs["se"][theirs["se"] > 0],
        0,
        atol=10 * tolerance,
    )
    assert_allclose(ours["se"], theirs["se"], rtol=10 * tolerance)
    for name in ("log_likelihood_", "n_parameters_", "n_subjects_"):
        assert getattr(final(found), name) == pytest.approx(getattr(final(expected), name), rel=1e-8)
    assert final(found).schema_ == final(expected).schema_
    risks = (
        sj.predict_risk_interval(model, X[20:26], horizon, landmark=landmark) for model in (found, expected)
    )
    assert_frame_equal(*risks, rtol=10 * tolerance, atol=0)


@pytest.mark.parametrize("name", MODELS)
def test_a_fit_is_that_in_memory(name, parts, whole, tmp_path):
    found, expected = clone(MODELS[name]).fit(*parts), clone(MODELS[name]).fit(*whole)
    sj.save(found, tmp_path / "model.sj")
    assert_same_fit(sj.load(tmp_path / "model.sj"), expected, whole[0], 1e-4 if "joint" in name else 1e-6)


@pytest.mark.parametrize("weight_type", ["sampling", "counts"])
@pytest.mark.parametrize("name", ["cox", "weibull", "landmark", "joint"])
def test_weights(name, weight_type, parts, whole):
    weight = pd.Series(np.random.default_rng(0).integers(0, 4, len(whole[1])), whole[1].index, float)
    weight[:16] = 1
    model = clone(MODELS[name])
    final(model).set_params(weight_type=weight_type)
    key = "frailtyphregressor__sample_weight" if name == "landmark" else "sample_weight"
    found, expected = (clone(model).fit(*data, **{key: weight}) for data in (parts, whole))
    assert_same_fit(found, expected, whole[0], 1e-4 if "joint" in name else 1e-6)


def cut_at(cuts, table):
    pieces = [table[low:high] for low, high in pairwise(cuts)]
    return dd.from_map(lambda k: pieces[k], range(len(pieces)), meta=table[:0])


@pytest.mark.parametrize("name", ["cox", "spline in strata", "landmark", "joint"])
def test_partitions_of_one_subject_or_none_change_nothing(name, make_registry):
    X, y = make_registry(150).in_memory()
    cuts, model = [0, 0, 1, 3, 4, 90, 150], clone(MODELS[name])
    found = clone(model).fit(cut_at(cuts, X), cut_at(cuts, y))
    assert_same_fit(found, model.fit(X, y), X, 1e-4 if "joint" in name else 1e-6)


@settings(max_examples=8, deadline=None, derandomize=True, database=None)
@given(
    cuts=st.lists(st.integers(0, 120), min_size=1, max_size=4),
    sorted_by=st.sampled_from(["event", "time", "entry"]),
    model=st.sampled_from([{}, {"ties": "breslow"}, {"strata": "sex"}, {"baseline": "weibull"}]),
)
def test_a_fit_does_not_depend_on_where_the_cuts_fall(make_registry, cuts, sorted_by, model):
    registry = make_registry(120)
    # Coarse exits tie events across the cuts, and sorting leaves partitions without a cause or a late entry.
    registry.subjects["exit"] = 50 * np.ceil((registry.subjects["exit"] + 1) / 50)
    X, y = registry.in_memory()
    order, edges = y.sort_values(sorted_by, kind="stable").index, [0, *sorted(cuts), 120]
    cox = Cox(formula="ns(age, 2) + marker", **model)
    found = clone(cox).fit(cut_at(edges, X.loc[order]), cut_at(edges, y.loc[order]))
    assert_same_fit(found, cox.fit(X, y), X)


@pytest.mark.filterwarnings("ignore:Boolean Series key will be reindexed")
def test_a_filter_that_moves_the_outcomes_between_partitions(parts, whole):
    found, expected = (Cox().fit(X[X["age"] > 50], y[X["age"] > 50]) for X, y in (parts, whole))
    assert_same_fit(found, expected, whole[0])


def test_weights_that_dask_holds_are_matched_by_id_to_a_cohort_in_memory(parts, whole):
    found, expected = (Cox().fit(*whole, sample_weight=X["age"]) for X, _ in (parts, whole))
    assert_same_fit(found, expected, whole[0])


def test_row_numbers_that_each_file_starts_again_are_not_taken_for_ids(whole):
    X, y = whole[0][["age"]].reset_index(drop=True), whole[1].reset_index(drop=True)
    with pytest.raises(sj.DataError, match="The index of X repeats 0, 1"):
        Cox().fit(dd.from_pandas(X, 2).reset_index(drop=True), y)


@pytest.mark.parametrize("kind", [Cox, partial(Joint, ["marker"])], ids=["cox", "joint"])
def test_a_stratum_without_events_is_left_out_as_it_is_from_a_fold(kind, whole):
    X, y = whole[0], whole[1].copy()
    y.loc[(X["region"] == "isles") & (y["event"] == 2), "event"] = 0
    model = kind(formula="age", strata="region", baseline="weibull", unseen_levels="average")
    found = clone(model).fit(*(cut_at([0, 12, 300, 500], table) for table in (X, y)))
    assert not any("isles" in str(term) for term in found.summary().index)
    assert_same_fit(found, model.fit(X, y), X, 1e-6 if kind is Cox else 1e-4)


@pytest.mark.parametrize(
    "model", [Cox(), Cox(baseline="spline"), Joint(["marker"], formula="age")], ids=["cox", "spline", "joint"]
)
def test_times_on_a_coarse_grid(model, make_registry):
    registry = make_registry()
    registry.subjects["exit"] = 200 * np.ceil((registry.subjects["exit"] + 1) / 200)
    X, y = registry.in_memory(entry_time=None)
    found, expected = clone(model).fit(*registry.partitioned(3, entry_time=None)), clone(model).fit(X, y)
    assert found.time_resolution_ == expected.time_resolution_
    assert_same_fit(found, expected, X, 1e-4 if isinstance(model, Joint) else 1e-6)


def test_events_in_intervals(make_registry):
    registry = make_registry()
    table = registry.subjects
    table["seen"] = np.where(
        (table["status"] != "alive") & (table["id"] > 3),
        np.maximum(table["exit"] - 150, table["entry"]),
        table["exit"],
    )
    X, y = registry.in_memory(event_after="seen")
    assert_same_fit(Cox().fit(*registry.partitioned(3, event_after="seen")), Cox().fit(X, y), X)


def test_times_that_differ_by_rounding_are_tied_across_partitions():
    rng = np.random.default_rng(0)
    time = rng.integers(1, 30, 200) * 0.1 * (1 + 1e-15 * rng.integers(-4, 4, 200))
    X = pd.DataFrame({"x": rng.normal(size=200)}).rename_axis("id")
    y = pd.DataFrame({"event": rng.random(200) < 0.7, "time": time}, X.index)
    found = Cox().fit(dd.from_pandas(X, 5), dd.from_pandas(y, 5))
    assert_same_fit(found, Cox().fit(X, y.assign(time=time.round(9))), X, landmark=0, horizon=1.55)


def test_the_transformers_learn_from_all_partitions(parts, whole):
    builder = sj.LandmarkBuilder(every=300, horizon=500, features=["last", "slope"], impute=True)
    found, expected = clone(builder).fit(*parts), clone(builder).fit(*whole)
    assert found.fill_values_ == pytest.approx(expected.fill_values_)
    assert_frame_equal(found.check_support(whole[0]), expected.check_support(whole[0]))
    for transformer in (builder, sj.StartStopSplitter()):
        ours, theirs = transformer.to_table(*parts).compute(), transformer.to_table(*whole)
        assert_frame_equal(ours.sort_values(list(ours)[:2], ignore_index=True), theirs)


def test_a_missing_value_gets_the_usual_error(make_registry):
    registry = make_registry(100)
    registry.subjects.loc[77, "age"] = np.nan
    X, y = registry.partitioned()
    for model in (Cox(), Joint(["marker"])):
        with pytest.raises(sj.DataError, match=r"'age' is NaN or infinite for subjects 77\."):
            model.fit(X, y)


def test_a_term_is_refused_only_if_it_adds_nothing_in_all_partitions():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.normal(size=30_000)}).rename_axis("id")
    y = pd.DataFrame({"event": True, "time": rng.random(30_000)}, X.index)
    X["b"] = 2 * X["a"]
    with pytest.raises(sj.DataError, match=r"collinear|linear combination"):
        Cox().fit(dd.from_pandas(X, 2), dd.from_pandas(y, 2))
    X.loc[[11, 20_003], "b"] += 5
    found = Cox().fit(dd.from_pandas(X, 2), dd.from_pandas(y, 2))
    assert_allclose(found.coef_, Cox().fit(X, y).coef_, rtol=1e-5)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (Cox(frailty="gamma"), "frailty='gamma'"),
        (Cox(cluster="region"), "cluster="),
        (Cox(alpha=1.0), "alpha="),
        (Cox(formula="scale(age * marker)"), "several columns"),
        (Cox(formula="C(age > marker)"), "several columns"),
        (Joint([sj.Marker("marker", process="brownian")]), "process="),
        (Joint(["marker"], n_factors=1), "n_factors="),
        (Joint(["marker"], formula="I(value(marker) ** 2)"), "function of a marker"),
        (sj.FineGrayRegressor(), "FineGrayRegressor.fit"),
        (sj.LandmarkBuilder(**GRID, features="mixed_value"), "mixed_value"),
    ],
)
def test_anything_else_is_refused_by_name(model, name, parts):
    with pytest.raises(NotImplementedError, match=name):
        model.fit(*parts)
