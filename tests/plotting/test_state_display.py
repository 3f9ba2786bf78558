"""The stacked states, and one patient's event history."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import sksurvjm as sj
from sksurvjm.plotting import StateDisplay
from sksurvjm.prediction import predict_states

NAMES = {"id": "id", "visit_time": "t", "event_time": "time", "event": "death", "varying": ["m"]}


@pytest.fixture(scope="module", params=["frailty", "joint"])
def fitted(request):
    subjects, visits, events = sj.datasets.make_illness_death(150, random_state=0)
    X, y = sj.make_cohort(subjects, visits, **NAMES, baseline=["x"], events=events)
    joint = sj.JointModelPredictor(["m"], baseline="weibull", random="1")
    model = (joint if request.param == "joint" else sj.FrailtyPHRegressor()).fit(X, y)
    alive = X[y["time"] > 3]
    return model, alive, alive[alive.index.isin(events.query("time < 3")["id"])][:1]


def test_the_bands_stack_the_mean_probabilities(fitted):
    model, X, ill = fitted
    display = StateDisplay.from_estimator(model, X[:20], [4, 6], landmark=3, ax=Figure().subplots())
    mean = predict_states(model, X[:20], [3, 4, 6], landmark=3).groupby("time").mean()
    assert_allclose(display.probabilities, mean)
    edges = [
        area.get_paths()[0].vertices[area.get_paths()[0].vertices[:, 0] == 6, 1].max()
        for area in display.areas_.values()
    ]
    assert_allclose(edges, np.cumsum(mean.loc[6]))
    alone = StateDisplay.from_estimator(model, ill, 6, landmark=3, ax=Figure().subplots())
    assert list(alone.areas_) == ["illness", "death"]
    with pytest.raises(ValueError, match="one landmark"):
        StateDisplay.from_estimator(model, X, 6, landmark="last_visit")


def test_a_patient_is_shown_with_their_events_and_their_survival_from_that_state(fitted):
    model, _, ill = fitted
    display = sj.PatientDisplay.from_estimator(model, ill, [4, 6], landmark=3, ax=Figure().subplots())
    assert list(display.events) == ["illness"]
    assert display.survival_ax_.get_ylabel() == "Probability of no death"
    assert_allclose(
        display.survival["estimate"], predict_states(model, ill, [3, 4, 6], landmark=3)["illness"]
    )


@pytest.mark.parametrize("level", [0.95, None])
def test_a_patient_is_shown_free_of_a_named_event(fitted, level):
    model, _, ill = fitted
    options = {"cause": "illness", "level": level, "ax": Figure().subplots()}
    display = sj.PatientDisplay.from_estimator(model, ill, [2, 4], landmark=0, **options)
    risk = sj.predict_risk_interval(model, ill, 4, landmark=0, cause="illness").iloc[0]
    assert display.survival_ax_.get_ylabel() == "Probability of no illness"
    assert_allclose(display.survival.loc[[0, 4], "estimate"], [1, 1 - risk["estimate"]])
    if level:
        assert_allclose(display.survival.loc[4, ["lower", "upper"]], 1 - risk[["upper", "lower"]], atol=1e-3)
    with pytest.raises(ValueError, match="no risk of 'illness'"):
        sj.PatientDisplay.from_estimator(model, ill, 6, landmark=3, **options)
