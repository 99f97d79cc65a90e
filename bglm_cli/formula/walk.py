"""Looking through a syntax tree, without recursion: a formula may be a sum of thousands of terms."""

import math
from collections.abc import Collection, Iterator

from bglm_cli.formula.syntax import Binary, Call, Name, Node, Parenthesized, Unary

SHORT_LOGICALS = {"T": True, "F": False}
CONSTANTS = {**SHORT_LOGICALS, "pi": math.pi}  # as in R, a column of the same name comes first


def children(node: Node) -> tuple[Node, ...]:
    """The nodes directly under this one."""
    match node:
        case Binary(_, left, right):
            return left, right
        case Unary(_, inner) | Parenthesized(inner):
            return (inner,)
        case Call(_, arguments, keywords):
            return (*arguments, *(value for _, value in keywords))
    return ()


def walk(node: Node) -> Iterator[Node]:
    """Every node, parents first and from left to right."""
    pending = [node]
    while pending:
        node = pending.pop()
        yield node
        pending.extend(reversed(children(node)))


def variables(node: Node) -> tuple[str, ...]:
    """The columns that an expression reads, in order.

    For a formula's right side use `expand(right).variables`, which knows that `p` in `(1 | p | g)` is none.
    """
    nodes = list(walk(node))
    settings = {
        id(value)
        for call in nodes
        if isinstance(call, Call)
        for keyword, value in call.keywords
        if isinstance(value, Name)
        and value.name in SHORT_LOGICALS
        and keyword not in ("x", "by", "gr", "time")
    }
    for call in (each for each in nodes if isinstance(each, Call)):  # a map of neighbours is no column
        maps = [value for keyword, value in call.keywords if keyword in ("M", "xt")]
        maps += call.arguments[:1] if call.function in ("car", "sar", "fcor") and not maps else ()
        settings.update(id(inner) for each in maps for inner in walk(each))
    return tuple(dict.fromkeys(n.name for n in nodes if isinstance(n, Name) and id(n) not in settings))


def chain(node: Node, operators: Collection[str]) -> tuple[Node, list[tuple[str, Node]]]:
    """`a + b - c` as `a` and `[("+", b), ("-", c)]`."""
    rest = []
    while isinstance(node, Binary) and node.operator in operators:
        rest.append((node.operator, node.right))
        node = node.left
    return node, rest[::-1]


def operands(node: Node, operator: str) -> list[Node]:
    """`a:b:c` as `[a, b, c]`."""
    first, rest = chain(node, (operator,))
    return [first, *(operand for _, operand in rest)]


def unwrap(node: Node) -> Node:
    """The node without any parentheses around it."""
    while isinstance(node, Parenthesized):
        node = node.inner
    return node


def depth(node: Node) -> int:
    """The number of levels in the tree."""
    level, count = [node], 0
    while level:
        level, count = [child for parent in level for child in children(parent)], count + 1
    return count
