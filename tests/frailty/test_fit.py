"""Fits that must agree with each other, with lifelines, or with the truth of a simulation."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sksurvjm as sj
from sksurvjm import FrailtyPHRegressor as Model
from sksurvjm.frailty.likelihood import _step

CLUSTERED = [
    Model(None, "cluster"),
    Model("gamma", "cluster"),
    Model("gamma", "cluster", ties="breslow"),
    Model("inverse_gaussian", "cluster", "piecewise"),
    Model("positive_stable", "cluster"),
    Model("lognormal", "cluster", "spline", alpha=3.0),
    Model("discrete", "cluster", "weibull"),
    Model(cluster="cluster", random="1 + x1"),
]


@pytest.fixture(scope="module")
def truncated(simulate):
    X, y = simulate(60, 5, variance=0.8, max_entry=2, random_state=3)
    # Rounding makes ties.
    return X, y.assign(time=np.ceil(y["time"] * 20) / 20)


def assert_same_fit(a, b, tolerance=1e-6):
    assert_allclose(a.summary()[["coef", "se"]], b.summary()[["coef", "se"]], rtol=tolerance, atol=tolerance)
    assert a.log_likelihood_ == pytest.approx(b.log_likelihood_, abs=tolerance)


pytestmark = pytest.mark.filterwarnings("ignore::sksurvjm.BoundaryWarning")


@pytest.mark.parametrize("model", CLUSTERED, ids=repr)
def test_splitting_rows_changes_nothing(model, truncated):
    X, y = truncated
    visits = pd.DataFrame(
        {"id": np.repeat(X.index, 3), "t": np.random.default_rng(0).uniform(0, 6, 3 * len(X))}
    )
    cohort = sj.nest_visits(X.assign(id=X.index), visits, id="id", visit_time="t", baseline=list(X))
    whole, split = clone(model).fit(X, y), clone(model).fit(cohort, y)
    assert whole.converged_
    assert_same_fit(whole, split)
    assert split.score(cohort, y) == pytest.approx(whole.score(X, y))


@pytest.mark.parametrize(
    "model", [*CLUSTERED, Model(None, formula="x1"), Model("gamma", formula="x1 + x2")], ids=repr
)
def test_counts_equal_repeated_subjects(model, truncated):
    # Repeats make the clusters larger than families, so the rule for entry would be asked for.
    (X, y), model = truncated, clone(model).set_params(pre_entry="history")
    weight = np.random.default_rng(1).integers(0, 3, len(X))
    repeats = np.repeat(np.arange(len(X)), weight)
    weighted, repeated = (
        clone(model).set_params(weight_type="counts").fit(X, y, weight),
        (X.iloc[repeats], y.iloc[repeats]),
    )
    assert_same_fit(weighted, clone(model).fit(*repeated))
    assert weighted.score(X, y, weight) == pytest.approx(weighted.score(*repeated))


@pytest.mark.parametrize("model", CLUSTERED, ids=repr)
def test_units_change_nothing(model, truncated):
    X, y = truncated
    other = X.assign(x1=2000 + X["x1"] / 1000, x2=X["x2"] * 1e6 + 5e6)
    seconds = y.assign(time=y["time"] * 3e7, entry=y["entry"] * 3e7)
    a, b = clone(model).fit(X, y), clone(model).fit(other, seconds)
    assert b.converged_
    assert_allclose(b.coef_ * [1e-3, 1e6], a.coef_, rtol=1e-6)
    expected = a.predict_cumulative_incidence_se(X[:5], [2, 5], landmark=1)
    assert_allclose(
        b.predict_cumulative_incidence_se(other[:5], [6e7, 15e7], landmark=3e7), expected, atol=1e-6
    )


@pytest.mark.parametrize(
    "options",
    [{"frailty": f} for f in ("gamma", "inverse_gaussian", "positive_stable", "lognormal", "discrete")],
)
@pytest.mark.parametrize("baseline", ["breslow", "weibull"])
def test_zero_variance_gives_cox(options, baseline, simulate):
    X, y = simulate(40, 4, variance=1e-6, random_state=0)
    # Clusters that each mix early and late exits are less alike than chance would make them.
    X = X.assign(cluster=np.argsort(np.argsort(y["time"].to_numpy(), kind="stable")) % 40)
    with pytest.warns(sj.BoundaryWarning, match="boundary"):
        model = Model(cluster="cluster", baseline=baseline, **options).fit(X, y)
    cox = Model(None, baseline=baseline).fit(X[["x1", "x2"]], y)
    assert model.converged_ and model.at_boundary_ and model.frailty_variance_ == 0
    assert_allclose(model.summary().loc["hazard"], cox.summary().loc["hazard"], atol=1e-8)
    assert_allclose(model.predict_survival_function(X, [1, 4]), cox.predict_survival_function(X, [1, 4]))
    assert_allclose(model.frailties_[["frailty", "lower", "upper"]], 1)
    assert model.aic_ > cox.aic_


@pytest.mark.filterwarnings("error")
def test_the_default_frailty_vanishes_without_a_warning():
    # Two events each, at regular times, are less varied than chance would make them.
    rows = pd.DataFrame({"id": np.repeat(np.arange(30), 3), "event": np.tile([1, 1, 0], 30)})
    rows["stop"] = np.tile([1.0, 2, 3], 30) + rows["event"] * rows["id"] / 40
    rows["start"] = rows.groupby("id")["stop"].shift(fill_value=0.0)
    model = Model().fit(
        *sj.from_start_stop(rows, id="id", start="start", stop="stop", event="event", recurrent=True)
    )
    assert model.at_boundary_ and model.converged_ and model.test_frailty().p == 1
    assert np.isnan(model.summary().loc[("frailty", "variance"), "se"])


@pytest.mark.parametrize("baseline", ["breslow", "weibull"])
def test_heavy_truncation_needs_the_conditioning(baseline, simulate):
    X, y = simulate(8000, 3, variance=2.0, max_entry=6, random_state=0)
    truth = pd.Series([0.5, -0.5, 2.0])
    errors = []
    for pre_entry in ("history", "entrants"):
        table = Model(cluster="cluster", baseline=baseline, pre_entry=pre_entry).fit(X, y).summary()[:3]
        errors.append(np.abs((table["coef"].to_numpy() - truth) / table["se"].to_numpy()).max())
    assert errors[0] < 2.5 and errors[1] > 4


@pytest.mark.parametrize("frailty", ["inverse_gaussian", "lognormal", "positive_stable"])
def test_each_frailty_recovers_the_truth(frailty, simulate):
    X, y = simulate(600, 4, frailty=frailty, variance=0.5, max_entry=2, random_state=0)
    table = Model(frailty, "cluster").fit(X, y).summary(level=0.995)
    truth = [0.5, -0.5, 1 / 3 if frailty == "positive_stable" else 0.5]
    assert np.all((table["lower"] < truth) & (truth < table["upper"]))


def exponential_times(rng, rate):
    time = rng.exponential(1 / rate)
    return pd.DataFrame({"event": time < 3, "time": np.minimum(time, 3)})


def test_discrete_frailty_recovers_the_truth():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=3000), "c": np.arange(3000) // 6})
    z = rng.choice([0.4, 2.4], 500, p=[0.7, 0.3])
    model = Model("discrete", "c").fit(X, exponential_times(rng, z[X["c"]] * np.exp(0.5 * X["x"])))
    table, truth = model.summary(level=0.995), [0.5, 0.84, 0.4, 2.4, 0.7, 0.3]
    assert np.all((table["lower"] < truth) & (truth < table["upper"]))
    assert np.mean((model.frailties_["probability 2"] > 0.5) == (z > 1)) > 0.9


def test_random_coefficients_recover_the_truth():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"trt": rng.integers(0, 2, 4500), "centre": np.arange(4500) // 30})
    b = rng.multivariate_normal([0, 0], [[0.4, -0.15], [-0.15, 0.3]], 150)
    y = exponential_times(rng, np.exp(b[X["centre"], 0] + (b[X["centre"], 1] - 0.5) * X["trt"]))
    model = Model(cluster="centre", random="1 + trt").fit(X, y)
    table, truth = model.summary(level=0.995), [-0.5, 0.4, 0.3, -0.15 / 0.12**0.5]
    assert np.all((table["lower"] < truth) & (truth < table["upper"]))
    slopes = model.frailties_["trt"]
    assert 0.88 < np.mean((slopes["lower"] < b[:, 1]) & (b[:, 1] < slopes["upper"])) < 1
    assert model.test_frailty().p < 1e-10


def test_competing_causes_are_separate_fits(pbc_competing):
    X, y = pbc_competing
    model = Model("gamma", "id", formula="age + log_bili", baseline="weibull").fit(X, y)
    alone = [clone(model).fit(X, y.assign(event=y["event"] == cause)) for cause in (1, 2)]
    assert_allclose(model.coef_, [fit.coef_ for fit in alone])
    assert_allclose(model.summary().loc["hazard 2"], alone[1].summary().loc["hazard"])
    assert model.log_likelihood(X, y).sum() == pytest.approx(sum(fit.log_likelihood_ for fit in alone))
    assert model.frailties_.index.names[0] == "cause"


def test_gap_time_equals_a_table_of_gaps(cgd):
    table = sj.datasets.load_cgd()
    gaps = pd.DataFrame({"event": table["status"], "time": table["tstop"] - table["tstart"]})
    for frailty in ("gamma", None):
        flat = Model(frailty, "id").fit(table[["interferon", "age", "id"]], gaps)
        assert_same_fit(Model(frailty, time_scale="gap").fit(*cgd), flat)
        # In years, equal gaps differ by rounding.
        years = table.assign(tstart=table["tstart"] / 365.25, tstop=table["tstop"] / 365.25)
        names = {"id": "id", "start": "tstart", "stop": "tstop", "event": "status"}
        cohort = sj.from_start_stop(years, **names, baseline=["interferon", "age"], recurrent=True)
        assert_same_fit(Model(frailty, time_scale="gap").fit(*cohort), flat)


def test_lifelines_agrees_on_start_stop_and_landmark_tables(pbc):
    lifelines = pytest.importorskip("lifelines")
    terms = ["age", "log_bili", "albumin"]
    table = sj.StartStopSplitter().to_table(*pbc)[["id", "start", "stop", "event", "trt", *terms]]
    peer = lifelines.CoxTimeVaryingFitter().fit(table, "event", id_col="id", strata="trt")
    ours = Model(None, formula=" + ".join(terms), strata="trt").fit(*pbc).summary().loc["hazard"]
    assert_allclose(ours[["coef", "se"]], peer.summary[["coef", "se(coef)"]], rtol=1e-4)

    builder = sj.LandmarkBuilder([1, 2, 3], 3)
    table = builder.to_table(*pbc)[["time", "event", *terms, "landmark"]]
    peer = lifelines.CoxPHFitter().fit(
        table, "time", "event", fit_options={"precision": 1e-12, "r_precision": 1e-14}
    )
    ours = make_pipeline(builder, Model(formula=" + ".join([*terms, "landmark"]))).fit(*pbc)[-1]
    assert_allclose(ours.coef_, peer.params_, rtol=1e-4)


def test_lifelines_agrees_on_fractional_weights_and_the_ridge(rats):
    lifelines = pytest.importorskip("lifelines")
    X, y = rats[0][["rx", "male"]], rats[1]
    exact = {"fit_options": {"precision": 1e-12, "r_precision": 1e-14}}
    weight = np.random.default_rng(0).uniform(0.2, 2, len(X))
    peer = lifelines.CoxPHFitter().fit(
        X.join(y).assign(w=weight), "time", "event", weights_col="w", robust=True, **exact
    )
    assert_allclose(Model(None).fit(X, y, weight).coef_, peer.params_, rtol=1e-5)
    # lifelines multiplies its penalty by n, and its standard deviations divide by n - 1.
    peer = lifelines.CoxPHFitter(penalizer=0.05).fit(X.join(y), "time", "event", **exact)
    ridge = Model(None, alpha=0.05 * 300 * 300 / 299).fit(X, y)
    assert_allclose(ridge.summary()[["coef", "se"]], peer.summary[["coef", "se(coef)"]], rtol=1e-5)
    assert 1 < ridge.n_parameters_ < 2


def test_threads_change_nothing(truncated, monkeypatch):
    monkeypatch.setattr(_step, "_LARGE", 1)
    X, y = truncated
    fits = [Model(cluster="cluster", formula="x1 + ns(x2, 6)", n_jobs=n).fit(X, y) for n in (None, 2)]
    assert_array_equal(fits[0].summary(), fits[1].summary())
    assert_array_equal(*(fit.predict_cumulative_incidence_se(X, [3]) for fit in fits))


def test_verbose_shows_progress(kidney, capsys):
    Model(cluster="id", verbose=True).fit(*kidney)
    assert "log-likelihood" in capsys.readouterr().err


@pytest.mark.parametrize("frailty", [None, "gamma"])
def test_a_diverging_coefficient_is_named(frailty, kidney):
    X, y = kidney
    X = X.assign(spared=~y["event"].astype(bool))
    with pytest.warns(ConvergenceWarning, match="'spared'"):
        assert not Model(frailty, "id").fit(X, y).converged_
    assert Model(frailty, "id", alpha=1).fit(X, y).converged_


def test_too_few_steps_are_reported(kidney):
    with pytest.warns(ConvergenceWarning):
        assert not Model(cluster="id", max_iter=1).fit(*kidney).converged_


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rows", [sj.StartStopSplitter(), sj.LandmarkBuilder([1, 2, 3], 3)], ids=repr)
def test_works_inside_scikit_learn(rows, pbc):
    X, y = pbc
    pipeline = make_pipeline(rows, SimpleImputer(), StandardScaler(), Model()).set_output(transform="pandas")
    assert cross_val_score(pipeline, X, y, cv=KFold(3, shuffle=True, random_state=0)).min() > 0.8
    search = GridSearchCV(pipeline, {"frailtyphregressor__alpha": [0.0, 10.0]}, cv=2).fit(X, y)
    copy = pickle.loads(pickle.dumps(search))
    assert_array_equal(sj.predict_risk(copy, X, 2, landmark=2), sj.predict_risk(search, X, 2, landmark=2))
    assert np.isfinite(search.predict(X)).all()


def test_a_fitted_model_does_not_grow_with_the_visits(pbc):
    X, y = pbc
    splitters = sj.StartStopSplitter(), sj.StartStopSplitter(cuts=np.linspace(0.1, 14, 50))
    fits = [Model(formula="age + log_bili").fit(splitter.fit_transform(X, y), y) for splitter in splitters]
    assert len(pickle.dumps(fits[0])) == len(pickle.dumps(fits[1]))


@pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore::sksurvjm.UndefinedWarning"
)
def test_any_small_table_gives_valid_output_or_a_clear_error():
    subject = st.tuples(*(st.integers(*ends) for ends in [(-2, 2), (0, 2), (0, 2), (1, 4), (0, 2)]))
    models = [*CLUSTERED, Model("gamma"), Model(baseline="weibull"), Model("gamma", strata="cluster")]
    fitted = []

    @settings(derandomize=True, max_examples=60, deadline=None, phases=[Phase.generate])
    @given(
        st.lists(subject, min_size=1, max_size=12, unique=True),
        st.sampled_from([*models, sj.FineGrayRegressor()]),
    )
    def check(subjects, model):
        table = pd.DataFrame(subjects, columns=["x1", "cluster", "entry", "span", "event"])
        X, y = table[["x1", "cluster"]], table[["event", "entry"]].assign(time=table["entry"] + table["span"])
        try:
            model = clone(model).set_params(max_iter=30).fit(X, y)
        except sj.DataError:
            return
        model.summary()
        assert np.isfinite(model.predict(X)).all()
        incidence = model.predict_cumulative_incidence_se(X, [0, 0.5, 1])[0]
        assert incidence.min() >= 0
        assert_allclose(incidence.sum(axis=1), 1)
        fitted.append(model)

    check()
    assert len(fitted) >= 15
