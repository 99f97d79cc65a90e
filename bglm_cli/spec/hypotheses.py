"""The `hypotheses` section."""

from pydantic import Field, field_validator

from bglm_cli.spec.fields import Real, Section, Words


class HypothesisSpec(Section):
    """A statement about parameters, or an expression to summarise."""

    shorthand = "test"

    test: Words = Field(description="The statement, such as `x > 0`. The `b_` may be left off.")
    name: Words | None = Field(None, description="A label for the row.")
    rope: tuple[Real, Real] | None = Field(
        None,
        description="A region of practical equivalence, `[low, high]`, for the left side minus the right.",
    )

    @field_validator("rope")
    @classmethod
    def _low_then_high(cls, rope: tuple[float, float] | None) -> tuple[float, float] | None:
        if rope and rope[0] >= rope[1]:
            raise ValueError("needs the lower limit first")
        return rope
