"""The loadings that the kernels read, as a function of the model's parameters.

Every loading is a sum of products of two factors, each 1, a parameter or its exponential: an association
times a fixed effect, say. So the chain rule is written once, for all models.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from sksurvjm.joint.kernels.arrays import Blocks
from sksurvjm.joint.kernels.shapes import GAUSSIAN
from sksurvjm.numerics import Array, Index

Factor = int
Sum = Sequence[tuple[float, Factor]]
ONE: Factor = 0
# (group, column, place in (1, u), coefficient, factor, factor)
Product = tuple[int, int, int, float, Factor, Factor]


def value_of(parameter: int) -> Factor:
    """Return the factor that equals a parameter."""
    return 2 * parameter + 2


def exp_of(parameter: int) -> Factor:
    """Return the factor that equals the exponential of a parameter."""
    return 2 * parameter + 3


class Loadings:
    """The map from parameters to the array (groups, columns, 1 + effects).

    `blocks` lists the shape, the number of columns and whether it is powered, Gaussian blocks first.
    """

    def __init__(
        self,
        blocks: Sequence[tuple[int, int, bool]],
        products: Sequence[Product],
        n_groups: int,
        n_effects: int,
    ) -> None:
        shape, size, powered = np.array(blocks, dtype=np.int64).T.copy()
        table = np.array(products)
        group, column, place = table[:, :3].astype(np.int64).T
        first = np.append(0, np.cumsum(size))
        width = np.ones(first[-1], dtype=np.int64)
        np.maximum.at(width, column, place + 1)
        free = np.arange(1 + n_effects)[:, None] < width
        places, columns = np.argwhere(free).T.copy()
        self.blocks = Blocks(first, shape, powered, columns, places, 1 + n_effects)
        self.n_entries = len(columns)
        self.n_gaussian = int(np.sum(shape == GAUSSIAN))
        self.shape = (n_groups, len(width), 1 + n_effects)
        self._cell = np.ravel_multi_index((group, column, place), self.shape)
        self._entry = group * self.n_entries + np.cumsum(free).reshape(free.shape)[place, column] - 1
        self._coefficient = table[:, 3]
        factors = table[:, 4:].astype(np.int64).T
        # Place 0 stands for the constant, so that it needs no case of its own.
        self._place, self._is_exp = factors // 2, factors % 2 == 1

    def _factors(self, parameters: Array) -> Array:
        factors = np.append(1.0, parameters)[self._place]
        return np.exp(factors, out=factors, where=self._is_exp)

    def __call__(self, parameters: Array) -> Array:
        products = self._coefficient * self._factors(parameters).prod(axis=0)
        cells = np.bincount(self._cell, products, minlength=np.prod(self.shape))
        return np.asarray(cells, dtype=np.float64).reshape(self.shape)

    def _partials(self, parameters: Array) -> Array:
        """Return each product's derivatives in the parameters of its two factors."""
        factors = self._factors(parameters)
        return self._coefficient * np.where(self._is_exp, factors, 1.0) * factors[::-1]

    def jacobian(self, parameters: Array) -> Array:
        """Return the derivatives of the entries, of shape (groups, entries, parameters)."""
        partial, size = self._partials(parameters), len(parameters) + 1
        cells, shape = self._entry * size + self._place, (self.shape[0], self.n_entries, size)
        flat = np.asarray(np.bincount(cells.ravel(), partial.ravel(), minlength=np.prod(shape)), np.float64)
        return flat.reshape(shape)[:, :, 1:]

    def cell_jacobian(self, parameters: Array) -> sparse.csr_array:
        """Return the derivatives of all the cells, of shape (cells, parameters), for a model with many."""
        places = np.tile(self._cell, 2), self._place.ravel()
        shape = np.prod(self.shape), len(parameters) + 1
        return sparse.csr_array((self._partials(parameters).ravel(), places), shape)[:, 1:]

    def chain(self, parameters: Array, gradient: Array, hessian: Array) -> tuple[Array, Array]:
        """Turn a gradient and a Hessian, by group and entry, into the parameters'."""
        size, jacobian = len(parameters), self.jacobian(parameters)
        flat, second = jacobian.reshape(-1, size), self._curvature(parameters, gradient.ravel()[self._entry])
        return gradient.ravel() @ flat, flat.T @ (hessian @ jacobian).reshape(-1, size) + second

    def cell_curvature(self, parameters: Array, gradient: Array, at: Index) -> Array:
        """Return what a gradient in the cells adds to the Hessian of the parameters `at` some positions."""
        return self._curvature(parameters, gradient[self._cell], at)

    def _curvature(self, parameters: Array, slope: Array, at: Index | None = None) -> Array:
        """Return the sum of each product's second derivatives, times the `slope` in it."""
        factors, weight = self._factors(parameters), slope * self._coefficient
        at = np.arange(len(parameters)) if at is None else at
        places = np.zeros(len(parameters) + 1, np.intp)
        places[1 + at] = 1 + np.arange(len(at))
        place, second = places[self._place], np.zeros((len(at) + 1, len(at) + 1))
        np.add.at(second, (place, place[::-1]), weight * np.where(self._is_exp, factors, 1.0).prod(axis=0))
        np.add.at(second, (place, place), weight * factors.prod(axis=0) * self._is_exp)
        return second[1:, 1:]
