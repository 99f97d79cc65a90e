"""Combining specs: shorthands expand, then mappings merge, lists replace and null deletes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from bglm_cli.errors import InputError, Where, suggest
from bglm_cli.spec.document import Entry
from bglm_cli.spec.fields import alternatives, child_of, item_of, section_of, value_of
from bglm_cli.spec.schema import Keys, Spec

# What users of brms and readr will type.
_OTHER_NAMES = {
    "iter": "draws",
    "sep": "delimiter",
    "dec": "decimal",
    "na": "missing",
    "subset": "filter",
    "nl": "nonlinear",
}


def expand(entry: Entry, annotation: Any, keys: Keys = ()) -> Entry:
    """Spell out shorthands, keep labels as they were typed, and refuse unknown keys."""
    value, section, item = entry.value, section_of(annotation), item_of(annotation)
    in_list = bool(keys) and isinstance(keys[-1], int)
    if entry.text and alternatives(annotation) == [str] and (value is not None or in_list):
        return replace(entry, value=entry.text)
    if value is None:
        return entry
    if item and _stands_for_list(value, annotation, keys):
        value = [entry]
    if section and section.shorthand and not isinstance(value, dict):
        value = {section.shorthand: entry}
    if isinstance(value, list):
        return Entry([expand(child, item, (*keys, n)) for n, child in enumerate(value)], entry.where)
    if isinstance(value, dict):
        if section and not value_of(annotation):
            for key in value:
                require_key(key, list(section.model_fields), keys, value[key].where)
        children = {
            key: expand(child, child_of(annotation, key), (*keys, key)) for key, child in value.items()
        }
        return Entry(children, entry.where)
    return entry


def _stands_for_list(value: Any, annotation: Any, keys: Keys) -> bool:
    if isinstance(value, dict):
        return section_of(item_of(annotation)) is not None
    # `levels: a, b` is a forgotten pair of brackets, not one level.
    bare = (("data", "factors"), ("data", "header"), ("summary", "rope"))
    return not isinstance(value, list) and keys[:2] not in bare


def require_key(key: str, known: list[str], keys: Keys, where: Where) -> None:
    """Refuse a key that its section does not have."""
    if key not in known:
        section = ".".join(part for part in keys if isinstance(part, str)) or None
        raise InputError(f"Unknown key '{key}'.", replace(where, key=section), _remedy(key, known))


def _remedy(key: str, known: list[str]) -> str:
    if _OTHER_NAMES.get(key) in known:
        return f"Use '{_OTHER_NAMES[key]}'."
    guess = suggest(key, known)
    if key in Spec.model_fields and not guess.startswith("Did"):
        return "It belongs at the top level: remove its indentation."
    for name, field in Spec.model_fields.items():
        if (section := section_of(field.annotation)) and key in section.model_fields and name in known:
            return f"It belongs under '{name}'."
    return guess


def merge(parent: Entry | None, child: Entry, annotation: Any = Spec) -> Entry:
    """The parent with the child laid over it."""
    if isinstance(child.value, list):
        return replace(child, value=[merge(None, item, item_of(annotation)) for item in child.value])
    if not isinstance(child.value, dict):
        return child
    merged = dict(parent.value) if parent and isinstance(parent.value, dict) else {}
    for key, entry in child.value.items():
        if entry.value is None:
            # Among the user's own names, a null with nothing to delete is a misspelling or a forgotten value.
            if key not in merged and value_of(annotation):
                remedy = suggest(key, merged) if merged else "Give it a value, or remove it."
                raise InputError(
                    f"'{key}' has no value, and there is no earlier one to delete.", entry.where, remedy
                )
            merged.pop(key, None)
        else:
            merged[key] = merge(merged.get(key), entry, child_of(annotation, key))
    return Entry(merged, child.where)


def plain(entry: Entry) -> Any:
    """An entry's values without their places."""
    if isinstance(entry.value, dict):
        return {key: plain(child) for key, child in entry.value.items()}
    return [plain(child) for child in entry.value] if isinstance(entry.value, list) else entry.value


def places(entry: Entry, keys: Keys = ()) -> Iterator[tuple[Keys, Where]]:
    """The place of every value, by its keys."""
    yield keys, entry.where
    if isinstance(entry.value, dict | list):
        for key, child in entry.value.items() if isinstance(entry.value, dict) else enumerate(entry.value):
            yield from places(child, (*keys, key))
