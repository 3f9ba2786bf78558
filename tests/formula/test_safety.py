"""A formula, or a design read from a file, runs no code and has a bounded cost."""

import copy
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from sksurvjm import DataError
from sksurvjm.formula import Association, Design

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "x": RNG.uniform(1, 9, 200),
        "z": RNG.normal(size=200),
        "site": RNG.choice(["a", "b", "c"], 200),
        "band": pd.cut(RNG.uniform(0, 3, 200), [0, 1, 2, 3]),
        "grade": pd.Categorical(RNG.choice(["low", "mid", "high"], 200), ["low", "mid", "high"], True),
        7: RNG.normal(size=200),
    }
)
RICH = (
    "ns(x, 3) * site + cr(z, df=3) + poly(`7`, 2) + bs(scale(x), df=4):log(time) + band + I(grade > 'low') + "
    "np.clip(z, -np.inf, 1):value(m) + offset(log(x)) + I(site in ['a', 'b']):z"
)


def rich():
    slope = [Association("slope", "m")]
    return Design.learn(RICH, FRAME, times=[1, 2, 5], markers={"m": "m"}, associations=slope, strata=["site"])


@pytest.mark.parametrize(
    "term",
    [
        "I(x + 0 * len(str(np.savetxt('f', x))))",
        "np.save('f', x)",
        "I(x.tofile('f'))",
        "I((x).T)",
        "I(x[0])",
        "np.log(x, out=z)",
        "np.log(x, z)",
        "np.add.accumulate(x)",
        "np.matmul(x, x)",
        "np.modf(x)",
        "np.cumsum(x)",
        "I([x for x in z])",
        "I(x if z else x)",
        "I(lambda: x)",
        "I(f'{x}')",
        "I(x @ x)",
        "I(*x)",
        "ns(x, **z)",
        "ns(x, knots=z)",
        "`log`(x)",
        "I(x # + z\n)",
    ],
)
def test_only_the_listed_functions_can_be_called(term, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = FRAME.copy()
    with pytest.raises(ValueError, match="formula"):
        Design.learn(term, frame)
    assert not list(tmp_path.iterdir())
    pd.testing.assert_frame_equal(frame, FRAME)


def crossed(n, power):
    return "(" + " + ".join(f"I(x + {k})" for k in range(n)) + f")**{power}"


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("x + " * 30_000 + "x", "100000 characters"),
        ("(" * 500 + "x" + ")" * 500, "nested"),
        ("I(" + "-" * 5000 + "x)", "nested|not valid"),
        ("I(x" + " + x" * 5000 + ")", "nested|not valid"),
        ("I(x * 9**9**9**9)", "NaN or infinite"),
        ("I(x * 1" + "0" * 400 + ")", "cannot be computed"),
        ("I(site * 10**12)", "numeric columns"),
        ("ns(x, 10**9)", "df must be"),
        ("poly(x, 10**6)", "degree must be"),
        ("bs(x, degree=10**6)", "degree must be"),
        ("(x + z)**1000000000", "from 1 to 6"),
        (crossed(100, 6), "too many terms"),
        (" * ".join(f"I(x + {k})" for k in range(40)), "at most 6 factors"),
        ("ns(x, 100):ns(z, 100):ns(`7`, 100)", "more than 10000 columns"),
    ],
    ids=lambda value: value[:30],
)
def test_a_costly_formula_is_refused(formula, message):
    with pytest.raises(ValueError, match=message):
        Design.learn(formula, FRAME).matrix(FRAME)


def test_a_design_survives_strict_json():
    design = rich()
    description = json.loads(json.dumps(design.to_dict(), allow_nan=False))
    loaded = Design.from_dict(description)
    assert loaded.to_dict() == description
    assert (loaded.terms, loaded.associations) == (design.terms, design.associations)
    new = FRAME.assign(x=FRAME.x * 2, z=FRAME.z * 3)
    assert_array_equal(loaded.matrix(new), design.matrix(new))
    assert_array_equal(loaded.offset(new), design.offset(new))
    assert_array_equal(loaded.time_functions([0.5, 3]), design.time_functions([0.5, 3]))


def test_a_description_keeps_names_that_are_not_text():
    frame = FRAME[["x", "z", 7]].set_axis(pd.Index([0.5, True, ("lab", 2)], dtype=object), axis=1)
    loaded = Design.from_dict(json.loads(json.dumps(Design.learn(None, frame).to_dict())))
    assert loaded.columns == [0.5, True, ("lab", 2)]
    assert_array_equal(loaded.matrix(frame), frame)


def test_the_description_is_enough_to_compute_a_spline():
    (factor,) = (design := Design.learn("cr(x, df=4)", FRAME)).to_dict()["factors"]
    knots, x = factor["knots"], 4.2

    def de_boor(i, degree):
        if not degree:
            return float(knots[i] <= x < knots[i + 1])
        rise, fall = knots[i + degree] - knots[i], knots[i + degree + 1] - knots[i + 1]
        left = rise and (x - knots[i]) / rise * de_boor(i, degree - 1)
        return left + (fall and (knots[i + degree + 1] - x) / fall * de_boor(i + 1, degree - 1))

    basis = [de_boor(i, factor["degree"]) for i in range(len(factor["coefficients"]))]
    assert_allclose(np.dot(basis, factor["coefficients"]), design.matrix(pd.DataFrame({"x": [x]}))[0])


def test_a_design_keeps_no_rows():
    formula = "cr(x, df=3) + poly(z, 3) + bs(`7`, df=5) + scale(log(x)) + site"
    small, large = (Design.learn(formula, pd.concat([FRAME] * copies)) for copies in (1, 20))
    assert len(pickle.dumps(small)) == len(pickle.dumps(large)) < 4000


def places(value, path=()):
    yield path
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, inner in items:
        yield from places(inner, (*path, key))


DESCRIPTION = rich().to_dict()
JUNK = [None, True, -1, 0, 3, 10**400, 1e308, float("nan"), "", "x", "site", "savetxt", [], [[]], [9, 9], {}]


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.sampled_from(list(places(DESCRIPTION))[1:]), st.sampled_from([*JUNK, "delete"]))
def test_an_altered_description_is_refused_or_still_a_design(path, junk):
    description = parent = copy.deepcopy(DESCRIPTION)
    for key in path[:-1]:
        parent = parent[key]
    if junk == "delete":
        del parent[path[-1]]
    else:
        parent[path[-1]] = junk
    try:
        design = Design.from_dict(description)
    except ValueError as error:
        assert "not the description of a formula" in str(error)
        return
    try:
        matrix = design.matrix(FRAME[:5])
    except DataError:
        return
    assert matrix.shape == (5, len(design.terms))
    assert np.isfinite(matrix).all()


WORDS = [*"xz+-*/:(),~^|01{}[]=<.'`", "**", "site", "I(", "ns(", "C(", "log(", "center(", "2", "df=", "'a'"]


@settings(max_examples=600, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(WORDS), max_size=9))
def test_any_text_is_a_design_or_our_own_error(words):
    try:
        design = Design.learn(" ".join(words), FRAME)
        assert design.matrix(FRAME).shape == (200, len(design.terms))
    except ValueError as error:
        assert isinstance(error, DataError) or "Cannot read the formula" in str(error)
