"""Small cohorts for the tests of the joint model."""

import numpy as np
import pandas as pd

import sksurvjm as sj


def simulated(n, seed=0, **options):
    subjects, visits, truth = sj.datasets.make_joint(n, random_state=seed, return_truth=True, **options)
    return *cohort(subjects, visits), truth


def cohort(subjects, visits, baseline=("x", "age")):
    return sj.make_cohort(
        subjects,
        visits,
        id="id",
        visit_time="t",
        event_time="time",
        event="event",
        entry_time="entry" if "entry" in subjects else None,
        event_codes={k: k for k in range(subjects["event"].max() + 1)},
        baseline=list(baseline),
        varying=list(visits.columns[2:]),
    )


def one_subject(t, time, event=1, entry=None, x=0.7, **fields):
    subjects = pd.DataFrame({"id": [1], "time": time, "event": event, "x": x})
    visits = pd.DataFrame({"id": 1, "t": np.asarray(t, dtype=float), **fields})
    return cohort(subjects if entry is None else subjects.assign(entry=entry), visits, ["x"])


def line_model(
    coef=None, family=None, own=None, covariance=((0.8, 0.05), (0.05, 0.06)), marker=None, **options
):
    """A marker `m` with mean 0.5 + 0.2 t, and a Weibull hazard."""
    options.setdefault("baseline_parameters", {"rate": 0.05, "shape": 1.4})
    return sj.JointModelPredictor.from_parameters(
        coef or {"x": 0.4, "value(m)": 0.8},
        markers=[sj.Marker("m", family=family, **(marker or {}))],
        marker_parameters={
            "m": {"Intercept": 0.5, "time": 0.2, **({"residual_sd": 0.4} if own is None else own)}
        },
        baseline="weibull",
        random_effects_covariance=covariance,
        **options,
    )
