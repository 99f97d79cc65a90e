"""Collects the names, data and statements of a Stan program that is meant to be read, and lays them out."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from textwrap import wrap
from typing import Any

import numpy as np

from bglm_cli.stan import Datum, called_functions, function_name
from bglm_cli.stan.names import comment_text, identifier
from bglm_cli.stan.syntax import Expr, Lines, indent, loop

_WIDTH = 100


class Writer:
    """A Stan program under construction. Every name and comment passes through it, and is made safe there."""

    def __init__(self, n_rows: int, columns: Iterable[str] = ()) -> None:
        """`columns` are the user's, whose names the row count and the row index make way for."""
        self.header: Lines = []
        self.data: list[Datum] = []
        self.parameters: Lines = []
        self.transformed: Lines = []
        self.priors: Lines = []
        self.likelihood: Lines = []
        self.generated: Lines = []
        self.generated_by_row: Lines = []  # the body of a loop that ends the generated quantities
        self._functions: dict[str, str] = {}
        self._stems: dict[tuple[str, object], str] = {}
        self._taken: set[str] = set()
        self._kept: dict[str, str] = {}
        self._data_called: dict[tuple[str, str], list[Datum]] = defaultdict(list)
        avoided = set(columns)
        self.row = self.name(next((name for name in ("n", "i") if name not in avoided), "row_number"))
        self.n_rows = self.datum("int<lower=1>", "N_rows" if "N" in avoided else "N", n_rows, "rows")

    def name(self, text: str) -> str:
        """A new identifier, as like `text` as it can be."""
        name = stem = identifier(text)
        number = 1
        while name in self._taken:
            number += 1
            name = identifier(f"{stem.rstrip('_')[:50]}_{number}")
        self._taken.add(name)
        return name

    def kept_name(self, text: str) -> str:
        """The same identifier for the same text each time, so that it can be set aside before it is used."""
        if text not in self._kept:
            self._kept[text] = self.name(text)
        return self._kept[text]

    def offer(self, definitions: Iterable[str]) -> None:
        """Functions that the program may call. Only those that it does call are written."""
        for definition in definitions:
            self._functions.setdefault(function_name(definition), definition)
            self._taken.add(function_name(definition))

    def function_stem(self, text: str, meaning: object) -> str:
        """What the names of some functions start with: the same for the same `meaning`, and otherwise new."""
        if (text, meaning) not in self._stems:
            number = sum(own == text for own, _ in self._stems) + 1
            self._stems[text, meaning] = text if number == 1 else f"{text}_{number}"
        return self._stems[text, meaning]

    def datum(self, stan_type: str, text: str, value: Any, comment: str = "") -> str:
        """Declares an entry of the data block, unless the same one is there, and returns its name."""
        earlier = self._data_called[stan_type, text]
        for datum in earlier:
            if np.array_equal(datum.value, value):
                return datum.name
        name = self.name(text)
        comment = comment or ("" if name == text else text)
        earlier.append(Datum(stan_type, name, value, comment_text(comment)))
        self.data.append(earlier[-1])
        return name

    def column(self, text: str, values: Any, comment: str = "") -> Expr:
        """Data with a number for each row."""
        return Expr(self.datum(f"vector[{self.n_rows}]", text, values, comment), True)

    def integers(self, text: str, values: Any, bounds: str, comment: str = "") -> Expr:
        """Data with an integer for each row; `bounds` is as in "lower=0"."""
        stan_type = f"array[{self.n_rows}] int<{bounds}>"
        return Expr(self.datum(stan_type, text, np.asarray(values, np.int64), comment), True)

    def matrix(self, text: str, values: Any, comment: str = "") -> str:
        """Data with several numbers for each row."""
        return self.datum(f"matrix[{self.n_rows}, {values.shape[1]}]", text, values, comment)

    def define(self, stan_type: str, name: str, value: object, comment: str = "") -> Expr:
        """Adds a transformed parameter, under a name that this writer gave."""
        self.transformed += [*comments(comment), f"{stan_type} {name} = {value};"]
        return Expr(name, stan_type.startswith("vector"))

    def define_by_row(self, text: str, value: Expr, comment: str = "") -> Expr:
        """Adds a transformed parameter with a value for each row, or with one value that all rows share."""
        return self.define(
            f"vector[{self.n_rows}]" if value.is_vector else "real", self.name(text), value, comment
        )

    def at_row(self, variable: Expr) -> Expr:
        """The variable's value inside `for_each_row`."""
        return Expr(f"{variable}[{self.row}]") if variable.is_vector else variable

    def for_each_row(self, body: Lines) -> Lines:
        """A loop over the rows."""
        return loop(self.row, f"1:{self.n_rows}", body)

    def code(self, saves_derived: bool = True) -> str:
        """The program. Without `saves_derived` it has the same density, but saves only its parameters."""
        generated = self.generated + (
            self.for_each_row(self.generated_by_row) if self.generated_by_row else []
        )
        blocks = {
            "data": [commented(f"{each.type} {each.name};", each.comment) for each in self.data],
            "parameters": self.parameters,
            "transformed parameters": self.transformed if saves_derived else [],
            "model": ([] if saves_derived else self.transformed) + self.priors + self.likelihood,
            "generated quantities": generated if saves_derived else [],
        }
        statements = re.sub(r"//.*", "", "\n".join(line for lines in blocks.values() for line in lines))
        functions = "\n".join(called_functions(statements, self._functions.values())).splitlines()
        lines = list(self.header)
        for name, body in ({"functions": functions} | blocks).items():
            lines += [f"{name} {{", *indent(body), "}"] if body else []
        return "".join(f"{part}\n" for line in lines for part in _wrapped(line))


def comments(text: str) -> Lines:
    """A comment on a line of its own; nothing if there is no text."""
    return [f"// {comment_text(text)}"] if text else []


def commented(statement: str, text: str) -> str:
    """A statement with any comment after it."""
    return "  ".join([statement, *comments(text)])


def _wrapped(line: str) -> Sequence[str]:
    """Breaks a long line at its outermost sums or commas, and moves a long comment above its statement."""
    if len(line) <= _WIDTH:
        return [line]
    margin = line[: len(line) - len(line.lstrip())]
    statement, _, comment = (part.strip() for part in line.partition("//"))
    if comment:
        above = wrap(comment, _WIDTH, initial_indent=f"{margin}// ", subsequent_indent=f"{margin}// ")
        return [*above, *(_wrapped(margin + statement) if statement else ())]
    depths = np.cumsum([(each in "([") - (each in ")]") for each in statement])
    breaks = {  # the lower the rank, the better the place
        found.start(): (depths[found.start()], rank)
        for rank, pattern in enumerate((r" (?=[-+?:] )|(?<=[,|]) ", r"(?<= =) ", r" (?=\.?[*/] )"))
        for found in re.finditer(pattern, statement)
        if rank != 1 or len(line) - found.end() + 4 <= _WIDTH  # after `=` only if the rest then fits
    }
    parts, start, lead = [], 0, margin
    while len(lead) + len(statement) - start > _WIDTH:
        later = sorted(at for at in breaks if at > start)
        fitting = [at for at in later if start + 10 < at <= start + _WIDTH - len(lead)] or later[:1]
        if not fitting:
            break
        end = min(reversed(fitting), key=lambda at: breaks[at])
        parts.append(lead + statement[start:end])
        start, lead = end + 1, margin + "    "
    return [*parts, lead + statement[start:]]
