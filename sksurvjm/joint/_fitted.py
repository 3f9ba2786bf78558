"""What the joint model's methods share: access to the model, and reading a cohort for it."""

from numbers import Integral
from typing import Any

from sklearn.utils.validation import check_is_fitted

from sksurvjm.cohort import as_frame, read_outcome, split_cohort
from sksurvjm.exceptions import DataError
from sksurvjm.joint._model import Model
from sksurvjm.joint.spec._subjects import Subjects


class Fitted:
    """Base of the estimator's groups of methods."""

    _model: Model
    n_jobs: int | None

    def _fitted(self) -> Model:
        check_is_fitted(self, "coef_")
        return self._model

    def _at_landmark(self, X: Any) -> Subjects:
        reader, cohort = self._fitted().structure.reader, as_frame(X)
        if not len(cohort):
            raise DataError("X has no subjects.")
        return reader.at_landmark(cohort)

    def _observed(self, X: Any, y: Any) -> Subjects:
        structure, cohort = self._fitted().structure, as_frame(X)
        outcome = read_outcome(y, split_cohort(cohort)[0].index)
        if outcome.n_causes > structure.n_causes:
            raise DataError(
                f"y has events of cause {outcome.n_causes}, but the model has {structure.n_causes}."
            )
        return structure.reader.observed(cohort, outcome)

    def _check_cause(self, cause: int) -> None:
        n_causes = self._fitted().structure.n_causes
        if not (isinstance(cause, Integral) and 1 <= cause <= n_causes):
            raise ValueError(f"cause must be a whole number from 1 to {n_causes}; got {cause!r}.")
