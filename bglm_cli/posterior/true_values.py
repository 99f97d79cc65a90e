"""The true values of me() predictors in predictions. On rows that were not fitted, encoding takes the
measurement as true, which suits a grid of effects. These functions put the uncertainty back."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from bglm_cli.arrays import Array
from bglm_cli.data.expressions import numbers
from bglm_cli.data.vectors import row_words
from bglm_cli.errors import InputError
from bglm_cli.formula.deparse import label
from bglm_cli.formula.walk import variables
from bglm_cli.model.model import Model
from bglm_cli.model.rows import Rows
from bglm_cli.terms.columns import Groups
from bglm_cli.terms.measurement import Measured, TrueValues
from bglm_cli.terms.parameters import State
from bglm_cli.terms.products import Lookup, Product, Products

Supply = Callable[[State, Array, Array], Array]  # (S, rows), from the rows' positions and measurements


@dataclass(frozen=True, eq=False, kw_only=True)
class _Supplied(Lookup):
    supply: Supply

    def evaluate(self, state: State, groups: Groups) -> Array:
        return self.supply(state, self.indices, self.known)


def noisy_predictors(model: Model) -> list[Measured]:
    """The model's me() predictors, in the order of their block's coefficients."""
    terms = (term for linear in model.predictors.values() for term in linear.terms)
    factors = (f for term in terms if isinstance(term, Products) for own in term.factors for f in own)
    found = {factor.mean: factor for factor in factors if isinstance(factor, Measured)}
    return [found[mean] for mean in sorted(found)]


def with_fitted_true_values(model: Model, rows: Rows, fitted: Array, chosen: Collection[str] = ()) -> Rows:
    """Rows that stand for the fitted rows at `fitted`, with those rows' estimated true values.

    A predictor made from a `chosen` column stays as it was set. Any other keeps a slope's small step.
    """

    def estimated(table: TrueValues, state: State, positions: Array, measured: Array) -> Array:
        return table.entries(state, fitted[positions]) + (measured - table.measured[fitted[positions]])

    kept = (each for each in noisy_predictors(model) if not set(variables(each.variable)) & set(chosen))
    return _supplied(rows, {each.mean: partial(estimated, each.true_values(model.encoder)) for each in kept})


def with_drawn_true_values(model: Model, rows: Rows, frame: pd.DataFrame) -> Rows:
    """New rows, with true values drawn from their distribution given all of the row's measurements.

    With t ~ N(m, V) and x ~ N(t, D), a joint draw (t', x') gives the conditional one as
    t' + V (V + D)^-1 (x - x') (Hoffman and Ribak, 1991). Each row has its own stream, so that it has the
    same true value in every term and formula.
    """
    noisy = noisy_predictors(model)
    block = next(block for block in model.blocks if noisy[0].varying in block.coefficients)
    measured = np.column_stack([numbers(each.variable, frame, model.learned) for each in noisy])
    errors = np.column_stack([numbers(each.error, frame, model.learned) for each in noisy])
    for row, column in np.argwhere(errors < 0)[:1]:
        problem = f"{label(noisy[column].error)} is {errors[row, column]:g} on {row_words(frame, row)}."
        raise InputError(problem, remedy="It is a standard deviation. Write 0 for an exact value.")

    def drawn(column: int, state: State, positions: Array, _: Array) -> Array:
        streams = (np.random.default_rng([model.spec.sampler.seed, 14, row]) for row in positions)
        noise = np.stack([rng.standard_normal((2, len(state), len(noisy))) for rng in streams], axis=2)
        root, sds = block.covariance.root(state.values), errors[positions]
        true = state.values[:, None, [each.mean for each in noisy]] + noise[0] @ root.mT  # (S, rows, q)
        covariance, gaps = (root @ root.mT)[:, None], measured[positions] - true - sds * noise[1]
        total = covariance + sds[:, :, None] ** 2 * np.eye(len(noisy))
        return (true + (covariance @ np.linalg.solve(total, gaps[..., None]))[..., 0])[..., column]

    return _supplied(rows, {each.mean: partial(drawn, column) for column, each in enumerate(noisy)})


def _supplied(rows: Rows, supplies: Mapping[int, Supply]) -> Rows:
    """`supplies` are keyed by the index of a predictor's `meanme`."""

    def edited(lookup: Lookup) -> Lookup:
        if not (isinstance(lookup.table, TrueValues) and lookup.table.mean in supplies):
            return lookup
        return _Supplied(lookup.table, np.arange(len(rows)), lookup.known, supply=supplies[lookup.table.mean])

    predictors = {}
    for key, columns in rows.predictors.items():
        specials = (
            replace(each, lookups=tuple(map(edited, each.lookups))) if isinstance(each, Product) else each
            for each in columns.specials
        )
        predictors[key] = replace(columns, specials=tuple(specials))
    return replace(rows, predictors=predictors)
