"""Offsets, effects that change with time, associations and strata."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sksurvjm import DataError
from sksurvjm.formula import Association, Design, formula_columns, formulas_by_part

TIMES = np.linspace(0.5, 9, 18)
VALUE, SLOPE = Association("value", "log(m)"), Association("slope", "log(m)")
MARKERS = {"m": "log(m)", "log(m)": "log(m)"}


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "x": rng.normal(size=40),
            "dose": rng.uniform(1, 2, 40),
            "arm": rng.choice(["a", "b"], 40),
            "sex": rng.choice(["f", "m"], 40),
        }
    )


def hazard(formula, frame, **options):
    return Design.learn(formula, frame, times=TIMES, markers=MARKERS, **options)


def test_columns_split_into_covariates_and_functions_of_time(frame):
    design = hazard("x + x:log(time) + arm:log(time) + dose:ns(time, 2)", frame)
    assert design.terms == [
        *("x", "x:log(time)", "arm[T.b]:log(time)"),
        *("dose:ns(time, 2)[1]", "dose:ns(time, 2)[2]"),
    ]
    assert design.columns == ["x", "arm", "dose"]
    assert_array_equal(design.time_function, [0, 1, 1, 2, 3])
    assert_allclose(design.matrix(frame), np.c_[frame.x, frame.x, frame.arm == "b", frame.dose, frame.dose])
    clock = pd.DataFrame({"time": TIMES})
    spline = Design.learn("ns(time, 2)", clock).matrix(clock)
    assert_allclose(design.time_functions(TIMES), np.c_[np.ones(18), np.log(TIMES), spline])
    design.check_rank(design.matrix(frame), times=TIMES)


@pytest.mark.parametrize(
    ("formula", "terms"),
    [
        ("x * time", ["x", "x:time"]),
        ("arm * C(time > 2)", ["arm[T.b]", "arm[T.b]:C(time > 2)[T.True]"]),
        ("arm:C(time > 2)", ["arm[T.b]:C(time > 2)[False]", "arm[T.b]:C(time > 2)[True]"]),
        ("arm * sex", ["arm[T.b]", "arm[T.b]:sex[T.m]"]),
        ("arm:sex", ["arm[T.b]:sex[f]", "arm[T.b]:sex[m]"]),
        ("x * C(sex) * time", ["x", "x:C(sex)[T.m]", "x:time", "x:C(sex)[T.m]:time"]),
    ],
)
def test_what_the_baselines_absorb_is_left_out(formula, terms, frame):
    design = hazard(formula, frame, strata=["sex"])
    assert design.terms == terms
    design.check_rank(design.matrix(frame), strata=pd.factorize(frame.sex)[0], times=TIMES)


def test_a_stratum_that_modifies_nothing_is_reported(frame):
    design = hazard("arm + sex", frame, strata=["sex"])
    with pytest.raises(DataError, match=r"'sex\[T.m\]' is constant within each stratum"):
        design.check_rank(design.matrix(frame), strata=pd.factorize(frame.sex)[0])


def test_associations_join_the_formula_under_one_name(frame):
    design = hazard("x + value(m):arm + value(log(m)):time", frame, associations=[VALUE, SLOPE])
    assert design.terms == ["x", VALUE.label, SLOPE.label, "value(log(m)):arm[T.b]", "value(log(m)):time"]
    assert design.associations == [None, VALUE, SLOPE, VALUE, VALUE]
    assert design.term_variables[3:] == [{"value(log(m))", "arm"}, {"value(log(m))", "time"}]
    one = np.ones(40)
    assert_allclose(design.matrix(frame), np.c_[frame.x, one, one, frame.arm == "b", one])
    design.check_rank(design.matrix(frame), times=TIMES)
    assert hazard("x + value(m) * arm", frame).terms == ["x", VALUE.label, "arm[T.b]", design.terms[3]]
    assert hazard(None, frame[["x"]], associations=[SLOPE]).terms == ["x", SLOPE.label]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("I(x * time)", "cannot be split"),
        ("ns(time - dose, 2)", "cannot be split"),
        ("x + offset(time)", "cannot change with time"),
        ("x:offset(dose)", "a term of its own"),
        ("offset(arm)", "numeric"),
        ("x + log(time)", "function of time alone"),
        ("I(value(m) * slope(m))", "one association alone"),
        ("I(value(m) - x)", "one association alone"),
        ("I(value(m) > 2)", "continuous function"),
        ("offset(value(m))", "with a coefficient"),
        ("log(value(m))", "not defined for every"),
        ("I(1 / value(m))", "not defined for every"),
        ("ns(slope(m), 3)", "State it in full"),
        ("value(albumin)", "must name a marker"),
    ],
)
def test_terms_that_a_hazard_cannot_have(formula, message, frame):
    with pytest.raises(DataError, match=message):
        hazard(formula, frame)


@pytest.mark.parametrize("formula", ["x + offset(dose)", "value(m)"])
def test_other_formulas_have_no_offsets_or_markers(formula, frame):
    with pytest.raises(DataError, match=r"of a hazard|takes none"):
        Design.learn(formula, frame, intercept=True)


def test_a_column_called_time_is_not_the_clock(frame):
    data = frame.rename(columns={"dose": "time"})
    with pytest.raises(DataError, match="in backticks"):
        hazard("x + x:time", data[formula_columns("x + x:time", data, clock=True)])
    for formula in ("x:`time`", "x + log(time)", None):
        assert not hazard(formula, data).clock
    assert_allclose(hazard("x:`time`", data).matrix(data)[:, 0], frame.x * frame.dose)
    with pytest.raises(DataError, match="no column 'time'"):
        hazard("x:`time`", frame)
    assert formula_columns("x:time + value(m)", frame, clock=True) == ["x"]


def test_offsets_add_up_and_must_be_finite(frame):
    design = hazard("x + offset(log(dose)) + offset(2 * x)", frame)
    assert design.terms == ["x"]
    assert_allclose(design.offset(frame), np.log(frame.dose) + 2 * frame.x)
    frame.loc[3, "dose"] = 0
    with pytest.raises(DataError, match=r"'offset\(log\(dose\)\)' is NaN or infinite for subjects 3"):
        design.offset(frame)


def test_a_function_of_time_must_be_finite(frame):
    with pytest.raises(DataError, match=r"'log\(time\)' is NaN or infinite at time 0"):
        hazard("x:log(time)", frame).time_functions([0, 1])


def test_functions_of_time_can_be_collinear_and_a_penalty_waives_it(frame):
    design = hazard("x + x:time + x:I(2 * time + 1)", frame)
    with pytest.raises(DataError, match="collinear with 'x', 'x:time'"):
        design.check_rank(design.matrix(frame), times=TIMES)
    design.check_rank(design.matrix(frame), times=TIMES, penalised=True)


@pytest.mark.parametrize(
    ("term", "corners"),
    [
        ("maximum(time / 12 - 2, 0)", [24]),
        ("np.minimum(0, 3 - 2 * time)", [1.5]),
        ("I(2 < time)", [2]),
        ("C(time >= 365.25 * 2)", [730.5]),
        ("maximum(log(time), 1)", [np.e]),
        ("maximum(time, 2 * time - 3)", [3]),
        ("I(abs(time - 2005) < 0.5)", [2004.5, 2005, 2005.5]),
        ("np.clip(time, 1, 4)", [1, 4]),
        ("np.where((time > 1) & (time <= 3), time, 0)", [1, 3]),
        ("maximum(center(time), 0)", [4.75]),
        ("bs(time, knots=[3], degree=1)", [0.5, 3, 9]),
        ("I(time - 2)", []),
        ("ns(time, 3)", []),
    ],
)
def test_corners_come_from_the_tree(term, corners, frame):
    assert_allclose(hazard(f"x:{term} + maximum(dose, 1.5)", frame).corners(), corners, rtol=1e-13)


def test_endless_steps_in_time_have_no_list_of_corners(frame):
    with pytest.raises(DataError, match="Name its steps"):
        hazard("x:np.floor(time)", frame).corners()


def test_knots_are_on_the_scale_of_time(frame):
    design = hazard("x:ns(log(time), knots=[1]) + dose:I(time > 3)", frame)
    assert_allclose(design.knots(), [0.5, np.e, 9], rtol=1e-13)
    assert design.corners(terms=design.terms[:2]) == design.knots(terms=design.terms[2:]) == []


def test_a_stated_design_learns_nothing_from_the_rows(frame):
    for term in ("ns(x, 2)", "ns(x, knots=[0])", "center(x)", "poly(x, 2)", "cr(x, knots=[0])"):
        with pytest.raises(DataError, match="State it in full"):
            Design.learn(term, frame, stated=True)
    formula = "ns(x, knots=[0], bounds=[-1, 1]) + poly(dose, 2, raw=True)"
    stated = Design.learn(formula, frame[:1], stated=True)
    assert_allclose(stated.matrix(frame), Design.learn(formula, frame).matrix(frame))


def test_a_dict_of_formulas_names_every_part():
    assert formulas_by_part("x", ["a", "b"]) == ["x", "x"]
    assert formulas_by_part({"b": "1", "a": None}, ["a", "b"]) == [None, "1"]
    for wrong in ({"a": "x"}, {"a": "x", "b": "x", "c": "x"}):
        with pytest.raises(ValueError, match="one for each part of the model, 'a', 'b'"):
            formulas_by_part(wrong, ["a", "b"])
