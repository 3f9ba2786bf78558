import pytest

import sksurvjm as sj


@pytest.fixture(scope="session")
def trial():
    """PBC at entry."""
    table = sj.datasets.load_pbc().drop_duplicates("id").set_index("id").astype({"stage": "category"})
    X = table[["age", "sex", "trt", "stage", "albumin", "bili", "log_bili", "chol"]]
    return X, table[["death", "years"]].set_axis(["event", "time"], axis=1)
