"""Posteriors that are skewed, heavy-tailed or wide, and the work that a fit spends on them."""

from contextlib import contextmanager

import numpy as np
import pytest
from scipy import special, stats
from sklearn.exceptions import ConvergenceWarning

import sksurvjm as sj
from sksurvjm.joint.kernels import posterior_nodes, summarise
from sksurvjm.joint.kernels.shapes import EXPONENTIAL
from sksurvjm.joint.likelihood._integrands import build_integrands, follow_up_points
from sksurvjm.joint.likelihood._integration import Integration
from sksurvjm.joint.likelihood._log_likelihood import JointLikelihood
from sksurvjm.joint.spec.families import FAMILIES, DensityTerm, Family
from sksurvjm.joint.spec.families._family import DensityRows
from tests.joint.brute_force import cumulative, effects_grid, weibull
from tests.joint.cohorts import line_model, one_subject, simulated


@contextmanager
def passes():
    """Record each pass over the subjects, as its nodes per subject and whether it found the information."""
    seen, call = [], JointLikelihood.__call__

    def recording(self, parameters, integration=None, with_information=True):
        result = call(self, parameters, integration, with_information)
        seen.append((self.n_nodes, with_information))
        return result

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(JointLikelihood, "__call__", recording)
        yield seen


@pytest.mark.parametrize(
    ("family", "own", "values", "density"),
    [
        (
            "student_t",
            {"residual_scale": 0.3, "df": 2.5},
            [0.2, 3.5, 2.9],
            lambda y, m: stats.t.pdf(y, 2.5, m, 0.3),
        ),
        ("bernoulli", {}, [1, 1, 1], lambda y, m: special.expit(m)),
    ],
)
def test_samples_equal_brute_force_where_the_mode_misleads(family, own, values, density):
    covariance, times = [[4.0, 0.2], [0.2, 0.3]], [0.0, 1.0, 3.0]
    b, mass = effects_grid(covariance, size=301)
    line = [0.5 + b[:, 0] + (0.2 + b[:, 1]) * t for t in times]
    mass = mass * np.prod([density(y, m) for y, m in zip(values, line, strict=True)], axis=0)
    exact = np.log(
        mass @ np.exp(-cumulative(lambda t: weibull(t) + 0.1 * (line[0] + (line[1] - line[0]) * t), 0, 4))
    )
    model = line_model({"value(m)": 0.1}, family, own, covariance, integration="sampling", n_samples=4096)
    assert model.log_likelihood(*one_subject(times, 4.0, event=0, m=values)).item() == pytest.approx(
        exact, abs=1e-3
    )


@pytest.mark.parametrize("family", ["student_t", "bernoulli"])
def test_a_sampled_fit_is_that_of_far_more_nodes_at_a_fraction_of_the_work(family):
    X, y, _ = simulated(100, markers=["gaussian", family, family][family == "student_t" :])
    names = ["gaussian", family, family][family == "student_t" :]
    markers = [sj.Marker(f"m{k + 1}", family=name) for k, name in enumerate(names)]
    with passes() as seen:
        usual = sj.JointModelPredictor(markers, baseline="weibull", covariance="block").fit(X, y)
    fine = sj.JointModelPredictor(markers, baseline="weibull", covariance="block", n_samples=8192).fit(X, y)
    assert usual.converged_
    assert usual.log_likelihood_ == pytest.approx(fine.log_likelihood_, abs=0.05)
    a, b = usual.summary(), fine.summary()
    assert (abs(a["coef"] - b["coef"]) < 0.05 * b["se"]).all()
    assert sum(nodes for nodes, information in seen if information) < 6000
    assert sum(nodes for nodes, _ in seen) < 40_000


def test_a_subjects_sample_depends_on_no_one_else():
    model = line_model({"value(m)": 0.5}, integration="sampling")
    X, y = sj.make_cohort(
        *(t.rename(columns={"m1": "m"}) for t in sj.datasets.make_joint(40, random_state=0)),
        id="id",
        visit_time="t",
        event_time="time",
        event="event",
        varying=["m"],
    )
    together = model.log_likelihood(X, y)
    np.testing.assert_allclose(model.log_likelihood(X[::-3], y[::-3]), together[::-3], rtol=1e-12)


def test_a_separating_covariate_is_reported_in_a_few_passes():
    X, y, _ = simulated(100, markers=["gaussian", "bernoulli", "bernoulli"])
    markers = ["m1", sj.Marker("m2", family="bernoulli"), sj.Marker("m3", family="bernoulli")]
    model = sj.JointModelPredictor(markers, baseline="weibull", covariance="diagonal")
    with passes() as seen, pytest.warns(ConvergenceWarning, match="of 'x'.*infinite") as caught:
        model.fit(X.assign(x=1.0 * y["event"]), y)
    assert "max_iter" not in str(caught[0].message)
    assert len(seen) < 60
    assert max(nodes for nodes, _ in seen) < 2000


def test_the_nodes_of_a_posterior_have_its_moments():
    X, y, _ = simulated(60)
    model = sj.JointModelPredictor(["m1"], baseline="weibull").fit(X, y)._model
    subjects = model.observed(X, y)
    units = build_integrands(model.structure, subjects, follow_up_points(model.time_quadrature, subjects))
    problem = model.problem(units, model.parameters)[:3]
    problem += (Integration("sampling", n_samples=8192).rules(problem[2]),)
    runs, moments = list(posterior_nodes(*problem)), []
    for run in runs:
        for basis, start, stop in zip(run.basis, run.starts, run.starts[1:], strict=False):
            t = basis @ run.points[:, start:stop]
            moments.append(t * run.mass[start:stop] @ t.T)
    assert len(runs) > 1
    np.testing.assert_allclose(moments, summarise(*problem).moments, atol=1e-12)


def test_a_new_family_needs_only_its_class(monkeypatch):
    monkeypatch.setitem(FAMILIES, "waiting", None)

    class Waiting(Family, name="waiting"):
        """Exponential waiting times with mean ``exp(predictor)``."""

        discrete = False

        def blocks(self, own):
            return [DensityTerm(EXPONENTIAL)]

        def rows(self, y):
            return [DensityRows(np.arange(len(y)), -1.0, 0.0, y)]

        def tilt(self, y):
            return -np.ones(len(y))

    times, values = [0.0, 1.0, 3.0], [0.4, 3.1, 2.2]
    b, mass = effects_grid([[0.8, 0.05], [0.05, 0.06]])
    for t, value in zip(times, values, strict=True):
        mass = mass * stats.expon.pdf(value, scale=np.exp(0.5 + b[:, 0] + (0.2 + b[:, 1]) * t))
    exact = np.log(mass.sum()) - 0.05 * 4**1.4
    model = line_model({"value(m)": 0.0}, "waiting", {})
    assert model.log_likelihood(*one_subject(times, 4.0, event=0, m=values)).item() == pytest.approx(
        exact, abs=1e-4
    )
