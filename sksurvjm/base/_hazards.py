"""The fitted attributes and input tags that the hazards of both likelihood engines share."""

from collections.abc import Sequence

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from sksurvjm.cohort import KeepsSchema, Resolution, Schema
from sksurvjm.formula import Design
from sksurvjm.hazard import Transitions
from sksurvjm.inference import Covariance
from sksurvjm.numerics import Array


class HazardsMixin(KeepsSchema, BaseEstimator):
    """For an estimator with a log-linear hazard for each transition."""

    def _keep_hazards(
        self,
        transitions: Transitions,
        designs: Sequence[Design],
        coefs: Sequence[Array],
        covariance: Covariance,
    ) -> None:
        """Set the terms and their coefficients, which are 0 where a hazard lacks the term."""
        self.terms_ = list(dict.fromkeys(term for design in designs for term in design.terms))
        coef, column = np.zeros((len(designs), len(self.terms_))), {t: j for j, t in enumerate(self.terms_)}
        for row, design, values in zip(coef, designs, coefs, strict=True):
            row[[column[term] for term in design.terms]] = values
        self.coef_ = coef[0] if len(coef) == 1 else coef
        self.parts_, self.n_causes_ = transitions.parts(), transitions.n_causes
        self.event_names_ = list(transitions.events[: transitions.n_causes])
        self.inference_df_ = float(covariance.df.min(initial=np.inf))

    def _keep_clock(self, origin: float, schema: Schema, resolution: Resolution | None) -> None:
        """Set where the hazards' clock starts, the schema, and the step of any grid of event times."""
        self.origin_, self.schema_ = origin, schema
        self.time_resolution_ = None if resolution is None else resolution.reported

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.string = True
        return tags
