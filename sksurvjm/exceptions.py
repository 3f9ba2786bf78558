"""The errors and warnings that the package raises, and the wording that they share."""

from collections.abc import Collection, Iterable
from itertools import islice

import numpy as np
import pandas as pd


class DataError(ValueError):
    """The data cannot be used as given; the message names the cause and the remedy.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> try:
    ...     sj.make_cohort(sj.datasets.load_colon(), id="id", event_time="time", event="died")
    ... except sj.DataError as error:
    ...     print("'died'" in str(error))
    True
    """


class UndefinedWarning(UserWarning):
    """A requested quantity is not defined by the data or the model, and is returned as NaN.

    Examples
    --------
    A Cox model has no baseline hazard after the end of follow-up.

    >>> import warnings
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_colon(), id="id", event_time="time", event="death",
    ...                       baseline=["age"])
    >>> model = sj.FrailtyPHRegressor().fit(X, y)
    >>> with warnings.catch_warnings(action="ignore", category=sj.UndefinedWarning):
    ...     print(sj.predict_risk(model, X[:1], 10_000, landmark=0).item())
    nan
    """


class BoundaryWarning(UserWarning):
    """A variance converged to zero, or a covariance matrix to a singular one.

    The fit is valid, and a simpler model may do as well.

    Examples
    --------
    >>> import warnings
    >>> import sksurvjm as sj
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("ignore", sj.BoundaryWarning)  # as in a search over many models
    """


def first_few(values: Iterable[object], limit: int = 5) -> str:
    """Return the first values as text for a message, with an ellipsis if there are more."""
    head = list(islice(values, limit + 1))
    return ", ".join([*map(_shown, head[:limit]), *["..."] * (len(head) > limit)])


def _shown(value: object) -> str:
    if isinstance(value, np.datetime64 | np.timedelta64):  # whose item() may be a count of nanoseconds
        return str(pd.Timestamp(value) if isinstance(value, np.datetime64) else pd.Timedelta(value))
    return repr(value.item() if isinstance(value, np.generic) else value)


def check_choice(name: str, value: object, choices: Collection[str | None]) -> None:
    """Refuse a value that is not one of the choices."""
    if not isinstance(value, str | None) or value not in choices:
        raise ValueError(f"{name} must be one of {first_few(choices, 10)}; got {value!r}.")
