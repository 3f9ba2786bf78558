"""What is measured, against what, and the targets."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from benchmarks import data, ours, peers
from benchmarks.data import Tables
from benchmarks.measure import Answer, Work

PBC_SIZE = 312
R_PACKAGES = ("survival", "coxme")


@dataclass(frozen=True)
class Job:
    """One side of a case. `prepare` is a function of `ours` or `peers`, or names a task of ``peers.R``."""

    prepare: Callable[[Tables], Work] | str
    make: Callable[[int], Tables]
    size: int
    package: str = "sksurvjm"


@dataclass(frozen=True)
class Case:
    """Our job against another: a peer's on the same data, or a smaller one of ours.

    `target` is the least speed-up over a peer, or the most that we may take as a multiple of the smaller job.
    A peer's estimates must be within `tolerance` of ours: in standard errors if it gives them, else outright.
    """

    title: str  # with a field for the size
    job: Job
    against: str
    other: Job
    target: float | None = None
    tolerance: float | None = None
    gigabytes: float | None = None

    def check(self, mine: Answer, theirs: Answer) -> None:
        """Raise an AssertionError unless both sides reached the same answer."""
        has_se, message = np.size(theirs.se) > 0, f"{self.against} gives another answer."
        unit = np.asarray(mine.se) if has_se else 1.0
        scaled = [np.asarray(answer.estimate) / unit for answer in (mine, theirs)]
        np.testing.assert_allclose(*scaled, rtol=0, atol=self.tolerance, equal_nan=False, err_msg=message)
        if has_se:
            np.testing.assert_allclose(mine.se, theirs.se, rtol=0.05, equal_nan=False, err_msg=message)
        if np.size(theirs.log_likelihood):
            maxima = mine.log_likelihood, theirs.log_likelihood
            np.testing.assert_allclose(*maxima, rtol=0, atol=0.01, equal_nan=False, err_msg=message)


def _peer(
    title: str,
    job: Job,
    against: str,
    package: str,
    prepare: Callable[[Tables], Work] | str,
    *,
    tolerance: float,
    target: float | None = None,
) -> Case:
    return Case(title, job, against, Job(prepare, job.make, job.size, package), target, tolerance)


def _growth(title: str, job: Job, *, target: float, gigabytes: float | None = None) -> Case:
    tenth = Job(job.prepare, job.make, job.size // 10)
    return Case(title, job, "Ours, a tenth the size", tenth, target, gigabytes=gigabytes)


_ONE_MARKER = Job(ours.joint_weibull, data.one_marker, 10_000)
_SURPYVAL = ("SurPyval", "surpyval", peers.surpyval_joint)

CASES = {
    "joint": _peer(
        "Joint fit, one marker, Weibull, {:,} subjects", _ONE_MARKER, *_SURPYVAL, target=100, tolerance=0.1
    ),
    "joint-pbc": _peer(
        "The same on PBC, {:,} subjects",
        Job(ours.joint_weibull, data.pbc, PBC_SIZE),
        *_SURPYVAL,
        target=30,
        tolerance=0.1,
    ),
    "joint-five": Case(
        "Joint fit, five markers, {:,} subjects",
        Job(ours.joint_five, data.five_markers, 10_000),
        "Ours, one marker",
        _ONE_MARKER,
        target=15,
    ),
    "joint-binary": Case(
        "PBC log bilirubin, albumin and ascites (Bernoulli), {:,} subjects",
        Job(ours.joint_with_sign, data.pbc, PBC_SIZE),
        "Ours, without ascites",
        Job(ours.joint_two, data.pbc, PBC_SIZE),
        target=30,
    ),
    "joint-million": _growth(
        "Joint fit, default baseline, {:,} subjects",
        Job(ours.joint_default, data.one_marker, 1_000_000),
        target=12,
        gigabytes=4,
    ),
    "risk": _peer(
        "Risk for {:,} subjects",
        Job(ours.risk, data.histories, 10_000),
        *("SurPyval", "surpyval", peers.surpyval_risk),
        target=100,
        tolerance=0.002,
    ),
    "gamma": _peer(
        "Gamma frailty, {:,} rows in clusters of 10, 10 covariates",
        Job(ours.gamma_frailty, data.gamma_clusters, 10_000),
        *("`coxph` with `frailty()`", "survival", "gamma_frailty"),
        target=100,
        tolerance=0.1,
    ),
    # coxme maximises Laplace's approximation of the likelihood.
    "lognormal": _peer(
        "Log-normal frailty, {:,} rows",
        Job(ours.lognormal_frailty, data.lognormal_clusters, 10_000),
        *("coxme", "coxme", "lognormal_frailty"),
        target=20,
        tolerance=0.15,
    ),
    "gamma-million": _growth(
        "Gamma frailty, {:,} rows",
        Job(ours.gamma_frailty, data.gamma_clusters, 1_000_000),
        target=15,
        gigabytes=2,
    ),
    "split": _peer(
        "Tables to start-stop rows, {:,} subjects",
        Job(ours.split, data.one_marker, 100_000),
        *("`tmerge`", "survival", "split"),
        target=20,
        tolerance=0.01,
    ),
    "split-lifelines": _peer(
        "Tables to start-stop rows, {:,} subjects",
        Job(ours.split, data.one_marker, 1_000),
        *("lifelines", "lifelines", peers.lifelines_split),
        tolerance=0.01,
    ),
    "cox": _peer(
        "Time-varying Cox, about {:,} rows",
        Job(ours.cox, data.start_stop, 600_000),
        *("`coxph`", "survival", "cox"),
        target=10,
        tolerance=0.001,
    ),
    "cox-lifelines": _peer(
        "Time-varying Cox, about {:,} rows",
        Job(ours.cox, data.start_stop, 12_000),
        *("lifelines", "lifelines", peers.lifelines_cox),
        tolerance=0.001,
    ),
    "metrics-million": _growth(
        "AUC and Brier with standard errors, {:,} subjects",
        Job(ours.metrics, data.risks, 1_000_000),
        target=15,
    ),
    "metrics-sksurv": _peer(
        "AUC and Brier with standard errors, {:,} subjects",
        Job(ours.metrics, data.risks, 100_000),
        *("scikit-survival (no standard errors)", "sksurv", peers.sksurv_metrics),
        tolerance=1e-6,
    ),
}
