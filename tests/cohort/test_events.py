"""Events before the exit, and final events that are known only to an interval."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import sksurvjm as sj
from sksurvjm.cohort import read_outcome, split_cohort

NAMES = {"id": "id", "visit_time": None, "event_time": "exit", "event": "death"}
SUBJECTS = pd.DataFrame({"id": ["a", "b", "c"], "exit": [5.0, 4, 0.7], "death": [1, 0, 1]})
ROWS = [("a", 1.0, "admission"), ("a", 2, "relapse"), ("a", 3, "admission"), ("c", 0.7, "relapse")]
WIDE = SUBJECTS.assign(relapsed=[1, 0, 1], at=[2, 4, 0.7], first=[1, None, None], second=[3, None, None])
COLUMNS = {"relapse": ("at", "relapsed"), "admission": [("first",), ("second",)]}


def table(*rows):
    return pd.DataFrame(rows, columns=["id", "time", "event"])


def build(events, subjects=SUBJECTS, **options):
    return sj.make_cohort(subjects, events=events, **NAMES | {"recurrent": ["admission"]} | options)


def listed(X):
    events = split_cohort(X)[1].events()
    return list(zip(X.index[events.subject], events.time, np.take(events.names, events.kind), strict=True))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda t: t,
        lambda t: t[::-1].set_axis([0] * 4),
        lambda t: t.set_index("id"),
        pl.from_pandas,
        pa.Table.from_pandas,
        lambda t: t.convert_dtypes(dtype_backend="pyarrow"),
        lambda t: t.astype({"id": "category", "time": "float32", "event": "category"}),
        lambda t: t.astype(str),
        lambda t: t.reindex([9, 0, 1, 1, 2, 3]),
        lambda t: t.assign(event=["Admission", " relapse", "admission ", "relapse"]),
        lambda t: t.assign(time=[1, 2, 3, 0.1 * 7]),
        lambda t: pd.concat([t, table(("b", None, None))]).astype({"time": float}),
    ],
)
@pytest.mark.filterwarnings("ignore:The behavior of DataFrame concatenation")
def test_a_long_table_however_it_is_kept(spoil):
    X, y = build(spoil(table(*ROWS)))
    assert listed(X) == [(who, pytest.approx(time, rel=1e-14), name) for who, time, name in ROWS]
    assert split_cohort(X)[1].events()[3:] == (("admission", "relapse"), (True, False))
    assert (y["event"].tolist(), read_outcome(y).names) == ([True, False, True], ("death",))


def test_wide_columns_give_the_same_events():
    for subjects in (WIDE, pd.concat([WIDE, WIDE]), WIDE.astype({"relapsed": bool, "at": "float32"})):
        assert listed(build(COLUMNS, subjects)[0]) == ROWS
    assert listed(build(COLUMNS, WIDE, recurrent=np.array(["admission"] * 2))[0]) == ROWS
    assert listed(build({"relapse": "at"}, WIDE.assign(at=pd.NaT), recurrent=[])[0]) == []
    assert listed(build({"admission": "first"}, WIDE)[0]) == ROWS[:1]


def test_dates_with_placeholders_where_nothing_happened():
    def day(values):
        return np.datetime64("2020-03-01", "s") + (np.array(values) * 10).astype("timedelta64[D]")

    dated = WIDE.assign(exit=day(WIDE["exit"]), at=day(WIDE["at"]))
    dated.loc[1, "at"] = np.datetime64("9999-12-31")
    options = {"origin": "2020-03-01", "time_unit": "days", "recurrent": []}
    expected = [("a", 20, "relapse"), ("c", 7, "relapse")]
    assert listed(build({"relapse": COLUMNS["relapse"]}, dated, **options)[0]) == expected
    # The exit is a date alone, so a relapse that afternoon is not after it.
    timed = table(("a", day(2), "relapse"), ("c", day(0.7) + np.timedelta64(15, "h"), "relapse"))
    assert listed(build(timed, dated, **options)[0]) == expected
    with pytest.raises(sj.DataError, match="'at' holds 9999-12-31 for subjects 'b'"):
        build({"relapse": "at"}, dated, **options)


def test_as_of_hides_later_events_and_new_patients_need_none():
    X, _ = build(table(*ROWS))
    assert listed(sj.as_of(X, 2)) == [ROWS[0], ROWS[1], ROWS[3]]
    assert listed(sj.as_of(X, 0.5)) == []
    names = {"id": "id", "visit_time": None, "recurrent": ["admission"]}
    assert_frame_equal(sj.nest_visits(SUBJECTS, events=table(*ROWS), **names), X)
    assert listed(sj.nest_visits(SUBJECTS, events=table(), **names)) == []
    new = split_cohort(sj.nest_visits(SUBJECTS, events=table(("b", 1, "Relapse")), **names))[1].events()
    assert new.recoded(["admission", "relapse"], [True, False]).kind.tolist() == [1]
    with pytest.raises(sj.DataError, match="'Relapse', but training saw 'admission'"):
        new.recoded(["admission"], [True])


def test_events_of_one_day_are_kept_in_the_order_that_others_show():
    rows = [("a", 1, "transplant"), ("a", 2, "rejection"), ("b", 3, "rejection"), ("b", 3, "transplant")]
    twice = [("c", 0, "admission")] * 2
    for given in (rows + twice, twice + rows[::-1]):
        numbered = table(*given).reset_index(names="number")
        assert listed(build(numbered)[0]) == [*rows[:2], rows[3], rows[2], *twice]
        for repeated, kept in ((table(*given), twice[:1]), (pd.concat([numbered, numbered]), twice)):
            assert listed(build(repeated, duplicates="first")[0]) == [*rows[:2], rows[3], rows[2], *kept]
    stated = table(*rows).astype({"event": pd.CategoricalDtype(["rejection", "transplant"], ordered=True)})
    assert listed(build(stated, recurrent=[])[0]) == rows


def test_delayed_entry_into_a_later_state():
    X, y = build(table(*ROWS), SUBJECTS.assign(entry=[2.5, 0, 0]), entry_time="entry")
    assert (listed(X), y["entry"].tolist()) == (ROWS, [2.5, 0, 0])
    assert listed(sj.as_of(X, y["entry"])) == ROWS[:2]


def test_the_colon_trial_has_its_published_counts():
    colon = sj.datasets.load_colon()
    events = {"recurrence": ("recurrence_time", "recurrence")}
    X, y = build(events, colon, event_time="time", recurrent=[])
    found = split_cohort(X)[1].events()
    assert (len(X), len(found.time), y["event"].sum()) == (929, 468, 452)
    assert (found.time == y["time"].to_numpy()[found.subject]).sum() == 7


@pytest.mark.parametrize(
    ("events", "options", "message"),
    [
        (table(*ROWS, ("b", 4.5, "relapse")), {}, "'relapse' is after the exit for subjects 'b'.*units"),
        (
            table(*ROWS, ("a", 4, "admission")),
            {"recurrent": []},
            r"'a' have 'admission' more than once.*Pass recurrent=\['admission",
        ),
        (table(*ROWS), {"recurrent": ["admision"]}, "names 'admision', but the events are 'admission', 'rel"),
        (table(*ROWS, ("d", 1, "relapse")), {}, "table of events has 'id' values .* lacks: 'd'"),
        (table(*ROWS, ("B", 1, "relapse")), {}, r"lacks: 'B' \(the subject table has 'b'\)"),
        (table(*ROWS, (None, 1, "relapse")), {}, "1 rows with values but no 'id'"),
        (table(*ROWS, ("b", None, "relapse")), {}, "time of 'relapse' is missing .* subjects 'b'"),
        (table(*ROWS, ("b", 1, " ")), {}, "no 'event' for subjects 'b'"),
        (table(*ROWS, ("b", "1,5", "relapse")), {}, "'time' holds text.*'1,5'"),
        (table(*ROWS, ("b", 1, "Relapse")), {}, "both 'Relapse' and 'relapse'"),
        (table(*ROWS, ("a", 5, "Death")), {}, "'Death' is the final event"),
        (table(*ROWS, ("b", 1, "start")), {}, "cannot be called 'start'"),
        (table(*ROWS).assign(event=[1, 0, 1, 1]), {}, "must hold the name of each event"),
        (table(*ROWS).assign(after=0.5), {}, "'admission' can happen more than once"),
        (table(*ROWS).rename(columns={"time": "day"}), {}, "table of events has no column 'time'"),
        (table(*[("a", 1, f"code {k}") for k in range(51)]), {"recurrent": []}, "51 names.*at most 50"),
        ({"relapse": ("first", "at", "relapsed")}, {}, "must say whether the event happened"),
        ({"relapse": ("relapsed", "at")}, {}, "'at' holds 2.0, 4.0, 0.7 for subjects 'a', 'b', 'c'"),
        ({"relapse": ("first", "relapsed")}, {}, "time of 'relapse' is missing .* subjects 'c'"),
        (COLUMNS, {"baseline": ["relapsed"]}, "'relapsed' is part of the outcome"),
        (table(*ROWS).to_dict("list"), {}, "For a table, use pd.DataFrame"),
        (None, {}, "recurrent= names some of events="),
    ],
)
def test_errors(events, options, message):
    with pytest.raises(ValueError, match=message):
        build(events, WIDE, **options)


EXAMINED = pd.DataFrame(
    [
        (1, 2, 1, 1.0),
        (2, 2, 1, 0),
        (3, 2, 1, None),
        (4, 2, 1, 2),
        (5, 3, 0, 1),
        (6, None, 0, 4),
        (7, np.inf, 0, 5),
    ],
    columns=["id", "exit", "death", "clear"],
)


def test_exact_and_censored_in_every_way_in_one_cohort():
    days = {name: pd.to_timedelta(EXAMINED[name].replace(np.inf, np.nan), "D") for name in ("exit", "clear")}
    dated = EXAMINED.assign(**{name: pd.Timestamp("2020-01-01") + values for name, values in days.items()})
    for subjects, options in ((EXAMINED, {}), (dated, {"origin": "2020-01-01", "time_unit": "days"})):
        y = sj.make_cohort(subjects, **NAMES, event_after="clear", **options)[1]
        assert_allclose(y["after"], [1, 0, *[np.nan] * 5])
        outcome = read_outcome(y)
        assert_array_equal([outcome.after, outcome.time], [[1, 0, 2, 2, 1, 4, 5], [2, 2, 2, 2, 1, 4, 5]])
        assert outcome.interval.tolist() == [True, True, *[False] * 5]


def test_intervals_that_cannot_be():
    with pytest.raises(sj.DataError, match="'clear' is later than 'exit' for subjects 1, 2, 3, 4,"):
        sj.make_cohort(EXAMINED.assign(clear=2.5), **NAMES, event_after="clear")
    with pytest.raises(sj.DataError, match="'clear' is before entry for subjects 2,"):
        sj.make_cohort(EXAMINED.assign(entry=0.5), **NAMES, event_after="clear", entry_time="entry")
    with pytest.raises(sj.DataError, match="'after' is before entry for subjects 0,"):
        read_outcome(pd.DataFrame({"event": [True], "time": 2.0, "after": -1.0}))
    with pytest.raises(sj.DataError, match="'clear' is part of the outcome"):
        sj.make_cohort(EXAMINED, **NAMES, event_after="clear", baseline=["clear"])
