"""The benchmark and the simulation study, at a tiny size. No time is asserted."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import hyp1f1
from scipy.stats import multivariate_normal, norm

import sksurvjm as sj
from benchmarks import __main__ as benchmark
from benchmarks.cases import CASES
from benchmarks.measure import Answer, Measurement
from benchmarks.report import case_row, first_use_table
from validation import __main__ as study
from validation.joint import true_model
from validation.report import summarise
from validation.scoring import score, true_accuracy
from validation.study import SCENARIOS, run


def measured(seconds, peak=1e8):
    return Measurement({1: [seconds], 2: [seconds, seconds, 100 * seconds]}, peak, Answer([]))


def test_benchmark_prints_a_row_and_names_a_missing_peer(monkeypatch, capsys):
    case = CASES["metrics-sksurv"]
    monkeypatch.setitem(CASES, "metrics-sksurv", replace(case, other=replace(case.other, package="absent")))
    benchmark.main(["metrics-sksurv", "--scale", "0.005", "--runs", "2"])
    row = capsys.readouterr().out.splitlines()[2]
    assert "500 subjects" in row
    assert row.count(" (2) |") == 2
    assert "skipped: absent is not installed" in row


@pytest.mark.filterwarnings("ignore::sksurvjm.BoundaryWarning")
@pytest.mark.parametrize("name", CASES)
def test_benchmark_case_runs_and_agrees_with_its_peer(name):
    case = CASES[name]
    tables = case.job.make(120)
    mine = case.job.prepare(tables)(1)
    assert np.isfinite(np.concatenate(mine)).all()
    if case.other.package in ("lifelines", "sksurv", "pandas"):
        pytest.importorskip(case.other.package)
        case.check(mine, case.other.prepare(tables)(1))


@pytest.mark.parametrize(
    "theirs",
    [Answer([1.02], [0.1]), Answer([1.0], [0.11]), Answer([np.nan], [0.1]), Answer([1.0], [0.1], [-9.02])],
)
def test_benchmark_refuses_another_answer(theirs):
    CASES["joint"].check(Answer([1.0], [0.1], [-9.0]), Answer([1.005], [0.101], [-9.005]))
    with pytest.raises(AssertionError, match="SurPyval gives another answer"):
        CASES["joint"].check(Answer([1.0], [0.1], [-9.0]), theirs)


@pytest.mark.parametrize(
    ("name", "mine", "other", "met"),
    [
        ("joint", measured(1), measured(301), "yes"),
        ("joint", measured(1), measured(299), "**no**"),
        ("joint-million", measured(11), measured(1), "yes"),
        ("records-wide", measured(1.4, peak=1.4e8), measured(1), "yes"),
        ("records-wide", measured(1.4, peak=1.6e8), measured(1), "**no**"),
        ("joint-million", measured(13), measured(1), "**no**"),
        ("joint-million", measured(11, peak=5e9), measured(1), "**no**"),
    ],
)
def test_benchmark_verdict(name, mine, other, met):
    assert case_row(CASES[name], 10, mine, other).endswith(f"| {met} |")


def test_first_use_verdict():
    times = {"import": 1.0, "first fit": 15.0, "second fit": 0.1}
    assert "| yes |" in first_use_table(times, times, measured(3.4))
    assert "| **no** |" in first_use_table(times, times, measured(3.3))


@pytest.mark.parametrize("command", [benchmark, study])
def test_unknown_name_is_refused(command, capsys):
    with pytest.raises(SystemExit):
        command.main(["nonesuch"])
    assert "named nonesuch" in capsys.readouterr().err


def test_study_reports_every_scenario(monkeypatch, capsys):
    for name, scenario in SCENARIOS.items():
        monkeypatch.setitem(SCENARIOS, name, scenario._replace(n_subjects=scenario.n_subjects // 4))
    study.main(["--replicates", "2", "--population", "200"])
    printed = capsys.readouterr().out
    assert all(f"### {scenario.title}\n" in printed for scenario in SCENARIOS.values())
    assert "Last value carried forward" in printed
    assert "nan" not in printed


def test_a_replicate_depends_on_the_seed_alone():
    short, long, other = (
        run("recurrent", n, 200, seed, 1).replicates for n, seed in [(2, 0), (3, 0), (2, 1)]
    )
    assert short[1].scores[0] == long[1].scores[0] != other[1].scores[0]


def test_an_undefined_interval_is_a_miss():
    intervals = [(1.5, 0.0, 2.0), (3.0, 2.0, 4.0), (1.0, np.nan, np.nan), (0.5, 0.0, 1.5)]
    figures = summarise([score("a", 1.0, *one)] for one in intervals).loc["a"]
    assert (figures["bias"], figures["coverage"]) == (0.5, 50)


def test_true_accuracy_of_uniform_risks():
    assert true_accuracy(np.linspace(0, 1, 5001)) == pytest.approx((5 / 6, 1 / 6), abs=1e-3)


def test_true_risk_equals_integration_on_a_grid():
    subjects, visits, truth = sj.datasets.make_joint(5, random_state=0, return_truth=True)
    X = sj.nest_visits(subjects, visits, id="id", visit_time="t", baseline=["x", "age"], varying=["m1"])
    effects = np.stack(np.meshgrid(np.linspace(-6, 6, 161), np.linspace(-1.2, 1.2, 161)), -1).reshape(-1, 2)
    intercept, slope = (effects + truth.coef["m1"].to_numpy()).T
    x, age, alpha = truth.coef["hazard"]
    expected = []
    for subject in subjects.itertuples():
        weight = multivariate_normal.pdf(effects, cov=truth.covariance)
        for visit in visits[(visits["id"] == subject.id) & (visits["t"] <= 3)].itertuples():
            weight *= norm.pdf(visit.m1, intercept + slope * visit.t, truth.families["m1"]["sigma"])
        rate = truth.rate * np.exp(x * subject.x + age * subject.age + alpha * intercept)
        start, end = (
            weight @ np.exp(-rate * t**truth.shape * hyp1f1(truth.shape, truth.shape + 1, alpha * slope * t))
            for t in (3, 6)
        )
        expected.append(1 - end / start)
    found = sj.predict_risk(true_model(truth), X, 3, landmark=3)
    np.testing.assert_allclose(found, expected, atol=1e-4)
