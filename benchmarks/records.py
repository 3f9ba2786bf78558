"""Health records: many sparse tests, and many landmarks."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.pipeline import make_pipeline

import sksurvjm as sj
from benchmarks import data
from benchmarks.case import Case, Job, beside_peer
from benchmarks.data import Tables
from benchmarks.measure import Answer, Work

LANDMARKS, SUMMARIES = [1, 2, 3, 4, 5], ["last", "mean", "count"]
RESULTS_EACH = 100


def results(n: int, n_tests: int = 50) -> Tables:
    """Subjects, and a row for each result, in no order; each was taken at a time of its own."""
    rng = np.random.default_rng(0)
    exit = np.minimum(0.1 + rng.exponential(15, n), 10)
    subjects = pd.DataFrame({"id": np.arange(n), "age": rng.normal(size=n), "time": exit, "event": exit < 10})
    who = rng.integers(n, size=RESULTS_EACH * n)
    test = pd.Categorical.from_codes(rng.integers(n_tests, size=len(who)), [f"t{k}" for k in range(n_tests)])
    taken = exit[who] * rng.random(len(who))
    table = pd.DataFrame({"id": who, "t": taken, "test": test, "value": rng.normal(size=len(who))})
    return {"subjects": subjects, "results": table}


def _cohort(tables: Tables) -> tuple[pd.DataFrame, pd.DataFrame]:
    names = {"id": "id", "visit_time": "t", "event_time": "time", "event": "event"}
    return sj.make_cohort(
        tables["subjects"], tables["results"], **names, baseline=["age"], test="test", value="value"
    )


def to_cohort(tables: Tables) -> Work:
    return lambda n_jobs: Answer([len(_cohort(tables)[0])])


def to_rows(tables: Tables) -> Work:
    def work(n_jobs: int) -> Answer:
        rows = sj.LandmarkBuilder(LANDMARKS, 3, features=SUMMARIES).fit_transform(*_cohort(tables))
        return Answer([len(rows), *(rows[name].sum() for name in ("t0", "t0_mean", "t0_count"))])

    return work


def groupby_loop(tables: Tables) -> Work:
    """The same rows, as they are usually made."""

    def work(n_jobs: int) -> Answer:
        subjects, table, parts = tables["subjects"].set_index("id"), tables["results"].sort_values("t"), []
        for landmark in LANDMARKS:
            at_risk = subjects[subjects["time"] > landmark]
            known = table[(table["t"] <= landmark) & table["id"].isin(at_risk.index)]
            wide = known.groupby(["id", "test"], observed=True)["value"].agg(SUMMARIES).unstack("test")
            parts.append(wide.reindex(at_risk.index))
        rows = pd.concat(parts)
        return Answer([len(rows), *(rows[summary, "t0"].sum() for summary in SUMMARIES)])

    return work


def comparison(tables: Tables, n_landmarks: int) -> Work:
    (X, y), landmarks = data.cohort(tables), np.linspace(0.5, 5, n_landmarks)
    models = {
        "start-stop": sj.FrailtyPHRegressor(),
        "landmark": make_pipeline(sj.LandmarkBuilder(landmarks, 2), sj.FrailtyPHRegressor()),
    }
    options = {"landmarks": landmarks, "horizon": 2, "cv": 2, "verbose": False}
    return lambda n_jobs: Answer(sj.compare_models(models, X, y, **options).mean_scores["brier"])


_FIFTY = Job(to_cohort, results, 100_000)

CASES = {
    "records": beside_peer(
        "Results of 50 tests to rows at five landmarks, {:,} subjects with 100 results each",
        Job(to_rows, results, 100_000),
        *("A pandas `groupby` loop", "pandas", groupby_loop),
        target=2,
        tolerance=1e-6,
        gigabytes=3.5,
    ),
    "records-wide": Case(
        "As many results of 500 tests to a cohort, {:,} subjects",
        Job(to_cohort, partial(results, n_tests=500), _FIFTY.size),
        "Ours, 50 tests",
        _FIFTY,
        target=1.5,
        memory_too=True,
    ),
    "landmarks": Case(
        "`compare_models` at 40 landmarks, {:,} subjects",
        Job(partial(comparison, n_landmarks=40), data.one_marker, 10_000),
        "Ours, 4 landmarks",
        Job(partial(comparison, n_landmarks=4), data.one_marker, 10_000),
        target=12,
    ),
}
