"""The expected number of recurrences whose clock restarts at each one, by the renewal equation."""

import numpy as np

from sksurvjm.frailty.laws import Powered
from sksurvjm.frailty.predict._increments import HazardIncrements, Perturbation
from sksurvjm.frailty.predict._partition import TimePartition
from sksurvjm.frailty.predict._product_integral import Posteriors, ProductIntegral
from sksurvjm.numerics import Array

N_BINS = 128


def renewal_counts(integral: ProductIntegral, change: Perturbation) -> Array:
    """Return the expected events in ``(landmark, time]``, for subjects who can only recur or leave."""
    posteriors, spans = integral.posteriors_under(change), integral.times - integral.paths.landmark[:, None]
    return np.column_stack([_solve(integral, change, posteriors, span) for span in spans.T])


def _solve(integral: ProductIntegral, change: Perturbation, posteriors: Posteriors, span: Array) -> Array:
    """Solve the renewal equation over `span` at each node of the posterior, and average.

    An event is placed in the middle of its bin, which makes the error of second order in the bin's width.
    """
    plan, paths, n, recurs = integral.plan, integral.paths, len(span), integral.plan.chain.recurs
    width, everyone = span[:, None] / N_BINS, np.arange(n)
    ends = paths.landmark[:, None] + width * np.arange(1, N_BINS + 1)
    bins = TimePartition(paths, everyone, paths.landmark, ends, ends[:, :0])

    def frailty(k: int) -> tuple[Array, Array]:
        """Return a hazard's multipliers at the nodes, (n, n_nodes, n_pieces or 1), and the nodes' weights."""
        if (posterior := posteriors.get(plan.frailty_of(plan.hazards[k]))) is None:
            return np.ones((1, 1, 1)), np.ones((1, 1))
        if isinstance(posterior.law, Powered):
            return posterior.nodes[0][:, plan.hazards[k].power, :, None], posterior.nodes[1]
        return posterior.atoms(bins.design)

    def survival(k: int) -> Array:
        """Return, at each node and bin, the probability that one hazard has not yet led to its event."""
        increments = bins.increments(plan.hazards[k], integral.origin(plan.hazards[k], everyone, None))
        future = change.amounts(increments).reshape(bins.row.shape)
        posterior = posteriors.get(plan.frailty_of(plan.hazards[k]))
        if posterior is None or plan.record.shared or recurs[k]:
            amounts = future[:, None] * frailty(k)[0]
        else:
            amounts = posterior.marginal(future, bins.design)[:, None]
        return np.exp(-bins.at_times(np.cumsum(amounts, axis=2)))

    counted = int(np.argmax(recurs))
    hazard, (atoms, weights) = plan.hazards[counted], frailty(counted)
    first = -np.diff(survival(counted), axis=2, prepend=1)
    # Given the frailty, the final event does not depend on the recurrences, and only ends their count.
    alive = np.ones(first.shape)
    for other in np.flatnonzero(~recurs).tolist():
        alive = alive * survival(other)
    alive -= np.diff(alive, axis=2, prepend=1) / 2

    # Each bin's relative hazard is its mean over the bin; its stratum and changing effects are its last.
    relative = bins.increments(hazard, paths.landmark).risk.reshape(bins.row.shape)
    relative *= np.diff(bins.edges) / np.where(width > 0, width, 1)
    risk = np.diff(bins.at_times(np.cumsum(relative[:, None] * atoms, axis=2)), axis=2, prepend=0)
    row = np.take_along_axis(bins.row, np.maximum(bins.column - 1, 0), axis=1)
    ages = width * np.maximum(np.arange(N_BINS + 1) - 0.5, 0)
    waiting, total = np.zeros(first.shape), np.zeros(first.shape[:2])
    for j in range(N_BINS):
        if j == 0 or (row[:, j] != row[:, j - 1]).any():
            by_age = HazardIncrements(hazard, paths, everyone, row[:, [j] * N_BINS], ages)
            exposure = (change.amounts(by_age) / np.maximum(by_age.risk, 1e-300)).reshape(n, -1)
        # waiting[i] is the probability that the latest event so far was in bin i.
        ended = waiting[..., :j] * -np.expm1(-risk[..., j, None] * exposure[:, None, j:0:-1])
        waiting[..., :j] -= ended
        waiting[..., j] = first[..., j] + ended.sum(axis=2)
        # Further events within the bin count too; for a constant hazard this is exact.
        again = 2 * risk[..., j] * exposure[:, :1]
        more = np.where(again > 1e-12, again / -np.expm1(-np.maximum(again, 1e-12)), 1)
        total += waiting[..., j] * more * alive[..., j]
    return np.sum(total * weights, axis=1)
