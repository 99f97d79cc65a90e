"""The prior of weighted sums of independent parameters: in closed form, or else by convolution."""

import math
from collections.abc import Sequence
from itertools import combinations, islice

import numpy as np
from scipy.special import logsumexp

from bglm_cli.analysis.hypotheses.expression import LinearForm, parameters_in
from bglm_cli.arrays import Array
from bglm_cli.model.model import Model
from bglm_cli.posterior.estimate import Estimate, log_mean_exp
from bglm_cli.priors.kernels import NORMAL
from bglm_cli.priors.prior import Prior

_STRATA, _REPLICATES = 8192, 6
_MOST_BASES = 12


def is_normal(prior: Prior) -> bool:
    """Whether the prior is a normal one without bounds."""
    return prior.kernel is NORMAL and (prior.lower, prior.upper) == (-math.inf, math.inf)


def exact_prior(model: Model, form: LinearForm | None) -> tuple[Prior, float, float] | None:
    """A prior, with the slope and the offset that carry it to the form's: of one parameter, or of normals."""
    used = parameters_in([form])
    priors = [model.parameters[index].prior for index in used]
    if not (form and used) or dependent_parameters(model) & set(used) or any(p.is_flat for p in priors):
        return None
    weights = form.weights[used]
    if len(priors) == 1:
        return priors[0], float(weights[0]), form.offset
    if not all(map(is_normal, priors)):
        return None
    means, scales = np.array([prior.arguments for prior in priors]).T
    spread = float(np.linalg.norm(weights * scales))
    return Prior("normal(0, 1)", NORMAL, (0.0, 1.0)), spread, form.offset + float(weights @ means)


def dependent_parameters(model: Model) -> set[int]:
    """Those whose own Prior is not their marginal one."""
    return {*model.prior.divisors, *model.prior.shrunken, *model.prior.ordered}


def log_density_of_sums(priors: Sequence[Prior], weights: Array, at: Array, seed: int) -> Estimate:
    """The joint density of `weights @ x` at `at`. The (q, k) weights have full rank, and k > q."""
    if all(map(is_normal, priors)):
        means, scales = np.array([prior.arguments for prior in priors]).T
        root = np.linalg.qr((weights * scales).T).R.T
        white = np.linalg.solve(root, at - weights @ means)
        volume = np.log(np.abs(np.diag(root))).sum() + 0.5 * len(at) * math.log(2 * math.pi)
        return Estimate(float(-0.5 * white @ white - volume))
    rng, bases = np.random.default_rng([seed, 5]), _bases(priors, weights)
    values = np.array([_convolve(priors, weights, at, bases, rng) for _ in range(_REPLICATES)])
    if not np.isfinite(values).all():
        return Estimate(-math.inf)
    return Estimate(float(log_mean_exp(values)), float(values.std(ddof=1)) / math.sqrt(_REPLICATES))


def _bases(priors: Sequence[Prior], weights: Array) -> list[list[int]]:
    """Sets of parameters for which the sums can be solved, those that spread the sums most first."""
    from scipy.linalg import qr

    widths = np.array([np.ptp(prior.quantile(np.array([0.05, 0.95]))) for prior in priors])
    order, size = qr(weights * widths, pivoting=True, mode="r")[1].tolist(), len(weights)
    candidates = (list(basis) for basis in islice(combinations(order, size), 1000))
    return [basis for basis in candidates if np.linalg.matrix_rank(weights[:, basis]) == size][:_MOST_BASES]


def _convolve(
    priors: Sequence[Prior], weights: Array, at: Array, bases: list[list[int]], rng: np.random.Generator
) -> float:
    """Stratified draws of all but a basis, which is solved for. Mixing the bases bounds the terms, and
    covers the tails, which a sum reaches through any one of its heavy-tailed parts."""
    shares = (np.arange(_STRATA) + rng.random(_STRATA)) / _STRATA
    strata = {prior: prior.quantile(shares) for prior in priors}
    volumes = [np.linalg.slogdet(weights[:, basis])[1] for basis in bases]
    solved = {index for basis in bases for index in basis}
    terms = []
    for basis in bases:
        x = np.array([rng.permutation(strata[prior]) for prior in priors])
        x[basis] = 0
        x[basis] = np.linalg.solve(weights[:, basis], at[:, None] - weights @ x)
        densities = {index: priors[index].log_density(x[index]) for index in solved}
        inverses = [
            volume - sum(densities[i] for i in each) for each, volume in zip(bases, volumes, strict=True)
        ]
        terms.append(math.log(len(bases)) - logsumexp(inverses, axis=0))
    return float(log_mean_exp(np.concatenate(terms)))
