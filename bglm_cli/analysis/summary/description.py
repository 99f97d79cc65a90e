"""What a model made of its data: the rows used, the coding of factors, and how groupings relate."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.errors import listing
from bglm_cli.model.model import Model
from bglm_cli.terms.groups import GroupColumns

Facts = Iterator[tuple[str, str]]


def describe_model(model: Model) -> dict[str, Any]:
    dataset = model.dataset
    groupings = _groupings(model)
    return {
        "formula": model.spec.formula,
        "responses": [
            {
                "name": submodel.name,
                "family": submodel.response.family.name,
                "links": {"mu": submodel.response.family.link.name}
                | {
                    d.name: submodel.response.link(d.name).name
                    for d in submodel.response.dpars
                    if not d.is_mean and d.name in submodel.predicted
                },
                "kind": submodel.response.family.kind,
                "categories": submodel.response.categories,
                "reference": submodel.response.family.reference,
                "weighted": model.rows.outcomes[submodel.name].weights is not None,
            }
            for submodel in model.submodels
        ],
        "data": {
            "file": dataset.source.name,
            "imputations": len(model.spec.data.paths),
            "rows_read": dataset.rows_read,
            "rows_filtered": dataset.rows_filtered,
            "rows_dropped": dataset.rows_dropped,
            "rows_used": len(dataset.frame),
            "missing": dict(dataset.dropped),
        },
        "factors": dict(_factors(model)),
        "monotonic": {
            key.removeprefix("levels of "): levels
            for key, levels in model.memory.learned.items()
            if key.startswith("levels of mo(")
        },
        "groups": {block.label: len(block.levels) for block in model.blocks if block.is_grouping},
        "nesting": [_relation(a, groupings[a], b, groupings[b]) for a, b in combinations(groupings, 2)],
    }


def model_facts(description: dict[str, Any]) -> Facts:
    """The description as labelled lines."""
    several = len(description["responses"]) > 1
    yield "Formula", "\n".join(description["formula"])
    for response in description["responses"]:
        links = ", ".join(f"{dpar} = {link}" for dpar, link in response["links"].items())
        yield (
            "Family",
            f"{response['family']} (link: {links})" + (f" for {response['name']}" if several else ""),
        )
        yield from _response_facts(response)
    yield "Data", _rows(description["data"])
    for name, factor in description["factors"].items():
        is_treatment = factor["contrasts"] == "treatment"
        coding = f"reference {factor['levels'][0]}" if is_treatment else f"{factor['contrasts']} contrasts"
        yield "Factor", f"{name}: {listing(factor['levels'], 8)} ({coding})"
    for term, levels in description["monotonic"].items():
        yield "Order", f"{term}: {' < '.join(f'{x:g}' if isinstance(x, float) else str(x) for x in levels)}"
    if description["groups"]:
        sizes = ", ".join(f"{name} ({count:,} levels)" for name, count in description["groups"].items())
        yield "Groups", "; ".join([sizes, *description["nesting"]])


def _response_facts(response: dict[str, Any]) -> Facts:
    name, categories = response["name"], response["categories"]
    if response["kind"] == "binary" and categories:
        yield "Response", f"the probability that {name} is {categories[1]}, not {categories[0]}"
    elif response["kind"] == "ordinal":
        yield "Response", f"{name}: {' < '.join(categories)}"
    elif categories:
        yield (
            "Response",
            f"{name}: {listing(categories)} (reference {response['reference'] or categories[0]})",
        )
    if response["weighted"]:
        yield "Weights", f"each row's likelihood of {name} is raised to the power of its weight"


def _rows(data: dict[str, Any]) -> str:
    parts = [f"{data['rows_used']:,} rows of {data['file']}"]
    if data["imputations"] > 1:
        parts[0] += f" and of {data['imputations'] - 1} more imputed file(s)"
    if data["rows_filtered"]:
        parts.append(f"{data['rows_filtered']:,} filtered out")
    if data["rows_dropped"]:
        counts = ", ".join(f"{name} {count:,}" for name, count in data["missing"].items())
        parts.append(f"{data['rows_dropped']:,} dropped for missing values ({counts})")
    return "; ".join(parts)


def _factors(model: Model) -> Iterator[tuple[str, dict[str, Any]]]:
    for key, learned in model.memory.learned.items():
        if key.startswith("levels ") and isinstance(learned, dict):
            name = key.removeprefix("levels ")
            coding = model.encoder.contrasts.get(name.strip("`")) or (
                "poly" if learned["ordered"] else "treatment"
            )
            yield (
                name,
                {"levels": learned["levels"], "contrasts": coding if isinstance(coding, str) else "custom"},
            )


def _groupings(model: Model) -> dict[str, Array]:
    parts = (part for columns in model.rows.predictors.values() for part in columns.effects)
    return {part.block.label: part.codes for part in parts if isinstance(part, GroupColumns)}


def _relation(name: str, codes: Array, other: str, other_codes: Array) -> str:
    is_inner, is_outer = _is_within(codes, other_codes), _is_within(other_codes, codes)
    if is_inner and is_outer:
        return f"{name} and {other} are the same grouping"
    if is_inner or is_outer:
        return f"{name} is nested in {other}" if is_inner else f"{other} is nested in {name}"
    return f"{name} and {other} are crossed"


def _is_within(inner: Array, outer: Array) -> bool:
    """Whether each level of `inner` meets only one of `outer`."""
    met = np.zeros(inner.max() + 1, dtype=outer.dtype)
    met[inner] = outer
    return bool((met[inner] == outer).all())
