"""One run of the sampler: its draws on the model's scale, and whether to try again."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.engine.chains import Chains
from bglm_cli.errors import ToolchainError
from bglm_cli.fitting.attempts import Attempt
from bglm_cli.posterior.convergence import convergence
from bglm_cli.posterior.fit import SAMPLER_ARRAYS

# Fixed, unlike a spec's checks, which may be edited without changing the fit.
_RHAT, _ESS = 1.01, 400
_POOR_EFFICIENCY = 0.1  # effective draws per draw; above it, too few of them only means too short a run
_RHAT_NEEDS = 2000  # draws; with fewer, chance alone often takes some R-hat past its limit


@dataclass(frozen=True, eq=False)
class Run:
    attempt: Attempt
    chains: Chains
    cores: int

    @cached_property
    def draws(self) -> tuple[Array, Array]:
        """(chains, draws, P) values and (U, chains, draws) effects."""
        program, settings = self.attempt.program, self.attempt.settings
        n_chains, n_draws, _ = self.chains.z.shape
        values = np.empty((n_chains, n_draws, len(program.model.parameters)))
        effects = np.empty((program.model.n_effects, n_chains, n_draws))

        def fill(chain: int) -> None:
            rng = np.random.default_rng([settings.seed, chain, *settings.stream, 1])
            for rows, state in program.states(self.chains.z[chain], rng):
                values[chain, rows], effects[:, chain, rows] = state.values, state.effects.T

        with ThreadPoolExecutor(self.cores) as pool:
            list(pool.map(fill, range(n_chains)))
        return values, effects

    def verify(self) -> None:
        """Every analysis trusts the NumPy density, so each fit checks it against the one Stan sampled."""
        sampled = self.chains.lp[:, -1]
        computed = self.attempt.program.log_density(self.chains.z[:, -1])
        if not np.allclose(computed, sampled, rtol=1e-6, atol=0.05):
            raise ToolchainError(
                f"Stan's log density ({sampled}) differs from bglm's own ({computed}), so no result is given",
                remedy="This is a fault in bglm, or a loss of precision: rescale any extreme columns.",
            )

    @cached_property
    def health(self) -> dict[str, float]:
        values = self.draws[0]
        flat = values.reshape(-1, values.shape[2])
        quantities = np.array([q.evaluate(flat) for q in self.attempt.program.model.quantities])
        varying = quantities[np.ptp(quantities, axis=1) > 1e-12 * np.abs(quantities).max(axis=1)]
        rhat, bulk, tail = convergence(varying.reshape(len(varying), *values.shape[:2]))
        return {
            "divergences": int(self.chains.divergent.sum()),
            "rhat": float(np.nan_to_num(rhat, nan=99, posinf=99).max(initial=1)),
            "ess": float(np.nan_to_num(np.minimum(bulk, tail)).min(initial=len(flat))),
        }

    @property
    def problems(self) -> list[str]:
        health, count = self.health, self.chains.lp.size
        found = [f"{health['divergences']} divergent transitions"] if health["divergences"] else []
        if health["rhat"] > _RHAT and count >= _RHAT_NEEDS:
            found.append(f"an R-hat of {health['rhat']:.3f}")
        if health["ess"] < min(_ESS, _POOR_EFFICIENCY * count) and count >= _ESS:
            found.append(f"an effective sample size of {health['ess']:.0f}")
        return found

    @property
    def badness(self) -> tuple[bool, float, float]:
        return self.health["rhat"] > 1.05, self.health["divergences"], -self.health["ess"]

    def describe(self) -> dict[str, Any]:
        settings = asdict(self.attempt.settings) | {"stream": list(self.attempt.settings.stream)}
        return {"path": self.attempt.path, "settings": settings, **self.health, "problems": self.problems}

    def arrays(self, copy: int) -> dict[str, Array]:
        own = {name: getattr(self.chains, name) for name in ("z", "step_sizes", "inverse_metrics")}
        own |= {
            f"geometry.{name}": array for name, array in self.attempt.program.geometry.to_arrays().items()
        }
        shared = {name: getattr(self.chains, name) for name in SAMPLER_ARRAYS}
        shared["values"], shared["effects"] = self.draws
        return shared | {f"part{copy}.{name}": array for name, array in own.items()}
