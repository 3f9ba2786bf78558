import numpy as np
import pandas as pd
import pytest

import sksurvjm as sj
from sksurvjm import JointModelPredictor, Marker
from tests.joint.cohorts import cohort


@pytest.fixture(scope="module")
def tables():
    subjects, visits = sj.datasets.make_joint(150, markers=["gaussian", "ordinal"], random_state=0)
    grade = pd.Categorical.from_codes(visits["m2"], ["none", "mild", "marked", "severe"], ordered=True)
    extra = {
        "sign": visits["m2"] > 1,
        "twin": 3 * visits["m1"] + 1,
        "flat": 2.0,
        "grade": grade,
        "text": grade.astype(str),
    }
    return subjects.assign(copy=2 * subjects["age"], one=1), visits.assign(**extra)


@pytest.mark.parametrize(
    ("markers", "settings", "message"),
    [
        (["sign"], {}, r"'sign' has only the values.*family='bernoulli'"),
        ([Marker("m2", family="bernoulli")], {}, "bernoulli marker 'm2' takes 0 and 1"),
        ([Marker("m1", family="poisson")], {}, "poisson marker 'm1' takes whole numbers"),
        ([Marker("m1", family="ordinal")], {}, "'m1' has more than 20 grades"),
        ([Marker("text", family="ordinal")], {}, "order of the grades of 'text' is unknown"),
        ([Marker("m1", lower_limit=99)], {}, "Every value of 'm1'"),
        (["text"], {}, "'text' holds text"),
        (["flat"], {}, "'flat' is constant"),
        (["m1", "twin"], {}, "'m1' and 'twin' are the same"),
        (["absent"], {}, "no column 'absent'"),
        (["m1"], {"formula": "age + copy"}, "'copy' is collinear with 'age'"),
        (["m1"], {"formula": "one"}, "'one' is constant"),
        (["m1"], {"formula": "x", "strata": "x"}, "'x' is constant"),
        (["m1"], {"trajectory": "time + age + copy"}, "trajectory of 'm1': 'copy' is collinear"),
        (["m1"], {"trajectory": "time + absent"}, "no column 'absent'"),
        (["m1"], {"random": "1", "association": "slope"}, r"'slope\(m1\)' is the same for every subject"),
        (["m1"], {"random": "ns(time, 24)"}, "25 random effects, and the limit is 24"),
        (["m1"], {"strata": "age"}, "the limit is 50"),
    ],
)
def test_unusable_data_is_named(tables, markers, settings, message):
    with pytest.raises(sj.DataError, match=message):
        JointModelPredictor(markers, **{"formula": "x", **settings}).fit(
            *cohort(*tables, ["x", "age", "copy", "one"])
        )


@pytest.mark.parametrize(
    "settings",
    [
        {"markers": []},
        {"markers": ["m1", "m1"]},
        {"markers": [Marker("m1", family="gamma")]},
        {"markers": [Marker("m2", family="poisson", lower_limit=1)]},
        {"association": "level"},
        {"baseline": "breslow"},
        {"baseline": "weibull", "knots": [2]},
        {"covariance": "banded"},
        {"pre_entry": "ignore"},
        {"lag": -1},
        {"alpha": -1},
        {"random": "0"},
        {"integration": "laplace"},
        {"n_samples": 1000},
        {"resolution": 0},
    ],
)
def test_bad_settings_are_refused(tables, settings):
    with pytest.raises(ValueError, match=r"must|need|twice|no knots"):
        JointModelPredictor(**{"markers": ["m1"], **settings}).fit(*cohort(*tables))


def test_outcomes_that_cannot_be_fitted(tables):
    X, y = cohort(*tables)
    model = JointModelPredictor(["m1"])
    with pytest.raises(sj.DataError, match="no events"):
        model.fit(X, y.assign(event=False))
    with pytest.raises(sj.DataError, match="no events of cause 1"):
        model.fit(X, y.assign(event=2 * y["event"]))
    with pytest.raises(sj.DataError, match="make_cohort"):
        model.fit(tables[1], y)


def test_an_ordered_category_and_a_boolean_equal_their_codes(tables):
    X, y = cohort(tables[0], tables[1].assign(code=tables[1]["sign"].astype(int)))
    for family, names in [("ordinal", ("grade", "m2")), ("bernoulli", ("sign", "code"))]:
        a, b = (JointModelPredictor([Marker(name, family=family, random="1")]).fit(X, y) for name in names)
        assert a.log_likelihood_ == b.log_likelihood_
        assert np.isfinite(a.log_likelihood(*a.simulate(X, 10, random_state=0))).all()


def test_subjects_without_measurements_stay_and_use_the_prior(tables):
    subjects, visits = tables
    X, y = cohort(subjects, visits[visits["id"] % 3 > 0])
    model = JointModelPredictor(["m1"]).fit(X, y)
    effects = model.predict_random_effects(X[X.index % 3 == 0])
    assert model.n_subjects_ == 150
    np.testing.assert_allclose(effects.mean, 0, atol=1e-9)
    np.testing.assert_allclose(effects.covariance[0], model.random_effects_covariance_, atol=1e-9)


def test_visits_before_zero_and_at_the_event_count_and_later_ones_do_not(tables):
    subjects, visits = tables[0], tables[1][["id", "t", "m1"]]
    X, y = cohort(subjects, visits)
    model = JointModelPredictor(["m1"]).fit(X, y)
    dead = subjects[subjects["event"] == 1]
    at_event, just_before = (
        JointModelPredictor(["m1"]).fit(
            *cohort(subjects, pd.concat([visits, dead[["id"]].assign(t=dead["time"] - early, m1=2.0)]))
        )
        for early in (0, 1e-8)
    )
    assert at_event.log_likelihood_ == pytest.approx(just_before.log_likelihood_, abs=1e-4)

    early = y.assign(event=y["event"] * (y["time"] < 5), time=y["time"].clip(upper=5))
    whole, cut = (JointModelPredictor(["m1"]).fit(data, early) for data in (X, sj.as_of(X, 5)))
    assert whole.log_likelihood_ == cut.log_likelihood_

    before = cohort(
        subjects, pd.concat([visits, pd.DataFrame({"id": subjects["id"], "t": -1.0, "m1": 5.0})])
    )[0]
    assert (model.predict(sj.as_of(before, 0)) > model.predict(sj.as_of(X, 0))).all()


def test_odd_names_categories_and_column_order(tables):
    subjects, visits = tables[0], tables[1][["id", "t", "m1"]]
    X, y = cohort(subjects, visits)
    plain = JointModelPredictor(["m1"], trajectory="time * x").fit(X, y)
    named = subjects.assign(**{"arm (a+b)": subjects["x"].map({0: "a", 1: "b"}), "âge `y`": subjects["age"]})
    X2, _ = cohort(named, visits.rename(columns={"m1": "log(bili) $"}), ["arm (a+b)", "âge `y`"])
    odd = JointModelPredictor(["log(bili) $"], trajectory="time * `arm (a+b)`").fit(X2, y)
    assert odd.terms_ == ["arm (a+b)[T.b]", "âge `y`", "value(log(bili) $)"]
    assert odd.predict(X2.iloc[[7], ::-1]).item() == pytest.approx(plain.predict(X)[7])


def test_splitting_a_row_changes_nothing():
    heart = sj.datasets.load_heart()
    middle = (heart["start"] + heart["stop"]) / 2
    split = pd.concat([heart.assign(stop=middle, event=0), heart.assign(start=middle)])
    columns = {"id": "id", "start": "start", "stop": "stop", "event": "event", "baseline": ["age"]}
    fits = []
    for table in (heart, split):
        table = table.assign(
            m=np.sin(table["id"]) + 0.3 * np.cos(7 * table["id"]) * table["transplant"].astype(float)
        )
        X, y = sj.from_start_stop(table, **columns, varying=["transplant", "m"])
        fits.append(JointModelPredictor(["m"], "age + transplant", "1", "1").fit(X, y).summary())
    pd.testing.assert_frame_equal(*fits)
