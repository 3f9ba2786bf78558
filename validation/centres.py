"""The scenarios with patients in centres."""

import numpy as np
import pandas as pd

import sksurvjm as sj
from validation.scoring import (
    HORIZON,
    LANDMARK,
    NEW_SUBJECTS,
    Replicate,
    score,
    score_parameters,
    score_risks,
)

RATE, COEF = 0.15, {"x": 0.5, "teaching": -0.3}
SIZES, VARIANCES = (
    {"hospital": 30, "ward": 120, "surgeon": 60},
    {"hospital": 0.2, "ward": 0.15, "surgeon": 0.15},
)


class Centres:
    """Wards nested in hospitals, half of which teach, and surgeons who work in all of them."""

    rival = "A Cox model"

    def __init__(self, n_subjects: int, population: int, rng: np.random.Generator) -> None:
        self.n_subjects = n_subjects

    def replicate(self, rng: np.random.Generator) -> Replicate:
        n = self.n_subjects
        ward, surgeon = (rng.integers(SIZES[name], size=n) for name in ("ward", "surgeon"))
        X = pd.DataFrame({"x": rng.normal(size=n), "teaching": ward // 4 % 2})
        X = X.assign(hospital=ward // 4, ward=ward, surgeon=surgeon)
        effects = {name: rng.normal(0, np.sqrt(VARIANCES[name]), size) for name, size in SIZES.items()}
        time = rng.exponential(1 / (_rate(X) * np.exp(sum(own[X[name]] for name, own in effects.items()))))
        end = rng.uniform(3, 12, n)
        y = pd.DataFrame({"event": time < end, "time": np.minimum(time, end)})

        model = sj.FrailtyPHRegressor(cluster=list(SIZES)).fit(X, y)
        hazard = {("hazard", name): value for name, value in COEF.items()}
        variances = {("frailty", f"variance: {name}"): value for name, value in VARIANCES.items()}
        scores = score_parameters(model.summary(), hazard | variances)
        new = pd.DataFrame({"x": rng.normal(size=NEW_SUBJECTS), "teaching": np.arange(NEW_SUBJECTS) % 2})
        scores.append(score_risks(model, new, _risk_at_new_centres(new)))
        wards = np.log(model.frailties_.loc["ward", ["lower", "upper"]])
        truth = effects["ward"][wards.index.to_numpy(int)]
        scores.append(score("wards' effects", truth, wards.mean(axis=1), wards["lower"], wards["upper"]))
        rival = score_parameters(sj.FrailtyPHRegressor().fit(X[list(COEF)], y).summary(), hazard)
        return Replicate(model.converged_, model.at_boundary_, y["event"].sum(), scores, rival)


class JointCentres:
    """Twenty centres that read a marker with errors of their own, which leaves its mean as it is."""

    rival = "Without `cluster`"

    def __init__(self, n_subjects: int, population: int, rng: np.random.Generator) -> None:
        self.n_subjects = n_subjects

    def replicate(self, rng: np.random.Generator) -> Replicate:
        subjects, visits, truth = sj.datasets.make_joint(
            self.n_subjects, association=0, random_state=rng, return_truth=True
        )
        visits["m1"] += rng.normal(0, 0.5, 20)[visits["id"] % 20]
        X, y = sj.make_cohort(
            subjects.assign(centre=subjects["id"] % 20),
            visits,
            id="id",
            visit_time="t",
            event_time="time",
            event="event",
            baseline=["x", "age", "centre"],
            varying=["m1"],
        )
        model, rival = (
            sj.JointModelPredictor(["m1"], formula="x + age", baseline="weibull", cluster=cluster).fit(X, y)
            for cluster in ("centre", None)
        )
        wanted = truth.coef[["hazard", "m1"]].to_dict()
        scores, others = (score_parameters(each.summary(), wanted) for each in (model, rival))
        return Replicate(model.converged_, model.at_boundary_, y["event"].sum(), scores, others)


def _rate(X: pd.DataFrame) -> pd.Series:
    return RATE * np.exp(X[list(COEF)] @ pd.Series(COEF))


def _risk_at_new_centres(X: pd.DataFrame) -> np.ndarray:
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    rates = np.outer(_rate(X), np.exp(np.sqrt(sum(VARIANCES.values())) * nodes))
    return 1 - np.exp(-rates * (LANDMARK + HORIZON)) @ weights / (np.exp(-rates * LANDMARK) @ weights)
