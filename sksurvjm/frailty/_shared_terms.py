"""Terms that have one coefficient in every transition."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from sksurvjm.exceptions import DataError, first_few
from sksurvjm.formula import Design, check_full_rank
from sksurvjm.frailty._encoding import Covariates
from sksurvjm.numerics import Array, Flags, Index


def is_shared(design: Design, shared: Sequence[Hashable]) -> Flags:
    """Return which of a design's terms `shared` names: by their own name, or by all of their columns."""
    pairs = zip(design.terms, design.term_columns, strict=True)
    return np.array([term in shared or (bool(own) and own <= set(shared)) for term, own in pairs], dtype=bool)


def check_shared(designs: Sequence[Design], shared: Sequence[Hashable]) -> None:
    """Refuse a name that shares no term."""
    found = set[Hashable]()
    for design in designs:
        for k in np.flatnonzero(is_shared(design, shared)):
            found |= {design.terms[k], *design.term_columns[k]}
    if unknown := [name for name in shared if name not in found]:
        terms = dict.fromkeys(term for design in designs for term in design.terms)
        raise DataError(
            f"shared= names {first_few(unknown)}, but the terms are {first_few(terms, 30) or 'none'}."
        )


def check_some_columns(X: Array, terms: Sequence[str], chosen: Flags, stratum: Index) -> None:
    """Name any of the chosen columns that has no effect of its own."""
    if chosen.any():
        check_full_rank(X[:, chosen], list(compress(terms, chosen)), strata=stratum)


def on_one_scale(own: Covariates, earlier: Sequence[Covariates], shared: Flags, times: Array) -> Covariates:
    """Return a transition's covariates with each shared term in the units that an `earlier` one gave it."""
    scale = own.scale.copy()
    for k in np.flatnonzero(shared):
        term = own.design.terms[k]
        if (first := next((other for other in earlier if term in other.design.terms), None)) is None:
            continue
        scale[k] = first.scale[place := first.design.terms.index(term)]
        if own.design.time_function[k] and not np.allclose(
            own.timing(times)[:, k], first.timing(times)[:, place]
        ):
            raise DataError(
                f"The term {term!r} cannot be shared, because each transition learns its own function of "
                "time for it. State the knots, or use a function such as log(time)."
            )
    return replace(own, scale=scale)
