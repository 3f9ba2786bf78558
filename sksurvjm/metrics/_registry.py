"""The one table of metrics, which the functions, scorers, comparisons and displays all read."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sksurvjm.exceptions import UndefinedWarning
from sksurvjm.metrics import _accuracy, _calibration, _discrimination
from sksurvjm.metrics._results import Estimate
from sksurvjm.metrics._window import UndefinedError, Window
from sksurvjm.numerics import Array

# The steps of the integrated Brier score, when the package makes the predictions itself.
_STEPS = 12


@dataclass(frozen=True)
class Metric:
    """A statistic of a window and its risks, with what is needed to report it.

    Attributes
    ----------
    name, label : str
        For code and for figures.
    statistic : callable
        Returns the value, each row's influence and, for a distance, draws of its noise.
    scorer : str
        The name of the scorer, for which higher is better.
    utility : callable
        Turns the metric into the scorer's value.
    scale : str
        The scale on which the interval is symmetric.
    needs : str
        What the outcome must hold: ``""``, ``"case"``, ``"both"`` (and a control) or ``"pair"`` (both in
        one fold).
    """

    name: str
    label: str
    statistic: Callable[..., tuple[Any, ...]]
    scorer: str
    utility: Callable[[float], float]
    scale: str = "linear"
    needs: str = ""

    @property
    def ranks_only(self) -> bool:
        """Whether any score will do in place of a probability."""
        return self.needs == "pair"

    def obstacle(self, window: Window) -> str | None:
        """Return why the outcome alone leaves the metric undefined, if it does."""
        if not len(window.subject):
            return "no one is at risk"
        if not window.weights.covered:
            return "follow-up ends before the horizon"
        if self.needs and not window.case.any():
            return "there is no case"
        if self.needs in ("both", "pair") and not window.control.any():
            return "there is no control"
        fold = window.fold
        if self.needs == "pair" and fold is not None:
            paired = np.isin(fold[window.case], fold[window.control]).any()
            return None if paired else "no fold holds both a case and a control"
        return None

    def estimate(self, window: Window, risk: Array, **options: Any) -> Estimate:
        """Return the metric for one risk per row; it is NaN, with the reason, where it is undefined."""
        missing = "some subjects at risk have no prediction (NaN)" if np.isnan(risk).any() else None
        reason = self.obstacle(window) or missing
        if reason is None:
            try:
                value, influence, *noise = self.statistic(window, risk, **options)
            except UndefinedError as error:
                reason = str(error)
            else:
                return Estimate(
                    metric=self.name,
                    estimate=float(value),
                    influence=window.by_unit(influence),
                    n_units=window.n_units,
                    scale=self.scale,
                    noise=noise[0] if noise else None,
                    counts=window.counts,
                )
        return Estimate(metric=self.name, estimate=np.nan, counts=window.counts, undefined=reason)

    def estimate_from_curves(self, window: Window, risks: Array, threshold: float | None = None) -> Estimate:
        """Return the metric from risks predicted at `horizons_for`, one column each."""
        if self.name == "integrated_brier":
            return self.estimate(window, risks, horizons=horizons_for([self], window.horizon))
        options = {"threshold": threshold} if self.name == "net_benefit" else {}
        return self.estimate(window, risks[:, -1], **options)


def _from_one(value: float) -> float:
    return -abs(value - 1)


def _log_from_one(value: float) -> float:
    return -abs(np.log(value))


METRICS = {
    row[0]: Metric(*row)
    for row in (
        ("auc", "AUC", _discrimination.auc, "auc", float, "logit", "pair"),
        (
            "concordance",
            "Concordance",
            _discrimination.window_concordance,
            "concordance",
            float,
            "logit",
            "pair",
        ),
        ("brier", "Brier score", _accuracy.brier, "neg_brier", np.negative, "logit"),
        (
            "scaled_brier",
            "Scaled Brier score",
            _accuracy.scaled_brier,
            "scaled_brier",
            float,
            "linear",
            "both",
        ),
        (
            "integrated_brier",
            "Integrated Brier score",
            _accuracy.integrated_brier,
            "neg_integrated_brier",
            np.negative,
            "logit",
        ),
        ("log_loss", "Log loss", _accuracy.log_loss, "neg_log_loss", np.negative, "log"),
        ("net_benefit", "Net benefit", _accuracy.net_benefit, "net_benefit", float),
        (
            "observed_over_expected",
            "Observed over expected",
            _calibration.observed_over_expected,
            "neg_observed_over_expected_error",
            _log_from_one,
            "log",
            "case",
        ),
        ("slope", "Calibration slope", _calibration.slope, "neg_slope_error", _from_one, "linear", "both"),
        ("ici", "Integrated calibration index", _calibration.ici, "neg_ici", np.negative, "linear", "both"),
    )
}


def read_metrics(names: str | Iterable[str], threshold: float | None) -> list[Metric]:
    """Look up metrics by name, and check that net benefit and its threshold come together."""
    names = list(dict.fromkeys([names] if isinstance(names, str) else names))
    if not names or not set(names) <= set(METRICS):
        raise ValueError(f"Choose metrics among {', '.join(METRICS)}; got {names}.")
    if ("net_benefit" in names) != (threshold is not None):
        raise ValueError(
            'The metric "net_benefit" needs threshold=, the risk that prompts action; no other takes one.'
        )
    if threshold is not None:
        _accuracy.check_threshold(threshold)
    return [METRICS[name] for name in names]


def horizons_for(metrics: Iterable[Metric], horizon: float) -> Array:
    """Return the horizons at which the metrics need risks; the last is `horizon`."""
    steps = _STEPS if any(metric.name == "integrated_brier" for metric in metrics) else 1
    return np.linspace(0, horizon, steps + 1)[1:]


def warn_undefined(
    found: Iterable[tuple[str, str | None]], outcome: str = "NaN", stacklevel: int = 4
) -> None:
    """Give one warning for all the undefined results among pairs of a place and a reason or None."""
    places: dict[str, dict[str, None]] = {}
    for place, reason in found:
        if reason is not None:
            places.setdefault(reason, {})[place] = None
    if places:
        parts = [f"{', '.join(list(at)[:8])}{', ...' * (len(at) > 8)}: {why}" for why, at in places.items()]
        warnings.warn(
            f"Undefined, and so {outcome}. {'; '.join(parts)}.", UndefinedWarning, stacklevel=stacklevel
        )
