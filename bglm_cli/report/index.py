"""What sums up several models: the page that lists them, and their coefficients side by side."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from bglm_cli.analysis.effects.grid import short_label
from bglm_cli.errors import BROKEN, CHECK_FAILED, DONE, WRONG_INPUT
from bglm_cli.report.approximate import labelled_approximate
from bglm_cli.report.document import Cell, Document, Element, Message, TableElement, Tone
from bglm_cli.report.finding import APPROXIMATE, Finding, Table
from bglm_cli.report.formats import is_missing
from bglm_cli.report.labels import Labels
from bglm_cli.report.prose.wording import counted, in_words, percent, with_interval
from bglm_cli.report.rounding import fixed, shared_decimals
from bglm_cli.spec.schema import INTERVAL_NAMES
from bglm_cli.terms.parameters import KINDS

Documents = Mapping[str, Mapping[str, Any]]  # what `--json` prints of one model, by command
Rows = dict[str, dict[str, Mapping[str, Any]]]  # by the row's name, and then by model
Texts = Sequence[Sequence[str]]
FIELDS = ("median", "mean", "sd", "ci_low", "ci_high")
_OUTCOMES: dict[int, tuple[str, Tone]] = {
    DONE: ("passed", "good"),
    CHECK_FAILED: ("a check failed", "bad"),
    BROKEN: ("not finished", "bad"),
    WRONG_INPUT: ("refused", "bad"),
}


@dataclass(frozen=True)
class Listed:
    """One model of the index."""

    label: str
    link: str  # to its report, if it has one
    status: int
    message: str = ""
    fit: Mapping[str, Any] | None = None  # as `bglm fit --json` prints it
    warnings: int = 0


def index_page(entries: Sequence[Listed], tables: Iterable[TableElement] = ()) -> Document:
    """The verdict, the list of models, and a section for each table that sets them side by side."""
    failed = [entry for entry in entries if entry.status != DONE]
    verdict = [Message("bad", entry.label, entry.message or _OUTCOMES[entry.status][0]) for entry in failed]
    if not failed:
        verdict.append(Message("good", "Passed", "No model failed a check."))
    if warned := [entry.label for entry in entries if entry.warnings]:
        verdict.append(Message("warning", "Warnings", f"Read those in the report of {in_words(warned, 20)}."))
    rows = [_row(entry) for entry in entries]
    listing = TableElement("", ("Model", "Outcome", "Formula", "Rows"), (False, False, False, True), rows)
    sections: dict[str, Sequence[Element]] = {"Verdict": verdict, "Models": [listing]}
    sections |= {table.title: [replace(table, title="")] for table in tables}
    subtitle = f"{counted(len(entries), 'model')}, of which {len(entries) - len(failed):,} passed"
    return Document("Models", subtitle, sections)


def _row(entry: Listed) -> list[Cell]:
    outcome, tone = _OUTCOMES[entry.status]
    if entry.status == DONE and entry.warnings:
        outcome, tone = f"passed, with {counted(entry.warnings, 'warning')}", "warning"
    if entry.fit and entry.fit.get(APPROXIMATE):
        outcome += " (approximate)"
    model = entry.fit["model"] if entry.fit else None
    described = ("\n".join(model["formula"]), f"{model['data']['rows_used']:,}") if model else ("", "")
    return [Cell(entry.label, entry.link), Cell(outcome, tone=tone), *map(Cell, described)]


@dataclass(frozen=True)
class _Layout:
    """What several models' tables have in common."""

    labels: Labels
    digits: int | None
    note: str

    def table(self, title: str, heading: str, models: Sequence[str], rows: Rows, foot: Texts = ()) -> Table:
        """Medians with their intervals, a column for each model. `foot` holds rows of plain text."""
        spreads = [
            min(filter(None, (row.get("sd") for row in own.values())), default=None) for own in rows.values()
        ]
        decimals = shared_decimals(spreads) if self.digits is None else [self.digits] * len(rows)
        lines = [
            [name, *(_estimate(own.get(model), places) for model in models)]
            for (name, own), places in zip(rows.items(), decimals, strict=True)
        ]
        shown = {f"column {number}": text for number, text in enumerate((heading, *models))}
        columns = dict(zip(shown, zip(*lines, *foot, strict=True), strict=False))
        return Table("", title, columns, shown, note=self.note)


def side_by_side(models: Mapping[str, Documents], labels: Labels, digits: int | None = None) -> Finding:
    """The coefficients of several models, their ratios, and the effects that their specs declare."""
    fits = {name: documents["fit"] for name, documents in models.items()}
    levels = [f"{percent(fit['interval'])} {INTERVAL_NAMES[fit['interval_type']]}" for fit in fits.values()]
    stage = "Prior" if all(fit["sampler"]["prior_only"] for fit in fits.values()) else "Posterior"
    layout = _Layout(labels, digits, f"{stage} medians, with {' or '.join(dict.fromkeys(levels))} intervals.")
    listed = [(model, row) for model, fit in fits.items() for row in fit["parameters"]]
    listed = [pair for kind in KINDS if kind != "centered" for pair in listed if pair[1]["kind"] == kind]
    saved = _gathered((row["name"], model, row) for model, row in listed)
    columns = {"name": list(saved)} | {
        f"{model}: {field}": [own.get(model, {}).get(field) for own in saved.values()]
        for model in fits
        for field in FIELDS
    }
    names = {name: labels.parameter(name) for name in saved}
    if len(set(names.values())) < len(names):  # two rows must not merge for having one label
        names = {name: name if text == name else f"{text} [{name}]" for name, text in names.items()}
    coefficients = {names[name]: own for name, own in saved.items()}
    ratios = _gathered(
        (f"{names.get(row['name'], row['name'])} ({row['kind']})", model, row)
        for model, fit in fits.items()
        for row in fit["ratios"]
    )
    effects = _gathered(pair for model, own in models.items() for pair in _effects(model, own, labels))
    foot = _foot(list(fits.values()), labels) + [["Interval", *levels]] * (len(set(levels)) > 1)
    tables = (
        Table("coefficients", "", columns),
        layout.table("Coefficients", "", list(fits), coefficients, foot if fits else ()),
        layout.table("Ratios", "", list(fits), ratios),
        layout.table("Effects", "", list(fits), effects),
    )
    finding = Finding("", "Models side by side", {"models": list(fits), "coefficients": columns}, tables)
    return labelled_approximate(finding, {name: fit["sampler"]["algorithm"] for name, fit in fits.items()})


def _gathered(cells: Iterable[tuple[str, str, Mapping[str, Any]]]) -> Rows:
    rows: Rows = {}
    for name, model, row in cells:
        rows.setdefault(name, {})[model] = row
    return rows


def _effects(
    model: str, documents: Documents, labels: Labels
) -> Iterator[tuple[str, str, Mapping[str, Any]]]:
    """The rows of declared effects. Those of two models meet if they have one name and place."""
    found = documents.get("effects", {})
    for effect in found.get("effects", ()) if found.get("declared") else ():
        for row in (*effect["rows"], *effect.get("contrasts", ())):
            keys = [key for key in takewhile("name".__ne__, row) if key != "contrast"]
            settings = (f"{labels.heading(k)} = {labels.level(k, short_label(row[k]))}" for k in keys)
            place = ", ".join(filter(None, (row.get("contrast"), *settings)))
            measure = f" ({effect['measure'].replace('_', ' ')})" if "contrast" in row else ""
            yield labels(effect["name"]) + f": {place}" * bool(place) + measure, model, row


def _foot(fits: Sequence[Mapping[str, Any]], labels: Labels) -> list[list[str]]:
    responses = [fit["model"]["responses"] for fit in fits]
    verdicts = ["yes" if fit["diagnostics"]["passed"] else "NO" for fit in fits]
    return [
        ["Response", *("\n".join(labels(each["name"]) for each in own) for own in responses)],
        ["Family", *("\n".join(f"{r['family']} ({r['links']['mu']})" for r in own) for own in responses)],
        ["Rows", *(f"{fit['model']['data']['rows_used']:,}" for fit in fits)],
        *[["Passed its checks" if any(APPROXIMATE in fit for fit in fits) else "Converged", *verdicts]]
        * ("NO" in verdicts),
    ]


def _estimate(row: Mapping[str, Any] | None, decimals: int | None) -> str:
    ends: list[Any] = [row[key] for key in ("median", "ci_low", "ci_high")] if row else [None]
    if any(map(is_missing, ends)):
        return ""
    return (
        with_interval(*ends)
        if decimals is None
        else "{} [{}, {}]".format(*(fixed(x, decimals) for x in ends))
    )
