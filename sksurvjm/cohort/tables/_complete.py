"""Complete cases: the subjects who have every covariate when their follow-up begins."""

import warnings
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from sksurvjm.cohort._columns import plain_column, trimmed
from sksurvjm.cohort._history import History
from sksurvjm.cohort._time import later
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.numerics import Array, Flags


def complete_cases(
    names: Sequence[Hashable], baseline: pd.DataFrame, history: History, entry: Array
) -> Flags:
    """Return who has a value of each named covariate by their entry, and warn of those who do not.

    Only what was known at entry decides, since a later measurement would select the survivors.
    """
    lacking: dict[Hashable, Flags] = {}
    for name in names:
        if name in baseline.columns:
            lacking[name] = trimmed(plain_column(baseline[name])).isna().to_numpy()
        elif name not in history.names:
            known = first_few([*baseline.columns, *history.names], 30)
            raise DataError(f"complete_cases names {name!r}, but the covariates are {known}.")
        elif name not in (history.schema.indicators or ()):
            records = history.records(str(name), versions=True)
            measured = records.subject[~later(records.available, entry[records.subject])]
            lacking[name] = np.bincount(measured, minlength=len(entry)) == 0
    complete = ~np.any([np.zeros(len(entry), dtype=bool), *lacking.values()], axis=0)
    if complete.all():
        return complete
    counts = sorted(
        ((int(own.sum()), name) for name, own in lacking.items() if own.any()), key=lambda c: -c[0]
    )
    reasons = ", ".join(f"{count} lack {name!r}" for count, name in counts[:10]) + ", ..." * (
        len(counts) > 10
    )
    if not complete.any():
        raise DataError(
            f"No subject is a complete case ({reasons}). List only the covariates that the model needs in "
            "complete_cases, or impute."
        )
    warnings.warn(
        f"{(~complete).sum()} of {len(complete)} subjects are not complete cases, and are left out "
        f"({reasons}): {first_few(baseline.index[~complete], 20)}. return_account=True marks all their rows.",
        stacklevel=4,
    )
    return complete
