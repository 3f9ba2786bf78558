"""The one optimiser: safeguarded Newton ascent that stops on the Newton decrement."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from sksurvjm.exceptions import first_few
from sksurvjm.numerics._types import Array, Flags

Objective = Callable[[Array], tuple[float, Array, Array]]

# On standardised parameters, a Newton step that stays this long while the gain vanishes is heading to
# infinity: along a monotone likelihood the step tends to a constant, and at a maximum it tends to zero.
_DIVERGING_STEP = 0.02
_SMALLEST_CURVATURE = 1e-11
# A parameter that goes this far while nothing is gained has no finite estimate to speak of.
_DRIFT = 0.5
# Nor has one that, late in a search, goes one way for this many steps with the maximum no nearer.
_MARCH = 15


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
    diverging: Flags
    n_iter: int
    out_of_steps: bool = False

    def over(self, kept: Flags) -> Self:
        """Return the maximum over some of the parameters, with the others held where they are."""
        information = self.information[np.ix_(kept, kept)]
        return replace(self, x=self.x[kept], information=information, diverging=self.diverging[kept])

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
    patience: int = 8,
    noise: float = 0.0,
    bounded: Flags | None = None,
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
    patience : int
        The search ends once `patience` steps gain less than `least_gain` between them. It has converged if
        little more is promised. With a `least_gain`, it also gives up sooner on steps that fail.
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
    path: list[_Visit] = []
    step, settling = np.zeros_like(x), np.ones(len(x), bool) if bounded is None else bounded
    converged, out_of_steps, diverging, failures = False, False, None, 0
    n_iter, radius = 0, max_step if first_step is None else first_step
    # A disabled bar still starts tqdm's monitor thread.
    rounds = trange(max_iter, desc="Newton steps", bar_format="{desc}: {n}{postfix}") if verbose else None
    for n_iter in rounds or range(max_iter):
        curvature, root = _inverse_root(information)
        step = root @ (gradient @ root)
        decrement, length = float(gradient @ step), np.abs(step).max(initial=0, where=settling)
        if rounds:
            rounds.set_postfix_str(f"log-likelihood {value:.4f}, decrement {decrement:.1e}")
        settled = decrement < tol and (length < _DIVERGING_STEP or decrement < max(1e-4 * tol, 1e-12))
        at_saddle = settled and curvature.min(initial=0) < -1e-3
        if settled and not at_saddle:
            if np.abs(step).max(initial=0) < last_step:
                x, value = x + step, value + decrement / 2
            converged = True
            break
        path.append(_Visit(x, max(value, path[-1].best) if path else value, decrement))
        if least_gain and n_iter >= patience and path[-1].best - path[-1 - patience].best < least_gain:
            diverging = np.maximum(np.abs(x - path[-1 - patience].x), np.abs(step)) > _DRIFT
            converged = decrement < max(tol, 4 * least_gain)
            break
        if n_iter >= max(2 * _MARCH, max_iter // 3) and (marching := _marching(path) & settling).any():
            diverging = marching
            break
        slack, accepted = noise + 1e-13 * abs(value), None
        for trial in range(20):
            move = _within(
                radius, root[:, 0] if at_saddle else step, gradient, None if at_saddle else information
            )
            # Damping leaves the steep directions as they are, and the fault may lie with those.
            move = move * 0.6**trial
            expected, size = move @ (gradient - information @ move / 2), np.abs(move).max()
            if (point := _try(evaluate, x + move)) is not None:
                gain, flatter = point[0] - value, np.sum((point[1] @ root) ** 2) < decrement
                if gain > 1e-4 * abs(expected) or (gain >= -slack and flatter):
                    if gain + slack < expected / 4:
                        radius = size / 2
                    elif gain + slack > 0.7 * expected:
                        radius = min(max(radius, 2 * size), max_step)
                    accepted = point
                    break
            failures += 1
            if least_gain and (
                abs(expected) < min(least_gain, decrement) / 100 or failures > max(max_iter // 3, 20)
            ):
                break
            radius = size / 2
        if accepted is None:
            # No step gains: the maximum is reached to the precision of the objective, or not at all.
            converged = decrement < max(tol, 1e-4, 4 * least_gain)
            diverging = np.abs(step) > _DRIFT if least_gain else None
            break
        x, (value, gradient, information) = x + move, accepted
    else:
        out_of_steps = True
    if rounds:
        rounds.close()
    diverging = np.abs(step) >= _DIVERGING_STEP if diverging is None else diverging
    return Maximum(x, value, information, converged, diverging, n_iter + 1, out_of_steps)


class _Visit(NamedTuple):
    x: Array
    best: float  # the highest value so far
    decrement: float


def _marching(path: list[_Visit]) -> Flags:
    """Return the parameters that keep going one way, as when the likelihood has no upper bound."""
    recent = path[-1 - _MARCH :]
    moves = np.diff([visit.x for visit in recent], axis=0)
    no_nearer = (
        min(visit.decrement for visit in recent[-3:]) > min(visit.decrement for visit in recent[:3]) / 4
    )
    steady = np.abs(moves.sum(axis=0)) > np.maximum(0.95 * np.abs(moves).sum(axis=0), _DRIFT / 2)
    return steady & no_nearer


def report_convergence(
    maximum: Maximum, names: Sequence[str | None], advice: str = "", stacklevel: int = 4
) -> bool:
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
    warnings.warn(message + advice, ConvergenceWarning, stacklevel=stacklevel)
    return False


def _within(radius: float, step: Array, gradient: Array, information: Array | None) -> Array:
    """Return the step, damped until no parameter moves by more than `radius`."""
    if np.abs(step).max() > radius and information is not None:
        # Levenberg's damping shortens only the flat directions, where the quadratic model fails.
        curvature, axes = np.linalg.eigh(information)
        curvature = curvature - 1.2 * min(curvature[0], 0)
        damping = np.linalg.norm(gradient) / radius * 1.3 ** np.arange(-90.0, 1)
        steps = ((gradient @ axes) / (curvature + damping[:, None])) @ axes.T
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
