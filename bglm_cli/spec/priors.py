"""An entry of the `priors` section."""

from typing import Self

from pydantic import Field, model_validator

from bglm_cli.spec.fields import Real, Section, Words


class PriorSpec(Section):
    """The prior of a parameter or a class of parameters."""

    shorthand = "prior"

    prior: Words = Field(description="A distribution, such as `normal(0, 5)`.")
    lb: Real | None = Field(None, description="A lower bound.")
    ub: Real | None = Field(None, description="An upper bound.")
    scale: Words | None = Field(
        None, description="`sigma` puts the prior on the coefficient divided by sigma."
    )

    @model_validator(mode="after")
    def _bounds_in_order(self) -> Self:
        if self.lb is not None and self.ub is not None and self.lb >= self.ub:
            raise ValueError(f"needs lb ({self.lb:g}) below ub ({self.ub:g})")
        return self
