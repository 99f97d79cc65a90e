"""Coordinates for the weights of a Cox model's baseline hazards.

Call a weight times its stratum's typical hazard ratio a *rate*. The hazard is linear in the rates, so their
posterior is near a normal that is cut off at zero, which the logits of the weights' shares bend into a thin
ridge. Here each rate is knee * softplus(t), with t linear in z. The knee is the distance over which that
rate changes the likelihood. Where the data say little it is long, and t is then the log of the rate.

The weights are the rates over their total. That total sets the stratum's hazard ratio, if the coefficients
can move it alone. At the centre, nothing changes to first order.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy.sparse import csr_array
from scipy.special import log_expit

from bglm_cli.arrays import Array
from bglm_cli.families.links import LOG
from bglm_cli.model.model import Model
from bglm_cli.model.submodel import Submodel
from bglm_cli.program.space import FREE, Space
from bglm_cli.stan import Datum, Fragment, index_data
from bglm_cli.terms.parameters import State
from bglm_cli.terms.stan_columns import sparse_data, times

_KNEE = 0.8  # in SDs of a rate given the others
_LONGEST_KNEE = 100.0  # times the total
_NUDGE = 1e-4  # of a rate

_STAN_BASELINES = f"""\
if (n_baselines > 0) {{  // their rates bend away from 0, and give the shares and any total
  vector[n_rates] linear = {times("rate_slopes", "deviation")};
  vector[n_rates] position = rate_origin + rate_gain .* linear;
  vector[n_rates] rate = rate_knee .* log1p_exp(position);
  vector[n_rates] log_slope = log_inv_logit(position) - log(rate) + log(rate_gain .* rate_knee);
  vector[n_baselines] excess;
  target += sum(log_slope);
  for (s in 1:n_baselines) {{
    real rest = 0;
    real across = 0;
    excess[s] = 0;
    for (back in 1:(rate_start[s + 1] - rate_start[s])) {{
      int k = rate_start[s + 1] - back;
      if (back > 1) deviation[rate_share[k]] = log(rate[k] / rest) - centre[rate_share[k]];
      rest += rate[k];
      across += rate_centre[k] * exp(-log_slope[k]);
      excess[s] -= rate_centre[k] * linear[k];
    }}
    excess[s] += log(rest);
    if (!has_total[s]) target += log(across);
  }}
  deviation += {times("rate_totals", "excess")};
}}"""


@dataclass(frozen=True, eq=False)
class Baselines:
    """G baseline hazards, with R rates in all. With none, theta is left as it is."""

    starts: Array = field(default_factory=lambda: np.zeros(1, dtype=int))  # (G + 1,) among the rates
    shares: Array = field(default_factory=lambda: np.zeros(0, dtype=int))  # (R,) indices; -1 for each last
    rates: Array = field(default_factory=lambda: np.zeros(0))  # (R,) at the centre, where each total is 1
    knees: Array = field(default_factory=lambda: np.zeros(0))  # (R,)
    slopes: csr_array = field(default_factory=lambda: csr_array((0, 0)))  # (R, P) of the rates' logs
    totals: csr_array = field(default_factory=lambda: csr_array((0, 0)))  # (P, G) moves that scale one alone

    @property
    def _positions(self) -> tuple[Array, Array]:
        """(R,) t at the centre, and its derivative by the log of the rate."""
        relative = self.rates / self.knees
        return relative + np.log(-np.expm1(-relative)), relative / -np.expm1(-relative)

    @property
    def _has_total(self) -> Array:
        return abs(self.totals).sum(axis=0) > 0

    def bend(self, deviation: Array, centre: Array) -> Array | float:
        """Moves (S, P) theta - centre in place, and gives the (S,) log Jacobian."""
        if not len(self.rates):
            return 0.0
        linear, (origins, gains), firsts = (self.slopes @ deviation.T).T, self._positions, self.starts[:-1]
        positions = origins + gains * linear
        rates = self.knees * np.logaddexp(0, positions)
        log_slopes = log_expit(positions) - np.log(rates) + np.log(gains * self.knees)
        rests = np.hstack([own[:, ::-1].cumsum(axis=1)[:, ::-1] for own in np.hsplit(rates, firsts[1:])])
        taken = np.flatnonzero(self.shares >= 0)
        shares = self.shares[taken]
        deviation[:, shares] = np.log(rates[:, taken] / rests[:, taken + 1]) - centre[shares]
        excess = np.log(rests[:, firsts]) - np.add.reduceat(self.rates * linear, firsts, axis=1)
        deviation += (self.totals @ excess.T).T
        # Without a total of its own, a baseline's positions lie in a plane.
        across = np.add.reduceat(self.rates * np.exp(-log_slopes), firsts, axis=1)
        return log_slopes.sum(axis=1) + np.log(across[:, ~self._has_total]).sum(axis=1)

    def stan(self) -> Fragment:
        """`bend` in Stan, for the vector `deviation`."""
        vectors = zip(
            ("centre", "knee", "origin", "gain"), (self.rates, self.knees, *self._positions), strict=True
        )
        data = (
            Datum("int", "n_baselines", len(self.starts) - 1, "hazards with coordinates of their own"),
            Datum("int", "n_rates", len(self.rates), "their weights, each times a typical hazard ratio"),
            index_data("rate_start", "n_baselines + 1", self.starts),
            index_data("rate_share", "n_rates", self.shares),
            Datum("array[n_baselines] int", "has_total", self._has_total.astype(int)),
            *(Datum("vector[n_rates]", f"rate_{name}", values) for name, values in vectors),
        )
        return (
            Fragment(data=data, statements=(_STAN_BASELINES,))
            + sparse_data("rate_slopes", self.slopes, "n_rates", "")
            + sparse_data("rate_totals", self.totals, "(n_baselines > 0) * P", "")
        )


def with_baselines(model: Model) -> list[Submodel]:
    """The responses whose hazard is a baseline times the exponential of a linear predictor."""
    return [
        each
        for each in model.submodels
        if each.simplexes
        and each.response.family.has_proportional_hazards
        and each.response.family.link is LOG
        and isinstance(each.predicted["mu"], str)
    ]


def fit_baselines(model: Model, state: State, is_scalar: Array) -> Baselines:
    """About the one state at the centre. `is_scalar` marks the (P,) parameters that z's scalars move."""
    is_free = is_scalar & (Space(model.prior).ranges == FREE) & (not model.constraints)
    found = [own for submodel in with_baselines(model) for own in _strata(model, submodel, state, is_free)]
    if not found:
        return Baselines()
    shares, rates, knees, slopes, totals = map(np.concatenate, zip(*found, strict=True))
    starts = np.cumsum([0, *(len(own[0]) for own in found)])
    return Baselines(starts, shares, rates, knees, csr_array(slopes), csr_array(totals.T))


def _strata(model: Model, submodel: Submodel, state: State, is_free: Array) -> Iterator[tuple[Array, ...]]:
    """For each stratum whose weights are estimated, its part of the fields of `Baselines`."""
    outcome, (simplexes,) = model.rows.outcomes[submodel.name], submodel.simplexes.values()
    columns, values = model.rows.predictors[str(submodel.predicted["mu"])], state.values[0]
    strata = np.zeros(len(outcome), dtype=int) if outcome.strata is None else outcome.strata
    is_in = strata[:, None] == np.arange(len(simplexes))
    is_used = is_free[columns.coefficients]
    free, matrix = columns.coefficients[is_used], columns.matrix[:, is_used]
    scalings = np.linalg.lstsq(matrix, is_in)[0]
    is_alone = (np.abs(matrix @ scalings - is_in).max(axis=0) < 1e-10) & is_in.any(axis=0)
    scores = _scores(model, submodel, state)
    for number, (simplex, rows) in enumerate(zip(simplexes, is_in.T, strict=True)):
        if not (simplex.parameters and simplex.parameters[0].prior.constant is None and rows.any()):
            continue
        rates, shares, size = simplex.natural(state.values)[0], values[simplex.span], len(scores)
        information = ((scores[:, rows] ** 2).sum(axis=1) + scores[:, rows].sum(axis=1) ** 2) / rates**2
        slopes, total = np.zeros((size, len(values))), np.zeros((1, len(values)))
        slopes[:, simplex.span] = np.eye(size, size - 1) - np.tri(size, size - 1) * shares
        slopes[:, free] = np.average(matrix[rows], axis=0, weights=~outcome.is_censored[rows] + 1e-3)
        total[0, free] = scalings[:, number] * is_alone[number]
        variances = 1 / (information + _LONGEST_KNEE**-2)
        if not is_alone[number]:  # given their total, a rate moves only as far as the others can
            variances *= 1 - variances / variances.sum()
        yield np.append(simplex.indices, -1), rates, _KNEE * np.sqrt(variances), slopes, total


def _scores(model: Model, submodel: Submodel, state: State) -> Array:
    """(K, N) the derivatives of each row's log likelihood by the logs of its stratum's rates."""
    (simplexes,), strata = submodel.simplexes.values(), model.rows.outcomes[submodel.name].strata
    size, linear = len(simplexes[0].concentrations), model.rows.linear(state)
    values, rises = state.values.repeat(size + 1, axis=0), []
    for simplex in simplexes:
        rates = simplex.natural(state.values) * (1 + _NUDGE * np.eye(size + 1, size))
        values[:, simplex.span] = simplex.flat(rates)
        rises.append(np.log(rates.sum(axis=1)))
    linear = {name: own.repeat(size + 1, axis=0) for name, own in linear.items()}
    linear[str(submodel.predicted["mu"])] += np.transpose(rises)[:, [0] if strata is None else strata]
    found = model.log_likelihood(values, linear, model.rows)
    return (found[:-1] - found[-1]) / _NUDGE
