"""Newton ascent under a lasso penalty, which sets coefficients to exactly zero."""

import numpy as np

from sksurvjm.numerics._compile import kernel
from sksurvjm.numerics._optimise import Maximum, Objective
from sksurvjm.numerics._types import Array

_LONGEST_STEP = 2.0
_SWEEPS_PER_ROUND, _MOST_ROUNDS = 30, 300


def maximise_sparse(
    evaluate: Objective, start: Array, lasso: Array, *, tol: float, max_iter: int, noise: float = 0.0
) -> Maximum:
    """Maximise an objective less ``lasso @ abs(x)``; the other arguments are those of `maximise`.

    Each step goes to the maximum of the penalised quadratic model (Lee, Sun and Saunders, 2014).
    """

    def penalised(x: Array) -> tuple[float, Array, Array]:
        with np.errstate(all="ignore"):
            value, gradient, information = evaluate(x)
        finite = np.isfinite(value) and np.isfinite(information).all()
        return value - float(lasso @ np.abs(x)) if finite else -np.inf, gradient, information

    x, converged, n_iter = np.array(start, dtype=np.float64), False, 0
    value, gradient, information = penalised(x)
    if np.isinf(value):
        raise FloatingPointError("The likelihood is not finite at the starting values.")
    while not converged and n_iter < max_iter:
        n_iter += 1
        target = _quadratic_maximum(x, gradient, information, lasso)
        step = target - x
        gain = float(gradient @ step - lasso @ (np.abs(target) - np.abs(x)))
        if converged := gain < 1e-2 * tol:
            x, value = target, value + gain / 2
            break
        length = min(1.0, _LONGEST_STEP / np.abs(step).max())
        for _ in range(30):
            trial = target if length == 1 else x + length * step
            if (point := penalised(trial))[0] > value + 1e-4 * length * gain - noise - 1e-13 * abs(value):
                break
            length /= 2
        else:
            break
        x, (value, gradient, information) = trial, point
    return Maximum(x, value, information, converged, np.zeros(len(x), dtype=bool), n_iter, n_iter == max_iter)


def _quadratic_maximum(x: Array, gradient: Array, information: Array, lasso: Array) -> Array:
    """Find the zeros by coordinate ascent, and then the other coordinates by one linear solve."""
    curvature, axes = np.linalg.eigh(information)
    floor = 1e-10 * np.abs(curvature).max(initial=0) + 1e-12
    matrix = (axes * np.maximum(np.abs(curvature), floor)) @ axes.T
    linear, target = gradient + matrix @ x, x.copy()
    for _ in range(_MOST_ROUNDS):
        _ascend(matrix, linear - matrix @ target, lasso, target)
        free, signs, exact = (target != 0) | (lasso == 0), np.sign(target), np.zeros(len(x))
        exact[free] = np.linalg.solve(matrix[free][:, free], (linear - lasso * signs)[free])
        crossed = np.flatnonzero((exact * signs < 0) & (lasso > 0))
        if len(crossed):
            # The objective rises all the way to where the first coordinate reaches zero.
            share = target[crossed] / (target - exact)[crossed]
            target += share.min() * (exact - target)
            target[crossed[share.argmin()]] = 0
        else:
            target = exact
            if (np.abs(linear - matrix @ target) <= lasso * (1 + 1e-9))[~free].all():
                break
    return target


@kernel
def _ascend(matrix: Array, slope: Array, lasso: Array, x: Array) -> None:
    for _ in range(_SWEEPS_PER_ROUND):
        for j in range(len(x)):
            pull = slope[j] + matrix[j, j] * x[j]
            new = (max(pull - lasso[j], 0.0) + min(pull + lasso[j], 0.0)) / matrix[j, j]
            if new != x[j]:
                change, x[j] = new - x[j], new
                for k in range(len(x)):
                    slope[k] -= change * matrix[j, k]
