"""Each extension of the joint model, against one straight marker on the same subjects."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.base import clone

import sksurvjm as sj
from benchmarks.case import Case, Job, growth
from benchmarks.data import Tables
from benchmarks.measure import Work
from benchmarks.ours import fitting
from validation.real_markers import draw, true_model

_TITLES = {
    "wandering": "a wandering marker",
    "unsteady": "a noise for each subject",
    "curved": "a U-shaped risk",
    "visits": "informative visits",
}


def _tables(truth: sj.JointModelPredictor, X: pd.DataFrame, y: pd.DataFrame) -> Tables:
    values = truth.residuals(X, y, kind="marker")["observed"].droplevel("marker")
    return {
        "subjects": y.assign(x=X["x"]).reset_index(),
        "visits": values.rename("m").rename_axis(["id", "t"]).reset_index(),
    }


def drawn(kind: str, n: int) -> Tables:
    truth = true_model(kind)
    return _tables(truth, *draw(truth, n, np.random.default_rng(0)))


def monitored(n: int) -> Tables:
    """Three hundred subjects, with `n` measurements each if they survive."""
    truth, rng = true_model("wandering"), np.random.default_rng(0)
    return _tables(truth, *truth.simulate(draw(truth, 300, rng)[0], 8, np.linspace(0, 8, n), rng))


def fit(kind: str, tables: Tables) -> Work:
    subjects, visits = tables["subjects"], tables["visits"]
    X, y = sj.make_cohort(
        subjects,
        visits,
        id="id",
        visit_time="t",
        event_time="time",
        event="event",
        baseline=["x"],
        varying=["m"],
    )
    return fitting(clone(true_model(kind)).set_params(baseline="spline"), X, y)


CASES = {
    f"joint-{kind}": Case(
        f"Joint fit with {title}, {{:,}} subjects",
        Job(partial(fit, kind), partial(drawn, kind), 3_000),
        "Ours, a straight marker",
        Job(partial(fit, "straight"), partial(drawn, kind), 3_000),
        target=30,
    )
    for kind, title in _TITLES.items()
} | {
    "joint-monitored": growth(
        "Joint fit with a wandering marker, {:,} measurements each",
        Job(partial(fit, "wandering"), monitored, 1_000),
        target=10,
    )
}
