"""The one place that labels a result as approximate: in its title, facts, JSON, tables and figures."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial

from bglm_cli.errors import listing
from bglm_cli.report.finding import APPROXIMATE, Figure, Finding, Table, TableColumns

FACT = "Approximate"
ALGORITHM_NAMES = {"laplace": "the Laplace approximation", "pathfinder": "Pathfinder"}


def labelled_approximate(finding: Finding, algorithms: Mapping[str, str | None]) -> Finding:
    """The finding, labelled if it rests on any approximate fit. `algorithms` has each model's, by name."""
    used = {model: ALGORITHM_NAMES[own] for model, own in algorithms.items() if own in ALGORITHM_NAMES}
    if not used or finding.is_approximate:
        return finding
    origin: dict[str, object] = {}
    if len(algorithms) == 1:
        ways, origin["algorithm"] = listing(used.values()), next(iter(algorithms.values()))
    else:
        by_way = {way: [model for model in used if used[model] == way] for way in used.values()}
        ways = " and ".join(f"{way} (for {listing(models)})" for way, models in by_way.items())
        origin["algorithms"] = dict(algorithms)
    how = f"from {ways}, corrected by importance sampling."
    return replace(
        finding,
        title=finding.title and f"{finding.title} (approximate)",
        json={**finding.json, APPROXIMATE: True, **origin},
        tables=tuple(_table(table, f"{FACT}: {how}") for table in finding.tables),
        facts=((FACT, f"{how} Confirm with NUTS before publishing."), *finding.facts),
        figures=partial(_figures, finding.figures),
    )


def figures_like(finding: Finding, figures: Callable[[], Iterable[Figure]]) -> Callable[[], Iterable[Figure]]:
    """Further figures of a finding's result, labelled if it is."""
    return partial(_figures, figures) if finding.is_approximate else figures


def marked(columns: TableColumns) -> TableColumns:
    """With a last column that is true on every row. A column of the user's keeps its name."""
    name = APPROXIMATE
    while name in columns:
        name = f".{name}"
    return {**columns, name: [True] * len(next(iter(columns.values())))} if columns else columns


def _table(table: Table, note: str) -> Table:
    columns = marked(table.columns) if table.name else table.columns
    return replace(table, columns=columns, note=f"{table.note} {note}".strip())


def _figures(figures: Callable[[], Iterable[Figure]]) -> Iterator[Figure]:
    return (replace(figure, is_approximate=True) for figure in figures())
