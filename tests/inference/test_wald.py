import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from sksurvjm.inference import Estimates, pool_summaries, wald_summary

BLOCKS = [
    Estimates("hazard", ["z", "a"], [0.5, -1], [0.25, 2], df=[np.inf, 4]),
    Estimates("empty", [], [], []),
    Estimates("frailty", ["variance", "tau", "corr"], [0.4, 0.8, 0.9], 0.2, ["log", "logit", "atanh"]),
]


def test_each_interval_is_symmetric_on_its_scale():
    table, normal = wald_summary(BLOCKS, 0.9), stats.norm.interval
    assert table.index.tolist()[1:3] == [("hazard", "a"), ("frailty", "variance")]
    limits = [
        normal(0.9, 0.5, 0.25),
        stats.t.interval(0.9, 4, -1, 2),
        np.exp(normal(0.9, np.log(0.4), 0.2 / 0.4)),
        special.expit(normal(0.9, np.log(4), 0.2 / 0.16)),
        np.tanh(normal(0.9, np.arctanh(0.9), 0.2 / 0.19)),
    ]
    assert_allclose(table[["lower", "upper"]], limits)
    assert_allclose(table["p"][:4], [2 * stats.norm.sf(2), 2 * stats.t.sf(0.5, 4), np.nan, np.nan])
    assert table.loc[("frailty", "tau"), "coef"] == pytest.approx(0.8)


def test_pooling_keeps_those_scales():
    table = wald_summary([block._replace(df=np.inf) for block in BLOCKS])
    pooled = pool_summaries([table, table], np.full(5, np.inf), 0.95)
    assert_allclose(pooled[table.columns], table)
    assert_allclose(pooled["fmi"], 0)
