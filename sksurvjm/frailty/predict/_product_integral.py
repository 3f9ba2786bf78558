"""The probabilities of the states after the landmark, averaged over each subject's posterior frailty.

Every function here can also answer for several slightly perturbed models at once, which is how standard
errors are found. The perturbations then share an axis with the nodes of the frailty.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import sparse

from sksurvjm.cohort import just_before
from sksurvjm.frailty._record import Hazard
from sksurvjm.frailty.laws import Powered
from sksurvjm.frailty.predict._covariate_paths import CovariatePaths
from sksurvjm.frailty.predict._increments import UNPERTURBED, Perturbation
from sksurvjm.frailty.predict._partition import TimePartition, cuts_at_jumps
from sksurvjm.frailty.predict._plan import IntegralPlan, Subchain
from sksurvjm.frailty.predict._posterior import FrailtyPosterior, FrailtySample, PastExposure
from sksurvjm.hazard import Steps, occupancy, spread
from sksurvjm.numerics import Array, Flags, Index

# Round a cycle on the gap clock, further stays are followed while anyone has this chance of beginning one.
_NEGLIGIBLE, _MOST_STAYS = 1e-7, 2000

Posteriors = Mapping[int, FrailtyPosterior]


class ProductIntegral:
    """The product integral under one plan, for some subjects at `times` of shape (n, n_times).

    Attributes
    ----------
    pasts : dict of int to PastExposure
    posteriors : dict of int to FrailtyPosterior
        By `IntegralPlan.frailty_of`.
    passes : list of SubchainIntegral
        The first starts at the landmark. Any others, one for each later stay, are added by `occupancy`.
    """

    def __init__(self, plan: IntegralPlan, paths: CovariatePaths, times: Array) -> None:
        self.plan, self.paths, self.times = plan, paths, np.maximum(times, paths.landmark[:, None])
        self.pasts = {key: PastExposure(plan.record, hazard, paths) for key, hazard in plan.frailties.items()}
        self.posteriors = {key: past.posterior() for key, past in self.pasts.items()}
        self.passes = [SubchainIntegral(self, plan.first, np.arange(len(paths)), paths.landmark)]
        self.partition = self.passes[0].partition
        self.sample = (
            FrailtySample(self.posteriors, self.partition.design) if plan.averaging == "sample" else None
        )

    def origin(self, hazard: Hazard, subject: Index, entry: Array | None) -> Array:
        """Return when a hazard's clock began, in a stay that starts at `entry` or else in the present one."""
        if entry is not None and self.plan.gap_time:
            return entry
        return self.paths.origin(hazard, self.paths.current[subject])

    def is_present(self, hazard: Hazard) -> bool:
        """Return whether a hazard acts in the state held at the landmark."""
        return bool(self.paths.transitions.pairs[hazard.place][0] == self.plan.chain.state[0])

    def covered(self) -> Flags:
        """Return, for each time, whether the training follow-up reached it from this state or a later one."""
        partition, paths = self.partition, self.paths
        present, later = list[Flags](), list[Flags]()
        for hazard in self.plan.hazards or self.plan.record.hazards:
            entry = None if self.is_present(hazard) else paths.origins[0][paths.current]
            origin, ends = self.origin(hazard, partition.subject, entry)[:, None], partition.edges[:, 1:]
            # On the gap clock, the rounding of the study clock must not carry a time past the follow-up.
            clock = just_before(ends) - origin if origin.any() else ends
            (present if entry is None else later).append(
                hazard.curve.covers(paths.stratum[partition.row], clock)
            )
        known = np.any([np.all(present, axis=0), *later] if present else later, axis=0)
        return partition.at_times(np.cumsum(~known & partition.lasts, axis=1)) == 0

    def posteriors_under(self, change: Perturbation) -> Posteriors:
        """Return the posteriors of the frailties, which the perturbed hazard of the past also moves."""
        key = None if change.hazard is None else self.plan.frailty_of(change.hazard)
        if key not in self.pasts:
            return self.posteriors
        return {**self.posteriors, key: self.pasts[key].posterior(change)}

    def occupancy(self, changes: Sequence[Perturbation] = (UNPERTURBED,)) -> Array:
        """Return each model's probabilities of the states, as (n_changes, n, n_times, chain.size).

        The first call must be of the unperturbed model, since it chooses the later stays to follow.
        """
        plan, chain, laying_out = self.plan, self.plan.chain, len(self.passes) == 1
        models = [(change, self.posteriors_under(change)) for change in changes]
        mass = np.hstack([self._node_weights(posteriors) for _, posteriors in models])
        total = np.zeros((len(self.paths), len(changes), self.times.shape[1], chain.size))
        # For each node, the passes that lead to it, with the probability of doing so in each piece of time.
        arrivals: dict[int, list[tuple[SubchainIntegral, Array]]] = {}
        for number, each in enumerate(self.passes):
            nodes, partition = each.subchain.nodes, each.partition
            if each.gather is not None and nodes is not None:
                mass = each.gather @ np.vstack([flow for _, flow in arrivals.pop(nodes[0])])
            held = each.occupancy(models) * mass[..., None, None]
            if each.subchain.leads_on and nodes is not None:
                flows = np.diff(held, axis=2).transpose(3, 0, 2, 1).reshape(len(nodes), -1, mass.shape[1])
                for node, flow in zip(nodes[1:].tolist(), flows[1:], strict=True):
                    if node in plan.later:
                        arrivals.setdefault(node, []).append((each, flow))
                held = np.take_along_axis(held, partition.column[:, None, :, None], axis=2)
            if number:  # the passes that led here have already counted these subjects in the state
                held[..., 0] -= mass[..., None]
            held = held.reshape(len(held), len(changes), -1, *held.shape[2:]).sum(axis=2)
            if nodes is None:
                return held.swapaxes(0, 1)
            firsts = np.flatnonzero(np.diff(partition.subject, prepend=-1))
            total[partition.subject[firsts]] += (
                np.add.reduceat(held, firsts) @ np.eye(chain.size)[chain.slot[nodes]]
            )
            if laying_out and len(self.passes) < _MOST_STAYS:
                self.passes += self._next_stay(int(nodes[0]), arrivals)
        return total.swapaxes(0, 1)

    def _node_weights(self, posteriors: Posteriors) -> Array:
        if self.sample is not None:
            return self.sample.weights(posteriors)
        return posteriors[0].nodes[1] if self.plan.n_nodes > 1 else np.ones((len(self.paths), 1))

    def _next_stay(
        self, last: int, arrivals: Mapping[int, list[tuple[SubchainIntegral, Array]]]
    ) -> list[SubchainIntegral]:
        """Return the pass over the next state that is entered, going round the chain from the `last`."""
        for node in sorted(arrivals, key=lambda node: (node <= last, node)):
            entries = zip(*(each.entry_times() for each, _ in arrivals[node]), strict=True)
            subject, time, n_passed = map(np.concatenate, entries)
            mass = np.concatenate([flow.sum(axis=1) for _, flow in arrivals[node]])
            if not self.plan.returns or np.bincount(subject, mass).max() > _NEGLIGIBLE:
                return [self._stay(self.plan.later[node], subject, time, n_passed, mass)]
        return []

    def _stay(
        self, subchain: Subchain, subject: Index, time: Array, n_passed: Index, mass: Array
    ) -> SubchainIntegral:
        """Return the pass over a stay that subjects begin at some times, with probability `mass`."""
        # One entry is kept even if nobody can enter, so that the pass is never empty.
        used = np.flatnonzero((mass > 0) | (np.arange(len(mass)) == 0))
        used = used[np.argsort(subject[used], kind="stable")]
        subject, time, weight, most = (
            subject[used],
            time[used],
            np.maximum(mass[used], 1e-300),
            subchain.most_entries,
        )
        # Of many entries, close ones between the same two times are joined at their mean.
        start, span = self.paths.landmark[subject], self.times.max(axis=1) - self.paths.landmark
        near = (
            n_passed[used]
            + np.sqrt(np.maximum(time - start, 0) / np.maximum(span, 1e-300)[subject]) * most // 1
        )
        key = np.where(np.bincount(subject)[subject] > most, near, np.arange(len(used)))
        _, first, entry = np.unique(subject * (key.max() + 1) + key, return_index=True, return_inverse=True)
        shift = np.bincount(entry, weight * (time - time[first][entry])) / np.bincount(entry, weight)
        gather = sparse.csr_array((np.ones(len(used)), (entry, used)), shape=(len(first), len(mass)))
        return SubchainIntegral(self, subchain, subject[first], time[first] + shift, gather)


class SubchainIntegral:
    """One pass of a product integral: a subchain, followed by each `subject` from a `start`.

    In a later stay a subject has several starts, and `gather` adds up the arrivals that make each.
    """

    def __init__(
        self,
        whole: ProductIntegral,
        subchain: Subchain,
        subject: Index,
        start: Array,
        gather: sparse.csr_array | None = None,
    ) -> None:
        self._whole, self.subchain, self.gather, times = whole, subchain, gather, whole.times[subject]
        origins = [whole.origin(h, subject, None if gather is None else start) for h in subchain.hazards]
        cuts = [cuts_at_jumps(start, times, origins[k], jumps) for k, jumps in subchain.cut_at]
        cuts = cuts or [spread(start, times, subchain.n_cuts) if subchain.n_cuts else times[:, :0]]
        self.partition = partition = TimePartition(whole.paths, subject, start, times, np.hstack(cuts))
        self.increments = list(map(partition.increments, subchain.hazards, origins, subchain.chain.recurs))
        self._unperturbed: Array | None = None

    def entry_times(self) -> tuple[Index, Array, Index]:
        """Return each piece's subject, the time of its transitions, and how many times precede it."""
        edges, marks = self.partition.edges, np.zeros(self.partition.edges.shape, dtype=np.intp)
        np.put_along_axis(marks, self.partition.column, 1, axis=1)
        time = edges[:, 1:] if self.subchain.cut_at else (edges[:, 1:] + edges[:, :-1]) / 2
        subject = np.repeat(self.partition.subject, time.shape[1])
        return subject, time.ravel(), np.cumsum(marks, axis=1)[:, :-1].ravel()

    def occupancy(self, models: Sequence[tuple[Perturbation, Posteriors]]) -> Array:
        """Return the states of each start and node: at its times or, if it leads on, after every piece."""
        subchain, partition, whole = self.subchain, self.partition, self._whole
        n, n_pieces = partition.row.shape
        if self._unperturbed is None:
            self._unperturbed = np.empty((n, 1, whole.plan.n_nodes, n_pieces, len(self.increments)))
            for k in range(len(self.increments)):
                self._unperturbed[:, 0, ..., k] = self._hazard(k, UNPERTURBED, whole.posteriors)
        hazards = self._unperturbed
        if models[0][0] is not UNPERTURBED:
            hazards = np.repeat(hazards, len(models), axis=1)
            for m, (change, posteriors) in enumerate(models):
                for k, hazard in enumerate(subchain.hazards):
                    key = whole.plan.frailty_of(hazard)
                    if hazard is change.hazard or posteriors.get(key) is not whole.posteriors.get(key):
                        hazards[:, m, ..., k] = self._hazard(k, change, posteriors)
        steps: Steps | bool = bool(subchain.cut_at) and len(self.increments) > 1
        if subchain.jumps is not None:
            low, high = self.increments[0].at_ends(subchain.jumps.place)
            steps = Steps(subchain.jumps, low.reshape(n, n_pieces), high.reshape(n, n_pieces))
        every = np.broadcast_to(np.arange(n_pieces + 1), (n, n_pieces + 1))
        hazards = hazards.reshape(n, len(models) * whole.plan.n_nodes, *hazards.shape[3:])
        return occupancy(subchain.chain, hazards, every if subchain.leads_on else partition.column, steps)

    def _hazard(self, k: int, change: Perturbation, posteriors: Posteriors) -> Array:
        """Return one hazard with its frailty, as (n_starts, n_nodes or 1, n_pieces).

        If the jumps are taken one by one, it is what multiplies them.
        """
        hazard, partition, whole = self.subchain.hazards[k], self.partition, self._whole
        own, key, averaging = self.increments[k], whole.plan.frailty_of(hazard), whole.plan.averaging
        amounts = (own.risk if self.subchain.jumps else change.amounts(own)).reshape(partition.row.shape)
        if (posterior := posteriors.get(key)) is None:
            return amounts[:, None]
        if whole.sample is not None:
            return np.minimum(amounts[:, None] * whole.sample.multipliers(key, posterior), 1e150)
        if isinstance(posterior.law, Powered):
            multiplier = posterior.nodes[0][:, hazard.power]
            if self.subchain.jumps:  # the largest frailties take the most steps, and may have no weight
                multiplier = multiplier * (
                    posterior.nodes[1] * np.maximum(posterior.nodes[0][:, 0], 1) > 1e-12
                )
            if averaging == "plug-in":
                mean = np.sum(posterior.nodes[0][:, 0] * posterior.nodes[1], axis=1, keepdims=True)
                multiplier = mean ** posterior.law.powers(posterior.parameters)[hazard.power]
            return np.minimum(amounts[:, None] * multiplier[partition.subject, :, None], 1e150)
        if self.gather is not None:
            posterior = posterior.take(partition.subject)
        if averaging == "marginal" and not self.subchain.chain.recurs[k]:
            return posterior.marginal(amounts, partition.design)[:, None]
        mean = posterior.law.mean(posterior.cells, posterior.exposure, posterior.parameters, partition.design)
        return (np.where(amounts > 0, mean, 0) * amounts)[:, None]
