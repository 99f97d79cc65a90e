"""A commented first spec, guessed from a table's columns."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from bglm_cli.data.columns.column import Column
from bglm_cli.data.columns.inference import kind_of, typed_values
from bglm_cli.data.files.read import read_table
from bglm_cli.data.files.table import DataTable, file_error
from bglm_cli.data.times import Times
from bglm_cli.errors import InputError, Where, as_yaml, listing
from bglm_cli.formula.deparse import deparse
from bglm_cli.formula.syntax import Name
from bglm_cli.spec.data import DataSpec
from bglm_cli.spec.load import spec_from_mapping

MOST_COLUMNS = 200
MOST_PREDICTORS = 3
MOST_FIXED_LEVELS = 8

Role = Literal["measure", "binary", "factor", "group", "time", "unusable"]

_ID_NAME = re.compile(
    r"(.*[_. ])?(u?u?id|pid|subject|subj|sub|participant|respondent|patient|person|case|item|site"
    r"|school|study|experiment|herd|cluster|plot|block|animal|record|code|zip|postcode|mrn|seqn|index"
    r"|row(name)?s?)([_. ]?(id|no|nr|num|number|#))?\.?"
    r"|id[_. ].*|(no|nr|obs)\.?|#|unnamed: 0|\.\.\.1|__index_level_\d__",
    re.I,
)
_RESPONSE_NAME = re.compile(r"y|dv|outcome|response|score|rt", re.I)
# What survey and experiment software records beside the answers, and what only says when a row was taken.
_BOOKKEEPING = re.compile(
    r"status|progress|finished|duration \(in seconds\)|location(lat|long)itude|time_elapsed|year|wave|trial",
    re.I,
)
_SETTING = re.compile(r"`(data\.\w+): (.+?)`(?=[ ,.]|$)")

_LATER_SECTIONS = """
# Coefficients have flat priors by default, as in brms. Bayes factors need proper ones.
# `bglm priors` lists every parameter's prior.
# default_priors: rstanarm  # proper, and scaled to the data
# priors:
#   b: normal(0, 1)

# sampler: {chains: 4, draws: 1000, seed: 1}
"""


@dataclass(frozen=True)
class ColumnSummary:
    """What a column holds, and the part that it could play in a model."""

    name: str
    role: Role
    description: str
    levels: tuple[str, ...] = ()
    is_count: bool = False
    is_design: bool = False  # set by the study rather than measured, so a poor guess at the response


def starter_spec(path: str | Path, folder: str | Path = ".", settings: Sequence[str] = ()) -> str:
    """The text of a spec to be saved in `folder`. `settings` are as for `--set`: `data.sheet=2`."""
    options, table, guesses = _read(path, settings)
    names = [name for name in dict.fromkeys(table.names) if name]
    columns = [_summarise(name, table, options) for name in names[:MOST_COLUMNS]]
    response = _response(columns, table)
    usable = [c for c in columns if c is not response and c.role in ("measure", "binary", "factor", "time")]
    usable.sort(key=lambda c: bool(_BOOKKEEPING.fullmatch(c.name)))
    predictors = usable[: min(MOST_PREDICTORS, len(table.rows) // 5)]
    groups = [f"(1 | {_term(column)})" for column in columns if column.role == "group"][:1]
    formula = f"{_term(response)} ~ {' + '.join([*map(_term, predictors), *groups]) or '1'}"
    stated = options.model_dump(mode="json", exclude_defaults=True, exclude={"path"})
    lines = [
        f"# {table.source.name}: {len(table.rows):,} rows. Its columns:",
        *(f"#   {_term(column)}: {column.description}" for column in columns),
        *([f"#   and {len(names) - MOST_COLUMNS:,} more"] if len(names) > MOST_COLUMNS else []),
        *(f"# {note}" for note in (*table.notes, *guesses)),
        "",
        "data:",
        f"  path: {as_yaml(os.path.relpath(table.source, Path(folder).resolve()))}",
        *(f"  {key}: {as_yaml(value)}" for key, value in stated.items()),
        *_data_hints(response, predictors),
        "",
        "# A guess from the columns' types: edit it to ask your own question.",
        f"formula: {as_yaml(formula)}",
        _family(response),
        *_LATER_SECTIONS.splitlines(),
        *_analysis_hints(predictors),
    ]
    # A line break in a user's text would end a comment and start a key.
    return "".join("".join(c if c.isprintable() else " " for c in line) + "\n" for line in lines)


def _read(path: str | Path, settings: Sequence[str]) -> tuple[DataSpec, DataTable, list[str]]:
    """A spec's columns pick one of several sheets or data frames. Without them the first is taken."""
    options = spec_from_mapping({"data": str(path), "formula": "y ~ 1"}, ".", settings).data
    try:
        table = read_table(options.paths[0], options)
    except InputError as error:
        offered = _SETTING.search(error.remedy)
        if offered and offered[1] in ("data.sheet", "data.object"):
            options, table, guesses = _read(path, [*settings, f"{offered[1]}={offered[2]}"])
            return options, table, [f"{error.problem} This is the first.", *guesses]
        remedy = _SETTING.sub(lambda found: f"`--set {shlex.quote(f'{found[1]}={found[2]}')}`", error.remedy)
        raise InputError(error.problem, error.where, remedy) from None
    if table.lacks_header:
        options, table, _ = _read(path, [*settings, "data.header=false"])
        return (
            options,
            table,
            ["The first row looks like data. `header` also takes a list of the columns' names."],
        )
    return options, table, []


def _summarise(name: str, table: DataTable, options: DataSpec) -> ColumnSummary:
    is_id = bool(_ID_NAME.fullmatch(name) or name.endswith(("ID", "Id")))
    try:
        cells = table.cells(table.position(name, Where()))
        typed = typed_values(Column(name, cells, table, options, is_id))
    except InputError as error:
        place = f"Line {error.where.line}: " if error.where.line else ""
        return ColumnSummary(name, "unusable", f"not usable yet. {place}{error.problem} {error.remedy}")
    values = pd.Series(typed.values if isinstance(typed, Times) else typed)
    present, kind = values.dropna(), kind_of(values)
    distinct = present.nunique()
    missing = f"; {len(values) - len(present):,} missing" if len(present) < len(values) else ""
    if distinct < 2:
        return ColumnSummary(name, "unusable", f"{'one value' if distinct else 'empty'}{missing}")
    if len(present) < len(values) / 2:
        return ColumnSummary(name, "unusable", f"mostly empty{missing}")
    if isinstance(typed, Times):
        return ColumnSummary(
            name,
            "unusable" if table.has("ResponseId") else "time",
            f"dates or times, in {typed.unit}{missing}",
        )
    if is_id and distinct > 2 or kind == "text" and distinct > MOST_FIXED_LEVELS:
        role: Role = "group" if distinct <= len(present) / 2 else "unusable"
        return ColumnSummary(name, role, f"{distinct:,} different labels{missing}")
    if kind == "logical":
        return ColumnSummary(name, "binary", f"TRUE or FALSE{missing}")
    if kind == "text":
        levels = tuple(present.cat.remove_unused_categories().cat.categories)
        role = "unusable" if distinct == len(present) else "binary" if distinct == 2 else "factor"
        return ColumnSummary(
            name, role, f"levels {listing(level[:30] for level in levels)}{missing}", levels, is_design=is_id
        )
    numbers = present.to_numpy()
    whole = bool((numbers == np.round(numbers)).all())
    text = f"{'whole numbers' if whole else 'numbers'} from {numbers.min():g} to {numbers.max():g}{missing}"
    if not np.isfinite(numbers).all() or whole and _numbers_the_rows(numbers):
        return ColumnSummary(name, "unusable", text)
    role = "binary" if whole and (numbers.min(), numbers.max()) == (0, 1) else "measure"
    repeats = present.value_counts()
    is_balanced = whole and repeats.min() == repeats.max() > 1
    is_sorted = (
        whole
        and len(numbers) > 5
        and (
            (np.diff(numbers) >= 0).all() or (np.diff(numbers) != 0).sum() == distinct - 1 < len(numbers) / 2
        )
    )
    return ColumnSummary(
        name, role, text, (), whole and numbers.min() >= 0, is_id or is_balanced or is_sorted
    )


def _numbers_the_rows(numbers: np.ndarray) -> bool:
    """Whether whole numbers are serial ones: all different and close together, or of one great length."""
    if len(np.unique(numbers)) < len(numbers):
        return False
    is_dense = np.ptp(numbers) + 1 <= len(numbers) * (1.25 if len(numbers) >= 20 else 1)
    return bool(
        is_dense
        or numbers.min() >= 1e6
        and len(f"{numbers.min():.0f}") == len(f"{numbers.max():.0f}")
        and len(numbers) >= 20
    )


def _response(columns: list[ColumnSummary], table: DataTable) -> ColumnSummary:
    candidates = [column for column in columns if column.role in ("measure", "binary", "factor")]
    if not candidates:
        found = "\n".join(f"{column.name}: {column.description}" for column in columns[:12])
        problem = "No column could be a response: none holds numbers or a few labels that vary."
        raise file_error(table.source, problem, found)

    def unfitness(column: ColumnSummary) -> tuple[bool, ...]:
        is_given = column.is_design or bool(_BOOKKEEPING.fullmatch(column.name))
        return (
            not _RESPONSE_NAME.fullmatch(column.name),
            is_given,
            column.role == "factor",
            column.role != "measure",
        )

    return min(candidates, key=unfitness)


def _family(response: ColumnSummary) -> str:
    if response.role == "binary":
        return "family: bernoulli"
    if response.role == "factor":
        return "family: categorical  # or cumulative, with the levels in order under data.factors"
    others = "poisson or negbinomial for counts, cumulative for ratings"
    return f"family: gaussian  # or {others if response.is_count else 'student, lognormal, gamma, beta, ...'}"


def _data_hints(response: ColumnSummary, predictors: list[ColumnSummary]) -> list[str]:
    measures = [column for column in (*predictors, response) if column.role == "measure"]
    factors = [column for column in (response, *predictors) if column.levels]
    lines = [f"  # filter: {as_yaml(f'{_term(measures[0])} > 0')}"] if measures else []
    if measures:
        lines += [
            "  # derive:",
            f"  #   {as_yaml(measures[0].name + '_c')}: {as_yaml(f'center({_term(measures[0])})')}",
        ]
    if factors:
        lines.append("  # factors:  # the first level is the reference")
        lines += [f"  #   {as_yaml(column.name)}: {{levels: {as_yaml(column.levels)}}}" for column in factors]
    return lines


def _analysis_hints(predictors: list[ColumnSummary]) -> list[str]:
    lines = []
    if slope := next((column for column in predictors if column.role == "measure"), None):
        lines += ["", "# hypotheses:", f"#   - {as_yaml(f'{_term(slope)} > 0')}"]
    if factor := next((column for column in predictors if column.levels), None):
        lines += [
            "",
            "# effects:",
            f"#   group_means: {{means: {as_yaml(factor.name, in_brackets=True)}, contrast: pairwise}}",
        ]
    return lines


def _term(column: ColumnSummary) -> str:
    return deparse(Name(column.name))
