"""The general likelihood: every distinct row is evaluated."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.families.values import StanValue
from bglm_cli.model.model import Model
from bglm_cli.model.rows import Rows
from bglm_cli.model.submodel import Submodel
from bglm_cli.program.differences import expand_rows
from bglm_cli.program.evaluation import Expansion
from bglm_cli.program.space import Space
from bglm_cli.program.sparse import sparse_data, times
from bglm_cli.stan import Datum, Fragment, join
from bglm_cli.terms.blocks import mix_levels
from bglm_cli.terms.columns import Columns
from bglm_cli.terms.nonlinear import predictor_keys, stan_expression
from bglm_cli.terms.parameters import State


@dataclass(frozen=True, eq=False)
class ByRows:
    model: Model
    rows: Rows
    noise: int = -1

    @property
    def work(self) -> int:
        return len(self.rows) * len(self.rows.predictors)

    def log_likelihood(self, state: State) -> Array:
        if any(block.mixing is not None for block in self.model.blocks):
            state = State(state.values, mix_levels(self.model.blocks, state.effects.copy()))
        return self.model.log_likelihood(state.values, self.rows.linear(state), self.rows).sum(axis=1)

    def expand(self, space: Space, theta: Array, effects: Array, others: Array) -> Expansion:
        return expand_rows(self.model, self.rows, space, theta, effects, others)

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
        fused = {self._fused(submodel) for submodel in self.model.submodels}
        fragment = Fragment(data=(Datum("int", "n_rows", len(self.rows), "after merging identical ones"),))
        for key, columns in self.rows.predictors.items():
            fragment += _stan_predictor(columns, self._labels[key], key in fused, self.model.n_effects)
        distributions = {}
        for submodel in self.model.submodels:
            own, distributions[submodel.name] = self._stan_dpars(submodel)
            fragment += own
        likelihoods = (part.stan(distributions, self.rows, self._suffixes) for part in self.model.likelihoods)
        return fragment + join(likelihoods)

    def _stan_dpars(self, submodel: Submodel) -> tuple[Fragment, dict[str, StanValue]]:
        names, suffix = self._dpar_names(submodel), self._suffixes[submodel.name]
        etas = {key: f"eta_{label}" for key, label in self._labels.items()}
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
                has_rest = _has_rest(self.rows.predictors[expression])
                glm = (f"X_{name}", f"rest_{name}" if has_rest else "0.0", f"b_{name}")
                values[dpar] = StanValue(f"eta_{name}", link, True, glm, alpha_is_vector=has_rest)
        if submodel.thresholds:
            count, indices = f"n_thresholds{suffix}", np.array(submodel.thresholds) + 1
            data.append(Datum("int", count, len(indices)))
            data.append(Datum(f"array[{count}] int", f"threshold_index{suffix}", indices))
            statements.append(f"vector[{count}] thresholds{suffix} = value[threshold_index{suffix}];")
            values["thresholds"] = StanValue(f"thresholds{suffix}")
        return Fragment(data=tuple(data), statements=("\n".join(statements),)), values


def _has_rest(columns: Columns) -> bool:
    return columns.offset is not None or bool(columns.effects or columns.specials)


def _stan_predictor(columns: Columns, label: str, is_fused: bool, n_effects: int) -> Fragment:
    """Declares `eta_<label>`; or, for a fused call, `rest_<label>`, which is all of it but X b."""
    fragment, lines, terms = Fragment(), [], []
    if len(columns.coefficients):
        data = (
            Datum("int", f"K_{label}", len(columns.coefficients)),
            Datum(f"matrix[n_rows, K_{label}]", f"X_{label}", columns.matrix, "the design matrix, centred"),
            Datum(f"array[K_{label}] int", f"b_{label}_index", columns.coefficients + 1),
        )
        fragment += Fragment(data=data)
        lines.append(f"vector[K_{label}] b_{label} = value[b_{label}_index];")
        terms += [] if is_fused else [f"X_{label} * b_{label}"]
    if columns.offset is not None:
        fragment += Fragment(data=(Datum("vector[n_rows]", f"offset_{label}", columns.offset),))
        terms.append(f"offset_{label}")
    if columns.effects:
        fragment += sparse_data(
            f"Z_{label}", columns.sparse_effects(n_effects), "n_rows", "loadings on effects"
        )
        terms.append(times(f"Z_{label}", "effects"))
    target = f"rest_{label}" if is_fused else f"eta_{label}"
    if not is_fused or _has_rest(columns):
        lines.append(f"vector[n_rows] {target} = {' + '.join(terms) or 'zeros_vector(n_rows)'};")
    specials = (part.stan(target, "n_rows", f"_{label}_{n}") for n, part in enumerate(columns.specials, 1))
    return fragment + Fragment(statements=("\n".join(lines),)) + join(specials)
