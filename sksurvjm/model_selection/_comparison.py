"""The result of a comparison: its tables, curves and figures."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sksurvjm.cohort import tied
from sksurvjm.metrics import (
    METRICS,
    Calibration,
    DecisionCurve,
    Estimate,
    Metric,
    RocCurve,
    ValidationStudy,
    null_brier,
    subgroup_rows,
    warn_undefined,
    window_calibration,
    window_decision_curve,
    window_roc_curve,
)
from sksurvjm.model_selection import _report, _tables
from sksurvjm.model_selection._extract import extract_note
from sksurvjm.model_selection._folds import Fold
from sksurvjm.model_selection._held_out import HeldOut, unseen_note
from sksurvjm.plotting import (
    CalibrationDisplay,
    DecisionCurveDisplay,
    LandmarkScoreDisplay,
    RocDisplay,
    draw_overview,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Curve = TypeVar("Curve")


class Comparison:
    """What :func:`compare_models` and :func:`validate_models` return.

    In every table of scores a metric has the columns ``auc``, ``auc_se``, ``auc_lower`` and ``auc_upper``
    (a 95% interval), under its own name.

    Attributes
    ----------
    scores : DataFrame
        Indexed by ``(model, landmark)``: ``n_at_risk``, ``n_cases``, the metrics, and ``null_brier``, the
        Brier score of giving everyone the observed risk.
    mean_scores : DataFrame
        Indexed by model: the mean over the landmarks at which the outcome lets the metric be defined.
    differences : DataFrame
        Indexed by ``(model, versus, landmark)``: each model's score less that of each model listed before
        it, paired by subject, with a p-value such as ``auc_p``.
    mean_differences : DataFrame
        The same for the means, indexed by ``(model, versus)``.
    subgroup_scores : DataFrame or None
        With ``by=``, the scores indexed by ``(group, model, landmark)``; ``sparse`` flags fewer than ten
        cases or controls.
    subgroup_means : DataFrame or None
        With ``by=``, the scores pooled over the landmarks as in `mean_scores`, indexed by ``(group, model)``.
        The counts are of distinct subjects.
    fits : DataFrame
        Indexed by ``(model, fold)``: ``fit_time`` and ``predict_time`` in seconds, ``converged``, ``error``,
        and ``unseen_levels``, the levels that the fold's training subjects lack.
    notes : list of str
        What a reader of the scores must know: a feature that predicts censoring, and unseen levels.
    folds : list of (train, test) or None
        The positions of each fold's subjects.
    models, metrics : list of str
    landmarks : list of float
    horizon, threshold, cause, landmark_origin
        The question, as it was asked; a final event's name has become its code.
    event_name, unit : str or None
        What the event and the unit of time are called, if the cohort says.
    n_subjects : int

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_colon(), id="id", event_time="time", event="death",
    ...                       baseline=["age", "extent"])
    >>> models = {name: sj.FrailtyPHRegressor(formula=name) for name in ["age", "extent"]}
    >>> result = sj.compare_models(models, X, y, landmarks=[0], horizon=1826, cv=2, verbose=False)
    >>> result.mean_scores[["auc", "brier"]].round(3)
              auc  brier
    model
    age     0.513  0.246
    extent  0.568  0.240
    """

    def __init__(
        self,
        held_out: HeldOut,
        study: ValidationStudy,
        metrics: Sequence[Metric],
        threshold: float | None,
        labels: pd.Series | None,
        folds: list[Fold] | None,
    ) -> None:
        self._windows, self._risks, self._ids = held_out.windows, held_out.risks, study.outcome.ids
        self.metrics, self.threshold = [metric.name for metric in metrics], threshold
        self.landmark_origin, self.event_name, self.unit = study.landmark_origin, study.event_name, study.unit
        self.n_subjects = int(
            np.count_nonzero(study.sample_weight) if study.sampled else study.sample_weight.sum()
        )
        self.models, self.landmarks = list(self._risks), list(self._windows)
        self.horizon, self.cause, self.fits, self.folds = study.horizon, study.cause, held_out.fits, folds

        self._estimates = found = _tables.estimate_all(self._windows, self._risks, metrics, threshold)
        means = _tables.average_landmarks(found, self._windows, metrics)
        null = {s: null_brier(window) for s, window in self._windows.items()}
        rows = {key: row | {"null_brier": null[key[1]]} for key, row in _tables.score_rows(found).items()}
        self.scores = _tables.to_table(rows, ["model", "landmark"])
        self.mean_scores = _tables.to_table({(m,): _tables.score_row(e) for m, e in means.items()}, ["model"])
        gaps = {s: _tables.difference_rows({m: found[m][s] for m in found}) for s in self.landmarks}
        mean_gaps = _tables.difference_rows(means)
        by_landmark = {(*pair, s): gaps[s][pair] for pair in mean_gaps for s in gaps}
        self.differences = _tables.to_table(by_landmark, ["model", "versus", "landmark"])
        self.mean_differences = _tables.to_table(mean_gaps, ["model", "versus"])

        groups, self._group_means = ({}, {}) if labels is None else self._by_subgroup(labels, metrics)
        rows = {
            (group, *key): row
            for group, estimates in groups.items()
            for key, row in _tables.score_rows(estimates, flag_sparse=True).items()
        }
        self.subgroup_scores = _tables.to_table(rows, ["group", "model", "landmark"]) if groups else None
        pooled = {
            (g, m): _tables.counted_row(row, True)
            for g, by in self._group_means.items()
            for m, row in by.items()
        }
        self.subgroup_means = _tables.to_table(pooled, ["group", "model"]) if groups else None
        failed = set(self.failures.index.unique("model"))
        places = {"": found} | {f" in group {group!r}": estimates for group, estimates in groups.items()}
        warn_undefined(
            (f"{e.metric} of {model!r} at landmark {s:.12g}{place}", e.undefined)
            for place, estimates in places.items()
            for model in estimates
            if model not in failed
            for s, row in estimates[model].items()
            for e in row
        )
        unseen = self.fits["unseen_levels"].dropna().tolist()
        notes = [extract_note(study, self._windows, self._risks), unseen_note(unseen) if unseen else None]
        self.notes = [note for note in notes if note]
        for note in self.notes:
            warnings.warn(note, UserWarning, stacklevel=3)

    @cached_property
    def subgroup_differences(self) -> pd.DataFrame | None:
        """With ``by=``, each group's pooled score less each earlier one's, by ``(group, versus, model)``."""
        rows = _tables.group_difference_rows(self._group_means)
        return _tables.to_table(rows, ["group", "versus", "model"]) if self._group_means else None

    def _by_subgroup(
        self, labels: pd.Series, metrics: Sequence[Metric]
    ) -> tuple[dict[Hashable, _tables.Estimates], dict[Hashable, dict[str, list[Estimate]]]]:
        """Return each subgroup's estimates at the landmarks, and their means."""
        members = {s: subgroup_rows(labels, window) for s, window in self._windows.items()}
        results, means = {}, {}
        # Groups pair by position, since a missing label is not equal to itself.
        for position, group in enumerate(members[self.landmarks[0]]):
            rows = {s: list(members[s].values())[position] for s in members}
            windows = {s: self._windows[s].take(rows[s]) for s in rows}
            risks = {model: {s: risk[s][rows[s]] for s in rows} for model, risk in self._risks.items()}
            results[group] = _tables.estimate_all(windows, risks, metrics, self.threshold)
            means[group] = _tables.average_landmarks(results[group], windows, metrics)
        return results, means

    @property
    def failures(self) -> pd.DataFrame:
        """The ``error`` of each ``(model, fold)`` that failed."""
        return self.fits[["error"]].dropna()

    @property
    def risks(self) -> pd.DataFrame:
        """The held-out risks of the subjects at risk: a column per model, by ``(landmark, fold, id)``."""
        windows = self._windows.values()
        levels = {
            "landmark": np.repeat(self.landmarks, [len(window.subject) for window in windows]),
            "fold": np.concatenate([np.asarray(window.fold) for window in windows]),
            "id": self._ids.to_flat_index()[np.concatenate([window.subject for window in windows])],
        }
        columns = {model: np.concatenate(list(risk.values()))[:, -1] for model, risk in self._risks.items()}
        index = pd.MultiIndex.from_arrays(list(levels.values()), names=list(levels))
        return pd.DataFrame(columns, index).sort_index(level=["landmark", "fold"], sort_remaining=False)

    def table(self, name: str = "scores") -> pd.DataFrame:
        """Return one of the tables by name, with each metric and its interval as text, ready for a paper."""
        names = (
            "scores",
            "mean_scores",
            "differences",
            "mean_differences",
            "subgroup_scores",
            "subgroup_means",
            "subgroup_differences",
        )
        if name not in names or getattr(self, name) is None:
            raise ValueError(
                f"name must be one of {', '.join(names)} (the last three need by=); got {name!r}."
            )
        return _tables.for_reading(getattr(self, name), [METRICS[metric] for metric in self.metrics])

    def calibration(self, model: str, landmark: float, *, n_groups: int = 10) -> Calibration:
        """Return the calibration of one model's held-out risks."""
        return self._curve(window_calibration, model, landmark, n_groups=n_groups)

    def roc_curve(self, model: str, landmark: float) -> RocCurve:
        """Return the ROC curve of one model's pooled held-out risks; its AUC is that of ``scores``."""
        return self._curve(window_roc_curve, model, landmark)

    def decision_curve(
        self, model: str, landmark: float, *, thresholds: ArrayLike | None = None
    ) -> DecisionCurve:
        """Return the net benefit of one model's held-out risks."""
        return self._curve(window_decision_curve, model, landmark, thresholds=thresholds)

    def _curve(self, compute: Callable[..., Curve], model: str, landmark: float, **options: Any) -> Curve:
        match = [s for s in self.landmarks if tied(s, landmark)]
        if model not in self.models or not match:
            raise ValueError(
                f"Choose a model among {self.models} and a landmark among {self.landmarks}; "
                f"got {model!r} and {landmark!r}."
            )
        return compute(self._windows[match[0]], self._risks[model][match[0]][:, -1], **options)

    def plot(self, figure: "Figure | None" = None) -> "Figure":
        """Draw the first two metrics by landmark, AUC and Brier by default, and the calibration curves.

        Returns the matplotlib figure, which is `figure` if one is given.
        """
        return draw_overview(self, self.metrics[:2], figure)

    def plot_scores(self, metric: str = "auc", *, ax: "Axes | None" = None) -> LandmarkScoreDisplay:
        """Draw one metric by landmark, for every model."""
        if metric not in self.metrics:
            raise ValueError(f"metric must be one of those compared, {self.metrics}; got {metric!r}.")
        j = self.metrics.index(metric)
        lines = {model: {s: row[j] for s, row in found.items()} for model, found in self._estimates.items()}
        return LandmarkScoreDisplay(lines).plot(ax)

    def plot_calibration(self, landmark: float, *, ax: "Axes | None" = None) -> CalibrationDisplay:
        """Draw every model's smooth calibration curve; a single model gets its band and groups too."""
        curves = {model: self.calibration(model, landmark) for model in self.models}
        return CalibrationDisplay(curves, detail=len(curves) == 1).plot(ax)

    def plot_roc(self, landmark: float, *, ax: "Axes | None" = None) -> RocDisplay:
        """Draw every model's ROC curve."""
        return RocDisplay({model: self.roc_curve(model, landmark) for model in self.models}).plot(ax)

    def plot_decision_curve(
        self, landmark: float, *, thresholds: ArrayLike | None = None, ax: "Axes | None" = None
    ) -> DecisionCurveDisplay:
        """Draw every model's net benefit by risk threshold."""
        curves = {model: self.decision_curve(model, landmark, thresholds=thresholds) for model in self.models}
        return DecisionCurveDisplay(curves).plot(ax)

    def save_html(self, path: str | PathLike[str], *, title: str = "Model comparison") -> None:
        """Write every table and figure to one HTML file that needs no other file."""
        Path(path).write_text(_report.report(self, self.metrics[:2], title), encoding="utf-8")

    def describe(self) -> str:
        """Return a sentence that says what was predicted, and how it was validated."""
        design = "fitted models on new data" if self.folds is None else f"{len(self.folds)} folds"
        origin = " (counted from entry)" * (self.landmark_origin == "entry")
        threshold = "" if self.threshold is None else f" The threshold is a risk of {self.threshold:g}."
        event = self.event_name or ("any event" if self.cause == "any" else f"cause {self.cause}")
        unit = f" {self.unit.removesuffix('s' * (self.horizon == 1))}" if self.unit else ""
        return (
            f"Risk of {event} within {self.horizon:.12g}{unit} of each landmark{origin}; "
            f"{self.n_subjects} subjects, {design}.{threshold}"
        )

    def __repr__(self) -> str:
        scores = self.scores[["n_at_risk", "n_cases", *self.metrics]].to_string(float_format="{:.3f}".format)
        failures = [
            f"{model!r} failed in fold {k}: {error}" for (model, k), error in self.failures["error"].items()
        ]
        return "\n".join([self.describe(), scores, *failures, *self.notes])

    def _repr_html_(self) -> str:
        return _report.tables(self, brief=True)
