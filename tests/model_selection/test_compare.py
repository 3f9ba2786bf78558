import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ShuffleSplit
from sklearn.pipeline import make_pipeline

import sksurvjm as sj
from sksurvjm.metrics import METRICS, ValidationStudy, paired_difference

GRID = {"landmarks": [1, 2], "horizon": 2, "verbose": False}
PBC_GRID = {"landmarks": [1, 2, 3, 4, 5], "horizon": 3}


class NoCovariates(BaseEstimator):
    def fit(self, X, y):
        self.rate_ = (y["event"] > 0).sum() / y["time"].sum()
        return self

    def predict_survival_function(self, X, times):
        return np.exp(-self.rate_ * np.broadcast_to(times, (len(X), np.shape(times)[-1])))


class NeedsSubjectOne(NoCovariates):
    def fit(self, X, y):
        if 1 not in X.index:
            raise RuntimeError("no <subject> 1")
        return super().fit(X, y)


REFERENCE_BRIER = {
    "baseline": (0.1124, lambda: sj.FrailtyPHRegressor(frailty=None)),
    "landmark": (
        0.0919,
        lambda: make_pipeline(sj.LandmarkBuilder(**PBC_GRID), sj.FrailtyPHRegressor(strata="landmark")),
    ),
    "joint, one marker": (0.0936, lambda: sj.JointModelPredictor(["log_bili"], baseline="weibull")),
    "joint, three markers": (
        0.0887,
        lambda: sj.JointModelPredictor(["log_bili", "albumin", "log_protime"], baseline="weibull"),
    ),
}


@pytest.mark.parametrize("name", REFERENCE_BRIER)
def test_out_of_fold_brier_on_pbc_matches_the_reference(pbc_three, name):
    X, y = pbc_three
    expected, make = REFERENCE_BRIER[name]
    if name == "baseline":
        X = sj.datasets.load_pbc().groupby("id").first()[["age", "log_bili", "albumin", "log_protime"]]
    folds = KFold(5, shuffle=True, random_state=0)
    result = sj.compare_models({name: make()}, X, y, cv=folds, verbose=False, **PBC_GRID)
    assert result.scores["brier"].mean() == pytest.approx(expected, abs=0.001)


def test_scores_are_those_of_a_loop_over_the_folds(pbc_three, cox_models, capsys):
    X, y = pbc_three
    result = sj.compare_models(cox_models, X, y, landmarks=[1, 3], horizon=3, cv=3)
    assert "9/9" in capsys.readouterr().err
    assert result.scores.index.names == ["model", "landmark"]
    assert result.scores.index.unique("model").tolist() == list(cox_models)
    assert not hasattr(cox_models["landmark"][-1], "coef_")
    assert np.ptp([y["event"].iloc[test].sum() for _, test in result.folds]) <= 1
    for name, model in cox_models.items():
        risk = pd.concat(
            sj.predict_risk(clone(model).fit(X.iloc[train], y.iloc[train]), X.iloc[test], 3, landmark=3)
            for train, test in result.folds
        ).loc[y.index]
        brier, row = sj.dynamic_brier(y, risk, landmark=3, horizon=3), result.scores.loc[(name, 3)]
        found = row[["brier", "brier_se", "n_at_risk", "n_cases"]].tolist()
        assert found == pytest.approx([brier.estimate, brier.se, brier.n_at_risk, brier.n_cases])
        kept = result.risks.loc[3, name].droplevel("fold")
        np.testing.assert_allclose(kept, risk[kept.index])
    assert result.mean_scores.loc["age", "auc"] == pytest.approx(result.scores.loc["age", "auc"].mean())
    assert result.mean_differences.loc[("landmark", "age"), "auc_lower"] > 0
    assert (result.fits["fit_time"] > 0).all()
    assert result.fits["converged"].all()
    again = sj.compare_models(cox_models, X, y, landmarks=[1, 3], horizon=3, cv=3, n_jobs=2, verbose=False)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(again)).scores, result.scores, check_exact=True)


def test_a_model_with_no_covariates_gets_an_auc_of_one_half(draw_flat):
    X, y = draw_flat(200, 2)
    result = sj.compare_models(
        {"null": NoCovariates()}, X, y, n_repeats=2, metrics=["auc", "concordance", "brier"], **GRID
    )
    np.testing.assert_allclose(result.scores[["auc", "concordance"]], 0.5)
    np.testing.assert_allclose(result.scores["brier"], result.scores["null_brier"], atol=0.01)
    assert result.differences.empty


def test_repeating_the_folds_does_not_pretend_to_more_subjects(draw_flat, exponential):
    X, y = draw_flat(300, 3)
    models = {"true": exponential(), "half": exponential(b=0)}
    once, thrice = (sj.compare_models(models, X, y, n_repeats=k, metrics=["brier"], **GRID) for k in (1, 3))
    assert len(thrice.folds) == 15
    assert not np.array_equal(thrice.folds[0][1], thrice.folds[5][1])
    assert len(thrice.risks) == 3 * len(once.risks)
    pd.testing.assert_frame_equal(once.scores, thrice.scores)
    pd.testing.assert_frame_equal(once.differences, thrice.differences)


def test_a_splitter_that_tests_only_some_subjects_scores_those(draw_flat, exponential):
    X, y = draw_flat(300, 3)
    models = {"true": exponential().fit(X, y)}
    result = sj.compare_models(models, X, y, cv=ShuffleSplit(1, test_size=0.5, random_state=0), **GRID)
    test = result.folds[0][1]
    pd.testing.assert_frame_equal(
        result.scores, sj.validate_models(models, X.iloc[test], y.iloc[test], **GRID).scores
    )


def test_paired_intervals_cover_the_true_difference(draw_flat, exponential):
    def gaps(n, seed):
        X, y = draw_flat(n, seed)
        window = ValidationStudy(y, horizon=2).window(0)
        risks = [m.predict_cumulative_incidence(X, 2.0)[:, 1, 0] for m in (exponential(), exponential(b=0))]
        return [
            paired_difference(*(METRICS[name].estimate(window, r) for r in risks))
            for name in ("auc", "brier")
        ]

    truth = [gap["estimate"] for gap in gaps(400_000, 10**6)]
    covered = [
        [g["lower"] <= t <= g["upper"] for g, t in zip(gaps(500, seed), truth, strict=True)]
        for seed in range(800)
    ]
    assert (np.abs(np.mean(covered, axis=0) - 0.95) <= 0.02).all()


def test_groups_are_held_out_whole_and_are_the_units_of_the_errors(draw_flat, exponential):
    X, y = draw_flat(200, 4)
    twice = np.repeat(np.arange(200), 2)
    X2, y2 = X.assign(patient=X.index).iloc[twice], y.iloc[twice]
    inner = sj.dynamic_scorer("neg_brier", landmarks=[1], horizon=2)
    models = {"search": GridSearchCV(exponential(), {"rate": [0.15, 5.0]}, cv=GroupKFold(2), scoring=inner)}
    doubled = sj.compare_models(models, X2, y2, groups="patient", metrics=["brier"], **GRID)
    single = sj.compare_models({"search": exponential()}, X, y, metrics=["brier"], **GRID)
    np.testing.assert_allclose(doubled.scores[["brier", "brier_se"]], single.scores[["brier", "brier_se"]])
    by_repeated_id = sj.compare_models({"true": exponential()}, X2, y2, **GRID)
    for train, test in [*doubled.folds, *by_repeated_id.folds]:
        assert not set(twice[train]) & set(twice[test])
    with pytest.raises(ValueError, match="group on both sides"):
        sj.compare_models(models, X2, y2, groups=twice, cv=KFold(3, shuffle=True, random_state=0), **GRID)


def test_a_failure_is_reported_and_the_other_results_are_kept(draw_flat, exponential):
    X, y = draw_flat(200, 5)
    with pytest.warns(FitFailedWarning, match="'fragile' failed in folds") as caught:
        result = sj.compare_models({"fragile": NeedsSubjectOne(), "true": exponential()}, X, y, **GRID)
    assert len(caught) == 1
    assert result.failures["error"].tolist() == ["RuntimeError: no <subject> 1"]
    assert result.scores.loc["fragile", "auc"].isna().all()
    assert result.risks["fragile"].notna().mean() == pytest.approx(0.8, abs=0.05)
    alone = sj.compare_models({"true": exponential()}, X, y, **GRID)
    pd.testing.assert_frame_equal(result.scores.loc["true"], alone.scores.loc["true"])
    assert "no &lt;subject&gt; 1" in result._repr_html_()
    assert "no <subject> 1" in repr(result)
    with pytest.raises(ValueError, match=r"(?s)Every model failed.*NotFittedError"):
        sj.validate_models({"unfitted": sj.FrailtyPHRegressor()}, X, y, **GRID)


def test_an_undefined_landmark_gives_nan_and_the_rest_goes_on(draw_flat, exponential):
    X, y = draw_flat(200, 5)
    with pytest.warns(sj.UndefinedWarning, match="no one is at risk") as caught:
        result = sj.compare_models({"true": exponential()}, X, y, **GRID | {"landmarks": [1, 500]})
    assert len(caught) == 1
    assert result.scores["auc"].isna().tolist() == [False, True]
    assert result.mean_scores.loc["true", "auc"] == result.scores.loc[("true", 1), "auc"]


def test_validation_by_subgroup_and_cause_equals_the_metrics(draw_flat, exponential):
    X, y = draw_flat(600, 6, competing=0.1)
    X["site"] = np.where(np.arange(600) < 560, "large", "small")
    model = exponential(competing=0.1).fit(X[:10], y[:10])
    options = {"metrics": ["auc", "net_benefit", "integrated_brier"], "threshold": 0.1}
    result = sj.validate_models({"m": model}, X, y, by="site", cause=2, **options, **GRID)
    assert model.n_subjects_ == 10
    risk = sj.predict_risk(model, X, 2, landmark=1, cause=2)
    expected = sj.dynamic_auc(y, risk, landmark=1, horizon=2, cause=2, by=X["site"]).summary()
    found = result.subgroup_scores.xs(1, level="landmark")
    np.testing.assert_allclose(found[["auc", "auc_se", "n_cases"]], expected[["estimate", "se", "n_cases"]])
    assert found["sparse"].tolist() == [False, True]
    benefit = result.decision_curve("m", 1, thresholds=[0.1]).table["net_benefit"].item()
    assert result.scores.loc[("m", 1), "net_benefit"] == benefit


def test_landmarks_from_entry_on_an_age_clock():
    subjects, visits = sj.datasets.make_joint(300, random_state=0)
    columns = {
        "id": "id",
        "visit_time": "t",
        "event_time": "time",
        "event": "event",
        "baseline": ["x"],
        "varying": ["m1"],
    }
    start = pd.Series(np.linspace(40, 70, 300), subjects["id"])
    on_age = subjects.assign(entry=start.to_numpy(), time=subjects["time"] + start.to_numpy())
    aged_visits = visits.assign(t=visits["t"] + start[visits["id"]].to_numpy())

    def scores(cohort, **origin):
        model = make_pipeline(sj.LandmarkBuilder([1, 2], horizon=2, **origin), sj.FrailtyPHRegressor())
        return sj.compare_models({"landmark": model}, *cohort, cv=2, **origin, **GRID).scores

    aged = scores(sj.make_cohort(on_age, aged_visits, entry_time="entry", **columns), landmark_origin="entry")
    pd.testing.assert_frame_equal(aged, scores(sj.make_cohort(subjects, visits, **columns)), atol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": 1}, "cv must be"),
        ({"cv": KFold(2), "n_repeats": 2}, "integer cv"),
        ({"cv": [(np.arange(30), np.arange(20, 50))]}, "subject on both sides"),
        ({"metrics": ["accuracy"]}, "Choose metrics"),
        ({"groups": [1, None] * 25}, "groups is missing"),
        ({"cause": 2}, "causes up to 1"),
    ],
)
def test_mistakes_are_refused(draw_flat, exponential, options, message):
    with pytest.raises(ValueError, match=message):
        sj.compare_models({"true": exponential()}, *draw_flat(50, 0), **GRID | options)


def test_a_time_fixed_scikit_survival_model_takes_the_same_outcome(draw_flat):
    peer = pytest.importorskip("sksurv.linear_model").CoxPHSurvivalAnalysis()
    X, y = draw_flat(200, 7)
    models = {"theirs": make_pipeline(peer), "ours": sj.FrailtyPHRegressor(frailty=None)}
    censoring = sj.FrailtyPHRegressor(frailty=None, formula="a")
    result = sj.compare_models(models, X, y, cv=2, censoring=censoring, **GRID)
    np.testing.assert_allclose(result.risks["theirs"], result.risks["ours"], atol=1e-6)
    assert (
        pickle.loads(pickle.dumps(result)).calibration("ours", 1).slope.estimate
        == result.scores.loc[("ours", 1), "slope"]
    )
    with pytest.warns(FitFailedWarning, match="no delayed entry"):
        sj.compare_models(models, X, y.assign(entry=y["time"] / 10), cv=2, **GRID)
