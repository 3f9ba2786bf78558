"""Which coefficients and random effects belong to each marker, so that each can be integrated out alone.

The *loadings* here are not only the factors'. They are the whole matrix that turns the standard normals `u`,
which are the markers' own effects and then the factors, into the coefficients of every mean and log hazard.
"""

from collections.abc import Sequence

import numpy as np

from sksurvjm.joint.kernels.arrays import Blocks, Integrands
from sksurvjm.joint.spec._structure import Structure
from sksurvjm.numerics import Array, Index


class FactorLayout:
    """Positions in the loadings, a matrix with a line for each coefficient and a column for each of (1, u).

    A frailty, also of the visits, counts as a marker with no measurements. Markers of different sizes are
    padded with -1, which picks a line or a column of zeros from `padded` loadings.

    Attributes
    ----------
    gaussian : ndarray of shape (markers, most coefficients)
        The lines of each marker's Gaussian measurements.
    own : ndarray of shape (markers, most random effects)
        The columns of each marker's own random effects.
    shared : ndarray of shape (1 + factors,)
        The columns of the constant and of the factors.
    remaining : ndarray
        The lines of the hazards, and of the measurements that are not Gaussian.
    random : ndarray
        The positions among `remaining` of those that differ between subjects.
    blocks : Blocks
        For the kernels: the Gaussian blocks are empty, and there is a dimension for each of `random`.
    """

    def __init__(self, structure: Structure) -> None:
        loadings, effects = structure.loadings, structure.n_effects
        whole, (_, n_lines, size) = loadings.blocks, loadings.shape
        own = [1 + part.effects for part in structure.parts]
        own += [np.array([1 + effect]) for effect in range(structure.n_marker_effects, effects)]
        lines = [np.zeros(0, np.intp)] * len(own)
        for block, (marker, _) in enumerate(structure.marker_blocks[: loadings.n_gaussian]):
            lines[marker] = np.arange(*whole.first[block : block + 2])
        self.gaussian, self.own = _pad(lines), _pad(own)
        self.shared = np.append(0, np.arange(1 + effects, size))
        first = int(whole.first[loadings.n_gaussian])
        self.remaining = np.arange(first, n_lines)
        self.random = np.unique(whole.column[(whole.place > 0) & (whole.column >= first)]) - first
        dimensions = np.arange(1, 1 + len(self.random))
        self.blocks = Blocks(
            np.maximum(whole.first - first, 0),
            whole.shape,
            whole.powered,
            np.append(self.remaining - first, np.tile(self.random, len(dimensions))),
            np.append(0 * self.remaining, np.repeat(dimensions, len(dimensions))),
            1 + len(dimensions),
        )

    def for_kernels(self, integrands: Integrands) -> Integrands:
        """Return integrands that are over the `remaining` coefficients, each with loadings of its own."""
        return integrands._replace(
            linear=integrands.linear[:, self.remaining], group=np.arange(len(integrands.group))
        )

    def cross_products(self, gram: Array) -> Array:
        """Return the kernels' `gram` as (markers, coefficients, coefficients, subjects)."""
        n_lines = self.remaining[0]
        by_line = gram.T.reshape(n_lines, self.gaussian.shape[1], len(gram))
        return np.concatenate([by_line, np.zeros((1, *by_line.shape[1:]))])[self.gaussian]


def padded(loadings: Array) -> Array:
    """Return loadings with a last line and a last column of zeros."""
    return np.pad(loadings, (0, 1))


def _pad(lists: Sequence[Index]) -> Index:
    out = np.full((len(lists), max(map(len, lists))), -1)
    for line, values in zip(out, lists, strict=True):
        line[: len(values)] = values
    return out
