"""Non-linear formulas: arithmetic on linear predictors, in NumPy and in Stan."""

import operator
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from bglm_cli.arrays import Array
from bglm_cli.errors import InputError, listing
from bglm_cli.formula.deparse import deparse
from bglm_cli.formula.parser import MAX_DEPTH
from bglm_cli.formula.syntax import Binary, Call, Name, Node, Unary
from bglm_cli.formula.walk import children, depth, unwrap, variables
from bglm_cli.stan.syntax import Expr, call


@dataclass(frozen=True)
class Operation:
    """An operator or function, in NumPy and as a Stan template."""

    numpy: Callable[..., Array]
    stan: Callable[..., Expr]


_OPERATORS = {
    ("+", 2): Operation(np.add, operator.add),
    ("-", 2): Operation(np.subtract, operator.sub),
    ("*", 2): Operation(np.multiply, operator.mul),
    ("/", 2): Operation(np.divide, operator.truediv),
    ("^", 2): Operation(np.power, partial(call, "pow")),
    ("-", 1): Operation(np.negative, operator.neg),
    ("+", 1): Operation(np.positive, lambda operand: operand),
}
_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "exp": np.exp, "expm1": np.expm1, "log": np.log, "log1p": np.log1p, "log2": np.log2, "log10": np.log10,
    "sqrt": np.sqrt, "square": np.square, "abs": np.abs, "sin": np.sin, "cos": np.cos, "tan": np.tan,
    "atan": np.arctan, "tanh": np.tanh, "inv_logit": special.expit, "logit": special.logit,
    "Phi": special.ndtr, "log1p_exp": lambda x: np.logaddexp(0, x),
}  # fmt: skip
_CALLS = {(name, 1): Operation(function, partial(call, name)) for name, function in _FUNCTIONS.items()} | {
    ("plogis", 1): Operation(special.expit, partial(call, "inv_logit")),
    ("pnorm", 1): Operation(special.ndtr, partial(call, "Phi")),
    ("pow", 2): _OPERATORS["^", 2],
}


@dataclass(frozen=True)
class Applied:
    """An operation with its operands."""

    operation: Operation
    operands: tuple["Expression", ...]


Expression = str | Applied  # a string is the key of a linear predictor


def read_expression(node: Node, nlpars: Mapping[str, str], known: Callable[[Node], str]) -> Expression:
    """`nlpars` gives each parameter's predictor. `known` makes one of any part that holds data alone."""
    if depth(node) > MAX_DEPTH:
        raise InputError(f"the formula chains more than {MAX_DEPTH} operations", node.where)
    node = unwrap(node)
    if not nlpars.keys() & set(variables(node)):
        return known(node)
    if isinstance(node, Name):
        return nlpars[node.name]
    operands = children(node)
    operation = None
    if isinstance(node, Unary | Binary):
        operation = _OPERATORS.get((node.operator, len(operands)))
    elif isinstance(node, Call) and not node.keywords:
        operation = _CALLS.get((node.function, len(operands)))
    if operation is None:
        remedy = f"Use + - * / ^ and {listing((name for name, _ in _CALLS), 30)}."
        raise InputError(f"'{deparse(node)}' cannot be applied to a non-linear parameter", node.where, remedy)
    return Applied(operation, tuple(read_expression(operand, nlpars, known) for operand in operands))


def evaluate_expression(expression: Expression, predictors: Mapping[str, Array]) -> Array:
    """(S, N) its value, from the linear predictors by key."""
    if isinstance(expression, str):
        return predictors[expression]
    with np.errstate(all="ignore"):
        return expression.operation.numpy(*(evaluate_expression(e, predictors) for e in expression.operands))


def stan_expression(expression: Expression, names: Mapping[str, Expr]) -> Expr:
    """The expression in Stan, given that of each linear predictor."""
    if isinstance(expression, str):
        return names[expression]
    return expression.operation.stan(*(stan_expression(e, names) for e in expression.operands))


def predictor_keys(expression: Expression) -> Iterator[str]:
    """The keys of the linear predictors that it reads, with repeats."""
    if isinstance(expression, str):
        yield expression
    else:
        for operand in expression.operands:
            yield from predictor_keys(operand)


def data_variables(node: Node, nlpars: Collection[str]) -> tuple[str, ...]:
    """The names in a non-linear formula that are columns, not parameters."""
    return tuple(name for name in variables(node) if name not in nlpars)
