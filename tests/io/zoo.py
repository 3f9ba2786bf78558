"""A small dated study, and a model of every kind for it."""

import io
import warnings
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, RandomizedSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import sksurvjm as sj
from sksurvjm import FrailtyPHRegressor as PH, JointModelPredictor as Joint, Marker

TODAY = "2016-03-01"
MARKERS = ["level", "flag", "count", "grade", "dose"]


def make_tables(n, seed):
    """Return subjects, visits and events. Ids and ages are odd enough to be searched for in a file."""
    rng = np.random.default_rng(seed)
    enrolled = pd.Timestamp("2014-01-01") + pd.to_timedelta(rng.integers(0, 700, n), "D")
    centre, effect = rng.integers(0, 10, n), rng.normal(size=n)
    age, frailty = rng.normal(60, 8, n), np.random.default_rng(1).gamma(1.5, 1 / 1.5, 10)[centre]
    time = rng.exponential(1 / (0.25 * frailty * np.exp(0.04 * (age - 60) + 0.6 * effect)))
    end = rng.uniform(3, 7, n)
    days = 20 + np.ceil(np.minimum(time, end) * 365)

    def dated(who, days):
        return enrolled[who] + pd.to_timedelta(np.floor(days), "D")

    everyone = np.arange(n)
    subjects = pd.DataFrame(
        {
            "id": [f"patient-{seed}-{k:03}" for k in everyone],
            "enrolled": enrolled,
            "referred": dated(everyone, days * rng.uniform(0, 0.3, n) * (everyone % 2)),
            "examined": dated(everyone, days * rng.uniform(0.5, 0.95, n)),
            "left": dated(everyone, days),
            "status": np.where(time > end, "alive", rng.choice(["dead", "transplant"], n, p=[0.7, 0.3])),
            "age": age,
            "sex": rng.choice(["f", "m"], n),
            "trt": rng.integers(0, 2, n),
            "centre": [f"clinic-{k}" for k in centre],
        }
    )
    who = np.repeat(everyone, np.ceil(days / 400).astype(int))
    day = 400.0 * pd.Series(who).groupby(who).cumcount().to_numpy()
    mean, own = effect[who] + day / 365 * rng.normal(0.1, 0.2, n)[who], rng.normal(size=(3, n))[:, who]
    visits = pd.DataFrame(
        {
            "id": subjects["id"].to_numpy()[who],
            "taken": dated(who, day),
            "level": np.exp(mean + 0.3 * rng.standard_t(5, len(who))),
            "flag": 1.0 * (1.5 * own[0] + rng.logistic(size=len(who)) > 0),
            "count": rng.negative_binomial(4, 4 / (4 + np.exp(1 + 0.7 * own[1]))),
            "grade": np.digitize(1.5 * own[2] + rng.logistic(size=len(who)), [-1, 1]),
            "dose": rng.integers(0, 3, len(who)),
        }
    )
    relapsed = everyone[rng.random(n) < 0.5]
    admitted = np.repeat(everyone, rng.poisson(np.exp(0.8 * rng.normal(size=n)) * days / 700))
    who = np.append(relapsed, admitted)
    events = pd.DataFrame(
        {
            "id": subjects["id"].to_numpy()[who],
            "time": dated(who, 1 + (days[who] - 2) * rng.random(len(who))),
            "event": ["relapse"] * len(relapsed) + ["admission"] * len(admitted),
        }
    )
    return subjects, visits, events.drop_duplicates()


def make_recipe(**changes):
    keywords = {
        "id": "id",
        "visit_time": "taken",
        "event_time": "left",
        "event": "status",
        "event_codes": {"alive": 0, "dead": 1, "transplant": 1},
        "origin": "enrolled",
        "time_unit": "years",
        "baseline": ["age", "sex", "trt", "centre"],
        "varying": MARKERS,
    }
    return sj.Recipe(**keywords | changes)


@dataclass
class Case:
    model: object
    keywords: dict = field(default_factory=dict)
    event: str | None = None
    cause: int | str = 1
    fit: dict = field(default_factory=dict)
    given: bool = False

    def tables(self, tables):
        subjects, visits, events = tables
        chosen = None if self.event is None else events[events["event"] == self.event]
        return {"subjects": subjects, "visits": visits, "events": chosen}


N = 120
TRAINING, NEW = make_tables(N, 0), make_tables(12, 1)
COMPETING = {"event_codes": {"alive": 0, "dead": 1, "transplant": 2}}
ADMISSIONS = {"keywords": {"recurrent": ["admission"]}, "event": "admission"}
NUMERIC = {"baseline": ["age", "trt"], "varying": ["level", "dose"]}
QUESTION = {"landmarks": [0, 1], "horizon": 2}
LEVEL = Marker("level", transform="log", random="1")


def cox(**options):
    return PH(formula="age + trt", **options)


def logistic(**options):
    columns = make_column_transformer(
        (OneHotEncoder(sparse_output=False), ["sex"]),
        (make_pipeline(SimpleImputer(), StandardScaler()), make_column_selector(dtype_include="number")),
    )
    return make_pipeline(
        sj.LandmarkBuilder([0, 1, 2], 2, {"level": ["last", "slope", "mixed_value"], "flag": "any"}),
        columns.set_output(transform="pandas"),
        sj.LandmarkPredictor(LogisticRegression(), n_bins=3, **options),
    )


CASES = {
    "cox": Case(PH(formula="ns(age, 2) + sex + log(level) + offset(0.1 * dose)", strata="trt")),
    "competing": Case(PH(formula={"hazard 1": "age + sex", "hazard 2": "age"}), COMPETING, cause=2),
    "changing": Case(PH(formula="age + trt + trt:log(time)"), {"entry_time": "referred"}),
    "sandwich": Case(cox(frailty=None, cluster="centre"), fit={"sample_weight": np.linspace(0.5, 2, N)}),
    "lasso": Case(PH(formula="age + sex + trt + dose", alpha=8, l1_ratio=1)),
    "gamma": Case(cox(cluster="centre")),
    "lognormal": Case(cox(cluster="centre", frailty="lognormal", baseline="weibull")),
    "inverse_gaussian": Case(cox(cluster="centre", frailty="inverse_gaussian", baseline="exponential")),
    "stable": Case(cox(cluster="centre", frailty="positive_stable", baseline="piecewise", knots=[1, 2])),
    "discrete": Case(cox(cluster="centre", frailty="discrete", baseline="weibull")),
    "vanished": Case(cox(cluster="sex", baseline="exponential")),
    "random": Case(cox(cluster="centre", random="1 + trt", baseline="exponential")),
    "intervals": Case(PH(formula="age", strata=["sex", "trt"], knots=0), {"event_after": "examined"}),
    "rounded": Case(cox(baseline="weibull", time_resolution=1), {"time_unit": "days"}),
    "states": Case(cox(time_scale="gap"), event="relapse", cause="relapse"),
    "recurrences": Case(cox(baseline="weibull"), **ADMISSIONS, cause="admission"),
    "published": Case(
        PH.from_parameters(
            {"age": 0.03, "dose": -0.2},
            baseline="weibull",
            baseline_parameters={"rate": 0.03, "shape": 1.2},
            frailty="gamma",
            frailty_parameters={"variance": 0.5},
        ),
        given=True,
    ),
    "start_stop": Case(
        make_pipeline(
            sj.StartStopSplitter(
                lag={"dose": 0.1}, initial={"dose": 0}, cuts=np.array([2.0]), by_period=["trt"]
            ),
            PH(),
        ),
        NUMERIC,
    ),
    "supermodel": Case(
        make_pipeline(sj.LandmarkBuilder(np.arange(3), 2, outcome="relapse", lookback=[None]), PH()),
        NUMERIC,
        event="relapse",
        cause="relapse",
    ),
    "landmark_states": Case(make_pipeline(sj.LandmarkBuilder([0, 1, 2], 2), PH()), NUMERIC, event="relapse"),
    "landmark": Case(logistic(), COMPETING),
    "landmark_rescaled": Case(logistic(calibration_folds=2)),
    "joint": Case(
        Joint(
            [LEVEL],
            "age + value(level):trt",
            "ns(time, 2) + dose",
            strata="sex",
            covariance_by="trt",
            knots=0,
        ),
        {"entry_time": "referred"},
    ),
    "joint_families": Case(
        Joint(
            [Marker("flag", family="bernoulli"), Marker("grade", family="ordinal")],
            "age",
            random="1",
            baseline="weibull",
            covariance="diagonal",
        )
    ),
    "joint_counts": Case(
        Joint([Marker("count", family="negative_binomial")], "trt", random="1", baseline="exponential"),
        COMPETING,
    ),
    "joint_student": Case(
        Joint(
            [Marker("level", family="student_t", transform="log")], "trt", random="1", baseline="exponential"
        ),
        {"event_after": "examined"},
    ),
    "joint_states": Case(Joint([LEVEL], "trt", baseline="exponential"), event="relapse"),
    "joint_recurrences": Case(Joint([LEVEL], "trt", baseline="exponential"), **ADMISSIONS),
    "joint_published": Case(
        Joint.from_parameters(
            {"age": 0.01, "value(count)": 0.3, "slope(level)": 0.2},
            markers=[
                Marker("count", family="poisson", random="1"),
                Marker("level", lower_limit=0.3, lag=0.2),
            ],
            formula="age + value(count) + slope(level)",
            association=[],
            marker_parameters={
                "count": {"Intercept": 1, "time": 0},
                "level": {"Intercept": 1.5, "time": 0.1, "residual_sd": 3},
            },
            baseline_parameters={"rate": 0.05},
            support=[[-0.5, -1, 0], [0.5, 1, 0.1]],
        ),
        given=True,
    ),
    "search": Case(
        GridSearchCV(
            cox(),
            {"alpha": np.array([0.1, 10])},
            scoring=sj.dynamic_scorer("neg_brier", **QUESTION),
            cv=KFold(2),
        )
    ),
    "random_search": Case(
        RandomizedSearchCV(cox(), {"alpha": stats.loguniform(0.1, 10)}, n_iter=2, cv=2, random_state=0)
    ),
    "super_learner": Case(
        sj.SuperLearner(
            {"cox": cox(), "level": PH(formula="log(level)"), "none": PH(formula="sex")}, **QUESTION, cv=2
        )
    ),
    "recalibrated": Case(sj.RecalibratedPredictor(cox(), **QUESTION, cv=2)),
}
NAMES = [*CASES, "pooled", "frozen"]


@cache
def fitted(name):
    """Return a case, its fitted model, its recipe and its training cohort."""
    case = CASES.get(name, Case(None))
    recipe = make_recipe(**case.keywords)
    X, y = recipe.make_cohort(**case.tables(TRAINING))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sj.BoundaryWarning)
        if name == "pooled":
            noise = np.random.default_rng(0).normal(size=(3, N))
            model = sj.pool(cox().fit(X.assign(age=X["age"] + each), y) for each in noise)
        elif name == "frozen":
            model = sj.RecalibratedPredictor(FrozenEstimator(cox().fit(X, y)), **QUESTION, cv=2).fit(X, y)
        else:
            model = case.model if case.given else case.model.fit(X, y, **case.fit)
    return case, model, recipe, X, y


def score(name, model, recipe, tables=NEW):
    """Return the new patients' risks as of today, with their intervals if the model has any."""
    case = CASES.get(name, Case(None))
    return score_cohort(model, recipe.nest_visits(**case.tables(tables), at=TODAY), case.cause)


def score_cohort(model, today, cause=1):
    final = sj.base.unwrap(model)[1]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sj.UndefinedWarning)
        if hasattr(final, "converged_"):
            return sj.predict_risk_interval(model, today, 1.5, landmark="last_visit", cause=cause)
        return sj.predict_risk(model, today, 1.5, landmark="last_visit", cause=cause).to_frame("estimate")


def saved(model, **options):
    buffer = io.BytesIO()
    sj.save(model, buffer, **options)
    return buffer.getvalue()


def reloaded(model, trusted=None, **options):
    return sj.load(io.BytesIO(saved(model, **options)), trusted=trusted)
