import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline

import sksurvjm as sj


def _nest(table, baseline=("x",), **options):
    """Return the cohort of a table of subjects, whose marker `m` is measured once, at entry."""
    table = table.assign(id=table.get("id", np.arange(len(table))), t=table.get("entry", 0.0))
    entry = "entry" if "entry" in table else None
    names = {"id": "id", "visit_time": "t", "event_time": "time", "event": "event", "entry_time": entry}
    return sj.make_cohort(table, **names, baseline=list(baseline), varying=["m"], **options)


def _simulate(n, seed=0, *, effect=0.8, competing=0.0, censoring=0.1, digits=12):
    """Return subjects whose first cause has the constant hazard `rate`, and whose second has `competing`."""
    rng = np.random.default_rng(seed)
    x, m = rng.normal(size=(2, n)).round(digits)
    site = rng.choice(["north", "south", "west"], n)
    rate = 0.12 * np.exp(effect * (x + 0.5 * m + (site == "west")))
    time, censored = rng.exponential(1 / (rate + competing)), rng.exponential(1 / censoring, n)
    cause = np.where(rng.random(n) * (rate + competing) < rate, 1, 2) * (time < censored)
    table = {"x": x, "m": m, "site": site, "rate": rate, "time": np.minimum(time, censored), "event": cause}
    return pd.DataFrame(table)


def _landmark(learner, landmarks=(0, 1, 2), horizon=3, outcome=None, **options):
    last = learner if isinstance(learner, sj.FrailtyPHRegressor) else sj.LandmarkPredictor(learner, **options)
    return make_pipeline(sj.LandmarkBuilder(landmarks, horizon, outcome=outcome), last)


@pytest.fixture(scope="session")
def nest():
    return _nest


@pytest.fixture(scope="session")
def simulate():
    return _simulate


@pytest.fixture(scope="session")
def landmark():
    return _landmark
