"""What a fitted learner says of each row, bin and cause, in each of the forms that calibration may blend.

The last axis of every result holds the forms, and the learner's plain score comes last in it.
"""

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from sksurvjm.base import unwrap
from sksurvjm.landmark._survival import incidence_of_all_causes
from sksurvjm.learners import Matrix, adapt_final, last_step
from sksurvjm.numerics import Array

LEAST = 1e-9
# A booster's first trees hold the strong effects, and its last mostly noise. One slope for all of them would
# shrink the effects as much as the noise, so it is also read after these shares of its rounds.
_STAGES = (1 / 32, 1 / 8, 1 / 3)


def log_odds(model: BaseEstimator, features: pd.DataFrame, n_causes: int) -> Array:
    """Return a classifier's score for each cause against no event: the log odds, if it has probabilities."""
    if hasattr(model, "predict_proba"):
        return _against_none(model, _log(model.predict_proba(features)), n_causes)[..., None]
    if not hasattr(model, "decision_function"):
        raise TypeError(
            f"{type(model).__name__} gives only classes, and no risks. Choose a classifier that has "
            "predict_proba or decision_function."
        )
    margin = model.decision_function(features)
    return _against_none(model, margin if margin.ndim > 1 else margin[:, None] * [0, 1], n_causes)[..., None]


def classifier_scores(model: BaseEstimator, features: pd.DataFrame, n_bins: int, n_causes: int) -> Array:
    """Return all forms of a classifier's scores, for `features` that hold every bin of each row in turn.

    Among them are a row's odds over all the bins. A risk adds up the bins, whose noise partly cancels, so a
    slope that suits one bin's score would make the risks too alike.
    """
    early = [_against_none(model, _log(risk), n_causes) for risk in _early(model, features)]
    scores = np.dstack([*early, log_odds(model, features, n_causes)])
    by_bin = scores.reshape(-1, n_bins, *scores.shape[1:])
    if hasattr(model, "predict_proba"):
        odds = np.exp(by_bin)
        none = 1 / (1 + odds.sum(axis=2, keepdims=True))
        overall = np.log((odds * none).sum(axis=1) / none.sum(axis=1))
    else:
        overall = by_bin.mean(axis=1)
    return np.dstack([overall.repeat(n_bins, axis=0), scores])


def survival_scores(learners: list[BaseEstimator], features: pd.DataFrame, ends: Array) -> Array:
    """Return survival learners' scores, of shape (n, n_bins, n_causes, n_forms)."""
    if adapt_final(learners[0]).task == "one cause":
        finals = (last_step(one, features) for one in learners)
        forms = [np.column_stack([*one.after_rounds(X, _STAGES), one.risk_score(X)]) for one, X in finals]
        scores = np.stack(forms, axis=1)
        return np.broadcast_to(scores[:, None], (len(scores), len(ends), *scores.shape[1:]))
    # The logarithm of each cause's share of the cumulative hazard.
    incidence = np.maximum(incidence_of_all_causes(learners[0], features, ends), LEAST).swapaxes(1, 2)
    total = np.minimum(incidence.sum(axis=2, keepdims=True), 1 - LEAST)
    return np.log(-np.log1p(-total) * incidence / total)[..., None]


def _log(risk: Matrix) -> Array:
    return np.log(np.maximum(np.asarray(risk, np.float64), LEAST))


def _against_none(model: BaseEstimator, by_class: Array, n_causes: int) -> Array:
    scores = np.full((len(by_class), n_causes + 1), np.log(LEAST))
    scores[:, np.asarray(model.classes_, dtype=np.intp)] = by_class
    return scores[:, 1:] - scores[:, :1]


def _early(model: BaseEstimator, features: pd.DataFrame) -> list[Array]:
    """Return a booster's probabilities at each of the stages; none for others."""
    if not all(hasattr(step, "transform") for step in unwrap(model)[0]):  # a step that resamples rows
        return []
    final, X = last_step(model, features)
    return final.after_rounds(X, _STAGES)
