"""The syntax tree of R expressions. Nodes compare by meaning, not by position."""

from dataclasses import dataclass, field

from bglm_cli.errors import NOWHERE, Where


@dataclass(frozen=True)
class Node:
    where: Where = field(default=NOWHERE, compare=False, repr=False, kw_only=True)


@dataclass(frozen=True)
class Name(Node):
    name: str


@dataclass(frozen=True)
class Number(Node):
    value: float


@dataclass(frozen=True)
class Text(Node):
    value: str


@dataclass(frozen=True)
class Logical(Node):
    value: bool | None  # None is NA


@dataclass(frozen=True)
class Call(Node):
    function: str
    arguments: tuple[Node, ...] = ()
    keywords: tuple[tuple[str, Node], ...] = ()


@dataclass(frozen=True)
class Unary(Node):
    operator: str
    operand: Node


@dataclass(frozen=True)
class Binary(Node):
    operator: str
    left: Node
    right: Node


@dataclass(frozen=True)
class Parenthesized(Node):
    inner: Node
