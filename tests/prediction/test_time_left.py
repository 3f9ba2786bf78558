import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import gamma, gammainc
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import sksurvjm as sj
from sksurvjm.base import DynamicEstimator, Prediction, read_times

PATIENTS = pd.DataFrame({"age": [40.0, 55, 70], "albumin": [4, 3.2, 2.6]})


class Weibull(DynamicEstimator):
    """Cumulative hazard ``(t / scale) ** shape``, which stops at `cap`; its log has standard error 0.2."""

    capabilities = frozenset({"intervals"})
    df = np.inf

    def __init__(self, shape=1.0, cap=np.inf):
        self.shape = shape
        self.cap = cap

    def _hazard(self, X, times, landmark):
        scale = X[["scale"]].to_numpy()
        total = (read_times(times, len(X)) / scale) ** self.shape - (landmark[:, None] / scale) ** self.shape
        return np.minimum(total, self.cap)

    def _answer(self, X, request):
        hazard = self._hazard(X, request.times, request.landmark)[:, None]
        curves = np.concatenate([np.exp(-hazard), -np.expm1(-hazard)], axis=1)
        return Prediction(request.summed(curves), request.summed(0.2 * curves[:, [0, 0]] * hazard), self.df)


@pytest.fixture(scope="module")
def first_visits():
    return sj.datasets.load_pbc().drop_duplicates("id").rename(columns={"death": "event", "years": "time"})


@pytest.fixture(scope="module")
def cox(first_visits):
    model = sj.FrailtyPHRegressor(frailty=None, ties="breslow")
    return model.fit(first_visits[["age", "albumin"]], first_visits[["event", "time"]])


@pytest.mark.parametrize("shape", [0.4, 1, 3])
@pytest.mark.parametrize("unit", [1e-3, 1, 3e7])
def test_smooth_curves_match_the_weibull_closed_forms(shape, unit):
    scale, landmark = unit * np.array([0.5, 2, 40]), unit * np.array([0, 1.5, 3])
    X, before = pd.DataFrame({"scale": scale}), (landmark / scale) ** shape

    def median(factor):
        return scale * (before + np.log(2) / factor) ** (1 / shape) - landmark

    def mean(factor):
        ends = factor * np.array([before, ((landmark + 5 * unit) / scale) ** shape])
        share = np.diff(gammainc(1 / shape, ends), axis=0)[0]
        return scale * factor ** (-1 / shape) * gamma(1 + 1 / shape) * np.exp(factor * before) * share

    wide = np.exp(0.2 * norm.ppf(0.95))
    found = sj.predict_median_interval(Weibull(shape), X, landmark=landmark, level=0.9)
    assert_allclose(found, np.transpose([median(1), median(wide), median(1 / wide)]), rtol=1e-8)
    found = sj.predict_restricted_mean_interval(Weibull(shape), X, 5 * unit, landmark=landmark)
    assert_allclose(found["estimate"], mean(1), rtol=1e-7)
    assert_allclose(found["se"], 0.2 * (mean(np.exp(-1e-4)) - mean(np.exp(1e-4))) / 2e-4, rtol=5e-3)
    assert ((found["lower"] > 0) & (found["lower"] < mean(1)) & (found["upper"] > mean(1))).all()
    assert (found["upper"] <= 5 * unit).all()


class Bent(Weibull):
    """The hazard is 1 until time `shape`, and 3 after it, which the model does not declare."""

    def _hazard(self, X, times, landmark):
        times = read_times(times, len(X)) / X[["scale"]].to_numpy()
        return times + 2 * np.maximum(times - self.shape, 0)


@pytest.mark.parametrize("before", [-1e-2, -1e-4, -1e-5, 3e-5, 1e-4, 1e-3, 1e-2])
def test_a_bend_beside_the_median_is_not_smoothed_over(before):
    X, bend = pd.DataFrame({"scale": np.geomspace(1, 30, 1000)}), np.log(2) - before
    expected = X["scale"] * min(np.log(2), bend + before / 3 if before > 0 else np.inf)
    assert_allclose(sj.predict_median(Bent(bend), X, landmark=0), expected, rtol=1e-6)


@pytest.mark.parametrize("landmarks", [False, True])
def test_the_medians_of_a_large_study_are_its_jumps_and_take_few_questions(landmarks, monkeypatch):
    subjects, visits = sj.datasets.make_joint(3000, random_state=0)
    names = {"id": "id", "visit_time": "t", "event_time": "time", "event": "event"}
    X, y = sj.make_cohort(subjects, visits, **names, baseline=["x", "age"], varying=["m1"])
    first = sj.LandmarkBuilder([0, 1], 6) if landmarks else sj.StartStopSplitter()
    model = make_pipeline(first, sj.FrailtyPHRegressor()).fit(X, y)
    asked, answer = [], sj.FrailtyPHRegressor._answer
    monkeypatch.setattr(sj.FrailtyPHRegressor, "_answer", lambda *given: asked.append(1) or answer(*given))
    median = sj.predict_median(model, X, landmark=1).dropna()
    assert len(median) > 500
    assert len(asked) < 15
    times = 1 + np.outer(median, [1 - 1e-9, 1])
    survival = model[-1].predict_survival_function(
        model[:-1].transform(sj.as_of(X.loc[median.index], 1)), times
    )
    assert (survival[:, 0] > 0.5).all()
    assert (survival[:, 1] <= 0.5).all()


def test_a_curve_that_levels_off_has_no_median():
    assert sj.predict_median(Weibull(cap=0.6), pd.DataFrame({"scale": [1.0]}), landmark=0).isna().all()


# R 4.2, survival: summary(survfit(coxph(..., ties = "breslow"), newdata, conf.type = "log-log",
# start.time = landmark), rmean = 8)$table, whose means, medians and limits are on the study clock.
SURVFIT = {
    0: (
        [7.4287178757, 5.2945676644, 2.1068666528],
        [
            [np.nan] * 3,
            [6.1765913758, 4.88706365503, 7.0718685832],
            [1.8425735797, 0.87885010267, 2.4366872005],
        ],
    ),
    2: (
        [7.6138040217, 6.1031321794, 3.5544723722],
        [
            [np.nan] * 3,
            [7.1129363450, 6.2642026010, 8.4599589322],
            [2.9650924025, 2.4750171116, 3.7234770705],
        ],
    ),
}


@pytest.mark.parametrize("landmark", SURVFIT)
def test_a_cox_model_matches_r(cox, landmark):
    means, medians = SURVFIT[landmark]
    assert_allclose(
        sj.predict_restricted_mean(cox, PATIENTS, 8 - landmark, landmark=landmark) + landmark,
        means,
        rtol=1e-7,
    )
    assert_allclose(
        sj.predict_median_interval(cox, PATIENTS, landmark=landmark) + landmark, medians, rtol=1e-9
    )


@pytest.mark.parametrize(("horizon", "tolerance"), [(1.5, 1e-4), (10, 3e-3)])
def test_the_standard_error_of_a_cox_restricted_mean_is_the_delta_methods(
    cox, first_visits, horizon, tolerance
):
    x, time = first_visits[["age", "albumin"]].to_numpy(), first_visits["time"].to_numpy()
    jumps, deaths = np.unique(time[first_visits["event"] > 0], return_counts=True)
    risk = (time >= jumps[:, None]) * np.exp(x @ cox.coef_)
    total, centre = risk.sum(axis=1), risk @ x / risk.sum(axis=1)[:, None]
    information = np.einsum("t,ti,ij,ik->jk", deaths / total, risk, x, x) - (centre.T * deaths) @ centre
    found = sj.predict_restricted_mean_interval(cox, PATIENTS, horizon, landmark=0)
    for z, se in zip(PATIENTS.to_numpy(), found["se"], strict=True):
        step = np.exp(z @ cox.coef_) * deaths / total
        areas = np.exp(-np.cumsum(step)) * np.diff(np.minimum([*jumps, horizon], horizon))
        by_jump = step * np.cumsum(areas[::-1])[::-1]
        by_coef = by_jump @ (z - centre)
        variance = np.sum(by_jump**2 / deaths) + by_coef @ np.linalg.solve(information, by_coef)
        assert se == pytest.approx(np.sqrt(variance), rel=tolerance)


def test_past_the_follow_up_there_is_no_mean_and_one_warning(cox, first_visits):
    with pytest.warns(sj.UndefinedWarning) as caught:
        found = sj.predict_restricted_mean_interval(cox, first_visits[["age", "albumin"]], 30, landmark=0)
    assert len(caught) == 1
    assert found.isna().all(axis=None)
    with pytest.warns(sj.UndefinedWarning, match="no curve after the landmark"):
        assert sj.predict_median(cox, PATIENTS, landmark=30).isna().all()


def _models():
    grid = {"landmarks": [0, 2, 4], "horizon": 6}
    builder = sj.LandmarkBuilder(features={"log_bili": "last"}, **grid)
    cox = make_pipeline(sj.StartStopSplitter(), sj.FrailtyPHRegressor(formula="age + log_bili"))
    return {
        "landmark Cox": make_pipeline(builder, sj.FrailtyPHRegressor()),
        "classifier": make_pipeline(builder, sj.LandmarkPredictor(LogisticRegression(max_iter=1000))),
        "joint": sj.JointModelPredictor(["log_bili"]),
        "recalibrated": sj.RecalibratedPredictor(cox, cv=2, **grid),
    }


@pytest.mark.parametrize("kind", _models())
def test_any_model_agrees_with_its_own_curve_on_a_fine_grid(pbc, kind):
    model, patients = _models()[kind].fit(*pbc), pbc[0].loc[[2, 3, 4, 8, 11, 17]]
    # Midpoints of quarter days, between which the days of these data leave a step curve flat.
    left = (np.arange(4 * 1461) + 0.5) / 1461
    curves = sj.predict_survival(model, patients, 2 + left, landmark=2).to_numpy()
    assert_allclose(
        sj.predict_restricted_mean(model, patients, 4, landmark=2), 4 * curves.mean(axis=1), rtol=1e-6
    )
    median = sj.predict_median(model, patients, landmark=2)
    falls = curves[:, -1] <= 0.5
    assert falls.any()
    assert_allclose(median[falls], left[(curves <= 0.5).argmax(axis=1)][falls], atol=1 / 1461)
    assert not (median[~falls] < 4).any()


def test_a_planned_path_bends_the_curve():
    rows = pd.DataFrame({"id": [1, 2], "t": 0.0, "dose": 0.0})
    X = sj.nest_visits(rows, id="id", visit_time="t", varying=["dose"])
    cox = sj.FrailtyPHRegressor.from_parameters(
        {"dose": np.log(4)}, baseline="exponential", baseline_parameters={"rate": 0.1}, frailty=None
    )
    model = make_pipeline(sj.StartStopSplitter().fit(X), cox)
    ask = {"landmark": 0, "path": {"id": [2], "time": [1.3], "dose": [1]}}
    planned = -np.expm1(-0.13) / 0.1 - np.exp(-0.13) * np.expm1(-0.4 * 3.7) / 0.4
    assert_allclose(
        sj.predict_restricted_mean(model, X, 5, **ask), [-np.expm1(-0.5) / 0.1, planned], rtol=1e-10
    )
    assert_allclose(sj.predict_median(model, X, **ask), [np.log(2) / 0.1, 1.3 + (np.log(2) - 0.13) / 0.4])


def test_scikit_survivals_steps_are_summed_exactly(first_visits):
    linear_model = pytest.importorskip("sksurv.linear_model")
    y = first_visits[["event", "time"]].astype({"event": bool}).to_records(index=False)
    model = linear_model.CoxPHSurvivalAnalysis().fit(first_visits[["age", "albumin"]], y)
    assert_allclose(sj.predict_restricted_mean(model, PATIENTS, 8, landmark=0), SURVFIT[0][0], rtol=1e-7)
    assert_allclose(sj.predict_median(model, PATIENTS, landmark=0), np.array(SURVFIT[0][1])[:, 0], rtol=1e-9)


def test_where_nobody_had_the_event_the_limits_are_clopper_and_pearsons():
    n = 40
    X = pd.DataFrame({"site": np.repeat(["quiet", "busy"], n)})
    y = pd.DataFrame({"event": X["site"] == "busy", "time": np.append(np.full(n, 9.0), np.linspace(2, 9, n))})
    model, new = sj.FrailtyPHRegressor(frailty=None, strata="site").fit(X, y), X.iloc[[0, n]]
    limit = 1 - 0.025 ** (1 / n)
    found = sj.predict_risk_interval(model, new, 1, landmark=0)
    assert_array_equal(found[["estimate", "lower"]], 0)
    assert_allclose(found["upper"], limit)
    band = sj.predict_survival_interval(model, new[:1], [0, 5], landmark=0)
    assert_allclose(band[["lower", "upper"]], [[1, 1], [1 - limit, 1]])
    mean = sj.predict_restricted_mean_interval(model, new[:1], 5, landmark=0)
    assert_allclose(mean[["estimate", "lower", "upper"]], [[5, 5 * limit / -np.log1p(-limit), 5]])


def test_few_clusters_give_t_intervals():
    model, X = Weibull(), pd.DataFrame({"scale": [2.0]})
    model.df = 4
    factor = np.exp(0.2 * 2.7764451052)  # qt(0.975, 4)
    found = sj.predict_risk_interval(model, X, 1, landmark=0)
    assert_allclose(found[["lower", "upper"]], [-np.expm1(-0.5 * factor ** np.array([-1, 1]))])


@pytest.mark.parametrize(
    ("n_causes", "options", "error"),
    [(1, {}, 1e-9), (1, {"formula": "age + age:log(time)"}, 1e-9), (2, {"strata": "x"}, 1e-6)],
)
def test_many_subjects_areas_are_the_whole_sums_from_a_few_times(n_causes, options, error, monkeypatch):
    subjects = sj.datasets.make_joint(6000, n_causes=n_causes, visit_interval=10, random_state=0)[0]
    X, y = subjects[["x", "age"]], subjects[["event", "time"]]
    model, some = sj.FrailtyPHRegressor(**options).fit(X, y), X[:600].assign(age=lambda X: X["age"] * 1.5)
    asked, answer = [], type(model).answer

    def counted(self, X, request):
        asked.append(request.times.size)
        return answer(self, X, request)

    monkeypatch.setattr(type(model), "answer", counted)
    found = sj.predict_restricted_mean(model, some, 8, landmark=0.5, cause=1)
    times = np.unique(np.clip([0.5, *y["time"][y["event"] > 0]], 0.5, 8.5))
    assert sum(asked) < 0.45 * len(some) * len(times)
    curves = sj.predict_survival(model, some[::20], times[:-1], landmark=0.5, cause=1)
    assert_allclose(found[::20], curves @ np.diff(times), rtol=0, atol=error)
