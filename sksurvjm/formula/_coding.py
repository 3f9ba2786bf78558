"""The columns that code a formula's terms, with none that the others already span."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from itertools import combinations, product
from math import prod

import numpy as np

from sksurvjm.exceptions import DataError
from sksurvjm.formula._factor import Data, Factor
from sksurvjm.formula._learn import INTERCEPT, check_width
from sksurvjm.formula._parse import Term
from sksurvjm.numerics import Array

Product = tuple[tuple[int, int], ...]  # (factor, its column or level), ...
# The factors that one block of columns multiplies, each category less its reference level.
Margin = frozenset[int]


def learn_products(
    terms: Sequence[Term], factors: Sequence[Factor], absorbed: Collection[int] | None, data: Data
) -> tuple[list[str], list[Product]]:
    """Return the label of each column, and what it multiplies.

    `absorbed` lists the factors whose products a baseline hazard spans, as it does the constant; None means
    that there is no baseline.
    """
    labels, products, width = [], [], 0
    for coding in _full_rank_codings(terms, factors, absorbed, data):
        parts = [factors[f].parts(full) for f, full in reversed(coding.items())]
        check_width((width := width + prod(map(len, parts))) - len(factors))
        # The first factor varies fastest, as in R.
        for reverse in product(*parts):
            labels.append(":".join(label for _, label in reversed(reverse)) or INTERCEPT)
            products.append(tuple(zip(coding, (j for j, _ in reversed(reverse)), strict=True)))
    return labels, products


def _full_rank_codings(
    terms: Sequence[Term], factors: Sequence[Factor], absorbed: Collection[int] | None, data: Data
) -> Iterator[dict[int, bool]]:
    """Yield blocks of columns that span each term once, as {factor: whether it keeps its reference level}.

    A term spans its margins. One that another term spans is left out, and a margin absorbs the one that lacks
    a single category by giving that category all its levels.
    """
    # A term that modifies no effect stays, so that it is reported and not silently dropped.
    modifiers = {f for term in terms if not all(f in (absorbed or ()) for f in term) for f in term}
    implied = None if absorbed is None else modifiers.intersection(absorbed)
    every = {frozenset(margin) for term in terms for margin in _margins(term, factors)}
    siblings = _siblings(factors, data)
    spanned: set[Margin] = set()

    def in_baseline(margin: Margin) -> bool:
        return implied is not None and implied.issuperset(margin)

    def in_model(margin: Margin) -> bool:
        return margin in every or in_baseline(margin) or in_other_functions(margin, True)

    @cache
    def in_other_functions(margin: Margin, written: bool) -> bool:
        """Return whether other functions of one of its variables span a margin, as ns(x, 3) spans x."""
        for f in margin & siblings.keys():
            rest, others = margin - {f}, [g for g in siblings[f] if g not in margin]
            covers = [[g] for g in others if _rank(factors[g]) > _rank(factors[f]) and in_model(rest | {g})]
            # A term that the user wrote twice, as in x + I(2 * x), stays and is reported.
            covers += [[g for g in others if rest | {g} in spanned]] * (not written)
            spans = (_spans([factors[g] for g in cover], factors[f], data) for cover in covers if cover)
            if any(spans) and in_model(rest):
                return True
        return False

    for term in terms:
        blocks: list[dict[int, bool]] = []
        for own in _margins(term, factors):
            margin = frozenset(own)
            if not (margin in spanned or in_baseline(margin) or in_other_functions(margin, own == term)):
                spanned.add(margin)
                blocks.append(dict.fromkeys(own, False))
        while pair := next(
            ((a, b) for a, b in combinations(blocks, 2) if len(b) == len(a) + 1 and _extends(a, b)), None
        ):
            small, large = pair
            large[(large.keys() - small.keys()).pop()] = True
            blocks.remove(small)
        yield from blocks


def _margins(term: Term, factors: Sequence[Factor]) -> Iterator[Term]:
    """Yield the products of a term's numeric factors with each subset of its categories, smallest first."""
    categorical = [f for f in term if factors[f].levels is not None]
    for size in range(len(categorical) + 1):
        for subset in combinations(categorical, size):
            yield tuple(f for f in term if f in subset or f not in categorical)


def _extends(small: Mapping[int, bool], large: Mapping[int, bool]) -> bool:
    return small.items() <= large.items() and not large[(large.keys() - small.keys()).pop()]


def _siblings(factors: Sequence[Factor], data: Data) -> dict[int, list[int]]:
    """Return, for each function of one numeric variable that has several, all functions of that variable."""
    families: dict[object, list[int]] = {}
    for f, factor in enumerate(factors):
        if len(factor.variables) == 1 and isinstance(data.get(*factor.variables), np.ndarray):
            families.setdefault(factor.variables, []).append(f)
    return {f: family for family in families.values() if len(family) > 1 for f in family}


def _rank(factor: Factor) -> int:
    return factor.width - (factor.levels is not None)


def _spans(cover: list[Factor], factor: Factor, data: Data) -> bool:
    """Return whether a factor's columns are sums of a constant and the columns of others of its variable."""
    (name,) = factor.variables
    x = np.unique(np.asarray(data[name]))
    x = x[np.isfinite(x)]
    if len(x) and all(each.levels is None for each in (*cover, factor)):
        # Points between the observed values rule out a coincidence among a few of them.
        x = np.union1d(x, np.linspace(x[0], x[-1], 64))
    try:
        own, *others = (_columns(each, {name: x}) for each in (factor, *cover))
    except DataError:  # an undefined value, which the design's matrix reports with its subjects
        return False
    if len(x) < 2 or not np.ptp(own, axis=0).all():
        return False
    own, basis = own - own.mean(axis=0), np.hstack(others)
    basis = (basis - basis.mean(axis=0)) / np.maximum(basis.std(axis=0), 1e-300)
    residual = own - basis @ np.linalg.lstsq(basis, own)[0]
    return bool((np.abs(residual).max(axis=0) < 1e-9 * np.ptp(own, axis=0)).all())


def _columns(factor: Factor, data: Data) -> Array:
    values = factor.values(data, None)
    return np.column_stack([factor.column(values, j) for j in range(factor.width)]).astype(np.float64)
