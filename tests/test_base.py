import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chi2
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import sksurvjm as sj
from sksurvjm.base import LikelihoodMixin, SurvivalEstimator, read_sample_weight, read_times


class Model(LikelihoodMixin, SurvivalEstimator):
    def fit(self, log_likelihood, n_parameters, n_subjects=100):
        self.log_likelihood_, self.n_parameters_, self.n_subjects_ = log_likelihood, n_parameters, n_subjects
        return self


def test_information_criteria():
    model = Model().fit(-50, 3)
    assert_allclose([model.aic_, model.bic_], [106, 100 + 3 * np.log(100)])
    with pytest.raises(NotFittedError):
        _ = Model().aic_


def test_likelihood_ratio_test():
    small, large = Model().fit(-50, 3), Model().fit(-47, 5)
    assert_allclose(sj.likelihood_ratio_test(small, make_pipeline(large)), [6, 2, chi2.sf(6, 2)])
    assert sj.likelihood_ratio_test(small, Model().fit(-50.0001, 4)).p == 1
    for other, message in [
        (small, "nested"),
        (Model().fit(-60, 5), "nested"),
        (Model().fit(-9, 5, 9), "same subjects"),
    ]:
        with pytest.raises(ValueError, match=message):
            sj.likelihood_ratio_test(small, other)


def test_times_become_one_writable_row_per_subject():
    times = read_times([3, 1], 2)
    assert_array_equal(times, [[3, 1], [3, 1]])
    assert times.flags.c_contiguous
    assert times.flags.writeable
    with pytest.raises(ValueError, match="shape"):
        read_times(np.ones((3, 2)), 2)


def test_sample_weights():
    ids = pd.Index(["a", "b"], name="id")
    assert_array_equal(read_sample_weight(None, ids), [1, 1])
    assert_array_equal(read_sample_weight(pd.Series({"b": 2, "a": 0}).rename_axis("id"), ids), [0, 2])
    assert_array_equal(read_sample_weight(pd.Series([3, 4]), ids), [3, 4])
    for weight, message in [
        ([1, -1], "negative for subjects 'b'"),
        ([0, 0], "zero"),
        (pd.Series({"b": 2, "a": 0}), "different order"),
        ([1, np.nan], "'b'"),
        ([1], "shape"),
    ]:
        with pytest.raises(sj.DataError, match=message):
            read_sample_weight(weight, ids)


@pytest.mark.parametrize(
    "times", [pd.to_timedelta([2], unit="D"), np.array([2], dtype="m8[D]"), [pd.Timedelta(days=2)]]
)
def test_a_duration_is_never_read_as_a_count_of_its_storage_unit(times, pbc):
    X, y = pbc
    for call in (
        lambda: sj.StartStopSplitter(cuts=times).fit(X),
        lambda: sj.StartStopSplitter(lag={"albumin": times[0]}).fit(X),
        lambda: sj.LandmarkBuilder(times, 3).fit(X),
        lambda: sj.LandmarkBuilder([1], times[0]).fit(X),
        lambda: sj.FrailtyPHRegressor(baseline="piecewise", knots=times).fit(X, y),
        lambda: sj.dynamic_scorer("auc", landmarks=times, horizon=3),
        lambda: sj.dynamic_integrated_brier(y, np.zeros((len(y), 1)), landmark=1, horizon=times),
        lambda: sj.as_of(X, times[0]),
        lambda: read_times(times, 1),
    ):
        with pytest.raises(ValueError, match=r"number.*(2 days|timedelta64\(2)"):
            call()
