"""Text and codes keep their meaning."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import sksurvjm as sj
from sksurvjm.cohort import (
    match_labels,
    read_column,
    split_cohort,
)


def column(*values, dtype=object):
    return pd.Series(values, name="c", dtype=dtype)


@pytest.mark.parametrize("dtype", [object, "string", "category"])
@pytest.mark.parametrize(
    "pair", [("Male", "male"), ("St Mary", "St  Mary"), ("straße", "STRASSE"), ("\u00e9", "e\u0301")]
)
def test_two_spellings_of_a_level_are_shown(pair, dtype):
    with pytest.raises(sj.DataError, match=f"Column 'c' holds both '{pair[0]}' and '{pair[1]}'"):
        read_column(column(*pair, "other", dtype=dtype))


@pytest.mark.parametrize("dtype", [object, "string", "category"])
@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (["0", "1", ".", "null"], ["0", "1", None, None]),
        (["0", "1", "NA", "None"], ["0", "1", None, None]),
        (["yes ", "yes", ".", " "], ["yes", "yes", None, None]),
        (["NA", "K", "-", "+"], ["NA", "K", "-", "+"]),
    ],
)
def test_text_that_means_missing(given, expected, dtype):
    assert [None if pd.isna(v) else v for v in read_column(column(*given, dtype=dtype))] == expected


def test_a_dot_among_quantities_is_missing():
    assert read_column(column("1.5", ".", "20.25")).tolist() == pytest.approx(
        [1.5, np.nan, 20.25], nan_ok=True
    )


@pytest.mark.parametrize(
    "codes", [["250.1", "250.10"], ["401.9", "428.0", "486"], ["038.9", "4.1"], ["1.10", "1.2"]]
)
def test_codes_never_become_quantities(codes):
    assert read_column(column(*codes), codes=True).tolist() == codes
    assert read_column(column(*codes, dtype="category")).tolist() == codes
    with pytest.raises(sj.DataError, match=r"'c' holds text that may be codes.*category.*to_numeric"):
        read_column(column(*codes))


def test_known_levels_are_matched_whatever_the_case_spaces_or_type():
    assert match_labels(column(" MALE", "x", None, "female"), ["female", "male"]).tolist() == [1, -1, -1, 0]
    assert match_labels(column(2.0, "3", 1), [1, 2, 3]).tolist() == [1, 2, 0]
    assert match_labels(column("250.10", "Ca"), ["250.1", "250.10", "Ca", "CA"]).tolist() == [1, 2]


def test_ids_that_differ_in_case_are_shown_together():
    ids = [f"p{k}" for k in range(9)] + [f"P{k}" for k in range(9)]
    with pytest.raises(sj.DataError, match="'p0', 'P0', 'p1', 'P1'"):
        sj.nest_visits(pd.DataFrame({"id": ids}), id="id", visit_time=None)


def test_spellings_of_a_test_are_that_test():
    labs = pd.DataFrame(
        {"id": 1, "t": range(5), "test": ["hdl", "HDL", " hdl ", "ldl", 50912], "v": range(5)}
    )
    names = {"id": "id", "visit_time": "t", "test": "test", "value": "v"}
    history = split_cohort(sj.nest_visits(labs, **names, varying=["hdl", "50912"]))[1]
    assert [history.records(name).numbers.tolist() for name in history.names] == [[0, 1, 2], [4]]
    with pytest.raises(sj.DataError, match="'test' holds both 'HDL' and 'hdl'"):
        sj.nest_visits(labs, **names)


def test_spellings_of_an_event_code_are_that_code():
    table = pd.DataFrame({"id": range(3), "exit": 1, "fate": ["Dead", "dead ", "alive"]})
    names = {"id": "id", "visit_time": None, "event_time": "exit", "event": "fate"}
    assert sj.make_cohort(table, **names, event_codes={"dead": 1, "alive": 0})[1]["event"].tolist() == [
        1,
        1,
        0,
    ]


def test_a_rule_for_duplicates_names_a_field():
    grade = pd.Categorical(["bad", "mild"], ["mild", "bad"], ordered=True)
    visits = pd.DataFrame({"id": 1, "t": 0, "grade": grade, "sign": [False, True]})
    names = {"id": "id", "visit_time": "t", "varying": ["grade", "sign"]}
    X = sj.nest_visits(visits, **names, duplicates={"grade": "min", "sign": "max"})
    assert X.loc[1, "visits"] == [{"time": 0, "grade": "mild", "sign": True}]
    with pytest.raises(sj.DataError, match="'sign' has different values"):
        sj.nest_visits(visits, **names, duplicates={"grade": "min"})
    with pytest.raises(sj.DataError, match="a rule for 'sing', but the fields are 'grade', 'sign'"):
        sj.nest_visits(visits, **names, duplicates={"sing": "max"})


def test_a_sparse_matrix_is_sent_back_to_its_encoder():
    y = pd.DataFrame({"event": True, "time": [1.0, 2, 3]})
    with pytest.raises(sj.DataError, match="sparse_output=False"):
        sj.FrailtyPHRegressor().fit(sparse.eye(3, format="csr"), y)
