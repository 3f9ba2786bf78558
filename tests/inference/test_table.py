"""The table of hazard ratios: periods, units, and unadjusted ratios."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sksurvjm as sj
from sksurvjm import FrailtyPHRegressor as Model

RATIO = ["hazard_ratio", "lower", "upper", "p"]
UNADJUSTED = [f"unadjusted_{name}" for name in RATIO]


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"trt": np.arange(400) % 2, "age, years": rng.normal(60, 10, 400)})
    X["g"] = np.where(X["age, years"] + rng.normal(0, 10, 400) > 60, "old", "new")
    time = np.ceil(rng.exponential(3 * np.exp((60 - X["age, years"]) / 20)))
    return X, pd.DataFrame({"event": (time < 10) * rng.integers(1, 3, 400), "time": np.minimum(time, 10)})


@pytest.mark.parametrize(("test", "last"), [("time > 6", 6), ("time >= 6", 5)])
def test_each_period_has_its_own_ratio_events_and_time(data, test, last):
    X, y = data
    model = Model(formula=f"trt + trt:I({test})").fit(X, y)
    table = sj.hazard_ratio_table(model, X, y).loc["hazard 1"].xs("1", level="level")
    assert table.index.tolist() == ["trt | time 0 to 6", "trt | time after 6"]
    assert_allclose(table["hazard_ratio"], np.exp(np.cumsum(model.coef_[0])))
    own = y[X["trt"] == 1]
    cases = own["time"][own["event"] == 1]
    assert table["events"].tolist() == [(cases <= last).sum(), (cases > last).sum()]
    assert table["subjects"].tolist() == [200, (own["time"] > last).sum()]
    assert_allclose(
        table["person_time"], [own["time"].clip(upper=6).sum(), (own["time"] - 6).clip(lower=0).sum()]
    )


def test_the_times_of_a_smooth_effect_share_the_follow_up(data):
    X, y = data
    model = Model(formula="trt * log(time)").fit(X, y)
    table = sj.hazard_ratio_table(model, X, y, at={"time": [1, 4]}).loc["hazard 2"]
    assert table.loc["trt | time = 1", "events"].sum() == ((y["event"] == 2) & (y["time"] <= 2.5)).sum()
    assert table["person_time"].sum() == y["time"].sum()


@pytest.mark.parametrize("estimator", [Model, sj.FineGrayRegressor])
def test_unadjusted_ratios_are_those_of_each_variable_alone(data, estimator):
    (X, y), weight, per = data, np.linspace(1, 3, 400), {"age, years": 10}

    def table(formula, **options):
        model = estimator(formula=formula).fit(X, y, weight)
        return sj.hazard_ratio_table(model, X, y, sample_weight=weight, **options)

    both = table("trt * g + ns(`age, years`, 2)", per=per, unadjusted=True)
    alone = pd.concat([table("trt * g"), table("ns(`age, years`, 2)", per=per)]).loc[both.index]
    assert_allclose(both[UNADJUSTED], alone[RATIO])
    assert_allclose(both["events"], alone["events"])


def test_units_are_the_users_behind_a_scaler(data):
    X, y = data[0].drop(columns="g"), data[1]
    model = make_pipeline(StandardScaler(), Model()).set_output(transform="pandas").fit(X, y)
    table = sj.hazard_ratio_table(model, X, y, per={"age, years": 10}, unadjusted=True)
    row = table.loc[("hazard 1", "age, years", "per 10")]
    expected = [Model().fit(own, y).coef_[0, -1] for own in (X, X[["age, years"]])]
    assert_allclose([row["hazard_ratio"], row["unadjusted_hazard_ratio"]], np.exp(10 * np.array(expected)))
    with pytest.raises(sj.DataError, match="per= names 'trt'"):
        sj.hazard_ratio_table(model, X, y, per={"trt": 2})


def test_a_fine_gray_table_counts_its_own_cause(data):
    X, y = data
    table = sj.hazard_ratio_table(sj.FineGrayRegressor("g", cause=2).fit(X, y), X, y)
    assert table["events"].tolist() == (y["event"] == 2).groupby(X["g"]).sum().tolist()
