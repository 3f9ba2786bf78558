"""A cohort that `as_of` has cut no longer says which events happened, so it is no outcome."""

import pytest
from sklearn.pipeline import make_pipeline

import sksurvjm as sj

WINDOW = {"landmark": 2, "horizon": 2}


@pytest.fixture(scope="module")
def cohort():
    subjects, visits, events = sj.datasets.make_illness_death(120, random_state=0)
    names = {"id": "id", "visit_time": "t", "event_time": "time", "event": "death"}
    return sj.make_cohort(subjects, visits, baseline=["x"], varying=["m"], events=events, **names)


def test_a_metric_of_a_named_event_needs_the_whole_history(cohort):
    (X, y), risk = cohort, cohort[0]["x"] / 2
    cut, whole = sj.as_of(X, 2), sj.as_of(X, y["time"])
    with pytest.raises(sj.DataError, match="cut by as_of"):
        sj.dynamic_brier(y[:60], risk[:60], X=cut[:60], cause="illness", **WINDOW)
    for other, cause in ((cut, "death"), (whole, "illness")):
        found, expected = (sj.dynamic_brier(y, risk, X=own, cause=cause, **WINDOW) for own in (other, X))
        assert found.estimate == expected.estimate


@pytest.mark.parametrize(
    "model",
    [
        sj.FrailtyPHRegressor(),
        sj.JointModelPredictor(["m"]),
        make_pipeline(sj.LandmarkBuilder([0, 1], 2, outcome="illness"), sj.FrailtyPHRegressor()),
    ],
)
def test_a_fit_needs_the_whole_history(cohort, model):
    with pytest.raises(sj.DataError, match="cut by as_of"):
        model.fit(sj.as_of(cohort[0], 2), cohort[1])
