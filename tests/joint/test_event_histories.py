"""States and recurrences: against the likelihood's definition, reference fits, and simulation."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sksurvjm as sj
from sksurvjm import JointModelPredictor
from tests.joint.brute_force import cumulative, effects_grid, weibull

NAMES = {
    "id": "id",
    "visit_time": "t",
    "event_time": "time",
    "event": "death",
    "baseline": ["x"],
    "varying": ["m"],
}
T, Y = np.array([0.0, 1.0, 2.5, 3.0]), np.array([0.9, 0.7, 1.9, 1.6])
ILLNESS = {
    "start -> ill": (0.1, 1.2, 0.4, 0.8),
    "start -> death": (0.02, 1.5, 0, 0.5),
    "ill -> death": (0.2, 0.9, -0.3, 0.3),
}
ADMISSIONS = {"admission": (0.5, 0.9, 0.3, 0.4), "death": (0.05, 1.3, 0.4, 0.7)}
FRAILTY = {"recurrent": ["admission"], "frailty_parameters": {"variance": 0.5, "power": 0.7}}


def published(parts, **options):
    """A marker with mean 0.5 + 0.2 t and a random intercept; each part has (rate, shape, x, value)."""
    return JointModelPredictor.from_parameters(
        {part: {"x": values[2], "value(m)": values[3]} for part, values in parts.items()},
        marker_parameters={"m": {"Intercept": 0.5, "time": 0.2, "residual_sd": 0.4}},
        baseline="weibull",
        baseline_parameters={part: {"rate": values[0], "shape": values[1]} for part, values in parts.items()},
        random_effects_covariance=[[0.8]],
        random="1",
        **options,
    )


B, MASS = effects_grid([[0.8, 0], [0, 0.5]], size=121)
MEASURED = MASS * np.prod(
    [stats.norm.pdf(y, 0.5 + 0.2 * t + B[:, 0], 0.4) for t, y in zip(T, Y, strict=True)], axis=0
)


def log_hazard(values, power=0.0):
    rate, shape, x, value = values
    return lambda t: weibull(t, rate, shape) + 0.7 * x + value * (0.5 + 0.2 * t + B[:, 0]) + power * B[:, 1]


def patient(name, times, entry=None, **options):
    subjects = pd.DataFrame({"id": [1], "time": 4.0, "death": 1, "x": 0.7, "entry": entry})
    return sj.make_cohort(
        subjects,
        pd.DataFrame({"id": 1, "t": T, "m": Y}),
        **NAMES,
        entry_time=entry and "entry",
        events=pd.DataFrame({"id": 1, "time": times, "event": name}),
        **options,
    )


@pytest.mark.parametrize("entry", [None, 1.0, 2.0])
def test_illness_then_death_equals_brute_force(entry):
    falls, dies, dies_ill = map(log_hazard, ILLNESS.values())

    def history(stop):
        healthy = cumulative(falls, 0, min(stop, 1.5)) + cumulative(dies, 0, min(stop, 1.5))
        return np.exp((stop > 1.5) * falls(1.5) - healthy - cumulative(dies_ill, 1.5, stop))

    (X, y), model = patient("ill", [1.5], entry), published(ILLNESS)
    exact = np.log(MEASURED @ (history(4) * np.exp(dies_ill(4.0))) / (MASS @ history(entry) if entry else 1))
    assert model.log_likelihood(X, y).item() == pytest.approx(exact, abs=3e-5)

    posterior = MEASURED * history(3) / (MEASURED @ history(3))
    assert model.predict_random_effects(X).mean.iloc[0, 0] == pytest.approx(posterior @ B[:, 0], abs=1e-5)
    assert model.predict(X).item() == pytest.approx(
        posterior @ (dies_ill(3.0) - weibull(3.0, 0.2, 0.9)), abs=1e-5
    )
    assert np.isnan(model.predict(X, cause="ill"))


@pytest.mark.parametrize("entry", [None, 1.0])
def test_admissions_and_death_equal_brute_force(entry):
    admitted, dies = log_hazard(ADMISSIONS["admission"], 1), log_hazard(ADMISSIONS["death"], 0.7)
    (X, y), model = (
        patient("admission", [1.5, 2.0, 3.5], entry, recurrent=["admission"]),
        published(ADMISSIONS, **FRAILTY),
    )
    # Admissions before entry keep nobody out of the study.
    exposures = cumulative(admitted, entry or 0, 4), cumulative(dies, 0, 4)
    whole = MEASURED * np.exp(admitted(1.5) + admitted(2.0) + admitted(3.5) + dies(4.0) - sum(exposures))
    reached = MASS @ np.exp(-cumulative(dies, 0, entry)) if entry else 1
    assert model.log_likelihood(X, y).item() == pytest.approx(np.log(whole.sum() / reached), abs=3e-5)
    expected = whole @ exposures[0], whole @ cumulative(dies, entry or 0, 4)
    np.testing.assert_allclose(model.residuals(X, y).iloc[0], [3, 1] - expected / whole.sum(), atol=1e-4)


def reference_cohort(reference, name):
    subjects, visits, events = (reference(f"{name}_{table}") for table in ("subjects", "visits", "events"))
    return sj.make_cohort(
        subjects, visits, **NAMES, events=events, recurrent=["admission"] * (name == "recurrent")
    )


@pytest.mark.parametrize("name", ["illness", "recurrent"])
def test_a_later_event_changes_no_prediction_and_an_earlier_one_does(reference, name):
    X, y = reference_cohort(reference, name)
    model = JointModelPredictor(["m"], random="1").fit(X[:200], y[:200])
    events = reference(f"{name}_events")
    columns = {key: NAMES[key] for key in ("id", "visit_time", "baseline", "varying")}

    def known(events):
        visits = reference(f"{name}_visits").merge(reference(f"{name}_subjects")[["id", "x"]])
        X = sj.nest_visits(visits, **columns, events=events, recurrent=["admission"] * (name == "recurrent"))
        return model.predict_random_effects(sj.as_of(X, 2)).mean

    pd.testing.assert_frame_equal(known(events), known(events[events["time"] <= 2]), atol=1e-12)
    moved = (known(events) - known(events[events["time"] > 2]))["m", "Intercept"]
    had = moved.index.isin(events.loc[events["time"] <= 2, "id"])
    assert (moved[had] > 0).mean() > 0.9
    assert (moved[~had] == 0).all()
    assert 0.6 < model.score(X[200:300], y[200:300]) < 0.9


@pytest.mark.parametrize(("parts", "options"), [(ILLNESS, {}), (ADMISSIONS, FRAILTY)])
def test_a_fit_to_a_simulated_history_recovers_it(parts, options):
    rng, n = np.random.default_rng(1), 1000
    subjects = pd.DataFrame(
        {"id": range(n), "x": rng.normal(size=n), "entry": rng.uniform(0, 2, n), "time": 8, "death": 0}
    )
    X, _ = sj.make_cohort(subjects, subjects[["id"]].assign(t=2.0, m=0.0), **NAMES, entry_time="entry")
    truth = published(parts, **options)
    X, y = truth.simulate(X, 6, visit_times=np.arange(6), random_state=0)
    model = JointModelPredictor(["m"], random="1", baseline="weibull").fit(X, y)
    table = model.summary()
    assert set(table.index) == set(truth.summary().index)
    assert ((table["coef"] - truth.summary()["coef"]).abs() / table["se"]).max() < 3.2
    rebuilt = JointModelPredictor.from_parameters(
        {
            part: dict(zip(model.terms_, row, strict=True))
            for part, row in zip(model.parts_, model.coef_, strict=True)
        },
        marker_parameters=model.marker_parameters_,
        baseline="weibull",
        baseline_parameters=model.baseline_parameters_,
        random_effects_covariance=model.random_effects_covariance_,
        random="1",
        recurrent=options.get("recurrent", False),
        frailty_parameters={"variance": model.frailty_variance_, "power": model.frailty_power_}
        if options
        else None,
    )
    assert rebuilt.log_likelihood(X, y).sum() == pytest.approx(model.log_likelihood_, abs=1e-3)


def test_recurrences_alone_with_no_association_are_the_frailty_model():
    table = sj.datasets.load_cgd()
    table["m"] = np.random.default_rng(0).normal(size=len(table)) + np.sin(table["id"])
    columns = {"id": "id", "start": "tstart", "stop": "tstop", "event": "status", "baseline": ["treat"]}
    X, y = sj.from_start_stop(table, **columns, varying=["m"], recurrent=True)
    model = JointModelPredictor(["m"], random="1", association=[], baseline="weibull").fit(X, y)
    peer = sj.FrailtyPHRegressor("lognormal", formula="treat", baseline="weibull").fit(X, y)
    for row in [("hazard", model.terms_[0]), ("frailty", "variance")]:
        np.testing.assert_allclose(model.summary().loc[row][:2], peer.summary().loc[row][:2], rtol=2e-3)


def test_histories_that_cannot_be_fitted(reference):
    X, y = reference_cohort(reference, "illness")
    rare = JointModelPredictor(["m"], "x + ns(noise, 7)")
    with pytest.raises(sj.DataError, match=r"'start -> death' happened \d times, too few for its 9 terms"):
        rare.fit(X[:25].assign(noise=np.arange(25.0)), y[:25])
    with pytest.raises(sj.DataError, match="training saw"):
        published(ILLNESS).predict(X)
    with pytest.raises(ValueError, match="frailty_parameters"):
        published(ADMISSIONS, recurrent=["admission"])
    with pytest.raises(ValueError, match=r"exactly the keys \['variance', 'power'\]"):
        published(ADMISSIONS, recurrent=["admission"], frailty_parameters={"variance": 1.0})
    with pytest.raises(ValueError, match="frailty must"):
        JointModelPredictor(["m"], frailty="gamma").fit(X, y)


def test_states_recurrences_and_competing_causes_go_together():
    rng, n = np.random.default_rng(1), 700
    parts = {
        "start -> ill": (0.2, 1.0, 0.4, 0.5),
        "start -> admission": (0.4, 1.0, 0.0, 0.3),
        "start -> death": (0.05, 1.0, 0.0, 0.5),
        "ill -> admission": (0.8, 1.0, 0.2, 0.2),
        "ill -> death": (0.1, 1.0, 0.0, 0.3),
        "ill -> transplant": (0.1, 1.0, -0.4, 0.0),
    }
    frailty = {"variance": 0.4, "power": {"ill": 0.5, "death": 1.0, "transplant": 0.0}}
    truth = published(parts, recurrent=["admission"], frailty_parameters=frailty)
    table = pd.DataFrame({"id": range(n), "x": rng.normal(size=n), "t": 0.0, "m": 0.0})
    X = sj.nest_visits(table, id="id", visit_time="t", baseline=["x"], varying=["m"])
    X, y = truth.simulate(X, 4, visit_times=np.arange(4), random_state=0)
    model = JointModelPredictor(["m"], random="1", baseline="exponential").fit(X, y)
    assert set(model.parts_) == set(parts)
    assert set(model.frailty_power_.index) == set(frailty["power"])
    table = model.summary()
    assert ((table["coef"] - truth.summary()["coef"][table.index]).abs() / table["se"]).max() < 3.2
