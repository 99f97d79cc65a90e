"""A Gaussian likelihood from sufficient statistics, so that a gradient costs nothing per row.

With d = b - estimate and r the least-squares residuals, all weighted, the sum of squares is
|r - X d|^2 + u'(Z'Z u + 2 Z'X d - 2 Z'r); the first part comes from the QR factor of (X, y).
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from bglm_cli.arrays import Array
from bglm_cli.errors import InputError
from bglm_cli.model.likelihood import Independent
from bglm_cli.model.model import Model
from bglm_cli.model.separation import triangular_factor
from bglm_cli.program.coordinates.noncentred import scatter
from bglm_cli.program.differences import bordered
from bglm_cli.program.evaluation import Expansion
from bglm_cli.program.levels import structured_blocks
from bglm_cli.program.likelihoods.integrated import Integrated, IntegratedWhole, either_data, either_times
from bglm_cli.program.likelihoods.spectrum import Inherited, has_compact_spectrum
from bglm_cli.program.likelihoods.tiers import Enclosing, enclosing_blocks, nested_tiers
from bglm_cli.program.space import Space
from bglm_cli.stan import Datum, Fragment
from bglm_cli.terms.blocks import EffectBlock
from bglm_cli.terms.parameters import State


@dataclass(frozen=True, eq=False)
class SufficientStatistics:
    """The sufficient statistics of a linear mixed model, in the notation of Bates et al. (2015)."""

    coefficients: Array  # (K,) parameter indices
    noise: int  # sigma's index; -1 when the standard errors are known
    estimate: Array  # (K,)
    root: Array  # (at most K + 1, K), with root'root = X'X
    residual: Array  # r, rotated likewise
    count: float  # the total weight
    constant: float
    zr: Array  # (U,)
    zx: Array  # (U, K)
    zz: sparse.csr_array  # (U, U)
    last_suffix: str = ""  # of the last block's own Stan, if it has any and could be integrated out
    last: EffectBlock | None = None  # integrated out of any state that lacks it
    enclosing: tuple[Enclosing, ...] = ()  # the blocks in which it is nested, and that go with it
    sampled: tuple[EffectBlock, ...] = ()  # the blocks before those, where knowing them saves work

    def integrating(self, model: Model, count: int) -> "SufficientStatistics":
        """With the model's last `count` blocks integrated out. Each must enclose the next."""
        enclosing = enclosing_blocks(model)[1 - count :] if count > 1 else ()
        return replace(self, last=model.blocks[-1], enclosing=enclosing, sampled=model.blocks[:-count])

    @property
    def n_sampled(self) -> int:
        """The number of effects that are not integrated out."""
        first = self.enclosing[0].block if self.enclosing else self.last
        return first.start if first else len(self.zr)

    @property
    def work(self) -> int:
        """The size of the statistics, which does not grow with the rows."""
        return len(self.root) + self.n_sampled + (self.integrated.work if self.last else 0)

    def _cross(self, n_effects: int) -> sparse.csr_array:
        """The first rows of (2 Z'X, Z'Z), which multiply (d, u)."""
        left = sparse.csr_array(2 * self.zx[:n_effects])
        return sparse.hstack([left, self.zz[:n_effects, :n_effects]], format="csr")

    @cached_property
    def _sampled_cross(self) -> sparse.csr_array:
        return self._cross(self.n_sampled)

    @cached_property
    def levels(self) -> Integrated | IntegratedWhole | Inherited:
        """The integrated blocks, level by level."""
        assert self.last
        last, n = self.last, self.n_sampled
        dense = sparse.csr_array(np.column_stack([self.zr[n:], -self.zx[n:]]))
        cross = sparse.hstack([dense, -self.zz[n:, :n]], format="csr")
        if last.covariance.integrates_itself:
            return IntegratedWhole(last, self.zz.diagonal()[n:], cross)
        if has_compact_spectrum(last, cross.shape[1]):
            return Inherited(last, self.zz.diagonal()[n:], cross)
        if not last.is_diagonal:
            return Integrated.rotated(last, self.zz[n:, n:], cross)
        tiers = nested_tiers(last, self.enclosing, self.zz, cross)
        return Integrated(tiers, sparse.eye_array(cross.shape[1], format="csr"))

    @cached_property
    def integrated(self) -> Integrated | IntegratedWhole:
        """The integrated blocks, in the form that is cheapest to evaluate."""
        if isinstance(self.levels, IntegratedWhole):
            return self.levels
        width, groups = len(self.estimate), [block for block in self.sampled if block.is_diagonal]
        found = self.levels.compressed(width + (groups[0].start if groups else self.n_sampled))
        for block in groups[-1:]:
            for first in range(block.start, block.span.stop, len(block.levels)):
                rows = slice(first, first + len(block.levels))
                earlier = sparse.hstack([sparse.csr_array(self.zx[rows]), self.zz[rows, : block.start]])
                shares = sparse.diags_array(1 / np.maximum(self.zz.diagonal()[rows], 1e-100)) @ earlier
                found = found.folded(width + first, sparse.csr_array(shares))
        return found

    def sigma(self, values: Array) -> Array:
        """(S,) the residual SD; 1 if the standard errors are known."""
        return values[:, self.noise] if self.noise >= 0 else np.ones(len(values))

    def deviations(self, state: State) -> Array:
        """(S, K + U) of (d, u)."""
        return np.hstack([state.values[:, self.coefficients] - self.estimate, state.effects])

    def log_likelihood(self, state: State) -> Array:
        """(S,) at decorrelated effects, with the last blocks integrated out if the state lacks them."""
        x, sigma, n_effects = self.deviations(state), self.sigma(state.values), state.effects.shape[1]
        squares = ((self.residual - x[:, : len(self.estimate)] @ self.root.T) ** 2).sum(axis=1)
        if n_effects:
            cross = self._sampled_cross if n_effects == self.n_sampled else self._cross(n_effects)
            squares += np.einsum("su,su->s", state.effects, (cross @ x.T).T - 2 * self.zr[:n_effects])
        total = self.constant - self.count * np.log(sigma) - 0.5 * squares / sigma**2
        if n_effects < len(self.zr):
            total += self.integrated.log_integral(state.values, sigma, x)
        return total

    def draw(self, state: State, rng: np.random.Generator) -> Array:
        """(S, U) a state's effects, followed by an exact draw of those that it lacks."""
        white = rng.standard_normal((self.levels.n_normals, len(state))).T
        drawn = self.levels.draw(state.values, self.sigma(state.values), self.deviations(state), white)
        return np.vstack([state.effects.T, drawn.T]).T if self.n_sampled else drawn

    def marginal_squares(self, values: Array) -> Array:
        """At (1, P) parameters, the sum of squares that integration leaves, as a form in (1, d, u)."""
        assert isinstance(self.integrated, Integrated)
        n, table = self.n_sampled, np.column_stack([self.residual, -self.root])
        side = np.column_stack([-self.zr[:n], self.zx[:n]])
        whole = np.block([[table.T @ table, side.T], [side, self.zz[:n, :n].toarray()]])
        return whole - self.integrated.explained(values, self.sigma(values))

    def expand(self, space: Space, theta: Array, effects: Array, others: Array) -> Expansion:
        """To second order in the coefficients and effects, which is exact given sigma and the SDs."""
        values, n_parameters = space.constrain(theta[None])[0], len(theta)
        d, variance = values[0, self.coefficients] - self.estimate, self.sigma(values)[0] ** 2
        if len(effects) < len(self.zr):
            squares, size = self.marginal_squares(values)[1:] / variance, n_parameters + len(effects)
            spread = scatter(np.append(self.coefficients, np.arange(n_parameters, size)), size)
            curvature = sparse.csr_array(spread @ sparse.csr_array(squares[:, 1:]) @ spread.T)
            return Expansion(-(spread @ (squares @ np.concatenate([[1], d, effects]))), curvature)
        gradient = np.concatenate([np.zeros(n_parameters), self.zr - self.zx @ d - self.zz @ effects])
        gradient[self.coefficients] = self.root.T @ (self.residual - self.root @ d) - self.zx.T @ effects
        if n_parameters not in self._grams:
            scalar, mixed = np.zeros((n_parameters, n_parameters)), np.zeros((len(effects), n_parameters))
            scalar[np.ix_(self.coefficients, self.coefficients)] = self.root.T @ self.root
            mixed[:, self.coefficients] = self.zx
            self._grams[n_parameters] = bordered(scalar, mixed, self.zz)
        return Expansion(gradient / variance, self._grams[n_parameters] / variance)

    @cached_property
    def _grams(self) -> dict[int, sparse.csr_array]:
        """The curvature at a sigma of 1, by the number of parameters."""
        return {}

    def stan(self) -> Fragment:
        """`log_likelihood` in Stan."""
        data = (
            Datum("int", "K", len(self.coefficients), "coefficients"),
            Datum("array[K] int", "b_index", self.coefficients + 1),
            Datum("int", "sigma_index", self.noise + 1, "0 when the standard errors are known"),
            Datum("vector[K]", "estimate", self.estimate, "by least squares"),
            Datum("int", "n_root", len(self.root), "K + 1, or the rows if they are fewer"),
            Datum("matrix[n_root, K]", "design_root", self.root, "R of the design's QR decomposition"),
            Datum("vector[n_root]", "residual", self.residual, "of least squares, rotated by Q"),
            Datum("real", "n_rows", self.count, "or their total weight"),
            Datum("real", "likelihood_constant", self.constant),
        )
        opening = """\
// The normal likelihood, from sufficient statistics.
real sigma = sigma_index > 0 ? value[sigma_index] : 1;
vector[K] d = value[b_index] - estimate;
real squares = dot_self(K > 0 ? residual - design_root * d : residual);"""
        closing = "target += likelihood_constant - n_rows * log(sigma) - 0.5 * squares / square(sigma);"
        fragment = Fragment(data=data, statements=(opening,))
        if len(self.zr):
            fragment += self._stan_effects()
        return fragment + Fragment(statements=(closing,))

    def _stan_effects(self) -> Fragment:
        nothing = Integrated((), sparse.eye_array(1 + len(self.estimate) + self.n_sampled, format="csr"))
        statement = f"""\
vector[K + U] d_and_effects = append_row(d, effects);
if (U > 0) squares += dot_product(effects, {either_times("cross", "d_and_effects")} - 2 * score);"""
        return (
            either_data("cross", self._sampled_cross, "U", "(2 Z'X, Z'Z)")
            + Fragment(
                data=(Datum("vector[U]", "score", self.zr[: self.n_sampled], "Z'r"),), statements=(statement,)
            )
            + (self.integrated if self.last else nothing).stan(self.last_suffix)
        )


def gaussian_statistics(model: Model) -> SufficientStatistics | None:
    """The statistics of one normal response with a linear mean and no formula for sigma; else None."""
    likelihood, *others = model.likelihoods
    if others or not isinstance(likelihood, Independent) or len(model.rows.predictors) > 1:
        return None
    submodel = likelihood.submodel
    (columns,), outcome = model.rows.predictors.values(), model.rows.outcomes[submodel.name]
    form = submodel.response.gaussian_form(outcome)
    if form is None or columns.specials or not isinstance(submodel.predicted["mu"], str):
        return None
    weights = np.ones(len(columns)) if outcome.weights is None else outcome.weights
    se = np.ones(len(columns)) if form.se is None else form.se
    scale, width = np.sqrt(weights) / se, len(columns.coefficients)
    table = np.column_stack([columns.matrix, form.y if columns.offset is None else form.y - columns.offset])
    table *= scale[:, None]
    factor = triangular_factor(table)
    root, lengths = factor[:, :width], np.linalg.norm(factor[:, :width], axis=0) + 1e-300
    estimate = np.linalg.lstsq(root / lengths, factor[:, width], rcond=1e-10)[0] / lengths
    residual, noise = factor[:, width] - root @ estimate, submodel.scalars.get("sigma", -1)
    if (
        noise >= 0
        and len(table) > width
        and np.linalg.norm(residual) <= 1e-14 * np.linalg.norm(factor[:, width])
    ):
        _refuse_perfect_fit(model, noise)
    loadings = sparse.csr_array(sparse.diags_array(scale) @ columns.sparse_effects(model.n_effects))
    against = loadings.T @ table
    constant = weights @ (form.log_jacobian - np.log(se) - 0.5 * np.log(2 * np.pi))
    zr, zz = against[:, width] - against[:, :width] @ estimate, sparse.csr_array(loadings.T @ loadings)
    structured = structured_blocks(
        [each for each in model.blocks if each is not model.blocks[-1] or each.as_integrated is each]
    )
    return SufficientStatistics(
        columns.coefficients,
        noise,
        estimate,
        root,
        residual,
        weights.sum(),
        constant,
        zr,
        against[:, :width],
        zz,
        next(
            (s for s, each in structured.items() if each is model.blocks[-1] and each.can_be_integrated), ""
        ),
    )


def _refuse_perfect_fit(model: Model, noise: int) -> None:
    prior = model.parameters[noise].prior
    if prior.constant is None and prior.lower <= 0:
        raise InputError(
            f"the predictors give {model.submodels[0].name} exactly, so the posterior of sigma is improper",
            model.spec.where("formula"),
            "Check that the response varies and is not among the predictors, or give sigma a lower bound.",
        )
