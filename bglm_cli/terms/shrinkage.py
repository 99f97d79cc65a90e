"""Priors that shrink many coefficients together. Each coefficient is normal(0, its own scale).

Regularised horseshoe: Piironen and Vehtari (2017). R2D2: Zhang, Naughton, Bondell and Reich (2022).
Arguments and defaults are those of brms.
"""

from dataclasses import dataclass, replace

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.priors.distributions import prior_call, read_prior
from bglm_cli.priors.keys import Choice
from bglm_cli.stan import Datum, Fragment, index_data
from bglm_cli.stan.syntax import Expr, call, literal
from bglm_cli.terms.builder import ModelBuilder, Site
from bglm_cli.terms.calls import CallArguments
from bglm_cli.terms.parameters import Parameter, Quantity
from bglm_cli.terms.scope import joined
from bglm_cli.terms.variables import STAN_BROKEN_STICK, Shrinkage, Simplex, Variable
from bglm_cli.terms.writer import ModelWriter


@dataclass(frozen=True)
class Horseshoe(Shrinkage):
    """The regularised horseshoe (Piironen and Vehtari, 2017)."""

    local: tuple[int, ...]
    overall: int
    slab: int
    slab_scale: float

    method = "Regularised horseshoe (Piironen and Vehtari, 2017)"

    def scales(self, values: Array) -> Array:
        """(S, coefficients) local times global, capped softly by the slab."""
        free = values[:, list(self.local)] * values[:, [self.overall]]
        return free / np.sqrt(1 + free**2 / (self.slab_scale**2 * values[:, [self.slab]]))

    def stan(self, suffix: str) -> Fragment:
        """Multiplies the coefficients in the fast path's `value` by their scales."""
        data = (
            Datum("int", f"n_shrunk{suffix}", len(self.coefficients)),
            index_data(f"shrunk{suffix}", f"n_shrunk{suffix}", self.coefficients),
            index_data(f"local{suffix}", f"n_shrunk{suffix}", self.local),
            index_data(f"overall_and_slab{suffix}", "2", (self.overall, self.slab)),
            Datum("real", f"slab_scale{suffix}", self.slab_scale),
        )
        statement = f"""\
{{  // regularised horseshoe
  real slab = square(slab_scale{suffix}) * value[overall_and_slab{suffix}[2]];
  for (k in 1:n_shrunk{suffix}) {{
    real free = value[local{suffix}[k]] * value[overall_and_slab{suffix}[1]];
    value[shrunk{suffix}[k]] *= free / sqrt(1 + square(free) / slab);
  }}
}}"""
        return Fragment(data=data, statements=(statement,))

    def readable_scales(self, writer: ModelWriter) -> Expr:
        free = writer.variable(self.local[0]) * writer.scalar(self.overall)
        slab = literal(self.slab_scale**2) * writer.scalar(self.slab)
        return call("inv_sqrt", call("inv_square", free) + 1 / slab)


@dataclass(frozen=True)
class R2D2(Shrinkage):
    """The R2D2 prior (Zhang et al., 2022): a beta R2, shared among the coefficients by a Dirichlet."""

    shares: Simplex
    r2: int
    sigma: int  # -1 for none

    method = "R2D2 (Zhang, Naughton, Bondell and Reich, 2022)"

    def scales(self, values: Array) -> Array:
        """(S, coefficients) sigma times the root of each one's share of R2 / (1 - R2)."""
        r2, sigma = values[:, [self.r2]], values[:, [self.sigma]] if self.sigma >= 0 else 1.0
        return sigma * np.sqrt(self.shares.natural(values) * r2 / (1 - r2))

    def stan(self, suffix: str) -> Fragment:
        """Multiplies the coefficients in the fast path's `value` by their scales."""
        data = (
            Datum("int", f"n_shrunk{suffix}", len(self.coefficients)),
            index_data(f"shrunk{suffix}", f"n_shrunk{suffix}", self.coefficients),
            index_data(f"shares{suffix}", f"n_shrunk{suffix} - 1", self.shares.indices),
            index_data(f"r2_and_sigma{suffix}", "2", (self.r2, self.sigma)),
        )
        statement = f"""\
{{  // R2D2
  real r2 = value[r2_and_sigma{suffix}[1]];
  real variance = r2 / (1 - r2) * (r2_and_sigma{suffix}[2] > 0 ? square(value[r2_and_sigma{suffix}[2]]) : 1);
  vector[n_shrunk{suffix}] share = broken_stick(value[shares{suffix}]);
  for (k in 1:n_shrunk{suffix}) value[shrunk{suffix}[k]] *= sqrt(variance * share[k]);
}}"""
        return Fragment((STAN_BROKEN_STICK,), data, (statement,))

    def readable_scales(self, writer: ModelWriter) -> Expr:
        r2 = writer.scalar(self.r2)
        own = call("sqrt", self.shares.readable(writer) * r2 / (1 - r2))
        return writer.scalar(self.sigma) * own if self.sigma >= 0 else own


def _scale(name: str, text: str, choice: Choice, scale_by: str | None = None) -> Parameter:
    return Parameter(
        name, replace(read_prior(text, choice.where, lower=0), origin=choice.origin, scale_by=scale_by)
    )


def _add(name: str, text: str, choice: Choice, builder: ModelBuilder, scale_by: str | None = None) -> int:
    return builder.add(_scale(name, text, choice, scale_by), Quantity(name, "term"))


def _horseshoe(coefficients: tuple[int, ...], choice: Choice, site: Site, builder: ModelBuilder) -> Horseshoe:
    names = ("df", "scale_global", "df_global", "scale_slab", "df_slab", "par_ratio", "autoscale")
    settings, own = CallArguments(prior_call(choice.text, choice.where), names), site.scope.label
    scale = settings.positive("scale_global", 1)
    if "par_ratio" in settings.nodes:
        scale = settings.positive("par_ratio", 1) / len(builder.frame) ** 0.5
    sigma = (
        builder.parameters[site.sigma].name if site.sigma >= 0 and settings.flag("autoscale", True) else None
    )
    local = f"student_t({settings.positive('df', 1):.12g}, 0, 1)"
    half_df = settings.positive("df_slab", 4) / 2
    overall = f"student_t({settings.positive('df_global', 1):.12g}, 0, {scale:.12g})"
    name = joined("hs_local", own)
    scales = tuple(_scale(f"{name}[{k + 1}]", local, choice) for k in range(len(coefficients)))
    each = builder.add_variable(Variable(name=name, parameters=scales)).indices
    whole = _add(joined("hs_global", own), overall, choice, builder, sigma)
    slab = _add(joined("hs_slab", own), f"inv_gamma({half_df:.12g}, {half_df:.12g})", choice, builder)
    slab_scale = settings.positive("scale_slab", 2)
    return Horseshoe(coefficients, (*each, whole, slab), own, each, whole, slab, slab_scale)


def _r2d2(coefficients: tuple[int, ...], choice: Choice, site: Site, builder: ModelBuilder) -> R2D2:
    names = ("mean_R2", "prec_R2", "cons_D2", "autoscale")
    settings, own = CallArguments(prior_call(choice.text, choice.where), names), site.scope.label
    mean, precision = settings.positive("mean_R2", 0.5, 1), settings.positive("prec_R2", 2)
    concentrations = [settings.positive("cons_D2", 0.5)] * len(coefficients)
    shares = builder.add_variable(Simplex.dirichlet(joined("R2D2_phi", own), concentrations, choice))
    prior = f"beta({mean * precision:.12g}, {(1 - mean) * precision:.12g})"
    r2 = _add(joined("R2D2_R2", own), prior, choice, builder)
    sigma = site.sigma if settings.flag("autoscale", True) else -1
    return R2D2(coefficients, (*shares.indices, r2), own, shares, r2, sigma)


def close_shrinkages(site: Site, builder: ModelBuilder) -> None:
    """Gives each shrinkage prior that this predictor's coefficients asked for its own parameters."""
    while builder.shrunk:
        choice, coefficients = builder.shrunk.popitem()
        build = _horseshoe if prior_call(choice.text, choice.where).function == "horseshoe" else _r2d2
        builder.shrinkages.append(build(tuple(coefficients), choice, site, builder))
