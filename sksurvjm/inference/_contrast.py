"""The difference that stated values of the variables make to a linear predictor."""

from collections.abc import Collection, Hashable, Mapping
from typing import TypeAlias

import numpy as np
import pandas as pd

from sksurvjm.cohort import VISITS, Table, as_frame, label_key
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.formula import TIME, Design
from sksurvjm.inference._regression import Regression
from sksurvjm.inference._wald import wald_rows

Values: TypeAlias = Mapping[Hashable, object] | pd.Series | Table


def contrast_table(
    regression: Regression, a: Values, b: Values, part: str, level: float, inputs: Collection[Hashable] = ()
) -> pd.DataFrame:
    """Return `a` against `b`; a frame may also hold any of the model's `inputs` that no formula reads."""
    design = regression.designs[regression.part(part)]
    known = {name: None for each in regression.designs.values() for name in (*each.names, *each.strata)}
    first, second = (_read(values, known, [*inputs, TIME]) for values in (a, b))
    if lone := [name for name in known if (name in first) != (name in second)]:
        raise DataError(f"Give {first_few(lone)} in both a and b; what is in neither is the same in both.")
    if 1 not in (len(first), len(second)) and len(first) != len(second):
        raise DataError(f"a has {len(first)} rows and b has {len(second)}; give as many, or one for all.")
    index = (first if len(first) >= len(second) else second).index
    first, second = (frame.iloc[np.arange(len(index)) % len(frame)] for frame in (first, second))
    difference = regression.difference(part, first, second)
    differing = [name for name in first if name in second and _differs(first[name], second[name])]
    _check_determined(design, differing, list(first), hazard=part in regression.hazards)
    table = wald_rows(index, *difference, level)
    if part in regression.hazards:
        with np.errstate(over="ignore"):
            table["hazard_ratio"] = np.exp(table["coef"])
    return table


def _read(values: Values, known: Collection[Hashable], inputs: Collection[Hashable]) -> pd.DataFrame:
    if isinstance(values, pd.Series):
        values = values.to_frame().T
    if isinstance(values, Mapping):
        try:
            lengths = [np.array(value, dtype=object).size for value in values.values()]
            frame = pd.DataFrame(
                {name: np.broadcast_to(np.array(v, dtype=object), max(lengths)) for name, v in values.items()}
            ).infer_objects()
        except ValueError:
            raise DataError("Each variable of a contrast needs one value, or equally many.") from None
        inputs = [TIME]
    else:
        frame = as_frame(values)
        frame = frame if isinstance(values, pd.DataFrame) else frame.reset_index(drop=True)
    if VISITS in frame and VISITS not in known:
        if absent := [name for name in known if name not in frame and name != TIME]:
            raise DataError(
                f"A contrast compares stated values, and reads no visits. Give {first_few(absent)} as "
                "columns or, to hold them equal, drop the column of visits."
            )
        frame = frame.drop(columns=VISITS)
    if unknown := [name for name in frame if name not in known and name not in inputs]:
        raise DataError(f"The model has no variable {first_few(unknown)}; it has {first_few(known, 30)}.")
    if not len(frame) or not any(name in known for name in frame):
        raise DataError(f"A contrast needs values of some of the variables {first_few(known, 30)}.")
    return frame[[name for name in frame if name in known or name == TIME]]


def _differs(first: pd.Series, second: pd.Series) -> bool:
    pairs = zip(first.tolist(), second.tolist(), strict=True)
    return any(x != y and label_key(x) != label_key(y) for x, y in pairs)


def _check_determined(design: Design, differing: list[Hashable], given: list[Hashable], hazard: bool) -> None:
    in_baseline = [*design.strata, *[TIME] * (hazard and TIME not in design.columns)]
    if fixed := [name for name in differing if name in in_baseline]:
        raise DataError(
            f"{first_few(fixed)} must be the same in a and b: the baseline hazard depends on it, so the "
            "coefficients give no ratio across it."
        )
    for names in (*design.term_variables, *(design.factors[f].variables for f in design.offsets)):
        if not names.isdisjoint(differing) and (absent := names.difference(given)):
            raise DataError(
                f"The effect of {first_few(name for name in differing if name in names)} depends on "
                f"{first_few(sorted(absent, key=str))}; give that in both a and b."
            )
