"""The regression terms of a fitted model, as plain data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from sksurvjm.exceptions import first_few
from sksurvjm.formula import Design
from sksurvjm.inference._covariance import Covariance
from sksurvjm.numerics import Array


@dataclass(frozen=True)
class Regression:
    """All that tests, contrasts and pooling need of a fit.

    Attributes
    ----------
    hazards, means : dict of Design
        By part of the summary: the log hazards, and the markers' linear predictors.
    coef : ndarray
        Those of each design in turn, the hazards first, in the data's own units.
    covariance : Covariance
        Of `coef`.
    likelihood : dict
        What two fits must share for their likelihoods to be compared, each under a name fit for a message.
    """

    hazards: Mapping[str, Design]
    coef: Array
    covariance: Covariance
    means: Mapping[str, Design] = field(default_factory=dict)
    likelihood: Mapping[str, object] = field(default_factory=dict)

    @property
    def designs(self) -> dict[str, Design]:
        """Every design, by part."""
        return {**self.hazards, **self.means}

    @property
    def index(self) -> pd.MultiIndex:
        """The part and term of each coefficient."""
        pairs = [(part, term) for part, design in self.designs.items() for term in design.terms]
        return pd.MultiIndex.from_arrays(
            [[p for p, _ in pairs], [t for _, t in pairs]], names=["part", "term"]
        )

    def part(self, name: str | None) -> str:
        """Return a part's name, checked; None is the only hazard."""
        if name is None and len(self.hazards) == 1:
            return next(iter(self.hazards))
        if name is None or name not in self.designs:
            raise ValueError(f"part must be one of {first_few(self.designs, 30)}; got {name!r}.")
        return name

    def widen(self, part: str, weights: Array) -> Array:
        """Return rows of weights on one part's coefficients as weights on all of them."""
        sizes = {name: len(design.terms) for name, design in self.designs.items()}
        return np.hstack(
            [weights if name == part else np.zeros((len(weights), n)) for name, n in sizes.items()]
        )
