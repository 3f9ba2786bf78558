"""What subjects' own pasts say about a frailty, and what that does to their future hazards."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sksurvjm.frailty._record import FrailtyRecord, Hazard
from sksurvjm.frailty.laws import Cells, Law, Powered, sum_by
from sksurvjm.frailty.predict._covariate_paths import CovariatePaths
from sksurvjm.frailty.predict._increments import UNPERTURBED, HazardIncrements, Perturbation, clock_of
from sksurvjm.hazard import ragged
from sksurvjm.numerics import Array, Index

# A positive stable frailty has a finite mean only after some exposure.
_LEAST_HAZARD = 1e-12
N_SAMPLED = 1024


@dataclass(frozen=True)
class FrailtyPosterior:
    """Each subject's frailty given their past: the prior `law`, their events, and their cumulative hazard.

    The events are in `cells`, and `exposure` holds the cumulative hazard of each cell.
    """

    law: Law
    parameters: Array
    cells: Cells
    exposure: Array

    def take(self, subjects: Index) -> FrailtyPosterior:
        """Return the posteriors of some subjects, who may repeat."""
        cells, source = self.cells.take(subjects)
        return replace(self, cells=cells, exposure=self.exposure[source])

    def prior(self) -> FrailtyPosterior:
        """Return the posteriors of as many subjects without a past."""
        return replace(
            self, cells=replace(self.cells, events=0 * self.cells.events), exposure=0 * self.exposure
        )

    @cached_property
    def nodes(self) -> tuple[Array, Array]:
        """Each power of a `Powered` frailty at the nodes, (n, n_powers, n_nodes), and the nodes' weights."""
        return self.law.atoms(self.cells, self.exposure, self.parameters, self.cells.design)

    def atoms(self, design: Array) -> tuple[Array, Array]:
        """Return a quadrature: multipliers, (n, n_nodes, n_pieces or 1), and weights, (n, n_nodes)."""
        values, weights = self.law.atoms(self.cells, self.exposure, self.parameters, design)
        return values.transpose(0, 2, 1), np.broadcast_to(weights, (len(values), weights.shape[1]))

    def mean(self, hazard: Hazard, design: Array) -> Array:
        """Return the mean multiplier of a hazard, of shape (n, n_pieces or 1)."""
        if isinstance(self.law, Powered):
            return np.sum(self.nodes[0][:, hazard.power] * self.nodes[1], axis=1, keepdims=True)
        exposure = np.maximum(self.exposure, _LEAST_HAZARD)
        return self.law.mean(self.cells, exposure, self.parameters, design)

    def marginal(self, future: Array, design: Array) -> Array:
        """Return a hazard on each piece, averaged over the frailty of those still without its event."""
        log_survival = self.law.log_survival(self.cells, self.exposure, self.parameters, future, design)
        return np.maximum(-np.diff(log_survival, axis=1, prepend=0), 0) * (future > 0)


class FrailtySample:
    """Combinations of the nodes of several independent frailties, since all of them would be too many.

    They are a Sobol' sample, weighted so that each frailty on its own keeps nearly its exact quadrature.
    """

    def __init__(self, posteriors: Mapping[int, FrailtyPosterior], design: Array) -> None:
        from scipy.stats import qmc

        points = qmc.Sobol(len(posteriors), scramble=False).random(N_SAMPLED) + 0.5 / N_SAMPLED
        self._design, self._nodes, self._counts = design, dict[int, Index](), dict[int, Index]()
        for (key, posterior), levels in zip(posteriors.items(), points.T, strict=True):
            below = np.cumsum(posterior.atoms(design)[1], axis=1)
            self._nodes[key] = nodes = np.array([np.searchsorted(own[:-1], levels) for own in below])
            self._counts[key] = np.array([np.bincount(own)[own] for own in nodes])

    def multipliers(self, key: int, posterior: FrailtyPosterior) -> Array:
        """Return one frailty at each point of the sample, as (n, n_points, n_pieces or 1)."""
        return np.take_along_axis(posterior.atoms(self._design)[0], self._nodes[key][..., None], axis=1)

    def weights(self, posteriors: Mapping[int, FrailtyPosterior]) -> Array:
        """Return the weight of each subject's points."""
        weights = np.ones(())
        for key, nodes in self._nodes.items():
            exact = np.take_along_axis(posteriors[key].atoms(self._design)[1], nodes, axis=1)
            weights = weights * exact * N_SAMPLED / self._counts[key]
        return weights / weights.sum(axis=1, keepdims=True)


class PastExposure:
    """The events and the time at risk, up to the landmark, of the hazards that share one frailty."""

    def __init__(self, record: FrailtyRecord, hazard: Hazard, paths: CovariatePaths) -> None:
        self.frailty, self._cluster = hazard.frailty, paths.cluster
        self._centres = None if paths.centres is None else paths.centres[:, hazard.place]
        owner, place = ragged(paths.current - paths.first)
        rows, transitions = paths.first[owner] + place, paths.transitions
        self.increments: list[HazardIncrements] = []
        parts = []
        for own in record.hazards if record.shared else [hazard]:
            at_risk = paths.at_risk(own, rows)
            row, subject = rows[at_risk], owner[at_risk]
            start, stop, origin = paths.start[row], paths.stop[row], paths.origin(own, row)
            if transitions.has_history and transitions.recurs[own.place]:
                start = np.clip(paths.entry[row], start, stop)
            edges = clock_of(own, np.column_stack([start, stop]), origin[:, None])
            self.increments.append(HazardIncrements(own, paths, subject, row[:, None], edges))
            # A second event of one day ends a row that began in another state.
            extra = ~at_risk & (paths.events[own.place, rows] > 0)
            parts.append([(rows[chosen], owner[chosen], own) for chosen in (at_risk, extra)])
        groups = [part[side] for side in (0, 1) for part in parts]
        row, subject = (np.concatenate([group[k] for group in groups]) for k in (0, 1))
        events = np.concatenate([paths.events[own.place, chosen] for chosen, _, own in groups])
        if isinstance(law := self.frailty.law, Powered):
            power = np.concatenate([np.full(len(chosen), own.power) for chosen, _, own in groups])
            self._cells, self._cell = law.cells(subject, len(paths), events, power)
        else:
            self._cells, self._cell = Cells.group(subject, len(paths), events, paths.design[row])

    def posterior(self, change: Perturbation = UNPERTURBED) -> FrailtyPosterior:
        """Return each subject's posterior: given their own past or, if they have one, their cluster's."""
        frailty, cells, n = self.frailty, self._cells, len(self._cluster)
        amounts = np.concatenate([change.amounts(own) for own in self.increments])
        exposure = sum_by(self._cell[: len(amounts)], amounts, len(cells.events))
        parameters = frailty.parameters if change.frailty_parameters is None else change.frailty_parameters
        if self._centres is not None and not frailty.law.is_none:
            # Only a subject with a new centre is surely not in training, where their past has counted.
            new = self._cluster < 0
            own = Cells(cells.events * new, cells.cluster, self._centres)
            return FrailtyPosterior(frailty.law, parameters, own, exposure * new)
        if not (self._cluster >= 0).any() or frailty.law.is_none:
            return FrailtyPosterior(frailty.law, parameters, cells, exposure)
        assert frailty.cells is not None and frailty.cell_hazard is not None
        both = Cells(
            np.append(cells.events, frailty.cells.events),
            np.append(cells.cluster, frailty.cells.cluster + n),
            np.vstack([cells.design, frailty.cells.design]),
        )
        everyone = FrailtyPosterior(frailty.law, parameters, both, np.append(exposure, frailty.cell_hazard))
        return everyone.take(np.where(self._cluster < 0, np.arange(n), self._cluster + n))
