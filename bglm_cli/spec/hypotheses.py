"""The `hypotheses` section."""

from pydantic import Field

from bglm_cli.spec.fields import Section, Words


class HypothesisSpec(Section):
    """A statement about parameters, or an expression to summarise."""

    shorthand = "test"

    test: Words = Field(description="The statement, such as `x > 0`. The `b_` may be left off.")
    name: Words | None = Field(None, description="A label for the row.")
