"""What is kept of an approximate fit beside its draws: how they were weighted, and how precise they are."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.errors import InputError
from bglm_cli.spec.schema import Spec

USE_NUTS = "Sample by NUTS: give `--algorithm nuts`, or set `sampler.algorithm: nuts`."


def require_nuts(spec: Spec, reason: str) -> None:
    """Raise InputError with this reason if the spec asks for an approximation."""
    if spec.sampler.algorithm != "nuts":
        raise InputError(reason, spec.where("sampler", "algorithm"), USE_NUTS)


def check_algorithm(spec: Spec) -> None:
    """Refuse an approximation on the plain path."""
    if spec.sampler.path == "plain":
        require_nuts(
            spec, "An approximation needs the fast path's coordinates, which `path: plain` turns off."
        )


@dataclass(frozen=True, eq=False)
class Approximation:
    """Proposals from a normal approximation, resampled by their Pareto-smoothed importance weights."""

    code: str  # the Stan program that was approximated
    pareto_k: float
    origins: Array  # (S,) the proposal that each draw is a copy of, in ascending order

    @cached_property
    def _firsts(self) -> Array:
        """The position of each proposal's first copy."""
        return np.flatnonzero(np.diff(self.origins, prepend=-1))

    @property
    def ess(self) -> float:
        """Kish's effective sample size of the numbers of copies, so that it allows for the resampling."""
        copies = np.diff(self._firsts, append=len(self.origins))
        return float(len(self.origins) ** 2 / (copies @ copies))

    def mcse_mean(self, draws: Array) -> Array:
        """The Monte Carlo error of the means of (quantities, 1, S) draws; NaN for a constant.

        Proposals are independent and their copies are not, so each one's copies are summed before squaring.
        That is the error of self-normalised importance sampling, with shares of the draws for weights.
        """
        flat = draws.reshape(len(draws), -1)
        with np.errstate(invalid="ignore", over="ignore"):
            sums = np.add.reduceat(flat - flat.mean(axis=1, keepdims=True), self._firsts, axis=1)
            return np.where(np.ptp(flat, axis=1) > 0, np.linalg.norm(sums, axis=1) / flat.shape[1], np.nan)
