"""A fitted model's risks for the subjects of a window."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sksurvjm.cohort._frames import as_frame
from sksurvjm.exceptions import DataError
from sksurvjm.metrics._window import Array
from sksurvjm.prediction import conditional_incidence


def take_subjects(table: Any, positions: NDArray[np.intp]) -> Any:
    """Return some rows of `X` or `y`; an array stays one, for the models that need that."""
    return table[positions] if isinstance(table, np.ndarray) else as_frame(table).take(positions)


def predicted_risks(
    model: Any, X: Any, subject: NDArray[np.intp], landmark: Array, horizons: Array, cause: int
) -> Array:
    """Return some subjects' risks within each horizon, from their history up to their landmark."""
    if not len(subject):
        return np.empty((0, len(horizons)))
    common = np.ptp(landmark) == 0
    times = landmark[0] + horizons if common else landmark[:, None] + horizons
    incidence = conditional_incidence(model, take_subjects(X, subject), times, landmark)
    if cause >= incidence.shape[1]:
        raise DataError(f"cause={cause}, but the model was fitted to causes up to {incidence.shape[1] - 1}.")
    return np.clip(incidence[:, cause], 0, 1)
