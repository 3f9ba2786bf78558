"""Complete cases: who is left out, and how that is told."""

import numpy as np
import pandas as pd
import pytest

import sksurvjm as sj

SUBJECTS = pd.DataFrame(
    {
        "id": list("abcde"),
        "age": [50, np.nan, 60, 70, 55],
        "sex": ["f", "m", " ", "m", "f"],
        "exit": np.arange(5.5, 10),
        "died": 1,
    }
)
VISITS = pd.DataFrame(
    {
        "id": list("aabcde"),
        "t": [0, 2, 0, 0, 1, 0],
        "m": [1, np.nan, 2, 3, 4, 5],
        "stroke": [None, 1, *[None] * 4],
    }
)
NAMES = {"id": "id", "event_time": "exit", "event": "died", "baseline": ["age", "sex"]}
FIELDS = {"visit_time": "t", "varying": ["m", "stroke"]}


def test_only_what_is_known_at_entry_decides():
    told = r"3 of 5 subjects .* \(1 lack 'age', 1 lack 'sex', 1 lack 'm'\): 'b', 'c', 'd'"
    with pytest.warns(UserWarning, match=told):
        X, y, account = sj.make_cohort(
            SUBJECTS, VISITS, **NAMES, **FIELDS, complete_cases=True, return_account=True
        )
    assert X.index.tolist() == y.index.tolist() == ["a", "e"]
    assert VISITS["id"][account == "incomplete"].tolist() == ["b", "c", "d"]
    with pytest.warns(UserWarning, match="2 of 5"):
        sj.make_cohort(SUBJECTS, VISITS, **NAMES, **FIELDS, entry_at_first_visit=True, complete_cases=True)


def test_a_list_says_which_covariates_count():
    with pytest.warns(UserWarning, match="1 of 5"):
        X, _, account = sj.make_cohort(SUBJECTS, **NAMES, complete_cases=["age"], return_account=True)
    assert X.index.tolist() == SUBJECTS["id"][account != "incomplete"].tolist() == list("acde")
    with pytest.raises(sj.DataError, match="names 'weight'"):
        sj.make_cohort(SUBJECTS, **NAMES, complete_cases=["weight"])
    with pytest.raises(sj.DataError, match="No subject is a complete case"):
        sj.make_cohort(SUBJECTS.assign(age=np.nan), **NAMES, complete_cases=True)


def test_the_error_on_a_missing_covariate_names_the_keyword():
    X, y = sj.make_cohort(SUBJECTS, VISITS, **NAMES, **FIELDS)
    for options in ({"formula": "age"}, {"formula": "m"}, {"formula": "1", "strata": "sex"}):
        with pytest.raises(sj.DataError, match="complete_cases=True"):
            sj.FrailtyPHRegressor(**options).fit(X, y)


def test_a_recipe_still_gives_every_new_patient_a_row():
    recipe = sj.Recipe(**NAMES, complete_cases=True)
    with pytest.warns(UserWarning, match="2 of 5"):
        recipe.make_cohort(SUBJECTS)
    assert len(recipe.nest_visits(SUBJECTS)) == 5
