"""States that are seen only at examinations, and intervals with competing causes and a frailty."""

import numpy as np
import pandas as pd

import sksurvjm as sj
from benchmarks.case import Case, Job, beside_peer, growth
from benchmarks.data import Tables
from benchmarks.measure import Answer, Work
from benchmarks.ours import fitting
from validation.unseen import Grades

# In the order of msm's parameters.
PARTS = ["1 -> 2", "1 -> death", "2 -> 1", "2 -> 3", "2 -> death", "3 -> death"]


def grades(n: int) -> Tables:
    rng = np.random.default_rng(0)
    subjects, visits, _ = Grades(n, n, rng).tables(n, rng)
    return {"subjects": subjects, "visits": visits}


def examined_states(tables: Tables) -> Work:
    X, y = Grades(0, 0, np.random.default_rng(0)).cohort(tables["subjects"], tables["visits"])

    def work(n_jobs: int) -> Answer:
        table = sj.FrailtyPHRegressor(baseline="exponential").fit(X, y).summary()
        table = table.loc[[(part, term) for term in "xz" for part in PARTS]]
        return Answer(table["coef"].tolist(), table["se"].tolist())

    return work


def competing_intervals(n: int) -> Tables:
    """Two causes with a gamma frailty each, in clusters of ten, and eight examinations about a year apart."""
    rng, each = np.random.default_rng(0), np.arange(n)
    x, frailty = rng.normal(size=(n, 2)), rng.gamma(2, 0.5, (n // 10 + 1, 2))[each // 10]
    times = rng.exponential(size=(n, 2)) / (frailty * np.exp(x @ [[0.5, -0.3], [0.2, 0.4]]) * [0.12, 0.08])
    exams = np.cumsum(rng.uniform(0.5, 1.5, (n, 9)) * (np.arange(9) > 0), axis=1)
    passed = np.sum(exams < times.min(axis=1, keepdims=True), axis=1)
    rows = pd.DataFrame({"x": x[:, 0], "z": x[:, 1], "cluster": each // 10})
    rows["event"], rows["exact"] = (
        (times.argmin(axis=1) + 1) * (passed < 9),
        np.minimum(times.min(axis=1), exams[:, -1]),
    )
    return {"rows": rows.assign(after=exams[each, passed - 1], time=exams[each, np.minimum(passed, 8)])}


def _with_frailty(rows: pd.DataFrame, y: pd.DataFrame) -> Work:
    model = sj.FrailtyPHRegressor(cluster="cluster", baseline="spline")
    return fitting(model, rows[["x", "z", "cluster"]], y, ["hazard 1", "hazard 2"])


def frailty_intervals(tables: Tables) -> Work:
    return _with_frailty(tables["rows"], tables["rows"][["event", "time", "after"]])


def frailty_exact(tables: Tables) -> Work:
    return _with_frailty(tables["rows"], tables["rows"][["event"]].assign(time=tables["rows"]["exact"]))


CASES = {
    "examined": beside_peer(
        "States seen at examinations, six transitions and two covariates, {:,} subjects",
        Job(examined_states, grades, 5_000),
        *("`msm`", "msm", "examined"),
        target=30,
        tolerance=0.1,
    ),
    "examined-growth": growth("The same, {:,} subjects", Job(examined_states, grades, 50_000), target=12),
    "competing-intervals": Case(
        "Two causes in intervals, with gamma frailties, {:,} subjects",
        Job(frailty_intervals, competing_intervals, 3_000),
        "Ours, exact times",
        Job(frailty_exact, competing_intervals, 3_000),
        target=10,
    ),
}
