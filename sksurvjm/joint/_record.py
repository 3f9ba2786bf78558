"""A joint model as plain data: all that a prediction, a summary or a model file needs."""

from dataclasses import dataclass

from sksurvjm.inference import Covariance
from sksurvjm.joint.likelihood._integration import Integration
from sksurvjm.joint.spec._specification import Specification
from sksurvjm.joint.spec._structure import Structure
from sksurvjm.numerics import Array, Index
from sksurvjm.records import finite, positions, require


@dataclass(frozen=True)
class Training:
    """What a fit found besides its estimates. It holds no id, and no row of a subject.

    Attributes
    ----------
    columns : list
        Those of `X`.
    follow_up : float
        The last exit.
    ranges : list of tuple
        The kind, name, and least and greatest value of each covariate, marker and time.
    associations : dict
        The mean and standard deviation of each, by its label.
    events : list of float
        The weighted number of each transition.
    measurements : list of float
        That of each marker's measurements.
    time_at_risk : float
    steps : ndarray
        For each column of the covariance's root, a fraction of it that is short enough for a derivative.
    log_likelihood, integration_error, n_parameters, n_subjects, n_iter, converged, at_boundary
        As the estimator's attributes of these names.
    """

    columns: list[object]
    follow_up: float
    ranges: list[tuple[str, object, float, float]]
    associations: dict[str, tuple[float, float]]
    events: list[float]
    measurements: list[float]
    time_at_risk: float
    steps: Array
    log_likelihood: float
    integration_error: float
    n_parameters: float
    n_subjects: float
    n_iter: int
    converged: bool
    at_boundary: bool


@dataclass(frozen=True)
class JointRecord:
    """A joint model with values for its parameters.

    Attributes
    ----------
    specification : Specification
    parameters : ndarray
        In the order that `Structure` describes.
    covariance : Covariance
        Of the parameters that are `inferred`.
    integration : Integration
        The numerical settings, and the support of any discrete random effects.
    training : Training or None
        None for a model that was not fitted.
    inferred : ndarray or None
        The positions of the parameters with standard errors; None for all. A lasso's zeros have none, and
        with shared factors only the hazards' parameters do.
    """

    specification: Specification
    parameters: Array
    covariance: Covariance
    integration: Integration
    training: Training | None = None
    inferred: Index | None = None

    def _after_load(self) -> None:
        """Check all that the kernels trust. Their tables are derived from the specification, as in a fit."""
        specification, size = self.specification, len(self.parameters)
        # Each of these has parameters of its own, so this bounds the work of laying out the model.
        least = specification.strata.size * sum(baseline.n_parameters for baseline in specification.baselines)
        least += sum(len(design.terms) for design in specification.hazards) + specification.groups.size
        n_inferred = size if self.inferred is None else len(self.inferred)
        require(least <= size and n_inferred == len(self.covariance.matrix), "a covariance of its parameters")
        require(self.inferred is None or positions(self.inferred, size), "errors of its own parameters")
        structure = Structure(specification)
        require(
            self.parameters.shape == (structure.n_parameters,) and finite(self.parameters),
            f"{structure.n_parameters} finite parameters",
        )
        require(structure.least_shape(self.parameters) > 0, "baselines of a positive shape")
        if (support := self.integration.support) is not None:
            points, weights = support
            require(
                not (specification.n_factors or structure.extended), "normal random effects for its markers"
            )
            require(
                points.shape == (*weights.shape, structure.n_effects) and finite(points),
                "a value of each random effect at each point of support",
            )
            require((weights > 0).all() and abs(weights.sum() - 1) < 1e-6, "positive weights that sum to 1")
        require(self.training or self.covariance.kind == "given", "the totals of its fit")
        if training := self.training:
            require(
                finite(training.follow_up) and training.follow_up > specification.origin, "some follow-up"
            )
            sizes = len(training.events), len(training.measurements), training.steps.shape
            require(
                sizes == (len(specification.hazards), len(specification.markers), (n_inferred,)),
                "totals of its own parts",
            )
