"""Observed and adjusted curves: their intervals, contrasts and tests."""

import numpy as np
import pandas as pd

import sksurvjm as sj
from validation.scoring import Replicate, Score, score

TIME, FOLLOW_UP = 4.0, 8.0


class Confounded:
    """Older subjects are treated more often, and fail sooner. A second cause may compete."""

    rival = "Observed curves"

    def __init__(
        self,
        n_subjects: int,
        population: int,
        rng: np.random.Generator,
        competing: float = 0.0,
        baseline: str = "auto",
    ) -> None:
        self.n_subjects, self.competing, self.baseline = n_subjects, competing, baseline
        age, weight = np.polynomial.hermite_e.hermegauss(40)
        rate = np.array([_rate(arm, age) for arm in (0, 1)])
        total, weight = rate + competing, weight / weight.sum()
        self.risk = (rate / total * -np.expm1(-total * TIME)) @ weight
        self.mean = TIME - (rate / total * (TIME + np.expm1(-total * TIME) / total)) @ weight

    def replicate(self, rng: np.random.Generator) -> Replicate:
        age = rng.normal(size=self.n_subjects)
        X = pd.DataFrame({"arm": 1 * (rng.logistic(size=len(age)) < age), "age": age})
        rate = _rate(X["arm"].to_numpy(), age)
        time, end = rng.exponential(1 / (rate + self.competing)), _end(len(age), rng)
        cause = 1 + (rng.random(len(age)) * (rate + self.competing) > rate)
        y = pd.DataFrame({"event": cause * (time < end), "time": np.minimum(time, end)})
        model = sj.FrailtyPHRegressor(baseline=self.baseline).fit(X, y)
        own, crude = sj.adjusted_curves(model, X, "arm"), sj.observed_curves(X, y, by="arm")
        scores, rival = (_score_curves(curves, self.risk, self.mean) for curves in (own, crude))
        return Replicate(model.converged_, False, np.count_nonzero(y["event"]), scores, rival[1:2])


class Randomised:
    """Two arms with one constant hazard, whose events are seen at examinations, or compete within centres."""

    rival = ""

    def __init__(self, n_subjects: int, population: int, rng: np.random.Generator, design: str) -> None:
        self.n_subjects, self.design = n_subjects, design

    def replicate(self, rng: np.random.Generator) -> Replicate:
        n, rate, share, centre = self.n_subjects, 0.2, 1.0, None
        arm, time = np.arange(n) % 2, rng.exponential(1 / rate, n)
        if self.design == "centres":
            # Each of 30 centres gives one arm, and has its own mix of the two causes.
            centre, share, end = np.arange(n) % 30, 0.5, _end(n, rng)
            cause = 1 + (rng.random(n) > rng.beta(4, 4, 30)[centre])
            y = pd.DataFrame({"event": cause * (time < end), "time": np.minimum(time, end)})
        else:
            if self.design == "yearly":  # each examination is missed by a third
                visits = np.arange(1.0, FOLLOW_UP + 1) * (rng.random((n, int(FOLLOW_UP))) > 1 / 3)
            else:
                visits = np.cumsum(rng.uniform(0.5, 2.5, (n, 5)), axis=1)
            clear = np.where(visits < time[:, None], visits, 0).max(axis=1)
            found = np.where(visits >= time[:, None], visits, np.inf).min(axis=1)
            y = pd.DataFrame(
                {"event": found < np.inf, "after": clear, "time": np.where(found < np.inf, found, clear)}
            )
            arm, y = arm[y["time"] > 0], y[y["time"] > 0]
        curves = sj.observed_curves(y[[]], y, by=arm, groups=centre)
        risk, mean = share * -np.expm1(-rate * TIME), TIME - share * (TIME + np.expm1(-rate * TIME) / rate)
        scores = _score_curves(curves, np.full(2, risk), np.full(2, mean))
        scores.append(Score("test of the arms", 0.0, np.nan, float(curves.test().p >= 0.05)))
        return Replicate(True, False, np.count_nonzero(y["event"]), scores, [])


def _rate(arm: np.ndarray | int, age: np.ndarray) -> np.ndarray:
    return 0.15 * np.exp(0.8 * age - 0.5 * arm)


def _end(n: int, rng: np.random.Generator) -> np.ndarray:
    return np.minimum(rng.uniform(0, 2 * FOLLOW_UP, n), FOLLOW_UP)


def _score_curves(curves: sj.curves.RiskCurves, risk: np.ndarray, mean: np.ndarray) -> list[Score]:
    truth = {
        "risk difference": risk[1] - risk[0],
        "risk ratio": risk[1] / risk[0],
        "restricted mean difference": mean[1] - mean[0],
    }
    found, first = curves.contrast(TIME).loc[1], curves.at(TIME).iloc[0]
    scores = [
        score(name, value, *found.loc[name, ["estimate", "lower", "upper"]]) for name, value in truth.items()
    ]
    return [score("risk in the first arm", risk[0], *first[["risk", "lower", "upper", "se"]]), *scores]
