"""Tests of what a joint model assumes about each marker.

A subject's residuals about their own least-squares curve are free of their random effects, and so of their
survival and of the other markers. Whether a marker wanders, and whether its noise differs between subjects,
is tested on those alone. The other two assumptions are tested by fitting a model that drops them.
"""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from scipy.optimize import minimize_scalar
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from sksurvjm.cohort import Cohort, OutcomeTable, PerSubject, name_list
from sksurvjm.exceptions import BoundaryWarning, DataError, first_few
from sksurvjm.joint._model import Model
from sksurvjm.joint._summary import regression
from sksurvjm.joint.kernels.bridges import bridge_grams
from sksurvjm.joint.kernels.shapes import GAUSSIAN
from sksurvjm.joint.spec._measurements import Measurements
from sksurvjm.joint.spec._structure import MarkerPart
from sksurvjm.joint.spec._subjects import JointSubjects
from sksurvjm.joint.spec._trajectories import SubjectTimes
from sksurvjm.joint.spec._visits import VISITS_PART
from sksurvjm.numerics import Array

# With more markers than this, each is tested in a model of its own.
_MOST_TOGETHER = 4
# A test on the residuals needs this many subjects who have any.
_FEWEST_SUBJECTS = 10


def assumption_table(
    estimator: Any,
    model: Model,
    X: Cohort,
    y: OutcomeTable,
    weights: PerSubject | None,
    markers: Sequence[str] | None,
) -> pd.DataFrame:
    """Return the p-value of each assumption about some markers, and the setting that drops it."""
    structure, subjects = model.structure, model.observed(X, y)
    subjects.require_states("check_assumptions")
    names = [part.marker.name for part in structure.parts]
    if not set(chosen := names if markers is None else name_list(markers)) <= set(names):
        raise ValueError(f"markers must be among {first_few(names, 30)}; got {first_few(chosen)}.")
    larger, rows = _LargerModels(estimator, model, X, y, weights), {}
    for part, found in zip(structure.parts, subjects.measurements, strict=True):
        if (name := part.marker.name) in chosen:
            straight, steady = _within_subjects(model, subjects, part, found)
            rows[name, "straight"] = straight, f"Marker({name!r}, process='brownian')"
            rows[name, "steady"] = steady, f"Marker({name!r}, noise='subject')"
            written = name if name.isidentifier() else f"`{name}`"
            rows[name, "linear"] = larger.linear(part), f"ns(value({written}), 3) in the formula"
            rows[name, "visits"] = larger.visits(part), "visits='informative'"
    index = pd.MultiIndex.from_tuples(list(rows), names=["marker", "assumption"])
    return pd.DataFrame(list(rows.values()), index, ["p", "setting"])


def _within_subjects(
    model: Model, subjects: JointSubjects, part: MarkerPart, found: Measurements
) -> tuple[float, float]:
    """Return the p-values for no Brownian motion, and for the same noise in every subject."""
    if any(block.shape != GAUSSIAN for block in part.blocks):
        return np.nan, np.nan
    residuals = _OwnResiduals(model, subjects, part, found)
    if len(df := residuals.df) < _FEWEST_SUBJECTS:
        return np.nan, np.nan

    def shape_alone(ratio: float) -> float:
        # With each subject's own noise integrated out, this holds however much those differ.
        squares, log_det = residuals.sums(ratio)
        return -np.sum(log_det + df * np.log(squares)) / 2

    straight, ratio = np.nan, 0.0
    if np.count_nonzero(df > 1) >= _FEWEST_SUBJECTS:
        best = minimize_scalar(lambda log: -shape_alone(np.exp(log)), bounds=(-7, 9), options={"xatol": 0.02})
        gain = -best.fun - shape_alone(0.0)
        straight, ratio = _boundary_p(gain), np.exp(best.x) * (gain > 0)
    steady = _boundary_p(_gain_of_mixing(residuals.sums(ratio)[0], df))
    return np.nan if part.process is not None else straight, np.nan if part.noise is not None else steady


class _OwnResiduals:
    """One marker's residuals about each subject's own curve, for those who have `df` of 1 or more."""

    def __init__(self, model: Model, subjects: JointSubjects, part: MarkerPart, found: Measurements) -> None:
        basis = model.structure.trajectories.values(
            part.basis, SubjectTimes(subjects.covariates, found.subject, found.time)
        )
        edges = np.searchsorted(found.subject, np.arange(len(subjects) + 1))
        runs = np.column_stack([edges[:-1], edges[1:]])[np.diff(edges) > 0]
        owner = np.repeat(np.arange(len(runs)), runs[:, 1] - runs[:, 0])
        columns = np.column_stack(
            [
                basis[:, part.random_columns],
                found.value - basis[:, : len(part.beta)] @ model.parameters[part.beta],
            ]
        )
        # Gram-Schmidt within every subject at once; a term that adds nothing for them becomes 0.
        lengths, self._absent = (
            np.add.reduceat(columns**2, runs[:, 0]),
            np.zeros((len(runs), columns.shape[1])),
        )
        for j in range(len(part.random)):
            length = np.add.reduceat(columns[:, j] ** 2, runs[:, 0])
            self._absent[:, j] = length <= 1e-20 * lengths[:, j]
            columns[:, j] /= np.sqrt(np.where(self._absent[:, j], np.inf, length))[owner]
            columns[:, j + 1 :] -= (
                columns[:, [j]] * np.add.reduceat(columns[:, [j]] * columns[:, j + 1 :], runs[:, 0])[owner]
            )
        df = runs[:, 1] - runs[:, 0] - len(part.random) + self._absent.sum(axis=1)
        kept = (df > 0) & (np.add.reduceat(columns[:, -1] ** 2, runs[:, 0]) > 1e-20 * lengths[:, -1])
        self.df, self._runs, self._absent, self._columns = df[kept], runs[kept], self._absent[kept], columns
        # Time is in units of a typical subject's span. A bridge to a far knot is a free Brownian motion.
        elapsed = np.maximum(found.time - model.structure.origin, 0)
        span = np.mean(elapsed[self._runs[:, 1] - 1] - elapsed[self._runs[:, 0]]) if kept.any() else 0.0
        self._far = 1e6 * (elapsed.max(initial=0) / (span or 1) + 1)
        self._share = elapsed / (span or 1) / self._far

    def sums(self, ratio: float) -> tuple[Array, Array]:
        """Return each subject's sum of squares, and the log determinant of their restricted likelihood.

        The errors are the noise plus a Brownian motion that gains `ratio` times its variance over a typical
        span.
        """
        n, size = self._absent.shape
        places = np.zeros(len(self._share), np.intp), self._share, self._runs
        gram, log_det = bridge_grams(
            self._columns, *places, np.full((n, 1), self._far), np.full((n, 1), ratio)
        )
        own = gram[0, :, 0, :size, :size] + self._absent[:, None] * np.eye(size)
        pivots = np.diagonal(np.linalg.cholesky(own), axis1=1, axis2=2) ** 2
        return pivots[:, -1], log_det[0, :, 0] + np.log(pivots[:, :-1]).sum(axis=1)


def _gain_of_mixing(squares: Array, df: Array) -> float:
    """Return what the sums of squares gain in log-likelihood from gamma precisions, over equal ones."""
    half, scaled = df / 2, squares / 2 * df.sum() / squares.sum()

    def at(log_shape: float) -> float:
        shape, scale = np.exp(log_shape), 1.0
        for _ in range(30):
            scale = np.sum((shape + half) * scale * scaled / (shape * scale + scaled)) / half.sum()
        rising = special.gammaln(half) - special.betaln(shape, half)
        return np.sum(
            rising - half * np.log(shape * scale) - (shape + half) * np.log1p(scaled / (shape * scale))
        )

    best = minimize_scalar(lambda log: -at(log), bounds=(-2, 9), options={"xatol": 0.05})
    return float(scaled.sum() - best.fun)


def _boundary_p(gain: float) -> float:
    """Return the p-value of a variance that cannot be negative, and so is estimated as 0 half the time."""
    return float(special.ndtr(-np.sqrt(2 * gain))) if gain > 0 else 1.0


class _LargerModels:
    """Refits of a model with one assumption dropped, and the Wald tests of what that adds."""

    def __init__(
        self, estimator: Any, model: Model, X: Cohort, y: OutcomeTable, weights: PerSubject | None
    ) -> None:
        self.estimator, self.structure, self.data = estimator, model.structure, (X, y, weights)
        self.together = (
            len(self.structure.parts) <= _MOST_TOGETHER and not model.record.specification.n_factors
        )
        self._with_visits: dict[str | None, Model | None] = {}

    def linear(self, part: MarkerPart) -> float:
        """Return the p-value for the square of a marker's value, in every hazard."""
        value, heavy = (
            f"value({part.marker.label})",
            [p for p in self.structure.parts if p.marker.family == "student_t"],
        )
        factors = (factor for hazard in self.structure.hazards for factor in hazard.design.factors)
        if {f.label for f in factors if value in f.variables} != {value} or any(part is p for p in heavy):
            return np.nan
        larger = self._fit(part, f"I(value(`{part.marker.name}`) ** 2)", bool(heavy))
        if larger is None:
            return np.nan
        added = f"I(value({part.marker.name}) ** 2)"
        return _wald(larger, [(name, added) for name in larger.structure.transitions.parts()])

    def visits(self, part: MarkerPart) -> float:
        """Return the p-value for a marker's value in the rate of visits."""
        if self.structure.visits:
            return np.nan
        key = None if self.together else part.marker.name
        if key not in self._with_visits:
            self._with_visits[key] = self._fit(part, "", visits="informative")
        larger = self._with_visits[key]
        return np.nan if larger is None else _wald(larger, [(VISITS_PART, f"value({part.marker.label})")])

    def _fit(self, part: MarkerPart, term: str, alone: bool = False, **options: Any) -> Model | None:
        """Fit with one more `term` in the hazards, and with only this marker unless all can stay."""
        specification, formula = self.structure.specification, self.estimator.formula
        columns = dict.fromkeys(name for design in specification.hazards for name in design.columns)
        plain = " + ".join(
            ["1", *(f"`{name}`" for name in columns if name not in specification.strata.columns)]
        )
        if alone or not self.together:
            formula, options = plain, options | {"markers": [part.marker], "n_factors": None}
        if term:
            written = formula if isinstance(formula, Mapping) else {None: formula}
            formula = {
                key: text if key == VISITS_PART else f"{text or plain} + {term}"
                for key, text in written.items()
            }
            if set(formula) == {VISITS_PART}:
                formula |= dict.fromkeys(specification.transitions.parts(), f"{plain} + {term}")
            formula = formula.get(None, formula)
        with warnings.catch_warnings():
            for category in (BoundaryWarning, ConvergenceWarning):
                warnings.simplefilter("ignore", category)
            try:
                larger = (
                    clone(self.estimator).set_params(formula=formula, alpha=0.0, **options).fit(*self.data)
                )
            except DataError:
                return None
        return larger._model if larger.converged_ else None


def _wald(model: Model, terms: list[tuple[str, str]]) -> float:
    fitted = regression(model)
    return fitted.test(np.eye(len(fitted.coef))[fitted.index.get_indexer(terms)])[1]
