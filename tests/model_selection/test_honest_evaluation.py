"""Splits by date, the date of the extract, weights, and levels that a fold lacks."""

import json
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import KFold, cross_val_score

import sksurvjm as sj
from sksurvjm.model_selection import temporal_split

GRID = {"landmarks": [0, 1], "horizon": 3}
QUIET = {"metrics": ["auc", "brier"], "verbose": False, **GRID}
COLUMNS = {"id": "id", "visit_time": "taken", "event_time": "exit", "event": "death", "baseline": ["x"]}
DATED = {"varying": ["m"], "origin": "start", "time_unit": "years", **COLUMNS}


@pytest.fixture(scope="module")
def tables():
    rng, n = np.random.default_rng(0), 200
    start = pd.Timestamp("2010-01-01") + pd.to_timedelta(rng.integers(0, 3000, n), "D")
    stay = rng.integers(1, 3000, n)
    subjects = pd.DataFrame(
        {"id": [f"MRN{i:04d}" for i in range(n)], "x": rng.normal(size=n), "start": start}
    )
    subjects = subjects.assign(exit=start + pd.to_timedelta(stay, "D"), death=rng.random(n) < 0.7)
    visits = pd.concat(
        subjects[["id"]].assign(taken=start + pd.to_timedelta(stay * k // 3, "D"), m=rng.normal(size=n))
        for k in range(3)
    )
    return subjects, visits.drop_duplicates(["id", "taken"])


def test_training_is_the_cohort_that_an_earlier_extract_would_have_given(tables):
    (subjects, visits), at = tables, tables[0]["exit"].sort_values().iloc[60]
    X, y = sj.make_cohort(subjects, visits, **DATED)
    origin = subjects.set_index("id")["start"][::-1]
    X_train, X_test, y_train, y_test = temporal_split(X, y, origin=origin, at=str(at.date()))

    then = subjects[subjects["start"] <= at]
    then = then.assign(death=then["death"] & (then["exit"] <= at), exit=then["exit"].clip(upper=at))
    X_then, y_then = sj.make_cohort(then, visits[visits["taken"] <= at], **DATED)
    assert_frame_equal(X_train, X_then)
    assert_frame_equal(y_train, y_then)
    assert y_train.attrs == y_test.attrs == y.attrs
    assert_frame_equal(X_test, X.drop(index=then["id"]))
    assert_frame_equal(y_test, y.drop(index=then["id"]))
    for options, message in (
        ({"at": "1999-01-01"}, "No subject had entered"),
        ({"at": "2040-01-01"}, "Every subject had entered"),
        ({"at": 2015}, "at must be a date"),
        ({"time_unit": "days"}, "are in years"),
        ({"origin": origin[1:]}, "origin is missing"),
    ):
        with pytest.raises(sj.DataError, match=message):
            temporal_split(X, y, **{"origin": origin, "at": at} | options)


def test_a_split_by_calendar_years_counts_delayed_entry():
    X = pd.DataFrame({"born": [1950.0, 1950, 1940, 1945]})
    y = pd.DataFrame({"event": True, "entry": [45.0, 55, 50, 50], "time": [60.0, 60, 55, 55]})
    _, _, y_train, y_test = temporal_split(X, y, origin="born", at=2000)
    assert y_train[["event", "time"]].to_numpy().tolist() == [[False, 50], [True, 55], [True, 55]]
    assert y_test.index.tolist() == [1]


def test_the_comparison_speaks_of_the_event_and_the_unit(tables):
    X, y = sj.make_cohort(*tables, **DATED)
    result = sj.compare_models({"cox": sj.FrailtyPHRegressor()}, X, y, cv=2, cause="death", **QUIET)
    assert (result.event_name, result.unit, result.cause) == ("death", "years", 1)
    assert repr(result).startswith("Risk of death within 3 years of each landmark; 200 subjects, 2 folds.")


@pytest.mark.parametrize("meta", [sj.SuperLearner, sj.RecalibratedPredictor])
def test_an_ensemble_holds_no_subject_and_refuses_another_unit(tables, meta):
    X, y = sj.make_cohort(*tables, **DATED)
    cox, each = sj.FrailtyPHRegressor(frailty=None), pd.Series(np.linspace(20, 30, len(X)), X.index)
    model = meta({"cox": cox} if meta is sj.SuperLearner else cox, cv=2, **GRID)
    model.fit(X, y, sample_weight=each, groups=X.index.to_series(), follow_up_end=each)
    assert b"MRN00" not in pickle.dumps(model)
    own = {*model.get_params(), "models_", "estimator_", "feature_names_in_"}
    assert (
        len(json.dumps({name: value for name, value in vars(model).items() if name not in own}, default=repr))
        < 300
    )
    with pytest.raises(sj.DataError, match="in years, but these are in days"):
        sj.predict_risk(model, sj.make_cohort(*tables, **DATED | {"time_unit": "days"})[0], 1, landmark=0)


def test_an_outcome_in_another_unit_is_refused_although_x_has_no_history(tables):
    (X, years), days = (
        sj.make_cohort(*tables, **DATED),
        sj.make_cohort(*tables, **DATED | {"time_unit": "days"})[1],
    )
    X = X[["x"]]
    model = sj.FrailtyPHRegressor().fit(X, years)
    for score in (
        lambda: sj.validate_models({"cox": model}, X, days, **QUIET),
        lambda: sj.compare_models({"cox": FrozenEstimator(model)}, X, days, **QUIET),
        lambda: sj.dynamic_scorer("auc", **GRID)(model, X, days),
        lambda: sj.marker_importance(model, X, days, **GRID),
    ):
        with pytest.raises(sj.DataError, match="in years, but these are in days"):
            score()
    refitted = sj.compare_models({"cox": model}, X, days, cv=2, verbose=False, landmarks=[0], horizon=1000)
    assert refitted.unit == "days"


def extracted(n, seed, dropout):
    rng, ids = np.random.default_rng(seed), pd.RangeIndex(n, name="id")
    X = pd.DataFrame({"a": rng.normal(size=n), "b": 0.0, "year": rng.uniform(2010, 2020, n)}, ids)
    failure, left = rng.exponential(np.exp(-0.7 * X["a"]) / 0.15), 2020 - X["year"]
    seen = np.minimum(left, rng.exponential(1 / (dropout + 1e-9), n))
    return X, pd.DataFrame({"event": failure < seen, "time": np.minimum(failure, seen)}, ids), left


@pytest.mark.parametrize("dropout", [0, 0.15])
@pytest.mark.parametrize(
    "coded",
    [lambda year: year, lambda year: -year.astype(int), lambda year: year.astype(int).astype(str)],
)
def test_a_feature_that_reveals_the_extract_is_noticed(exponential, dropout, coded):
    X, y, left = extracted(600, 0, dropout)
    X["year"], models = coded(X["year"]), {"true": exponential().fit(X, y)}
    with pytest.warns(UserWarning, match="'year' predicts censoring.*follow_up_end=") as caught:
        result = sj.validate_models(models, X, y, **QUIET)
    assert [warning.filename for warning in caught] == [__file__]
    assert "follow_up_end=" in repr(result)
    honest = sj.validate_models(models, X, y, follow_up_end=left, **QUIET)
    assert honest.notes == []
    assert honest.scores["n_at_risk"].tolist() == [((y["time"] > s) & (left >= s + 3)).sum() for s in (0, 1)]


def test_a_model_that_pieces_the_date_together_is_noticed(exponential):
    X, y, _ = extracted(600, 0, 0)
    noise = np.random.default_rng(1).normal(0, 30, 600)
    X = pd.DataFrame({"a": X["year"] - 2020 + noise, "b": -noise})
    with pytest.warns(UserWarning, match="The risk of 'sum' predicts censoring"):
        sj.validate_models({"sum": exponential().fit(X, y)}, X, y, **QUIET)


@pytest.mark.parametrize("n", [60, 400, 20_000])
@pytest.mark.parametrize(("effect", "informative", "rate"), [(4, 0, 0.3), (0.7, 0.7, 0.2), (0.7, 0, 0.8)])
def test_early_deaths_and_ordinary_dropout_raise_no_alarm(exponential, n, effect, informative, rate):
    rng = np.random.default_rng(n)
    X = pd.DataFrame(rng.normal(size=(n, 2)), columns=["a", "b"])
    X = X.assign(name=[f"p{i}" for i in range(n)], site=rng.choice(list("abcdefghij"), n), codes=[[]] * n)
    failure, lost = (
        rng.exponential(np.exp(-b * X["a"]) / r) for b, r in ((effect, 0.15), (informative, rate))
    )
    failure[0], lost[0] = 9, 9
    y = pd.DataFrame({"event": failure < lost, "time": np.minimum(failure, lost)})
    result = sj.validate_models({"m": exponential().fit(X, y)}, X, y, **QUIET | {"metrics": ["brier"]})
    assert result.notes == []


def test_scorers_and_ensembles_take_the_end_of_follow_up(exponential):
    X, y, left = extracted(1500, 1, 0)
    X["b"] = (left < 3) * 9.0
    models, grid = {"true": exponential(b=0), "dated": exponential()}, {"landmarks": [0], "horizon": 3}
    with pytest.warns(UserWarning, match="predicts censoring"):
        assert sj.SuperLearner(models, **grid).fit(X, y).weights_["dated"] > 0.9
    models["dated"] = exponential(rate=0.3)
    learner = sj.SuperLearner(models, cv=2, **grid)
    assert learner.fit(X, y, follow_up_end=left).weights_["true"] > 0.8
    sj.compare_models({"nested": learner}, X, y, cv=2, follow_up_end=left, **QUIET)  # would warn inside

    weight = pd.Series(np.linspace(0.5, 2, 1500), X.index)
    scorer = sj.dynamic_scorer("neg_brier", follow_up_end=left[::-1], sample_weight=weight[::-1], **grid)
    risk = sj.predict_risk(models["true"].fit(X, y), X, 3, landmark=0)
    loss, kept = ((y["time"] <= 3) - risk) ** 2, weight * (left >= 3)
    expected = [-np.average(loss.iloc[test], weights=kept.iloc[test]) for _, test in KFold(2).split(X)]
    np.testing.assert_allclose(cross_val_score(models["true"], X, y, scoring=scorer, cv=2), expected)
    with pytest.raises(TypeError, match="Series by id"):
        sj.dynamic_scorer("auc", follow_up_end=left.to_numpy(), **grid)


def test_counts_weight_the_fits_and_the_scores_as_copies_would(draw_flat):
    X, y = draw_flat(150, 0)
    weight, fold = 1 + np.arange(150) % 3, np.arange(150) % 2
    rows, models = np.repeat(np.arange(150), weight), {"cox": sj.FrailtyPHRegressor()}

    def compare(rows, **options):
        cv = [(np.flatnonzero(fold[rows] != k), np.flatnonzero(fold[rows] == k)) for k in (0, 1)]
        return sj.compare_models(models, X.iloc[rows], y.iloc[rows], cv=cv, **QUIET, **options)

    weighted, repeated = compare(np.arange(150), sample_weight=weight, weight_type="counts"), compare(rows)
    assert_frame_equal(weighted.scores, repeated.scores, atol=1e-6)
    assert_frame_equal(weighted.mean_scores, repeated.mean_scores, atol=1e-6)
    small, large = (
        compare(np.arange(150), sample_weight=scale * (weight + 0.1**0.5)) for scale in (0.01, 50)
    )
    assert_frame_equal(small.scores, large.scores, atol=1e-6)


@pytest.fixture
def rare(draw_flat):
    X, y = draw_flat(200, 1)
    site = np.where(
        np.arange(200) == y["time"].argmax(), "rare", np.where(np.arange(200) % 2, "north", "south")
    )
    return X.assign(site=site), y, sj.FrailtyPHRegressor(frailty=None, alpha=1.0)


@pytest.mark.parametrize("backend", ["sequential", "threading"])
def test_a_level_that_a_fold_lacks_is_averaged_and_reported(rare, backend):
    X, y, cox = rare
    with joblib.parallel_config(backend), pytest.warns(UserWarning, match="'rare' in 'site'") as caught:
        result = sj.compare_models({"cox": cox}, X, y, cv=2, n_jobs=2, **QUIET)
    assert len(caught) == 1
    assert result.fits["unseen_levels"].dropna().tolist() == ["'rare' in 'site'"]
    assert "training average" in repr(result)

    (one,) = X.index[X["site"] == "rare"]
    train = next(train for train, test in result.folds if one in X.index[test])
    cox.fit(X.iloc[train], y.iloc[train])
    shares = X["site"].iloc[train].value_counts(normalize=True)
    risks = [
        sj.predict_risk(cox, X.loc[[one]].assign(site=site), 3, landmark=0).item() for site in shares.index
    ]
    expected = -np.expm1(-np.exp(shares @ np.log(-np.log1p(-np.array(risks)))))
    assert result.risks.loc[0, "cox"].xs(one, level="id").item() == pytest.approx(expected)
    with pytest.raises(sj.DataError, match="rare"):
        sj.predict_risk(cox, X, 3, landmark=0)


def test_scorers_and_ensembles_go_on_past_a_rare_level(rare):
    X, y, cox = rare
    with pytest.warns(UserWarning, match="'rare' in 'site'"):
        assert (cross_val_score(cox, X, y, scoring=sj.dynamic_scorer("auc", **GRID), cv=2) > 0.6).all()
    for model in (sj.SuperLearner({"cox": cox}, cv=2, **GRID), sj.RecalibratedPredictor(cox, cv=2, **GRID)):
        assert sj.predict_risk(model.fit(X, y), X, 3, landmark=0).notna().all()
        with pytest.raises(sj.DataError, match="west"):
            sj.predict_risk(model, X.assign(site="west"), 3, landmark=0)
