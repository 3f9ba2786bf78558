"""The table of hazard ratios and the plot of an effect."""

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

import sksurvjm as sj

COUNTS, RATIO = ["subjects", "events", "person_time"], ["hazard_ratio", "lower", "upper"]


@pytest.fixture(autouse=True)
def no_window():
    matplotlib.use("agg")
    yield
    pyplot.close("all")


def cox(formula, data, **options):
    return sj.FrailtyPHRegressor(formula=formula, frailty=None, **options).fit(*data)


def ratios(model, a, b, part="hazard"):
    return np.exp(model.contrast(a, b, part)[["coef", "lower", "upper"]].to_numpy()).squeeze()


def test_the_table_equals_survivals_coxph_and_pyears(trial):
    table = sj.hazard_ratio_table(cox("age + sex + stage", trial), *trial).loc["hazard"]
    assert table.index.tolist() == [
        ("age", "per unit"),
        ("sex", "f"),
        ("sex", "m"),
        *(("stage", k) for k in "1234"),
    ]
    assert table["reference"].tolist() == [False, True, False, True, False, False, False]
    counts = [[16, 1, 156.77755], [67, 21, 524.572211], [120, 48, 819.980835], [109, 70, 498.921287]]
    assert_allclose(table.loc["stage", COUNTS], counts)
    expected = [[1.032013, 1.014892, 1.049423], [1, np.nan, np.nan], [1.464323, 0.933450, 2.297112]]
    assert_allclose(table[RATIO][:3], expected, rtol=1e-4)
    assert_allclose(table[RATIO].iloc[-1], [20.139987, 2.779606, 145.92684], rtol=1e-3)


def test_curves_bands_and_interactions_get_rows_that_say_what_is_compared(trial):
    X, y = trial
    model = cox("trt * sex + ns(bili, 3) + I(age > 60) + albumin * log(time)", trial)
    table = sj.hazard_ratio_table(model, X, y, at={"time": [1, 5]}).loc["hazard"]
    men = table.loc[("trt | sex = m", "1")]
    chosen = y[(X.sex == "m") & (X.trt == 1)]
    assert_allclose(men[COUNTS].tolist(), [len(chosen), chosen.event.sum(), chosen.time.sum()])
    assert_allclose(men[RATIO].tolist(), ratios(model, {"trt": 1, "sex": "m"}, {"trt": 0, "sex": "m"}))
    assert_allclose(
        table.loc[("bili", "3.4 vs 0.8"), RATIO].tolist(), ratios(model, {"bili": 3.4}, {"bili": 0.8})
    )
    assert table.loc["age", "subjects"].tolist() == [(X.age <= 60).sum(), (X.age > 60).sum()]
    assert_allclose(table.loc["age", RATIO].iloc[1], ratios(model, {"age": 61}, {"age": 59}))
    later = ratios(model, {"albumin": 4, "time": 5}, {"albumin": 3, "time": 5})
    assert_allclose(table.loc[("albumin | time = 5", "per unit"), RATIO].tolist(), later)
    with pytest.raises(sj.DataError, match="no variable 'tim'"):
        sj.hazard_ratio_table(model, X, y, at={"tim": 1})


def test_a_level_that_changes_is_counted_where_it_held():
    rows = sj.datasets.load_heart()
    X, y = sj.from_start_stop(
        rows, id="id", start="start", stop="stop", event="event", varying=["transplant"]
    )
    sums = rows.assign(time=rows.stop - rows.start).groupby("transplant")
    expected = sums.agg({"id": "nunique", "event": "sum", "time": "sum"})
    plain = sj.FrailtyPHRegressor(frailty=None)
    for model in (
        plain,
        make_pipeline(sj.StartStopSplitter(), SimpleImputer().set_output(transform="pandas"), plain),
    ):
        assert_allclose(sj.hazard_ratio_table(model.fit(X, y), X, y)[COUNTS], expected)


def test_counts_follow_entry_causes_and_weights(pbc_competing):
    X, y = pbc_competing
    y, weight = y.assign(entry=y["time"] / 3), 1 + np.arange(len(y)) % 2
    table = sj.hazard_ratio_table(
        cox("trt", (X, y, weight)), X, y, sample_weight=weight, weight_type="counts"
    )
    treated = weight * X["trt"]
    for cause in (1, 2):
        expected = [treated.sum(), treated @ (y["event"] == cause), treated @ y["time"] * 2 / 3]
        assert_allclose(table.loc[(f"hazard {cause}", "trt", "1"), COUNTS].tolist(), expected)


def drawn(display):
    return {line.get_label(): line.get_xydata() for line in display.lines_}


def test_a_spline_is_drawn_against_its_reference(trial):
    model = cox("ns(age, 3) * sex + bili", trial)
    display = sj.EffectDisplay.from_estimator(model, trial[0], "age", reference=50)
    assert list(drawn(display)) == ["sex = f", "sex = m"]
    age, ratio = drawn(display)["sex = m"].T
    assert_allclose(age[[0, -1]], np.quantile(trial[0].age, [0.025, 0.975], method="inverted_cdf"), atol=0.05)
    expected = ratios(model, {"age": age, "sex": "m"}, {"age": 50, "sex": "m"})
    assert_allclose(ratio, expected[:, 0])
    assert_allclose(display.table.loc["sex = m"], expected)
    assert (display.ax_.get_ylabel(), display.ax_.get_yscale()) == ("Hazard ratio against age = 50", "log")
    over_age = sj.EffectDisplay.from_estimator(model, trial[0], "sex", over="age", values=[40, 60])
    assert_allclose(
        over_age.table, ratios(model, {"sex": "m", "age": [40, 60]}, {"sex": "f", "age": [40, 60]})
    )


@pytest.mark.parametrize("variable", ["sex", "time"])
def test_a_changing_effect_is_drawn_over_time(variable, trial):
    model = cox("age + sex + sex:I(time > 3)", trial)
    ((time, ratio),) = (
        line.T for line in drawn(sj.EffectDisplay.from_estimator(model, trial[0], variable)).values()
    )
    assert_allclose(ratio, np.exp(model.coef_[1] + model.coef_[2] * (time > 3)))
    assert time[time > 3].min() - time[time <= 3].max() < 1e-6


def test_an_effect_is_drawn_over_the_fitted_landmarks(pbc):
    supermodel = sj.FrailtyPHRegressor(formula="albumin * landmark")
    model = make_pipeline(sj.LandmarkBuilder([0, 1, 2], 3), supermodel).fit(*pbc)
    landmark, ratio = (
        sj.EffectDisplay.from_estimator(model, pbc[0], "albumin", over="landmark").lines_[0].get_xydata().T
    )
    assert (landmark[0], landmark[-1]) == (0, 2)
    assert_allclose(np.log(ratio), supermodel.coef_[0] + supermodel.coef_[2] * landmark)


def test_a_coefficient_that_the_lasso_drops_has_no_interval(trial):
    table = sj.hazard_ratio_table(cox("trt + log_bili", trial, alpha=20, l1_ratio=1), *trial).loc["hazard"]
    assert_allclose(table.loc[("trt", "1"), RATIO].tolist(), [1, np.nan, np.nan])
    assert table.loc["log_bili", RATIO].notna().all(axis=None)


def test_levels_are_drawn_as_points_and_stay_text(trial):
    X = trial[0].assign(**{"$a$": trial[0]["stage"].map(lambda k: f"${k}_$")})
    model = cox("`$a$`", (X, trial[1]))
    display = sj.EffectDisplay.from_estimator(model, X, "$a$")
    assert_allclose(display.table["hazard_ratio"], np.exp([0, *model.coef_]))
    display.figure_.canvas.draw()


def test_an_association_is_drawn_over_time(pbc):
    model = sj.JointModelPredictor(["log_bili"], formula="age + value(log_bili):time", baseline="weibull")
    display = sj.EffectDisplay.from_estimator(model.fit(*pbc), pbc[0], "value(log_bili)")
    time, ratio = display.lines_[0].get_xydata().T
    coef = model.summary().loc["hazard", "coef"]
    assert_allclose(np.log(ratio), coef["value(log_bili)"] + coef["value(log_bili):time"] * time)
    table = sj.hazard_ratio_table(model, *pbc, at={"time": 0}).loc["hazard"]
    assert_allclose(table["hazard_ratio"], np.exp(coef[:2]))
    assert table["events"].tolist() == [140, 140]


@pytest.mark.parametrize(
    ("variable", "options", "message"),
    [
        ("bili", {}, "no effect of 'bili'; its variables are 'age', 'sex'"),
        ("time", {}, "no effect that changes with time"),
        ("age", {"over": "sex"}, "does not depend on 'sex'"),
        ("sex", {"reference": "x"}, "unseen in training"),
        ("age", {"part": "hazard 2"}, "part must be one of 'hazard'"),
    ],
)
def test_effects_that_cannot_be_drawn(variable, options, message, trial):
    with pytest.raises(ValueError, match=message):
        sj.EffectDisplay.from_estimator(cox("age + sex", trial), trial[0], variable, **options)


def test_each_transition_has_its_own_counts():
    colon = sj.datasets.load_colon()
    events = {"recurrence": ("recurrence_time", "recurrence")}
    X, y = sj.make_cohort(
        colon, id="id", visit_time=None, event_time="time", event="death", baseline=["rx"], events=events
    )
    model = sj.FrailtyPHRegressor().fit(X, y)
    totals = sj.hazard_ratio_table(model, X, y).groupby("part")[COUNTS].sum()
    ill = colon[colon.recurrence == 1]
    after = [len(ill), ill.death.sum(), (ill.time - ill.recurrence_time).sum()]
    assert_allclose(totals.loc["recurrence -> death"], after, rtol=0.01)
    assert totals.loc["recurrence -> death", "events"] == after[1]
    assert_allclose(
        totals.loc["start -> recurrence"], [len(colon), len(ill), colon.recurrence_time.sum()], 1e-4
    )
    assert isinstance(model.contrast({"rx": "Lev"}, {"rx": "Obs"}, "start -> death"), pd.DataFrame)
    assert len(sj.EffectDisplay.from_estimator(model, X, "rx").lines_) == 3
