"""Observed curves against R's survival and cmprsk, whose calls are in the comments, and against counts."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sksurvjm as sj


def test_kaplan_meier_with_its_summaries(deaths):
    # f = survfit(Surv(time, death) ~ rx, conf.type = "log-log"); summary(f, times =, rmean = 1826); survdiff
    curves = sj.observed_curves(*deaths, by="rx")
    expected = [
        [0.47433147054, 0.02818005713, 0.42082408113, 0.5310339148, 160],
        [0.46462931522, 0.02833319995, 0.41093712052, 0.5217536605, 164],
        [0.36598531338, 0.02767476710, 0.31455145031, 0.4229312244, 187],
    ]
    assert_allclose(curves.at([1826, 365]).xs(1826, level="time"), expected)
    means = [[1339.074591, 33.46561893], [1322.945652, 34.20518562], [1450.514494, 33.02220065]]
    assert_allclose(curves.restricted_mean(1826)[["estimate", "se"]], means)
    assert_allclose(curves.median(), [[2083, 1548, 2552], [2152, 1509, np.nan], [np.nan, 2725, np.nan]])
    assert curves.test()[:2] == pytest.approx((11.68309271, 2))

    found, z = curves.contrast(1826).loc["Lev+5FU"], np.array([0, -1.959964, 1.959964])
    (a, se_a), (b, se_b) = expected[0][:2], expected[2][:2]
    rows = [
        b - a + z * np.hypot(se_a, se_b),
        b / a * np.exp(z * np.hypot(se_a / a, se_b / b)),
        means[2][0] - means[0][0] + z * np.hypot(means[0][1], means[2][1]),
    ]
    assert_allclose(found[["estimate", "lower", "upper"]], rows, rtol=1e-6)


def test_an_event_of_the_history_is_a_competing_risk(colon, relapses):
    # survfit(Surv(t, factor(k)) ~ rx) and cuminc(t, k, rx)$Tests, also with ceiling(t / 365)
    time = colon["recurrence_time"].where(colon["recurrence"] == 1, colon["time"])
    y = pd.DataFrame({"time": time, "event": np.where(colon["recurrence"], 1, 2 * colon["death"])})
    X = colon[["rx"]]
    expected = [[0.5438952832, 0.02810271235], [0.5324148746, 0.02834690057], [0.3786264603, 0.02783876129]]
    for curves in (
        sj.observed_curves(X, y, by="rx"),
        sj.observed_curves(*relapses, by="rx", cause="recurrence"),
    ):
        assert_allclose(curves.at(1826)[["risk", "se"]], expected)
        assert curves.test() == pytest.approx((23.718029304, 2, 7.074493891e-06, "Gray"))
    years = y.assign(time=np.ceil(time / 365))
    tests = [sj.observed_curves(X, years, by="rx", cause=cause).test().chi2 for cause in (1, 2)]
    assert_allclose(tests, [23.529718953, 1.163381069])
    either = sj.observed_curves(*relapses, by="rx", cause=["recurrence", "death"])
    pd.testing.assert_frame_equal(either.at(900), sj.observed_curves(X, y, by="rx", cause="any").at(900))
    assert either.test().method == "log-rank"


def test_weights_are_a_sample_or_repeats(colon, deaths):
    # survfit(weights = w, robust = TRUE); coxph(weights = w, cluster = id, ties = "breslow")$rscore
    (X, y), weight = deaths, (1 + colon["age"] % 3).to_numpy()
    curves = sj.observed_curves(X, y, by="rx", sample_weight=7 * weight)
    expected = [[0.4811884502, 0.03026548840], [0.4766940854, 0.03066835508], [0.3734228258, 0.03015499025]]
    assert_allclose(curves.at(1826)[["risk", "se"]], expected)
    assert curves.test().chi2 == pytest.approx(12.19048514)
    rows = np.repeat(np.arange(len(y)), weight)
    counted = sj.observed_curves(X, y, by="rx", sample_weight=weight, weight_type="counts")
    repeated = sj.observed_curves(X.take(rows), y.take(rows), by="rx")
    pd.testing.assert_frame_equal(counted.at(1826), repeated.at(1826))
    assert counted.test() == pytest.approx(repeated.test())


def test_delayed_entry_from_a_later_landmark(deaths):
    # survfit(Surv(a, b, death) ~ sex, start.time = 18250.5); coxph(ties = "exact", iter.max = 0)$score
    X, y = deaths
    aged = pd.DataFrame({"entry": X["age"] * 365, "time": X["age"] * 365 + y["time"], "event": y["event"]})
    curves = sj.observed_curves(X[["sex"]], aged, by="sex", landmark=18250.5)
    expected = [[0.5749757159, 0.06187824261], [0.6273422521, 0.05632910544]]
    assert_allclose(curves.at(21900)[["risk", "se"]], expected)
    at_risk = (aged["entry"] < 21900) & (aged["time"] >= 21900)
    assert curves.at(21900)["n_at_risk"].tolist() == at_risk.groupby(X["sex"]).sum().tolist()
    assert curves.test().chi2 == pytest.approx(0.4033736369)


def test_clusters():
    # survfit(Surv(time, status) ~ rx, cluster = litter); coxph(cluster = litter, ties = "breslow")$rscore
    rats = sj.datasets.load_rats()
    y = rats[["time"]].assign(event=rats["status"])
    curves = sj.observed_curves(rats[["rx", "litter"]], y, by="rx", groups="litter")
    assert_allclose(
        curves.at(90)[["risk", "se"]], [[0.1009907451, 0.02606828197], [0.1515347981, 0.03912885667]]
    )
    assert curves.test().chi2 == pytest.approx(5.87773093)
    # Two copies of each rat, one in each group, differ by nothing and without doubt.
    twice = pd.concat([rats.assign(copy=0), rats.assign(copy=1)], ignore_index=True)
    same = sj.observed_curves(twice, pd.concat([y, y], ignore_index=True), by="copy", groups="litter")
    assert np.nan_to_num(same.contrast(90).loc[(1, "risk difference"), "upper"]) < 1e-7


def test_mean_count(infections):
    # survfit(Surv(tstart, tstop, status) ~ interferon, id = id, robust = TRUE): cumhaz and std.chaz
    curves = sj.observed_curves(*infections, by="interferon")
    assert_allclose(
        curves.at(250)[["risk", "se"]], [[0.6148061573, 0.1342921454], [0.2132387100, 0.0659708109]]
    )
    assert curves.test().chi2 == pytest.approx(10.2372013)
    assert curves.contrast(250).index.unique("measure").tolist() == ["risk difference", "risk ratio"]


def test_with_no_censoring_a_mean_count_is_a_plain_mean_whoever_dies():
    rng = np.random.default_rng(0)
    exit = rng.integers(1, 9, 60)
    subjects = pd.DataFrame({"id": range(60), "time": exit, "died": exit < 8})
    stays = pd.DataFrame({"id": rng.integers(0, 60, 200), "time": rng.integers(1, 9, 200), "event": "stay"})
    stays = stays[stays["time"] <= exit[stays["id"]]].drop_duplicates()
    X, y = sj.make_cohort(
        subjects, id="id", event_time="time", event="died", events=stays, recurrent=["stay"]
    )
    count = np.bincount(stays["id"][stays["time"].between(3, 6)], minlength=60)[exit > 2]
    found = sj.observed_curves(X, y, cause="stay", landmark=2).at(6).iloc[0]
    assert_allclose(found[["risk", "se"]], [count.mean(), count.std() / np.sqrt(len(count))])


def test_probabilities_of_states(colon, relapses):
    # survfit(Surv(tstart, tstop, state) ~ 1, id = id), without those who relapsed on their last day
    last_day = (colon["recurrence"] == 1) & (colon["recurrence_time"] == colon["time"])
    (X, y), states = (part[~last_day.to_numpy()] for part in relapses), ("start", "recurrence", "death")
    found = [sj.observed_curves(X, y, state=state).at(1826).iloc[0, :2] for state in states]
    expected = [
        [0.4863945416, 0.01647609180],
        [0.08050654373, 0.008975187545],
        [0.43309891464, 0.016327981750],
    ]
    assert_allclose(found, expected)
    times = [sj.observed_curves(X, y, state=s, landmark=500).restricted_mean(1500) for s in states]
    assert sum(time["estimate"].item() for time in times) == pytest.approx(1000)


def test_gaps_in_risk_and_a_state_that_is_entered_again():
    rows = pd.DataFrame(
        {"id": [1, 1, 2, 3, 4], "a": [0, 3, 0, 0, 0], "b": [1, 5, 2, 4, 6], "e": [0, 1, 1, 1, 0]}
    )
    curves = sj.observed_curves(*sj.from_start_stop(rows, id="id", start="a", stop="b", event="e"))
    assert_allclose(1 - curves.at([2, 4, 5])["risk"], np.cumprod([2 / 3, 2 / 3, 1 / 2]))

    subjects = pd.DataFrame({"id": range(4), "time": [9, 9, 9, 5.5], "died": [0, 0, 0, 1]})
    moves = pd.DataFrame(
        {
            "id": [0, 0, 0, 1, 1],
            "time": [1.1, 2.3, 4.2, 1.4, 6.1],
            "event": ["ill", "well", "ill", "ill", "well"],
        }
    )
    X, y = sj.make_cohort(
        subjects, id="id", event_time="time", event="died", events=moves, reentered=["ill", "well"]
    )
    assert_allclose(sj.observed_curves(X, y, state="ill").at([2, 3, 5, 7])["risk"], [0.5, 0.25, 0.5, 0.25])
    assert_allclose(sj.observed_curves(X, y, cause="ill", landmark=3).at(7)["risk"], 0.25)
    assert sj.observed_curves(X, y, by="ill", landmark=1.2).at(2)["n_at_risk"].tolist() == [3, 1]


def test_a_visit_field_is_read_at_the_landmark():
    rng, n = np.random.default_rng(0), 2000
    exit, begun = rng.exponential(3, n), rng.exponential(2, n)
    visits = pd.DataFrame({"id": range(n), "t": begun, "drug": True})[begun < exit]
    subjects = pd.DataFrame({"id": range(n), "time": exit, "died": True})
    X, y = sj.make_cohort(
        subjects, visits, id="id", visit_time="t", event_time="time", event="died", varying=["drug"]
    )
    curves = sj.observed_curves(X, y, by="drug", landmark=1)
    assert curves.groups == [0, 1]
    expected = [np.mean(exit[(exit > 1) & ((begun <= 1) == on)] <= 3) for on in (False, True)]
    assert_allclose(curves.at(3)["risk"], expected)
    assert curves.at(1)["n_at_risk"].sum() == np.sum(exit > 1)
    assert curves.test().p > 0.05  # whereas those who are ever treated live much longer


def test_empty_groups_and_late_times_are_undefined(deaths):
    X, y = deaths
    kept = X["rx"] != "Lev"
    curves = sj.observed_curves(X[kept], y[kept], by="rx")
    with pytest.warns(sj.UndefinedWarning, match="'Obs', 'Lev'") as caught:
        table = curves.at([100, 3300])
    assert len(caught) == 1
    assert table["risk"].isna().tolist() == [False, True, True, True, False, False]
    assert curves.test().df == 1
    with pytest.warns(sj.UndefinedWarning):
        assert curves.contrast(1000)["estimate"].isna().tolist() == [True] * 3 + [False] * 3
    with pytest.raises(sj.DataError, match="by has 929 values"):
        sj.observed_curves(X, y, by=np.arange(929))
    with pytest.raises(sj.DataError, match="Nobody is at risk"):
        sj.observed_curves(X, y, landmark=5000)


def test_missing_labels_have_a_curve_but_no_part_in_the_test(deaths):
    X, y = deaths
    young = X["age"] < 75
    curves = sj.observed_curves(X, y, by=X["sex"].where(young))
    assert curves.groups == [0, 1, "missing"]
    assert curves.test() == pytest.approx(sj.observed_curves(X[young], y[young], by="sex").test())


def test_no_event_yet_has_an_upper_limit_and_a_level_half_has_a_middle():
    y = pd.DataFrame({"time": [2, 3, 5, 9], "event": True})
    curves = sj.observed_curves(y[[]], y)
    assert curves.at(1).iloc[0].tolist() == pytest.approx([0, 0, 0, 1 - 0.025**0.25, 4])
    assert curves.median()["estimate"].item() == 4


def test_a_curve_that_ends_before_most_have_entered_is_reported():
    y = pd.DataFrame({"entry": [0, 2, 2, 2], "time": [1, 5, 6, 7], "event": [1, 0, 1, 0]})
    with pytest.warns(UserWarning, match="the 3 who entered later"):
        sj.observed_curves(y[[]], y)


def test_the_figure_holds_the_curves_and_the_numbers_at_risk(deaths):
    from matplotlib.figure import Figure

    (X, y), figure = deaths, Figure()
    curves = sj.observed_curves(X, y, by=np.where(X["sex"], "_$m$", "f"))
    display = curves.plot(figure.add_subplot(), survival=True, until=2000)
    figure.canvas.draw()
    assert display.at_risk_[1000].tolist() == [(y["time"][X["sex"] == k] >= 1000).sum() for k in (1, 0)]
    assert display.lines_[0].get_ydata()[0] == 1
    assert display.lines_[0].get_xdata()[-1] == 2000
    assert [text.get_text() for text in display.ax_.get_legend().get_texts()] == [r" _\$m\$", "f"]


def test_the_first_table(colon, relapses, infections):
    table = sj.describe_cohort(*relapses, by="rx")
    assert list(table) == ["Obs", "Lev", "Lev+5FU", "all"]
    assert table.loc[("subjects", "number")].tolist() == ["315", "310", "304", "929"]
    assert table.loc[("death", "events"), "Obs"] == "168 (53.3%)"
    assert table.loc[("recurrence", "events"), "all"].startswith(str(colon["recurrence"].sum()))
    # quantile(survfit(Surv(time, 1 - death) ~ 1))
    assert table.loc[("follow-up", "median (quartiles)"), "all"] == "2352 (2164 to 2648)"
    assert sj.describe_cohort(*infections).loc["status", "all"].tolist() == ["44 (34.4%)", "76"]


def test_the_first_entrant_alone_does_not_set_the_mix_of_states():
    subjects = pd.DataFrame(
        {"id": range(4), "entry": [1.1, 1.2, 1.3, 1.4], "time": [9, 9, 9, 5.5], "died": [0, 0, 0, 1]}
    )
    moves = pd.DataFrame({"id": [0, 1], "time": [0.5, 3.3], "event": "ill"})
    X, y = sj.make_cohort(
        subjects, id="id", entry_time="entry", event_time="time", event="died", events=moves
    )
    assert_allclose(sj.observed_curves(X, y, state="ill").at([2, 4])["risk"], [0.25, 0.5])
    assert sj.describe_cohort(X, y).loc["ill", "all"].to_dict() == {
        "events": "1 (25.0%)",
        "by entry": "1 (25.0%)",
    }


def test_a_band_that_is_drawn_between_readings_follows_the_table(deaths):
    curves = sj.observed_curves(*deaths)
    line = curves.plot().curves["all"].query("risk > 0")
    assert_allclose(line[["lower", "upper"]], curves.at(line.index)[["lower", "upper"]], rtol=0.02)
