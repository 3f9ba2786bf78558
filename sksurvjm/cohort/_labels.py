"""Labels: when two spellings are one."""

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from unicodedata import normalize

import numpy as np
import pandas as pd

from sksurvjm.exceptions import DataError, first_few
from sksurvjm.numerics import Index

_DECIMAL = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)\s*")


def label_key(label: object) -> str:
    """Return a label without its case, stray spaces and type: 2, 2.0 and "2" agree."""
    if isinstance(label, bool | np.bool_) or (isinstance(label, float | np.floating) and label % 1 == 0):
        label = int(label)
    return " ".join(normalize("NFKC", str(label)).split()).casefold()


def check_spelling(labels: Iterable[object], what: str) -> None:
    """Refuse distinct labels that differ only in case, spaces or type; `what` opens the message."""
    first: dict[str, object] = {}
    for label in labels:
        other = first.setdefault(label_key(label), label)
        if other is not label and other != label:
            raise DataError(
                f"{what} holds both {first_few([other])} and {first_few([label])}, which differ only in "
                "case, spaces or type. Spell them alike, as .astype(str).str.strip().str.lower() does; or, "
                "if they are different things, rename one."
            )


def match_labels(values: Iterable[object], levels: Sequence[object] | pd.Index) -> Index:
    """Return each value's position among known levels, whatever its case, spaces or type; -1 for none.

    A number is the one level that reads as it, so 250.1 is neither of the codes "250.1" and "250.10".
    """
    codes, seen = pd.factorize(
        values if isinstance(values, pd.Series) else pd.Series(list(values), dtype=object)
    )
    exact = {level: place for place, level in enumerate(levels)}
    found = [exact.get(value, -1) for value in seen]
    if -1 in found:
        alike = {label_key(level): place for place, level in enumerate(levels)}
        read_as: dict[Decimal, int] = {}
        for place, level in enumerate(levels):
            if isinstance(level, str) and _DECIMAL.fullmatch(level):
                read_as[Decimal(level)] = -1 if Decimal(level) in read_as else place

        def nearest(value: object) -> int:
            key = label_key(value)
            is_number = not isinstance(value, str) and _DECIMAL.fullmatch(key)
            return read_as.get(Decimal(key), alike.get(key, -1)) if is_number else alike.get(key, -1)

        found = [nearest(value) if at < 0 else at for value, at in zip(seen, found, strict=True)]
    return np.array([*found, -1], dtype=np.intp)[codes]
