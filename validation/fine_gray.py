"""Fine and Gray's model, on the mixture with which they tested it."""

import numpy as np
import pandas as pd

import sksurvjm as sj
from validation.paper import COEF, TRUTH
from validation.scoring import NEW_SUBJECTS, Replicate, Score, score_interval, score_parameters

SHARE, HORIZON = 0.4, 1.5  # of cause 1 in the end, at covariates of 0


class Subdistribution:
    """Cause 1 has proportional subdistribution hazards, and cause 2 takes everyone else.

    With `late`, half enter late, and one arm is censored three times as fast as the other.
    """

    rival = ""

    def __init__(
        self, n_subjects: int, population: int, rng: np.random.Generator, late: bool = False
    ) -> None:
        self.n_subjects, self.late = n_subjects, late

    def replicate(self, rng: np.random.Generator) -> Replicate:
        X = _covariates(n := self.n_subjects, rng)
        ratio, draw = _ratio(X), rng.random(n)
        first = draw < 1 - (1 - SHARE) ** ratio
        time = rng.exponential(np.exp(-0.5 * X["arm"] - 0.3 * X["age"]))
        time[first] = -np.log1p(-(1 - (1 - draw[first]) ** (1 / ratio[first])) / SHARE)
        entry = rng.uniform(0, 0.7, n) * (rng.random(n) < 0.5) * self.late
        end = entry + rng.exponential(3 / (1 + 2 * X["arm"] * self.late))
        y = pd.DataFrame({"event": (time < end) * (2 - first), "time": np.minimum(time, end), "entry": entry})
        X, y = X[time > entry], y[time > entry]
        model = sj.FineGrayRegressor(censoring_by="arm" if self.late else None).fit(X, y)
        new = _covariates(NEW_SUBJECTS, rng)
        truth = 1 - (1 + SHARE * np.expm1(-HORIZON)) ** _ratio(new)
        p = model.test_proportional_hazards(X, y).loc["GLOBAL", "p"]
        scores = [
            *score_parameters(model.summary(), TRUTH),
            score_interval(
                "predicted risk", truth, sj.predict_risk_interval(model, new, HORIZON, landmark=0)
            ),
            Score("test of proportional hazards", 0.0, np.nan, float(p >= 0.05)),
        ]
        return Replicate(model.converged_, False, (y["event"] == 1).sum(), scores, [])


def _covariates(n: int, rng: np.random.Generator) -> pd.DataFrame:
    return pd.DataFrame({"arm": rng.integers(2, size=n), "age": rng.normal(size=n)})


def _ratio(X: pd.DataFrame) -> np.ndarray:
    return np.exp(X[list(COEF)] @ pd.Series(COEF)).to_numpy()
