"""The text of a formula, as terms over safely renamed columns."""

import re
from collections.abc import Hashable, Iterable
from functools import lru_cache

from sksurvjm.cohort import require_columns

ALIAS = re.compile(r"\b_column(\d+)_\b")
_WORDS = {"True", "False", "None", "and", "or", "not", "in", "np.pi", "np.e", "np.inf"}
_TOKENS = r"""`[^`]*`|"[^"]*"|'[^']*'|(?<![\w.])[^\W\d][\w.]*"""
_FROM_R = {
    r"\bstrata\s*\(": "name the strata in the model's strata=",
    r"\b(cluster|frailty)\s*\(|\(\s*1\s*\|": "name the clusters in FrailtyPHRegressor's cluster=",
    r"(?<![\w.])(as\.)?factor\s*\(": "a column of categories is written C(x)",
}


def alias_columns(formula: str, available: Iterable[Hashable]) -> tuple[str, list[Hashable]]:
    """Return a formula with ``_column0_``, ``_column1_``, ... for its columns, and those columns.

    No column name reaches the parser or Python, so none can be taken for an operator, a number or code,
    and no name can be found anywhere but in the data.
    """
    if not isinstance(formula, str):
        raise ValueError(f"A formula must be text, such as 'age + sex'; got {formula!r}.")
    present = list(available)
    by_text = {str(name): name for name in present}
    columns: list[Hashable] = []

    def alias(text: str) -> str:
        name = by_text.get(text, text)
        require_columns([name], present, f"The data for the formula {formula!r}")
        if name not in columns:
            columns.append(name)
        return f"_column{columns.index(name)}_"

    def replace(match: re.Match[str]) -> str:
        token, rest = match.group(), formula[match.end() :].lstrip()
        if token[0] == "`":
            return alias(token[1:-1])
        if token[0] in "\"'" or token in _WORDS or re.match("=[^=]", rest):
            return token
        if rest.startswith("("):
            owner, dot, method = token.rpartition(".")
            return alias(owner) + dot + method if owner in by_text and owner != "np" else token
        return alias(token)

    with_backticks = sorted((text for text in by_text if "`" in text), key=len, reverse=True)
    pattern = "|".join([*(re.escape(f"`{text}`") for text in with_backticks), _TOKENS])
    return re.sub(pattern, replace, formula), columns


def formula_columns(formula: str | None, available: Iterable[Hashable]) -> list[Hashable]:
    """List the columns that a formula reads (None reads them all); a name not available is an error."""
    return list(available) if formula is None else alias_columns(formula, available)[1]


def check_idioms(formula: str, aliased: str) -> None:
    """Refuse what reads as one thing and would do another, and translate R's special terms."""
    bare = re.sub(r""" "[^"]*" | '[^']*' """, "", aliased, flags=re.VERBOSE)
    for pattern, advice in _FROM_R.items():
        if re.search(pattern, bare):
            raise ValueError(f"Cannot read the formula {formula!r}: {advice}.")
    # Among terms, a power crosses them; a single term crossed with itself is that term.
    terms = _without_calls(bare)
    if re.search(r"\w\s*(\*\*|\^)|\(\s*\w+\s*\)\s*(\*\*|\^)", terms):
        raise ValueError(
            f"In the formula {formula!r}, the power of a single term is the term itself, as in R. For a "
            "square, write I(x**2)."
        )
    if bare.count("^") > terms.count("^"):
        raise ValueError(f"Cannot read the formula {formula!r}: in arithmetic, a power is written x**2.")


def _without_calls(text: str) -> str:
    """Return a formula without its functions' arguments, which are arithmetic and not terms."""
    kept, depth = "", 0
    for letter in text:
        if depth or letter == "{" or (letter == "(" and re.search(r"\w\s*$", kept)):
            depth += (letter in "({") - (letter in ")}")
            kept += "_" * (depth == 0)
        else:
            kept += letter
    return kept


@lru_cache(maxsize=256)
def parse_terms(aliased: str) -> tuple[tuple[str, ...], ...] | None:
    """Return the factors of each term (none for the intercept), or None if the text is no right-hand side."""
    from formulaic import Formula, SimpleFormula
    from formulaic.errors import FormulaicError

    try:
        parsed = Formula(aliased)
    except (FormulaicError, SyntaxError, ValueError):
        return None
    if not isinstance(parsed, SimpleFormula):
        return None
    return tuple(tuple(factor.expr for factor in term.factors if factor.expr != "1") for term in parsed)
