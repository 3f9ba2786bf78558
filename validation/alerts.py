"""The figures of an alert table, and a difference between two groups that do not differ."""

import numpy as np
import pandas as pd

import sksurvjm as sj
from validation.scoring import Replicate, score

HORIZON, THRESHOLD, SNOOZE = 4, 0.15, 3
FIGURES = ("alerts_per_time", "ppv", "sensitivity", "lead_time")


class Alerts:
    """Patients have two stays each and a lasting severity. Discharge competes, and a fifth are censored."""

    rival = ""

    def __init__(self, n_subjects: int, population: int, rng: np.random.Generator) -> None:
        self.n_subjects = n_subjects
        self.truth = _table(*_ward(population, rng, censoring=0.0))
        self.truth["alerts_per_time"] = _table(*_ward(population, rng))["alerts_per_time"]

    def replicate(self, rng: np.random.Generator) -> Replicate:
        risks, y = _ward(self.n_subjects, rng)
        found = _table(risks, y)
        scores = [
            score(name, self.truth[name], *found[[name, f"{name}_lower", f"{name}_upper"]])
            for name in FIGURES
        ]
        first, by = risks.loc[risks["landmark"] == 0, "risk"], rng.integers(2, size=len(y))
        gap = sj.dynamic_auc(y, first, landmark=0, horizon=HORIZON, by=by).differences().iloc[0]
        scores.append(score("difference in AUC", 0.0, *gap[["estimate", "lower", "upper", "se"]]))
        return Replicate(True, False, (y["event"] == 1).sum(), scores, [])


def _ward(n: int, rng: np.random.Generator, censoring: float = 0.04) -> tuple[pd.DataFrame, pd.DataFrame]:
    patient = np.arange(n) // 2
    hazard = 0.03 * np.exp(rng.normal(size=n)[patient])
    times = rng.exponential(size=(3, n)) / [np.full(n, censoring + 1e-12), hazard, np.full(n, 0.12)]
    stays = pd.DataFrame({"id": range(n), "patient": patient, "time": times.min(0), "how": times.argmin(0)})
    names = {"id": "id", "patient": "patient", "event_time": "time", "event": "how"}
    y = sj.make_cohort(stays, **names, event_codes={0: 0, 1: 1, 2: 2})[1]
    stay = np.repeat(np.arange(n), np.ceil(y["time"]).astype(int))
    hour = np.arange(len(stay)) - np.searchsorted(stay, stay)
    risk = HORIZON * hazard[stay] * np.exp(0.5 * rng.normal(size=len(stay)))
    return pd.DataFrame({"landmark": hour, "risk": risk}, y.index[stay]), y


def _table(risks: pd.DataFrame, y: pd.DataFrame) -> pd.Series:
    return sj.alert_table(risks, y, THRESHOLD, horizon=HORIZON, snooze=SNOOZE).iloc[0].copy()
