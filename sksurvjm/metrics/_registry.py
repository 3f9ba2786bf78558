"""What a metric is, and the one table of them that the functions, scorers, comparisons and displays read.

A statistic under the `metric` decorator is in that table, and needs nothing else.
"""

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from sksurvjm.exceptions import UndefinedWarning
from sksurvjm.metrics._estimate import SPARSE_BELOW, Estimate, Scale
from sksurvjm.metrics._window import Window
from sksurvjm.numerics import Array


class Statistic(NamedTuple):
    """A value, and each row's influence on it: its derivative by the log of the row's `sample_weight`.

    `bounds` replace the metric's own. `noise` is for a distance: draws of what sampling error adds to it.
    """

    value: float
    influence: Array
    bounds: tuple[float, float] | None = None
    noise: Array | None = None


class UndefinedError(ArithmeticError):
    """A statistic has no value for these predictions; the message is the reason."""


@dataclass(frozen=True)
class Metric:
    """A statistic of a window and its risks, with what is needed to report it.

    Attributes
    ----------
    statistic : callable
        From a window and a risk for each row to a `Statistic`.
    name, label : str
        For code and for figures.
    scorer : str
        The name of the scorer, for which higher is better.
    utility : callable
        Turns the metric into the scorer's value.
    scale : str
        The scale on which the interval is symmetric.
    bounds : tuple of float
        The values that the metric can take.
    needs : str
        What the outcome must hold: ``""``, ``"case"``, ``"both"`` (and a control) or ``"pair"`` (both in
        one fold).
    steps : int
        Above 1, the statistic takes a column of risks for each of `horizons`, which are this many equal
        steps when the package makes the predictions itself.
    takes_threshold : bool
        Whether the statistic takes `threshold`.
    digits : int
        The decimals that a table shows.
    """

    statistic: Callable[..., Statistic]
    name: str
    label: str
    scorer: str
    utility: Callable[[float], float] = float
    scale: Scale = "linear"
    bounds: tuple[float, float] = (-np.inf, np.inf)
    needs: Literal["", "case", "both", "pair"] = ""
    steps: int = 1
    takes_threshold: bool = False
    digits: int = 3

    @property
    def ranks_only(self) -> bool:
        """Whether any score will do in place of a probability."""
        return self.needs == "pair"

    @property
    def contrasts(self) -> bool:
        """Whether the metric sets cases against controls."""
        return self.needs in ("both", "pair")

    def obstacle(self, window: Window) -> str | None:
        """Return the reason why the metric is undefined in this window for any predictions, if it is."""
        if not len(window.subject):
            return "no one is at risk"
        window = window.known
        if not window.weights.covered:
            return "follow-up ends before the horizon"
        if self.needs and not window.case.any():
            return "there is no case"
        if self.contrasts and not window.control.any():
            return "there is no control"
        kinds = [window.case, window.control] if self.contrasts else [window.case | window.control]
        if any(map(window.rests_on_one, kinds)):
            return "so few are followed to the horizon that one subject would decide the score"
        if self.needs == "pair" and window.fold is not None:
            cases, controls = window.fold[window.case], window.fold[window.control]
            if max(np.isin(cases, controls).mean(), np.isin(controls, cases).mean()) < 0.5:
                return "few folds, or none, hold both a case and a control"
        return None

    def landmark_weights(self, windows: Mapping[float, Window]) -> dict[float, float]:
        """Return the weight of each landmark in a mean of the metric, which depends on the outcome alone.

        Those at which the metric is undefined are left out, and the rest count equally. But a landmark that
        rests on fewer than ten subjects, and on less than a tenth as many as another, counts for less in
        proportion. Otherwise its only case would weigh as much as all those of another landmark.
        """
        support = {}
        for landmark, window in windows.items():
            if not self.obstacle(window):
                _, cases, controls = window.counts
                seen = min(cases, controls) if self.contrasts else cases if self.needs else cases + controls
                support[landmark] = max(seen, 1)
        enough = min(SPARSE_BELOW, max(support.values(), default=0) / 10)
        return {landmark: min(seen / enough, 1.0) for landmark, seen in support.items()}

    def estimate(self, window: Window, risk: Array, **options: Any) -> Estimate:
        """Return the metric for one risk per row; it is NaN, with the reason, where it is undefined."""
        missing = "some subjects at risk have no prediction (NaN)" if np.isnan(risk).any() else None
        reason = self.obstacle(window) or missing
        if reason is None:
            window, risk = window.given(risk, options.get("horizons"))
            try:
                found = self.statistic(window, risk, **options)
            except UndefinedError as error:
                reason = str(error)
            else:
                bounds = found.bounds or self.bounds
                return Estimate(
                    metric=self.name,
                    estimate=float(np.clip(found.value, *bounds)),
                    influence=window.by_unit(found.influence),
                    n_units=window.n_units,
                    scale=self.scale,
                    bounds=bounds,
                    contrasts=self.contrasts,
                    noise=found.noise,
                    counts=window.counts,
                )
        return Estimate(metric=self.name, estimate=np.nan, counts=window.counts, undefined=reason)

    def estimate_from_curves(self, window: Window, risks: Array, threshold: float | None = None) -> Estimate:
        """Return the metric from risks predicted at `horizons_for`, one column each."""
        options: dict[str, Any] = {"threshold": threshold} if self.takes_threshold else {}
        if self.steps == 1:
            return self.estimate(window, risks[:, -1], **options)
        return self.estimate(window, risks, horizons=_steps(window.horizon, risks.shape[1]), **options)


METRICS: dict[str, Metric] = {}


def metric(label: str, scorer: str, **traits: Any) -> Callable[[Callable[..., Statistic]], Metric]:
    """Make a statistic a `Metric` under the name of its function; `traits` are the other attributes."""

    def register(statistic: Callable[..., Statistic]) -> Metric:
        name = statistic.__name__
        METRICS[name] = Metric(statistic, name, label, scorer, **traits)
        return METRICS[name]

    return register


def read_metrics(names: str | Iterable[str], threshold: float | None) -> list[Metric]:
    """Look up metrics by name, and check that a threshold comes with those that take one."""
    names = list(dict.fromkeys([names] if isinstance(names, str) else names))
    if not names or not set(names) <= set(METRICS):
        raise ValueError(f"Choose metrics among {', '.join(METRICS)}; got {names}.")
    if any(METRICS[name].takes_threshold for name in names) != (threshold is not None):
        takers = " or ".join(f'"{m.name}"' for m in METRICS.values() if m.takes_threshold)
        raise ValueError(
            f"The metric {takers} needs threshold=, the risk that prompts action; no other takes one."
        )
    if threshold is not None:
        check_threshold(threshold)
    return [METRICS[name] for name in names]


def check_threshold(threshold: float) -> None:
    """Check that a risk threshold has finite, positive odds."""
    if not 0 < threshold < 1:
        raise ValueError(f"A risk threshold must lie between 0 and 1; got {threshold}.")


def horizons_for(metrics: Iterable[Metric], horizon: float) -> Array:
    """Return the horizons at which the metrics need risks; the last is `horizon`."""
    return _steps(horizon, max(metric.steps for metric in metrics))


def _steps(horizon: float, n: int) -> Array:
    return np.linspace(0, horizon, n + 1)[1:]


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
