"""YAML 1.2 text to plain values that remember their lines.

PyYAML parses; values are built here from its events, because it would apply YAML 1.1 (`No` as false),
accept tags and repeated keys, and expand aliases without limit.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import yaml

from bglm_cli.errors import InputError, Where

MAX_DEPTH = 20
MAX_VALUES = 50_000
MAX_CHARACTERS = 4_000_000
QUOTE = "Put the whole value in quotes, as in: filter: '! excluded'"

_NULL = {"", "~", "null", "Null", "NULL"}
_LOGICAL = {"true": True, "True": True, "TRUE": True, "false": False, "False": False, "FALSE": False}
# A leading zero keeps digits as text, so the id 01 is not 1. Keys that want a number still convert it.
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,99})")
_REAL = re.compile(r"[-+]?(\.[0-9]+|(0|[1-9][0-9]*)(\.[0-9]*)?)([eE][-+]?[0-9]+)?")


@dataclass(frozen=True)
class Entry:
    """A value and its place. Lists and mappings hold entries."""

    value: Any
    where: Where
    text: str | None = None  # a scalar as typed, for keys where 1.10 and true are labels


def parse_yaml(text: str, file: str) -> Entry:
    """One YAML document, with the line of every value. `file` names it in errors."""
    try:
        return _Builder(yaml.parse(text, yaml.SafeLoader), file).document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, file) from None
    except yaml.reader.ReaderError as error:
        where = Where(file, text.count("\n", 0, error.position) + 1)
        problem = f"The character U+{error.character:04X} is not allowed in YAML."
        raise InputError(problem, where, "Save the spec as plain UTF-8 text.") from None
    except (ValueError, OverflowError):
        raise InputError(
            "A backslash escape names no character.", Where(file), "Use single quotes."
        ) from None


def _syntax_error(error: yaml.MarkedYAMLError, text: str, file: str) -> InputError:
    unclosed = any(word in (error.context or "") for word in ("flow", "quoted", "simple key"))
    mark = error.context_mark if unclosed else error.problem_mark
    number = mark.line if mark else 0
    line = "".join(text.splitlines()[number : number + 1])
    if "\t" in line:
        remedy = "YAML needs spaces, not tabs."
    elif "\u00a0" in line:
        remedy = "The line has a no-break space, as text from a web page often does. Retype its spaces."
    elif line.startswith("```"):
        remedy = "Remove the Markdown fence."
    elif "escape" in (error.problem or ""):
        remedy = "Use single quotes around text that holds backslashes."
    else:
        remedy = (
            "Check the indentation and brackets, and quote a value that holds ': ' or starts with a symbol."
        )
    problem = f"This is not valid YAML ({error.problem}): {line.strip()[:120]}"
    return InputError(problem, Where(file, number + 1), remedy)


def _plain_value(text: str) -> Any:
    if text in _NULL:
        return None
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _REAL.fullmatch(text) else _LOGICAL.get(text, text)


class _Builder:
    def __init__(self, events: Iterator[Any], file: str) -> None:
        self.events = events
        self.file = file
        self.anchors: dict[str, tuple[Entry, int, int, int]] = {}  # entry, values, characters, height
        self.values = self.characters = self.deepest = 0

    def document(self) -> Entry:
        roots = [self.entry(next(self.events)) for e in self.events if isinstance(e, yaml.DocumentStartEvent)]
        filled = [root for root in roots if root.value is not None]
        if len(filled) > 1:
            raise InputError("A second YAML document starts here.", filled[1].where, "Keep one spec a file.")
        return filled[0] if filled else Entry(None, Where(self.file))

    def entry(self, event: Any, depth: int = 0, in_flow: bool = False) -> Entry:
        where = Where(self.file, event.start_mark.line + 1)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise InputError(f"The alias *{event.anchor} has no complete anchor before it.", where, QUOTE)
            entry, values, characters, height = self.anchors[event.anchor]
            self.count(values, characters, depth + height, where)
            return entry
        if event.tag is not None:
            tag = event.tag.replace("tag:yaml.org,2002:", "!!")
            raise InputError(f"YAML reads '{tag}' as a tag, and specs have no tags.", where, QUOTE)
        values, characters, deepest = self.values, self.characters, self.deepest
        self.deepest = depth
        self.count(1, len(getattr(event, "value", "")), depth, where)
        if isinstance(event, yaml.ScalarEvent):
            entry = self.scalar(event, where, in_flow)
        else:
            children = []
            while not isinstance(child := next(self.events), yaml.CollectionEndEvent):
                children.append(self.entry(child, depth + 1, bool(event.flow_style)))
            entry = Entry(
                _mapping(children) if isinstance(event, yaml.MappingStartEvent) else children, where
            )
        if event.anchor:
            size = (self.values - values, self.characters - characters, self.deepest - depth)
            self.anchors[event.anchor] = (entry, *size)
        self.deepest = max(self.deepest, deepest)
        return entry

    def scalar(self, event: Any, where: Where, in_flow: bool) -> Entry:
        text = event.value
        if re.search("[\ud800-\udfff]", text):
            raise InputError("A backslash escape names no character.", where, "Type the character itself.")
        if event.style:
            return Entry(text, where, text)
        if in_flow and text.count("(") > text.count(")"):
            problem = f"Inside [ ] or {{ }} a comma ends a value, which cuts this one short: {text}"
            raise InputError(problem, where, 'Put it in quotes, as in {prior: "normal(0, 1)"}.')
        return Entry(_plain_value(text), where, text)

    def count(self, values: int, characters: int, depth: int, where: Where) -> None:
        self.values += values
        self.characters += characters
        self.deepest = max(self.deepest, depth)
        if depth > MAX_DEPTH:
            raise InputError(f"The spec is nested more than {MAX_DEPTH} deep.", where, "Check its brackets.")
        if self.values > MAX_VALUES or self.characters > MAX_CHARACTERS:
            problem = (
                f"With its aliases expanded, the spec passes the limit of {MAX_VALUES:,} values "
                f"or {MAX_CHARACTERS:,} characters."
            )
            raise InputError(problem, where, "Keep long lists in the data file.")


def _mapping(children: list[Entry]) -> dict[str, Entry]:
    mapping: dict[str, Entry] = {}
    for key, entry in zip(children[::2], children[1::2], strict=True):
        if key.text is None:
            raise InputError("A key should be text, not a list or a mapping.", key.where, QUOTE)
        if key.text in mapping:
            problem = f"The key '{key.text}' is repeated; it is also on line {mapping[key.text].where.line}."
            raise InputError(problem, key.where, "Keep one of them.")
        mapping[key.text] = replace(entry, where=key.where)
    return mapping
