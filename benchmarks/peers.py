"""The Python peers, written as in `ours`. Their own containers are built before the clock starts."""

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.data import HORIZON, LANDMARK, Tables
from benchmarks.measure import Answer, Work
from benchmarks.ours import totals


def _surpyval_fit(tables: Tables) -> Callable[[], Any]:
    from surpyval import Measurements, WeibullJointPH

    items = tables["subjects"].assign(censored=1 - tables["subjects"]["event"])
    readings = Measurements.from_dataframe(tables["visits"], i_col="id", x_col="t", m_col="m1")
    return lambda: WeibullJointPH.fit_from_df(
        items, x_col="time", c_col="censored", i_col="id", Z_cols=["x", "age"], path_covariates=[], m=readings
    )


def surpyval_joint(tables: Tables) -> Work:
    fit = _surpyval_fit(tables)

    def work(n_jobs: int) -> Answer:
        model = fit()
        hazard = [model.parameter_names.index(name) for name in ("x", "age", "marker_effect")]
        return Answer(
            np.asarray(model.params)[hazard], model.standard_errors()[hazard], [model.log_likelihood]
        )

    return work


def surpyval_risk(tables: Tables) -> Work:
    model, subjects = _surpyval_fit(tables)(), tables["new_subjects"]
    readings = [dict(visits[["t", "m1"]].to_numpy()) for _, visits in tables["new_visits"].groupby("id")]
    items = list(zip(subjects[["x", "age"]].to_numpy(), readings, strict=True))
    # A joint model predicts for one subject per call; SurPyval's own metrics loop like this.
    return lambda n_jobs: Answer([model.ff(LANDMARK + HORIZON, z, known, LANDMARK) for z, known in items])


def lifelines_split(tables: Tables) -> Work:
    from lifelines.utils import add_covariate_to_timeline, to_long_format

    def work(n_jobs: int) -> Answer:
        base = to_long_format(tables["subjects"].astype({"event": bool}), "time")
        return totals(add_covariate_to_timeline(base, tables["visits"], "id", "t", "event"))

    return work


def lifelines_cox(tables: Tables) -> Work:
    from lifelines import CoxTimeVaryingFitter

    def work(n_jobs: int) -> Answer:
        model = CoxTimeVaryingFitter().fit(tables["rows"], "event", id_col="id")
        return Answer(model.params_, model.standard_errors_)

    return work


def sksurv_metrics(tables: Tables) -> Work:
    from sksurv.metrics import brier_score, cumulative_dynamic_auc
    from sksurv.util import Surv

    y, risk = Surv.from_dataframe("event", "time", tables["subjects"]), tables["subjects"]["risk"].to_numpy()
    return lambda n_jobs: Answer(
        [cumulative_dynamic_auc(y, y, risk, [HORIZON])[0][0], brier_score(y, y, 1 - risk, [HORIZON])[1][0]]
    )
