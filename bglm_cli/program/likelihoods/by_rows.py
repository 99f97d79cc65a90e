"""The general likelihood: every distinct row is evaluated."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.families.values import StanValue
from bglm_cli.model.model import Model
from bglm_cli.model.rows import Rows
from bglm_cli.model.series import InSeries
from bglm_cli.model.submodel import IMPUTED, Submodel
from bglm_cli.program.evaluation import Expansion
from bglm_cli.program.likelihoods.lagged import stan_lagged
from bglm_cli.program.likelihoods.series import expand_series
from bglm_cli.program.likelihoods.stacked import stacked_keys, stan_stacked
from bglm_cli.program.likelihoods.threads import deal_rows, in_chunks
from bglm_cli.program.likelihoods.wide import expand_wide
from bglm_cli.program.space import Space
from bglm_cli.stan import Datum, Fragment, join
from bglm_cli.stan.syntax import Expr
from bglm_cli.terms.blocks import correlate_levels
from bglm_cli.terms.nonlinear import predictor_keys, stan_expression, stan_functions
from bglm_cli.terms.parameters import State
from bglm_cli.terms.stan_columns import has_rest, stan_predictor
from bglm_cli.terms.variables import STAN_BROKEN_STICK

_SIMPLEXES = """\
vector[{name}_strata * {name}_size] {name};
for (s in 1:{name}_strata)
  {name}[((s - 1) * {name}_size + 1):(s * {name}_size)] = broken_stick(value[{name}_shares[s]]);"""


@dataclass(frozen=True, eq=False)
class ByRows:
    """The likelihood of any model, summed over its collapsed rows."""

    model: Model
    rows: Rows
    noise: int = -1

    @property
    def work(self) -> int:
        """One number for each row of each predictor."""
        return len(self.rows) * len(self.rows.predictors)

    def log_likelihood(self, state: State) -> Array:
        """(S,) of the responses and of any me() measurements, at decorrelated effects."""
        state = State(state.values, correlate_levels(self.model.blocks, state.effects))
        total = self.model.log_likelihood(state.values, self.rows.linear(state), self.rows).sum(axis=1)
        return sum((measurement.log_density(state) for measurement in self.model.measurements), total)

    def expand(self, space: Space, theta: Array, effects: Array, others: Array) -> Expansion:
        """To second order: by finite differences for the rows, and exactly for me() measurements."""
        model, point = self.model, (self.rows, space, theta, effects, others)
        parts = [
            expand_series(model, each, *point) for each in model.likelihoods if isinstance(each, InSeries)
        ]
        if by_rows := tuple(each for each in model.likelihoods if not isinstance(each, InSeries)):
            parts.append(expand_wide(replace(model, likelihoods=by_rows) if parts else model, *point))
        expansion = reduce(lambda a, b: Expansion(a.gradient + b.gradient, a.curvature + b.curvature), parts)
        for measurement in self.model.measurements:
            design = measurement.design(len(theta), len(effects))
            residuals = measurement.residuals(State(space.constrain(theta[None])[0], effects[None]))[0]
            expansion = Expansion(
                expansion.gradient + design.T @ residuals, expansion.curvature + design.T @ design
            )
        return expansion

    @cached_property
    def _suffixes(self) -> dict[str, str]:
        submodels = self.model.submodels
        return {s.name: f"_{n}" if len(submodels) > 1 else "" for n, s in enumerate(submodels, 1)}

    @cached_property
    def _labels(self) -> dict[str, str]:
        """For each linear predictor, a Stan name that holds none of the user's text."""
        labels: dict[str, str] = {}
        for submodel in self.model.submodels:
            for dpar, name in self._dpar_names(submodel).items():
                if isinstance(key := submodel.predicted.get(dpar), str):
                    labels[key] = name
        others = [key for key in self.rows.predictors if key not in labels]
        return labels | {key: f"part{number}" for number, key in enumerate(others, 1)}

    def _dpar_names(self, submodel: Submodel) -> dict[str, str]:
        suffix = self._suffixes[submodel.name]
        return {
            dpar.name: (f"mu{number}" if dpar.is_mean and dpar.name != "mu" else dpar.name) + suffix
            for number, dpar in enumerate(submodel.response.dpars, 1)
        }

    def _fused(self, submodel: Submodel) -> str | None:
        """The key of a mean that Stan's fused GLM call can take, which never forms the linear predictor."""
        key = submodel.predicted.get("mu")
        uses = [k for s in self.model.submodels for e in s.predicted.values() for k in predictor_keys(e)]
        is_plain = (
            isinstance(key, str) and uses.count(key) == 1 and len(self.rows.predictors[key].coefficients)
        )
        return str(key) if is_plain and submodel.response.fuses(submodel.predicted) else None

    def stan(self) -> Fragment:
        """The likelihood in Stan, in chunks for threads if the rows are many."""
        measurements = join(each.stan_density(f"_me{n}") for n, each in enumerate(self.model.measurements, 1))
        if lagged := stan_lagged(self.model, self.rows):
            return lagged + measurements
        dealt = deal_rows(self.rows, self.model.n_effects)
        chunks = [replace(self, rows=rows)._stan_rows() for rows in dealt]
        return (in_chunks(chunks, bool(self.model.blocks)) if len(chunks) > 1 else chunks[0]) + measurements

    def _stan_rows(self) -> Fragment:
        fused = {self._fused(submodel) for submodel in self.model.submodels}
        fragment = Fragment(data=(Datum("int", "n_rows", len(self.rows), "after merging identical ones"),))
        stacked = {key for each in self.model.submodels for key in stacked_keys(each, self.model.rows)}
        for key, columns in self.rows.predictors.items():
            if key not in stacked:
                fragment += stan_predictor(columns, self._labels[key], self.model.n_effects, key in fused)
        distributions = {}
        for submodel in self.model.submodels:
            own, distributions[submodel.name] = self._stan_dpars(submodel)
            fragment += own
            if means := [self.rows.predictors[key] for key in stacked_keys(submodel, self.model.rows)]:
                own, values = stan_stacked(
                    submodel, means, self._suffixes[submodel.name], self.model.n_effects
                )
                fragment, distributions[submodel.name] = fragment + own, distributions[submodel.name] | values
        likelihoods = (part.stan(distributions, self.rows, self._suffixes) for part in self.model.likelihoods)
        return fragment + join(likelihoods)

    def _stan_dpars(self, submodel: Submodel) -> tuple[Fragment, dict[str, StanValue]]:
        names, suffix = self._dpar_names(submodel), self._suffixes[submodel.name]
        etas = {key: Expr(f"eta_{label}", True) for key, label in self._labels.items()}
        data, statements, values = [], [], {}
        for dpar, index in submodel.scalars.items():
            data.append(Datum("int", f"{names[dpar]}_index", index + 1))
            statements.append(f"real {names[dpar]} = value[{names[dpar]}_index];")
            values[dpar] = StanValue(names[dpar])
        for dpar, expression in submodel.predicted.items():
            name, link = names[dpar], submodel.response.link(dpar)
            values[dpar] = StanValue(f"eta_{name}", link, is_vector=True)
            if not isinstance(expression, str):
                statements.append(f"vector[n_rows] eta_{name} = {stan_expression(expression, etas)};")
            elif expression == self._fused(submodel):
                is_vector = has_rest(self.rows.predictors[expression])
                glm = (f"X_{name}", f"rest_{name}" if is_vector else "0.0", f"b_{name}")
                values[dpar] = StanValue(f"eta_{name}", link, True, glm, alpha_is_vector=is_vector)
        if submodel.imputed:
            values[IMPUTED] = StanValue(etas[submodel.imputed].text, is_vector=True)
        for name, vector in submodel.vectors.items():
            own = vector.stan(suffix)
            data += own.data
            statements += own.statements
            values[name] = StanValue(name + suffix)
        functions = dict.fromkeys(
            text for each in submodel.predicted.values() for text in stan_functions(each)
        )
        for weights, strata in submodel.simplexes.items():
            name, shares = (
                f"simplex_{weights}{suffix}",
                np.array([simplex.indices for simplex in strata], int) + 1,
            )
            data += [
                Datum("int", f"{name}_strata", len(strata)),
                Datum("int", f"{name}_size", shares.shape[1] + 1),
                Datum(f"array[{name}_strata, {name}_size - 1] int", f"{name}_shares", shares),
            ]
            statements.append(_SIMPLEXES.format(name=name))
            values[weights], functions[STAN_BROKEN_STICK] = StanValue(name), None
        return Fragment(tuple(functions), tuple(data), ("\n".join(statements),)), values
