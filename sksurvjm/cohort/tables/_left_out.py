"""The subjects whom a cohort leaves out: those who never enter, and those who are not complete cases."""

import warnings
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from sksurvjm.cohort._columns import plain_column, trimmed
from sksurvjm.cohort._history import History
from sksurvjm.cohort._time import later
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.numerics import Array, Flags

_NAMED = 20


class Enrolment(NamedTuple):
    """Who was `enrolled` by the extract, who `entered` before their exit, and when."""

    enrolled: Flags
    entered: Flags
    entry: Array


class LeftOut(NamedTuple):
    """How many subjects were left out and why, with the first few ids. It adds up over partitions."""

    n_subjects: int
    n_enrolled: int
    n_never: int
    never: list[Hashable]
    n_incomplete: int
    incomplete: list[Hashable]
    lacking: dict[Hashable, int]

    def report(self, extract: object) -> None:
        """Warn of those who are left out, and refuse a cohort in which nobody remains."""
        if not self.n_enrolled:
            raise DataError(f"No subject had entered by extract={extract!r}. Give these tables' own.")
        if self.n_never:
            warnings.warn(
                f"{self.n_never} subjects have no measurement before their exit, so they never enter and "
                f"are left out: {first_few(self.never)}.",
                stacklevel=4,
            )
        if not self.n_incomplete:
            return
        counts = sorted(((n, name) for name, n in self.lacking.items() if n), key=lambda pair: -pair[0])
        reasons = ", ".join(f"{n} lack {name!r}" for n, name in counts[:10]) + ", ..." * (len(counts) > 10)
        if self.n_incomplete == self.n_subjects:
            raise DataError(
                f"No subject is a complete case ({reasons}). List only the covariates that the model needs "
                "in complete_cases, or impute."
            )
        warnings.warn(
            f"{self.n_incomplete} of {self.n_subjects} subjects are not complete cases, and are left out "
            f"({reasons}): {first_few(self.incomplete, _NAMED)}. return_account=True marks all their rows.",
            stacklevel=4,
        )


def leave_out(
    needed: bool | Sequence[Hashable], baseline: pd.DataFrame, history: History, enrolment: Enrolment
) -> tuple[Flags, Flags, LeftOut]:
    """Return who stays, who has the covariates that are `needed` (all, if True), and the counts."""
    names = needed if not isinstance(needed, bool) else [*baseline.columns, *history.names] * needed
    lacking = _lacking(names, baseline, history, enrolment.entry)
    ids, (enrolled, entered, _) = baseline.index, enrolment
    never, incomplete = enrolled & ~entered, np.any([np.zeros(len(ids), bool), *lacking.values()], axis=0)
    found = LeftOut(
        len(ids),
        int(enrolled.sum()),
        int(never.sum()),
        list(ids[never][: _NAMED + 1]),
        int(incomplete.sum()),
        list(ids[incomplete][: _NAMED + 1]),
        {name: int(own.sum()) for name, own in lacking.items()},
    )
    return enrolled & entered & ~incomplete, ~incomplete, found


def _lacking(
    names: Sequence[Hashable], baseline: pd.DataFrame, history: History, entry: Array
) -> dict[Hashable, Flags]:
    """Return who has no value of each covariate by their entry; a later one would select the survivors."""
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
    return lacking
