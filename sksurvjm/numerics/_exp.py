"""An exponential that the compiler can turn into vector instructions."""

import numpy as np

from sksurvjm.numerics._compile import kernel


@kernel
def vector_exp(x: float) -> float:
    """Return ``exp(x)`` to about 1e-14, for use inside a kernel's loop.

    The library `exp` is an opaque call that keeps a loop scalar. This one is plain arithmetic: a power
    of two, written into the exponent bits, times a Taylor polynomial. It saturates at ``exp(+-700)``.
    """
    x = -700.0 if x < -700.0 else x
    x = 700.0 if x > 700.0 else x
    power = np.floor(x * 1.4426950408889634 + 0.5)
    r = x - power * 0.6931471805599453
    square = r * r
    # Two half-length chains keep more of the processor busy than one.
    even = 1 + square * (
        1 / 2 + square * (1 / 24 + square * (1 / 720 + square * (1 / 40320 + square * (1 / 3628800))))
    )
    odd = 1 + square * (
        1 / 6 + square * (1 / 120 + square * (1 / 5040 + square * (1 / 362880 + square * (1 / 39916800))))
    )
    bits = np.int64(np.float64(power + 4503599627371519.0).view(np.int64) << 52)
    return (even + r * odd) * bits.view(np.float64)
