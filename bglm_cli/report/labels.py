"""The spec's `labels`: what readers see in place of the names of columns, parameters and effects."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from bglm_cli.analysis.summary.description import term_variables
from bglm_cli.data.design import TermVariable
from bglm_cli.errors import InputError, suggest
from bglm_cli.formula.deparse import deparse, quote_name
from bglm_cli.formula.deparse import label as name_of
from bglm_cli.formula.syntax import Call
from bglm_cli.formula.walk import walk
from bglm_cli.model.model import Model
from bglm_cli.spec.presentation import LabelSpec
from bglm_cli.terms.linear import FACTORS

_FIELDS = ("response", "category", "contrast")  # a column of such a name has "(data)" after it in results
_WRAPPERS = ("factor", "as.factor", "ordered", "mo", "mi", "me")
# What a parameter of a special term is, by the start of its name
_TERM_PARAMETERS = {
    "bs": "Linear part of",
    "sds": "Smoothing SD of",
    "sdgp": "SD of",
    "lscale": "Length-scale of",
    "simo": "Share of a step in",
    "meanme": "Mean of the true",
    "sdme": "SD of the true",
}


class Verbatim(str):
    """Text that is final: no label is put into it, even if a column has the same name."""


def _any_of(texts: Iterable[str]) -> str:
    """A pattern for the longest of the texts that fits."""
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"


@dataclass(frozen=True)
class Labels:
    """A model's labels. With none declared, every method but `term` returns its text unchanged."""

    declared: Mapping[str, LabelSpec] = field(default_factory=dict)
    columns: frozenset[str] = frozenset()  # all of the model's, labelled or not
    pieces: Mapping[str, tuple[str, str]] = field(default_factory=dict)  # armdrug -> (arm, drug)
    parameters: Mapping[str, tuple[str, str]] = field(default_factory=dict)  # name -> (kind, predictor)
    responses: tuple[str, ...] = ()

    @classmethod
    def of(cls, *models: Model) -> "Labels":
        """Read off the models what their parameters' names are made of."""
        return cls.merged(
            cls(
                model.spec.labels,
                frozenset((*model.dataset.frame, *(block.label for block in model.groupings))),
                dict(chain(_curves(model), *map(_pieces, term_variables(model)))),
                {q.name: (q.kind, q.scope.label if q.scope else "") for q in model.quantities},
                tuple(submodel.name for submodel in model.submodels),
            )
            for model in models
        )

    @classmethod
    def merged(cls, several: Iterable["Labels"]) -> "Labels":
        """Those of several models. Where they differ, the first wins."""
        own = list(several)[::-1]
        responses = tuple(dict.fromkeys(name for each in own for name in each.responses))
        return cls(
            {name: label for each in own for name, label in each.declared.items()},
            frozenset(responses).union(*(each.columns for each in own)),
            {name: piece for each in own for name, piece in each.pieces.items()},
            {name: kind for each in own for name, kind in each.parameters.items()},
            responses,
        )

    def __bool__(self) -> bool:
        return bool(self.declared)

    def __call__(self, name: str) -> str:
        """The label of a column, an expression of columns, a parameter or an effect."""
        if not self or isinstance(name, Verbatim):
            return name
        if own := self._own(name):
            return own
        if name in self.parameters and name not in self.columns:
            return self.term(name)
        if found := re.fullmatch(r"(?:r|coef)_(.+?)(?:__(.+))?\[(.*),([^,]*)\]", name):  # one level's effect
            group, predictor, level, term = found.groups()
            place = f"{self.product(group)} = {self.level(group, level)}"
            return (
                f"{self.product(term)} ({predictor}, {place})"
                if predictor
                else f"{self.product(term)} ({place})"
            )
        if name in self.pieces or all(part in self._names for part in name.split(":")):
            return self.product(name)
        return self._calls.sub(lambda found: self._own(found[0].strip("`")) or found[0], name)

    def parameter(self, text: str) -> str:
        """The label of a parameter. Any other text stays."""
        return self.term(text) if self and text in self.parameters else text

    def heading(self, key: str) -> str:
        """The label of a key of a result's rows: a column of the data, or a field such as `contrast`."""
        column = key.removesuffix(" (data)")
        return key if key in _FIELDS or self(column) == column else self(column)

    def level(self, column: str, value: str) -> str:
        """The label of one of a column's values. The `category` of a row is a value of the response."""
        if column == "category" and len(self.responses) == 1:
            column = self.responses[0]
        column = column.removesuffix(" (data)")
        return self.declared[column].levels.get(value, value) if column in self.declared else value

    def within(self, text: str) -> str:
        """A phrase of bglm's own, such as `mean of rt at arm = drug`, with labels for its names.

        A column may be called `time` or `change`, so a word counts as a name only where the phrase can have
        one: alone, beside an operator, or after of, by, over and their like.
        """
        if not self or isinstance(text, Verbatim):
            return text
        if (whole := self(text)) != text and (self._own(text) or " " not in text or text in self.parameters):
            return whole
        return self._phrases.sub(self._relabelled, text)

    def term(self, name: str) -> str:
        """A parameter in words, as in `arm: drug × week` or `SD of Days (Subject)`."""
        if own := self._own(name):
            return own
        kind, predictor = self.parameters.get(name, ("", ""))
        prefix, _, rest = name.partition("_")
        if prefix in ("sd", "cor") and "__" in rest:
            group, *terms = rest.split("__")
            what = "SD" if prefix == "sd" else "Correlation"
            return f"{what} of {' and '.join(map(self.product, terms))} ({self.product(group)})"
        if prefix == "bcs" and (specific := re.fullmatch(r"(.*)\[(\d+)\]", rest)):
            response = predictor.partition("_")[2]  # after the threshold's own predictor
            text = f"{self.product(specific[1].removeprefix(f'{response}_'))} at threshold {specific[2]}"
            return f"{text} ({self._loosely(response, '_')})" if response else text
        if prefix in ("b", "bsp") and kind != "family":
            rest = rest.removeprefix(f"{predictor}_")
            text = re.sub(r"^Intercept\[(.*)\]$", r"Threshold \1", rest)
            text = text if text != rest else self._own(f"b_{rest}") or self.product(rest)
            return f"{text} ({self._loosely(predictor, '_')})" if predictor else text
        if prefix in _TERM_PARAMETERS and rest:
            rest = (
                rest if f"{name[:-1]}2" in self.parameters else rest.removesuffix("_1")
            )  # it is the only one
            return f"{_TERM_PARAMETERS[prefix]} {self._loosely(rest, '_')}"
        return "Intercept (centred)" if name == "Intercept_centered" else self._loosely(name, "_")

    def _own(self, name: str) -> str | None:
        return self.declared[name].label if name in self.declared else None

    def _piece(self, piece: str, form: str = "{}: {}") -> str:
        if piece not in self.pieces:
            return self._own(piece) or piece
        variable, level = self.pieces[piece]
        text = self._own(variable) or self._calls.sub(lambda f: self._own(f[0].strip("`")) or f[0], variable)
        return form.format(text, self.level(variable, level)) if level else text

    def product(self, name: str, form: str = "{}: {}") -> str:
        """Parts joined by colons, as in `armdrug:week`. `form` sets a level beside its column."""
        parts = re.findall(rf"(?:^|:)((?:{self._known})(?=:|$)|[^:]*)", name)
        return " × ".join(self._piece(p, form) if p in self._names else self._loosely(p, "_") for p in parts)

    def _loosely(self, name: str, joint: str) -> str:
        """Any name, with labels for the parts that stand between its joints, brackets and commas."""
        pattern = rf"(?<![^{joint}\[(,: ])(?:{self._known})(?![^{joint}\[\]),: ])"
        return re.sub(pattern, lambda found: self._piece(found[0]), name)

    @cached_property
    def _names(self) -> frozenset[str]:
        return frozenset((*self.columns, *self.pieces, *self.declared))

    @cached_property
    def _known(self) -> str:
        return _any_of(self._names)

    @cached_property
    def _calls(self) -> re.Pattern[str]:
        """A labelled column as the argument of a call, as in `log(dose)`."""
        names = _any_of(map(quote_name, self.declared))
        return re.compile(rf"(?:(?<=\()|(?<=, ))(?:{names})(?=[),])(?=[^()]*\))")

    @cached_property
    def _phrases(self) -> re.Pattern[str]:
        names = self._names.union(self.parameters)
        word = rf"(?:{_any_of(names - {'a', 'an', 'the', 'each'})})(?![\w(-])|\w+\([^()]*\)"
        listed = rf"(?:{word})(?:(?:, | and | or )(?:{word})(?! = ))*"
        column = rf"(?:{_any_of(names)})(?::(?:{self._known}))*"
        setting = rf"(?<![\w.:])(?P<column>{column}) = (?P<value>{self._levels}|)"
        setting += rf"(?: against (?P<against>{self._levels}))?"
        after = r"(?<=\bof )|(?<=\bby )|(?<=\bover )|(?<=\blowest )|(?<=\bfixed )"
        alone = rf"(?<![\w.])(?:{_any_of(name for name in self.parameters if '_' in name)})(?![\w\[:])"
        call = r"\b\w+\([^()]*\)"
        sign = "[-−+*/<>]|[<>]="  # as in a hypothesis
        operand = rf"(?:{_any_of(self._names)})(?::(?:{_any_of(self._names)}))*"
        operands = rf"(?<![^ (]){operand}(?= (?:{sign}) )|(?<=[-−+*/<>] ){operand}(?=$|\)| [=&])"
        return re.compile(rf"{setting}|(?P<listed>(?:{after}){listed}|{alone}|{operands}|{call})")

    @cached_property
    def _list_parts(self) -> re.Pattern[str]:
        name = rf"(?:{_any_of(self._names.union(self.parameters))})(?![\w(:.])"
        return re.compile(rf"{name}|\w+\([^()]*\)|, | and | or |[^, ]+|.")

    @cached_property
    def _levels(self) -> str:
        return rf"(?:{_any_of(v for each in self.declared.values() for v in each.levels)})(?![\w]|\.\d)"

    def _relabelled(self, found: re.Match[str]) -> str:
        if found["listed"]:
            parts = self._list_parts.findall(found[0])
            return "".join(part if part.strip(", ") in ("", "and", "or") else self(part) for part in parts)
        column, against = found["column"], found["against"]
        text = f"{self(column)} = {self.level(column, found['value'])}"
        return f"{text} against {self.level(column, against)}" if against else text


def _pieces(part: TermVariable) -> Iterator[tuple[str, tuple[str, str]]]:
    """The names of a variable's columns, each with the variable and the level."""
    node, stem = part.node, name_of(part.node)
    is_wrapped = isinstance(node, Call) and node.function in _WRAPPERS and node.arguments
    variable = name_of(node.arguments[0]) if isinstance(node, Call) and is_wrapped else stem
    if part.vector.kind == "factor":
        if part.contrast in (None, "treatment"):
            yield from ((stem + level, (variable, level)) for level in part.vector.levels)
        else:
            yield from (
                (stem + end, (variable, f"contrast {end.lstrip('.')}")) for end in part.coding().suffixes
            )
    elif part.width > 1:
        yield from ((f"{stem}{k}", (variable, f"column {k}")) for k in range(1, part.width + 1))
    else:
        yield stem, (variable, "")
    if isinstance(node, Call) and node.function in FACTORS:  # brms drops the brackets: bsp_mexsx, sdme_mex
        stems = FACTORS[node.function].label(node), node.function + variable
        yield from ((own, (variable, "")) for own in stems)


def _curves(model: Model) -> Iterator[tuple[str, tuple[str, str]]]:
    """brms's stem for each smooth and process, such as sxz, with the call that it stands for."""
    formulas = (formula for submodel in model.submodels for formula in submodel.outline.formulas)
    for node in (node for formula in formulas for node in walk(formula.right)):
        if isinstance(node, Call) and node.function in ("s", "t2", "gp"):
            names = list(map(name_of, node.arguments))
            stem, call = node.function + "".join(names), f"{node.function}({', '.join(names)})"
            yield stem, (call, "")
            if (by := dict(node.keywords).get("by")) and (factor := model.learned.factors.get(deparse(by))):
                yield from ((stem + name_of(by) + level, (call, level)) for level in factor["levels"])


def check_labels(model: Model) -> None:
    """Refuse a label for a name that nothing has. A parent spec's labels may be for its other children."""
    spec, dataset = model.spec, model.dataset
    if not spec.labels:
        return
    labels = Labels.of(model)
    known = {*labels.columns, *labels.pieces, *labels.parameters, *spec.effects, *spec.data.derive}
    for name, own in spec.labels.items():
        where = spec.where("labels", name)
        if spec.parents and where.file != spec.where().file:
            continue
        if name not in known:
            try:
                dataset.column(name)
            except InputError:
                problem = f"The label for '{name}' matches no column, parameter or effect."
                raise InputError(problem, where, suggest(name, sorted(known))) from None
        if own.levels and name in dataset.frame and hasattr(dataset.frame[name], "cat"):
            values = list(map(str, dataset.frame[name].cat.categories))
            if not set(own.levels) & set(values):  # some may have been filtered out, but hardly all
                first = next(iter(own.levels))
                raise InputError(f"'{name}' has no level '{first}'.", where, suggest(first, values))
