"""The prior of all a model's parameters together: its density, and exact draws from it."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.errors import InputError
from bglm_cli.priors.prior import Prior
from bglm_cli.terms.parameters import Parameter, Shrinkage
from bglm_cli.terms.thresholds import log_chance_of_order

_LEAST_CHANCE_OF_ORDER = 1e-3  # below this, drawing ordered thresholds by rejection takes too long


@dataclass(frozen=True)
class JointPrior:
    parameters: tuple[Parameter, ...]
    shrinkages: tuple[Shrinkage, ...]

    @cached_property
    def _alike(self) -> dict[Prior, list[int]]:
        indices = defaultdict(list)
        for index, parameter in enumerate(self.parameters):
            indices[replace(parameter.prior, origin="")].append(index)
        return indices

    @cached_property
    def divisors(self) -> dict[int, int]:
        """For each parameter whose prior is on a ratio, the parameter that divides it."""
        index = {parameter.name: i for i, parameter in enumerate(self.parameters)}
        return {i: index[p.prior.scale_by] for i, p in enumerate(self.parameters) if p.prior.scale_by}

    @cached_property
    def ordered_sets(self) -> list[list[int]]:
        sets: list[list[int]] = []
        for index, parameter in enumerate(self.parameters):
            if parameter.follows and sets and sets[-1][-1] == index - 1:
                sets[-1].append(index)
            elif parameter.follows:
                sets.append([index - 1, index])
        return sets

    @cached_property
    def log_chance_of_order(self) -> float:
        return sum(log_chance_of_order(self._priors(members)) for members in self.ordered_sets)

    @property
    def flat(self) -> list[Parameter]:
        return [
            parameter for parameter in self.parameters if parameter.prior.is_flat and not parameter.is_datum
        ]

    def _priors(self, indices: list[int]) -> list[Prior]:
        return [self.parameters[index].prior for index in indices]

    def scales(self, values: Array) -> Array:
        """(S, P): each parameter's own Prior is that of its value over this."""
        scales = np.ones_like(values)
        scales[:, list(self.divisors)] = values[:, list(self.divisors.values())]
        for shrinkage in self.shrinkages:
            scales[:, list(shrinkage.coefficients)] = shrinkage.scales(values)
        return scales

    def log_densities(self, values: Array) -> Array:
        """(S, P), each given the parameters that scale it."""
        scales = self.scales(values)
        densities = -np.log(scales)
        for prior, indices in self._alike.items():
            densities[:, indices] += prior.log_density(values[:, indices] / scales[:, indices])
        return densities

    def log_density(self, values: Array) -> Array:
        return self.log_densities(values).sum(axis=1) - self.log_chance_of_order

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """(count, P) independent draws; NaN for a parameter whose prior is flat."""
        values = np.full((count, len(self.parameters)), np.nan)
        for prior, indices in self._alike.items():
            if not prior.is_flat:
                values[:, indices] = prior.quantile(rng.random((count, len(indices))))
        for members in self.ordered_sets:
            values[:, members] = self._put_in_order(values[:, members], self._priors(members), rng)
        values[:, list(self.divisors)] *= values[:, list(self.divisors.values())]
        for shrinkage in self.shrinkages:
            values[:, list(shrinkage.coefficients)] *= shrinkage.scales(values)
        return values

    @staticmethod
    def _put_in_order(draws: Array, priors: list[Prior], rng: np.random.Generator) -> Array:
        if any(prior.is_flat for prior in priors):
            return np.full_like(draws, np.nan)
        if len({(prior.kernel, prior.arguments) for prior in priors}) == 1:
            return np.sort(draws, axis=1)
        if log_chance_of_order(priors) < np.log(_LEAST_CHANCE_OF_ORDER):
            remedy = "Give all thresholds one prior, or priors that rise with them."
            raise InputError("the thresholds' priors seldom put them in order", remedy=remedy)
        while (again := (np.diff(draws, axis=1) <= 0).any(axis=1)).any():
            draws[again] = np.column_stack([prior.quantile(rng.random(again.sum())) for prior in priors])
        return draws
