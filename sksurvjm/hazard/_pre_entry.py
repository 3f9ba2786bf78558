"""Delayed entry: which of the time before it counts, and the covariates that held then."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from sksurvjm.cohort import MissingValueError, Rows, require_columns
from sksurvjm.exceptions import first_few
from sksurvjm.hazard._spells import Spells
from sksurvjm.numerics import Flags, Index

PRE_ENTRY = ("history", "first_value", "entrants")


def selecting(spells: Spells, rule: str, origin: float) -> Spells:
    """Return the spells at risk, and the earlier ones that subjects had to survive in order to enter.

    Frail subjects are less likely to reach their entry, so a model with random effects is conditioned on
    survival from the baseline's `origin`. Under the rule ``"entrants"``, the random effects describe those
    who entered, and the time before entry is left out. A model without random effects always takes that rule.
    """
    return spells.where(~spells.pre_entry) if rule == "entrants" else spells.since(origin)


def read_features(rows: Rows, row: Index, names: Sequence[Hashable], past: Flags, rule: str) -> pd.DataFrame:
    """Return the columns `names` of some rows, which are sorted by subject and time.

    `past` marks the rows before entry; each subject's last row must not be one. Under the rule
    ``"first_value"``, a value that is unknown on such a row is the subject's next known value.
    """
    require_columns(names, rows.features.columns)
    whole = len(row) == len(rows.subject) and np.array_equal(row, np.arange(len(row)))
    columns = {}
    for name in names:
        values, source = rows.features[name].array, row
        if rule == "first_value" and past.any():
            usable = np.flatnonzero(rows.known_for([name])[row] | ~past)
            source = row[usable[np.searchsorted(usable, np.arange(len(row)))]]
        columns[name] = values if whole and source is row else values.take(source)
    return pd.DataFrame(columns, index=pd.RangeIndex(len(row)), copy=False)


def check_known(rows: Rows, row: Index, names: Sequence[Hashable], pre_entry: Flags, rule: str) -> None:
    """Refuse to condition on surviving a time in which some covariates have no value, imputed or not."""
    if rule != "history" or rows.unknown is None or not pre_entry.any():
        return
    unknown = row[pre_entry & ~rows.known_for(names)[row]]
    if len(unknown):
        lacking = {name for pattern in rows.unknown[unknown].unique() for name in pattern}
        lacking -= set(rows.features.columns) - set(names)
        ids = rows.ids[rows.subject[unknown]].unique()
        raise MissingValueError(
            f"{first_few(sorted(lacking))} has no value before the entry of subjects "
            f"{first_few(ids)}, and the model is conditioned on "
            'surviving that time. Record the earlier values, or choose pre_entry="first_value" (the first '
            'value held before) or pre_entry="entrants" (the random effects describe those who entered).',
            min(lacking, default=None),
            ids,
        )
