import numpy as np
import pandas as pd
import pytest

import sksurvjm as sj
from sksurvjm.base import copy_averaging
from sksurvjm.cohort import Levels
from sksurvjm.hazard import given_baseline, make_baseline


def learn(**columns):
    frame = pd.DataFrame(columns)
    return Levels.learn(list(columns), frame, frame.index)[0]


def codes(levels, **columns):
    frame = pd.DataFrame(columns)
    return levels.codes(frame, frame.index).tolist()


def test_a_level_is_found_whatever_its_case_spaces_or_type():
    levels = learn(site=["north", "south", "south"], stage=pd.Categorical([1, 2, 2]))
    assert codes(levels, site=["South ", "north"], stage=[2.0, 1.0]) == [1, 0]
    with pytest.raises(sj.DataError, match="'North' and 'north'"):
        learn(site=["north", "North"])


def test_an_unseen_level_is_refused_or_averaged():
    levels = learn(site=["a", "b", "b", "b"])
    with pytest.raises(sj.DataError, match=r"'c', unseen in training \(subjects 1\)"):
        codes(levels, site=["a", "c"])
    averaging, seen = copy_averaging(levels)
    assert codes(averaging, site=["a", "c"]) == [0, -1] and levels.unseen == "error"
    assert seen == {"site": ["c"]}
    risks = np.array([[0.2, 0.3, np.nan], [0.6, np.nan, np.nan]])
    np.testing.assert_allclose(levels.average(lambda level: risks[level]), [0.5, 0.3, np.nan])


@pytest.mark.parametrize("kind", ["spline", "piecewise"])
def test_a_flexible_baseline_does_not_know_its_origin(kind):
    times = np.random.default_rng(0).exponential(size=200)
    near, far = (make_baseline(kind, zero + times, 3, origin=zero) for zero in (0.0, 1e6))
    assert len(set(far.names)) == near.n_parameters == {"spline": 5, "piecewise": 4}[kind]
    coef, grid = -np.arange(near.n_parameters) / 3, np.linspace(0, 6, 7)
    expected = near.cumulative(coef, grid)[0]
    np.testing.assert_allclose(far.cumulative(coef, 1e6 + grid)[0], expected, rtol=1e-7)
    again, own = given_baseline(kind, far.parameters(coef), far.breaks if kind == "piecewise" else None)
    np.testing.assert_allclose(again.cumulative(own, 1e6 + grid)[0], expected, rtol=1e-7)


def test_default_knots_are_no_closer_than_intervals_can_tell_apart():
    times = 2 + np.random.default_rng(0).exponential(2, size=3000)
    exact, examined = (make_baseline("spline", times, widths=width).breaks for width in (0.0, 2.0))
    assert np.diff(exact).min() < 1 <= np.diff(examined).min()
    np.testing.assert_allclose(examined[[0, -1]], exact[[0, -1]] - 1)
    assert len(make_baseline("spline", times, 4, widths=2.0).breaks) == 6
