"""What the two halves of the fitted estimator's interface share: its state, and how it reads new data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import pandas as pd
from sklearn.utils.validation import check_is_fitted

from sksurvjm.cohort import Kind, Rows, as_frame, history_column, read_rows
from sksurvjm.exceptions import DataError
from sksurvjm.frailty._continuous import Continuous
from sksurvjm.frailty._encoding import Encoding
from sksurvjm.frailty._fit import Hazard, Settings
from sksurvjm.frailty._law import Cells, Law
from sksurvjm.numerics import Array
from sksurvjm.preprocessing import split_rows


@dataclass(frozen=True)
class Model:
    """Everything that a fit keeps.

    Attributes
    ----------
    encoding : Encoding
    settings : Settings
    hazards : list of Hazard
        One per cause.
    clusters : pandas.Index
        The training clusters, if there is a frailty.
    kind : str or None
        The kind of rows that the model needs, if it was fitted on a transformer's.
    recurrent : bool
        Whether the event can recur.
    """

    encoding: Encoding
    settings: Settings
    hazards: list[Hazard]
    clusters: pd.Index
    kind: Kind | None
    recurrent: bool

    @property
    def has_frailty(self) -> bool:
        """Whether any cause's hazard varies between clusters."""
        return any(hazard.law.n_parameters for hazard in self.hazards)

    def hazard(self, cause: int) -> Hazard:
        """Return one cause's model."""
        if cause not in range(1, len(self.hazards) + 1):
            raise ValueError(f"cause must be from 1 to {len(self.hazards)}; got {cause!r}.")
        return self.hazards[int(cause) - 1]

    def stated_law(self, hazard: Hazard) -> tuple[Law, Array]:
        """Return the law that was asked for and its parameters, even if the variance came out as zero."""
        law = self.settings.law
        return (hazard.law, hazard.parameters) if hazard.law.n_parameters else (law, law.absent())

    def posterior(self, hazard: Hazard, cells: Cells, cell_hazard: Array, level: float) -> pd.DataFrame:
        """Return the table of clusters' posteriors, with the columns of the law that was asked for."""
        law, parameters = self.stated_law(hazard)
        # The closed forms divide by the variance; without any, the law of no frailty has the same columns.
        law = hazard.law if isinstance(law, Continuous) else law
        return law.posterior(cells, cell_hazard, parameters, level)


class Fitted:
    """Base of the estimator's mixins."""

    _model: Model
    _columns_in: list[Any]
    n_features_in_: int

    def _fitted(self) -> Model:
        check_is_fitted(self, "coef_")
        return self._model

    def _rows(self, X: Any) -> Rows:
        """Read new data as the training data were read."""
        model, frame = self._fitted(), as_frame(X)
        named = hasattr(self, "feature_names_in_")
        if not hasattr(X, "columns") or not (named or set(model.encoding.used) <= set(frame.columns)):
            # Without names on both sides, columns pair by position.
            if frame.shape[1] != self.n_features_in_:
                raise DataError(
                    f"X has {frame.shape[1]} features, but {type(self).__name__} is expecting "
                    f"{self.n_features_in_} features as input."
                )
            frame = frame.set_axis(self._columns_in, axis=1)
        rows = read_rows(frame, model.kind) if model.kind else split_by_default(frame)
        if rows.kind == "landmark" and model.kind is None:
            raise DataError(
                "These are the rows of a LandmarkBuilder, but the model was not fitted on such rows."
            )
        return rows


def split_by_default(frame: pd.DataFrame, y: Any = None) -> Rows:
    """Return the rows of a frame, splitting it at every visit if it is a cohort."""
    return read_rows(frame) if history_column(frame) is None else split_rows(frame, y)
