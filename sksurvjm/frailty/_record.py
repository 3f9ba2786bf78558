"""A fitted model as plain data: all that a summary or a prediction reads."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated

import numpy as np
import pandas as pd

from sksurvjm.cohort import Levels
from sksurvjm.frailty._encoding import Covariates, Encoding
from sksurvjm.frailty.laws import Cells, Centres, Continuous, Law, Powered, RandomCoefficients
from sksurvjm.frailty.likelihood import FitSettings
from sksurvjm.hazard import WITHIN_STEP, SmoothCurve, StepCurve
from sksurvjm.inference import Covariance
from sksurvjm.numerics import Array, Index
from sksurvjm.records import StoredAs, TrainingData, finite, positions, require

_MOST_PARAMETERS = 20_000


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
    cells: TrainingData[Cells | None] = None
    cell_hazard: TrainingData[Array | None] = None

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

    def _after_load(self) -> None:
        require(type(self.law) is type(self.asked) or self.law.is_none, "the law that was asked for, or none")
        size = self.law.n_parameters
        require(
            self.parameters.shape == self.places.shape == (size,) and finite(self.parameters),
            f"{size} finite parameters",
        )
        require(self.asked.n_parameters <= _MOST_PARAMETERS, f"at most {_MOST_PARAMETERS} parameters")
        if (cells := self.cells) is not None:
            hazard = self.cell_hazard
            require(
                hazard is not None and hazard.shape == cells.events.shape and finite(hazard, least=0),
                "a hazard for each cell",
            )
            # These laws keep a number for each event.
            require(
                not self.asked.whole_events or cells.events.max() <= 1e6,
                "at most a million events in a cluster",
            )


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
    curve: Annotated[StepCurve | SmoothCurve, StoredAs("baseline")]
    frailty: Frailty
    coef_places: Index
    curve_places: Index
    power: int = 0

    def _for_readers(self) -> dict[str, object]:
        """Return what a Cox risk needs besides the baseline, in the units of the data."""
        own = self.covariates
        columns = own.design.terms, self.coef / own.scale, own.centre, self.coef_places
        return {
            "design": own.design.to_dict(),
            "coefficients": [
                {"name": name, "estimate": estimate, "centre": centre, "row": None if row < 0 else row}
                for name, estimate, centre, row in zip(*columns, strict=True)
            ],
            "offset_centre": own.level,
        }

    def _after_load(self) -> None:
        require(
            self.coef.shape == self.coef_places.shape == self.covariates.scale.shape and finite(self.coef),
            "a finite coefficient for each term",
        )
        curve, law = self.curve, self.frailty.asked
        size = (
            len(curve.coef)
            if isinstance(curve, SmoothCurve)
            else curve.drift.shape[1] + len(curve.blocks[1:])
        )
        require(len(self.curve_places) == size, "a row of the covariance for each direction of its baseline")
        require(
            0 <= self.power <= len(law.events if isinstance(law, Powered) else ()),
            "one of its frailty's powers",
        )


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
    last_exit: float | None = None


@dataclass(frozen=True)
class FrailtyRecord:
    """Everything that a `FrailtyPHRegressor` or a `FineGrayRegressor` keeps.

    Attributes
    ----------
    encoding : Encoding
    settings : FitSettings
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
    reported : int
        In a Fine-Gray model, the place of the hazard of its own cause.
    centres : list of Levels
        In place of `clusters`, the training levels of each of several cluster columns.
    """

    encoding: Encoding
    settings: FitSettings
    hazards: list[Hazard]
    shared: bool
    covariance: Covariance
    features: list[Hashable]
    named: bool = True
    clusters: TrainingData[Levels | None] = None
    statistics: FitStatistics | None = None
    reported: int = 0
    centres: TrainingData[list[Levels]] = field(default_factory=list)

    @property
    def frailties(self) -> list[Frailty]:
        """The one shared frailty, or each hazard's."""
        return [hazard.frailty for hazard in self.hazards[: 1 if self.shared else None]]

    @property
    def has_frailty(self) -> bool:
        """Whether any hazard varies between clusters."""
        return any(frailty.law.n_parameters for frailty in self.frailties)

    @cached_property
    def spread_over_steps(self) -> FrailtyRecord | None:
        """The model to predict from, if this one's baselines jump at the middles of their stated steps.

        That is right for the risk sets, but only half of a step's events have happened by its middle.
        """
        encoding, steps = self.encoding, self.encoding.resolution
        if not (steps and encoding.schema.in_true_time) or encoding.grid is not None:
            return None
        if self.settings.baseline != "breslow":
            return None
        hazards = [
            replace(h, curve=h.curve.spread(steps.step, WITHIN_STEP)) if isinstance(h.curve, StepCurve) else h
            for h in self.hazards
        ]
        return replace(self, hazards=hazards, encoding=replace(encoding, resolution=None))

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

    def _for_readers(self) -> dict[str, object]:
        strata = self.encoding.strata
        return {"strata": {"columns": strata.columns, "levels": strata.labels} if strata.columns else None}

    def _after_load(self) -> None:
        encoding, size, transitions = self.encoding, len(self.covariance.matrix), self.encoding.transitions
        require(
            [h.place for h in self.hazards] == list(range(len(transitions.pairs))),
            "a hazard for each transition",
        )
        require(
            not self.statistics or len(self.statistics.events) == len(self.hazards), "events for each hazard"
        )
        require(
            not self.shared or all(h.frailty is self.hazards[0].frailty for h in self.hazards),
            "one shared frailty",
        )
        require(abs(self.settings.n_jobs or 1) <= 4096, "at most 4096 jobs")
        for hazard in self.hazards:
            curve, frailty = hazard.curve, hazard.frailty
            rows = np.append(hazard.curve_places, frailty.places)
            require(
                positions(hazard.coef_places, size, -1) and positions(rows, size), "places in its covariance"
            )
            require(
                set(hazard.covariates.design.columns) <= set(encoding.used),
                "terms in the columns that it uses",
            )
            n_strata = len(curve.follow_up if isinstance(curve, StepCurve) else curve.baselines)
            require(n_strata == encoding.strata.size, "a baseline for each stratum")
            self._check_frailty(frailty)

    def _check_frailty(self, frailty: Frailty) -> None:
        law, cells, transitions = frailty.asked, frailty.cells, self.encoding.transitions
        recurrences = bool(transitions.has_history and transitions.recurs.any())
        require(
            self.shared == (recurrences and not law.is_none), "one frailty for recurrences and other events"
        )
        once = sorted(
            {event for _, event in transitions.pairs if self.shared and not transitions.recurrent[event - 1]}
        )
        powers = law.events if isinstance(law, Powered) else ()
        require(
            powers == tuple(map(transitions.name, once)), "a frailty powered on the events that do not recur"
        )
        terms = law.names if isinstance(law, RandomCoefficients) else None
        require(terms == (self.encoding.random and self.encoding.random.terms), "a law for its random terms")
        groupings = self.encoding.columns.groupings
        require(isinstance(law, Centres) == (len(groupings) > 1), "a frailty for each cluster column")
        if self.centres:
            require(
                cells is not None and [each.columns for each in self.centres] == groupings,
                "cells for its centres",
            )
            assert cells is not None
            sizes = [levels.size for levels in [*self.centres, self.encoding.strata]]
            inside = all(positions(codes, size) for codes, size in zip(cells.design.T, sizes, strict=True))
            require(inside and law.n_parameters == len(self.centres), "cells in its own centres")
        if self.clusters is not None:
            require(cells is not None and len(cells.first) == self.clusters.size, "cells for each cluster")
            assert cells is not None
            whole = (
                cells.design.shape[1] == len(terms)
                if terms
                else (np.bincount(cells.cluster) == 1 + len(powers)).all()
            )
            require(whole, "the cells that its law needs")
