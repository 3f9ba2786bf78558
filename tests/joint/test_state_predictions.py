"""A stated joint model's predictions of event histories, against differential equations on a dense grid."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate

import sksurvjm as sj
from tests.joint.brute_force import cumulative
from tests.joint.test_event_histories import (
    ADMISSIONS,
    FRAILTY,
    ILLNESS,
    MEASURED,
    NAMES,
    log_hazard,
    patient,
    published,
)


def average(change, mass):
    """Solve for two quantities from 3 to 7 at each point of the grid that matters, and average them."""
    kept = mass > 1e-12 * mass.max()
    start = np.repeat([1.0, 0.0], kept.sum())
    solved = integrate.solve_ivp(
        lambda t, flat: np.ravel(change(t, kept, *flat.reshape(2, -1))), (3, 7), start, rtol=1e-8, atol=1e-10
    )
    return solved.y[:, -1].reshape(2, -1) @ mass[kept] / mass[kept].sum()


def test_states_and_the_first_illness():
    falls, dies, dies_ill = hazards = list(map(log_hazard, ILLNESS.values()))
    X, model = patient("ill", [3.5])[0], published(ILLNESS)
    mass = MEASURED * np.exp(-cumulative(falls, 0, 3) - cumulative(dies, 0, 3))

    def change(t, kept, well, ill, fatal=1):
        a, b, c = (np.exp(hazard(t)[kept]) for hazard in hazards)
        return -well * (a + b), well * a - fatal * ill * c

    assert_allclose(
        sj.predict_states(model, X, [7], landmark=3).iloc[0, :2], average(change, mass), atol=2e-5
    )
    first = average(lambda *values: change(*values, fatal=0), mass)[1]
    assert_allclose(sj.predict_risk(model, X, 4, landmark=3, cause="ill"), first, atol=2e-5)

    mass = MEASURED * np.exp(falls(1.5) - sum(map(cumulative, hazards, (0, 0, 1.5), (1.5, 1.5, 3))))
    expected = mass @ np.exp(-cumulative(dies_ill, 3, 7)) / mass.sum()
    entered_ill = patient("ill", [1.5], entry=2.0)[0]
    assert_allclose(
        sj.predict_states(model, entered_ill, [7], landmark=3), [[0, expected, 1 - expected]], atol=2e-5
    )


@pytest.mark.parametrize("first", [False, True])
def test_admissions_stop_at_death(first):
    admitted, dies = log_hazard(ADMISSIONS["admission"], 1), log_hazard(ADMISSIONS["death"], 0.7)
    X, model = patient("admission", [1.5, 3.5], recurrent=["admission"])[0], published(ADMISSIONS, **FRAILTY)
    mass = MEASURED * np.exp(admitted(1.5) - cumulative(admitted, 0, 3) - cumulative(dies, 0, 3))

    def change(t, kept, alive, _):
        a, b = np.exp(admitted(t)[kept]), np.exp(dies(t)[kept])
        return -alive * (b + first * a), alive * a

    risk = sj.predict_risk(model, X, 4, landmark=3, cause="admission")
    found = risk if first else sj.predict_event_count(model, X, [7], landmark=3)
    assert_allclose(found, average(change, mass)[1], rtol=1e-4)


def test_a_plan_acts_from_its_time():
    subjects = pd.DataFrame({"id": [1], "time": 4.0, "death": 0})
    names, model = NAMES | {"baseline": [], "varying": ["m", "x"]}, published(ILLNESS)
    visits = pd.DataFrame({"id": 1, "t": [0.0], "m": 1.0, "x": 0.0})
    X = sj.make_cohort(subjects, visits, **names)[0]
    planned = sj.predict_states(model, X, [2, 5], landmark=1, path={"time": [2], "x": [1.0]})
    usual = sj.predict_states(model, X, [2, 5], landmark=1)
    assert_allclose(planned.iloc[0], usual.iloc[0], atol=1e-9)
    assert planned["ill"].iloc[1] > usual["ill"].iloc[1] + 0.05
