"""The one optimiser: safeguarded Newton ascent that stops on the Newton decrement."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning

from sksurvjm.exceptions import first_few
from sksurvjm.numerics._types import Array

Objective = Callable[[Array], tuple[float, Array, Array]]

# On standardised parameters, a Newton step that stays this long while the gain vanishes is heading to
# infinity: along a monotone likelihood the step tends to a constant, and at a maximum it tends to zero.
_DIVERGING_STEP = 0.02
_SMALLEST_CURVATURE = 1e-11


@dataclass(frozen=True)
class Maximum:
    """Where the search ended.

    Attributes
    ----------
    x : ndarray of shape (p,)
    value : float
    information : ndarray of shape (p, p)
        Minus the Hessian.
    converged : bool
        Whether no further gain is possible. A parameter can still be `diverging`.
    diverging : ndarray of bool of shape (p,)
        The parameters along which the objective only levels off towards infinity.
    n_iter : int
    out_of_steps : bool
        Whether `max_iter` ended a search that was still gaining.
    """

    x: Array
    value: float
    information: Array
    converged: bool
    diverging: NDArray[np.bool_]
    n_iter: int
    out_of_steps: bool = False

    def root(self) -> Array:
        """Return a square root of `covariance`: uncorrelated moves of one standard error, as columns."""
        return _inverse_root(self.information)[1]

    def covariance(self) -> Array:
        """Return the inverse information; a direction with no curvature gets a huge variance."""
        root = self.root()
        return root @ root.T


def maximise(
    evaluate: Objective,
    start: Array,
    *,
    tol: float = 1e-10,
    max_iter: int = 100,
    max_step: float = 4.0,
    first_step: float | None = None,
    last_step: float = _DIVERGING_STEP,
    least_gain: float = 0.0,
    noise: float = 0.0,
    bounded: NDArray[np.bool_] | None = None,
    verbose: bool = False,
) -> Maximum:
    """Maximise a log-likelihood over unconstrained, standardised parameters.

    Parameters
    ----------
    evaluate : callable
        Returns the value, the gradient and the information (minus the Hessian, definite or not). A
        result that is not finite rejects the step.
    start : ndarray of shape (p,)
    tol : float
        Bound on the Newton decrement: the squared distance to the maximum, in standard errors.
    max_iter : int
    max_step : float
        The most that any parameter moves in one step.
    first_step : float, optional
        The same for the first step, if that should be less.
    last_step : float
        The longest step that is taken from within `tol`, without evaluating where it ends.
    least_gain : float
        End the search, unconverged, once two steps in a row gain less than this between them.
    noise : float
        How far the value may disagree with the gradient, as it does when both are approximate integrals.
        A loss smaller than this is accepted if the gradient shrinks.
    bounded : ndarray of bool of shape (p,), optional
        The parameters whose steps must shrink too, which shows up any that diverge; by default all.
    verbose : bool
        Show a progress bar.
    """
    from tqdm.auto import trange

    x = np.array(start, dtype=np.float64)
    point = _try(evaluate, x)
    if point is None:
        raise FloatingPointError("The likelihood is not finite at the starting values.")
    value, gradient, information = point
    step, out_of_steps, values = np.zeros_like(x), False, [value]
    converged, n_iter, radius = False, 0, max_step if first_step is None else first_step
    # A disabled bar still starts tqdm's monitor thread.
    rounds = trange(max_iter, desc="Newton steps", bar_format="{desc}: {n}{postfix}") if verbose else None
    for n_iter in rounds or range(max_iter):  # noqa: B007
        curvature, root = _inverse_root(information)
        step = root @ (gradient @ root)
        decrement = float(gradient @ step)
        length = np.abs(step).max(initial=0, where=True if bounded is None else bounded)
        if rounds:
            rounds.set_postfix_str(f"log-likelihood {value:.4f}, decrement {decrement:.1e}")
        settled = decrement < tol and (length < _DIVERGING_STEP or decrement < max(1e-4 * tol, 1e-12))
        at_saddle = settled and curvature.min(initial=0) < -1e-3
        if settled and not at_saddle:
            if np.abs(step).max(initial=0) < last_step:
                x, value = x + step, value + decrement / 2
            converged = True
            break
        slack = noise + 1e-13 * abs(value)
        for _ in range(20):
            move = _within(
                radius, root[:, 0] if at_saddle else step, gradient, None if at_saddle else information
            )
            point, size = _try(evaluate, x + move), np.abs(move).max()
            if point is not None:
                gain, expected = point[0] - value, move @ (gradient - information @ move / 2)
                flatter = np.sum((point[1] @ root) ** 2) < decrement
                if gain > 1e-4 * abs(expected) or (gain >= -slack and flatter):
                    if gain + slack < expected / 4:
                        radius = size / 2
                    elif gain + slack > 0.7 * expected:
                        radius = min(max(radius, 2 * size), max_step)
                    break
            radius = size / 3
        else:
            # No step gains: the maximum is reached to the precision of the objective, or not at all.
            converged = decrement < max(tol, 1e-4)
            break
        x = x + move
        value, gradient, information = point
        values.append(value)
        if least_gain and len(values) > 2 and value - values[-3] < least_gain:
            break
    else:
        out_of_steps = True
    if rounds:
        rounds.close()
    return Maximum(
        x, value, information, converged, np.abs(step) >= _DIVERGING_STEP, n_iter + 1, out_of_steps
    )


def report_convergence(maximum: Maximum, names: Sequence[str | None], advice: str = "") -> bool:
    """Warn about a fit that did not reach a finite maximum, and return whether it did.

    `names` has one label per parameter, or None for a parameter whose limit is a valid model, such as
    the logarithm of a variance. `advice` ends the warning.
    """
    moving = [name for name, on in zip(names, maximum.diverging, strict=True) if on and name is not None]
    if moving:
        message = (
            f"The estimate of {first_few(moving)} did not settle and may be infinite, as when a covariate "
            "separates the events from the rest. Drop or merge the term, or add a ridge penalty."
        )
    elif maximum.out_of_steps:
        message = f"The fit did not converge in {maximum.n_iter} steps. Simplify the model or raise max_iter."
    elif not maximum.converged:
        message = "The fit stopped short of a maximum, where no step gains any more. Simplify the model."
    else:
        return True
    warnings.warn(message + advice, ConvergenceWarning, stacklevel=4)
    return False


def _within(radius: float, step: Array, gradient: Array, information: Array | None) -> Array:
    """Return the step, damped until no parameter moves by more than `radius`."""
    if np.abs(step).max() > radius and information is not None:
        # Levenberg's damping shortens only the flat directions, where the quadratic model fails.
        curvature, axes = np.linalg.eigh(information)
        damping = np.linalg.norm(gradient) / radius * 1.3 ** np.arange(-90.0, 1)
        steps = ((gradient @ axes) / (np.abs(curvature) + damping[:, None])) @ axes.T
        step = steps[np.argmax(np.abs(steps).max(axis=1) <= radius * 1.1)]
    return step * min(1.0, radius / np.abs(step).max())


def _try(evaluate: Objective, x: Array) -> tuple[float, Array, Array] | None:
    with np.errstate(all="ignore"):
        point = evaluate(x)
    return point if all(np.isfinite(part).all() for part in point) else None


def _inverse_root(information: Array) -> tuple[Array, Array]:
    """Return the eigenvalues, and an inverse root of the matrix with their signs made positive.

    The matrix is scaled to a unit diagonal first, so that thresholds do not depend on units.
    """
    diagonal = np.abs(np.diag(information))
    scale = 1 / np.sqrt(np.maximum(diagonal, 1e-14 * diagonal.max(initial=0) + 1e-100))
    curvature, axes = np.linalg.eigh(information * scale[:, None] * scale)
    return curvature, scale[:, None] * axes / np.sqrt(np.maximum(np.abs(curvature), _SMALLEST_CURVATURE))
