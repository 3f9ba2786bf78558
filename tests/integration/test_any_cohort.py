"""Any cohort gives finite, valid output or one of our own errors."""

import re
import traceback
import warnings
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

import sksurvjm as sj

OUR_WARNINGS = (sj.UndefinedWarning, sj.BoundaryWarning, ConvergenceWarning, FitFailedWarning)

shapes = st.fixed_dictionaries(
    {
        "seed": st.integers(0, 10_000),
        "n": st.sampled_from([40, 15, 1, 2, 3, 6]),
        "visits": st.sampled_from([4, 1, 0.3]),
        "unit": st.sampled_from([1, 1e-6, 3e7]),
        "scale": st.sampled_from([1, 1e-8, 1e8]),
        "tied": st.booleans(),
        "events": st.sampled_from([0.6, 1, 0.1]),
        "causes": st.sampled_from([1, 2]),
        "late": st.booleans(),
        "marker": st.sampled_from(["noisy", "gaps", "exact", "constant", "outlier", "absent"]),
    }
)


def draw_cohort(seed, n, visits, unit, scale, tied, events, causes, late, marker):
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
    }
    return sj.make_cohort(
        subjects.assign(entry=entry * unit, exit=exit * unit),
        pd.DataFrame({"id": who, "at": time * unit, "marker": values[marker] * scale}),
        id="id",
        visit_time="at",
        event_time="exit",
        entry_time="entry" if late else None,
        event="event",
        event_codes={k: k for k in range(causes + 1)},
        baseline=["age"],
        varying=["marker"],
        duplicates="first",
    )


def draw_model(kind, unit):
    builder = sj.LandmarkBuilder([0, unit, 2 * unit], 2 * unit, ["mixed_value", "count"])
    tree = DecisionTreeClassifier(max_depth=2, random_state=0)
    return {
        "start-stop": make_pipeline(sj.StartStopSplitter(initial={"marker": 0}), sj.FrailtyPHRegressor()),
        "landmark": make_pipeline(builder, sj.FrailtyPHRegressor()),
        "classifier": make_pipeline(builder, sj.LandmarkPredictor(tree)),
        "joint": sj.JointModelPredictor(["marker"]),
    }[kind]


@contextmanager
def only_our_complaints():
    """Collect our warnings, and pass over a ValueError if one of our own `raise` statements made it."""
    with warnings.catch_warnings(record=True) as caught:
        for category in OUR_WARNINGS:
            warnings.simplefilter("always", category)
        try:
            yield caught
        except ValueError as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            if Path(sj.__file__).parent not in Path(place.filename).parents or "raise" not in place.line:
                raise
            # A comparison quotes its models' errors, which must be ours too.
            assert set(re.findall(r"first with (\w+)", str(error))) <= {"DataError"}


def check_model(model, X, y, unit):
    with only_our_complaints() as caught:
        assert np.isfinite(model.fit(X, y).predict(X)).all()
        caught.clear()
        curves = sj.conditional_incidence(model, X, np.array([0, 1, 1.5, 3]) * unit, unit)
        score = model.score(X, y)
        if np.isnan(curves).any() or np.isnan(score):
            assert sj.UndefinedWarning in [warning.category for warning in caught]
        assert not (score < 0 or score > 1)
        assert (curves[:, 0, :2] == 1).all()
        assert not ((curves < 0) | (curves > 1 + 1e-12)).any()
        assert not (np.diff(curves[:, 0]) > 1e-9).any()
        total = curves.sum(axis=1)
        assert_allclose(total[~np.isnan(total)], 1)


def check_metrics(y, risk, unit):
    for metric in (sj.dynamic_auc, sj.dynamic_concordance, sj.dynamic_scaled_brier, sj.dynamic_calibration):
        with only_our_complaints() as caught:
            table = metric(y, risk, landmark=unit, horizon=2 * unit).summary()
            assert np.isfinite(table["estimate"]).all() or len(caught) == 1
            assert not (table["lower"] > table["estimate"] + 1e-12).any()
            assert not (table["upper"] < table["estimate"] - 1e-12).any()


@settings(max_examples=25, deadline=None, derandomize=True)
@given(shape=shapes)
def test_every_model(kind, shape):
    check_model(draw_model(kind, shape["unit"]), *draw_cohort(**shape), shape["unit"])


@pytest.mark.parametrize("frailty", ["inverse_gaussian", "positive_stable", "lognormal", "discrete"])
@settings(max_examples=8, deadline=None, derandomize=True)
@given(shape=shapes, baseline=st.sampled_from(["breslow", "weibull", "piecewise", "spline"]))
def test_every_frailty_and_baseline(frailty, shape, baseline):
    model = draw_model("start-stop", shape["unit"])
    model[-1].set_params(frailty=frailty, baseline=baseline)
    check_model(model, *draw_cohort(**shape), shape["unit"])


def test_random_coefficients_beside_a_coefficient_that_ran_away():
    X, y = draw_cohort(409, 120, 0.3, 1e-6, 1, tied=True, events=0.1, causes=1, late=True, marker="gaps")
    model = draw_model("start-stop", 1e-6)
    model[-1].set_params(cluster="site", random="1 + age", pre_entry="first_value")
    check_model(model, X.assign(site=X.index % 2), y, 1e-6)


def test_discrete_frailties_beside_a_huge_hazard():
    X, y = draw_cohort(10365, 120, 1, 1, 1e-8, tied=False, events=1, causes=2, late=True, marker="outlier")
    model = draw_model("start-stop", 1)
    model[-1].set_params(frailty="discrete", cluster="site", baseline="exponential")
    model[-1].set_params(pre_entry="first_value", alpha=1.0)
    with only_our_complaints():
        model.fit(X.assign(site=X.index % 5), y)
    assert np.isfinite(model[-1].frailties_).all(axis=None)


def test_a_gross_outlier_alone_at_risk():
    X, y = draw_cohort(26889, 15, 4, 1, 1e8, tied=False, events=1, causes=2, late=False, marker="outlier")
    check_model(draw_model("start-stop", 1), X, y, 1)


def test_a_history_with_no_probability_under_a_joint_fit_that_ran_away():
    X, y = draw_cohort(81230, 6, 1, 1e-6, 1, tied=True, events=1, causes=2, late=True, marker="outlier")
    check_model(draw_model("joint", 1e-6), X, y, 1e-6)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(shape=shapes)
def test_every_ensemble(shape):
    (X, y), unit = draw_cohort(**shape), shape["unit"]
    models = {kind: draw_model(kind, unit) for kind in ("start-stop", "classifier")}
    grid = {"landmarks": [0, unit], "horizon": 2 * unit, "cv": 2}
    check_model(sj.SuperLearner(models, **grid), X, y, unit)
    check_model(sj.RecalibratedPredictor(models["start-stop"], **grid), X, y, unit)
    with only_our_complaints() as caught:
        result = sj.compare_models(models, X, y, verbose=False, **grid)
        assert result.fits["error"].dropna().str.startswith("DataError").all()
        assert np.isfinite(result.scores[["auc", "brier"]]).all(axis=None) or caught


def test_risks_that_all_but_underflow(cohort):
    with pytest.warns(sj.UndefinedWarning, match="every predicted risk is 0"):
        found = sj.dynamic_calibration(cohort[1], np.full(len(cohort[1]), 1e-300), landmark=1, horizon=2)
    assert np.isnan(found.observed_over_expected.se)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(shape=shapes, risks=st.lists(st.sampled_from([0.0, 1.0]) | st.floats(0, 1), min_size=1, max_size=9))
def test_every_metric(shape, risks):
    y = draw_cohort(**shape)[1]
    check_metrics(y, np.resize(risks, len(y)), shape["unit"])
