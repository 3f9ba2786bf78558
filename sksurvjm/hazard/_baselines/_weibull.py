"""A hazard that is a power of time."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sksurvjm.hazard._baselines._base import Baseline, EventTimes, Knots, quantiles
from sksurvjm.numerics import Array
from sksurvjm.records import require


@dataclass(frozen=True, eq=False)
class Weibull(Baseline, kind="weibull"):
    """``h0(t) = rate * shape * t ** (shape - 1)``, held as ``coef[0] + coef[1] * log(t / unit)``."""

    unit: float
    breaks = np.zeros(0)
    singular = True
    takes = ("rate", "shape")

    @classmethod
    def learn(cls, events: EventTimes, knots: Knots, origin: float) -> Baseline:
        return cls(float(quantiles(events.middle, events.weight, 0.5)[0]))

    @classmethod
    def given(cls, parameters: Mapping[str, Any], knots: Knots, origin: float) -> tuple[Baseline, Array]:
        shape = float(parameters["shape"])
        if not shape > 0:
            raise ValueError("A baseline's shape must be positive.")
        return cls(1.0), np.append(np.log(parameters["rate"] * shape), shape - 1)

    @property
    def names(self) -> list[str]:
        return ["log(rate)", "shape"]

    @property
    def constant(self) -> Array:
        return np.array([1.0, 0.0])

    def shape(self, coef: Array) -> float:
        return float(coef[1] + 1)

    def design(self, time: ArrayLike) -> Array:
        basis = np.ones((*np.shape(time), 2))
        basis[..., 1] = np.log(np.maximum(np.asarray(time) / self.unit, 1e-300))
        return basis

    def cumulative(self, coef: Array, time: ArrayLike) -> tuple[Array, Array]:
        shape = coef[1] + 1 if coef[1] > -1 else np.nan
        basis = self.design(time)
        total = np.exp(basis @ coef) * np.asarray(time) / shape
        basis[:, 1] -= 1 / shape
        return total, total[:, None] * basis

    def cumulative_hessian(self, coef: Array, time: ArrayLike, weight: Array) -> Array:
        total, gradient = self.cumulative(coef, time)
        hessian = (gradient.T * weight) @ (self.design(time) - [0, 1 / (coef[1] + 1)])
        hessian[1, 1] += weight @ total / (coef[1] + 1) ** 2
        return hessian

    def report(self, coef: Array) -> tuple[Array, Array, list[str]]:
        shape = coef[1] + 1
        jacobian = np.array([[1, -np.log(self.unit) - 1 / shape], [0, 1]])
        log_rate = coef[0] - coef[1] * np.log(self.unit) - np.log(shape)
        return np.array([log_rate, shape]), jacobian, ["linear", "log"]

    def parameters(self, coef: Array) -> dict[str, Any]:
        shape = self.shape(coef)
        return {"rate": float(np.exp(coef[0] - coef[1] * np.log(self.unit)) / shape), "shape": shape}

    def _after_load(self) -> None:
        require(0 < self.unit < np.inf, "a positive unit of time")
