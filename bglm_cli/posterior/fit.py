"""A fit: a model with draws from its posterior, or from its prior."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.model.model import Model
from bglm_cli.terms.parameters import Quantity, State

if TYPE_CHECKING:
    from bglm_cli.program.program import Program

SAMPLER_ARRAYS = ("lp", "divergent", "treedepth", "leapfrogs", "energy", "accept")


@dataclass(frozen=True, eq=False)
class Fit:
    """`arrays` and `record` are all that sampling adds to the model.

    arrays:
      values (chains, draws, P) and effects (U, chains, draws): the model's own scale;
      each of SAMPLER_ARRAYS (chains, draws), but for draws from the prior, which are exact and independent;
      part0.z (chains, draws, D), part0.step_sizes, part0.inverse_metrics, part0.geometry.*: the sampler's
      space. With imputed data there is a part for each copy, and the chains above run copy after copy.
    record:
      prior_only; sampler, the settings asked for; parts, for each copy its `code`, the `path` taken, the
      `settings` used and all `attempts`.
    """

    model: Model
    arrays: Mapping[str, Array]
    record: dict[str, Any]

    @property
    def prior_only(self) -> bool:
        return bool(self.record["prior_only"])

    @property
    def seed(self) -> int:
        return int(self.record["sampler"]["seed"])

    @property
    def n_chains(self) -> int:
        return self.arrays["values"].shape[0]

    @property
    def n_draws(self) -> int:
        """Per chain."""
        return self.arrays["values"].shape[1]

    @property
    def n_imputations(self) -> int:
        return max(1, len(self.record["parts"]))

    @property
    def code(self) -> str:
        return "" if self.prior_only else str(self.record["parts"][0]["code"])

    @cached_property
    def state(self) -> State:
        """All draws, chain after chain."""
        count, effects = self.n_chains * self.n_draws, np.asarray(self.arrays["effects"])
        values = np.asarray(self.arrays["values"]).reshape(count, -1)
        return State(values, effects.reshape(len(effects), count).T)

    @cached_property
    def quantities(self) -> dict[str, Quantity]:
        return {quantity.name: quantity for quantity in self.model.quantities}

    @property
    def names(self) -> list[str]:
        return list(self.quantities)

    @cached_property
    def effect_names(self) -> list[str]:
        return [name for block in self.model.blocks for name in block.effect_names]

    @cached_property
    def _effect_index(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.effect_names)}

    def draws(self, names: Sequence[str]) -> Array:
        """(names, chains, draws)"""
        result = np.empty((len(names), self.n_chains * self.n_draws))
        for row, name in zip(result, names, strict=True):
            if name in self.quantities:
                row[:] = self.quantities[name].evaluate(self.state.values)
            else:
                row[:] = self.state.effects[:, self._effect_index[name]]
        return result.reshape(len(names), self.n_chains, self.n_draws)

    def is_constant(self, name: str) -> bool:
        """Whether the model fixes this quantity, so that it has no convergence to check."""
        weights = self.quantities[name].weights if name in self.quantities else None
        return bool(weights) and all(
            self.model.parameters[i].prior.constant is not None for i in weights or ()
        )

    def imputation(self, copy: int, model: Model) -> "Fit":
        """The draws of one imputed copy, whose model the caller loads with this fit's memory."""
        size = self.n_chains // self.n_imputations
        chains, prefix = slice(copy * size, (copy + 1) * size), f"part{copy}."
        arrays = {name: self.arrays[name][chains] for name in ("values", *SAMPLER_ARRAYS)}
        arrays["effects"] = self.arrays["effects"][:, chains]
        arrays |= {k.replace(prefix, "part0."): v for k, v in self.arrays.items() if k.startswith(prefix)}
        return Fit(model, arrays, self.record | {"parts": [self.record["parts"][copy]]})

    @property
    def z(self) -> Array:
        """(chains, draws, D) in the sampler's space, where the posterior is near a standard normal."""
        return self.arrays["part0.z"]

    @cached_property
    def program(self) -> "Program":
        """The program sampled. Its `log_density(z)` is batched, needs no CmdStan and keeps every constant,
        so that it integrates to the marginal likelihood."""
        from bglm_cli.program.plan import restore_program

        prefix = "part0.geometry."
        saved = {
            k.removeprefix(prefix): np.asarray(v) for k, v in self.arrays.items() if k.startswith(prefix)
        }
        return restore_program(self.model, self.record["parts"][0]["path"], saved)


# Fits a variant of a model with the fit's own sampler settings. The number tells the refits of one
# analysis apart, such as folds, so that each has its own random stream.
Refit = Callable[[Model, int], Fit]
