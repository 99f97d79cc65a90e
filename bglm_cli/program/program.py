"""A program: a model's density over z, in Stan for sampling and in NumPy for everything after."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from textwrap import indent
from typing import Any

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.model.model import Model
from bglm_cli.program.coordinates.baselines import with_baselines
from bglm_cli.program.coordinates.geometry import Geometry
from bglm_cli.program.coordinates.stan_geometry import stan_geometry
from bglm_cli.program.coordinates.student import stan_weights
from bglm_cli.program.evaluation import Evaluation, log_joint
from bglm_cli.program.likelihoods.by_rows import ByRows
from bglm_cli.program.likelihoods.gaussian import SufficientStatistics
from bglm_cli.program.likelihoods.gaussian_latents import IntegratedLatents
from bglm_cli.program.space import Space
from bglm_cli.stan import Fragment, listed, summing_function
from bglm_cli.terms.blocks import correlate_levels, decorrelate_levels
from bglm_cli.terms.parameters import State

_BATCH_CELLS = 400_000

_HEADER = """\
// Written by bglm. Sizes, priors and the model's geometry arrive as data (see `bglm standata`), so this
// program serves every model of its shape. All constants are kept: it integrates to the marginal likelihood.
"""


@dataclass(frozen=True, eq=False)
class Program:
    """A model with a way to evaluate its likelihood, and a geometry to sample it in."""

    model: Model
    space: Space
    evaluation: Evaluation
    geometry: Geometry

    @property
    def admits_transport(self) -> bool:
        """Whether its shape allows for skewed clusters, so that its Stan text provides for a `Transport`."""
        model = self.model
        is_by_rows = (
            isinstance(self.evaluation, ByRows) and model.rows.series is None and not model.measurements
        )
        return (
            is_by_rows and not model.shrinkages and all(block.covariance.is_uniform for block in model.blocks)
        )

    @cached_property
    def _fragment(self) -> Fragment:
        blocks, sampled = self.model.blocks, self.geometry.n_blocks
        blocks = (*blocks[:sampled], *(block.as_integrated for block in blocks[sampled:]))
        has_baselines = bool(with_baselines(self.model))
        geometry = stan_geometry(self.geometry, self.space, blocks, self.admits_transport, has_baselines)
        if blocks and isinstance(self.evaluation, SufficientStatistics):
            geometry += self.geometry.widening.stan()
        weights = stan_weights(self.geometry.scores, self.geometry.weights)
        return weights + geometry + self.space.stan_priors() + self.evaluation.stan()

    @cached_property
    def code(self) -> str:
        """The Stan text, which depends on the model's shape alone."""
        fragment = self._fragment
        declarations = (
            f"{d.type} {d.name};" + (f"  // {d.comment}" if d.comment else "") for d in fragment.data
        )
        function, statement = _as_one_function(fragment)
        sections = {
            "functions": "\n\n".join((*fragment.functions, function)),
            "data": "\n".join(declarations),
            "parameters": "vector[D] z;",
            "model": statement,
        }
        return _HEADER + "".join(f"{name} {{\n{indent(body, '  ')}\n}}\n" for name, body in sections.items())

    @property
    def data(self) -> dict[str, Any]:
        """The data that the Stan text declares."""
        return {datum.name: datum.value for datum in self._fragment.data}

    @property
    def work(self) -> int:
        """Roughly the numbers that one evaluation handles."""
        geometry = self.geometry
        placing = geometry.joint_curvature.size + sum(6 * each.drift.shape[1] for each in geometry.placings)
        placing += len(geometry.transport.shift) if geometry.transport else 0
        return self.evaluation.work + len(geometry.centre) + geometry.size + placing

    @cached_property
    def centre(self) -> State:
        """The one state at z = 0, with the sampled effects only, decorrelated."""
        return self.geometry.place(np.zeros((1, self.geometry.size)), self.space, self.model.blocks)[0]

    @cached_property
    def normal_draws(self) -> Array:
        """(32, P) values at standard normal z: rough posterior draws, if the geometry was fitted."""
        z = np.random.default_rng(0).standard_normal((32, self.geometry.size))
        return self.geometry.place(z, self.space, self.model.blocks)[0].values

    def batches(self, count: int, work: int = 0) -> Iterator[slice]:
        """Slices of `count` draws, each small enough to evaluate at once."""
        size = max(1, _BATCH_CELLS // (work or self.work))
        return (slice(first, first + size) for first in range(0, count, size))

    def log_density(self, z: Array) -> Array:
        """(S,) at (S, D) points; minus infinity wherever Stan would reject one."""

        def at(rows: slice) -> Array:
            state, log_jacobian = self.geometry.place(np.asarray(z[rows]), self.space, self.model.blocks)
            return log_jacobian + log_joint(self.model, self.evaluation, state)

        return np.concatenate([_guarded(at, rows, len(z)) for rows in self.batches(len(z))])

    def log_joint(self, state: State) -> Array:
        """(S,) log prior + log likelihood on the model's own scale.

        A state of just `n_sampled_effects` effects has the others integrated out, and so has any state
        the missing values that z does not hold.
        """

        def at(rows: slice) -> Array:
            effects = decorrelate_levels(self.model.blocks, state.effects[rows])
            return log_joint(self.model, self.evaluation, State(state.values[rows], effects))

        batches = self.batches(len(state), self.work + state.effects.shape[1])
        return np.concatenate([_guarded(at, rows, len(state)) for rows in batches])

    @property
    def n_sampled_effects(self) -> int:
        """The number of effects that z holds; any others are integrated out."""
        return len(self.geometry.linear_term) - len(self.geometry.lifted)

    @property
    def drawing_work(self) -> int:
        """Roughly the numbers that `states` handles for each draw."""
        gaussian = self.evaluation
        if isinstance(gaussian, SufficientStatistics) and gaussian.last:
            return gaussian.n_sampled + gaussian.levels.work
        return self.model.n_effects

    def states(self, z: Array, rng: np.random.Generator) -> Iterator[tuple[slice, State]]:
        """The model's own parameters and all its effects at (S, D) points, a batch at a time."""
        work = len(self.geometry.centre) + self.model.n_effects + self.geometry.joint_curvature.size
        for rows in self.batches(len(z), work):
            state, _ = self.geometry.place(np.asarray(z[rows]), self.space, self.model.blocks)
            effects, gaussian = state.effects, self.evaluation
            if isinstance(gaussian, SufficientStatistics) and gaussian.last:
                effects = gaussian.draw(state, rng)
            elif isinstance(gaussian, IntegratedLatents):
                state = gaussian.complete(state, rng)
                effects = state.effects
            yield rows, State(state.values, correlate_levels(self.model.blocks, effects))


def _as_one_function(fragment: Fragment) -> tuple[str, str]:
    """The definition and the call. C++ compiles a model block 16 times over, and a function twice; or four
    times if it is an _lpdf, as it must be to call anything that drops constants."""
    text = "\n".join(fragment.statements)
    words = set(re.findall(r"\w+", re.sub(r"//.*", "", text)))
    used = replace(fragment, data=tuple(datum for datum in fragment.data if datum.name in words))
    name, call = ("joint_lpdf", "joint_lupdf(z |") if "_lupmf" in text else ("log_joint", "log_joint(z,")
    function = summing_function(name, ["vector z"], used, "log_density")
    names = listed([datum.name for datum in used.data])
    return f"// The model: the log density of z and the data.\n{function}", f"target += {call}{names});"


def _guarded(density: Callable[[slice], Array], rows: slice, count: int) -> Array:
    """One singular matrix stops a whole batch, so that batch is halved until the culprit stands alone."""
    first, stop, _ = rows.indices(count)
    try:
        with np.errstate(all="ignore"):
            found = density(rows)
        return np.where(np.isfinite(found), found, -np.inf)
    except np.linalg.LinAlgError:
        if stop - first == 1:
            return np.array([-np.inf])
        middle = (first + stop) // 2
        return np.concatenate(
            [_guarded(density, half, count) for half in (slice(first, middle), slice(middle, stop))]
        )
