import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import sksurvjm as sj
from sksurvjm.base import DynamicEstimator, Prediction, SurvivalEstimator, read_times
from sksurvjm.cohort import history_column, split_cohort


class Known(SurvivalEstimator):
    """Cumulative hazard ``rate * t**2``, a quarter of it from cause 1, which ignores any landmark."""

    def __init__(self, unused=0):
        self.unused = unused

    def fit(self, X, y=None):
        self.fitted_ = True
        return self

    def score(self, X, y):
        return 0.0

    def predict_cumulative_incidence(self, X, times):
        self.seen_ = X
        survival = np.exp(-X[["rate"]].to_numpy() * read_times(times, len(X)) ** 2)
        return np.stack([survival, (1 - survival) / 4, 3 * (1 - survival) / 4], axis=1)


class Dynamic(DynamicEstimator):
    """The hazards of `Known` from the landmark on, doubled by `plug_in`; their log has standard error 0.2."""

    capabilities = frozenset({"intervals", "expected counts", "plug-in risks"})

    def _answer(self, X, request):
        hazard = X[["rate"]].to_numpy() * (request.times**2 - request.landmark[:, None] ** 2)
        hazard = hazard[:, None] * (1 + request.plug_in)
        if request.estimand == "count":
            return Prediction(hazard, 0.2 * hazard)
        survival = np.exp(-hazard)
        shares = np.array([1, 1, 0] if request.cause == "any" else [1, 0.25, 0.75])[:, None]
        estimate = shares * np.concatenate([survival, 1 - survival, 1 - survival], axis=1)
        return Prediction(estimate, 0.2 * shares * survival * hazard)


RATE = np.array([0.01, 0.02, 0.03])


@pytest.fixture
def X():
    subjects = pd.DataFrame({"id": ["a", "b", "c"], "rate": RATE})
    visits = pd.DataFrame(
        {
            "id": ["a", "a", "a", "a", "b"],
            "t": [-1, 0, 2, 4, 1],
            "dose": [0, 1, 2, 3, 5],
            "drug": pd.Categorical(["x", "x", "y", "y", "x"]),
            "ward": ["w", "w", "w", "v", "v"],
            "ill": [True, True, False, False, True],
        }
    )
    varying = ["dose", "drug", "ward", "ill"]
    return sj.nest_visits(subjects, visits, id="id", visit_time="t", baseline=["rate"], varying=varying)


def survival(t, s):
    return np.exp(-RATE * (np.maximum(t, s) ** 2 - np.square(s)))


def test_a_time_fixed_model_is_conditioned_and_columns_keep_their_order(X):
    times = [5, 1, 2, 3.5, 5]
    for data in (X, X[["rate"]]):
        result = sj.predict_survival(Known(), data, times, landmark=2)
        assert result.index.equals(X.index)
        assert result.columns.tolist() == times
        assert_allclose(result, np.transpose([survival(t, 2) for t in times]))
    assert sj.predict_survival(Known(), X, 3, landmark=0).shape == (3, 1)


def test_each_form_of_landmark(X):
    by_id = pd.Series({"c": 0, "other": 9, "a": 4, "b": 1})
    for landmark in (by_id, "last_visit", np.array([4, 1, 0])):
        risk = sj.predict_risk(Known(), X, 2, landmark=landmark, cause="any")
        assert_allclose(risk, 1 - survival(np.array([6, 3, 2]), [4, 1, 0]))
    twice = sj.predict_risk(Known(), X.iloc[[0, 0, 1]], 2, landmark=by_id)
    assert twice.attrs["landmark"] == (4, 4, 1)
    assert pd.concat([twice, twice]).attrs == twice.attrs


def test_causes_and_survival_sum_to_one(X):
    one, two = (sj.predict_incidence(Known(), X, [1, 6], landmark=2, cause=k) for k in (1, 2))
    assert_allclose(one + two + sj.predict_survival(Known(), X, [1, 6], landmark=2), 1)
    assert_allclose(two[6], 0.75 * (1 - survival(6, 2)))
    risk = sj.predict_risk(Known(), X, 4, landmark=2, cause=2)
    assert_allclose(risk, two[6])
    assert risk.attrs == {"landmark": 2, "horizon": 4, "cause": 2}


def test_a_cause_may_be_named(X):
    class Named(Known):
        event_names_ = ("death", "transplant")

    risk = 1 - survival(6, 2)
    for cause, share in [("Transplant", 0.75), (["death"], 0.25), (["death", 2], 1), ((1, "death"), 0.25)]:
        assert_allclose(sj.predict_risk(Named(), X, 4, landmark=2, cause=cause), share * risk)
        assert_allclose(sj.predict_survival(Named(), X, [6], landmark=2, cause=cause)[6], 1 - share * risk)


def test_the_model_sees_nothing_after_the_landmark(X):
    sj.predict_risk(model := Known(), X, 1, landmark=3)
    assert_array_equal(split_cohort(model.seen_)[1].time, [-1, 0, 2, 3, 1, 3, 3])


def test_through_nested_pipelines_and_searches_that_drop_the_history(X):
    select = make_column_transformer(("passthrough", ["rate"]), verbose_feature_names_out=False)
    search = GridSearchCV(make_pipeline("passthrough", Known()), {"known__unused": [0, 1]}, cv=3)
    model = make_pipeline(select.set_output(transform="pandas"), search)
    with pytest.raises(NotFittedError):
        sj.predict_survival(search, X, [5], landmark=2)
    model.fit(X, np.zeros(3))
    for wrapped in (model, FrozenEstimator(model)):
        assert_allclose(sj.predict_survival(wrapped, X, [5], landmark=2)[5], survival(5, 2))
    assert history_column(search.best_estimator_[-1].seen_) is None
    with pytest.raises(sj.DataError, match="no effect"):
        sj.predict_risk(model, X, 1, landmark=2, path={"time": [3], "dose": [0]})


def test_an_estimator_that_takes_the_landmark_is_not_conditioned_twice(X):
    assert_allclose(sj.predict_survival(Dynamic(), X, [5], landmark=2)[5], survival(5, 2))
    assert_allclose(sj.predict_survival(Dynamic(), X, [5], landmark=2, plug_in=True)[5], survival(5, 2) ** 2)


def test_one_row_per_subject_must_come_back(X):
    model = make_pipeline(FunctionTransformer(lambda X: X.iloc[[0, 0, 1, 2]]), Known())
    with pytest.raises(ValueError, match="gave 4 rows for 3 subjects"):
        sj.predict_survival(model, X, [5], landmark=2)


def test_a_landmark_that_nobody_reaches_is_undefined(X):
    with pytest.warns(sj.UndefinedWarning, match="'c' no chance") as caught:
        result = sj.predict_survival(Known(), X, [160.01], landmark=160)
    assert len(caught) == 1
    assert_allclose(result[160.01], [*survival(160.01, 160)[:2], np.nan])


def test_expected_count_starts_at_the_landmark(X):
    assert_allclose(sj.predict_event_count(Dynamic(), X, [1, 5], landmark=2), np.c_[np.zeros(3), RATE * 21])
    band = sj.predict_event_count_interval(Dynamic(), X, [5], landmark=2, level=0.9)
    factor = np.exp(0.2 * norm.ppf(0.95))
    assert_allclose(band, np.outer(RATE * 21, [1, 0.2, 1 / factor, factor]))


def test_intervals_are_normal_on_the_complementary_log_log_scale(X):
    band = sj.predict_survival_interval(Dynamic(), X, [5, 1], landmark=2, level=0.9)
    assert band.index.tolist()[:3] == [("a", 5), ("a", 1), ("b", 5)]
    factor = np.exp(0.2 * norm.ppf(0.95))
    expected = survival(5, 2)[:, None] ** [1, factor, 1 / factor]
    assert_allclose(band.xs(5, level="time")[["estimate", "lower", "upper"]], expected)
    assert_array_equal(band.xs(1, level="time"), [[1, 0, 1, 1]] * 3)
    risk = sj.predict_risk_interval(Dynamic(), X, 3, landmark=2, level=0.9, cause="any")
    assert_allclose(risk[["estimate", "upper", "lower"]], 1 - expected)
    assert_allclose(sj.predict_risk_interval(Dynamic(), X, 3, landmark=2)["se"], risk["se"] / 4)


def test_risk_history_predicts_from_each_visit(X):
    table = sj.risk_history(Known(), X, 2, cause="any")
    assert table.index.tolist() == ["a", "a", "a", "b", "c"]
    assert table["landmark"].tolist() == [0, 2, 4, 1, 0]
    assert_allclose(table["risk"], 1 - np.exp(-RATE[[0, 0, 0, 1, 2]] * (4 * table["landmark"] + 4)))
    banded = sj.risk_history(Dynamic(), X.loc[["a"]], 2, cause="any", level=0.95)
    assert_allclose(banded["risk"], table["risk"][:3])
    assert (banded["lower"] < banded["risk"]).all()


def test_risk_history_starts_at_entry():
    visits = pd.DataFrame({"id": 1, "rate": 1e-6, "entry": 2001, "t": [2000, 2002.5], "dose": 1})
    X = sj.nest_visits(
        visits, id="id", visit_time="t", entry_time="entry", baseline=["rate"], varying=["dose"]
    )
    assert sj.risk_history(Known(), X, 1)["landmark"].tolist() == [2001, 2002.5]


def test_a_path_follows_the_history_and_leaves_the_landmark(X):
    path = {"time": [6, 2], "dose": [9, 8], "drug": ["new", None], "ward": [None, "v"], "ill": [True, None]}
    sj.predict_risk(model := Known(), X, 5, landmark=2, path=path)
    history = split_cohort(model.seen_)[1]
    assert_array_equal(history.landmarks(), [2, 2, 2])
    assert [tuple(visit.values()) for visit in model.seen_["visits"]["a"][2:]] == [
        (2, 2, "y", "w", 0, False),
        (2, 8, None, "v", None, True),
        (6, 9, "new", None, 1, True),
    ]


def test_a_paths_labels_and_ids_are_matched_whatever_their_case_or_spaces(X):
    path = {"id": [" A"], "time": [3], "drug": ["Y "], "ward": [" W"]}
    sj.predict_risk(model := Known(), X, 5, landmark=2, path=path)
    history = split_cohort(model.seen_)[1]
    planned = history.select(history.flag("_planned"))
    assert planned.subject.tolist() == [0]
    assert [planned.records(name).values.to_pylist() for name in ("drug", "ward")] == [["y"], ["w"]]


def test_a_path_with_ids_applies_to_those_subjects(X):
    sj.predict_risk(
        model := Known(), X.iloc[[1, 0, 1]], 5, landmark=2, path={"id": ["b"], "time": [3], "dose": [7]}
    )
    history = split_cohort(model.seen_)[1]
    assert_array_equal(history.subject[history.flag("_planned")], [0, 2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"landmark": "first"}, "last_visit"),
        ({"landmark": None}, "landmark is missing"),
        ({"landmark": -1}, "negative"),
        ({"landmark": pd.Series({"a": 1})}, "subjects 'b', 'c'"),
        ({"landmark": [1, 2]}, "each of 3 subjects"),
        ({"landmark": pd.Timestamp("2020")}, "must hold numbers"),
        ({"horizon": 0}, "positive"),
        ({"horizon": [1, 2, 3]}, "one positive number"),
        ({"cause": 3}, r"\[1, 2\]"),
        ({"cause": 0}, "must be 1, 2"),
        ({"path": {"time": [0], "dose": [1]}}, "before the landmark"),
        ({"path": {"time": [3], "rate": [1]}}, "visit fields"),
        ({"path": {"time": pd.to_timedelta([90], "D"), "dose": [1]}}, "the cohort's unit"),
        ({"cause": "relapse"}, "knows no names"),
        ({"path": {"dose": [1]}}, "no column 'time'"),
        ({"path": {"id": ["z"], "time": [3], "dose": [1]}}, "ids that X lacks: 'z'"),
    ],
)
def test_bad_questions(options, message, X):
    with pytest.raises(ValueError, match=message):
        sj.predict_risk(Known(), X, **{"horizon": 1, "landmark": 1, **options})


@pytest.mark.parametrize("times", [[], [np.nan], [np.inf], ["3"], [[1], [2], [3]]])
def test_bad_times(times, X):
    with pytest.raises(ValueError, match="times must"):
        sj.predict_survival(Known(), X, times, landmark=0)


def test_models_that_cannot_answer(X):
    with pytest.raises(TypeError, match="LandmarkPredictor"):
        sj.predict_risk(LinearRegression(), X, 1, landmark=1)
    with pytest.raises(TypeError, match="gives no intervals"):
        sj.predict_risk_interval(LinearRegression(), X, 1, landmark=1)
    with pytest.raises(TypeError, match="Known gives no plug-in risks"):
        sj.predict_risk(Known(), X, 1, landmark=1, plug_in=True)


def test_foreign_models_with_a_grid_are_read_at_each_subjects_own_times():
    class Curves(BaseEstimator):
        def predict_survival_function(self, X, times):
            return np.exp(-X[:, :1] * times**2)

    class Incidence(BaseEstimator):
        def predict_cumulative_incidence(self, X, times=None):
            return Known().predict_cumulative_incidence(pd.DataFrame({"rate": X[:, 0]}), times)

    rate, landmark = np.random.default_rng(0).uniform(0, 1, (2, 1200))
    for model in (Curves(), Incidence()):
        risk = sj.predict_risk(model, rate[:, None], 1, landmark=landmark, cause="any")
        assert_allclose(risk, 1 - np.exp(-rate * (2 * landmark + 1)))


def test_scikit_survival(pbc):
    linear_model = pytest.importorskip("sksurv.linear_model")
    X, y = pbc
    select = make_column_transformer(("passthrough", ["age", "trt"]))
    model = make_pipeline(select, linear_model.CoxPHSurvivalAnalysis()).fit(X, y.to_records(index=False))
    curves = model.predict_survival_function(X)
    assert_allclose(sj.predict_risk(model, X, 3, landmark=2), [1 - f(5) / f(2) for f in curves])
    with pytest.warns(sj.UndefinedWarning, match="later predictions are NaN") as caught:
        result = sj.predict_survival(model, X, [0.01, 5, 50], landmark=0)
    assert len(caught) == 1
    assert_allclose(result, [[1, f(5), np.nan] for f in curves])


def test_lifelines_with_strata(pbc):
    lifelines = pytest.importorskip("lifelines")
    X, y = pbc[0][["age", "trt"]], pbc[1]
    model = lifelines.CoxPHFitter().fit(X.join(y), "time", "event", strata=["trt"])
    curves = model.predict_survival_function(X, times=[2, 5])[X.index]
    assert_allclose(sj.predict_survival(model, X, [5], landmark=2)[5], curves.loc[5] / curves.loc[2])
