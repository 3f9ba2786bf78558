"""One replicate's estimates and intervals, set against the truth."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.metrics import roc_auc_score

import sksurvjm as sj

LANDMARK, HORIZON = 3.0, 3.0
NEW_SUBJECTS = 10


class Score(NamedTuple):
    """One quantity in one replicate. For predictions, these are means over the new subjects."""

    quantity: str
    truth: float
    error: float
    covered: float
    se: float = np.nan


class Replicate(NamedTuple):
    converged: bool
    at_boundary: bool
    events: int
    scores: list[Score]
    rival: list[Score]  # of the simpler analysis that the model should beat


def score(
    quantity: str, truth: ArrayLike, estimate: Any, lower: Any, upper: Any, se: float = np.nan
) -> Score:
    """An interval with a NaN limit counts as a miss."""
    truth = np.asarray(truth)
    covered = (lower <= truth) & (truth <= upper)
    return Score(quantity, truth.mean(), np.mean(np.asarray(estimate) - truth), np.mean(covered), se)


def score_parameters(summary: pd.DataFrame, truth: Mapping[tuple[str, str], float]) -> list[Score]:
    found = summary.to_dict("index")
    return [
        score(" ".join(key), value, *(found[key][name] for name in ("coef", "lower", "upper", "se")))
        for key, value in truth.items()
    ]


def score_interval(quantity: str, truth: ArrayLike, found: pd.DataFrame) -> Score:
    return score(quantity, truth, found["estimate"], found["lower"], found["upper"])


def score_risks(model: Any, X: pd.DataFrame, truth: ArrayLike) -> Score:
    found = sj.predict_risk_interval(model, X, HORIZON, landmark=LANDMARK)
    return score_interval("predicted risk", truth, found)


def true_accuracy(risk: np.ndarray) -> tuple[float, float]:
    """Return the AUC and Brier score of true risks, with no outcome drawn and so nothing censored."""
    labels, weights = np.repeat([1, 0], len(risk)), np.concatenate([risk, 1 - risk])
    return roc_auc_score(labels, np.tile(risk, 2), sample_weight=weights), np.mean(risk * (1 - risk))


def score_accuracy(
    X: pd.DataFrame, y: pd.DataFrame, risk: np.ndarray, truth: tuple[float, float]
) -> list[Score]:
    found = {
        name: metric(y, risk, landmark=LANDMARK, horizon=HORIZON, X=X)
        for name, metric in (("AUC", sj.dynamic_auc), ("Brier score", sj.dynamic_brier))
    }
    return [
        score(name, value, one.estimate, *one.interval(), one.se)
        for (name, one), value in zip(found.items(), truth, strict=True)
    ]
