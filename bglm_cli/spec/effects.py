"""The `effects` section."""

from typing import Annotated, Literal, Self

from pydantic import Field, StrictBool, StrictFloat, model_validator

from bglm_cli.spec.fields import OneOrMore, Section, Words

OVERALL = "1"  # `means: 1`, as in emmeans's `~ 1`


class EffectSpec(Section):
    """Marginal means or slopes on a grid."""

    means: OneOrMore[Words] = Field(
        (), description="The columns whose values get a mean each; `1` for the overall mean."
    )
    slopes: Words | None = Field(None, description="The numeric column whose slope is wanted.")
    by: OneOrMore[Words] = Field(
        (), description="Columns within whose values the effect is repeated: subgroups, under `observed`."
    )
    at: dict[str, Annotated[OneOrMore[StrictBool | StrictFloat | str], Field(min_length=1)]] = Field(
        {}, description="Values for the grid. Those of a column outside `means` and `by` are averaged over."
    )
    contrast: Literal["pairwise", "reference", "consecutive"] | None = Field(
        None, description="Compare the means within each value of `by`, or the slopes across `by`."
    )
    measure: Literal["difference", "ratio", "odds_ratio", "cohens_d"] = Field(
        "difference", description="How a contrast compares two rows."
    )
    standardizer: Literal["total", "residual"] = Field(
        "total",
        description="What Cohen's d divides by: the SD with the group effects in it, or `sigma` alone.",
    )
    average: Literal["grid", "observed"] = Field(
        "grid", description="Average over other factors with equal weights, or over the fitted rows."
    )
    groups: Literal["typical", "population", "each"] | None = Field(
        None,
        description="Set group effects to zero, average over their distribution, or use each group's. By "
        "default they are zero on a grid, and each observed row keeps its own.",
    )
    quantity: Literal["mean", "rmst"] = Field(
        "mean", description="The mean, or a right-censored response's mean restricted to the follow-up."
    )
    scale: Literal["response", "link"] = Field("response", description="The scale of the result.")
    dpar: Words | None = Field(None, description="A family or non-linear parameter, in place of the mean.")
    response: Words | None = Field(None, description="One of several responses. By default, all that apply.")
    plot: Literal["ribbon", "spaghetti"] = Field(
        "ribbon", description="Show a curve's uncertainty as intervals, or as a line for each of 100 draws."
    )

    @property
    def focal(self) -> tuple[str, ...]:
        """The columns whose values get a mean each."""
        return () if self.means == (OVERALL,) else self.means

    @property
    def subgroups(self) -> tuple[str, ...]:
        """The columns of `by` that split the fitted rows, instead of being set on all of them."""
        return tuple(name for name in self.by if self.average == "observed" and name not in self.at)

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if bool(self.means) == bool(self.slopes):
            raise ValueError("needs exactly one of 'means' and 'slopes'")
        columns = [*self.means, *self.by]
        if repeated := [name for name in columns if columns.count(name) > 1]:
            raise ValueError(f"names '{repeated[0]}' twice in 'means' and 'by'")
        if self.measure != "difference" and not self.contrast:
            raise ValueError(f"needs a 'contrast' for the measure {self.measure}, such as pairwise")
        if self.slopes and self.measure in ("odds_ratio", "cohens_d"):
            raise ValueError(f"cannot compare slopes by {self.measure}; use difference or ratio")
        if self.measure in ("ratio", "odds_ratio") and self.scale == "link" and self.means:
            raise ValueError(f"needs 'scale: response' for the measure {self.measure}")
        if self.standardizer != "total" and self.measure != "cohens_d":
            raise ValueError("has a 'standardizer', which only 'measure: cohens_d' uses")
        if self.quantity == "rmst" and (self.dpar or self.scale == "link" or self.measure == "cohens_d"):
            raise ValueError("cannot combine 'quantity: rmst' with 'dpar', 'scale: link' or cohens_d")
        return self
