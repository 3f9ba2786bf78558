"""The functions of a linear predictor that a row can add to the log-likelihood."""

import math

from sksurvjm.numerics import Array, routine, vector_exp

GAUSSIAN = 0  # no rows: a Gram matrix
EXPONENTIAL = 1  # -exp(x)
LOGISTIC = 2  # log(expit(x))
PROBIT = 3  # log(ndtr(x))
CAUCHY = 4  # -log(1 + x**2)

# How fine a grid each needs, next to the exponential: singularities nearer the real line need a finer one.
ROUGHNESS = (0.0, 1.0, 0.6, 1.0, 3.0)


@routine
def evaluate_rows(shape: int, x: Array, f0: Array, f1: Array, f2: Array) -> None:
    """Write the value, the slope and the curvature of f at each `x`."""
    if shape == EXPONENTIAL:
        for k in range(len(x)):
            # The cap is far beyond any node with mass, and keeps products of these terms finite.
            f0[k] = f1[k] = f2[k] = -vector_exp(300.0 if x[k] > 300.0 else x[k])
    elif shape == LOGISTIC:
        for k in range(len(x)):
            small = f0[k] = vector_exp(-abs(x[k]))
            share = 1 / (1 + small)
            f1[k] = small * share if x[k] > 0 else share
            f2[k] = -small * share * share
        for k in range(len(x)):
            # log1p is several times slower than log, and only tiny values need it.
            f0[k] = min(x[k], 0.0) - (math.log(1 + f0[k]) if f0[k] > 1e-5 else f0[k] * (1 - f0[k] / 2))
    elif shape == PROBIT:
        for k in range(len(x)):
            log_density = -(x[k] ** 2) / 2 - 0.9189385332046727
            if x[k] > -30:
                f0[k] = math.log(math.erfc(-x[k] * 0.7071067811865476) / 2)
                f1[k] = math.exp(log_density - f0[k])
            else:  # erfc underflows: use the continued fraction of Mills' ratio
                f1[k] = -x[k] - 1 / (x[k] + 2 / (x[k] + 3 / (x[k] + 4 / x[k])))
                f0[k] = log_density - math.log(f1[k])
            f2[k] = -f1[k] * (x[k] + f1[k])
    else:
        for k in range(len(x)):
            share = 1 / (1 + x[k] ** 2)
            f0[k] = math.log(share)
            f1[k] = -2 * x[k] * share
            f2[k] = 2 * share * (1 - 2 * share)
