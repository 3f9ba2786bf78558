"""The hazards that share a likelihood, stacked into its plain arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from sksurvjm.cohort import time_order
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.frailty._encoding import Covariates
from sksurvjm.frailty._pieces import cut_intervals
from sksurvjm.frailty._shared_terms import is_shared
from sksurvjm.frailty._study import EncodedCohort, EncodedTransition
from sksurvjm.frailty.laws import Cells, CentreCells, Intervals, Law, Powered, sum_by
from sksurvjm.frailty.likelihood import (
    FitSettings,
    Likelihood,
    LikelihoodData,
    RiskSets,
    SmoothLikelihood,
    StepLikelihood,
    SubdistributionLikelihood,
    place_rows,
)
from sksurvjm.hazard import Piecewise, SmoothCurve, Transitions
from sksurvjm.numerics import Array, Flags, Index


def shares_frailty(transitions: Transitions) -> bool:
    """Return whether the hazards have one frailty, as they do beside a named event that recurs."""
    return transitions.has_history and bool(transitions.recurs.any())


def powers(transitions: Transitions) -> tuple[tuple[str, ...], list[int]]:
    """Return the events on which a shared frailty acts by a power, and each transition's among them."""
    codes = sorted({event for _, event in transitions.pairs if not transitions.recurrent[event - 1]})
    numbers = [codes.index(event) + 1 if event in codes else 0 for _, event in transitions.pairs]
    return tuple(map(transitions.name, codes)), numbers


@dataclass(frozen=True)
class StackedHazards:
    """Some transitions of a study, fitted together.

    Attributes
    ----------
    study : EncodedCohort
    places : range
        Among the transitions.
    law : Law
        The law that was asked for.
    penalised : bool
    curves : list of SmoothCurve
        The transitions' smooth baselines; none if they are steps.
    piece, n_pieces
        Which piece of its interval each of the study's spells is in, if some events have intervals.
    """

    study: EncodedCohort
    places: range
    law: Law
    penalised: bool
    curves: list[SmoothCurve]
    piece: Index | None = None
    n_pieces: int = 1

    @classmethod
    def all_of(
        cls, study: EncodedCohort, laws: list[Law], penalised: bool, curves: list[SmoothCurve]
    ) -> list[StackedHazards]:
        """Return the blocks of a study: one for each transition, unless their likelihoods are joined."""
        if study.spells.uncertain.any():
            jumps = [b.breaks for curve in curves for b in curve.baselines if isinstance(b, Piecewise)]
            jumps += [
                np.array(part.covariates.design.corners())
                for part in study.parts
                if part.covariates.design.clock
            ]
            study, piece, n_pieces = cut_intervals(study, np.unique(np.concatenate([np.zeros(0), *jumps])))
            return [cls(study, range(len(laws)), laws[0], penalised, curves, piece, n_pieces)]
        if laws[0].n_parameters and shares_frailty(study.encoding.transitions):
            return [cls(study, range(len(laws)), laws[0], penalised, curves)]
        if study.encoding.columns.shared and len(laws) > 1:
            if laws[0].n_parameters:
                raise ValueError(
                    "shared= cannot be combined with a frailty for each transition. Pass frailty=None, and "
                    "one cluster column then gives standard errors that allow for it."
                )
            return [cls(study, range(len(laws)), laws[0], penalised, curves)]
        return [cls(study, range(k, k + 1), law, penalised, curves[k : k + 1]) for k, law in enumerate(laws)]

    @property
    def parts(self) -> list[EncodedTransition]:
        """The transitions' spells."""
        return [self.study.parts[place] for place in self.places]

    def strata(self, place: int) -> range:
        """Return the sample's strata that are one transition's."""
        size, number = self.study.encoding.strata.size, self.places.index(place)
        return range(number * size, (number + 1) * size)

    def own(self, place: int) -> Flags:
        """Return the sample's spells that are one transition's."""
        return self.sample.stratum // self.study.encoding.strata.size == self.places.index(place)

    def columns(self, place: int) -> Index:
        """Return the sample's columns that are one transition's; a shared term has one for them all."""
        return self._columns[self.places.index(place)]

    def by_column(self, values: Sequence[NDArray]) -> NDArray:
        """Return, by the sample's columns, what each transition has for its terms on its last axis."""
        if len(values) == 1:
            return values[0]
        first = np.unique(np.concatenate(self._columns), return_index=True)[1]
        return np.concatenate(values, axis=-1)[..., first]

    @cached_property
    def _columns(self) -> list[Index]:
        known: dict[tuple[int, str], int] = {}
        columns = []
        for number, part in enumerate(self.parts):
            design = part.covariates.design
            owners = np.where(is_shared(design, self.study.encoding.columns.shared), -1, number).tolist()
            keys = zip(owners, design.terms, strict=True)
            columns.append(np.array([known.setdefault(key, len(known)) for key in keys], dtype=np.intp))
        return columns

    def _matrix(self) -> Array:
        """Return the transitions' covariates, one under another."""
        if len(self.parts) == 1:
            return self.parts[0].X
        ends = np.cumsum([len(part.X) for part in self.parts])
        X = np.zeros((ends[-1], len(np.unique(np.concatenate(self._columns)))))
        for part, end, columns in zip(self.parts, ends, self._columns, strict=True):
            X[end - len(part.X) : end, columns] = part.X
        return X

    def _ordered_matrix(self, place: Index, early: Index) -> Array:
        """Return the same rows, and then copies of the `early` ones, each at its `place`."""
        X = np.ascontiguousarray(self._matrix())
        out = np.empty((len(place), X.shape[1]))
        place_rows(X, place[: len(X)], out)
        place_rows(X[early], place[len(X) :], out)
        return out

    def joined(self, laws: list[Law]) -> Law:
        """Return the law of the sample's cells, given each transition's."""
        intervals = self._arrays[1]
        return laws[0] if intervals is None else replace(intervals, laws=laws)

    def likelihood(self, settings: FitSettings) -> Likelihood:
        """Return the likelihood without frailty."""
        sample, law, curves = self.sample, self.joined([Law()] * len(self.places)), self.curves
        if sample.censoring_group is not None and sample.leaves is not None:
            return SubdistributionLikelihood(sample, settings.efron)
        if not curves:
            return StepLikelihood(sample, law, RiskSets(sample, settings.efron), settings.n_jobs)
        baselines = [baseline for curve in curves for baseline in curve.baselines]
        return SmoothLikelihood(sample, law, SmoothCurve(baselines, np.concatenate([c.coef for c in curves])))

    @property
    def sample(self) -> LikelihoodData:
        """The arrays of the likelihood, for which other transitions are censoring."""
        return self._arrays[0]

    @cached_property
    def _arrays(self) -> tuple[LikelihoodData, Intervals | None]:
        study, parts, n = self.study, self.parts, self.study.n_clusters
        sizes = [len(part.spells) for part in parts]

        def own(name: str) -> NDArray:
            return _joined([getattr(part.spells, name) for part in parts])

        def shared(values: NDArray) -> NDArray:
            return _joined([values[part.chosen] for part in parts])

        # In order of time, the sweeps over risk sets read memory in order.
        early, stop = np.flatnonzero(own("pre_entry")), own("stop")
        times = np.append(stop, stop[early]) if len(early) else stop
        order = time_order(np.zeros(len(times), dtype=np.int8), times)
        place = np.empty_like(order)
        place[order] = np.arange(len(order))
        weight, copies = self._weights()
        row, cluster = order, shared(study.cluster)
        if len(early):
            row = np.append(np.arange(len(stop)), early)[order]
            cluster, weight = np.append(cluster, cluster[early] + n), np.append(weight, -weight)
        cluster, at_risk = cluster.take(order), np.ones(len(row), dtype=bool)
        if len(early):
            at_risk = ~own("pre_entry")[row]
        ends, copies = (own("event") > 0).take(row), None if copies is None else shared(copies).take(row)
        part = (
            np.repeat(np.arange(len(parts)), sizes)[row]
            if len(parts) > 1
            else np.zeros(len(row), dtype=np.intp)
        )
        stratum = part
        if (n_strata := study.encoding.strata.size) > 1:
            stratum = part * n_strata + shared(study.stratum).take(row)
        # A change of state before entry is in a cluster and in its twin, so its own hazard cancels.
        events: Array = ends.astype(np.float64) if copies is None else ends * copies
        design, intervals = shared(study.design), None
        design = design[row] if design.size else design
        if isinstance(self.law, Powered):
            power = np.array(powers(study.encoding.transitions)[1])[part]
            cells, cell = self.law.cells(cluster, len(weight), events, power)
        else:
            cells, cell = (CentreCells if study.centres else Cells).group(
                cluster, len(weight), events, design
            )
        if self.piece is not None:
            inside = np.flatnonzero(own("uncertain")[row])
            subject, piece = own("subject")[row[inside]], shared(self.piece)[row[inside]]
            intervals, cell = self._intervals(cells, cell, part, events, inside, subject, piece)
            cells, ends[inside] = intervals.cells, False
        offsets = [
            np.zeros(size) if p.offset is None else p.offset for p, size in zip(parts, sizes, strict=True)
        ]
        designs, leaves = [p.covariates.design for p in parts], self._leaves()
        sample = LikelihoodData(
            X=self._ordered_matrix(place, early),
            terms=self.by_column([np.array(design.terms, dtype=object) for design in designs]).tolist(),
            spread=self.by_column([self._spread(p) for p in parts]),
            offset=_joined(offsets)[row] if any(design.offsets for design in designs) else None,
            timing=self._timing() if any(design.clock for design in designs) else None,
            corners=[
                time for design in designs if design.clock for time in (*design.corners(), *design.knots())
            ],
            start=own("start").take(row),
            stop=stop.take(row),
            event=ends & at_risk,
            at_risk=at_risk,
            leaves=None if leaves is None else _joined(leaves)[row],
            stratum=stratum,
            subject=own("subject").take(row) if study.clusters or len(early) else cluster,
            before=place.take(order - 1),
            cell=cell,
            copies=copies,
            cells=cells,
            weight=weight,
            n_clusters=n,
            sampled=study.sampled,
            censoring_group=None
            if study.censoring_group is None
            else shared(study.censoring_group).take(row),
        )
        return sample, intervals

    def _intervals(
        self,
        cells: Cells,
        cell: Index,
        part: Index,
        events: Array,
        inside: Index,
        subject: Index,
        piece: Index,
    ) -> tuple[Intervals, Index]:
        """Return the law of events in intervals, and each spell's cell; those `inside` one have a `piece`."""
        size, n_cells = len(self.places), len(cells.events)
        number = (np.cumsum(np.bincount(subject) > 0) - 1)[subject]
        parent, cause = np.zeros((2, number.max() + 1), dtype=np.intp)
        copies, ends = np.ones(len(cause)), np.flatnonzero(events[inside])
        parent[number], cause[number[ends]], copies[number[ends]] = (
            cell[inside],
            part[inside[ends]],
            events[inside[ends]],
        )
        if (moved := parent[number] != cell[inside]).any():
            raise DataError(
                "The cluster or the random terms change inside the event's interval for subjects "
                f"{first_few(self.study.ids[subject[moved]].unique())}. Keep them constant there."
            )
        cell = part * n_cells + cell
        cell[inside] = size * n_cells + (part[inside] * self.n_pieces + piece) * len(cause) + number
        exact = sum_by(cell, events, size * n_cells)[: size * n_cells].reshape(size, -1)
        base = [replace(cells, events=own) for own in exact]
        return Intervals([Law()] * size, base, parent, cause, copies, self.n_pieces), cell

    def _weights(self) -> tuple[Array, Array | None]:
        """Return how much each cluster counts, and each of the study's spells within its cluster."""
        study, everything = self.study, slice(None)
        if study.clusters is None:
            # A repeated subject brings a frailty of their own.
            return study.weight, study.share
        weight = np.ones(study.n_clusters)
        if study.share is None and (study.weight == 1).all():
            return weight, None
        copies = study.spell_weight(everything)
        if not study.sampled:
            return weight, copies
        # A cluster is as informative about its frailty as its members are many, whatever they stand for, so
        # their mean weight is the cluster's (Rabe-Hesketh and Skrondal, 2006).
        shares = study.subject_shares(everything)
        members = sum_by(study.cluster, shares / study.weight[study.spells.subject], study.n_clusters)
        weight = np.where(
            members > 0, sum_by(study.cluster, shares, study.n_clusters) / np.maximum(members, 1e-300), 1
        )
        return weight, np.round(copies / weight[study.cluster], 13)

    def _leaves(self) -> list[Flags] | None:
        """Return where each transition's spells end in any of the events that compete, if some do."""
        transitions = self.study.encoding.transitions
        ending = np.zeros(len(transitions.events) + 1, dtype=bool)
        ending[[event for _, event in transitions.pairs if not transitions.recurrent[event - 1]]] = True
        if ending.sum() < 2:
            return None
        leaves = ending[self.study.spells.event]
        return [leaves[part.chosen] | (part.spells.event > 0) for part in self.parts]

    def _spread(self, part: EncodedTransition) -> Array:
        """Return the standard deviations of a transition's columns, if a penalty needs them."""
        if not self.penalised:
            return np.ones(part.X.shape[1])
        shares = self.study.subject_shares(part.chosen)
        shares /= shares.sum()
        spread = np.sqrt(shares @ (part.X - shares @ part.X) ** 2)
        if part.covariates.design.clock:
            spread *= np.sqrt(np.mean(part.covariates.timing(part.spells.stop[part.failed]) ** 2, axis=0))
        return np.where(spread > 1e-12, spread, 1.0)

    def _timing(self) -> Callable[[Array], Array]:
        """Return the sample's functions of time, which hold no reference to its spells."""
        first = np.unique(np.concatenate(self._columns), return_index=True)[1]
        return partial(stacked_timing, [part.covariates for part in self.parts], first)


def stacked_timing(covariates: Sequence[Covariates], columns: Index | None, time: Array) -> Array:
    """Return what multiplies some of several hazards' terms at each time."""
    timing = np.hstack([own.timing(time) for own in covariates])
    return timing if columns is None else timing[:, columns]


def _joined(arrays: list[NDArray]) -> NDArray:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
