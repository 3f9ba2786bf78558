"""Which adapter serves which learner."""

from typing import Any

from sksurvjm.learners import _boosters, _scikit_learn, _survival
from sksurvjm.learners._adapter import Adapter, library_of

# By class, or else by library. Naming them as text means that no optional library is ever imported.
ADAPTERS: dict[str, type[Adapter]] = {
    "sklearn.HistGradientBoostingClassifier": _scikit_learn.HistogramBoosting,
    "sklearn.GradientBoostingClassifier": _scikit_learn.GradientBoosting,
    "sklearn.AdaBoostClassifier": _scikit_learn.StagedBoosting,
    "sklearn.RandomForestClassifier": _scikit_learn.ClassificationTrees,
    "sklearn.ExtraTreesClassifier": _scikit_learn.ClassificationTrees,
    "sklearn.DecisionTreeClassifier": _scikit_learn.ClassificationTrees,
    "sklearn.MLPClassifier": _scikit_learn.TrainedByEpochs,
    "sklearn.SGDClassifier": _scikit_learn.TrainedByEpochs,
    "sklearn.Perceptron": _scikit_learn.TrainedByEpochs,
    "sklearn.PassiveAggressiveClassifier": _scikit_learn.TrainedByEpochs,
    "sklearn.LogisticRegression": _scikit_learn.CalibratedClassifier,
    "sklearn.LinearDiscriminantAnalysis": _scikit_learn.CalibratedClassifier,
    "sklearn.CalibratedClassifierCV": _scikit_learn.CalibratedClassifier,
    "sklearn.StackingClassifier": _scikit_learn.CalibratedClassifier,
    "xgboost": _boosters.XGBoost,
    "lightgbm": _boosters.LightGBM,
    "catboost": _boosters.CatBoost,
    "sksurv.RandomSurvivalForest": _survival.SurvivalTrees,
    "sksurv.ExtraSurvivalTrees": _survival.SurvivalTrees,
    "sksurv.SurvivalTree": _survival.SurvivalTrees,
    "sksurv.GradientBoostingSurvivalAnalysis": _survival.SurvivalTreeBoosting,
    "sksurv.ComponentwiseGradientBoostingSurvivalAnalysis": _survival.SurvivalBoosting,
    "sksurv.CoxnetSurvivalAnalysis": _survival.Coxnet,
    "sksurv": _survival.ScikitSurvival,
    "lifelines.CoxPHFitter": _survival.LifelinesCox,
    "lifelines.AalenAdditiveFitter": _survival.LifelinesAalen,
    "lifelines.RegressionFitter": _survival.Lifelines,
    "hazardous.SurvivalBoost": _survival.Hazardous,
}


def listed_class(model: Any) -> tuple[type, type[Adapter]]:
    """Return the nearest of a model's classes that the table lists, or whose library it does, and its row."""
    for kind in type(model).__mro__ if hasattr(model, "fit") else ():
        library = library_of(kind)
        if adapter := ADAPTERS.get(f"{library}.{kind.__name__}", ADAPTERS.get(library)):
            return kind, adapter
    return type(model), Adapter


def adapt(model: Any) -> Adapter:
    """Return a learner in its adapter; one that is not listed is taken to follow scikit-learn."""
    return listed_class(model)[1](model)
