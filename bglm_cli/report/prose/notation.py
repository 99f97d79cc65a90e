"""Mathematical notation as a small tree, which MathML, LaTeX and plain text are all written from."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Symbol:
    """A letter, set in italics."""

    text: str


@dataclass(frozen=True)
class Word:
    """Upright text. Whatever comes from a user is one of these."""

    text: str


@dataclass(frozen=True)
class Indexed:
    base: "Math"
    index: "Math"


Math = Symbol | Word | Indexed | str | tuple["Math", ...]  # a str is an operator or a bracket


@dataclass(frozen=True)
class Equation:
    left: Math
    relation: str
    terms: tuple[Math, ...]  # a sum, so a line may break between them


def separated(parts: Iterable[Math], operator: Math = ",") -> tuple[Math, ...]:
    return tuple(piece for part in parts for piece in (operator, part))[1:]


def applied(function: str, *arguments: Math) -> Math:
    return Word(function), "(", separated(arguments), ")"


def indexed(base: Math, *indices: Math) -> Math:
    return Indexed(base, separated(indices)) if indices else base
