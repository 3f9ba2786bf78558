"""Rows of measurements, sorted and merged into one visit per subject and time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from sksurvjm.cohort._columns import parse_numbers, plain_column, to_field, trimmed
from sksurvjm.cohort._history import AVAILABLE, ENTRY, History
from sksurvjm.cohort._labels import check_spelling, match_labels
from sksurvjm.cohort._packed import Packed, Placed
from sksurvjm.cohort._time import later, time_order
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.numerics import Array, Flags, Index

DUPLICATE_RULES = ("error", "first", "last", "mean", "min", "max", "sum")
FATES = ("used", "before entry", "at exit", "merged", "after exit", "other test", "empty")


def account_of(index: pd.Index, fates: Mapping[str, Index | Flags]) -> pd.Series:
    """Return the fate of each input row, from the rows that met each fate; a later entry overrides."""
    known = list(dict.fromkeys([*FATES, *fates]))
    codes = np.full(len(index), known.index("empty"), dtype=np.int8)
    for fate, rows in fates.items():
        codes[rows] = known.index(fate)
    return pd.Series(pd.Categorical.from_codes(codes, known), index=index, name="fate")


@dataclass(frozen=True)
class Visits:
    """The visits that the rows of a table make.

    Attributes
    ----------
    offsets, time : ndarray
        As in a `History`.
    rows, visit : ndarray of int
        The rows that are not left out, by subject and time, and the visit of each.
    moment, available : ndarray or None
        If results arrive late: for each visit, a number that those of one subject and time share, and when
        its results arrived.
    """

    ids: pd.Index
    offsets: Index
    time: Array
    rows: Index
    visit: Index
    n_rows: int
    moment: Index | None = None
    available: Array | None = None

    @classmethod
    def group(cls, ids: pd.Index, rows: Index, subject: Index, time: Array) -> Visits:
        """Make one visit of the chosen `rows` that share a subject and a time."""
        counts = np.bincount(own := subject if len(rows) == len(time) else subject[rows], minlength=len(ids))
        rows = time_order(own, time) if own is subject else rows[time_order(own, time[rows])]
        time, ends = time[rows], np.append(0, np.cumsum(counts))
        opens = np.ones(len(rows) + 1, dtype=bool)
        opens[1:-1] = later(time[1:], time[:-1])
        opens[ends] = True
        visit = np.cumsum(opens)
        visit -= 1
        return cls(ids, visit[ends], time[opens[:-1]], rows, visit[:-1], len(subject))

    def by_arrival(self, available: Array) -> Visits:
        """Return the visits, each split by the times at which its rows became `available`."""
        arrival = np.fmax(available[self.rows], self.time[self.visit])
        order = time_order(self.visit, arrival)
        arrival, opens = arrival[order], np.diff(self.visit, prepend=-1) > 0
        opens[1:] |= later(arrival[1:], arrival[:-1])
        moment = self.visit[opens]
        return replace(
            self,
            offsets=np.searchsorted(moment, self.offsets),
            time=self.time[moment],
            rows=self.rows[order],
            visit=np.cumsum(opens) - 1,
            moment=moment,
            available=arrival[opens],
        )

    @cached_property
    def of_row(self) -> Index:
        """Each row's visit, or -1 if it is left out."""
        of_row = np.full(self.n_rows, -1)
        of_row[self.rows] = self.visit
        return of_row

    def merged_rows(self) -> Flags:
        """Return the rows that joined an earlier row's visit."""
        return pd.Series(self.of_row).duplicated().to_numpy() & (self.of_row >= 0)

    def history(
        self, fields: Mapping[str, Placed], rules: Mapping[str, str], *, pack: bool = False
    ) -> History:
        """Return the history, from each field's values by row and its rule for several at one visit."""
        placed = {name: self.field(name, rows, rules.get(name, "error")) for name, rows in fields.items()}
        if pack:
            history = History(self.offsets, self.time, {}, packed=Packed.of(placed, len(self.time)))
        else:
            spread = {name: field.spread(len(self.time)) for name, field in placed.items()}
            history = History(self.offsets, self.time, spread)
        if self.available is None:
            return history
        return history.with_field(
            AVAILABLE, np.where(later(self.available, self.time), self.available, np.nan)
        )

    def results(
        self, names: Sequence[str], which: Index, numbers: Array, rules: Mapping[str, str]
    ) -> History:
        """Return the packed history of a table with a test (`which` of `names`) and a number in each row.

        In the order of the visits such rows are packed already, so they need not be split by test.
        """
        rows, visit, code, value = self.rows, self.visit, which[self.rows], numbers[self.rows]
        if not (has := (code >= 0) & (code < len(names)) & ~np.isnan(value)).all():
            rows, visit, code, value = rows[has], visit[has], code[has], value[has]
        if self.available is not None:  # a result may have been corrected, so each test is read alone
            places = pd.Series(code).groupby(code).indices
            own_rows = (np.sort(rows[places.get(k, np.arange(0))]) for k in range(len(names)))
            tests = {
                name: Placed(own, pa.array(numbers[own])) for name, own in zip(names, own_rows, strict=True)
            }
            return self.history(tests, rules, pack=True)
        if (visit[1:] == visit[:-1]).any():
            order = np.argsort(visit * len(names) + code, kind="stable")  # quick, as they are nearly in order
            code, value = code[order], value[order]
            again = np.append(False, (visit[1:] == visit[:-1]) & (code[1:] == code[:-1]))
            shared = np.flatnonzero(again | np.roll(again, -1))
            for k, among in pd.Series(shared).groupby(code[shared]).indices.items():
                own = np.sort(rows[order[place := shared[among]]])
                kept = self.field(names[k], Placed(own, pa.array(numbers[own])), rules.get(names[k], "error"))
                value[place[~again[place]]] = kept.values.to_numpy()
            visit, code, value = visit[~again], code[~again], value[~again]
        offsets = np.zeros(len(self.time) + 1, dtype=np.int32)
        np.cumsum(np.bincount(visit, minlength=len(self.time)), out=offsets[1:])
        kinds = dict.fromkeys(names, pa.array([], pa.float64()))
        return History(
            self.offsets,
            self.time,
            {},
            packed=Packed.listing(offsets, code, {"value": pa.array(value)}, kinds),
        )

    def field(self, name: str, by_row: Placed, rule: str) -> Placed:
        """Return one value for each visit that has any."""
        field = Placed(visit := self.of_row[by_row.place], by_row.values)
        if len(visit) and (visit[0] < 0 or (visit[1:] <= visit[:-1]).any()):
            # The key holds the row, which "first" and "last" go by. It sorts quicker than a stable sort.
            keys = (visit * len(visit) + np.arange(len(visit)))[visit >= 0]
            keys.sort()
            field = field.select(keys % len(visit))
        if self.moment is not None:
            field = _with_earlier_arrivals(field, self.moment[field.place])
        if (opens := field.place[1:] != field.place[:-1]).all():
            return field
        return self._one_of_each(name, field, np.flatnonzero(np.append(True, opens)), rule)

    def _one_of_each(self, name: str, field: Placed, starts: Index, rule: str) -> Placed:
        counts = np.diff(starts, append=len(field.place))
        if rule in ("first", "last"):
            return field.select(starts + (counts - 1) * (rule == "last"))
        kind = field.values.type
        numeric = pa.types.is_floating(kind)
        ranked = pa.types.is_boolean(kind) or (pa.types.is_dictionary(kind) and kind.ordered)
        rules = DUPLICATE_RULES[1:] if numeric else ("first", "last", *["min", "max"] * ranked)
        coded = (
            field.values if numeric or pa.types.is_boolean(kind) else field.values.dictionary_encode().indices
        )
        codes = coded.to_numpy(zero_copy_only=False)
        if rule == "sum" and numeric:  # two equal doses are two doses
            return Placed(field.place[starts], pa.array(np.add.reduceat(codes, starts)))
        low, high = np.minimum.reduceat(codes, starts), np.maximum.reduceat(codes, starts)
        clash = low != high
        if not clash.any():
            return field.select(starts)
        if rule not in rules:
            subjects = np.searchsorted(self.offsets, field.place[starts[clash]], side="right") - 1
            raise DataError(
                f"Column {name!r} has different values at one time for subjects "
                f"{first_few(self.ids[np.unique(subjects)])}. Correct them, or choose a rule with "
                f"duplicates= ({first_few(rules)}), for all fields or as {{{name!r}: ...}}."
            )
        if rule != "mean":
            extreme = np.flatnonzero(codes == np.repeat(low if rule == "min" else high, counts))
            return field.select(extreme[np.searchsorted(extreme, starts)])
        # A row that merely repeats another is no new measurement, so it carries no weight.
        shared = np.repeat(clash, counts)
        distinct = pd.DataFrame({"visit": field.place[shared], "value": codes[shared]}).drop_duplicates()
        low[clash] = distinct.groupby("visit")["value"].mean()
        return Placed(field.place[starts], pa.array(low))


def _with_earlier_arrivals(field: Placed, moment: Index) -> Placed:
    """Put before each visit's rows those of the same `moment` that arrived earlier.

    The rule for duplicates then gives each visit the value that the table would have given at its arrival.
    """
    last = np.flatnonzero(np.diff(field.place, append=-1))
    counts = last + 1 - np.searchsorted(moment, moment[last])
    row = np.arange(counts.sum()) + np.repeat(last + 1 - np.cumsum(counts), counts)
    return Placed(np.repeat(field.place[last], counts), field.values.take(row))


def with_last_arrival(history: History, until: Array) -> History:
    """Return a history that ends with a visit at the last arrival of a result by each subject's time."""
    if AVAILABLE not in history:
        return history
    last, arrived = np.full(history.n_subjects, -np.inf), ~later(history.available, until[history.subject])
    np.maximum.at(last, history.subject[arrived], history.available[arrived])
    subject = np.flatnonzero(last > history.landmarks())
    return history.with_visits(subject, last[subject])[0]


def mark_entry(history: History, entry: Array) -> History:
    """Return a history that records each subject's entry, so that it is known where there is no `y`."""
    return history.with_records(ENTRY, np.arange(len(entry)), entry, np.ones(len(entry), dtype=bool))


def with_plan(
    history: History, ids: pd.Index, subject: Index, time: Array, values: Mapping[str, pd.Series]
) -> History:
    """Return a history followed by planned visits: a row for each of `subject` and `time`, by field."""
    fields = {
        name: Placed.present(_like(column, history.records(name).values)) for name, column in values.items()
    }
    return history.followed_by(Visits.group(ids, np.arange(len(time)), subject, time).history(fields, {}))


def _like(column: pd.Series, past: pa.Array) -> pa.Array:
    """Return planned values in the type, and the spelling, of the field that they continue."""
    kind = past.type
    if pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return to_field(parse_numbers(column))
    column = trimmed(plain_column(column)).astype(object)
    known = past.dictionary_encode().dictionary.to_pylist()
    levels = [*known, *column[match_labels(column, known) < 0].dropna().unique()]
    check_spelling(levels[len(known) :], f"Column {column.name!r}")
    codes = match_labels(column, levels)
    labels = pa.array(levels if pa.types.is_dictionary(kind) else list(map(str, levels)))
    planned = pa.DictionaryArray.from_arrays(
        codes.astype(np.int32), labels, mask=codes < 0, ordered=getattr(kind, "ordered", False)
    )
    return planned if pa.types.is_dictionary(kind) else planned.cast(pa.string())
