"""The forest plot and the plot of Schoenfeld residuals."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

import sksurvjm as sj


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.mark.parametrize("formulas", [["g + x"] * 3, ["g + x", "x", "g"]], ids=["alike", "unlike"])
def test_a_forest_has_a_panel_for_each_part_and_no_labels_overlap(formulas):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"g": pd.Categorical(np.arange(900) % 24), "x": rng.normal(size=900)})
    y = pd.DataFrame({"event": np.arange(900) // 24 % 4, "time": rng.exponential(size=900)})
    model = sj.FrailtyPHRegressor(formula={f"hazard {k}": text for k, text in enumerate(formulas, 1)}).fit(
        X, y
    )
    display = sj.CoefficientDisplay.from_estimator(model)
    display.figure_.draw_without_rendering()
    assert [ax.get_title() for ax in display.axes_] == model.parts_
    assert_allclose(
        np.concatenate([line.get_xdata() for line in display.points_]), np.exp(model.summary()["coef"])
    )
    labels = display.ax_.get_yticklabels()
    assert [label.get_text() for label in labels[:2]] == ["g[0] (reference)", "g[T.1]"]
    assert labels[0].get_fontsize() >= 9
    assert not any(a.get_window_extent().overlaps(b.get_window_extent()) for a, b in pairwise(labels))


def test_the_smooth_of_the_residuals_follows_a_known_change():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"trt": np.arange(3000) % 2, "noise": rng.normal(size=3000)})
    # The treated have the hazard exp(t - 0.5), and the others 1.
    draw = rng.exponential(size=3000)
    time = np.where(X["trt"], np.log1p(draw * np.exp(0.5)), draw)
    y = pd.DataFrame({"event": time < 1, "time": np.minimum(time, 1)})
    model = sj.FrailtyPHRegressor().fit(X, y)
    display = sj.SchoenfeldDisplay.from_estimator(model, X, y, variables="trt", sample_weight=np.ones(3000))
    (line,) = display.lines_
    assert_allclose(np.interp([0.2, 0.5, 0.8], *line.get_data()), [-0.3, 0, 0.3], atol=0.15)
    assert display.axes_[0].get_title() == "trt (p < 0.001)"
