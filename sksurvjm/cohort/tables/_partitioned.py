"""Cohorts from Dask tables: each partition is read alone, and what the data mean is decided from them all."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from sksurvjm.cohort._columns import parse_numbers
from sksurvjm.cohort._history import History, is_reserved
from sksurvjm.cohort._meaning import Truths, ask_about_intervals, count_truths, decide_indicators
from sksurvjm.cohort._nested import split_cohort, with_history
from sksurvjm.cohort._packed import Packed, Placed, holds_numbers
from sksurvjm.cohort._storage import attach_schema
from sksurvjm.cohort.tables._describe import stated_indicators
from sksurvjm.cohort.tables._fields import should_pack
from sksurvjm.cohort.tables._left_out import Enrolment, LeftOut, leave_out
from sksurvjm.cohort.tables._reading import Reading
from sksurvjm.cohort.tables._rounding import Exits, Rounding
from sksurvjm.cohort.tables._shuffled import Shuffled, shuffle_tables
from sksurvjm.exceptions import DataError
from sksurvjm.partitions import Parts, as_dask, emptied, refuse


class Draft(NamedTuple):
    """A partition as read alone. In training it has `y`, who entered, and the exits as they were recorded."""

    X: pd.DataFrame
    y: pd.DataFrame | None = None
    enrolment: Enrolment | None = None
    exits: Exits | None = None


class Selected(NamedTuple):
    """A partition's cohort, without those who are `left_out`."""

    X: pd.DataFrame
    y: pd.DataFrame
    left_out: LeftOut


class Evidence(NamedTuple):
    """What partitions hold, added up."""

    n_visits: int
    n_dated: int
    columns: dict[Hashable, list[Any]]  # the dtypes of each baseline column
    fields: dict[str, list[pa.Array]]  # empty arrays of each field's types; where it has values, if anywhere
    unrecorded: dict[str, list[pa.Array]]
    n_values: int
    truths: dict[str, Truths]


class Form(NamedTuple):
    """The types and the schema that every partition is given."""

    columns: dict[Hashable, Any]
    fields: dict[str, pa.Array]
    pack: bool
    dated: bool
    indicators: tuple[str, ...] | None


def read_tables(
    reading: Reading, subjects: Any, visits: Any, events: Any, *, training: bool, as_given: bool = False
) -> Shuffled:
    """Refuse what only a whole cohort can settle, and bring each subject's rows together."""
    asked = {"events=": events is not None, "state=": reading.state is not None}
    refuse("A cohort", asked | {f"rounded={reading.rounded!r}": reading.rounded not in (None, "exact")})
    return shuffle_tables(reading, subjects, visits, training, as_given)


def cohort_by_partition(shuffled: Shuffled, account: bool) -> tuple[Any, Any]:
    """Return `X` and `y` as Dask data frames, which the workers hold."""
    import dask

    refuse("A cohort", {"return_account=True": account})
    reading = shuffled.reading
    drafts, form = _draft(shuffled, partial(_read_cohort, timed=shuffled.timed), training=True)
    drafts.map(_exits).summed().total(_ask_about_exits, reading, form.dated)
    chosen = drafts.map(_select, form, reading.complete_cases)
    sizes, left_out = chosen.total(lambda part: ([len(part.X)], part.left_out))
    left_out.report(reading.extract)
    chosen = chosen.take(np.flatnonzero(sizes))
    like = chosen.take([0]).total(lambda part: [emptied(part.X), emptied(part.y)])
    pairs: Parts[Any] = Parts(chosen.tasks())  # so that X and y come from one reading
    return dask.persist(*(as_dask(pairs.map(tuple.__getitem__, k), like[k]) for k in range(2)))


def nest_by_partition(shuffled: Shuffled, nest: Callable[..., pd.DataFrame]) -> Any:
    """Return `X` as a Dask data frame, given what nests one partition's (subjects, visits)."""
    drafts, form = _draft(shuffled, lambda tables, _: Draft(nest(*tables)), training=False)
    parts = drafts.map(lambda draft: _conformed(draft.X, form))
    return as_dask(parts, parts.take([0]).total(emptied)).persist()


def _read_cohort(tables: tuple[Any, Any], reading: Reading, timed: list[Hashable]) -> Draft:
    return Draft(*reading.cohort(*tables, None, whole=False, timed=timed))


def _draft(shuffled: Shuffled, read: Callable[..., Draft], training: bool) -> tuple[Parts[Draft], Form]:
    """Read each partition alone; return those that hold anyone, and the form that they are to share."""
    reading = shuffled.reading
    drafts = shuffled.tables.map(
        lambda tables: read(tables, reading) if any(t is not None and len(t) for t in tables) else None
    ).keep()
    if not len(drafts := drafts.filled()):
        raise DataError("The table holds no subjects.")
    found = drafts.total(_evidence)
    kinds = {
        name: _common_kind(found.fields.get(name, own), name in shuffled.text)
        for name, own in found.unrecorded.items()
    }
    names, indicators = [name for name in kinds if not is_reserved(name)], None
    if training or reading.indicators is not None:
        stated = stated_indicators(reading.indicators, names, complete=training)
        indicators = decide_indicators(found.truths, stated, ask=training)
    columns = {
        name: object if name in shuffled.text else np.result_type(*dtypes)
        for name, dtypes in found.columns.items()
        if name in shuffled.text or all(dtype.kind in "biuf" for dtype in dtypes)
    }
    pack = should_pack(len(names), found.n_values, found.n_visits, reading.test is not None)
    return drafts, Form(columns, kinds, pack, found.n_dated > 0, indicators)


def _evidence(draft: Draft) -> Evidence:
    baseline, history = split_cohort(draft.X)
    values = {name: history.records(name, versions=True).values for name in _stored(history)}
    kinds = {name: [own.take(np.arange(0))] for name, own in values.items()}
    return Evidence(
        len(history.time),
        history.schema.dated,
        {name: [dtype] for name, dtype in baseline.dtypes.items()},
        {name: kinds[name] for name, own in values.items() if len(own)},
        kinds,
        sum(len(values[name]) for name in history.names),
        count_truths(history),
    )


def _stored(history: History) -> list[str]:
    return list(dict.fromkeys([*history.names, *history.fields]))


def _common_kind(kinds: Sequence[pa.Array], is_text: bool) -> pa.Array:
    """Return an empty array of a field's type. One that holds numbers anywhere must hold them everywhere."""
    if is_text:
        return pa.array([], pa.string())
    if any(kind.type != kinds[0].type for kind in kinds) and any(holds_numbers(kind.type) for kind in kinds):
        return pa.array([], pa.float64())
    return kinds[0]


def _conformed(X: pd.DataFrame, form: Form) -> pd.DataFrame:
    """Return a partition's cohort with the types, the storage and the schema of the whole."""
    history = split_cohort(X)[1]
    same = history.packed is None and not form.pack and list(history.fields) == list(form.fields)
    if not (same and all(history.field_type(name) == kind.type for name, kind in form.fields.items())):
        placed = {name: _as_kind(history, name, kind) for name, kind in form.fields.items()}
        packed = {name: placed.pop(name) for name in history.names if form.pack}
        fields = {name: own.spread(len(history.time)) for name, own in placed.items()}
        history = replace(
            history, fields=fields, packed=Packed.of(packed, len(history.time)) if packed else None
        )
    history.with_indicators(form.indicators or ())  # refuses a field of other text
    schema = replace(history.schema, dated=form.dated, indicators=form.indicators)
    return with_history(X.astype(form.columns), replace(history, schema=schema))


def _as_kind(history: History, name: str, kind: pa.Array) -> Placed:
    if name not in history or not len(records := history.records(name, versions=True)):
        return Placed(np.arange(0), kind)
    if holds_numbers(kind.type) and not history.is_numeric(name):
        return Placed(records.visit, pa.array(parse_numbers(records.values.to_pandas().rename(name))))
    return Placed(records.visit, records.values.cast(kind.type))


def _select(draft: Draft, form: Form, needed: bool | Sequence[str]) -> Selected:
    assert draft.y is not None and draft.enrolment is not None
    X, y = _conformed(draft.X, form), draft.y
    baseline, history = split_cohort(X)
    attach_schema(y, history.schema.without_history(), is_outcome=True)
    stays, _, left_out = leave_out(needed, baseline, history, draft.enrolment)
    return Selected(X, y, left_out) if stays.all() else Selected(X[stays], y[stays], left_out)


def _exits(draft: Draft) -> list[tuple[pd.Index, Exits | None]]:
    return [(draft.X.index, draft.exits)]


def _ask_about_exits(parts: list[tuple[pd.Index, Exits]], reading: Reading, dated: bool) -> None:
    ids, each = zip(*parts, strict=True)
    exits = Exits._make(None if own[0] is None else np.concatenate(own) for own in zip(*each, strict=True))
    Rounding.read(reading.rounded, reading.time_resolution, exits, ask=not dated)
    if exits.after is not None:
        ask_about_intervals(exits.cause, exits.entry, exits.after, exits.time, ids[0].append(list(ids[1:])))
