"""Fields that hold a word for yes or nothing, and fields whose repeats a start-stop table has lost."""

import numpy as np
import pandas as pd
import pytest

import sksurvjm as sj


def cohort(answers, dtype=object):
    subjects = pd.DataFrame({"id": [0, 1, 2], "exit": 3.0, "died": [1, 1, 0]})
    visits = pd.DataFrame({"id": [0, 1, 1, 2], "t": [0, 0, 1, 0], "dx": pd.Series(answers, dtype=dtype)})
    return sj.make_cohort(
        subjects, visits, id="id", visit_time="t", event_time="exit", event="died", varying=["dx"]
    )


@pytest.mark.parametrize(("word", "dtype"), [("Y", object), ("yes", "category"), ("True", "string")])
def test_a_word_for_yes_is_0_until_it_is_recorded(word, dtype):
    X, y = cohort([None, None, word, None], dtype)
    builder = sj.LandmarkBuilder([1], 2).fit(X, y)
    assert builder.indicators_ == ["dx"]
    assert builder.to_table(X, y)["dx"].tolist() == [0, 1, 0]
    assert sj.StartStopSplitter().to_table(X, y)["dx"].tolist() == [0, 0, 1, 0]
    assert builder.to_table(*cohort(["No", None, None, "Yes"]))["dx"].tolist() == [0, 0, 1]
    with pytest.raises(sj.DataError, match="'dx' holds text"):
        builder.transform(cohort(["maybe", None, None, "Yes"])[0])


def test_words_stay_where_both_answers_are_recorded_or_the_first_is_given():
    both = sj.LandmarkBuilder([1], 2).to_table(*cohort(["N", "N", "Y", "N"]))
    assert both["dx"].tolist() == ["N", "Y", "N"]
    given = sj.StartStopSplitter(initial={"dx": "N"}).to_table(*cohort([None, None, "Y", None]))
    assert given["dx"].tolist() == ["N", "N", "Y", "N"]


def test_a_new_patient_who_lacks_a_test_is_told_the_remedy():
    builder = sj.LandmarkBuilder([1], 2).fit(*cohort([None, None, 1, None], float))
    new = sj.nest_visits(pd.DataFrame({"id": [7], "t": 0, "m": 1.5}), id="id", visit_time="t", varying=["m"])
    with pytest.raises(sj.DataError, match=r"'dx'.*varying="):
        builder.transform(new)


@pytest.mark.parametrize("options", [{"features": "count"}, {"features": "mean"}, {"lookback": 1}])
def test_summaries_that_need_the_repeats_refuse_a_start_stop_table(options):
    start = np.tile(np.arange(6), 100)
    score = np.random.default_rng(0).integers(0, 8, 600)
    table = pd.DataFrame({"id": np.arange(600) // 6, "start": start, "stop": start + 1, "score": score})
    X, y = sj.from_start_stop(
        table.assign(died=start == 5), id="id", start="start", stop="stop", event="died", varying=["score"]
    )
    assert sj.LandmarkBuilder([4], 2).to_table(X, y)["score"].tolist() == score[start == 4].tolist()
    with pytest.raises(sj.DataError, match="make_cohort"):
        sj.LandmarkBuilder([4], 2, **options).fit(X, y)
