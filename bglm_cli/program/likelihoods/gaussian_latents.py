"""Missing and true values in a Gaussian model, integrated out row by row and drawn exactly afterwards.

A row is R normal equations: its responses, its measurements, and the distribution of its true values. Their
whitened residuals are e + A d, where d is how far the row's latent values lie from reference ones. With
A = U T by Gram-Schmidt, the integral over d is exp(-|e - U U'e|^2 / 2) / |T|, and d = T^-1 (w - U'e) for a
standard normal w. Variables may predict each other in a circle, since nothing needs A to be triangular.

Rows with the same A and SDs form a *pattern* (Little and Rubin 2002, chapter 7). Its likelihood reads only
the cross-products of its columns, so a few artificial rows stand for them all.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.families.links import IDENTITY, LOG
from bglm_cli.families.log_space import LOG_ROOT_TWO_PI
from bglm_cli.model.correlated import Correlated
from bglm_cli.model.model import Model
from bglm_cli.model.rows import ROW, row_classes
from bglm_cli.model.submodel import Submodel
from bglm_cli.priors.correlation import STAN_CORRELATION_ROOT, correlation_root, pairs
from bglm_cli.program.evaluation import Expansion, collapse
from bglm_cli.program.latents import Key, held, imputed_lookups, key_of, lookups, slot_order
from bglm_cli.program.likelihoods.by_rows import ByRows
from bglm_cli.program.space import Space
from bglm_cli.stan import Datum, Fragment, index_data, join
from bglm_cli.terms.blocks import correlate_levels
from bglm_cli.terms.columns import Columns
from bglm_cli.terms.measurement import TrueValues
from bglm_cli.terms.parameters import State
from bglm_cli.terms.products import Lookup, Product
from bglm_cli.terms.stan_columns import stan_predictor

_FEWEST_POOLED = 6  # rows of a pattern

_OPENING = """\
// Missing and true values are integrated out. Each row is n_equations normal equations, whose whitened
// residuals are linear in its latent values.
array[n_equations] vector[n_rows] white;
array[n_equations] vector[n_loadings] loading;
vector[n_patterns] scale;"""

_CORRELATED = """\
matrix[n_equations, n_equations] equation_root = correlation_root(value, equation_partial, n_equations);
for (r in 2:n_equations) {
  int is_correlated = 0;
  for (k in 1:(r - 1)) if (equation_partial[((r - 1) * (r - 2)) %/% 2 + k] > 0) {
    white[r] -= equation_root[r, k] * white[k];
    loading[r] -= equation_root[r, k] * loading[k];
    is_correlated = 1;
  }
  if (is_correlated) {
    white[r] /= equation_root[r, r];
    loading[r] /= equation_root[r, r];
    target += -sum(counted[r]) * log(equation_root[r, r]);
  }
}"""

_PROJECT = """\
// What is left of each column of `from`, once its part along the same column of `along` is taken off.
array[] vector project_out(array[] vector from, array[] vector along, vector inverse_square) {
  array[size(from)] vector[size(inverse_square)] left;
  vector[size(inverse_square)] share = from[1] .* along[1];
  for (r in 2:size(from)) share += from[r] .* along[r];
  share = share .* inverse_square;
  for (r in 1:size(from)) left[r] = from[r] - share .* along[r];
  return left;
}"""

_INTEGRATE = """\
for (j in 1:n_slots) {  // each row's j-th latent value, by Gram-Schmidt; rows that have one come first
  int m = slot_start[j + 1] - slot_start[j];
  int n = slot_rows[j];
  array[n_equations] vector[m] own = loading[:, (slot_start[j] + 1):slot_start[j + 1]];
  vector[m] inverse_square = square(own[1]);
  for (r in 2:n_equations) inverse_square += square(own[r]);
  inverse_square = inv(inverse_square);
  target += 0.5 * dot_product(head(pattern_count, m), log(inverse_square));
  white[:, 1:n] = project_out(white[:, 1:n], own[:, pattern[1:n]], inverse_square[pattern[1:n]]);
  for (k in (j + 1):n_slots) {
    int first = slot_start[k] + 1;
    int last = slot_start[k + 1];
    int shared = last - first + 1;
    loading[:, first:last] = project_out(loading[:, first:last], own[:, 1:shared], inverse_square[1:shared]);
  }
}
for (r in 1:n_equations) target += -0.5 * dot_self(white[r]);
target += likelihood_constant;"""


@dataclass(frozen=True, eq=False)
class _Noise:
    """An equation's SD, which is the root of known^2 + sigma^2, and the power of its density."""

    weight: Array
    sigma: int | Columns | None = None  # a parameter, or the predictor of its logarithm
    known: Array | None = None
    is_normalised: bool = True  # not so the distribution of true values, whose block has its constant

    def take(self, rows: Array) -> "_Noise":
        sigma = self.sigma.take(rows) if isinstance(self.sigma, Columns) else self.sigma
        known = None if self.known is None else self.known[rows]
        return replace(self, weight=self.weight[rows], sigma=sigma, known=known)

    def row_keys(self) -> Iterator[Array]:
        yield from (each for each in (self.weight, self.known) if each is not None)
        yield from self.sigma.row_keys() if isinstance(self.sigma, Columns) else ()

    def sds(self, state: State) -> Array:
        if isinstance(self.sigma, Columns):
            sigma = np.exp(self.sigma.evaluate(state))
        else:
            sigma = np.zeros((len(state), 1)) if self.sigma is None else state.values[:, [self.sigma]]
        return sigma if self.known is None else np.hypot(sigma, self.known)

    def stan(self, r: int, n_effects: int) -> Fragment:
        """Sets `scale`, and adds the normalising terms that vary."""
        fragment, sigma = Fragment(), ""
        if isinstance(self.sigma, Columns):
            fragment = _on("n_patterns", stan_predictor(self.sigma, f"sigma{r}", n_effects))
            sigma = f"exp(eta_sigma{r})"
        elif self.sigma is not None:
            fragment = Fragment(data=(Datum("int", f"sigma{r}_index", self.sigma + 1),))
            sigma = f"value[sigma{r}_index]"
        if self.known is not None:
            fragment += Fragment(data=(Datum("vector[n_patterns]", f"known_sd{r}", self.known),))
        if self.known is None and not isinstance(self.sigma, Columns):
            lines = f"scale = root_weight[{r}] / {sigma};\ntarget += -sum(counted[{r}]) * log({sigma});"
        elif not sigma:
            lines = f"scale = root_weight[{r}] ./ known_sd{r};"
        else:
            sd = sigma if self.known is None else f"sqrt(square(known_sd{r}) + square({sigma}))"
            lines = f"scale = {sd};\ntarget += -dot_product(counted[{r}], log(scale));\n"
            lines += f"scale = root_weight[{r}] ./ scale;"
        return fragment + Fragment(statements=(lines,))


@dataclass(frozen=True, eq=False)
class _Variable:
    """One variable's latent values, which are parameters or effects."""

    key: Key
    entries: Array  # (N,) of its table, or -1 in a row where it is known
    places: Array  # of each entry, among the parameters followed by the effects
    references: Array  # of each entry


@dataclass(frozen=True, eq=False)
class IntegratedLatents:
    """The likelihood without any missing values, and without the last block if that holds true values.

    Rows and patterns are in the order of `slot_order`.
    """

    model: Model
    residuals: tuple[Columns, ...]  # for each equation, on the rows, at the reference values
    loadings: tuple[Columns, ...]  # on the patterns of one slot after those of another
    noises: tuple[_Noise, ...]  # on the patterns
    partials: tuple[int, ...]  # the correlations between the equations
    patterns: Array  # (N,) rising
    places: tuple[Array, ...]  # for each slot, in each row that has it
    references: tuple[Array, ...]
    log_jacobian: float
    noise: int = -1

    @property
    def work(self) -> int:
        """A few numbers for each equation of each row that is left after pooling."""
        return 2 * len(self.noises) * (len(self._pooled[1]) + len(self.loadings[0]))

    @cached_property
    def _by_rows(self) -> ByRows:
        return ByRows(self.model, collapse(self.model))

    def expand(self, space: Space, theta: Array, effects: Array, others: Array) -> Expansion:
        """With the latent values given."""
        return self._by_rows.expand(space, theta, effects, others)

    @cached_property
    def _counts(self) -> Array:
        return np.bincount(self.patterns).astype(float)

    @cached_property
    def _slot_starts(self) -> Array:
        return np.cumsum([0, *(self.patterns[len(each) - 1] + 1 for each in self.places)])

    @cached_property
    def _loading_patterns(self) -> Array:
        return np.concatenate([np.arange(count) for count in np.diff(self._slot_starts)])

    @cached_property
    def _counted(self) -> Array:
        """(R, patterns) the power of each SD in the normalising constant."""
        return np.array([each.weight * self._counts * each.is_normalised for each in self.noises])

    @cached_property
    def _constant(self) -> float:
        total = self.log_jacobian + LOG_ROOT_TWO_PI * (sum(map(len, self.places)) - self._counted.sum())
        for noise, counted in zip(self.noises, self._counted, strict=True):
            if noise.sigma is None and noise.known is not None:
                total -= counted @ np.log(noise.known)
        return float(total)

    @cached_property
    def _pooled(self) -> tuple[Sequence[Columns], Array]:
        """Residuals on rows with the same cross-products in each pattern, and the patterns of those rows."""
        if any(each.effects or each.specials for each in self.residuals):
            return self.residuals, self.patterns
        table = np.hstack(
            [np.column_stack([each.matrix, np.asarray(each.offset)]) for each in self.residuals]
        )
        parts = [_fewer_rows(each) for each in np.split(table, self._counts.cumsum()[:-1].astype(int))]
        widths = np.cumsum([len(each.coefficients) + 1 for each in self.residuals])
        pooled = zip(self.residuals, np.hsplit(np.vstack(parts), widths[:-1]), strict=True)
        residuals = [Columns(own[:, :-1], each.coefficients, own[:, -1]) for each, own in pooled]
        return residuals, np.repeat(range(len(parts)), list(map(len, parts)))

    def _eliminate(
        self, state: State, residuals: Sequence[Columns], patterns: Array
    ) -> tuple[Array, list[Array], dict[tuple[int, int], Array]]:
        """The (S,) log integral less its constants, each slot's (S, rows) U'e, and T by pattern."""
        state = State(state.values, correlate_levels(self.model.blocks, state.effects))
        total, scales = np.zeros(len(state)), np.empty((len(state), *self._counted.shape))
        for r, (noise, counted) in enumerate(zip(self.noises, self._counted, strict=True)):
            sds = noise.sds(state)
            scales[:, r] = np.sqrt(noise.weight) / sds
            if noise.sigma is not None:
                total -= np.log(sds) @ (counted if sds.shape[1] > 1 else [counted.sum()])
        white = np.stack([each.evaluate(state) for each in residuals], axis=1) * scales[..., patterns]
        loadings = np.stack([each.evaluate(state) for each in self.loadings], axis=1)
        loadings *= scales[..., self._loading_patterns]
        if max(self.partials, default=-1) >= 0:
            root = correlation_root(state.values, self.partials, len(self.noises))
            white, loadings = (np.linalg.inv(root) @ each for each in (white, loadings))
            total -= np.log(np.diagonal(root, axis1=1, axis2=2)) @ self._counted.sum(axis=1)
        slots, along, triangle = np.split(loadings, self._slot_starts[1:-1], axis=2), [], {}
        for j, own in enumerate(slots):
            triangle[j, j] = np.sqrt(np.einsum("srp,srp->sp", own, own))
            own /= triangle[j, j][:, None]
            total -= np.log(triangle[j, j]) @ self._counts[: own.shape[2]]
            along.append(_project_out(white, own[..., patterns[patterns < own.shape[2]]]))
            for k, later in enumerate(slots[j + 1 :], j + 1):
                triangle[j, k] = _project_out(later, own[..., : later.shape[2]])
        return total - 0.5 * np.einsum("srn,srn->s", white, white), along, triangle

    def log_likelihood(self, state: State) -> Array:
        """(S,) of the responses and the measurements. A state that has true values is taken as complete."""
        total = np.full(len(state), self._constant)
        if self.model.measurements:
            if state.effects.shape[1] == self.model.n_effects:
                return self._by_rows.log_likelihood(state)
            total += self.model.blocks[-1].covariance.log_normaliser(state.values)
        return total + self._eliminate(state, *self._pooled)[0]

    def complete(self, state: State, rng: np.random.Generator) -> State:
        """With exact draws of the latent values, given the rest."""
        patterns, n_parameters = self.patterns[: len(self.places[0])], state.values.shape[1]
        _, moves, triangle = self._eliminate(
            state, [c.take(slice(len(patterns))) for c in self.residuals], patterns
        )
        x = np.zeros((len(state), n_parameters + self.model.n_effects))
        x[:, : n_parameters + state.effects.shape[1]] = np.hstack([state.values, state.effects])
        for j in reversed(range(len(moves))):
            moves[j] = rng.standard_normal(moves[j].shape) - moves[j]
            for k in range(j + 1, len(moves)):
                count = len(self.places[k])
                moves[j][:, :count] -= triangle[j, k][:, patterns[:count]] * moves[k]
            moves[j] /= triangle[j, j][:, patterns[: len(self.places[j])]]
            x[:, self.places[j]] = self.references[j] + moves[j]
        values, effects = np.hsplit(x, [n_parameters])
        for each in self.model.measurements:
            effects[:, each.first_effect :][:, : len(each.measured)] -= values[:, [each.mean]]
        return State(values, effects)

    def stan(self) -> Fragment:
        """`log_likelihood` in Stan."""
        (residuals, patterns), starts, model = self._pooled, self._slot_starts, self.model
        n_effects = model.blocks[-1].start if model.measurements else model.n_effects
        by_equation = "array[n_equations] vector[n_patterns]"
        data = (
            Datum("int", "n_equations", len(self.noises), "responses, measurements and true values"),
            Datum("int", "n_rows", len(patterns), "after pooling those of each pattern"),
            Datum("int", "n_patterns", len(self._counts), "of missing values, slopes on them, and SDs"),
            index_data("pattern", "n_rows", patterns),
            Datum("vector[n_patterns]", "pattern_count", self._counts),
            Datum(by_equation, "root_weight", np.sqrt([each.weight for each in self.noises])),
            Datum(by_equation, "counted", self._counted, "the total weight"),
            Datum("int", "n_slots", len(self.places), "the most latent values in a row"),
            Datum("array[n_slots] int", "slot_rows", np.searchsorted(patterns, np.diff(starts))),
            Datum("array[n_slots + 1] int", "slot_start", starts),
            Datum("int", "n_loadings", starts[-1], "one for each slot of each pattern"),
            index_data("loading_pattern", "n_loadings", self._loading_patterns),
            Datum("real", "likelihood_constant", self._constant),
        )
        parts = [Fragment((_PROJECT,), data, (_OPENING,))]
        for r, (residual, loading, noise) in enumerate(
            zip(residuals, self.loadings, self.noises, strict=True), 1
        ):
            scaled = f"white[{r}] = eta_residual{r} .* scale[pattern];\n"
            scaled += f"loading[{r}] = eta_loading{r} .* scale[loading_pattern];"
            parts += [
                stan_predictor(residual, f"residual{r}", n_effects),
                _on("n_loadings", stan_predictor(loading, f"loading{r}", n_effects)),
                noise.stan(r, n_effects),
                Fragment(statements=(scaled,)),
            ]
        if max(self.partials, default=-1) >= 0:
            partials = index_data("equation_partial", len(self.partials), self.partials)
            parts.append(Fragment((STAN_CORRELATION_ROOT,), (partials,), (_CORRELATED,)))
        return join([*parts, Fragment(statements=(_INTEGRATE,))])


def _on(count: str, predictor: Fragment) -> Fragment:
    """A predictor's Stan, with another name for its number of rows."""
    data = tuple(replace(each, type=each.type.replace("n_rows", count)) for each in predictor.data)
    statements = tuple(each.replace("n_rows", count) for each in predictor.statements)
    return replace(predictor, data=data, statements=statements)


def _project_out(vectors: Array, units: Array) -> Array:
    """The (S, n) parts along (S, R, n) unit vectors, which the first of (S, R, N) vectors then lose."""
    own = vectors[..., : units.shape[2]]
    along = np.einsum("srn,srn->sn", own, units)
    own -= along[:, None] * units
    return along


def _fewer_rows(table: Array) -> Array:
    """As many rows as its rank, with the same cross-products."""
    if len(table) < _FEWEST_POOLED:
        return table
    lengths = np.linalg.norm(table, axis=0) + 1e-300
    _, sizes, directions = np.linalg.svd(np.linalg.qr(table / lengths, mode="r"), full_matrices=False)
    return (sizes[:, None] * directions * lengths)[: max(1, (sizes > 1e-15 * sizes[0]).sum())]


def _slopes(columns: Columns, moved: Mapping[Key, Array], references: Mapping[Key, Array]) -> Columns:
    """Its derivative by each variable's latent value, in the rows that `moved` marks for that variable."""
    products = [
        Product(
            each.coefficient,
            each.covariate * moved[key_of(lookup.table)] * (lookup.indices >= 0),
            tuple(other for other in each.lookups if other is not lookup),
        )
        for each in columns.specials
        if isinstance(each, Product)
        for lookup in each.lookups
        if key_of(lookup.table) in moved
    ]
    return held(Columns(columns.matrix[:, :0], specials=tuple(products)), references)


def _is_linear(columns: Columns) -> bool:
    """Whether latent values enter only products, and never two of one row the same."""
    for special in columns.specials:
        own = lookups(replace(columns, specials=(special,)))
        latent = [each.indices >= 0 for each in own if key_of(each.table) is not None]
        if latent and (not isinstance(special, Product) or np.sum(latent, axis=0).max() > 1):
            return False
    return True


def _times(sign: float, lookup: Lookup, offset: Array) -> Columns:
    product = Product(None, np.full(len(offset), sign), (lookup,))
    return Columns(np.zeros((len(offset), 0)), offset=offset, specials=(product,))


def _response_equation(model: Model, submodel: Submodel) -> tuple[Columns, _Noise, float] | None:
    """Its residual, its noise and the log Jacobian of any logarithm; None unless it is normal and linear."""
    response, predictors, outcome = (
        submodel.response,
        model.rows.predictors,
        model.rows.outcomes[submodel.name],
    )
    normal, keys = response.family.as_normal(outcome.y), submodel.predicted
    if (
        normal is None
        or outcome.censoring is not None
        or outcome.truncated
        or response.family.link is not IDENTITY
        or (submodel.imputed and np.isfinite(response.family.support.lower))
        or (submodel.imputed and not predictors[submodel.imputed].specials)  # held, in a completed model
        or not all(isinstance(key, str) for key in keys.values())
    ):
        return None
    mean, sigma = predictors[str(keys["mu"])], predictors[str(keys["sigma"])] if "sigma" in keys else None
    if not _is_linear(mean) or (
        sigma is not None
        and (
            response.link("sigma") is not LOG
            or any(key_of(each.table) is not None for each in lookups(sigma))
        )
    ):
        return None
    observed = Columns(mean.matrix[:, :0], offset=-normal[0])
    if submodel.imputed:
        observed = _times(-1, next(lookups(predictors[submodel.imputed])), np.zeros(len(mean)))
    weights = np.ones(len(mean)) if outcome.weights is None else outcome.weights
    noise = _Noise(weights, submodel.scalars.get("sigma") if sigma is None else sigma, outcome.se)
    return mean + observed, noise, float(weights @ normal[1])


def _row_of_level(model: Model, residuals: Sequence[Columns]) -> Array | None:
    """The one row of each level of true values, or -1 if a refit lacks it; None if there is no such."""
    last = model.blocks[-1]
    levels = [
        each.indices for own in residuals for each in lookups(own) if isinstance(each.table, TrueValues)
    ]
    if min(each.first_effect for each in model.measurements) != last.start or not levels:
        return None
    if levels[0].min() < 0 or np.ptp(levels, axis=0).any() or np.bincount(levels[0]).max() > 1:
        return None
    rows = np.full(len(last.levels), -1)
    rows[levels[0]] = range(len(levels[0]))
    return rows


def integrated_latents(model: Model) -> IntegratedLatents | None:
    """For normal responses whose means are linear in a row's own latent values, if it has any; else None."""
    if model.unit != ROW or not (model.measurements or model.without_missing):
        return None
    responses = [found for each in model.submodels if (found := _response_equation(model, each))]
    if len(responses) < len(model.submodels):
        return None
    equations, n_rows = [(residual, noise) for residual, noise, _ in responses], len(model.rows)
    correlated = next((each.parameters for each in model.likelihoods if isinstance(each, Correlated)), ())
    partials, variables = dict(zip(pairs(len(equations)), correlated, strict=False)), []
    imputed = zip((each for each in model.submodels if each.imputed), imputed_lookups(model), strict=True)
    for submodel, (table, lookup) in imputed:
        starts = np.array([model.parameters[index].start for index in table.parameters], dtype=float)
        variables.append(_Variable(table.name, lookup.indices, np.array(table.parameters, dtype=int), starts))
        if (error := (outcome := model.rows.outcomes[submodel.name]).error) is not None:
            noise = _Noise(1.0 * (error > 0), known=np.where(error > 0, error, 1))
            equations.append((_times(1, lookup, -np.nan_to_num(outcome.y)), noise))
    if model.measurements:
        if (rows := _row_of_level(model, [residual for residual, _ in equations])) is None:
            return None
        # A row that is left out still gives its measurements.
        last, n_rows, ones = model.blocks[-1], len(rows), np.ones(len(rows))
        variables = [replace(each, entries=np.where(rows < 0, -1, each.entries[rows])) for each in variables]
        equations = [
            (residual.take(rows), replace(noise.take(rows), weight=noise.weight[rows] * (rows >= 0)))
            for residual, noise in equations
        ]
        tables, first = sorted(model.measurements, key=lambda each: each.first_effect), len(equations)
        for (i, j), index in zip(pairs(last.width), last.covariance.partials, strict=True):
            partials[first + 2 * i, first + 2 * j] = index
        for true, sd in zip(tables, last.covariance.sds, strict=True):
            own = Lookup(true, np.arange(n_rows), 0 * ones)
            places = len(model.parameters) + true.first_effect + own.indices
            variables.append(_Variable(true.first_effect, own.indices, places, true.measured))
            deviation = _times(1, own, 0 * ones) + Columns(-ones[:, None], np.array([true.mean]))
            equations.append((deviation, _Noise(ones, sd, is_normalised=False)))
            equations.append((_times(1, own, -true.measured), _Noise(ones, known=true.error)))
    is_latent = np.array([each.entries >= 0 for each in variables])
    if not is_latent.any():
        return None
    references = {each.key: each.references for each in variables}
    keys = [*is_latent, *(key for _, noise in equations for key in noise.row_keys())]
    for each in variables:
        moved = {each.key: each.entries >= 0}
        keys += (key for residual, _ in equations for key in _slopes(residual, moved, references).row_keys())
    by_pattern = np.argsort(codes := np.asarray(row_classes(keys, n_rows, n_rows)), kind="stable")
    order, slots = slot_order(is_latent[:, by_pattern])
    order = by_pattern[order]
    is_first = np.diff(codes[order], prepend=-1) != 0
    firsts = [np.flatnonzero(is_first[: len(each)]) for each in slots]
    moving = np.concatenate([each[own] for each, own in zip(slots, firsts, strict=True)])
    moved, loaded = {each.key: moving == k for k, each in enumerate(variables)}, order[np.concatenate(firsts)]

    def in_slots(field: str) -> tuple[Array, ...]:
        table = np.array([np.append(getattr(each, field), 0)[each.entries[order]] for each in variables])
        return tuple(table[each, range(len(each))] for each in slots)

    return IntegratedLatents(
        model,
        tuple(held(residual.take(order), references) for residual, _ in equations),
        tuple(_slopes(residual.take(loaded), moved, references) for residual, _ in equations),
        tuple(noise.take(order[is_first]) for _, noise in equations),
        tuple(partials.get(pair, -1) for pair in pairs(len(equations))),
        is_first.cumsum() - 1,
        in_slots("places"),
        in_slots("references"),
        sum(log_jacobian for _, _, log_jacobian in responses),
    )
