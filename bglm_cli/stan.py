"""Pieces of a Stan program, as families and terms contribute them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Datum:
    """One entry of the data block. Only `value` may depend on the user's data or names."""

    type: str  # "vector[N]", "array[N] int"
    name: str
    value: Any
    comment: str = ""


@dataclass(frozen=True)
class Fragment:
    functions: tuple[str, ...] = ()  # whole definitions; repeats are written once
    data: tuple[Datum, ...] = ()
    statements: tuple[str, ...] = ()  # of the model block; each may span lines

    def __add__(self, other: "Fragment") -> "Fragment":
        return Fragment(
            tuple(dict.fromkeys(self.functions + other.functions)),
            self.data + other.data,
            self.statements + other.statements,
        )


def join(fragments: Iterable[Fragment]) -> Fragment:
    return sum(fragments, Fragment())
