"""What differs between the libraries whose learners can be fitted and read: one adapter for each."""

from sksurvjm.learners._adapter import Adapter, LearnerData, Matrix, Rarity
from sksurvjm.learners._boosters import DaskBooster as DaskBooster
from sksurvjm.learners._nested import (
    adapt_final,
    everything_in,
    last_step,
    may_encode,
    needs_complete_rows,
    needs_numbers,
    parameters,
    takes_weights,
    with_defaults,
)
from sksurvjm.learners._table import adapt

__all__ = [
    "Adapter",
    "LearnerData",
    "Matrix",
    "Rarity",
    "adapt",
    "adapt_final",
    "everything_in",
    "last_step",
    "may_encode",
    "needs_complete_rows",
    "needs_numbers",
    "parameters",
    "takes_weights",
    "with_defaults",
]
