import pickle
from concurrent.futures import ThreadPoolExecutor

import formulaic
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sksurvjm import DataError
from sksurvjm.formula import Design, check_full_rank, formula_columns


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "age": rng.uniform(30, 80, 60),
            "time": rng.uniform(0, 10, 60),
            "sex": pd.Series(rng.choice(["f", "m"], 60), dtype=object),
            "site": pd.Series(rng.choice(["a", "b", "c"], 60), dtype=object),
            "stage": rng.integers(1, 4, 60),
        }
    ).set_axis([f"p{i}" for i in range(60)])


def matrix(formula, frame, **options):
    return Design.learn(formula, frame, **options).matrix(frame)


@pytest.mark.parametrize(
    "formula",
    [
        "1",
        "age + sex",
        "time * sex * site",
        "0 + site + sex",
        "time + time:site",
        "time:site",
        "sex:site",
        "0 + sex:site",
        "site / age",
        "(age + time + sex)**2",
        "log(age) + I(time**2) + C(stage)",
        "poly(time, 3) * sex",
        "center(age) + scale(time)",
        "bs(time, df=4)",
        "age + sex - sex",
        "(site + sex) / age",
        "site + age %in% site",
        "age * sex - age:sex - 1",
        "age:(sex + site) + time * age",
    ],
)
def test_the_matrix_equals_formulaics(formula, frame):
    expected = formulaic.model_matrix(formula, frame)
    design = Design.learn(formula, frame, intercept=True)
    assert design.terms == list(expected.columns)
    assert_allclose(design.matrix(frame), expected, atol=1e-12)
    assert design.matrix(frame).flags.c_contiguous


@pytest.mark.parametrize(
    ("term", "explicit"),
    [
        ("cr(time, df=4)", "cr(time, df=4, constraints='center')"),
        ("cr(time, df=3, constraints=None)", None),
        ("cr(time, knots=[3, 6], lower_bound=0, upper_bound=10, constraints='center')", None),
        ("cr(time, df=3, cyclic=True)", "cc(time, df=3, constraints='center')"),
        ("bs(time, knots=[2, 5], degree=2)", "bs(time, knots=[2, 5], degree=2, extrapolation='extend')"),
        ("bs(time, df=5, include_intercept=True, extrapolation='clip')", None),
        ("bs(time, df=4, extrapolation='zero')", None),
        ("poly(time, degree=3)", None),
        ("poly(time, 2, raw=True)", None),
        ("scale(time, center=5, ddof=0)", None),
        ("I(np.maximum(time - 2, 0) ** 1.5 / np.pi + (time // 3) % 2)", None),
        ("{np.tanh(time) * 2}", None),
    ],
)
def test_transforms_equal_formulaics_on_new_data(term, explicit, frame):
    new = pd.DataFrame({"time": np.linspace(-2, 13, 31)})
    expected = formulaic.model_matrix(f"0 + {explicit or term}", frame).model_spec.get_model_matrix(new)
    assert_allclose(Design.learn(term, frame).matrix(new), expected, atol=1e-11)


def test_without_an_intercept_categories_still_drop_their_reference(frame):
    for formula in ("site + age", "0 + site + age", "~ site + age"):
        assert Design.learn(formula, frame).terms == ["site[T.b]", "site[T.c]", "age"]
    assert matrix("1", frame).shape == (60, 0)


def test_columns_read_by_each_term(frame):
    design = Design.learn("ns(time, 2) * sex + age - age", frame, intercept=True)
    assert design.columns == ["time", "sex"]
    assert design.term_columns == [set(), {"time"}, {"time"}, {"sex"}, {"time", "sex"}, {"time", "sex"}]
    assert formula_columns("log(age) + C(stage, reference=2)", frame.columns) == ["age", "stage"]


def test_natural_spline_equals_rs():
    # predict(splines::ns(1:10, df = 3), c(-2, 2.5, 6, 14)) in R
    expected = [
        [0.253546276, -0.760638829, 0.507092553],
        [-0.096863472, 0.353090416, -0.235393611],
        [0.432108081, 0.425897979, -0.23454927],
        [-1.571428571, 0.714285714, 1.857142857],
    ]
    design = Design.learn("ns(x, 3)", pd.DataFrame({"x": np.arange(1.0, 11)}))
    assert_allclose(design.matrix(pd.DataFrame({"x": [-2, 2.5, 6, 14]})), expected, atol=1e-8)


@pytest.mark.parametrize(
    "term", ["ns(time, 4)", "cr(time, df=4)", "bs(time, df=4)", "ns(time, knots=[2, 5])"]
)
def test_splines_extend_past_the_data_and_leave_room_for_the_intercept(term, frame):
    design = Design.learn(term, frame, intercept=True)
    check_full_rank(design.matrix(frame), design.terms)
    beyond = design.matrix(pd.DataFrame({"time": [11.0, 12.0, 13.0]}))
    assert np.isfinite(beyond).all()
    if not term.startswith("bs"):
        assert_allclose(np.diff(beyond, 2, axis=0), 0, atol=1e-12)


def test_spline_knots_survive_heavy_ties():
    frame = pd.DataFrame({"time": np.r_[np.zeros(50), np.arange(1.0, 11)]})
    assert np.linalg.matrix_rank(matrix("ns(time, 3)", frame, intercept=True)) == 4


def test_a_row_is_coded_the_same_alone_reordered_pickled_and_on_threads(frame):
    formula = "ns(time, 3) * sex + poly(age, 2) + C(stage) + scale(log(age)):site + I(sex == 'm'):age"
    design = Design.learn(formula, frame)
    whole = design.matrix(frame)
    copy = pickle.loads(pickle.dumps(design))
    with ThreadPoolExecutor(4) as pool:
        rows = list(pool.map(lambda i: copy.matrix(frame.iloc[[i], ::-1]), range(60)))
    assert_allclose(np.vstack(rows), whole, atol=1e-12)
    assert design.matrix(frame.iloc[:0]).shape == (0, whole.shape[1])


@pytest.mark.parametrize(
    "dtypes",
    [
        {"sex": "string", "stage": "Int64", "age": "Float64"},
        {"sex": "category", "stage": object, "age": object},
        {"sex": pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string())), "stage": "int8[pyarrow]"},
        {"sex": pd.ArrowDtype(pa.string()), "age": "double[pyarrow]"},
        {"age": str},
    ],
)
def test_every_dtype_gives_the_same_matrix(dtypes, frame):
    frame = frame.sort_values("sex")  # an Arrow dictionary declares its levels in order of appearance
    expected = matrix(None, frame)
    assert_allclose(matrix(None, frame.astype(dtypes)), expected, rtol=1e-14)
    assert_allclose(Design.learn(None, frame).matrix(frame.astype(dtypes)), expected, rtol=1e-14)


def test_booleans_are_numbers():
    for dtype in (bool, "boolean", object):
        design = Design.learn(None, frame := pd.DataFrame({"a": [True, False]}, dtype=dtype))
        assert design.terms == ["a"]
        assert_array_equal(design.matrix(frame), [[1], [0]])


def test_the_reference_level_can_be_chosen(frame):
    declared = frame.astype({"site": pd.CategoricalDtype(["c", "unused", "b", "a"])})
    assert Design.learn("site", declared).terms == ["site[T.b]", "site[T.a]"]
    for formula in (
        "C(site, reference='b')",
        "C(site, contr.treatment('b'))",
        "C(site, levels=['b', 'a', 'c'])",
    ):
        assert_array_equal(matrix(formula, frame), np.c_[frame.site == "a", frame.site == "c"])


ODD = [
    "blood pressure",
    "âge µg",
    "it's",
    'a"b',
    "a`b",
    "a+b",
    "a:b",
    "1",
    "0",
    "Intercept",
    "log(x)",
    "1/0",
    "C",
]


@pytest.mark.parametrize("name", [*ODD, "_column0_", "np", "lambda", 7])
def test_column_names_stay_names(name, frame):
    odd = frame[["time", "age"]].rename(columns={"age": name})
    assert_array_equal(matrix(None, odd), frame[["time", "age"]])
    design = Design.learn(f"time + `{name}` + log(`{name}`)", odd, intercept=True)
    assert_allclose(design.matrix(odd)[:, 2:], np.c_[frame.age, np.log(frame.age)])
    assert len(set(design.terms)) == 4
    assert design.terms[3] == f"log({name})"


def test_dotted_names_need_no_backticks(frame):
    assert_allclose(
        matrix("log(alk.phos)", frame.rename(columns={"age": "alk.phos"}))[:, 0], np.log(frame.age)
    )


def test_a_missing_name_is_never_read_from_elsewhere(frame):
    with pytest.raises(DataError, match=r"no column 'frame'; it has 'age', 'time'"):
        Design.learn("age + frame", frame)


def test_a_renamed_column_is_pointed_out(frame):
    with pytest.raises(DataError, match=r"remainder__age.*verbose_feature_names_out=False"):
        Design.learn("age", frame.add_prefix("remainder__"))


@pytest.mark.parametrize(("column", "value"), [("age", np.nan), ("age", np.inf), ("sex", None)])
@pytest.mark.parametrize("formula", [None, "ns(age, 2) + C(sex)", "I(age > 50) + sex"])
def test_missing_values_name_the_column_and_the_subjects(formula, column, value, frame):
    frame.loc["p3", column] = value
    with pytest.raises(DataError, match=rf"'{column}' is NaN or infinite for subjects 'p3'\. Impute"):
        matrix(formula, frame)


@pytest.mark.parametrize("formula", ["log(time)", "ns(log(time), 2)"])
def test_the_log_of_zero_names_the_term(formula, frame):
    frame.loc["p5", "time"] = 0
    with pytest.raises(DataError, match=r"log\(time\).* NaN or infinite for subjects 'p5'"):
        matrix(formula, frame)


def test_an_unseen_category_is_an_error(frame):
    design = Design.learn("site", frame)
    frame.loc["p1", "site"] = "z"
    with pytest.raises(DataError, match=r"'site' has the levels 'z', unseen in training \(subjects 'p1'\)"):
        design.matrix(frame)


@pytest.mark.parametrize("text", ["1,5", "<0.1", "haemolysed"])
def test_numbers_read_as_text_are_never_categories(text, frame):
    frame["age"] = frame["age"].astype(object)
    frame.loc["p2", "age"] = text
    with pytest.raises(DataError, match=f"'age' holds text where numbers are expected, such as '{text}'"):
        Design.learn(None, frame)


def test_text_for_a_missing_number_is_missing(frame):
    frame["age"] = frame["age"].astype(object).mask(frame.index == "p2", "n/a")
    with pytest.raises(DataError, match="'age' is NaN or infinite for subjects 'p2'"):
        matrix(None, frame)


def test_codes_written_as_text(frame):
    assert Design.learn("stage", frame.astype({"stage": str})).terms == ["stage[T.2]", "stage[T.3]"]
    bands = pd.DataFrame({"band": ["<50", "50-60", ">60"], "grade": ["1a", "1b", "2"]})
    assert len(Design.learn(None, bands).terms) == 4
    frame["centre"] = [str(100 + i % 20) for i in range(60)]
    with pytest.raises(DataError, match=r"'centre' holds text.*category"):
        Design.learn("centre", frame)
    assert len(Design.learn("C(centre)", frame).terms) == 19


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([f"name {i}" for i in range(600)], "600 categories"),
        (pd.date_range("2020", periods=3), "dates"),
        (pd.date_range("2020", periods=3).date, "dates"),
        ([[1], [2]], "neither numbers nor text"),
    ],
)
def test_columns_that_are_no_covariates(column, message):
    with pytest.raises(DataError, match=message):
        Design.learn(None, pd.DataFrame({"a": column}))


@pytest.mark.parametrize("formula", ["I(age - age.mean())", "I(age > np.median(age))", "C(age > age.mean())"])
def test_terms_that_depend_on_the_batch_are_refused(formula, frame):
    with pytest.raises(DataError, match="depends on the other rows"):
        Design.learn(formula, frame)


@pytest.mark.parametrize("formula", ["age +", "time ~ age", "age | sex", "(age", "2:age", ["age"], "age sex"])
def test_bad_formulas(formula, frame):
    with pytest.raises(ValueError, match="formula"):
        Design.learn(formula, frame)


@pytest.mark.parametrize("formula", ["log(sex)", "spline(age)", "ns(age)", "ns(age, knots=[500])"])
def test_terms_that_cannot_be_computed(formula, frame):
    with pytest.raises(DataError, match="cannot be computed"):
        Design.learn(formula, frame)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("age + one", "'one' is constant"),
        ("age + same", r"'same\[x\]' is constant"),
        ("age + stage + time + I(2 * age - time + 1)", "is collinear with 'age', 'time' in"),
    ],
)
@pytest.mark.parametrize("intercept", [False, True])
def test_rank_check_names_the_terms(formula, message, intercept, frame):
    frame = frame.assign(one=0.1, same="x")
    design = Design.learn(formula, frame, intercept=intercept)
    with pytest.raises(DataError, match=message):
        check_full_rank(design.matrix(frame), design.terms)


def test_rank_check_accepts_calendar_years_tiny_units_and_cell_means(frame):
    frame = frame.assign(year=2000 + frame["time"], tiny=frame["age"] * 1e-12)
    design = Design.learn("year + I(year**2) + tiny", frame)
    check_full_rank(design.matrix(frame), design.terms)
    cells = Design.learn("0 + site", frame, intercept=True)
    check_full_rank(cells.matrix(frame), cells.terms, constant=False)
    with pytest.raises(DataError, match="collinear"):
        check_full_rank(cells.matrix(frame), cells.terms)


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        ("age + age**2", r"I\(x\*\*2\)"),
        ("age + (age)^2", r"I\(x\*\*2\)"),
        ("sex + log(sqrt(age)) ** 2", r"I\(x\*\*2\)"),
        ("I(age^2)", r"written x\*\*2"),
        ("age + strata(sex)", "strata="),
        ("age + cluster(sex)", "cluster="),
        ("age + (1 | sex)", "cluster="),
        ("as.factor(sex)", r"C\(x\)"),
    ],
)
def test_a_lone_power_and_rs_special_terms_get_their_spelling(formula, advice, frame):
    with pytest.raises(ValueError, match=advice):
        Design.learn(formula, frame)


def test_powers_that_mean_something_are_kept(frame):
    frame = frame.rename(columns={"sex": "strata(x)^2"})
    design = Design.learn("(log(age) + `strata(x)^2`)^2 + I((age - 1)**2)", frame)
    assert len(design.terms) == 4
    assert_allclose(design.matrix(frame)[:, design.terms.index("I((age - 1) ** 2)")], (frame["age"] - 1) ** 2)
