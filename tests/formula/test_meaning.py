"""A formula means what it means in R, or else is refused."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from sksurvjm.formula import Design, check_full_rank


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    numbers = {"x": rng.uniform(1, 10, 200), "z": rng.normal(size=200), "s": rng.integers(1, 5, 200)}
    labels = {"a": rng.choice(list("pqr"), 200), "b": rng.choice(list("uv"), 200)}
    return pd.DataFrame({**numbers, **labels, "w": rng.integers(0, 2, 200)})


# From R: qr(model.matrix(~ formula, frame))$rank, with library(splines) and C = factor.
RANKS = {
    "x %in% a": 4,
    "(x + z) %in% a": 7,
    "x %in% (a + b)": 7,
    "z * x %in% a": 8,
    "(0 + x)": 1,
    "x + (z - 1)": 2,
    "a + ns(x, 4) + a:x": 9,
    "ns(x, 4) + a * x": 9,
    "x + ns(x, 3)": 4,
    "x + a:ns(x, 3)": 10,
    "a:x + b:ns(x, 3)": 9,
    "poly(x, 3) + a:poly(x, 2)": 8,
    "scale(x) + a:x": 4,
    "x + I(x**2) + a:poly(x, 2)": 7,
    "C(s) + a * s": 8,
    "ns(log(x), 3) + a * log(x)": 8,
    "ns(x, 3) + a * log(x)": 9,
    "z:ns(x, 3) + z:x": 5,
    "ns(x, 3) * ns(z, 3) + x:z": 16,
}


@pytest.mark.parametrize("formula", RANKS)
def test_the_columns_are_as_many_as_r_can_estimate(formula, frame):
    matrix = Design.learn(formula, frame, intercept=True).matrix(frame)
    assert matrix.shape[1] == np.linalg.matrix_rank(matrix) == RANKS[formula]


def test_a_straight_interaction_beside_a_spline_is_a_difference_in_slope(frame):
    assert Design.learn("b + ns(x, 2) + b:x", frame).terms[-2:] == ["ns(x, 2)[2]", "b[T.v]:x"]
    changing = Design.learn("w * ns(time, 2) + w:time", frame, times=[1.0, 2, 4, 7])
    assert changing.terms == ["w", "w:ns(time, 2)[1]", "w:ns(time, 2)[2]"]


@pytest.mark.parametrize("formula", ["x + I(2 * x)", "w + I(w**2)", "z + copy"])
def test_a_term_that_is_given_twice_is_still_named(formula, frame):
    design = Design.learn(formula, frame := frame.assign(copy=frame["z"]))
    with pytest.raises(ValueError, match="collinear"):
        check_full_rank(design.matrix(frame), design.terms)


@pytest.mark.parametrize(
    ("text", "bracketed"),
    [
        ("x > 2 | w", "(x > 2) | (w == 1)"),
        ("w & x > 5", "(w == 1) & (x > 5)"),
        ("x > 4 & z < 0 | a == 'p'", "((x > 4) & (z < 0)) | (a == 'p')"),
        ("!x > 2 & w", "~(x > 2) & (w == 1)"),
    ],
)
def test_comparisons_bind_before_and_or_and_not(text, bracketed, frame):
    assert_array_equal(Design.learn(f"I({text})", frame).matrix(frame)[:, 0], frame.eval(bracketed))


def test_a_label_shows_how_a_condition_was_read(frame):
    assert Design.learn("I(x > 2 | w)", frame).terms == ["I((x > 2) | w)"]


def test_a_condition_on_an_undefined_value_is_undefined(frame):
    with pytest.raises(ValueError, match="NaN or infinite"):
        Design.learn("I(log(z) > 0)", frame).matrix(frame)
    guarded = Design.learn("I(z > 0 & log(z) > 0) + np.where(z > 0, sqrt(z) > 1, 0)", frame).matrix(frame)
    assert_array_equal(guarded.T, [frame["z"] > 1] * 2)


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        ("x - z", r"I\(a - b\)"),
        ("x * x", "square"),
        ("x + x:x", "square"),
        ("I(~s > 2)", "brackets"),
        ("x:(1 + z)", "Write out"),
    ],
)
def test_arithmetic_that_would_be_dropped_is_refused(formula, advice, frame):
    with pytest.raises(ValueError, match=advice):
        Design.learn(formula, frame)
