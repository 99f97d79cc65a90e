"""Sorting a spec's formulas: which are responses, and which belong to a response's other parameters."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from bglm_cli.errors import InputError, Where
from bglm_cli.families.registry import parse_family
from bglm_cli.formula.deparse import label
from bglm_cli.formula.formulas import Formula, parse_formula
from bglm_cli.formula.syntax import Name, Node
from bglm_cli.formula.terms import RightSide, expand
from bglm_cli.formula.walk import children, operands, variables
from bglm_cli.spec.schema import Spec
from bglm_cli.terms.calls import is_call
from bglm_cli.terms.nonlinear import data_variables


@dataclass(frozen=True)
class Outline:
    """One response and its formulas."""

    node: Node
    formula: Formula
    family: str
    family_where: Where
    dpars: dict[str, Formula] = field(default_factory=dict)
    nlpars: dict[str, Formula] = field(default_factory=dict)

    @property
    def label(self) -> str:
        """The response's name in the names of parameters."""
        return label(self.node)

    @property
    def predictor_columns(self) -> dict[str, Where]:
        """The columns on the right sides, each with a place that names it."""
        main = self.formula
        names = data_variables(main.right, self.nlpars) if self.nlpars else expand(main.right).variables
        columns = dict.fromkeys(names, main.where)
        for formula in (self.dpars | self.nlpars).values():
            columns |= dict.fromkeys(expand(formula.right).variables, formula.where)
        return columns

    @property
    def columns(self) -> dict[str, Where]:
        """The columns on both sides, each with a place that names it."""
        left = (name for node in (self.node, *self.formula.additions) for name in variables(node))
        return dict.fromkeys(left, self.formula.where) | self.predictor_columns

    @property
    def nodes(self) -> list[Node]:
        """The response and every right side."""
        formulas = (self.formula, *self.dpars.values(), *self.nlpars.values())
        return [self.node, *(formula.right for formula in formulas)]

    @property
    def linear_sides(self) -> list[RightSide]:
        """The right sides that are linear predictors, expanded into terms."""
        formulas = [*([] if self.nlpars else [self.formula]), *self.dpars.values(), *self.nlpars.values()]
        return [expand(formula.right) for formula in formulas]

    @property
    def complete_columns(self) -> set[str]:
        """Those that no row may lack: all but what mi() imputes, and an interval's upper end."""
        additions = self.formula.additions
        nodes = [] if any(is_call(call, "mi") for call in additions) else [self.node]
        for call in additions:
            nodes += children(call)[:1] if call.function == "cens" and call.arguments else [call]
        names = {name for node in nodes for name in variables(node)}
        names.update(data_variables(self.formula.right, self.nlpars) if self.nlpars else ())
        for side in self.linear_sides:
            terms = tuple(tuple(node for node in term if not is_call(node, "mi")) for term in side.terms)
            names.update(replace(side, terms=terms).variables)
        return names

    def dpar_names(self) -> list[str]:
        """The family's parameters other than the mean."""
        family = parse_family(self.family, self.family_where)
        return [dpar.name for dpar in family.parameters if not dpar.is_mean]

    def has_dpar(self, name: str) -> bool:
        """Whether a formula for this name would belong to this response."""
        is_categorical = parse_family(self.family, self.family_where).kind in ("categorical", "multinomial")
        return name in self.dpar_names() or (is_categorical and name.startswith("mu"))


def outline_spec(spec: Spec) -> tuple[Outline, ...]:
    """A formula for a family's or a non-linear parameter belongs to the response formula before it."""
    outlines: list[Outline] = []
    latest: list[Outline] = []
    for number, text in enumerate(spec.formula):
        formula = parse_formula(text, spec.where("formula", number))
        if claims := list(_claims(formula, latest, spec.nonlinear)):
            for formulas, name in claims:
                if name in formulas:
                    raise InputError(f"{name} has two formulas", formula.where, "Keep one.")
                formulas[name] = formula
            continue
        latest = []
        for node in formula.responses:
            if any(node == outline.node for outline in outlines):
                raise InputError(f"the response {label(node)} has two formulas", formula.where, "Keep one.")
            index = min(len(outlines), len(spec.family) - 1)
            latest.append(Outline(node, formula, spec.family[index], spec.where("family", index)))
            parse_family(latest[-1].family, latest[-1].family_where)
            outlines.append(latest[-1])
    _check_counts(spec, outlines)
    return tuple(outlines)


def _claims(formula: Formula, latest: list[Outline], nonlinear: bool) -> Iterator[tuple[dict, str]]:
    if formula.additions or len(formula.responses) > 1:
        return
    parts = operands(formula.responses[0], "+")  # a + b ~ 1 is two formulas
    names = [part.name for part in parts if isinstance(part, Name)]
    for outline in latest if len(names) == len(parts) else ():
        used = variables(outline.formula.right) if nonlinear else ()
        if all(outline.has_dpar(name) or name in used for name in names):
            yield from ((outline.nlpars if name in used else outline.dpars, name) for name in names)


def _check_counts(spec: Spec, outlines: list[Outline]) -> None:
    if len(spec.family) not in (1, len(outlines)):
        problem = f"there are {len(spec.family)} families for {len(outlines)} response(s)"
        raise InputError(problem, spec.where("family"), "Give one family, or one for each response in order.")
    if spec.nonlinear and not outlines[0].nlpars:
        remedy = "List a formula for each parameter after the first formula, such as `a ~ 1`."
        raise InputError("the non-linear formula has no parameters", spec.where("nonlinear"), remedy)
    if spec.rescor and len(outlines) == 1:
        raise InputError("rescor needs several responses", spec.where("rescor"), "Remove it.")
