"""Replicated data sets beside the observed one, a few draws at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.errors import InputError
from bglm_cli.families.outcome import OBSERVED, Outcome
from bglm_cli.families.windows import censoring_window
from bglm_cli.model.rows import Rows
from bglm_cli.model.submodel import Submodel
from bglm_cli.posterior.fit import Fit
from bglm_cli.posterior.prediction import Block, draw_blocks

MOST_UNITS = 1_000_000  # observations that frequency weights are expanded to
LARGEST = 1e75  # a vague prior overflows; this is as good as infinite, and its fourth power is a number


@dataclass(frozen=True, eq=False)
class Sample:
    """The observations of one response in one copy of the data."""

    fit: Fit
    submodel: Submodel
    positions: Array  # the fitted row behind each observation
    weights: Array | None

    @cached_property
    def rows(self) -> Rows:
        rows = self.fit.model.rows
        return rows if np.array_equal(self.positions, np.arange(len(rows))) else rows.take(self.positions)

    @property
    def outcome(self) -> Outcome:
        return self.rows.outcomes[self.submodel.name]

    @property
    def is_censored(self) -> bool:
        return self.outcome.censoring is not None and bool((self.outcome.censoring != OBSERVED).any())


def make_sample(fit: Fit, response: str) -> Sample:
    """A row of whole weight w stands for w observations, and each of them is replicated on its own."""
    submodel = next(each for each in fit.model.submodels if each.name == response)
    outcome = fit.model.rows.outcomes[response]
    weights = np.ones(len(outcome)) if outcome.weights is None else outcome.weights
    copies = ((weights > 0) & ~np.isnan(outcome.y.reshape(len(outcome), -1)).any(axis=1)).astype(int)
    if outcome.weights is not None and (weights % 1 == 0).all():
        copies *= np.ceil(weights / max(1, weights.sum() / MOST_UNITS)).astype(int)
    positions = np.repeat(np.arange(len(copies)), copies)
    shares = weights[positions] / copies[positions]
    return Sample(fit, submodel, positions, None if (shares == 1).all() else shares)


@dataclass(frozen=True, eq=False)
class Batch:
    """Arrays are (draws, N), and (draws, N, categories) for a multinomial."""

    sample: Sample
    block: Block
    done: int  # the sample's draws before this batch
    observed: Array  # a single row, unless censored values were filled in under each draw
    replicated: Array

    @cached_property
    def expected(self) -> Array:
        mean = self.block.expected(self.sample.submodel)
        return mean @ np.arange(1, mean.shape[2] + 1) if mean.ndim == 3 else mean  # of an ordinal's ranks

    @cached_property
    def variance(self) -> Array:
        submodel = self.sample.submodel
        if not submodel.response.categories or (chances := self.block.expected(submodel)).ndim < 3:
            return self.block.variance(submodel)
        return chances @ np.arange(1, chances.shape[2] + 1) ** 2 - self.expected**2


@dataclass(frozen=True, eq=False)
class Part:
    """The first `count` draws of a batch, on one group's observations."""

    batch: Batch
    members: Array | slice
    count: int

    def _own(self, array: Array) -> Array:
        return array[: self.count, self.members]

    @cached_property
    def observed(self) -> Array:
        return self._own(self.batch.observed)

    @cached_property
    def replicated(self) -> Array:
        return self._own(self.batch.replicated)

    @cached_property
    def expected(self) -> Array:
        return self._own(self.batch.expected)

    @cached_property
    def variance(self) -> Array:
        return self._own(self.batch.variance)

    @cached_property
    def weights(self) -> Array | None:
        weights = self.batch.sample.weights
        return None if weights is None else weights[self.members]

    def mean(self, values: Array) -> Array:
        return values.mean(axis=1) if self.weights is None else values @ self.weights / self.weights.sum()


def batches(sample: Sample, count: int, rng: np.random.Generator) -> Iterator[Batch]:
    """The draws come in random order, so that the first few are a fair sample of them."""
    fit, name, done = sample.fit, sample.submodel.name, 0
    for block in draw_blocks(fit.model, fit.state, rng.permutation(len(fit.state))[:count], sample.rows):
        replicated = block.simulate(rng)[name]
        if np.isnan(replicated).any():
            raise InputError(
                f"Under some draws {name} cannot be simulated: a parameter of its family is out of range.",
                fit.model.spec.where("family"),
                "Use a link that keeps it in range, such as the default one, or narrower priors.",
            )
        observed = _completed(sample, block, rng) if sample.is_censored else sample.outcome.y[None]
        yield Batch(sample, block, done, observed, np.clip(replicated, -LARGEST, LARGEST))
        done += len(block.state)


def _completed(sample: Sample, block: Block, rng: np.random.Generator) -> Array:
    """The data, with each censored value drawn from the model within the range where it is known to lie."""
    submodel, outcome = sample.submodel, sample.outcome
    censored = np.flatnonzero(outcome.censoring != OBSERVED)
    family, own = submodel.response.family, outcome.take(censored)
    start, end = censoring_window(family, own)
    predictors = {key: linear[:, censored] for key, linear in block.predictors.items()}
    values = submodel.values(block.state.values, predictors)
    drawn = submodel.response.simulate(replace(own, lower=start + family.discrete, upper=end), values, rng)
    completed = np.tile(outcome.y, (len(block.state), 1))
    completed[:, censored] = np.clip(drawn, -LARGEST, LARGEST)
    return completed
