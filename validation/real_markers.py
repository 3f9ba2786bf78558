"""Markers that wander, vary in noise or act non-linearly, informative visits, and tests for them."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

import sksurvjm as sj
from validation.scoring import (
    HORIZON,
    LANDMARK,
    NEW_SUBJECTS,
    Replicate,
    Score,
    score_parameters,
    score_risks,
)

FOLLOW_UP = 8.0


def true_model(kind: str) -> sj.JointModelPredictor:
    """Return the model of a `kind`: straight, wandering, unsteady, curved or visits."""
    coef, own, variances = (
        {"x": 0.4, "value(m)": 0.8},
        {"Intercept": 0.0, "time": 0.1, "residual_sd": 0.6},
        [1.0, 0.04],
    )
    marker, options = sj.Marker("m"), dict[str, Any]()
    if kind == "wandering":
        marker, own["process_sd"] = sj.Marker("m", process="brownian"), 0.5
    elif kind == "unsteady":
        marker = sj.Marker("m", noise="subject", association=["value", "variability"])
        coef["variability(m)"], variances = 1.0, [0.25, *variances]
    elif kind == "curved":
        coef |= {"value(m)": 0.2, "I(value(m) ** 2)": 0.3}
        options["formula"] = "x + I(value(m) ** 2)"
    elif kind == "visits":
        options["visit_parameters"] = {
            "coef": {"x": 0.0, "value(m)": 0.5},
            "baseline": {"rate": 1.5},
            "variance": 0.16,
        }
    return sj.JointModelPredictor.from_parameters(
        coef,
        markers=[marker],
        marker_parameters={"m": own},
        baseline_parameters={"rate": 0.05},
        random_effects_covariance=np.diag(variances),
        **options,
    )


def draw(
    truth: sj.JointModelPredictor, n: int, rng: np.random.Generator
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Draw a cohort seen at entry, then about twice in a unit of time unless visits are informative."""
    subjects = pd.DataFrame(
        {"id": np.arange(n), "x": rng.normal(size=n), "t": 0.0, "m": 0.0, "time": 1.0, "event": 1}
    )
    X, _ = sj.make_cohort(
        subjects, id="id", visit_time="t", event_time="time", event="event", baseline=["x"], varying=["m"]
    )
    visits = None if truth.visits == "informative" else np.cumsum(rng.exponential(0.5, (n, 40)), axis=1)
    return truth.simulate(X, np.minimum(rng.exponential(25, n), FOLLOW_UP), visits, rng)


class RealMarker:
    """One kind of marker, fitted with its own setting and the default baseline."""

    rival = "A straight marker"

    def __init__(self, n_subjects: int, population: int, rng: np.random.Generator, kind: str) -> None:
        self.n_subjects, self.truth = n_subjects, true_model(kind)
        X, y = draw(self.truth, min(population, 2000), rng)
        self.new = sj.as_of(X[(y["time"] > LANDMARK).to_numpy()], LANDMARK)
        self.risk = sj.predict_risk(self.truth, self.new, HORIZON, landmark=LANDMARK).to_numpy()
        stated = self.truth.summary()["coef"].items()
        self.parameters = {key: value for key, value in stated if not key[0].startswith("baseline")}

    def replicate(self, rng: np.random.Generator) -> Replicate:
        X, y = draw(self.truth, self.n_subjects, rng)
        model, plain = (
            clone(self.truth).set_params(baseline="spline").fit(X, y),
            sj.JointModelPredictor(["m"]).fit(X, y),
        )
        chosen = rng.choice(len(self.new), NEW_SUBJECTS, replace=False)
        new = self.new.iloc[chosen], self.risk[chosen]
        scores = [*score_parameters(model.summary(), self.parameters), score_risks(model, *new)]
        return Replicate(
            model.converged_, model.at_boundary_, y["event"].sum(), scores, [score_risks(plain, *new)]
        )


class Assumptions:
    """`check_assumptions` where all of them hold; a test covers the truth if it does not reject at 5%."""

    rival = ""

    def __init__(self, n_subjects: int, population: int, rng: np.random.Generator) -> None:
        self.n_subjects, self.truth = n_subjects, true_model("straight")

    def replicate(self, rng: np.random.Generator) -> Replicate:
        X, y = draw(self.truth, self.n_subjects, rng)
        model = sj.JointModelPredictor(["m"]).fit(X, y)
        found = model.check_assumptions(X, y).loc["m", "p"]
        scores = [Score(f"test of {name!r}", np.nan, np.nan, p >= 0.05) for name, p in found.items()]
        return Replicate(model.converged_, model.at_boundary_, y["event"].sum(), scores, [])
