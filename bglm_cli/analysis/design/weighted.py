"""A study's posterior by importance sampling, which spares NUTS wherever its weights pass their checks.

The fast path's geometry makes a posterior close to a standard normal. Proposals come from that in mirrored
pairs, with Student-t tails for the parameters. They are Pareto-smoothed (Vehtari et al., 2024) and resampled.
"""

from dataclasses import dataclass
from functools import cached_property
from math import lgamma, log, pi

import numpy as np

from bglm_cli.analysis.hypotheses.point import Baseline
from bglm_cli.arrays import Array
from bglm_cli.model.model import Model
from bglm_cli.posterior.estimate import Estimate
from bglm_cli.posterior.fit import STATISTICS, Draws, Fit, Transitions
from bglm_cli.posterior.importance import resample, smooth_ratios, weights_are_sound
from bglm_cli.program.modes import find_modes
from bglm_cli.program.program import Program
from bglm_cli.spec.schema import SamplerSpec

LEAST_ESS = 400
_DF = 8
_CHAINS = 4  # the draws are independent, but analyses expect them in this shape
_CHEAP_WORK = 150  # below it, more draws cost little beside finding the mode
_MOST_SCALARS = 60  # with more, so few proposals would count that it is not worth trying
_ROUNDS = 3
_HOPELESS = 0.02  # effective draws per draw


@dataclass(frozen=True, eq=False)
class WeightedFit:
    """Equally weighted draws, and the log marginal likelihood that came with them."""

    fit: Fit
    evidence: Estimate


def weighted_fit(
    model: Model, sampler: SamplerSpec, rng: np.random.Generator, least_ess: float = LEAST_ESS
) -> WeightedFit | None:
    """None unless there is surely one mode, Pareto k passes, and the draws are worth `least_ess`.

    A round that fails is followed by a longer one, from a proposal matched to its weighted moments.
    """
    if model.shrinkages or len(model.parameters) > _MOST_SCALARS:
        return None
    search = find_modes(model, "fast")
    if len(search.modes) > 1 or not search.trusted or search.modes[0].path != "fast":
        return None
    program = search.modes[0].program
    scalars = program.geometry.n_scalars
    mean, root = np.zeros(scalars), np.eye(scalars)
    count = 2 * _CHAINS * int(max(2.5 * least_ess, 4000 * (program.work < _CHEAP_WORK)) / (2 * _CHAINS))
    for _ in range(_ROUNDS):
        z, log_proposal = _proposed(program, mean, root, count, rng)
        smoothed = smooth_ratios(program.log_density(z) - log_proposal)
        weights, effective = smoothed.weights[0], float(smoothed.effective_draws[0])
        if weights_are_sound(smoothed)[0] and effective >= least_ess:
            evidence = Estimate(float(smoothed.log_mean[0]), max(1 / effective - 1 / count, 0) ** 0.5)
            return WeightedFit(_resampled(program, sampler, z, weights, rng), evidence)
        if not effective > _HOPELESS * count:
            break
        mean = weights @ z[:, :scalars]
        spread = (z[:, :scalars] - mean).T * weights @ (z[:, :scalars] - mean)
        root, count = np.linalg.cholesky(0.9 * spread + 0.2 * np.eye(scalars)), 2 * count
    return None


def _proposed(
    program: Program, mean: Array, root: Array, count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """(count, D) points and their log densities."""
    scalars, size = len(mean), program.geometry.size
    half = np.hstack(
        [rng.standard_t(_DF, (count // 2, scalars)), rng.standard_normal((count // 2, size - scalars))]
    )
    z = np.vstack([half, -half])
    constant = scalars * (lgamma((_DF + 1) / 2) - lgamma(_DF / 2) - log(_DF * pi) / 2)
    constant -= (size - scalars) * log(2 * pi) / 2 + np.log(np.diag(root)).sum()
    kernel = (_DF + 1) * np.log1p(z[:, :scalars] ** 2 / _DF).sum(axis=1) + (z[:, scalars:] ** 2).sum(axis=1)
    z[:, :scalars] = mean + z[:, :scalars] @ root.T
    return z, constant - kernel / 2


def _resampled(
    program: Program, sampler: SamplerSpec, z: Array, weights: Array, rng: np.random.Generator
) -> Fit:
    """Systematic resampling. Copies stay side by side, so Monte Carlo errors see them as autocorrelation."""
    model, shape = program.model, (_CHAINS, len(z) // _CHAINS)
    states = [state for _, state in program.states(z[resample(weights, rng)], rng)]
    draws = Draws(
        np.vstack([each.values for each in states]).reshape(*shape, -1),
        np.vstack([each.effects for each in states]).T.reshape(model.n_effects, *shape),
        Transitions(*[np.zeros(shape)] * len(STATISTICS)),
    )
    fit = Fit(model, sampler, draws)
    vars(fit)["program"] = program  # it has no run to restore that from
    return fit


@dataclass(frozen=True, eq=False)
class WeightedBaseline(Baseline):
    """Weighs a null model by importance sampling too, and samples it only if that fails."""

    evidence: Estimate = Estimate(0.0)  # of the fit's own model

    @cached_property
    def _own(self) -> Estimate:
        return self.evidence

    def weigh_by_importance(self, model: Model) -> None:
        """Conditional densities are cheaper here, so they come first."""

    def weigh(self, model: Model, stream: int) -> tuple[Estimate, Fit | None]:
        if any(parameter.prior.constant is None for parameter in model.parameters):
            found = weighted_fit(model, self.fit.sampler, np.random.default_rng([self.fit.seed, stream]))
            if found:
                return found.evidence - self.evidence, found.fit
        return super().weigh(model, stream)
