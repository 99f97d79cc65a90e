"""From a spec and its table to a model."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bglm_cli.data.encoder_state import EncoderState
from bglm_cli.data.files.read import read_table
from bglm_cli.data.prepare import Dataset, prepare, source_columns
from bglm_cli.data.slips import recoded_columns
from bglm_cli.errors import NOWHERE, InputError, Where, listing, suggest
from bglm_cli.families.registry import parse_family
from bglm_cli.formula.deparse import quote_name
from bglm_cli.formula.syntax import Call
from bglm_cli.formula.tokens import Token, tokenize
from bglm_cli.formula.walk import CONSTANTS, variables
from bglm_cli.model.model import Model
from bglm_cli.model.outline import Outline, outline_spec
from bglm_cli.model.propriety import check_propriety, check_residual_variation
from bglm_cli.model.responses import build_submodels
from bglm_cli.spec.schema import Spec
from bglm_cli.terms.builder import ModelBuilder, V
from bglm_cli.terms.columns import Encoder
from bglm_cli.terms.linear import Linear
from bglm_cli.terms.measurement import measurements
from bglm_cli.terms.parameters import Quantity
from bglm_cli.terms.relatedness import covariance_file
from bglm_cli.terms.smooth import check_knots
from bglm_cli.terms.spatial import is_spatial, neighbour_file


def needed_columns(spec: Spec) -> dict[str, Where]:
    """The columns that the formulas use, each with a place that names it."""
    return {name: where for outline in outline_spec(spec) for name, where in outline.columns.items()}


def covariance_files(spec: Spec) -> list[Path]:
    """The files that formulas name in gr(g, cov = ...), and as maps of neighbours."""
    rights = [right for outline in outline_spec(spec) for right in outline.linear_sides]
    files = [covariance_file(group) for right in rights for group in right.groups]
    calls = (node for right in rights for term in right.terms for node in term if isinstance(node, Call))
    return list(dict.fromkeys([*filter(None, files), *(neighbour_file(c) for c in calls if is_spatial(c))]))


def with_dots_expanded(spec: Spec) -> Spec:
    """The spec with `.` as all the table's columns, but for its formula's response and that one's sources."""
    if not any(token.kind == "name" and token.value == "." for t in spec.formula for token in _tokens(t)):
        return spec
    outlines = outline_spec(spec)
    named = dict.fromkeys(name for each in outlines for name in each.columns if name != ".")
    table = read_table(spec.data.paths[0], spec.data, named, spec.where("data", "path", 0))
    formulas = list(spec.formula)
    for outline in outlines:
        left = [name for node in (outline.node, *outline.formula.additions) for name in variables(node)]
        left += source_columns(spec, left)
        others = (
            name for name in dict.fromkeys((*table.names, *spec.data.derive)) if name not in ("", *left)
        )
        terms = " + ".join(map(quote_name, others)) or "1"
        for text in (formula.text for formula in outline.formulas if formula.text in formulas):
            formulas[formulas.index(text)] = _replace_dots(text, terms)
    return spec.model_copy(update={"formula": tuple(formulas)})


def _tokens(text: str) -> list[Token]:
    return tokenize(text, NOWHERE) if re.search(r"(?<![\w.])\.(?![\w.])", text) else []


def _replace_dots(text: str, terms: str) -> str:
    tokens = _tokens(text)
    for before, token, after in reversed(list(zip(tokens, tokens[1:], tokens[2:], strict=False))):
        if (token.kind, token.value) == ("name", "."):
            is_summand = before.value in ("~", "+") and after.value in ("+", "-", "")
            text = (
                text[: token.position] + (terms if is_summand else f"({terms})") + text[token.position + 1 :]
            )
    return text


def load_dataset(spec: Spec, learned: EncoderState, copy: int = 0, for_subset: bool = False) -> Dataset:
    """`for_subset` leaves a formula's scale() and the like to learn from the rows that the caller keeps."""
    outlines = outline_spec(spec := with_dots_expanded(spec))
    required = {name for outline in outlines for name in outline.complete_columns}
    optional = needed_columns(spec).keys() - required
    nodes = [] if for_subset else [node for outline in outlines for node in outline.nodes]
    try:
        return prepare(
            spec,
            needed_columns(spec),
            learned,
            may_be_missing=optional,
            copy=copy,
            formulas=nodes,
            ratings=_possible_ratings(outlines),
        )
    except InputError as error:
        raise _with_dpar_hint(error, outlines) from None


def _possible_ratings(outlines: Sequence[Outline]) -> list[str]:
    """The columns whose values enter the model as they are. A large count is no sign of a slip."""
    names: list[str] = []
    for outline in outlines:
        if parse_family(outline.family, outline.family_where).kind not in (
            "count",
            "multinomial",
            "composition",
        ):
            names += variables(outline.node)
        names += (
            name
            for side in outline.linear_sides
            for term in side.terms
            for node in term
            for name in variables(node)
        )
    recoded = {name for outline in outlines for node in outline.nodes for name in recoded_columns(node)}
    return [name for name in names if name not in recoded]


def _with_dpar_hint(error: InputError, outlines: Sequence[Outline]) -> InputError:
    """A misspelt `sigma ~ x` reads as a second response, whose column is then not found."""
    for before, outline in zip(outlines, outlines[1:], strict=False):
        if error.where == outline.formula.where and f"'{outline.label}'" in error.problem:
            names = before.dpar_names()
            hint = suggest(outline.label, names) if names else "It has none but its mean."
            remedy = f"{error.remedy} Or is it meant as a parameter of the family {before.family}? {hint}"
            return InputError(error.problem, error.where, remedy)
    return error


def load_model(spec: Spec, learned: EncoderState | None = None) -> Model:
    """The model of the spec's first data file. `learned` is from a saved fit."""
    spec, learned = with_dots_expanded(spec), learned.reopened() if learned else EncoderState()
    return build_model(spec, load_dataset(spec, learned), learned)


def build_model(spec: Spec, dataset: Dataset, learned: EncoderState) -> Model:
    """The model of these rows. What `learned` lacks is learned from them, into a copy that is then frozen."""
    constants = frozenset(CONSTANTS.keys() - set(dataset.frame))
    outlines, learned = [replace(o, constants=constants) for o in outline_spec(spec)], learned.reopened()
    is_refit = bool(learned.groups or learned.factors)  # its rows were judged when they were first fitted
    builder = ModelBuilder(spec, dataset.frame, learned)
    model = _assemble(outlines, dataset, builder)
    if any(parameter.is_datum for parameter in model.parameters):
        bare = _assemble(outlines, dataset, _WithoutMissing(spec, dataset.frame, learned))
        model = replace(model, without_missing=bare)
    if not is_refit:
        check_residual_variation(model)
    model = replace(model, notes=(*builder.notes, *check_propriety(model)), subset=model.rows)
    learned.freeze()
    return model


class _WithoutMissing(ModelBuilder):
    """Leaves the missing values out, so that the other parameters are numbered from 0."""

    def add_variable(self, variable: V, report: Quantity | None = None) -> V:
        if any(parameter.is_datum for parameter in variable.parameters):
            return replace(variable, parameters=())
        return super().add_variable(variable, report)


def _assemble(outlines: Sequence[Outline], dataset: Dataset, builder: ModelBuilder) -> Model:
    spec, learned = builder.spec, builder.learned
    predictors: dict[str, Linear] = {}
    likelihoods = build_submodels(outlines, predictors, builder)
    encoder = Encoder(learned, builder.contrasts, builder.close_blocks())
    quantities = builder.reported(spec.where("formula"))
    builder.book.check_keys()
    check_knots(builder)
    _check_parameters(builder)
    measured = measurements(builder, encoder)
    builder.shared.clear()  # some of it refers to the builder, and that cycle would keep the table in memory
    return Model(
        spec, dataset, encoder, tuple(builder.variables), quantities, tuple(builder.shrinkages), predictors,
        likelihoods, measured,
    )  # fmt: skip


def _check_parameters(builder: ModelBuilder) -> None:
    if all(parameter.prior.constant is not None for parameter in builder.parameters) and not builder.pending:
        raise InputError("the model has nothing to estimate", builder.spec.where("formula"), "Add a term.")
    divisors = [
        p.name for p in builder.parameters if p.is_spread and p.prior.lower >= 0 and not p.prior.scale_by
    ] + [p.name for p in builder.parameters if p.is_spread and (p.prior.constant or 0) > 0]
    for parameter in builder.parameters:
        if (name := parameter.prior.scale_by) and name not in divisors:
            where = builder.spec.where("priors", parameter.prior.origin.removeprefix("priors."), "scale")
            remedy = (
                f"It must be a positive parameter without a formula; here: {listing(divisors) or 'none'}."
            )
            raise InputError(f"the prior of {parameter.name} cannot be scaled by '{name}'", where, remedy)
