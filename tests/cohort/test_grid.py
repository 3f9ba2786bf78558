"""Which event times are taken to lie on a coarse grid, and how smoothly that follows the data."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings, strategies as st

from sksurvjm.cohort import find_resolution

TRUE = np.random.default_rng(0).exponential(3, 600)
AGE = np.random.default_rng(1).uniform(40, 80, 600)
MONTHS = np.ceil(12 * TRUE).astype(int)
FIRST_MONTH = np.random.default_rng(2).integers(0, 100, 600)


def widths(time, entry=0.0):
    """Return the length of the interval that each event is taken to lie in."""
    time = np.asarray(time, dtype=float)
    entry = entry + 0 * time
    found = find_resolution(time, entry, np.ones(len(time)), None)
    return 0 * time if found is None else found.width(time, entry)


def days(months):
    return months.astype("M8[M]").astype("M8[D]").astype(float)


@pytest.mark.parametrize("entry", [0.0, 2005.0, AGE], ids=["zero", "calendar", "age"])
@pytest.mark.parametrize("step", [1, 1 / 12])
@pytest.mark.parametrize("offset", [0, 0.5])
def test_the_step_is_found_on_any_clock(offset, step, entry):
    np.testing.assert_allclose(widths(entry + step * (np.ceil(TRUE / step) - offset), entry), step)


@pytest.mark.parametrize(
    ("time", "step"),
    [
        (np.round(MONTHS / 12, 2), 1 / 12),
        (np.round(MONTHS * 30.4375), 30.4375),
        (days(MONTHS), 30.4375),
        (days(MONTHS + FIRST_MONTH) - days(FIRST_MONTH), 30.4375),
        (np.repeat([1.0, 2, 3], [960, 30, 10]), 1),
        (np.repeat([1.0, 2, 3], [500, 10, 500]), 1),
        (np.repeat([1.0, 2, 3], [10, 960, 30]), 1),
        (np.rint(np.random.default_rng(0).normal(39, 1.5, 600)), 1),
    ],
    ids=["decimals", "days", "calendar", "own calendar", "first pile", "two piles", "a peak", "gestation"],
)
def test_a_grid_is_found_as_registries_keep_it(time, step):
    assert np.mean(np.isclose(widths(time), step, rtol=2e-3)) > 0.99


@pytest.mark.parametrize("share", [0.01, 0.06, 0.3, 0.8])
def test_times_off_the_grid_are_exact_however_many(share):
    exact = np.arange(600) < 600 * share
    np.testing.assert_array_equal(widths(np.where(exact, TRUE, np.ceil(TRUE))) > 0.9, ~exact)
    assert not widths(np.where(exact, TRUE, np.ceil(TRUE)))[exact].any()


def test_some_in_years_and_some_in_months():
    monthly = (np.arange(600) < 150) & (MONTHS % 12 > 0)
    found = widths(np.where(monthly, MONTHS / 12, np.ceil(TRUE)))
    assert found[~monthly].min() > 0.9
    assert found[monthly].mean() == pytest.approx(1 / 12, abs=0.05)


@pytest.mark.parametrize("n", [30, 100, 1000])
def test_fine_times_stay_exact_also_when_resampled(n):
    rng = np.random.default_rng(n)
    for shape in np.repeat([0.7, 1, 3], 4):
        time = 500 * rng.weibull(shape, n)
        assert not widths(time).any()
        assert not widths(np.ceil(time)).any()
        assert not widths(rng.choice(time, n)).any()


@settings(max_examples=8, deadline=None, derandomize=True, phases=[Phase.generate])
@given(st.sampled_from([2, 3, 12, 365, 1e9]), st.floats(1, 8), st.integers(0, 100))
def test_no_subject_flips_the_reading_of_the_others(parts, mean, seed):
    """From all in years to all in finer steps, one subject at a time."""
    true = np.random.default_rng(seed).exponential(mean, 300)
    coarse, fine = np.ceil(true), np.ceil(true * parts) / parts
    for k in range(0, 300, 20):
        before, after = (widths(np.append(fine[:j], coarse[j:])) for j in (k, k + 1))
        assert np.delete(np.abs(after - before), k).mean() < 0.06
