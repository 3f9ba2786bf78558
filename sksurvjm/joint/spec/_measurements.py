"""A marker's measurements: read from the visits, and checked against its family."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from sksurvjm.cohort import History, Records, match_labels, parse_numbers
from sksurvjm.exceptions import DataError, check_choice, first_few
from sksurvjm.joint.spec._marker import Marker
from sksurvjm.joint.spec._transforms import IDENTITY, TRANSFORMS, Transform
from sksurvjm.joint.spec.families import FAMILIES, Family, Gaussian, Ordinal
from sksurvjm.numerics import Array, Flags, Index

_MOST_GRADES = 20


class Measurements(NamedTuple):
    """One marker's recorded values, sorted by subject and time; `value` is on the family's scale."""

    subject: Index
    time: Array
    value: Array
    measured: Array

    def where(self, keep: Flags) -> "Measurements":
        return Measurements._make(values[keep] for values in self)


def transform_of(marker: Marker) -> Transform:
    """Return the function that takes a marker's measurements to its family's scale."""
    return IDENTITY if marker.transform is None else TRANSFORMS[marker.transform]


def make_family(marker: Marker, grades: Sequence[float] = (), categories: Sequence[object] = ()) -> Family:
    """Return the family that a marker asks for; an ordinal one needs its grades."""
    name = "gaussian" if marker.family is None else marker.family
    check_choice(f"The family of {marker.name!r}", name, FAMILIES)
    if marker.lower_limit is None and marker.upper_limit is None:
        return (
            Ordinal(np.array(grades, dtype=float), list(categories))
            if name == "ordinal"
            else FAMILIES[name]()
        )
    transform = transform_of(marker)
    with np.errstate(all="ignore"):
        lower, upper = (
            unlimited if limit is None else float(transform.forward(np.array(limit, dtype=np.float64)))
            for limit, unlimited in ((marker.lower_limit, -np.inf), (marker.upper_limit, np.inf))
        )
    if name != "gaussian" or not lower < upper:
        raise ValueError(
            f"The limits of {marker.name!r} need the Gaussian family, must be {transform.domain}, and must "
            "have lower below upper."
        )
    return Gaussian(lower, upper)


def learn_grades(marker: Marker, history: History) -> tuple[list[float], list[object]]:
    """Return an ordinal marker's grades and their labels, having checked that any marker's values vary."""
    history.check_measurements(marker.name)
    records, categories = history.records(marker.name), []
    if marker.family == "ordinal" and not history.is_numeric(marker.name):
        if not (pa.types.is_dictionary(records.values.type) and records.values.type.ordered):
            raise DataError(
                f"The order of the grades of {marker.name!r} is unknown. Give them as numbers, or as "
                "pd.Categorical(..., categories=[...], ordered=True)."
            )
        categories = records.values.to_pandas().cat.remove_unused_categories().cat.categories.tolist()
    values = _numbers(records, marker.name, categories)
    # Finding the distinct values of a continuous marker is wasted work; a few hundred usually settle it.
    distinct = np.unique(values[:500])
    if len(distinct) <= _MOST_GRADES:
        distinct = np.sort(pd.unique(values))
    if len(distinct) < 2:
        state = f"is constant at {distinct[0]:g}" if len(distinct) else "is never measured before the exit"
        raise DataError(f"The marker {marker.name!r} {state}, so it has no trajectory to estimate; drop it.")
    if len(distinct) == 2 and marker.family is None:
        raise DataError(
            f"The marker {marker.name!r} has only the values {first_few(distinct)}, which a Gaussian model "
            f"does not fit. Code it as 0 and 1 and use Marker({marker.name!r}, family='bernoulli')."
        )
    if marker.family == "ordinal" and len(distinct) > _MOST_GRADES:
        raise DataError(
            f"The ordinal marker {marker.name!r} has more than {_MOST_GRADES} grades "
            f"({first_few(distinct)}). Merge some, or choose another family."
        )
    limits = _limits(marker)
    if ((values <= limits.lower) | (values >= limits.upper)).all():
        raise DataError(
            f"Every value of {marker.name!r} is at or beyond a detection limit; check the limits."
        )
    return (distinct.tolist() if marker.family == "ordinal" else []), categories


def read_measurements(marker: Marker, family: Family, history: History, ids: pd.Index) -> Measurements:
    """Return the values recorded for a marker."""
    records = history.records(marker.name)
    if family.discrete:
        history.check_measurements(marker.name)
    values = measured = _numbers(records, marker.name, getattr(family, "categories", []))
    subject, time = records.subject, records.time
    if (blank := np.isnan(values)).any():
        subject, time, values, measured = Measurements(subject, time, values, measured).where(~blank)
    expects, remedy = family.expects, "choose another family"
    if marker.transform is not None:
        transform = transform_of(marker)
        expects = f"values that are {transform.domain} under transform={marker.transform!r}"
        remedy = "give the detection limit as lower_limit= or upper_limit="
        # What lies beyond a limit is not known, so it may be recorded as anything, such as 0.
        with np.errstate(all="ignore"):
            values = transform.forward(_at_limits(marker, values))
    if (bad := ~family.accepts(values)).any():
        raise DataError(
            f"The {marker.family or 'gaussian'} marker {marker.name!r} takes {expects}, but has "
            f"{first_few(records.values.take(np.flatnonzero(~blank)[bad]).unique().to_pylist())} for "
            f"subjects {first_few(ids[subject[bad]].unique())}. Recode these values, set them to missing, or "
            f"{remedy}."
        )
    return Measurements(subject, time, values, measured)


def as_measured(marker: Marker, family: Family, values: Array) -> Array:
    """Return values on the family's scale as they would be recorded."""
    recorded = family.record(values)
    return (
        recorded if marker.transform is None else _at_limits(marker, transform_of(marker).inverse(recorded))
    )


def log_jacobian(marker: Marker, family: Family, found: Measurements) -> Array:
    """Return what turns each measurement's log density into one on the measured scale."""
    terms = np.zeros(len(found.value))
    if marker.transform is not None:
        exact = family.kind(found.value) == 0
        terms[exact] = transform_of(marker).log_slope(found.measured[exact])
    return terms


def check_distinct(names: Sequence[str], history: History) -> None:
    """Refuse two markers of which one is a linear function of the other."""
    numeric = [name for name in names if history.is_numeric(name)]
    records = {name: history.records(name) for name in numeric if len(numeric) > 1}
    for (a, first), (b, second) in combinations(records.items(), 2):
        _, i, j = np.intersect1d(first.visit[:10_000], second.visit[:10_000], True, return_indices=True)
        x, y = first.numbers[i], second.numbers[j]
        usable = len(x) > 10 and np.isfinite(x + y).all() and x.std() > 0 and y.std() > 0
        if usable and abs(np.corrcoef(x, y)[0, 1]) > 1 - 1e-10:
            raise DataError(f"The markers {a!r} and {b!r} are the same, up to their units; drop one of them.")


def _limits(marker: Marker) -> Gaussian:
    """Return a family that has a marker's detection limits on the measured scale."""
    low, high = marker.lower_limit, marker.upper_limit
    return Gaussian(-np.inf if low is None else low, np.inf if high is None else high)


def _at_limits(marker: Marker, measured: Array) -> Array:
    """Return measurements with the limit itself for any that is beyond it, or at it but for rounding."""
    limits = _limits(marker)
    with np.errstate(invalid="ignore"):
        side = limits.kind(measured)
    return np.select([side < 0, side > 0], [limits.lower, limits.upper], limits.record(measured))


def _numbers(records: Records, name: str, categories: list[object]) -> Array:
    """Return a field's values as numbers; a category becomes its position in `categories`, or -1."""
    if records.history.is_numeric(name) and not categories:
        return records.numbers
    column = records.values.to_pandas().rename(name)
    if categories:
        return match_labels(column, categories).astype(np.float64)
    try:
        return parse_numbers(column).to_numpy()
    except DataError:
        raise DataError(
            f"The marker {name!r} holds text, such as {first_few(column.unique(), 3)}. Convert it to numbers "
            "(a sign to 0 and 1), or to an ordered category with family='ordinal'."
        ) from None
