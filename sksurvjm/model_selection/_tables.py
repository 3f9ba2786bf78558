"""The tables of a comparison, from its held-out risks."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import combinations
from typing import Any

import pandas as pd

from sksurvjm.metrics import (
    Estimate,
    Metric,
    Window,
    group_difference,
    mean_of,
    paired_difference,
    pooled_counts,
)
from sksurvjm.numerics import Array

# By model, then landmark: one estimate for each metric.
Estimates = dict[str, dict[float, list[Estimate]]]


def estimate_all(
    windows: Mapping[float, Window],
    risks: Mapping[str, Mapping[float, Array]],
    metrics: Sequence[Metric],
    threshold: float | None,
) -> Estimates:
    """Estimate every metric for every model at every landmark."""

    def row(window: Window, risk: Array) -> list[Estimate]:
        window, risk = window.given(risk)  # once for all the metrics
        return [metric.estimate_from_curves(window, risk, threshold) for metric in metrics]

    return {model: {s: row(windows[s], risk[s]) for s in windows} for model, risk in risks.items()}


def average_landmarks(
    estimates: Estimates, windows: Mapping[float, Window], metrics: Sequence[Metric]
) -> dict[str, list[Estimate]]:
    """Average each metric over the landmarks, leaving out those that the outcome alone makes undefined."""
    weights = [metric.landmark_weights(windows) or dict.fromkeys(windows, 1.0) for metric in metrics]
    counts = {kept: pooled_counts([windows[s] for s in kept]) for kept in set(map(tuple, weights))}
    return {
        model: [
            mean_of([found[s][j] for s in weight], counts[tuple(weight)], list(weight.values()))
            for j, weight in enumerate(weights)
        ]
        for model, found in estimates.items()
    }


def score_row(estimates: Sequence[Estimate]) -> dict[str, float]:
    """Return the metrics side by side, followed by their standard errors and intervals."""
    return _side_by_side({e.metric: e.figures() for e in estimates})


def counted_row(estimates: Sequence[Estimate], flag_sparse: bool) -> dict[str, float]:
    """Return the counts, followed by the scores."""
    counts = ("n_at_risk", "n_cases", "sparse") if flag_sparse else ("n_at_risk", "n_cases")
    return {name: getattr(estimates[0], name) for name in counts} | score_row(estimates)


def score_rows(estimates: Estimates, flag_sparse: bool = False) -> dict[tuple[Any, ...], dict[str, float]]:
    """Return the counts and the scores of each model at each landmark."""
    return {
        (model, landmark): counted_row(row, flag_sparse)
        for model, found in estimates.items()
        for landmark, row in found.items()
    }


def difference_rows(estimates: Mapping[str, Sequence[Estimate]]) -> dict[tuple[str, str], dict[str, float]]:
    """Return each model less each one that is listed before it."""
    return {
        (model, versus): _side_by_side(
            {
                a.metric: paired_difference(a, b)
                for a, b in zip(estimates[model], estimates[versus], strict=True)
            }
        )
        for versus, model in combinations(estimates, 2)
    }


def group_difference_rows(
    means: Mapping[Hashable, Mapping[str, Sequence[Estimate]]],
) -> dict[tuple[Hashable, Hashable, str], dict[str, float]]:
    """Return, for each model, each subgroup's mean less that of each subgroup before it."""
    return {
        (group, versus, model): _side_by_side(
            {
                a.metric: group_difference(a, b, same_units=True)
                for a, b in zip(row, means[versus][model], strict=True)
            }
        )
        for versus, group in combinations(means, 2)
        for model, row in means[group].items()
    }


def to_table(rows: Mapping[Any, Mapping[str, Any]], names: list[str]) -> pd.DataFrame:
    """Return rows in the order given, under an index that can be sliced without being sorted first."""
    columns = [pd.Series([key[j] for key in rows]) for j in range(len(names))]
    codes, levels = zip(*(pd.factorize(column, use_na_sentinel=False) for column in columns), strict=True)
    index = pd.MultiIndex(levels, codes, names=names)
    return pd.DataFrame(list(rows.values()), index if len(names) > 1 else index.get_level_values(0))


def _side_by_side(figures: Mapping[str, dict[str, float]]) -> dict[str, float]:
    row = {metric: parts["estimate"] for metric, parts in figures.items()}
    for metric, parts in figures.items():
        row |= {f"{metric}_{name}": value for name, value in parts.items() if name != "estimate"}
    return row


def for_reading(table: pd.DataFrame, metrics: Sequence[Metric]) -> pd.DataFrame:
    """Return a table with each metric and its interval as one piece of text, as a paper prints them."""
    text = table.filter(["n_at_risk", "n_cases", "sparse"])
    for metric in metrics:
        digits = metric.digits
        figures = table.reindex(columns=[metric.name, f"{metric.name}_lower", f"{metric.name}_upper"])
        text[metric.label] = [
            "undefined" if pd.isna(value) else f"{value:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"
            for value, low, high in figures.to_numpy()
        ]
    return text
