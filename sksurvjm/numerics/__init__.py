"""Quadrature, the optimiser, the product limit and compiled kernels, on plain arrays."""

from sksurvjm.numerics._chunks import (
    chunk_slices as chunk_slices,
    managed_threads as managed_threads,
    map_chunks as map_chunks,
)
from sksurvjm.numerics._compile import (
    callback as callback,
    instruction as instruction,
    kernel as kernel,
    kernels_are_cached as kernels_are_cached,
    routine as routine,
    scratch_kernel as scratch_kernel,
    unused_kernels as unused_kernels,
)
from sksurvjm.numerics._optimise import (
    Maximum as Maximum,
    Objective as Objective,
    maximise as maximise,
    report_convergence as report_convergence,
)
from sksurvjm.numerics._product_limit import (
    ProductLimit as ProductLimit,
    ProductLimitCurve as ProductLimitCurve,
)
from sksurvjm.numerics._proximal import maximise_sparse as maximise_sparse
from sksurvjm.numerics._quadrature import (
    hermite_rule as hermite_rule,
    legendre_rule as legendre_rule,
    partial_integrals as partial_integrals,
)
from sksurvjm.numerics._quantiles import quantile as quantile
from sksurvjm.numerics._quasi_newton import ascend as ascend
from sksurvjm.numerics._ties import (
    count_before as count_before,
    count_up_to as count_up_to,
    from_single as from_single,
    later as later,
    tied as tied,
    tied_in_single as tied_in_single,
    upper_edge as upper_edge,
)
from sksurvjm.numerics._types import Array as Array, Flags as Flags, Index as Index
