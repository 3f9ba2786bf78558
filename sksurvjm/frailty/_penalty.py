"""Choosing the strength of the penalty by cross-validation."""

from dataclasses import replace

import numpy as np
import pandas as pd

from sksurvjm.base import Weights
from sksurvjm.cohort import Outcome, Rows
from sksurvjm.frailty._blocks import StackedHazards
from sksurvjm.frailty._record import FrailtyRecord
from sksurvjm.frailty._study import EncodedCohort
from sksurvjm.frailty._unseen import stack_hazards
from sksurvjm.frailty.laws import Law
from sksurvjm.frailty.likelihood import held_out_path
from sksurvjm.hazard import SmoothCurve
from sksurvjm.numerics import Array, Index

# Each penalty is the one before divided by the step. The search ends so many steps past the best.
_FOLDS, _STEP, _N_STEPS, _PATIENCE = 5, 1.5, 36, 3


def cross_validate_alpha(null: FrailtyRecord, rows: Rows, outcome: Outcome, weights: Weights) -> float:
    """Return the penalty with the highest cross-validated log-likelihood, without frailty.

    `null` is any penalised fit without frailty to the same data. Every fold codes the columns as it does.
    """

    def encode(weight: Array) -> EncodedCohort:
        return EncodedCohort.read(rows, outcome, weights._replace(values=weight), null)

    weight = weights.values
    study, curves = encode(weight), [h.curve for h in null.hazards if isinstance(h.curve, SmoothCurve)]
    n_events = study.spell_weight(slice(None)) @ (study.spells.event > 0)
    # A standardised covariate's score is hardly ever above the number of events, so the first fit is empty.
    alphas = 2 * n_events / max(null.settings.l1_ratio, 0.05) / _STEP ** np.arange(_N_STEPS)

    def blocks(study: EncodedCohort) -> list[StackedHazards]:
        every = stack_hazards(study, [Law()] * len(null.hazards), True, curves)
        return every if study.censoring_group is None else [every[null.reported]]

    fold, settings, paths = _folds(study, outcome.patient), replace(null.settings, verbose=False), []
    everyone = [block.likelihood(settings) for block in blocks(study)]
    for k in np.unique(fold[study.spells.subject]):
        kept = weight * (fold != k)
        # The log-likelihood shrinks with the data, and the penalty must shrink with it.
        scaled = alphas * kept.sum() / weight.sum()
        for block, whole in zip(blocks(encode(kept)), everyone, strict=True):
            if all(len(part.failed) for part in block.parts):
                paths.append(held_out_path(block.likelihood(settings), whole, settings, scaled))
    scores: list[float] = []
    for gains in zip(*paths, strict=True):
        scores.append(round(sum(gains), 6))
        if len(scores) > _PATIENCE and max(scores[-_PATIENCE:]) < max(scores):
            break
    return float(alphas[np.argmax(scores)])


def _folds(study: EncodedCohort, patient: Index | None) -> Index:
    """Return each subject's fold. A cluster stays whole, as do a patient's admissions and an id's copies.

    They are dealt out in order of events and follow-up, so the folds are alike and need no random numbers.
    """
    spells = study.spells
    unit = pd.factorize(study.ids)[0] if patient is None else patient.copy()
    if study.centres:
        unit[spells.subject] = study.design[:, np.argmin([levels.size for levels in study.centres])]
    elif study.clusters is not None:
        unit[spells.subject] = study.cluster
    owner, size, part = unit[spells.subject], unit.max() + 1, study.parts[0]
    keys = [
        np.bincount(owner[part.chosen], part.X.sum(axis=1), size),
        np.bincount(owner, spells.stop - spells.start, size),
        np.bincount(owner, spells.event, size),
    ]
    return np.argsort(np.lexsort(keys))[unit] % _FOLDS
