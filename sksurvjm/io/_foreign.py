"""Steps from other packages, through skops: what they may not carry, and which types load unasked."""

import copy
import importlib
import io
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import PredefinedSplit

from sksurvjm.exceptions import DataError, first_few
from sksurvjm.io._archive import ModelFileError

# Beyond skops's own list. These hold only plain values, and no compiled code follows their indices.
_HARMLESS = (
    "collections.OrderedDict",
    "numpy.dtype",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.compose._column_transformer.make_column_selector",
)
# Where estimators keep training rows or outcomes that they predict from.
_ROWS = (
    "_fit_X",
    "fit_X_",
    "X_fit_",
    "X_",
    "X_train_",
    "y_train_",
    "support_vectors_",
    "component_indices_",
    "cluster_centers_indices_",
    "core_sample_indices_",
    "embedding_",
    "durations",
    "x_scores_",
    "_x_scores",
)
# Where they list training values, column by column: harmless if few, and subjects' data if one for most.
_VALUES = (
    "categories_",
    "classes_",
    "vocabulary_",
    "pandas_categorical",
    "quantiles_",
    "bin_edges_",
    "cluster_centers_",
    "subcluster_centers_",
)
# What scikit-learn's estimators note about each training row, and do not need again.
_LEFTOVERS = (
    "_sample_weight",
    "oob_decision_function_",
    "oob_prediction_",
    "labels_",
    "outliers_",
    "inlier_mask_",
    "cv_results_",
    "_checked_cv_orig",
)
_KNOWN_PACKAGES = ("sklearn", "sksurv", "xgboost", "lightgbm", "hazardous", "scipy", "numpy")
# Where their estimators hold whatever the user gave them.
_USERS_OWN = ("kw_args", "inv_kw_args")
# An array this long in an unknown class may be rows; a survival tree with more times keeps the exact ones.
_MANY_ROWS, _MANY_TIMES = 20, 40
_OPAQUE = (type, ModuleType, FunctionType, BuiltinFunctionType, MethodType, pd.DataFrame, pd.Series, pd.Index)
_STAND_IN = "sksurvjm: stands for"


def _skops(doing: str) -> ModuleType:
    try:
        return importlib.import_module("skops.io")
    except ImportError:
        raise ImportError(f'{doing} needs skops: pip install "sksurvjm[skops]".') from None


def _package(value: object) -> str:
    return type(value).__module__.partition(".")[0]


def is_by_subject(n_values: int, n_subjects: float) -> bool:
    """Return whether a list of distinct values is so long that most subjects may have one of their own."""
    return n_values >= _MANY_ROWS and n_values > n_subjects / 2


def dump_steps(steps: list[object], include_data: bool, n_subjects: float) -> bytes:
    """Return the skops file of some objects, which are left as they are; `n_subjects` is 0 if not known."""
    names = first_few(dict.fromkeys(type(step).__name__ for step in steps))
    skops = _skops(f"Saving {names}, from another package,")
    steps = copy.deepcopy(steps)
    for step in steps:
        for part in _parts(step, set()):
            _check_part(step, part, include_data, n_subjects)
    try:
        return skops.dumps(_replaced(steps, _plain, set()))
    except Exception as error:  # whatever another package's object raises when asked for its state
        raise TypeError(f"skops cannot save one of {names}: {error}") from error


def _check_part(step: object, part: object, include_data: bool, n_subjects: float) -> None:
    """Refuse a part of a step that must not be saved, and take from it what need not be."""
    name = type(step).__name__
    if _package(part) == "sksurvjm":
        raise TypeError(
            f"{name} holds a {type(part).__name__}, which can be saved only on its own, or inside a "
            "Pipeline, one of scikit-learn's searches, a FrozenEstimator or one of this package's ensembles."
        )
    if isinstance(part, FunctionType) and "<" in part.__qualname__:
        raise TypeError(
            f"{name} holds a lambda or a local function, and a model file holds no code. Use a function "
            "that can be imported, such as numpy.log1p, or write the transform in a formula."
        )
    if _package(part) == "hazardous":  # the training outcomes, in a form that skops cannot hold
        vars(part).pop("weighted_targets_", None)
    if include_data or isinstance(part, _OPAQUE) or not hasattr(part, "__dict__"):
        return
    state = vars(part)
    for leftover in _LEFTOVERS if _package(part) in ("sklearn", "sksurv") else ():
        if leftover == "_sample_weight" and leftover in state:
            state[leftover] = None
        else:
            state.pop(leftover, None)
    if "bin_thresholds_" in state:
        # A booster's trees have their own thresholds. Those of its bins fall between neighbouring subjects.
        pairs = zip(state["bin_thresholds_"], state["is_categorical_"], strict=True)
        state["bin_thresholds_"] = [edges if categorical else edges[:0] for edges, categorical in pairs]
    for key, value in state.items():
        if _holds_rows(part, key, value):
            kept = "training rows"
        elif key in _VALUES and is_by_subject(_most_distinct(value), n_subjects):
            kept = "a value for most training subjects"
        else:
            continue
        where = name if part is step else f"{type(part).__name__}, inside {name},"
        raise DataError(
            f"{where} keeps {kept} (in {key}), so the file would reveal subjects' data. Choose another step, "
            "or pass include_data=True to save them."
        )


def _most_distinct(values: Any) -> int:
    """Return the most distinct values in any column of a table, or in any of some lists."""
    if isinstance(values, np.ndarray) and values.ndim == 2:
        values = list(values.T)
    if values is None or not len(values):
        return 0
    if not isinstance(values, dict) and pd.api.types.is_list_like(values[0]):
        return max(map(_most_distinct, values))
    return len(set(values))


def _holds_rows(part: object, key: str, value: Any) -> bool:
    if value is None:
        return False
    if key in _ROWS or (key == "cv" and isinstance(value, list | tuple | PredefinedSplit)):
        return True
    if key == "is_event_time_":
        return len(value) > _MANY_TIMES
    if type(value).__name__ in ("KDTree", "BallTree"):
        return True
    if _package(part) in _KNOWN_PACKAGES and key not in _USERS_OWN:
        return False
    return _is_long(value, getattr(part, "n_features_in_", None), set())


def _is_long(value: Any, n_features: int | None, seen: set[int]) -> bool:
    """Return whether an array or a collection, or one inside it, may have an entry for each subject."""
    if not isinstance(value, list | tuple | set | frozenset | dict):
        shape = getattr(value, "shape", ())
        return isinstance(shape, tuple) and len(shape) > 0 and _MANY_ROWS <= shape[0] != n_features
    if id(value) in seen:
        return False
    seen.add(id(value))
    items = value.values() if isinstance(value, dict) else value
    if _MANY_ROWS <= len(items) != n_features and not all(hasattr(item, "fit") for item in items):
        return True
    return any(_is_long(item, n_features, seen) for item in items)


def _parts(value: object, seen: set[int]) -> Iterator[object]:
    """Yield an object and then everything inside it."""
    if id(value) in seen or isinstance(value, str | bytes | int | float | None):
        return
    seen.add(id(value))
    yield value
    inside: Iterable[object] = ()
    if isinstance(value, dict):
        inside = value.values()
    elif isinstance(value, list | tuple | set):
        inside = value
    elif isinstance(value, np.ndarray):
        inside = value.flat if value.dtype == object else ()
    elif not isinstance(value, _OPAQUE):
        inside = getattr(value, "__dict__", {}).values()
    for part in list(inside):
        yield from _parts(part, seen)


def _replaced(value: Any, change: Callable[[Any], Any], seen: set[int]) -> Any:
    """Return an object with `change` applied to all that is inside it, in place where that can be done."""
    if (changed := change(value)) is not value:
        return changed
    if type(value) is tuple:
        return tuple(_replaced(part, change, seen) for part in value)
    if id(value) in seen or isinstance(value, _OPAQUE):
        return value
    if isinstance(value, list):
        seen.add(id(value))
        value[:] = [_replaced(part, change, seen) for part in value]
    elif isinstance(parts := value if isinstance(value, dict) else getattr(value, "__dict__", None), dict):
        seen.add(id(value))
        parts.update({name: _replaced(part, change, seen) for name, part in parts.items()})
    return value


def _plain(value: object) -> object:
    """Return a stand-in for what skops cannot hold: a member of an enumeration, or a pandas object."""
    if isinstance(value, Enum):
        return {_STAND_IN: "member", "values": type(value), "name": value.name}
    if isinstance(value, pd.Index):
        levels = [np.asarray(value.get_level_values(k)) for k in range(value.nlevels)]
        return {_STAND_IN: "index", "values": levels, "names": list(value.names)}
    if isinstance(value, pd.Series):
        return {_STAND_IN: "series", "values": np.asarray(value), "name": value.name, **_axes(value)}
    if isinstance(value, pd.DataFrame):
        return {
            _STAND_IN: "frame",
            "values": [np.asarray(column) for _, column in value.items()],
            **_axes(value),
        }
    return value


def _axes(table: pd.Series | pd.DataFrame) -> dict[str, object]:
    return {"axes": [_plain(axis) for axis in table.axes]}


def _restored(value: Any) -> Any:
    if type(value) is not dict or _STAND_IN not in value:
        return value
    values = value["values"]
    if value[_STAND_IN] == "member":
        return values.__members__[value["name"]]
    if value[_STAND_IN] == "index":
        if len(values) > 1:
            return pd.MultiIndex.from_arrays(values, names=value["names"])
        return pd.Index(values[0], name=value["names"][0], tupleize_cols=False)
    axes = [_restored(axis) for axis in value["axes"]]
    if value[_STAND_IN] == "series":
        return pd.Series(values, axes[0], name=value["name"])
    return pd.DataFrame(dict(enumerate(values)), axes[0]).set_axis(axes[1], axis=1)


def load_steps(content: bytes | None, trusted: Sequence[str | type] | None) -> list[object]:
    """Return the objects in a skops file; `trusted` is None only for one that was written just now."""
    if content is None:
        raise ModelFileError("The file does not describe a valid model: it lacks the steps that it names.")
    skops = _skops("This model has steps from other packages, and loading them")
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as inner:
            members = inner.infolist()
        # Stored members cannot unpack to more than has already been counted against the limit.
        stored = all(
            m.compress_type == zipfile.ZIP_STORED and m.compress_size == m.file_size for m in members
        )
        if not stored or sum(member.file_size for member in members) > len(content):
            raise ModelFileError("The file was altered: the steps from other packages are compressed twice.")
        needed = skops.get_untrusted_types(data=content)
        if trusted is not None:
            _check_trust(needed, trusted)
        steps = _replaced(skops.loads(content, trusted=needed), _restored, set())
    except ModelFileError:
        raise
    except ImportError as error:
        raise ImportError(f"A step of this model needs a package that is not installed: {error}.") from error
    except Exception as error:  # whatever another package's object raises when given its state
        raise ModelFileError(
            f"The steps from other packages cannot be read ({type(error).__name__}: {error}). They need the "
            "releases that saved them, which model.json lists."
        ) from error
    if not isinstance(steps, list):
        raise ModelFileError("The file does not describe a valid model: its steps are not a list.")
    return steps


def _check_trust(needed: list[str], trusted: Sequence[str | type]) -> None:
    names = {each if isinstance(each, str) else f"{each.__module__}.{each.__name__}" for each in trusted}
    if set(needed) - names - set(_HARMLESS):
        listed = [name for name in needed if name not in _HARMLESS]
        error = ModelFileError(
            "The model has steps from other packages, with types that are not trusted by default because a "
            "crafted file could misuse them. If you trust the file's source and expect these types, pass "
            f"trusted={listed!r}."
        )
        error.untrusted = listed
        raise error
