"""Fits to states and to recurrences that death ends, against the reference and likelihoods written out."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import sksurvjm as sj
from sksurvjm import FrailtyPHRegressor as Model

NAMES = {"id": "id", "visit_time": None, "event_time": "time", "event": "death"}
TERMS = ["lev5fu", "node4", "age"]
RELAPSE = {"recurrence": ("recurrence_time", "recurrence")}


@pytest.fixture(scope="module")
def colon():
    table = sj.datasets.load_colon().dropna(subset=TERMS)
    table = table[(table["recurrence"] == 0) | (table["recurrence_time"] < table["time"])]
    return table, sj.make_cohort(table, **NAMES, baseline=TERMS, events=RELAPSE)


def admissions(reference, n=600):
    subjects, events = (
        reference(name).query(f"id < {n}") for name in ("recurrent_subjects", "recurrent_events")
    )
    return sj.make_cohort(
        subjects,
        **NAMES,
        events=events,
        recurrent=["admission"],
        baseline=["x"],
    )


def assert_matches(table, expected, within, se_within):
    for part, terms in expected["hazard"].items():
        coef, se = np.array(list(terms.values())).T
        assert np.all(np.abs(table.loc[part].loc[list(terms), "coef"] - coef) < within(se))
        assert_allclose(table.loc[part].loc[list(terms), "se"], se, rtol=se_within)


def test_colon_reference(colon, reference):
    expected, model = reference("events")["colon_cox"], Model().fit(*colon[1])
    assert model.parts_ == list(expected["hazard"]) and model.coef_.shape == (3, 3)
    assert model.log_likelihood_ == pytest.approx(expected["log_likelihood"], abs=1e-4)
    assert_matches(model.summary(), expected, lambda se: 1e-5, 1e-3)


@pytest.mark.parametrize("baseline", ["breslow", "weibull"])
@pytest.mark.parametrize("time_scale", ["calendar", "gap"])
def test_a_transition_is_a_fit_to_those_at_risk_of_it(baseline, time_scale, colon):
    table, cohort = colon
    formulas = {"start -> recurrence": "node4", "start -> death": "1", "recurrence -> death": "age + lev5fu"}
    model = Model(baseline=baseline, time_scale=time_scale, formula=formulas).fit(*cohort)
    ill = table[table["recurrence"] == 1]
    zero = ill["recurrence_time"] * (time_scale == "gap")
    y = pd.DataFrame(
        {"event": ill["death"], "time": ill["time"] - zero, "entry": ill["recurrence_time"] - zero}
    )
    alone = Model(baseline=baseline, time_resolution=None).fit(ill[["age", "lev5fu"]], y)
    assert_allclose(model.summary().loc["recurrence -> death"], alone.summary().loc["hazard"], rtol=1e-6)
    assert_allclose(
        model.baseline_cumulative_hazard([900], cause="recurrence -> death"),
        alone.baseline_cumulative_hazard([900]),
        rtol=1e-6,
    )
    assert_allclose(
        model.residuals(*cohort, cause="recurrence -> death").loc[ill["id"]],
        alone.residuals(ill, y),
        atol=1e-6,
    )
    assert model.terms_ == ["node4", "age", "lev5fu"] and not model.coef_[1].any()


def test_two_states_are_the_model_of_one_event(colon):
    table = colon[0].assign(recurrence=0)
    plain = Model().fit(*sj.make_cohort(table, **NAMES, baseline=TERMS))
    history = Model().fit(*sj.make_cohort(table, **NAMES, baseline=TERMS, events=RELAPSE))
    assert_allclose(history.summary(), plain.summary())


def test_a_rare_transition_is_named(colon):
    X, y = (part[:40] for part in colon[1])
    with pytest.raises(sj.DataError, match=r"'start -> death' happened \d times, too few for its 3 terms"):
        Model().fit(X, y)
    assert Model(alpha=1.0).fit(X, y).converged_


@pytest.mark.parametrize("frailty", ["gamma", "lognormal"])
def test_recurrent_reference(frailty, reference):
    expected, cohort = reference("events")[f"recurrent_{frailty}"], admissions(reference)
    model = Model("auto" if frailty == "gamma" else frailty, baseline="weibull").fit(*cohort)
    table, (power, se) = model.summary(), expected["frailty_power"]
    assert model.log_likelihood_ == pytest.approx(expected["log_likelihood"], abs=0.02)
    assert_matches(table, expected, lambda se: 0.03 * se, 0.02)
    assert model.frailty_variance_ == pytest.approx(expected["frailty_variance"], rel=0.02)
    assert model.frailty_power_ == pytest.approx(power, abs=0.03 * se)
    assert table.loc[("frailty", "power"), "se"] == pytest.approx(se, rel=0.02)
    for event, shape in expected["weibull_shape"].items():
        assert table.loc[(f"baseline {event}", "shape"), "coef"] == pytest.approx(shape, rel=1e-3)
    assert model.log_likelihood(*cohort).sum() == pytest.approx(model.log_likelihood_)


def test_a_shared_frailty_with_steps_reaches_the_maximum_over_every_jump(reference):
    subjects, events = (
        reference(name).query("id < 40") for name in ("recurrent_subjects", "recurrent_events")
    )
    model = Model(cluster="id").fit(*admissions(reference, 40))
    x, exit, death = subjects[["x", "time", "death"]].to_numpy().T
    times, counts = (
        [np.sort(events["time"]), np.sort(exit[death > 0])],
        [np.bincount(events["id"], minlength=40), death],
    )
    z = np.exp(np.linspace(-25, 4, 291))[:, None]

    def posterior(p):
        mass = stats.gamma.pdf(z, 1 / p[2], scale=p[2]) * z * 0.1
        risks, sizes = (
            (z * np.exp(p[0] * x), z ** p[3] * np.exp(p[1] * x)),
            np.split(np.exp(p[4:]), [len(events)]),
        )
        for own, count, jumps, risk in zip(times, counts, sizes, risks, strict=True):
            mass = mass * risk**count * np.exp(-risk * ((own <= exit[:, None]) @ jumps))
        return mass

    def likelihood(p):
        return np.log(posterior(p).sum(axis=0)).sum() + p[4:].sum() + len(p[4:])

    curves = [
        model.baseline_cumulative_hazard(own, cause=name)["baseline"]
        for own, name in zip(times, model.parts_, strict=True)
    ]
    found = np.concatenate(
        [model.summary()["coef"], *(np.log(np.diff(curve, prepend=0)) for curve in curves)]
    )
    assert likelihood(found) == pytest.approx(model.log_likelihood_, abs=1e-5)
    assert_allclose(optimize.approx_fprime(found, likelihood, 1e-6), 0, atol=1e-3)
    mass = posterior(found) / posterior(found).sum(axis=0)
    assert_allclose(model.frailties_["frailty"], z[:, 0] @ mass, rtol=1e-5)
    below = [
        np.interp(np.log(end), np.log(z[:, 0]) + 0.05, np.cumsum(own))
        for end, own in zip(model.frailties_["upper"], mass.T, strict=True)
    ]
    assert_allclose(below, 0.975, atol=0.005)


@pytest.mark.parametrize(
    ("frailty", "law"), [("gamma", stats.gamma(0.5, scale=2)), ("lognormal", stats.lognorm(2**0.5))]
)
@pytest.mark.parametrize("power", [-0.6, 1.7])
def test_a_published_shared_frailty_equals_its_integral(frailty, law, power):
    subjects = pd.DataFrame(
        {"id": [1, 2, 3], "x": [0.0, 1, -1], "entry": [0, 1, 0], "time": [2, 4, 3], "death": [0, 1, 1]}
    )
    events = pd.DataFrame({"id": [2, 2, 2, 3], "time": [1.5, 2, 3, 1], "event": "admission"})
    cohort = sj.make_cohort(
        subjects, **NAMES, entry_time="entry", baseline=["x"], events=events, recurrent=["admission"]
    )
    model = Model.from_parameters(
        {"admission": {"x": 0.3}, "death": {"x": -0.5}},
        baseline_parameters={"admission": {"rate": 0.6}, "death": {"rate": 0.1}},
        frailty=frailty,
        frailty_parameters={"variance": 2.0, "power": power},
        recurrent=["admission"],
    )
    z = np.exp(np.linspace(-70, 12, 4101))[:, None]
    x, entry, time, death = subjects[["x", "entry", "time", "death"]].to_numpy().T
    again, final, mass = 0.6 * np.exp(0.3 * x) * z, 0.1 * np.exp(-0.5 * x) * z**power, (z * law.pdf(z))[:, 0]
    joint = again ** [0, 3, 1] * final**death * np.exp(-again * (time - entry) - final * time)
    assert_allclose(
        model.log_likelihood(*cohort), np.log(mass @ joint / (mass @ np.exp(-final * entry))), atol=1e-7
    )
    assert model.frailty_power_ == pytest.approx(power)


def test_the_profile_of_a_shared_variance_and_the_checks_of_one_part(reference):
    cohort = admissions(reference, 150)
    model = Model().fit(*cohort)
    lower, upper = model.profile_interval(*cohort)
    assert_allclose(
        [lower, upper], model.summary().loc[("frailty", "variance"), ["lower", "upper"]], rtol=0.12
    )
    for event in ("admission", "death"):
        assert model.residuals(*cohort, cause=event).sum() == pytest.approx(0, abs=1e-4)
        assert model.residuals(*cohort, cause=event, kind="schoenfeld")["x"].sum() == pytest.approx(
            0, abs=1e-3
        )
        assert model.test_proportional_hazards(*cohort, cause=event).loc["x", "p"] > 0.01


def test_recurrences_without_frailty_get_a_sandwich_and_other_laws_are_refused(reference):
    cohort = admissions(reference, 150)
    robust, alone = Model(None).fit(*cohort), Model().fit(cohort[0][["x"]], cohort[1][["event", "time"]])
    assert robust.coef_[1] == pytest.approx(alone.coef_) and not hasattr(robust, "aic_")
    assert robust.coef_covariance_.iloc[0, 1] != 0
    with pytest.raises(ValueError, match='needs frailty="gamma" or "lognormal"'):
        Model("discrete").fit(*cohort)


@pytest.mark.parametrize("baseline", ["breslow", "weibull"])
def test_a_shared_frailty_that_vanishes_leaves_separate_fits(baseline):
    # Admissions at regular times are less varied than chance would make them.
    rng = np.random.default_rng(0)
    subjects = pd.DataFrame({"id": range(80), "time": rng.uniform(1, 5, 80), "death": np.arange(80) % 2})
    events = pd.DataFrame(
        {"id": np.repeat(range(80), 5), "time": (rng.uniform(size=(80, 1)) + range(5)).ravel()}
    )
    events = events[events["time"] < subjects["time"].to_numpy()[events["id"]]].assign(event="admission")
    cohort = sj.make_cohort(subjects, **NAMES, events=events, recurrent=["admission"])
    with pytest.warns(sj.BoundaryWarning):
        model = Model("gamma", "id", baseline).fit(*cohort)
    assert model.converged_ and model.frailty_variance_ == 0 and np.isnan(model.frailty_power_)
    assert model.log_likelihood_ == pytest.approx(Model(None, baseline=baseline).fit(*cohort).log_likelihood_)
    assert model.summary().loc["frailty", "se"].isna().all() and (model.frailties_ == 1).all(axis=None)
