"""What analyses return to Python: tables, plots and messages, with a display for notebooks and terminals."""

import json
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import pandas as pd

from bglm_cli.analysis.result import record
from bglm_cli.api.process import in_python, require_count, working
from bglm_cli.errors import InputError, suggest
from bglm_cli.report.approximate import marked
from bglm_cli.report.finding import Figure, Finding
from bglm_cli.report.formats import json_bytes
from bglm_cli.report.presentation import restyled
from bglm_cli.report.terminal import render, wrap
from bglm_cli.workflow.fitted import FittedModel

if TYPE_CHECKING:
    import matplotlib.figure

    from bglm_cli.analysis.effects.result import Effects
    from bglm_cli.analysis.hypotheses.testing import Hypotheses
    from bglm_cli.analysis.predict import result as predict
    from bglm_cli.report.contents import ModelReport
    from bglm_cli.report.document import TableElement

T = TypeVar("T")
Named = TypeVar("Named", bound="Effects | Hypotheses")
OfRows = TypeVar("OfRows", bound="predict.PredictionSummary")
PAINTING = threading.RLock()  # matplotlib's settings, which a drawing borrows, belong to the whole process


class Result(Generic[T]):
    """The outcome of an analysis. Printing it, or ending a notebook's cell with it, shows its tables."""

    def __init__(
        self,
        finding: Finding,
        fits: Sequence[FittedModel] = (),
        more_figures: Callable[[], Iterable[Figure]] = tuple,
    ) -> None:
        self._finding, self._fits, self._more_figures = finding, fits, more_figures

    @property
    def value(self) -> T:
        """The typed result behind the tables. Its fields may change between versions."""
        return self._finding.result

    @property
    def table(self) -> pd.DataFrame:
        """The main table, with the columns of the command's CSV file."""
        if result := self._finding.result:
            return self._marked(pd.DataFrame(result.records()))
        return next(iter(self.tables.values()), pd.DataFrame())

    def _marked(self, table: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame(marked(dict(table)), table.index) if self._finding.is_approximate else table

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Every table that the command saves, under the stem of its file."""
        return {t.name: pd.DataFrame(dict(t.columns), copy=True) for t in self._finding.tables if t.name}

    @property
    def diagnostics(self) -> pd.DataFrame:
        """The convergence checks of the fits behind the result, a row for each."""
        return convergence_table(self._fits)

    @property
    def passed(self) -> bool:
        """Whether no check failed, in the analysis or in the fits behind it."""
        return self._finding.passed

    @property
    def failures(self) -> tuple[str, ...]:
        """The checks that failed, each with its advice."""
        return tuple(map(in_python, self._finding.failures))

    @property
    def warnings(self) -> tuple[str, ...]:
        """What deserves a look, though no check failed on it."""
        return tuple(map(in_python, self._finding.warnings))

    @property
    def notes(self) -> tuple[str, ...]:
        """How to read the tables."""
        return tuple(map(in_python, self._finding.notes))

    def to_dict(self) -> dict[str, Any]:
        """What the command prints with `--json`."""
        return json.loads(json_bytes(self._finding.document()))

    @cached_property
    def _figures(self) -> dict[str, Figure]:
        with working():
            return {each.name: each for each in (*self._finding.figures(), *self._more_figures())}

    @property
    def plot_names(self) -> list[str]:
        """The names that `plot` takes."""
        return list(self._figures)

    def plot(self, name: str | None = None, **look: Any) -> "matplotlib.figure.Figure":
        """One of the plots, by default the first. pyplot does not hold it, so it need not be closed.

        Keys of the spec's `plots` section, such as `width="85 mm"`, replace its own.
        """
        from bglm_cli.report.plots.painting import draw

        with PAINTING, working():
            return draw(restyled(self._figure(name), look))

    def plot_table(self, name: str | None = None) -> pd.DataFrame:
        """The numbers that a plot shows, as the command saves them beside it."""
        from bglm_cli.report.plots.numbers import figure_numbers

        return pd.DataFrame(dict(figure_numbers(self._figure(name))))

    def _figure(self, name: str | None) -> Figure:
        if not self._figures:
            raise InputError("This result has nothing to plot.")
        if name is not None and name not in self._figures:
            raise InputError(f"There is no plot '{name}'.", remedy=suggest(str(name), self._figures))
        return self._figures[name or self.plot_names[0]]

    @property
    def table_names(self) -> list[str]:
        """The names that `save_tables`, `to_latex` and `to_markdown` take."""
        return list(self._grids())

    def to_latex(self, *names: str, digits: int | None = None) -> str:
        """The rounded tables, or those named, as LaTeX. `digits` sets the decimals of estimates."""
        return self._written("latex", names, digits).decode()

    def to_markdown(self, *names: str, digits: int | None = None) -> str:
        """The same tables as Markdown."""
        return self._written("markdown", names, digits).decode()

    def save_tables(self, path: str | os.PathLike[str], *names: str, digits: int | None = None) -> Path:
        """Write the same tables to one `.docx`, `.tex` or `.md` file."""
        from bglm_cli.report.paper_tables import SUFFIXES

        path, kinds = Path(path).expanduser(), {f".{suffix}": kind for kind, suffix in SUFFIXES.items()}
        if path.suffix.lower() not in kinds:
            raise InputError(
                f"Tables cannot be saved as '{path.name}'.", remedy="End it with .docx, .tex or .md."
            )
        _write({path: self._written(kinds[path.suffix.lower()], names, digits)})
        return path

    def _grids(self, digits: int | None = None) -> dict[str, "TableElement"]:
        from bglm_cli.report.paper_tables import paper_tables

        require_count("digits", digits, 0)
        tables = (each if digits is None else replace(each, digits=digits) for each in self._finding.tables)
        return paper_tables(replace(self._finding, tables=tuple(tables)))

    def _written(self, kind: str, names: Sequence[str], digits: int | None) -> bytes:
        from bglm_cli.report.paper_tables import table_file

        grids = self._grids(digits)
        if unknown := [name for name in names if name not in grids]:
            raise InputError(f"There is no table '{unknown[0]}'.", remedy=suggest(str(unknown[0]), grids))
        return table_file([grids[name] for name in names or grids], kind)

    def plots(self) -> dict[str, "matplotlib.figure.Figure"]:
        """Every plot, by name."""
        return {name: self.plot(name) for name in self._figures}

    @property
    def _shown(self) -> Finding:
        """The finding without the names of files, since none was written."""
        tables = (replace(table, name="", title=in_python(table.title)) for table in self._finding.tables)
        return replace(self._finding, tables=tuple(tables), notes=self.notes)

    def __repr__(self) -> str:
        messages = [wrap(text, "Warning: ") for text in self.warnings]
        messages += [wrap(text, "Check failed: ") for text in self.failures]
        return "\n\n".join([render(self._shown), *messages])

    def _repr_html_(self) -> str:
        from bglm_cli.report.document import Heading, messages
        from bglm_cli.report.html import html_fragment
        from bglm_cli.report.paper_tables import finding_blocks

        verdicts = messages(self.failures, self.warnings)
        return html_fragment([Heading(self._finding.title), *verdicts, *finding_blocks(self._shown, {})])


class Estimates(Result[Named]):
    """Effects or hypotheses, with the draws behind them."""

    def draws(self) -> pd.DataFrame:
        """A row for each draw of each estimate, as `--keep-draws` writes them."""
        from bglm_cli.report.draw_files import named_draw_tables

        with working():
            tables = named_draw_tables(self.value.named_draws(), self._fits[0].fit)
            parts = [
                pd.DataFrame(dict(labels)).iloc[picks].assign(**lines) for labels, picks, lines in tables
            ]
        return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()


class ByRow(Result[OfRows]):
    """A result with a row for each row of a table."""

    labels: pd.Index | None = None  # the index of the pandas DataFrame whose rows were predicted

    @property
    def table(self) -> pd.DataFrame:
        """The input's columns and the summaries. Rows of a pandas DataFrame keep their index."""
        table = self._as_given(self.value.columns)
        return self._marked(table.drop(columns=[name for name in table.index.names if name in table]))

    def _as_given(self, columns: Mapping[str, Any]) -> pd.DataFrame:
        """A CSV file repeats the input's cells as text. Here they get their types back."""
        predictor, table = self.value.predictor, pd.DataFrame(dict(columns), copy=True)
        dataset, (unit, *names) = predictor.query.dataset, predictor.inputs
        data = (dataset.spec or predictor.copies[0].model.spec).data
        if (held := data.table_in_memory(dataset.source)) is None or data.longer:
            typed = dataset.frame.drop(columns=list(data.derive), errors="ignore").select_dtypes("number")
            typed = typed.loc[table[unit]]
        else:
            positions = table[unit].to_numpy() - 1
            typed = held.take(positions).to_pandas()
            table.index = pd.Index(positions) if self.labels is None else self.labels[positions]
        for name, values in typed.items():
            if (own := f"{name} (data)" if f"{name} (data)" in names else name) in names:
                table[own] = values.array
        return table


class Predictions(ByRow["predict.PredictionSummary"]):
    """A summary of each row's prediction. Its draws are made when they are asked for."""

    def draws(self) -> pd.DataFrame:
        """A row for each draw of each prediction, as `predict --keep-draws` writes them."""
        with working():
            parts = [
                self._as_given(labels).iloc[picks].assign(**lines)
                for labels, picks, lines in self.value.predictor.draw_tables()
            ]
        return pd.concat(parts, ignore_index=True)


class Report:
    """A model's report, in memory."""

    def __init__(self, made: "ModelReport") -> None:
        self._document = made.document
        self.methods: str = made.methods  # a draft of a paper's methods
        self.results = made.results  # and of its results
        self.bibtex = made.bibtex  # the works that the report cites
        self.to_supply = made.to_supply  # what the reporting guidelines still ask of the author
        self.failures = tuple(map(in_python, made.failures))
        self.passed = not made.failures

    @property
    def html(self) -> str:
        """The whole report as one page that works offline."""
        from bglm_cli.report.html import html

        return html(self._document)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write it as `.html`, `.docx` or `.md`, the last with its pictures; or its references as `.bib`."""
        from bglm_cli.report.markdown import markdown

        path = Path(path).expanduser()
        match path.suffix.lower():
            case ".html" | ".htm":
                _write({path: self.html.encode()})
            case ".md":
                pictures = {path.parent / picture.path: picture.png for picture in self._document.pictures}
                _write({path: markdown(self._document).encode()} | pictures)
            case ".docx":
                from bglm_cli.report.word import word

                _write({path: word(self._document)})
            case ".bib":
                _write({path: self.bibtex.encode()})
            case _:
                remedy = "End it with .html, .docx or .md, or with .bib for its references."
                raise InputError(f"A report cannot be saved as '{path.name}'.", remedy=remedy)
        return path

    def __repr__(self) -> str:
        verdict = "passed" if self.passed else "a check failed"
        return f"<bglm report of {self._document.title!r}: {verdict}>"

    def _repr_html_(self) -> str:
        return (
            f'<iframe sandbox srcdoc="{escape(self.html)}" style="width:100%;height:40rem;border:0"></iframe>'
        )


def _write(files: Mapping[Path, bytes]) -> None:
    with working():
        for file, content in files.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)


def convergence_table(fits: Sequence[FittedModel]) -> pd.DataFrame:
    """A row for each convergence check of each fit."""
    rows = [
        {"model": fitted.inputs.label, **record(check), "advice": in_python(check.advice)}
        for fitted in fits
        for check in fitted.diagnosis.checks
    ]
    return pd.DataFrame(rows, columns=["model", "check", "value", "limit", "status", "advice"])
