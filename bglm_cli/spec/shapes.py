"""What the schema expects at a key, read from the models' annotations."""

from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from bglm_cli.spec.fields import Section


def alternatives(annotation: Any) -> list[Any]:
    """The types that an annotation allows, without None and without metadata."""
    if get_origin(annotation) is Annotated:
        return alternatives(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [kind for member in get_args(annotation) for kind in alternatives(member)]
    return [] if annotation in (None, NoneType) else [annotation]


def section_of(annotation: Any) -> type[Section] | None:
    kinds = (kind for kind in alternatives(annotation) if isinstance(kind, type) and not get_origin(kind))
    return next((kind for kind in kinds if issubclass(kind, Section)), None)


def item_of(annotation: Any) -> Any:
    """The annotation of a list's items, or None if no list is allowed."""
    return next((get_args(kind)[0] for kind in alternatives(annotation) if get_origin(kind) is tuple), None)


def value_of(annotation: Any) -> Any:
    """The annotation of the values of a mapping whose keys are the user's own, or None."""
    return next((get_args(kind)[1] for kind in alternatives(annotation) if get_origin(kind) is dict), None)


def child_of(annotation: Any, key: str | int) -> Any:
    """The annotation under a key or an index, or None if there is no such place."""
    if isinstance(key, int):
        return item_of(annotation)
    section = section_of(annotation)
    if section and key in section.model_fields:
        return section.model_fields[key].annotation
    return value_of(annotation)
