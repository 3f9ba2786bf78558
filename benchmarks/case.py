"""A case of the benchmark: our job, the one that it is set against, and the target."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from benchmarks.data import Tables
from benchmarks.measure import Answer, Work

PBC_SIZE = 312
R_PACKAGES = ("survival", "coxme", "msm")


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
    memory_too: bool = False  # whether `target` also bounds the ratio of the peak memories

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


def beside_peer(
    title: str,
    job: Job,
    against: str,
    package: str,
    prepare: Callable[[Tables], Work] | str,
    *,
    tolerance: float,
    target: float | None = None,
    gigabytes: float | None = None,
) -> Case:
    return Case(title, job, against, Job(prepare, job.make, job.size, package), target, tolerance, gigabytes)


def growth(title: str, job: Job, *, target: float | None = None, gigabytes: float | None = None) -> Case:
    tenth = Job(job.prepare, job.make, job.size // 10)
    return Case(title, job, "Ours, a tenth the size", tenth, target, gigabytes=gigabytes)
