"""Marginal likelihoods by Warp-III bridge sampling (Meng and Schilling, 2002), in the sampler's space."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logsumexp, softmax

from bglm_cli.arrays import Array
from bglm_cli.engine.stages import stage
from bglm_cli.model.model import Model
from bglm_cli.posterior.estimate import Estimate, Unreliable, log_mean_exp, relative_error
from bglm_cli.posterior.fit import Fit, Run
from bglm_cli.posterior.partition import Partition
from bglm_cli.program.program import Program

Density = Callable[[Array], Array]

# Each repetition bridges one stretch of the chains, with a proposal fitted to the next two. No two
# stretches then serve each other, so the five errors are uncorrelated and every draw is used.
REPETITIONS = 5
ERROR_LIMIT = 0.2  # on the log scale
_GOOD_ENOUGH = 0.005  # an error at which a first pass over some of the draws is kept
_FIRST_PASS = 200  # draws of each repetition
_FEWEST_DRAWS = 20  # of each chain
_MOST_CORRELATED = 500  # dimensions; beyond them the proposal is diagonal
_BATCH_CELLS = 2_000_000


@dataclass(frozen=True)
class Bridged:
    """The log of an integral, and the repetitions of which it is the mean."""

    estimate: Estimate
    repetitions: tuple[float, ...]

    @property
    def spread(self) -> float:
        """The SD of the repetitions."""
        return float(np.std(self.repetitions, ddof=1))


@dataclass(frozen=True)
class Proposal:
    """A multivariate normal distribution."""

    mean: Array
    scale: Array
    root: Array | None  # of the correlation matrix

    def whiten(self, z: Array) -> Array:
        """(S, D) points in the coordinates where this distribution is standard."""
        standard = (z - self.mean) / self.scale
        return standard if self.root is None else np.linalg.solve(self.root, standard.T).T

    def log_ratio(self, density: Density, white: Array) -> Array:
        """The density, whitened and averaged with its mirror image, over the standard normal's."""
        step = (white if self.root is None else white @ self.root.T) * self.scale
        volume = np.log(self.scale if self.root is None else self.scale * np.diag(self.root)).sum()
        mirrored = np.logaddexp(density(self.mean + step), density(self.mean - step)) - math.log(2)
        return mirrored + volume + 0.5 * ((white**2).sum(axis=1) + len(self.mean) * math.log(2 * math.pi))


def log_marginal_likelihood(fit: Fit) -> Bridged:
    """Of a fit to one copy of the data: the sum of its modes' masses. Raises Unreliable.

    A flat prior counts as a density of 1, which only cancels against the same prior in another model.
    """
    (part,) = fit.parts
    if part.approximation:
        raise Unreliable("bridge sampling needs exact draws, and the fit is approximate")
    if part.failures:
        raise Unreliable("some of the posterior's modes could not be weighed")
    return total([bridge_run(fit.model, run, part.partition, fit.seed) for run in part.runs])


def total(masses: Sequence[Bridged]) -> Bridged:
    """The log of the sum of several integrals, whose errors are independent."""
    values, errors = np.array([(each.estimate.value, each.estimate.error) for each in masses]).T
    estimate = Estimate(float(logsumexp(values)), float(np.linalg.norm(softmax(values) * errors)))
    return Bridged(estimate, tuple(logsumexp([each.repetitions for each in masses], axis=0).tolist()))


def bridge_run(model: Model, run: Run, partition: Partition | None, seed: int) -> Bridged:
    """The log mass of the region that a run answers for. Raises Unreliable."""
    program, rng = run.program(model), np.random.default_rng([seed, 15, *filter(None, run.cells)])
    if partition is None or len(run.cells) == len(partition):
        return bridge(program.log_density, run.z, rng)
    z = run.z if run.kept is None else run.z[np.divmod(run.kept, run.z.shape[1])]
    return bridge_cells(program, partition, run.cells, z, rng)


def bridge_cells(
    program: Program, partition: Partition, cells: Sequence[int], z: Array, rng: np.random.Generator
) -> Bridged:
    """The log mass of some cells of a partition, from (chains, draws, D) draws in them. Raises Unreliable."""

    def is_inside(points: Array) -> Array:
        with np.errstate(all="ignore"):
            found = [partition.cell_of_state(program.model, s) for _, s in program.states(points, rng)]
        return np.isin(np.concatenate(found), cells)

    return bridge(restricted(program.log_density, is_inside), z, rng)


def restricted(density: Density, is_inside: Callable[[Array], Array]) -> Density:
    """The log density within a region, and minus infinity outside it."""

    def at(points: Array) -> Array:
        found = np.array(density(points))
        if len(finite := np.flatnonzero(np.isfinite(found))):
            found[finite[~is_inside(points[finite])]] = -np.inf
        return found

    return at


def bridge(density: Density, z: Array, rng: np.random.Generator) -> Bridged:
    """The log of the density's integral, from (chains, draws, D) draws. Raises Unreliable."""
    chains, count, _ = z.shape
    if count < _FEWEST_DRAWS:
        raise Unreliable(f"{count} draws a chain are too few for bridge sampling")
    stretches = np.array_split(z, REPETITIONS, axis=1)
    proposals = [
        _fit_proposal(np.concatenate([stretches[(n + ahead) % REPETITIONS] for ahead in (1, 2)], axis=1))
        for n in range(REPETITIONS)
    ]
    thinning = chains * count // (REPETITIONS * _FIRST_PASS)
    for step in (thinning, 1) if thinning > 2 else (1,):
        each: list[Estimate] = []
        with stage("Bridge sampling") as bridging:
            for proposal, own in zip(proposals, stretches, strict=True):
                bridging.reach(len(each), REPETITIONS)
                each.append(_repeat(density, proposal, own[:, ::step], rng))
        values, errors = np.array([(one.value, one.error) for one in each]).T
        error = math.sqrt(max(np.mean(errors**2), np.var(values, ddof=1)) / REPETITIONS)
        if error <= _GOOD_ENOUGH:
            break
    if not error <= ERROR_LIMIT:
        raise Unreliable(f"bridge sampling did not converge (error {error:.2g}, limit {ERROR_LIMIT})")
    return Bridged(Estimate(float(values.mean()), error), tuple(values.tolist()))


def _fit_proposal(z: Array) -> Proposal:
    """Moments are shrunk as far as their noise warrants: in many dimensions it would swamp the bridge."""
    points = z.reshape(-1, z.shape[2])
    (count, size), mean, scale = points.shape, points.mean(axis=0), points.std(axis=0)
    if not (scale > 0).all():
        raise Unreliable("the sampler did not move")
    # NUTS's draws may be antithetic, but their squares are not, and second moments are the noisier for it.
    squares = ((z - mean) / scale) ** 2 - 1
    lag = np.clip((squares[:, 1:] * squares[:, :-1]).sum() / (squares**2).sum(), 0, 0.9)
    effective, root = count * (1 - lag) / (1 + lag), None
    if 1 < size <= _MOST_CORRELATED:
        excess = np.corrcoef(points.T) - np.eye(size)
        kept = _signal_share(float((excess**2).sum()), 1.5 * size * (size - 1) / effective)
        root = np.linalg.cholesky(np.eye(size) + min(kept, 1 - 1e-9) * excess)
    logs = np.log(scale)
    logs -= (common := logs.mean())
    logs *= _signal_share(float(logs @ logs), (size - 3) / effective)
    mean *= _signal_share(float(((mean / scale) ** 2).sum()), (size - 2) / count)
    return Proposal(mean, np.exp(common + logs), root)


def _signal_share(squares: float, noise: float) -> float:
    """James and Stein's factor."""
    return min(1.0, max(0.0, 1 - noise / (squares or 1.0)))


def _repeat(density: Density, proposal: Proposal, z: Array, rng: np.random.Generator) -> Estimate:
    points = z.reshape(-1, z.shape[2])
    batches = np.array_split(points, min(len(points), 1 + points.size // _BATCH_CELLS))
    sampled = np.concatenate([proposal.log_ratio(density, proposal.whiten(own)) for own in batches])
    proposed = np.concatenate([proposal.log_ratio(density, rng.standard_normal(b.shape)) for b in batches])
    value = _solve(sampled, proposed)
    shares = expit(value - sampled).reshape(z.shape[:2]), expit(proposed - value)
    if not all(share.mean() > 0 for share in shares):
        raise Unreliable("bridge sampling did not converge (its proposal misses the posterior)")
    from_proposal = shares[1].std() / shares[1].mean() / math.sqrt(len(proposed))
    return Estimate(value, math.hypot(relative_error(shares[0]), from_proposal))


def _solve(sampled: Array, proposed: Array) -> float:
    """Meng and Wong's iteration for the optimal bridge, with as many proposed points as sampled ones."""
    value = float(np.median(sampled))
    for _ in range(1000 if math.isfinite(value) else 0):
        above, below = (log_mean_exp(-np.logaddexp(0, gap)) for gap in (value - proposed, sampled - value))
        if not math.isfinite(above - below):
            break
        value += float(above - below)
        if abs(above - below) < 1e-8:
            return value
    raise Unreliable("bridge sampling did not converge (its proposal misses the posterior)")
