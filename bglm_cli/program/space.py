"""Between unbounded coordinates, theta, and the parameters' own values; and the priors in Stan."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.special import expit, log_expit, logit

from bglm_cli.arrays import Array
from bglm_cli.model.joint_prior import JointPrior
from bglm_cli.priors.kernels import KERNELS, Kernel
from bglm_cli.priors.prior import Prior
from bglm_cli.stan import Datum, Fragment, index_data, join

FREE, ABOVE, BELOW, BETWEEN, FOLLOWING = range(5)
PILOT = "pilot"  # the origin of the priors that take the place of a shrinkage prior in a pilot model

_CONSTRAIN = f"""\
// Maps each unbounded coordinate into its parameter's range; with the log Jacobian.
tuple(vector, real) constrain(vector theta, array[] int range, data vector low, data vector high) {{
  vector[size(theta)] value = theta;
  real log_jacobian = 0;
  for (i in 1:size(theta)) {{
    if (range[i] == {FREE}) continue;
    if (range[i] == {BETWEEN}) {{
      value[i] = low[i] + (high[i] - low[i]) * inv_logit(theta[i]);
      log_jacobian += log(high[i] - low[i]) + theta[i] - 2 * log1p_exp(theta[i]);
    }} else {{
      if (range[i] == {ABOVE}) value[i] = low[i] + exp(theta[i]);
      else if (range[i] == {BELOW}) value[i] = high[i] - exp(theta[i]);
      else value[i] = value[i - 1] + exp(theta[i]);  // ordered thresholds
      log_jacobian += theta[i];
    }}
  }}
  return (value, log_jacobian);
}}"""

_VALUES = """\
tuple(vector[P], real) constrained = constrain(theta, range, low, high);
vector[P] value = constrained.1;
target += constrained.2;"""

_KERNEL_CASES = "\n".join(
    f"  if (kernel == {code}) return {kernel.stan};  // {kernel.name}"
    for code, kernel in enumerate(KERNELS, 1)
)
_PRIOR_KERNEL = f"""\
// A prior's log density, less its constant.
real prior_kernel(real x, int kernel, data real a, data real b, data real c, data real d) {{
{_KERNEL_CASES}
  return 0;
}}"""

_PRIORS = """\
// Priors. One with a divisor is the prior of the ratio.
target += prior_constant;
for (i in 1:P) {
  if (kernel[i] == 0) continue;
  real ratio = value[i];
  if (divisor[i] > 0) {
    ratio /= value[divisor[i]];
    target += -log(value[divisor[i]]);
  }
  target += prior_kernel(ratio, kernel[i], argument[i, 1], argument[i, 2], argument[i, 3], argument[i, 4]);
}"""

_MIXTURES = """\
for (m in 1:n_mixed) {  // priors that are weighted sums
  int i = mixed[m];
  real unit = divisor[i] > 0 ? value[divisor[i]] : 1;
  real total = negative_infinity();
  for (k in first_component[m]:(first_component[m + 1] - 1)) {
    real own = prior_kernel(value[i] / unit, component_kernel[k], component_argument[k, 1],
                            component_argument[k, 2], component_argument[k, 3], component_argument[k, 4]);
    total = log_sum_exp(total, component_constant[k] + own);
  }
  target += total - log(unit);
}"""


def _kernel_data(priors: Sequence[Prior]) -> tuple[list[int], Array]:
    """Each prior's code in `prior_kernel`, or 0, and its four arguments."""
    codes = [KERNELS.index(each.kernel) + 1 if isinstance(each.kernel, Kernel) else 0 for each in priors]
    return codes, np.array([(*each.arguments, 0.0, 0.0, 0.0, 0.0)[:4] for each in priors])


def _stan_mixtures(priors: Sequence[Prior]) -> Fragment:
    """The log density of those priors that are mixtures."""
    mixed = {index: prior.mixture for index, prior in enumerate(priors) if prior.mixture}
    if not mixed:
        return Fragment()
    components = [each for mixture in mixed.values() for each in mixture.components]
    weights = [weight for mixture in mixed.values() for weight in mixture.weights]
    kernels, arguments = _kernel_data(components)
    firsts = np.cumsum([1, *(len(mixture.weights) for mixture in mixed.values())])
    constants = np.log(weights) + [each.log_constant for each in components]
    data = (
        Datum("int", "n_mixed", len(mixed), "parameters whose prior is a mixture"),
        index_data("mixed", "n_mixed", list(mixed)),
        Datum("array[n_mixed + 1] int", "first_component", firsts),
        Datum("int", "n_components", len(components)),
        Datum("array[n_components] int", "component_kernel", kernels),
        Datum("array[n_components, 4] real", "component_argument", arguments),
        Datum("vector[n_components]", "component_constant", constants, "with the log of its weight"),
    )
    return Fragment(data=data, statements=(_MIXTURES,))


@dataclass(frozen=True)
class Space:
    """The transforms of bounded and ordered parameters (Stan Reference Manual, Constraint Transforms)."""

    prior: JointPrior

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        """(P,) lower and (P,) upper bounds, infinite where there are none."""
        lower, upper = np.array([(p.prior.lower, p.prior.upper) for p in self.prior.parameters]).T
        return lower, upper

    @cached_property
    def ranges(self) -> Array:
        """(P,) each parameter's kind of range, from FREE to FOLLOWING."""
        ranges = ABOVE * np.isfinite(self.bounds[0]) + BELOW * np.isfinite(self.bounds[1])
        for members in self.prior.ordered_sets:
            ranges[members[1:]] = FOLLOWING
        return ranges

    @cached_property
    def is_sampled(self) -> Array:
        """(P,) false for a constant."""
        return np.array([p.prior.constant is None for p in self.prior.parameters])

    @cached_property
    def is_piloted(self) -> Array:
        """(P,) true for a pilot model's shrunken coefficients, and for the scales that it fixes."""
        return np.array([p.prior.origin == PILOT for p in self.prior.parameters], dtype=bool)

    @cached_property
    def _indices(self) -> list[Array]:
        return [np.flatnonzero(self.ranges == code) for code in (ABOVE, BELOW, BETWEEN, FOLLOWING)]

    def constrain(self, theta: Array) -> tuple[Array, Array]:
        """(S, P) values and the (S,) log Jacobian. A shrunken coefficient's theta is value / scale."""
        (lower, upper), (above, below, between, following) = self.bounds, self._indices
        values = theta.copy()
        values[:, above] = lower[above] + np.exp(theta[:, above])
        values[:, below] = upper[below] - np.exp(theta[:, below])
        width, inner = upper[between] - lower[between], theta[:, between]
        values[:, between] = lower[between] + width * expit(inner)
        for index in following:
            values[:, index] = values[:, index - 1] + np.exp(theta[:, index])
        log_jacobian = theta[:, np.concatenate([above, below, following])].sum(axis=1)
        log_jacobian += (np.log(width) + log_expit(inner) + log_expit(-inner)).sum(axis=1)
        for shrinkage in self.prior.shrinkages:
            scales = shrinkage.scales(values)
            values[:, list(shrinkage.coefficients)] *= scales
            shrinkage.set_sds(values)
            log_jacobian += np.log(scales).sum(axis=1)
        return values, log_jacobian

    def accumulation(self, coefficients: Array) -> sparse.csr_array | None:
        """The (P, P) matrix that adds up the steps of ordered vectors among these coefficients; if any.

        Such a value depends on several coordinates, but each step on just one, as the chain rule needs.
        """
        sets = [members for members in self.prior.ordered_sets if members[0] in coefficients]
        pairs = [pair for members in sets for pair in combinations(members, 2)]
        if not pairs:
            return None
        (earlier, later), size = np.array(pairs).T, len(self.ranges)
        return sparse.csr_array((np.ones(len(pairs)), (later, earlier)), (size, size)) + sparse.eye_array(
            size
        )

    def steps(self, theta: Array) -> Array:
        """(S, P) values, with each that follows another less that one."""
        values, following = self.constrain(theta)[0], self._indices[-1]
        values[:, following] = np.exp(theta[:, following])
        return values

    def values_at(self, theta: Array) -> Array:
        """The (P,) values at one (P,) point."""
        return self.constrain(theta[None])[0][0]

    def unconstrain(self, values: Array) -> Array:
        """The inverse of `constrain`."""
        (lower, upper), (above, below, between, following) = self.bounds, self._indices
        theta = values.copy()
        theta[:, above] = np.log(values[:, above] - lower[above])
        theta[:, below] = np.log(upper[below] - values[:, below])
        theta[:, between] = logit((values[:, between] - lower[between]) / (upper[between] - lower[between]))
        theta[:, following] = np.log(values[:, following] - values[:, following - 1])
        for shrinkage in self.prior.shrinkages:
            theta[:, list(shrinkage.coefficients)] /= shrinkage.scales(values)
        return theta

    def log_prior(self, theta: Array) -> Array:
        """(S,) the prior density of theta, Jacobian included."""
        values, log_jacobian = self.constrain(theta)
        return self.prior.log_density(values) + log_jacobian

    def prior_changes(self, theta: Array, steps: Array) -> Array:
        """(2, P) the changes in `log_prior` as each coordinate alone takes its step up, and down.

        Those that enter only their own term are moved all at once.
        """
        is_alone = (self.ranges == FREE) & (not self.prior.shrinkages)
        is_alone[[*self.prior.ordered, *self.prior.divisors.values()]] = False
        steps, signs = steps * self.is_sampled, np.array([[0], [1], [-1]])
        terms = self.prior.log_densities(self.constrain(theta + signs * steps * is_alone)[0])
        changes = np.where(is_alone, terms[1:] - terms[0], 0)
        tied = np.flatnonzero(self.is_sampled & ~is_alone)
        moves = steps * (tied[:, None] == np.arange(len(theta)))
        found = self.log_prior(theta + np.vstack([np.zeros(len(theta)), moves, -moves]))
        changes[:, tied] = (found[1:] - found[0]).reshape(2, -1)
        return changes

    def stan_values(self) -> Fragment:
        """`constrain` in Stan: from `theta` to `value`."""
        lower, upper = (np.where(np.isfinite(bound), bound, 0.0) for bound in self.bounds)
        meaning = (
            f"{FREE} free, {ABOVE} above low, {BELOW} below high, {BETWEEN} between, {FOLLOWING} ordered"
        )
        data = (
            Datum("array[P] int", "range", self.ranges, meaning),
            Datum("vector[P]", "low", lower),
            Datum("vector[P]", "high", upper),
        )
        sds = (shrinkage.stan_sds(f"_{n}") for n, shrinkage in enumerate(self.prior.shrinkages, 1))
        return Fragment((_CONSTRAIN,), data, (_VALUES,)) + join(sds)

    def stan_priors(self) -> Fragment:
        """The priors' log density in Stan, then the scaling of any shrunken coefficients."""
        priors = [parameter.prior for parameter in self.prior.parameters]
        kernels, arguments = _kernel_data(priors)
        divisors = [self.prior.divisors.get(index, -1) + 1 for index in range(len(priors))]
        constant = sum(prior.log_constant for prior in priors) - self.prior.log_chance_of_order
        data = (
            Datum("array[P] int", "kernel", kernels, "each parameter's prior; 0 is flat or constant"),
            Datum("array[P, 4] real", "argument", arguments),
            Datum("array[P] int", "divisor", divisors),
            Datum("real", "prior_constant", constant, "normalises all the priors, truncation included"),
        )
        shrinkages = (each.stan_coefficients(f"_{n}") for n, each in enumerate(self.prior.shrinkages, 1))
        return Fragment((_PRIOR_KERNEL,), data, (_PRIORS,)) + _stan_mixtures(priors) + join(shrinkages)
