"""The study's results as Markdown tables."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from validation.scoring import Score
from validation.study import Result

COVERAGE, CONVERGED = (93.0, 97.0), 99.8


def summarise(scores: Iterable[list[Score]]) -> pd.DataFrame:
    """Return each quantity's figures over all the replicates, converged or not."""
    table = pd.DataFrame([one for replicate in scores for one in replicate], columns=Score._fields)
    by_quantity = table.astype({"covered": float}).groupby("quantity", sort=False)
    figures = by_quantity.agg(
        truth=("truth", "mean"),
        bias=("error", "mean"),
        sd=("error", "std"),
        se=("se", "mean"),
        coverage=("covered", "mean"),
        error=("covered", "sem"),
    )
    figures[["coverage", "error"]] = (100 * figures[["coverage", "error"]]).round(8)
    return figures


def markdown(results: Sequence[Result]) -> str:
    overview, rivals, details = [], [], []
    for scenario, rival, replicates in results:
        own = summarise(one.scores for one in replicates)
        other = summarise(one.rival for one in replicates)
        converged = round(100 * np.mean([one.converged for one in replicates]), 8)
        overview.append(
            [
                scenario.title,
                f"{scenario.n_subjects:,}",
                f"{np.mean([one.events for one in replicates]):.0f}",
                f"{len(replicates):,}",
                _percent(converged, CONVERGED, 100),
                f"{np.mean([one.at_boundary for one in replicates]):.1%}",
                " to ".join(_percent(value, *COVERAGE) for value in own["coverage"].agg(["min", "max"])),
                f"{own['coverage'].between(*COVERAGE).sum()} of {len(own)}",
            ]
        )
        rivals += [
            [
                f"{scenario.title}: `{name}`",
                f"{own.truth[name]:.3f}",
                *(f"{own.bias[name]:+.3f}", f"{own.coverage[name]:.1f}%"),
                *(rival, f"{other.bias[name]:+.3f}", f"{other.coverage[name]:.1f}%"),
            ]
            for name in other.index
        ]
        details += [f"### {scenario.title}", _details(own)]
    header = "Scenario|Subjects|Events|Replicates|Converged|At a boundary|Coverage|Within target"
    parts = ["## Overview", _table(header, overview)]
    if rivals:
        header = "Parameter|Truth|Bias|Coverage|Simpler analysis|Its bias|Its coverage"
        parts += ["## Beside simpler analyses", _table(header, rivals)]
    return "\n\n".join([*parts, "## Every quantity", *details])


def _details(figures: pd.DataFrame) -> str:
    rows = [
        [
            f"`{row.Index}`",
            *(("", "") if np.isnan(row.bias) else (f"{row.truth:.3f}", f"{row.bias:+.4f}")),
            *(("", "") if np.isnan(row.se) else (f"{row.sd:.4f}", f"{row.se:.4f}")),
            f"{_percent(row.coverage, *COVERAGE)} ± {row.error:.1f}",
        ]
        for row in figures.itertuples()
    ]
    return _table("Quantity|Truth|Bias|SD|Mean SE|Coverage", rows)


def _percent(value: float, low: float, high: float) -> str:
    return f"{value:.1f}%" if low <= value <= high else f"**{value:.1f}%**"


def _table(header: str, rows: list[list[str]]) -> str:
    names = header.split("|")
    lines = [names, ["---", *["--:"] * (len(names) - 1)], *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
