"""Comparing fits by their likelihood."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc
from sklearn.utils.validation import check_is_fitted

from sksurvjm.base._nested import unwrap

# Two fits of one model can differ by this much, since each stops just short of its maximum.
_LIKELIHOOD_SLACK = 1e-2


class LikelihoodMixin:
    """Information criteria, for an estimator fitted by maximum likelihood."""

    log_likelihood_: float
    n_parameters_: float
    n_subjects_: float

    @property
    def aic_(self) -> float:
        """Akaike's criterion, ``2 * n_parameters_ - 2 * log_likelihood_``; lower is better."""
        check_is_fitted(self, "log_likelihood_")
        return float(2 * self.n_parameters_ - 2 * self.log_likelihood_)

    @property
    def bic_(self) -> float:
        """The Bayesian criterion, ``log(n_subjects_) * n_parameters_ - 2 * log_likelihood_``."""
        check_is_fitted(self, "log_likelihood_")
        return float(np.log(self.n_subjects_) * self.n_parameters_ - 2 * self.log_likelihood_)


class LikelihoodRatioTest(NamedTuple):
    """Twice the gain in log-likelihood, its degrees of freedom, and its chi-squared p-value."""

    statistic: float
    df: float
    p: float


def likelihood_ratio_test(small: Any, large: Any) -> LikelihoodRatioTest:
    """Test whether a model fits better than a smaller one that is nested in it.

    The p-value is conservative when the smaller model sets a variance to zero.

    Parameters
    ----------
    small, large : estimator, Pipeline or search
        Fitted to the same subjects and, for joint models, the same markers.

    Returns
    -------
    LikelihoodRatioTest
        With ``statistic``, ``df`` and ``p``.
    """
    small, large = unwrap(small)[1], unwrap(large)[1]
    for model in (small, large):
        check_is_fitted(model, "log_likelihood_")
    if type(small) is not type(large) or small.n_subjects_ != large.n_subjects_:
        raise ValueError(
            f"The models must be of one kind and fitted to the same subjects; got {type(small).__name__} on "
            f"{small.n_subjects_} and {type(large).__name__} on {large.n_subjects_}."
        )
    df = large.n_parameters_ - small.n_parameters_
    gain = large.log_likelihood_ - small.log_likelihood_
    if df <= 0 or gain < -_LIKELIHOOD_SLACK:
        raise ValueError(
            f"The first model must be nested in the second, but has {small.n_parameters_:g} parameters and "
            f"log-likelihood {small.log_likelihood_:.3f} against {large.n_parameters_:g} and "
            f"{large.log_likelihood_:.3f}. Swap them, or compare their aic_."
        )
    statistic = 2 * max(float(gain), 0.0)
    return LikelihoodRatioTest(statistic, df, float(chdtrc(df, statistic)))
