"""Comparing fits by their likelihood."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from sksurvjm.base._nested import unwrap
from sksurvjm.exceptions import first_few
from sksurvjm.formula import Design
from sksurvjm.inference import Regression, RegressionMixin, alike

# Two fits of one model can differ by this much, since each stops just short of its maximum.
_LIKELIHOOD_SLACK = 1e-2
_WALD = "Use the Wald tests of anova(), contrast() or summary(), or choose a model by compare_models."
_NO_LIKELIHOOD = {
    "sandwich": "has sandwich standard errors, because its rows are not independent or have sampling weights",
    "penalised": "is penalised",
}


class _NoLikelihoodError(ValueError, AttributeError):
    """Also an AttributeError, so that ``hasattr(model, "aic_")`` is false."""


class LikelihoodMixin:
    """Information criteria, for an estimator fitted by maximum likelihood."""

    log_likelihood_: float
    n_parameters_: float
    n_subjects_: float

    @property
    def aic_(self) -> float:
        """Akaike's criterion, ``2 * n_parameters_ - 2 * log_likelihood_``; lower is better.

        A fit with a penalty or with sandwich standard errors has none.
        """
        _maximum_likelihood(self, "AIC")
        return float(2 * self.n_parameters_ - 2 * self.log_likelihood_)

    @property
    def bic_(self) -> float:
        """The Bayesian criterion, ``log(n_subjects_) * n_parameters_ - 2 * log_likelihood_``."""
        _maximum_likelihood(self, "BIC")
        return float(np.log(self.n_subjects_) * self.n_parameters_ - 2 * self.log_likelihood_)


def _maximum_likelihood(model: object, what: str) -> Regression | None:
    """Return a fit's regression terms, unless its likelihood supports no inference."""
    if not isinstance(model, LikelihoodMixin):
        advice = f" {_WALD}" if isinstance(model, RegressionMixin) else ""
        raise _NoLikelihoodError(f"A {type(model).__name__} has no likelihood, so no {what}.{advice}")
    check_is_fitted(model, "log_likelihood_")
    if not isinstance(model, RegressionMixin):
        return None
    regression = model._regression()
    if reason := _NO_LIKELIHOOD.get(regression.covariance.kind):
        raise _NoLikelihoodError(f"This fit {reason}, so its {what} would not be valid. {_WALD}")
    return regression


class LikelihoodRatioTest(NamedTuple):
    """Twice the gain in log-likelihood, its degrees of freedom, and its chi-squared p-value."""

    statistic: float
    df: float
    p: float


def likelihood_ratio_test(small: BaseEstimator, large: BaseEstimator) -> LikelihoodRatioTest:
    """Test whether a model fits better than a smaller one that is nested in it.

    The p-value is conservative when the smaller model sets a variance to zero. Fits with a penalty or with
    sandwich standard errors are refused: their test is the Wald test of ``anova()``.

    Parameters
    ----------
    small, large : estimator, Pipeline or search
        Fitted to the same subjects and, for joint models, the same markers.

    Returns
    -------
    LikelihoodRatioTest
        With ``statistic``, ``df`` and ``p``.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_pbc(), id="id", visit_time="year", event_time="years",
    ...                       event="death", baseline=["age"], varying=["log_bili"])
    >>> small, large = (sj.FrailtyPHRegressor(formula=f).fit(X, y) for f in ("log_bili", "log_bili + age"))
    >>> round(sj.likelihood_ratio_test(small, large).statistic)
    65
    """
    small, large = unwrap(small)[1], unwrap(large)[1]
    inner, outer = (_maximum_likelihood(model, "likelihood ratio test") for model in (small, large))
    if type(small) is not type(large) or small.n_subjects_ != large.n_subjects_:
        raise ValueError(
            f"The models must be of one kind and fitted to the same subjects; got {type(small).__name__} on "
            f"{small.n_subjects_} and {type(large).__name__} on {large.n_subjects_}."
        )
    if inner is not None and outer is not None:
        _check_comparable(inner, outer)
    for name, simplest in (("baseline", "exponential"), ("frailty", None)):
        first, second = getattr(small, name, None), getattr(large, name, None)
        if first not in (second, simplest) and "auto" not in (first, second):
            raise ValueError(
                f"The first model must be nested in the second, but {name}={first!r} is no case of "
                f"{name}={second!r}. Compare their aic_."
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


def _check_comparable(small: Regression, large: Regression) -> None:
    ours, theirs = ({"parts": sorted(fit.designs), **fit.likelihood} for fit in (small, large))
    for name in ours | theirs:
        if not alike(ours.get(name), theirs.get(name)):
            raise ValueError(
                f"The two likelihoods are not comparable, because the fits differ in their {name}: "
                f"{ours.get(name)} against {theirs.get(name)}. Fit both to the same subjects in the same "
                "way, or use compare_models."
            )
    for part, design in small.designs.items():
        if extra := list(_not_nested(design, large.designs[part])):
            raise ValueError(
                f"The first model must be nested in the second, which has nothing like {first_few(extra)} in "
                f"{part!r}. Swap them, write both formulas in the same columns, or compare their aic_."
            )


def _not_nested(small: Design, large: Design) -> Iterator[str]:
    """Yield the terms of one design that another is seen not to span."""
    larger = set(large.term_variables)
    ours, theirs = ({each.factors[f].tree: each.factors[f] for f in each.offsets} for each in (small, large))
    # An offset of only one of them must be a term of the larger, with its coefficient fixed.
    lone = [(ours | theirs)[tree] for tree in ours.keys() ^ theirs.keys()]
    held = [*zip(small.terms, small.term_variables, strict=True), *((f.label, f.variables) for f in lone)]
    yield from (term for term, names in held if not any(names <= others for others in larger))
    for factor in small.factors:
        same = [other for other in large.factors if other.variables & factor.variables]
        if len(same) == 1 and factor.levels is None and not factor.tree.is_test:
            (other,) = same
            if other.width == 1 and (factor.width > 1 or other.tree.core() != factor.tree.core()):
                yield factor.label
