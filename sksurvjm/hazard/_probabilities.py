"""The step from hazards to probabilities."""

import numpy as np

from sksurvjm.numerics import Array


def first_event(pieces: Array) -> Array:
    """Return the probability of no event, and of each cause coming first, by the end of each piece of time.

    `pieces` holds the causes' cumulative hazards over each piece, with shape (n, n_causes, n_pieces); the
    result has one more row. A piece's drop in survival is shared in proportion to the hazards, which is exact
    where their ratio is constant within it, and so for a piece that holds one jump.
    """
    total = pieces.sum(axis=1, keepdims=True)
    log_survival = -np.cumsum(total, axis=2)
    failed = -np.expm1(log_survival)
    if pieces.shape[1] > 1:
        failed = np.cumsum(
            np.diff(failed, axis=2, prepend=0) * pieces / np.where(total > 0, total, 1), axis=2
        )
    return np.concatenate([np.exp(log_survival), failed], axis=1)
