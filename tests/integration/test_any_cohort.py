"""A valid cohort of any shape fits and predicts, and each invalid one gets its own error."""

import warnings
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings, strategies as st
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

import sksurvjm as sj

PLAIN = {
    "seed": 0,
    "n": 80,
    "visits": 4,
    "unit": 1,
    "scale": 1,
    "tied": False,
    "events": 0.6,
    "causes": 1,
    "late": False,
    "marker": "noisy",
    "form": "exact",
}
CHOICES = {
    "seed": st.integers(0, 10_000),
    "n": st.sampled_from([80, 50]),
    "visits": st.sampled_from([4, 1]),
    "unit": st.sampled_from([1, 1e-6, 3e7]),
    "scale": st.sampled_from([1, 1e-8, 1e8]),
    "tied": st.booleans(),
    "events": st.sampled_from([0.6, 0.95]),
    "causes": st.sampled_from([1, 2]),
    "late": st.booleans(),
    "marker": st.sampled_from(["noisy", "gaps", "outlier"]),
}
shapes = st.fixed_dictionaries(CHOICES)


def examples(n):
    # Shrinking a failure would refit a model hundreds of times.
    return settings(max_examples=n, deadline=None, derandomize=True, phases=[Phase.generate])


def draw_cohort(**shape):
    """Draw a cohort that differs from `PLAIN` as `shape` says."""
    seed, n, visits, unit, scale, tied, events, causes, late, marker, form = (PLAIN | shape).values()
    rng = np.random.default_rng(seed)
    exit = np.ceil(rng.exponential(3, n)) if tied else rng.exponential(3, n) + 0.01
    entry = late * exit * rng.choice([0, 0.5, 0.999], n)
    event = (rng.random(n) < events) * rng.integers(1, causes + 1, n)
    subjects = pd.DataFrame({"id": range(n), "event": event, "age": rng.normal(size=n) * scale})
    who = np.repeat(np.arange(n), 1 + rng.poisson(visits, n))
    share = rng.choice([0, 0.5, 1], len(who)) if tied else rng.uniform(-0.2, 1, len(who))
    time = exit[who] * share * (np.diff(who, prepend=-1) == 0)
    line = rng.normal(size=n)[who] + rng.normal(size=n)[who] * time / 3
    noisy = line + rng.normal(size=len(who)) / 3
    values = {
        "noisy": noisy,
        "gaps": np.where(rng.random(len(who)) < 0.5, np.nan, noisy),
        "exact": line,
        "constant": np.ones(len(who)),
        "outlier": noisy + 1e4 * (np.arange(len(who)) == 1),
        "absent": np.full(len(who), np.nan),
    }[marker]
    # Some fall on the day of the exit and, if they recur, on each other's.
    ill = np.repeat(np.arange(n), rng.poisson(1, n) if form == "stay" else rng.random(n) < 0.6)
    share = np.minimum(
        rng.choice([0.25, 0.5, 0.75, 1], len(ill)) if tied else rng.uniform(0, 1.1, len(ill)), 1
    )
    table = pd.DataFrame({"id": ill, "time": exit[ill] * share * unit, "event": form})
    after = np.maximum(entry, exit - rng.choice([0, 1, 2], n))
    more = {
        "exact": {},
        "intervals": {"event_after": "after"},
        "relapse": {"events": table},
        "stay": {"events": table, "recurrent": ["stay"]},
    }[form]
    return sj.make_cohort(
        subjects.assign(entry=entry * unit, exit=exit * unit, after=after * unit),
        pd.DataFrame({"id": who, "at": time * unit, "marker": values * scale}),
        id="id",
        visit_time="at",
        event_time="exit",
        entry_time="entry" if late else None,
        event="event",
        event_codes={k: k for k in range(causes + 1)},
        baseline=["age"],
        varying=["marker"],
        duplicates="first",
        **more,
    )


def draw_model(kind, unit=1, outcome=None):
    builder = sj.LandmarkBuilder([0, unit, 2 * unit], 2 * unit, ["mixed_value", "count"], outcome=outcome)
    tree = DecisionTreeClassifier(max_depth=2, min_samples_leaf=10, random_state=0)
    return {
        "start-stop": make_pipeline(sj.StartStopSplitter(initial={"marker": 0}), sj.FrailtyPHRegressor()),
        "landmark": make_pipeline(builder, sj.FrailtyPHRegressor()),
        "classifier": make_pipeline(builder, sj.LandmarkPredictor(tree)),
        "joint": sj.JointModelPredictor(["marker"]),
    }[kind]


@contextmanager
def ignoring(*categories):
    with warnings.catch_warnings():
        for category in categories:
            warnings.simplefilter("ignore", category)
        yield


def check_model(model, X, y, unit, may_diverge=False, event=None):
    """Fit, and check the curves from landmark 1 to time 3. No error, and no NaN, is allowed."""
    # The events have nothing to do with the covariates, so a variance may well be 0.
    with ignoring(sj.BoundaryWarning, *[ConvergenceWarning] * may_diverge):
        model.fit(X, y)
    assert np.isfinite(model.predict(X)).all()
    assert 0 <= model.score(X, y) <= 1
    times = np.array([0, 1, 1.5, 3]) * unit
    if event is not None:
        window = {"landmark": unit, "horizon": 2 * unit, "cause": event}
        risk = sj.predict_risk(model, X, **window)
        assert 0 < sj.dynamic_brier(y, risk, X=X, **window).estimate < 1
        return
    curves = sj.conditional_incidence(model, X, times, unit)
    assert (curves[:, 0, :2] == 1).all()
    assert ((curves >= 0) & (curves <= 1 + 1e-12)).all()
    assert (np.diff(curves[:, 0]) <= 1e-9).all()
    assert_allclose(curves.sum(axis=1), 1)
    assert 0.02 < np.median(curves[:, 0, -1]) < 0.98


@examples(5)
@given(shape=shapes)
def test_every_model(kind, shape):
    wild = shape["marker"] == "outlier"
    check_model(draw_model(kind, shape["unit"]), *draw_cohort(**shape), shape["unit"], wild)


@pytest.mark.parametrize("form", ["intervals", "relapse", "stay"])
@examples(3)
@given(shape=shapes)
def test_every_model_on_histories_and_intervals(kind, form, shape):
    # Each transition needs events of its own.
    shape = shape | {"form": form, "n": 100, "marker": "gaps" if shape["marker"] == "outlier" else "noisy"}
    event = None if form == "intervals" else form
    model = draw_model(kind, shape["unit"], event)
    check_model(model, *draw_cohort(**shape), shape["unit"], event=event)


@pytest.mark.parametrize("frailty", ["gamma", "inverse_gaussian", "positive_stable", "lognormal", "discrete"])
@examples(3)
@given(shape=shapes, baseline=st.sampled_from(["breslow", "weibull", "piecewise", "spline"]))
def test_every_frailty_and_baseline(frailty, shape, baseline):
    if frailty == "positive_stable" and baseline != "breslow":
        shape = shape | {"tied": False}  # whole numbers are intervals, which take this law seconds
    (X, y), model = draw_cohort(**shape), draw_model("start-stop", shape["unit"])
    model[-1].set_params(frailty=frailty, baseline=baseline, cluster="site", pre_entry="first_value")
    check_model(model, X.assign(site=X.index % 10), y, shape["unit"], shape["marker"] == "outlier")


@examples(3)
@given(shape=shapes, form=st.sampled_from(["exact", "intervals"]))
def test_every_ensemble(shape, form):
    shape = shape | {"n": 90, "form": form}
    (X, y), unit = draw_cohort(**shape), shape["unit"]
    models = {kind: draw_model(kind, unit) for kind in ("start-stop", "classifier")}
    grid = {"landmarks": [0, unit], "horizon": 2 * unit, "cv": 2}
    with ignoring(sj.BoundaryWarning, *[ConvergenceWarning] * (shape["marker"] == "outlier")):
        check_model(sj.SuperLearner(models, **grid), X, y, unit)
        check_model(sj.RecalibratedPredictor(models["start-stop"], **grid), X, y, unit)
        result = sj.compare_models(models, X, y, metrics=["auc", "brier", "ici"], verbose=False, **grid)
    assert np.isfinite(result.scores).all(axis=None)


INVALID = [
    *[(kind, {"events": 0}, "no events") for kind in ("start-stop", "landmark", "classifier", "joint")],
    ("start-stop", {"marker": "constant"}, "'marker' is constant"),
    ("landmark", {"marker": "constant"}, "'marker_mixed_value' is constant"),
    ("joint", {"marker": "constant"}, "'marker' is constant"),
    ("start-stop", {"marker": "absent"}, "'marker' is constant"),
    ("landmark", {"marker": "absent"}, "'marker' was never measured"),
    ("classifier", {"marker": "absent"}, "'marker' was never measured"),
    ("joint", {"marker": "absent"}, "'marker' is never measured"),
    ("joint", {"marker": "exact", "visits": 4}, "no measurement error"),
    ("joint", {"visits": 0}, "'time' is constant"),
    ("start-stop", {"n": 1, "events": 1, "causes": 1}, "'age' is constant|one sample"),
    ("joint", {"n": 1, "events": 1, "causes": 1, "visits": 12, "tied": False}, "one sample"),
]


@pytest.mark.parametrize(("kind", "defect", "message"), INVALID)
@examples(2)
@given(shape=shapes)
def test_an_invalid_cohort_gets_its_own_error(kind, defect, message, shape):
    X, y = draw_cohort(**shape | {"marker": "noisy"} | defect)
    with pytest.raises(sj.DataError, match=message):
        draw_model(kind, shape["unit"]).fit(X, y)


def test_an_outlier_that_leaves_no_variance_between_subjects_is_refused():
    X, y = draw_cohort(seed=1424, n=50, visits=1, tied=True, late=True, marker="outlier")
    with pytest.raises(sj.DataError, match="'landmark' is collinear with 'marker_mixed_value'"):
        draw_model("landmark").fit(X, y)


def check_degenerate(model, X, y, unit):
    """Check a fit to next to no information: it may warn and predict NaN, but nothing impossible."""
    with warnings.catch_warnings(record=True) as caught:
        for category in (sj.UndefinedWarning, sj.BoundaryWarning, ConvergenceWarning):
            warnings.simplefilter("always", category)
        assert np.isfinite(model.fit(X, y).predict(X)).all()
        caught.clear()
        curves, score = (
            sj.conditional_incidence(model, X, np.array([0, 1, 1.5, 3]) * unit, unit),
            model.score(X, y),
        )
    if np.isnan(curves).any() or np.isnan(score):
        assert sj.UndefinedWarning in [warning.category for warning in caught]
    assert not (score < 0 or score > 1)
    assert (curves[:, 0, :2] == 1).all()
    assert not ((curves < 0) | (curves > 1 + 1e-12)).any()
    assert not (np.diff(curves[:, 0]) > 1e-9).any()
    total = curves.sum(axis=1)
    assert_allclose(total[~np.isnan(total)], 1)


@examples(6)
@given(shape=shapes, n=st.sampled_from([15, 10]))
def test_a_handful_of_subjects(kind, shape, n):
    shape = shape | {"n": n, "events": 1, "causes": 1, "visits": 4}
    if kind in ("landmark", "classifier"):  # or too few distinct rows would be left to fit at all
        shape |= {"late": False, "tied": False, "marker": "noisy"}
    check_degenerate(draw_model(kind, shape["unit"]), *draw_cohort(**shape), shape["unit"])


def test_random_coefficients_beside_a_coefficient_that_ran_away():
    X, y = draw_cohort(
        seed=409, n=120, visits=0.3, unit=1e-6, tied=True, events=0.1, late=True, marker="gaps"
    )
    model = draw_model("start-stop", 1e-6)
    model[-1].set_params(cluster="site", random="1 + age", pre_entry="first_value")
    check_degenerate(model, X.assign(site=X.index % 2), y, 1e-6)


def test_discrete_frailties_beside_a_huge_hazard():
    X, y = draw_cohort(
        seed=10365, n=120, visits=1, scale=1e-8, events=1, causes=2, late=True, marker="outlier"
    )
    model = draw_model("start-stop")
    model[-1].set_params(frailty="discrete", cluster="site", baseline="exponential")
    model[-1].set_params(pre_entry="first_value", alpha=1.0)
    with ignoring(sj.BoundaryWarning, ConvergenceWarning):
        model.fit(X.assign(site=X.index % 5), y)
    assert np.isfinite(model[-1].frailties_).all(axis=None)


def test_a_gross_outlier_alone_at_risk():
    X, y = draw_cohort(seed=26889, n=15, scale=1e8, events=1, causes=2, marker="outlier")
    check_degenerate(draw_model("start-stop").set_params(frailtyphregressor__frailty="gamma"), X, y, 1)


def test_a_history_with_no_probability_under_a_joint_fit_that_ran_away():
    shape = {"seed": 81230, "n": 6, "visits": 1, "unit": 1e-6, "events": 1, "causes": 2, "marker": "outlier"}
    model = draw_model("joint", 1e-6)
    check_degenerate(model, *draw_cohort(tied=True, late=True, **shape), 1e-6)


def test_risks_that_all_but_underflow(cohort):
    with pytest.warns(sj.UndefinedWarning, match="every predicted risk is 0"):
        found = sj.dynamic_calibration(cohort[1], np.full(len(cohort[1]), 1e-300), landmark=1, horizon=2)
    assert np.isnan(found.observed_over_expected.se)


@examples(20)
@given(
    shape=st.fixed_dictionaries(
        CHOICES
        | {"n": st.sampled_from([40, 15, 1, 2, 3, 6]), "form": st.sampled_from(["exact", "intervals"])}
    ),
    risks=st.lists(st.sampled_from([0.0, 1.0]) | st.floats(0, 1), min_size=1, max_size=9),
)
def test_every_metric_has_a_value_or_says_why_not(shape, risks):
    y, unit = draw_cohort(**shape)[1], shape["unit"]
    for metric in (sj.dynamic_auc, sj.dynamic_concordance, sj.dynamic_scaled_brier, sj.dynamic_calibration):
        with warnings.catch_warnings(record=True, action="always", category=sj.UndefinedWarning) as caught:
            table = metric(y, np.resize(risks, len(y)), landmark=unit, horizon=2 * unit).summary()
        assert len(caught) == table["estimate"].isna().any()
        assert not (table["lower"] > table["estimate"] + 1e-12).any()
        assert not (table["upper"] < table["estimate"] - 1e-12).any()
