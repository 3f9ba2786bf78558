"""The compiled integral over the random effects, and its derivatives; docs/joint-kernels.md derives them.

The kernels know nothing of markers, causes or associations. They see *units*, each with the integral

    L = ∫ exp(linear·κ - κ'Gκ / 2 + Σ_j weight_j f(design_j·κ)) φ(u) du,    κ = loadings @ (1, u),

over standard normal `u`. The Gram matrix `G` holds the Gaussian measurements and `linear` the event, so both
integrate in closed form. The *rows* `j` are the time points of a cumulative hazard and the measurements that
are not Gaussian. The columns of `κ` come in *blocks*: one per Gram matrix, then one per kind of row.
"""

from sksurvjm.joint.kernels.future import Future as Future, incidence as incidence
from sksurvjm.joint.kernels.units import (
    Nodes as Nodes,
    differentiate as differentiate,
    posterior_nodes as posterior_nodes,
    prepare as prepare,
    summarise as summarise,
)
