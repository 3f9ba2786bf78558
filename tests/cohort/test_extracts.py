"""Tables as hospitals extract them: open stays, results that arrive late, and results keyed by patient."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

import sksurvjm as sj

NAMES = {"id": "id", "event_time": "time", "event": "event"}
RESULTS = {"visit_time": "taken", "test": "test", "value": "value"}
SUMMARIES = ["last", "first", "count", "mean", "max", "slope", "time_since_last", "time_weighted_mean"]


def late_results(seed, n=40, tests="ab"):
    """Results that overtake each other, some of which are corrected later."""
    rng = np.random.default_rng(seed)
    stays = pd.DataFrame({"id": range(n), "time": rng.uniform(8, 20, n), "event": rng.random(n) < 0.7})
    m = 6 * n * len(tests)
    rows = pd.DataFrame({"id": rng.integers(n, size=m), "taken": rng.integers(-2, 9, m) * 1.0})
    rows["test"], rows["value"] = rng.choice(list(tests), m), rng.normal(size=m)
    rows["seen"] = rows["taken"] + rng.exponential(2, m) * (rng.random(m) < 0.7)
    return stays, rows.sort_values("seen", kind="stable")


@pytest.mark.parametrize(
    ("rule", "tests"),
    [("last", "ab"), ("mean", "ab"), ("sum", "ab"), ("first", "ab"), ("max", "abcdefghijklm")],
)
def test_each_landmark_sees_the_table_as_it_then_stood(rule, tests, tmp_path):
    stays, rows = late_results(0, tests=tests)
    options = RESULTS | {"duplicates": rule, "varying": list(tests)}
    X, y = sj.make_cohort(stays, rows, **NAMES, **options, available_time="seen")
    X.to_parquet(tmp_path / "X.parquet")
    X = pd.read_parquet(tmp_path / "X.parquet", dtype_backend="pyarrow")
    builder = sj.LandmarkBuilder([0, 3, 7.5], 5, {"a": SUMMARIES}, lookback=[None, 4])
    trained = builder.fit_transform(X, y)
    splitter = sj.StartStopSplitter(count=["a"], total=["a"], expiry={"b": 3}, lag={"b": 0.5})
    steps = splitter.fit_transform(X, y)
    start, stop = (steps.index.get_level_values(end) for end in ("start", "stop"))
    for s in (0, 3, 7.5):
        then = sj.as_of(sj.nest_visits(stays, rows[rows["seen"] <= s], id="id", **options), s)
        expected = builder.transform_own(then)
        assert_allclose(trained[trained["landmark"] == s], expected, atol=1e-12)
        assert_allclose(builder.transform_own(sj.as_of(X, s)), expected, atol=1e-12)
        plain = splitter.transform(then)
        own = plain[plain.index.get_level_values("own").to_numpy(bool)]
        assert_allclose(steps[(start <= s) & (s < stop)], own, atol=1e-12)


def test_exposure_counts_from_arrival_and_expires_by_the_time_taken():
    stays = pd.DataFrame({"id": [1], "time": 10.0, "event": True})
    rows = pd.DataFrame({"id": 1, "taken": [1.0, 6], "seen": [3.0, 6], "dose": [2.0, 1]})
    X, y = sj.make_cohort(stays, rows, **NAMES, visit_time="taken", available_time="seen", varying=["dose"])
    table = sj.StartStopSplitter(initial={"dose": 0}, expiry={"dose": 3}, cumulative=["dose"]).to_table(X, y)
    assert table.set_index("start")["dose"].to_dict() == {0: 0, 1: 0, 3: 2, 4: 0, 6: 1, 9: 0}
    assert table["dose_cumulative"].iloc[-1] == 2 * 1 + 1 * 3


def test_a_result_that_gives_the_outcome_away_teaches_nothing_until_it_is_available():
    rng, n = np.random.default_rng(0), 400
    stays = pd.DataFrame({"id": range(n), "time": rng.exponential(5, n), "event": True})
    culture = stays.assign(taken=0.0, seen=stays["time"] + 1, test="a", value=-stays["time"])
    noise = stays.assign(taken=-1.0, seen=-1.0, test="a", value=rng.normal(size=n))
    rows = pd.concat([culture, noise])[["id", "taken", "seen", "test", "value"]]
    X, y = sj.make_cohort(stays, rows, **NAMES, **RESULTS, available_time="seen")
    honest = sj.make_cohort(stays, noise, **NAMES, **RESULTS)[0]
    for model in (
        sj.FrailtyPHRegressor(),
        make_pipeline(sj.LandmarkBuilder([0, 2], 3), SimpleImputer(), sj.FrailtyPHRegressor()),
    ):
        if hasattr(model, "set_output"):
            model.set_output(transform="pandas")
        assert_allclose(model.fit(X, y).predict(X), model.fit(honest, y).predict(sj.as_of(honest, 0)))


def test_a_joint_model_learns_from_every_result_and_predicts_from_those_that_arrived():
    stays, rows = late_results(1, n=60, tests="a")
    rows = rows.drop_duplicates(["id", "taken"]).query("taken >= 0")
    rows["value"] += np.sin(rows["id"])
    X, y = sj.make_cohort(stays, rows, **NAMES, **RESULTS, available_time="seen")
    model = sj.JointModelPredictor([sj.Marker("a", random="1")], baseline="weibull").fit(X, y)
    then = sj.nest_visits(stays, rows[rows["seen"] <= 4], id="id", **RESULTS)
    assert_allclose(sj.predict_risk(model, X, 9, landmark=4), sj.predict_risk(model, then, 9, landmark=4))


def test_a_visit_whose_results_arrive_apart_is_one_visit():
    stays, rows = late_results(2)
    X, y = sj.make_cohort(stays, rows, **NAMES, **RESULTS, available_time="seen", duplicates="last")
    assert sj.describe_cohort(X, y).loc[("visits", "total"), "all"] == str(
        rows.groupby(["id", "taken"]).ngroups
    )


def test_an_event_is_known_at_once_beside_a_pending_result():
    stays = pd.DataFrame({"id": [1], "time": 9.0, "event": True, "relapse": 2.0})
    rows = pd.DataFrame({"id": [1], "taken": 2.0, "seen": 5.0, "test": "a", "value": 7.0})
    X, _ = sj.make_cohort(
        stays, rows, **NAMES, **RESULTS, available_time="seen", events={"relapse": "relapse"}
    )
    early, late = (pd.DataFrame(sj.as_of(X, s).loc[1, "visits"]).set_index("time") for s in (3, 5))
    assert early.loc[2, "_event:relapse"] == 1
    assert early["a"].isna().all()
    assert late["a"].dropna().to_dict() == {2: 7}


@pytest.mark.parametrize("seen", [np.nan, 1.0])
def test_an_unknown_or_impossible_arrival_is_refused(seen):
    stays = pd.DataFrame({"id": [1], "time": 9.0, "event": True})
    rows = pd.DataFrame({"id": [1], "taken": 2.0, "seen": seen, "test": "a", "value": 7.0})
    with pytest.raises(sj.DataError, match="'seen' is missing, or before 'taken'"):
        sj.make_cohort(stays, rows, **NAMES, **RESULTS, available_time="seen")


def day(*days):
    return pd.Timestamp("2024-01-01") + pd.to_timedelta(list(days), "D")


DATED = {"origin": "admitted", "time_unit": "days", "visit_time": "taken", "varying": ["k"]}


def test_open_stays_are_censored_at_the_extract():
    stays = pd.DataFrame(
        {"id": list("abcde"), "admitted": day(0, 2, 4, 12, 5), "time": day(3, None, 15, 14, 0)}
    )
    stays["time"] = stays["time"].astype("datetime64[us]")
    stays.loc[4, "time"] = pd.Timestamp("9999-12-31")
    stays["event"] = ["died", None, "unheard of", "died", None]
    rows = pd.DataFrame({"id": list("abbcd"), "taken": day(1, 9, 11, 14, 13), "k": 1.0})
    events = pd.DataFrame({"id": ["c", "c"], "time": day(6, 12), "event": "fall"})
    options = NAMES | DATED | {"event_codes": {"died": 1}, "events": events, "recurrent": ["fall"]}
    X, y, account = sj.make_cohort(stays, rows, **options, extract="2024-01-11", return_account=True)
    assert y[["event", "time", "follow_up_end"]].T.to_dict("list") == {
        "a": [True, 3, 10], "b": [False, 8, 8], "c": [False, 6, 6], "e": [False, 5, 5]
    }  # fmt: skip
    assert [[visit["time"] for visit in visits] for visits in X["visits"]] == [[1], [7], [2], []]
    assert account.tolist() == ["used"] * 2 + ["after extract"] * 3
    assert sj.dynamic_brier(y, [0.5] * 4, landmark=0, horizon=7).n_at_risk == 2
    with pytest.raises(sj.DataError, match=r"'time' is empty for subjects 'b'.* had an event"):
        sj.make_cohort(stays.assign(event="died").iloc[:4], rows, **options, extract="2024-01-11")
    with pytest.raises(sj.DataError, match="No subject had entered"):
        sj.make_cohort(stays, rows, **options, extract="2023-01-11")


@pytest.mark.parametrize("id", ["stay", ["mrn", "stay"]])
def test_a_patients_results_go_to_each_admission_that_has_not_ended(id):
    stays = pd.DataFrame({"mrn": list("ppq"), "stay": [1, 2, 3], "admitted": day(0, 10, 0), "event": True})
    stays["time"] = day(4, 15, 2)
    rows = pd.DataFrame({"mrn": list("pppq"), "taken": day(1, 7, 11, 30), "k": [1.0, 2, 3, 4]})
    options = NAMES | DATED | {"id": id, "patient": "mrn"}
    X, y = sj.make_cohort(stays, rows, **options)
    assert [[visit["time"] for visit in visits] for visits in X["visits"]] == [[1], [-9, -3, 1], []]
    assert y.reset_index()["mrn"].tolist() == list("ppq")
    X, _ = sj.make_cohort(stays, rows.assign(stay=[1, None, 2, None]), **options)
    assert [[visit["k"] for visit in visits] for visits in X["visits"]] == [[1], [2, 3], []]
