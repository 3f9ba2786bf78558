"""Shared factors, against the dense covariance that they stand for; and the elastic net."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.base import clone

import sksurvjm as sj
from benchmarks.data import cohort as sparse_cohort
from benchmarks.many_markers import sparse_tests
from sksurvjm.joint.factors._log_likelihood import FactorLikelihood
from sksurvjm.joint.likelihood._integration import Integration

pytestmark = pytest.mark.filterwarnings("ignore::sksurvjm.BoundaryWarning")
CASES = ["plain", "causes and entry", "uneven markers", "admissions", "relapse", "visits", "wandering"]


def truth(case, n_markers=3, n_factors=2, dense=False):
    """Return a model with shared factors or, if `dense`, the same one with a full covariance."""
    rng, names = np.random.default_rng(n_markers), [f"m{k}" for k in range(n_markers)]
    markers = [sj.Marker(name) for name in names]
    stated = {name: {"Intercept": k / 2, "time": 0.1, "residual_sd": 0.5} for k, name in enumerate(names)}
    scales = np.tile([1, 0.2], n_markers)
    if case == "uneven markers":
        markers[1:3] = sj.Marker("m1", random="1", family="bernoulli"), sj.Marker("m2", lower_limit=0.0)
        stated["m1"], scales = {"Intercept": 0.2, "time": 0.1}, np.delete(scales, 3)
    loadings = scales[:, None] * rng.normal(size=(len(scales), n_factors)) / np.sqrt(2 * n_factors)
    coef = {"x": 0.4} | {f"value({name})": [0.6, -0.5, 0][min(k, 2)] for k, name in enumerate(names)}
    other = coef | {"value(m0)": -0.3, "value(m2)": 0.2}
    options = {"coef": coef}
    if case == "causes and entry":
        options = {"coef": [coef, other]}
    elif case == "admissions":
        options = {"coef": {"death": coef, "stay": other}, "recurrent": ["stay"]}
        options |= {"frailty_parameters": {"variance": 0.4, "power": 0.7}}
    elif case == "relapse":
        options = {
            "coef": {"start -> death": coef, "start -> ill": other, "ill -> death": coef | {"value(m1)": 0.2}}
        }
    elif case == "visits":
        seen = dict.fromkeys(list(coef)[1:], 0.0) | {"value(m0)": 0.4}
        options["visit_parameters"] = {"coef": seen, "baseline": {"rate": 0.8}, "variance": 0.1}
    elif case == "wandering":
        markers[0], stated["m0"]["process_sd"] = sj.Marker("m0", process="brownian"), 0.4
    return sj.JointModelPredictor.from_parameters(
        **options,
        markers=markers,
        marker_parameters=stated,
        baseline_parameters={"rate": 0.15},
        random_effects_covariance=loadings @ loadings.T + np.diag(scales**2 / 2),
        factor_loadings=None if dense else loadings,
    )


def draw(case, n, seed=0, **sizes):
    rng = np.random.default_rng(seed)
    entry = rng.choice([0, 1.0], n) * (case == "causes and entry")
    subjects = pd.DataFrame({"id": range(n), "x": rng.normal(size=n), "entry": entry})
    visits = subjects[["id"]].assign(t=entry, m0=np.nan)
    X = sj.nest_visits(subjects, visits, id="id", visit_time="t", baseline=["x"], entry_time="entry")
    return truth(case, **sizes).simulate(
        X, 5.0, None if case == "visits" else rng.uniform(0, 5, (n, 5)), random_state=seed
    )


def estimator(case, **options):
    return sj.JointModelPredictor(
        truth(case).markers, baseline="exponential", visits=truth(case).visits, **options
    )


def test_likelihood_equals_a_sum_over_a_grid():
    """Given the measurements, the hazard's level and slope are normal, so two dimensions are left."""
    model, (X, y) = truth("plain"), draw("plain", 6)
    covariance, link = model.random_effects_covariance_.to_numpy(), np.kron([0.6, -0.5, 0], np.eye(2))
    mean, z = (
        np.array([0, 0.1, 0.5, 0.1, 1, 0.1]),
        np.stack(np.meshgrid(*[np.linspace(-7, 7, 90)] * 2)).reshape(2, -1),
    )
    expected, measured = [], model.residuals(X, y, kind="marker")["observed"].unstack("marker")
    for subject, x, event, time in zip(X.index, X["x"], y["event"], y["time"], strict=True):
        table = measured.loc[subject].reset_index()
        design = np.kron(np.eye(3), np.column_stack([np.ones(len(table)), table["time"]]))
        values = table[["m0", "m1", "m2"]].to_numpy().T.ravel()
        marginal = design @ covariance @ design.T + 0.25 * np.eye(len(values))
        gain = covariance @ design.T @ np.linalg.inv(marginal)
        root = np.linalg.cholesky(link @ (covariance - gain @ design @ covariance) @ link.T)
        level, slope = (link @ (mean + gain @ (values - design @ mean)))[:, None] + root @ z
        level += np.log(0.15) + 0.4 * x
        survival = event * (level + slope * time) - np.exp(level) * np.expm1(slope * time) / slope
        prior = -np.sum(z**2, axis=0) / 2
        markers = multivariate_normal(design @ mean, marginal).logpdf(values)
        expected.append(markers + logsumexp(survival + prior) - logsumexp(prior))
    assert_allclose(model.log_likelihood(X, y), expected, atol=1e-4)


@pytest.mark.parametrize("case", CASES)
def test_predictions_equal_those_of_the_full_covariance(case):
    (X, y), models = draw(case, 12), [truth(case, dense=dense) for dense in (False, True)]
    # Beyond four dimensions the integrals are sampled, on other axes in the two models.
    within, known = 1e-4 if case == "plain" else 2e-2, sj.as_of(X[y["time"] > 1.5], 1.5)
    for answer in (
        lambda model: model.log_likelihood(X, y),
        lambda model: model.residuals(X, y),
        lambda model: sj.predict_survival(model, known, [2, 4], landmark=1.5),
        lambda model: model.predict(known),
        lambda model: model.predict_random_effects(known).mean,
        lambda model: model.predict_random_effects(known).covariance,
        lambda model: model.predict_markers(known, [3])[["mean", "lower", "upper"]],
    ):
        assert_allclose(*map(answer, models), atol=within)


@pytest.mark.parametrize("case", CASES[:-1])
def test_derivatives_equal_finite_differences(case):
    model, (X, y) = truth(case)._model, draw(case, 25)
    rng, structure, subjects = np.random.default_rng(0), model.structure, model.observed(X, y)
    weight, at = (
        rng.uniform(0.5, 2, len(X)),
        np.arange(structure.cholesky[0, : structure.n_marker_effects].max() + 1, structure.n_parameters),
    )
    rule = Integration(resolution=2, n_samples=2**14)
    # Each keeps its modes from one pass to the next, which moves the nodes.
    likelihood, other = (FactorLikelihood(structure, subjects, weight, rule, None) for _ in range(2))
    _, gradient, information = likelihood.derivatives(model.parameters, at)
    scores = np.vstack([each for _, each in other.scores_by_slice(model.parameters)])
    assert_allclose(weight @ scores, gradient, atol=1e-8)
    anywhere, hazards = rng.normal(size=(2, len(gradient))) / 10
    hazards[: at[0]] = 0
    up, down = (likelihood.derivatives(model.parameters + step * anywhere)[0] for step in (1e-2, -1e-2))
    assert (up - down) / 2e-2 == pytest.approx(gradient @ anywhere, rel=3e-3)
    up, down = (likelihood.derivatives(model.parameters + step * hazards)[1] for step in (1e-2, -1e-2))
    assert_allclose((down - up)[at] / 2e-2, information @ hazards[at], rtol=5e-3, atol=2e-2)


@pytest.fixture(scope="module")
def cohort():
    return draw("plain", 400)


def test_enough_factors_give_the_fit_of_the_full_covariance(cohort):
    dense, shared = (estimator("plain", n_factors=k).fit(*cohort) for k in (None, 4))
    assert shared.converged_
    assert shared.log_likelihood_ == pytest.approx(dense.log_likelihood_, abs=0.02)
    ours, theirs = (model.summary().loc["hazard"] for model in (shared, dense))
    assert_allclose(ours["coef"], theirs["coef"], atol=0.003)
    assert_allclose(ours["se"], theirs["se"], rtol=0.03)
    assert shared.summary().loc["m0", "se"].isna().all()
    ours, theirs = (
        sj.predict_risk_interval(model, cohort[0][:5], 2, landmark=1) for model in (shared, dense)
    )
    assert_allclose(ours, theirs, atol=0.01)


@pytest.mark.parametrize("sampled", [False, True])
def test_the_errors_allow_for_having_estimated_the_markers(sampled):
    # The tests are sparse, so to take their parameters as known would understate the errors by a tenth.
    X, y = sparse_cohort(sparse_tests(400, 3, 1))
    weight = np.random.default_rng(0).uniform(1, 4, 400) if sampled else None
    model = sj.JointModelPredictor(["m0", "m1", "m2"], "x", random="1", baseline="exponential")
    dense, shared = (clone(model).set_params(n_factors=k).fit(X, y, weight) for k in (None, 1))
    assert_allclose(*(model.summary().loc["hazard", "se"] for model in (shared, dense)), rtol=0.01)


@pytest.mark.parametrize("case", CASES[1:])
def test_fit_reaches_the_likelihood_of_the_truth(case):
    X, y = draw(case, 50 if case == "wandering" else 100)
    model = estimator(case, n_factors=2, n_samples=256).fit(X, y)
    assert model.converged_
    assert model.log_likelihood_ == pytest.approx(model.log_likelihood(X, y).sum(), abs=0.5)
    # Twice the gain is chi-squared, with as many degrees of freedom as there are parameters.
    gain = model.log_likelihood_ - truth(case).log_likelihood(X, y).sum()
    assert 0.4 < 2 * gain / model.n_parameters_ < 1.8


def test_a_lasso_finds_the_two_markers_that_matter_among_twenty():
    X, y = draw("plain", 500, n_markers=20)
    model = sj.JointModelPredictor([f"m{k}" for k in range(20)], n_factors=2, alpha=30, l1_ratio=1).fit(X, y)
    coef = pd.Series(model.coef_, model.terms_)
    assert coef["value(m0)"] > 0.25 and coef["value(m1)"] < -0.25
    assert (coef[3:] == 0).sum() >= 13
    assert (model.summary().loc["hazard", "se"].isna() == (coef == 0)).all()
    true = truth("plain", n_markers=20).random_effects_covariance_
    assert (
        np.corrcoef(model.random_effects_covariance_.to_numpy().ravel(), true.to_numpy().ravel())[0, 1] > 0.97
    )
    file = io.BytesIO()
    sj.save(model, file)
    both = model, sj.load(io.BytesIO(file.getvalue()))
    assert_allclose(*(sj.predict_risk_interval(each, X[:3], 2, landmark=1) for each in both))


@pytest.mark.parametrize("n_factors", [None, 2])
def test_lasso_meets_the_conditions_of_its_maximum(cohort, n_factors):
    """The log-likelihood's slope in a standardised term is `alpha` if it is kept, and less if it is 0."""
    X, y = cohort
    model = estimator("plain", n_factors=n_factors, alpha=25, l1_ratio=1).fit(X, y)
    assert list(model.coef_ != 0) == [True, True, True, False]

    def slope(term):
        coef = pd.Series(model.coef_, model.terms_)
        up, down = (
            sj.JointModelPredictor.from_parameters(
                dict(coef + step * (coef.index == term)),
                marker_parameters=model.marker_parameters_,
                baseline_parameters=model.baseline_parameters_,
                random_effects_covariance=model.random_effects_covariance_,
                factor_loadings=model.factor_loadings_,
            )
            .log_likelihood(X, y)
            .sum()
            for step in (1e-3, -1e-3)
        )
        return (up - down) / 2e-3

    share = y["time"] / y["time"].sum()
    spread = np.sqrt(share @ (X["x"] - share @ X["x"]) ** 2)
    assert slope("x") / spread == pytest.approx(25, rel=0.02)
    measured = model.residuals(X, y, kind="marker")["observed"].groupby("marker").std()
    first, second, third = (slope(f"value({name})") / measured[name] for name in ("m0", "m1", "m2"))
    assert second == pytest.approx(-first, rel=0.1)
    assert abs(third) < first


@pytest.mark.parametrize("n_factors", [None, 1])
def test_adjusted_curves_allow_for_parameters_without_errors(cohort, n_factors, capsys):
    """The curve of copies of one subject is that subject's risk, with only the error of the fit."""
    X, y = (table[:150] for table in cohort)
    model = estimator("plain", n_factors=n_factors, alpha=15, l1_ratio=1, verbose=True).fit(X, y)
    assert ("Turns" if n_factors else "Newton steps") in capsys.readouterr().err
    assert (model.coef_ == 0).any()
    curve = sj.adjusted_curves(model, X.iloc[[0, 0, 0]].reset_index(drop=True), "x", values=[1.0]).at([2])
    one = sj.predict_risk_interval(model, X[:1].assign(x=1.0), 2, landmark=0)
    assert_allclose(curve[["risk", "se"]], one[["estimate", "se"]], rtol=5e-3)


def test_weights_as_counts_equal_repeated_subjects(cohort):
    X, y = (table[:150] for table in cohort)
    counts = np.random.default_rng(0).integers(1, 3, 150)
    copies = (table.iloc[np.repeat(np.arange(150), counts)].reset_index(drop=True) for table in (X, y))
    weighted = estimator("plain", n_factors=1, weight_type="counts").fit(X, y, sample_weight=counts)
    repeated = estimator("plain", n_factors=1).fit(*copies)
    assert_allclose(
        *(model.summary().loc["hazard", ["coef", "se"]] for model in (weighted, repeated)), atol=2e-3
    )
    sampled = estimator("plain", n_factors=1).fit(X, y, sample_weight=counts)
    assert (sampled.summary().loc["hazard", "se"] > repeated.summary().loc["hazard", "se"]).all()


def test_refusals_name_the_setting(cohort):
    with pytest.raises(ValueError, match="with 4, their random effects can already have any covariance"):
        estimator("plain", n_factors=5).fit(*cohort)
    with pytest.raises(ValueError, match="covariance_by"):
        estimator("plain", n_factors=1, covariance_by="x").fit(*cohort)
    with pytest.raises(sj.DataError, match="n_factors="):
        sj.JointModelPredictor([f"m{k}" for k in range(13)]).fit(*draw("plain", 30, n_markers=13))
