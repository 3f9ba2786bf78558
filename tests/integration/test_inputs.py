"""Untidy inputs, taken through each kind of model. The cohort's own tests cover the reading of tables."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import sksurvjm as sj

YEAR = 365.25 * 86_400
ODD = {"age": "âge (y) + `1`", "trt": "Intercept", "log_bili": "log(bili) ~ 'x'"}


def as_dates(table):
    def new_year(years):
        return (31 + table["id"].to_numpy() % 7 + years).astype("datetime64[Y]").astype("datetime64[us]")

    def dates(times):
        years = times.astype(int)
        return new_year(years) + (new_year(years + 1) - new_year(years)) * (times - years)

    return table.assign(
        start=new_year(0), **{name: dates(table[name].to_numpy()) for name in ("year", "years")}
    )


def as_lab_results(table):
    labs = pd.concat([table.assign(test="log_bili"), table[::3].assign(test="log_bili")])
    return pd.concat([labs, table.assign(test="other", log_bili=9.0)]).rename(columns={"log_bili": "result"})


def with_rounding(table):
    wobble = 1 + np.random.default_rng(0).choice([-2e-16, 0, 4e-16], (2, len(table)))
    exit = table["years"] * wobble[1][table["id"]]
    return table.assign(year=table["year"] * wobble[0], years=exit)


def with_spare_rows(table):
    return pd.concat([table, table[::4], table[::5].assign(log_bili=np.nan)], ignore_index=True).reindex(
        range(2 * len(table))
    )


# Each form: how to spoil the table, the options of make_cohort, and the options of the model.
SAME = {
    "shuffled, with text ids and any index": (
        lambda t: (
            t.assign(id=t["id"].map("p{:03}".format)).sample(frac=1, random_state=0).set_axis([7] * len(t))
        ),
        {},
        {},
    ),
    "large ids as categories": (lambda t: t.assign(id=(t["id"] + 2**60).astype("category")), {}, {}),
    "an id of two columns": (
        lambda t: t.assign(patient=t["id"] // 4, eye=t["id"] % 4),
        {"id": ["patient", "eye"]},
        {},
    ),
    "polars": (pl.from_pandas, {}, {}),
    "arrow": (pa.Table.from_pandas, {}, {}),
    "other dtypes": (
        lambda t: t.astype(
            {"year": "float32", "years": "Float64", "death": "boolean", "age": object, "trt": bool}
        ).astype({"log_bili": "float32[pyarrow]"}),
        {},
        {},
    ),
    "seconds, thousands and a calendar year": (
        lambda t: t.assign(
            year=t["year"] * YEAR,
            years=t["years"] * YEAR,
            log_bili=1000 * t["log_bili"] + 5000,
            age=2020 - t["age"],
        ),
        {},
        {"unit": YEAR},
    ),
    "days and thousandths": (
        lambda t: t.assign(year=t["year"] * 365.25, years=t["years"] * 365.25, log_bili=t["log_bili"] / 1000),
        {},
        {"unit": 365.25},
    ),
    "dates": (as_dates, {"origin": "start", "time_unit": "years"}, {}),
    "rounding": (with_rounding, {}, {}),
    "odd names": (
        lambda t: t.rename(columns=ODD),
        {"baseline": [ODD["age"], ODD["trt"]], "varying": [ODD["log_bili"]]},
        {"marker": ODD["log_bili"]},
    ),
    "empty, repeated and split rows": (with_spare_rows, {}, {}),
    "lab results": (as_lab_results, {"test": "test", "value": "result"}, {}),
}


def answers(model, X, y, unit=1.0):
    """Return the risks in order of id, and the metrics of them with their standard errors."""
    question = {"landmark": 2 * unit, "horizon": 3 * unit}
    risk = sj.predict_risk(model, X, **question)
    found = [sj.dynamic_auc(y, risk, **question), sj.dynamic_brier(y, risk, **question)]
    found.append(sj.dynamic_calibration(y, risk, **question).slope)
    return np.concatenate([risk.sort_index(), *([e.estimate, e.se] for e in found)])


@pytest.mark.parametrize("form", SAME)
def test_the_same_answer_as_the_clean_input(kind, build, fitted, table, nest, cohort, form):
    spoil, reading, options = SAME[form]
    X, y = nest(spoil(table), **reading)
    model = build(kind, **options).fit(X, y)
    assert getattr(model[-1], "converged_", True)
    assert_allclose(answers(model, X, y, options.get("unit", 1.0)), answers(fitted, *cohort), atol=2e-5)


def test_splitting_start_stop_rows_changes_nothing(kind, build, cohort):
    whole = sj.StartStopSplitter().to_table(*cohort)
    whole["log_bili"] += np.random.default_rng(0).normal(0, 0.01, len(whole))  # no two measurements are equal
    middle = (whole["start"] + whole["stop"]) / 2
    halves = pd.concat([whole.assign(stop=middle, event=False), whole.assign(start=middle)])
    names = {name: name for name in ("id", "start", "stop", "event")}
    found = []
    for rows in (whole, halves):
        X, y = sj.from_start_stop(rows, **names, baseline=["age", "trt"], varying=["log_bili"])
        model = build(kind).fit(X, y)
        errors = [] if kind == "classifier" else model[-1].summary()["se"]
        found.append(np.concatenate([answers(model, X, y), errors]))
    assert_allclose(*found, rtol=1e-9)


def test_a_joint_model_refuses_start_stop_rows_that_may_hide_measurements(build, table):
    rows = table.assign(stop=table.groupby("id")["year"].shift(-1).fillna(table["years"]))
    rows["death"] *= rows["stop"] == rows["years"]
    cohort = sj.from_start_stop(rows, id="id", start="year", stop="stop", event="death", varying=["log_bili"])
    with pytest.raises(sj.DataError, match=r"'log_bili' came from start-stop rows.*make_cohort"):
        build("joint").fit(*cohort)


def test_a_marker_among_many_sparse_tests_gives_the_same_answer(kind, build, fitted, table, nest, cohort):
    others = table.assign(test=table["id"].map(lambda k: f"other {k % 40}"), log_bili=9.0)
    labs = pd.concat([table.assign(test="log_bili"), others]).rename(columns={"log_bili": "result"})
    X, y = nest(labs, test="test", value="result", varying=[])
    model = build(kind)
    if kind == "joint":
        model[0].set_params(formula="age + trt")
    else:
        model[0].set_params(
            **{"columns": ["log_bili"]} if kind == "start-stop" else {"features": {"log_bili": "last"}}
        )
    assert_allclose(answers(model.fit(X, y), X, y), answers(fitted, *cohort), atol=2e-5)


def test_a_model_refuses_another_unit(kind, build, table, nest):
    years, days = (nest(as_dates(table), origin="start", time_unit=unit) for unit in ("years", "days"))
    with pytest.raises(sj.DataError, match="fitted to times in years, but these are in days"):
        sj.predict_risk(build(kind).fit(*years), days[0], 3, landmark=2)


def with_categories(kind, build):
    model = build(kind)
    if kind == "classifier":
        coder = make_column_transformer((OneHotEncoder(), ["trt"]), remainder="passthrough")
        model[-1].estimator.steps.insert(0, ("coder", coder))
    return model


def test_one_patient_alone_has_one_level_of_each_category(kind, build, table, nest):
    text = table.assign(trt=table["trt"].map({0: "placebo", 1: "drug"}))
    X, y = nest(text)
    model = with_categories(kind, build).fit(X, y)
    together = sj.predict_risk(model, X, 3, landmark=2)
    for who in X.drop_duplicates("trt").index:
        labs = text[text["id"] == who].astype({"trt": "category"})
        alone = sj.nest_visits(
            labs, id="id", visit_time="year", baseline=["trt", "age"], varying=["log_bili"]
        )
        assert sj.predict_risk(model, alone, 3, landmark=2)[who] == pytest.approx(together[who], rel=1e-9)
    with pytest.raises(ValueError, match="herbs"):
        model.predict(X.assign(trt="herbs"))


def test_subjects_with_no_visit_or_no_value_are_kept(kind, build, table, nest):
    visits = table[(table["id"] > 10) & ((table["id"] > 30) | (table["year"] == 0))]
    X, y = nest(
        table.drop_duplicates("id"), visits.assign(log_bili=visits["log_bili"].where(visits["id"] > 20))
    )
    if kind != "joint":
        with pytest.raises(sj.DataError, match=r"'log_bili'.* subjects 2, 4, 6.*[iI]mpute"):
            build(kind).fit(X, y)
    model = build(kind, impute=True).fit(X, y)
    twins = X.loc[[2, 12]].assign(age=50.0, trt=1)
    risk = sj.predict_risk(model, twins, 3, landmark=0)
    assert 0 < risk[2] == pytest.approx(risk[12])
    assert np.isfinite(model.predict(X)).all()


def test_visits_before_zero_are_history(fitted):
    labs = pd.DataFrame({"id": [1, 2], "year": -0.5, "age": 50.0, "trt": 1, "log_bili": [0.0, 2.0]})
    X = sj.nest_visits(labs, id="id", visit_time="year", baseline=["age", "trt"], varying=["log_bili"])
    risk = sj.predict_risk(fitted, X, 3, landmark="last_visit")
    assert_allclose(risk, sj.predict_risk(fitted, X, 3, landmark=0))
    assert risk[2] > 2 * risk[1]


def test_a_visit_at_the_event_time_is_not_in_that_events_hazard(kind, build, fitted, table, nest, cohort):
    deaths = table[table["death"] == 1].drop_duplicates("id")
    X, y = nest(pd.concat([table, deaths.assign(year=deaths["years"], log_bili=9.0)]))
    model = build(kind).fit(X, y)
    if kind == "joint":  # for which it is a measurement, just as one made a moment before
        earlier = nest(pd.concat([table, deaths.assign(year=deaths["years"] - 1e-9, log_bili=9.0)]))
        assert_allclose(model.predict(cohort[0]), build(kind).fit(*earlier).predict(cohort[0]), atol=1e-5)
        return
    assert_allclose(model.predict(cohort[0]), fitted.predict(cohort[0]), rtol=1e-9)
    assert model.score(X, y) == pytest.approx(fitted.score(*cohort))


def test_heavy_ties_at_the_landmark_and_the_horizon(kind, build, table, nest):
    X, y = nest(table.assign(years=np.ceil(table["years"]), year=np.floor(table["year"])), duplicates="first")
    model = build(kind).fit(X, y)
    brier = sj.dynamic_brier(y, sj.predict_risk(model, X, 3, landmark=2), landmark=2, horizon=3)
    assert brier.n_at_risk == (y["time"] > 2).sum()
    assert brier.n_cases == (y["event"] & y["time"].isin([3, 4, 5])).sum()
    assert 0 < brier.estimate < 0.15


def test_the_test_subjects_may_be_followed_for_longer(kind, build, table, nest, cohort):
    short = table.assign(years=table["years"].clip(upper=7.5), death=table["death"] * (table["years"] < 7.5))
    model = build(kind).fit(*nest(short, late_visits="drop"))
    assert sj.dynamic_scorer("auc", landmarks=[2, 4], horizon=3)(model, *cohort) > 0.75
    assert model.score(*cohort) > 0.75
    if kind != "joint":
        with pytest.warns(sj.UndefinedWarning) as caught:
            survival = sj.predict_survival(model, cohort[0], [7, 8], landmark=4)
        assert len(caught) == 1
        assert survival.isna().mean().tolist() == [0, 1]


def test_a_landmark_with_no_one_at_risk_is_skipped(fitted, cohort):
    with pytest.warns(sj.UndefinedWarning, match="no one is at risk") as caught:
        score = sj.dynamic_scorer("auc", landmarks=[2, 50], horizon=3)(fitted, *cohort)
    assert len(caught) == 1
    assert score == sj.dynamic_scorer("auc", landmarks=[2], horizon=3)(fitted, *cohort)


REFUSED = {
    "no events": (lambda X, y: (X, y.assign(event=False)), "[nN]o events"),
    "coded 1/2": (lambda X, y: (X, y.assign(event=y["event"] + 1)), "coded 1/2"),
    "a negative exit": (lambda X, y: (X, y.assign(time=y["time"].mask(y.index == 4, -1))), "subjects 4;"),
    "exit before entry": (lambda X, y: (X, y.assign(entry=1.1 * y["time"] * (y.index == 4))), "subjects 4,"),
    "NaN": (lambda X, y: (X.assign(age=X["age"].mask(X.index == 4)), y), "'age'.* 4.*[iI]mpute"),
    "infinity": (lambda X, y: (X.assign(age=X["age"].mask(X.index == 4, np.inf)), y), "'age'.* 4"),
    "numbers as text": (
        lambda X, y: (X.assign(age=X["age"].map("{:.1f}".format).str.replace(".", ",")), y),
        "'age'",
    ),
    "no history": (lambda X, y: (X[["age", "trt"]].to_numpy(), y), "make_cohort"),
}


@pytest.mark.parametrize("form", REFUSED)
def test_a_clear_error(kind, build, cohort, form):
    spoil, message = REFUSED[form]
    with pytest.raises(sj.DataError, match=message):
        build(kind).fit(*spoil(*cohort))


def test_a_long_table_is_sent_to_make_cohort(kind, build, fitted, table):
    y = table[["death", "years"]].set_axis(["event", "time"], axis=1)
    with pytest.raises(sj.DataError, match="make_cohort"):
        build(kind).fit(table, y)
    with pytest.raises(sj.DataError, match="make_cohort"):
        sj.predict_risk(fitted, table, 3, landmark=2)


def test_a_history_nested_by_another_library_must_be_in_order(fitted, table, cohort):
    def nested(visits):
        history = pl.struct(pl.col("year").alias("time"), "log_bili").alias("visits")
        return pl.from_pandas(visits).group_by("id", "age", "trt").agg(history).sort("id").drop("id")

    assert_allclose(fitted.predict(nested(table)), fitted.predict(cohort[0]))
    with pytest.raises(sj.DataError, match="out of order"):
        fitted.predict(nested(table[::-1]))


# What a classifier makes of such covariates is its own affair.
@pytest.mark.parametrize("kind", ["start-stop", "landmark", "joint"], scope="function")
class TestModelBased:
    def test_unusable_covariates_are_named(self, kind, build, cohort):
        X, y = cohort
        with pytest.raises(sj.DataError, match="'site' is constant"):
            build(kind).fit(X.assign(site=3), y)
        with pytest.raises(sj.DataError, match="'months' is collinear with 'age'"):
            build(kind).fit(X.assign(months=12 * X["age"]), y)

    def test_a_renamed_column_is_pointed_out(self, kind, build, cohort):
        model = build(kind)
        model[-1].set_params(formula="age")
        renames = make_column_transformer(("drop", ["trt"]), remainder="passthrough")
        with pytest.raises(sj.DataError, match=r"remainder__age.*verbose_feature_names_out=False"):
            make_pipeline(renames, model).set_output(transform="pandas").fit(*cohort)

    def test_a_coefficient_running_to_infinity_is_named(self, kind, build, cohort):
        X, y = cohort
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", sj.BoundaryWarning)
            with pytest.warns(ConvergenceWarning, match="spared"):
                model = build(kind).fit(X.assign(spared=~y["event"] & (X.index % 4 == 0)), y)
        assert not model[-1].converged_
