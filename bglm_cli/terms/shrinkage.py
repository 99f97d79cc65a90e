"""Priors that shrink many coefficients together. Each coefficient is normal(0, its own scale).

Regularised horseshoe: Piironen and Vehtari (2017). R2D2: Zhang, Naughton, Bondell and Reich (2022).
Arguments and defaults are those of brms.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.priors.distributions import prior_call, read_prior
from bglm_cli.priors.keys import Choice
from bglm_cli.stan import Datum, Fragment
from bglm_cli.stan.syntax import Expr, call, literal
from bglm_cli.terms.builder import ModelBuilder, Site
from bglm_cli.terms.calls import CallArguments
from bglm_cli.terms.parameters import Parameter, Quantity
from bglm_cli.terms.scope import joined
from bglm_cli.terms.variables import STAN_BROKEN_STICK, Shrinkage, Simplex, Variable
from bglm_cli.terms.writer import MOST_NAMED, ModelWriter


def _indices(name: str, count: str, indices: tuple[int, ...]) -> Datum:
    return Datum(f"array[{count}] int", name, np.array(indices, dtype=int) + 1)


@dataclass(frozen=True)
class Horseshoe:
    """The regularised horseshoe (Piironen and Vehtari, 2017)."""

    coefficients: tuple[int, ...]
    local: tuple[int, ...]
    overall: int
    slab: int
    slab_scale: float
    label: str  # of its predictor

    @property
    def hyperparameters(self) -> tuple[int, ...]:
        """The local scales, the global scale and the slab."""
        return (*self.local, self.overall, self.slab)

    def scales(self, values: Array) -> Array:
        """(S, coefficients) local times global, capped softly by the slab."""
        free = values[:, list(self.local)] * values[:, [self.overall]]
        return free / np.sqrt(1 + free**2 / (self.slab_scale**2 * values[:, [self.slab]]))

    def stan(self, suffix: str) -> Fragment:
        """Multiplies the coefficients in the fast path's `value` by their scales."""
        data = (
            Datum("int", f"n_shrunk{suffix}", len(self.coefficients)),
            _indices(f"shrunk{suffix}", f"n_shrunk{suffix}", self.coefficients),
            _indices(f"local{suffix}", f"n_shrunk{suffix}", self.local),
            _indices(f"overall_and_slab{suffix}", "2", (self.overall, self.slab)),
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

    def readable(self, writer: ModelWriter) -> Expr:
        """The coefficients in the readable program, non-centred."""

        def scales() -> Expr:
            free = writer.variable(self.local[0]) * writer.scalar(self.overall)
            slab = literal(self.slab_scale**2) * writer.scalar(self.slab)
            return call("inv_sqrt", call("inv_square", free) + 1 / slab)

        return _non_centred(
            writer,
            self.coefficients,
            self.label,
            "Regularised horseshoe (Piironen and Vehtari, 2017)",
            scales,
        )


@dataclass(frozen=True)
class R2D2:
    """The R2D2 prior (Zhang et al., 2022): a beta R2, shared among the coefficients by a Dirichlet."""

    coefficients: tuple[int, ...]
    shares: Simplex
    r2: int
    sigma: int  # -1 for none
    label: str  # of its predictor

    @property
    def hyperparameters(self) -> tuple[int, ...]:
        """The shares and R2."""
        return (*self.shares.indices, self.r2)

    def scales(self, values: Array) -> Array:
        """(S, coefficients) sigma times the root of each one's share of R2 / (1 - R2)."""
        r2, sigma = values[:, [self.r2]], values[:, [self.sigma]] if self.sigma >= 0 else 1.0
        return sigma * np.sqrt(self.shares.natural(values) * r2 / (1 - r2))

    def stan(self, suffix: str) -> Fragment:
        """Multiplies the coefficients in the fast path's `value` by their scales."""
        data = (
            Datum("int", f"n_shrunk{suffix}", len(self.coefficients)),
            _indices(f"shrunk{suffix}", f"n_shrunk{suffix}", self.coefficients),
            _indices(f"shares{suffix}", f"n_shrunk{suffix} - 1", self.shares.indices),
            _indices(f"r2_and_sigma{suffix}", "2", (self.r2, self.sigma)),
        )
        statement = f"""\
{{  // R2D2
  real r2 = value[r2_and_sigma{suffix}[1]];
  real variance = r2 / (1 - r2) * (r2_and_sigma{suffix}[2] > 0 ? square(value[r2_and_sigma{suffix}[2]]) : 1);
  vector[n_shrunk{suffix}] share = broken_stick(value[shares{suffix}]);
  for (k in 1:n_shrunk{suffix}) value[shrunk{suffix}[k]] *= sqrt(variance * share[k]);
}}"""
        return Fragment((STAN_BROKEN_STICK,), data, (statement,))

    def readable(self, writer: ModelWriter) -> Expr:
        """The coefficients in the readable program, non-centred."""

        def scales() -> Expr:
            r2 = writer.scalar(self.r2)
            own = call("sqrt", self.shares.readable(writer) * r2 / (1 - r2))
            return writer.scalar(self.sigma) * own if self.sigma >= 0 else own

        return _non_centred(
            writer, self.coefficients, self.label, "R2D2 (Zhang, Naughton, Bondell and Reich, 2022)", scales
        )


def _non_centred(
    writer: ModelWriter, coefficients: tuple[int, ...], label: str, method: str, scales: Callable[[], Expr]
) -> Expr:
    """Shrunken coefficients in the readable program, as standard normals times their scales."""

    def declare() -> Expr:
        stan_type, name = f"vector[{len(coefficients)}]", writer.name(joined("b", label))
        standard = writer.standard_normal(
            stan_type, f"z_{name}", np.array(coefficients), f"{name}, standardised"
        )
        scale = writer.define(
            stan_type, writer.name(f"{name}_scale"), scales(), f"{method}: {name} ~ normal(0, its scale)"
        )
        is_named = len(coefficients) <= MOST_NAMED
        elements = ", ".join(f"[{k}] {writer.flat[index].name}" for k, index in enumerate(coefficients, 1))
        vector = writer.define(stan_type, name, scale * standard, "" if is_named else elements)
        for place, index in enumerate(coefficients, 1):
            element = Expr(f"{name}[{place}]")
            if is_named:
                element = writer.define("real", writer.kept_name(writer.flat[index].name), element)
            writer.refer(index, element)
        return vector

    return writer.once(coefficients, declare)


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
    local, half_df = (
        f"student_t({settings.positive('df', 1):.12g}, 0, 1)",
        settings.positive("df_slab", 4) / 2,
    )
    overall = f"student_t({settings.positive('df_global', 1):.12g}, 0, {scale:.12g})"
    name = joined("hs_local", own)
    scales = tuple(_scale(f"{name}[{k + 1}]", local, choice) for k in range(len(coefficients)))
    return Horseshoe(
        coefficients,
        builder.add_variable(Variable(name=name, parameters=scales)).indices,
        _add(joined("hs_global", own), overall, choice, builder, sigma),
        _add(joined("hs_slab", own), f"inv_gamma({half_df:.12g}, {half_df:.12g})", choice, builder),
        settings.positive("scale_slab", 2),
        own,
    )


def _r2d2(coefficients: tuple[int, ...], choice: Choice, site: Site, builder: ModelBuilder) -> R2D2:
    settings = CallArguments(
        prior_call(choice.text, choice.where), ("mean_R2", "prec_R2", "cons_D2", "autoscale")
    )
    mean, precision, own = (
        settings.positive("mean_R2", 0.5, 1),
        settings.positive("prec_R2", 2),
        site.scope.label,
    )
    concentrations = [settings.positive("cons_D2", 0.5)] * len(coefficients)
    return R2D2(
        coefficients,
        builder.add_variable(Simplex.dirichlet(joined("R2D2_phi", own), concentrations, choice)),
        _add(
            joined("R2D2_R2", own),
            f"beta({mean * precision:.12g}, {(1 - mean) * precision:.12g})",
            choice,
            builder,
        ),
        site.sigma if settings.flag("autoscale", True) else -1,
        own,
    )


def close_shrinkages(site: Site, builder: ModelBuilder) -> None:
    """Gives each shrinkage prior that this predictor's coefficients asked for its own parameters."""
    while builder.shrunk:
        choice, coefficients = builder.shrunk.popitem()
        build = _horseshoe if prior_call(choice.text, choice.where).function == "horseshoe" else _r2d2
        shrinkage: Shrinkage = build(tuple(coefficients), choice, site, builder)
        builder.shrinkages.append(shrinkage)
