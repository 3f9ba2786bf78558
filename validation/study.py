"""The scenarios, and the running of their replicates."""

import warnings
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed
from sklearn.exceptions import ConvergenceWarning
from tqdm import tqdm

import sksurvjm as sj
from validation import paper
from validation.alerts import Alerts
from validation.centres import Centres, JointCentres
from validation.curves import Confounded, Randomised
from validation.fine_gray import Subdistribution
from validation.frailty import Recurrences, Truncation
from validation.histories import Admissions, Examinations, IllnessDeath, Relapses
from validation.joint import Joint
from validation.many_markers import SharedFactors
from validation.real_markers import Assumptions, RealMarker
from validation.scoring import Replicate
from validation.unseen import Dementia, Grades, JointDementia, ShorterFollowUp

_BATCH = 25  # replicates to a task, since each task is sent the scenario's new subjects


class Scenario(NamedTuple):
    title: str
    build: Callable[..., Any]
    n_subjects: int
    replicates: int


SCENARIOS = {
    "truncation": Scenario("Frailty, heavy truncation", Truncation, 1500, 2000),
    "recurrent": Scenario("Frailty, recurrent events", Recurrences, 500, 2000),
    "centres": Scenario("Frailty, nested and crossed centres", Centres, 3000, 300),
    "centres-joint": Scenario("Joint, twenty centres", JointCentres, 500, 300),
    "one-marker": Scenario("Joint, one marker", Joint, 500, 1000),
    "three-markers": Scenario("Joint, three markers", partial(Joint, markers=3), 500, 1000),
    "competing": Scenario("Joint, competing causes", partial(Joint, n_causes=2), 500, 1000),
    "delayed-entry": Scenario("Joint, delayed entry", partial(Joint, max_entry=5), 500, 1000),
    "binary": Scenario("Joint, binary marker", partial(Joint, markers=["bernoulli"]), 500, 1000),
    "factors": Scenario("Joint, eight markers with two factors", SharedFactors, 500, 200),
    "wandering": Scenario("Joint, a wandering marker", partial(RealMarker, kind="wandering"), 300, 150),
    "unsteady": Scenario("Joint, a noise for each subject", partial(RealMarker, kind="unsteady"), 300, 150),
    "curved": Scenario("Joint, a U-shaped risk", partial(RealMarker, kind="curved"), 300, 200),
    "visits": Scenario("Joint, informative visits", partial(RealMarker, kind="visits"), 300, 200),
    "assumptions": Scenario("Joint, tests of its assumptions", Assumptions, 300, 200),
    "trial": Scenario("Cox, tests and contrasts", paper.Trial, 500, 2000),
    "changing": Scenario("Cox, a changing effect", paper.ChangingEffect, 500, 2000),
    "imputation": Scenario("Cox, pooled imputations", paper.Imputation, 500, 1000),
    "few-clusters": Scenario("Cox, eight clusters", paper.FewClusters, 500, 2000),
    "survey": Scenario("Cox, sampling weights", paper.Survey, 500, 2000),
    "fine-gray": Scenario("Fine-Gray", Subdistribution, 500, 500),
    "fine-gray-entry": Scenario(
        "Fine-Gray, late entry and censoring by arm", partial(Subdistribution, late=True), 600, 1000
    ),
    "alerts": Scenario("Alerts, and a difference between groups", Alerts, 600, 1000),
    "adjusted": Scenario("Adjusted curves, Cox", Confounded, 500, 200),
    "adjusted-competing": Scenario(
        "Adjusted curves, competing causes", partial(Confounded, competing=0.1), 500, 200
    ),
    "adjusted-spline": Scenario("Adjusted curves, spline", partial(Confounded, baseline="spline"), 500, 200),
    "observed-centres": Scenario(
        "Observed curves, 30 centres", partial(Randomised, design="centres"), 600, 2000
    ),
    "observed-yearly": Scenario(
        "Observed curves, yearly visits", partial(Randomised, design="yearly"), 500, 500
    ),
    "observed-irregular": Scenario(
        "Observed curves, irregular visits", partial(Randomised, design="irregular"), 500, 500
    ),
    "illness": Scenario("Cox, illness and death", IllnessDeath, 1000, 1000),
    "illness-joint": Scenario("Joint, illness and death", partial(IllnessDeath, joint=True), 600, 500),
    "relapses": Scenario("Cox, relapses and remissions", Relapses, 600, 200),
    "grades": Scenario("Spline, states at examinations", Grades, 800, 100),
    "dementia": Scenario("Spline, illness at examinations and death", Dementia, 1000, 200),
    "dementia-joint": Scenario("Joint, illness at examinations and death", JointDementia, 600, 100),
    "shorter-follow-up": Scenario("Spline, relapse followed for less long", ShorterFollowUp, 1000, 200),
    "admissions": Scenario("Frailty, admissions and death", Admissions, 600, 1000),
    "admissions-joint": Scenario("Joint, admissions and death", partial(Admissions, joint=True), 500, 500),
    "examinations": Scenario("Spline, examinations", Examinations, 1000, 500),
    "examinations-joint": Scenario("Joint, examinations", partial(Examinations, joint=True), 600, 1000),
}


class Result(NamedTuple):
    scenario: Scenario
    rival: str
    replicates: list[Replicate]


def run(name: str, replicates: int | None, population: int, seed: int, n_jobs: int) -> Result:
    """Each replicate has a seed of its own, so none depends on `n_jobs` or on what else is run."""
    scenario = SCENARIOS[name]
    count = replicates or scenario.replicates
    first, *seeds = np.random.SeedSequence([seed, zlib.crc32(name.encode())]).spawn(count + 1)
    design = scenario.build(scenario.n_subjects, population, np.random.default_rng(first))
    tasks = [delayed(_batch)(design, seeds[start : start + _BATCH]) for start in range(0, count, _BATCH)]
    batches = tqdm(Parallel(n_jobs, return_as="generator")(tasks), name, len(tasks), False, disable=None)
    return Result(scenario, design.rival, [one for batch in batches for one in batch])


def _batch(design: Any, seeds: list[np.random.SeedSequence]) -> list[Replicate]:
    with warnings.catch_warnings():
        # Both are counted in the table.
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.simplefilter("ignore", sj.BoundaryWarning)
        return [design.replicate(np.random.default_rng(seed)) for seed in seeds]
