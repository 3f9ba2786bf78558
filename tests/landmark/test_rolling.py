"""Landmarks at regular steps: any subject at any time, with any estimator."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sksurv.linear_model import CoxPHSurvivalAnalysis

import sksurvjm as sj

LAST_STEPS = {
    "cox": sj.FrailtyPHRegressor(),
    "logistic": sj.LandmarkPredictor(LogisticRegression()),
    "curves": sj.LandmarkPredictor(CoxPHSurvivalAnalysis()),
    "boosted": sj.LandmarkPredictor(HistGradientBoostingClassifier(max_iter=30, random_state=0), n_bins=3),
}


def rolling(last, every=1, horizon=2, **options):
    return make_pipeline(sj.LandmarkBuilder(every=every, horizon=horizon, **options), clone(LAST_STEPS[last]))


def on_the_calendar(table, first=2005, last=2015):
    """Subjects who enter over some years, and are followed until the end of the last."""
    entry = np.linspace(first, last - 0.1, len(table))
    exit = entry + table["time"]
    return table.assign(entry=entry, time=np.minimum(exit, last), event=table["event"] * (exit < last))


@pytest.mark.parametrize("origin", ["zero", "entry"])
def test_the_rows_are_those_of_the_same_list_of_landmarks(simulate, nest, origin):
    X, y = nest(on_the_calendar(simulate(200)))
    grid = np.arange(20_050, 20_151, 3) / 10 - 0.1 if origin == "zero" else np.arange(40) * 0.3
    options = {"horizon": 2, "landmark_origin": origin}
    table = sj.LandmarkBuilder(every=0.3, **options).to_table(X, y)
    assert_frame_equal(table, sj.LandmarkBuilder(grid, **options).to_table(X, y))


@pytest.mark.parametrize("last", LAST_STEPS)
def test_patients_who_come_after_the_training_years_get_their_true_risk(simulate, nest, last):
    train, later = (simulate(*size).eval("x = x + (site == 'west')") for size in [(1200, 0), (400, 1)])
    model, later = rolling(last).fit(*nest(on_the_calendar(train))), on_the_calendar(later, 2020, 2024)
    X, y = nest(later)
    risk = sj.predict_risk(model, X, 2, landmark=2024.37)
    true = -np.expm1(-2 * later["rate"])
    assert risk.mean() == pytest.approx(true.mean(), abs=0.06)
    assert np.corrcoef(risk, true)[0, 1] > 0.8
    assert_allclose(sj.predict_risk(model, X, 2, landmark=2050), risk)
    assert model.score(X, y) > 0.65


def test_one_very_long_stay_hardly_moves_the_others(simulate, nest):
    table = simulate(600, censoring=0.5)
    longer = table.copy()
    longer.loc[0, ["time", "event", "x", "m"]] = 150, 0, -2.0, -2.0
    X = nest(table)[0]
    risks = [sj.predict_risk(rolling("cox").fit(*nest(t)), X, 2, landmark=0) for t in (table, longer)]
    assert np.abs(risks[0] - risks[1]).mean() < 0.03


def test_the_rows_of_transform_give_the_same_fit_and_score(pbc):
    X, y = pbc
    model = rolling("cox", features={"log_bili": "last"}).fit(X, y)
    again = sj.FrailtyPHRegressor().fit(model[0].transform(X), y)
    assert_allclose(again.coef_, model[-1].coef_)
    assert model.score(X, y) == pytest.approx(again.score(model[0].fit_transform(X, y), y))


@pytest.mark.parametrize("last", ["cox", "logistic"])
def test_with_causes_weights_a_comparison_and_a_file(simulate, nest, last):
    X, y = nest(simulate(300, competing=0.1), event_codes={0: 0, 1: 1, 2: 2})
    model = rolling(last, impute=True)
    result = sj.compare_models({"m": model}, X, y, landmarks=[0.5, 2.5], horizon=2, cv=2, verbose=False)
    assert result.mean_scores["auc"].iloc[0] > 0.6
    model.fit(X, y, **{f"{model.steps[-1][0]}__sample_weight": 1 + np.arange(300) % 2})
    sj.save(model, file := io.BytesIO())
    loaded = sj.load(io.BytesIO(file.getvalue()))
    assert_array_equal(*(sj.predict_risk(m, X, 2, landmark=99.5, cause=2).dropna() for m in (model, loaded)))
    assert_frame_equal(sj.check_support(loaded, X, landmark=99.5), sj.check_support(model, X, landmark=99.5))


def test_clear_errors(pbc):
    for options, message in [
        ({}, "either landmarks"),
        ({"landmarks": [1], "every": 1}, "either landmarks"),
        ({"every": 0}, "every must be"),
        ({"every": 1e-6}, "would make .* rows"),
        ({"every": 1, "horizon": None}, "horizon must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            sj.LandmarkBuilder(**{"horizon": 1} | options).fit(*pbc)
    with pytest.raises(ValueError, match="needs y"):
        sj.LandmarkBuilder(every=1, horizon=1).fit(pbc[0])


def test_check_support_names_the_value_and_the_range(simulate, nest):
    table = simulate(100)
    model = make_pipeline(sj.LandmarkBuilder([0, 1], 2), sj.FrailtyPHRegressor()).fit(*nest(table))
    assert sj.check_support(model, nest(table)[0], times=[2]).empty
    new = nest(table[:3].assign(x=[0, 0, -50], m=[0, 9999, 0]))[0]
    found = sj.check_support(model, new, times=[[4], [1], [1]], landmark=[1.5, 0, 0])
    assert found.reset_index().to_numpy().tolist() == [
        [0, "time", "landmark", 1.5, 0, 1],
        [0, "time", "horizon", 2.5, 0, 2],
        [1, "marker", "m", 9999, table["m"].min(), table["m"].max()],
        [2, "covariate", "x", -50, table["x"].min(), table["x"].max()],
    ]
    with pytest.raises(TypeError, match="keeps no ranges"):
        sj.check_support(sj.FrailtyPHRegressor().fit(*nest(table)), new)


def test_a_lasso_takes_text_and_missing_values(simulate, nest):
    table = simulate(500)
    table = table.assign(
        m=table["m"].mask(table.index % 4 == 0), site=table["site"].mask(table.index % 9 == 0)
    )
    X, y = nest(table.assign(sex=pd.Categorical(["f", "f", "m", "f"] * 125)), ["x", "site", "sex"])
    builder = sj.LandmarkBuilder([0], 3, impute=True, interactions=["m"])
    model = make_pipeline(builder, sj.FrailtyPHRegressor(alpha="cv", l1_ratio=1)).fit(X, y)
    assert model[-1].summary().loc["hazard", "coef"].filter(like="west").item() > 0.3
    unknown = nest(table[:1].assign(m=np.nan, site=None, sex=None), ["x", "site", "sex"])[0]
    row = builder.transform_own(unknown).iloc[0]
    assert row[["site", "sex", "m"]].tolist() == ["missing", "f", pytest.approx(table["m"].mean())]
    assert np.isfinite(model.predict(unknown)).all()


def test_many_codes_take_a_byte_each_and_lose_nothing():
    rng = np.random.default_rng(0)
    subjects = pd.DataFrame({"id": range(50), "time": 3 + rng.random(50), "event": True})
    codes = pd.DataFrame({"id": rng.integers(50, size=900), "t": 3 * rng.random(900), "value": 1.0})
    codes["code"] = np.r_[[f"C{k}" for k in range(120)] * 5, ["C0"] * 300]
    codes.loc[600:, "id"] = 0
    names = {"id": "id", "visit_time": "t", "event_time": "time", "event": "event"}
    X, y = sj.make_cohort(subjects, codes, **names, test="code", value="value")
    rows = sj.LandmarkBuilder([2], 2, ["last", "count"]).fit_transform(X, y)
    counts = pd.crosstab(codes["id"], codes["code"].where(codes["t"] <= 2)).reindex(range(50), fill_value=0)
    assert_array_equal(rows[counts.columns + "_count"], counts)
    assert_array_equal(rows[counts.columns], counts > 0)
    assert list(rows.select_dtypes(exclude="int8")) == ["C0_count", "landmark"]
