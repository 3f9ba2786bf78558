"""A comparison as a page that a clinician can read, and as tables for a notebook."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from html import escape
from io import BytesIO
from typing import TYPE_CHECKING, Protocol

import numpy as np
import pandas as pd

from sksurvjm.metrics import METRICS, Origin
from sksurvjm.model_selection._folds import Fold
from sksurvjm.plotting import (
    Compared,
    DecisionCurveDisplay,
    RocDisplay,
    draw_overview,
    draw_panels,
    figure_size,
    time_text,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_PANELS, _FEW_EVENTS = 10, 10
_WIDE, _NARROW = 5, 2  # panels to a row
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff; max-width: 90rem;
  margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word; }
p, li, dl { max-width: 46rem; }
h2 { margin-top: 2.2rem; border-bottom: 1px solid #ccc; }
h3 { margin-bottom: 0.3rem; }
li { margin: 0.3rem 0; }
dt { font-weight: 600; }
dd { margin: 0 0 0.5rem; }
summary { cursor: pointer; margin-top: 1rem; }
summary h3 { display: inline; }
img { max-width: 100%; }
.lead { font-size: 1.15rem; }
.figure { white-space: nowrap; }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; }
th, td { border-bottom: 1px solid #ddd; padding: 0.25rem 0.6rem; text-align: left; }
th { vertical-align: bottom; white-space: normal; }
td { white-space: nowrap; }
"""
_HEADINGS = {
    "model": "Model",
    "versus": "Compared with",
    "landmark": "Landmark",
    "group": "Subgroup",
    "n_at_risk": "At risk",
    "n_cases": "Events",
    "sparse": "Too few",
    "fit_time": "Seconds to fit",
    "predict_time": "Seconds to predict",
    "converged": "Fits that converged",
}
_MEANINGS = {
    "auc": "The chance that a patient who had the event was given a higher risk than one who did not. "
    "A coin gets 0.5, and a perfect ranking 1.",
    "concordance": "Like the AUC, but an earlier event should also have had a higher risk than a later one.",
    "brier": "The mean squared gap between the risk and what happened (1 or 0). Lower is better.",
    "scaled_brier": "The share of the Brier score that is saved over giving everyone the same risk. "
    "Higher is better, and 0 is no gain.",
    "integrated_brier": "The Brier score, averaged over all the times up to the horizon. Lower is better.",
    "log_loss": "An error that counts confident mistakes heavily. Lower is better.",
    "net_benefit": "Events caught per patient, less a charge for false alarms. Higher is better.",
    "observed_over_expected": "The events seen, over those predicted. Above 1, the risks are too low.",
    "slope": "Ideally 1. Below 1, high risks are too high and low risks too low.",
    "ici": "The average gap between a predicted risk and the risk observed. Lower is better.",
}
# The first metric compared of each kind names a best model: the kind, its metrics, and the better direction.
_VERDICTS = (
    ("Overall accuracy", ("brier", "integrated_brier", "log_loss"), "lowest"),
    ("Overall accuracy", ("scaled_brier",), "highest"),
    ("Ranking patients", ("auc", "concordance"), "highest"),
    ("Guiding a decision", ("net_benefit",), "highest"),
)
_METHODS = (
    "Patients at risk at a landmark are cases if the event falls within the horizon, and otherwise controls, "
    "also after a competing event. Those whose follow-up ended early are allowed for by inverse probability "
    "weights. AUC and concordance count only pairs from one fold; the other measures and the curves pool the "
    "folds. Brackets hold 95% intervals from influence functions, which take the fitted models as given and "
    "are not adjusted for multiple comparisons. A difference is called clear if its interval excludes zero."
)


class Reported(Compared, Protocol):
    """What the report reads of the result of `compare_models`, which documents each."""

    scores: pd.DataFrame
    mean_scores: pd.DataFrame
    mean_differences: pd.DataFrame
    fits: pd.DataFrame
    metrics: list[str]
    notes: list[str]
    folds: list[Fold] | None
    horizon: float
    threshold: float | None
    cause: int | str | tuple[int | str, ...]
    landmark_origin: Origin
    event_name: str | None
    unit: str | None
    n_subjects: int

    def plot_roc(self, landmark: float, *, ax: Axes) -> RocDisplay:
        """Draw the ROC curves at one landmark."""

    def plot_decision_curve(self, landmark: float, *, ax: Axes) -> DecisionCurveDisplay:
        """Draw the decision curves at one landmark."""

    @property
    def failures(self) -> pd.DataFrame:
        """The fits that failed."""

    def table(self, name: str) -> pd.DataFrame:
        """Return a table as text."""

    def describe(self) -> str:
        """Return the question in a sentence."""


def report(comparison: Reported, metrics: Sequence[str], title: str) -> str:
    """Return a whole page, with its figures embedded; `metrics` are those to draw."""
    meanings = (
        f"<dt>{METRICS[name].label}</dt><dd>{_MEANINGS[name]}</dd>"
        for name in comparison.metrics
        if name in _MEANINGS
    )
    return "\n".join(
        [
            '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{escape(title)}</title>\n<style>{_STYLE}</style>\n</head>\n<body>",
            f"<h1>{escape(title)}</h1>\n<h2>The question</h2>",
            *_question(comparison),
            "<h2>Which model did best</h2>" if len(comparison.models) > 1 else "<h2>How the model did</h2>",
            "<p>Scores are averages over the landmarks, with 95% confidence intervals in brackets.</p>\n<ul>",
            *(f"<li>{finding}</li>" for finding in [*_verdicts(comparison), *_cautions(comparison)]),
            "</ul>\n<h2>Figures</h2>",
            *_figures(comparison, metrics),
            "<h2>Tables</h2>\n<p>Brackets hold 95% confidence intervals. Wide tables scroll sideways.</p>",
            *_tables(comparison, brief=False),
            "<h2>What the measures mean</h2>\n<dl>",
            *meanings,
            f"</dl>\n<h2>Methods</h2>\n<p>{_METHODS}</p>\n</body>\n</html>\n",
        ]
    )


def tables(comparison: Reported, brief: bool = False) -> str:
    """Return the comparison's tables as HTML; `brief` leaves out the longer ones."""
    cautions = (f"<p>{caution}</p>" for caution in _cautions(comparison))
    return "\n".join([f"<p>{escape(comparison.describe())}</p>", *cautions, *_tables(comparison, brief)])


def _question(comparison: Reported) -> Iterator[str]:
    landmarks, unit, cause = comparison.landmarks, comparison.unit, comparison.cause
    unnamed = {"any": "an event of any cause", 1: "the event"}.get(cause, f"an event of cause {cause}")
    event = escape(comparison.event_name if comparison.event_name not in (None, "event") else unnamed)
    times = list(map(time_text, landmarks))
    when = _listed(times, "or") if len(times) <= 6 else f"{times[0]} to {times[-1]}"
    if unit is None:
        when = f"time {when}{' after entry' * (comparison.landmark_origin == 'entry')}"
    else:
        start = "entry" if comparison.landmark_origin == "entry" else "the start"
        when = f"{when} {_unit(landmarks[-1], unit)} after {start}"
    span = f"{time_text(comparison.horizon)} {_unit(comparison.horizon, unit or 'time units')}"
    yield (
        f'<p class="lead">A patient is still at risk at {when}. From what is known by then, what is their '
        f"risk of <strong>{event}</strong> within the next <strong>{span}</strong>?</p>"
    )
    counts = comparison.scores.loc[comparison.models[0]]
    design = (
        "who were not used to fit the models"
        if comparison.folds is None
        else f"in {len(comparison.folds)} folds, so that each was predicted by models fitted to the others"
    )
    action = f" Action is taken at a risk of {100 * risk:g}%." if (risk := comparison.threshold) else ""
    yield (
        f"<p>The predictions were checked on {comparison.n_subjects:,} patients, {design}. The time at which "
        f"a prediction is made is its <em>landmark</em>. At {'each' if len(times) > 1 else 'that'} landmark, "
        f"{_range(counts['n_at_risk'])} patients were at risk, and {_range(counts['n_cases'])} were seen to "
        f"have the event within that span.{action}</p>"
    )


def _verdicts(comparison: Reported) -> Iterator[str]:
    """Yield which model leads on each kind of measure, over all the landmarks, and whether clearly."""
    means, leaders = comparison.mean_scores, {}
    for kind, names, better in _VERDICTS:
        name = next((name for name in names if name in means and means[name].notna().any()), None)
        if name is None or kind in leaders:
            continue
        ranked = list(means[name].dropna().sort_values(ascending=better == "lowest", kind="stable").index)
        leaders[kind] = best = ranked[0]
        label = METRICS[name].label
        label = label if label.startswith(("AUC", "Brier")) else label[0].lower() + label[1:]
        rank = f"the {better} {label}," if len(ranked) > 1 else f"a mean {label} of"
        yield (
            f"<strong>{kind}.</strong> {_names([best])} had {rank} {_figure(comparison, best, name)}."
            + _lead(comparison, name, best, ranked[1:])
        )
    best, name = next(iter(leaders.values()), None), "observed_over_expected"
    if best is not None and name in means and pd.notna(means.loc[best, name]):
        low, high = means.loc[best, [f"{name}_lower", f"{name}_upper"]]
        level = "too low" if low > 1 else "too high" if high < 1 else "not clearly too high or too low"
        yield (
            f"<strong>Size of the risks.</strong> On average the risks from {_names([best])} were {level}: "
            f"the ratio of events seen to events predicted was {_figure(comparison, best, name)}."
        )
    if not leaders:
        yield "None of the measures that rank models could be estimated here; see the tables."


def _lead(comparison: Reported, metric: str, best: str, rivals: list[str]) -> str:
    gaps = comparison.mean_differences
    p = {r: gaps.loc[(best, r) if (best, r) in gaps.index else (r, best), f"{metric}_p"] for r in rivals}
    clear, close = [r for r in rivals if p[r] < 0.05], [r for r in rivals if not p[r] < 0.05]
    return (f" Its lead over {_names(clear)} is clear." if clear else "") + (
        f" Its lead over {_names(close)} is not clear, and could be chance." if close else ""
    )


def _cautions(comparison: Reported) -> Iterator[str]:
    for model, errors in comparison.failures.groupby("model", sort=False)["error"]:
        yield (
            f"<strong>Failures.</strong> {_names([str(model)])} has no scores, because it failed in "
            f"{len(errors)} of {len(comparison.fits.loc[model])} runs: {escape(errors.iloc[0])}"
        )
    yield from (f"<strong>Note.</strong> {escape(note)}" for note in comparison.notes)
    fits = comparison.fits
    if len(stopped := fits.index[~fits["converged"] & fits["error"].isna()].unique("model")):
        yield f"<strong>Caution.</strong> Some fits of {_names(list(stopped))} did not converge."
    cases = comparison.scores.loc[comparison.models[0], "n_cases"]
    if len(few := cases.index[cases < _FEW_EVENTS]):
        yield (
            f"<strong>Caution.</strong> There were fewer than {_FEW_EVENTS} events after landmark "
            f"{_listed(list(map(time_text, few)), 'and')}, which is too few to judge a model there."
        )


def _figures(comparison: Reported, metrics: Sequence[str]) -> Iterator[str]:
    everyone = comparison.landmarks
    shown = [
        everyone[k] for k in np.unique(np.linspace(0, len(everyone) - 1, _MOST_PANELS).round().astype(int))
    ]
    if len(shown) < len(everyone):
        yield f"<p>The panels show {len(shown)} of the {len(everyone)} landmarks.</p>"
    figures: list[tuple[str, str, Callable[..., Figure], int]] = [
        (
            "Scores and calibration",
            "Above: the scores at each landmark, with 95% intervals. Below: the risk observed among patients "
            "given each predicted risk. On the dashed line, the risks can be taken as they are.",
            partial(draw_overview, comparison, metrics),
            len(metrics),
        ),
        (
            "ROC curves",
            "The share of events caught, against the share of false alarms among the other patients, as the "
            "threshold for an alarm falls. Nearer the top left is better.",
            partial(draw_panels, comparison, comparison.plot_roc),
            0,
        ),
        (
            "Decision curves",
            "The benefit of acting on every patient whose risk is above a threshold. A model helps where it "
            "is above both acting on everyone (dashed) and acting on no one (zero).",
            partial(draw_panels, comparison, comparison.plot_decision_curve),
            0,
        ),
    ]
    for heading, caption, draw, n_metrics in figures:
        narrow, wide = (_image(draw, shown, per_row, n_metrics) for per_row in (_NARROW, _WIDE))
        yield (
            f'<h3>{heading}</h3>\n<p>{caption}</p>\n<picture><source media="(max-width: 40rem)" '
            f'srcset="{narrow}"><img alt="{heading}" src="{wide}"></picture>'
        )


def _image(draw: Callable[..., Figure], landmarks: list[float], per_row: int, n_metrics: int) -> str:
    from matplotlib.figure import Figure

    figure, buffer = Figure(figure_size(len(landmarks), per_row, n_metrics), layout="constrained"), BytesIO()
    draw(figure, landmarks, per_row).savefig(buffer, format="png", dpi=130, metadata={"Software": None})
    return f"data:image/png;base64,{b64encode(buffer.getvalue()).decode()}"


def _tables(comparison: Reported, brief: bool) -> Iterator[str]:
    shown = {
        "Average over the landmarks": "mean_scores",
        "Differences between the models": "mean_differences",
        "By landmark": "scores",
        "By subgroup, over all landmarks": "subgroup_means",
        "By subgroup": "subgroup_scores",
    }
    for heading, name in shown.items():
        if (table := getattr(comparison, name)) is not None and len(table):
            note = "<p>Each model's average, less that of the one it is compared with.</p>\n"
            yield f"<h3>{heading}</h3>\n{note * (name == 'mean_differences')}{_html(comparison.table(name))}"
    if brief:
        return
    fits = comparison.fits.groupby("model", sort=False)
    cost = fits[["fit_time", "predict_time"]].mean().round(3).dropna(axis=1, how="all")
    cost["converged"] = fits["converged"].agg(lambda converged: f"{converged.sum()} of {len(converged)}")
    folded = {"Differences at each landmark": comparison.table("differences"), "Computing": cost}
    for heading, table in folded.items():
        if len(table):
            yield f"<details><summary><h3>{heading}</h3></summary>\n{_html(table)}</details>"


def _html(table: pd.DataFrame) -> str:
    flat = table.reset_index()
    if "landmark" in flat:
        flat["landmark"] = flat["landmark"].map(time_text)
    if "sparse" in flat:
        flat["sparse"] = np.where(flat["sparse"], "yes", "")
    text = flat.rename(columns=_HEADINGS).to_html(
        index=False, border=0, na_rep="missing", float_format="{:.6g}".format
    )
    return f'<div style="overflow-x: auto; white-space: nowrap">\n{text}\n</div>'


def _figure(comparison: Reported, model: str, metric: str) -> str:
    return f'<span class="figure">{comparison.table("mean_scores").loc[model, METRICS[metric].label]}</span>'


def _names(models: list[str]) -> str:
    return _listed([f"<em>{escape(name)}</em>" for name in models], "and")


def _listed(items: list[str], joint: str) -> str:
    return f"{', '.join(items[:-1])} {joint} {items[-1]}" if len(items) > 1 else items[0]


def _range(counts: pd.Series) -> str:
    return f"{counts.min():,}" + f" to {counts.max():,}" * bool(counts.max() > counts.min())


def _unit(count: float, unit: str) -> str:
    return unit.removesuffix("s") if count == 1 else unit
