import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from sklearn.exceptions import ConvergenceWarning

import sksurvjm as sj
from sksurvjm import JointModelPredictor, Marker
from sksurvjm.joint.likelihood import _warm_up
from tests.joint.cohorts import cohort, simulated


@pytest.fixture(scope="module")
def tables():
    return sj.datasets.make_joint(300, random_state=0)


def test_with_no_association_the_fit_is_a_mixed_model_plus_a_survival_model(tables):
    subjects, visits = tables
    model = JointModelPredictor(["m1"], association=[], baseline="weibull").fit(*cohort(*tables))
    groups = [
        (np.column_stack([np.ones(len(g)), g["t"]]), g["m1"].to_numpy()) for _, g in visits.groupby("id")
    ]
    padded = [
        np.stack([g[k] for g in groups if len(g[1]) == size])
        for size in {len(g[1]) for g in groups}
        for k in (0, 1)
    ]

    def mixed(p):
        factor, total = np.array([[p[2], 0], [p[3], p[4]]]), 0
        for Z, values in zip(padded[::2], padded[1::2], strict=True):
            V = Z @ factor @ factor.T @ Z.transpose(0, 2, 1) + p[5] ** 2 * np.eye(Z.shape[1])
            r = (values - Z @ p[:2])[:, :, None]
            total += np.linalg.slogdet(2 * np.pi * V)[1].sum() + np.sum(r * np.linalg.solve(V, r))
        return total / 2

    def survival(p):
        scale = np.exp(-(p[0] + subjects[["x", "age"]] @ p[1:3]) / p[3])
        law = stats.weibull_min(p[3], scale=scale)
        return -np.where(subjects["event"], law.logpdf(subjects["time"]), law.logsf(subjects["time"])).sum()

    first, second = (
        optimize.minimize(mixed, [0, 0, 1, 0, 0.2, 0.5]),
        optimize.minimize(survival, [-3, 0, 0, 1]),
    )
    assert model.log_likelihood_ == pytest.approx(-first.fun - second.fun, abs=1e-4)
    np.testing.assert_allclose(model.coef_, second.x[1:3], atol=1e-4)
    np.testing.assert_allclose(list(model.marker_parameters_["m1"].values()), first.x[[0, 1, 5]], atol=1e-4)
    assert model.aic_ == pytest.approx(2 * (first.fun + second.fun + 10), abs=1e-3)
    assert model.bic_ == pytest.approx(2 * (first.fun + second.fun) + 10 * np.log(300), abs=1e-3)

    linked = JointModelPredictor(["m1"], baseline="weibull").fit(*cohort(*tables))
    test = sj.likelihood_ratio_test(model, linked)
    assert (test.df, test.p < 1e-10) == (1, True)


OWN = {
    "gaussian": {"residual_sd": 0.5},
    "student_t": {"residual_scale": 0.5, "df": 4},
    "bernoulli": {},
    "poisson": {},
    "negative_binomial": {"size": 3},
    "ordinal": {"threshold 2": 1.5, "threshold 3": 3},
}


@pytest.mark.parametrize("family", OWN)
def test_each_family_recovers_the_truth(family):
    X, y, truth = simulated(1500, markers=[family], max_entry=2)
    model = JointModelPredictor([Marker("m1", family=family)], baseline="weibull").fit(X, y)
    expected = truth.coef.to_dict() | {
        ("variance", f"{term}(m1)"): value for term, value in OWN[family].items()
    }
    if family == "ordinal":
        expected["m1", "Intercept"] = 1  # the model moves the first threshold from -1 to 0
    expected["variance", "sd(m1: Intercept)"], expected["variance", "sd(m1: time)"] = np.sqrt(
        np.diag(truth.covariance)
    )
    table = model.summary().loc[list(expected)]
    assert model.converged_
    assert (abs(table["coef"] - list(expected.values())) < 3 * table["se"]).all()


def association(subjects, visits, marker):
    return JointModelPredictor([marker], baseline="weibull").fit(*cohort(subjects, visits)).coef_[-1]


def test_student_t_resists_gross_outliers():
    subjects, visits, truth = sj.datasets.make_joint(3000, random_state=1, return_truth=True)
    rng = np.random.default_rng(1)
    visits["m1"] += (rng.random(len(visits)) < 0.05) * rng.normal(10, 3, len(visits))
    true = truth.coef["hazard", "value(m1)"]
    robust, plain = (
        association(subjects, visits, Marker("m1", family=family)) for family in ("student_t", "gaussian")
    )
    assert abs(robust - true) < abs(plain - true) / 3


def test_censoring_beats_substituting_the_limit():
    subjects, visits, truth = sj.datasets.make_joint(3000, random_state=1, return_truth=True)
    limit, true = visits["m1"].median(), truth.coef["hazard", "value(m1)"]
    visits["m1"] = visits["m1"].clip(lower=limit)
    censored, plain = (
        association(subjects, visits, marker) for marker in (Marker("m1", lower_limit=limit), "m1")
    )
    assert abs(censored - true) < min(abs(plain - true) / 3, 0.07)


def test_counts_equal_repeated_subjects():
    X, y, _ = simulated(200, max_entry=2)
    weight = np.arange(200) % 3
    repeats = np.repeat(np.arange(200), weight)
    weighted = JointModelPredictor(["m1"], alpha=2, weight_type="counts").fit(X, y, sample_weight=weight)
    repeated = JointModelPredictor(["m1"], alpha=2).fit(X.iloc[repeats], y.iloc[repeats])
    assert weighted.log_likelihood_ == pytest.approx(repeated.log_likelihood_, abs=1e-6)
    pd.testing.assert_frame_equal(weighted.summary(), repeated.summary(), rtol=2e-3, atol=1e-6)


@pytest.mark.parametrize("baseline", ["spline", "weibull"])
@pytest.mark.parametrize(("clock", "size"), [(365.25, 1000.0), (3.15e7, 0.001)])
def test_units_do_not_matter(tables, baseline, clock, size):
    subjects, visits = tables
    X, y = cohort(subjects, visits)
    scaled = cohort(
        subjects.assign(time=subjects["time"] * clock, age=2005 + 3 * subjects["age"]),
        visits.assign(t=visits["t"] * clock, m1=(visits["m1"] + 50) * size),
    )
    settings = {
        "baseline": baseline,
        "association": ["value", "slope"],
        "trajectory": "time + age + I(time**2)",
    }
    plain, other = (JointModelPredictor(["m1"], **settings).fit(*data) for data in [(X, y), scaled])
    np.testing.assert_allclose(
        sj.predict_risk(other, scaled[0], 3 * clock, landmark=2 * clock),
        sj.predict_risk(plain, X, 3, landmark=2),
        atol=1e-6,
    )


@pytest.fixture(scope="module")
def pbc_by_age():
    table = sj.datasets.load_pbc()
    table = table.assign(seen=table["age"] + table["year"], left=table["age"] + table["years"])
    return sj.make_cohort(
        table,
        id="id",
        visit_time="seen",
        event_time="left",
        entry_time="age",
        event="death",
        varying=["log_bili"],
    )


@pytest.mark.parametrize("baseline", ["spline", "weibull"])
@pytest.mark.parametrize("options", [{"random": "1"}, {"pre_entry": "entrants"}])
def test_age_can_be_the_clock(pbc_by_age, baseline, options):
    model = JointModelPredictor(["log_bili"], baseline=baseline, **options).fit(*pbc_by_age)
    assert model.converged_
    assert 1 < model.coef_.item() < 2


def test_slopes_from_birth_that_no_one_was_seen_to_follow_are_reported(pbc_by_age):
    with pytest.warns(ConvergenceWarning, match="pre_entry='entrants'"):
        model = JointModelPredictor(["log_bili"], baseline="weibull", max_iter=5)
        model.fit(*(part[:100] for part in pbc_by_age))
    assert not model.converged_


def test_results_are_identical_for_any_n_jobs_and_the_model_holds_no_visits():
    X, y, _ = simulated(5000)
    one, two = (JointModelPredictor(["m1"], n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 2))
    pd.testing.assert_frame_equal(one.summary(), two.summary(), check_exact=True)
    np.testing.assert_array_equal(
        one.predict_survival_function(X, [11]), two.predict_survival_function(X, [11])
    )
    assert len(pickle.dumps(one)) < 8 * len(X)  # less than one number for each subject


def test_strata_and_group_covariances_equal_separate_likelihoods(tables):
    X, y = cohort(*tables)
    model = JointModelPredictor(["m1"], baseline="weibull", strata="x", covariance_by="x").fit(X, y)
    assert model.terms_ == ["age", "value(m1)"]
    for level in (0, 1):
        alone = JointModelPredictor.from_parameters(
            dict(zip(model.terms_, model.coef_, strict=True)),
            marker_parameters=model.marker_parameters_,
            baseline="weibull",
            baseline_parameters=model.baseline_parameters_[level],
            random_effects_covariance=model.random_effects_covariance_.loc[level],
        )
        own = X["x"] == level
        np.testing.assert_allclose(
            alone.log_likelihood(X[own], y[own]), model.log_likelihood(X, y)[own], atol=1e-8
        )
        new = sj.as_of(X[own], 1)
        np.testing.assert_allclose(
            alone.predict_survival_function(new, [4]), model.predict_survival_function(new, [4]), atol=1e-5
        )
    with pytest.raises(sj.DataError, match="'x' has the levels 2, unseen"):
        model.predict(X.assign(x=2))


def test_a_covariance_that_differs_by_group_is_recovered(tables):
    subjects, visits = tables
    extra = subjects.set_index("id")["x"] * np.random.default_rng(0).normal(0, 2, len(subjects))
    X, y = cohort(subjects, visits.assign(m1=visits["m1"] + extra[visits["id"]].to_numpy()))
    table = JointModelPredictor(["m1"], covariance_by="x").fit(X, y).summary().loc["variance"]
    narrow, wide = (table.loc[f"sd(m1: Intercept) [{level}]"] for level in (0, 1))
    assert narrow["upper"] < 1.3 < wide["lower"] < np.hypot(narrow["coef"], 2) < wide["upper"]


@pytest.mark.parametrize(("covariance", "n_free"), [("full", 16), ("block", 8), ("diagonal", 4)])
def test_covariance_structures(covariance, n_free):
    model = JointModelPredictor(["m1", "m2"], covariance=covariance).fit(*simulated(200, markers=2)[:2])
    assert np.count_nonzero(model.random_effects_covariance_) == n_free


def test_ridge_shrinks_the_hazard_terms_only(tables):
    X, y = cohort(*tables)
    free, none = (
        JointModelPredictor(["m1"]).fit(X, y),
        JointModelPredictor(["m1"], "1", association=[]).fit(X, y),
    )
    some, heavy = (JointModelPredictor(["m1"], alpha=alpha).fit(X, y) for alpha in (50, 1e9))
    assert (abs(some.coef_) < abs(free.coef_)).all()
    assert none.n_parameters_ < some.n_parameters_ < free.n_parameters_
    assert heavy.log_likelihood_ == pytest.approx(none.log_likelihood_, abs=1e-3)


def test_residuals(pbc_competing):
    X, y = pbc_competing
    model = JointModelPredictor(["log_bili"]).fit(X, y)
    # At the maximum these are the score equations of the intercepts and of a covariate.
    martingale = model.residuals(X, y)
    np.testing.assert_allclose([martingale.sum(), X["trt"] @ martingale], 0, atol=1e-3)
    markers = model.residuals(X, y, kind="marker")
    assert len(markers) == 1945
    assert 0.25 < markers["residual"].std() < model.marker_parameters_["log_bili"]["residual_sd"]
    beta, time = model.marker_parameters_["log_bili"], markers.index.get_level_values("time")
    np.testing.assert_allclose(markers["population_fitted"], beta["Intercept"] + beta["time"] * time)


def test_the_default_baseline_is_stable_with_thirty_events():
    for seed in range(10):
        X, y, _ = simulated(60, seed)
        with warnings.catch_warnings(action="ignore", category=sj.BoundaryWarning):
            model = JointModelPredictor(["m1"]).fit(X, y)
        assert model.converged_
        assert model.summary().loc["baseline", "se"].max() < 1.5


def test_no_random_slope_in_truth_converges_to_the_boundary(tables):
    subjects, visits = tables
    rng = np.random.default_rng(2)
    noise = rng.normal(0, 0.5, len(visits))
    # Removing each subject's own trend from the noise leaves no evidence at all of a random slope.
    centred = visits["t"] - visits.groupby("id")["t"].transform("mean")
    trend = (centred * noise).groupby(visits["id"]).transform("sum") / (centred**2).groupby(
        visits["id"]
    ).transform("sum")
    flat = rng.normal(size=visits["id"].max() + 1)[visits["id"]] + noise - trend.fillna(0) * centred
    X, y = cohort(subjects, visits.assign(m1=flat))
    with pytest.warns(sj.BoundaryWarning, match="'m1: time'"):
        model = JointModelPredictor(["m1"]).fit(X, y)
    assert model.converged_
    assert model.at_boundary_
    assert model.log_likelihood_ == pytest.approx(
        JointModelPredictor(["m1"], random="1").fit(X, y).log_likelihood_, abs=1
    )
    assert np.isfinite(sj.predict_risk_interval(model, X.iloc[:5], 3, landmark=1)).all(axis=None)


@pytest.mark.parametrize(("family", "truth"), [("student_t", "gaussian"), ("negative_binomial", "poisson")])
def test_a_family_may_converge_to_its_simpler_limit(family, truth):
    for seed in range(3):
        X, y, _ = simulated(150, seed, markers=[truth])
        wide, narrow = (
            JointModelPredictor([Marker("m1", family=name)]).fit(X, y) for name in (family, truth)
        )
        assert wide.converged_
        assert -1e-3 < wide.log_likelihood_ - narrow.log_likelihood_ < 4


def test_a_separating_covariate_is_named(tables):
    X, y = cohort(*tables)
    with pytest.warns(ConvergenceWarning, match="'spared'"):
        model = JointModelPredictor(["m1"]).fit(X.assign(spared=(y["event"] == 0) & (X["x"] == 1)), y)
    assert not model.converged_


@pytest.mark.filterwarnings("ignore::sksurvjm.BoundaryWarning")
@pytest.mark.parametrize("correlation", [0.9, 0.97])
def test_three_strongly_correlated_markers_converge(correlation):
    names, rng = ["m1", "m2", "m3"], np.random.default_rng(0)
    truth = JointModelPredictor.from_parameters(
        {"x": 0.4, "value(m1)": 0.8, "value(m2)": 0.0, "value(m3)": -0.3},
        markers=names,
        marker_parameters={name: {"Intercept": 0.0, "time": 0.1, "residual_sd": 0.4} for name in names},
        baseline_parameters={"rate": 0.08},
        random_effects_covariance=np.kron(correlation + (1 - correlation) * np.eye(3), np.diag([1, 0.04])),
    )
    X, y = truth.simulate(simulated(300, markers=3)[0], 8, np.arange(1.0, 8), rng)
    model = JointModelPredictor(names, "x").fit(X, y)
    assert model.converged_
    assert model.log_likelihood_ > truth.log_likelihood(X, y).sum()
    # The markers' own effects are hardly told apart, but the risk that they give together is.
    found = sj.predict_risk_interval(model, X[:20], 2, landmark=2, level=0.999)
    assert sj.predict_risk(truth, X[:20], 2, landmark=2).between(found["lower"], found["upper"]).all()


@pytest.mark.filterwarnings("ignore::sksurvjm.BoundaryWarning")
def test_many_straight_markers_warm_up_by_the_gradient_to_the_same_maximum(monkeypatch):
    X, y, _ = simulated(150, markers=7)
    model, taken = JointModelPredictor([f"m{k + 1}" for k in range(7)], baseline="weibull"), []
    by_gradient = _warm_up._by_gradient
    monkeypatch.setattr(_warm_up, "_by_gradient", lambda *given: taken.append(1) or by_gradient(*given))
    coef = model.fit(X, y).coef_
    assert taken == [1] and model.converged_
    monkeypatch.setattr(_warm_up, "_MANY_EFFECTS", 14)
    np.testing.assert_allclose(model.fit(X, y).coef_, coef, atol=1e-4)
    assert taken == [1]
