"""The simulated histories agree with their truth, by counts and by equations solved another way."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate

import sksurvjm as sj
from sksurvjm import datasets


def assert_mean(observed, expected):
    """The mean difference is within four of its standard errors, overall and where the truth is high."""
    for chosen in (expected >= 0, expected >= np.median(expected)):
        difference = (observed - expected)[chosen]
        assert abs(difference.mean()) < 4 * difference.std() / np.sqrt(len(difference))


def hazard(truth, i, part, t):
    rate, shape = truth.rate.iloc[part], truth.shape.iloc[part]
    return rate * shape * t ** (shape - 1) * np.exp(truth.level[i, part] + truth.trend[i, part] * t)


@pytest.mark.parametrize("max_entry", [0, 3])
def test_each_transition_happens_as_often_as_its_hazard_says(max_entry):
    subjects, _, events, truth = datasets.make_illness_death(
        4000, association=0, max_entry=max_entry, random_state=0, return_truth=True
    )
    entry, exit = subjects.get("entry", 0 * subjects["time"]), subjects["time"]
    illness = events.set_index("id")["time"].reindex(subjects["id"], fill_value=np.inf).to_numpy()
    assert (illness < entry).any() == bool(max_entry)
    middle, ill = np.clip(illness, entry, exit), np.isfinite(illness)
    spells = {
        "start -> illness": (entry, middle, ill & (illness > entry)),
        "start -> death": (entry, middle, subjects["death"] * ~ill),
        "illness -> death": (middle, exit, subjects["death"] * ill),
    }
    for part, (start, stop, happened) in spells.items():
        ratio = np.exp(subjects[["x", "age"]] @ truth.coef[part][["x", "age"]])
        expected = ratio * truth.rate[part] * (stop ** truth.shape[part] - start ** truth.shape[part])
        assert abs(happened.sum() - expected.sum()) < 4 * np.sqrt(expected.sum())


def test_the_true_states_equal_nested_integrals_and_predict_the_deaths():
    *_, events, truth = datasets.make_illness_death(4000, random_state=1, return_truth=True)

    def stays(parts, start, stop):
        return np.exp(
            -sum(integrate.quad(lambda t, k=k: hazard(truth, 0, k, t), start, stop)[0] for k in parts)
        )

    ill = integrate.quad(lambda t: stays([0, 1], 2, t) * hazard(truth, 0, 0, t) * stays([2], t, 5), 2, 5)[0]
    assert_allclose(truth.states(2, 3)[0, :2], [stays([0, 1], 2, 5), ill], rtol=1e-6)
    assert_allclose(truth.states(2, 3, ill=True)[0, :2], [0, stays([2], 2, 5)], rtol=1e-6)
    assert_mean(truth.times <= 6, truth.risk(0, 6))
    assert events["id"].is_unique


@pytest.mark.parametrize("frailty", ["gamma", "lognormal"])
def test_admissions_and_deaths_follow_the_frailty(frailty):
    subjects, visits, events, truth = datasets.make_admissions(
        4000, frailty=frailty, random_state=0, return_truth=True
    )
    assert (truth.frailties if frailty == "gamma" else np.log(truth.frailties)).var() == pytest.approx(
        0.5, 0.15
    )
    assert_mean(truth.times <= 6, truth.risk(0, 6))
    # Each admission is weighted by the inverse of the chance, exp(-0.07 t), of not having been censored.
    early = events[events["time"] <= 4]
    assert_mean(np.bincount(early["id"], np.exp(0.07 * early["time"]), 4000), truth.event_count(0, 4))
    names = {"id": "id", "visit_time": "t", "event_time": "time", "event": "death", "varying": ["m"]}
    assert len(sj.make_cohort(subjects, visits, events=events, recurrent=["admission"], **names)[0]) == 4000


@pytest.mark.parametrize("max_entry", [0, 3])
def test_examinations_bracket_the_true_time(max_entry):
    subjects, visits, truth = datasets.make_examinations(
        2000, max_entry=max_entry, random_state=0, return_truth=True
    )
    found = subjects["event"] == 1
    assert ((subjects["after"] < truth.times) & (truth.times <= subjects["time"])).equals(found)
    assert (truth.times > subjects["time"])[~found].all()
    last_two = visits.groupby("id")["t"].agg([lambda t: t.iloc[max(len(t) - 2, 0)], "max"])
    assert_allclose(last_two[found], subjects.loc[found, ["after", "time"]])
    assert_mean(truth.times[truth.times > 3] <= 7, truth.risk(3, 4)[truth.times > 3])
