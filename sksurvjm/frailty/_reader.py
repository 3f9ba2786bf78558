"""How the estimator reads data: once, into rows, and for a fitted model as its training data were read."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from sksurvjm.base import WeightType, read_weights
from sksurvjm.cohort import (
    Cohort,
    Outcome,
    OutcomeTable,
    PerSubject,
    Rows,
    as_frame,
    history_column,
    read_cohort,
    read_rows,
    split_cohort,
)
from sksurvjm.exceptions import DataError
from sksurvjm.frailty._record import FrailtyRecord
from sksurvjm.frailty._study import EncodedCohort
from sksurvjm.hazard import allow_for_rounding
from sksurvjm.preprocessing import split_history


def read_training(frame: pd.DataFrame, y: OutcomeTable) -> tuple[Rows, Outcome]:
    """Return the rows and the outcome of training data, with a cohort split at its visits."""
    if history_column(frame) is None:
        rows = read_rows(frame)
        outcome = rows.outcome(y)
    else:
        baseline, history, outcome = read_cohort(frame, y)
        rows = split_history(baseline, history, outcome)
    return rows, outcome


class Reader:
    """Base of the estimators that keep a `FrailtyRecord`, and read new data as in training."""

    record_: FrailtyRecord
    weight_type: WeightType

    def _record(self) -> FrailtyRecord:
        check_is_fitted(self, "record_")
        return self.record_

    def _keep_record(self, record: FrailtyRecord) -> None:
        """Store a record, and the attributes that describe its columns and its search."""
        self.record_, self.n_features_in_, self.alpha_ = record, len(record.features), record.settings.alpha
        self.__dict__.pop("feature_names_in_", None)
        if record.named:
            self.feature_names_in_ = np.asarray(record.features, dtype=object)
        if (fit := record.statistics) is not None:
            self.n_subjects_, self.n_iter_, self.converged_ = fit.n_subjects, fit.n_iter, fit.converged

    def _rows(self, X: Cohort) -> Rows:
        """Read new data as the training data were read."""
        record, frame = self._record(), as_frame(X)
        encoding = record.encoding
        if not hasattr(X, "columns") or not (record.named or set(encoding.used) <= set(frame.columns)):
            # Without names on both sides, columns pair by position.
            if frame.shape[1] != len(record.features):
                raise DataError(
                    f"X has {frame.shape[1]} features, but {type(self).__name__} is expecting "
                    f"{len(record.features)} features as input."
                )
            frame = frame.set_axis(record.features, axis=1)
        if encoding.kind or history_column(frame) is None:
            rows = read_rows(frame, encoding.kind)
        else:
            baseline, history = split_cohort(frame)
            rows = split_history(baseline, history.read_as(encoding.schema))
        if rows.kind == "landmark" and encoding.kind is None:
            raise DataError(
                "These are the rows of a LandmarkBuilder, but the model was not fitted on such rows."
            )
        encoding.schema.check(rows.schema)
        if encoding.columns.gap_time and not encoding.columns.first_gap_from_entry:
            rows = replace(rows, origin=np.zeros(len(rows.origin)))
        return rows

    def _study(
        self, X: Cohort, y: OutcomeTable, sample_weight: PerSubject | None, exact: bool = False
    ) -> EncodedCohort:
        """Encode data with their outcome; `exact` keeps rounded times tied, in place of intervals."""
        record, rows = self._record(), self._rows(X)
        resolution = record.encoding.resolution
        if resolution and exact and record.settings.baseline != "breslow":
            resolution = replace(resolution, tied=True)
        rows, outcome = allow_for_rounding(rows, rows.outcome(y), resolution)
        record.encoding.schema.check_outcome(outcome.schema)
        return EncodedCohort.read(
            rows, outcome, read_weights(sample_weight, outcome.ids, self.weight_type), record
        )
