"""The `compare` and `sensitivity` sections."""

from typing import Annotated

from pydantic import Field

from bglm_cli.spec.fields import Count, OneOrMore, Real, Section, Words
from bglm_cli.spec.priors import PriorSpec


class CompareSpec(Section):
    """How `compare` cross-validates this model."""

    group: Words | None = Field(
        None, description="The column whose groups are left out whole. It makes `kfold` the default method."
    )
    folds: Annotated[Count, Field(ge=2)] | None = Field(
        None, description="The number of folds. The default is 10, or one for each group if they are fewer."
    )


class SensitivitySpec(Section):
    """What `sensitivity` varies."""

    priors: OneOrMore[Words] = Field(
        (), description="The priors to power-scale and rescale, by key or by parameter. The default is all."
    )
    scales: OneOrMore[Annotated[Real, Field(ge=1e-6, le=1e6)]] = Field(
        (), description="Refit with the priors' scales multiplied by each of these, such as `[0.5, 2]`."
    )
    alternatives: dict[str, dict[str, PriorSpec]] = Field(
        {}, description="Refit under each named set of priors, which is laid over the spec's own."
    )
