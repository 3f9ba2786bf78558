"""Where new subjects lie outside a model's training data."""

import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from sksurvjm.base import Landmark, read_subjects, unwrap
from sksurvjm.cohort import Cohort, as_of, by_partition
from sksurvjm.partitions import is_partitioned


def check_support(
    model: BaseEstimator, X: Cohort, times: ArrayLike | None = None, *, landmark: Landmark = "last_visit"
) -> pd.DataFrame:
    """List the subjects whose covariates, markers or times lie outside the range of the training data.

    A prediction for such a subject is an extrapolation, and the cause is often a wrong unit or a code such
    as 9999.

    Parameters
    ----------
    model : estimator
        A fitted landmark pipeline or joint model, or a search over one.
    X : dataframe
        A cohort.
    times : array of shape (n_times,) or (n_subjects, n_times), optional
        The times to be predicted, on the study clock.
    landmark : float, pandas.Series or "last_visit", default="last_visit"
        Only what was recorded by then is checked.

    Returns
    -------
    pandas.DataFrame
        Indexed by id, with a row for each quantity out of range: its ``kind`` and ``name``, the farthest
        ``value``, and the ``low`` and ``high`` seen in training. Empty if there is none.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> from sklearn.pipeline import make_pipeline
    >>> X, y = sj.make_cohort(
    ...     sj.datasets.load_pbc(), id="id", visit_time="year", event_time="years", event="death",
    ...     baseline=["age"], varying=["albumin"],
    ... )
    >>> model = make_pipeline(sj.LandmarkBuilder([1, 2], horizon=3), sj.FrailtyPHRegressor()).fit(X, y)
    >>> sj.check_support(model, X[:2].assign(age=[50, 999]), landmark=1).round()
             kind name  value   low  high
    id
    2   covariate  age  999.0  26.0  78.0
    """
    if is_partitioned(X):
        return by_partition(check_support, locals(), "landmark")
    frame, _, start = read_subjects(X, landmark)
    known, (transformers, final) = as_of(frame, start), unwrap(model)
    for step in [*transformers, final]:
        if hasattr(step, "check_support"):
            return step.check_support(known, times)
        if step is not final:
            known = step.transform(known)
    raise TypeError(
        f"{type(final).__name__} keeps no ranges of its training data. check_support takes a pipeline with a "
        "LandmarkBuilder, or a JointModelPredictor."
    )
