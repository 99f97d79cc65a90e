"""Stan expressions that know whether they are vectors, so one formula serves scalars and vectors alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isinf

SUM, PRODUCT, ATOM = range(3)  # how tightly an expression binds

Lines = list[str]


@dataclass(frozen=True)
class Expr:
    """A Stan expression. Python's arithmetic on it writes Stan's, element by element."""

    text: str
    is_vector: bool = False
    binding: int = ATOM

    def __str__(self) -> str:
        return self.text

    def bound(self, binding: int) -> str:
        """Its text, in brackets unless it binds at least this tightly."""
        return self.text if self.binding >= binding else f"({self.text})"

    def __neg__(self) -> "Expr":
        return Expr(f"-{self.bound(ATOM)}", self.is_vector, PRODUCT)

    def __add__(self, other: "ExprOrNumber") -> "Expr":
        return _operate(self, "+", other)

    def __radd__(self, other: float) -> "Expr":
        return _operate(other, "+", self)

    def __sub__(self, other: "ExprOrNumber") -> "Expr":
        return _operate(self, "-", other)

    def __rsub__(self, other: float) -> "Expr":
        return _operate(other, "-", self)

    def __mul__(self, other: "ExprOrNumber") -> "Expr":
        return _operate(self, "*", other)

    def __rmul__(self, other: float) -> "Expr":
        return _operate(other, "*", self)

    def __truediv__(self, other: "ExprOrNumber") -> "Expr":
        return _operate(self, "/", other)

    def __rtruediv__(self, other: float) -> "Expr":
        return _operate(other, "/", self)


ExprOrNumber = Expr | float


def _lift(operand: ExprOrNumber) -> Expr:
    return operand if isinstance(operand, Expr) else Expr(repr(operand))


def literal(number: float) -> Expr:
    """The shortest text that Stan reads as exactly this number."""
    if isinf(number):
        return Expr("positive_infinity()" if number > 0 else "negative_infinity()")
    is_whole = number == int(number) and abs(number) < 1e9
    return Expr(repr(int(number) if is_whole else float(number)))


def vector_of(elements: Sequence[ExprOrNumber]) -> Expr:
    """A vector of these numbers."""
    return Expr(f"[{', '.join(map(str, elements))}]'", True)


def total_of(terms: Sequence[Expr]) -> Expr:
    """The sum of these, or 0."""
    if len(terms) < 2:
        return terms[0] if terms else Expr("0")
    return Expr(" + ".join(map(str, terms)), any(term.is_vector for term in terms), SUM)


def _operate(first: ExprOrNumber, operator: str, second: ExprOrNumber) -> Expr:
    left, right = _lift(first), _lift(second)
    binding = SUM if operator in "+-" else PRODUCT
    if right.is_vector and (operator == "/" or (operator == "*" and left.is_vector)):
        operator = "." + operator
    text = f"{left.bound(binding)} {operator} {right.bound(binding + 1)}"
    return Expr(text, left.is_vector or right.is_vector, binding)


def call(function: str, *arguments: ExprOrNumber) -> Expr:
    """A function that acts on each element."""
    lifted = [_lift(argument) for argument in arguments]
    return Expr(f"{function}({', '.join(map(str, lifted))})", any(each.is_vector for each in lifted))


def reduce(function: str, *arguments: ExprOrNumber) -> Expr:
    """A function that returns one number."""
    return Expr(call(function, *arguments).text)


def density(function: str, variate: ExprOrNumber, *parameters: ExprOrNumber) -> Expr:
    """A `_lpdf`, `_lpmf` or `_lcdf` function, which sums over the elements."""
    return Expr(f"{function}({variate} | {', '.join(map(str, parameters))})")


def either(condition: str, if_true: ExprOrNumber, if_false: ExprOrNumber) -> Expr:
    """Stan's conditional operator."""
    return Expr(f"({condition} ? {if_true} : {if_false})")


def indent(lines: Sequence[str]) -> Lines:
    """The lines, one level deeper."""
    return [f"  {line}" for line in lines]


def loop(index: str, span: str, body: Lines) -> Lines:
    """A `for` loop over a span such as `1:N`."""
    return [f"for ({index} in {span}) {{", *indent(body), "}"]


def choose(*cases: tuple[str, str, Lines]) -> Lines:
    """An if-else chain of (condition, comment, body). An empty condition takes all the rest."""
    lines: Lines = []
    for condition, comment, body in cases:
        opening = ("} else " if lines else "") + (f"if ({condition}) " if condition else "")
        lines += [f"{opening}{{  // {comment}", *indent(body)]
    return [*lines, "}"]
