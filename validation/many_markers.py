"""The scenario of a joint model with shared factors."""

import numpy as np

import sksurvjm as sj
from benchmarks.data import cohort
from benchmarks.many_markers import ASSOCIATIONS, sparse_tests
from validation.scoring import Replicate, score_parameters

N_TESTS = 8


class SharedFactors:
    """Eight sparse tests, whose levels share one factor and whose slopes share another."""

    rival = ""

    def __init__(self, n_subjects: int, population: int, rng: np.random.Generator) -> None:
        self.n_subjects = n_subjects

    def replicate(self, rng: np.random.Generator) -> Replicate:
        tables = sparse_tests(self.n_subjects, N_TESTS, 1, rng)
        (X, y), tests = cohort(tables), list(tables["visits"].columns.drop(["id", "t"]))
        model = sj.JointModelPredictor(tests, n_factors=2).fit(X, y)
        truth = {"x": 0.4} | {f"value(m{k})": value for k, value in enumerate([*ASSOCIATIONS, 0])}
        scores = score_parameters(model.summary(), {("hazard", term): value for term, value in truth.items()})
        return Replicate(model.converged_, model.at_boundary_, y["event"].sum(), scores, [])
