"""The seeded data of the benchmarks: named tables, as a user would hold them."""

import numpy as np
import pandas as pd

import sksurvjm as sj

Tables = dict[str, pd.DataFrame]

LANDMARK, HORIZON = 2.0, 3.0


def cohort(tables: Tables) -> tuple[pd.DataFrame, pd.DataFrame]:
    subjects, visits = tables["subjects"], tables["visits"]
    return sj.make_cohort(
        subjects,
        visits,
        id="id",
        visit_time="t",
        event_time="time",
        event="event",
        baseline=["x", "age"],
        varying=list(visits.columns.drop(["id", "t"])),
    )


def one_marker(n: int) -> Tables:
    subjects, visits = sj.datasets.make_joint(n, random_state=0)
    return {"subjects": subjects, "visits": visits}


def five_markers(n: int) -> Tables:
    subjects, visits = sj.datasets.make_joint(n, markers=5, random_state=0)
    return {"subjects": subjects, "visits": visits}


def pbc(n: int) -> Tables:
    """The first `n` patients, named as the simulated tables are: ``x`` is treatment, ``m1`` log bilirubin."""
    names = {"trt": "x", "years": "time", "death": "event", "year": "t"}
    names |= {"log_bili": "m1", "albumin": "m2", "ascites": "m3"}
    names |= {"log_protime": "m4", "hepato": "m5", "spiders": "m6"}
    table = sj.datasets.load_pbc().rename(columns=names).query("id <= @n")
    subjects = table.drop_duplicates("id")[["id", "x", "age", "time", "event"]]
    return {"subjects": subjects, "visits": table[["id", "t", *(f"m{k}" for k in range(1, 7))]]}


def histories(n: int) -> Tables:
    """A cohort to train on, and `n` other subjects who are event-free at the landmark."""
    subjects, visits = sj.datasets.make_joint(2 * n, random_state=1)
    subjects = subjects[subjects["time"] > LANDMARK].head(n)
    visits = visits[visits["id"].isin(subjects["id"]) & (visits["t"] <= LANDMARK)]
    return one_marker(min(n, 500)) | {"new_subjects": subjects, "new_visits": visits}


def start_stop(n: int) -> Tables:
    """About `n` start-stop rows, and the tables that they come from."""
    tables = one_marker(n // 6)
    return tables | {"rows": sj.StartStopSplitter().to_table(*cohort(tables)).astype({"event": int})}


def one_row_each(n: int) -> Tables:
    subjects, _ = sj.datasets.make_joint(n, visit_interval=10, random_state=0)
    return {"rows": subjects[["x", "age", "time", "event"]].astype({"event": int})}


def gamma_clusters(n: int) -> Tables:
    return _clusters(n, "gamma")


def lognormal_clusters(n: int) -> Tables:
    return _clusters(n, "lognormal")


def _clusters(n: int, frailty: str) -> Tables:
    coef = [0.5, -0.5, 0.3, -0.3, 0.2, -0.2, 0.1, -0.1, 0, 0]
    rows = sj.datasets.make_frailty(n // 10, 10, frailty=frailty, coef=coef, random_state=0)
    return {"rows": rows.drop(columns="id")}


def centres(n: int) -> Tables:
    """Regions of 20,000 rows, each with 10 hospitals, 50 wards, and 60 surgeons who work in all of them.

    With many more levels than that, coxme does not finish in reasonable time.
    """
    rng, region = np.random.default_rng(0), np.arange(n) // 20_000
    ward, surgeon = (region * size + rng.integers(size, size=n) for size in (50, 60))
    rows = pd.DataFrame(rng.normal(size=(n, 10)), columns=[f"x{k}" for k in range(1, 11)])
    log_rate = rows @ np.array([0.5, -0.5, 0.3, -0.3, 0.2, -0.2, 0.1, -0.1, 0, 0])
    for name, level, sd in [("hospital", ward // 5, 0.5), ("ward", ward, 0.4), ("surgeon", surgeon, 0.3)]:
        rows[name] = level
        log_rate += rng.normal(0, sd, level.max() + 1)[level]
    time, end = rng.exponential(5 * np.exp(-log_rate)), rng.uniform(2, 10, n)
    return {"rows": rows.assign(event=(time < end).astype(int), time=np.minimum(time, end))}


def risks(n: int) -> Tables:
    """Outcomes, with each subject's true risk from time 0."""
    subjects, _, truth = sj.datasets.make_joint(n, visit_interval=10, random_state=0, return_truth=True)
    return {"subjects": subjects[["event", "time"]].assign(risk=truth.risk(0, HORIZON))}
