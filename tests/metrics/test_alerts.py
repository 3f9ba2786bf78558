"""Alerts and subgroups, against plain counts and a known truth."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

import sksurvjm as sj

FIGURES = ["alerts_per_time", "ppv", "sensitivity", "lead_time"]


def ward(seed, n, lost=0.0):
    """Half have a risk of 1 from hour 2 and a hazard of 0.2; the rest have 0 and 0.05. All go home at 0.1."""
    rng = np.random.default_rng(seed)
    sick = rng.random(n) < 0.5
    times = rng.exponential(size=(3, n)) / [
        np.full(n, lost + 1e-12),
        np.where(sick, 0.2, 0.05),
        np.full(n, 0.1),
    ]
    y = pd.DataFrame({"time": times.min(axis=0), "event": times.argmin(axis=0)})
    y.attrs["competing_causes"] = True
    subject = np.repeat(np.arange(n), np.ceil(y["time"]).astype(int))
    hour = pd.Series(subject).groupby(subject).cumcount().to_numpy()
    return pd.DataFrame({"landmark": hour, "risk": 1.0 * (sick[subject] & (hour >= 2))}, subject), y


def plain_count(risks, y, threshold, horizon, snooze):
    true, leads = [], []
    for id, (time, event) in y[["time", "event"]].iterrows():
        raised = []
        for hour, risk in risks.loc[[id]].to_numpy():
            if risk >= threshold and (not raised or hour - raised[-1] >= snooze):
                raised.append(hour)
        timely = [time - hour for hour in raised if event == 1 and time - hour <= horizon]
        true += [1] * len(timely) + [0] * (len(raised) - len(timely))
        leads += timely[:1]
    return [len(true) / y["time"].sum(), np.mean(true), len(leads) / sum(y["event"] == 1), np.median(leads)]


@pytest.mark.parametrize("snooze", [0, 3, 4.5])
def test_without_censoring_it_is_a_plain_count(snooze):
    risks, y = ward(0, 150)
    risks["risk"] = np.random.default_rng(1).random(len(risks))
    table = sj.alert_table(risks.sample(frac=1, random_state=0), y, [0.3, 0.8], horizon=4, snooze=snooze)
    assert_allclose(table[FIGURES], [plain_count(risks, y, cut, 4, snooze) for cut in table.index])


def test_under_censoring_it_finds_the_truth():
    table = sj.alert_table(*ward(2, 20_000, lost=0.08), 0.5, horizon=3).iloc[0]
    assert table["ppv_lower"] < 2 / 3 * (1 - np.exp(-0.9)) < table["ppv_upper"]
    assert table["sensitivity_lower"] < 2 / 3 * np.exp(-0.6) < table["sensitivity_upper"]
    assert table["sensitivity_upper"] - table["sensitivity_lower"] < 0.04
    # The lead time is the time since hour 2 or, once that passes 3, a fraction of an hour more than 2.
    lead = np.linspace(2, 3, 1001)
    below = 1 - np.exp(-0.3 * lead) + np.exp(-0.9) * (1 - np.exp(-0.3 * (lead - 2))) / (1 - np.exp(-0.3))
    assert table["lead_time_lower"] < lead[np.searchsorted(below, 0.5)] < table["lead_time_upper"]


def test_the_intervals_are_those_of_a_jackknife_over_subjects():
    risks, y = ward(3, 120, lost=0.05)
    whole = sj.alert_table(risks, y, 0.5, horizon=3).iloc[0]
    left_out = [sj.alert_table(risks.drop(id), y.drop(id), 0.5, horizon=3).iloc[0] for id in y.index]
    for name in FIGURES[:3]:
        se = np.std([row[name] for row in left_out]) * np.sqrt(len(y) - 1)
        assert whole[f"{name}_upper"] - whole[f"{name}_lower"] == pytest.approx(4 * se, rel=0.12)


def test_counts_repeat_subjects_and_subgroups_are_scored_alone():
    risks, y = ward(4, 200, lost=0.05)
    twice = pd.concat([risks, risks.rename(lambda id: id + 200)]), pd.concat([y, y], ignore_index=True)
    counted = sj.alert_table(risks, y, 0.5, horizon=3, sample_weight=np.full(200, 2), weight_type="counts")
    assert_allclose(counted, sj.alert_table(*twice, 0.5, horizon=3))
    table = sj.alert_table(risks, y, 0.5, horizon=3, by=y.index % 2)
    assert_allclose(table.loc[1], sj.alert_table(risks[risks.index % 2 == 1], y[1::2], 0.5, horizon=3))
    display = sj.AlertDisplay(table).plot()
    assert_allclose(
        [line.get_xydata()[0] for line in display.lines_], table[["alerts_per_time", "sensitivity"]]
    )
    pyplot.close("all")


def test_each_recurrence_is_an_event_and_time_counts_from_entry():
    stays = pd.DataFrame({"id": [1], "entry": 1, "time": 10, "event": False})
    falls = pd.DataFrame({"id": 1, "time": [3.5, 6.5, 9.5], "event": "fall"})
    names = {"id": "id", "event_time": "time", "event": "event", "entry_time": "entry"}
    X, y = sj.make_cohort(stays, **names, events=falls, recurrent=["fall"])
    risks = pd.DataFrame({"landmark": [0, 2, 3, 4, 6], "risk": 1.0}, [1] * 5)
    table = sj.alert_table(risks, y, 0.5, horizon=2, cause="fall", X=X)
    assert_allclose(table[["alerts", "events", *FIGURES]], [[4, 3, 4 / 9, 3 / 4, 2 / 3, 1.0]])


def test_risks_of_other_subjects_are_refused_and_no_alert_is_undefined():
    risks, y = ward(5, 50)
    for wrong, words in [
        ((risks, y[1:]), "not in y"),
        ((risks.drop(0), y), "no rows"),
        ((risks.iloc[[0, 0]], y), "several"),
    ]:
        with pytest.raises(sj.DataError, match=words):
            sj.alert_table(*wrong, 0.5, horizon=3)
    with pytest.warns(sj.UndefinedWarning, match="no alert"):
        row = sj.alert_table(risks, y, 2, horizon=3).iloc[0]
    assert row[["alerts", "sensitivity"]].tolist() == [0, 0]
    assert np.isnan(row["ppv"])


@pytest.fixture(scope="module")
def sites():
    rng, n = np.random.default_rng(0), 600
    table = pd.DataFrame({"id": range(n), "x": rng.normal(size=n), "site": rng.choice(["a", "b"], n)})
    table["month"] = rng.choice([1, 2, np.nan], n)
    time = rng.exponential(np.exp(-2 * table["x"] * (table["site"] == "a")))
    table["time"], table["event"] = np.minimum(time, 3), time < 3
    return sj.make_cohort(table, id="id", event_time="time", event="event", baseline=["x", "site", "month"])


def test_sensitivity_by_several_columns_is_a_plain_count(sites):
    X, y = sites
    risk, question = 1 / (1 + np.exp(-X["x"])), {"landmark": 0, "horizon": 1, "threshold": 0.5}
    case = y["time"] <= 1
    expected = (risk >= 0.5)[case].groupby([X["month"], X["site"]], dropna=False).mean()
    for by in (["month", "site"], X[["month", "site"]], [X["month"].to_numpy(), "site"]):
        found = sj.dynamic_sensitivity(y, risk, **question, X=X, by=by)
        assert_allclose(found.summary()["estimate"], expected)
        assert list(found)[:2] == [(1, "a"), (1, "b")]
    assert len(found.differences()) == 15
    assert sj.dynamic_specificity(y, risk, **question).estimate == pytest.approx((risk < 0.5)[~case].mean())


def test_a_difference_between_groups_adds_their_variances_unless_they_share_clusters(sites):
    X, y = sites
    found = sj.dynamic_auc(y, X["x"], landmark=0, horizon=1, by=X["site"])
    gap = found.differences().loc["b", "a", "auc"]
    assert gap["estimate"] == found["b"].estimate - found["a"].estimate
    assert gap["se"] == pytest.approx(np.hypot(found["a"].se, found["b"].se))
    assert gap["upper"] < 0
    twins = {"by": np.repeat([0, 1], len(y)), "groups": np.tile(y.index, 2), "landmark": 0, "horizon": 1}
    alike = sj.dynamic_auc(pd.concat([y, y], ignore_index=True), np.tile(X["x"], 2), **twins)
    assert alike.differences()["se"].item() == pytest.approx(0, abs=1e-12)


def test_a_comparison_pools_each_subgroup_over_the_landmarks(sites):
    X, y = sites
    model = {"cox": sj.FrailtyPHRegressor(formula="x", frailty=None).fit(X, y)}
    question = {"landmarks": [0, 0.5], "horizon": 1, "metrics": ["auc", "sensitivity"], "threshold": 0.5}
    result = sj.validate_models(model, X, y, **question, by="site")
    alone = [
        sj.validate_models(model, X[own], y[own], **question).mean_scores
        for own in (X["site"] == "a", X["site"] == "b")
    ]
    assert_allclose(result.subgroup_means[alone[0].columns], pd.concat(alone))
    gap = result.subgroup_differences.loc["b", "a", "cox"]
    assert gap["auc"] == pytest.approx(alone[1]["auc"].item() - alone[0]["auc"].item())
    assert gap["auc_se"] == pytest.approx(np.hypot(*(each["auc_se"].item() for each in alone)))
    crossed = sj.validate_models(model, X, y, **question, by=["month", "site"])
    assert len(crossed.table("subgroup_differences")) == 15
    assert "over all landmarks" in crossed._repr_html_()
