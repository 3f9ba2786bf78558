import json
from pathlib import Path

import pandas as pd
import pytest

import sksurvjm as sj

PBC_MARKERS = ["log_bili", "albumin", "log_protime", "log_ast", "log_platelet", "ascites"]


def pbc_cohort(**outcome):
    return sj.make_cohort(
        sj.datasets.load_pbc(),
        id="id",
        visit_time="year",
        event_time="years",
        baseline=["age", "trt"],
        varying=PBC_MARKERS,
        **outcome,
    )


@pytest.fixture(scope="session")
def pbc():
    return pbc_cohort(event="death")


@pytest.fixture(scope="session")
def pbc_competing():
    return pbc_cohort(event="status", event_codes={0: 0, 1: 1, 2: 2})


@pytest.fixture(scope="session")
def reference():
    def load(name):
        path = Path(__file__).parent / "reference" / name
        table = path.with_suffix(".csv")
        return pd.read_csv(table) if table.exists() else json.loads(path.with_suffix(".json").read_text())

    return load
