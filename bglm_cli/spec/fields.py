"""The base of every section, the kinds of value that sections share, and reading their annotations."""

from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, GetPydanticSchema, model_validator

Item = TypeVar("Item")


class Section(BaseModel):
    """A field's description appears in the JSON Schema and in the reference page."""

    # The field that a bare value stands for: `data: x.csv` is `data: {path: x.csv}`.
    shorthand: ClassVar[str | None] = None

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        return {cls.shorthand: value} if cls.shorthand and not isinstance(value, dict | Section) else value


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _item_or_list(schema: Any, handler: Any) -> dict[str, Any]:
    listed = handler(schema)
    return {"anyOf": [listed["items"], listed]}


def _refuse_logical(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


OneOrMore = Annotated[
    tuple[Item, ...], BeforeValidator(_as_list), GetPydanticSchema(get_pydantic_json_schema=_item_or_list)
]
NOT_LOGICAL = BeforeValidator(_refuse_logical)
Real = Annotated[float, NOT_LOGICAL]
Count = Annotated[int, Field(ge=1, le=10**9), NOT_LOGICAL]
Whole = Annotated[int, Field(ge=0, le=10**9), NOT_LOGICAL]
Share = Annotated[float, Field(gt=0, lt=1), NOT_LOGICAL]
Words = Annotated[str, Field(min_length=1)]
# Text that a user may write as 1 or true: an editor should not mark those as mistakes.
Label = Annotated[
    str,
    GetPydanticSchema(get_pydantic_json_schema=lambda *_: {"type": ["string", "number", "boolean", "null"]}),
]


def alternatives(annotation: Any) -> list[Any]:
    """The types that an annotation allows, without None and without metadata."""
    if get_origin(annotation) is Annotated:
        return alternatives(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [kind for member in get_args(annotation) for kind in alternatives(member)]
    return [] if annotation in (None, NoneType) else [annotation]


def section_of(annotation: Any) -> type[Section] | None:
    """The section that a field of this annotation holds, if any."""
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
