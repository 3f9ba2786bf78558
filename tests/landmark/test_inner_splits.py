"""No split inside a learner has a subject on both sides."""

import pickle

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import (
    BaggingClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV, RidgeClassifier, SGDClassifier
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, StratifiedKFold
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler, TargetEncoder
from sksurv.ensemble import GradientBoostingSurvivalAnalysis

import sksurvjm as sj

GRID = np.arange(0, 2, 0.25)
SEEN = []


@pytest.fixture(scope="module")
def noise(simulate, nest):
    """Features that say nothing of the outcome, and that tell every subject from every other."""
    return nest(simulate(300, effect=0))


@pytest.fixture(autouse=True)
def forget():
    SEEN.clear()


def who(X):
    return set(np.asarray(X)[:, 0].round(9))


def note(estimator, X, y, sample_weight=None):
    SEEN.append(who(X))
    return 0.0


class Stranger(ClassifierMixin, BaseEstimator):
    """Notes what share of the subjects that it is asked about were among those that it was fitted to."""

    def fit(self, X, y):
        self.known_, self.classes_ = who(X), np.unique(y)
        return self

    def predict_proba(self, X):
        SEEN.append(len(who(X) & self.known_) / len(who(X)))
        return np.tile([0.9, 0.1], (len(X), 1))

    def predict(self, X):
        return np.zeros(len(X), dtype=int)


class Watched(HistGradientBoostingClassifier):
    def fit(self, X, y, sample_weight=None, *, X_val=None, y_val=None, sample_weight_val=None):
        SEEN.append((who(X), who(X_val)))
        return super().fit(X, y, sample_weight, X_val=X_val, y_val=y_val, sample_weight_val=sample_weight_val)


@pytest.mark.parametrize("cv", [None, 3, KFold(3, shuffle=True), StratifiedKFold(3), GroupKFold(3)], ids=str)
@pytest.mark.parametrize("nested", [False, True])
def test_a_search_keeps_subjects_and_their_copies_whole(noise, landmark, cv, nested):
    X, y = (part.iloc[np.arange(400) % 300] for part in noise)
    search = GridSearchCV(make_pipeline(DummyClassifier()), {}, scoring=note, cv=cv)
    learner = VotingClassifier([("search", search)], voting="soft") if nested else search
    fitted = landmark(learner, n_bins=2).fit(X, y)[-1].estimator_
    assert sum(map(len, SEEN)) == len(set.union(*SEEN)) > 250
    assert str((fitted.estimators_[0] if nested else fitted).cv) == str(cv)


@pytest.mark.parametrize(
    "learner",
    [
        CalibratedClassifierCV(Stranger(), ensemble=False),
        make_pipeline(StandardScaler(), StackingClassifier([("only", Stranger())])),
        VotingClassifier([("only", CalibratedClassifierCV(Stranger(), ensemble=False))], voting="soft"),
    ],
    ids=["calibration", "stack", "nested"],
)
def test_out_of_fold_predictions_are_of_strangers(noise, landmark, learner):
    landmark(learner).fit(*noise)
    assert SEEN[:5] == [0] * 5


@pytest.mark.filterwarnings("ignore::FutureWarning")  # LogisticRegressionCV's defaults differ by release
@pytest.mark.parametrize("place", ["alone", "vote", "stack"])
def test_logistic_regression_cv_splits_subjects(noise, landmark, place):
    def size(estimator, X, y, sample_weight=None):
        SEEN.append(who(X))
        return 0.0

    tuned = LogisticRegressionCV(Cs=[1.0], cv=3, scoring=size)
    learner = {
        "alone": tuned,
        "vote": VotingClassifier([("tuned", make_pipeline(StandardScaler(), tuned))], voting="soft"),
        "stack": StackingClassifier([("plain", LogisticRegression())], tuned),
    }[place]
    # With one landmark and no bins, a stack's prediction tells the subjects apart as well as x does.
    X, y = (part.iloc[np.arange(600) % 300] for part in noise)
    landmark(learner, [0], n_bins=1).fit(X, y)
    assert sum(map(len, SEEN[:3])) == len(set.union(*SEEN[:3])) > 250


def test_a_search_without_a_score_is_not_judged_by_accuracy(simulate, nest, landmark):
    search = GridSearchCV(LogisticRegression(), {"C": [1e-7, 1.0]}, cv=2)
    assert landmark(search).fit(*nest(simulate(300)))[-1].estimator_.best_params_ == {"C": 1.0}


class Encoder(TargetEncoder):
    def fit_transform(self, X, y):
        SEEN.append(len(np.unique(encoded := super().fit_transform(X, y))))
        return encoded


@pytest.mark.parametrize("place", ["step", "column", "search", "candidate", "calibration"])
def test_a_target_encoder_learns_nothing_from_a_subjects_other_rows(noise, landmark, place):
    # Each subject is a category of their own, so an honest encoding is only the mean of the other folds.
    keep = make_column_transformer(("passthrough", ["x"]))
    inner = make_pipeline(keep, Encoder(), LogisticRegression())
    learner = {
        "step": inner,
        "column": make_pipeline(make_column_transformer((Encoder(), ["x"])), LogisticRegression()),
        "search": GridSearchCV(inner, {}, cv=2),
        "candidate": GridSearchCV(
            make_pipeline(keep, FunctionTransformer(), LogisticRegression()),
            {"functiontransformer": [Encoder(cv=3)]},
            cv=2,
        ),
        "calibration": CalibratedClassifierCV(make_pipeline(keep, Encoder(), RidgeClassifier()), cv=2),
    }[place]
    landmark(learner).fit(*noise)
    assert 1 < max(SEEN) <= 5


@pytest.mark.parametrize("place", ["alone", "pipeline", "search", "grid", "calibration", "stack", "final"])
def test_early_stopping_holds_out_subjects_wherever_it_is(noise, landmark, place):
    boost = Watched(early_stopping=True, max_iter=2, random_state=0)
    piped = make_pipeline(StandardScaler(), boost)
    learner = {
        "alone": boost,
        "pipeline": piped,
        "search": make_pipeline(StandardScaler(), GridSearchCV(piped, {"watched__max_depth": [2]}, cv=2)),
        "grid": GridSearchCV(
            Watched(early_stopping=False, max_iter=2, random_state=0), {"early_stopping": [True]}, cv=2
        ),
        "calibration": CalibratedClassifierCV(piped, cv=2),
        "stack": StackingClassifier([("boost", piped)], cv=2),
        "final": StackingClassifier([("plain", LogisticRegression())], boost, cv=2),
    }[place]
    X, y = (part.iloc[np.arange(600) % 300] for part in noise)
    fitted = landmark(learner, [0], n_bins=1, calibration_folds=None).fit(X, y)
    assert SEEN
    for trained, held in SEEN:
        assert not trained & held
        assert 0.08 < len(held) / len(trained | held) < 0.13
    assert b"_SubjectAware" not in pickle.dumps(fitted)
    assert np.isfinite(fitted.predict(X)).all()


def test_histogram_boosting_stops_by_itself_on_a_long_table(noise, landmark):
    landmark(Watched(max_iter=2, random_state=0), np.arange(0, 2, 0.125)).fit(*noise)
    # The three shorter tables of its calibration must be treated alike.
    assert len(SEEN) == 4
    assert not any(trained & held for trained, held in SEEN)


def xgboost(name, **options):
    return getattr(pytest.importorskip("xgboost"), name)(early_stopping_rounds=5, n_jobs=1, **options)


STOPPING = {
    "histogram": (
        lambda: HistGradientBoostingClassifier(early_stopping=True, random_state=0),
        lambda model: model.n_iter_,
    ),
    "gradient": (
        lambda: GradientBoostingClassifier(n_iter_no_change=5, max_depth=6, random_state=0),
        lambda model: model.n_estimators_,
    ),
    "survival": (
        lambda: GradientBoostingSurvivalAnalysis(
            n_iter_no_change=3, max_depth=8, learning_rate=1, random_state=0
        ),
        lambda model: model.n_estimators_,
    ),
    "xgboost": (lambda: xgboost("XGBClassifier", random_state=0), lambda model: model.best_iteration),
    "cox": (
        lambda: xgboost("XGBRegressor", objective="survival:cox", random_state=0),
        lambda model: model.best_iteration,
    ),
    "aft": (
        lambda: xgboost("XGBRegressor", objective="survival:aft", random_state=0),
        lambda model: model.best_iteration,
    ),
    "lightgbm": (
        lambda: pytest.importorskip("lightgbm").LGBMClassifier(
            early_stopping_round=5, verbose=-1, n_jobs=1, random_state=0
        ),
        lambda model: model.best_iteration_,
    ),
}


@pytest.mark.parametrize("name", STOPPING)
def test_a_booster_stops_soon_on_noise(noise, landmark, name):
    make, rounds = STOPPING[name]
    fitted = landmark(make_pipeline(StandardScaler(), make()), GRID, calibration_folds=None).fit(*noise)
    assert rounds(fitted[-1].estimator_[-1]) < 20
    assert np.isfinite(fitted.predict(noise[0])).all()


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (MLPClassifier, {"hidden_layer_sizes": 4, "learning_rate_init": 0.03, "n_iter_no_change": 3}),
        (SGDClassifier, {"loss": "log_loss", "alpha": 0.01, "class_weight": "balanced"}),
        (SGDClassifier, {"alpha": 0.01}),
    ],
    ids=["network", "logistic", "hinge"],
)
def test_epochs_are_judged_on_other_subjects(simulate, nest, landmark, kind, options, monkeypatch):
    step = kind.partial_fit

    def noted(self, X, y, **params):
        SEEN.append(who(X))
        return step(self, X, y, **params)

    monkeypatch.setattr(kind, "partial_fit", noted)
    X, y = nest(simulate(400))
    learner = kind(early_stopping=True, validation_fraction=0.25, random_state=0, **options)
    fitted = landmark(learner, calibration_folds=None).fit(X, y)
    assert 290 < len(SEEN[0]) < 305
    assert fitted[-1].estimator_.get_params() == learner.get_params()
    assert fitted[-1].estimator_.n_iter_ < 40
    assert fitted.score(X, y) > 0.65
    assert sj.predict_risk(fitted, X, 3, landmark=0).mean() == pytest.approx(0.42, abs=0.06)


def test_an_ensemble_that_loses_the_subjects_is_refused(noise, landmark):
    bagged = BaggingClassifier(HistGradientBoostingClassifier(early_stopping=True), 2)
    with pytest.raises(ValueError, match="HistGradientBoostingClassifier cannot tell whose rows"):
        landmark(bagged).fit(*noise)
