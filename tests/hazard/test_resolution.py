"""Which event times are taken for a coarse grid, and the intervals that they become."""

import numpy as np
import pandas as pd
import pytest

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
