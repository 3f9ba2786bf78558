"""Our side. Each function does the untimed preparation, and returns the work, which takes `n_jobs`."""

import warnings
from collections.abc import Sequence
from typing import Any

import pandas as pd

import sksurvjm as sj
from benchmarks.data import HORIZON, LANDMARK, Tables, cohort
from benchmarks.measure import Answer, Work


def fitting(model: Any, X: pd.DataFrame, y: pd.DataFrame, parts: Sequence[str] = ("hazard",)) -> Work:
    """Return the work of a fit with its standard errors, which answers with some `parts` of the summary."""

    def work(n_jobs: int) -> Answer:
        with warnings.catch_warnings(action="ignore", category=sj.BoundaryWarning):
            hazard = model.set_params(n_jobs=n_jobs).fit(X, y).summary().loc[list(parts)]
        if not model.converged_:
            raise RuntimeError(f"{model} did not converge.")
        return Answer(hazard["coef"], hazard["se"], [model.log_likelihood_])

    return work


def joint_weibull(tables: Tables) -> Work:
    return fitting(sj.JointModelPredictor(["m1"], baseline="weibull"), *cohort(tables))


def joint_five(tables: Tables) -> Work:
    return fitting(
        sj.JointModelPredictor(["m1", "m2", "m3", "m4", "m5"], baseline="weibull"), *cohort(tables)
    )


def joint_default(tables: Tables) -> Work:
    return fitting(sj.JointModelPredictor(["m1"]), *cohort(tables))


def joint_two(tables: Tables) -> Work:
    return fitting(sj.JointModelPredictor(["m1", "m2"]), *cohort(tables))


def joint_with_sign(tables: Tables) -> Work:
    return fitting(sj.JointModelPredictor(["m1", "m2", sj.Marker("m3", family="bernoulli")]), *cohort(tables))


def joint_three(tables: Tables) -> Work:
    return fitting(sj.JointModelPredictor(["m1", "m2", "m4"]), *cohort(tables))


def joint_splines(tables: Tables) -> Work:
    curve = "cr(time, df=3, constraints='center')"
    return fitting(
        sj.JointModelPredictor(["m1", "m2", "m4"], trajectory=curve, random=curve), *cohort(tables)
    )


def joint_student(tables: Tables) -> Work:
    markers = [sj.Marker(name, family="student_t") for name in ("m1", "m2")]
    return fitting(sj.JointModelPredictor(markers), *cohort(tables))


def joint_two_signs(tables: Tables) -> Work:
    signs = [sj.Marker(name, family="bernoulli") for name in ("m5", "m6")]
    return fitting(sj.JointModelPredictor(["m1", *signs]), *cohort(tables))


def risk(tables: Tables) -> Work:
    model = sj.JointModelPredictor(["m1"], baseline="weibull").fit(*cohort(tables))
    X, _ = cohort({"subjects": tables["new_subjects"], "visits": tables["new_visits"]})
    return lambda n_jobs: Answer(
        sj.predict_risk(model.set_params(n_jobs=n_jobs), X, HORIZON, landmark=LANDMARK)
    )


def gamma_frailty(tables: Tables) -> Work:
    return _frailty(tables["rows"], "gamma")


def lognormal_frailty(tables: Tables) -> Work:
    return _frailty(tables["rows"], "lognormal")


def _frailty(rows: pd.DataFrame, frailty: str) -> Work:
    X, y = rows.drop(columns=["event", "time"]), rows[["event", "time"]]
    return fitting(sj.FrailtyPHRegressor(frailty, cluster="cluster"), X, y)


def centres(tables: Tables) -> Work:
    X, y = tables["rows"].drop(columns=["event", "time"]), tables["rows"][["event", "time"]]
    return fitting(sj.FrailtyPHRegressor(cluster=["hospital", "ward", "surgeon"]), X, y)


def split(tables: Tables) -> Work:
    return lambda n_jobs: totals(sj.StartStopSplitter().to_table(*cohort(tables)))


def totals(rows: pd.DataFrame) -> Answer:
    """Sums that differ if a start-stop table has other rows, events, times or values in force."""
    length, event = rows["stop"] - rows["start"], rows["event"].astype(float)
    return Answer([len(rows), event.sum(), length.sum(), length @ rows["m1"], event @ rows["m1"]])


def cox(tables: Tables) -> Work:
    X, y = cohort(tables)
    return fitting(sj.FrailtyPHRegressor(frailty=None), sj.StartStopSplitter().fit_transform(X, y), y)


def changing_effect(tables: Tables) -> Work:
    model, rows = sj.FrailtyPHRegressor(formula="x + age + age:log(time)"), tables["rows"]
    return fitting(model, rows[["x", "age"]], rows[["event", "time"]])


def metrics(tables: Tables) -> Work:
    y, risk = tables["subjects"][["event", "time"]], tables["subjects"]["risk"]

    def work(n_jobs: int) -> Answer:
        found = [score(y, risk, landmark=0, horizon=HORIZON) for score in (sj.dynamic_auc, sj.dynamic_brier)]
        return Answer([one.estimate for one in found], [one.se for one in found])

    return work
