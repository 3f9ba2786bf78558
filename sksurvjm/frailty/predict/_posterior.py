"""What subjects' own pasts say about a frailty, and what that does to their future hazards."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sksurvjm.frailty._record import FrailtyRecord, Hazard
from sksurvjm.frailty.laws import Cells, Law, Powered, sum_by
from sksurvjm.frailty.predict._paths import Paths
from sksurvjm.frailty.predict._segments import Segments, clock_of
from sksurvjm.hazard import ragged
from sksurvjm.numerics import Array, Index

# A positive stable frailty has a finite mean only after some exposure.
_LEAST_HAZARD = 1e-12


@dataclass(frozen=True)
class Posterior:
    """A law, and the events and cumulative hazards of each subject's cells."""

    law: Law
    parameters: Array
    cells: Cells
    exposure: Array

    def take(self, subjects: Index) -> Posterior:
        """Return the posteriors of some subjects, who may repeat."""
        cells, source = self.cells.take(subjects)
        return replace(self, cells=cells, exposure=self.exposure[source])

    def prior(self) -> Posterior:
        """Return the posteriors of as many subjects without a past."""
        return replace(
            self, cells=replace(self.cells, events=0 * self.cells.events), exposure=0 * self.exposure
        )

    @cached_property
    def nodes(self) -> tuple[Array, Array]:
        """Each power of a `Powered` frailty at the nodes, (n, n_powers, n_nodes), and the nodes' weights."""
        return self.law.atoms(self.cells, self.exposure, self.parameters, self.cells.design)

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


class Past:
    """The time that subjects have spent at risk of the hazards that share one frailty."""

    def __init__(self, record: FrailtyRecord, hazard: Hazard, paths: Paths) -> None:
        self.frailty, self._cluster = hazard.frailty, paths.cluster
        owner, place = ragged(paths.current - paths.first)
        rows, transitions = paths.first[owner] + place, paths.transitions
        self.segments: list[Segments] = []
        parts = []
        for own in record.hazards if record.shared else [hazard]:
            at_risk = paths.state[rows] == transitions.pairs[own.place][0]
            row, subject = rows[at_risk], owner[at_risk]
            start, stop, origin = paths.start[row], paths.stop[row], paths.origin(own, row)
            if transitions.has_history and transitions.recurs[own.place]:
                start = np.clip(paths.entry[row], start, stop)
            edges = clock_of(own, np.column_stack([start, stop]), origin[:, None])
            self.segments.append(Segments(own, paths, subject, row[:, None], edges))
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

    def posterior(
        self, moved: Mapping[Segments, Array] | None = None, parameters: Array | None = None
    ) -> Posterior:
        """Return the posteriors, perhaps with other amounts of hazard, or other parameters of the law."""
        frailty, cells, n = self.frailty, self._cells, len(self._cluster)
        amounts = np.concatenate([(moved or {}).get(own, own.amounts) for own in self.segments])
        exposure = sum_by(self._cell[: len(amounts)], amounts, len(cells.events))
        parameters = frailty.parameters if parameters is None else parameters
        if not (self._cluster >= 0).any() or frailty.law.is_none:
            return Posterior(frailty.law, parameters, cells, exposure)
        assert frailty.cells is not None and frailty.cell_hazard is not None
        both = Cells(
            np.append(cells.events, frailty.cells.events),
            np.append(cells.cluster, frailty.cells.cluster + n),
            np.vstack([cells.design, frailty.cells.design]),
        )
        everyone = Posterior(frailty.law, parameters, both, np.append(exposure, frailty.cell_hazard))
        return everyone.take(np.where(self._cluster < 0, np.arange(n), self._cluster + n))
