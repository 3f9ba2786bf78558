"""A marker's measurements: read from the visits, and checked against its family."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from sksurvjm.cohort import History, parse_numbers
from sksurvjm.exceptions import DataError, check_choice, first_few
from sksurvjm.joint.spec._families import (
    Bernoulli,
    Family,
    Gaussian,
    NegativeBinomial,
    Ordinal,
    Poisson,
    StudentT,
)
from sksurvjm.joint.spec._marker import Marker
from sksurvjm.numerics import Array
from sksurvjm.preprocessing import is_numeric

_FAMILIES: dict[str, type[Family]] = {
    "gaussian": Gaussian,
    "student_t": StudentT,
    "bernoulli": Bernoulli,
    "poisson": Poisson,
    "negative_binomial": NegativeBinomial,
    "ordinal": Ordinal,
}
_MOST_GRADES = 20


class Measurements(NamedTuple):
    """One marker's recorded values, sorted by subject and time."""

    subject: NDArray[np.intp]
    time: Array
    value: Array

    def where(self, keep: NDArray[np.bool_]) -> "Measurements":
        return Measurements(self.subject[keep], self.time[keep], self.value[keep])


def make_family(marker: Marker, grades: Sequence[float] = (), categories: Sequence[object] = ()) -> Family:
    """Return the family that a marker asks for; an ordinal one needs its grades."""
    name = "gaussian" if marker.family is None else marker.family
    check_choice(f"The family of {marker.name!r}", name, _FAMILIES)
    if marker.lower_limit is None and marker.upper_limit is None:
        return (
            Ordinal(np.array(grades, dtype=float), list(categories))
            if name == "ordinal"
            else _FAMILIES[name]()
        )
    lower = -np.inf if marker.lower_limit is None else float(marker.lower_limit)
    upper = np.inf if marker.upper_limit is None else float(marker.upper_limit)
    if name != "gaussian" or not lower < upper:
        raise ValueError(f"The limits of {marker.name!r} need the Gaussian family, and lower below upper.")
    return Gaussian(lower, upper)


def learn_family(marker: Marker, history: History) -> Family:
    """Return a marker's family, having checked that the training values can estimate it."""
    field, categories = history.fields[marker.name], []
    if marker.family == "ordinal" and not is_numeric(field):
        if not (pa.types.is_dictionary(field.type) and field.type.ordered):
            raise DataError(
                f"The order of the grades of {marker.name!r} is unknown. Give them as numbers, or as "
                "pd.Categorical(..., categories=[...], ordered=True)."
            )
        seen = field.to_pandas().dropna().cat.remove_unused_categories()
        categories = seen.cat.categories.tolist()
    values = _values(history, marker.name, categories)
    values = values[~np.isnan(values)]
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
    family = make_family(marker, distinct.tolist(), categories)
    if isinstance(family, Gaussian) and family.kind(values).all():
        raise DataError(
            f"Every value of {marker.name!r} is at or beyond a detection limit; check the limits."
        )
    return family


def read_measurements(marker: Marker, family: Family, history: History, ids: pd.Index) -> Measurements:
    """Return the values recorded for a marker."""
    values = _values(history, marker.name, family.categories if isinstance(family, Ordinal) else [])
    visit = np.flatnonzero(~np.isnan(values))
    found = Measurements(history.subject[visit], history.time[visit], values[visit])
    if (bad := ~family.accepts(found.value)).any():
        raise DataError(
            f"The {marker.family or 'gaussian'} marker {marker.name!r} takes {family.expects}, but has "
            f"{first_few(history.fields[marker.name].take(visit[bad]).unique().to_pylist())} for subjects "
            f"{first_few(ids[found.subject[bad]].unique())}. Recode these values, set them to missing, or "
            "choose another family."
        )
    return found


def check_distinct(names: Sequence[str], history: History) -> None:
    """Refuse two markers of which one is a linear function of the other."""
    columns = {name: history.numeric(name) for name in names if is_numeric(history.fields[name])}
    for (a, first), (b, second) in combinations(columns.items(), 2):
        both = np.flatnonzero(np.isfinite(first + second))[:10_000]
        x, y = first[both], second[both]
        if len(both) > 10 and x.std() > 0 and y.std() > 0 and abs(np.corrcoef(x, y)[0, 1]) > 1 - 1e-10:
            raise DataError(f"The markers {a!r} and {b!r} are the same, up to their units; drop one of them.")


def _values(history: History, name: str, categories: list[object]) -> Array:
    """Return a field as numbers; a category becomes its position in `categories`, or -1."""
    if is_numeric(history.fields[name]) and not categories:
        return history.numeric(name)
    column = history.fields[name].to_pandas().rename(name)
    if categories:
        return np.where(column.isna(), np.nan, pd.Index(categories).get_indexer(column.astype(object)))
    try:
        return parse_numbers(column).to_numpy()
    except DataError:
        raise DataError(
            f"The marker {name!r} holds text, such as {first_few(column.dropna().unique(), 3)}. Convert it "
            "to numbers (a sign to 0 and 1), or to an ordered category with family='ordinal'."
        ) from None
