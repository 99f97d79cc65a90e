"""`--set KEY=VALUE` as a small spec that extends the file's."""

import shlex
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from bglm_cli.errors import InputError, Where
from bglm_cli.spec.document import Entry, parse_yaml
from bglm_cli.spec.fields import child_of, item_of, section_of, value_of
from bglm_cli.spec.merging import require_key
from bglm_cli.spec.schema import Spec


def override_entry(setting: str, current: Entry) -> Entry:
    """The change that `--set KEY=VALUE` makes to the `current` spec."""
    where = Where(f"--set {setting}")
    dotted, equals, text = setting.partition("=")
    if not equals or not dotted.strip():
        raise InputError(
            "A setting needs a key and a value.", where, "Write it as in --set sampler.draws=2000"
        )
    if dotted.strip() == "extends":
        raise InputError("'extends' cannot be set from the command line.", where, "Write it in the spec.")
    if not text.strip():
        raise InputError(
            "The value is empty.", where, f"To delete the key, write --set {shlex.quote(dotted + '=null')}"
        )
    return nested_entry(dotted.strip(), _value(text, where), current)


def nested_entry(dotted: str, entry: Entry, current: Entry) -> Entry:
    """A spec that holds just this value, under a dotted key such as `data.factors.arm.levels`."""
    for key in reversed(_split(dotted, Spec, current, (), entry.where)):
        entry = Entry({key: entry}, entry.where)
    return entry


def _value(text: str, where: Where) -> Entry:
    if text in set(",|'-?") or text.startswith("#"):  # a mark for data.decimal and the like, not YAML's own
        return Entry(text, where, text)
    try:
        return _placed(parse_yaml(text, str(where)), where)
    except InputError as error:
        raise InputError(error.problem, where, error.remedy) from None


def _placed(entry: Entry, where: Where) -> Entry:
    value = entry.value
    if isinstance(value, dict):
        value = {key: _placed(child, where) for key, child in value.items()}
    elif isinstance(value, list):
        value = [_placed(child, where) for child in value]
    return replace(entry, value=value, where=where)


def _split(
    dotted: str, annotation: Any, current: Entry | None, keys: tuple[str, ...], where: Where
) -> tuple[str, ...]:
    """Cut a dotted key into the spec's keys. Users' names may hold dots, so the longest known name wins."""
    existing = current.value if current and isinstance(current.value, dict) else {}
    if section := section_of(annotation):
        key = dotted.partition(".")[0]
        require_key(key, list(section.model_fields), keys, where)
    elif inner := value_of(annotation):
        key = _own_name(dotted, list(existing), section_of(inner))
    else:
        kind = "is a list, which is replaced whole" if item_of(annotation) else "has no keys under it"
        raise InputError(f"'{'.'.join(keys)}' {kind}.", where, f"Write --set {'.'.join(keys)}=VALUE")
    rest = dotted[len(key) + 1 :]
    if not rest:
        return (*keys, key)
    return _split(rest, child_of(annotation, key), existing.get(key), (*keys, key), where)


def _own_name(dotted: str, existing: list[str], inner: Any) -> str:
    """The user's name that starts `dotted`: all of it, unless what follows a dot is a key of the section."""
    parts = dotted.split(".")
    fields = inner.model_fields if inner else {}
    cuts = [n for n in range(1, len(parts)) if parts[n] in fields]
    names = [".".join(parts[:n]) for n in cuts]
    known = [name for name in (*names, dotted) if name in existing]
    if known or names:
        return known[-1] if known else names[0]
    start, _, last = dotted.rpartition(".")
    return start if start in existing and get_close_matches(last, fields, cutoff=0.75) else dotted
