import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import sksurvjm as sj
from sksurvjm.cohort._frames import as_frame
from sksurvjm.cohort._outcome import read_outcome

Y = pd.DataFrame({"event": [True, False, True], "time": [1.0, 2, 3]}, index=pd.Index([2, 0, 1], name="id"))


@pytest.mark.parametrize(
    "y",
    [
        Y,
        Y[["time", "event"]].astype({"event": float, "time": "Int64"}),
        Y.astype(object),
        Y.reset_index(drop=True).set_axis(list("abc")),
        Y.convert_dtypes(dtype_backend="pyarrow"),
        pa.Table.from_pandas(Y, preserve_index=False),
        Y[["time", "event"]].to_records(index=False),
        np.array([(True, 1), (False, 2), (True, 3)], dtype=[("Status", bool), ("Survival_in_days", float)]),
    ],
)
def test_forms_of_y(y):
    outcome = read_outcome(y, Y.index)
    assert_array_equal([outcome.event, outcome.time, outcome.entry], [[1, 0, 1], [1, 2, 3], [0, 0, 0]])
    assert outcome.ids.equals(Y.index)
    assert outcome.n_causes == 1


def test_entry_causes_and_a_sample_without_events():
    outcome = read_outcome(Y.assign(event=[2, 0, 1], entry=0.5).to_records(index=False))
    assert (outcome.n_causes, outcome.entry.tolist()) == (2, [0.5] * 3)
    assert not read_outcome(Y.assign(event=0)).event.any()


def test_rows_pair_by_position():
    repeated = Y.iloc[[0, 0, 2]]
    assert read_outcome(repeated, repeated.index).time.tolist() == [1, 1, 3]
    assert read_outcome(Y, as_frame(np.zeros((3, 1))).index).ids.equals(Y.index)
    for y, ids in [(Y, Y.index.sort_values()), (Y, pd.RangeIndex(3)), (Y.iloc[:2], Y.index[1:])]:
        with pytest.raises(sj.DataError, match="different order"):
            read_outcome(y, ids)
    with pytest.raises(sj.DataError, match="2 and 3"):
        read_outcome(Y, Y.index[:2])


def test_causes_from_make_cohort_need_no_censoring(pbc_competing):
    y = pbc_competing[1]
    assert read_outcome(y[y["event"] > 0].iloc[:50]).n_causes == 2


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (Y.assign(event=[2, 1, 2]), "holds 1, 2 and no 0, so it may be coded 1/2"),
        (Y.assign(event=["dead", "alive", "dead"]), "holds 'dead', 'alive'"),
        (Y.assign(event=[0, 0.5, 1]), "holds 0.0, 0.5, 1.0"),
        (Y.assign(event=[0, -1, 1]), "holds 0, -1, 1"),
        (Y.assign(event=[0, None, 1]), "'event' is missing for subjects 0"),
        (Y.assign(time=[1, np.nan, -1]), "'time' is missing, negative or infinite for subjects 0, 1"),
        (Y.assign(entry=[0, 2.5, 0]), "before entry for subjects 0"),
        (Y.assign(entry_time=0.5), "name it 'entry'"),
        (Y.rename(columns={"time": "years"}), "it has 'event', 'years'"),
        (np.array([(5.0, True)], dtype=[("days", float), ("dead", bool)]), "event first"),
        (Y["time"], "got Series"),
        (np.zeros((3, 2)), "got ndarray"),
        (None, "y is None"),
    ],
)
def test_errors(y, message):
    with pytest.raises(sj.DataError, match=message):
        read_outcome(y)
