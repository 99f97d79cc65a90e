"""Finding the families, and reading a spec's `family` line."""

from collections.abc import Iterator
from functools import cache
from importlib import import_module
from itertools import cycle
from pkgutil import iter_modules

import numpy as np

from bglm_cli.data.expressions import constant
from bglm_cli.errors import NOWHERE, InputError, Where, listing, suggest
from bglm_cli.families import catalog
from bglm_cli.families.base import Family
from bglm_cli.families.dpars import STRUCTURES, Dpar
from bglm_cli.families.links import Link
from bglm_cli.formula.deparse import deparse, word
from bglm_cli.formula.parser import parse
from bglm_cli.formula.syntax import Call, Name, Node, Number, Text
from bglm_cli.formula.walk import variables

_ORDERS = {"NULL": None, "mu": True, "TRUE": True, "T": True, "none": False, "FALSE": False, "F": False}


@cache
def all_families() -> dict[str, type[Family]]:
    """Every family in `catalog/`, by its name."""
    return {family.name: family for family in _families()}


def _families(first: str = "") -> Iterator[type[Family]]:
    """A file is imported only when it is reached, which saves a small fit a fiftieth of its time."""
    for file in sorted(iter_modules(catalog.__path__), key=lambda file: file.name != first):
        for member in vars(import_module(f"{catalog.__name__}.{file.name}")).values():
            if isinstance(member, type) and issubclass(member, Family) and "name" in vars(member):
                yield from [] if member.__name__.startswith("_") else [member]


def parse_family(text: str, where: Where = NOWHERE) -> Family:
    """From `student`, `binomial("probit")` or `student(link = identity, link_sigma = log)`."""
    return _read_family(parse(text, where), where)


def _read_family(node: Node, where: Where) -> Family:
    text = deparse(node)
    if isinstance(node, Name | Text):
        node = Call(word(node))
    if not isinstance(node, Call):
        raise InputError(
            f"'{text}' is not a family.", where, "Write it like gaussian or poisson(link = log)."
        )
    if node.function == "brmsfamily":
        keywords = dict(node.keywords)
        if given := [*filter(None, [keywords.pop("family", None)]), *node.arguments]:
            node = Call(word(given[0]), tuple(given[1:]), tuple(keywords.items()))
    if node.function == "mixture":
        return _read_mixture(node, where)
    family = _family_named(node.function, where)
    dpars = {"link" if dpar.is_mean else f"link_{dpar.name}": dpar for dpar in family.parameters}
    known = [*dpars, *(["refcat"] if family().has_reference else [])]
    known += ["threshold"] * (family.kind == "ordinal")
    options: dict[str, str] = {}
    for key, value in node.keywords:
        if key not in known:
            raise InputError(f"The {family.name} family has no option '{key}'.", where, suggest(key, known))
        options[key] = word(value)
    unnamed = [key for key in known if key not in options]
    if len(node.arguments) > len(unnamed):
        raise InputError(f"'{text}' has too many arguments.", where, f"It takes: {listing(known)}.")
    options.update(zip(unnamed, map(word, node.arguments), strict=False))
    links = {
        dpar.name: _link_named(options[key], dpar, family.name, where)
        for key, dpar in dpars.items()
        if key in options
    }
    if (structure := options.get("threshold", STRUCTURES[0])) not in STRUCTURES:
        raise InputError(f"'{structure}' is not a kind of thresholds.", where, suggest(structure, STRUCTURES))
    return family(links, reference=options.get("refcat"), structure=structure)


def _read_mixture(node: Call, where: Where) -> Family:
    """From `mixture(gaussian, student)` or `mixture(gaussian, nmix = 3, order = "none")`."""
    from bglm_cli.families.mixture import MOST_COMPONENTS, make_mixture

    options, known = dict(node.keywords), ("nmix", "order", "flist")
    for key in options.keys() - known:
        raise InputError(f"mixture() has no option '{key}'.", where, suggest(key, known))
    families = [_read_family(each, where) for each in (*node.arguments, *_items(options.get("flist")))]
    nmix = options.get("nmix", Number(1))
    counts = [] if variables(nmix) else np.atleast_1d(constant(nmix)).tolist()
    if len(counts) not in (1, len(families)) or not {*counts} <= {*range(1, MOST_COMPONENTS + 1)}:
        remedy = f"Give a whole number from 1 to {MOST_COMPONENTS}, or c() of one for each family."
        raise InputError(f"nmix in mixture() is {deparse(nmix)}.", where, remedy)
    order = word(options["order"]) if "order" in options else "NULL"
    if order not in _ORDERS:
        raise InputError(f"order in mixture() is '{order}'.", where, "Write mu or none.")
    repeated = (each for each, count in zip(families, cycle(counts)) for _ in range(int(count)))
    return make_mixture(tuple(repeated), _ORDERS[order], where)


def _items(node: Node | None) -> tuple[Node, ...]:
    if isinstance(node, Call) and node.function in ("c", "list"):
        return node.arguments
    return (node,) if node else ()


def _family_named(name: str, where: Where) -> type[Family]:
    for family in _families(first=name.casefold()):
        if name.casefold() in (family.name.casefold(), *family.aliases):  # R writes Gamma and Beta
            return family
    raise InputError(f"Unknown family '{name}'.", where, suggest(name, [*all_families(), "mixture"]))


def _link_named(name: str, dpar: Dpar, family: str, where: Where) -> Link:
    links = {link.name: link for link in dpar.links}
    if name not in links:
        problem = f"'{name}' is not a link for {dpar.name} in the {family} family."
        raise InputError(problem, where, suggest(name, links))
    return links[name]
