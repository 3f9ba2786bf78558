"""Fine and Gray's regression, with its standard errors."""

import numpy as np
import pandas as pd

import sksurvjm as sj
from benchmarks.case import Job, beside_peer, growth
from benchmarks.data import Tables
from benchmarks.measure import Answer, Work

COVARIATES = [f"x{k}" for k in range(1, 6)]


def competing(size: int) -> Tables:
    """Five covariates, with about a third of the subjects censored and a third in each cause."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(size, 5)), columns=COVARIATES)
    times = rng.exponential(size=(size, 3))
    times[:, 1] *= np.exp(-0.5 * rows["x1"] + 0.3 * rows["x2"])
    # Whole days over about ten years, as a registry has them. Exact times would cost R more rows still.
    days = np.ceil(2000 * times.min(axis=1))
    return {"rows": rows.assign(id=np.arange(size), event=times.argmin(axis=1), time=days)}


def fine_gray(tables: Tables) -> Work:
    rows = tables["rows"]

    def work(n_jobs: int) -> Answer:
        table = sj.FineGrayRegressor().fit(rows[COVARIATES], rows[["event", "time"]]).summary()
        return Answer(table["coef"].tolist(), table["se"].tolist())

    return work


CASES = {
    "fine-gray": beside_peer(
        "Fine-Gray regression, {:,} subjects",
        Job(fine_gray, competing, 20_000),
        *("`finegray` and `coxph`", "survival", "fine_gray"),
        target=100,
        tolerance=0.001,
    ),
    "fine-gray-million": growth(
        "The same, {:,} subjects", Job(fine_gray, competing, 1_000_000), target=15, gigabytes=2
    ),
}
