"""A batch of new subjects beside training, column by column: the table of ``Recipe.check``."""

import warnings
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri
from scipy.stats import hypergeom

from sksurvjm.cohort._as_of import time_at
from sksurvjm.cohort._nested import split_cohort
from sksurvjm.cohort._time import later
from sksurvjm.cohort._unscored import unscored
from sksurvjm.cohort.tables._at_date import NOT_ENTERED, read_exits
from sksurvjm.cohort.tables._bad_rows import BadValues, Ward
from sksurvjm.cohort.tables._clock import Clock
from sksurvjm.cohort.tables._profile import Batch, Stages, Values, shares_of
from sksurvjm.cohort.tables._reading import Reading
from sksurvjm.cohort.tables._subjects import Subjects
from sksurvjm.cohort.tables._training_tables import ColumnType, TrainingTables
from sksurvjm.numerics import Array, Index

# A change is flagged if it is both large and beyond chance. Large is, for a share, this many points and the
# effect of moving a normal variable by half its standard deviation; and for a rate, this factor.
_POINTS, _SHIFT, _FACTOR = 0.05, 0.5, 1.5
# The chance of any false flag in one table, at most.
_LEVEL = 0.01


def watched(
    reading: Reading, X: pd.DataFrame, ward: Ward, bad: Sequence[BadValues], at: object, since: object
) -> tuple[Batch, Array, Counter[Hashable]]:
    """Return the subjects of a period, its start since each one's entry, and the `bad` values within it."""
    baseline, history = split_cohort(X)
    reasons, entry, n_bad = unscored(history), history.entries(), Counter[Hashable]()
    if (unread := pd.notna(reasons) & (reasons != NOT_ENTERED)).any():
        message = f"{unread.sum()} subjects cannot be read, and are left out. {reasons[unread][0]}"
        warnings.warn(message, stacklevel=3)
    end, start, read = history.landmarks(), np.full(len(X), -np.inf), pd.isna(reasons)
    if not read.any():
        return Batch(baseline, history, np.full(len(X), np.nan)), start, n_bad
    people = Subjects.read(ward.of(np.flatnonzero(read))[0], reading.id, [], "The subject table")
    clock = Clock.read(people, reading.origin, reading.time_unit)
    exit = read_exits(people, clock, reading.event_time)
    left = exit.values if exit.day_end is None else exit.day_end
    end[read] = np.where(np.isnan(left), end[read], left) if at is None else np.fmin(end[read], left)
    if since is not None:
        start[read] = time_at(since, clock.origin, people.ids, clock.unit, "since")
    present = read & later(end, np.maximum(start, -1))
    for name, place, _, rows, _ in bad:
        owner, table = ward.owners[place][rows], ward.tables[place]
        rows, owner = rows[present[owner]], owner[present[owner]]
        if name not in baseline and table is not None:
            known = table[reading.available_time or reading.visit_time].iloc[rows]
            time = clock.times(known, np.cumsum(read)[owner] - 1).values
            rows = rows[~later(time, end[owner]) & ((time > start[owner]) | (start < entry)[owner])]
        n_bad[name] += len(rows)
    return (
        Batch(baseline, history, np.where(present, np.maximum(end - entry, 0), np.nan)),
        start - entry,
        n_bad,
    )


def drift_table(
    training: TrainingTables, batch: Batch, since: Array, unreadable: Mapping[Hashable, int]
) -> pd.DataFrame:
    """Return a row for each column. Values count from `since` each subject's entry, or -inf for all."""
    stages, columns = training.stages, training.baseline | training.fields
    assert stages is not None
    present = ~np.isnan(batch.followed)
    followed = batch.followed[present]
    # What each subject's count of values is expected to be in proportion to: their entry, and their time.
    exposure = np.column_stack([since[present] < 0, stages.exposure(np.maximum(since[present], 0), followed)])
    stage, level, rows = stages.of(followed), _LEVEL / (3 * max(len(columns), 1)), {}
    for name, kind in columns.items():
        if kind.profile is None:
            continue
        ever = batch.column(name)
        is_field = name in training.fields
        recent = ever.select(
            later(ever.elapsed, since[ever.subject]) | (since[ever.subject] < 0) | (not is_field)
        )
        far = kind.profile.far_outside(recent)
        counts = np.bincount(recent.subject, minlength=len(present))[present]
        expected = exposure @ kind.profile.rates
        n, had = len(followed), len(np.unique(ever.subject))
        usual = np.mean((np.array(kind.profile.seen) / stages.reached)[stage]) if n else np.nan
        row, moved = _distribution(kind, recent, level)
        n_bad = int(far.sum()) + unreadable.get(name, 0)
        reasons = {
            f"{n_bad} unreadable or far outside training": n_bad > 0,
            "measured in fewer subjects": n > 0
            and had < usual * n
            and _differ(had / n, n, usual, stages.reached[0], level),
            f"measured {'more' if counts.sum() > expected.sum() else 'less'} often": is_field
            and _other_rate(counts, expected, stages, level),
            "values have shifted": moved,
        }
        rows[name] = {
            "measured": had / n if n else np.nan,
            "measured_training": usual,
            "n_values": len(recent.subject),
            "n_values_training": expected.sum() if is_field else usual * n,
            **row,
            "n_bad": n_bad,
            "flagged": any(reasons.values()),
            "reason": "; ".join(reason for reason, holds in reasons.items() if holds),
        }
    table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="field"))
    return table if rows else table.assign(flagged=False)


def _distribution(kind: ColumnType, column: Values, level: float) -> tuple[dict[str, Any], bool]:
    """Return the medians and the largest difference in a share, and whether that is to be flagged."""
    profile, n = kind.profile, len(np.unique(column.subject))
    assert profile is not None
    row = {
        "median": float(np.median(column.numbers)) if n and kind.type == "number" else np.nan,
        "median_training": np.nan if profile.median is None else profile.median,
        "shift": np.nan,
    }
    if not (n and profile.shares):
        return row, False
    shares = shares_of(column.values, profile.edges, kind.levels)
    row["shift"] = np.abs(shares - profile.shares).max()
    # A subject's values are alike, so the evidence is counted in subjects.
    pairs = zip(shares, profile.shares, strict=True)
    return row, any(_differ(new, n, old, profile.n_subjects, level / len(shares)) for new, old in pairs)


def _differ(new: float, n: int, old: float, m: int, level: float) -> bool:
    """Return whether a share of `n` subjects is far from one of `m`, and passes Fisher's exact test."""
    if abs(new - old) < _POINTS or abs(ndtri(new) - ndtri(old)) < _SHIFT:
        return False
    if new < old:
        new, old = 1 - new, 1 - old
    count = round(new * n)
    return bool(2 * hypergeom.sf(count - 1, n + m, count + round(old * m), n) < level)


def _other_rate(counts: Index, expected: Array, stages: Stages, level: float) -> bool:
    """Return whether subjects have far more or fewer values than expected, and not by chance."""
    seen, due = counts.sum(), expected.sum()
    if due / _FACTOR <= seen <= due * _FACTOR:
        return False
    # Values cluster in subjects, so their counts vary more than Poisson's would.
    alike = expected * seen / due if due else expected
    dispersion = max(np.sum((counts - alike) ** 2) / max(seen, 1), 1)
    z = 2 * (np.sqrt(seen) - np.sqrt(due)) / np.sqrt(dispersion * (1 + len(counts) / stages.reached[0]))
    return bool(abs(z) > -ndtri(level / 2))
