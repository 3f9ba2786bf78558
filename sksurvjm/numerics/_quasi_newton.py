"""Ascent without second derivatives, for parameters too many to have a Hessian at each step."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse
from scipy.optimize import minimize

from sksurvjm.numerics._types import Array, Index


def ascend(
    evaluate: Callable[[Array], tuple[float, Array]],
    start: Array,
    blocks: Sequence[tuple[Index, Array]],
    *,
    tol: float,
    max_iter: int,
) -> tuple[Array, bool]:
    """Return where limited-memory BFGS steps lead, and whether that is the maximum.

    Parameters
    ----------
    evaluate : callable
        Returns a log-likelihood and its gradient.
    start : ndarray of shape (p,)
    blocks : list of (ndarray, ndarray)
        The positions of some parameters, and a guess at their information. Steps are taken in the standard
        errors that these imply. A parameter that is in no block stays where it is.
    tol : float
        The maximum is reached when no score is above this many standard deviations.
    max_iter : int
    """
    decomposed = (np.linalg.eigh(information) for _, information in blocks)
    roots = sparse.block_diag([axes / np.sqrt(np.maximum(np.abs(size), 1e-3)) for size, axes in decomposed])
    whiten = sparse.eye_array(len(start), format="csc")[:, np.hstack([at for at, _ in blocks])] @ roots

    def loss(step: Array) -> tuple[float, Array]:
        with np.errstate(all="ignore"):
            value, gradient = evaluate(start + whiten @ step)
        return -value if np.isfinite(value) else np.inf, -gradient @ whiten

    options = {"maxiter": max_iter, "maxcor": max_iter, "gtol": tol, "ftol": 0}
    found = minimize(loss, np.zeros(roots.shape[0]), jac=True, method="L-BFGS-B", options=options)
    return start + whiten @ found.x, bool(np.abs(found.jac).max() <= tol)
