"""Rubin's rules, against their formulas written out."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sksurvjm as sj
from sksurvjm.prediction import predict_states, predict_states_interval

M = 5


@pytest.fixture(scope="module")
def imputed(trial):
    rng, (X, _) = np.random.default_rng(0), trial
    missing = rng.random(len(X)) < 0.3
    return [X.assign(albumin=X.albumin.mask(missing, rng.permutation(X.albumin))) for _ in range(M)]


def fits(formula, imputed, y, **options):
    return [sj.FrailtyPHRegressor(formula=formula, **options).fit(X, y) for X in imputed]


@pytest.fixture(scope="module")
def models(imputed, trial):
    return fits("age + poly(albumin, 2, raw=True) + stage", imputed, trial[1])


def rubin(estimates, errors, complete):
    """Barnard and Rubin's degrees of freedom, with mice's fraction of missing information."""
    within, between = np.mean(np.square(errors), axis=0), np.var(estimates, axis=0, ddof=1)
    total = within + (1 + 1 / M) * between
    r, share = (1 + 1 / M) * between / within, (1 + 1 / M) * between / total
    old, observed = (M - 1) / share**2, (complete + 1) / (complete + 3) * complete * (1 - share)
    df, coef, se = old * observed / (old + observed), np.mean(estimates, axis=0), np.sqrt(total)
    half, p = stats.t.ppf(0.975, df) * se, 2 * stats.t.sf(np.abs(coef / se), df)
    return np.column_stack([coef, se, coef - half, coef + half, p, df, (r + 2 / (df + 3)) / (r + 1)])


def test_summary_and_contrast_follow_rubins_rules(models):
    pooled = pickle.loads(pickle.dumps(sj.pool(models)))
    for method, args in [
        ("summary", ()),
        ("contrast", ({"albumin": 3, "age": 60}, {"albumin": 4, "age": 50})),
    ]:
        tables = [getattr(model, method)(*args) for model in models]
        expected = rubin([t["coef"] for t in tables], [t["se"] for t in tables], 140 - 6)
        got = getattr(pooled, method)(*args).drop(columns="hazard_ratio", errors="ignore")
        assert_allclose(got, expected[:, : got.shape[1]], rtol=1e-8)
    assert list(pooled.summary().columns[-2:]) == ["df", "fmi"]
    assert_allclose(np.diag(pooled.coef_covariance_), pooled.summary()["se"] ** 2)


def test_anova_is_the_d1_test(models):
    pooled = sj.pool(models)
    table = pooled.anova().loc["hazard"]
    assert_allclose(table.loc[["age", "albumin (non-linear)"], "p"], pooled.summary()["p"].iloc[[0, 2]])
    coefs = np.array([model.coef_[1:3] for model in models])
    within = np.mean([model.coef_covariance_.iloc[1:3, 1:3] for model in models], axis=0)
    r = (1 + 1 / M) * np.trace(np.cov(coefs.T) @ np.linalg.inv(within)) / 2
    d1 = coefs.mean(axis=0) @ np.linalg.solve(within, coefs.mean(axis=0)) / (2 * (1 + r))
    assert table.loc["albumin", "chi2"] == pytest.approx(2 * d1)
    df = 4 + (2 * (M - 1) - 4) * (1 + (1 - 1 / (M - 1)) / r) ** 2
    assert stats.f.sf(d1, 2, df) < table.loc["albumin", "p"] < stats.f.sf(d1, 2, min(df, 100) / 2.5)


def test_predictions_are_pooled_with_their_errors(models, trial):
    pooled, X = sj.pool(models), trial[0][:4]
    estimates, errors = np.stack(
        [m.predict_cumulative_incidence_se(X, [3, 6], landmark=1) for m in models], 1
    )
    estimate, se = pooled.predict_cumulative_incidence_se(X, [3, 6], landmark=1)
    expected = rubin(estimates.reshape(M, -1), errors.reshape(M, -1), 134)
    assert_allclose(np.c_[estimate.ravel(), se.ravel()], expected[:, :2])
    assert_allclose(sj.predict_risk(pooled, X, 2, landmark=1), estimate[:, 1, 0])
    interval = sj.predict_risk_interval(pooled, X, 2, landmark=1)
    assert_allclose(interval["se"], se[:, 1, 0])
    assert interval.eval("0 < lower < estimate < upper < 1").all()
    means = [sj.predict_restricted_mean(model, X, 5, landmark=1) for model in models]
    assert_allclose(sj.predict_restricted_mean(pooled, X, 5, landmark=1), np.mean(means, axis=0))
    table = sj.hazard_ratio_table(pooled, *trial)
    assert table["hazard_ratio"].iloc[0] == pytest.approx(np.exp(pooled.summary()["coef"].iloc[0]))


def test_a_joint_model_is_pooled_whole(pbc):
    X, y = (table[:100] for table in pbc)
    model = sj.JointModelPredictor(["log_bili"], baseline="weibull").fit(X, y)
    pooled = sj.pool([model, model])
    summary, own = pooled.summary(), model.summary()
    assert_allclose(summary[["coef", "se"]], own[["coef", "se"]])
    assert_allclose(summary[["lower", "upper"]], own[["lower", "upper"]], rtol=0.06, atol=0.03)
    assert summary["p"].isna().equals(own["p"].isna())
    assert_allclose(
        sj.predict_risk(pooled, X[:5], 2, landmark=1), sj.predict_risk(model, X[:5], 2, landmark=1)
    )


def test_event_histories_are_pooled_by_transition():
    colon, events = sj.datasets.load_colon()[:300], {"recurrence": ("recurrence_time", "recurrence")}
    names = {"id": "id", "visit_time": None, "event_time": "time", "event": "death"}
    X, y = sj.make_cohort(colon, **names, baseline=["nodes"], events=events)
    models = fits("nodes", [X.fillna({"nodes": nodes}) for nodes in (1, 9)], y)
    pooled, X = sj.pool(models), X.dropna()[:4]
    coefs = [model.summary()["coef"] for model in models]
    assert_allclose(
        pooled.contrast({"nodes": 1}, {"nodes": 0}, "recurrence -> death")["coef"],
        sum(coefs).loc["recurrence -> death"] / 2,
    )
    for predict in (
        lambda model: predict_states(model, X, [800, 1500], landmark=600),
        lambda model: predict_states_interval(model, X, [1500], landmark=600)["estimate"],
        lambda model: sj.predict_risk(model, X, 500, landmark=600, cause="recurrence"),
    ):
        assert_allclose(predict(pooled), sum(map(predict, models)) / 2)


def test_pipelines_with_a_random_imputer(pbc):
    X, y = pbc
    pipelines = [
        make_pipeline(
            sj.StartStopSplitter(columns=["albumin", "log_platelet"]),
            IterativeImputer(sample_posterior=True, max_iter=1, random_state=seed).set_output(
                transform="pandas"
            ),
            sj.FrailtyPHRegressor(formula="age + albumin"),
        ).fit(X, y)
        for seed in range(2)
    ]
    pooled = sj.pool(pipelines)
    for path in (None, {"time": [1.5], "albumin": [2.0]}):
        risks = [sj.predict_risk(model, X[:5], 3, landmark=1, path=path) for model in (pooled, *pipelines)]
        assert_allclose(risks[0], np.mean(risks[1:], axis=0))
    assert_allclose(clone(pooled).fit(X, y).summary(), pooled.summary())
    models = {"pooled": pooled, "one": pipelines[0]}
    scores = sj.compare_models(
        models, X, y, landmarks=[1], horizon=3, cv=2, random_state=0, verbose=False
    ).scores
    assert_allclose(scores["brier"].iloc[0], scores["brier"].iloc[1])


@pytest.mark.parametrize(
    ("learned", "stated"),
    [
        ("scale(albumin) * sex + age", "albumin * sex + age"),
        ("center(albumin) * log(time) + age", "albumin * log(time) + age"),
        ("poly(albumin, 2) * sex + age", "poly(albumin, 2, raw=True) * sex + age"),
    ],
)
def test_a_learned_coding_pools_as_a_stated_one(learned, stated, imputed, trial):
    ours, theirs = (sj.pool(fits(formula, imputed, trial[1])) for formula in (learned, stated))
    assert_allclose(ours.anova(), theirs.anova(), rtol=1e-4)
    assert_allclose(
        sj.hazard_ratio_table(ours, *trial)["upper"],
        sj.hazard_ratio_table(theirs, *trial)["upper"],
        rtol=1e-4,
    )
    assert_allclose(np.diag(ours.coef_covariance_), ours.summary()["se"] ** 2)


@pytest.mark.parametrize("way", ["named", "array", "some columns"])
def test_a_scaler_pools_in_the_units_of_the_first(way, imputed, trial):
    copies, y = [each[["age", "albumin"]] for each in imputed], trial[1]
    scaler = StandardScaler()
    if way == "some columns":
        kept = ("passthrough", ["age"])
        scaler = make_column_transformer(kept, (scaler, ["albumin"]), verbose_feature_names_out=False)
    scaler.set_output(transform="default" if way == "array" else "pandas")
    model = make_pipeline(scaler, sj.FrailtyPHRegressor(baseline="weibull"))
    scaled = sj.pool([clone(model).fit(each, y) for each in copies])
    bare = sj.pool(fits(None, copies, y, baseline="weibull"))
    ours, plain = scaled.summary(), bare.summary().loc["hazard"]
    assert_allclose(*(sj.hazard_ratio_table(m, copies[0], y)["upper"] for m in (scaled, bare)), rtol=1e-5)
    unit = copies[0]["albumin"].std(ddof=0)
    assert list(ours.index.unique("part")) == ["hazard"]
    assert_allclose(ours.iloc[1], plain.iloc[1] * [unit, unit, unit, unit, 1, 1, 1], rtol=1e-4)


def test_splines_on_their_own_knots(imputed, trial):
    models = fits("ns(albumin, 3) + age", imputed, trial[1])
    pooled, pair = sj.pool(models), ({"albumin": [2.5, 3, 4.2]}, {"albumin": 3.5})
    tables = [model.contrast(*pair) for model in models]
    expected = rubin([t["coef"] for t in tables], [t["se"] for t in tables], 140 - 4)
    assert_allclose(pooled.contrast(*pair).iloc[:, :5], expected[:, :5], rtol=1e-8)
    # The coefficients are of the first model's basis, and draw nearly the same curve.
    knots = np.quantile(imputed[0]["albumin"], [0, 1 / 3, 2 / 3, 1]).tolist()
    stated = sj.pool(fits(f"ns(albumin, knots={knots[1:3]}, bounds={knots[::3]}) + age", imputed, trial[1]))
    gap = pooled.summary()["coef"].to_numpy() - stated.summary()["coef"].to_numpy()
    assert (np.abs(gap) < 0.02 * stated.summary()["se"]).all()
    assert_allclose(pooled.anova()["p"], stated.anova()["p"], atol=0.01)


def test_models_that_cannot_be_pooled(imputed, trial, models):
    X, y = trial
    one = fits("age", [X], y)
    scaled = make_pipeline(SimpleImputer(), PCA(), sj.FrailtyPHRegressor())
    for group, message in [
        (models[:1], "at least two"),
        (one[0], "list of fitted models"),
        (one + fits("age + sex", [X], y), "different terms.*sex"),
        (one + fits("age", [X[:200]], y[:200]), "same subjects"),
        (one + fits("age", [X], y, baseline="weibull"), "one kind"),
        (one + fits("age", [X], y, strata="sex"), "strata"),
        ([*one, sj.FrailtyPHRegressor()], "not fitted"),
        ([*one, StandardScaler()], "got a StandardScaler"),
        (fits("scale(albumin):age", imputed, y), "lacks a main effect"),
        (fits("exp(scale(albumin))", imputed, y), "scale"),
        ([clone(scaled).fit(each[["albumin", "age"]], y) for each in imputed], "PCA.components_"),
    ]:
        with pytest.raises(ValueError, match=message):
            sj.pool(group)
    assert len(sj.pool(fits("ns(age, 3) + albumin", imputed, y)).summary()) == 4
