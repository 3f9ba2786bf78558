"""Health records: many sparse tests, and many landmarks."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline

import sksurvjm as sj
from benchmarks import data
from benchmarks.case import Case, Job, beside_peer
from benchmarks.data import Tables
from benchmarks.measure import Answer, Work

LANDMARKS, SUMMARIES = [1, 2, 3, 4, 5], ["last", "mean", "count"]
RESULTS_EACH, HOURS, N_CODES = 100, 96, 3000
NAMES = {"id": "id", "visit_time": "t", "event_time": "time", "event": "event"}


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
    return sj.make_cohort(
        tables["subjects"], tables["results"], **NAMES, baseline=["age"], test="test", value="value"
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


def stays(n: int) -> Tables:
    """Stays of four days, in hours, with five vital signs every two hours; a tenth end in the event."""
    rng = np.random.default_rng(0)
    level = rng.normal(size=(n, 5))
    failure = rng.exponential(1400 * np.exp(-0.8 * level[:, 0] - 0.4 * level[:, 1]))
    subjects = pd.DataFrame({"id": np.arange(n), "age": rng.normal(size=n), "event": failure < HOURS})
    subjects["time"] = np.minimum(failure, HOURS)
    who, turn = np.divmod(np.arange(n * HOURS // 2), HOURS // 2)
    visits = pd.DataFrame(level[who] + rng.normal(size=(len(who), 5)) / 2).add_prefix("sign")
    visits = visits.assign(id=who, t=2 * (turn + (turn > 0) * rng.random(len(who))))
    return {"subjects": subjects, "visits": visits[visits["t"] < subjects["time"].to_numpy()[who]]}


def _ward(tables: Tables) -> tuple[pd.DataFrame, pd.DataFrame, sj.LandmarkBuilder]:
    signs = [f"sign{k}" for k in range(5)]
    X, y = sj.make_cohort(tables["subjects"], tables["visits"], **NAMES, baseline=["age"], varying=signs)
    return X, y, sj.LandmarkBuilder(every=24, horizon=24, features=["last", "mean", "min", "max"])


def booster(tables: Tables, plain: bool) -> Work:
    X, y, builder = _ward(tables)
    rows, table = builder.fit_transform(X, y), builder.to_table(X, y)
    learner = HistGradientBoostingClassifier(random_state=0)

    def work(n_jobs: int) -> Answer:
        if plain:
            learner.fit(table[rows.columns], table["event"])
        else:
            sj.LandmarkPredictor(learner).fit(rows, y)
        return Answer([len(rows)])

    return work


def hourly(tables: Tables, loop: bool) -> Work:
    X, y, builder = _ward(tables)
    model = make_pipeline(builder, sj.FrailtyPHRegressor()).fit(X, y)

    def work(n_jobs: int) -> Answer:
        if loop:
            risk = pd.concat(sj.predict_risk(model, X[y["time"] > h], 24, landmark=h) for h in range(HOURS))
        else:
            risk = sj.risk_history(model, X, 24, every=1, until=y["time"])["risk"]
        return Answer([len(risk), risk.mean()])

    return work


def diagnoses(n: int) -> Tables:
    """Sixty diagnoses each, among 3,000 codes, of which half predate the follow-up."""
    tables, rng = results(n, N_CODES), np.random.default_rng(1)
    table = tables["results"][: 60 * n]
    return tables | {"results": table.assign(t=table["t"] * rng.choice([-1, 1], len(table)), value=1.0)}


def codes_to_rows(tables: Tables) -> Work:
    def work(n_jobs: int) -> Answer:
        rows = sj.LandmarkBuilder(LANDMARKS, 3).fit_transform(*_cohort(tables))
        assert rows.memory_usage(index=False).sum() < 8 * rows.size / 4, "over a quarter of a dense table"
        return Answer([len(rows), rows["t0"].sum()])

    return work


def dense_codes(tables: Tables) -> Work:
    """The same rows as a dense table of doubles."""

    def work(n_jobs: int) -> Answer:
        exit = tables["subjects"].set_index("id")["time"]
        first = (
            tables["results"].groupby(["id", "test"], observed=True)["t"].min().unstack().reindex(exit.index)
        )
        rows = pd.concat((first[exit > landmark] <= landmark).astype(float) for landmark in LANDMARKS)
        return Answer([len(rows), rows["t0"].sum()])

    return work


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
    "codes": beside_peer(
        "3,000 diagnosis codes to rows at five landmarks, {:,} patients",
        Job(codes_to_rows, diagnoses, 10_000),
        *("A dense pandas table", "pandas", dense_codes),
        tolerance=0,
        gigabytes=0.6,
    ),
    "booster": Case(
        "`LandmarkPredictor` with histogram boosting, {:,} stays",
        Job(partial(booster, plain=False), stays, 10_000),
        "One plain fit to the landmark rows",
        Job(partial(booster, plain=True), stays, 10_000),
        target=10,
    ),
    "hourly": Case(
        "Hourly risks from a landmark Cox model, {:,} stays of four days",
        Job(partial(hourly, loop=False), stays, 10_000),
        "Ours, a `predict_risk` call each hour",
        Job(partial(hourly, loop=True), stays, 10_000),
        target=0.2,
        tolerance=1e-9,
    ),
    "landmarks": Case(
        "`compare_models` at 40 landmarks, {:,} subjects",
        Job(partial(comparison, n_landmarks=40), data.one_marker, 10_000),
        "Ours, 4 landmarks",
        Job(partial(comparison, n_landmarks=4), data.one_marker, 10_000),
        target=12,
    ),
}
