"""The questions that are asked of every learner, with the answers for one that follows scikit-learn."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import is_classifier, is_regressor
from sklearn.utils import get_tags

from sksurvjm.base import SurvivalEstimator, weight_parameter
from sksurvjm.cohort import count_up_to, name_list
from sksurvjm.numerics import Array, Index

# Whatever a step may hand to the next: a frame, an array or a sparse matrix.
Matrix = Any
Task = Literal["classes", "one cause", "all causes"]
# Each key names the parameter to set, and then any others by which a user may have settled the same thing.
Defaults = dict[str, object]


class LearnerData(NamedTuple):
    """The arguments of a learner's `fit`; `weight` is None if every row counts once."""

    X: Matrix
    y: NDArray[Any]
    weight: Array | None

    def take(self, rows: Index) -> LearnerData:
        """Return some of the rows."""
        X = self.X.iloc[rows] if isinstance(self.X, pd.DataFrame) else self.X[rows]
        return LearnerData(X, self.y[rows], None if self.weight is None else self.weight[rows])


class Rarity(NamedTuple):
    """How few events a learner's table holds, which is what limits how finely it can be split.

    Attributes
    ----------
    n_rows : int
    n_cases : int
        The subjects with an event.
    repeats : float
        The mean number of rows that end in one subject's event, which is above 1 where windows overlap.
    """

    n_rows: int
    n_cases: int
    repeats: float

    @property
    def penalty(self) -> float:
        """A ridge on a leaf's log odds: one that expects 30 cases moves half as far as it would without."""
        return 30 * self.repeats

    @property
    def n_leaves(self) -> int:
        """The size of a boosted tree: two leaves up to 100 cases, and the usual 31 from 15,000."""
        return int(np.clip(round(np.sqrt(self.n_cases) / 4), 2, 31))

    @property
    def depth(self) -> int:
        """The depth of a tree with that many leaves."""
        return int(np.ceil(np.log2(self.n_leaves)))

    def rows_for(self, n_cases: float) -> int:
        """Return how many rows of average risk hold so many cases, but at most a twentieth of them all."""
        return max(1, round(self.n_rows * min(n_cases / self.n_cases, 0.05)))


class Adapter:
    """One learner, as this package fits and reads it. A subclass states where a library differs.

    Attributes
    ----------
    model : object
    can_stop_early : bool
        Whether some setting makes it hold out rows to decide when to stop.
    reads_categories : bool
        Whether it splits on pandas categories itself.
    needs_plain_names : bool
        Whether it refuses column names with brackets, commas and the like.
    needs_numbered_levels : bool
        Whether it refuses some names for the levels of a category, such as decimals or non-ASCII text.
    needs_structured_y : bool
        Whether its `y` must be a structured array of just an event flag and a time.
    scores_survival : bool
        Whether, as a survival learner, its own `score` method understands a censored outcome.
    curve_in_each_leaf : bool
        Whether it stores a curve in each leaf, so that its size grows with the number of distinct times.
    needs_full_follow_up : bool
        Whether it goes wrong for a kind of subject who is never followed to the last time.
    smooth_curves : bool
        Whether its curves may be read at fewer times than there are events, and interpolated.
    """

    can_stop_early = reads_categories = needs_plain_names = needs_numbered_levels = False
    curve_in_each_leaf = needs_full_follow_up = smooth_curves = needs_structured_y = False
    scores_survival = True

    def __init__(self, model: Any) -> None:
        self.model = model

    @property
    def task(self) -> Task | None:
        """What it learns: classes, the time to one cause, or all causes at once; None if none of these."""
        model = self.model
        if isinstance(model, type) or not (hasattr(model, "fit") and hasattr(model, "get_params")):
            return None
        if hasattr(model, "predict_cumulative_incidence") and not isinstance(model, SurvivalEstimator):
            return "all causes"
        if not hasattr(model, "__sklearn_tags__"):
            return "one cause"
        if is_classifier(model):
            return "classes"
        # Some survival learners call themselves regressors, but scikit-learn's own are not among them.
        return None if is_regressor(model) and library_of(type(model)) == "sklearn" else "one cause"

    @property
    def calibrated(self) -> bool:
        """Whether its probabilities or curves hold for new subjects as they are."""
        return self.task == "one cause"

    @property
    def takes_weights(self) -> bool:
        """Whether a row's weight counts as that many copies of it."""
        return weight_parameter(self.model) is not None

    @property
    def reads_missing(self) -> bool:
        """Whether it accepts missing values."""
        return hasattr(self.model, "__sklearn_tags__") and get_tags(self.model).input_tags.allow_nan

    @property
    def gives_curves(self) -> bool:
        """Whether, as it is set, it predicts curves and not only scores."""
        return hasattr(self.model, "predict_survival_function") or self.task == "all causes"

    @property
    def strata(self) -> list[Hashable]:
        """The columns whose levels each have a baseline hazard of their own."""
        return name_list(getattr(self.model, "strata", None))

    @property
    def jump_times(self) -> ArrayLike:
        """The times at which a fitted model's curves may jump, as far as they are known."""
        return getattr(self.model, "unique_times_", [])

    def defaults(self, rarity: Rarity) -> Defaults:
        """Return settings that suit rows in which events are rare, for use where the user chose none."""
        return {}

    def validation_share(self, n_rows: int) -> float:
        """Return the share of so many rows that it would hold out to stop early; 0 if it would not."""
        return 0.0

    def fit(self, train: LearnerData, validation: LearnerData | None) -> None:
        """Fit the model in place; given `validation`, stop early by the loss on that."""
        weight = {} if train.weight is None else {str(weight_parameter(self.model)): train.weight}
        self.model.fit(train.X, train.y, **weight)

    def after_rounds(self, X: Matrix, shares: tuple[float, ...]) -> list[Array]:
        """Return a booster's probabilities or risk scores after these shares of its rounds; else nothing."""
        return []

    def risk_score(self, X: Matrix) -> Array:
        """Return a survival learner's score for each row."""
        return np.asarray(self.model.predict(X), dtype=np.float64)

    def survival(self, X: Matrix, times: Array, **options: Any) -> tuple[Array, Array | float]:
        """Return survival at sorted times, of shape (n, n_times), and the end of the training follow-up.

        The end is given by row if it differs between strata. Values after it mean nothing.
        """
        try:
            curves = self.model.predict_survival_function(X, times=times, **options)
        except TypeError:  # the other convention is scikit-survival's, which takes no times
            return read_steps(self.model.predict_survival_function(X, **options), times)
        return np.asarray(curves, dtype=np.float64), np.inf


def read_steps(curves: Any, times: Array) -> tuple[Array, float]:
    """Return the values at sorted times of step functions that share their steps, and the last step."""
    steps = count_up_to(curves[0].x, times)
    return np.where(steps > 0, np.array([curve.y[steps - 1] for curve in curves]), 1.0), float(
        curves[0].x[-1]
    )


def library_of(kind: type) -> str:
    """Return the name of the package that defines a class."""
    return kind.__module__.partition(".")[0]


def rounds_at(shares: tuple[float, ...], n_rounds: int) -> list[int]:
    """Return the number of rounds that each share stands for, which is at least one."""
    return [int(np.ceil(share * n_rounds)) for share in shares]


def patience(n_rounds: int, tolerance: float | None) -> Callable[[float], bool]:
    """Return a function that takes each round's loss, and says if it has not fallen for so many rounds."""
    losses: list[float] = []

    def spent(loss: float) -> bool:
        losses.append(loss)
        earlier, recent = losses[:-n_rounds], losses[-n_rounds:]
        return bool(earlier) and not min(recent) < min(earlier) - (tolerance or 0)

    return spent
