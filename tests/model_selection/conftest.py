import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline

import sksurvjm as sj


class Exponential(BaseEstimator):
    """Constant hazards, known rather than fitted; the defaults are the truth of `draw_flat`."""

    def __init__(self, rate=0.15, a=0.7, b=0.7, competing=0.0):
        self.rate, self.a, self.b, self.competing = rate, a, b, competing

    def fit(self, X, y):
        self.n_subjects_ = len(X)
        return self

    def predict(self, X):
        return (self.a * X["a"] + self.b * X["b"]).to_numpy()

    def predict_cumulative_incidence(self, X, times):
        rate = self.rate * np.exp(self.predict(X))[:, None]
        total = rate + self.competing
        survival = np.exp(-total * times)
        curves = [survival, rate / total * (1 - survival), self.competing / total * (1 - survival)]
        return np.stack(curves[: 2 + (self.competing > 0)], axis=1)


@pytest.fixture(scope="session")
def exponential():
    return Exponential


@pytest.fixture(scope="session")
def draw_flat():
    def draw(n, seed, competing=0.0):
        rng = np.random.default_rng(seed)
        X = pd.DataFrame(rng.normal(size=(n, 2)), pd.RangeIndex(1, n + 1, name="id"), ["a", "b"])
        times = rng.exponential(size=(3, n))
        times /= [np.full(n, 0.1), 0.15 * np.exp(0.7 * X.sum(axis=1)), np.full(n, competing + 1e-12)]
        return X, pd.DataFrame({"event": times.argmin(axis=0), "time": times.min(axis=0)}, X.index)

    return draw


@pytest.fixture(scope="session")
def pbc_three():
    X, y = sj.make_cohort(
        sj.datasets.load_pbc(),
        id="id",
        visit_time="year",
        event_time="years",
        event="death",
        baseline=["age"],
        varying=["log_bili", "albumin", "log_protime"],
    )
    return X, y


@pytest.fixture
def cox_models():
    age = make_column_transformer(("passthrough", ["age"])).set_output(transform="pandas")
    return {
        "age": make_pipeline(age, sj.FrailtyPHRegressor(frailty=None)),
        "start-stop": make_pipeline(sj.StartStopSplitter(), sj.FrailtyPHRegressor(frailty=None)),
        "landmark": make_pipeline(sj.LandmarkBuilder([1, 2, 3], horizon=3), sj.FrailtyPHRegressor()),
    }
