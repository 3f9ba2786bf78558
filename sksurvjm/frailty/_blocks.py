"""The hazards that share a likelihood, stacked into its plain arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag

from sksurvjm.frailty._study import Part, Study
from sksurvjm.frailty.laws import Cells, Law, Powered, sum_by
from sksurvjm.frailty.likelihood import (
    Likelihood,
    RiskSets,
    Sample,
    Settings,
    SmoothLikelihood,
    StepLikelihood,
)
from sksurvjm.hazard import SmoothCurve, Transitions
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
class Block:
    """Some transitions of a study, fitted together.

    Attributes
    ----------
    study : Study
    places : range
        Among the transitions.
    law : Law
        The law that was asked for.
    penalised : bool
    """

    study: Study
    places: range
    law: Law
    penalised: bool = False

    @classmethod
    def all_of(cls, study: Study, laws: list[Law], penalised: bool) -> list[Block]:
        """Return the blocks of a study: one for each transition, unless a frailty joins them."""
        if laws[0].n_parameters and shares_frailty(study.encoding.transitions):
            return [cls(study, range(len(laws)), laws[0], penalised)]
        return [cls(study, range(place, place + 1), law, penalised) for place, law in enumerate(laws)]

    @property
    def parts(self) -> list[Part]:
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
        """Return the sample's columns that are one transition's."""
        sizes, number = [part.X.shape[1] for part in self.parts], self.places.index(place)
        return sum(sizes[:number]) + np.arange(sizes[number])

    def likelihood(self, settings: Settings, curves: Sequence[SmoothCurve] = ()) -> Likelihood:
        """Return the likelihood without frailty: with these smooth baselines, or else with steps."""
        if not curves:
            return StepLikelihood(self.sample, Law(), RiskSets(self.sample, settings.efron), settings.n_jobs)
        baselines = [baseline for curve in curves for baseline in curve.baselines]
        return SmoothLikelihood(
            self.sample, Law(), SmoothCurve(baselines, np.concatenate([c.coef for c in curves]))
        )

    @cached_property
    def sample(self) -> Sample:
        """The arrays of the likelihood, for which other transitions are censoring."""
        study, parts, n = self.study, self.parts, self.study.n_clusters
        sizes = [len(part.spells) for part in parts]

        def own(name: str) -> NDArray:
            return _joined([getattr(part.spells, name) for part in parts])

        def shared(values: NDArray) -> NDArray:
            return _joined([values[part.chosen] for part in parts])

        # In order of time, the sweeps over risk sets read memory in order.
        early, stop = np.flatnonzero(own("pre_entry")), own("stop")
        order = np.argsort(np.append(stop, stop[early]) if len(early) else stop)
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
        events = ends * (1.0 if copies is None else copies)
        if isinstance(self.law, Powered):
            power = np.array(powers(study.encoding.transitions)[1])[part]
            cells, cell = self.law.cells(cluster, len(weight), events, power)
        else:
            design = shared(study.design)
            cells, cell = Cells.group(cluster, len(weight), events, design[row] if design.size else design)
        offsets = [
            np.zeros(size) if p.offset is None else p.offset for p, size in zip(parts, sizes, strict=True)
        ]
        designs, leaves = [p.covariates.design for p in parts], self._leaves()
        return Sample(
            X=(parts[0].X if len(parts) == 1 else block_diag(*(p.X for p in parts))).take(row, axis=0),
            terms=[term for design in designs for term in design.terms],
            spread=np.concatenate([self._spread(p) for p in parts]),
            offset=_joined(offsets)[row] if any(design.offsets for design in designs) else None,
            timing=self._timing if any(design.clock for design in designs) else None,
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
        )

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
        ending = ~np.array([True, *transitions.recurrent])
        if ending.sum() < 2:
            return None
        leaves = ending[self.study.spells.event]
        return [leaves[part.chosen] | (part.spells.event > 0) for part in self.parts]

    def _spread(self, part: Part) -> Array:
        """Return the standard deviations of a transition's columns, if a penalty needs them."""
        if not self.penalised:
            return np.ones(part.X.shape[1])
        shares = self.study.subject_shares(part.chosen)
        shares /= shares.sum()
        spread = np.sqrt(shares @ (part.X - shares @ part.X) ** 2)
        if part.covariates.design.clock:
            spread *= np.sqrt(np.mean(part.covariates.timing(part.spells.stop[part.failed]) ** 2, axis=0))
        return np.where(spread > 1e-12, spread, 1.0)

    def _timing(self, time: Array) -> Array:
        return np.hstack([part.covariates.timing(time) for part in self.parts])


def _joined(arrays: list[NDArray]) -> NDArray:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
