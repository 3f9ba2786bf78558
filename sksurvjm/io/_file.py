"""Saving and loading a model, with the recipe for its tables."""

import json
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from itertools import chain
from typing import Any, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from sksurvjm.base import unwrap
from sksurvjm.cohort import Recipe, Schema, read_unit
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.io._archive import (
    ARRAYS,
    DESCRIPTION,
    FOREIGN,
    MAX_BYTES,
    METADATA,
    VERSION,
    File,
    ModelFileError,
    pack,
    unpack,
    write,
)
from sksurvjm.io._arrays import Json, from_text, to_text
from sksurvjm.io._codec import read_record, stored_name
from sksurvjm.io._entries import Entry, Packer, Source
from sksurvjm.io._foreign import dump_steps, is_by_subject, load_steps
from sksurvjm.io._models import describe_object, read_object
from sksurvjm.io._version_1 import migrate

T = TypeVar("T")

_OWN_RELEASES = ("sksurvjm", "scikit-learn", "numpy")
_OTHER_RELEASES = ("skops", "scikit-survival", "xgboost", "xgboost-cpu", "lightgbm", "lifelines", "hazardous")


def save(
    model: BaseEstimator,
    path: File,
    *,
    recipe: Recipe | None = None,
    include_data: bool = False,
    metadata: Mapping[str, Any] | None = None,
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
    metadata : dict, optional
        Your own notes, such as a version and an alert threshold, for :func:`load_metadata`. They may hold
        what JSON does: text, finite numbers, booleans, None, lists, and dicts with text keys.

    Examples
    --------
    >>> import io
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_pbc(), id="id", event_time="years", event="death",
    ...                       visit_time="year", baseline=["age"])
    >>> file = io.BytesIO()  # or a path, such as "model.sjm"
    >>> sj.save(sj.FrailtyPHRegressor().fit(X, y), file, metadata={"version": 3})
    >>> sj.load(file)
    FrailtyPHRegressor()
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
        getattr(final, "schema_", Schema()).check(Schema(time_unit=read_unit(recipe.time_unit)))
        description["recipe"] = packer.value(recipe._with_new_levels(list(_clusters(description["model"]))))
    description["written_with"] = dict(_releases(_OWN_RELEASES + _OTHER_RELEASES * bool(packer.foreign)))
    members = dict(zip((DESCRIPTION, ARRAYS), to_text(description), strict=True))
    n_subjects = max((n for n in _under("n_subjects", description) if isinstance(n, int | float)), default=0)
    if packer.foreign:
        members[FOREIGN] = dump_steps(packer.foreign, include_data, n_subjects)
    if n_subjects and not include_data:
        _check_levels(description["model"], n_subjects)
    if metadata is not None:
        members[METADATA] = _metadata_text(metadata)
    try:
        loaded, _ = _read(VERSION, members, None, lambda root: (root["model"].model(), _recipe(root)))
    except ModelFileError as error:
        raise ValueError(f"The model was not saved, since its file would not load. {error}") from error
    _check_declared(final, unwrap(loaded)[1])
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

    Examples
    --------
    >>> import io
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_pbc(), id="id", event_time="years", event="death",
    ...                       visit_time="year", baseline=["age"])
    >>> model, file = sj.FrailtyPHRegressor().fit(X, y), io.BytesIO()
    >>> sj.save(model, file)
    >>> sj.load(file).summary().equals(model.summary())
    True
    """
    if isinstance(trusted, bool | str):
        raise TypeError(f"trusted must be a list of types or their full names; got {trusted!r}.")
    return _read(*unpack(path, max_bytes), list(trusted or ()), lambda root: root["model"].model())


def load_recipe(path: File, *, max_bytes: int = MAX_BYTES) -> Recipe:
    """Return the :class:`Recipe` that was saved with a model; the parameters are those of :func:`load`.

    Examples
    --------
    >>> import io
    >>> import sksurvjm as sj
    >>> recipe = sj.Recipe(id="id", visit_time="year", event_time="years", event="death", varying=["bili"])
    >>> X, y = recipe.make_cohort(sj.datasets.load_pbc())
    >>> file = io.BytesIO()
    >>> sj.save(sj.FrailtyPHRegressor().fit(X, y), file, recipe=recipe)
    >>> sj.load_recipe(file).varying
    ['bili']
    """
    recipe = _read(*unpack(path, max_bytes), (), _recipe)
    if recipe is None:
        raise ModelFileError("The file holds no recipe: the model was saved without recipe=.")
    return recipe


def load_metadata(path: File, *, max_bytes: int = MAX_BYTES) -> dict[str, Any]:
    """Return the `metadata` that was saved with a model, or an empty dict.

    The model is not built, so no type need be trusted. The parameters are those of :func:`load`.

    Examples
    --------
    >>> import io
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_pbc(), id="id", event_time="years", event="death",
    ...                       visit_time="year", baseline=["age"])
    >>> file = io.BytesIO()
    >>> sj.save(sj.FrailtyPHRegressor().fit(X, y), file, metadata={"threshold": 0.2})
    >>> sj.load_metadata(file)
    {'threshold': 0.2}
    """
    _, members = unpack(path, max_bytes)
    with (place := Entry(None, Source(read_object, list), METADATA)).checking():
        metadata = json.loads(members.get(METADATA, b"{}"))
    place.require(isinstance(metadata, dict), "an object")
    return metadata


def _metadata_text(metadata: Mapping[str, Any]) -> bytes:
    def plain(value: object) -> object:
        # JSON would turn other keys into text, and they would then not be found.
        if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple | np.ndarray):
            return [plain(item) for item in value]
        value = value.item() if isinstance(value, np.number | np.bool_) else value
        if isinstance(value, str | int | None) or (isinstance(value, float) and np.isfinite(value)):
            return value
        raise TypeError(
            "metadata may hold only text, finite numbers, booleans, None, lists, and dicts with text keys; "
            f"got {value!r}."
        )

    if not isinstance(metadata, Mapping):
        raise TypeError(f"metadata must be a dict; got {type(metadata).__name__}.")
    return json.dumps(plain(metadata)).encode()


def _check_levels(model: Json, n_subjects: float) -> None:
    """Refuse a model with a category or a stratum for most subjects, whose labels are then their ids."""
    for levels in chain(_under("levels", model), _under("labels", model)):
        if isinstance(levels, list) and is_by_subject(len(levels), n_subjects):
            raise DataError(
                f"The model has a column with {len(levels)} levels ({first_few(levels)}) for {n_subjects:g} "
                "subjects, so the file would reveal subjects' data. Leave that column out, or pass "
                "include_data=True to save them."
            )


def _check_declared(model: object, loaded: object) -> None:
    """Refuse one of our estimators if the file would lose a fitted attribute."""
    if stored_name(type(model)):
        lost = [name for name in vars(model) if name.endswith("_") and not hasattr(loaded, name)]
        if lost:
            raise TypeError(
                f"{type(model).__name__} does not declare {lost[0]}, so the file would lose it. Annotate it "
                "in the class, or put your own notes in metadata=."
            )


def _recipe(root: Entry) -> Recipe | None:
    return read_record(root["recipe"], Recipe) if root["recipe"] else None


def _read(
    version: int, members: dict[str, bytes], trusted: Sequence[str | type] | None, read: Callable[[Entry], T]
) -> T:
    source = Source(read_object, cache(lambda: load_steps(members.get(FOREIGN), trusted)))
    with Entry(None, source, DESCRIPTION).checking():
        description = from_text(members[DESCRIPTION], members[ARRAYS])
        return read(Entry(migrate(description) if version == 1 else description, source, DESCRIPTION))


def _under(key: str, described: Json) -> Iterator[Json]:
    """Yield whatever a description has under a key, at any depth."""
    if isinstance(described, dict):
        yield from [described[key]] if key in described else []
        described = list(described.values())
    for part in described if isinstance(described, list) else ():
        yield from _under(key, part)


def _clusters(model: Json) -> Iterator[Hashable]:
    """Yield the cluster columns of every model in a description. Their values are ids, and may be new."""
    for options in _under("options", model):
        if isinstance(options, dict) and options.get("cluster") is not None:
            names = Entry(options["cluster"], Source(read_object, list)).value()
            yield from names if isinstance(names, list) else [names]


def _releases(names: Sequence[str]) -> Iterator[tuple[str, str]]:
    for name in names:
        try:
            yield name, version(name)
        except PackageNotFoundError:
            continue
