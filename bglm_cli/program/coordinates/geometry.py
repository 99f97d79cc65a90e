"""The change of variables that makes a posterior close to a standard normal in z.

Let x = (theta - centre, effects), and let the log likelihood be near -x'Hx / 2 + g'x. Then, in order:

1. scalars: theta = centre + rotation z, after any skewed entries of z are warped, and any ridges bent;
   SDs that make up one total are then scaled together;
2. the joint part: some coefficients ("lifted") and the effects of small blocks, by one dense Cholesky factor;
3. each large block, level by level.

In 2 and 3, given all that came before and the current SDs, x = mean + R'^-1 z; R R' = H + prior precision.
That is centred where the data dominate a level and non-centred where its SD does, at every value of the SD.
The Jacobian is exact whatever H and g are: a poor guess costs time and changes no answer. With H = 0 this is
the usual non-centred parameterisation. The method is the reparameterisation of Tan (2021), a form of partial
non-centring (Papaspiliopoulos, Roberts and Sköld 2007). Coefficients are "lifted" out of 1 into 2 when their
width depends on an SD, as an intercept's does on that of a factor with few levels.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from bglm_cli.arrays import Array
from bglm_cli.program.coordinates.baselines import Baselines
from bglm_cli.program.coordinates.level_basis import LevelBasis
from bglm_cli.program.coordinates.shrunken import ShrunkenPlacing
from bglm_cli.program.coordinates.sparse_blocks import SparsePlacing
from bglm_cli.program.coordinates.student import log_density_of_weights, weights_at, with_weights
from bglm_cli.program.coordinates.totals import follow_totals
from bglm_cli.program.coordinates.transport import Transport
from bglm_cli.program.coordinates.warp import bend, warp
from bglm_cli.program.coordinates.widening import Widening
from bglm_cli.program.levels import level_roots, log_determinants, solve_lower, solve_upper, triangle
from bglm_cli.program.space import Space
from bglm_cli.terms.blocks import EffectBlock
from bglm_cli.terms.parameters import State

_SPARSE_PARTS = ("data", "indices", "indptr", "shape")
_SAVED_APART = ("transport", "placings", "shrunken", "widening", "baselines", "basis")
_SAVED_AS = {"linear_term": "pull"}  # as in the Stan text, and in saved fits of every format


@dataclass(frozen=True, eq=False)
class Geometry:
    """A map from z to a model's parameters and effects.

    z is the scalars, any scores of Student-t weights, the entries of any shrinkage priors, and then the
    latent part: L lifted coefficients and the U effects that are sampled.
    """

    centre: Array  # (P,)
    rotation: csr_array  # (P, scalars)
    warped: Array  # (W,) entries of z
    warps: Array  # (W, 4) their shapes
    log_volume: float  # the log Jacobian of the rotation, the stretch and the joint basis
    n_blocks: int  # that are sampled; any blocks beyond them are integrated out
    n_joint_blocks: int
    lifted: Array  # (L,) parameter indices
    lifted_prior: Array  # (2, L): the precision and linear term of their priors
    joint_curvature: Array  # square, over the lifted coefficients and the joint blocks
    level_curvature: Array  # each other block's (entries, J), flattened one after another
    linear_term: Array  # (L + U,) g
    coupling: csr_array  # (L + U, P + U): H against the earlier entries of x
    # A low-rank correction, z += stretch_out (stretch_in z), for the correlations between a block's levels.
    stretch_in: csr_array
    stretch_out: csr_array
    noise: int = -1  # the index of a Gaussian sigma, with whose square H shrinks
    noise_reference: float = 1.0  # the sigma at which H was taken
    # For each level with Student-t effects, either the centre of its weight's score or a fixed weight.
    scores: Array = field(default_factory=lambda: np.zeros(0))
    weights: Array = field(default_factory=lambda: np.zeros(0))
    bent: Array = field(default_factory=lambda: np.zeros((0, 2), dtype=int))  # (B, 2) entries of z
    bends: Array = field(default_factory=lambda: np.zeros(0))  # (B, 2, K) their shapes
    totalled: Array = field(default_factory=lambda: np.zeros((0, 0, 0), dtype=int))  # (T, Q, Q) sets of SDs
    totals: Array = field(default_factory=lambda: np.zeros((0, 2, 0, 0)))  # (T, 2, Q, Q) their shapes
    # If they are given, the joint part is placed in this basis, in which its curvature is diagonal.
    joint_basis: Array = field(default_factory=lambda: np.zeros((0, 0)))
    joint_spectrum: Array = field(default_factory=lambda: np.zeros(0))
    placings: tuple[
        SparsePlacing, ...
    ] = ()  # of the sparse blocks, whose H and g are in a basis of their own
    transport: Transport | None = None  # places the last block, whose H and g are then unused
    shrunken: ShrunkenPlacing | None = None  # of shrinkage priors' scales and coefficients
    widening: Widening = field(default_factory=Widening)  # only where no effects are sampled
    baselines: Baselines = field(default_factory=Baselines)  # of Cox models

    @property
    def n_scalars(self) -> int:
        """The number of leading entries of z that stand for parameters."""
        return int(self.rotation.shape[1])

    @property
    def size(self) -> int:
        """D, the length of z."""
        n_shrunken = self.shrunken.size if self.shrunken else 0
        return self.n_scalars + len(self.scores) + n_shrunken + len(self.linear_term)

    @property
    def joint_turn(self) -> Array:
        """The rotation that takes the joint part of z into the joint basis."""
        turn, effects = np.eye(len(self.joint_basis)), slice(len(self.lifted), None)
        turn[effects, effects] = self.joint_basis[effects, effects].T
        return turn

    def place(self, z: Array, space: Space, blocks: Sequence[EffectBlock]) -> tuple[State, Array]:
        """The state at (S, D) points, with decorrelated effects, and the (S,) log Jacobian."""
        n_parameters, n_lifted = len(self.centre), len(self.lifted)
        x = np.zeros((len(z), n_parameters + len(self.linear_term) - n_lifted))
        scalars = np.array(z[:, : self.n_scalars])
        scalars[:, self.warped], log_warp = warp(scalars[:, self.warped], self.warps)
        log_warp += bend(scalars, self.bent, self.bends)
        x[:, :n_parameters] = (self.rotation @ scalars.T).T
        follow_totals(x[:, :n_parameters], self.centre, self.totalled, self.totals)
        log_warp += self.baselines.bend(x[:, :n_parameters], self.centre)
        ends = [len(self.scores), self.size - self.n_scalars - len(self.linear_term)]
        scores, shrunken, latent = np.hsplit(z[:, self.n_scalars :], ends)
        theta = self.centre + x[:, :n_parameters]
        if self.shrunken:
            log_warp += self.shrunken.set_scales(theta, shrunken, space.prior)
        values, log_jacobian = space.constrain(theta)
        log_jacobian += self.widening.widen(values, x)
        noise = values[:, [self.noise]] / self.noise_reference if self.noise >= 0 else np.ones((len(z), 1))
        if self.shrunken:
            at, scales = self.shrunken.placed, space.prior.scales(values)
            values[:, at], log_own = self.shrunken.coefficients(scales, x[:, :n_parameters], shrunken, noise)
            x[:, at] = values[:, at] - self.centre[at]
            log_jacobian += log_own
        if len(self.scores):
            weights, log_slopes = weights_at(blocks, values, self.scores + scores)
            blocks = with_weights(blocks, weights)
        elif len(self.weights):
            blocks = with_weights(blocks, self.weights[None])
        if self.stretch_in.nnz:
            latent = latent + (self.stretch_out @ (self.stretch_in @ latent.T)).T
        if transport := self.transport:
            precision = blocks[-1].covariance.precision(values)
            features, factor = transport.at(self.centre + x[:, :n_parameters], precision)
            latent, log_scale = transport.move_earlier(x, latent, features)
            values[:, transport.following] = self.centre[transport.following] + x[:, transport.following]
            log_jacobian += log_scale
        latent = latent * noise
        log_jacobian += self.log_volume + log_warp + latent.shape[1] * np.log(noise[:, 0])
        if self.n_joint_blocks:
            log_jacobian -= self._place_joint(x, values, latent, noise, blocks[: self.n_joint_blocks])
            values[:, self.lifted] += x[:, self.lifted]
        taken = 0
        for block in blocks[self.n_joint_blocks : self.n_blocks - bool(transport)]:
            rows = slice(n_lifted + block.start, n_lifted + block.span.stop)
            count = len(triangle(block.width)) * len(block.levels)
            curvature = self.level_curvature[taken : taken + count].reshape(-1, len(block.levels))
            taken += count
            shape = (len(z), block.width, len(block.levels))
            placing = self.sparse_placing(block, blocks) if block.covariance.is_sparse else None
            if placing and placing.intercept >= 0:
                width = placing.intercept_width(block, blocks[-1], values, noise)
                values[:, placing.intercept] += (width - 1) * x[:, placing.intercept]
                x[:, placing.intercept] *= width
                log_jacobian += np.log(width)
            pull, own = self._linear_term(rows, x).reshape(shape), latent[:, rows].reshape(shape)
            if placing:
                precisions, inflation, drift = placing.level_terms(block, blocks[-1], values, noise)
                pull += drift.reshape(shape)
                own, log_scale = _place_levels(curvature, precisions, pull, own * np.sqrt(inflation)[:, None])
                effects, log_volume = placing.effects(block, values, own)
                log_scale += log_volume + 0.5 * np.log(inflation).sum(axis=1)
            else:
                effects, log_scale = _place_block(block, values, curvature, pull, own, noise[:, :, None])
            x[:, n_parameters:][:, block.span] = effects.reshape(len(z), -1)
            log_jacobian += log_scale
        if transport:
            last = slice(-blocks[-1].size, None)
            x[:, last], log_scale = transport.place(x, latent[:, last], features, factor)
            log_jacobian += log_scale
        state = State(values, x[:, n_parameters:])
        if len(self.scores):
            log_jacobian += log_slopes + log_density_of_weights(blocks, state, weights)
        return state, log_jacobian

    def sparse_placing(self, block: EffectBlock, blocks: Sequence[EffectBlock]) -> SparsePlacing:
        """That of one of the model's sparse blocks."""
        return self.placings[sum(each.covariance.is_sparse for each in blocks[: blocks.index(block)])]

    def unwarped(self) -> "Geometry":
        """With its scalars a linear function of z."""
        curved = ("warped", "warps", "bent", "bends", "totalled", "totals")
        return replace(self, **{name: getattr(self, name)[:0] for name in curved})

    def scalars_at(self, theta: Array) -> Array:
        """The scalars of z at (S, P) theta, for a geometry with no warps and an orthogonal rotation."""
        return (theta - self.centre) @ self.rotation / (self.rotation**2).sum(axis=0)

    def _linear_term(self, rows: slice, x: Array) -> Array:
        return np.ascontiguousarray(self.linear_term[rows] - (self.coupling[rows] @ x.T).T)

    def _place_joint(
        self, x: Array, values: Array, latent: Array, noise: Array, blocks: Sequence[EffectBlock]
    ) -> Array:
        n_lifted, size = len(self.lifted), len(self.joint_curvature)
        linear_term = self._linear_term(slice(size), x)
        linear_term[:, :n_lifted] += self.lifted_prior[1] * noise**2
        if len(self.joint_spectrum):
            added = blocks[0].covariance.level_precisions(values)[:, 0, 0] * (np.arange(size) >= n_lifted)
            pivots = np.sqrt(self.joint_spectrum + added)
            white = linear_term @ self.joint_basis / pivots + latent[:, :size] @ self.joint_turn.T
            placed = white / pivots @ self.joint_basis.T
        else:
            total = np.tile(self.joint_curvature, (len(x), 1, 1))
            total[:, range(n_lifted), range(n_lifted)] += self.lifted_prior[0] * noise**2
            for block in blocks:
                at = n_lifted + block.start + np.arange(block.size).reshape(block.width, -1)
                total[:, at[:, None], at[None]] += (
                    block.covariance.level_precisions(values) * noise[..., None, None] ** 2
                )
            root = np.linalg.cholesky(total)
            placed = np.linalg.solve(total, linear_term[..., None] + root @ latent[:, :size, None])[..., 0]
            pivots = np.diagonal(root, axis1=1, axis2=2)
        x[:, self.lifted] = placed[:, :n_lifted]
        x[:, len(self.centre) :][:, : size - n_lifted] = placed[:, n_lifted:]
        return np.log(pivots).sum(axis=1)

    def without(self, last: EffectBlock) -> "Geometry":
        """For a program that integrates the last block out."""
        rows = len(self.linear_term) - last.size
        kept = len(self.level_curvature) - len(triangle(last.width)) * len(last.levels)
        return replace(
            self,
            n_blocks=self.n_blocks - 1,
            placings=self.placings[:-1] if last.covariance.is_sparse else self.placings,
            level_curvature=self.level_curvature[:kept],
            linear_term=self.linear_term[:rows],
            coupling=self.coupling[:rows, : len(self.centre) + last.start],
            stretch_in=self.stretch_in[:, :rows],
            stretch_out=self.stretch_out[:rows],
        )

    def to_arrays(self) -> dict[str, Array]:
        """Plain arrays, to save with a fit."""
        arrays = _saved(self, "") | (_saved(self.widening, "widening.") if len(self.widening.into) else {})
        if len(self.baselines.rates):
            arrays |= _saved(self.baselines, "baselines.")
        if self.shrunken:
            arrays |= _saved(self.shrunken, "shrunken.")
        if self.transport:
            arrays |= _saved(self.transport, "transport.")
        for number, placing in enumerate(self.placings):
            arrays |= _saved(placing, f"placing{number}.") | _saved(placing.basis, f"basis{number}.")
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "Geometry":
        """The inverse of `to_arrays`."""
        placings = tuple(
            SparsePlacing(
                LevelBasis(**_restored(LevelBasis, arrays, f"basis{number}.")),
                **_restored(SparsePlacing, arrays, f"placing{number}."),
            )
            for number in range(sum(name.endswith(".core") for name in arrays))
        )
        widening = Widening(**_restored(Widening, arrays, "widening."))
        own = _restored(ShrunkenPlacing, arrays, "shrunken.")
        shrunken = ShrunkenPlacing(**own) if own else None
        transport = Transport(**saved) if (saved := _restored(Transport, arrays, "transport.")) else None
        return cls(
            **_restored(cls, arrays, ""),
            transport=transport,
            widening=widening,
            baselines=Baselines(**_restored(Baselines, arrays, "baselines.")),
            placings=placings,
            shrunken=shrunken,
        )


def _saved(owner: Any, prefix: str) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    for own in (each.name for each in fields(owner) if each.name not in _SAVED_APART):
        name, value = prefix + _SAVED_AS.get(own, own), getattr(owner, own)
        if isinstance(value, csr_array):
            arrays |= {f"{name}.{part}": np.asarray(getattr(value, part)) for part in _SPARSE_PARTS}
        else:
            arrays[name] = np.asarray(value if np.ndim(value) else [value])
    return arrays


def _restored(kind: type, arrays: Mapping[str, Array], prefix: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for own in (each for each in fields(kind) if each.name not in _SAVED_APART):
        name = prefix + _SAVED_AS.get(own.name, own.name)
        if f"{name}.indptr" in arrays:
            *entries, shape = (np.array(arrays[f"{name}.{part}"]) for part in _SPARSE_PARTS)
            found[own.name] = csr_array(tuple(entries), shape=tuple(shape))
        elif name in arrays:  # older fits have no scores, weights, bends or joint basis
            found[own.name] = arrays[name].item() if own.type in (int, float) else arrays[name]
    return found


def _place_block(
    block: EffectBlock, values: Array, curvature: Array, pull: Array, latent: Array, noise: Array
) -> tuple[Array, Array]:
    """One block's (S, q, J) effects, and the (S,) log Jacobian by `latent`, which is z times the noise."""
    if block.covariance.places_itself:
        effects, log_jacobian = block.covariance.place(
            values, curvature / noise**2, pull / noise**2, latent / noise
        )
        return effects, log_jacobian - block.size * np.log(noise[:, 0, 0])
    return _place_levels(
        curvature, block.covariance.level_precisions(values) * noise[..., None] ** 2, pull, latent
    )


def _place_levels(curvature: Array, precisions: Array, pull: Array, latent: Array) -> tuple[Array, Array]:
    roots = level_roots(curvature, precisions)
    whitened = solve_lower(roots, pull)
    whitened += latent
    return solve_upper(roots, whitened), -log_determinants(roots).sum(axis=1)
