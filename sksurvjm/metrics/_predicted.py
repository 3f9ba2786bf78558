"""A fitted model's risks for the subjects of a window."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sksurvjm.cohort import as_frame
from sksurvjm.metrics._window import Cause
from sksurvjm.numerics import Array
from sksurvjm.prediction import conditional_incidence, of_cause


def take_subjects(table: Any, positions: NDArray[np.intp]) -> Any:
    """Return some rows of `X` or `y`; an array stays one, for the models that need that."""
    return table[positions] if isinstance(table, np.ndarray) else as_frame(table).take(positions)


def predicted_risks(
    model: Any, X: Any, subject: NDArray[np.intp], landmark: Array, horizons: Array, cause: Cause
) -> Array:
    """Return some subjects' risks within each horizon, from their history up to their landmark."""
    if not len(subject):
        return np.empty((0, len(horizons)))
    curves = conditional_incidence(model, take_subjects(X, subject), landmark[:, None] + horizons, landmark)
    return np.clip(of_cause(curves, cause), 0, 1)
