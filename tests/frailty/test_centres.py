"""A log-normal frailty for each of several cluster columns."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats
from sklearn.pipeline import make_pipeline

import sksurvjm as sj
from sksurvjm.frailty.laws import _cholesky
from sksurvjm.frailty.laws._centres import Crossing, Laplace
from tests.io.zoo import reloaded, saved

COLUMNS = ["hospital", "ward", "surgeon"]


def centres(n=1500, seed=0, hospitals=12, wards=4, surgeons=30, variances=(0.3, 0.2, 0.15)):
    rng = np.random.default_rng(seed)
    ward, surgeon = rng.integers(hospitals * wards, size=n), rng.integers(surgeons, size=n)
    X = pd.DataFrame({"x": rng.normal(size=n), "trt": rng.integers(2, size=n)})
    X = X.assign(hospital=ward // wards, ward=ward, surgeon=surgeon)
    sizes = hospitals, hospitals * wards, surgeons
    effects = [rng.normal(0, np.sqrt(v), size) for v, size in zip(variances, sizes, strict=True)]
    shared = sum(own[X[name]] for name, own in zip(COLUMNS, effects, strict=True))
    rate = 0.2 * np.exp(0.5 * X["x"] - 0.4 * X["trt"] + shared)
    time, end = rng.exponential(size=n) / rate, rng.uniform(2, 10, n)
    return X, pd.DataFrame({"event": time < end, "time": np.minimum(time, end)})


def fit(X, y, sample_weight=None, **options):
    return sj.FrailtyPHRegressor(**{"cluster": COLUMNS, **options}).fit(X, y, sample_weight)


@pytest.fixture(scope="module")
def study():
    X, y = centres()
    return X, y, fit(X, y)


def assert_matches(model, coef, se, variances, rtol=0.02):
    summary = model.summary()
    assert_allclose((summary.loc["hazard", "coef"] - coef) / se, 0, atol=0.05)
    assert_allclose(summary.loc["hazard", "se"], se, rtol=0.02)
    assert_allclose(summary.loc["frailty", "coef"], variances, rtol=rtol)


# The figures are those of
# coxme(Surv(time, event) ~ x + trt + ..., control = coxme.control(sparse = c(1000, 0))).
def test_nested_and_crossed_columns_match_coxme(study):
    X, y, model = study
    # (1 | hospital) + (1 | ward) + (1 | surgeon)
    assert_matches(model, [0.466926, -0.378338], [0.0361318, 0.0698292], [0.251667, 0.128229, 0.120532])
    assert model.summary().loc["frailty"].index.tolist() == [f"variance: {name}" for name in COLUMNS]
    assert model.frailty_variance_.index.tolist() == COLUMNS
    # ranef()
    found = np.log(model.frailties_.loc["hospital", ["lower", "upper"]][:3]).mean(axis=1)
    assert_allclose(found, [-0.617073, 0.108469, 0.580807], atol=0.01)
    # (1 | hospital) + (1 | ward)
    nested = fit(X, y, cluster=COLUMNS[:2], formula="x + trt")
    assert_matches(nested, [0.441184, -0.351112], [0.0352695, 0.0688524], [0.218565, 0.110996])
    assert sj.likelihood_ratio_test(nested, model).df == 1
    # coxme's log-likelihood has the allowance for the baseline's level, which balanced centres make this.
    allowance = np.log1p(y["event"].sum() * (model.frailty_variance_ / [12, 48, 30]).sum()) / 2
    assert model.log_likelihood_ + allowance == pytest.approx(-5799.36, abs=0.1)


def test_strata_and_delayed_entry_match_coxme(study):
    X, y, _ = study
    # strata(hospital) + (1 | ward) + (1 | surgeon)
    assert_matches(
        fit(X, y, cluster=COLUMNS[1:], strata="hospital"),
        [0.457205, -0.392573],
        [0.036521, 0.0702008],
        [0.123495, 0.1153],
    )
    # Surv(entry, time, event), and all three columns
    late = y.assign(entry=0.4 * (np.arange(len(y)) % 5)).query("entry < time")
    assert_matches(
        fit(X.loc[late.index], late),
        [0.421364, -0.35931],
        [0.0419573, 0.0802803],
        [0.228522, 0.0839634, 0.132335],
    )


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 10**6), st.lists(st.integers(1, 70), min_size=2, max_size=4), st.integers(1, 1500))
def test_the_sparse_factor_is_the_dense_one(seed, sizes, n):
    rng = np.random.default_rng(seed)
    codes, sigma, expected = (
        rng.integers(sizes, size=(n, len(sizes))),
        rng.normal(size=len(sizes)),
        rng.random(n),
    )
    crossing = Crossing(np.pad(codes, ((0, 0), (0, 1))), sizes)
    Z = crossing.incidence.toarray() * sigma[crossing.grouping]
    matrix, factor = np.eye(sum(sizes)) + (Z.T * expected) @ Z, crossing.precision(sigma, expected)
    assert factor.log_determinant == pytest.approx(np.linalg.slogdet(matrix)[1])
    assert_allclose(factor.solve(Z[:3].T), np.linalg.solve(matrix, Z[:3].T), atol=1e-10)
    variance = np.sum(Z @ np.linalg.inv(matrix) * Z, axis=1)
    assert_allclose(sigma @ crossing.covariances(sigma, factor.inverse()), variance, atol=1e-10)


def test_the_gradient_is_that_of_the_value():
    rng = np.random.default_rng(0)
    design, events = rng.integers([5, 9, 3], size=(60, 3)), 1.0 * rng.poisson(2, 60)
    x = np.append(rng.uniform(0.5, 3, 60), [0.7, -0.4])

    def laplace(x):
        return Laplace(Crossing(design, [5, 9]), events, x[:60], x[60:])

    ends = [laplace(x + side * step) for step in 1e-5 * np.eye(62) for side in (1, -1)]
    slopes = np.reshape([each.log_integral + each.restriction for each in ends], (-1, 2)) @ [1, -1] / 2e-5
    mean, by_sigma = laplace(x).gradient
    assert_allclose(np.append(-mean, by_sigma), slopes, atol=1e-6)


def test_a_column_without_variance_leaves_the_exact_fit_of_the_other():
    X, y = centres(seed=2, hospitals=60, wards=1, variances=(0.4, 0, 0))
    X = X.assign(surgeon=y["time"].rank(method="first").astype(int) % 2)
    with pytest.warns(sj.BoundaryWarning):
        both = fit(X, y, cluster=["hospital", "surgeon"], formula="x + trt", baseline="weibull")
    one = fit(X, y, cluster=["hospital"], formula="x + trt", baseline="weibull")
    exact = fit(X, y, cluster="hospital", frailty="lognormal", formula="x + trt", baseline="weibull")
    assert_frame_equal(one.summary(), exact.summary().rename({"variance": "variance: hospital"}))
    assert both.summary().loc[("frailty", "variance: surgeon"), ["coef", "se"]].fillna(-1).tolist() == [0, -1]
    # The variance and its error are larger by about 60 / 59, for the baseline's level.
    assert_allclose(
        both.summary().loc[one.summary().index][["coef", "se"]], one.summary()[["coef", "se"]], rtol=0.03
    )
    assert both.log_likelihood_ == pytest.approx(exact.log_likelihood_, abs=0.15)
    assert both.log_likelihood(X, y).sum() == pytest.approx(both.log_likelihood_)


def test_recurrences_of_patients_within_centres():
    rows = {"id": "id", "start": "tstart", "stop": "tstop", "event": "status", "recurrent": True}
    X, y = sj.from_start_stop(sj.datasets.load_cgd(), **rows, baseline=["interferon", "age", "center"])
    with pytest.warns(sj.BoundaryWarning):
        model = fit(X, y, cluster=["center", "id"])
    # Most patients have no infection or one, so Laplace's approximation alone would be far from this.
    exact = fit(X, y, cluster=["id"], formula="interferon + age").summary()[["coef", "se"]]
    assert_allclose(model.summary().loc[exact.index, ["coef", "se"]], exact, rtol=0.05)
    # coxme, with (1 | center / id), has 0.0004 and 0.57.
    assert_allclose(model.frailty_variance_, [0.0004, 0.57], atol=0.06)


def test_risks_at_new_and_known_centres(study):
    X, _, model = study
    new = X[:4].assign(surgeon=[X["surgeon"][0], -1, -1, -1])
    new.loc[2:, "ward"], new.loc[3, "hospital"] = -1, -1
    hazard = model.baseline_cumulative_hazard([3]).iloc[0, 0] * np.exp(new[["x", "trt"]] @ model.coef_)
    variances, normal = model.frailty_variance_, stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000)

    def risk(row, mean, variance):
        return np.mean(-np.expm1(-hazard[row] * np.exp(mean + np.sqrt(variance) * normal)))

    marginal = sj.predict_risk(model, new.drop(columns=COLUMNS), 3, landmark=0)
    assert_allclose(marginal, [risk(row, 0, variances.sum()) for row in range(4)], atol=1e-5)

    # Surviving to a landmark says that the centres are better than most.
    both = sj.predict_risk(model, new, 1, landmark=0), sj.predict_risk(model, new, 2, landmark=1)
    assert_allclose((1 - both[0]) * (1 - both[1]), 1 - marginal, rtol=1e-6)

    # The normal approximation to the posterior, with dense matrices.
    frailty = model.record_.hazards[0].frailty
    logs = np.log(model.frailties_[["lower", "upper"]]).mean(axis=1)

    def indicators(table):
        return np.column_stack([table[name] == level for name, level in logs.index]).astype(float)

    Z, prior = (
        indicators(pd.DataFrame(frailty.cells.design[:, :3], columns=COLUMNS)),
        variances[logs.index.get_level_values(0)],
    )
    covariance = np.linalg.inv(np.diag(1 / prior) + (Z.T * frailty.cell_hazard * np.exp(Z @ logs)) @ Z)
    z = indicators(new)
    spread = np.diag(z @ covariance @ z.T) + (new[COLUMNS] < 0).to_numpy() @ variances
    fitted = 1 - model.predict_survival_function(new, [3], frailty="fitted")[:, 0]
    assert_allclose(fitted, [risk(row, z[row] @ logs, spread[row]) for row in range(4)], atol=5e-4)
    assert fitted[3] == pytest.approx(marginal[3])


def test_save_and_load(study):
    X, _, model = study
    loaded, whole = reloaded(model), reloaded(model, include_data=True)
    assert_frame_equal(loaded.summary(), model.summary())
    assert_frame_equal(*(sj.predict_risk_interval(each, X[:3], 2, landmark=1) for each in (loaded, model)))
    assert_frame_equal(whole.frailties_, model.frailties_)
    assert_allclose(
        *(each.predict_survival_function(X[:3], [2], frailty="fitted") for each in (whole, model))
    )
    with pytest.raises(ValueError, match="include_data=True"):
        loaded.predict_survival_function(X[:3], [2], frailty="fitted")
    assert len(saved(model)) < len(saved(model, include_data=True))


def test_labels_that_repeat_across_hospitals_are_asked_about(study):
    X, y, model = study
    local = X.assign(ward=np.array(list("ABCD"))[X["ward"] % 4])
    with pytest.raises(sj.DataError, match=r"'ward' repeat across 'hospital'.*nested={'ward': 'hospital'}"):
        fit(local, y)
    nested = fit(local, y, nested={"ward": "hospital"})
    assert_frame_equal(nested.summary(), model.summary(), rtol=1e-6)
    assert nested.frailties_.loc["ward"].index[5] == (1, "B")
    assert_allclose(
        *(
            m.predict_survival_function(x[:9], [2], frailty="fitted")
            for m, x in ((nested, local), (model, X))
        ),
        rtol=1e-6,
    )
    with pytest.warns(sj.BoundaryWarning):
        assert (
            len(fit(local.assign(hospital=y["time"].rank().astype(int) % 2), y, nested=False).frailties_)
            == 36
        )


@pytest.mark.filterwarnings("ignore::sksurvjm.BoundaryWarning")
@pytest.mark.parametrize("seed", range(6))
def test_crossed_columns_are_not_asked_about(seed):
    assert fit(*centres(600, seed, hospitals=5, wards=2, surgeons=4 + 20 * seed)).converged_


def test_counts_repeat_subjects_and_causes_are_apart(study):
    X, y, model = study
    copies = 1 + np.arange(len(X)) % 2
    rows = np.repeat(X.index, copies)
    repeated = fit(X.loc[rows].reset_index(drop=True), y.loc[rows].reset_index(drop=True), nested=False)
    assert_frame_equal(fit(X, y, copies, weight_type="counts").summary(), repeated.summary(), rtol=1e-4)
    assert_frame_equal(fit(X, y, np.full(len(X), 7.0)).summary(), model.summary())

    causes = y.assign(event=y["event"] * (1 + (X.index % 3 == 0)))
    both, second = fit(X, causes), fit(X, causes.assign(event=causes["event"] == 2))
    assert_allclose(both.frailty_variance_[1], second.frailty_variance_, rtol=1e-6)
    assert_frame_equal(both.frailties_.loc[2], second.frailties_, rtol=1e-6)
    assert_allclose(both.predict_cumulative_incidence(X[:5], [2], frailty="fitted").sum(axis=1), 1)


def test_checks_and_comparison(study):
    X, y, model = study
    assert model.residuals(X, y).sum() == pytest.approx(0, abs=1e-4)
    assert model.test_proportional_hazards(X, y)["p"].min() > 0.01
    assert model.test_frailty().p < 1e-20
    assert fit(X, y, alpha="cv").coef_ == pytest.approx(model.coef_, abs=0.1)
    # Twelve hospitals leave ten degrees of freedom for a term that only they can show.
    row = fit(X.assign(large=X["hospital"] % 2), y).summary().loc[("hazard", "large")]
    assert (row["upper"] - row["coef"]) / row["se"] == pytest.approx(stats.t.ppf(0.975, 10))
    cohort = sj.make_cohort(
        X.join(y).reset_index(),
        id="index",
        visit_time=None,
        event_time="time",
        event="event",
        baseline=list(X),
    )
    pipeline = make_pipeline(sj.StartStopSplitter(), sj.FrailtyPHRegressor(cluster=COLUMNS))
    assert_frame_equal(pipeline.fit(*cohort)[-1].summary(), model.summary(), rtol=1e-6)
    assert sj.compare_models({"centres": pipeline}, *cohort, landmarks=[0], horizon=2, cv=2)


def test_what_cannot_be_fitted_is_refused(study, monkeypatch):
    X, y, _ = study
    for options, message in [
        ({"frailty": "gamma"}, "log-normal"),
        ({"frailty": None}, "one column"),
        ({"random": "1 + trt"}, "one column"),
        ({"cluster": ["ward", "ward"]}, "distinct columns"),
        ({"cluster": X["ward"]}, "not the labels"),
        ({"nested": {"ward": "region"}}, "columns in cluster"),
        ({"nested": {"ward": "hospital", "hospital": "ward"}}, "inside itself"),
        ({"cluster": "ward", "nested": {"ward": "hospital"}}, "needs a list"),
        ({"strata": "ward"}, "absorbs"),
        ({"sample_weight": 1 + X["trt"]}, "Sampling weights"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit(X, y, **options)
    for table, message in [
        (X.assign(surgeon=X["ward"] + 1), "same groups"),
        (X.assign(surgeon=1), "single cluster"),
    ]:
        with pytest.raises(sj.DataError, match=message):
            fit(table, y)
    monkeypatch.setattr(_cholesky, "_LARGEST_BLOCK", 50)
    with pytest.raises(sj.DataError, match="all crossed"):
        fit(*centres(3000, hospitals=20, surgeons=100))


def test_uncorrelated_coefficients():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"trt": rng.integers(2, size=1500), "centre": rng.integers(60, size=1500)})
    level, effect = rng.normal(0, [[0.6], [0.5]], (2, 60))[:, X["centre"]]
    y = pd.DataFrame({"event": True, "time": rng.exponential(np.exp(-level - (effect - 0.3) * X["trt"]))})
    options = {"cluster": "centre", "random": "1 + trt", "baseline": "exponential"}
    model, full = fit(X, y, covariance="diagonal", **options), fit(X, y, **options)
    assert model.summary().loc["frailty"].index.tolist() == ["var(Intercept)", "var(trt)"]
    assert sj.likelihood_ratio_test(model, full).df == 1
    assert_frame_equal(reloaded(model).summary(), model.summary())

    nodes, weights = np.polynomial.hermite_e.hermegauss(80)

    def log_likelihood(log_rate, coef, first, second):
        a, b = np.meshgrid(np.sqrt(first) * nodes, np.sqrt(second) * nodes)
        sums = y.groupby([X["centre"], X["trt"]])["time"].agg(["size", "sum"]).to_numpy().reshape(60, 2, 2)
        logs = log_rate + np.array([a.ravel(), (a + coef + b).ravel()])
        height = sums[..., 0] @ logs - sums[..., 1] @ np.exp(logs)
        return np.log(np.exp(height) @ np.outer(weights, weights).ravel() / (2 * np.pi)).sum()

    x = model.summary()["coef"].to_numpy()[[3, 0, 1, 2]]
    assert log_likelihood(*x) == pytest.approx(model.log_likelihood_, abs=0.01)
    assert all(
        log_likelihood(*x + step) < log_likelihood(*x) for step in 0.02 * np.vstack([np.eye(4), -np.eye(4)])
    )


def test_the_plot(study):
    from matplotlib.figure import Figure

    X, y, model = study
    display = sj.FrailtyDisplay.from_estimator(model, cluster="surgeon", ax=Figure().subplots())
    expected = model.frailties_.loc["surgeon"].sort_values("frailty")
    assert_allclose(display.points_.get_xdata(), expected["frailty"])
    assert_allclose(np.array(display.ax_.collections[0].get_segments())[..., 0], expected[["lower", "upper"]])
    assert [label.get_text() for label in display.ax_.get_yticklabels()] == list(map(str, expected.index))
    random = fit(X, y, cluster="ward", formula="x + trt", random="0 + trt")
    display = sj.FrailtyDisplay.from_estimator(random, term="trt", ax=Figure().subplots())
    assert_allclose(display.table["frailty"], np.sort(np.exp(random.frailties_["trt", "coef"])))
    with pytest.raises(ValueError, match="cluster must be"):
        sj.FrailtyDisplay.from_estimator(model, cluster="region")
