"""Several gaussian or student responses with correlated residuals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from bglm_cli.arrays import Array
from bglm_cli.errors import InputError
from bglm_cli.families.readable_likelihood import write_likelihood
from bglm_cli.families.response import Response
from bglm_cli.families.stan_run import BuiltIn
from bglm_cli.families.values import StanTerm, StanValue
from bglm_cli.model.likelihood import Distributions
from bglm_cli.model.outline import Outline
from bglm_cli.model.rows import ROW, Rows, Unit
from bglm_cli.model.submodel import IMPUTED, Submodel
from bglm_cli.priors.correlation import STAN_CORRELATION_ROOT, correlation_root
from bglm_cli.spec.schema import Spec
from bglm_cli.stan import Datum, Fragment, index_data
from bglm_cli.stan.syntax import Expr, vector_of
from bglm_cli.terms.writer import ModelWriter


def has_rescor(spec: Spec, outlines: Sequence[Outline], responses: Sequence[Response]) -> bool:
    """As in brms, residuals are correlated by default wherever they can be."""
    if len(responses) == 1 or spec.rescor is False:
        return False
    families = {type(response.family) for response in responses}
    additions = {name for response in responses for name in response.additions.given}
    if len(families) > 1 or not responses[0].family.has_residuals or additions - {"weights", "mi", "se"}:
        if spec.rescor:
            problem = (
                "rescor needs responses that are all gaussian or all student, and not censored or truncated"
            )
            raise InputError(problem, spec.where("rescor"), "Set `rescor: false`.")
        return False
    weights = {response.additions.argument("weights") for response in responses}
    if "se" in additions or len(weights) > 1 or any("nu" in outline.dpars for outline in outlines):
        problem = "correlated residuals cannot go with se(), with differing weights or with a formula for nu"
        raise InputError(problem, spec.where("formula"), "Set `rescor: false`.")
    return True


@dataclass(frozen=True)
class Correlated:
    """Multivariate normal; or multivariate t, if the responses share a parameter nu."""

    submodels: tuple[Submodel, ...]
    parameters: tuple[int, ...]  # the partial correlations
    unit: Unit = ROW

    def _moments(
        self, values: Array, distributions: Distributions
    ) -> tuple[Array, Array, Array, Array | None]:
        """(S, R, N) means and scales, (S, R, R) correlation roots, and any (S, 1) nu."""
        own = [distributions[submodel.name] for submodel in self.submodels]
        both = np.broadcast_arrays(*(each[dpar].value for dpar in ("mu", "sigma") for each in own))
        means, scales = np.stack(both[: len(own)], axis=1), np.stack(both[len(own) :], axis=1)
        nu = own[0]["nu"].value if "nu" in own[0] else None
        return means, scales, correlation_root(values, self.parameters, len(own)), nu

    def log_likelihood(self, values: Array, distributions: Distributions, rows: Rows) -> Array:
        """(S, N) the joint density of each row's responses."""
        means, scales, root, nu = self._moments(values, distributions)
        ys = [
            distributions[s.name][IMPUTED].value if s.imputed else rows.outcomes[s.name].y[None]
            for s in self.submodels
        ]
        residuals = (np.stack(np.broadcast_arrays(*ys), axis=1) - means) / scales
        distance, count = ((np.linalg.inv(root) @ residuals) ** 2).sum(axis=1), len(ys)
        density = -np.log(scales * np.diagonal(root, axis1=1, axis2=2)[..., None]).sum(axis=1)
        if nu is None:
            density = density - 0.5 * (distance + count * np.log(2 * np.pi))
        else:
            density = density + gammaln((nu + count) / 2) - gammaln(nu / 2) - count / 2 * np.log(nu * np.pi)
            density = density - (nu + count) / 2 * np.log1p(distance / nu)
        weights = rows.outcomes[self.submodels[0].name].weights
        return density if weights is None else density * weights

    def simulate(
        self, values: Array, distributions: Distributions, rows: Rows, rng: np.random.Generator
    ) -> dict[str, Array]:
        """New observations of all the responses, drawn together, by their names."""
        means, scales, root, nu = self._moments(values, distributions)
        residuals = root @ rng.standard_normal(means.shape)
        if nu is not None:
            residuals *= np.sqrt(nu / rng.chisquare(nu, (len(values), len(rows))))[:, None]
        drawn = means + scales * residuals
        return {submodel.name: drawn[:, number] for number, submodel in enumerate(self.submodels)}

    def stan(
        self, distributions: Mapping[str, dict[str, StanValue]], rows: Rows, suffixes: Mapping[str, str]
    ) -> Fragment:
        """The joint likelihood in the fast path."""
        count, first = len(self.submodels), self.submodels[0].name
        data = [
            Datum("vector[n_rows]", "weight", rows.outcomes[first].weights),
            index_data("rescor_index", len(self.parameters), self.parameters),
        ]
        lines = [
            "// Correlated residuals: standardise each response, then whiten it against those before.",
            f"matrix[{count}, {count}] rescor_root = correlation_root(value, rescor_index, {count});",
            f"array[{count}] vector[n_rows] white;",
        ]
        for number, submodel in enumerate(self.submodels, 1):
            own = distributions[submodel.name]
            mu, sigma = (
                StanTerm(Expr(own[d].linear, own[d].is_vector), own[d].link) for d in ("mu", "sigma")
            )
            y = own[IMPUTED].linear if submodel.imputed else f"y{suffixes[submodel.name]}"
            data += [] if submodel.imputed else [Datum("vector[n_rows]", y, rows.outcomes[submodel.name].y)]
            log_scale = (
                f"dot_product(weight, {sigma.log})" if sigma.is_vector else f"sum(weight) * {sigma.log}"
            )
            lines += [
                f"white[{number}] = {(Expr(y, True) - mu.value) / sigma.value};",
                f"target += -{log_scale};",
            ]
        lines.append(_WHITEN.format(count=count))
        nu = distributions[first].get("nu")
        lines.append((_STUDENT if nu else _NORMAL).format(count=count, nu=nu.linear if nu else ""))
        return Fragment((STAN_CORRELATION_ROOT,), tuple(data), ("\n".join(lines),))

    def readable(
        self, writer: ModelWriter, distributions: Mapping[str, dict[str, StanValue]], rows: Rows, log_lik: str
    ) -> None:
        """Writes the joint likelihood, pointwise terms and replicates in the readable program."""
        responses = [submodel.readable(writer, distributions, rows) for submodel in self.submodels]
        y = vector_of([response.row.y for response in responses])
        mean, scales = (
            vector_of([response.row[dpar].value for response in responses]) for dpar in ("mu", "sigma")
        )
        first = responses[0]
        root = Expr(f"diag_pre_multiply({scales}, {writer.variable(self.parameters[0])})")
        built_in = BuiltIn("multi_normal_cholesky", (mean, root))
        if "nu" in first.values:
            built_in = BuiltIn("multi_student_t_cholesky", (first.row["nu"].value, mean, root))
        density = writer.at_row(first.weights) * built_in.density(y) if first.weights else built_in.density(y)
        equation = (
            f"{y} is multivariate {'t' if 'nu' in first.values else 'normal'}, with correlated residuals"
        )
        write_likelihood(writer, log_lik, [f"{log_lik}[{writer.row}] = {density};"], equation, None)
        drawn = writer.name("drawn")
        writer.generated_by_row.append(f"vector[{len(responses)}] {drawn} = {built_in.draw};")
        for number, response in enumerate(responses, 1):
            response.write_replicate(f"vector[{writer.n_rows}]", Expr(f"{drawn}[{number}]"))


_WHITEN = """\
for (r in 2:{count}) {{
  for (k in 1:(r - 1)) white[r] -= rescor_root[r, k] * white[k];
  white[r] /= rescor_root[r, r];
  target += -sum(weight) * log(rescor_root[r, r]);
}}
vector[n_rows] squared_distance = square(white[1]);
for (r in 2:{count}) squared_distance += square(white[r]);"""

_NORMAL = "target += -0.5 * (dot_product(weight, squared_distance) + sum(weight) * {count} * log(2 * pi()));"

_STUDENT = """\
target += sum(weight) * (lgamma(({nu} + {count}) / 2) - lgamma({nu} / 2) - 0.5 * {count} * log({nu} * pi()));
target += -({nu} + {count}) / 2 * dot_product(weight, log1p(squared_distance / {nu}));"""
