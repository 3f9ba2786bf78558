"""The probability of being in each state of an event history."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from sksurvjm.base import Landmark, Path, WhichFrailty, read_subjects
from sksurvjm.cohort import Cohort
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.hazard import START, Estimand
from sksurvjm.partitions import is_partitioned
from sksurvjm.prediction._intervals import band
from sksurvjm.prediction._partitioned import predict_by_partition
from sksurvjm.prediction._predict import by_subject, time_index, unless_early
from sksurvjm.prediction._query import Query


def predict_states(
    model: BaseEstimator,
    X: Cohort,
    times: ArrayLike,
    *,
    landmark: Landmark,
    path: Path | None = None,
    frailty: WhichFrailty = "marginal",
    plug_in: bool = False,
) -> pd.DataFrame:
    """Predict the probability of being in each state at each time, given the history up to the landmark.

    The states are ``"start"``, each event that does not recur, and each cause of the final event. A subject
    sets out from the state of their last event by the landmark; nothing later reaches the model. Without such
    events, the columns are survival and the cumulative incidences, which any model gives. With them, the
    model ends in a ``FrailtyPHRegressor`` or a ``JointModelPredictor`` of the whole history.

    The parameters are those of :func:`predict_survival`.

    Returns
    -------
    pandas.DataFrame
        Indexed by id and time, with a column for each state. Each row sums to 1.

    References
    ----------
    Aalen, O. O. and Johansen, S. (1978). An empirical transition matrix for non-homogeneous Markov chains
    based on censored observations. Scandinavian Journal of Statistics 5, 141-150.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_colon(), id="id", event_time="time", event="death",
    ...                       baseline=["node4"], events={"recurrence": ("recurrence_time", "recurrence")})
    >>> model = sj.FrailtyPHRegressor().fit(X, y)
    >>> sj.predict_states(model, X.loc[[2, 4]], [730], landmark=365).round(2)
    state    start  recurrence  death
    id time
    2  730    0.83        0.11   0.05
    4  730    0.00        0.39   0.61
    """
    if is_partitioned(X):
        return predict_by_partition(predict_states, locals(), "landmark")
    columns, query = time_index(times), Query.prepare(model, X, landmark, path, frailty, plug_in)
    (curves,) = unless_early(query, columns, query.ask(columns, estimand=states_estimand(query, X)).estimate)
    rows = curves.transpose(0, 2, 1).reshape(-1, curves.shape[1])
    return pd.DataFrame(rows, by_subject(query.ids, columns), state_names(query, curves.shape[1]))


def predict_states_interval(
    model: BaseEstimator,
    X: Cohort,
    times: ArrayLike,
    *,
    landmark: Landmark,
    level: float = 0.95,
    path: Path | None = None,
    frailty: WhichFrailty = "marginal",
    plug_in: bool = False,
) -> pd.DataFrame:
    """Predict each state's probability, with a confidence interval for the uncertainty of the parameters.

    See :func:`predict_states` for the probabilities. The state held at the landmark has the interval of
    :func:`predict_survival_interval`, and the others that of :func:`predict_risk_interval`. A state to which
    no transition of the model leads from there has the limits 0 and 0. If no training subject left the state
    held, nothing is known of what follows it, and the limits are 0 and 1.

    Returns
    -------
    pandas.DataFrame
        Indexed by id, time and state, with the columns ``estimate``, ``se``, ``lower`` and ``upper``.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_colon(), id="id", event_time="time", event="death",
    ...                       baseline=["node4"], events={"recurrence": ("recurrence_time", "recurrence")})
    >>> model = sj.FrailtyPHRegressor().fit(X, y)
    >>> sj.predict_states_interval(model, X.loc[[2]], [730], landmark=365).round(2)
                        estimate    se  lower  upper
    id time state
    2  730  start           0.83  0.01   0.81   0.86
            recurrence      0.11  0.01   0.09   0.13
            death           0.05  0.01   0.04   0.07
    """
    if is_partitioned(X):
        return predict_by_partition(predict_states_interval, locals(), "landmark")
    columns, query = time_index(times), Query.prepare(model, X, landmark, path, frailty, plug_in)
    estimand = states_estimand(query, X)
    curves, errors, df = query.ask(columns, estimand=estimand, level=level)
    assert errors is not None
    estimate, se = unless_early(query, columns, curves, errors)
    held = query.ask(query.landmark[:, None], estimand=estimand).estimate == 1
    table = {
        name: part.transpose(0, 2, 1).ravel() for name, part in band(estimate, se, held, level, df).items()
    }
    return pd.DataFrame(table, by_subject(query.ids, columns, state_names(query, estimate.shape[1])))


def _passes_through(query: Query) -> bool:
    """Return whether the model has states between the first and the final ones."""
    states, causes = (getattr(query.estimator, name, ()) for name in ("state_names_", "event_names_"))
    return len(states) > 1 + len(causes)


def states_estimand(query: Query, X: Cohort) -> Estimand:
    """Return what to ask a model for to get its states, and refuse one that lacks some of the cohort's."""
    if _passes_through(query):
        return "states"
    if query.schema.final_recurs:
        raise DataError("An outcome that recurs leads to no state. Use predict_event_count or predict_risk.")
    if (history := read_subjects(X, 0.0)[1]) is not None:
        events = history.events()
        if passing := [name for name, again in zip(events.names, events.recurrent, strict=True) if not again]:
            raise ValueError(
                f"This model does not follow subjects through the states {first_few(passing)}: a landmark "
                "model, for one, learns a single event. Use predict_risk, or fit a FrailtyPHRegressor or a "
                "JointModelPredictor to the cohort itself."
            )
    return "incidence"


def state_names(query: Query, n_states: int) -> pd.Index:
    """Return the names of a model's states; one without an event history has only its causes."""
    if _passes_through(query):
        return pd.Index(query.estimator.state_names_, name="state")
    causes, size = list(getattr(query.estimator, "event_names_", ())), n_states - 1
    if len(causes) != size:
        causes = ["event"] if size == 1 else [f"event {cause}" for cause in np.arange(size) + 1]
    return pd.Index([START, *causes], name="state")
