"""The scenarios with a gamma frailty."""

from typing import Any

import numpy as np
import pandas as pd

import sksurvjm as sj
from validation.scoring import (
    HORIZON,
    LANDMARK,
    NEW_SUBJECTS,
    Replicate,
    score_accuracy,
    score_parameters,
    score_risks,
    true_accuracy,
)

COVARIATES = ["x1", "x2"]


class Truncation:
    """Clusters of three, seen only if every member was event-free at their own late entry."""

    rival = '`pre_entry="entrants"`'

    def __init__(self, n_subjects: int, population: int, rng: np.random.Generator) -> None:
        self.n_subjects = n_subjects

    def replicate(self, rng: np.random.Generator) -> Replicate:
        table, truth = sj.datasets.make_frailty(
            self.n_subjects // 3, max_entry=12, follow_up=18, random_state=rng, return_truth=True
        )
        X, y = table[[*COVARIATES, "cluster"]], table[["event", "time", "entry"]]
        model = sj.FrailtyPHRegressor(cluster="cluster").fit(X, y)
        rival = sj.FrailtyPHRegressor(cluster="cluster", pre_entry="entrants").fit(X, y)
        new = sj.datasets.make_frailty(NEW_SUBJECTS, 1, random_state=rng)[X.columns]
        scores = score_parameters(model.summary(), _parameters(truth))
        scores.append(score_risks(model, new, _marginal_risk(truth, new, 0)))
        others = score_parameters(rival.summary(), _parameters(truth))
        return Replicate(model.converged_, model.at_boundary_, y["event"].sum(), scores, others)


class Recurrences:
    """Recurrent events on calendar time, with a frailty for each subject."""

    rival = ""

    def __init__(self, n_subjects: int, population: int, rng: np.random.Generator) -> None:
        self.n_subjects = n_subjects
        table, X, y, truth = self._draw(population, rng)
        at_risk = (y["time"] > LANDMARK).to_numpy()
        past = table["event"].where(table["stop"] <= LANDMARK, 0).groupby(table["id"]).sum()
        self.accuracy = true_accuracy(_conditional_risk(truth, X)[at_risk])
        self.new, self.risk = X[at_risk], _marginal_risk(truth, X, past.to_numpy())[at_risk]

    @staticmethod
    def _draw(n: int, rng: np.random.Generator) -> tuple[Any, ...]:
        table, truth = sj.datasets.make_frailty(n, 1, recurrent=True, random_state=rng, return_truth=True)
        X, y = sj.from_start_stop(
            table, id="id", start="start", stop="stop", event="event", baseline=COVARIATES, recurrent=True
        )
        return table, X, y, truth

    def replicate(self, rng: np.random.Generator) -> Replicate:
        table, X, y, truth = self._draw(self.n_subjects, rng)
        model = sj.FrailtyPHRegressor().fit(X, y)
        chosen = rng.choice(len(self.new), NEW_SUBJECTS, replace=False)
        scores = [
            *score_parameters(model.summary(), _parameters(truth)),
            score_risks(model, self.new.iloc[chosen], self.risk[chosen]),
            *score_accuracy(X, y, _conditional_risk(truth, X), self.accuracy),
        ]
        return Replicate(model.converged_, model.at_boundary_, table["event"].sum(), scores, [])


def _parameters(truth: Any) -> dict[tuple[str, str], float]:
    hazard = {("hazard", name): value for name, value in truth.coef.items()}
    return hazard | {("frailty", "variance"): truth.variance}


def _cumulative_hazards(truth: Any, X: pd.DataFrame) -> np.ndarray:
    """At the two ends of the window, for a frailty of 1."""
    baseline = truth.rate * np.array([LANDMARK, LANDMARK + HORIZON]) ** truth.shape
    return np.outer(baseline, np.exp(X[COVARIATES] @ truth.coef))


def _conditional_risk(truth: Any, X: pd.DataFrame) -> np.ndarray:
    start, end = _cumulative_hazards(truth, X)
    return -np.expm1(truth.frailties.to_numpy() * (start - end))


def _marginal_risk(truth: Any, X: pd.DataFrame, past_events: Any) -> np.ndarray:
    """Given the events up to the landmark the frailty is still gamma, so the risk has a closed form."""
    start, end = 1 + truth.variance * _cumulative_hazards(truth, X)
    return 1 - (start / end) ** (1 / truth.variance + past_events)
