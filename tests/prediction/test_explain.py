import tracemalloc
import warnings
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import sksurvjm as sj
from sksurvjm.base import DynamicEstimator, Prediction
from sksurvjm.cohort import split_cohort

ODD_NAME = r"_$\cost{ in $"


class Rule(DynamicEstimator):
    """The risk is a function of the baseline columns, each field's sum, and the past events' count."""

    def __init__(self, risk):
        self.risk = risk

    def _answer(self, X, request):
        table = X
        if "visits" in getattr(X, "columns", ()):
            baseline, history = split_cohort(X)
            table = {name: column.to_numpy() for name, column in baseline.items()}
            for name in history.names:
                records = history.records(name)
                table[name] = np.bincount(records.subject, records.numbers, len(X))
                table[f"{name} age"] = np.bincount(
                    records.subject, request.landmark[records.subject] - records.time, len(X)
                )
            table["events"] = np.bincount(history.events().subject, minlength=len(X))
            table = pd.DataFrame(table)
        risk = np.asarray(self.risk(table))[:, None] + 0 * request.times
        return Prediction(np.stack([1 - risk, risk, 0 * risk][: 2 + (request.cause is not None)], axis=1))


def cohort(n, fields, seed=0, entry=None):
    """Return a cohort with results at odd times before 2 and one after, and each field's sum up to 2."""
    rng = np.random.default_rng(seed)
    labs = pd.DataFrame({"id": rng.integers(n, size=3 * n * len(fields))})
    labs = labs.assign(
        test=rng.choice(fields, len(labs)), t=rng.uniform(0, 3, len(labs)), value=rng.random(len(labs))
    )
    subjects = pd.DataFrame(
        {"id": np.arange(n), "x": rng.random(n), "entry": 0.0 if entry is None else entry}
    )
    known = (
        labs.query("t <= 2")
        .assign(age=lambda d: 2 - d["t"])
        .pivot_table(["value", "age"], "id", "test", "sum")
    )
    table = known["value"].join(known["age"].add_suffix(" age")).reindex(subjects["id"]).fillna(0)
    labs["t"] += subjects["entry"].to_numpy()[labs["id"]]
    options = {"id": "id", "visit_time": "t", "test": "test", "value": "value", "varying": fields}
    X = sj.nest_visits(
        subjects, labs, baseline=["x"], entry_time=None if entry is None else "entry", **options
    )
    return X, table.assign(x=subjects["x"])


def test_exact_values_are_the_mean_over_all_orders_and_the_background():
    def risk(d):
        return 1 - np.exp(-d["x"] * d["a"] * (1 + d["b"]) / (1 + d["a age"]))

    X, table = cohort(9, ["a", "b", "unused"])
    found = sj.explain_risk(Rule(risk), X[:2], 1, landmark=2, background=X[2:])
    assert list(found) == ["x", "a", "b", "unused", "base"]
    for subject in range(2):
        expected = dict.fromkeys("xab", 0.0)
        for order in permutations(expected):
            mixed = table[2:].copy()
            for name in order:
                before, columns = risk(mixed).mean(), table.filter([name, f"{name} age"]).columns
                mixed[columns] = table.loc[subject, columns].to_numpy()
                expected[name] += (risk(mixed).mean() - before) / 6
        assert_allclose(found.loc[subject], [*expected.values(), 0, risk(table[2:]).mean()], atol=1e-14)
    assert_array_equal(found["unused"], 0)


def test_fifty_tests_are_sampled_and_still_sum_to_the_risk():
    fields = [f"test {k}" for k in range(50)]
    X, table = cohort(6, fields)
    coef = np.random.default_rng(1).random(50) * (np.arange(50) < 40) / 200
    ask = {"landmark": 2, "background": X[2:], "n_permutations": 12}
    found = sj.explain_risk(Rule(lambda d: d[fields] @ coef), X[:2], 1, **ask)
    assert_allclose(found[fields], (table[fields][:2] - table[fields][2:].mean()) * coef, atol=1e-14)

    curved = Rule(lambda d: np.tanh(3 * (d[fields] * coef).sum(axis=1)) ** 4)
    found = sj.explain_risk(curved, X[:2], 1, **ask)
    assert_allclose(found.sum(axis=1), sj.predict_risk(curved, X[:2], 1, landmark=2), rtol=1e-12)
    assert_array_equal(found[fields[40:]], 0)
    assert_allclose(sj.explain_risk(curved, X[1:2], 1, **ask), found[1:], atol=1e-15)
    assert not np.allclose(sj.explain_risk(curved, X[:2], 1, random_state=1, **ask), found, atol=1e-9)


def test_sampling_closes_in_on_the_exact_values():
    X, model = (
        cohort(12, list("abcd"))[0],
        Rule(lambda d: np.tanh(d["a"] * d["b"] * d["c"] * d["x"] + d["d"] / 9)),
    )
    exact = sj.explain_risk(model, X[:1], 1, landmark=2, background=X[1:])
    sampled = sj.explain_risk(model, X[:1], 1, landmark=2, background=X[1:], n_permutations=4000)
    assert_allclose(sampled, exact, atol=0.005)


def test_on_an_age_clock_a_history_moves_with_its_landmark():
    model = Rule(lambda d: np.tanh(d["x"] * d["a"] / (1 + d["a age"])))
    X, late = cohort(10, ["a"])[0], cohort(10, ["a"], entry=np.linspace(40, 85, 10))[0]
    expected = sj.explain_risk(model, X[:3], 1, landmark=2, background=X)
    assert_allclose(
        sj.explain_risk(model, late[:3], 1, landmark=2, background=late, landmark_origin="entry"), expected
    )
    at_50 = sj.explain_risk(model, late[:1], 1, landmark=50, background=late)
    assert_allclose(at_50["base"], sj.predict_risk(model, late[:3], 1, landmark=50).mean())


def test_a_step_covariate_may_come_from_someone_who_entered_later():
    table = sj.datasets.load_pbc().eval("seen = age + year").eval("left = age + years")
    names = {"id": "id", "visit_time": "seen", "event_time": "left", "entry_time": "age", "event": "death"}
    X, y = sj.make_cohort(table, **names, varying=["log_bili", "stage"])
    model = sj.JointModelPredictor(["log_bili"], formula="stage", pre_entry="entrants").fit(X, y)
    at_risk = X[(y["entry"] <= 55) & (y["time"] > 55)][:8]
    found = sj.explain_risk(model, at_risk, 3, landmark=55, background=at_risk)
    assert_allclose(found.sum(axis=1), sj.predict_risk(model, at_risk, 3, landmark=55), rtol=1e-9)


def test_past_events_are_one_input():
    rows = sj.datasets.load_cgd()
    X = sj.from_start_stop(
        rows, id="id", start="tstart", stop="tstop", event="status", baseline=["age"], recurrent=True
    )[0]
    count = rows.query("tstop <= 200").groupby("id")["status"].sum().reindex(X.index, fill_value=0)
    found = sj.explain_risk(Rule(lambda d: d["events"] / 10), X[:5], 30, landmark=200, background=X)
    assert list(found) == ["age", "past events", "base"]
    assert_allclose(found["past events"], (count[:5] - count.mean()) / 10)


def test_a_named_event_is_explained_among_those_who_can_have_it():
    table = sj.datasets.load_colon()
    events = {"recurrence": ("recurrence_time", "recurrence")}
    X, y = sj.make_cohort(
        table,
        id="id",
        event_time="time",
        event="death",
        baseline=["node4", "age"],
        events=events,
    )
    builder = sj.LandmarkBuilder([365], 730, outcome="recurrence")
    model = make_pipeline(builder, sj.LandmarkPredictor(LogisticRegression(max_iter=1000))).fit(X, y)
    ask = {"landmark": 365, "cause": "recurrence"}
    with warnings.catch_warnings(action="ignore", category=sj.UndefinedWarning):
        found = sj.explain_risk(model, X[:10], 730, background=X[:50], **ask)
        risk = sj.predict_risk(model, X[:50], 730, **ask)
    relapsed = (table["recurrence"] > 0) & (table["recurrence_time"] <= 365)
    assert_array_equal(found["base"].isna(), relapsed[:10])
    assert_allclose(found.sum(axis=1, skipna=False), risk[:10])
    assert_allclose(found["base"].dropna(), risk.mean())
    importance = sj.marker_importance(
        model, X, y, landmarks=[365], horizon=730, cause="recurrence", random_state=0
    )
    assert importance.index[0] == "node4"
    assert importance.loc["past events", "importance"] == pytest.approx(0, abs=1e-12)


def test_time_fixed_arrays_and_categories():
    values = np.random.default_rng(0).random((6, 2))
    found = sj.explain_risk(Rule(lambda a: a @ [0.1, 0.3]), values[:2], 1, landmark=0, background=values)
    assert_allclose(found[["x0", "x1"]], (values[:2] - values.mean(axis=0)) * [0.1, 0.3])
    patient = pd.DataFrame({"sex": pd.Categorical(["f"]), "x": [np.nan]})
    others = pd.DataFrame({"x": [1, 3], "extra": 0, "sex": pd.Categorical(["f", "m"])})
    model = Rule(lambda d: 0.4 * (d["sex"] == "f") + d["x"].fillna(0) / 10)
    assert_allclose(sj.explain_risk(model, patient, 1, landmark=0, background=others), [[0.2, -0.2, 0.4]])


def _models():
    grid = {"landmarks": [0, 2, 4], "horizon": 3}
    cox = make_pipeline(sj.StartStopSplitter(), sj.FrailtyPHRegressor(formula="age + log_bili"))
    learner = sj.LandmarkPredictor(LogisticRegression(max_iter=1000))
    landmark = make_pipeline(
        sj.LandmarkBuilder(features={"log_bili": "last"}, **grid), SimpleImputer(), learner
    )
    landmark.set_output(transform="pandas")
    return {
        "cox": cox,
        "landmark": landmark,
        "joint": sj.JointModelPredictor(["log_bili"]),
        "super learner": sj.SuperLearner({"cox": cox, "landmark": landmark}, cv=2, **grid),
    }


@pytest.mark.parametrize("kind", _models())
def test_every_kind_of_model_is_explained_from_the_past_alone(kind):
    table = sj.datasets.load_pbc()
    names = {"id": "id", "visit_time": "year", "event_time": "years", "event": "status"}
    names |= {"event_codes": {0: 0, 1: 2, 2: 1}, "baseline": ["age"], "varying": ["log_bili", "albumin"]}
    X, y = sj.make_cohort(table, **names)
    changed = sj.make_cohort(table.assign(log_bili=table["log_bili"].where(table["year"] <= 2, 9)), **names)[
        0
    ]
    model, ask = _models()[kind].fit(X, y), {"landmark": pd.Series({2: 2, 3: 1, 4: 2}), "cause": 2}
    found = sj.explain_risk(model, X[1:4], 3, background=X[:12], **ask)
    assert_allclose(found.sum(axis=1), sj.predict_risk(model, X[1:4], 3, **ask), rtol=1e-9)
    assert_allclose(
        found.loc[3, "base"], sj.predict_risk(model, X[:12], 3, landmark=1, cause=2).mean(), rtol=1e-9
    )
    assert_allclose(found["albumin"], 0, atol=1e-10)
    assert_array_equal(sj.explain_risk(model, changed[1:4], 3, background=changed[:12], **ask), found)

    ask = {"landmarks": [1, 2], "horizon": 3, "n_repeats": 2, "random_state": 0}
    importance = sj.marker_importance(model, X, y, **ask)
    assert list(importance.index) == ["log_bili", "age", "albumin"]
    assert_allclose(importance.loc["albumin"], 0, atol=1e-10)
    assert_array_equal(sj.marker_importance(model, changed, y, **ask), importance)


def _outcomes(n, rng):
    X = pd.DataFrame(rng.random((n, 3)), columns=["a", "b", "c"])
    return X, pd.DataFrame({"event": True, "time": np.where(rng.random(n) < X @ [0.7, 0.3, 0], 0.5, 5)})


def test_importance_and_its_standard_error_match_the_closed_form():
    # For a true, linear risk, a swap adds twice the variance of the term to the Brier score.
    rng, model = np.random.default_rng(0), Rule(lambda d: d @ [0.7, 0.3, 0])
    runs = [
        sj.marker_importance(
            model, *_outcomes(400, rng), landmarks=[0], horizon=1, n_repeats=2, random_state=k
        )
        for k in range(150)
    ]
    found = pd.concat(runs).groupby("input")
    assert_allclose(found["importance"].mean(), 2 * np.array([0.7, 0.3, 0]) ** 2 / 12, atol=0.003)
    assert_allclose(found["se"].mean(), found["importance"].std(), rtol=0.15)


def test_importance_follows_the_metric_the_weights_and_the_groups():
    (X, y), model = _outcomes(3000, np.random.default_rng(0)), Rule(lambda d: d["a"])
    ask = {"landmarks": [0], "horizon": 1, "random_state": 0}
    auc = sj.dynamic_auc(y, X["a"], landmark=0, horizon=1).estimate
    assert_allclose(
        sj.marker_importance(model, X, y, metric="auc", **ask)["importance"], [auc - 0.5, 0, 0], atol=0.015
    )
    weight = np.where(X["a"] > 0.5, 9, 1)
    covariance = np.cov(X["a"], y["time"] < 1, fweights=weight)[0, 1]
    weighted = sj.marker_importance(model, X, y, sample_weight=weight, n_repeats=20, **ask)
    assert weighted.loc["a", "importance"] == pytest.approx(2 * covariance, abs=0.004)
    tenfold = [table[:300].loc[np.repeat(np.arange(300), 10)].reset_index(drop=True) for table in (X, y)]
    clustered = sj.marker_importance(model, *tenfold, groups=np.arange(3000) // 10, **ask)
    assert clustered.loc["a", "se"] == pytest.approx(
        sj.marker_importance(model, X[:300], y[:300], **ask).loc["a", "se"], rel=0.2
    )


def test_bad_questions():
    (X, y), model = _outcomes(50, np.random.default_rng(0)), Rule(lambda d: d["a"])
    with pytest.warns(sj.UndefinedWarning, match="landmark 9: no one is at risk"):
        sj.marker_importance(model, X, y, landmarks=[0, 9], horizon=1)
    with pytest.raises(sj.DataError, match="no score to lose"):
        sj.marker_importance(model, X, y, landmarks=[9], horizon=1)
    for patients, background, message in [
        (X, X[:0], "holds no subjects"),
        (X, X[["a"]], "background has no column 'b'"),
        (X.assign(base=1), X.assign(base=1), "rename that column"),
        (cohort(5, ["a", "b"])[0], cohort(5, ["a"])[0], "lacks the visit fields 'b'"),
    ]:
        with pytest.raises(sj.DataError, match=message):
            sj.explain_risk(model, patients, 1, landmark=0, background=background)


def _peak(function, *args, **options):
    tracemalloc.start()
    function(*args, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def test_memory_does_not_grow_with_the_subjects_explained():
    X, model = cohort(400, list("abcde"))[0], Rule(lambda d: np.tanh(d["a"]))
    few, many = (_peak(sj.explain_risk, model, X[:n], 1, landmark=2, background=X[:100]) for n in (4, 24))
    assert many < 2 * few


def test_a_risk_history_is_right_across_batches_and_its_memory_is_bounded():
    model, peaks = Rule(lambda d: d["a"] / 5000), []
    for n in (600, 2400):
        visits = pd.DataFrame(
            {"id": np.repeat([1, 2], [n, 3]), "t": np.append(np.arange(n), [0, 1, 2]), "a": 1.0}
        )
        X = sj.nest_visits(visits, id="id", visit_time="t", varying=["a"])
        peaks.append(_peak(sj.risk_history, model, X, 1))
    assert peaks[1] < 2 * peaks[0]
    table = sj.risk_history(model, X, 1, path={"id": [2], "time": [2.5], "a": [10]})
    assert_allclose(5000 * table["risk"], [*range(1, n + 1), 11, 12, 13])


def test_the_plots_show_the_tables_and_keep_names_as_text():
    row = pd.Series({ODD_NAME: 0.2, "age": -0.05, "c": 0.01, "d": 0.02, "base": 0.1})
    shown = sj.ExplanationDisplay(row, max_rows=3).plot(Figure().subplots())
    shown.figure_.draw_without_rendering()
    assert_allclose(
        [(bar.get_x(), bar.get_width()) for bar in shown.bars_], [(0.1, 0.2), (0.3, -0.05), (0.25, 0.03)]
    )
    assert [label.get_text() for label in shown.ax_.get_yticklabels()][2:] == [
        "age",
        "2 others",
        "This patient",
    ]
    assert shown.ax_.texts[-1].get_text() == "28.0%"
    with pytest.raises(ValueError, match="one row"):
        sj.ExplanationDisplay(pd.DataFrame([row, row])).plot(Figure().subplots())

    table = pd.DataFrame({"importance": [0.01, 0.03], "se": 0.01}, ["age", ODD_NAME])
    shown = sj.ImportanceDisplay(table).plot(Figure().subplots())
    shown.figure_.draw_without_rendering()
    assert_allclose([bar.get_width() for bar in shown.bars_], [0.03, 0.01])
    assert_allclose(shown.ax_.collections[0].get_segments()[0][:, 0], [0.0104, 0.0496], atol=1e-5)
