"""What is read off each unit's posterior: moments, expected hazards and future incidence."""

from sksurvjm.joint.kernels.arrays import Blocks, Indices, Rules, Units
from sksurvjm.joint.kernels.matrices import dots, product
from sksurvjm.joint.kernels.posterior import integrate
from sksurvjm.joint.kernels.scratch import zeros
from sksurvjm.numerics import Array, routine, scratch_kernel, vector_exp


@scratch_kernel
def summarise(
    scratch: Array,
    units: Units,
    loadings: Array,
    blocks: Blocks,
    rules: Rules,
    log_likelihood: Array,
    moments: Array,
    row_means: Array,
    support_mass: Array,
) -> None:
    """Fill in each unit's log-likelihood, second moments of (1, u), mean row terms and discrete weights."""
    for unit in range(len(units.group)):
        scratch[0] = 1
        posterior = integrate(scratch, units, unit, loadings[units.group[unit]], blocks, rules)
        log_likelihood[unit], mass = posterior.log_likelihood, posterior.mass[0]
        t = product(scratch, posterior.frame, posterior.nodes)
        for a in range(len(t)):
            for b in range(len(t)):
                total = posterior.rest[a, b]
                for n in range(len(mass)):
                    total += mass[n] * t[a, n] * t[b, n]
                moments[unit, a, b] = total
        for block in range(len(blocks.shape)):
            for j in range(posterior.bounds[block], posterior.bounds[block + 1]):
                total = 0.0
                for n in range(len(mass)):
                    total += mass[n] * posterior.value[j, n]
                row_means[units.starts[unit, block] + j - posterior.bounds[block]] = (
                    posterior.weight[0, j] * total
                )
        for n in range(support_mass.shape[1]):
            support_mass[unit, n] = mass[n]


@scratch_kernel
def incidence(
    scratch: Array,
    units: Units,
    loadings: Array,
    blocks: Blocks,
    rules: Rules,
    plug_in: bool,
    starts: Indices,
    design: Array,
    weight: Array,
    partial: Array,
    target: Indices,
    out: Array,
) -> None:
    """Fill `out` (requests, 1 + causes) with survival and incidences, averaged over each unit's posterior.

    The future of unit ``i`` is the panels ``starts[i]:starts[i + 1]``, each with Gauss-Legendre points in
    `design` (causes, panels, points, columns) and `weight` (panels, points). A panel with a `target` of -1
    moves the clock on; any other ends at a requested time and answers it. `partial` integrates from a
    panel's start to each point, as a share of the weights. The causes are the last blocks.
    """
    causes, points = len(design), len(partial)
    for unit in range(len(units.group)):
        if starts[unit] == starts[unit + 1]:
            continue
        scratch[0] = 1
        own = loadings[units.group[unit]]
        posterior = integrate(scratch, units, unit, own, blocks, rules)
        mass, nodes = posterior.mass, posterior.nodes
        if plug_in:
            nodes = dots(scratch, nodes, mass)
            mass = zeros(scratch, 1, 1)
            mass[0, 0] = 1.0
        kappa, count = product(scratch, own, posterior.frame), nodes.shape[1]
        # Survival is carried at each node; incidence needs only its mean.
        alive, so_far, kept = mass, zeros(scratch, 1, causes), scratch[0]
        for panel in range(starts[unit], starts[unit + 1]):
            scratch[0] = kept
            predictor = zeros(scratch, causes * points, len(nodes))
            for k in range(causes):
                first = blocks.first[len(blocks.shape) - causes + k]
                for c in range(blocks.first[len(blocks.shape) - causes + k + 1] - first):
                    for j in range(points):
                        for a in range(len(nodes)):
                            predictor[k * points + j, a] += design[k, panel, j, c] * kappa[first + c, a]
            left, gained = _advance(
                scratch, product(scratch, predictor, nodes), weight[panel], partial, alive
            )
            for k in range(causes):
                gained[0, k] += so_far[0, k]
            if target[panel] < 0:
                for n in range(count):
                    alive[0, n] = left[0, n]
                for k in range(causes):
                    so_far[0, k] = gained[0, k]
                continue
            survival = everything = 0.0
            for n in range(count):
                survival += left[0, n]
            for k in range(causes):
                everything += gained[0, k]
            # Dividing by the total removes the rounding that could put a probability above 1.
            out[target[panel], 0] = survival / (survival + everything)
            for k in range(causes):
                out[target[panel], k + 1] = gained[0, k] / (survival + everything)


@routine
def _advance(
    scratch: Array, hazard: Array, weight: Array, partial: Array, alive: Array
) -> tuple[Array, Array]:
    """Return the mass still alive at each node after one panel, and the total lost to each cause."""
    points, count = len(weight), alive.shape[1]
    causes = len(hazard) // points
    overall, left, gained = zeros(scratch, points, count), zeros(scratch, 2, count), zeros(scratch, 1, causes)
    for j in range(len(hazard)):
        point, scale = j % points, weight[j % points]
        for n in range(count):
            hazard[j, n] = scale * vector_exp(min(hazard[j, n], 300.0))
            overall[point, n] += hazard[j, n]
            left[0, n] += hazard[j, n]
    for n in range(count):
        left[0, n] = alive[0, n] * vector_exp(-left[0, n])
        left[1, n] = alive[0, n] - left[0, n]
    if causes == 1:
        for n in range(count):
            gained[0, 0] += left[1, n]
        return left[:1], gained
    # The loss is exact; only its division among the causes needs survival inside the panel.
    inside, share = product(scratch, partial, overall), zeros(scratch, causes + 1, count)
    for j in range(points):
        for n in range(count):
            # A hazard too steep for the panel can make the polynomial behind `partial` dip.
            inside[j, n] = max(inside[j, n], inside[j - 1, n] if j else 0.0)
    for j in range(points - 1, -1, -1):
        for n in range(count):
            inside[j, n] = vector_exp(inside[0, n] - inside[j, n])
        for k in range(causes):
            for n in range(count):
                share[k, n] += hazard[k * points + j, n] * inside[j, n]
                share[causes, n] += hazard[k * points + j, n] * inside[j, n]
    for k in range(causes):
        for n in range(count):
            gained[0, k] += left[1, n] * share[k, n] / (share[causes, n] + 1e-300)
    return left[:1], gained
