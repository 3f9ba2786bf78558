"""An illness that is found at examinations, in the joint model, against integrals that are written out."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm
from scipy.stats import norm

import sksurvjm as sj
from sksurvjm.joint.likelihood._log_likelihood import JointLikelihood

NAMES = {"id": "id", "visit_time": "t", "varying": ["m"], "events": {"ill": ("time", "found", "after")}}
PARTS = ["start -> ill", "start -> death", "ill -> death"]
RATE, EFFECT, NOISE = np.array([0.15, 0.04, 0.25]), np.array([0.6, 0.0, 0.4]), 0.5


def study(n):
    """The marker has a level of its own for each subject, on which the three hazards depend."""
    rng = np.random.default_rng(0)
    level = rng.normal(size=n)
    onset, dies, stay = (rng.exponential(size=(n, 3)) / (RATE * np.exp(level[:, None] * EFFECT))).T
    death, onset = np.where(onset < dies, onset + stay, dies), np.where(onset < dies, onset, np.inf)
    exams, exit = np.cumsum(rng.uniform(1.5, 2.5, (n, 6)) * (np.arange(6) > 0), axis=1), np.minimum(death, 9)
    held = exams < exit[:, None]
    clear = np.where(held & (exams < onset[:, None]), exams, 0).max(axis=1)
    time = np.where(held & (exams > onset[:, None]), exams, np.inf).min(axis=1)
    table = pd.DataFrame({"id": np.arange(n), "exit": exit, "death": death < 9, "found": time < np.inf})
    table = table.assign(
        time=np.where(time < np.inf, time, clear), after=np.where(time < np.inf, clear, np.nan)
    )
    id = np.nonzero(held)[0]
    visits = pd.DataFrame({"id": id, "t": exams[held], "m": rng.normal(level[id], NOISE)})
    return table, visits, *sj.make_cohort(table, visits, **NAMES, event_time="exit", event="death")


@pytest.fixture(scope="module")
def known():
    return sj.JointModelPredictor.from_parameters(
        {part: {"value(m)": effect} for part, effect in zip(PARTS, EFFECT, strict=True)},
        marker_parameters={"m": {"Intercept": 0.0, "residual_sd": NOISE}},
        baseline="exponential",
        baseline_parameters={part: {"rate": rate} for part, rate in zip(PARTS, RATE, strict=True)},
        random_effects_covariance=[[1.0]],
        trajectory="1",
        random="1",
    )


def levels(values):
    """Yield the levels on a grid, with their density together with the measurements, and their rates."""
    for level in np.arange(-6, 6, 0.1):
        ill, dies, dies_ill = RATE * np.exp(level * EFFECT)
        Q = np.array([[-ill - dies, ill, dies], [0, -dies_ill, dies_ill], [0, 0, 0]])
        yield level, 0.1 * norm.pdf(level) * norm.pdf(values, level, NOISE).prod(), Q


def test_the_likelihood_sums_over_the_times_of_onset(known):
    table, visits, X, y = study(12)
    expected = np.zeros(len(table))
    for row in table.itertuples():
        clear = row.after if row.found else row.time
        for _, density, Q in levels(visits["m"][visits["id"] == row.id].to_numpy()):
            held = np.exp(Q[0, 0] * clear) * expm(Q * (row.time - clear))[0] * [not row.found, 1, 0]
            expected[row.id] += (
                density * held @ expm(Q * (row.exit - row.time)) @ (Q[:, 2] if row.death else [1, 1, 0])
            )
    assert_allclose(known.log_likelihood(X, y), np.log(expected), atol=1e-4)


def test_predictions_average_over_an_onset_since_the_last_examination(known):
    new = pd.DataFrame({"id": 1, "t": [0, 1], "m": [0.8, 1.3], "time": 1, "found": 0, "after": None})
    X = sj.nest_visits(new, **NAMES)
    level, density, Q = map(np.array, zip(*levels(new["m"].to_numpy()), strict=True))
    held = (density * np.exp(Q[:, 0, 0]))[:, None] * expm(3 * Q)[:, 0] * [1, 1, 0]
    expected = np.einsum("ns,nst->t", held, expm(2 * Q)) / held.sum()
    assert_allclose(sj.predict_states(known, X, [6], landmark=4), [expected], atol=2e-4)
    mean = level @ held.sum(axis=1) / held.sum()
    assert_allclose(known.predict_markers(sj.as_of(X, 4), [5])["mean"], mean, atol=1e-4)
    onset = held[:, 0] @ (Q[:, 0, 1] / Q[:, 0, 0] * np.expm1(2 * Q[:, 0, 0])) / held[:, 0].sum()
    assert_allclose(sj.predict_risk(known, X, 2, landmark=4, cause="ill"), onset, atol=2e-4)


def test_a_fit_has_the_derivatives_of_its_likelihood_and_finds_the_truth(tmp_path):
    *_, X, y = study(500)
    model = sj.JointModelPredictor(["m"], trajectory="1", random="1", baseline="exponential").fit(X, y)
    found = model.summary().loc[[(part, "value(m)") for part in PARTS]]
    assert (np.abs(found["coef"] - EFFECT) < 3 * found["se"]).all()
    assert_allclose(model.log_likelihood(X, y).sum(), model.log_likelihood_, atol=0.01)
    fit = model._model
    likelihood = JointLikelihood(
        fit.structure, fit.observed(X[:60], y[:60]), np.ones(60), fit.record.integration, 1
    )
    x, step = fit.parameters, 1e-4 * np.random.default_rng(1).normal(size=len(fit.parameters))
    up, down, (_, gradient, information) = map(likelihood, (x + step, x - step, x))
    assert_allclose((up[0] - down[0]) / 2, gradient @ step, rtol=1e-3)
    assert_allclose((down[1] - up[1]) / 2, information @ step, rtol=1e-2, atol=1e-6)
    assert_allclose(likelihood.scores(x).sum(axis=0), gradient, atol=1e-8)
    sj.save(model, tmp_path / "model.sksj")
    risks = sj.predict_risk_interval(sj.load(tmp_path / "model.sksj"), X[:3], 2, landmark=3)
    assert_allclose(risks.iloc[:, 0], sj.predict_risk(model, X[:3], 2, landmark=3))
    assert (risks["se"] > 0).all()


def test_a_model_that_cannot_sum_over_onsets_refuses_them():
    *_, X, y = study(100)
    with pytest.raises(sj.DataError, match="seen only at examinations"):
        sj.JointModelPredictor([sj.Marker("m", process="brownian")]).fit(X, y)
