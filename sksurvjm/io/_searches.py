"""The description of one of scikit-learn's searches, which cannot declare its own fields."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import check_scoring

from sksurvjm.io._arrays import Json
from sksurvjm.io._entries import Entry, Packer

# With more folds than this, as when one is left out at a time, a fold's score may be a subject's.
_MOST_FOLDS = 25
_SEARCH_FACTS = (
    "best_index",
    "best_score",
    "best_params",
    "n_splits",
    "multimetric",
    "refit_time",
    "feature_names_in",
    "n_resources",
    "n_candidates",
    "n_remaining_candidates",
    "min_resources",
    "max_resources",
    "n_iterations",
    "n_possible_iterations",
    "n_required_iterations",
)


def describe_search(packer: Packer, search: BaseEstimator) -> Json:
    """Describe the best model of a search, and the candidates' scores."""
    results = search.cv_results_
    hidden = ("param", "split") if search.n_splits_ > _MOST_FOLDS and not packer.include_data else "param"
    return {
        "best": packer.value(getattr(search, "best_estimator_", None)),
        "candidates": packer.values(results["params"]),
        "results": {
            name: packer.value(values) for name, values in results.items() if not name.startswith(hidden)
        },
        "facts": {
            name: packer.value(getattr(search, f"{name}_"))
            for name in _SEARCH_FACTS
            if hasattr(search, f"{name}_")
        },
    }


def read_search(kind: type[BaseEstimator], entry: Entry, options: dict[str, Any]) -> BaseEstimator:
    """Return a fitted search."""
    search, listed = kind(**options), entry["candidates"].each(least=1)
    candidates = [each.value() for each in listed]
    entry["candidates"].require(all(isinstance(each, dict) for each in candidates), "sets of parameters")
    results = {name: values.value() for name, values in entry["results"].named().items()}
    entry["results"].require(all(len(v) == len(listed) for v in results.values()), "by candidate")
    names = dict.fromkeys(name for candidate in candidates for name in candidate)
    entry["candidates"].require(len(names) * len(listed) <= 10**8, "fewer")
    for name in names:
        column = results[f"param_{name}"] = np.ma.masked_all(len(listed), dtype=object)
        for k, candidate in enumerate(candidates):
            if name in candidate:
                column[k] = candidate[name]
        if all(isinstance(value, int | float) for value in column.compressed()):
            results[f"param_{name}"] = column.astype(np.array(column.compressed().tolist()).dtype)
    search.cv_results_ = {**results, "params": candidates}
    for name, fact in entry["facts"].named().items():
        entry["facts"].require(name in _SEARCH_FACTS, f"without {name!r}")
        setattr(search, f"{name}_", fact.value())
    if entry["best"]:
        search.best_estimator_ = entry["best"].model()
    scoring = search.scoring
    if isinstance(scoring, list | tuple):
        scoring = dict(zip(scoring, scoring, strict=True))
    if isinstance(scoring, Mapping):
        search.scorer_ = {name: check_scoring(search.estimator, each) for name, each in scoring.items()}
    else:
        search.scorer_ = check_scoring(search.estimator, scoring, allow_none=True)
    return search
