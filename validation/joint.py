"""The scenarios of the joint model."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

import sksurvjm as sj
from validation.scoring import (
    HORIZON,
    LANDMARK,
    NEW_SUBJECTS,
    Replicate,
    Score,
    score,
    score_accuracy,
    score_parameters,
    score_risks,
    true_accuracy,
)

COVARIATES = ["x", "age"]
POOL = 10_000  # the new subjects whose true risk is computed, once


class Joint:
    """A cohort from `make_joint`, which takes the `design`."""

    rival = "Last value carried forward"

    def __init__(self, n_subjects: int, population: int, rng: np.random.Generator, **design: Any) -> None:
        self.n_subjects, self.design = n_subjects, design
        X, y, self.truth = self._draw(population, rng)
        at_risk = np.flatnonzero((y.get("entry", 0) <= LANDMARK) & (y["time"] > LANDMARK))
        self.accuracy = true_accuracy(self.truth.risk(LANDMARK, HORIZON)[at_risk])
        self.new = sj.as_of(X.iloc[at_risk[:POOL]], LANDMARK)
        self.effects = self.truth.random_effects[at_risk[:POOL]]
        self.risk = sj.predict_risk(true_model(self.truth), self.new, HORIZON, landmark=LANDMARK).to_numpy()

    def _draw(self, n: int, rng: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame, Any]:
        subjects, visits, truth = sj.datasets.make_joint(
            n, random_state=rng, return_truth=True, **self.design
        )
        X, y = sj.make_cohort(
            subjects,
            visits,
            id="id",
            visit_time="t",
            event_time="time",
            event="event",
            event_codes={code: code for code in range(len(_hazards(truth)) + 1)},
            entry_time="entry" if "entry" in subjects else None,
            baseline=COVARIATES,
            varying=list(truth.families),
        )
        return X, y, truth

    def replicate(self, rng: np.random.Generator) -> Replicate:
        X, y, truth = self._draw(self.n_subjects, rng)
        model = sj.JointModelPredictor(_markers(truth)).fit(X, y)
        chosen = rng.choice(len(self.new), NEW_SUBJECTS, replace=False)
        scores = [
            *score_parameters(model.summary(), _parameters(truth)),
            score_risks(model, self.new.iloc[chosen], self.risk[chosen]),
            *self._score_forecasts(model, chosen, rng),
            *score_accuracy(X, y, truth.risk(LANDMARK, HORIZON), self.accuracy),
        ]
        events = (y["event"] > 0).sum()
        return Replicate(model.converged_, model.at_boundary_, events, scores, _carry_forward(X, y, truth))

    def _score_forecasts(self, model: Any, chosen: np.ndarray, rng: np.random.Generator) -> list[Score]:
        time, scores = LANDMARK + HORIZON, []
        forecasts = model.predict_markers(self.new.iloc[chosen], [time])
        for k, (name, family) in enumerate(self.truth.families.items()):
            line = self.truth.coef[name].to_numpy() + self.effects[chosen, 2 * k : 2 * k + 2]
            found, link = forecasts.xs(name, level="marker"), line @ [1, time]
            mean = expit(link) if family["family"] == "bernoulli" else link
            scores.append(
                score(f"forecast of {name}, mean", mean, *found[["mean", "lower", "upper"]].T.values)
            )
            # No interval for a new 0 or 1 can have 95% coverage.
            if "sigma" in family:
                new, limits = rng.normal(mean, family["sigma"]), found[["mean", "new_lower", "new_upper"]]
                scores.append(score(f"forecast of {name}, new measurement", new, *limits.T.values))
        return scores


def true_model(truth: Any) -> sj.JointModelPredictor:
    hazards = [truth.coef[part].to_dict() for part in _hazards(truth)]
    return sj.JointModelPredictor.from_parameters(
        hazards,
        markers=_markers(truth),
        marker_parameters={
            name: truth.coef[name].to_dict() | ({"residual_sd": family["sigma"]} if "sigma" in family else {})
            for name, family in truth.families.items()
        },
        baseline="weibull",
        baseline_parameters=[{"rate": truth.rate, "shape": truth.shape}] * len(hazards),
        random_effects_covariance=truth.covariance,
    )


def _markers(truth: Any) -> list[sj.Marker]:
    return [sj.Marker(name, family=family["family"]) for name, family in truth.families.items()]


def _hazards(truth: Any) -> list[str]:
    return [part for part in truth.coef.index.unique("part") if part.startswith("hazard")]


def _parameters(truth: Any) -> dict[tuple[str, str], float]:
    """Return every parameter but the baseline's, since the fitted spline has others than the true Weibull."""
    effects = [f"{marker}: {term}" for marker in truth.families for term in ("Intercept", "time")]
    sd = np.sqrt(np.diag(truth.covariance))
    variance = {
        f"residual_sd({name})": one["sigma"] for name, one in truth.families.items() if "sigma" in one
    }
    variance |= {f"sd({name})": value for name, value in zip(effects, sd, strict=True)}
    for i, j in zip(*np.tril_indices(len(sd), -1), strict=True):
        variance[f"corr({effects[j]}, {effects[i]})"] = truth.covariance[i, j] / (sd[i] * sd[j])
    return truth.coef.to_dict() | {("variance", name): value for name, value in variance.items()}


def _carry_forward(X: pd.DataFrame, y: pd.DataFrame, truth: Any) -> list[Score]:
    """Score Cox's model of the last measurements, if these are on the scale of the true associations."""
    if any(family["family"] != "gaussian" for family in truth.families.values()):
        return []
    summary = sj.FrailtyPHRegressor(frailty=None).fit(X, y).summary()
    summary = summary.rename({name: f"value({name})" for name in truth.families}, level="term")
    return score_parameters(summary, truth.coef[_hazards(truth)].to_dict())
