"""Parse a model formula, and allow only code that computes columns.

formulaic evaluates factors as Python, and a saved fit holds formulas that someone else wrote.
"""

import ast
import re
from dataclasses import dataclass
from functools import lru_cache

import formulaic
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor
from formulaic.utils.code import sanitize_variable_names

from bayescop.errors import InputError

MATHEMATICS = ["abs", "exp", "log", "log10", "log1p", "log2", "maximum", "minimum", "sqrt", "where"]
FUNCTIONS = {
    *("C", "I", "bs", "center", "cr", "cs", "exp", "log", "log10", "log2", "poly", "scale"),
    *("standardize", "contr.treatment", "contr.sum", "contr.helmert", "Treatment", "Sum"),
    *(f"np.{name}" for name in MATHEMATICS),
}
SYNTAX = (
    *(ast.Constant, ast.Load, ast.List, ast.Tuple, ast.keyword),
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.operator, ast.unaryop, ast.cmpop),
)
GROUP_EFFECT = re.compile(r"\(\s*1\s*\|\s*(mm\()?\s*(`[^`]+`|[^()`|+:*]+?)\s*(?(1)\))\s*\)")


@dataclass(frozen=True)
class Ingredient:
    """A factor of a term: the columns that it reads, and how."""

    columns: tuple[str, ...]
    is_lookup: bool = False
    is_category: bool = False  # wrapped in C()


@dataclass(frozen=True)
class ParsedFormula:
    text: str
    response: str  # empty if there is none
    fixed: formulaic.Formula
    terms: tuple[tuple[Ingredient, ...], ...]
    group_effects: tuple[tuple[str, bool], ...]  # the column, and whether a row has several members

    def __str__(self) -> str:
        return repr(self.text if len(self.text) < 90 else f"{self.text[:80]} ...")


def parse(text: str, needs_response: bool = True) -> ParsedFormula:
    if not isinstance(text, str):
        raise InputError(f"A formula is text such as 'time ~ age + sex', not {text!r}.")
    parsed = _parse(text)
    if needs_response != bool(parsed.response):
        example = "'time ~ age + sex'" if needs_response else "'~ age + sex'"
        raise InputError(f"Write the formula {text!r} in the form {example}.")
    return parsed


@lru_cache(maxsize=64)
def _parse(text: str) -> ParsedFormula:
    sides = re.fullmatch(r"((?:`[^`]*`|[^~`])*)~(.*)", text, re.DOTALL)
    response, right = (sides[1].strip().strip("`"), sides[2]) if sides else ("", text)
    effects = tuple((name.strip("`"), bool(mm)) for mm, name in GROUP_EFFECT.findall(right))
    try:
        fixed = formulaic.Formula(GROUP_EFFECT.sub("1", right).strip() or "1")
    except (FormulaicError, SyntaxError) as error:
        raise InputError(
            f"Can't read the formula {text!r}: {str(error).splitlines()[0]} Put a name with spaces "
            "in backticks, and write a group effect as (1|country)."
        ) from None
    if not isinstance(fixed, formulaic.SimpleFormula):
        raise InputError(f"The formula {text!r} must have one '~', and '|' only as in (1|country).")
    terms = tuple(tuple(_ingredient(factor, text) for factor in term.factors) for term in fixed)
    return ParsedFormula(text, response, fixed, terms, effects)


def _ingredient(factor: Factor, text: str) -> Ingredient:
    if factor.eval_method is Factor.EvalMethod.LITERAL:
        return Ingredient(())
    if factor.eval_method is Factor.EvalMethod.LOOKUP:
        return Ingredient((factor.expr,), is_lookup=True)
    spelled: dict[str, str] = {}
    try:
        call = ast.parse(sanitize_variable_names(factor.expr, {}, spelled), mode="eval").body
        names = _columns_in(call)
    except SyntaxError:
        raise InputError(
            f"The formula {text!r} may not use {factor.expr!r}. It may use arithmetic, comparisons "
            f"and {', '.join(sorted(FUNCTIONS))}; compute anything else as a column first."
        ) from None
    match call:
        case ast.Call(ast.Name("C"), [ast.Name(name), *_]):
            return Ingredient((spelled.get(name, name),), is_category=True)
    return Ingredient(tuple(dict.fromkeys(spelled.get(name, name) for name in names)))


def _columns_in(node: ast.AST) -> list[str]:
    """The names that an expression reads. Anything not on the allow-lists is a SyntaxError."""
    if isinstance(node, ast.Name | ast.Attribute) and ast.unparse(node) in (
        "contr.sum",
        "contr.helmert",
    ):
        return []
    if isinstance(node, ast.Name):
        return [node.id]
    if isinstance(node, ast.Call) and ast.unparse(node.func) in FUNCTIONS:
        parts: list[ast.AST] = [*node.args, *node.keywords]
    elif isinstance(node, SYNTAX):
        parts = list(ast.iter_child_nodes(node))
    else:
        raise SyntaxError
    return [name for part in parts for name in _columns_in(part)]
