"""Observed and adjusted curves, with their errors."""

import sksurvjm as sj
from benchmarks import data
from benchmarks.case import Job, growth
from benchmarks.data import Tables
from benchmarks.measure import Answer, Work

TIMES = [1.0, 2.0, 3.0]


def observed(tables: Tables) -> Work:
    rows = tables["rows"]

    def work(n_jobs: int) -> Answer:
        curves = sj.observed_curves(rows[["x"]], rows[["time", "event"]], by="x")
        return Answer([*curves.at(TIMES)["se"], *curves.contrast(TIMES[-1])["p"], curves.test().chi2])

    return work


def adjusted(tables: Tables) -> Work:
    X = tables["rows"][["x", "age"]]
    model = sj.FrailtyPHRegressor().fit(X, tables["rows"][["time", "event"]])

    def work(n_jobs: int) -> Answer:
        curves = sj.adjusted_curves(model, X, "x")
        return Answer([*curves.at(TIMES)["se"], *curves.contrast(TIMES[-1])["p"]])

    return work


CASES = {
    "observed-curves": growth(
        "Kaplan-Meier curves with errors, contrasts and the log-rank test, {:,} subjects",
        Job(observed, data.one_row_each, 1_000_000),
        target=15,
    ),
    "adjusted-curves": growth(
        "Adjusted curves of a Cox model with errors and contrasts, {:,} subjects",
        Job(adjusted, data.one_row_each, 100_000),
        target=12,
    ),
}
