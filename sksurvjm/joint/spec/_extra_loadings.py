"""The loadings that an extended model needs beyond those of the main kernels."""

from collections.abc import Sequence
from typing import NamedTuple

from sksurvjm.joint.kernels.shapes import EXPONENTIAL
from sksurvjm.joint.spec._functions import MarkerFunctions
from sksurvjm.joint.spec._hazard import LinearForm
from sksurvjm.joint.spec._loadings import ONE, Loadings, Product, exp_of, value_of
from sksurvjm.numerics import Index


class ExtraRows(NamedTuple):
    """Where each kind of row begins. Before them, each input of the functions has a row for each feature."""

    process_sd: int  # of each Brownian motion
    amplitude: int  # the same over the marker's residual SD
    noise: int  # the random effect on the log of each residual SD
    coef: int  # of each term that is a function


def extra_loadings(
    functions: MarkerFunctions, n_features: int, log_precision: Sequence[int], n_noise: int, factors: Index
) -> tuple[Loadings, ExtraRows]:
    """Return the loadings and their layout.

    `log_precision` holds the position of minus the log of each wandering marker's residual SD, and `factors`
    that of each element of `L` for each group of subjects.
    """
    process_sd, first = functions.process_sd.tolist(), len(functions.inputs) * n_features
    n = len(process_sd)
    rows = ExtraRows(first, first + n, first + 2 * n, first + 2 * n + n_noise)
    forms = [(k * n_features, one.form) for k, one in enumerate(functions.inputs)]
    forms.append((rows.process_sd, LinearForm(list(enumerate(process_sd)), [], [])))
    forms.append((rows.noise, LinearForm([], [(k, k) for k in range(n_noise)], [])))
    forms.append((rows.coef, LinearForm(list(enumerate(functions.coef.tolist())), [], [])))
    products: list[Product] = []
    for group, factor in enumerate(factors.tolist()):
        for start, form in forms:
            products += form.products(group, start, factor, ONE)
        for k, (sd, precision) in enumerate(zip(process_sd, log_precision, strict=True)):
            products.append((group, rows.amplitude + k, 0, 1.0, value_of(sd), exp_of(precision)))
    block = EXPONENTIAL, rows.coef + len(functions.coef), False
    return Loadings([block], products, len(factors), factors.shape[2]), rows
