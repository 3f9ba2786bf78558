"""Transitions that could go unseen, against likelihoods and probabilities that are written out."""

import re
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.linalg import expm
from sklearn.pipeline import make_pipeline

import sksurvjm as sj
from sksurvjm.frailty._cox_checks import at_fit, blocks_of

NAMES = {"id": "id", "event_time": "exit", "event": "death", "baseline": ["x"]}
ONSET = {"ill": ("time", "found", "after")}
MOVES = [("1", "2"), ("2", "1"), ("2", "3")]


def illness_study(n, seed=0):
    """Illness is looked for about every two years. `x` makes it deadlier, but no more likely."""
    rng = np.random.default_rng(seed)
    x, onset, dies = rng.integers(0, 2, n), rng.exponential(8, n), rng.exponential(25, n)
    death = np.where(onset < dies, onset + rng.exponential(1 / np.where(x, 0.6, 0.15)), dies)
    onset[onset > dies] = np.inf
    exams, exit = np.cumsum(rng.uniform(1.5, 2.5, (n, 6)), axis=1), np.minimum(death, 10)
    held = exams < exit[:, None]
    clear = np.where(held & (exams < onset[:, None]), exams, 0).max(axis=1)
    time = np.where(held & (exams > onset[:, None]), exams, np.inf).min(axis=1)
    found = np.isfinite(time)
    table = pd.DataFrame({"id": np.arange(n), "x": x, "exit": exit, "death": death < 10, "found": found})
    table = table.assign(time=np.where(found, time, clear), after=np.where(found, clear, np.nan))
    return table, pd.DataFrame({"id": np.nonzero(held)[0], "t": exams[held]})


def panel_study(n, seed=0):
    """Three grades, with a way back from the second, and death from any."""
    rng, rows = np.random.default_rng(seed), []
    for id, x in enumerate(rng.normal(size=n)):
        rates = np.array([[0, 0.3 * np.exp(0.5 * x), 0, 0.04], [0.2, 0, 0.3, 0.08], [0, 0, 0, 0.3]])
        times, states = [0.0], [0]
        while states[-1] < 3:
            total = rates[states[-1]].sum()
            times.append(times[-1] + rng.exponential(1 / total))
            states.append(rng.choice(4, p=rates[states[-1]] / total))
        exams, exit = np.append(0, np.cumsum(rng.uniform(0.5, 2, 8))), min(times[-1], 8)
        for t in exams[exams < exit]:
            grade = states[np.searchsorted(times, t, "right") - 1] + 1
            rows.append((id, x, t, grade, rng.normal(), exit, times[-1] < 8))
    return pd.DataFrame(rows, columns=["id", "x", "t", "grade", "z", "exit", "death"])


def panel_cohort(table, **options):
    return sj.make_cohort(
        table, **NAMES, visit_time="t", **{"state": "grade", "transitions": MOVES} | options
    )


def generator(model, **values):
    """Return the matrix of rates of a model with constant baselines."""
    coef, states = model.summary()["coef"], model.state_names_
    Q = np.zeros((len(states),) * 2)
    for part in model.parts_:
        effect = sum(coef.get((part, k), coef.get(("shared", k))) * v for k, v in values.items())
        Q[tuple(map(states.index, part.split(" -> ")))] = np.exp(
            coef[f"baseline {part}", "log(rate)"] + effect
        )
    return Q - np.diag(Q.sum(axis=1))


@pytest.fixture(scope="module")
def panel():
    table = panel_study(150)
    X, y = panel_cohort(table)
    return table, X, y, sj.FrailtyPHRegressor(baseline="exponential").fit(X, y)


@pytest.fixture(scope="module")
def illness():
    table, visits = illness_study(300)
    X, y = sj.make_cohort(table, visits, **NAMES, visit_time="t", events=ONSET)
    return table, visits, X, y, sj.FrailtyPHRegressor(baseline="exponential").fit(X, y)


def test_examined_states_have_the_likelihood_of_a_markov_chain(panel):
    table = panel[0].assign(entry=lambda t: (t["id"] % 3 == 0) * np.minimum(1.0, t["exit"] / 2))
    X, y = panel_cohort(table, varying=["z"], entry_time="entry")
    model = sj.FrailtyPHRegressor(baseline="exponential", shared="z").fit(X, y)
    assert model.state_names_ == ["1", "2", "3", "death"]
    expected = pd.Series(0.0, X.index)
    for id, own in table[(table["t"] >= table["entry"]) & (table["id"] < 12)].groupby("id"):
        rows = list(own.itertuples())
        for a, b in pairwise([*rows, None]):
            Q = generator(model, x=a.x, z=a.z)
            P = expm(Q * ((b.t if b else a.exit) - a.t))[a.grade - 1]
            expected[id] += np.log(P[b.grade - 1] if b else P @ Q[:, 3] if a.death else P[:3].sum())
    assert_allclose(model.log_likelihood(X, y)[:12], expected[:12], atol=1e-9)


def test_illness_in_intervals_has_the_likelihood_of_its_integral(illness):
    table, _, X, y, _ = illness
    model = sj.FrailtyPHRegressor(baseline="weibull").fit(X, y)
    coef = model.summary()["coef"]

    def written_out(row):
        parts = [(f"baseline {p}", p) for p in ("start -> ill", "start -> death", "ill -> death")]
        rate = np.exp([coef[base, "log(rate)"] + coef[part, "x"] * row.x for base, part in parts])
        shape = np.array([coef[base, "shape"] for base, _ in parts])
        H, h = (lambda t: rate * t**shape), (lambda t: rate * shape * t ** (shape - 1))
        T = row.exit
        ill = quad(
            lambda u: np.exp(-H(u)[:2].sum() + H(u)[2] - H(T)[2]) * h(u)[0],
            *((row.after, row.time) if row.found else (row.time, T)),
        )[0]
        well = (not row.found) * np.exp(-H(T)[:2].sum())
        return np.log(ill * h(T)[2] ** row.death + well * h(T)[1] ** row.death)

    assert_allclose(
        model.log_likelihood(X, y)[:40], list(map(written_out, table[:40].itertuples())), atol=2e-5
    )


@pytest.mark.parametrize(
    "options", [{"strata": "site", "shared": "x"}, {"formula": "x + x:time", "baseline": "piecewise"}]
)
def test_derivatives_agree_with_differences(illness, options):
    _, _, X, y, _ = illness
    X, weight = X.assign(site=np.arange(len(X)) % 2), 1.0 + np.arange(len(X)) % 3
    model = sj.FrailtyPHRegressor(**options).fit(X, y, weight)
    likelihood, x = at_fit(model.record_, blocks_of(model.record_, model._study(X, y, weight))[0])
    x, step = x + 0.1, 1e-5 * np.random.default_rng(0).normal(size=len(x))
    up, down, (_, gradient, information) = map(likelihood.evaluate, (x + step, x - step, x))
    assert_allclose((up[0] - down[0]) / 2, gradient @ step, rtol=1e-6)
    assert_allclose((down[1] - up[1]) / 2, information @ step, rtol=1e-5, atol=1e-10)
    assert_allclose(likelihood.cluster_scores().sum(axis=0), gradient, atol=1e-8)


def test_counts_are_repeats(illness):
    _, _, X, y, _ = illness
    counts, model = 1 + np.arange(len(X)) % 2, sj.FrailtyPHRegressor(baseline="weibull", weight_type="counts")
    rows = np.repeat(np.arange(len(X)), counts)
    assert_allclose(
        model.fit(X, y, counts).summary(), model.fit(X.iloc[rows], y.iloc[rows]).summary(), atol=1e-4
    )


def test_death_hides_no_onset():
    X, y = sj.make_cohort(illness_study(4000)[0], **NAMES, events=ONSET)
    row = sj.FrailtyPHRegressor().fit(X, y).summary().loc[("start -> ill", "x")]
    assert abs(row["coef"]) < 2.5 * row["se"] < 0.15


def test_two_events_found_at_one_examination_may_have_come_in_either_order():
    rng, n = np.random.default_rng(1), 400
    a, b, death = rng.exponential([3, 4, 9], (n, 3)).T
    table = pd.DataFrame({"id": np.arange(n), "x": 0, "exit": np.minimum(death, 6.5), "death": death < 6.5})
    last = np.floor(table["exit"])
    for name, onset in (("a", a), ("b", b)):
        found = np.ceil(onset) <= last
        table[name], table[f"had {name}"] = np.where(found, np.ceil(onset), last), found
        table[f"after {name}"] = np.where(found, np.floor(onset), np.nan)
    X, y = sj.make_cohort(table, **NAMES, events={k: (k, f"had {k}", f"after {k}") for k in "ab"})
    model = sj.FrailtyPHRegressor(baseline="exponential", formula="1").fit(X, y)
    rate = {p: np.exp(model.summary().loc[(f"baseline {p}", "log(rate)"), "coef"]) for p in model.parts_}
    nodes, Q = ["", "a", "b", "ab", "ba"], np.zeros((5, 5))
    dies = np.array([rate[f"{node[-1:] or 'start'} -> death"] for node in nodes])
    for k, node in enumerate(nodes[1:], 1):
        Q[nodes.index(node[:-1]), k] = rate[f"{node[-2:-1] or 'start'} -> {node[-1]}"]
    Q -= np.diag(Q.sum(axis=1) + dies)
    expected = []
    for i in range(60):
        held = np.eye(5)[0]
        for t in range(1, int(last[i]) + 1):
            held = held @ expm(Q) * [("a" in node, "b" in node) == (a[i] < t, b[i] < t) for node in nodes]
        expected.append(np.log(held @ expm(Q * (table["exit"][i] - last[i])) @ dies ** table["death"][i]))
    assert_allclose(model.log_likelihood(X, y)[:60], expected, atol=1e-8)


def test_a_death_in_an_interval_is_integrated_over(panel):
    table = panel[0].assign(alive=lambda t: t.groupby("id")["t"].transform("max").where(t["death"]))
    X, y = panel_cohort(table, event_after="alive")
    model = sj.FrailtyPHRegressor(baseline="exponential").fit(X, y)
    rows = list(table[table["id"] == table.loc[table["death"], "id"].iloc[0]].itertuples())
    Q = generator(model, x=rows[0].x)
    steps = [expm(Q * (b.t - a.t))[a.grade - 1, b.grade - 1] for a, b in pairwise(rows)]
    steps.append(expm(Q * (rows[-1].exit - rows[-1].t))[rows[-1].grade - 1, 3])
    assert_allclose(model.log_likelihood(X, y)[rows[0].id], np.log(steps).sum(), atol=1e-9)


def test_a_prediction_averages_over_the_states_since_the_last_examination(panel, tmp_path):
    *_, model = panel
    new = pd.DataFrame({"id": 1, "x": 0.5, "t": [0, 1, 4], "grade": [1, 2, 3]})
    X = sj.nest_visits(new, id="id", visit_time="t", baseline=["x"], state="grade")
    Q = generator(model, x=0.5)
    held = expm(2 * Q)[1] * [1, 1, 1, 0]
    expected = held / held.sum() @ expm(2 * Q)
    sj.save(model, tmp_path / "model.sksj")
    assert_allclose(
        sj.predict_states(sj.load(tmp_path / "model.sksj"), X, [5], landmark=3), [expected], atol=1e-4
    )
    assert_allclose(sj.predict_risk(model, X, 2, landmark=3), expected[3], atol=1e-4)
    assert_allclose(sj.predict_time_in_states(model, X, 2, landmark=3).sum(axis=1), 2)
    with pytest.raises(sj.DataError, match="no examination by the landmark"):
        sj.predict_risk(
            model,
            sj.nest_visits(new[1:], id="id", visit_time="t", baseline=["x"], state="grade"),
            1,
            landmark=0,
        )


def test_the_error_of_such_a_prediction_is_that_of_the_delta_method(illness):
    *_, model = illness
    new = sj.nest_visits(
        pd.DataFrame({"id": [1], "x": 1, "time": 1, "found": 0, "after": None}),
        id="id",
        baseline=["x"],
        events=ONSET,
    )
    hazards, record = model.record_.hazards, model.record_

    def risk(shift):
        rates = [
            np.exp(
                h.curve.coef[0]
                + shift[h.curve_places[0]]
                + (h.coef[0] + shift[h.coef_places[0]]) * (1 - h.covariates.centre[0]) / h.covariates.scale[0]
            )
            for h in hazards
        ]
        Q = np.array([[-rates[0] - rates[1], rates[0]], [0, -rates[2]]])
        return 1 - expm(5 * Q)[0].sum() / expm(3 * Q)[0].sum()

    slopes = np.array([risk(step) - risk(-step) for step in 1e-5 * np.eye(6)]) / 2e-5
    found = sj.predict_risk_interval(model, new, 2, landmark=4).iloc[0]
    assert_allclose(found.iloc[0], risk(np.zeros(6)), atol=1e-4)
    assert_allclose(found["se"], np.sqrt(slopes @ record.covariance.matrix @ slopes), rtol=1e-2)


@pytest.mark.parametrize("examinations", [True, False])
def test_what_is_found_after_the_landmark_changes_nothing(illness, examinations):
    table, visits, *_ = illness
    names = {"visits": visits, "visit_time": "t"} if examinations else {}
    X, y = sj.make_cohort(table, **NAMES, **names, events=ONSET)
    model = make_pipeline(sj.StartStopSplitter(), sj.FrailtyPHRegressor(baseline="exponential")).fit(X, y)
    soon = table["found"] & (table["time"] > 5) & (table["after"] < 5)
    clear = sj.make_cohort(table.assign(found=table["found"] & ~soon), **NAMES, **names, events=ONSET)[0]
    risks = [sj.predict_risk(model, each[soon.to_numpy()], 3, landmark=5) for each in (X, clear)]
    assert_allclose(*risks)
    well = sj.nest_visits(table.assign(found=0, time=5)[soon], id="id", baseline=["x"], events=ONSET)
    assert (risks[0] > sj.predict_risk(model, well, 3, landmark=5)).all()


def test_an_examination_counts_before_its_results_arrive(illness):
    table, visits, *_, model = illness
    visits = visits.assign(m=1.0 * visits.index, seen=visits["t"] + 1)
    names = {**NAMES, "events": ONSET, "visit_time": "t", "varying": ["m"]}
    prompt, late = (sj.make_cohort(table, visits, **names, available_time=seen)[0] for seen in (None, "seen"))
    assert_allclose(*(sj.predict_risk(model, X, 2, landmark=4.5) for X in (late, prompt)))


@pytest.fixture(scope="module")
def relapse():
    rng, n = np.random.default_rng(2), 1500
    ill, dies = rng.exponential(4, n), rng.exponential(20, n)
    death = np.where(ill < dies, ill + rng.exponential(3, n), dies)
    ill[ill > dies], exit = np.inf, np.minimum(death, 10)
    clinic = np.minimum(rng.uniform(1, 8, n), exit)
    table = pd.DataFrame({"id": np.arange(n), "x": rng.normal(size=n), "exit": exit, "death": death < 10})
    table = table.assign(
        at=np.minimum(ill, clinic), ill=ill <= clinic, whole=np.minimum(ill, exit), ever=ill < exit
    )
    return table, *sj.make_cohort(table, **NAMES, events={"relapse": ("at", "ill")}), np.mean(ill <= 5)


def test_follow_up_that_ends_early_hides_no_relapse_from_any_model(relapse):
    _, X, y, truth = relapse
    landmark = make_pipeline(sj.LandmarkBuilder([0], 5, outcome="relapse"), sj.FrailtyPHRegressor())
    cox = sj.FrailtyPHRegressor(baseline="breslow")
    for model in (sj.FrailtyPHRegressor(), cox, landmark, sj.FineGrayRegressor(cause="relapse")):
        risk = sj.predict_risk(model.fit(X, y), X[:100], 5, landmark=0, cause="relapse")
        assert_allclose(risk.mean(), truth, atol=0.03)
    assert_allclose(sj.observed_curves(X, y, cause="relapse").at([5])["risk"], truth, atol=0.03)
    assert_allclose(sj.transition_table(X, y).loc[("start", "relapse"), "rate"], 0.25, atol=0.02)
    assert sj.transition_table(X, y).xs("death", level="to")["events"].sum() == y["event"].sum()
    risk = sj.predict_risk(cox, X, 5, landmark=0, cause="relapse")
    found = sj.dynamic_calibration(y, risk, landmark=0, horizon=5, cause="relapse", X=X)
    assert_allclose(found.observed_over_expected.estimate, 1, atol=0.03)


def test_every_clock_and_baseline_averages_over_a_relapse_since_follow_up_ended(relapse):
    _, X, y, _ = relapse
    new = sj.nest_visits(
        pd.DataFrame({"id": [1], "x": 0, "at": 1, "ill": 0}),
        id="id",
        baseline=["x"],
        events={"relapse": ("at", "ill")},
    )
    Q = np.array([[-0.3, 0.25], [0, -1 / 3]])
    for options in ({}, {"baseline": "breslow"}, {"time_scale": "gap", "baseline": "weibull"}):
        states = sj.predict_states(sj.FrailtyPHRegressor(**options).fit(X, y), new, [4, 6], landmark=4)
        assert_allclose(
            states.iloc[:, :2], [expm(t * Q)[0] / expm(3 * Q)[0].sum() for t in (3, 5)], atol=0.04
        )


def two_ways(rate):
    """Return the generator over the first state, a, b and death, and the rates by part."""
    rates = {"start -> a": 0.3, "start -> b": 0.2, "start -> death": 0.05}
    rates |= {"a -> b": 0.4, "a -> death": 0.1, "b -> death": 0.5}
    Q = np.zeros((4, 4))
    Q[np.triu_indices(4, 1)] = list(rates.values())
    return rate * (Q - np.diag(Q.sum(axis=1))), {part: {"rate": value} for part, value in rates.items()}


@pytest.mark.parametrize("kind", ["gap", "joint"])
def test_one_subject_whose_follow_up_has_ended_fails_no_other_with_several_states(kind):
    baselines = {"baseline": "exponential", "baseline_parameters": two_ways(1)[1]}
    if kind == "gap":
        coef, levels = {part: {"x": 1.0} for part in two_ways(1)[1]}, np.zeros(1)
        model = sj.FrailtyPHRegressor.from_parameters(coef, time_scale="gap", **baselines)
    else:
        model = sj.JointModelPredictor.from_parameters(
            {part: {"value(m)": 1.0} for part in two_ways(1)[1]},
            marker_parameters={"m": {"Intercept": 0.0, "residual_sd": 1.0}},
            random_effects_covariance=[[1.0]],
            trajectory="1",
            random="1",
            **baselines,
        )
        levels = np.arange(-5, 5, 0.1)
    # Follow-up ends for both events, for neither, and for one. The marker is measured after that.
    table = pd.DataFrame(
        {"id": [1, 2, 3], "x": 0, "t": 2, "m": 0.6, "a": [1, 3, 1], "b": [1, 3, 3], "had": 0}
    )
    events = {name: (name, "had") for name in "ab"}
    X = sj.nest_visits(table, id="id", visit_time="t", baseline=["x"], varying=["m"], events=events)
    Q = np.array([two_ways(np.exp(level))[0] for level in levels])
    density = np.exp(-((levels - 0.3) ** 2))
    alive, without_a = np.array([1, 1, 1, 0]), np.array([1, 0, 1, 0])
    held = np.array([(density * np.exp(Q[:, 0, 0] * t))[:, None] * expm((3 - t) * Q)[:, 0] for t in (1, 3)])
    stopped = Q * without_a[:, None]
    spared = np.array(
        [(density * np.exp(Q[:, 0, 0] * t))[:, None] * expm((3 - t) * stopped)[:, 0] for t in (1, 3)]
    )
    for cause, now, rates, ends in (
        ("death", held * alive, Q, 1 - alive),
        ("a", spared * without_a, stopped, [0, 1, 0, 0]),
    ):
        with pytest.warns(
            sj.UndefinedWarning, match="subjects 3 are NaN: they may have changed state unseen"
        ):
            risk = sj.predict_risk(model, X, 2, landmark=3, cause=cause)
        expected = np.einsum("ins,ns->i", now, expm(2 * rates) @ ends) / now.sum(axis=(1, 2))
        assert_allclose(risk, [*expected, np.nan], atol=1e-3)


def test_a_patient_who_has_not_been_examined_costs_no_other_their_score(panel):
    table, X, _, model = panel
    recipe = sj.Recipe(
        **NAMES, visit_time="t", state="grade", transitions=MOVES, origin="2020-01-01", time_unit="days"
    )
    new = table[table["id"] < 3].drop(columns=["exit", "death"])
    new = new.assign(grade=new["grade"].mask(new["id"] == 1), t=pd.to_timedelta(new["t"], "D"))
    with pytest.warns(sj.UndefinedWarning, match="1 of 3 subjects: no value of 'grade'"):
        risk = sj.predict_risk(model, recipe.nest_visits(new, at="2020-01-03"), 1, landmark="last_visit")
    assert_allclose(risk, sj.predict_risk(model, X[:3], 1, landmark=2).mask(risk.index == 1))


def test_no_one_record_that_ends_early_changes_the_kind_of_baseline(relapse):
    table, kinds = relapse[0][:300], ""
    steady = table.index[~table["ever"] & table["death"]]
    for n in range(9, 21):
        ended = table.assign(whole=table["whole"] * np.where(table.index.isin(steady[:n]), 0.9, 1))
        X, y = sj.make_cohort(ended, **NAMES, events={"relapse": ("whole", "ever")})
        try:
            kinds += sj.FrailtyPHRegressor().fit(X, y).record_.settings.baseline[0]
        except sj.DataError as error:
            kinds += "?" * ('baseline="spline"' in str(error))
    assert re.fullmatch(r"b+\?\?s+", kinds)


def test_a_brief_early_hazard_is_integrated_as_closely_as_any_other(panel, monkeypatch):
    table = panel[0][~panel[0]["death"] | (panel[0].groupby("id")["grade"].transform("last") > 1)]
    early = table["id"] % 8 == 0
    table = table.assign(
        death=table["death"] | early, exit=table["exit"].mask(early, 0.01 + table["id"] / 999)
    )
    X, y = panel_cohort(table[~early | (table["t"] == 0)])
    model = sj.FrailtyPHRegressor(formula="1", knots=0).fit(X, y)
    assert_allclose(sj.predict_survival(model, X[:1], [0.3], landmark=0), np.mean(y["time"] > 0.3), atol=0.02)
    monkeypatch.setattr("sksurvjm.frailty._encoding._SMOOTH_PANELS", 600)
    assert_allclose(model.log_likelihood(X, y).sum(), model.log_likelihood_, atol=0.01)


def test_the_cohort_survives_parquet_and_a_recipe(panel, tmp_path):
    table, X, _, model = panel
    X.to_parquet(tmp_path / "X.parquet")
    recipe = sj.Recipe(**NAMES, visit_time="t", state="grade", transitions=MOVES)
    recipe.make_cohort(table)
    sj.save(model, tmp_path / "model.sksj", recipe=recipe)
    new = sj.load_recipe(tmp_path / "model.sksj").nest_visits(table[table["id"] < 5])
    for other in (pd.read_parquet(tmp_path / "X.parquet", dtype_backend="pyarrow")[:5], new):
        assert sj.read_schema(other).transitions == tuple(MOVES)
        assert_allclose(*(sj.predict_risk(model, each, 1, landmark=2) for each in (other, X[:5])))


def test_a_table_of_events_says_the_same_as_columns(illness):
    table, visits, _, _, model = illness
    rows = table.assign(
        event="ill", time=table["time"].where(table["found"]), after=table["after"].fillna(table["time"])
    )
    rows = rows[["id", "event", "time", "after"]]
    for options in ({"events": rows}, {"events": rows.dropna(), "visits": visits, "visit_time": "t"}):
        other = sj.FrailtyPHRegressor(baseline="exponential").fit(*sj.make_cohort(table, **NAMES, **options))
        assert_allclose(other.log_likelihood_, model.log_likelihood_)
    with pytest.raises(sj.DataError, match=r"nothing says when the .* were last examined"):
        sj.make_cohort(table, **NAMES, events=rows.dropna())


def test_errors_name_the_transition(panel):
    table = panel[0]
    with pytest.raises(sj.DataError, match="go '2 -> 1', which transitions= forbids"):
        panel_cohort(table, transitions=[("1", "2"), ("2", "3")])
    with pytest.raises(sj.DataError, match="'grade' holds 3"):
        panel_cohort(table, transitions=MOVES[:2])
    with pytest.raises(sj.DataError, match="'3 -> 2' cannot be identified"):
        sj.FrailtyPHRegressor().fit(*panel_cohort(table, transitions=[*MOVES, ("3", "2")]))
    named = sj.FrailtyPHRegressor(baseline="exponential").fit(
        *panel_cohort(table, transitions=[*MOVES, ("3", "death")])
    )
    assert named.parts_ == ["1 -> 2", "2 -> 1", "2 -> 3", "3 -> death"]


def test_examinations_too_far_apart_to_show_a_stay_identify_no_hazard():
    grades = np.tile([1, 1, 2, 1, 2, 2, 2, 2, 1, 2, 1, 1], 20)
    table = pd.DataFrame({"id": np.arange(80).repeat(3), "t": np.tile([0, 5, 10], 80), "grade": grades})
    cohort = panel_cohort(table.assign(x=0, exit=10, death=False), transitions=MOVES[:2])
    with pytest.raises(sj.DataError, match="'1 -> 2' cannot be identified: very different values"):
        sj.FrailtyPHRegressor(formula="1").fit(*cohort)


def test_what_needs_the_times_of_unseen_events_is_refused(illness):
    table, _, X, y, model = illness
    risk = sj.predict_risk(model, X, 3, landmark=0, cause="ill")
    for call in (
        lambda: sj.transition_table(X, y),
        lambda: sj.observed_curves(X, y, cause="ill"),
        lambda: sj.observed_curves(X, y, state="ill"),
        lambda: sj.dynamic_calibration(y, risk, landmark=0, horizon=3, cause="ill", X=X),
        lambda: sj.FineGrayRegressor(cause="ill").fit(X, y),
        lambda: make_pipeline(sj.LandmarkBuilder([0], 5, outcome="ill"), sj.FrailtyPHRegressor()).fit(X, y),
        lambda: sj.FrailtyPHRegressor(frailty="gamma").fit(X, y),
        lambda: sj.FrailtyPHRegressor(baseline="breslow").fit(X, y),
    ):
        with pytest.raises(sj.DataError, match="seen only at examinations"):
            call()
    with pytest.raises(sj.DataError, match="may have changed state unseen"):
        model.test_proportional_hazards(X, y)
    with pytest.raises(sj.DataError, match="placeholder"):
        sj.make_cohort(
            table.assign(time=table["time"] * table["found"]), **NAMES, events={"ill": ("time", "found")}
        )
