"""The `effects` section."""

from typing import Literal, Self

from pydantic import Field, StrictBool, StrictFloat, model_validator

from bglm_cli.spec.fields import OneOrMore, Section, Words


class EffectSpec(Section):
    """Marginal means or slopes on a grid."""

    means: OneOrMore[Words] = Field((), description="The columns whose values get a mean each.")
    slopes: Words | None = Field(None, description="The numeric column whose slope is wanted.")
    by: OneOrMore[Words] = Field((), description="Columns within whose values the effect is repeated.")
    at: dict[str, OneOrMore[StrictBool | StrictFloat | str]] = Field({}, description="Values for the grid.")
    contrast: Words | None = Field(None, description="The rows to compare, such as `pairwise`.")
    average: Literal["grid", "observed"] = Field("grid", description="What the effect is averaged over.")
    groups: Literal["typical", "population", "each"] = Field("typical", description="Group effects to use.")
    scale: Literal["response", "link"] = Field("response", description="The scale of the result.")
    dpar: Words | None = Field(None, description="A family parameter to use in place of the mean.")

    @model_validator(mode="after")
    def _means_or_slopes(self) -> Self:
        if bool(self.means) == bool(self.slopes):
            raise ValueError("needs exactly one of 'means' and 'slopes'")
        return self
