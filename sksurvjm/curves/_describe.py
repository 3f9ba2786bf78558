"""The table that describes a cohort, as a paper's first."""

from collections.abc import Hashable, Iterator

import numpy as np
import pandas as pd

from sksurvjm.cohort import (
    RECURRENCE,
    Cohort,
    History,
    Outcome,
    OutcomeTable,
    later,
)
from sksurvjm.curves._groups import (
    EVERYONE,
    distinct_values,
    field_at,
    read_grouping,
    read_subjects_and_outcome,
)
from sksurvjm.metrics import GroupLabels
from sksurvjm.numerics import Array, Flags, ProductLimit

_FEW_VALUES, _MOST_LEVELS = 5, 12
_QUARTILES = "median (quartiles)"
# A row's variable and statistic, and its text for each column.
_Row = tuple[tuple[Hashable, Hashable], list[str]]


def describe_cohort(X: Cohort, y: OutcomeTable, *, by: GroupLabels | None = None) -> pd.DataFrame:
    """Describe the subjects at entry and their follow-up, as the first table of a paper does.

    A number is given by its median and quartiles. A category, or a number with up to five values, is given
    by the count of each level, with its percentage among those whose value is known. A visit field is
    described by its last value at entry. The median follow-up is that of the reverse Kaplan-Meier curve, in
    which the censorings are the events, so early deaths do not shorten it.

    Parameters
    ----------
    X, y : cohort
    by : str, Series or array of shape (n_subjects,), optional
        What defines the groups, as for :func:`observed_curves`; a visit field is read at entry.

    Returns
    -------
    pandas.DataFrame
        Text, by ``(variable, statistic)``, with a column for each group and one for ``"all"``.

    References
    ----------
    Schemper and Smith (1996), Controlled Clinical Trials 17, 343-346.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_colon(), id="id", event_time="time", event="death",
    ...                       baseline=["age"])
    >>> sj.describe_cohort(X, y)
                                                  all
    variable  statistic
    subjects  number                              929
    age       median (quartiles)        61 (53 to 69)
    death     events                      452 (48.7%)
    follow-up median (quartiles)  2352 (2164 to 2648)
              total                         1,551,389
    """
    baseline, history, outcome = read_subjects_and_outcome(X, y)
    grouping, everyone = (
        read_grouping(by, baseline, history, outcome, outcome.entry),
        np.arange(len(baseline)),
    )
    members = [grouping.code == code for code in range(len(grouping.labels))] + [everyone >= 0] * (
        by is not None
    )
    rows: list[_Row] = [(("subjects", "number"), [f"{own.sum():,}" for own in members])]
    columns = list(baseline.items())
    if history is not None:
        columns += [(name, field_at(history, name, outcome.entry)) for name in history.names]
    if outcome.entry.any():
        columns.append(("entry", pd.Series(outcome.entry)))
    for name, column in columns:
        if not (isinstance(by, str) and name == by):
            rows += _variable_rows(name, column, members)
    rows += _event_rows(history, outcome, members)
    if history is not None and history.names:
        measured = history.measured(history.names)
        visits = pd.Series(np.bincount(history.subject[measured], minlength=len(baseline)))
        rows.append((("visits", _QUARTILES), [_quartiles(visits[own]) for own in members]))
        rows.append((("visits", "total"), [f"{visits[own].sum():,}" for own in members]))
    length, label = (
        outcome.time - outcome.entry,
        f"follow-up ({outcome.unit})" if outcome.unit else "follow-up",
    )
    ended = outcome.event > (history is not None and RECURRENCE in history)
    rows.append(((label, _QUARTILES), [_follow_up(length[own], ended[own]) for own in members]))
    rows.append(((label, "total"), [_figure(length[own].sum(), ",") for own in members]))

    keys, cells = zip(*rows, strict=True)
    # Levels in the order of the rows, so that the table can be sliced without being sorted.
    codes, levels = zip(
        *(pd.factorize(pd.Series(part, dtype=object)) for part in zip(*keys, strict=True)), strict=True
    )
    names = grouping.labels + [EVERYONE] * (by is not None)
    return pd.DataFrame(list(cells), pd.MultiIndex(levels, codes, names=["variable", "statistic"]), names)


def _variable_rows(name: Hashable, column: pd.Series, members: list[Flags]) -> Iterator[_Row]:
    known = column.notna().to_numpy()
    if column.dtype.kind in "iufmM" and column.nunique() > _FEW_VALUES:
        yield (name, _QUARTILES), [_quartiles(column[own & known]) for own in members]
    else:
        labels, code = list(map(str, distinct_values(column))), pd.Categorical(column).codes
        shown = np.sort(
            np.argsort(-np.bincount(code[known], minlength=len(labels)), kind="stable")[:_MOST_LEVELS]
        )
        for level in shown:
            yield (name, labels[level]), [_share(code[own & known] == level) for own in members]
        if len(shown) < len(labels):
            rest = f"{len(labels) - len(shown)} other levels"
            yield (name, rest), [_share(~np.isin(code[own & known], shown)) for own in members]
    if not known.all():
        yield (name, "not known"), [f"{np.sum(own & ~known):,}" for own in members]


def _event_rows(history: History | None, outcome: Outcome, members: list[Flags]) -> Iterator[_Row]:
    """Yield how many had each event in follow-up, how often if it recurs, and how many had it by entry."""
    if history is not None:
        events = history.events()
        during = later(events.time, outcome.entry[events.subject])
        for kind, (name, recurs) in enumerate(zip(events.names, events.recurrent, strict=True)):
            count = np.bincount(events.subject[during & (events.kind == kind)], minlength=len(outcome.time))
            name = outcome.declared[0] if name == RECURRENCE else name
            yield (
                (name, "subjects with any" if recurs else "events"),
                [_share(count[own] > 0) for own in members],
            )
            if recurs:
                yield (name, "events"), [f"{count[own].sum():,}" for own in members]
            if len(before := events.subject[~during & (events.kind == kind)]):
                had = np.isin(np.arange(len(count)), before)
                yield (name, "by entry"), [_share(had[own]) for own in members]
    for code, name in enumerate(outcome.declared, 1):
        if code > 1 or history is None or RECURRENCE not in history:
            yield (name, "events"), [_share(outcome.event[own] == code) for own in members]


def _follow_up(length: Array, ended: Flags) -> str:
    curve = ProductLimit(length, ~ended).incidence()
    times = np.append(curve.fit.times, np.nan)
    # Where the curve is at exactly a quartile, the time is the middle of that step.
    reaches, passes = (
        times[np.searchsorted(curve.values[1:], np.array([0.5, 0.25, 0.75]) + m)] for m in (-1e-9, 1e-9)
    )
    shown = list(map(_figure, (reaches + np.fmax(passes, reaches)) / 2))
    return "" if not len(length) else shown[0] if np.isnan(reaches[0]) else _range(*shown)


def _quartiles(column: pd.Series) -> str:
    found = column.quantile([0.5, 0.25, 0.75])
    shown = found.dt.round("D").astype(str) if column.dtype.kind in "mM" else map(_figure, found)
    return _range(*shown) if len(column) else ""


def _range(middle: str, low: str, high: str) -> str:
    return f"{middle} ({low} to {high})"


def _share(flags: Flags) -> str:
    return f"{flags.sum():,} ({flags.mean():.1%})" if len(flags) else ""


def _figure(value: float, separator: str = "") -> str:
    """Return a number to three figures, or whole if it is larger."""
    if pd.isna(value):
        return "not reached"
    return f"{value:{separator}.0f}" if abs(value) >= 100 else f"{value:.3g}"
