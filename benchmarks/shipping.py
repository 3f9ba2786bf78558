"""Scoring today's patients from raw tables, with a model and a recipe that came from a file."""

from collections.abc import Callable
from functools import partial
from io import BytesIO

import pandas as pd

import sksurvjm as sj
from benchmarks import data
from benchmarks.case import Case, Job
from benchmarks.data import HORIZON, LANDMARK, Tables
from benchmarks.measure import Answer, Work

NAMES = {"id": "id", "visit_time": "taken", "baseline": ["x", "age"], "varying": ["m1"]}
NAMES |= {"origin": "enrolled", "time_unit": "years"}
OUTCOME = {"event_time": "left", "event": "event"}
ENROLLED, TODAY = pd.Timestamp("2020-01-01"), "2022-01-01"  # which is `LANDMARK` years on


def dated(n: int) -> Tables:
    tables = data.histories(max(n, 500))
    tables["new_subjects"] = tables["new_subjects"].head(n)
    tables["new_visits"] = tables["new_visits"][
        lambda visits: visits["id"].isin(tables["new_subjects"]["id"])
    ]
    for name, table in tables.items():
        column, date = ("t", "taken") if "visits" in name else ("time", "left")
        tables[name] = table.assign(**{date: ENROLLED + pd.to_timedelta(365 * table[column], "D")})
    tables["subjects"] = tables["subjects"].assign(enrolled=ENROLLED)
    tables["new_subjects"] = tables["new_subjects"][["id", "x", "age"]].assign(enrolled=ENROLLED)
    return tables


def _fit(tables: Tables) -> sj.JointModelPredictor:
    X, y = sj.make_cohort(tables["subjects"], tables["visits"], **NAMES, **OUTCOME)
    return sj.JointModelPredictor(["m1"]).fit(X, y)


def loaded(tables: Tables) -> Work:
    file = BytesIO()
    sj.save(_fit(tables), file, recipe=sj.Recipe(**NAMES, **OUTCOME))
    model, recipe = sj.load(BytesIO(file.getvalue())), sj.load_recipe(BytesIO(file.getvalue()))
    return _scoring(tables, model, partial(recipe.nest_visits, at=TODAY), "last_visit")


def bare(tables: Tables) -> Work:
    return _scoring(tables, _fit(tables), partial(sj.nest_visits, **NAMES), LANDMARK)


def _scoring(
    tables: Tables, model: sj.JointModelPredictor, nest: Callable[..., pd.DataFrame], landmark: float | str
) -> Work:
    def work(n_jobs: int) -> Answer:
        X = nest(tables["new_subjects"], tables["new_visits"])
        return Answer(sj.predict_risk(model.set_params(n_jobs=n_jobs), X, HORIZON, landmark=landmark))

    return work


def _case(title: str, size: int) -> Case:
    against = "Ours, `nest_visits` and `predict_risk`"
    return Case(title, Job(loaded, dated, size), against, Job(bare, dated, size), target=1.5, tolerance=1e-9)


CASES = {
    "score-one": _case("A loaded joint model and recipe score one patient at a date", 1),
    "score-many": _case("The same, {:,} patients in one call", 100_000),
}
