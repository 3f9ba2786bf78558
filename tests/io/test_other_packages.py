"""Steps from other packages: trust, and the training rows that they keep."""

import importlib
import io
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import KNNImputer
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, PredefinedSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    OneHotEncoder,
    OrdinalEncoder,
    QuantileTransformer,
    StandardScaler,
)
from sklearn.svm import SVC

import sksurvjm as sj
from tests.io.zoo import NAMES, QUESTION, TRAINING, N, cox, fitted, make_recipe, reloaded, saved, score


def landmark_model(learner, *steps):
    _, _, recipe, X, y = fitted("start_stop")
    steps = [step.set_output(transform="pandas") for step in steps]
    last = sj.LandmarkPredictor(learner, n_bins=3, calibration_folds=None)
    return make_pipeline(sj.LandmarkBuilder([0, 2], 2), *steps, last).fit(X, y), recipe


def trusting(content):
    try:
        return sj.load(io.BytesIO(content)), []
    except sj.ModelFileError as error:
        assert f"trusted={error.untrusted!r}" in str(error)
        return sj.load(io.BytesIO(content), trusted=error.untrusted), error.untrusted


def everything_in(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return b"".join(archive.read(name) for name in archive.namelist())


def ages_in(content):
    """Count the training ages in a file, as bytes or as text."""
    whole = everything_in(content)
    return sum(
        age.tobytes() in whole or repr(float(age)).encode() in whole for age in TRAINING[0]["age"].to_numpy()
    )


def from_package(module, name, **options):
    return lambda: getattr(pytest.importorskip(module), name)(**options)


LEARNERS = {
    "boosting": (lambda: HistGradientBoostingClassifier(max_iter=3), "TreePredictor"),
    "forest": (lambda: RandomForestClassifier(30, max_depth=2, oob_score=True, random_state=0), "Tree"),
    "search": (lambda: GridSearchCV(LogisticRegression(max_iter=500), {"C": [0.1, 1]}, cv=2), None),
    "xgboost": (from_package("xgboost", "XGBClassifier", n_estimators=3, n_jobs=1), "xgboost.core.Booster"),
    "xgboost_cox": (
        from_package("xgboost", "XGBRegressor", objective="survival:cox", n_estimators=3, n_jobs=1),
        "XGBRegressor",
    ),
    "lightgbm": (
        from_package("lightgbm", "LGBMClassifier", n_estimators=3, verbose=-1, n_jobs=1),
        "LGBMClassifier",
    ),
    "survival_forest": (
        from_package("sksurv.ensemble", "RandomSurvivalForest", n_estimators=2),
        "SurvivalTree",
    ),
    "hazardous": (
        from_package("hazardous", "SurvivalBoost", n_iter=1, show_progressbar=False),
        "SurvivalBoost",
    ),
    "sksurv_cox": (from_package("sksurv.linear_model", "CoxPHSurvivalAnalysis"), "BreslowEstimator"),
}


@pytest.mark.parametrize("name", LEARNERS)
def test_a_learner_loads_once_its_types_are_trusted(name):
    make, needed = LEARNERS[name]
    model, recipe = landmark_model(make())
    loaded, untrusted = trusting(saved(model, recipe=recipe))
    assert any(each.endswith(needed) for each in untrusted) if needed else not untrusted
    assert_frame_equal(score("", loaded, recipe), score("", model, recipe))
    if name == "forest":
        assert hasattr(model[-1].estimator_, "oob_decision_function_")
        assert not hasattr(loaded[-1].estimator_, "oob_decision_function_")


class Remembering(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.rows_ = X.to_numpy()
        return self

    def transform(self, X):
        return X

    def set_output(self, *, transform=None):
        return self


KEEPING_ROWS = {
    "KNeighborsClassifier": lambda: [KNeighborsClassifier(20)],
    "SVC": lambda: [make_pipeline(StandardScaler(), SVC())],
    "KNNImputer": lambda: [
        LogisticRegression(max_iter=500),
        make_column_transformer((KNNImputer(), ["age", "dose"])),
    ],
    "Nystroem": lambda: [LogisticRegression(), Nystroem(n_components=5)],
    "Remembering": lambda: [LogisticRegression(max_iter=500), Remembering()],
    "CoxPHFitter": lambda: [from_package("lifelines", "CoxPHFitter")()],
}


@pytest.mark.parametrize("name", KEEPING_ROWS)
def test_a_step_that_keeps_rows_is_saved_only_if_asked(name):
    model, recipe = landmark_model(*KEEPING_ROWS[name]())
    with pytest.raises(ValueError, match=f"{name}.* keeps training rows.*include_data=True"):
        saved(model)
    loaded, _ = trusting(saved(model, include_data=True))
    assert_frame_equal(score("", loaded, recipe), score("", model, recipe))


@pytest.mark.parametrize(
    ("step", "column", "refused"),
    [
        (OrdinalEncoder(), "number", True),
        (OneHotEncoder(sparse_output=False, max_categories=2, drop="first"), "number", True),
        (QuantileTransformer(n_quantiles=N), "age", True),
        (KBinsDiscretizer(N - 1, encode="ordinal", strategy="uniform"), "age", True),
        (OrdinalEncoder(), "ward", False),
        (QuantileTransformer(n_quantiles=25), "age", False),
    ],
)
@pytest.mark.parametrize("on_landmarks", [False, True])
def test_a_step_with_a_value_for_most_subjects_is_saved_only_if_asked(step, column, refused, on_landmarks):
    _, _, _, X, y = fitted("cox")
    X = X.assign(number=[f"record-{k}" for k in range(N)], ward=np.arange(N) % 25)
    steps = [make_column_transformer((step, [column])).set_output(transform="pandas")]
    if on_landmarks:
        steps = [
            sj.LandmarkBuilder([0, 1], 2),
            *steps,
            sj.LandmarkPredictor(LogisticRegression(max_iter=500), n_bins=2, calibration_folds=None),
        ]
    else:
        steps.append(sj.FrailtyPHRegressor(alpha=1.0))
    model = make_pipeline(*steps).fit(X, y)
    if refused:
        with pytest.raises(
            sj.DataError, match=f"{type(step).__name__}.*most training subjects.*include_data"
        ):
            saved(model)
    np.testing.assert_allclose(trusting(saved(model, include_data=refused))[0].predict(X), model.predict(X))


def test_levels_for_most_subjects_are_saved_only_if_asked():
    _, _, _, X, y = fitted("cox")
    X = X.assign(number=[f"record-{k}" for k in range(N)], pair=np.arange(N) // 2)
    with pytest.raises(sj.DataError, match=f"{N} levels.*include_data"):
        saved(sj.FrailtyPHRegressor(formula="number", alpha=1.0).fit(X, y))
    assert saved(sj.FrailtyPHRegressor(formula="age", strata="pair").fit(X, y))


def test_a_booster_leaves_its_bins_behind():
    _, _, _, X, y = fitted("cox")
    booster = HistGradientBoostingClassifier(max_iter=1, max_depth=1, random_state=0).fit(
        X[["age"]], y["event"]
    )
    ages, whole = np.unique(X["age"]), everything_in(saved(booster))
    assert sum(middle.tobytes() in whole for middle in (ages[1:] + ages[:-1]) / 2) == 1


@pytest.mark.parametrize(
    "keep",
    [lambda ages: (ages, None), lambda ages: {"train": [ages]}, dict, lambda ages: set(ages.index)],
    ids=["tuple", "nested", "by id", "ids"],
)
def test_rows_inside_a_collection_are_found(keep):
    ages, own = TRAINING[0].set_index("id")["age"], Remembering()
    for held, refused in [(keep(ages), True), (keep(ages[:3]), False)]:
        own.rows_ = held
        for step in (own, FunctionTransformer(kw_args={"table": held})):
            model = make_pipeline(step, fitted("published")[1])
            if refused:
                with pytest.raises(ValueError, match="keeps training rows"):
                    saved(model)
            else:
                assert b"patient-0-050" not in everything_in(saved(model))


def test_a_module_that_a_file_names_is_not_imported_unless_trusted(tmp_path, monkeypatch):
    (tmp_path / "own_steps.py").write_text("def same(X):\n    return X\n\nclass Note:\n    pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    own = importlib.import_module("own_steps")
    steps = [
        FunctionTransformer(own.same),
        *(FunctionTransformer(kw_args={"a": a}) for a in (own.Note, own.Note())),
    ]
    files = [saved(make_pipeline(step, fitted("published")[1]), recipe=make_recipe()) for step in steps]
    del sys.modules["own_steps"]
    for content in files:
        with pytest.raises(sj.ModelFileError, match="own_steps"):
            sj.load(io.BytesIO(content))
        sj.load_recipe(io.BytesIO(content))
        assert "own_steps" not in sys.modules


def test_a_survival_forest_on_exact_times_keeps_the_outcomes():
    _, _, _, X, y = fitted("cox")
    forest = from_package("sksurv.ensemble", "RandomSurvivalForest", n_estimators=1)()
    forest.fit(X[["age"]], y.to_records(index=False))
    with pytest.raises(ValueError, match="keeps training rows"):
        saved(forest)


@pytest.mark.parametrize("name", NAMES)
def test_a_file_holds_no_id_and_no_row(name):
    _, model, recipe, _, _ = fitted(name)
    content = saved(model, recipe=recipe)
    assert b"patient-" not in everything_in(content)
    # The ends of a range or of a spline may be a subject's value.
    assert ages_in(content) <= 2
    if getattr(model, "cluster", None) == "centre":
        assert b"clinic-" not in everything_in(content)


def test_frailties_and_columns_of_ids_stay_behind():
    subjects, visits, _ = TRAINING
    recipe = make_recipe(baseline=["age", "trt", "family", "name"])
    named = subjects.assign(family=subjects["centre"].str.replace("clinic", "patient"), name=subjects["id"])
    model = cox(cluster="family").fit(*recipe.make_cohort(named, visits))
    assert b"patient-" not in everything_in(saved(model, recipe=recipe))
    with pytest.raises(AttributeError, match="include_data=True"):
        _ = reloaded(model).frailties_
    assert_frame_equal(reloaded(model, include_data=True).frailties_, model.frailties_)


def test_a_search_leaves_its_folds_and_weights_behind():
    _, _, _, X, y = fitted("cox")
    weights = pd.Series(1 + np.arange(N) % 2, X.index)
    scorer = sj.dynamic_scorer("neg_brier", **QUESTION, sample_weight=weights)
    for cv in (list(KFold(2).split(X)), PredefinedSplit(np.arange(N) % 2), KFold(2).split(X)):
        search = GridSearchCV(cox(), {"alpha": [1.0]}, scoring=scorer, cv=cv).fit(X, y)
        with pytest.warns(UserWarning, match="sample_weight is by id"):
            content = saved(search)
        assert b"patient-" not in everything_in(content)
        assert sj.load(io.BytesIO(content)).cv == 2
    assert reloaded(search, include_data=True).score(X, y) == pytest.approx(search.score(X, y))


def test_scores_of_single_subjects_stay_behind():
    X, y = np.arange(30.0)[:, None] / 30, np.arange(30) % 2
    search = GridSearchCV(LogisticRegression(), {"C": [1]}, cv=KFold(30)).fit(X, y)
    assert not any(name.startswith("split") for name in reloaded(search).cv_results_)
    assert "split29_test_score" in reloaded(search, include_data=True).cv_results_


def test_what_cannot_be_saved_is_refused_by_name():
    _, _, _, X, y = fitted("start_stop")
    with pytest.raises(TypeError, match="FunctionTransformer holds a lambda"):
        saved(make_pipeline(FunctionTransformer(lambda frame: frame), cox()).fit(X, y))
    holder = StandardScaler().fit([[0.0], [1.0]])
    holder.inner_ = fitted("cox")[1]
    with pytest.raises(TypeError, match="StandardScaler holds a FrailtyPHRegressor"):
        saved(holder)


def test_only_other_packages_steps_need_skops(monkeypatch):
    _, model, recipe, _, _ = fitted("landmark")
    content = saved(model, recipe=recipe)
    monkeypatch.setitem(sys.modules, "skops.io", None)
    for name in ("start_stop", "search", "random_search", "super_learner", "frozen"):
        assert type(reloaded(fitted(name)[1])) is type(fitted(name)[1])
    assert sj.load_recipe(io.BytesIO(content)) == recipe
    for attempt in (lambda: saved(model), lambda: sj.load(io.BytesIO(content))):
        with pytest.raises(ImportError, match=r"sksurvjm\[skops\]"):
            attempt()
