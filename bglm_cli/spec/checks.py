"""The `checks` section."""

from pydantic import Field

from bglm_cli.spec.fields import Count, OneOrMore, Real, Section, Share, Whole, Words


class ConvergenceSpec(Section):
    """Limits on the sampler's diagnostics. Past any of them a command exits 3."""

    rhat: Real = Field(1.01, gt=1, description="The largest R-hat allowed.")
    ess: Real = Field(400, ge=0, description="The smallest bulk and tail effective sample size allowed.")
    divergences: Whole = Field(0, description="The most divergent transitions allowed.")


class PredictiveSpec(Section):
    """One predictive check."""

    shorthand = "type"

    type: Words = Field(description="The kind of check, such as `dens_overlay` or `stat_grouped`.")
    stat: Words | None = Field(None, description="The statistic to compare, such as `sd`.")
    group: Words | None = Field(None, description="The column that splits a grouped check.")
    ndraws: Count | None = Field(None, description="The number of replicated data sets.")
    min_tail: Share | None = Field(None, description="Fail when the tail probability is below this.")


class ChecksSpec(Section):
    """What to check after fitting."""

    convergence: ConvergenceSpec = Field(default_factory=ConvergenceSpec, description="Sampler limits.")
    predictive: OneOrMore[PredictiveSpec] | None = Field(
        None, description="Posterior predictive checks. The default suits the family."
    )
    prior_predictive: OneOrMore[PredictiveSpec] | None = Field(None, description="Prior predictive checks.")
    sensitivity: bool = Field(False, description="Check how much the priors matter.")
