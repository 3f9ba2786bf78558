"""scikit-learn's own checks, on subclasses that only turn its arrays into a cohort and an outcome."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import parametrize_with_checks

import sksurvjm as sj
from sksurvjm.cohort._frames import as_frame

GRID = {"landmarks": [0.0, 0.5], "horizon": 1.0}


def outcome(y):
    """Return an outcome in which a higher `y` is riskier, and everyone has the event."""
    if y is None:
        return None
    level = np.asarray(y).real.astype(np.float64).ravel()
    return pd.DataFrame({"event": True, "time": 0.7 + 1.5 / (1 + np.exp(level))})


def cohort(X):
    """Return `X` with a history, of a marker that varies about the last column, in place of that column."""
    frame = as_frame(X).reset_index(drop=True)
    if not frame.size:
        return frame
    last = frame.iloc[:, -1:].to_numpy().real.astype(np.float64)
    visits = pd.DataFrame({"id": frame.index.repeat(3), "at": np.tile([-1, -0.5, 0], len(frame))})
    visits["marker"] = (last + np.sin(last + np.arange(1, 6, 2)) / 3).ravel()
    history = sj.nest_visits(visits, id="id", visit_time="at", varying=["marker"])["visits"]
    frame.isetitem(-1, history.array)
    return frame


def landmark_rows(X):
    return sj.LandmarkBuilder(**GRID).fit_transform(cohort(X)).drop(columns="landmark")


class Model:
    prepare = staticmethod(lambda X: X)

    def fit(self, X, y, sample_weight=None):
        return super().fit(self.prepare(X), outcome(y), sample_weight)

    def predict(self, X):
        return super().predict(self.prepare(X))

    def score(self, X, y):
        return super().score(self.prepare(X), outcome(y))

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = False  # or the checks round their columns until they are all the same
        return tags


class Transformer:
    """Gives each subject's own row, as the checks expect one row out for each row in."""

    def fit(self, X, y=None):
        return super().fit(cohort(X))

    def transform(self, X):
        return super().transform(cohort(X)).query("own").to_numpy()

    def fit_transform(self, X, y=None):
        return super().fit_transform(cohort(X)).query("own").to_numpy()


class Frailty(Model, sj.FrailtyPHRegressor):
    pass


class FineGray(Model, sj.FineGrayRegressor):
    pass


class Joint(Model, sj.JointModelPredictor):
    prepare = staticmethod(cohort)


class Landmark(Model, sj.LandmarkPredictor):
    prepare = staticmethod(landmark_rows)


class Ensemble(Model, sj.SuperLearner):
    pass


class Recalibrated(Model, sj.RecalibratedPredictor):
    pass


class Splitter(Transformer, sj.StartStopSplitter):
    pass


class Builder(Transformer, sj.LandmarkBuilder):
    pass


def cox():
    return sj.FrailtyPHRegressor(frailty=None, baseline="exponential", alpha=1.0)


ESTIMATORS = [
    Frailty(alpha=1.0),
    FineGray(alpha=1.0),
    Joint(["marker"], trajectory="1", random="1", baseline="exponential", alpha=1.0),
    Landmark(LogisticRegression(solver="newton-cholesky", tol=1e-10)),
    Ensemble({"cox": cox()}, cv=2, **GRID),
    Recalibrated(cox(), cv=2, **GRID),
    Splitter(),
    Builder(**GRID),
]


def cannot_apply(estimator):
    """Return the checks that contradict the data model, each with the reason."""
    if isinstance(estimator, Frailty | FineGray | Ensemble | Recalibrated):
        return {"check_estimators_empty_data_messages": "A model with no covariates is valid."}
    return {
        "check_estimators_empty_data_messages": "X with no columns has no history, and the error says that.",
        "check_n_features_in_after_fitting": "Columns are found by name, and the error names them.",
    }


@pytest.mark.filterwarnings("ignore::sksurvjm.BoundaryWarning", "ignore::sksurvjm.UndefinedWarning")
@parametrize_with_checks(ESTIMATORS, expected_failed_checks=cannot_apply)
def test_estimator_checks(estimator, check):
    if check.func.__name__ == "check_sample_weight_equivalence_on_dense_data":
        # It has twice as many columns as subjects, and collinear covariates are an error.
        formulas = [name for name in estimator.get_params() if name.endswith("formula")]
        estimator = clone(estimator).set_params(**dict.fromkeys(formulas, "x0 + x1"))
        if "weight_type" in estimator.get_params():
            estimator.set_params(weight_type="counts")
    check(estimator)
