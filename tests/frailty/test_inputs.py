"""Data as users keep them give the clean result, or an error that says what to do."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

import sksurvjm as sj
from sksurvjm import FrailtyPHRegressor as Model


def test_other_containers_and_types_give_the_same_fit(kidney):
    X, y = kidney
    clean = Model(None, "id", strata="female").fit(X, y)
    expected = clean.predict_survival_function(X, [100])
    text = X.assign(id="p" + X["id"].astype(str), female=np.where(X["female"], "f", "m"))
    for table in (
        X.convert_dtypes(),
        X.astype({"age": "float32", "female": bool, "id": "category"}),
        text,
        text.astype({"id": "string", "female": "category"}),
        pa.Table.from_pandas(text),
    ):
        model = Model(None, "id", strata="female").fit(table, y.to_records(index=False))
        assert_allclose(model.predict_survival_function(table, [100]), expected)
    assert_allclose(clean.predict_survival_function(X[5:6][["id", "female", "age"]], [100]), expected[5:6])
    assert_allclose(clean.predict_survival_function(X.to_numpy(), [100]), expected)
    array = Model(None, "x2", strata="x1").fit(X.to_numpy(), y)
    assert_allclose(array.predict_survival_function(X, [100]), expected)
    assert not hasattr(array, "feature_names_in_")


def test_names_stay_text_and_the_data_stay_unchanged(kidney):
    X, y = kidney[0].set_axis(["âge (y) + 1", "`", "a b"], axis=1).astype(float), kidney[1]
    before = X.copy(), y.copy()
    model = Model(cluster="a b").fit(X, y)
    model.predict(X)
    assert model.terms_ == ["âge (y) + 1", "`"]
    assert X.equals(before[0]) and y.equals(before[1])


def test_several_strata_columns_are_their_combinations(rats):
    X, y = rats[0].assign(half=rats[0]["litter"] > 50), rats[1]
    both = Model(None, strata=["male", "half"], formula="rx").fit(X, y)
    one = Model(None, strata="male", formula="rx").fit(X.assign(male=2 * X["male"] + X["half"]), y)
    assert_allclose(both.summary(), one.summary())
    assert_allclose(both.baseline_cumulative_hazard([90]), one.baseline_cumulative_hazard([90]))


def test_times_that_differ_by_rounding_are_tied(kidney):
    X, y = kidney
    jittered = y.assign(time=y["time"] * (1 + 1e-14 * np.random.default_rng(0).normal(size=len(y))))
    assert_allclose(Model(None, "id").fit(X, jittered).summary(), Model(None, "id").fit(X, y).summary())


@pytest.fixture(scope="module")
def unknown_before_entry(simulate):
    X, y = simulate(80, 3, variance=1.0, max_entry=3, random_state=0)
    table = X.join(y).assign(id=X.index)
    names = {"id": "id", "start": "entry", "stop": "time", "event": "event"}
    return (X, y), sj.from_start_stop(table, **names, baseline=["x1", "cluster"], varying=["x2"])


def test_values_unknown_before_entry_need_a_choice(unknown_before_entry):
    flat, cohort = unknown_before_entry
    imputed = make_pipeline(sj.StartStopSplitter(), SimpleImputer(), Model(cluster="cluster"))
    for model in (Model(cluster="cluster"), imputed.set_output(transform="pandas")):
        with pytest.raises(sj.DataError, match=r"'x2' has no value.*first_value.*entrants"):
            model.fit(*cohort)
    expected = Model(cluster="cluster").fit(*flat)
    imputed.set_params(frailtyphregressor__pre_entry="first_value").fit(*cohort)
    assert_allclose(imputed[-1].summary(), expected.summary(), rtol=1e-6)
    risks = [
        sj.predict_risk(model, X, 2, landmark=3) for model, X in ((imputed, cohort[0]), (expected, flat[0]))
    ]
    assert_allclose(*risks, rtol=1e-6)
    for options in ({"frailty": None}, {"pre_entry": "entrants"}, {"formula": "x1"}):
        model = Model(cluster="cluster", **options)
        assert_allclose(model.fit(*cohort).coef_, model.fit(*flat).coef_, rtol=1e-6)


def test_the_history_before_entry_enters_the_likelihood():
    visits = pd.DataFrame({"id": 1, "t": [0, 1, 4], "x": [1, 0, 1], "entry": 3, "time": 5, "event": 1})
    X, y = sj.make_cohort(
        visits, id="id", visit_time="t", event_time="time", event="event", entry_time="entry", varying=["x"]
    )
    stated = {"frailty": "gamma", "frailty_parameters": {"variance": 1}, "baseline_parameters": {"rate": 0.1}}
    model = Model.from_parameters({"x": np.log(2)}, **stated)
    assert np.exp(model.log_likelihood(X, y).item()) == pytest.approx(0.2 * 1.7**-2 / 1.4**-1)


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({}, lambda X: X.assign(age=X["age"].mask(X.index == 3)), "'age' is NaN.*subjects 3.*Impute"),
        ({}, lambda X: X.assign(one=1), "'one' is constant"),
        ({}, lambda X: X.assign(male=1 - X["female"]), "'male' is collinear with 'female'"),
        ({"strata": "s"}, lambda X: X.assign(s=X["female"]), "'female' is constant within each stratum"),
        (
            {"cluster": "id"},
            lambda X: X.assign(id=X["id"].mask(X.index == 3)),
            "'id' is missing for subjects 3",
        ),
        ({"cluster": "id"}, lambda X: X.add_prefix("remainder__"), "verbose_feature_names_out"),
        ({"cluster": "id"}, lambda X: X.assign(id=0), "single cluster"),
        ({"frailty": "positive_stable"}, lambda X: X, "cannot be estimated"),
        ({"random": "1 + ns(age, 4)"}, lambda X: X, "from 1 to 4"),
        ({"strata": "id", "formula": "age", "baseline": "weibull"}, lambda X: X, "have no events"),
        ({}, lambda X: X[:-1], "one row per subject"),
    ],
)
def test_unusable_data(options, change, message, kidney):
    with pytest.raises(sj.DataError, match=message):
        Model(**options).fit(change(kidney[0]), kidney[1])


def test_unusable_outcomes_and_weights(kidney):
    X, y = kidney
    with pytest.raises(sj.DataError, match="no events"):
        Model().fit(X, y.assign(event=False))
    with pytest.raises(sj.DataError, match="no events of cause 1"):
        Model().fit(X, y.assign(event=2 * y["event"]))
    with pytest.raises(sj.DataError, match="whole numbers"):
        Model("inverse_gaussian", "id").fit(X, y, np.resize([0.5, 1.0], len(X)))


@pytest.mark.parametrize(
    "options",
    [
        {"frailty": "normal"},
        {"baseline": "cox"},
        {"alpha": -1},
        {"knots": [1]},
        {"ties": "efron", "baseline": "weibull"},
        {"random": "age", "frailty": "gamma"},
        {"n_support": 3},
        {"cluster": []},
    ],
    ids=str,
)
def test_no_option_is_silently_ignored(options, kidney):
    with pytest.raises(ValueError, match=next(iter(options))):
        Model(**options).fit(*kidney)


def test_unusable_requests(kidney, pbc):
    X, y = kidney
    with pytest.raises(NotFittedError):
        Model().predict(X)
    model = Model(None, "id", strata="female").fit(X, y)
    with pytest.raises(sj.DataError, match=r"'female' has the levels 2, unseen"):
        model.predict_survival_function(X.assign(female=2), [10])
    with pytest.raises(sj.DataError, match="2 features"):
        model.predict(X.to_numpy()[:, :2])
    with pytest.raises(ValueError, match="smooth"):
        model.log_likelihood(X, y)
    with pytest.raises(ValueError, match="recurrent"):
        model.predict_expected_count(X, [10])
    with pytest.raises(ValueError, match="carry no frailty"):
        make_pipeline(sj.LandmarkBuilder([1], 2), Model("gamma")).fit(*pbc)
