"""Parse a model formula into its response, its fixed terms and its group effects."""

import re
from dataclasses import dataclass
from functools import lru_cache
from math import prod

import formulaic
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode, Term, Token

from bayescop.data.expressions import Ingredient, Rewriter
from bayescop.data.limits import check_size
from bayescop.errors import InputError

GROUP_EFFECT = re.compile(
    r"(?:^|(?<=\+))\s*\(\s*1\s*\|\s*(mm\()?\s*(`[^`]+`|[^()`|+:*/]+?)\s*(?(1)\))\s*\)(?=\s*(?:[-+]|$))"
)


@dataclass(frozen=True)
class ParsedFormula:
    text: str
    response: str  # empty if there is none
    terms: tuple[tuple[Ingredient, ...], ...]
    group_effects: tuple[tuple[str, bool], ...]  # the column, and whether a row has several members
    rewriter: Rewriter

    @property
    def fixed(self) -> formulaic.SimpleFormula:
        """The fixed terms, in the rewriter's stand-ins."""
        return formulaic.SimpleFormula([Term([x.factor for x in term]) for term in self.terms])

    def __str__(self) -> str:
        return _brief(self.text)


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
    effects = {name.strip("`"): bool(mm) for mm, name in GROUP_EFFECT.findall(right)}
    right = GROUP_EFFECT.sub(" 1", right).strip() or "1"
    try:
        count = _count_terms(DefaultFormulaParser().get_ast(right), text)
        check_size(count, "terms to expand", f"The formula {_brief(text)}", "Use fewer interactions.")
        fixed = formulaic.Formula(right)
    except InputError:
        raise
    except Exception as error:  # formulaic's parser fails in many ways on malformed text
        raise InputError(
            f"Can't read the formula {_brief(text)}: {str(error).partition('\n')[0]} Put a name with "
            "spaces in backticks, and add a group effect as a term of its own, like + (1|country)."
        ) from None
    if not isinstance(fixed, formulaic.SimpleFormula):
        raise InputError(f"The formula {text!r} must have one '~', and '|' only as in (1|country).")
    rewriter = Rewriter(text)
    terms = tuple(tuple(map(rewriter.ingredient, term.factors)) for term in fixed)
    if response in (*rewriter.columns, *effects):
        raise InputError(f"The formula {_brief(text)} has {response!r} on both sides. Drop it on the right.")
    if slashed := [name for name in effects if "/" in name]:
        raise InputError(f"Rename the column {slashed[0]!r}: a group effect's name can't hold a '/'.")
    return ParsedFormula(text, response, terms, tuple(effects.items()), rewriter)


def _count_terms(root: ASTNode | Token | None, text: str) -> int:
    """At most how many terms formulaic would go through, found without expanding them."""
    nodes, counts = [root], dict[int, int]()
    for node in nodes:  # not by recursion, since a long sum is a deep tree
        nodes += node.args if isinstance(node, ASTNode) else []
    for node in reversed(nodes):
        if not isinstance(node, ASTNode):
            counts[id(node)] = 1
            continue
        sizes, symbol = [counts[id(x)] for x in node.args], node.operator.symbol
        if symbol == ".":
            raise InputError(f"Name the columns in the formula {_brief(text)}, in place of '.'.")
        if symbol in ("**", "^"):
            if sizes[0] == 1:
                raise InputError(
                    f"In the formula {_brief(text)}, {symbol} crosses a sum of terms with itself, and "
                    "does nothing to one term. For a square, write I(x**2)."
                )
            count = sizes[0] ** min(int(str(node.args[1])), 40)
        else:
            count = {":": prod(sizes), "*": prod(sizes) + sum(sizes)}.get(symbol, sum(sizes))
        counts[id(node)] = min(count, 10**12)
    return max(counts.values())


def _brief(text: str) -> str:
    return repr(text if len(text) < 90 else f"{text[:80]} ...")
