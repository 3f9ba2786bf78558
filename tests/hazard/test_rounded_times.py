"""Coarse event times in every kind of model, against the true times or a plain count."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import sksurvjm as sj

PH = sj.FrailtyPHRegressor
NAMES = {"id": "id", "event_time": "time", "event": "event", "baseline": ["x"]}
ROUND = {"up": np.ceil, "down": np.floor, "nearest": np.rint}


def table(time, event, **more):
    x = np.random.default_rng(99).normal(size=len(time))
    return pd.DataFrame({"id": np.arange(len(time)), "x": x, "time": time, "event": event, **more})


def landmark(last, **options):
    last = last if isinstance(last, PH) else sj.LandmarkPredictor(last)
    return make_pipeline(sj.LandmarkBuilder([0], 3, **options), last)


def mean_risk(model, X, y, horizon, start=0, **options):
    return sj.predict_risk(model.fit(X, y), X[:150], horizon, landmark=start, **options).mean()


@pytest.mark.parametrize("way", ROUND)
def test_stated_rounding_answers_for_true_time(way):
    """Losses to follow-up are rounded too, and the study ends at exactly 6."""
    rng = np.random.default_rng(0)
    true, lost = 3 * rng.weibull(1.4, 4000), rng.exponential(6, 4000)
    end = np.minimum(true, lost)
    recorded = table(np.where(end < 6, ROUND[way](end), 6), true < np.minimum(lost, 6))
    X, y = sj.make_cohort(recorded, **NAMES, rounded=way)
    assert sj.read_schema(y).time_resolution == 1
    assert_allclose(y["time"][end > 6], 6, atol=0.02)
    for model in (PH(), PH(baseline="weibull"), landmark(PH()), landmark(LogisticRegression())):
        assert mean_risk(model, X, y, 2.5) == pytest.approx(np.mean(true < 2.5), abs=0.025)
    risk = np.mean(true < 2) + np.linspace(-0.01, 0.01, 4000)
    ratio = sj.dynamic_calibration(y, risk, landmark=0, horizon=2).observed_over_expected
    assert ratio.estimate == pytest.approx(1, abs=0.05)


def test_a_step_baseline_keeps_the_risk_sets_that_were_recorded():
    rng = np.random.default_rng(0)
    recorded = table(np.floor(rng.exponential(3, 300)), rng.random(300) < 0.7)
    stated = PH(baseline="breslow").fit(*sj.make_cohort(recorded, **NAMES, rounded="down"))
    shifted = PH().fit(*sj.make_cohort(recorded.assign(time=recorded["time"] + 1), **NAMES))
    assert_allclose(stated.coef_, shifted.coef_, atol=2e-3)
    assert_allclose(
        *(m.predict_survival_function(recorded[["x"]][:3], [1, 4]) for m in (stated, shifted)), 2e-3
    )


def test_ages_in_completed_years_at_entry_and_exit():
    rng = np.random.default_rng(0)
    entry, true, lost = rng.uniform(50, 60, 8000), rng.exponential(2.5, 8000), rng.exponential(5, 8000)
    recorded = table(np.floor(entry + np.minimum(true, lost)), true < lost, age=np.floor(entry))
    X, y = sj.make_cohort(recorded, **NAMES, entry_time="age", rounded="down")
    assert mean_risk(PH(baseline="exponential"), X, y, 1, 65) == pytest.approx(-np.expm1(-0.4), abs=0.02)


def test_exits_at_entry_are_asked_about_only_on_a_very_coarse_clock_of_numbers():
    true = np.random.default_rng(0).exponential(3, 400)
    recorded = table(np.append(np.ceil(true[1:]), 0), True)
    with pytest.raises(sj.DataError, match=r"steps of 1, and 1 exits are at entry.*rounded="):
        sj.make_cohort(recorded, **NAMES)
    with pytest.raises(sj.DataError, match="rounded="):
        PH().fit(recorded[["x"]], recorded[["event", "time"]])
    with pytest.raises(sj.DataError, match="rounded="):
        sj.from_start_stop(recorded.assign(start=0), id="id", start="start", stop="time", event="event")
    exact = sj.make_cohort(recorded, **NAMES, rounded="exact")
    assert PH(baseline="weibull").fit(*exact).time_resolution_ is None
    sj.make_cohort(recorded.assign(time=np.floor(12 * true)), **NAMES)
    dated = recorded.assign(time=pd.Timestamp("2020-01-01") + pd.to_timedelta(recorded["time"], "D"))
    X, y = sj.make_cohort(dated, **NAMES, origin="2020-01-01", time_unit="days")
    assert PH(baseline="weibull").fit(X, y).time_resolution_ == 1


def test_rounding_that_the_times_do_not_show_is_refused():
    recorded = table(np.random.default_rng(0).exponential(3, 200), True)
    with pytest.raises(sj.DataError, match="not whole steps of time_resolution=1"):
        sj.make_cohort(recorded, **NAMES, rounded="down", time_resolution=1)
    with pytest.raises(ValueError, match="time_resolution must be"):
        sj.make_cohort(recorded, **NAMES, time_resolution=0)
    with pytest.raises(ValueError, match="needs time_resolution"):
        sj.nest_visits(recorded, id="id", rounded="down")


def with_a_drug(way, n=5000):
    """Return tables in which a drug with no effect is started at exact times, up to the true death."""
    rng = np.random.default_rng(0)
    true, started = rng.exponential(2.5, n), rng.exponential(1.5, n)
    visits = pd.DataFrame({"id": np.tile(np.arange(n), 2), "t": np.append(0 * true, started)})
    visits = visits.assign(drug=np.repeat([0.0, 1.0], n))[visits["t"] < np.minimum(np.tile(true, 2), 5)]
    return table(np.minimum(ROUND[way](true), 5), true < 5), visits


@pytest.mark.parametrize(
    ("way", "stated"), [("up", None), ("up", "up"), ("down", "down"), ("nearest", "nearest")]
)
def test_a_value_recorded_in_the_step_of_the_exit_does_not_act_on_it(way, stated):
    X, y = sj.make_cohort(*with_a_drug(way), **NAMES, visit_time="t", varying=["drug"], rounded=stated)
    for baseline in ("breslow", "exponential"):
        model = PH(baseline=baseline, formula="drug").fit(X, y)
        assert abs(model.coef_[0]) < 0.11
    assert model.log_likelihood(X, y).sum() == pytest.approx(model.log_likelihood_)


def test_a_cut_inside_a_step_stays_where_it_was_put():
    X, y = sj.make_cohort(with_a_drug("up", 500)[0], **NAMES)
    fits = (make_pipeline(sj.StartStopSplitter(cuts=[t], by_period=["x"]), PH()).fit(X, y) for t in (2, 2.5))
    assert_allclose(*(fit[-1].coef_ for fit in fits))


def test_every_reader_moves_the_visits_alike():
    rng = np.random.default_rng(0)
    recorded = table(np.floor(rng.exponential(3, 100)), True)
    visits = (
        recorded[["id"]].merge(pd.DataFrame({"t": [0, 1, 2]}), how="cross").assign(m=rng.normal(size=300))
    )
    visits = visits[visits["t"] <= recorded["time"].to_numpy()[visits["id"]]]
    recipe = sj.Recipe(**NAMES, visit_time="t", varying=["m"], rounded="down")
    X, y = recipe.make_cohort(recorded, visits)
    longest = y["time"].idxmax()
    assert [visit["time"] for visit in X.loc[longest, "visits"]] == [0, 2, 3]
    sj.save(model := PH().fit(X, y), file := io.BytesIO(), recipe=recipe)
    one = recipe.nest_visits(recorded.query("id == @longest"), visits.query("id == @longest"))
    assert one["visits"].tolist() == X.loc[[longest], "visits"].tolist()
    loaded = sj.load(io.BytesIO(file.getvalue()))
    assert_allclose(*(sj.predict_risk(each, one, 1, landmark=2) for each in (loaded, model)))

    rows = visits.merge(recorded, on="id")
    last = rows["t"] == rows.groupby("id")["t"].transform("max")
    rows = rows.assign(stop=np.where(last, rows["time"], rows["t"] + 1), event=last)
    names = {"id": "id", "start": "t", "stop": "stop", "event": "event", "baseline": ["x"], "varying": ["m"]}
    assert_allclose(PH().fit(*sj.from_start_stop(rows, **names, rounded="down")).coef_, model.coef_)


@pytest.mark.parametrize(("way", "stated"), [("up", None), ("down", "down"), ("nearest", "nearest")])
def test_earlier_events_follow_the_same_rule(way, stated):
    rng = np.random.default_rng(0)
    ill, dies = rng.exponential(3, 2500), rng.exponential(10, 2500)
    death, ill = np.where(ill < dies, ill + rng.exponential(3, 2500), dies), np.where(ill < dies, ill, np.inf)
    at, time = (np.minimum(ROUND[way](t), 7) for t in (ill, death))
    recorded = table(time, death < 7, at=at, ill=ill < 7)
    X, y = sj.make_cohort(recorded, **NAMES, events={"relapse": ("at", "ill")}, rounded=stated)
    smooth = PH(baseline="spline")
    assert mean_risk(smooth, X, y, 2) == pytest.approx(np.mean(death < 2), abs=0.02)
    for model in (
        smooth,
        landmark(smooth, outcome="relapse"),
        landmark(PH(), outcome="relapse"),
        landmark(LogisticRegression(), outcome="relapse"),
    ):
        assert mean_risk(model, X, y, 2, cause="relapse") == pytest.approx(np.mean(ill < 2), abs=0.025)
    risk = np.mean(ill < 2) + np.linspace(-0.01, 0.01, 2500)
    found = sj.dynamic_calibration(
        y, risk, landmark=0, horizon=2, cause="relapse", X=X
    ).observed_over_expected
    assert found.estimate == pytest.approx(1, abs=0.06)


def test_recurrences_by_the_year_keep_their_link_to_death():
    rng, n = np.random.default_rng(0), 1000
    frailty = rng.gamma(1.5, 1 / 1.5, n)
    death = rng.exponential(1 / (0.25 * frailty))
    end = np.minimum(death, 5)
    who = np.repeat(np.arange(n), rng.poisson(1.2 * frailty * end))
    when = rng.random(len(who)) * end[who]

    def fit(record):
        stays = pd.DataFrame(
            {"id": who, "time": record(when), "event": "stay", "number": np.arange(len(who))}
        )
        return PH().fit(*sj.make_cohort(table(record(end), death < 5), **NAMES, events=stays, recurrent=True))

    coarse, exact = fit(lambda t: np.ceil(2 * t) / 2), fit(lambda t: t)
    assert coarse.frailty_power_ == pytest.approx(exact.frailty_power_, abs=0.12)
    assert coarse.frailty_variance_ == pytest.approx(exact.frailty_variance_, abs=0.04)


def test_an_outcome_that_recurs_has_the_rate_of_its_true_times():
    rng, n = np.random.default_rng(0), 500
    times = np.cumsum(rng.exponential(1.25, (n, 14)), axis=1)
    stop = np.minimum(np.ceil(times), 4)
    rows = pd.DataFrame({"id": np.repeat(np.arange(n), 14), "stop": stop.ravel(), "event": times.ravel() < 4})
    rows["start"] = rows.groupby("id")["stop"].shift(fill_value=0)
    rows = rows[rows["event"] | (rows["start"] < 4)]
    for way, shift in ((None, 0), ("up", 0), ("down", 1)):
        moved = rows.assign(stop=rows["stop"] - shift * rows["event"])
        moved["start"] = moved.groupby("id")["stop"].shift(fill_value=0)
        moved = pd.concat(
            [
                moved,
                moved.groupby("id")
                .tail(1)
                .query("stop < 4")
                .eval("start = stop")
                .assign(stop=4, event=False),
            ]
        )
        X, y = sj.from_start_stop(
            moved, id="id", start="start", stop="stop", event="event", recurrent=True, rounded=way
        )
        model = PH(baseline="exponential", frailty=None).fit(X, y)
        rate = np.exp(model.summary().loc[("baseline", "log(rate)"), "coef"])
        assert rate == pytest.approx(np.mean(times < 4) * 14 / 4, rel=0.01)


def test_the_default_spline_follows_an_early_spike():
    rng = np.random.default_rng(0)
    months = np.ceil(rng.exponential(np.where(rng.random(2000) < 0.05, 1, 120)))
    X, y = pd.DataFrame({"x": rng.normal(size=2000)}), pd.DataFrame({"event": months < 200, "time": months})
    model, times = PH(baseline="spline"), [1, 2, 6, 24]
    found = model.fit(X, y.assign(time=np.minimum(months, 200))).predict_survival_function(X, times)
    assert_allclose(found.mean(axis=0), (months[:, None] > times).mean(axis=0), atol=0.005)


def test_an_estimator_can_state_the_step_of_every_time():
    true = np.random.default_rng(0).exponential(3, 200)
    X, y = table(true, True)[["x"]], table(true, True)[["event", "time"]]
    stated, written = PH(time_resolution=2).fit(X, y), PH().fit(X, y.assign(after=np.maximum(true - 2, 0)))
    assert stated.time_resolution_ == 2
    assert stated.log_likelihood_ == pytest.approx(written.log_likelihood_)


def test_the_first_gap_counts_from_entry():
    rng, n = np.random.default_rng(0), 200
    age, times = rng.uniform(50, 70, n), np.cumsum(rng.weibull(2, (n, 8)), axis=1)
    stays = pd.DataFrame({"id": np.repeat(np.arange(n), 8), "time": times.ravel(), "event": "stay"})
    stays, end = stays[stays["time"] < 2], rng.uniform(2, 3, n)

    def risk(entry):
        subjects = table(entry + end, np.arange(n) % 3 == 0, entry=entry)
        moved = stays.assign(time=stays["time"] + entry[stays["id"]])
        X, y = sj.make_cohort(subjects, **NAMES, entry_time="entry", events=moved, recurrent=True)
        model = PH(time_scale="gap", baseline="weibull", frailty=None).fit(X, y)
        return sj.predict_risk(model, X[:20], 0.5, landmark=entry[:20] + 0.2, cause="stay")

    assert_allclose(risk(age), risk(0 * age), atol=1e-6)


@pytest.mark.parametrize("way", ROUND)
def test_step_curves_answer_for_true_time_inside_a_step(way):
    """Whole years are the middles of the steps under "nearest", and half years are under the others."""
    rng = np.random.default_rng(3)
    true, lost, cause = rng.exponential(4, 6000), rng.exponential(25, 6000), rng.integers(1, 3, 6000)
    end = np.minimum(true, lost)
    # Years as whole days do not tile the clock exactly.
    days = np.rint(365.25 * np.where(end < 6, ROUND[way](end), 6))
    recorded = table(days, cause * (true < np.minimum(lost, 6)))
    X, y = sj.make_cohort(recorded, **NAMES, rounded=way, event_codes={0: 0, 1: 1, 2: 2})
    years = np.array([1, 1.5, 2, 2.5])
    expected = [np.mean((true < t) & (cause == 1)) for t in years]
    assert_allclose(sj.observed_curves(X, y).at(365.25 * years)["risk"], expected, atol=0.008)
    for model in (PH(baseline="breslow"), sj.FineGrayRegressor()):
        risks = [sj.predict_risk_interval(model.fit(X, y), X[:300], 365.25 * t, landmark=0) for t in years]
        assert_allclose([risk["estimate"].mean() for risk in risks], expected, atol=0.01)
        assert all(risk["se"].between(0.002, 0.03).all() for risk in risks)
        assert 0.45 < model.score(X, y) < 0.55


def test_observed_curves_of_rounded_earlier_events():
    rng = np.random.default_rng(4)
    ill, death = rng.exponential(4, 4000), np.minimum(rng.exponential(10, 4000), 6)
    who = np.repeat(np.arange(4000), rng.poisson(death))
    stays = pd.DataFrame({"id": who, "time": rng.random(len(who)) * death[who], "event": "stay"})
    events = pd.concat([stays, pd.DataFrame({"id": range(4000), "time": ill, "event": "ill"})[ill < death]])
    X, y = sj.make_cohort(
        table(np.rint(death), death < 6),
        **NAMES,
        events=events.assign(time=np.rint(events["time"])),
        recurrent=["stay"],
        duplicates={"stay": "sum"},
        rounded="nearest",
    )
    for asked, truth in [
        ({"cause": "ill"}, np.mean(ill < np.minimum(death, 2))),
        ({"state": "ill"}, np.mean((ill < 2) & (death > 2))),
        ({"cause": "stay"}, np.sum(stays["time"] < 2) / 4000),
    ]:
        row = sj.observed_curves(X, y, **asked).at([2]).iloc[0]
        assert row.iloc[0] == pytest.approx(truth, rel=0.03)
    assert row["n_at_risk"] == pytest.approx(np.sum(death > 2), rel=0.01)


@pytest.mark.parametrize("way", ["down", "nearest"])
def test_a_step_baseline_in_true_time_with_states_or_delayed_entry(way):
    rng, rounded = np.random.default_rng(5), ROUND[way]
    ill, dies = rng.exponential([4, 20], (5000, 2)).T
    death = np.where(ill < dies, ill + rng.exponential(3, 5000), dies)
    end, had = np.minimum(death, 8), ill < np.minimum(dies, 8)
    recorded = table(rounded(end), death < 8, ill=np.where(had, rounded(ill), np.nan))
    X, y = sj.make_cohort(recorded, **NAMES, events={"relapse": "ill"}, rounded=way)
    model = PH(baseline="breslow").fit(X, y)
    for time in (1.5, 2):
        risks = [sj.predict_risk(model, X[:50], time, landmark=0, cause=c).mean() for c in (1, "relapse")]
        assert_allclose(risks, [np.mean(death < time), np.mean(had & (ill < time))], atol=0.012)

    age = rng.uniform(50, 60, 5000)
    recorded = table(rounded(age + np.minimum(ill, 6)), ill < 6, age=age, year=rounded(age))
    X, y = sj.make_cohort(recorded, **NAMES, entry_time="age", rounded=way)
    assert mean_risk(model, X, y, 2, y["entry"][:150]) == pytest.approx(np.mean(ill < 2), abs=0.02)
    # With rounded entries, shares of different jumps fall at one time, and none may be lost.
    record = model.fit(*sj.make_cohort(recorded, **NAMES, entry_time="year", rounded=way)).record_
    tied, spread = (each.hazards[0].curve for each in (record, record.spread_over_steps))
    assert_allclose(spread.cumulative(np.zeros(1, int), np.array([70.0])), tied.jump.sum())


def test_an_event_rounded_to_the_end_of_the_study_came_before_it():
    true = np.random.default_rng(6).exponential(3, 3000)
    X, y = sj.make_cohort(table(np.rint(np.minimum(true, 3)), true < 3), **NAMES, rounded="nearest")
    assert y["time"].max() == 3
    assert sj.observed_curves(X, y).at([3])["risk"].item() == pytest.approx(np.mean(true < 3))
    risk = np.mean(true < 3) + np.linspace(-0.01, 0.01, 3000)
    ratio = sj.dynamic_calibration(y, risk, landmark=0, horizon=3).observed_over_expected.estimate
    assert ratio == pytest.approx(1, abs=1e-3)
