"""Predictions of stated event histories and changing effects, against integrals and simulation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, stats

import sksurvjm as sj
from sksurvjm import FrailtyPHRegressor as Model
from sksurvjm.prediction import predict_states, predict_states_interval

NAMES = {"id": "id", "visit_time": "t", "event_time": "time", "event": "death", "varying": ["x"]}
# Each part's rate, shape and coefficient.
DIAMOND = {
    "start -> a": (0.3, 1.2, 0.4),
    "start -> b": (0.1, 0.8, 0.0),
    "a -> b": (0.4, 1.5, -0.3),
    "a -> death": (0.2, 0.9, 0.2),
    "b -> death": (0.3, 1.1, 0.5),
}
ADMISSIONS = {"admission": (0.6, 0.9, 0.3), "death": (0.05, 1.3, 0.4)}


def stated(parts, **options):
    return Model.from_parameters(
        {part: {"x": values[2]} for part, values in parts.items()},
        baseline="weibull",
        baseline_parameters={part: {"rate": values[0], "shape": values[1]} for part, values in parts.items()},
        **options,
    )


def patient(events=(), entry=None, **options):
    subjects = pd.DataFrame({"id": [1], "time": 20.0, "death": 0, "entry": entry})
    events = pd.DataFrame(events, columns=["time", "event"]).assign(id=1).reset_index() if events else None
    visits = pd.DataFrame({"id": [1], "t": 0.0, "x": 1.0})
    return sj.make_cohort(subjects, visits, **NAMES, events=events, entry_time=entry and "entry", **options)[
        0
    ]


def scale(values):
    return values[0] * np.exp(values[2])


def test_constant_hazards_give_the_matrix_exponential_along_a_plan():
    model, names = (
        stated({part: (v[0], 1, v[2]) for part, v in DIAMOND.items()}),
        ["start", "a", "b", "death"],
    )

    def generator(x):
        rates = pd.DataFrame(0.0, names, names)
        for part, (rate, _, coef) in DIAMOND.items():
            rates.loc[tuple(part.split(" -> "))] = rate * np.exp(coef * x)
        return rates.to_numpy() - np.diag(rates.sum(axis=1))

    expected = linalg.expm(2 * generator(1)) @ linalg.expm(3 * generator(-1))
    for row, events in enumerate([[], [(0.5, "a")], [(1, "a"), (1, "b")]]):
        found = predict_states(model, patient(events), [6], landmark=1, path={"time": [3], "x": [-1]})
        assert_allclose(found[names].iloc[0], expected[row], atol=2e-6)
    assert np.isnan(sj.predict_risk(model, patient(events), 1, landmark=1, cause="a")).all()


@pytest.mark.parametrize("time_scale", ["calendar", "gap"])
@pytest.mark.parametrize("variance", [0, 0.7])
def test_states_with_their_own_clocks_and_frailties_equal_simulation(time_scale, variance):
    options = {"frailty": "gamma", "frailty_parameters": {"variance": variance}} if variance else {}
    model, rng, n = stated(DIAMOND, time_scale=time_scale, **options), np.random.default_rng(0), 400_000

    def next_time(part, since, exposed=0):
        values, origin = DIAMOND[part], since * (time_scale == "gap" and part[0] != "s")
        z = rng.gamma(1 / variance, 1 / (1 / variance + exposed), n) if variance else 1
        more = rng.exponential(size=n) / (z * scale(values))
        return origin + ((since - origin) ** values[1] + more) ** (1 / values[1])

    a, b = (next_time(part, 1.0, scale(DIAMOND[part])) for part in ("start -> a", "start -> b"))
    onward, dies = next_time("a -> b", a), next_time("a -> death", a)
    reaches_b = np.where(a < b, np.where(onward < dies, onward, 1e9), b)
    death = np.where(reaches_b < 1e9, next_time("b -> death", reaches_b), dies)
    found = predict_states(model, patient(), [2, 5], landmark=1)[["start", "a", "b", "death"]]
    for time, row in zip((2, 5), found.to_numpy(), strict=True):
        state = np.select([death <= time, reaches_b <= time, np.minimum(a, b) <= time], [3, 2, 1])
        assert_allclose(row, np.bincount(state) / n, atol=2.5e-3)
    assert sj.predict_risk(model, patient(), 4, landmark=1, cause="b").item() == pytest.approx(
        np.mean(reaches_b <= 5), abs=2.5e-3
    )


@pytest.mark.parametrize(("law", "entry"), [("gamma", None), ("lognormal", None), ("gamma", 1.0)])
def test_a_shared_frailty_equals_its_integral(law, entry):
    parameters = {"variance": 0.5, "power": 0.7}
    model = stated(ADMISSIONS, frailty=law, frailty_parameters=parameters, recurrent=["admission"])
    X = patient([(t, "admission") for t in (0.5, 1.5, 1.5, 4)], entry, recurrent=["admission"])
    z = np.exp(np.linspace(-12, 5, 600))

    def cumulative(t):
        return [z**k * scale(v) * t ** v[1] for k, v in zip((1, 0.7), ADMISSIONS.values(), strict=True)]

    prior = stats.gamma.pdf(z, 2, scale=0.5) if law == "gamma" else stats.lognorm.pdf(z, np.sqrt(0.5))
    exposure = sum(cumulative(2)) - cumulative(entry or 0)[0]
    mass = prior * z * z ** (2 if entry else 3) * np.exp(-exposure)
    mass /= mass.sum()

    def admitted(t, first):
        since = np.subtract(cumulative(t), cumulative(2))
        return mass @ (0.9 * cumulative(t)[0] / t * np.exp(-since[1] - first * since[0]))

    count, first = (integrate.quad(admitted, 2, 6, args=(k,))[0] for k in (0, 1))
    assert_allclose(sj.predict_event_count(model, X, [1, 6], landmark=2), [[0, count]], rtol=1e-5)
    assert_allclose(sj.predict_risk(model, X, 4, landmark=2, cause="admission"), first, rtol=1e-5)
    alive = mass @ np.exp(cumulative(2)[1] - cumulative(6)[1])
    assert_allclose(predict_states(model, X, [6], landmark=2), [[alive, 1 - alive]], rtol=1e-7)
    assert_allclose(model.predict_frailty(sj.as_of(X, 2))["frailty"], mass @ z, rtol=1e-6)


def test_constant_hazards_are_alike_on_both_clocks():
    parts = {
        "start -> a": 0.3,
        "start -> visit": 0.5,
        "start -> death": 0.1,
        "a -> visit": 1.0,
        "a -> death": 0.4,
    }
    shared = {"frailty": "gamma", "recurrent": ["visit"]}
    powers = {"variance": 0.5, "power": {"a": 0.5, "death": 1.2}}
    models = [
        stated({p: (r, 1, 0.2) for p, r in parts.items()}, time_scale=s, frailty_parameters=powers, **shared)
        for s in ("calendar", "gap")
    ]
    X = patient([(0.5, "visit"), (2, "a"), (2.5, "visit")], recurrent=["visit"])
    assert_allclose(*(predict_states(model, X, [3, 6], landmark=1) for model in models), atol=2e-5)
    assert_allclose(*(sj.predict_risk(model, X, 2, landmark=1, cause="visit") for model in models), atol=2e-5)
    assert_allclose(*(sj.predict_event_count(model, X, [4, 7], landmark=3) for model in models), rtol=1e-3)
    with pytest.raises(ValueError, match="counted only in a state"):
        sj.predict_event_count(models[1], X, [4], landmark=1)


def test_one_of_several_recurrent_events_is_named():
    parts = {"fall": (0.2, 1, 0), "admission": (0.6, 1, 0), "death": (0.1, 1, 0)}
    model = stated(parts, recurrent=["fall", "admission"])
    for name in ("fall", "admission"):
        count = sj.predict_event_count(model, patient(), [5], landmark=0, cause=name)
        assert_allclose(count, parts[name][0] * -np.expm1(-0.5) / 0.1)
    with pytest.raises(ValueError, match="must name a recurrent event"):
        sj.predict_event_count(model, patient(), [5], landmark=0)


def test_the_gap_clock_sums_over_every_pair_of_jumps():
    subjects, _, events = sj.datasets.make_illness_death(900, random_state=0)
    names = NAMES | {"visit_time": None, "varying": None}
    X, y = sj.make_cohort(subjects, **names, baseline=[], events=events)
    ill = events.set_index("id")["time"].reindex(X.index)
    first, gaps = np.fmin(ill, y["time"]).to_numpy(), (y["time"] - ill).dropna()
    died = y["event"].astype(bool)[gaps.index]

    def kaplan_meier(time, event, at):
        order = np.argsort(time)
        left = np.cumprod(1 - np.asarray(event)[order] / np.arange(len(time), 0, -1))
        return np.append(1, left)[np.searchsorted(np.sort(time), at, "right")]

    onsets, left = np.sort(ill[ill <= 6]), ill.notna() | y["event"].astype(bool)
    falls = kaplan_meier(first, left, onsets - 1e-9) / np.sum(first >= onsets[:, None], axis=1)
    expected = falls @ kaplan_meier(gaps.to_numpy(), died, 6 - onsets)
    found = predict_states_interval(Model(time_scale="gap").fit(X, y), X[:1], [6], landmark=0)
    assert found["estimate"].iloc[1] == pytest.approx(expected, rel=1e-9)
    assert found["se"].iloc[1] == pytest.approx(np.sqrt(expected * (1 - expected) / 900), rel=0.25)


@pytest.fixture(scope="module")
def trial():
    table = sj.datasets.load_colon()
    X = table[["node4", "age"]].assign(dose=table["age"] / 100)
    return X, pd.DataFrame({"event": table["death"], "time": table["time"] / 365})


def test_a_changing_effect_on_steps_is_the_sum_written_out(trial):
    X, y = trial
    model = Model(formula="node4 + age + node4:log(time) + offset(dose)", ties="breslow").fit(X, y)
    times, deaths = np.unique(y["time"][y["event"] == 1], return_counts=True)
    columns = np.broadcast_arrays(X[["node4"]], X[["age"]], X[["node4"]].to_numpy() * np.log(times))
    terms = np.stack(columns, axis=2)
    risk = np.exp(terms @ model.coef_ + X[["dose"]].to_numpy())
    at_risk = risk * (y[["time"]].to_numpy() >= times)
    jump, mean = (
        deaths / at_risk.sum(axis=0),
        np.einsum("nt,ntp->tp", at_risk, terms) / at_risk.sum(axis=0)[:, None],
    )
    steps = risk[:6] * jump * ((times > 0.5) & (times <= 4))
    survival, slope = np.exp(-steps.sum(axis=1)), np.einsum("nt,ntp->np", steps, terms[:6] - mean)
    variance = steps**2 @ (1 / deaths) + np.sum(slope @ model.coef_covariance_.to_numpy() * slope, axis=1)
    found = sj.predict_survival_interval(model, X[:6], [4], landmark=0.5)
    assert_allclose(found["estimate"], survival, rtol=1e-7)
    assert_allclose(found["se"], survival * np.sqrt(variance), rtol=1e-3)

    curves = np.exp(-np.cumsum(risk[:6] * jump, axis=1))
    median = np.where(curves[:, -1] <= 0.5, times[np.argmax(curves <= 0.5, axis=1)], np.nan)
    assert_allclose(sj.predict_median(model, X[:6], landmark=0), median)
    area = np.column_stack([np.ones(6), curves]) @ np.diff(np.minimum(times, 5), prepend=0, append=5)
    assert_allclose(sj.predict_restricted_mean(model, X[:6], 5, landmark=0), area, rtol=1e-7)
    assert_allclose(model.predict(X), np.log(risk[:, 0]), atol=1e-9)
    assert_allclose(model.row_hazard(X[:6], times[9]), risk[:6, 9] * jump[9] / (times[9] - times[8]))
    cases = np.flatnonzero(y["event"])
    when, time = np.searchsorted(times, y["time"].iloc[cases]), y["time"].to_numpy()
    others = (time[:, None] > times[when]) | ((time[:, None] == times[when]) & (y[["event"]].to_numpy() == 0))
    signs = np.sign(np.round(risk[cases, when] - risk[:, when], 12))
    assert model.score(X, y) == pytest.approx(0.5 + signs[others].mean() / 2)


def test_a_changing_effect_on_a_smooth_baseline_is_its_integral(trial):
    X, y = trial
    model = Model(formula="node4 + node4:log(time)", baseline="weibull").fit(X, y)
    apart = Model(formula="1", baseline="weibull", strata="node4").fit(X, y)
    # The changing effect gives each arm a Weibull hazard of its own, as strata do.
    both = [sj.predict_survival_interval(m, X[:4], [0.01, 2, 30], landmark=0) for m in (model, apart)]
    assert_allclose(*both, rtol=2e-4)

    formula = "x + x:maximum(time - 2, 0)"
    options = {
        "baseline_parameters": {"rate": 0.1},
        "frailty": "gamma",
        "frailty_parameters": {"variance": 0.5},
    }
    coef = {"x": 0.3, "x:maximum(time - 2, 0)": -0.4}
    model = Model.from_parameters(coef, formula=formula, X=pd.DataFrame({"x": [0.0, 1.0]}), **options)
    past, total = (0.1 * np.exp(0.3) * (2 + -np.expm1(-0.4 * (t - 2)) / 0.4) for t in (3, 7))
    expected = ((1 + past / 2) / (1 + total / 2)) ** 2
    assert_allclose(sj.predict_survival(model, patient(), [7], landmark=3), expected, rtol=1e-9)
    assert_allclose(model.predict(sj.as_of(patient(), 3)), -0.1 - np.log1p(past / 2))


def test_a_chain_of_gap_times_on_steps_is_their_convolution():
    rng = np.random.default_rng(0)
    gaps = rng.exponential(size=(3, 400))
    a, b, end = np.cumsum(gaps, axis=0)
    table = pd.DataFrame({"id": range(400), "a": a, "b": b, "time": end, "death": 1})
    names = NAMES | {"visit_time": None, "varying": None}
    X, y = sj.make_cohort(table, **names, baseline=[], events={"a": ("a", "death"), "b": ("b", "death")})
    model, both = Model(time_scale="gap").fit(X, y), np.add.outer(gaps[0], gaps[1]).ravel()
    died = [np.searchsorted(np.sort(gaps[2]), time - both).mean() / 400 for time in (2, 4)]
    assert_allclose(predict_states(model, X[:1], [2, 4], landmark=0)["death"], died, atol=1e-4)
    median = sj.predict_median(model, X[:1], landmark=0).item()
    assert np.searchsorted(np.sort(gaps[2]), median - both).mean() / 400 == pytest.approx(0.5, abs=2e-4)
