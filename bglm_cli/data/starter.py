"""A commented first spec, guessed from a table's columns."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import yaml

from bglm_cli.data.columns.column import Column
from bglm_cli.data.columns.inference import kind_of, typed_values
from bglm_cli.data.files.read import read_table
from bglm_cli.data.files.table import Table
from bglm_cli.errors import InputError, Where, listing
from bglm_cli.formula.deparse import deparse
from bglm_cli.formula.syntax import Name
from bglm_cli.spec.data import DataSpec
from bglm_cli.spec.load import spec_from_mapping
from bglm_cli.spec.text import shown

MOST_COLUMNS = 200
MOST_PREDICTORS = 3
MOST_FIXED_LEVELS = 8

Role = Literal["measure", "binary", "factor", "group", "unusable"]

_ID_NAME = re.compile(
    r"(.*[_. ])?(id|subject|subj|participant|patient|item|site|school|study|herd|cluster)([_. ]?(id|no))?",
    re.I,
)
_RESPONSE_NAME = re.compile(r"y|dv|outcome|response|score", re.I)

_LATER_SECTIONS = """
# Coefficients have flat priors by default, as in brms. Bayes factors need proper ones.
# `bglm priors` lists every parameter's prior.
# default_priors: rstanarm  # proper, and scaled to the data
# priors:
#   b: normal(0, 1)

# sampler: {chains: 4, draws: 1000, seed: 1}
"""


@dataclass(frozen=True)
class Survey:
    name: str
    role: Role
    description: str
    levels: tuple[str, ...] = ()
    is_count: bool = False


def starter_spec(path: str | Path, folder: str | Path = ".", settings: Sequence[str] = ()) -> str:
    """The text of a spec to be saved in `folder`. `settings` are as for `--set`: `data.sheet=2`."""
    options = spec_from_mapping({"data": str(path), "formula": "y ~ 1"}, ".", settings).data
    table = read_table(options.paths[0], options)
    names = [name for name in dict.fromkeys(table.names) if name]
    columns = [_survey(name, table, options) for name in names[:MOST_COLUMNS]]
    response = _response(columns, table)
    usable = [c for c in columns if c is not response and c.role in ("measure", "binary", "factor")]
    predictors = usable[: min(MOST_PREDICTORS, len(table.rows) // 5)]
    groups = [f"(1 | {_term(column)})" for column in columns if column.role == "group"][:1]
    formula = f"{_term(response)} ~ {' + '.join([*map(_term, predictors), *groups]) or '1'}"
    stated = options.model_dump(mode="json", exclude_defaults=True, exclude={"path"})
    lines = [
        f"# {table.source.name}: {len(table.rows):,} rows. Its columns:",
        *(f"#   {_term(column)}: {column.description}" for column in columns),
        *([f"#   and {len(names) - MOST_COLUMNS:,} more"] if len(names) > MOST_COLUMNS else []),
        *(f"# {note}" for note in table.notes),
        "",
        "data:",
        f"  path: {_yaml(os.path.relpath(table.source, Path(folder).resolve()))}",
        *(f"  {key}: {_yaml(value)}" for key, value in stated.items()),
        *_data_hints(response, predictors),
        "",
        "# A guess from the columns' types: edit it to ask your own question.",
        f"formula: {_yaml(formula)}",
        _family(response),
        *_LATER_SECTIONS.splitlines(),
        *_analysis_hints(predictors),
    ]
    # A line break in a user's text would end a comment and start a key.
    return "".join("".join(c if c.isprintable() else " " for c in line) + "\n" for line in lines)


def _survey(name: str, table: Table, options: DataSpec) -> Survey:
    is_id = bool(_ID_NAME.fullmatch(name) or name.endswith(("ID", "Id")))
    try:
        cells = table.cells(table.position(name, Where()))
        values = pd.Series(typed_values(Column(name, cells, table, options, is_id)))
    except InputError as error:
        place = f"Line {error.where.line}: " if error.where.line else ""
        return Survey(name, "unusable", f"not usable yet. {place}{error.problem} {error.remedy}")
    present, kind = values.dropna(), kind_of(values)
    distinct = present.nunique()
    missing = f"; {len(values) - len(present):,} missing" if len(present) < len(values) else ""
    if distinct < 2:
        return Survey(name, "unusable", f"{'one value' if distinct else 'empty'}{missing}")
    if len(present) < len(values) / 2:
        return Survey(name, "unusable", f"mostly empty{missing}")
    if is_id and distinct > 2 or kind == "text" and distinct > MOST_FIXED_LEVELS:
        role: Role = "group" if distinct <= len(present) / 2 else "unusable"
        return Survey(name, role, f"{distinct:,} different labels{missing}")
    if kind == "logical":
        return Survey(name, "binary", f"TRUE or FALSE{missing}")
    if kind == "text":
        levels = tuple(present.cat.remove_unused_categories().cat.categories)
        role = "unusable" if distinct == len(present) else "binary" if distinct == 2 else "factor"
        return Survey(name, role, f"levels {listing(level[:30] for level in levels)}{missing}", levels)
    numbers = present.to_numpy()
    whole = bool((numbers == np.round(numbers)).all())
    text = f"{'whole numbers' if whole else 'numbers'} from {numbers.min():g} to {numbers.max():g}{missing}"
    if not np.isfinite(numbers).all() or whole and (np.diff(numbers) == 1).all():
        return Survey(name, "unusable", text)
    role = "binary" if whole and (numbers.min(), numbers.max()) == (0, 1) else "measure"
    return Survey(name, role, text, is_count=whole and numbers.min() >= 0)


def _response(columns: list[Survey], table: Table) -> Survey:
    candidates = [column for column in columns if column.role in ("measure", "binary")]
    if not candidates:
        found = "\n".join(f"{column.name}: {column.description}" for column in columns[:12])
        raise InputError(
            "No column could be a response: none holds numbers that vary.", Where(shown(table.source)), found
        )
    return min(candidates, key=lambda c: (not _RESPONSE_NAME.fullmatch(c.name), c.role != "measure"))


def _family(response: Survey) -> str:
    if response.role == "binary":
        return "family: bernoulli"
    others = "poisson or negbinomial for counts, cumulative for ratings"
    return f"family: gaussian  # or {others if response.is_count else 'student, lognormal, gamma, beta, ...'}"


def _data_hints(response: Survey, predictors: list[Survey]) -> list[str]:
    measures = [column for column in (*predictors, response) if column.role == "measure"]
    factors = [column for column in (response, *predictors) if column.levels]
    lines = [f"  # filter: {_yaml(f'{_term(measures[0])} > 0')}"] if measures else []
    if measures:
        lines += [
            "  # derive:",
            f"  #   {_yaml(measures[0].name + '_c')}: {_yaml(f'center({_term(measures[0])})')}",
        ]
    if factors:
        lines.append("  # factors:  # the first level is the reference")
        lines += [f"  #   {_yaml(column.name)}: {{levels: {_yaml(column.levels)}}}" for column in factors]
    return lines


def _analysis_hints(predictors: list[Survey]) -> list[str]:
    lines = []
    if slope := next((column for column in predictors if column.role == "measure"), None):
        lines += ["", "# hypotheses:", f"#   - {_yaml(f'{_term(slope)} > 0')}"]
    if factor := next((column for column in predictors if column.levels), None):
        lines += [
            "",
            "# effects:",
            f"#   group_means: {{means: {_yaml([factor.name])[1:-1]}, contrast: pairwise}}",
        ]
    return lines


def _term(column: Survey) -> str:
    return deparse(Name(column.name))


def _yaml(value: Any) -> str:
    """One line of YAML, quoted only where it must be."""
    plain = json.loads(json.dumps(value))
    style = '"' if isinstance(plain, str) and not plain.isprintable() else None
    text = yaml.safe_dump(
        plain, default_style=style, default_flow_style=True, allow_unicode=True, width=10**9
    )
    return text.removesuffix("\n...\n").strip()
