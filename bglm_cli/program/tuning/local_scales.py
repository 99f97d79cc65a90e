"""The rough posterior of a shrinkage prior's scales, under a normal approximation of the likelihood.

Given all the other scales, and with the coefficients integrated out, the likelihood of one scale s is
(1 + h s^2)^-1/2 exp(g^2 s^2 / 2 (1 + h s^2)), for two numbers h and g (Tipping and Faul 2003). So its
distribution is known on a grid. Each sweep draws half of the scales from those at once, which is not quite a
Gibbs sampler, or else lets a collinear column take a signal's place. The result chooses coordinates, and says
which such exchanges the chains must show.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import scipy
from scipy import special

from bglm_cli.arrays import Array
from bglm_cli.model.joint_prior import JointPrior
from bglm_cli.program.coordinates.warp import fit_warp
from bglm_cli.program.differences import newton_maximise
from bglm_cli.terms.shrinkage import R2D2, Horseshoe

LogLikelihood = Callable[[Array], Array]  # of an SD's logarithm

_SCORES = np.linspace(-5, 11, 65)  # a local scale's grid: the prior's quantiles at these normal scores
_SLICE = np.sinh(np.linspace(-3, 3, 25))
_SWEEPS_PER_SEARCH = 4  # for the global scales
_SIGNAL = 9.0  # a squared estimate over its variance
_MOST_SIGNALS = 30  # that one sweep tries to exchange


@dataclass(frozen=True)
class Evidence:
    """For each of P parameters, h and g: what the data say of a coefficient given the others' scales."""

    curvature: Array
    linear_term: Array

    def log_likelihood(self, indices: Array | list[int], variances: Array) -> Array:
        """Of these K coefficients' squared scales, which are (..., K or 1, G), against scales of zero."""
        inflation = 1 + self.curvature[indices, None] * variances
        return 0.5 * (self.linear_term[indices, None] ** 2 * variances / inflation - np.log(inflation))


@dataclass(frozen=True)
class Exchange:
    """A signal that the prior might shrink away instead, in favour of a collinear coefficient."""

    signal: int  # parameter indices
    substitute: int
    estimate: float  # of the signal
    chance: float  # of the exchange, given the other scales
    is_rare: bool  # whether the prior so seldom keeps both that chains may never cross


@dataclass(eq=False)
class ScaleSampler:
    """The current scales of one shrinkage prior, and the distributions that they were drawn from."""

    shrinkage: Horseshoe | R2D2
    prior: JointPrior
    values: Array  # (1, P), for sigma
    overall: Array  # the global coordinates: the logarithms of a global scale and of any slab
    nodes: Array  # (K,) each local scale's place on its grid
    sds: Mapping[int, LogLikelihood] = field(default_factory=dict)
    seen: list[Evidence] = field(default_factory=list)

    @classmethod
    def starting(cls, shrinkage: Horseshoe | R2D2, prior: JointPrior, values: Array) -> "ScaleSampler":
        """At the prior's centre."""
        count = len(shrinkage.coefficients + shrinkage.sds)
        if isinstance(shrinkage, R2D2):
            r2 = prior.parameters[shrinkage.r2].prior.quantile(0.5)
            overall = np.array([special.logit(r2) - np.log(sum(shrinkage.shares.concentrations))])
        else:
            own = [shrinkage.overall, shrinkage.slab]
            medians = [prior.parameters[index].prior.quantile(0.5) for index in own]
            overall = np.log(medians * prior.scales(values)[0, own])
        return cls(shrinkage, prior, values, overall, np.full(count, np.abs(_SCORES).argmin()))

    @cached_property
    def grid(self) -> Array:
        """(K or 1, G) the local coordinates."""
        tails = special.ndtr(-_SCORES)
        if isinstance(self.shrinkage, Horseshoe):
            df = self.prior.parameters[self.shrinkage.local[0]].prior.arguments[0]
            return np.log(-special.stdtrit(df, tails / 2))[None]
        shapes = np.array(self.shrinkage.shares.concentrations)
        shapes = shapes[:, None] if np.ptp(shapes) else shapes[:1, None]
        return np.log(np.maximum(special.gammainccinv(shapes, tails), 1e-100 * np.exp(_SCORES)))

    def _variances(self, overall: Array) -> Array:
        """(S, K or 1, G) the squared scales on the grid, at (S, 1 or 2) global coordinates."""
        shrinkage, logs = self.shrinkage, self.grid + overall[:, :1, None]
        if isinstance(shrinkage, R2D2):
            return np.exp(logs) * (self.values[0, shrinkage.sigma] ** 2 if shrinkage.sigma >= 0 else 1)
        return 1 / (np.exp(-2 * logs) + np.exp(-overall[:, 1:, None]) / shrinkage.slab_scale**2)

    def _log_prior(self, overall: Array) -> Array:
        shrinkage, parameters = self.shrinkage, self.prior.parameters
        if isinstance(shrinkage, R2D2):
            odds = overall[:, 0] + np.logaddexp.reduce(self._at_nodes(self.grid))
            log_jacobian = special.log_expit(odds) + special.log_expit(-odds)
            return (
                parameters[shrinkage.r2].prior.log_density(special.expit(np.minimum(odds, 30))) + log_jacobian
            )
        divisor = self.prior.divisors.get(shrinkage.overall)
        scale, slab = np.exp(overall).T / [[1 if divisor is None else self.values[0, divisor]], [1]]
        densities = parameters[shrinkage.overall].prior.log_density(scale)
        return densities + parameters[shrinkage.slab].prior.log_density(slab) + overall.sum(axis=1)

    def _at_nodes(self, table: Array) -> Array:
        return table[np.arange(len(self.nodes)) % len(table), self.nodes]

    def _log_weights(self, overall: Array, evidence: Evidence) -> Array:
        """(S, K, G) the local scales' posterior masses on the grid, not normalised."""
        variances, own = self._variances(overall), list(self.shrinkage.coefficients + self.shrinkage.sds)
        found = evidence.log_likelihood(own, variances)
        for place, index in enumerate(self.shrinkage.sds, len(self.shrinkage.coefficients)):
            found[:, place] = self.sds[index](0.5 * np.log(variances[:, place % variances.shape[1]]))
        return found - 0.5 * _SCORES**2

    def _log_marginal(self, overall: Array, evidence: Evidence) -> Array:
        log_weights = self._log_weights(overall, evidence)
        highest = log_weights.max(axis=2, keepdims=True)
        each = np.log(np.exp(log_weights - highest).sum(axis=2)) + highest[..., 0]
        return each.sum(axis=1) + self._log_prior(overall)

    def search(self, evidence: Evidence) -> None:
        """Moves the global scales to their mode, with the local ones integrated out."""
        move, _ = newton_maximise(
            lambda moves: self._log_marginal(self.overall + moves, evidence), len(self.overall), 0.1
        )
        self.overall = self.overall + move

    def weights(self, evidence: Evidence, shift: float = 0.0) -> Array:
        """(K, G) the local scales' distributions, with the global scale's coordinate shifted so far."""
        overall = self.overall + shift * (np.arange(len(self.overall)) == 0)
        return special.softmax(self._log_weights(overall[None], evidence)[0], axis=1)

    def redraw(self, evidence: Evidence, variances: Array, rng: np.random.Generator) -> None:
        """Draws half of the local scales anew, and puts their squares among the (P,) variances."""
        count = len(self.nodes)
        drawn = (self.weights(evidence).cumsum(axis=1)[:, :-1] < rng.random((count, 1))).sum(axis=1)
        is_drawn = rng.random(count) < 0.5
        self.nodes = np.where(is_drawn, drawn, self.nodes)
        own = np.array(self.shrinkage.coefficients + self.shrinkage.sds)
        variances[own[is_drawn]] = self._at_nodes(self._variances(self.overall[None])[0])[is_drawn]

    def exchange(self, signal: int, without: Evidence, variances: Array) -> Exchange:
        """With its likeliest substitute, from the evidence `without` it and the (P,) current variances."""
        own, grid = np.array(self.shrinkage.coefficients), self._variances(self.overall[None])[0]
        gains = without.linear_term[own] ** 2 / (without.curvature[own] + 1e-300)
        gains -= 2 * without.log_likelihood(own, variances[own, None])[:, 0]
        places = np.array([(own == signal).argmax(), np.where(own == signal, -np.inf, gains).argmax()])
        pair, grid, prior = own[places], grid[places % len(grid)], special.log_softmax(-0.5 * _SCORES**2)
        kept, taken = np.logaddexp.reduce(without.log_likelihood(pair, grid) + prior, axis=1)
        taken -= without.log_likelihood(pair[1:], variances[pair[1:], None])[0, 0]
        estimate = without.linear_term[signal] / without.curvature[signal]
        small = np.exp(prior) @ (grid[0] < (estimate / 4) ** 2)
        chance = small * special.expit(taken - kept) * (len(own) > 1)
        return Exchange(signal, int(pair[1]), float(estimate), float(chance), bool(small > 0.9))

    def mean(self, function: Callable[[Array, Array], Array]) -> Array:
        """(K,) the posterior mean of a function of the (K, G) squared scales and their (K, 1) h."""
        variances = self._variances(self.overall[None])[0]
        own = list(self.shrinkage.coefficients + self.shrinkage.sds)
        terms = (self.weights(each) * function(variances, each.curvature[own, None]) for each in self.seen)
        return np.mean([term.sum(axis=1) for term in terms], axis=0)

    def coordinates(self) -> tuple[Array, Array]:
        """The (C, 4) warps and (C,) shears that make its coordinates nearly standard normal."""
        some = self.seen[:: -(-len(self.seen) // 4)]

        def log_marginal(moves: Array) -> Array:
            return np.mean([self._log_marginal(self.overall + moves, each) for each in some], axis=0)

        move, root = newton_maximise(log_marginal, len(self.overall), 0.1)
        self.overall, sds = self.overall + move, np.linalg.norm(root, axis=1)
        steps = zip(self.overall, sds, np.diag(sds), strict=True)
        overall = [
            _warp(at + sd * _SLICE, log_marginal(_SLICE[:, None] * step), at, sd) for at, sd, step in steps
        ]
        below, here, above = (
            np.mean([self.weights(each, shift) for each in self.seen], axis=0)
            for shift in (-sds[0], 0, sds[0])
        )
        shears = np.vecdot(above - below, self.grid) / (2 * sds[0])
        grids, means = np.broadcast_to(self.grid, here.shape), np.vecdot(here, self.grid)
        spacing = np.gradient(grids, axis=1)
        spreads = np.sqrt(np.vecdot(here, (grids - means[:, None]) ** 2 + spacing**2 / 12))
        warps = np.array(list(map(_warp, grids, np.log(here / spacing + 1e-300), means, spreads)))
        warps[:, 0] -= shears * self.overall[0]
        return np.vstack([warps, overall]), np.pad(shears, (0, len(overall)))


def _warp(grid: Array, log_density: Array, centre: float, scale: float) -> Array:
    """One that also shifts and scales."""
    is_near = np.convolve(log_density > np.nanmax(log_density) - 25, np.ones(3), "same") > 0
    shape = fit_warp((grid[is_near] - centre) / scale, np.nan_to_num(log_density[is_near], nan=-np.inf))
    return scale * shape + [centre, 0, 0, 0]


@dataclass(frozen=True, eq=False)
class NormalLikelihood:
    """That of the shrunken coefficients b, as -|response - design b|^2 / 2, in as few rows as can be."""

    indices: Array  # (K,) of parameters
    design: Array
    response: Array

    @classmethod
    def of(cls, indices: Array, curvature: Array, linear_term: Array, variances: Array) -> "NormalLikelihood":
        """From H and g. Directions in which H is nothing beside a prior of these variances are left out."""
        units = (np.abs(np.diag(curvature)) + 1 / variances) ** -0.5
        factor, order, rank, _ = scipy.linalg.lapack.dpstrf(curvature * units * units[:, None], tol=1e-8)
        factor, order = np.triu(factor[:rank]), order - 1
        pull = (linear_term * units)[order[:rank]]
        response = scipy.linalg.solve_triangular(factor[:, :rank], pull, trans="T") if rank else pull
        return cls(indices, factor[:, np.argsort(order)] / units, response)

    def evidence(self, variances: Array) -> tuple[Evidence, Array, dict[int, Evidence]]:
        """At (P,) prior variances; the coefficients' (K,) means; and that without each signal in turn.

        This is the Woodbury form, in which a signal is taken out by an update of rank one.
        """
        own = variances[self.indices]
        scaled = self.design * np.sqrt(own)
        root = np.linalg.cholesky(scaled @ scaled.T + np.eye(len(scaled)))
        solved = scipy.linalg.solve_triangular(
            root, np.column_stack([self.design, self.response]), lower=True
        )
        curvature, pull = (solved[:, :-1] ** 2).sum(axis=0), solved[:, -1] @ solved[:, :-1]
        left = np.maximum(1 - own * curvature, 1e-12)

        def at(given: Array, terms: Array) -> Evidence:
            found = np.zeros((2, len(variances)))
            found[:, self.indices] = terms / np.maximum(1 - given * terms[0], 1e-12)
            return Evidence(*found)

        terms, without = np.array([curvature, pull]), {}
        signals = np.flatnonzero((pull**2 > _SIGNAL * curvature * left) & (left < 0.5))
        # Those that others explain best are the likeliest to have a substitute.
        for k in signals[np.argsort((pull**2 / (curvature * left + 1e-300))[signals])][:_MOST_SIGNALS]:
            shared = solved[:, k] @ solved[:, :-1]
            change = own[k] / left[k] * shared * np.array([shared, np.full(len(own), pull[k])])
            without[int(self.indices[k])] = at(own * (np.arange(len(own)) != k), terms + change)
        return at(own, terms), own * pull, without


def sweep(
    samplers: Sequence[ScaleSampler],
    likelihood: NormalLikelihood,
    variances: Array,
    count: int,
    rng: np.random.Generator,
) -> tuple[Array, list[Exchange]]:
    """Runs `count` sweeps from these (P,) variances, which it updates. The samplers keep the later evidence.

    Gives the coefficients' (K,) means, and the exchanges that were weighed.
    """
    means, weighed = [], []
    for sampler in samplers:
        sampler.seen.clear()
    for number in range(count):
        evidence, mean, without = likelihood.evidence(variances)
        for sampler in samplers:
            if number % _SWEEPS_PER_SEARCH == 0:
                sampler.search(evidence)
            signals = without.keys() & sampler.shrinkage.coefficients
            exchanges = [sampler.exchange(index, without[index], variances) for index in sorted(signals)]
            if made := [each for each in exchanges if rng.random() < each.chance / 2]:
                one = made[rng.integers(len(made))]
                alone, pair = without[one.signal], [one.signal, one.substitute]
                estimate = alone.linear_term[one.substitute] / (alone.curvature[one.substitute] + 1e-300)
                variances[pair] = variances[one.substitute], estimate**2
            else:
                sampler.redraw(evidence, variances, rng)
            if number >= count // 4:
                sampler.seen.append(evidence)
                weighed += exchanges
        means.append(mean)
    return np.mean(means[count // 4 :], axis=0), weighed
