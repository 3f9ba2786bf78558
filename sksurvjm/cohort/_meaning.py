"""The one place where meaning is read from data.

Each function either answers or asks. To ask is to raise a `DataError` that shows the evidence and the keyword
that settles it. A threshold here may choose between answering and asking, but never between two answers, so
that one row cannot change a result. Ordinary data are never asked anything.

The functions take plain arrays and histories, so that every reader of a table can call them.
"""

import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sksurvjm.cohort._events import Events
from sksurvjm.cohort._grid import Grid, Resolution, find_grids, place_grid
from sksurvjm.cohort._history import History, Records, as_numbers
from sksurvjm.cohort._labels import match_labels
from sksurvjm.cohort._time import later, tied
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.numerics import Array, Flags, Index

# The share of cases that counts as nearly all of them.
_NEARLY_ALL = 0.9

# Ids

_ID_NAME = re.compile(r"(patient|subject|person|participant|u?subj|pat|pt|p|e)?[_ .]?id|mrn", re.IGNORECASE)


def ask_about_ids(baseline: pd.DataFrame, in_y: Collection[Hashable] = ()) -> None:
    """Ask about a column that may be the id of a cohort which has lost its own: by name, or as `y` has it."""
    for name, column in baseline.items():
        if (
            (name in in_y or _ID_NAME.fullmatch(str(name)))
            and column.dtype.kind in "iuO"
            and column.is_unique
        ):
            raise DataError(
                f"Column {name!r} has a different value for each subject ({first_few(column, 3)}), but the "
                "cohort does not say that it is the id, so it would be a covariate. If it is the id, make it "
                "the index, drop it, or give it the name it had in make_cohort(id=); if not, rename it."
            )


# Fields that are recorded only when true

# So many subjects, and such a share of them, are too many to lack a value by accident.
_MANY_SUBJECTS, _MANY_SHARE = 10, 0.05
# Enough visits to show that most fields are not 0/1, and few enough to cost nothing.
_FIRST_VISITS = 5000


class Truths(NamedTuple):
    """What a visit field shows of being recorded only when true. It adds up over partitions."""

    n_subjects: int
    n_other: int = 0  # above 0 if it holds anything but true and false
    n_boolean: int = 0  # above 0 if that is its type
    n_true: int = 0
    n_false: int = 0
    n_recorded: int = 0  # subjects, of whom so many have a first value that is true, and one by their entry
    n_first_true: int = 0
    n_at_entry: int = 0


def count_truths(history: History) -> dict[str, Truths]:
    """Return the evidence on each visit field."""
    n, found = history.n_subjects, dict.fromkeys(history.names, Truths(history.n_subjects, n_other=1))
    first_subjects = history.take(np.flatnonzero(history.offsets[:-1] < _FIRST_VISITS))
    for name in (name for name in history.names if _truth(first_subjects.records(name)) is not None):
        if (true := _truth(records := history.records(name))) is not None:
            # A diagnosis may resolve and a drug may stop, so each subject's first record is counted apart.
            first = np.flatnonzero(np.diff(records.subject, prepend=-1))
            at_entry = ~later(records.time[first], history.entries()[records.subject[first]])
            counts = true.sum(), (~true).sum(), len(first), true[first].sum(), at_entry.sum()
            found[name] = Truths(n, 0, history.field_type(name) == "bool", *map(int, counts))
    return found


def _truth(records: Records) -> Flags | None:
    """Return which records are true, or None if the field holds anything but true and false."""
    numbers = as_numbers(records.values)
    return None if numbers is None or not ((numbers == 0) | (numbers == 1)).all() else numbers == 1


def decide_indicators(
    truths: Mapping[str, Truths], stated: Mapping[str, bool] | None, *, ask: bool
) -> tuple[str, ...]:
    """Return the visit fields that are 0 until they are recorded, such as diagnoses.

    Those are the fields `stated` to be, and any other that holds only true values. An empty `stated` says
    that there are no others, so nothing is asked.
    """
    ask, stated, found = ask and stated != {}, stated or {}, []
    for name, own in truths.items():
        if name in stated:
            found += [name] * stated[name]
        elif not (own.n_other or own.n_false):
            found += [name] * bool(own.n_true or own.n_boolean)
        elif ask and not own.n_other:
            _ask_if_indicator(name, own)
    return tuple(found)


def _ask_if_indicator(name: str, own: Truths) -> None:
    n, n_recorded, n_true, lacking = (
        own.n_subjects,
        own.n_recorded,
        own.n_first_true,
        own.n_subjects - own.n_at_entry,
    )
    nearly_all = n_true >= min(_NEARLY_ALL * n_recorded, n_recorded - 1) and 2 * n_true > n_recorded
    if nearly_all and lacking >= max(_MANY_SUBJECTS, _MANY_SHARE * n):
        raise DataError(
            f"{name!r} may be recorded only when it is true, as a diagnosis is: the first value is true for "
            f"{n_true} of the {n_recorded} subjects who have one, and {lacking} of {n} subjects have none at "
            f"entry. Pass indicators=[{name!r}] to make_cohort if it is 0 until recorded, or "
            f"indicators={{{name!r}: False}} if it is unknown until then."
        )


# Text among numbers

_LOOKS_LIKE_NUMBER = (
    r"\s*[<>≤≥=~]*\s*[-+\u2212]?[.,]?\d[\d.,' \u00a0\u202f]*(?:[eE][-+]?\d+)?\s*[%a-zA-Zµ/]*\s*"
)
_DIAGNOSIS_CODE = r"\d{3}(\.\d\d?)?"
# Up to this many whole numbers written as text are the levels of a grade or a stage.
_MOST_CODES = 10
CONVERT = (
    "Convert it to numbers (pd.to_numeric, or decimal=',' and na_values= when reading the file), or, if the "
    'values are labels, declare that with .astype("category").'
)


def text_error(name: Hashable, examples: pd.Series, remedy: str = CONVERT) -> DataError:
    """Return the error for text in a column that must hold numbers."""
    return DataError(
        f"Column {name!r} holds text where numbers are expected, such as {first_few(examples, 3)}. {remedy}"
    )


def text_is_numbers(column: pd.Series, *, may_be_codes: bool) -> bool:
    """Return whether a column of text holds quantities, and not labels.

    Decimals are quantities, and a few whole numbers are the levels of a grade. With `may_be_codes`, text that
    could be either is labels, as the ids of clusters are; without, it is asked about.
    """
    kind = pd.api.types.infer_dtype(column)
    if not may_be_codes and kind not in ("string", "floating", "empty"):
        return True  # numbers with some text among them, as spreadsheets give
    counts = column.value_counts(sort=False)
    levels = pd.Series(list(map(str, counts.index)), dtype=object)
    numbers = levels[levels.str.fullmatch(_LOOKS_LIKE_NUMBER)]
    if 2 * len(numbers) < len(levels) or not numbers.str.fullmatch(r"[\d\s.,+-]+").any():
        return False
    decimals = numbers[numbers.str.contains(r"[.,]\d")]
    if not len(decimals):
        # A mark such as "-" or "?" may be a result, or may stand for none.
        if not may_be_codes and (len(levels) > _MOST_CODES or levels.str.fullmatch(r"\W\D*").any()):
            unread = levels[pd.to_numeric(levels, errors="coerce").isna()]
            raise text_error(column.name, unread if len(unread) else levels)
        return False
    # Without its few decimals, such a column would be a grade.
    stray = counts.iloc[decimals.index].sum() < (1 - _NEARLY_ALL) * counts.sum()
    if kind != "string" or not (_written_as_codes(numbers) or stray):
        return True
    if may_be_codes:
        return False
    raise DataError(
        f"Column {column.name!r} holds text that may be codes or quantities, such as "
        f'{first_few(numbers, 4)}. Say which: .astype("category") for codes, pd.to_numeric for quantities.'
    )


def _written_as_codes(numbers: pd.Series) -> bool:
    """Return whether decimals are written as no program writes numbers, or as diagnoses are."""
    places = numbers.str.partition(".")[2].str.len()
    padded = numbers.str.fullmatch(r".*\.\d+0").any() and places[places > 0].nunique() > 1
    return bool(padded or numbers.str.match(r"0\d").any() or numbers.str.fullmatch(_DIAGNOSIS_CODE).all())


def ask_if_results_are_codes(results: pd.Series) -> None:
    """Ask about a test whose results look like diagnosis codes. Laboratories pad decimals, so not those."""
    text = pd.Series([v.strip() for v in results.dropna().unique() if isinstance(v, str)], dtype=object)
    text = text[pd.to_numeric(text, errors="coerce").notna()].drop_duplicates()
    padded = text[text.str.fullmatch(r"0\d\d[\d.]*")]
    merged = text[pd.to_numeric(text).duplicated(keep=False)].sort_values()
    clash = merged.str.contains(".", regex=False).sum() > 1 and text.str.fullmatch(_DIAGNOSIS_CODE).all()
    if len(padded) or clash:
        raise DataError(
            f"The results of {results.name!r} may be codes, which would lose their meaning as numbers: "
            f"{first_few(padded if len(padded) else merged, 4)}. Give codes a column of their own, with "
            '.astype("category"), and name it in varying=; convert quantities with pd.to_numeric.'
        )


# Dates that stand for no date

# De-identified records are moved as far as the 2200s; pandas' own extremes are just outside this range.
_FIRST, _LAST = np.datetime64("1678-01-01"), np.datetime64("2250-01-01")
# What databases and spreadsheets hold for no date, when it is this far from every real one.
_FAR = np.timedelta64(3650, "D")
_EPOCH, _FUTURE = np.datetime64("1970-01-01"), np.datetime64("2060-01-01")
_PLACEHOLDERS = np.array(
    [
        *("1753-01-01", "1800-01-01", "1840-12-31", "1899-12-30", "1899-12-31", "1900-01-01", "1901-01-01"),
        *("1904-01-01", "1960-01-01", "1970-01-01", "2038-01-19", "2049-12-31", "2050-01-01", "2050-12-31"),
        *("2079-06-06", "2099-01-01", "2099-12-31", "2100-01-01", "2100-12-31", "2149-06-06", "2199-12-31"),
        *("2200-01-01", "2200-12-31"),
    ],
    dtype="datetime64[D]",
)


def placeholders(dates: pd.Series, origin: pd.Series | None) -> Flags:
    """Return where dates may stand for "none" or "still open". Without `origin`, they are the origins."""
    days = _days(dates)
    suspect = np.isin(days, _PLACEHOLDERS)
    if origin is None:
        suspect &= (days < np.datetime64("1902")) | (days > _EPOCH)  # the others are real birthdays
    found = (days < _FIRST) | (days > _LAST)
    if origin is not None:
        # Any date can be a placeholder if it is decades ahead of all the others; moved records have no gap.
        ahead, rest = days[(days >= _FUTURE) & ~found], days[days < _FUTURE]
        if len(ahead) and len(rest) and ahead.min() > rest.max() + 2 * _FAR:
            found |= days >= _FUTURE
    if suspect.any():
        real = days[~suspect & ~found & ~np.isnat(days)]
        if origin is not None and not len(real):
            real = _days(origin)
        if len(real):
            found |= suspect & np.where(days > _EPOCH, days > real.max() + _FAR, days < real.min() - _FAR)
    return found


def _days(dates: pd.Series) -> NDArray[np.datetime64]:
    return np.asarray(dates.dt.tz_localize(None).to_numpy(), dtype="datetime64[D]")


# Repeated rows and values

# A clock with fewer steps than this is coarse, and so is one on which this share of events tie by chance.
_FEW_STEPS, _RARELY = 150, 0.01


def ask_about_equal_rows(name: str, subject: Index, time: Array, repeats: Flags, ids: pd.Index) -> None:
    """Ask whether equal rows of a recurrent event are one event, where two could well share a time.

    Different subjects' events share a time only by chance, so how often they do measures the clock.
    """
    subject, repeated, time = subject[~repeats], subject[repeats], time[~repeats]
    pairs, own_pairs = len(time) * (len(time) - 1) / 2, _equal_pairs(subject)
    chance = _equal_pairs(time) / max(pairs - own_pairs, 1)
    few_whole_numbers = (time == np.rint(time)).all() and time.max() < _FEW_STEPS
    if few_whole_numbers or chance * _FEW_STEPS > 1 or chance * own_pairs > _RARELY * len(time):
        raise DataError(
            f"{len(repeated)} rows of {name!r} repeat another row (subjects "
            f"{first_few(ids[np.unique(repeated)])}), and the times are so coarse that they may be separate "
            f'events. Pass duplicates={{{name!r}: "sum"}} to count each row, or duplicates={{{name!r}: '
            '"first"} to count equal rows once.'
        )


def _equal_pairs(values: Array | Index) -> float:
    counts = np.unique(values, return_counts=True)[1]
    return float((counts * (counts - 1.0)).sum() / 2)


def repeats_by_chance(changes: Records) -> bool:
    """Return whether values are so coarse that a new measurement often equals the last.

    The changes alone tell, by how often any two agree, and how often one returns to the last but one. A model
    that needs every measurement then asks for them.
    """
    codes = changes.values.dictionary_encode().indices.to_numpy()
    own = changes.subject[2:] == changes.subject[:-2]
    any_two = (2 * _equal_pairs(codes) + 1) / (len(codes) * (len(codes) - 1) + 1)
    return bool(any_two > _RARELY or (codes[2:] == codes[:-2])[own].sum() > _RARELY * own.sum())


# States that are entered again

# A return is a habit of the data, and not a slip in them, if this share of those who could make one did.
_SOME_RETURN = 0.02


def find_reentered(events: Events, ids: pd.Index, stated: Sequence[str]) -> tuple[str, ...]:
    """Return the states that subjects leave and come back to: those `stated`, and those that some did.

    Any other event happens once, so that those who have had it are not at risk of it again.
    """
    moves, found = events.select(~np.array(events.recurrent, bool)[events.kind]), []
    goes_on = np.diff(moves.subject, append=-1) == 0
    for kind, name in enumerate(events.names):
        own = moves.kind == kind
        back, left = (
            np.flatnonzero(np.bincount(moves.subject[own]) > 1),
            np.unique(moves.subject[own & goes_on]),
        )
        if name not in stated and 0 < len(back) < _SOME_RETURN * len(left):
            raise DataError(
                f"Subjects {first_few(ids[back])} have {name!r} a second time, but the other "
                f"{len(left) - len(back)} who went on from it never do. If it can happen again, pass "
                f"reentered=[{name!r}]; if not, keep only the first of each."
            )
        found += [name] * (name in stated or len(back) > 0)
    return tuple(found)


# The order of two events at one time


def usual_order(events: Events, ids: pd.Index, *, ask: bool) -> Sequence[int]:
    """Return the kinds of event in the order that most subjects pass through them, and else by name.

    Two events at one time are taken in this order, so it is asked about where subjects differ in it.
    """
    names, n = events.names, len(events.names)
    once = events.select(~np.array(events.recurrent, bool)[events.kind])
    subject, time, kind, *_ = once.select(np.lexsort((once.time, once.subject)))
    pair = np.flatnonzero(subject[1:] == subject[:-1])
    together = tied(time[pair], time[pair + 1])
    follows = np.zeros((n, n))
    np.add.at(follows, (kind[pair[~together]], kind[pair[~together] + 1]), 1)
    either_way = 3 * np.minimum(follows, follows.T) > np.maximum(follows, follows.T)
    # Someone who is already in one of the two states must leave it first.
    forced = (pair > 0) & (subject[pair - 1] == subject[pair]) & (kind[pair - 1] == kind[pair + 1])
    if ask and len(unclear := pair[together & ~forced & either_way[kind[pair], kind[pair + 1]]]):
        a, b = kind[unclear[0]], kind[unclear[0] + 1]
        raise DataError(
            f"Subjects {first_few(ids[np.unique(subject[unclear])])} have {names[a]!r} and {names[b]!r} at "
            f"one time, and others have them in either order ({follows[a, b]:g} and {follows[b, a]:g}). To "
            "say which is taken to come first, make the column 'event' of events= an ordered category."
        )
    by_name = sorted(range(n), key=names.__getitem__)
    sorter: TopologicalSorter[int] = TopologicalSorter(dict.fromkeys(by_name, ()))
    for before, after in np.argwhere(follows > follows.T).tolist():
        sorter.add(after, before)
    try:
        return list(sorter.static_order())
    except CycleError:
        return by_name


# The names of the causes


def name_causes(column: object, event_codes: Mapping[object, int] | None) -> tuple[tuple[str, ...], bool]:
    """Return the name of each cause, and whether text in `event_codes` gave any of them.

    Text names a cause unless it is a number, a word for yes or no, or cannot name a state. Any other cause is
    named after the event's `column`, with its code if there are several.
    """
    n_causes = max(1, *(event_codes or {1: 1}).values())
    plain = cause_names(column, n_causes)
    words: list[list[str]] = [[] for _ in plain]
    for label, code in (event_codes or {}).items():
        if code and isinstance(label, str) and _is_a_name(word := label.strip()):
            words[code - 1] += [word] * int(match_labels([word], words[code - 1])[0] < 0)
    names = tuple(" or ".join(own) or name for own, name in zip(words, plain, strict=True))
    return names, any(words)


def _is_a_name(word: str) -> bool:
    return not re.fullmatch(r"(?i)[-+.\d]*|y|yes|t|true|n|no|f|false|start|_.*|.*->.*", word)


def cause_names(column: object, n_causes: int) -> list[str]:
    """Return the names of the final event: its column's, with the code if there are several causes."""
    return [str(column)] if n_causes == 1 else [f"{column}_{code}" for code in range(1, n_causes + 1)]


# Rounded times

# On a clock with more steps than this, the way in which times were rounded matters little.
_VERY_FEW_STEPS = 30


def find_resolution(time: Array, entry: Array, count: Array, step: float | None) -> Resolution | None:
    """Return the grids on which some event times were recorded, or None if they are exact.

    A `step` is one that the cohort states. No threshold decides whether there is a grid: see `find_grids`.
    """
    followed = later(time, entry) & (count > 0)
    if not followed.any():
        return None
    events = time[followed], entry[followed], count[followed]
    grids = find_grids(*events) if step is None else (place_grid(*events, step),)
    return Resolution(grids) if grids else None


def ask_about_rounding(exact_event: Flags, entry: Array, time: Array, step: float | None = None) -> None:
    """Ask which way coarse times were rounded, where some exits are at entry.

    Rounded up, those exits are on the day of entry. Otherwise they are the first step, and every other time
    is later than it says. No count of them can tell the two apart.
    """
    at_entry = ~later(time, entry)
    if not at_entry.any():
        return
    found = find_resolution(time[exact_event], entry[exact_event], np.ones(exact_event.sum()), step)
    if found is None or found.rounded_to.max() < 0.2:
        return
    steps = (time - entry) / found.step
    if np.quantile(steps, 0.99) <= _VERY_FEW_STEPS + 0.5:
        raise DataError(
            f"The times are in steps of {found.step:.4g}, and {at_entry.sum()} exits are at entry "
            f"({(at_entry & exact_event).sum()} of them events, beside "
            f"{(exact_event & (np.rint(steps) == 1)).sum()} events a step later). Risks depend on which way "
            'the times were rounded. Pass make_cohort rounded="down" for completed steps, such as whole '
            'years lived, rounded="nearest", rounded="up" if each time is the end of its step, or '
            'rounded="exact" if they were not rounded.'
        )


def find_step(event: Flags, entry: Array, time: Array, step: float | None) -> Grid:
    """Return the grid of times that the user says were rounded, to a `step` that they may have given."""
    # The end of a study is a pile of censored times on no grid, so those count only if the events cannot say.
    for chosen in (event & later(time, entry), later(time, entry)):
        if not chosen.any():
            continue
        times = time[chosen], entry[chosen], np.ones(chosen.sum())
        grids = find_grids(*times, coarse=False) if step is None else (place_grid(*times, float(step)),)
        parts = Resolution(grids).rounded_to if grids else np.zeros(1)
        if parts.max() > max(0.05, 0.8 * parts.sum()):
            return grids[int(parts.argmax())]
    if step is not None and not (event & later(time, entry)).any():
        return Grid(float(step))
    problem = "show no one step" if step is None else f"are not whole steps of time_resolution={step:g}"
    raise DataError(
        f"rounded= says that the times were rounded, but they {problem}: {first_few(np.unique(time))}. Give "
        "the step as time_resolution=, in the unit of the study clock. If each subject's steps begin at a "
        "time of their own, give the start of each event's step as event_after= instead."
    )


# Examinations

# Fewer events of a cause than this may all be exact by chance.
_FEWEST_EXACT = 5


def ask_about_intervals(
    cause: Index, entry: Array, after: Array, time: Array, ids: pd.Index, name: str = "event_after"
) -> None:
    """Ask about an `event_after`, NaN where it is empty, that may not mean what it seems to."""
    interval, empty = (cause > 0) & later(time, after), (cause > 0) & np.isnan(after)
    events, in_intervals = np.bincount(cause)[1:], np.bincount(cause, interval)[1:]
    examined, exact = (
        2 * in_intervals > events,
        (events >= _FEWEST_EXACT) & (in_intervals <= (1 - _NEARLY_ALL) * events),
    )
    if examined.any() and exact.any():
        raise DataError(
            f"Cause {examined.argmax() + 1} is found at examinations, but the {events[exact][0]} events of "
            f"cause {exact.argmax() + 1} have exact times, as deaths do. Those who die between examinations "
            "may have fallen ill unseen, so as competing causes the illness would be undercounted, most "
            "where it is deadliest. Make death the final event, and give the illness in events=, as "
            '{"illness": (time, indicator, after)}.'
        )
    if empty.any() and not (interval & ~later(after, entry)).any():
        raise DataError(
            f"{name} is empty for {empty.sum()} events (subjects {first_few(ids[empty])}), and no event "
            'lies in an interval that starts at entry. In R an empty left end means "before the first '
            f'examination"; here it means an exact time. Fill {name} with the time of entry (0, without '
            "delayed entry) for the first, or with the event's own time for the second."
        )


def ask_about_last_free(name: str, last_free: Array, entry: Array, failed: Flags, at_visits: Flags) -> bool:
    """Ask about the last times at which those who never had an event were free of it; NaN is not stated.

    `at_visits` says of each interval of the event whether it starts at a visit. Return whether the subjects'
    last visits must stand in, because no time is stated at all.
    """
    stated = ~np.isnan(last_free)
    never = stated & ~later(last_free, entry)
    if never.sum() >= max(_FEWEST_EXACT, _NEARLY_ALL * stated.sum()):
        raise DataError(
            f"Beside an indicator of 0, the time of {name!r} is the last at which the subject was known to "
            f"be free of it, but for {never.sum()} of {stated.sum()} such subjects it is no later than "
            "entry. If it is a placeholder, leave it empty: they are then free of the event until their exit."
        )
    if stated.any() or not len(at_visits):
        return False
    if at_visits.mean() < _NEARLY_ALL and failed.any():
        raise DataError(
            f"{name!r} is found at examinations, but nothing says when the {failed.sum()} subjects who had "
            "the final event without it were last examined, and they may have had it unseen since. Give that "
            "as the time beside their indicator of 0; in a table of events, as a row with `after` and no "
            "`time`."
        )
    return bool(at_visits.mean() >= _NEARLY_ALL)


def visits_are_examinations(known: Flags, undecided: pd.Index) -> bool:
    """Return whether a cohort's visits are the examinations at which its events were looked for.

    `known` says, for each event, whether it lies in an interval that starts at a visit or at entry. If they
    are not, nothing says when the others were last examined, which matters if any subject is `undecided`.
    """
    if (found := bool(known.mean() >= _NEARLY_ALL)) or not len(undecided):
        return found
    raise DataError(
        f"Subjects {first_few(undecided)} were last seen event-free before the date, and their event was "
        f"found after it. Only {known.sum()} of {len(known)} events lie in an interval that starts at a "
        "visit, so the cohort does not say when the others were last examined, and censoring these subjects "
        "alone at that time would hide events. Give make_cohort each examination as a visit."
    )
