"""What a recipe refuses to pass on to a model: values far outside training, and a feed that has stopped."""

from collections.abc import Collection, Hashable

import numpy as np
import pandas as pd

from sksurvjm.cohort._unscored import Reasons
from sksurvjm.cohort.tables._profile import Batch
from sksurvjm.cohort.tables._training_tables import TrainingTables
from sksurvjm.exceptions import DataError, first_few

# A batch of subjects like those of training is refused for a missing field less often than this.
_ALMOST_NEVER = 1e-6


def screen(training: TrainingTables, batch: Batch, unchecked: Collection[Hashable], errors: str) -> Reasons:
    """Refuse a column that has vanished. Refuse values far outside training too, or return whose they are."""
    columns, ids = training.baseline | training.fields, batch.baseline.index
    if unknown := [name for name in unchecked if name not in columns]:
        raise DataError(f"unchecked= names {unknown[0]!r}, but the columns are {first_few(columns, 30)}.")
    reasons, stages = np.full(len(ids), None), training.stages
    if stages is None:
        return reasons
    stage, vanished = stages.of(batch.followed[pd.notna(batch.followed)]), []
    for name, kind in columns.items():
        if (profile := kind.profile) is None or name in unchecked:
            continue
        column = batch.column(name)
        if not len(column.subject):
            vanished += [name] * (profile.chance_of_none(stages, stage) < _ALMOST_NEVER / len(columns))
        elif profile.limits is not None and (far := profile.far_outside(column)).any():
            subject, values, (low, high) = column.subject[far], column.numbers[far], profile.limits
            if errors == "raise":
                raise DataError(
                    f"{name!r} holds {first_few(np.unique(values))} for subjects "
                    f"{first_few(ids[np.unique(subject)])}, far outside anything in training, which lay well "
                    f"within {low:g} to {high:g}. Make a code for no result missing, and convert another "
                    f"unit. If the values are real, pass unchecked=[{name!r}]. To score the other subjects, "
                    'pass errors="not_scored" to nest_visits.'
                )
            reasons[subject] = [
                f"{name!r} holds {value:g}, far outside anything in training" for value in values
            ]
    if vanished:
        raise DataError(
            f"None of these {len(stage)} subjects has a value of {first_few(vanished)}, which in training "
            "would almost surely have been measured in some by now. Its feed may have stopped, or it may "
            f"have another name. If it is truly not measured, pass unchecked={vanished[:5]!r}."
        )
    return reasons
