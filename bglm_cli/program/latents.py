"""The values that a row lacks: missing ones under mi(), and true ones under me().

Missing values are the first of a model's parameters. Held at known values, they leave an ordinary model
whose size does not grow with their number, and in which modes are sought.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.model.model import Constraint, Model
from bglm_cli.priors.prior import fixed_at
from bglm_cli.terms.columns import Columns
from bglm_cli.terms.groups import SpecialSlope
from bglm_cli.terms.measurement import TrueValues
from bglm_cli.terms.missing import Completed
from bglm_cli.terms.products import Lookup, LookupTable, Product

Key = str | int | None  # of a variable with latent values, the same in every term; None for mo()


def key_of(table: LookupTable) -> Key:
    """Which variable's latent values these are."""
    return table.name if isinstance(table, Completed) else table.first_effect


def lookups(columns: Columns) -> Iterator[Lookup]:
    """Those of all its terms."""
    for special in columns.specials:
        yield from special.lookups if isinstance(special, Product | SpecialSlope) else ()


def n_missing(model: Model) -> int:
    """M, the number of parameters that are missing values, or true ones under mi(sdy)."""
    return len(model.parameters) - len(model.without_missing.parameters) if model.without_missing else 0


def imputed_lookups(model: Model) -> list[tuple[Completed, Lookup]]:
    """Each variable under mi(), with its entry in each row."""
    found = (next(lookups(model.rows.predictors[s.imputed])) for s in model.submodels if s.imputed)
    return [(each.table, each) for each in found if isinstance(each.table, Completed)]


def slot_order(is_latent: Array) -> tuple[Array, list[Array]]:
    """From (variables, N), the rows in falling order of their number of latent values; and for each *slot*
    j, the variable of the j-th such value in all the rows that have one, which therefore come first."""
    counts = is_latent.sum(axis=0)
    order = np.argsort(-counts, kind="stable")
    variables = np.argsort(~is_latent[:, order], axis=0, kind="stable")
    return order, [variables[j, : (counts > j).sum()] for j in range(counts.max(initial=0))]


def held(columns: Columns, entries: Mapping[Key, Array]) -> Columns:
    """With these variables' latent values known. A product that has no other estimate becomes a column."""

    def known(lookup: Lookup) -> Lookup:
        if (own := entries.get(key_of(lookup.table))) is None:
            return lookup
        values = np.where(lookup.indices < 0, lookup.known, np.append(own, 0)[lookup.indices])
        return Lookup(lookup.table, np.full(len(values), -1), values)

    total, nothing = replace(columns, specials=()), columns.matrix[:, :0]
    for special in columns.specials:
        if isinstance(special, SpecialSlope):
            special = replace(special, lookups=tuple(map(known, special.lookups)))
        elif isinstance(special, Product):
            factors = [known(each).known for each in special.lookups if key_of(each.table) in entries]
            rest = tuple(each for each in special.lookups if key_of(each.table) not in entries)
            special = Product(special.coefficient, np.prod([special.covariate, *factors], axis=0), rest)
        if not isinstance(special, Product) or special.lookups:
            total += Columns(nothing, specials=(special,))
        elif special.coefficient is None:
            total += Columns(nothing, offset=special.covariate)
        else:
            total += Columns(special.covariate[:, None], np.array([special.coefficient]))
    return total


def exposure_parameters(model: Model) -> list[int]:
    """Those of the distribution of true values, if these are the last block: means, SDs and correlations."""
    return [*(each.mean for each in model.measurements), *model.blocks[-1].covariance.parameters]


def _calibrated(true: TrueValues) -> Array:
    """About their means given the measurements, with which slopes are unbiased (regression calibration)."""
    centre, spread = true.measured.mean(), true.measured.var()
    variance = max(spread - np.mean(true.error**2), 0.1 * spread)
    return centre + (true.measured - centre) * variance / (variance + true.error**2)


def completed(model: Model, values: Array, holds_true_values: bool, missing_weight: float = 1.0) -> Model:
    """The model with its missing values known, as among these (P,) values; it has the later parameters only.

    `missing_weight` discounts the rows whose values are mere guesses.
    """
    count, imputed, twin = n_missing(model), imputed_lookups(model), model
    entries: dict[Key, Array] = {table.name: values[list(table.parameters)] for table, _ in imputed}
    if bare := model.without_missing:
        positions = bare.dataset.frame.index.get_indexer(model.dataset.frame.index)
        twin = replace(
            bare,
            dataset=model.dataset,
            subset=replace(model.rows, predictors=bare.rows.take(positions).predictors),
            shrinkages=bare.shrinkages if model.shrinkages else (),
            constraints=tuple(
                Constraint({index - count: weight for index, weight in each.weights.items()}, each.value)
                for each in model.constraints
            ),
        ).with_priors({index: each.prior for index, each in enumerate(model.parameters[count:])})
    if holds_true_values:
        entries |= {each.first_effect: _calibrated(each) for each in twin.measurements}
        twin = twin.with_priors({i: fixed_at(values[count + i]) for i in exposure_parameters(twin)})
        encoder = replace(twin.encoder, blocks={block.label: block for block in twin.blocks[:-1]})
        twin = replace(twin, encoder=encoder, measurements=())
    outcomes = dict(twin.rows.outcomes)
    shares = np.where(np.any([each.is_missing for each in outcomes.values()], axis=0), missing_weight, 1.0)
    for name, each in outcomes.items():
        outcomes[name] = replace(each, weights=shares * (1.0 if each.weights is None else each.weights))
    predictors = {key: held(columns, entries) for key, columns in twin.rows.predictors.items()}
    return replace(twin, subset=replace(twin.rows, predictors=predictors, outcomes=outcomes))
