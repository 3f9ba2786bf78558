"""A fitted model as plain data: all that a summary or a prediction reads."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sksurvjm.frailty._encoding import Covariates, Encoding
from sksurvjm.frailty.laws import Cells, Continuous, Law, Powered
from sksurvjm.frailty.likelihood import Settings
from sksurvjm.hazard import Levels, SmoothCurve, StepCurve
from sksurvjm.inference import Covariance
from sksurvjm.numerics import Array, Index


@dataclass(frozen=True)
class Frailty:
    """The frailty of one hazard, or the one that several share.

    Attributes
    ----------
    asked : Law
        The law that was asked for.
    law : Law
        The same, or the law of no frailty if the variance is zero.
    parameters : ndarray
        Of `law`.
    places : ndarray of int
        Their rows in the model's covariance.
    gain : float
        In log-likelihood, over the same model without frailty.
    cells, cell_hazard
        The training clusters' events and cumulative hazards, which determine their posteriors. None unless
        the model was given a `cluster`.
    """

    asked: Law
    law: Law
    parameters: Array
    places: Index
    gain: float = np.nan
    cells: Cells | None = None
    cell_hazard: Array | None = None

    @property
    def stated(self) -> Array:
        """The parameters of the law that was asked for, even if the variance is zero."""
        return self.parameters if self.law.n_parameters else self.asked.absent()

    @property
    def at_boundary(self) -> bool:
        """Whether some or all of the variation that was asked for has vanished."""
        return bool(self.asked.n_parameters) and (self.law.is_none or self.law.is_degenerate(self.parameters))

    def posterior(self, cells: Cells, cell_hazard: Array, level: float) -> pd.DataFrame:
        """Return the table of clusters' posteriors, with the columns of the law that was asked for."""
        # The closed forms divide by the variance; without any, the law of no frailty has the same columns.
        law = self.law if isinstance(self.asked, Continuous | Powered) else self.asked
        return law.posterior(cells, cell_hazard, self.stated, level)


@dataclass(frozen=True)
class Hazard:
    """The model of one transition.

    Attributes
    ----------
    place : int
        Among the model's transitions.
    covariates : Covariates
    coef : ndarray
        Of the standardised covariates.
    curve : StepCurve or SmoothCurve
        The baseline where those are 0, on the transition's own clock.
    frailty : Frailty
    coef_places, curve_places : ndarray of int
        The rows in the model's covariance of the coefficients, and of the curve's directions. A coefficient
        that the lasso set to 0 has -1.
    power : int
        Under a `Powered` law, which of each cluster's cells is this hazard's: 0 for a recurrence.
    """

    place: int
    covariates: Covariates
    coef: Array
    curve: StepCurve | SmoothCurve
    frailty: Frailty
    coef_places: Index
    curve_places: Index
    power: int = 0


@dataclass(frozen=True)
class FitStatistics:
    """How a fit went, and the size of its data; `events` is by transition."""

    log_likelihood: float
    n_parameters: float
    n_subjects: float
    n_iter: int
    converged: bool
    events: list[float]
    time_at_risk: float


@dataclass(frozen=True)
class FrailtyRecord:
    """Everything that `FrailtyPHRegressor` keeps.

    Attributes
    ----------
    encoding : Encoding
    settings : Settings
    hazards : list of Hazard
        One for each of ``encoding.transitions``.
    shared : bool
        Whether they all have one frailty, as recurrences and the other events do.
    covariance : Covariance
        Of the parameters that the hazards and frailties give places to.
    features : list
        The columns of the training data; `named` is false if they were an array's.
    clusters : Levels or None
        The training clusters, if the model has a frailty and was given a `cluster`.
    statistics : FitStatistics or None
        None for published parameters.
    """

    encoding: Encoding
    settings: Settings
    hazards: list[Hazard]
    shared: bool
    covariance: Covariance
    features: list[Hashable]
    named: bool = True
    clusters: Levels | None = None
    statistics: FitStatistics | None = None

    @property
    def frailties(self) -> list[Frailty]:
        """The one shared frailty, or each hazard's."""
        return [hazard.frailty for hazard in self.hazards[: 1 if self.shared else None]]

    @property
    def has_frailty(self) -> bool:
        """Whether any hazard varies between clusters."""
        return any(frailty.law.n_parameters for frailty in self.frailties)

    def hazard(self, cause: int | str) -> Hazard:
        """Return the hazard of a cause, of a named event or of a part of the summary."""
        return self.hazards[self.encoding.transitions.find(cause)]

    def covariance_of(self, places: Index) -> Covariance:
        """Return the covariance of some parameters; one at place -1 is fixed."""
        whole, free = self.covariance, np.flatnonzero(places >= 0)
        matrix, df = np.zeros((len(places),) * 2), np.full(len(places), np.inf)
        matrix[np.ix_(free, free)], df[free] = (
            whole.matrix[np.ix_(*[places[free]] * 2)],
            whole.df[places[free]],
        )
        return Covariance(matrix, whole.kind, df)
