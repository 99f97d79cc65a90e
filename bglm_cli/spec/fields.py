"""The base of every section of a spec, and the kinds of value that sections share."""

from typing import Annotated, Any, ClassVar, TypeVar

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
