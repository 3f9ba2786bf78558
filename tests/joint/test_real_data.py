"""Data as registries and hospitals keep it: clocks, weights, labels, and what a fitted model holds."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import sksurvjm as sj
from sksurvjm import JointModelPredictor, Marker
from sksurvjm.base import copy_averaging
from tests.joint.cohorts import cohort, line_model, one_subject


@pytest.fixture(scope="module")
def tables():
    return sj.datasets.make_joint(200, random_state=1)


@pytest.fixture(scope="module")
def fitted(tables):
    return JointModelPredictor(["m1"]).fit(*cohort(*tables))


def shifted(subjects, visits, zero, unit=1.0):
    entry = zero + unit * subjects.get("entry", 0.0)
    subjects = subjects.assign(time=zero + unit * subjects["time"], entry=entry)
    return cohort(subjects, visits.assign(t=zero + unit * visits["t"]))


@pytest.mark.parametrize(("zero", "unit"), [(2005.0, 1.0), (1.7e9, 3600.0)])
@pytest.mark.parametrize(
    "options",
    [{}, {"baseline": "piecewise", "association": ["value", "slope"], "covariance": "diagonal", "lag": 1}],
)
def test_the_origin_of_the_clock_changes_nothing(zero, unit, options):
    tables = sj.datasets.make_joint(200, max_entry=2, random_state=2)
    (X, y), (far, far_y) = shifted(*tables, 0.0), shifted(*tables, zero, unit)
    near = JointModelPredictor(["m1"], **options).fit(X, y)
    model = JointModelPredictor(["m1"], **options | {"lag": unit * options.get("lag", 0)}).fit(far, far_y)
    assert model.origin_ == far_y["entry"].min()
    assert model.marker_parameters_["m1"]["Intercept"] == pytest.approx(
        near.marker_parameters_["m1"]["Intercept"], abs=1e-4
    )
    np.testing.assert_allclose(
        sj.predict_risk_interval(model, far[:20], 3 * unit, landmark=zero + 2.5 * unit),
        sj.predict_risk_interval(near, X[:20], 3, landmark=2.5),
        atol=1e-4,
    )
    rebuilt = JointModelPredictor.from_parameters(
        dict(zip(model.terms_, model.coef_, strict=True)),
        marker_parameters=model.marker_parameters_,
        baseline_parameters=model.baseline_parameters_,
        random_effects_covariance=model.random_effects_covariance_,
        **{"baseline": "spline", **options, "lag": model.lag},
        knots=model.record_.specification.baselines[0].breaks if options else None,
    )
    assert rebuilt.log_likelihood(far, far_y).sum() == pytest.approx(model.log_likelihood_, abs=1e-3)


def test_sampling_weights_give_the_sandwich_at_any_scale(tables):
    # With no association and a constant hazard, the rate and its sandwich have closed forms.
    (X, y), weight = cohort(*tables), np.random.default_rng(0).uniform(0.2, 3, 200)
    model = JointModelPredictor(["m1"], "1", association=[], baseline="exponential")
    small, large = (model.fit(X, y, sample_weight=scale * weight).summary() for scale in (1, 1000.5))
    pd.testing.assert_frame_equal(small, large, rtol=1e-6)
    events = weight @ y["event"]
    rate = events / (weight @ y["time"])
    se = np.linalg.norm(weight * (y["event"] - rate * y["time"])) / events
    np.testing.assert_allclose(
        small.loc[("baseline", "log(rate)"), ["coef", "se"]], [np.log(rate), se], rtol=1e-4
    )
    table = sj.predict_survival_interval(model, X[:1], [5], landmark=2)
    assert table["se"].item() == pytest.approx(3 * rate * np.exp(-3 * rate) * se, rel=1e-3)
    with pytest.raises(ValueError, match="sandwich"):
        _ = model.aic_


@pytest.mark.parametrize(
    "settings", [{"formula": "x + m1"}, {"formula": "log(m1 + 9):x"}, {"trajectory": "m1"}]
)
def test_a_marker_is_never_its_own_last_value(tables, settings):
    with pytest.raises(sj.DataError, match="marker 'm1' is also named as a covariate"):
        JointModelPredictor(["m1"], **settings).fit(*cohort(*tables))


@pytest.mark.parametrize("random", ["1", "time"])
@pytest.mark.parametrize("family", ["gaussian", "student_t"])
def test_a_marker_without_noise_is_refused(tables, random, family):
    subjects, visits = tables
    aged = visits.assign(
        m1=(50 + 9 * subjects["age"].to_numpy()[visits["id"]] + visits["t"]).astype("float32")
    )
    with pytest.raises(sj.DataError, match=r"'m1'.*no measurement error.*step covariate"):
        JointModelPredictor([Marker("m1", family=family)], random=random).fit(*cohort(subjects, aged))


@pytest.mark.parametrize(("family", "levels"), [("bernoulli", 2), ("ordinal", 3), ("poisson", 4)])
def test_a_grade_that_never_changes_is_refused(tables, family, levels):
    subjects, visits = tables
    with pytest.raises(sj.DataError, match="no measurement error"):
        JointModelPredictor([Marker("m1", family=family)]).fit(
            *cohort(subjects, visits.assign(m1=visits["id"] % levels))
        )


def test_knots_can_be_a_number(tables):
    model = JointModelPredictor(["m1"], knots=3).fit(*cohort(*tables))
    assert len(model.baseline_parameters_["times"]) == 5


def test_a_model_is_its_record_and_holds_no_id(tables):
    subjects, visits = (table.assign(id=table["id"].map("MRN{:04d}".format)) for table in tables)
    X, y = cohort(subjects, visits)
    model = JointModelPredictor(["m1"], trajectory="ns(time, 2)", strata="x").fit(X, y)
    expected = sj.predict_risk_interval(model, X[:9], 3, landmark=2)
    assert b"MRN" not in pickle.dumps(model)
    for copy in pickle.loads(pickle.dumps(model)), JointModelPredictor.from_record(model.record_):
        pd.testing.assert_frame_equal(sj.predict_risk_interval(copy, X[:9], 3, landmark=2), expected)
        pd.testing.assert_frame_equal(copy.summary(), model.summary())


def test_another_unit_of_time_is_refused(tables):
    subjects, visits = tables
    start = pd.Timestamp("2020-01-01")
    dated = (
        subjects.assign(time=start + pd.to_timedelta(subjects["time"] * 365, "D")),
        visits.assign(t=start + pd.to_timedelta(visits["t"] * 365, "D")),
    )
    names = {"id": "id", "visit_time": "t", "event_time": "time", "event": "event", "varying": ["m1"]}
    years, days = (
        sj.make_cohort(*dated, **names, origin=start, time_unit=unit) for unit in ("years", "days")
    )
    model = JointModelPredictor(["m1"]).fit(*years)
    assert model.time_unit_ == "years"
    for use in (
        lambda: model.predict(days[0]),
        lambda: model.log_likelihood(*days),
        lambda: model.simulate(days[0], 9),
    ):
        with pytest.raises(sj.DataError, match="in days"):
            use()


def test_a_score_that_start_stop_rows_thinned_is_refused(tables):
    subjects, visits = tables
    rows = visits.merge(subjects).assign(m1=lambda d: d["m1"].round())
    rows["stop"] = rows.groupby("id")["t"].shift(-1).fillna(rows["time"])
    rows["event"] *= rows["stop"] == rows["time"]
    X, y = sj.from_start_stop(rows, id="id", start="t", stop="stop", event="event", varying=["m1"])
    with pytest.raises(sj.DataError, match="make_cohort"):
        JointModelPredictor(["m1"]).fit(X, y)


def test_a_category_of_integers_takes_plain_ones(tables):
    X, y = cohort(*tables)
    X["stage"] = X.index % 3 + 1
    model = JointModelPredictor(["m1"], trajectory="time + stage", strata="x")
    model.fit(X.astype({"stage": "category", "x": "category"}), y)
    np.testing.assert_array_equal(model.predict(X[:9]), model.predict(X.astype({"stage": "category"})[:9]))


def test_in_a_fold_an_unseen_stratum_and_group_get_the_training_average(tables):
    X, y = cohort(*tables)
    model = JointModelPredictor(["m1"], baseline="exponential", strata="x", covariance_by="x").fit(X, y)
    share = X["x"].value_counts(normalize=True)
    rate = np.prod([model.baseline_parameters_[level]["rate"] ** share[level] for level in (0, 1)])
    average = JointModelPredictor.from_parameters(
        dict(zip(model.terms_, model.coef_, strict=True)),
        marker_parameters=model.marker_parameters_,
        baseline_parameters={"rate": rate},
        random_effects_covariance=sum(model.random_effects_covariance_.loc[k] * share[k] for k in (0, 1)),
    )
    new = sj.as_of(X[:6], 2).assign(x=[7, 0, 7, 1, 7, 7])
    averaging, seen = copy_averaging(model)
    found = averaging.predict_survival_function(new, [5])[:, 0]
    assert seen == {"x": [7]}
    known = (new["x"] < 7).to_numpy()
    np.testing.assert_allclose(
        found[~known], average.predict_survival_function(new[~known], [5])[:, 0], atol=1e-5
    )
    np.testing.assert_array_equal(found[known], model.predict_survival_function(new[known], [5])[:, 0])


SKEWED = {
    "poisson": ({}, [0], np.exp, lambda y, b: stats.poisson.pmf(y, np.exp(b))),
    "negative_binomial": (
        {"size": 2},
        [0, 0],
        np.exp,
        lambda y, b: stats.nbinom.pmf(y, 2, 2 / (2 + np.exp(b))),
    ),
    "bernoulli": ({}, [0, 0, 0, 0], special.expit, lambda y, b: special.expit(-b)),
}


@pytest.mark.parametrize("variance", [0.5, 2.0, 9.0])
@pytest.mark.parametrize("family", SKEWED)
def test_forecasts_follow_a_skewed_posterior(family, variance):
    own, values, mean, density = SKEWED[family]
    model = JointModelPredictor.from_parameters(
        {"value(m)": 0.0},
        marker_parameters={"m": {"Intercept": 0.0, **own}},
        baseline_parameters={"rate": 0.1},
        random_effects_covariance=[[variance]],
        markers=[Marker("m", family=family, trajectory="1", random="1")],
    )
    b = np.linspace(-25, 12, 20001)
    mass = stats.norm.pdf(b, 0, variance**0.5) * np.prod([density(y, b) for y in values], axis=0)
    mass /= mass.sum()
    row = model.predict_markers(one_subject(range(len(values)), 9.0, m=values)[0], [5]).iloc[0]
    assert row["mean"] == pytest.approx(mass @ mean(b), abs=1e-3)
    below = [mass[mean(b) < row[limit]].sum() for limit in ("lower", "upper")]
    np.testing.assert_allclose(below, [0.025, 0.975], atol=0.003)


def test_the_standard_error_honours_its_landmark(tables, fitted):
    X = cohort(*tables)[0][:9]
    expected = fitted.predict_cumulative_incidence_se(sj.as_of(X, 1.5), [4, 6])
    np.testing.assert_array_equal(fitted.predict_cumulative_incidence_se(X, [4, 6], landmark=1.5), expected)
    total = fitted.predict_cumulative_incidence_se(X, [4, 6], landmark=1.5, weights=np.tile([0, 2.0], (9, 1)))
    np.testing.assert_allclose(total, 2 * np.array(expected)[..., 1:], rtol=1e-9)


def test_a_published_spline_takes_its_knots_from_the_parameters(tables):
    X, y = cohort(*tables)
    model = JointModelPredictor(["m1"], trajectory="ns(time, 2)", baseline="weibull").fit(X, y)

    def rebuild(marker_parameters, **options):
        return JointModelPredictor.from_parameters(
            dict(zip(model.terms_, model.coef_, strict=True)),
            marker_parameters=marker_parameters,
            baseline="weibull",
            baseline_parameters=model.baseline_parameters_,
            random_effects_covariance=model.random_effects_covariance_,
            **{"trajectory": "ns(time, 2)", **options},
        )

    for other in (None, sj.as_of(X[:30], 3)):
        found = rebuild(model.marker_parameters_, X=other).log_likelihood(X, y)
        np.testing.assert_allclose(found, model.log_likelihood(X, y), atol=1e-8)
    bare = {"m1": {key: value for key, value in model.marker_parameters_["m1"].items() if key != "basis"}}
    for formula in ("ns(time, 2)", "ns(time, 2, bounds=[0, 10])"):
        with pytest.raises(ValueError, match="knots"):
            rebuild(bare, trajectory=formula)


def test_a_boundary_reached_with_a_handful_of_events_is_not_called_valid():
    subjects, visits = sj.datasets.make_joint(14, random_state=5)
    # A zigzag around each subject's own level shows no slope at all.
    X, y = cohort(subjects, visits.assign(m1=np.sin(visits["id"]) + 0.3 * (-1) ** visits.index.to_numpy()))
    with pytest.warns(sj.BoundaryWarning, match=r"With only \d+ events") as caught:
        JointModelPredictor(["m1"], "1").fit(X, y)
    assert "valid" not in str(caught[0].message)


def test_in_a_fold_a_stratum_without_events_is_predicted_as_an_unseen_one(tables):
    X, y = cohort(*tables)
    X["site"] = np.where(X.index == y.index[y["event"] == 0][0], "rare", np.where(X.index % 2, "a", "b"))
    model, rare = JointModelPredictor(["m1"], strata="site"), X["site"] == "rare"
    with pytest.raises(sj.DataError, match="strata 'rare' have no events"):
        model.fit(X, y)
    found = model.set_params(unseen_levels="average").fit(X, y).predict_survival_function(X[rare], [12])
    np.testing.assert_array_equal(
        found, model.fit(X[~rare], y[~rare]).predict_survival_function(X[rare], [12])
    )


@pytest.mark.parametrize("settings", [{"formula": "x + dose"}, {"trajectory": "time + dose"}])
def test_a_covariate_first_recorded_after_time_0_gets_advice_that_works(tables, settings):
    subjects, visits = tables
    late = visits[visits["t"] > 0].assign(dose=lambda d: d.index % 3)
    names = {"id": "id", "visit_time": "t", "event_time": "time", "event": "event", "baseline": ["x"]}
    data = subjects[subjects["id"].isin(late["id"])], late
    with pytest.raises(sj.DataError, match=r"'dose'.*entry_at_first_visit=True") as caught:
        JointModelPredictor(["m1"], **settings).fit(*sj.make_cohort(*data, **names, varying=["m1", "dose"]))
    assert "StartStopSplitter" not in str(caught.value)
    X, y = sj.make_cohort(*data, **names, varying=["m1", "dose"], entry_at_first_visit=True)
    for rule in ("first_value", "entrants"):
        model = JointModelPredictor(["m1"], pre_entry=rule, **settings).fit(X, y)
        # A new patient's table says nothing of entry.
        new = sj.make_cohort(*data, **names, varying=["m1", "dose"])[0][:5]
        np.testing.assert_allclose(model.predict(new), model.predict(X[:5]), atol=1e-9)


def test_a_published_category_is_stated_in_its_formula():
    X = one_subject([0], 9.0, x="m", m=[1.0])[0]
    term = "C(x, levels=['f', 'm'])"
    model = line_model({f"{term}[T.m]": 0.7, "value(m)": 0.0}, formula=term)
    assert model.predict(X).item() == 0.7
    with pytest.raises(ValueError, match=r"categories of 'C\(x\)' are unknown"):
        line_model({"C(x)[T.m]": 0.7, "value(m)": 0.0}, formula="C(x)")
