"""The probabilities of the states over time, stacked."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from sksurvjm.base import Landmark, Path, WhichFrailty, read_subjects
from sksurvjm.cohort import Cohort
from sksurvjm.plotting._style import axes_or_new, plain_text, time_text, times_ahead
from sksurvjm.prediction import predict_states

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POINTS = 120


class StateDisplay:
    """The probability of each state after a landmark, as bands that add up to 1.

    The first state is at the bottom and the final ones at the top, so each edge is the probability of having
    gone no further.

    Parameters
    ----------
    probabilities : DataFrame
        By time, starting at the landmark, with a column for each state.

    Attributes
    ----------
    areas_ : dict
        By state, its band. A state that is never held has none.
    ax_, figure_

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_colon(), id="id", event_time="time", event="death",
    ...                       baseline=["age", "extent"])
    >>> model = sj.FrailtyPHRegressor().fit(X, y)
    >>> list(sj.StateDisplay.from_estimator(model, X[:1], 1826, landmark=0).areas_)
    ['start', 'death']
    """

    def __init__(self, probabilities: pd.DataFrame) -> None:
        self.probabilities = probabilities

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: Cohort,
        times: ArrayLike,
        *,
        landmark: Landmark,
        ax: Axes | None = None,
        path: Path | None = None,
        frailty: WhichFrailty = "marginal",
        plug_in: bool = False,
    ) -> Self:
        """Draw :func:`~sksurvjm.predict_states` for one patient, or its mean over several.

        Parameters
        ----------
        estimator : estimator, Pipeline or search
        X : dataframe
            One patient, as ``X.loc[[id]]``, or a group who are all alive at the landmark.
        times : float or array of shape (n_times,)
            On the study clock: where the figure ends, or every time at which to evaluate it.
        landmark : float, pandas.Series or "last_visit"
            One time for everyone.
        ax : matplotlib axes, optional
        path, frailty, plug_in
            As for :func:`~sksurvjm.predict_states`.
        """
        if np.ptp(landmarks := read_subjects(X, landmark)[2]):
            raise ValueError(
                "The subjects' landmarks differ, so they share no axis; give one landmark for all."
            )
        grid = times_ahead(times, landmarks[0], _POINTS)
        table = predict_states(
            estimator, X, grid, landmark=landmarks[0], path=path, frailty=frailty, plug_in=plug_in
        )
        mean = table.to_numpy().reshape(len(landmarks), len(grid), -1).mean(axis=0)
        return cls(pd.DataFrame(mean, pd.Index(grid, name="time"), table.columns)).plot(ax)

    def plot(self, ax: Axes | None = None, **area_options: Any) -> Self:
        """Draw on `ax`, or on a new figure; the other keywords go to matplotlib's ``fill_between``."""
        from matplotlib import colormaps

        self.ax_ = ax = axes_or_new(ax)
        self.figure_, self.areas_ = ax.figure, {}
        table = self.probabilities
        tops = table.cumsum(axis=1)
        # Darker is further on, and a state keeps its colour whoever is drawn.
        colors = colormaps["YlGnBu"](np.linspace(0.15, 0.85, table.shape[1]))
        for state, color in zip(table, colors, strict=True):
            if (table[state] > 0).any():
                style = {
                    "facecolor": color,
                    "edgecolor": "white",
                    "linewidth": 0.6,
                    "label": plain_text(state),
                }
                bottom = tops[state] - table[state]
                self.areas_[state] = ax.fill_between(table.index, bottom, tops[state], **style | area_options)
        ax.set(xlim=tuple(table.index[[0, -1]]), ylim=(0, 1), xlabel="Time", ylabel="Probability")
        ax.set_title(f"Landmark {time_text(table.index[0])}", loc="left", fontsize="medium")
        ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, reverse=True)
        return self
