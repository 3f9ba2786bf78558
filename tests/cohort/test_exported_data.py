"""Codes, ids and dates as they come back from files and other libraries."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sksurvjm as sj
from sksurvjm.cohort import MissingValueError, as_frame, match_labels, read_column, split_cohort


def test_a_number_is_the_one_code_that_reads_as_it():
    levels = ["1.1", "1.10", "2.0", "007", "123456789012345678", "123456789012345679"]
    assert match_labels([1.1, "1.1", "1.10", 2, 7.0, 3], levels).tolist() == [-1, 0, 1, 2, 3, -1]
    assert match_labels([123456789012345679], levels).tolist() == [5]


@pytest.mark.parametrize("strata", [["code"], ["code", "sex"]])
def test_one_patient_never_gets_the_stratum_of_another_code(strata):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=90), "sex": np.resize(["f", "m"], 90)})
    X["code"] = pd.Categorical(np.resize(["36.1", "36.10", "40.0"], 90))
    y = pd.DataFrame({"event": True, "time": rng.exponential(size=90)})
    model = sj.FrailtyPHRegressor(formula="x", strata=strata).fit(X, y)

    def risk(code):
        patient = X[2:3].assign(id=2, code=code)
        return sj.predict_risk(model, sj.nest_visits(patient, id="id", baseline=list(X)), 0.3, landmark=0)

    assert risk("40.0").iloc[0] == pytest.approx(sj.predict_risk(model, X, 0.3, landmark=0)[2])
    with pytest.raises(sj.DataError, match="unseen in training"):
        risk("36.10")
    with pytest.raises(MissingValueError) as caught:
        sj.predict_risk(model, X.assign(code=X.code.where(X.index != 4)), 0.3, landmark=0)
    assert (caught.value.column, caught.value.ids.tolist()) == ("code", [4])


def results(*values):
    table = pd.DataFrame({"id": 1, "t": range(len(values)), "test": "dx", "value": values})
    X = sj.nest_visits(table, id="id", visit_time="t", test="test", value="value")
    return [visit["dx"] for visit in X["visits"].iloc[0]]


@pytest.mark.parametrize("codes", [("250.1", "250.10", "401.9"), ("038.9", "401.9"), ("02139", "10001")])
def test_codes_among_test_results_are_not_made_numbers(codes):
    with pytest.raises(sj.DataError, match=f"results of 'dx' may be codes.*'{codes[0]}'"):
        results(*codes)


def test_padded_quantities_among_test_results_are_numbers():
    assert results("1.1", "1.10", "0.9") == [1.1, 1.1, 0.9]
    assert results("140", "140.0", "138.5") == [140, 140, 138.5]


@pytest.mark.parametrize("mark", ["nan", "<NA>", "#N/A", "\\N"])
def test_a_programs_mark_for_missing_is_no_level_among_words(mark):
    assert read_column(pd.Series(["yes", mark, "no", "NA"], dtype=object)).isna().tolist() == [0, 1, 0, 0]


def follow_up(began, *left):
    table = pd.DataFrame({"id": range(len(left)), "left": np.array(left, "datetime64[s]"), "died": 1})
    return sj.make_cohort(table, id="id", event_time="left", event="died", origin=began, time_unit="years")[1]


@pytest.mark.parametrize("date", ["2078-12-31", "2099-09-09", "2222-02-22"])
def test_any_date_decades_ahead_of_the_rest_is_a_placeholder(date):
    with pytest.raises(sj.DataError, match=f"'left' holds {date} for subjects 1,"):
        follow_up("2020-01-01", "2021-05-01", date, "2022-01-01")


def test_records_that_were_moved_into_the_future_are_read():
    assert follow_up("2050-03-01", "2055-03-01", "2065-03-01", "2110-03-01").time.tolist() == [5, 15, 60]
    assert follow_up("2100-03-01", "2101-03-01", "2180-03-01").time.tolist() == [1, 80]


def test_polars_ids_are_found_when_moved_and_must_pair():
    table = pd.DataFrame({"mrn": [7, 3, 5, 9], "x": [2.0, 0, 3, 1], "time": [1.0, 2, 3, 4], "died": 1})
    cohort = sj.make_cohort(table, id="mrn", event_time="time", event="died", baseline=["x"])
    X, y = (pl.read_parquet(io.BytesIO(each.to_parquet())) for each in cohort)
    moved = as_frame(X.select("mrn", "x", "visits").with_columns(age=pl.Series([50, 61, 72, 43])))
    assert (moved.index.tolist(), list(moved)) == ([7, 3, 5, 9], ["x", "visits", "age"])
    assert sj.FrailtyPHRegressor().fit(X, y).coef_ == sj.FrailtyPHRegressor().fit(*cohort).coef_
    with pytest.raises(sj.DataError, match="different order"):
        sj.FrailtyPHRegressor().fit(X.sort("x"), y)


def test_saved_categories_keep_their_levels_through_a_column_transformer():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": range(60), "x": rng.normal(size=60), "time": rng.exponential(size=60)})
    table["stage"] = pd.Categorical(table.id % 3 + 1, [3, 1, 2])
    table["band"] = pd.cut(table.id, [-1, 20, 100])
    X, y = sj.make_cohort(
        table.assign(died=1), id="id", event_time="time", event="died", baseline=["x", "stage", "band"]
    )
    saved = pd.read_parquet(io.BytesIO(X.to_parquet()), dtype_backend="pyarrow")
    scale = make_column_transformer(
        (StandardScaler(), ["x"]), remainder="passthrough", verbose_feature_names_out=False
    )
    model = make_pipeline(scale.set_output(transform="pandas"), sj.FrailtyPHRegressor()).fit(saved, y)[-1]
    plain = sj.FrailtyPHRegressor().fit(table.set_index("id")[["x", "stage", "band"]], y)
    assert list(model.terms_) == ["x", "stage[T.1]", "stage[T.2]", "band[T.(20, 100]]"]
    np.testing.assert_allclose(model.coef_[1:], plain.coef_[1:], rtol=1e-6)


@pytest.mark.parametrize("n_tests", [1, 20])
def test_doses_of_one_day_add_up_even_if_equal(n_tests):
    doses = pd.DataFrame({"t": [0, 0, 1, 1, 2], "test": "dose", "value": [5.0, 5, 1, 2, 4]})
    others = pd.DataFrame({"t": 0, "test": [f"lab{k}" for k in range(n_tests)], "value": 1.0})
    table = pd.concat([doses, others]).assign(id=1)
    X = sj.nest_visits(table, id="id", visit_time="t", test="test", value="value", duplicates={"dose": "sum"})
    assert split_cohort(X)[1].records("dose").numbers.tolist() == [10, 3, 4]


def test_diagnoses_that_were_joined_to_results_without_a_value_are_not_dropped():
    labs = pd.DataFrame({"id": range(6), "t": 0, "test": "hdl", "value": 1.2, "time": 3, "died": 1})
    table = pd.concat([labs, labs.drop(columns="value").assign(test="dx")])
    names = {"id": "id", "visit_time": "t", "test": "test", "value": "value"}
    with pytest.raises(sj.DataError, match="'dx' have rows but no values"):
        sj.make_cohort(table, **names, event_time="time", event="died")
    X, _ = sj.make_cohort(table, **names, event_time="time", event="died", varying=["hdl"])
    assert len(X) == len(sj.nest_visits(table, **names)) == 6


def test_an_id_that_became_a_column_is_no_covariate(pbc):
    X, y = pbc
    expected = sj.FrailtyPHRegressor(formula="age + trt + albumin").fit(X, y)
    narrow = sj.make_cohort(
        sj.datasets.load_pbc(),
        id="id",
        visit_time="year",
        event_time="years",
        event="death",
        baseline=["age", "trt"],
        varying=["albumin"],
    )[0].reset_index()
    model = sj.FrailtyPHRegressor().fit(narrow, y)
    np.testing.assert_allclose(model.coef_, expected.coef_)
    assert sj.predict_risk(model, narrow[:2], 1, landmark=0).index.tolist() == [1, 2]
