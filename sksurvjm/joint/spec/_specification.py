"""The form of a joint model as plain data, and the estimator's settings from which it is made."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from typing import Protocol

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import check_scalar

from sksurvjm.base import WeightType
from sksurvjm.cohort import Levels, Resolution, Schema, UnseenRule
from sksurvjm.exceptions import DataError, check_choice
from sksurvjm.formula import TIME, Association, Design, formula_columns
from sksurvjm.hazard import PRE_ENTRY, Baseline, Examinations, Transitions, check_resolution
from sksurvjm.joint.spec._marker import ASSOCIATIONS, Marker, check_extensions, resolve_markers
from sksurvjm.joint.spec._measurements import make_family
from sksurvjm.joint.spec._process import N_CELLS
from sksurvjm.joint.spec._transforms import TRANSFORMS
from sksurvjm.joint.spec._visits import VISITS_PART, VisitSpecification
from sksurvjm.joint.spec.families import Family
from sksurvjm.numerics import Array
from sksurvjm.partitions import Tally
from sksurvjm.records import finite, require

COVARIANCES = ("full", "block", "diagonal")
MOST_FACTORS = 30


class JointSettings(Protocol):
    """The parameters of a `JointModelPredictor` that describe the model."""

    markers: Sequence[str | Marker]
    formula: str | Mapping[str, str | None] | None
    trajectory: str
    random: str
    association: str | Sequence[str]
    baseline: str
    knots: ArrayLike | None
    pre_entry: str
    lag: float
    frailty: str | None
    time_resolution: float | str | None
    cluster: Hashable | None
    strata: Hashable | Sequence[Hashable] | None
    covariance: str
    covariance_by: Hashable | Sequence[Hashable] | None
    n_factors: int | None
    visits: str
    alpha: float
    l1_ratio: float
    integration: str
    resolution: float
    n_samples: int
    unseen_levels: UnseenRule
    weight_type: WeightType
    max_iter: int
    n_jobs: int | None
    verbose: bool


@dataclass(frozen=True)
class MarkerSpecification:
    """One marker's submodel.

    Attributes
    ----------
    marker : Marker
        With the model's defaults filled in.
    fixed, random : Design
    grades, categories : list
        The values of an ordinal marker in order, and their labels if it is a category; otherwise empty.
    """

    marker: Marker
    fixed: Design
    random: Design
    grades: list[float]
    categories: list[object]

    @property
    def family(self) -> Family:
        return make_family(self.marker, self.grades, self.categories)

    @property
    def from_origin(self) -> bool:
        """Whether its term ``time`` is the default one, which counts from the model's origin."""
        pairs = ((self.marker.trajectory, self.fixed), (self.marker.random, self.random))
        return all(str(formula).strip() == TIME or TIME not in design.terms for formula, design in pairs)

    def _after_load(self) -> None:
        marker = self.marker
        require(marker.transform in (None, *TRANSFORMS), "a known transform")
        check_extensions(marker)
        require(
            set(marker.association or ()) <= set(ASSOCIATIONS) and finite(marker.lag or 0, least=0),
            "known associations, and a lag of 0 or more",
        )
        rising = finite(self.grades) and sorted(set(self.grades)) == self.grades
        require(
            rising and 2 * (marker.family == "ordinal") <= len(self.grades) <= 1000, "a few increasing grades"
        )
        for design in (self.fixed, self.random):
            plain = not (design.clock or design.offsets or any(design.associations))
            require(plain and len(set(design.terms)) == len(design.terms), "only a trajectory's own terms")


@dataclass(frozen=True)
class Specification:
    """Everything about a joint model but the values of its parameters.

    Attributes
    ----------
    markers : list of MarkerSpecification
    transitions : Transitions
    hazards : list of Design
        The terms of each transition's hazard: covariates, functions of time and associations.
    baselines : list of Baseline
        One for each transition; its strata share the knots.
    strata, groups : Levels
        Those with a baseline of their own, and with a covariance of their own.
    covariance, pre_entry : str
        As the estimator takes them.
    frailty : bool
        Whether the hazards share a log-normal frailty.
    schema : Schema
        What the training data mean.
    time_resolution : Resolution or None
        The grid on which event times were taken to be recorded.
    n_factors : int
        How many factors the markers' random effects share; 0 for none.
    visits : VisitSpecification or None
        The rate of visits, if they are informative.
    n_cells : int
        Into how many cells the knots of a Brownian motion cut a subject's follow-up.
    examinations : list of Examinations
        For an illness that training had in intervals.
    """

    markers: list[MarkerSpecification]
    transitions: Transitions
    hazards: list[Design]
    baselines: list[Baseline]
    strata: Levels
    groups: Levels
    covariance: str
    pre_entry: str
    frailty: bool
    schema: Schema = Schema()  # noqa: RUF009
    time_resolution: Resolution | None = None
    n_factors: int = 0
    visits: VisitSpecification | None = None
    n_cells: int = N_CELLS
    examinations: list[Examinations] = field(default_factory=list)

    @property
    def origin(self) -> float:
        """The time from which the hazards act, and at which the random effects have their prior."""
        return self.baselines[0].origin

    @property
    def rate_designs(self) -> list[Design]:
        """The terms of each hazard, and then of any rate of visits."""
        return self.hazards + ([self.visits.design] if self.visits else [])

    @property
    def hazard_columns(self) -> list[Hashable]:
        """The baseline columns and visit fields that the hazards read."""
        return list(dict.fromkeys(name for design in self.rate_designs for name in design.columns))

    @property
    def trajectory_columns(self) -> list[Hashable]:
        """The baseline columns and visit fields that the trajectories read."""
        designs = (design for one in self.markers for design in (one.fixed, one.random))
        return list(dict.fromkeys(name for design in designs for name in design.columns if name != TIME))

    @cached_property
    def covariate_places(self) -> dict[Design, slice]:
        """Where each distinct hazard design is in a span's covariates: its terms, then any offset."""
        designs = list(dict.fromkeys(self.rate_designs))
        ends = np.cumsum([0, *(len(design.terms) + bool(design.offsets) for design in designs)]).tolist()
        return {design: slice(ends[k], ends[k + 1]) for k, design in enumerate(designs)}

    def _after_load(self) -> None:
        markers = self.markers
        require(0 < len({one.marker.name for one in markers}) == len(markers), "distinct markers")
        require(
            len(self.hazards) == len(self.baselines) == len(self.transitions.pairs),
            "a hazard for each transition",
        )
        require(len({baseline.origin for baseline in self.baselines}) == 1, "baselines with one origin")
        require(self.covariance in COVARIANCES and self.pre_entry in PRE_ENTRY, "known options")
        require(0 <= self.n_factors <= MOST_FACTORS * (self.groups.size == 1), "a few factors")
        known = {one.marker.label for one in markers}
        known |= {f"{one.marker.label}: {term}" for one in markers for term in one.random.terms}
        require(3 <= self.n_cells <= 8 * N_CELLS, "a few knots of a process")
        factors = (factor for design in self.rate_designs for factor in design.factors)
        linked = {factor.association.marker for factor in factors if factor.association}
        require(linked <= known, "hazards that depend only on the model's markers")


def read_markers(settings: JointSettings) -> list[Marker]:
    """Check the settings that need no data, and return the markers."""
    check_choice("covariance", settings.covariance, COVARIANCES)
    check_choice("pre_entry", settings.pre_entry, PRE_ENTRY)
    check_choice("visits", settings.visits, ("ignorable", "informative"))
    check_choice("frailty", settings.frailty, ("auto", "lognormal", None))
    check_resolution(settings.time_resolution)
    if settings.n_factors is not None:
        check_scalar(settings.n_factors, "n_factors", Integral, min_val=1, max_val=MOST_FACTORS)
        if settings.covariance_by is not None:
            raise ValueError("n_factors gives all subjects one covariance, so it cannot take covariance_by.")
    defaults = {name: getattr(settings, name) for name in ("trajectory", "random", "association", "lag")}
    return resolve_markers(settings.markers, **defaults)


def has_frailty(settings: JointSettings, transitions: Transitions) -> bool:
    """Return whether the hazards share a frailty: by default, if an event recurs."""
    if settings.frailty == "lognormal" and not (transitions.has_history or transitions.recurs.any()):
        raise DataError(
            "A frailty needs subjects with several events, but this cohort has one each. Pass the earlier "
            "events to make_cohort as events=, or leave frailty at 'auto'."
        )
    return settings.frailty == "lognormal" or (settings.frailty == "auto" and bool(transitions.recurs.any()))


def split_formulas(settings: JointSettings) -> tuple[str | Mapping[str, str | None] | None, str | None]:
    """Return the formula of the hazards, and any that a dict of formulas gives to informative visits."""
    if settings.visits != "informative" or not isinstance(settings.formula, Mapping):
        return settings.formula, None
    hazards = {part: text for part, text in settings.formula.items() if part != VISITS_PART}
    return hazards or None, settings.formula.get(VISITS_PART)


def process_cells(settings: JointSettings) -> int:
    """Return the cells between a Brownian motion's knots, at the estimator's `resolution`."""
    return max(round(N_CELLS * settings.resolution), 3)


def trajectory_formulas(markers: Iterable[Marker]) -> list[str]:
    """Return the distinct formulas of all the trajectories."""
    return list(dict.fromkeys(str(text) for marker in markers for text in (marker.trajectory, marker.random)))


def named_columns(
    formulas: Iterable[str | None], available: Sequence[Hashable], markers: Sequence[Marker], *, hazard: bool
) -> list[Hashable]:
    """Return the columns that some formulas name, refusing a marker as a covariate."""
    written = [formula for formula in formulas if formula is not None]
    columns = [name for text in written for name in formula_columns(text, available, clock=hazard)]
    for marker in markers:
        if marker.name in columns:
            remedy = f"Its trajectory is value({marker.name}), which `association` adds by default"
            raise DataError(
                f"The marker {marker.name!r} is also named as a covariate, which would be its last noisy "
                f"measurement. {remedy if hazard else 'Markers are linked by their random effects'}; leave "
                "it out of the formula."
            )
    return list(dict.fromkeys(columns))


def learn_hazard(
    formula: str | None,
    frame: pd.DataFrame | Mapping[Hashable, Tally],
    markers: Sequence[MarkerSpecification],
    times: ArrayLike,
    strata: Levels,
    stated: bool = False,
    *,
    samples: Mapping[str, Array] | None = None,
    of_visits: bool = False,
) -> Design:
    """Return the design of a hazard: the terms of its formula, and each marker's `association`.

    The rate `of_visits` has each marker's value instead. `samples` places the knots of a spline of a value.
    """
    names: dict[str, str] = {}
    associations = []
    for one in markers:
        label = one.marker.label
        names |= {one.marker.name: label, label: label}
        for kind in ("value",) if of_visits else one.marker.association or ():
            named = [f"{label}: {term}" for term in one.random.terms] if kind == "random_effects" else [label]
            associations += [Association(kind, name) for name in named]
    return Design.learn(
        formula,
        frame,
        times=times,
        strata=strata.columns,
        markers=names,
        associations=associations,
        samples=samples,
        stated=stated,
        unseen=strata.unseen,
    )
