import numpy as np
import pytest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sksurvjm as sj

KINDS = ["start-stop", "landmark", "classifier", "joint"]


def build_model(kind, *, unit=1.0, marker="log_bili", impute=False):
    """Return one of the four kinds of model, for a clock on which a year is `unit`."""
    if kind == "joint":
        return make_pipeline(sj.JointModelPredictor([marker], baseline="weibull"))
    if kind == "start-stop":
        rows = sj.StartStopSplitter()
    else:
        rows = sj.LandmarkBuilder(np.array([0.0, 2.0, 4.0]) * unit, 3 * unit)
    last = sj.FrailtyPHRegressor()
    if kind == "classifier":
        learner = LogisticRegression(solver="newton-cholesky", tol=1e-10)
        last = sj.LandmarkPredictor(make_pipeline(StandardScaler(), learner))
    between = [SimpleImputer(), StandardScaler()] * impute
    return make_pipeline(rows, *between, last).set_output(transform="pandas")


@pytest.fixture(scope="session", params=KINDS)
def kind(request):
    return request.param


@pytest.fixture(scope="session")
def build():
    return build_model


@pytest.fixture(scope="session")
def table():
    """A long table of half the PBC patients, to keep the many fits quick."""
    pbc = sj.datasets.load_pbc()
    return pbc.loc[pbc["id"] % 2 == 0, ["id", "year", "years", "death", "age", "trt", "log_bili"]]


@pytest.fixture(scope="session")
def nest():
    names = {"id": "id", "visit_time": "year", "event_time": "years", "event": "death"}
    columns = {"baseline": ["age", "trt"], "varying": ["log_bili"]}
    return lambda *tables, **options: sj.make_cohort(*tables, **(names | columns | options))


@pytest.fixture(scope="session")
def cohort(table, nest):
    return nest(table)


@pytest.fixture(scope="session")
def fitted(kind, cohort):
    return build_model(kind).fit(*cohort)
