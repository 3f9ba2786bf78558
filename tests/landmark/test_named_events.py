"""Landmark models of illness and death with constant hazards, whose risks have closed forms."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sksurv.tree import SurvivalTree

import sksurvjm as sj

LEARNERS = [LogisticRegression(solver="newton-cholesky"), SurvivalTree(max_depth=1), sj.FrailtyPHRegressor()]


@pytest.fixture(scope="module")
def table():
    """Relapse has the hazard 0.15 or 0.3, and death 0.08 before it and 0.4 after."""
    rng = np.random.default_rng(0)
    x = np.arange(2000) % 2
    relapse, death, after, censored = rng.exponential(size=(4, 2000)) / np.array(
        [0.15 + 0.15 * x, *np.full((3, 2000), [[0.08], [0.4], [0.1]])]
    )
    death = np.where(relapse < death, relapse + after, death)
    time = np.minimum(death, censored)
    columns = {
        "time": time,
        "event": death < censored,
        "when": np.minimum(relapse, time),
        "ill": relapse < time,
    }
    return pd.DataFrame({"x": x, "m": rng.normal(size=2000), **columns})


@pytest.fixture(scope="module")
def cohort(table, nest):
    return nest(table, events={"relapse": ("when", "ill")})


@pytest.mark.parametrize("learner", LEARNERS, ids=type)
def test_the_risk_of_relapse_has_death_competing(table, cohort, landmark, learner):
    X, y = cohort
    fitted = landmark(learner, [0, 2], outcome="relapse").fit(X, y)
    risk, had = (
        sj.predict_risk(fitted, X, 3, landmark=1, cause="relapse"),
        table["ill"] & (table["when"] <= 1),
    )
    assert list(risk.isna()) == list(had)
    total = np.array([0.23, 0.38])
    failed = -np.expm1(-3 * total)
    assert_allclose(risk.groupby(X["x"]).mean(), failed * (total - 0.08) / total, atol=0.03)
    rows = fitted[0].transform(sj.as_of(X[~had.to_numpy()], 1))
    curves = fitted[-1].predict_cumulative_incidence(rows, [4], event="relapse")[..., 0]
    assert_allclose(curves.sum(axis=1), 1)
    assert curves[:, 2].mean() == pytest.approx(np.mean(failed * 0.08 / total), abs=0.025)
    assert fitted.score(X, y) > 0.55
    for cause in (1, "event"):
        with pytest.raises(ValueError, match=r"learned 'relapse'.*cause='relapse'"):
            sj.predict_risk(fitted, X, 3, landmark=1, cause=cause)
    with pytest.raises(ValueError, match="outcome='stroke'"):
        sj.predict_risk(fitted, X, 3, landmark=1, cause="stroke")


@pytest.mark.parametrize("learner", LEARNERS, ids=type)
def test_the_risk_of_death_follows_the_state_and_no_later_event(table, cohort, nest, landmark, learner):
    X, y = cohort
    fitted = landmark(learner, [1, 2], 1).fit(X, y)
    risk, had = sj.predict_risk(fitted, X, 1, landmark=1.5), table["ill"] & (table["when"] <= 1.5)
    assert risk[had].mean() == pytest.approx(-np.expm1(-0.4), abs=0.04)
    assert risk[~had].mean() < 0.13
    sooner = nest(table.assign(ill=had), events={"relapse": ("when", "ill")})[0]
    assert_allclose(sj.predict_risk(fitted, sooner, 1, landmark=1.5), risk)
    well = nest(table[~had][:3].assign(ill=False), events={"relapse": ("when", "ill")})[0]
    assert_allclose(sj.predict_risk(fitted, well, 1, landmark=1.5), risk[~had][:3])
    with pytest.raises(sj.DataError, match="does not record 'relapse'"):
        sj.predict_risk(fitted, nest(table[:3])[0], 1, landmark=1.5)
    with pytest.raises(ValueError, match="learned the final event, not 'relapse'"):
        sj.predict_risk(fitted, X, 1, landmark=1, cause="relapse")


def test_a_state_that_training_never_saw_has_no_risk(table, nest, landmark):
    events = {"relapse": ("when", "ill")}
    fitted = landmark(LEARNERS[0], [0, 1]).fit(
        *nest(table.assign(ill=table["ill"] & (table["when"] > 1)), events=events)
    )
    with pytest.warns(sj.UndefinedWarning, match="in the states seen"):
        risk = sj.predict_risk(fitted, nest(table, events=events)[0], 1, landmark=1)
    assert list(risk.isna()) == list(table["ill"] & (table["when"] <= 1))


def test_models_of_a_named_event_can_be_compared(cohort, landmark):
    X, y = (part[:400] for part in cohort)
    models = {str(k): landmark(learner, outcome="relapse") for k, learner in enumerate(LEARNERS[::2])}
    result = sj.compare_models(models, X, y, landmarks=[1], horizon=3, cause="relapse", cv=2, verbose=False)
    assert np.ptp(result.mean_scores["brier"]) < 0.005
