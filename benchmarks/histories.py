"""Event histories, and events that are seen only at examinations."""

import numpy as np
import pandas as pd

import sksurvjm as sj
from benchmarks.case import Case, Job, beside_peer, growth
from benchmarks.data import Tables
from benchmarks.measure import Answer, Work
from benchmarks.ours import fitting

DAYS = [730, 1825]


def illness(n: int) -> Tables:
    return dict(
        zip(("subjects", "visits", "events"), sj.datasets.make_illness_death(n, random_state=0), strict=True)
    )


def illness_in_days(n: int) -> Tables:
    """As a registry has it, and without those who fell ill on their last day, whom R would refuse."""
    subjects, _, events = sj.datasets.make_illness_death(n, association=0, visit_interval=10, random_state=0)
    ill = np.ceil(365 * events.set_index("id")["time"])
    subjects = subjects.assign(time=np.ceil(365 * subjects["time"]), onset=subjects["id"].map(ill))
    subjects = subjects[subjects["onset"] != subjects["time"]]
    subjects = subjects.assign(ill=subjects["onset"].notna().astype(int))
    return {"subjects": subjects, "new": subjects[["x", "age"]].head(max(n // 100, 1))}


def admissions(n: int) -> Tables:
    subjects, _, events = sj.datasets.make_admissions(n, association=0, visit_interval=10, random_state=0)
    return {"subjects": subjects, "events": events}


def examinations(n: int) -> Tables:
    """Subjects with the examinations around their event, and with its exact time."""
    subjects, visits, truth = sj.datasets.make_examinations(n, random_state=0, return_truth=True)
    subjects["exact"] = np.minimum(truth.times, subjects["time"])
    return {"subjects": subjects, "visits": visits}


def _cohort(tables: Tables, event: str = "death", **more: object) -> tuple[pd.DataFrame, pd.DataFrame]:
    visits = tables.get("visits")
    options = {"visit_time": None} if visits is None else {"visit_time": "t", "varying": ["m"]}
    options |= {"id": "id", "event_time": "time", "event": event, "baseline": ["x", "age"], **more}
    return sj.make_cohort(tables["subjects"], visits, **options)


def cox_states(tables: Tables) -> Work:
    X, y = _cohort(tables, events={"illness": ("onset", "ill")})

    def work(n_jobs: int) -> Answer:
        model = sj.FrailtyPHRegressor(n_jobs=n_jobs).fit(X, y)
        model.summary()
        states = sj.predict_states(model, X.head(len(tables["new"])), DAYS, landmark=0)
        return Answer(states[["start", "illness", "death"]].to_numpy().ravel())

    return work


def admissions_and_death(tables: Tables) -> Work:
    X, y = _cohort(tables, events=tables["events"], recurrent=["admission"])
    return fitting(sj.FrailtyPHRegressor(), X, y, ["admission", "death"])


def cox_risks(tables: Tables) -> Work:
    X, y = _cohort(tables | {"visits": None}, events=tables["events"])
    model = sj.FrailtyPHRegressor().fit(X, y)
    return lambda n_jobs: Answer(sj.predict_risk(model, X, 5, landmark=0).to_numpy())


def _predicting_admissions(tables: Tables, counts: bool) -> Work:
    X, y = _cohort(tables, events=tables["events"], recurrent=["admission"])
    model = sj.FrailtyPHRegressor().fit(X, y)
    predict = sj.predict_event_count if counts else sj.predict_survival
    return lambda n_jobs: Answer(predict(model, X, [5], landmark=0).to_numpy().ravel())


def expected_admissions(tables: Tables) -> Work:
    return _predicting_admissions(tables, counts=True)


def survival_with_admissions(tables: Tables) -> Work:
    return _predicting_admissions(tables, counts=False)


def _predicting_for_one(tables: Tables, median: bool) -> Work:
    X, y = _cohort(tables, events=tables["events"])
    model = sj.JointModelPredictor(["m"]).fit(X, y)
    if median:
        # In a small study the upper limit may never be reached.
        return lambda n_jobs: Answer(sj.predict_median_interval(model, X[:1], landmark=0).to_numpy()[0, :2])
    return lambda n_jobs: Answer(sj.predict_risk_interval(model, X[:1], 5, landmark=0).to_numpy().ravel())


def median_interval(tables: Tables) -> Work:
    return _predicting_for_one(tables, median=True)


def risk_interval(tables: Tables) -> Work:
    return _predicting_for_one(tables, median=False)


def admissions_alone(tables: Tables) -> Work:
    ends = pd.concat([tables["events"].assign(event=1), tables["subjects"][["id", "time"]].assign(event=0)])
    rows = ends.sort_values(["id", "time"]).merge(tables["subjects"][["id", "x", "age"]])
    rows["start"] = rows.groupby("id")["time"].shift(fill_value=0)
    names = {"id": "id", "start": "start", "stop": "time", "event": "event", "baseline": ["x", "age"]}
    return fitting(sj.FrailtyPHRegressor(), *sj.from_start_stop(rows, **names, recurrent=True))


def joint_states(tables: Tables) -> Work:
    return fitting(
        sj.JointModelPredictor(["m"]), *_cohort(tables, events=tables["events"]), ["start -> illness"]
    )


def joint_death(tables: Tables) -> Work:
    return fitting(sj.JointModelPredictor(["m"]), *_cohort(tables))


def _examined(tables: Tables, exact: bool) -> tuple[pd.DataFrame, pd.DataFrame]:
    if exact:
        return _cohort(tables, "event", event_time="exact", late_visits="drop")
    return _cohort(tables, "event", event_after="after")


def spline_intervals(tables: Tables) -> Work:
    return fitting(sj.FrailtyPHRegressor(baseline="spline"), *_examined(tables, exact=False))


def spline_exact(tables: Tables) -> Work:
    return fitting(sj.FrailtyPHRegressor(baseline="spline"), *_examined(tables, exact=True))


def joint_intervals(tables: Tables) -> Work:
    return fitting(sj.JointModelPredictor(["m"]), *_examined(tables, exact=False))


def joint_exact(tables: Tables) -> Work:
    return fitting(sj.JointModelPredictor(["m"]), *_examined(tables, exact=True))


_SHARED, _JOINT = Job(admissions_and_death, admissions, 10_000), Job(joint_states, illness, 10_000)

CASES = {
    "states": beside_peer(
        "Illness and death, Cox, {:,} subjects, with state probabilities for one in 100",
        Job(cox_states, illness_in_days, 100_000),
        *("Multi-state `coxph` and `survfit`", "survival", "states"),
        target=20,
        tolerance=0.003,
    ),
    "states-growth": growth(
        "The same, {:,} subjects", Job(cox_states, illness_in_days, 1_000_000), target=12
    ),
    "state-risks-growth": growth(
        "Risks from an illness-death Cox model, {:,} subjects", Job(cox_risks, illness, 20_000), target=15
    ),
    "event-count": Case(
        "Expected admissions under a shared frailty, {:,} subjects",
        Job(expected_admissions, admissions, 2_000),
        "Ours, survival alone",
        Job(survival_with_admissions, admissions, 2_000),
    ),
    "median-interval": Case(
        "One patient's median with its interval, from a joint illness-death model of {:,} subjects",
        Job(median_interval, illness, 1_000),
        "Ours, one risk with its interval",
        Job(risk_interval, illness, 1_000),
        target=10,
    ),
    "admissions": Case(
        "Admissions and death with a shared frailty, {:,} subjects",
        _SHARED,
        "Ours, the admissions alone",
        Job(admissions_alone, admissions, 10_000),
        target=5,
    ),
    "admissions-growth": growth(
        "The same, {:,} subjects", Job(admissions_and_death, admissions, 100_000), target=12
    ),
    "joint-states": Case(
        "Joint fit with three transitions, {:,} subjects",
        _JOINT,
        "Ours, death alone",
        Job(joint_death, illness, 10_000),
        target=15,
    ),
    "joint-states-growth": growth("The same, {:,} subjects", Job(joint_states, illness, 100_000), target=12),
    "intervals": Case(
        "Spline baseline with a step covariate, interval-censored, {:,} subjects",
        Job(spline_intervals, examinations, 100_000),
        "Ours, exact times",
        Job(spline_exact, examinations, 100_000),
        target=2,
    ),
    "joint-intervals": Case(
        "Joint fit, interval-censored, {:,} subjects",
        Job(joint_intervals, examinations, 10_000),
        "Ours, exact times",
        Job(joint_exact, examinations, 10_000),
        target=2,
    ),
}
