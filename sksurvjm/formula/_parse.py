"""The text of a formula, as terms that are products of checked expressions."""

import re
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from sksurvjm.cohort import require_columns
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.formula._expressions import ASSOCIATIONS, Expression, Name, read_expression
from sksurvjm.formula._tree import TIME, Node

MOST_CHARACTERS, MOST_TERMS, MOST_CROSSED = 100_000, 10_000, 6
_MOST_BRACKETS, _MOST_STEPS = 30, 200_000
_KEYWORDS = ("True", "False", "None", "and", "or", "not", "in")
_TOKENS = (
    r"""`[^`]*`|"[^"\\]*"|'[^'\\]*'|%in%|[^\W\d][\w.]*|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"""
    r"|\*\*|//|[<>=!]=|\S"
)
_USAGE = (
    "give a right-hand side only, such as 'age + sex * trt + I(dose**2)', with `backticks` around names that "
    "hold spaces or symbols"
)

Term = tuple[int, ...]  # the factors that it multiplies; none for the intercept


class Formula(NamedTuple):
    """Terms in order of their degree; `names_time` if ``time`` stands in it without backticks."""

    expressions: tuple[Expression, ...]
    terms: tuple[Term, ...]
    names_time: bool = False

    def variables(self) -> list[str]:
        """Return the names that it reads."""
        names = (name for expression in self.expressions for name in expression.tree.variables())
        return list(dict.fromkeys(map(str, names)))


def parse(formula: str, available: Iterable[Hashable] = ()) -> Formula:
    """Return a right-hand side, checked; `available` only tells where a name that holds a backtick ends."""
    if not isinstance(formula, str):
        raise ValueError(f"A formula must be text, such as 'age + sex'; got {formula!r}.")
    if len(formula) > MOST_CHARACTERS:
        raise ValueError(f"A formula may have {MOST_CHARACTERS} characters, and this has {len(formula)}.")
    odd = sorted((text for text in map(str, available) if "`" in text), key=len, reverse=True)
    try:
        return _parse(formula, tuple(odd))
    except DataError:
        raise
    except ValueError as error:
        raise ValueError(f"Cannot read the formula {shortened(formula)}: {error}.") from None


def shortened(formula: str | None) -> str:
    """Return a formula for a message."""
    return repr(formula if formula is None or len(formula) < 200 else formula[:200] + "...")


def formula_columns(
    formula: str | None, available: Iterable[Hashable], *, clock: bool = False
) -> list[Hashable]:
    """List the columns that a formula reads (None reads them all); a name not available is an error.

    With `clock`, as in a hazard's formula, ``time`` need not be a column.
    """
    present = list(available)
    if formula is None:
        return present
    parsed, by_text = parse(formula, present), {str(name): name for name in present}
    absent = [TIME] if clock and parsed.names_time and TIME not in by_text else []
    columns = [by_text.get(text, text) for text in parsed.variables() if text not in absent]
    require_columns(columns, present, f"The data for the formula {shortened(formula)}")
    return columns


def restricted(formula: str | None, variables: Collection[Hashable], available: Iterable[Hashable]) -> str:
    """Return a formula with only its offsets, and those of its terms that read nothing but some variables."""
    if formula is None:
        return " + ".join(["1", *(f"`{name}`" for name in variables)])
    parsed, names, terms = parse(formula, available), set(map(str, variables)), ["1"]
    for term in filter(None, parsed.terms):
        factors = [parsed.expressions[f] for f in term]
        if all(each.tree.op == "offset" or names.issuperset(each.tree.variables()) for each in factors):
            terms.append(":".join(each.source for each in factors))
    return " + ".join(terms)


def formulas_by_part(
    formula: str | Mapping[str, str | None] | None, parts: Sequence[str]
) -> list[str | None]:
    """Return the formula of each part of a model, from one for all or a dict that names every part."""
    if not isinstance(formula, Mapping):
        return [formula] * len(parts)
    if set(formula) != set(parts):
        raise ValueError(
            f"A dict of formulas needs one for each part of the model, {first_few(parts, 30)}; got "
            f"{first_few(formula, 30) or 'none'}. The formula of a part with no covariates is '1'."
        )
    return [formula[part] for part in parts]


@lru_cache(maxsize=256)
def _parse(formula: str, odd: tuple[str, ...]) -> Formula:
    tokens = re.findall("|".join([*(re.escape(f"`{text}`") for text in odd), _TOKENS]), formula)
    parser = _Parser(tokens[1:] if tokens[:1] == ["~"] else tokens)
    terms = parser.sum() if parser.tokens else []
    if parser.tokens:
        raise ValueError(_USAGE)
    terms = [()] * parser.intercept + [term for term in terms if term]
    # A factor that the formula removes again, as in "a * b - b - a:b", is not needed.
    used = {f: j for j, f in enumerate(sorted({f for term in terms for f in term}))}
    expressions = tuple(parser.expressions[f] for f in used)
    if not all(any(node.op in ("variable", *ASSOCIATIONS) for node in e.tree.walk()) for e in expressions):
        raise ValueError("each term must hold a variable")
    ordered = tuple(tuple(used[f] for f in term) for term in sorted(terms, key=len))
    return Formula(expressions, ordered, TIME in tokens)


class _Parser:
    """R's algebra of terms, from the loosest operator to the tightest."""

    def __init__(self, tokens: list[str]) -> None:
        self.tokens = tokens[::-1]
        self.expressions: list[Expression] = []
        self.known: dict[tuple[str, str], int] = {}
        self.depth = self.steps = 0
        # The last 0 or 1 decides, also from inside brackets.
        self.intercept = True

    def take(self, *options: str) -> str | None:
        return self.tokens.pop() if self.tokens and self.tokens[-1] in options else None

    def sum(self) -> list[Term]:
        terms: dict[frozenset[int], Term] = {}
        sign: str | None = self.take("+", "-") or "+"
        while sign:
            zero = self.take("0") is not None
            operand = {frozenset(term): term for term in ([()] if zero else self.product())}
            adds = (sign == "+") != zero
            if frozenset() in operand:
                self.intercept = adds
            elif not adds and operand and operand.keys().isdisjoint(terms):
                label = ":".join(self.expressions[f].label for f in next(iter(operand.values())))
                raise DataError(
                    f"The formula removes the term {label!r}, which it does not hold. A minus between terms "
                    "removes one, as in R; for a difference, write I(a - b)."
                )
            for key, term in operand.items():
                if adds:
                    terms.setdefault(key, term)
                else:
                    terms.pop(key, None)
            sign = self.take("+", "-")
            if sign == "+" and self.take("-"):
                sign = "-"
        return self.distinct(terms.values())

    def product(self) -> list[Term]:
        terms = self.nesting()
        while operator := self.take("*", "/"):
            right = self.nesting()
            more = chain(right, _crossed(terms, right)) if operator == "*" else _nested(terms, right)
            terms = self.distinct(chain(terms, more))
        return terms

    def nesting(self) -> list[Term]:
        terms = self.interaction()
        while self.take("%in%"):
            terms = self.distinct(_nested(self.interaction(), terms))
        return terms

    def interaction(self) -> list[Term]:
        terms = self.power()
        while self.take(":"):
            right = self.power()
            if () in terms or () in right:
                raise ValueError(
                    "an interaction with 1, as in a:(1 + x), is a:x in R, but a + a:x in Python's formula "
                    "packages. Write out the terms that you mean"
                )
            terms = self.distinct(_crossed(terms, right))
        return terms

    def power(self) -> list[Term]:
        terms = base = self.atom()
        if self.take("**", "^"):
            if len(base) == 1:
                raise ValueError(
                    "the power of a single term is the term itself, as in R. For a square, write I(x**2)"
                )
            if not (degree := self.take(*map(str, range(1, MOST_CROSSED + 1)))):
                raise ValueError(f"a power of terms must be a whole number from 1 to {MOST_CROSSED}")
            for _ in range(int(degree) - 1):
                terms = self.distinct(_crossed(terms, base))
        return terms

    def atom(self) -> list[Term]:
        if self.take("1"):
            return [()]
        if self.take("("):
            self.depth += 1
            if self.depth > _MOST_BRACKETS:
                raise ValueError(f"its brackets are nested more than {_MOST_BRACKETS} deep")
            terms = self.sum()
            if self.take("|"):
                raise ValueError("name the clusters in FrailtyPHRegressor's cluster=")
            if not self.take(")"):
                raise ValueError(_USAGE)
            self.depth -= 1
            return terms
        if self.tokens[-1:] == ["{"]:
            return self.factor(self.bracketed()[1:-1])
        if not self.tokens or not _is_name(self.tokens[-1]):
            raise ValueError(_USAGE)
        name = self.tokens.pop()
        return self.factor([name, *(self.bracketed() if self.tokens[-1:] == ["("] else [])])

    def bracketed(self) -> list[str]:
        inside, depth = [], 0
        while self.tokens:
            inside.append(token := self.tokens.pop())
            depth += (token in ("(", "{")) - (token in (")", "}"))
            if not depth:
                return inside
        raise ValueError("a bracket is never closed")

    def factor(self, tokens: list[str]) -> list[Term]:
        names: dict[str, Name] = {}
        source = []
        for token, following in zip(tokens, [*tokens[1:], ""], strict=False):
            if token == "#":
                raise ValueError(_USAGE)
            if _is_name(token) and (token[0] == "`" or (token not in _KEYWORDS and following != "=")):
                name = Name(token[1:-1], True) if token[0] == "`" else Name(token, False)
                names[token := f"_{len(names)}"] = name
            source.append(token)
        expression = read_expression(source, names)
        # The column `log(x)` and the logarithm of x share a label.
        key = (expression.label, expression.tree.op)
        if key not in self.known:
            self.known[key] = len(self.expressions)
            self.expressions.append(expression._replace(source=f"{{{' '.join(tokens)}}}"))
        return [(self.known[key],)]

    def distinct(self, terms: Iterable[Term]) -> list[Term]:
        """Return each term once, and stop an expansion as soon as it passes a limit."""
        found: dict[frozenset[int], Term] = {}
        for term in terms:
            key = frozenset(term)
            self.steps += 1
            if len(key) > MOST_CROSSED:
                raise ValueError(f"an interaction may have at most {MOST_CROSSED} factors")
            if len(found) > MOST_TERMS or self.steps > _MOST_STEPS:
                raise ValueError(f"it expands to too many terms; the limit is {MOST_TERMS}")
            found.setdefault(key, tuple(dict.fromkeys(term)))
        return list(found.values())


def _crossed(left: list[Term], right: list[Term]) -> Iterator[Term]:
    if left == right and [len(term) for term in left] == [1]:
        raise ValueError("a term times itself is the same term, as in R. For a square, write I(x**2)")
    return (a + b for a in left for b in right)


def _nested(outer: list[Term], inner: list[Term]) -> Iterator[Term]:
    """Yield each inner term within every factor of the outer ones."""
    return _crossed([tuple(f for term in outer for f in term)], inner)


def _is_name(token: str) -> bool:
    return re.match(r"[^\W\d]|`.", token, flags=re.DOTALL) is not None


def every_column(columns: Sequence[Hashable]) -> Formula:
    """Return the formula that adds up some columns."""
    expressions = tuple(Expression(str(name), Node("variable", value=name)) for name in columns)
    return Formula(expressions, ((), *((j,) for j in range(len(columns)))))
