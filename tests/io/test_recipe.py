"""A recipe reads new tables as it read the first, and scores those who can be scored at a date."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import sksurvjm as sj
from sksurvjm.cohort import split_cohort
from tests.io.zoo import MARKERS, NEW, TODAY, TRAINING, fitted, make_recipe, saved, score_cohort

NOW = {"landmark": "last_visit"}
day = pd.to_datetime


def shipped(recipe, model=None):
    return sj.load_recipe(io.BytesIO(saved(model or fitted("published")[1], recipe=recipe)))


def in_clinic():
    """Patients of whom the first two, and the one last seen earlier, can be scored on 1 March 2016."""
    rows = [
        ("followed", "2015-03-01", None, None, 61),
        ("dies later", "2014-03-01", "2016-03-02", "dead", 70),
        ("not enrolled", "2016-03-02", None, None, 50),
        ("died", "2015-01-01", "2016-03-01", "dead", 55),
        ("last seen earlier", "2015-01-01", "2016-02-29", "alive", 56),
        ("unmeasured", "2016-02-01", "2016-03-01", "alive", 57),
        ("no age", "2015-01-01", None, "alive", None),
        ("veteran", "2001-01-01", None, "alive", 58),
    ]
    subjects = pd.DataFrame(rows, columns=["id", "enrolled", "left", "status", "age"])
    subjects = subjects.assign(
        enrolled=day(subjects["enrolled"]), left=day(subjects["left"]), sex="f", trt=1, centre="clinic-1"
    )
    first = subjects[subjects["id"] != "unmeasured"].assign(taken=subjects["enrolled"], level=1.5)
    later = subjects.assign(taken=day("2016-03-03"), level=99.0)
    return subjects, pd.concat([first, later])[["id", "taken", "level"]].assign(
        flag=0, count=2, grade=1, dose=1
    )


def test_a_recipe_makes_the_cohort_that_its_keywords_do():
    keywords = {"id": "id", "visit_time": "year", "event_time": "years", "event": "death"}
    keywords |= {"baseline": ["age", "sex"], "varying": ["bili"]}
    recipe, table = sj.Recipe(**keywords), sj.datasets.load_pbc()
    expected = sj.make_cohort(table, **keywords, return_account=True)
    for _ in range(2):
        X, y, account = recipe.make_cohort(table, return_account=True)
        assert_frame_equal(X, expected[0])
        assert_frame_equal(y, expected[1])
        assert account.equals(expected[2])
    assert_frame_equal(shipped(recipe).nest_visits(table.drop(columns=["years", "death"])), expected[0])
    with pytest.raises(sj.DataError, match=r"'year' reaches .* another unit"):
        recipe.nest_visits(table.assign(year=table["day"]))
    with pytest.raises(ValueError, match="at= needs origin="):
        recipe.nest_visits(table, at=TODAY)


@pytest.mark.parametrize("name", ["cox", "start_stop", "landmark", "joint_counts", "super_learner"])
def test_a_date_is_each_patients_own_landmark(name):
    _, model, recipe, _, _ = fitted(name)
    subjects, visits, _ = NEW
    followed = subjects[subjects["left"] > TODAY]
    # Whole calendar years since enrolment, and the share of the current one.
    start = followed.set_index("id")["enrolled"]
    whole = start.map(lambda date: 2016 - date.year - (date.replace(year=2016) > day(TODAY)))
    last, following = (
        [d + pd.DateOffset(years=k + n) for d, k in zip(start, whole, strict=True)] for n in (0, 1)
    )
    now = whole + np.asarray((day(TODAY) - day(last)) / (day(following) - day(last)))
    X, _ = recipe.make_cohort(followed, visits[visits["id"].isin(followed["id"])])
    expected = score_cohort(model, sj.as_of(X, now))

    found = score_cohort(model, recipe.nest_visits(subjects, visits, at=TODAY))
    assert list(found.index) == list(subjects["id"])
    assert_frame_equal(found.loc[followed["id"]], expected, rtol=1e-9)
    assert 0 < len(followed) < len(subjects)
    out = subjects[(subjects["status"] != "alive") & (subjects["left"] <= TODAY)]
    assert len(out) and found.loc[out["id"]].isna().all(axis=None)


def test_those_who_cannot_be_scored_get_nan_and_a_reason():
    _, model, recipe, _, _ = fitted("cox")
    subjects, visits = in_clinic()
    today = shipped(recipe).nest_visits(subjects, visits, at=TODAY)
    with pytest.warns(sj.UndefinedWarning) as caught:
        risk = sj.predict_risk(model, today, 3, **NOW)
    assert risk.attrs["not_scored"] == {
        "not enrolled": "not yet entered",
        "died": "already had the final event, by 'status'",
        "unmeasured": "no value of 'level'",
        "no age": "no value of 'age'",
        "veteran": "past the follow-up, the landmarks or the states that the model was fitted to",
    }
    assert any("no value of 'age' ('no age')" in str(each.message) for each in caught)
    assert risk.dropna().index.tolist() == ["followed", "dies later", "last seen earlier"]
    no_status = recipe.nest_visits(subjects.drop(columns="status"), visits, at=TODAY)
    with pytest.warns(sj.UndefinedWarning):
        reasons = sj.predict_risk(model, no_status, 3, **NOW).attrs["not_scored"]
    assert reasons["last seen earlier"] == "follow-up ended before the date, by 'left'"
    alone = recipe.nest_visits(subjects[:2], visits[visits["id"].isin(risk.index[:2])])
    assert_series_equal(risk[:2], sj.predict_risk(model, alone, 3, landmark=[1, 2]))


def test_one_value_outside_a_terms_domain_does_not_stop_the_batch():
    _, _, recipe, X, y = fitted("cox")
    subjects, visits = (table[table["id"].isin(["followed", "dies later"])] for table in in_clinic())
    today = recipe.nest_visits(subjects.assign(age=[61, 0]), visits, at=TODAY)
    with pytest.warns(sj.UndefinedWarning):
        risk = sj.predict_risk(sj.FrailtyPHRegressor(formula="log(age)").fit(X, y), today, 3, **NOW)
    assert risk.attrs["not_scored"] == {"dies later": "no value of 'log(age)'"}
    assert 0 < risk["followed"] < 1


@pytest.mark.filterwarnings("ignore::sksurvjm.UndefinedWarning")
@pytest.mark.parametrize("name", ["gamma", "joint", "supermodel", "recalibrated", "pooled"])
def test_each_patient_alone_is_scored_as_in_the_batch(name):
    case, model, recipe, _, _ = fitted(name)
    subjects, visits = in_clinic()
    subjects, events = (
        subjects.assign(referred=subjects["enrolled"]),
        None if case.event is None else NEW[2][:0],
    )
    today = recipe.nest_visits(subjects, visits, events=events, at=TODAY)
    risk = sj.predict_risk(model, today, 1, cause=case.cause, **NOW)
    assert set(risk.attrs["not_scored"]) == set(risk.index[risk.isna()])
    assert risk[:2].notna().all() and risk[["no age", "died"]].isna().all()
    for k, patient in enumerate(subjects["id"]):
        one = recipe.nest_visits(
            subjects[k : k + 1], visits[visits["id"] == patient], events=events, at=TODAY
        )
        alone = sj.predict_risk(model, one, 1, cause=case.cause, **NOW)
        assert alone.item() == pytest.approx(risk[patient], nan_ok=True, rel=1e-6)
        assert alone.attrs["not_scored"].get(patient) == risk.attrs["not_scored"].get(patient)


@pytest.mark.filterwarnings("ignore::sksurvjm.UndefinedWarning")
@pytest.mark.parametrize("rows", [slice(0, 4), slice(2, 4)], ids=["some", "none"])
def test_every_prediction_function_leaves_them_out(rows):
    subjects, visits = in_clinic()
    for name, function, arguments in [
        ("states", sj.predict_survival, [[3]]),
        ("states", sj.predict_survival_interval, [[3]]),
        ("states", sj.predict_states, [[3]]),
        ("recurrences", sj.predict_event_count, [[3]]),
        ("lognormal", sj.predict_median, []),
        ("lognormal", sj.predict_median_interval, []),
        ("gamma", sj.predict_restricted_mean, [1]),
        ("gamma", sj.predict_restricted_mean_interval, [1]),
    ]:
        case, model, recipe, _, _ = fitted(name)
        today = recipe.nest_visits(
            subjects, visits, events=None if case.event is None else NEW[2][:0], at=TODAY
        )
        answer = pd.DataFrame(function(model, today[rows], *arguments, **NOW))
        assert answer.iloc[:, 0].isna().tolist() == [False, False, True, True][rows], function


def test_reasons_from_a_grid_an_event_and_another_package():
    subjects, visits = in_clinic()
    _, model, recipe, _, _ = fitted("supermodel")
    events = pd.DataFrame(
        {"id": ["followed", "dies later"], "time": day([TODAY, "2016-03-02"]), "event": "relapse"}
    )
    with pytest.warns(sj.UndefinedWarning):
        risk = sj.predict_risk(
            model, recipe.nest_visits(subjects, visits, events=events, at=TODAY), 1, cause="relapse", **NOW
        )
    assert risk.attrs["not_scored"]["followed"] == "already had 'relapse'"
    assert risk.attrs["not_scored"]["veteran"].startswith("outside the landmarks")
    assert risk.dropna().index.tolist() == ["dies later", "last seen earlier"]

    _, _, recipe, X, y = fitted("start_stop")
    for between in ([], [PCA(2).set_output(transform="pandas")]):
        model = make_pipeline(
            sj.LandmarkBuilder([0, 2], 2), *between, sj.LandmarkPredictor(LogisticRegression())
        )
        with pytest.warns(sj.UndefinedWarning):
            risk = sj.predict_risk(model.fit(X, y), recipe.nest_visits(subjects, visits, at=TODAY), 1, **NOW)
        assert risk.attrs["not_scored"]["unmeasured"] == "no value of 'level'"
        assert risk.dropna().index.tolist() == ["followed", "dies later", "last seen earlier"]
    no_status = recipe.nest_visits(subjects.drop(columns="status"), visits, at=TODAY)
    with pytest.warns(sj.UndefinedWarning):
        reasons = sj.predict_risk(model, no_status, 3, **NOW).attrs["not_scored"]
    assert reasons["last seen earlier"] == "follow-up ended before the date, by 'left'"


def test_entry_counts_and_the_marks_survive_parquet(tmp_path):
    subjects, visits = in_clinic()
    subjects = subjects.drop(columns=["left", "status"]).assign(referred=subjects["enrolled"])
    subjects.loc[0, "referred"] = day("2016-04-01")
    for changes, late in [
        ({"entry_time": "referred"}, "followed"),
        ({"entry_at_first_visit": True}, "unmeasured"),
    ]:
        make_recipe(**changes).nest_visits(subjects, visits, at=TODAY).to_parquet(tmp_path / "today.parquet")
        today = pd.read_parquet(tmp_path / "today.parquet", dtype_backend="pyarrow")
        with pytest.warns(sj.UndefinedWarning):
            reasons = sj.predict_risk(fitted("published")[1], today, 1, **NOW).attrs["not_scored"]
        assert [who for who, why in reasons.items() if why == "not yet entered"] == sorted(
            [late, "not enrolled"]
        )


def test_without_a_date_a_missing_value_is_an_error():
    _, model, recipe, _, _ = fitted("gamma")
    with pytest.raises(sj.DataError, match=r"'age'.*'no age'"):
        sj.predict_risk(model, recipe.nest_visits(*in_clinic()), 1, **NOW)


def test_tables_that_differ_from_training_are_refused_by_name():
    recipe = shipped(fitted("cox")[2])
    subjects, visits, events = NEW
    for tables, message in [
        ((subjects.drop(columns="age"), visits), "'age'"),
        ((subjects, visits.drop(columns="dose")), "'dose'"),
        ((subjects.assign(sex="x"), visits), r"'sex' holds 'x'.*'f', 'm'"),
        ((subjects.assign(age="old"), visits), r"'age' holds text.*'old'"),
        ((subjects, visits.assign(level="high")), r"'level' holds text.*'high'"),
        ((subjects, visits.assign(taken=400.0)), r"'taken' holds numbers.*years"),
        ((subjects.assign(status="gone", left=subjects["enrolled"]), visits), "'gone'"),
    ]:
        with pytest.raises(sj.DataError, match=message):
            recipe.nest_visits(*tables, at=TODAY)
    recipe = shipped(fitted("states")[2])
    with pytest.raises(sj.DataError, match="events= is needed"):
        recipe.nest_visits(subjects, visits)
    with pytest.raises(sj.DataError, match=r"'admission'.*'relapse'"):
        recipe.nest_visits(subjects, visits, events=events.drop_duplicates(["id", "event"]))
    with pytest.raises(TypeError, match="holds no data"):
        make_recipe(events=events)


def test_spelling_types_and_other_libraries_make_no_difference():
    _, model, recipe, _, _ = fitted("landmark")
    subjects, visits, _ = NEW
    expected = score_cohort(model, recipe.nest_visits(subjects, visits, at=TODAY))
    untidy = subjects.assign(status=subjects["status"].str.title().astype("string"))
    untidy = untidy.assign(sex=" " + subjects["sex"].str.upper(), trt=subjects["trt"].astype(str))
    for tables in [(untidy, visits[::-1]), (pl.from_pandas(subjects), pl.from_pandas(visits))]:
        assert_frame_equal(score_cohort(model, recipe.nest_visits(*tables, at=TODAY)), expected)
    # What is recorded after the date is not read, even if it would be refused.
    subjects, visits = in_clinic()
    subjects.loc[subjects["id"] == "not enrolled", "sex"] = "x"
    subjects.loc[subjects["id"] == "dies later", "status"] = "unheard of"
    assert len(recipe.nest_visits(subjects, visits, at=TODAY)) == len(subjects)


def long_form(visits):
    stage = visits.assign(stage=np.array(["low", "mid", "high"])[visits["grade"]])
    long = stage.melt(["id", "taken"], [*MARKERS, "stage"], var_name="test")
    return long.assign(unit=long["test"].map({"level": "mg/dL", "dose": "mg"}))


def test_tests_units_and_duplicate_rules_are_kept():
    recipe = make_recipe(varying=(), test="test", value="value", unit="unit", duplicates={"level": "max"})
    X, _ = recipe.make_cohort(TRAINING[0], long_form(TRAINING[1]))
    recipe, subjects, visits = shipped(recipe), NEW[0][:1], long_form(NEW[1][:1])
    level, stage = visits[visits["test"] == "level"], visits[visits["test"] == "stage"]
    batch = pd.concat([level, level.assign(value=50, test="LEVEL", unit="mg/dl"), level.assign(test="other")])
    for rows, values in [(batch, [50]), (visits[:0], [])]:
        history = split_cohort(recipe.nest_visits(subjects, rows))[1]
        assert history.names == split_cohort(X)[1].names
        assert history.records("level").numbers.tolist() == values
        assert not history.is_numeric("stage")
    history = split_cohort(recipe.nest_visits(subjects, stage.assign(value="HIGH")))[1]
    assert history.records("stage").values.to_pylist() == ["high"]
    for rows, message in [
        (level.assign(unit="umol/L"), r"'level' in 'umol/L'.*'mg/dL'"),
        (pd.concat([level, level.assign(unit="g/L")]), "both 'mg/dL' and 'g/L'"),
        (level.drop(columns="unit"), "'unit'"),
        (stage.assign(value="huge"), r"'stage' holds 'huge'"),
    ]:
        with pytest.raises(sj.DataError, match=message):
            recipe.nest_visits(subjects, rows)


@pytest.mark.parametrize("joined", [False, True], ids=["two tables", "one table"])
def test_a_row_is_refused_only_once_the_date_reaches_it(joined):
    recipe = make_recipe(varying=(), test="test", value="value", unit="unit")
    recipe.make_cohort(TRAINING[0], long_form(TRAINING[1]), events=TRAINING[2].query("event == 'relapse'"))
    subjects, visits = in_clinic()
    subjects, visits = subjects[:2], long_form(visits[visits["id"].isin(subjects["id"][:2])])
    events = pd.DataFrame({"id": ["followed"], "time": day(["2015-06-01"]), "event": "relapse"})

    def nest(visits, events, at):
        tables = [visits.merge(subjects)] if joined else [subjects, visits]
        return recipe.nest_visits(*tables, events=events, at=at)

    expected = nest(visits[visits["taken"] <= TODAY], events, TODAY)
    result = visits.query("test == 'level' and id == 'followed'")[:1].assign(taken=day("2016-04-01"))
    event = events.assign(time=day("2016-04-01"))
    for results, happened, message in [
        (result.assign(unit="umol/L"), None, "umol/L"),
        (result.assign(value="haemolysed"), None, "haemolysed"),
        (result.assign(test="stage", value="huge", unit=None), None, "huge"),
        (None, event.assign(event="stroke"), "stroke"),
        (None, event, "more than once"),
    ]:
        tables = pd.concat([visits, results]), pd.concat([events, happened])
        assert_frame_equal(nest(*tables, TODAY), expected)
        with pytest.raises(sj.DataError, match=message):
            nest(*tables, "2016-04-01")


@pytest.mark.parametrize("column", ["enrolled", "referred"])
@pytest.mark.parametrize("first", [0, 2], ids=["among others", "alone"])
def test_a_patient_with_no_date_of_entry_has_not_entered(column, first):
    subjects, visits = in_clinic()
    subjects = subjects.assign(referred=subjects["enrolled"])[first:3]
    visits, recipe = visits[visits["id"].isin(subjects["id"])], make_recipe(entry_time="referred")
    waiting = subjects.assign(**{column: subjects[column].mask(subjects["id"] == "not enrolled")})
    given, model = waiting.copy(), fitted("published")[1]
    with pytest.warns(sj.UndefinedWarning):
        risk, expected = (
            sj.predict_risk(model, recipe.nest_visits(table, visits, at=TODAY), 1, **NOW)
            for table in (waiting, subjects)
        )
    assert risk.attrs["not_scored"] == {"not enrolled": "not yet entered"}
    assert_series_equal(risk, expected)
    assert_frame_equal(waiting, given)


def test_one_patient_gets_the_categories_of_training():
    grades = pd.CategoricalDtype([2, 0, 1], ordered=True)
    recipe = make_recipe()
    subjects, visits, _ = TRAINING
    X, _ = recipe.make_cohort(subjects.astype({"trt": grades}), visits.astype({"grade": grades}))
    one = shipped(recipe).nest_visits(NEW[0][:1], NEW[1][:1])
    assert one["trt"].dtype == grades
    assert one["visits"].dtype == X["visits"].dtype
    assert split_cohort(one)[1].records("grade").values.dictionary.to_pylist() == [2, 0, 1]


def test_a_new_cluster_is_scored():
    _, model, recipe, _, _ = fitted("gamma")
    subjects, visits = NEW[0].assign(centre="new"), NEW[1]
    with pytest.raises(sj.DataError, match=r"new_levels=\['centre'\]"):
        recipe.nest_visits(subjects, visits)
    expected = score_cohort(model, recipe.nest_visits(NEW[0], visits, at=TODAY))
    assert_frame_equal(
        score_cohort(model, shipped(recipe, model).nest_visits(subjects, visits, at=TODAY)), expected
    )
