"""Simulated subjects: their random effects and Brownian motions, and the visits and values that follow."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from sksurvjm.exceptions import DataError, first_few
from sksurvjm.joint._model import Model
from sksurvjm.joint.likelihood._integrands import function_points, hazard_design
from sksurvjm.joint.spec._functions import Motions
from sksurvjm.joint.spec._process import ProcessGrid
from sksurvjm.joint.spec._subjects import CodedSpells, JointSubjects
from sksurvjm.joint.spec._trajectories import SubjectTimes
from sksurvjm.joint.spec._visits import open_to_visits
from sksurvjm.numerics import Array, Index

# A simulation follows a Brownian motion, and the rate of visits, through this many cells of time.
_FINE_CELLS = 192
_MOST_VISITS = 10_000


@dataclass(frozen=True)
class DrawnSubjects:
    """Subjects with the normals `u` of their random effects, and `paths` (subjects, motions, knots)."""

    model: Model
    subjects: JointSubjects
    u: Array
    paths: Array

    @classmethod
    def draw(cls, model: Model, subjects: JointSubjects, rng: np.random.Generator) -> DrawnSubjects:
        structure, n = model.structure, len(subjects)
        if (support := model.record.integration.support) is None:
            u = rng.standard_normal((n, structure.cholesky.shape[2]))
        else:
            u = rng.choice(support.points, n, p=support.weights)
        paths = np.zeros((n, len(structure.wandering), _FINE_CELLS + 1))
        if paths.size:
            steps = np.sqrt(np.diff(_fine_grid(model, subjects).knots))[:, None]
            paths[..., 1:] = np.cumsum(steps * rng.standard_normal(paths[..., 1:].shape), axis=2)
        return cls(model, subjects, u, paths)

    def take(self, chosen: Index) -> DrawnSubjects:
        return DrawnSubjects(self.model, self.subjects.take(chosen), self.u[chosen], self.paths[chosen])

    @property
    def effects(self) -> Array:
        return np.einsum("nab,nb->na", self.model.factors(self.model.parameters, self.subjects.group), self.u)

    def cut(self, spans: CodedSpells) -> CodedSpells:
        """Cut spells wherever a Brownian motion that a hazard sees changes its value."""
        structure = self.model.structure
        return (
            structure.cut_at_motions(spans, _fine_grid(self.model, self.subjects))
            if self.paths.size
            else spans
        )

    def rates(self, subject: Index, time: Array, covariates: Array) -> Array:
        """Return each hazard, and any rate of visits, at some times."""
        model, structure, group = self.model, self.model.structure, self.subjects.group
        t = np.column_stack([np.ones(len(self.u)), self.u])
        kappa = (model.loadings(model.parameters, group)[group] @ t[:, :, None])[:, :, 0]
        logs = np.zeros((len(structure.rates), len(time)))
        for place, design in enumerate(
            hazard_design(structure, self.subjects, subject, time, covariates, structure.rates)
        ):
            own = kappa[:, structure.columns(structure.block(place))][subject]
            logs[place] = np.sum(design[:, : own.shape[1]] * own, axis=1)
        if structure.functions.terms:
            points = function_points(structure, self.subjects, subject, time, covariates)
            motions = Motions(_fine_grid(model, self.subjects), list(self.paths.swapaxes(0, 1)[..., None]))
            logs += structure.functions.log_ratios(
                model.parameters, points, self.effects[subject, :, None], motions
            )[..., 0]
        return np.exp(np.minimum(logs, 300))

    def visits(self, exit: Array, rng: np.random.Generator) -> tuple[Index, Array]:
        """Draw the subject and the time of each informative visit between entry and `exit`."""
        past, edges = self.subjects.past, _fine_grid(self.model, self.subjects).edges
        past = past._replace(stop=np.minimum(past.stop, exit[past.subject]))
        past = past.where(open_to_visits(past.pre_entry, past.uncertain) & (past.start < past.stop))
        past = past.cut(np.repeat(np.arange(len(edges)), edges.shape[1]), edges.ravel())
        length = past.stop - past.start
        expected = self.rates(past.subject, past.start + length / 2, past.covariates)[-1] * length
        if (crowded := np.bincount(past.subject, expected, len(exit)) > _MOST_VISITS).any():
            raise DataError(
                f"Subjects {first_few(self.subjects.ids[crowded])} would have over {_MOST_VISITS} visits, "
                "the limit. Check the rate of visits, or shorten follow_up."
            )
        piece = np.repeat(np.arange(len(length)), rng.poisson(expected))
        return past.subject[piece], past.start[piece] + length[piece] * rng.random(len(piece))

    def measure(self, marker: int, subject: Index, time: Array, rng: np.random.Generator) -> Array:
        """Draw one marker's measurements, on its family's scale, at points sorted by subject and time."""
        structure, parameters, effects = self.model.structure, self.model.parameters, self.effects[subject]
        part = structure.parts[marker]
        basis = structure.trajectories.values(
            part.basis, SubjectTimes(self.subjects.covariates, subject, time)
        )
        true = part.predictor(basis, parameters, effects)
        if part.process is not None:
            true += parameters[part.process] * self._motion(
                structure.wandering.index(marker), subject, time, rng
            )
        values = part.family.draw(parameters[part.own], true, rng)
        return values if part.noise is None else true + (values - true) * np.exp(effects[:, part.noise])

    def _motion(self, process: int, subject: Index, time: Array, rng: np.random.Generator) -> Array:
        """Draw a motion between its knots: their line, plus a free motion less its own line."""
        grid, path = _fine_grid(self.model, self.subjects), self.paths[:, process]
        cell, share = grid.locate(subject, time)
        run, width = subject * _FINE_CELLS + cell, np.diff(grid.knots)[subject, cell]
        first, last = np.diff(run, prepend=-1) > 0, np.diff(run, append=-1) != 0
        passed = np.where(first, share, np.diff(share, prepend=0))
        free = (
            pd.Series(np.sqrt(passed * width) * rng.standard_normal(len(run)))
            .groupby(run)
            .cumsum()
            .to_numpy()
        )
        ends = free[last] + np.sqrt((1 - share) * width)[last] * rng.standard_normal(last.sum())
        bridge = free - share * ends[np.cumsum(first) - 1]
        return (1 - share) * path[subject, cell] + share * path[subject, cell + 1] + bridge


def _fine_grid(model: Model, subjects: JointSubjects) -> ProcessGrid:
    return ProcessGrid.over_follow_up(model.structure.origin, subjects.entry, subjects.end, _FINE_CELLS)
