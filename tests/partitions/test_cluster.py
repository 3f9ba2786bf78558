"""A cluster of processes on the loopback address: what reaches whom, a worker's death, and the boosters."""

import os
import signal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from lightgbm import DaskLGBMClassifier
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier

import sksurvjm as sj
from sksurvjm.cohort import History
from sksurvjm.partitions import Parts


@pytest.fixture(scope="module")
def client():
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(autouse=True)
def one_thread(client):
    with dask.config.set(scheduler="dask.distributed"):
        yield


@pytest.mark.parametrize(
    "model",
    [sj.FrailtyPHRegressor(), sj.JointModelPredictor(["marker"], formula="age")],
    ids=["cox", "joint"],
)
def test_no_visit_reaches_the_client_and_a_dead_worker_changes_nothing(
    model, client, registry, whole, monkeypatch
):
    expected = model.fit(*whole).summary()
    longest, made = [0], History.__init__

    def watched(self, offsets, time, *others, **named):
        longest.append(len(time))
        made(self, offsets, time, *others, **named)

    monkeypatch.setattr(History, "__init__", watched)
    X, y = sj.make_cohort(*registry.tables(4), **registry.keywords)
    passes, compute = [], Parts.compute

    def counted(self):
        passes.append(None)
        return compute(self)

    monkeypatch.setattr(Parts, "compute", counted)
    unharmed, n_passes = model.fit(X, y).summary(), len(passes)
    assert_frame_equal(unharmed, expected, rtol=1e-3)
    assert max(longest) == 0

    def fatal(self):
        if len(passes) == 2 * n_passes - 4:  # late in the search, when the workers hold everything
            os.kill(next(iter(client.run(os.getpid).values())), signal.SIGKILL)
        return counted(self)

    before = set(client.run(os.getpid).values())
    monkeypatch.setattr(Parts, "compute", fatal)
    assert_frame_equal(model.fit(X, y).summary(), unharmed, check_exact=True)
    client.wait_for_workers(2)
    assert set(client.run(os.getpid).values()) != before


@pytest.mark.parametrize("booster", [DaskLGBMClassifier(), XGBClassifier()], ids=["lightgbm", "xgboost"])
def test_a_booster_learns_from_all_partitions(booster, tmp_path):
    rng, n = np.random.default_rng(0), 12_000
    subjects = dd.from_dict(
        {
            "id": np.arange(n),
            "high": (high := rng.choice(["no", "yes"], n)),
            "noise": rng.normal(size=n),
            "t": 0.0,
        }
        | {
            "exit": np.minimum(
                time := rng.exponential(np.where(high == "yes", 1, 5)), lost := rng.exponential(4, n)
            ),
            "died": time < lost,
        },
        3,
    )
    X, y = sj.make_cohort(
        subjects, id="id", visit_time="t", event_time="exit", event="died", baseline=["high", "noise"]
    )
    model = make_pipeline(sj.LandmarkBuilder([0, 0.5], horizon=1), sj.LandmarkPredictor(booster)).fit(X, y)
    sj.save(model, tmp_path / "model.sj")
    with pytest.raises(sj.ModelFileError) as refused:
        sj.load(tmp_path / "model.sj")
    risk = (
        sj.predict_risk(sj.load(tmp_path / "model.sj", trusted=refused.value.untrusted), X, 1, landmark=0.5)
        .compute()
        .sort_index()
    )
    assert_allclose(risk.groupby(high).mean(), 1 - np.exp([-1 / 5, -1]), atol=0.03)


def test_the_shuffle_takes_categories_that_differ_and_all_that_pandas_holds(registry):
    subjects = registry.subjects.assign(age=pd.cut(registry.subjects["age"], 3))
    # Each file has fewer wards than a byte can number, but all have more.
    visits = registry.visits.assign(ward=np.arange(len(registry.visits)) // 8)
    keywords = registry.keywords | {"varying": ["marker", "ward"]}
    declared = {"id": "category", "ward": "category"}
    found = sj.make_cohort(subjects, dd.from_pandas(visits, 4).astype(declared), **keywords)[0].compute()
    assert visits["ward"].nunique() > 128
    assert_frame_equal(found.sort_index(), sj.make_cohort(subjects, visits.astype(declared), **keywords)[0])


def test_other_learners_are_refused(registry):
    X, y = sj.make_cohort(*registry.tables(2), **registry.keywords)
    with pytest.raises(NotImplementedError, match="LogisticRegression"):
        make_pipeline(sj.LandmarkBuilder([0], horizon=500), sj.LandmarkPredictor(LogisticRegression())).fit(
            X, y
        )
