"""Syntax trees and numbers as R prints them."""

import math
import re

from bglm_cli.formula.parser import RESERVED
from bglm_cli.formula.syntax import Binary, Call, Logical, Name, Node, Number, Parenthesized, Text, Unary
from bglm_cli.formula.tokens import NAME
from bglm_cli.formula.walk import chain

_UNSPACED = ("^", ":", "/", "%%", "%/%")


def deparse(node: Node) -> str:
    """A syntax tree as R's deparse() prints it."""
    match node:
        case Name(name):
            return quote_name(name)
        case Number(value):
            return format_number(value)
        case Text(value):
            return _quote(value, '"')
        case Logical(value):
            return "NA" if value is None else str(value).upper()
        case Parenthesized(inner):
            return f"({deparse(inner)})"
        case Unary(operator, operand):
            return operator + deparse(operand)
        case Call(function, arguments, keywords):
            named = [f"{quote_name(keyword)} = {deparse(value)}" for keyword, value in keywords]
            package = f"{node.package}::" if node.package else ""
            return f"{package}{quote_name(function)}({', '.join([*map(deparse, arguments), *named])})"
        case Binary("+" | "-"):
            first, rest = chain(node, ("+", "-"))
            return deparse(first) + "".join(f" {sign} {deparse(operand)}" for sign, operand in rest)
        case Binary(operator, left, right):
            return deparse(left) + (operator if operator in _UNSPACED else f" {operator} ") + deparse(right)
    raise TypeError(f"Not a syntax node: {node!r}")


def label(node: Node) -> str:
    """How a variable appears in parameter names: a plain column goes without backticks."""
    return node.name if isinstance(node, Name) else deparse(node)


def word(node: Node) -> str:
    """An argument that names something, whether it is quoted or not."""
    return node.value if isinstance(node, Text) else label(node)


def quote_name(name: str) -> str:
    """A name, in backticks unless it is syntactic."""
    return name if re.fullmatch(NAME, name) and name not in RESERVED else _quote(name, "`")


def format_number(value: float, digits: int = 15) -> str:
    """At most `digits` significant digits, in fixed notation unless scientific is shorter."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Inf" if value > 0 else "-Inf"
    mantissa, exponent = f"{value + 0.0:.{digits - 1}e}".split("e")  # adding 0 turns -0 into 0
    mantissa = mantissa.rstrip("0").rstrip(".") if "." in mantissa else mantissa
    decimals = max(0, len(mantissa.partition(".")[2]) - int(exponent))
    fixed, scientific = f"{value + 0.0:.{decimals}f}", f"{mantissa}e{exponent}"
    return fixed if len(fixed) <= len(scientific) else scientific


def _quote(text: str, mark: str) -> str:
    escapes = {"\\": "\\\\", "\n": "\\n", "\t": "\\t", "\r": "\\r", mark: "\\" + mark}
    return mark + text.translate(str.maketrans(escapes)) + mark
