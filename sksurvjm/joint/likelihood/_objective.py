"""The function that a fit maximises: the log-likelihood in standardised coordinates, less any penalty."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from sksurvjm.joint.likelihood._integration import Integration
from sksurvjm.joint.likelihood._log_likelihood import JointLikelihood
from sksurvjm.joint.likelihood._standardise import Standardisation
from sksurvjm.joint.spec._structure import Structure
from sksurvjm.numerics import Array, Flags

# Degrees of freedom or a size, over this, is taken off the objective. That stops one whose limit fits best
# at about 1e5, where the gain left is below the error of integration, and moves no other estimate.
_BARRIER = 1e9
# The error of one subject's integral, by which the value and the gradient can disagree.
NOISE = 1e-3
# With more than this share of rough integrals, nodes are most of the work.
MOSTLY_ROUGH = 0.1


class ElasticNet(NamedTuple):
    """The penalty ``ridge @ x**2 / 2 + lasso @ abs(x)`` on standardised parameters."""

    ridge: Array
    lasso: Array

    @classmethod
    def on_hazards(cls, structure: Structure, alpha: float, l1_ratio: float) -> Self:
        """Return the penalty on the coefficients of the hazards' terms alone."""
        strength = alpha * np.isin(np.arange(structure.n_parameters), structure.penalised)
        return cls((1.0 - l1_ratio) * strength, 1.0 * l1_ratio * strength)

    @property
    def sparse(self) -> bool:
        """Whether it can set a parameter to 0."""
        return bool(self.lasso.any())

    def __call__(self, x: Array) -> float:
        return float(self.ridge @ x**2 / 2 + self.lasso @ np.abs(x))

    def gradient(self, x: Array) -> Array:
        return self.ridge * x + self.lasso * np.sign(x)

    def free(self, x: Array) -> Flags:
        """Return which parameters the lasso has not set to 0."""
        return (x != 0) | (self.lasso == 0)


@dataclass(frozen=True)
class PenalisedLikelihood:
    """The log-likelihood less a penalty, with the random effects integrated out by `integration`.

    The information costs several times the gradient, and Newton's method needs it only roughly, so `steering`
    may name a coarser rule for it. Parameters that are not `free` are held at 0.
    """

    likelihood: JointLikelihood
    scaling: Standardisation
    net: ElasticNet
    integration: Integration
    steering: Integration | None = None
    free: Flags | bool = True

    def __call__(self, x: Array) -> tuple[float, Array, Array]:
        """Return the value, the gradient and the information."""
        if self.steering is None:
            return self._evaluate(x, self.integration, True)
        information = self._evaluate(x, self.steering, True)[2]
        return *self.gradient(x), information

    def gradient(self, x: Array) -> tuple[float, Array]:
        """Return the value and the gradient."""
        return self._evaluate(x, self.integration, False)[:2]

    def penalty(self, x: Array) -> float:
        """Return what is taken off the log-likelihood."""
        return float(self._barrier(x).sum() + self.net(x))

    def _evaluate(
        self, x: Array, integration: Integration, with_information: bool
    ) -> tuple[float, Array, Array]:
        x = x * self.free
        value, gradient, information = self.likelihood(self.scaling(x), integration, with_information)
        axes, barrier = self.scaling.axes * self.free, self._barrier(x)
        return (
            value - self.penalty(x),
            (gradient - barrier) @ axes - self.net.gradient(x),
            axes.T @ (information + np.diag(barrier)) @ axes + np.diag(self.net.ridge + 1 - self.free),
        )

    def _barrier(self, x: Array) -> Array:
        """Return the slight penalty that keeps a Student-t `df` or a negative binomial `size` finite."""
        limits = [part.own[-1] for part in self.likelihood.structure.parts if part.family.has_limit]
        barrier = np.zeros(len(x))
        barrier[limits] = np.exp(self.scaling(x)[limits]) / _BARRIER
        return barrier
