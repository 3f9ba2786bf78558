"""Events found at examinations, against fits to the true times of the same subjects."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer
from sksurv.tree import SurvivalTree

import sksurvjm as sj

GRID, N = [1, 2.5], 3000


def learner(name):
    if name == "xgboost":
        options = {"n_estimators": 15, "max_depth": 2, "n_jobs": 1}
        return pytest.importorskip("xgboost").XGBRegressor(objective="survival:cox", **options)
    if name == "lifelines":
        return pytest.importorskip("lifelines").CoxPHFitter()
    return {
        "classifier": LogisticRegression(solver="newton-cholesky"),
        "tree": make_pipeline(make_column_transformer((Binarizer(), ["x"])), SurvivalTree()),
        "cox": sj.FrailtyPHRegressor(),
    }[name]


def examined(scheduled, n=N):
    """Return subjects with Weibull times, who are examined about or exactly every two years."""
    rng = np.random.default_rng(0)
    x, m = rng.normal(size=(2, n))
    true = 6 * (rng.exponential(size=n) / np.exp(0.7 * x + 0.4 * m)) ** (1 / 1.3)
    visits = np.cumsum(np.full((n, 6), 2.0) if scheduled else rng.uniform(1.2, 2.8, (n, 6)), axis=1)
    last = visits[np.arange(n), rng.integers(2, 6, n)]
    found = np.minimum(np.where(visits >= true[:, None], visits, np.inf).min(axis=1), last)
    after = np.where(true <= last, np.where(visits < true[:, None], visits, 0).max(axis=1), np.nan)
    columns = {"time": found, "after": after, "event": true <= last, "true": np.minimum(true, last)}
    return pd.DataFrame({"x": x, "m": m, **columns})


def error(model, nest, table, landmark=1, **options):
    """Return how far mean risks are from those that the true times give, at worst."""
    X = nest(table, **options)[0]
    risks = [
        sj.predict_incidence(
            model.fit(*cohort), X[:600], landmark + np.array([0.6, 1.5, 2.4]), landmark=landmark
        )
        for cohort in (nest(table, **options), nest(table.assign(time=table["true"])))
    ]
    return (risks[0] - risks[1]).groupby(X["x"][:600] > 0.5).mean().abs().max(axis=None)


@pytest.mark.parametrize(
    ("name", "scheduled"),
    [
        ("classifier", False),
        ("classifier", True),
        ("tree", True),
        ("xgboost", False),
        ("lifelines", False),
        ("cox", False),
        ("cox", True),
    ],
)
def test_risks_are_those_of_the_true_times(nest, landmark, name, scheduled):
    assert error(landmark(learner(name), GRID, 2.5), nest, examined(scheduled), event_after="after") < 0.03


def test_the_end_of_the_interval_would_not_do(nest, landmark):
    assert error(landmark(learner("classifier"), GRID, 2.5), nest, examined(False)) > 0.08


@pytest.mark.parametrize(("rounding", "rounded"), [(np.ceil, None), (np.floor, "down")])
@pytest.mark.parametrize("name", ["classifier", "tree"])
def test_whole_years_are_intervals(nest, landmark, name, rounding, rounded):
    table = examined(True)
    table["time"] = np.where(table["event"], rounding(table["true"]), table["true"])
    model = landmark(learner(name), [0, 1, 2.5], 2.5)
    assert error(model, nest, table, rounded=rounded) < 0.03
    assert model.fit(*nest(table, rounded=rounded))[-1].time_resolution_ == pytest.approx(1)


def test_a_case_who_may_have_failed_is_partly_at_risk(nest):
    table = examined(False)
    rows = sj.LandmarkBuilder(GRID, 2.5).to_table(*nest(table, event_after="after"))
    share = rows.query("landmark == 2.5").groupby("id")["weight"].sum().reindex(table.index, fill_value=0)
    unsure = (table["after"] < 2.5) & (table["time"] > 2.5)
    assert_allclose(share[~unsure], table["time"][~unsure] > 2.5)
    assert share[unsure].mean() == pytest.approx((table["true"][unsure] > 2.5).mean(), abs=0.03)
    cases = rows[rows["event"]].join(table[["after", "time"]], on="id", rsuffix="_found")
    assert (cases["landmark"] + cases["time"]).between(cases["after"], cases["time_found"]).all()


def test_narrow_intervals_give_the_exact_fit_in_any_order_and_on_any_clock(nest, landmark):
    table = examined(False, 300)
    exact = table.assign(time=table["true"])
    narrow = exact.assign(after=(table["true"] - 1e-7).where(table["event"]))

    def risk(table, zero=0.0, **options):
        moved = table.assign(entry=zero, time=table["time"] + zero, after=table["after"] + zero)
        X, y = nest(moved, **options)
        fitted = landmark(learner("classifier"), np.add(GRID, zero), 2.5).fit(X, y)
        return sj.predict_risk(fitted, X, 2, landmark=zero + 1).sort_values().to_numpy()

    assert_allclose(risk(narrow, event_after="after"), risk(exact), atol=1e-4)
    assert_allclose(
        risk(table[::-1], 2005.0, event_after="after"), risk(table, event_after="after"), atol=1e-5
    )


def test_counts_are_repeated_subjects(nest, landmark):
    table, weight = examined(True, 200), np.arange(200) % 3
    X, y = nest(table, event_after="after")
    weighted = landmark(learner("classifier"), GRID).set_params(landmarkpredictor__weight_type="counts")
    weighted.fit(X, y, landmarkpredictor__sample_weight=weight)
    repeated = nest(table.loc[table.index.repeat(weight)], event_after="after")
    assert_allclose(
        weighted.predict(X), landmark(learner("classifier"), GRID).fit(*repeated).predict(X), atol=1e-5
    )
