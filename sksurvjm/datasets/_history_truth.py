"""The true risks, states and counts of simulated event histories."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.integrate import solve_ivp

from sksurvjm.datasets._follow_up import TrendingWeibull
from sksurvjm.numerics import Array


@dataclass(frozen=True)
class HistoryTruth:
    """The model behind :func:`make_illness_death`, :func:`make_admissions` or :func:`make_examinations`.

    Attributes
    ----------
    coef : pandas.Series
        The hazard and trajectory coefficients, indexed by ``(part, term)`` as a fit's ``summary()`` is.
    rate, shape : pandas.Series
        By part, the cumulative baseline hazard is ``rate * t ** shape``, on the study clock.
    sigma : float
        The marker's noise.
    covariance : ndarray of shape (2, 2)
        Of the marker's random intercept and slope.
    level, trend : ndarray of shape (n_subjects, n_parts)
        A subject's hazard is the baseline's times ``exp(level + trend * t)``, frailty included.
    frailties : ndarray of shape (n_subjects,)
    times : ndarray of shape (n_subjects,)
        The exact time of the final event, censored or not; infinity if it is after the end of the study.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> *_, truth = sj.datasets.make_illness_death(50, random_state=0, return_truth=True)
    >>> truth.states(landmark=0, horizon=5).shape
    (50, 3)
    """

    coef: pd.Series
    rate: pd.Series
    shape: pd.Series
    sigma: float
    covariance: Array
    level: Array
    trend: Array
    frailties: Array
    times: Array

    def _hazards(self, t: float) -> Array:
        rate, shape = self.rate.to_numpy(), self.shape.to_numpy()
        return (rate * shape * t ** (shape - 1) * np.exp(self.level + self.trend * t)).T

    def risk(self, landmark: float, horizon: float) -> Array:
        """Return each subject's true risk of the final event in ``(landmark, landmark + horizon]``.

        It is given their random effects and, with illness, for those who are not ill at the landmark.
        """
        if len(self.rate) == 3:
            return self.states(landmark, horizon)[:, 2]
        final = TrendingWeibull(self.rate.iloc[-1], self.shape.iloc[-1], self.level[:, -1], self.trend[:, -1])
        return -np.expm1(final.cumulative(landmark) - final.cumulative(landmark + horizon))

    def states(self, landmark: float, horizon: float, ill: ArrayLike = False) -> Array:
        """Return the true probabilities of start, illness and death at ``landmark + horizon``, as columns.

        `ill` says who is ill at the landmark.
        """
        if len(self.rate) != 3:
            raise ValueError("Only the truth of make_illness_death has states.")

        def change(t: float, flat: Array) -> Array:
            (well, sick), (falls_ill, dies_well, dies_ill) = flat.reshape(2, -1), self._hazards(t)
            return np.concatenate([-well * (falls_ill + dies_well), well * falls_ill - sick * dies_ill])

        sick = np.broadcast_to(np.asarray(ill, dtype=np.float64), len(self.level))
        alive = _solve(change, np.concatenate([1 - sick, sick]), landmark, landmark + horizon)
        return np.column_stack([*alive, 1 - alive.sum(axis=0)])

    def event_count(self, landmark: float, horizon: float) -> Array:
        """Return the true expected number of admissions in the window, of those alive at the landmark."""
        if len(self.rate) != 2:
            raise ValueError("Only the truth of make_admissions has recurrences.")

        def change(t: float, flat: Array) -> Array:
            alive, (admitted, dies) = flat[: len(self.level)], self._hazards(t)
            return np.concatenate([-alive * dies, alive * admitted])

        return _solve(change, np.repeat([1.0, 0.0], len(self.level)), landmark, landmark + horizon)[1]


def _solve(change: Callable[[float, Array], Array], initial: Array, start: float, stop: float) -> Array:
    """Return the end of two forward equations for each subject."""
    if stop == start:
        return initial.reshape(2, -1)
    return solve_ivp(change, (start, stop), initial, t_eval=[stop], rtol=1e-9, atol=1e-11).y.reshape(2, -1)
