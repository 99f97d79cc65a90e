"""brms's bf(), lf(), nlf() and their sums, as they are pasted from R, rewritten as a spec's own keys."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from bglm_cli.errors import InputError, Where
from bglm_cli.formula.deparse import deparse, label, word
from bglm_cli.formula.parser import parse
from bglm_cli.formula.syntax import Binary, Call, Logical, Name, Node, Number, Text, Unary
from bglm_cli.formula.terms import flag
from bglm_cli.formula.walk import chain, children, operands, unwrap, variables
from bglm_cli.spec.schema import Keys, PriorSpec, Spec

_RESPONSES = ("bf", "brmsformula")
_PARAMETERS = ("lf", "nlf")
_SEVERAL = ("mvbf", "mvbrmsformula")
_WRAPPERS = ("formula", "as.formula")
# These change how brms computes, and not the model. bglm's priors are always on the formula's own scale.
_COMPUTATIONAL = ("loop", "sparse", "decomp")
_ASSIGNMENT = re.compile(r"^\s*[\w.]+\s*<-(?=\s*(brms::)?(mv)?(bf|brmsformula)\s*\()")
_REFUSED = {
    "cmc": "Code the factor's columns under data.derive.",
    "unused": "Remove it: every column of the table stays available.",
}


@dataclass
class _Line:
    """One formula, and where it was written."""

    left: Node
    right: Node
    where: Where
    is_nonlinear: bool = False

    @property
    def text(self) -> str:
        return f"{deparse(self.left)} ~ {deparse(self.right)}"


@dataclass
class _Response:
    """The formulas and options of one bf()."""

    main: _Line
    others: list[_Line] = field(default_factory=list)
    family: str | None = None
    constants: dict[str, str] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        left = self.main.left
        left = left.left if isinstance(left, Binary) and left.operator == "|" else left
        is_several = isinstance(left, Call) and left.function == "mvbind"
        return [label(node) for node in (children(left) if is_several else (left,))]


def with_pastes_read(spec: Spec) -> Spec:
    """The spec with a pasted bf() as plain formulas, and its options as the keys that mean the same."""
    if not any(f"{name}(" in text.replace(" ", "") for text in spec.formula for name in ("f", "formula")):
        return spec
    texts = [_ASSIGNMENT.sub("", text) for text in spec.formula]
    nodes = [parse(text, spec.where("formula", n), long_sums=True) for n, text in enumerate(texts)]
    if all(map(_is_plain, nodes)):
        return spec
    paste = _Paste()
    for node in nodes:
        for part in operands(node, "+"):
            paste.add(unwrap(part))
    return paste.applied_to(spec)


def _is_plain(node: Node) -> bool:
    if isinstance(node, Call) and node.function == "nlf":
        return len(children(node)) == 1 and _is_formula(children(node)[0])
    return _is_formula(node)


def _is_formula(node: Node) -> bool:
    return isinstance(node, Binary) and node.operator == "~"


class _Paste:
    def __init__(self) -> None:
        self.responses: list[_Response] = []
        self.rescor: bool | None = None

    def add(self, node: Node) -> None:
        """One summand, or one item of the spec's list."""
        function = node.function if isinstance(node, Call) else ""
        options = dict(node.keywords) if isinstance(node, Call) else {}
        if not isinstance(node, Call) or function in _WRAPPERS:
            line = _line(node)
            if self.responses:
                self.responses[-1].others.append(line)
            else:
                self.responses.append(_Response(line))
        elif function in _RESPONSES:
            self._response(node, options)
        elif function in _SEVERAL:
            for part in (*node.arguments, *_listed(options.pop("flist", None))):
                self.add(Call("bf", (part,), where=node.where) if _is_formula(part) else part)
            self.rescor = flag(options.pop("rescor")) if "rescor" in options else self.rescor
            _refuse_others(node, options)
        elif function in _PARAMETERS:
            response = self._named(options.pop("resp", None), node)
            options.pop("dpar", None)
            first = len(response.others)
            response.others += map(_line, (*node.arguments, *_listed(options.pop("flist", None))))
            for line in response.others[first : first + (function == "nlf")]:
                line.is_nonlinear = True
            if "center" in options and not flag(options.pop("center")):
                for line in response.others[first:]:
                    _uncentre(line)
            self._constants(response, node, options)
        elif function == "set_rescor":
            self.rescor = all(map(flag, children(node)))
        elif function == "set_nl":
            response, dpar = self._named(options.pop("resp", None), node), options.pop("dpar", None)
            own = [line for line in response.others if dpar and label(line.left) == word(dpar)]
            if dpar and not own:
                raise InputError(f"'{deparse(node)}' names no formula before it.", node.where)
            (own or [response.main])[0].is_nonlinear = all(map(flag, (*node.arguments, *options.values())))
        elif function == "acformula":
            response = self._named(options.pop("resp", None), node)
            for part in (*node.arguments, *options.values()):
                _add_autocorrelation(response.main, part)
        elif function == "set_mecor":
            if not all(map(flag, children(node))):
                remedy = "Remove it. The prior `corme: lkj(1000)` holds their correlations near 0."
                raise InputError("The true values of me() terms are always correlated.", node.where, remedy)
        else:  # as in bf(...) + student()
            self._named(None, node).family = deparse(node)

    def _response(self, call: Call, options: dict[str, Node]) -> None:
        given = [*filter(None, [options.pop("formula", None)]), *call.arguments]
        if not given:
            raise InputError(f"'{deparse(call)}' has no formula.", call.where, "Write bf(y ~ x).")
        self.responses.append(response := _Response(_line(given[0])))
        for node in (*given[1:], *_listed(options.pop("flist", None))):
            self.add(node)
        if family := options.pop("family", None):
            response.family = word(family)
        if "nl" in options:
            response.main.is_nonlinear = flag(options.pop("nl"))
        if "center" in options and not flag(options.pop("center")):
            _uncentre(response.main)
        if terms := options.pop("autocor", None):
            _add_autocorrelation(response.main, terms)
        self._constants(response, call, options)

    def _constants(self, response: _Response, call: Call, options: dict[str, Node]) -> None:
        """The options that are left fix parameters of the family, or give their formulas."""
        for name, value in list(options.items()):
            if name in _COMPUTATIONAL or (name == "cmc" and flag(value)):
                del options[name]
            elif isinstance(value, Unary) and value.operator == "~" and name not in _REFUSED:
                response.others.append(_Line(Name(name), value.operand, call.where))
                del options[name]
            elif isinstance(value, Text) and value.value[:-1] == name[:-1] and name[-1].isdigit():
                response.constants[name] = f"constant({value.value})"  # as in sigma2 = "sigma1"
                del options[name]
            elif not variables(value) and not isinstance(value, Text | Logical):
                response.constants[name] = f"constant({deparse(options.pop(name))})"
        _refuse_others(call, options)

    def _named(self, name: Node | None, call: Call) -> _Response:
        found = [each for each in self.responses if name is None or word(name) in each.names]
        if not found:
            remedy = "Start with the response's formula, as in bf(y ~ x) + lf(sigma ~ x)."
            raise InputError(f"'{deparse(call)[:80]}' follows no bf() that it fits.", call.where, remedy)
        return found[-1]

    def applied_to(self, spec: Spec) -> Spec:
        """The spec with these formulas, and with the options in its other keys."""
        where = spec.where("formula")
        lines = list(self._lines())
        priors, places = dict(spec.priors), dict(spec._origin.places)
        for response in self.responses:
            for name, constant in response.constants.items():
                is_one = sum(len(each.names) for each in self.responses) == 1
                for key in [name] if is_one else [f"{name}_{each}" for each in response.names]:
                    if key in priors:
                        raise InputError(f"{key} is fixed here, and has a prior.", where, "Keep one.")
                    priors[key], places["priors", key] = PriorSpec(prior=constant), response.main.where
        if None not in (self.rescor, spec.rescor) and self.rescor != spec.rescor:
            raise InputError("The formula and the key `rescor` disagree.", where, "Keep one.")
        rescor = spec.rescor if self.rescor is None else self.rescor
        families = self._families(spec, places)
        places |= {("formula", number): place for number, (_, place) in enumerate(lines)}
        changes = {
            "formula": tuple(text for text, _ in lines),
            "family": families,
            "nonlinear": spec.nonlinear or any(each.main.is_nonlinear for each in self.responses),
            "rescor": rescor,
            "priors": priors,
        }
        changed = spec.model_copy(update=changes)
        changed._origin = replace(spec._origin, places=places)
        return changed

    def _lines(self) -> Iterator[tuple[str, Where]]:
        read: set[str] = set()  # a later formula for one of these would be taken for a parameter's
        for response in self.responses:
            main = response.main
            for line in [each for each in response.others if each.left == Name("mu")]:
                main.right, main.is_nonlinear = line.right, line.is_nonlinear
                response.others.remove(line)
            if clash := read.intersection(response.names):
                problem = f"The response '{clash.pop()}' is read by a non-linear formula before it."
                raise InputError(problem, main.where, "Put this bf() first.")
            yield main.text, main.where
            yield from ((f"nlf({e.text})" if e.is_nonlinear else e.text, e.where) for e in response.others)
            read = {n for e in (main, *response.others) if e.is_nonlinear for n in variables(e.right)}

    def _families(self, spec: Spec, places: dict[Keys, Where]) -> tuple[str, ...]:
        """As in brms, a bf()'s own family comes before the model's."""
        if not any(each.family for each in self.responses):
            return spec.family
        families: list[str] = []
        for response in self.responses:
            for _ in response.names:
                number = len(families)
                families.append(response.family or spec.family[min(number, len(spec.family) - 1)])
                places["family", number] = response.main.where if response.family else spec.where("family")
        if "family" in spec.model_fields_set and not set(spec.family) & set(families):
            problem = f"The formula gives its own family, so '{spec.family[0]}' would not be used."
            raise InputError(problem, spec.where("formula"), "Give the family in one place.")
        return tuple(families)


def _line(node: Node) -> _Line:
    node = unwrap(node)
    if isinstance(node, Call) and node.function in _WRAPPERS and len(node.arguments) == 1:
        return _line(node.arguments[0])
    if isinstance(node, Text):
        node = parse(node.value, node.where, long_sums=True)
    if not (isinstance(node, Binary) and node.operator == "~"):
        remedy = "Write it out, as in y ~ x + z: a spec has none of R's variables."
        raise InputError(f"'{deparse(node)[:80]}' is not a formula.", node.where, remedy)
    left = node.left
    if isinstance(left, Unary) and left.operator == "+":  # the prompt of R's console on a further line
        left = left.operand
    return _Line(left, node.right, node.where)


def _uncentre(line: _Line) -> None:
    """`center = FALSE` is `0 + Intercept`. Non-linear formulas and those with no intercept need neither."""
    first, rest = chain(line.right, ("+", "-"))
    signed = [("+", first), *rest]
    none = (("+", Number(0)), ("-", Number(1)), ("+", Unary("-", Number(1))))
    if not line.is_nonlinear and not any(each in signed for each in none):
        line.right = Binary("+", Number(0), Name("Intercept"))
        for sign, term in (each for each in signed if each != ("+", Number(1))):
            line.right = Binary(sign, line.right, term)


def _add_autocorrelation(line: _Line, terms: Node) -> None:
    if not (isinstance(terms, Unary) and terms.operator == "~"):
        remedy = "Add the term to the formula, as in y ~ x + ar(time, id)."
        raise InputError(f"'{deparse(terms)}' cannot be added to '{line.text[:60]}'.", terms.where, remedy)
    line.right = Binary("+", line.right, terms.operand)


def _refuse_others(call: Call, options: dict[str, Node]) -> None:
    for name, value in options.items():
        remedy = _REFUSED.get(name, "A parameter of the family can be given a number or a formula.")
        problem = f"{call.function}() cannot take `{name} = {deparse(value)[:40]}`."
        raise InputError(problem, call.where, remedy)


def _listed(node: Node | None) -> tuple[Node, ...]:
    if node is None:
        return ()
    return children(node) if isinstance(node, Call) and node.function in ("list", "c") else (node,)
