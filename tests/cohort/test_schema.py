"""A cohort says what its data mean, wherever it goes, and a model holds new data to that."""

import io
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import sksurvjm as sj
from sksurvjm.base import unwrap
from sksurvjm.cohort import as_frame, split_cohort

SAVED = Path(__file__).parent / "saved"
CODES = {"stayed": 0, "icu": 1, "home": 2}


def tables(n=160):
    rng = np.random.default_rng(0)
    time = rng.exponential(5, n)
    subjects = pd.DataFrame({"stay": 1000 + rng.permutation(n), "x": rng.normal(size=n), "time": time})
    subjects["end"], subjects["fell"] = rng.choice(list(CODES), n), rng.random(n) < 0.4
    subjects["when"] = np.where(subjects["fell"], time * rng.random(n), np.nan)
    subjects["ward"] = pd.Categorical(rng.choice(["west", "east"], n), ["west", "east"])
    visits = pd.DataFrame({"stay": subjects["stay"].repeat(3), "t": np.outer(time, [0, 0.3, 0.6]).ravel()})
    return subjects, visits.assign(m=rng.normal(size=n).repeat(3) + rng.normal(0, 0.5, 3 * n))


def build(with_visits=True, **changes):
    subjects, visits = tables()
    options = {"id": "stay", "event_time": "time", "event": "end", "event_codes": CODES, "baseline": ["x"]}
    options |= {"time_unit": "days", "events": {"fall": ("when", "fell")}}
    options |= {"visit_time": "t", "varying": ["m"]} if with_visits else {}
    return sj.make_cohort(subjects, visits if with_visits else None, **options | changes)


def parquet(frame):
    return io.BytesIO(frame.to_parquet())


JOURNEYS = {
    "join": lambda t: t.join(pd.Series(1, t.index, name="other"))[list(t)],
    "merge": lambda t: t.reset_index().merge(pd.DataFrame({"stay": t.index})),
    "concat": lambda t: pd.concat([t[:50], t[50:].join(pd.DataFrame(index=t.index))]),
    "pickle": lambda t: pickle.loads(pickle.dumps(t)),
    "parquet": lambda t: pd.read_parquet(parquet(t), dtype_backend="pyarrow"),
    "polars": lambda t: pl.from_pandas(t.reset_index()),
    "parquet to polars": lambda t: pl.read_parquet(parquet(t)).select(pl.all().reverse()).reverse(),
    "record batch": lambda t: pa.RecordBatch.from_pandas(t),
}


@pytest.mark.parametrize("with_visits", [True, False])
@pytest.mark.parametrize("journey", JOURNEYS)
def test_the_schema_survives(journey, with_visits):
    X, y = build(with_visits, baseline=["x", "ward"])
    for table in (X, y):
        moved = JOURNEYS[journey](table)
        schema = sj.read_schema(moved)
        assert schema == sj.read_schema(table)
        assert (schema.ids, schema.time_unit, schema.causes) == (("stay",), "days", ("icu", "home"))
        assert (list(as_frame(moved).index), set(as_frame(moved))) == (list(table.index), set(table))
    moved = JOURNEYS[journey](X)
    assert sj.read_schema(moved).events == ("fall",)
    assert list(as_frame(moved)["ward"].cat.categories) == ["west", "east"]


def test_the_rows_of_a_transformer_carry_it():
    X, y = build()
    for step in (sj.StartStopSplitter(), sj.LandmarkBuilder([0, 1], 2)):
        assert sj.read_schema(step.fit_transform(X, y)) == step.schema_ == sj.read_schema(X)


def test_a_y_that_lost_its_name_has_it_from_x():
    X, y = build(False, event="fell", event_codes=None, events=None, time_unit=None)
    assert list(y) == ["event", "time"]
    assert sj.FrailtyPHRegressor().fit(X, y.join(X["x"])[list(y)]).event_names_ == ["fell"]


@pytest.mark.parametrize(
    ("codes", "names"),
    [
        ({"stayed": 0, "icu": 2, "home": 1}, ("home", "icu")),
        ({"stayed": 0, "icu": 1, "home": 1}, ("icu or home",)),
        ({"stayed": 0, "home": 0, "icu": 1, "ICU ": 1}, ("icu",)),
        ({"stayed": 0, "icu": 0, "home": 0, "yes": 1}, ("end",)),
        ({"stayed": 0, "icu": 1, "home": 0, "2": 2}, ("icu", "end_2")),
    ],
)
def test_text_names_the_causes(codes, names):
    assert sj.read_schema(build(False, event_codes=codes)[1]).causes == names


def test_a_metric_knows_the_causes_from_y_alone():
    X, y = build(False, events=None)
    score = lambda y, cause: sj.dynamic_auc(y, X["x"].to_numpy(), landmark=0, horizon=3, cause=cause).estimate  # noqa: E731
    assert score(pl.from_pandas(y), "home") == score(y, 2) != score(y, 1)


def test_causes_with_other_codes_are_refused():
    X, y = build(False, events=None)
    swapped = build(False, events=None, event_codes={"stayed": 0, "icu": 2, "home": 1})[1]
    model = sj.FrailtyPHRegressor().fit(X, y)
    for use in (
        lambda: model.residuals(X, swapped),
        lambda: sj.dynamic_auc(swapped, sj.predict_risk(model, X, 3, landmark=0), landmark=0, horizon=3),
        lambda: sj.read_schema(pd.concat([y, swapped])),
    ):
        with pytest.raises(sj.DataError, match="'home' is cause 1 in y, but was cause 2"):
            use()


def test_only_the_cohorts_own_id_is_an_id():
    X, y = build(events=None)
    X = X.assign(income=np.random.default_rng(1).permutation(len(X)))
    expected = sj.FrailtyPHRegressor().fit(X, y)
    for table in (pl.from_pandas(X), pl.read_parquet(parquet(X)), X.reset_index()):
        assert sj.FrailtyPHRegressor().fit(table, y).terms_ == expected.terms_
    assert "income" in expected.terms_
    with pytest.raises(
        sj.DataError, match=r"'patient_id' has a different value for each.*make_cohort\(id=\)"
    ):
        sj.FrailtyPHRegressor().fit(pl.read_parquet(parquet(X.rename_axis("patient_id"))), y)


MODELS = {
    "cox": lambda: sj.FrailtyPHRegressor(formula="x"),
    "start-stop": lambda: make_pipeline(sj.StartStopSplitter(), sj.FrailtyPHRegressor(formula="x")),
    "landmark": lambda: make_pipeline(
        sj.LandmarkBuilder([0, 1], 2), sj.LandmarkPredictor(LogisticRegression())
    ),
    "recalibrated": lambda: sj.RecalibratedPredictor(
        MODELS["cox"](), landmarks=[1], horizon=2, cv=2, verbose=False
    ),
    "joint": lambda: sj.JointModelPredictor(["m"], formula="x", random="1", baseline="weibull"),
}


@pytest.mark.parametrize("kind", MODELS)
def test_a_model_keeps_the_schema_and_checks_new_data(kind):
    X, y = build(event_codes={"stayed": 0, "icu": 1, "home": 0})
    sj.save(MODELS[kind]().fit(X, y), file := io.BytesIO())
    model = sj.load(io.BytesIO(file.getvalue()))
    schema = unwrap(model)[1].schema_
    assert repr(schema) == "ids        stay\ntime_unit  days\ncauses     icu\nevents     fall"
    assert schema == sj.read_schema(X)

    with pytest.raises(sj.DataError, match='time_unit="days"'):
        sj.predict_risk(model, pl.from_pandas(build(time_unit="weeks")[0]), 2, landmark=1)
    silent = build(events=None)[0]
    with pytest.raises(sj.DataError, match=r"does not record 'fall'.*events="):
        sj.predict_risk(model, silent, 2, landmark=1)
    # Nobody can have fallen by time 0, and a table with no rows says that nobody has.
    assert_allclose(*(sj.predict_risk(model, each[:5], 2, landmark=0) for each in (silent, X)))
    none = build(events=pd.DataFrame(columns=["stay", "time", "event"]))[0]
    steady = ~tables()[0]["fell"].to_numpy()
    assert_allclose(*(sj.predict_risk(model, each[steady][:5], 2, landmark=1) for each in (none, X)))


def test_covariates_alone_say_nothing_of_events():
    X, y = build(False)
    with pytest.raises(sj.DataError, match="X has no history"):
        sj.predict_risk(sj.FrailtyPHRegressor().fit(X, y), X[["x"]], 2, landmark=1)
    plain = sj.FrailtyPHRegressor().fit(X[["x"]], y)
    assert sj.predict_risk(plain, X[["x"]], 2, landmark=1).notna().all()


def test_a_fit_to_a_cohort_needs_y():
    with pytest.raises(sj.DataError, match="requires y to be passed"):
        sj.FrailtyPHRegressor().fit(build()[0], None)


def test_x_and_y_in_different_units_are_refused():
    with pytest.raises(sj.DataError, match="differ in their unit of time"):
        sj.FrailtyPHRegressor().fit(build()[0], build(time_unit="weeks")[1])


def test_a_cohort_of_version_2_gives_its_risks():
    X, y = (pd.read_parquet(SAVED / f"version_2_{k}.parquet", dtype_backend="pyarrow") for k in "Xy")
    cox = sj.FrailtyPHRegressor(formula="bili + dx", time_resolution=None)
    model = make_pipeline(sj.StartStopSplitter(columns=["bili", "dx"]), cox).fit(X, y)
    assert cox.schema_ == sj.Schema(
        time_unit="days",
        causes=("status_1", "status_2"),
        events=("relapse",),
        indicators=("dx",),
    )
    # What the release that wrote the files gave.
    released = [0.03406523855341484, 0.024337393466306492, 0.35275241619655767, 0.01784216873042885]
    assert_allclose(sj.predict_risk(model, X[:4], 500, landmark=400, cause="status_1"), released, 1e-6)
    assert list(as_frame(X)["stage"].cat.categories) == [3, 2, 1]
    assert split_cohort(X)[1].records("t7").numbers.tolist() == [7.5]


def test_recurrences_of_version_2_open():
    X, y = (
        pd.read_parquet(SAVED / f"version_2_recurrent_{k}.parquet", dtype_backend="pyarrow") for k in "Xy"
    )
    assert (sj.read_schema(y).final_recurs, sj.read_schema(y).causes) == (True, ("ill",))
    assert split_cohort(X)[1].changes_only == ("dose",)
    assert sj.StartStopSplitter().to_table(X, y)["event"].tolist() == [True, True, False]


def without_metadata(X):
    """Return a cohort as DuckDB or Polars 1 gives it back: its ids are a column, and its schema is gone."""
    table = pa.Table.from_pandas(X.reset_index(), preserve_index=False).replace_schema_metadata()
    bare = pa.large_list(pa.struct([field.remove_metadata() for field in table["visits"].type.value_type]))
    visits = pa.array(table["visits"].to_pylist(), bare)
    return table.drop_columns("visits").append_column("visits", visits)


def test_a_cohort_that_lost_its_schema_is_not_misread():
    rng = np.random.default_rng(0)
    people = pd.DataFrame({"case_no": range(60), "time": rng.uniform(4, 6, 60), "event": True})
    moves = pd.DataFrame({"case_no": np.repeat(range(50), 3), "event": ["ill", "well", "ill"] * 50})
    moves["time"] = np.sort(rng.uniform(0, 4, (50, 3))).ravel()
    X, y = sj.make_cohort(people, id="case_no", event_time="time", event="event", events=moves)
    bare = without_metadata(X)
    assert not sj.read_schema(bare).ids
    for outcome in (y, pa.table({name: y.reset_index()[name] for name in ("case_no", "event", "time")})):
        with pytest.raises(sj.DataError, match="'case_no' has a different value for each subject"):
            sj.StartStopSplitter().fit(bare, outcome)
    assert sj.StartStopSplitter().fit(bare.drop_columns("case_no"), y).schema_.reentered == ("ill",)


def test_beside_polars_1_the_schema_is_plain_metadata(monkeypatch, tmp_path):
    monkeypatch.setattr("sksurvjm.cohort._storage._has_polars_1", lambda: True)
    X, _ = sj.make_cohort(
        sj.datasets.load_colon(), id="id", event_time="time", event="death", time_unit="days"
    )
    X.to_parquet(tmp_path / "X.parquet")
    saved = pd.read_parquet(tmp_path / "X.parquet", dtype_backend="pyarrow")
    assert (
        b"ARROW:extension:name" not in saved["visits"].dtype.pyarrow_dtype.value_type.field("time").metadata
    )
    assert sj.read_schema(saved).time_unit == "days"
