"""A recipe in service: broken feeds, bad rows, and drift."""

import json
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline

import sksurvjm as sj

pytestmark = pytest.mark.filterwarnings("ignore::sksurvjm.UndefinedWarning")
NOW = "2024-08-01"
KEYWORDS = {
    **{
        "id": "stay",
        "patient": "patient",
        "origin": "admitted",
        "time_unit": "hours",
        "baseline": ["age", "site"],
    },
    **{"event_time": "left", "event": "outcome", "event_codes": {"icu": 1, "home": 2}},
    **{"visit_time": "taken", "available_time": "reported", "test": "test", "value": "value", "unit": "unit"},
}


def hospital(*args, **options):
    stays, results = sj.datasets.make_hospital(*args, **options)
    return stays, results.assign(unit=results["test"].map({"creatinine": "umol/L"}))


def trained(**keywords):
    recipe = sj.Recipe(**KEYWORDS | keywords)
    X, y = recipe.make_cohort(*hospital(400, random_state=0), extract="2024-07-01")
    builder = sj.LandmarkBuilder(every=48, horizon=24, impute=True)
    return recipe, make_pipeline(builder, sj.FrailtyPHRegressor(frailty=None)).fit(X, y)


@pytest.fixture(scope="module")
def service():
    return trained()


@pytest.fixture(scope="module")
def ward():
    stays, results = hospital(90, start="2024-07-28", extract=NOW, random_state=1)
    stays = stays[stays["left"].isna()]
    return stays, results[results["patient"].isin(stays["patient"])]


def score(service, stays, results, at=NOW, **options):
    recipe, model = service
    today = recipe.nest_visits(stays, results, at=at, **options)
    return sj.predict_risk(model, today, 24, landmark="last_visit")


@pytest.mark.parametrize("errors", ["raise", "not_scored"])
def test_a_feed_that_stopped_is_an_error(service, ward, errors):
    stays, results = ward
    renamed = results.replace({"test": {"lactate": "lactate, venous"}})
    for broken in (
        renamed,
        results[:0],
        results.assign(value=results["value"].mask(results["test"] == "lactate")),
    ):
        with pytest.raises(sj.DataError, match=r"None of these .*'lactate'"):
            score(service, stays, broken, errors=errors)
    with pytest.raises(sj.DataError, match=r"None of these .*'age'"):
        score(service, stays.assign(age=np.nan), results, errors=errors)
    with pytest.raises(sj.DataError, match="no column 'age'"):
        score(service, stays.drop(columns="age"), results, errors=errors)
    assert score(service, stays, renamed, errors=errors, unchecked=["lactate"]).notna().all()


def test_few_patients_and_new_arrivals_may_have_no_results(service, ward):
    stays, results = ward
    assert score(service, stays[:3], results[:0]).notna().all()
    arrivals = stays.assign(admitted=pd.Timestamp(NOW))
    pulse = arrivals[["patient"]].assign(test="heart_rate", value=80.0, unit=None)
    pulse["taken"] = pulse["reported"] = pd.Timestamp(NOW)
    assert score(service, arrivals, pulse).notna().all()
    for errors in ("raise", "not_scored"):
        assert score(service, stays[:0], results[:0], errors=errors).empty


BAD_ROWS = {
    "text": ("value", "<5", "'<5', which is not a number"),
    "code": ("value", 9999, "9999, far outside"),
    "negative code": ("value", -99, "-99, far outside"),
    "infinity": ("value", np.inf, "inf, far outside"),
    "unit": ("unit", "mg/dL", "not in umol/L"),
    "no time": ("taken", pd.NaT, "'taken' is missing"),
    "no test": ("test", None, "'test' is missing"),
    "level": ("site", "east", "'east', which is not a level"),
    "age": ("age", 999, "999, far outside"),
}


@pytest.mark.parametrize(("column", "value", "reason"), BAD_ROWS.values(), ids=BAD_ROWS)
def test_a_bad_row_costs_one_patient_their_score(service, ward, column, value, reason):
    stays, results = (table.copy() for table in ward)
    stay, patient = stays.iloc[2][["stay", "patient"]]
    table = stays if column in stays else results
    row = table.index[(table["patient"] == patient) & (table.get("test", "creatinine") == "creatinine")][0]
    table[column] = table[column].astype(object).mask(table.index == row, value)
    with pytest.raises(sj.DataError):
        score(service, stays, results)
    risk = score(service, stays, results, errors="not_scored")
    assert reason in sj.why_not_scored(risk)[stay]
    assert risk.index[risk.isna()].tolist() == [stay]
    pd.testing.assert_series_equal(risk.drop(stay), score(service, *ward).drop(stay))
    alone = score(
        service, stays.query("stay == @stay"), results.query("patient == @patient"), errors="not_scored"
    )
    assert reason in alone.attrs["not_scored"][stay]


def test_a_bad_row_that_has_not_arrived_or_is_nobodys_costs_nothing(service, ward):
    stays, results = ward
    late = results[:1].assign(value="<5", taken=pd.Timestamp(NOW), reported=pd.Timestamp("2024-08-02"))
    rows = pd.concat([results, late, results[:1].assign(patient=-1)])
    with pytest.warns(UserWarning, match="1 rows belong to nobody"):
        risk = score(service, stays, rows, errors="not_scored")
    pd.testing.assert_series_equal(risk, score(service, *ward))


@pytest.mark.filterwarnings("ignore:.*belong to nobody")
def test_a_stay_with_no_patient_is_not_scored_as_one_with_no_results(service, ward):
    stays, results = ward
    risk = score(service, stays.assign(patient=stays["patient"][1:]), results, errors="not_scored")
    assert sj.why_not_scored(risk).dropna().str.startswith("'patient' is missing").to_dict() == {
        risk.index[0]: True
    }


def test_reasons_go_to_parquet_with_an_id_of_two_columns(ward, tmp_path):
    stays, results = ward
    stays = stays.assign(age=stays["age"].mask(stays.index == stays.index[0], 999))
    risk = score(trained(id=["patient", "stay"]), stays, results, errors="not_scored")
    expected = {risk.index[0]: "'age' holds 999, far outside anything in training"}
    assert pickle.loads(pickle.dumps(risk)).attrs["not_scored"] == expected
    risk.to_frame().assign(not_scored=sj.why_not_scored(risk)).to_parquet(tmp_path / "risk.parquet")
    stored = pd.read_parquet(tmp_path / "risk.parquet")
    assert stored["not_scored"].dropna().to_dict() == sj.why_not_scored(stored).dropna().to_dict() == expected


def flags(recipe, *tables, **options):
    return recipe.check(*tables, **options).query("flagged")["reason"].to_dict()


def test_check_flags_what_changed_and_nothing_else(service, ward):
    recipe = service[0]
    stays, results = hospital(400, start="2024-07-01", extract=NOW, random_state=2)
    assert flags(recipe, stays, results, at=NOW) == flags(recipe, *ward, at=NOW) == {}
    assert flags(recipe, stays, results) == flags(recipe, stays, results, at=NOW, since="2024-07-25") == {}
    assert flags(recipe, stays[:0], results[:0], at=NOW) == {}

    changed = (results["test"] == "creatinine") & (results["reported"] > "2024-07-24")
    converted = results.assign(value=results["value"].mask(changed, results["value"] / 88.4))
    assert flags(recipe, stays, converted, at=NOW) == {"creatinine": "values have shifted"}
    assert flags(recipe, stays, converted, at="2024-07-23") == {}
    assert "less often" in flags(recipe, stays, results[~changed], at=NOW, since="2024-07-25")["creatinine"]
    stated = converted.assign(unit=results["unit"].mask(changed, "mg/dL"))
    pairs = results[changed].merge(stays)
    assert recipe.check(stays, stated, at=NOW).loc["creatinine", "n_bad"] == sum(
        ~(pairs["reported"] > pairs["left"])
    )
    mended = stated.mask(stated["reported"] > "2024-07-26", results)
    assert flags(recipe, stays, mended, at=NOW, since="2024-07-27") == {}
    assert list(flags(recipe, stays.assign(site="north"), results, at=NOW)) == ["site"]
    assert list(flags(recipe, stays, results[:0], at=NOW)) == ["creatinine", "heart_rate", "lactate"]


def test_check_counts_as_a_plain_count_does(service, ward):
    stays, results = ward
    table = service[0].check(stays, results, at=NOW).drop(["age", "site"])
    by_test = results.groupby("test")
    assert table["n_values"].to_dict() == by_test.size().to_dict()
    assert table["median"].to_dict() == by_test["value"].median().to_dict()
    assert table["measured"].to_dict() == (by_test["patient"].nunique() / len(stays)).to_dict()


def test_a_saved_recipe_guards_as_before_and_holds_nobodys_value(tmp_path):
    rng, n = np.random.default_rng(0), 101
    table = pd.DataFrame(
        {"id": range(n), "x": rng.lognormal(size=n), "t": rng.exponential(size=n), "d": True}
    )
    recipe = sj.Recipe(id="id", event_time="t", event="d", baseline=["x"])
    sj.save(
        sj.FrailtyPHRegressor(baseline="weibull").fit(*recipe.make_cohort(table)),
        tmp_path / "m",
        recipe=recipe,
    )
    with zipfile.ZipFile(tmp_path / "m") as file:
        stored = json.dumps(json.loads(file.read("model.json"))["recipe"])
    numbers = []
    json.loads(stored, parse_float=lambda text: numbers.append(float(text)))
    assert recipe.check(table).loc["x", "median_training"] in numbers
    assert not np.isclose(np.array(numbers)[:, None], table[["x", "t"]].to_numpy().ravel(), 1e-6, 0).any()
    loaded = sj.load_recipe(tmp_path / "m")
    pd.testing.assert_frame_equal(loaded.check(table), recipe.check(table))
    with pytest.raises(sj.DataError, match="'x' holds 9999"):
        loaded.make_cohort(table.assign(x=9999))
