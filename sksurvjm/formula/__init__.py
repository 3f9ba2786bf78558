"""Formulas: parsed, checked against the allowed functions, and encoded as matrices."""

from sksurvjm.formula._bases import SplineBasis as SplineBasis
from sksurvjm.formula._design import Design as Design
from sksurvjm.formula._factor import Association as Association, Factor as Factor
from sksurvjm.formula._hypotheses import hypotheses as hypotheses
from sksurvjm.formula._learn import INTERCEPT as INTERCEPT, SPREAD as SPREAD
from sksurvjm.formula._parse import (
    formula_columns as formula_columns,
    formulas_by_part as formulas_by_part,
    restricted as restricted,
)
from sksurvjm.formula._rank import check_full_rank as check_full_rank
from sksurvjm.formula._recode import in_units as in_units, recoding as recoding
from sksurvjm.formula._tree import TIME as TIME
