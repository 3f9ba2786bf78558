"""Categories keep their meaning between the file, the fit, the fold and the prediction."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sksurvjm import DataError
from sksurvjm.base import copy_averaging
from sksurvjm.formula import Design


def table(values, dtype=None):
    return pd.DataFrame({"a": pd.Series(values, dtype=dtype)})


@pytest.mark.parametrize("dtype", [object, "category", "string"])
@pytest.mark.parametrize("twin", ["non smoker", "Non  smoker"])
def test_levels_that_differ_in_case_or_spaces_are_shown(twin, dtype):
    with pytest.raises(DataError, match=rf"(?=.*'Non smoker')(?=.*'{twin}')"):
        Design.learn("a", table(["Non smoker", twin, "smoker"], dtype))


@pytest.mark.parametrize("dtype", [object, "category"])
def test_a_prediction_reads_a_level_however_it_is_spelled(dtype):
    design = Design.learn("a + I(a == 'Male')", table(["Male ", "Male", "Female"], dtype))
    assert_array_equal(design.matrix(table([" MALE", "female"], dtype)), [[1, 1], [0, 0]])


@pytest.mark.parametrize("trained", [table([1, 2, 3], "category"), table(["1", "2", "3"], "category")])
@pytest.mark.parametrize("new", [[2, 3], [2.0, 3.0], ["2", "3"], pd.array([2, 3], "int8[pyarrow]")])
def test_whole_number_categories_match_plain_numbers(trained, new):
    assert_array_equal(Design.learn("a", trained).matrix(table(new)), np.eye(2))


def test_codes_are_not_compared_as_numbers():
    design = Design.learn("a", table(["250.1", "250.10", "401.9"], "category"))
    assert_array_equal(design.matrix(table(["250.10", "250.1"])), [[1, 0], [0, 0]])
    for unknown in ("401.90", 250.1):
        with pytest.raises(DataError, match="unseen in training"):
            design.matrix(table([unknown]))


@pytest.mark.parametrize("dtype", [object, "category"])
@pytest.mark.parametrize("text", [".", "NA"])
def test_text_for_a_missing_code_is_missing_and_not_unseen(text, dtype):
    frame = table(["0", "1", text], dtype)
    with pytest.raises(DataError, match=r"'a' is NaN or infinite for subjects 2\."):
        Design.learn("a", frame, unseen="average").matrix(frame)


def test_an_order_is_that_of_training():
    grades = pd.CategoricalDtype(["none", "mild", "bad"], ordered=True)
    design = Design.learn("I(a >= 'mild')", table(["none", "bad"], grades))
    assert_array_equal(design.matrix(table(["bad", "mild", "none"])).ravel(), [1, 1, 0])
    with pytest.raises(DataError, match="only numbers and ordered categories"):
        Design.learn("I(a >= 'mild')", table(["none", "bad"]))


def test_where_can_make_categories():
    frame = table([10.0, 50, 90])
    design = Design.learn("np.where(a < 30, 'young', np.where(a < 70, 'adult', 'old'))", frame)
    assert_array_equal(design.matrix(frame), [[0, 1], [0, 0], [1, 0]])


def test_in_a_fold_an_unseen_level_gets_the_average_effect():
    trained = table(list("pqqrrrrr")).assign(x=np.arange(8.0))
    design, new = Design.learn("a * x", trained), table(["s", "q"]).assign(x=2.0)
    averaging, seen = copy_averaging(design)
    matrix = averaging.matrix(new)
    assert_allclose(matrix, [design.matrix(trained.assign(x=2.0)).mean(axis=0), [1, 0, 2, 2, 0]])
    assert seen == {"a": ["s"]}
    with pytest.raises(DataError, match="unseen"):
        design.matrix(new)


@pytest.mark.parametrize("term", ["a", "C(a, levels=['p', 'q'])", "C(a, reference='q')"])
def test_a_fold_may_lack_a_level_that_the_formula_needs(term):
    trained = table(list("ppp")).assign(x=[1.0, 2, 4])
    design, seen = copy_averaging(Design.learn(f"x + {term}", trained, unseen="average"))
    design.check_rank(design.matrix(trained))
    assert_array_equal(design.matrix(table(["q"]).assign(x=3.0)), [[3]])
    assert seen == {"a": ["q"]}
