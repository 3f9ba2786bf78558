"""Fine and Gray's model, against cmprsk 2.2, survival 3.5, and derivatives by refitting."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline

import sksurvjm as sj
from sksurvjm import FineGrayRegressor as Model
from sksurvjm.frailty.likelihood import _errors

FORMULA = "age + male + lb"


@pytest.fixture(scope="module")
def table():
    """The first visit of each patient in pbcseq, with times that the id makes distinct."""
    d = sj.datasets.load_pbc().drop_duplicates("id").set_index("id")
    time = d["futime"] + d.index / 1000
    return d.assign(
        male=1 * (d["sex"] == "m"), lb=d["log_bili"], event=d["status"], time=time, ward=d.index % 60
    )


def split(table, **outcome):
    return table[["age", "male", "lb", "hepato", "ward"]], table[["event", "time"]].assign(**outcome)


# crr(time, status, cbind(age, male, lb), failcode, cov2 = lb, tf = log)
@pytest.mark.parametrize(
    ("options", "coef", "se"),
    [
        ({"cause": 2}, [0.0528889726, 0.014657126, 0.9930032922], [0.0098636209, 0.268368002, 0.0937517191]),
        ({}, [-0.1104289666, 0.503942298, 0.325136722], [0.0202601891, 0.604663337, 0.132057006]),
        (
            {"formula": FORMULA + " + lb:log(time)"},
            [-0.1107096038, 0.503227591, 2.17582864, -0.251312444],
            [0.0203055088, 0.602607527, 2.28690565, 0.313922415],
        ),
    ],
)
def test_estimates_and_errors_equal_crrs(table, options, coef, se):
    found = Model(**{"formula": FORMULA, **options}).fit(*split(table)).summary()
    assert_allclose(found["coef"], coef, atol=1e-6)
    # crr takes the censoring curve's influence from its martingale, which differs in terms of order 1 / n.
    assert_allclose(found["se"], se, rtol=1e-4)


def test_censoring_groups_equal_crrs(table):
    # crr(time, status, cbind(age, male, lb), cengroup = hepato)
    model = Model(FORMULA, censoring_by="hepato").fit(*split(table))
    assert_allclose(model.coef_, [-0.1104622193, 0.503956324, 0.323048153], atol=1e-6)


def test_risks_equal_crrs(table):
    X, y = split(table)
    curves = Model(FORMULA).fit(X, y).predict_cumulative_incidence(X[1:2], [1000, 3000])
    assert_allclose(curves[0, 1], [0.00406772591, 0.02270529082], rtol=1e-5)
    assert_allclose(curves.sum(axis=1), 1)


def test_ties_strata_and_entry_equal_finegray_and_coxph(table):
    # coxph(Surv(fgstart, fgstop, fgstatus) ~ age + male + lb, finegray(Surv(...) ~ ., d), weights = fgwt)
    X, years = split(table, time=np.ceil(table["futime"] / 365.25))
    model = Model(FORMULA).fit(X, years)
    assert_allclose(model.coef_, [-0.1104852931, 0.531994639, 0.325734520], atol=1e-6)
    assert_allclose(
        model.predict_cumulative_incidence(X[1:2], [3, 8])[0, 1], [0.005418567, 0.020854826], rtol=1e-5
    )
    assert_allclose(
        Model(FORMULA, strata="hepato").fit(X, years).coef_,
        [-0.112951005, 0.654812451, 0.204084646],
        atol=1e-6,
    )
    late = split(table, entry=table.index % 4 * table["time"] / 5)
    assert_allclose(Model(FORMULA).fit(*late).coef_, [-0.1244111778, 0.660655131, 0.130699280], atol=1e-6)


@pytest.fixture(scope="module")
def small():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=180), "g": np.arange(180) % 2, "ward": np.arange(180) // 3})
    first, second, lost = rng.exponential([2, 2, 3], (180, 3)).T
    first, entry = first * np.exp(-0.6 * X["x"]), rng.uniform(0, 1, 180) * (np.arange(180) % 3 == 0)
    time = np.minimum(np.minimum(first, second), lost)
    event = np.select([time == first, time == second], [1, 2])
    return X, pd.DataFrame({"event": event, "entry": entry, "time": entry + time}), rng.uniform(0.5, 2, 180)


@pytest.mark.parametrize(
    "options", [{"strata": "g"}, {"censoring_by": "g", "formula": "x + x:time"}], ids=str
)
def test_errors_are_those_of_reweighting_each_cluster(small, options, monkeypatch):
    # With a block for every jump of the baseline, the errors of predictions involve no approximation.
    monkeypatch.setattr(_errors, "_blocks", lambda deaths, jump: np.arange(len(jump) + 1))
    (X, y, weight), model = small, Model(**{"formula": "x", "cluster": "ward", **options})
    times, patient, area = [0.8, 1.5, 2.5], X[:1], np.array([0.2, 0.5, 0.3])

    def answers(weight):
        curves = model.fit(X, y, weight).predict_cumulative_incidence(patient, times, landmark=0.4)[0]
        return np.concatenate([model.coef_, curves.ravel(), curves @ area])

    centre = answers(weight)
    errors = [
        model.summary()["se"],
        *(
            model.predict_cumulative_incidence_se(patient, times, landmark=0.4, weights=w)[1].ravel()
            for w in (None, area)
        ),
    ]
    slopes = [(answers(weight * (1 + 1e-4 * (X["ward"] == k))) - centre) / 1e-4 for k in range(60)]
    assert_allclose(np.concatenate(errors), np.linalg.norm(slopes, axis=0), rtol=3e-4)


def test_counts_repeat_subjects(small):
    (X, y, _), counts = small, np.arange(180) % 3
    rows = np.repeat(np.arange(180), counts)
    weighted, repeated = (
        Model("x", weight_type="counts").fit(X, y, counts),
        Model("x").fit(X.iloc[rows], y.iloc[rows]),
    )
    assert_allclose(weighted.summary(), repeated.summary(), rtol=1e-6)


def test_with_one_cause_it_is_cox_with_a_sandwich(small):
    X, y = small[0], small[1].assign(event=small[1]["event"] == 1)
    models = Model("x", cluster="ward").fit(X, y), sj.FrailtyPHRegressor(None, "ward", formula="x").fit(X, y)
    assert_allclose(*(sj.predict_risk_interval(model, X[:4], 1, landmark=0.5) for model in models), rtol=1e-3)


def test_each_landmark_has_its_own_censoring(pbc_competing):
    X, y = pbc_competing
    stacked = make_pipeline(sj.LandmarkBuilder([2], 6), Model("age + log_bili", cause=2)).fit(X, y)
    rows = stacked[0].transform_own(sj.as_of(X, 2))[followed := (y["time"] > 2).to_numpy()]
    ahead = y.assign(event=y["event"] * (y["time"] <= 8), time=np.minimum(y["time"] - 2, 6))[followed]
    alone = Model("age + log_bili", cause=2).fit(rows.set_axis(ahead.index), ahead)
    assert_allclose(stacked[-1].summary(), alone.summary(), rtol=1e-6)

    several = make_pipeline(sj.LandmarkBuilder([0, 3, 6], 6), Model("1", strata="landmark", cause=2)).fit(
        X, y
    )
    for landmark in (0, 3):
        observed = sj.observed_curves(X, y, landmark=landmark, cause=2).at([landmark + 5])["risk"]
        assert_allclose(sj.predict_risk(several, X[1:2], 5, landmark=landmark, cause=2), observed, atol=1e-3)
    with pytest.warns(sj.UndefinedWarning, match="outside its grid"):
        assert sj.predict_risk(several, X[1:2], 5, landmark=1, cause=2).isna().all()


def test_an_earlier_event_competes_with_the_final_one():
    colon = sj.datasets.load_colon().query("recurrence == 0 or recurrence_time < time")
    names = {"id": "id", "baseline": ["rx", "node4"]}
    X, y = sj.make_cohort(
        colon,
        event_time="time",
        event="death",
        events={"relapse": ("recurrence_time", "recurrence")},
        **names,
    )
    first = np.where(colon["recurrence"], 1, 2 * colon["death"])
    by_hand = colon.assign(first=first, at=np.where(first == 1, colon["recurrence_time"], colon["time"]))
    plain = sj.make_cohort(by_hand, event_time="at", event="first", event_codes={0: 0, 1: 1, 2: 2}, **names)
    model, expected = Model(cause="relapse").fit(X, y), Model().fit(*plain)
    assert_allclose(model.summary(), expected.summary())
    risk = sj.predict_risk(model, X, 500, landmark=400, cause="relapse")
    had = ((first == 1) & (by_hand["at"] <= 400)).to_numpy()
    assert risk[had].isna().all()
    assert_allclose(risk[~had], sj.predict_risk(expected, plain[0], 500, landmark=400)[~had])


def test_it_is_saved_compared_and_checked_like_the_others(table):
    X, y = split(table)
    model = Model(FORMULA, 2).fit(X, y)
    sj.save(model, file := io.BytesIO())
    loaded = sj.load(io.BytesIO(file.getvalue()))
    assert_allclose(
        *(sj.predict_risk_interval(m, X[:5], 900, landmark=300, cause=2) for m in (model, loaded))
    )
    with pytest.raises(ValueError, match="is of cause 2"):
        sj.predict_risk(loaded, X, 900, landmark=0)
    models = {"fine_gray": model, "cox": sj.FrailtyPHRegressor(formula=FORMULA)}
    scores = sj.compare_models(models, X, y, landmarks=[0, 700], horizon=1500, cause=2, cv=2, verbose=False)
    assert_allclose(*scores.mean_scores["brier"], atol=0.005)
    assert 0.75 < model.score(X, y) < 0.9
    assert_allclose(model.residuals(X, y, kind="schoenfeld").sum(), 0, atol=1e-4)
    assert_allclose(
        np.linalg.norm(model.residuals(X, y, kind="dfbeta"), axis=0), model.summary()["se"], rtol=1e-5
    )
    assert model.test_proportional_hazards(X, y).index.tolist() == ["age", "male", "lb", "GLOBAL"]
    assert sj.adjusted_curves(model, X, "male", cause=2).at([2000])["se"].between(0.01, 0.1).all()


def test_covariates_that_change_are_refused_with_the_reason(pbc_competing):
    with pytest.raises(sj.DataError, match=r"'log_bili' changes during.*no later values.*LandmarkBuilder"):
        Model("age + log_bili").fit(*pbc_competing)
    X, y = pbc_competing
    assert_allclose(Model("age").fit(X, y).summary(), Model().fit(X[["age"]], y).summary())
