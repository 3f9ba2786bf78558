"""The defaults, on data as registries and hospitals keep them. Figures from R are of survival 3.5-3."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import logsumexp
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline

import sksurvjm as sj
from sksurvjm import FrailtyPHRegressor as Model
from sksurvjm.base import copy_averaging

WEIGHT = 0.5 + np.arange(1, 301) % 7 / 4


def test_a_frailty_comes_only_with_clusters_or_recurrences(kidney, cgd):
    X, y = kidney
    assert Model().fit(X, y).frailty_variance_ == 0 and "frailty" not in Model().fit(X, y).summary().index
    assert (
        Model(cluster="id").fit(X, y).frailty_variance_
        == Model("gamma", "id", ties="efron").fit(X, y).frailty_variance_
    )
    assert Model().fit(*cgd).frailty_variance_ == Model("gamma").fit(*cgd).frailty_variance_ > 0


def test_only_a_cluster_puts_ids_in_the_model(cgd):
    X, y = (part.set_axis(part.index.map("patient {:03d}".format)) for part in cgd)
    anonymous, named = (
        Model().fit(X, y),
        make_pipeline(sj.StartStopSplitter(), Model(cluster="id")).fit(X, y)[-1],
    )
    assert b"patient 017" not in pickle.dumps(anonymous) and not hasattr(anonymous, "frailties_")
    assert anonymous.record_.frailties[0].cells is None
    assert list(named.frailties_.index) == list(X.index)
    assert_allclose(named.summary(), anonymous.summary())
    copy = Model.from_record(pickle.loads(pickle.dumps(anonymous.record_)))
    assert_allclose(sj.predict_risk(copy, X, 99, landmark=50), sj.predict_risk(anonymous, X, 99, landmark=50))


def test_sampling_weights_match_r(rats):
    X, y = rats
    table = Model(formula="rx + male").fit(X, y, WEIGHT).summary()
    assert_allclose(
        table[["coef", "se"]].T, [[0.7193738104, -2.8967256350], [0.3273821048, 0.7711582553]], rtol=1e-6
    )
    assert_allclose(
        Model(None, "litter").fit(X, y, WEIGHT).summary()["se"], [0.3027407022, 0.7601274745], rtol=1e-6
    )


@pytest.mark.parametrize("baseline", ["breslow", "weibull"])
def test_the_sandwich_of_a_frailty_fit_is_its_jackknife(baseline, simulate):
    X, y = simulate(52, 4, variance=1.0, max_entry=1, random_state=0)
    weight = np.random.default_rng(0).uniform(0.3, 3, 52)[X["cluster"]]
    model = Model(cluster="cluster", baseline=baseline, time_resolution=None).fit(X, y, weight)
    rescaled = clone(model).fit(X, y, 40.5 * weight)
    assert_allclose(rescaled.summary(), model.summary(), rtol=1e-6)
    assert_allclose(
        *(fit.predict_cumulative_incidence_se(X[:2], [3]) for fit in (rescaled, model)), rtol=1e-5
    )
    nudged = (clone(model).fit(X, y, weight * (1 + 0.01 * (X["cluster"] == c))) for c in range(52))
    influence = (
        np.array([[*fit.coef_, fit.frailty_variance_] for fit in nudged])
        - [*model.coef_, model.frailty_variance_]
    ) / 0.01
    assert_allclose(model.summary()["se"][:3], np.linalg.norm(influence, axis=0), rtol=5e-3)
    with pytest.raises(ValueError, match="sampling weights"):
        model.test_frailty()


def test_few_clusters_get_bell_and_mccaffreys_variance():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"centre": np.repeat(range(6), [10, 20, 30, 40, 50, 150])})
    y = pd.DataFrame({"event": True, "time": rng.exponential(size=300)})
    row = Model(None, "centre", "exponential").fit(X, y).summary().iloc[0]
    events, expected = X.groupby("centre").size(), y["time"].groupby(X["centre"]).sum() / y["time"].mean()
    assert row["se"] == pytest.approx(np.sqrt(np.sum((events - expected) ** 2 / (1 - expected / 300))) / 300)
    assert 2.57 < (row["upper"] - row["coef"]) / row["se"] < 4.3


def test_a_term_that_fits_each_cluster_keeps_the_models_variance():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"centre": np.arange(300) % 3, "x": rng.normal(size=300)})
    y = pd.DataFrame({"event": rng.uniform(size=300) < 0.7, "time": rng.exponential(size=300)})
    robust, plain = (
        Model(None, cluster, formula="C(centre) + x").fit(X, y).summary() for cluster in ("centre", None)
    )
    assert_allclose(robust["se"][:2], plain["se"][:2], rtol=0.05)


def test_a_treatment_given_by_cluster_has_the_degrees_of_freedom_between_clusters(simulate):
    X, y = simulate(6, 40, variance=1.0, random_state=0)
    table = Model(cluster="cluster", formula="x2 + I(cluster % 2)").fit(X, y).summary().loc["hazard"]
    assert_allclose(
        (table["upper"] - table["coef"]) / table["se"], [stats.norm.ppf(0.975), stats.t.ppf(0.975, 4)]
    )


def test_a_covariate_that_only_time_changes_is_refused(pbc):
    rows = sj.StartStopSplitter(cuts=[2, 4]).fit_transform(*pbc)
    period = np.searchsorted([2, 4], rows.index.get_level_values("start"), "right")
    rows = rows.assign(period=period, age_now=rows["age"] + period)
    with pytest.raises(sj.DataError, match="'period' is the same for everyone at risk"):
        Model(formula="age + period").fit(rows, pbc[1])
    with pytest.raises(sj.DataError, match="combination of 'age', 'age_now'"):
        Model(formula="age + trt + age_now").fit(rows, pbc[1])
    assert Model(formula="age + age:period").fit(rows, pbc[1]).converged_


def test_an_interaction_with_strata_matches_r(kidney):
    model = Model(formula="age * female", strata="female").fit(*kidney)
    assert_allclose(model.coef_, [-0.01338654831, 0.02892779385], rtol=1e-6)


@pytest.mark.parametrize("baseline", ["breslow", "piecewise", "spline"])
def test_the_origin_changes_no_prediction(baseline, simulate):
    X, y = simulate(60, 4, variance=1.0, max_entry=2, random_state=0)
    y = y.assign(entry=y["entry"] - y["entry"].min())
    model, curves = (
        Model(cluster="cluster", baseline=baseline, knots=None if baseline == "breslow" else 2),
        [],
    )
    for zero in (0, 2005):
        model.fit(X, y.assign(time=y["time"] + zero, entry=y["entry"] + zero))
        curves.append(model.predict_cumulative_incidence_se(X[:3], [zero + 5], landmark=zero + 1))
    assert_allclose(*curves, rtol=1e-5)


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_tied_causes_without_covariates_give_aalen_johansen(ties):
    time, cause = (
        np.repeat([1, 1, 1, 2, 2, 3, 3], [30, 20, 10, 5, 15, 12, 8]),
        np.repeat([1, 2, 0, 1, 2, 1, 2], [30, 20, 10, 5, 15, 12, 8]),
    )
    X = pd.DataFrame(index=range(100))
    found = (
        Model(ties=ties)
        .fit(X, pd.DataFrame({"event": cause, "time": time}))
        .predict_cumulative_incidence(X[:1], [1, 2, 3])
    )
    first, second = np.cumsum([[0.3, 0.5 * 5 / 40, 0.25 * 0.6], [0.2, 0.5 * 15 / 40, 0.25 * 0.4]], axis=1)
    assert_allclose(found[0], [1 - first - second, first, second], atol=1e-10)


def test_tied_causes_with_frailty_give_the_plain_share(simulate):
    X, y = simulate(300, 4, variance=1.0, random_state=0)
    y = y.assign(time=np.ceil(y["time"] / 5), event=y["event"] * (1 + X["cluster"] % 2 * (X.index % 4 > 0)))
    y = y[y["event"].gt(0) | y["time"].gt(1)]
    risk = Model(cluster="cluster").fit(X.loc[y.index], y).predict_cumulative_incidence(X.loc[y.index], [1])
    assert_allclose(
        risk.mean(axis=0)[1:, 0], [np.mean((y["event"] == k) & (y["time"] == 1)) for k in (1, 2)], atol=0.02
    )


@pytest.mark.parametrize("value", [60, -999, 99999])
def test_one_extreme_value_leaves_the_partial_likelihood_exact(value):
    rng = np.random.default_rng(0)
    x, entry = rng.normal(size=150), rng.uniform(0, 1, 150)
    time = np.round(entry + 0.02 + rng.exponential(np.exp(-x)), 2)
    # The subject fails alone, as the value predicts, or outlives everyone.
    x[0], entry[0], time[0] = value, 1.003, 1.004 if value > 0 else 99
    X, y = pd.DataFrame({"x": x}), pd.DataFrame({"event": time < 99, "time": time, "entry": entry})
    at_risk = ((entry < time[:, None]) & (time[:, None] <= time))[y["event"]]

    def likelihood(coef):
        return np.sum(coef * x[y["event"]] - logsumexp(np.where(at_risk, coef * x, -np.inf), axis=1))

    model = Model(ties="breslow").fit(X, y)
    best = optimize.minimize_scalar(lambda coef: -likelihood(coef), (0.5, 1))
    assert model.converged_ and model.coef_[0] == pytest.approx(best.x, abs=1e-5)
    assert model.log_likelihood_ == pytest.approx(-best.fun, abs=1e-7)
    # Under Efron's rule too, such a subject tells nothing.
    assert Model().fit(X, y).coef_ == pytest.approx(Model().fit(X[1:], y[1:]).coef_, abs=1e-6)
    assert_allclose(
        model.predict_survival_function(X[1:3], [2], landmark=1.1),
        clone(model).fit(X[1:], y[1:]).predict_survival_function(X[1:3], [2], landmark=1.1),
        rtol=1e-5,
    )


def test_a_stratum_without_events_has_an_interval(rats):
    X, y = rats[0], rats[1].assign(event=rats[1]["event"] * (rats[0]["male"] == 0))
    model, male = Model(formula="1", strata="male").fit(X, y), X[X["male"] == 1][:1]
    row = sj.predict_survival_interval(model, male, [50], landmark=0).iloc[0]
    at_risk = np.sum((X["male"] == 1) & (y["time"] >= 50))
    assert row["estimate"] == row["upper"] == 1 and row["lower"] == pytest.approx(
        0.025 ** (1 / at_risk), abs=2e-3
    )


def test_a_stratum_that_a_fold_lacks_gets_the_average(kidney):
    X, y = kidney
    model, new = (
        Model(formula="age", strata="female").fit(X, y),
        X[:1].iloc[[0, 0, 0]].assign(female=[0, 1, 2]),
    )
    curves = copy_averaging(model)[0].predict_survival_function(new, [100])[:, 0]
    assert curves[2] == pytest.approx(np.average(curves[:2], weights=np.bincount(X["female"])))


def test_a_fold_leaves_out_a_stratum_that_has_no_events_for_its_smooth_baseline(kidney):
    X, y = kidney
    rare = X.index == y.index[y["event"] == 0][0]
    X, model = (
        X.assign(female=np.where(rare, 2, X["female"])),
        Model(formula="age", strata="female", baseline="weibull", unseen_levels="average"),
    )
    averaging, seen = copy_averaging(model.fit(X, y))
    found = averaging.predict_survival_function(X, [100])
    assert_allclose(found, clone(model).fit(X[~rare], y[~rare]).predict_survival_function(X, [100]))
    assert seen["female"] == [2] and np.isfinite(found).all()


def test_a_boundary_with_a_handful_of_events_is_not_called_valid():
    X = pd.DataFrame({"x": np.arange(24) % 5, "centre": np.arange(24) % 6})
    y = pd.DataFrame({"event": np.arange(24) < 6, "time": 1.0 + np.arange(24)})
    with pytest.warns(sj.BoundaryWarning, match="With 6 events") as caught:
        Model(cluster="centre").fit(X, y)
    assert "valid" not in str(caught[0].message)


@pytest.mark.parametrize("options", [{}, {"random": "1 + age"}, {"baseline": "weibull"}], ids=str)
@pytest.mark.filterwarnings("ignore::sksurvjm.BoundaryWarning")
def test_a_fit_with_no_maximum_stops_early(options, kidney):
    X, y = kidney
    with pytest.warns(ConvergenceWarning, match="'spared'"):
        model = Model(cluster="id", **options).fit(X.assign(spared=y["event"] == 0), y)
    assert not model.converged_ and model.n_iter_ < 40
