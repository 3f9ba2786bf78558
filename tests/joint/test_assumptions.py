"""`check_assumptions`, and the other views of a fit to the markers."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, optimize, stats

import sksurvjm as sj
from sksurvjm import JointModelPredictor, Marker
from sksurvjm.joint._assumptions import _within_subjects
from tests.joint.brute_force import cumulative, effects_grid, weibull
from tests.joint.cohorts import cohort, line_model, one_subject, simulated
from validation.real_markers import draw, true_model


@pytest.mark.parametrize(
    ("kind", "failed"),
    [
        ("straight", []),
        ("wandering", ["straight"]),
        ("unsteady", ["steady"]),
        ("curved", ["linear"]),
        ("visits", ["visits"]),
    ],
)
@pytest.mark.filterwarnings("ignore::sksurvjm.BoundaryWarning")
def test_only_the_assumption_that_fails_is_flagged(kind, failed):
    X, y = draw(true_model(kind), 200, np.random.default_rng(0))
    p = JointModelPredictor(["m"], baseline="exponential").fit(X, y).check_assumptions(X, y).loc["m", "p"]
    assert p.index[p < 0.001].tolist() == failed
    assert p.notna().all()


def test_the_formula_that_is_suggested_can_be_pasted_whatever_the_marker_is_called():
    visits = sj.datasets.load_pbc().query("id <= 60").rename(columns={"log_bili": "log bili"})
    X, y = sj.make_cohort(
        visits, id="id", visit_time="year", event_time="years", event="death", varying=["log bili"]
    )
    checks = JointModelPredictor(["log bili"], "1", random="1").fit(X, y).check_assumptions(X, y)
    formula = checks.loc[("log bili", "linear"), "setting"].removesuffix(" in the formula")
    assert len(JointModelPredictor(["log bili"], formula, random="1").fit(X, y).terms_) == 3


def test_the_tests_within_subjects_equal_likelihood_ratios_written_out():
    rng = np.random.default_rng(1)
    times = [np.sort(rng.uniform(0, 5, rng.integers(1, 9))) for _ in range(40)]
    walks = [np.cumsum(np.sqrt(np.diff(t, prepend=0)) * rng.normal(size=len(t))) for t in times]
    values = [
        rng.normal() + 0.6 * walk + rng.lognormal(-1, 0.4) * rng.normal(size=len(walk)) for walk in walks
    ]
    visits = pd.DataFrame(
        {"id": np.repeat(np.arange(40), list(map(len, times))), "t": np.hstack(times), "m": np.hstack(values)}
    )
    X, y = cohort(pd.DataFrame({"id": np.arange(40), "x": 0.0, "time": 6.0, "event": 1}), visits, ["x"])
    model = line_model()._model
    subjects = model.observed(X, y)
    found = _within_subjects(model, subjects, model.structure.parts[0], subjects.measurements[0])

    def contrasts(ratio):
        for t, value in zip(times, values, strict=True):
            if len(t) > 2:
                free = linalg.null_space([np.ones(len(t)), t])
                covariance = free.T @ (np.eye(len(t)) + ratio * np.minimum.outer(t, t)) @ free
                yield (
                    value @ free @ np.linalg.solve(covariance, value @ free),
                    len(t) - 2,
                    np.linalg.slogdet(covariance)[1],
                )

    def loss(ratio):
        return sum(log_det + df * np.log(square) for square, df, log_det in contrasts(ratio))

    best = optimize.minimize_scalar(loss, bounds=(0, 100))
    squares, df, _ = np.transpose(list(contrasts(best.x)))
    equal = stats.gamma.logpdf(squares, df / 2, scale=2 * squares.sum() / df.sum()).sum()
    mixed = optimize.minimize(
        lambda x: -stats.f.logpdf(squares, df, np.exp(x[0]), scale=df * np.exp(x[1])).sum(), [2, -2]
    )
    np.testing.assert_allclose(
        stats.norm.isf(found) ** 2, [loss(0) - best.fun, -2 * (mixed.fun + equal)], rtol=0.01
    )


@pytest.mark.filterwarnings("ignore::sksurvjm.BoundaryWarning")
def test_what_is_not_assumed_or_cannot_be_tested_is_nan():
    X, y, _ = simulated(100, markers=["gaussian", "bernoulli"])
    markers = [Marker("m1", noise="subject"), Marker("m2", family="bernoulli", association=[])]
    model = JointModelPredictor(markers, "age", random="1", baseline="exponential", visits="informative").fit(
        X, y
    )
    table = model.check_assumptions(X, y, markers=["m2"])
    assert table.index.unique("marker").tolist() == ["m2"]
    assert table["p"].isna().all()
    with pytest.raises(ValueError, match="markers must be among"):
        model.check_assumptions(X, y, markers=["age"])


def test_each_of_many_markers_is_checked_in_a_model_of_its_own():
    X, y, _ = simulated(150, markers=5)
    options = {"formula": "x + age", "baseline": "exponential"}
    many = JointModelPredictor([f"m{k}" for k in range(1, 6)], covariance="block", **options).fit(X, y)
    alone = JointModelPredictor(["m3"], **options).fit(X, y).check_assumptions(X, y)
    pd.testing.assert_frame_equal(many.check_assumptions(X, y, markers=["m3"]), alone, atol=1e-3)


@pytest.mark.parametrize("kind", ["straight", "wandering", "unsteady"])
def test_standardised_residuals_are_standard_normal(kind):
    model = true_model(kind)
    residuals = model.residuals(*draw(model, 200, np.random.default_rng(2)), kind="marker")
    first = residuals["standardised"].xs(0.0, level="time")
    assert residuals["standardised"].std() == pytest.approx(1, abs=0.05)
    assert stats.kstest(first, "norm").pvalue > 0.01


def test_random_effects_given_the_outcome_equal_brute_force():
    t, values = np.array([0.0, 1.0]), np.array([0.9, 0.7])
    b, mass = effects_grid([[0.8, 0.05], [0.05, 0.06]], size=81, reach=7)

    def log_hazard(time):
        return weibull(time) + 0.28 + 0.8 * (0.5 + b[:, 0] + (0.2 + b[:, 1]) * time)

    mass *= stats.norm.pdf(values, 0.5 + b[:, :1] + (0.2 + b[:, 1:]) * t, 0.4).prod(axis=1)
    mass *= np.exp(log_hazard(4.0) - cumulative(log_hazard, 0, 4))
    found = line_model().predict_random_effects(*one_subject(t, 4.0, m=values))
    np.testing.assert_allclose(found.mean.iloc[0], mass @ b / mass.sum(), atol=1e-4)


def test_the_trajectory_display_shows_each_groups_own_means():
    subjects, visits = sj.datasets.make_joint(150, random_state=0)
    X, y = cohort(subjects, visits)
    model = JointModelPredictor(["m1"], baseline="exponential").fit(X, y)
    display = sj.TrajectoryDisplay.from_estimator(model, X, y, by="x", n_bins=1)
    plain = visits.merge(subjects, on="id").groupby("x")["m1"].mean()
    np.testing.assert_allclose(display.means["observed"], plain)
    assert [line.get_label() for line in display.lines_] == [f"x = {value}" for value in plain.index]
    with pytest.raises(ValueError, match="cut it into bands"):
        sj.TrajectoryDisplay.from_estimator(model, X, y, by="age")
