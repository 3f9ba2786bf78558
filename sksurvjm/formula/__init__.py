"""Formulas: parsed, checked against the allowed functions, and encoded as matrices."""

from sksurvjm.formula._design import (
    INTERCEPT as INTERCEPT,
    Design as Design,
    check_full_rank as check_full_rank,
    formula_columns as formula_columns,
)
