"""What every estimator of the package shares."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import chdtrc
from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from sksurvjm.cohort._frames import read_per_subject
from sksurvjm.cohort._outcome import check_pairing
from sksurvjm.exceptions import DataError, first_few

# Two fits of one model can differ by this much, since each stops just short of its maximum.
_LIKELIHOOD_SLACK = 1e-2


class SurvivalEstimator(BaseEstimator):
    """Base class of the estimators, which implement ``predict_cumulative_incidence``."""

    def predict_cumulative_incidence(self, X: Any, times: ArrayLike) -> NDArray[np.float64]:
        """Predict the probability of no event, and of an event of each cause, by each time.

        Parameters
        ----------
        X : dataframe
            The subjects, each known to be event-free at their own landmark.
        times : array of shape (n_times,) or (n_subjects, n_times)
            On the study clock. A time before the landmark gives survival 1.

        Returns
        -------
        ndarray of shape (n_subjects, n_causes + 1, n_times)
            Survival first, then the cumulative incidence of each cause.
        """
        raise NotImplementedError

    def predict_survival_function(self, X: Any, times: ArrayLike, **options: Any) -> NDArray[np.float64]:
        """Predict the probability of no event by each time, given none by the subject's landmark.

        Parameters
        ----------
        X : dataframe
            The subjects. Each one's landmark is their last visit; :func:`~sksurvjm.as_of` sets another.
        times : array of shape (n_times,) or (n_subjects, n_times)
            On the study clock. A time before the landmark gives 1.
        **options
            As for ``predict_cumulative_incidence``.

        Returns
        -------
        ndarray of shape (n_subjects, n_times)
        """
        return self.predict_cumulative_incidence(X, times, **options)[:, 0]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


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


def unwrap(model: Any) -> tuple[list[Any], Any]:
    """Return the transformers and the final estimator inside any nest of pipelines and fitted searches."""
    if isinstance(model, Pipeline):
        before, final = unwrap(model[-1])
        return [*(step for _, step in model.steps[:-1] if step not in (None, "passthrough")), *before], final
    if isinstance(model, FrozenEstimator):
        return unwrap(model.estimator)
    if hasattr(model, "best_estimator_"):
        return unwrap(model.best_estimator_)
    return [], model


def is_search(model: Any) -> bool:
    """Return whether a model chooses the parameters of the `estimator` inside it."""
    return hasattr(model, "refit") and hasattr(model, "estimator")


def innermost(model: Any) -> Any:
    """Return the last estimator, as it was given, inside any nest of pipelines and searches."""
    if isinstance(model, Pipeline):
        return innermost(model[-1])
    return innermost(model.estimator) if is_search(model) else model


def weight_parameter(model: Any) -> str | None:
    """Return the argument of `fit` that reaches the innermost learner as its weights, if there is one."""
    if isinstance(model, SurvivalEstimator | FrozenEstimator):
        return "sample_weight"
    if isinstance(model, Pipeline):
        name, last = model.steps[-1]
        route = weight_parameter(last)
        return route and f"{name}__{route}"
    if is_search(model):  # hands every argument on
        return weight_parameter(model.estimator)
    inner = getattr(model, "estimator", None)
    direct = inner is None or weight_parameter(inner) == "sample_weight"
    return "sample_weight" if direct and has_fit_parameter(model, "sample_weight") else None


def fit_with(model: Any, X: Any, y: Any, weight: NDArray[np.float64] | None = None, **params: Any) -> Any:
    """Fit a model in place, with any weights, and with other arguments addressed as ``step__name``."""
    if weight is not None and np.any(weight != 1):
        if (name := weight_parameter(model)) is None:
            raise ValueError(
                f"{type(innermost(model)).__name__} takes no sample_weight. Leave out the weights, or choose "
                "a model that takes them."
            )
        params[name] = weight
    # Routing would refuse arguments that are addressed by name, unless the user had requested each.
    with config_context(enable_metadata_routing=False):
        model.fit(X, y, **params)
    return model


def read_times(times: ArrayLike, n: int) -> NDArray[np.float64]:
    """Return prediction times as an array of shape (n, n_times), from one grid or one for each subject."""
    given = np.atleast_1d(np.asarray(times))
    if given.dtype.kind not in "iufO" or pd.isna(given).any() or np.isinf(given.astype(np.float64)).any():
        raise ValueError(f"times must be finite numbers on the study clock; got {first_few(given.ravel())}.")
    if given.ndim > 2 or given.shape[-1] == 0 or (given.ndim == 2 and len(given) != n):
        raise ValueError(
            f"times must have shape (n_times,) or ({n}, n_times), and not be empty; got {given.shape}."
        )
    return np.array(np.broadcast_to(given, (n, given.shape[-1])), dtype=np.float64, order="C")


def read_sample_weight(sample_weight: Any, ids: pd.Index) -> NDArray[np.float64]:
    """Return one weight per subject, all 1 by default.

    Weights pair by position, as `y` does, but for a Series whose index has the name of the id.
    """
    if isinstance(sample_weight, pd.Series) and (None in ids.names or sample_weight.index.names != ids.names):
        check_pairing(ids, sample_weight.index, "sample_weight")
        sample_weight = sample_weight.to_numpy()
    weight = read_per_subject(1.0 if sample_weight is None else sample_weight, ids, "sample_weight")
    if (weight < 0).any():
        raise DataError(
            f"sample_weight is negative for subjects {first_few(ids[weight < 0])}; use 0 or more."
        )
    if not weight.any():
        raise DataError("sample_weight is zero for every subject; at least one weight must be positive.")
    return weight
