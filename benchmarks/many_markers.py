"""Joint models of many sparse tests, against one of those tests on the same subjects."""

from functools import partial

import numpy as np
import pandas as pd

import sksurvjm as sj
from benchmarks.case import Case, Job
from benchmarks.data import Tables, cohort
from benchmarks.measure import Work
from benchmarks.ours import fitting

ASSOCIATIONS = np.array([0.6, -0.5, 0.4])


def sparse_tests(n: int, n_tests: int, n_factors: int = 5, rng: np.random.Generator | int = 0) -> Tables:
    """Return straight markers, of which a visit measures one in four, and the first three act on the hazard.

    Their levels share `n_factors` factors, and their slopes as many others. A small cohort has fewer tests.
    """
    rng, n_tests = np.random.default_rng(rng), min(n_tests, n // 20)
    loadings = np.random.default_rng(n_tests).normal(size=(n_factors, n_tests))
    loadings *= 0.8 / np.linalg.norm(loadings, axis=0)
    level, slope = rng.normal(size=(2, n, n_factors)) @ loadings + rng.normal(0, 0.6, (2, n, n_tests))
    slope, (x, age) = 0.2 * slope, rng.normal(size=(2, n))
    rate, rise = 0.06 * np.exp(0.4 * x + level[:, :3] @ ASSOCIATIONS), slope[:, :3] @ ASSOCIATIONS
    # A hazard that dies away may never add up to the draw.
    time = np.log(np.maximum(1 + rise * rng.exponential(size=n) / rate, 1e-300)) / rise
    exit = np.minimum(time, np.minimum(rng.exponential(25, n), 8))
    who = np.repeat(np.arange(n), 1 + rng.poisson(1.5 * exit))
    t = exit[who] * rng.random(len(who)) * (np.diff(who, prepend=-1) == 0)
    values = level[who] + slope[who] * t[:, None] + rng.normal(0, 0.8, (len(who), n_tests))
    visits = pd.DataFrame(np.where(rng.random(values.shape) < 0.25, values, np.nan)).add_prefix("m")
    subjects = pd.DataFrame({"id": range(n), "x": x, "age": age, "time": exit, "event": time == exit})
    return {"subjects": subjects, "visits": visits.assign(id=who, t=t)}


def _names(tables: Tables) -> list[str]:
    return list(tables["visits"].columns.drop(["id", "t"]))


def one_test(tables: Tables) -> Work:
    first = tables | {"visits": tables["visits"][["id", "t", "m0"]]}
    return fitting(sj.JointModelPredictor(["m0"]), *cohort(first))


def all_correlated(tables: Tables) -> Work:
    return fitting(sj.JointModelPredictor(_names(tables)), *cohort(tables))


def with_factors(tables: Tables) -> Work:
    names = _names(tables)
    model = sj.JointModelPredictor(names, n_factors=min(10, len(names) // 3), alpha=15, l1_ratio=1)
    fit = fitting(model, *cohort(tables))
    # The lasso's zeros have no standard errors.
    return lambda n_jobs: fit(n_jobs)._replace(se=())


_TWELVE, _SIXTY, _MORE = (partial(sparse_tests, n_tests=k) for k in (12, 60, 120))
CASES = {
    "joint-twelve": Case(
        "Joint fit, 12 sparse tests with a full covariance, {:,} subjects",
        Job(all_correlated, _TWELVE, 3000),
        "Ours, one test",
        Job(one_test, _TWELVE, 3000),
        target=100,
    ),
    "joint-sixty": Case(
        "Joint fit, 60 sparse tests with 10 factors and a lasso, {:,} subjects",
        Job(with_factors, _SIXTY, 3000),
        "Ours, one test",
        Job(one_test, _SIXTY, 3000),
        target=300,
    ),
    "joint-120": Case(
        "The same with 120 tests, {:,} subjects",
        Job(with_factors, _MORE, 3000),
        "Ours, 60 tests",
        Job(with_factors, _SIXTY, 3000),
        target=3,
    ),
}
