"""A fit's draws, laid out as R's posterior package and ArviZ expect them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from bglm_cli.analysis.comparison.matching import complete_rows
from bglm_cli.analysis.result import TableColumns
from bglm_cli.arrays import Array
from bglm_cli.model.submodel import Submodel
from bglm_cli.posterior.fit import Fit
from bglm_cli.posterior.prediction import Block, leave_one_out_given, row_blocks
from bglm_cli.terms.blocks import EffectBlock
from bglm_cli.version import __version__

TABLE_CELLS = 10_000_000
_SAMPLE_STATS = {
    "lp": ("lp", float),
    "divergent": ("diverging", bool),
    "treedepth": ("tree_depth", int),
    "leapfrogs": ("n_steps", int),
    "energy": ("energy", float),
    "accept": ("acceptance_rate", float),
}
VariablePiece = tuple[Any, Array]  # an index into a variable, and its values there


@dataclass(frozen=True, eq=False)
class ExportedVariable:
    """One array of a netCDF file, given in pieces so that it need not fit in memory."""

    group: str
    name: str
    axes: Mapping[str, Sequence[Any] | Array]  # the coordinates of each dimension
    pieces: Iterable[VariablePiece]
    dtype: type = float
    attributes: Mapping[str, Any] = field(default_factory=dict)  # of its group

    def with_legal_names(self) -> "ExportedVariable":
        """A slash would be read as a path, so it becomes a division sign. No name may be an axis's."""
        slashes = str.maketrans("/", "\N{DIVISION SLASH}")
        axes = {name.translate(slashes): labels for name, labels in self.axes.items()}
        name = self.name.translate(slashes)
        return replace(self, name=name + " (data)" * (name in axes), axes=axes)


def draw_tables(fit: Fit) -> Iterator[TableColumns]:
    """A row for each draw and a column for each parameter and group effect, some rows at a time."""
    state, size = fit.state, max(1, TABLE_CELLS // (len(fit.names) + len(fit.effect_names)))
    for first in range(0, len(state), size):
        own = state.take(slice(first, first + size))
        draw = first + np.arange(len(own))
        columns = fit.draw_labels(draw)
        if fit.is_pooled:
            columns[".mode"] = fit.mode_of_draw.ravel()[draw] + 1
        columns |= {name: quantity.evaluate(own.values) for name, quantity in fit.quantities.items()}
        yield columns | dict(zip(fit.effect_names, own.effects.T, strict=True))


def pointwise_bytes(fit: Fit) -> int:
    """Of the log-likelihood and the replicates, which are nearly all of a large netCDF file."""
    per_draw = sum(outcome.y.size for outcome in fit.model.rows.outcomes.values())
    return 8 * len(fit.state) * (per_draw + len(fit.model.rows) * (fit.stage == "posterior"))


def netcdf_variables(fit: Fit, copies: Sequence[Fit]) -> Iterator[ExportedVariable]:
    """The groups of ArviZ's InferenceData. `copies` has the fit to each imputed copy of the data."""
    attributes: dict[str, Any] = {"inference_library": "bglm", "inference_library_version": __version__}
    if fit.approximations:
        attributes |= {"approximate": 1, "algorithm": fit.algorithm}  # netCDF has no logical type
        attributes["pareto_k"] = max(own.pareto_k for own in fit.approximations)
    return (replace(variable, attributes=attributes) for variable in _variables(fit, copies))


def _variables(fit: Fit, copies: Sequence[Fit]) -> Iterator[ExportedVariable]:
    model, group = fit.model, fit.stage
    draws = {"chain": np.arange(fit.n_chains), "draw": np.arange(fit.n_draws)}
    for name in fit.names:
        yield ExportedVariable(group, name, draws, [(..., fit.draws([name])[0])])
    for block in model.blocks:
        yield from _effects(fit, block, group, draws)
    for key, (name, dtype) in _SAMPLE_STATS.items():
        if transitions := fit.sample.transitions:
            yield ExportedVariable("sample_stats", name, draws, [(..., getattr(transitions, key))], dtype)
    if fit.is_pooled:
        yield ExportedVariable("sample_stats", "mode", draws, [(..., fit.mode_of_draw + 1)], int)
    rows = {"data_row": model.dataset.frame.index.to_numpy()}
    for submodel in model.submodels:
        name, y = submodel.name, model.rows.outcomes[submodel.name].y
        axes = rows | ({f"{name}_category": submodel.response.categories} if y.ndim == 2 else {})
        if not model.dataset.stand_ins:
            yield ExportedVariable("observed_data", name, axes, [(..., y)])
        # Each response replays the same random stream, so that correlated ones are drawn together.
        simulate = partial(_replicate, name, np.random.default_rng([fit.seed, 14]))
        yield ExportedVariable(f"{group}_predictive", name, draws | axes, _by_rows(copies, simulate))
        if (decisions := model.rows.outcomes[name].decision) is not None:
            if not model.dataset.stand_ins:
                yield ExportedVariable("observed_data", f"{name}_upper", axes, [(..., decisions)])
            replay, rng = (np.random.default_rng([fit.seed, stream]) for stream in (14, 18))
            decide = partial(_decisions, submodel, replay, rng)
            yield ExportedVariable(
                f"{group}_predictive", f"{name}_upper", draws | axes, _by_rows(copies, decide)
            )
    if fit.stage == "posterior":
        name = "joint" if len(model.submodels) > 1 else model.submodels[0].name
        # Only the rows that LOO scores. If those are fewer, their axis needs a name of its own.
        is_scored = complete_rows(model, np.arange(len(model.rows)))
        scored = rows if is_scored.all() else {"complete_row": rows["data_row"][is_scored]}
        if is_scored.any():
            yield ExportedVariable(
                "log_likelihood", name, draws | scored, _by_rows(copies, Block.log_likelihood, is_scored)
            )


def _effects(
    fit: Fit, block: EffectBlock, group: str, draws: Mapping[str, Array]
) -> Iterator[ExportedVariable]:
    """r_g[level,coefficient] is one array, as ArviZ would make it."""
    count = len(block.levels)
    for prefix in dict.fromkeys(varying.prefix for varying in block.coefficients):
        own = {i: varying.name for i, varying in enumerate(block.coefficients) if varying.prefix == prefix}
        axes: dict[str, Any] = {
            **draws,
            f"{block.label}_level": block.levels,
            f"{prefix}_coefficient": list(own.values()),
        }
        spans = [slice(block.start + i * count, block.start + (i + 1) * count) for i in own]
        yield ExportedVariable(group, prefix, axes, _by_chain(fit.sample.effects, spans))


def _by_chain(effects: Array, spans: Sequence[slice]) -> Iterator[VariablePiece]:
    for chain in range(effects.shape[1]):
        yield chain, np.stack([effects[span, chain].T for span in spans], axis=2)


def _replicate(response: str, rng: np.random.Generator, block: Block) -> Array:
    return block.simulate(rng)[response]


def _decisions(
    submodel: Submodel, replay: np.random.Generator, rng: np.random.Generator, block: Block
) -> Array:
    """Those that go with the exported times, which `replay` draws again."""
    return np.asarray(block.decisions(submodel, _replicate(submodel.name, replay, block), rng))


def _by_rows(
    copies: Sequence[Fit], read: Callable[[Block], Array], wanted: Array | None = None
) -> Iterator[VariablePiece]:
    for copy, fit in enumerate(copies):
        chains = slice(copy * fit.n_chains, (copy + 1) * fit.n_chains)
        positions = None if wanted is None else np.flatnonzero(wanted)
        for block in row_blocks(
            fit.model, fit.state, positions=positions, given=leave_one_out_given(fit.model)
        ):
            values = read(block)
            yield (
                (chains, slice(None), block.span),
                values.reshape(fit.n_chains, fit.n_draws, *values.shape[1:]),
            )
