"""Which event times are taken for a coarse grid, and the intervals that they become."""

import numpy as np
import pandas as pd
import pytest

import sksurvjm as sj
from sksurvjm.cohort import read_outcome
from sksurvjm.hazard import find_resolution, with_resolution

TRUE = np.random.default_rng(0).exponential(3, 600)
AGE = np.random.default_rng(1).uniform(40, 80, 600)
ROUNDINGS = {"up": np.ceil, "down": np.floor, "middle": lambda t: np.floor(t) + 0.5}


def intervals(time, entry=0.0, time_resolution="auto", has_history=False):
    outcome = read_outcome(pd.DataFrame({"event": True, "time": time, "entry": entry}))
    found = find_resolution(outcome, time_resolution, has_history=has_history)
    return found, with_resolution(outcome, found)


@pytest.mark.parametrize("entry", [0.0, 2005.0, AGE], ids=["zero", "calendar", "age"])
@pytest.mark.parametrize("step", [1, 1 / 12])
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_the_interval_is_the_step_that_holds_the_true_time(rounding, step, entry):
    found, outcome = intervals(entry + step * ROUNDINGS[rounding](TRUE / step), entry)
    assert found.step == pytest.approx(step)
    np.testing.assert_allclose(outcome.after, entry + step * np.floor(TRUE / step), atol=1e-8)
    np.testing.assert_allclose(outcome.time, entry + step * np.ceil(TRUE / step), atol=1e-8)


@pytest.mark.parametrize("time", [TRUE, np.ceil(365 * TRUE), [1.0, 2, 3, 5, 8]], ids=["exact", "days", "few"])
def test_fine_times_stay_exact(time):
    found, outcome = intervals(time)
    assert found is None
    assert not outcome.interval.any()


def test_one_death_on_the_day_of_entry_does_not_shift_the_rest():
    _, outcome = intervals(np.append(0, np.ceil(TRUE)))
    np.testing.assert_allclose(outcome.time, np.append(1, np.ceil(TRUE)))


def test_the_user_has_the_last_word():
    assert intervals(np.ceil(TRUE), time_resolution=None)[0] is None
    np.testing.assert_allclose(intervals(TRUE, time_resolution=2)[1].after, np.maximum(TRUE - 2, 0))
    with pytest.raises(ValueError, match="time_resolution must be"):
        intervals(TRUE, time_resolution=0)
    with pytest.raises(ValueError, match="must be exact"):
        intervals(TRUE, time_resolution=1, has_history=True)


@pytest.mark.parametrize(
    ("time", "step"),
    [
        (np.round(np.ceil(12 * TRUE) / 12, 2), 1 / 12),
        (np.round(np.ceil(12 * TRUE) * 30.4375), 30.4375),
        (np.ceil(12 * TRUE).astype(int).astype("M8[M]").astype("M8[D]").astype(float), 30.4375),
        (np.append(np.ceil(TRUE), 2.5), 1),
        (np.append(np.ceil(TRUE), [0.137, 1.71, 4.4, 33.3]), 1),
        (np.repeat([1.0, 2, 3], [960, 30, 10]), 1),
        (np.repeat([1.0, 2, 3], [500, 10, 500]), 1),
    ],
    ids=["two decimals", "months in days", "calendar", "a half", "strays", "one pile", "two piles"],
)
def test_a_grid_is_found_as_registries_keep_it(time, step):
    assert intervals(time)[0].step == pytest.approx(step, rel=1e-3)


@pytest.mark.parametrize("n", [30, 100, 300, 1000, 3000])
def test_days_over_years_are_never_a_grid(n):
    rng = np.random.default_rng(n)
    for shape in np.repeat([0.4, 1, 3], 5):
        days = np.append(np.ceil(300 * rng.weibull(shape, n)), [1, 700])
        assert intervals(days)[0] is None


@pytest.mark.parametrize("entry", [0, 50], ids=["years since entry", "ages"])
def test_censoring_that_was_rounded_down_too(entry):
    rng = np.random.default_rng(0)
    event, lost = rng.exponential(2.5, 20_000), rng.exponential(5, 20_000)
    entry = entry + rng.uniform(0, 10, 20_000) * bool(entry)
    y = pd.DataFrame({"event": event < lost, "time": entry + np.minimum(event, lost), "entry": entry})
    y[["time", "entry"]] = np.floor(y[["time", "entry"]])
    X = pd.DataFrame({"x": rng.normal(size=len(y))})
    model = sj.FrailtyPHRegressor(baseline="exponential").fit(X, y)
    assert model.predict_survival_function(X[:1] * 0, [1])[0, 0] == pytest.approx(np.exp(-0.4), abs=0.01)
    few = np.flatnonzero(~y["event"] & (y["time"] > y["entry"]))[:9]
    alone = model.log_likelihood(X.iloc[few], y.iloc[few])
    np.testing.assert_allclose(alone, model.log_likelihood(X, y).iloc[few])


def test_the_default_spline_follows_an_early_spike():
    rng = np.random.default_rng(0)
    months = np.ceil(rng.exponential(np.where(rng.random(2000) < 0.05, 1, 120)))
    X, y = pd.DataFrame({"x": rng.normal(size=2000)}), pd.DataFrame({"event": months < 200, "time": months})
    model, times = sj.FrailtyPHRegressor(baseline="spline"), [1, 2, 6, 24]
    found = model.fit(X, y.assign(time=np.minimum(months, 200))).predict_survival_function(X, times)
    np.testing.assert_allclose(found.mean(axis=0), (months[:, None] > times).mean(axis=0), atol=0.005)
