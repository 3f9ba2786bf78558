"""Saving and loading a model, with the recipe for its tables."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import TypeVar

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from sksurvjm.base import unwrap
from sksurvjm.cohort import check_unit, read_unit
from sksurvjm.io._archive import (
    ARRAYS,
    DESCRIPTION,
    FOREIGN,
    MAX_BYTES,
    VERSION,
    File,
    ModelFileError,
    pack,
    unpack,
    write,
)
from sksurvjm.io._arrays import Json, from_text, to_text
from sksurvjm.io._codec import read_record
from sksurvjm.io._entries import Entry, Packer, Source
from sksurvjm.io._foreign import dump_steps, load_steps
from sksurvjm.io._models import describe_object, read_object
from sksurvjm.io._recipe import Recipe
from sksurvjm.io._version_1 import migrate

T = TypeVar("T")

_OWN_RELEASES = ("sksurvjm", "scikit-learn", "numpy")
_OTHER_RELEASES = ("skops", "scikit-survival", "xgboost", "xgboost-cpu", "lightgbm", "lifelines", "hazardous")


def save(
    model: BaseEstimator, path: File, *, recipe: Recipe | None = None, include_data: bool = False
) -> None:
    """Write a fitted model to a file that later releases open, and that holds no id and no subject's row.

    The file is read back before it is written, and takes the place of an earlier one only when it is whole.

    Parameters
    ----------
    model : estimator, transformer, Pipeline or search
        Steps from other packages need skops.
    path : str, Path or binary file
    recipe : Recipe, optional
        How the training tables were read, for :func:`load_recipe`.
    include_data : bool, default=False
        Also save what is known of each training subject or cluster: ``frailties_``, folds and weights by
        subject, and steps that keep training rows, such as nearest neighbours. Otherwise the last are an
        error, and the others are left out.
    """
    if not hasattr(model, "fit") or isinstance(model, type):
        raise TypeError(f"save takes a fitted model and then a path; got {type(model).__name__} first.")
    if not isinstance(recipe, Recipe | None):
        raise TypeError(f"recipe must be a Recipe; got {type(recipe).__name__}.")
    if isinstance(final := unwrap(model)[1], BaseEstimator):
        check_is_fitted(final)
    packer = Packer(describe_object, include_data)
    description = {"model": packer.value(model), "recipe": None, "includes_data": bool(include_data)}
    if recipe is not None:
        check_unit(getattr(final, "time_unit_", None), read_unit(recipe.time_unit))
        description["recipe"] = packer.value(recipe._with_new_levels(list(_clusters(description["model"]))))
    description["written_with"] = dict(_releases(_OWN_RELEASES + _OTHER_RELEASES * bool(packer.foreign)))
    members = dict(zip((DESCRIPTION, ARRAYS), to_text(description), strict=True))
    if packer.foreign:
        members[FOREIGN] = dump_steps(packer.foreign, include_data)
    try:
        _read(VERSION, members, None, lambda root: (root["model"].model(), _recipe(root)))
    except ModelFileError as error:
        raise ValueError(f"The model was not saved, since its file would not load. {error}") from error
    write(pack(members), path)


def load(
    path: File, *, trusted: Sequence[str | type] | None = None, max_bytes: int = MAX_BYTES
) -> BaseEstimator:
    """Return the model in a file that :func:`save` wrote. No code from the file is run.

    Parameters
    ----------
    path : str, Path or binary file
    trusted : list of str or type, optional
        The types from other packages that may be built, beyond those that are trusted by default. The error
        for a file that needs any lists them.
    max_bytes : int, default=2**30
        The most that the file may hold when unpacked; a sixteenth of it for the JSON description.

    Returns
    -------
    estimator, transformer, Pipeline or search

    Raises
    ------
    ModelFileError
        If the file is cut short, altered, too large or of a newer version, or needs types to be trusted.
    """
    if isinstance(trusted, bool | str):
        raise TypeError(f"trusted must be a list of types or their full names; got {trusted!r}.")
    return _read(*unpack(path, max_bytes), list(trusted or ()), lambda root: root["model"].model())


def load_recipe(path: File, *, max_bytes: int = MAX_BYTES) -> Recipe:
    """Return the :class:`Recipe` that was saved with a model; the parameters are those of :func:`load`."""
    recipe = _read(*unpack(path, max_bytes), (), _recipe)
    if recipe is None:
        raise ModelFileError("The file holds no recipe: the model was saved without recipe=.")
    return recipe


def _recipe(root: Entry) -> Recipe | None:
    return read_record(root["recipe"], Recipe) if root["recipe"] else None


def _read(
    version: int, members: dict[str, bytes], trusted: Sequence[str | type] | None, read: Callable[[Entry], T]
) -> T:
    source = Source(read_object, cache(lambda: load_steps(members.get(FOREIGN), trusted)))
    with Entry(None, source, DESCRIPTION).checking():
        description = from_text(members[DESCRIPTION], members[ARRAYS])
        return read(Entry(migrate(description) if version == 1 else description, source, DESCRIPTION))


def _clusters(described: Json) -> Iterator[Hashable]:
    """Yield the cluster columns of every model in a description. Their values are ids, and may be new."""
    if isinstance(described, dict):
        if "requests" in described and (cluster := described.get("options", {}).get("cluster")) is not None:
            names = Entry(cluster, Source(read_object, list)).value()
            yield from names if isinstance(names, list) else [names]
        described = list(described.values())
    for part in described if isinstance(described, list) else ():
        yield from _clusters(part)


def _releases(names: Sequence[str]) -> Iterator[tuple[str, str]]:
    for name in names:
        try:
            yield name, version(name)
        except PackageNotFoundError:
            continue
