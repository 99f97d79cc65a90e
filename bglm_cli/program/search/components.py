"""What the components of a mixture ask of a search for modes, and of the draws: starts, and care with labels.

Two points can describe the same clusters under other labels (Stephens, 2000). Which label is which is read
from the rows' memberships, so that it needs no knowledge of the components' families or formulas.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations, cycle, islice, pairwise, permutations
from math import factorial

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.model.model import Model
from bglm_cli.model.rows import Rows
from bglm_cli.model.submodel import Submodel
from bglm_cli.program.search.surface import Surface
from bglm_cli.terms.parameters import State

_MOST_ROWS, _MOST_DRAWS = 300, 500  # that labels are judged by
_MOST_SWITCHED = 0.025  # the share of the draws at which a 95% interval reaches into the other labelling
_MOST_ORDERS = 6
_ALIKE = 0.25  # the gap between twins' memberships once they are relabelled, over the gap before
_TIE = 0.1  # in log density

_Design = tuple[Array, Array, Array]  # free coefficients, their columns, and residuals


def mixtures(model: Model) -> list[Submodel]:
    """The responses whose families are mixtures."""
    return [submodel for submodel in model.submodels if submodel.response.family.components]


def _memberships(submodel: Submodel, state: State, rows: Rows) -> Array:
    """(S, N, components)."""
    values = submodel.values(state.values, rows.linear(state))
    return submodel.response.memberships(rows.outcomes[submodel.name], values)


def _some(rows: Rows) -> Rows:
    if len(rows) <= _MOST_ROWS:
        return rows
    return rows.take(np.sort(np.random.default_rng(0).choice(len(rows), _MOST_ROWS, replace=False)))


@dataclass(frozen=True, eq=False)
class Labelling:
    """How one mode shares out the rows among the components of a model's mixtures."""

    memberships: Array  # (N, components of them all)
    rise: float  # larger if later components hold larger responses
    is_ordered: bool
    log_density: float
    log_mass: float

    @classmethod
    def at(cls, model: Model, state: State, log_density: float, log_mass: float) -> "Labelling | None":
        """From the mode itself, or from some draws in it. None if the model has no mixture."""
        if not (submodels := mixtures(model)):
            return None
        rows, rise, parts = _some(model.rows.without_lags()), 0.0, []
        for submodel in submodels:
            parts.append(own := _memberships(submodel, state, rows).mean(axis=0))
            rise += float(_cluster_means(own, rows.outcomes[submodel.name].y) @ np.arange(own.shape[1]))
        is_ordered = all(each.response.family.ordered_means for each in submodels)
        return cls(np.hstack(parts), rise, is_ordered, log_density, log_mass)

    def is_twin(self, other: "Labelling") -> bool:
        """Whether they have much the same clusters under other labels, so that one may stand for both.

        An order cuts one mode of the unordered posterior into such pieces, and then only a slight one may go.
        """
        if self.is_ordered and abs(self.log_mass - other.log_mass) < -np.log(_MOST_SWITCHED):
            return False
        gaps = np.abs(self.memberships[:, :, None] - other.memberships[:, None]).sum(axis=0)
        if not gaps.min(axis=0).sum() < _ALIKE * gaps.trace():  # a bound, which spares most fits the import
            return False
        from scipy.optimize import linear_sum_assignment

        return bool(gaps[linear_sum_assignment(gaps)].sum() < _ALIKE * gaps.trace())

    def outranks(self, twin: "Labelling") -> bool:
        """The more probable labelling is kept; of two that are alike, the one whose components rise."""
        gain = self.log_mass - twin.log_mass if self.is_ordered else self.log_density - twin.log_density
        return gain > _TIE or (gain > -_TIE and self.rise > twin.rise)


def _cluster_means(memberships: Array, y: Array) -> Array:
    return y @ memberships / (memberships.sum(axis=0) + 1e-12)


def has_collapsed(model: Model, state: State, rows: Rows) -> bool:
    """Whether a component has shrunk onto values that it can fit exactly, where its density has no bound."""
    for submodel in (each for each in mixtures(model) if not each.response.family.discrete):
        y, means = rows.outcomes[submodel.name].y, _mean_keys(submodel)
        for own, key in zip(_memberships(submodel, state, rows)[0].T, means, strict=True):
            width = len(rows.predictors[key].coefficients) if isinstance(key, str) else 1
            if own.max() > 0.9 and len(np.unique(y[own > 0.01])) <= max(width, 1):
                return True
    return False


def _mean_keys(submodel: Submodel) -> list[object]:
    return [submodel.predicted[dpar.name] for dpar in submodel.response.dpars if dpar.is_mean]


def partition_starts(
    surface: Surface, anchor: Array, count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """(count, P) points at which each component fits a cluster of rows, and the coefficients that this sets.

    Clusters are stretches of the residuals; or the rows nearest to lines through a few rows (Spaeth, 1979);
    or all the rows, so that the components differ only in their other parameters, which are jittered.
    """

    def clusters(submodel: Submodel, designs: list[_Design], number: int) -> Array:
        found = _clusters(number % 6, designs, rng)
        return found if submodel.response.family.ordered_means or number % 12 < 6 else rng.permutation(found)

    values, is_set = _fitted_to_clusters(surface, anchor, count, clusters)
    theta = _in_order(surface, values, np.sort)
    jitter = 0.5 * surface.scales * ~is_set * rng.standard_normal(theta.shape)
    return surface.project(theta + jitter, anchor), is_set


def relabelled_starts(surface: Surface, mode: Array, anchor: Array) -> tuple[Array, Array]:
    """Likewise for a mode's own clusters under other labels: in rising order, and in the next few orders.

    Ordered intercepts do not rule these out, if the components differ in their slopes or their spreads.
    """
    state = surface.state(mode[None])
    found = {each.name: _memberships(each, state, surface.rows)[0].T for each in mixtures(surface.model)}
    count, orders = min(_MOST_ORDERS, factorial(max(map(len, found.values())))), {}
    for name, own in found.items():
        rising = np.argsort(_cluster_means(own.T, surface.rows.outcomes[name].y))
        swaps = (np.where(rising == a, b, np.where(rising == b, a, rising)) for a, b in pairwise(rising))
        wanted = permutations(rising) if factorial(len(own)) <= count else (rising, *swaps)
        orders[name] = np.array(list(islice(cycle(wanted), count)))
    values, is_set = _fitted_to_clusters(
        surface, anchor, count, lambda s, _, n: found[s.name][orders[s.name][n]]
    )
    for submodel in mixtures(surface.model):
        shapes = _shape_parameters(submodel, surface.rows)
        for point, order in zip(values, orders[submodel.name], strict=True):
            for own, source in zip(shapes, order, strict=True):
                for name, indices in own.items():
                    if len(indices) == len(shapes[source].get(name, ())):
                        point[indices], is_set[indices] = state.values[0, shapes[source][name]], True
    # Intercepts that are out of order meet at the higher one, or at the lower. Far apart, they cannot meet.
    raised = _in_order(surface, values, np.maximum.accumulate)
    lowered = _in_order(surface, values, lambda own: np.minimum.accumulate(own[::-1])[::-1])
    theta = surface.project(np.unique([*raised, *lowered], axis=0), anchor)
    depth = 20 + 0.3 * len(surface.model.rows) if surface.model.prior.ordered_sets else np.inf
    return theta[surface.log_density(theta) > surface.log_density(mode[None]) - depth], is_set


def _shape_parameters(submodel: Submodel, rows: Rows) -> list[dict[str, Array]]:
    """For each component, the parameters behind each of its family's own but the mean."""
    indices = {name: np.array([index]) for name, index in submodel.scalars.items()}
    indices |= {
        n: rows.predictors[key].coefficients for n, key in submodel.predicted.items() if isinstance(key, str)
    }
    return [
        {d.name: indices[f"{d.name}{k}"] for d in family.parameters[1:] if f"{d.name}{k}" in indices}
        for k, family in enumerate(submodel.response.family.components, 1)
    ]


def _fitted_to_clusters(
    surface: Surface, anchor: Array, count: int, clusters: Callable[[Submodel, list[_Design], int], Array]
) -> tuple[Array, Array]:
    state, is_set = surface.state(anchor[None]), np.zeros(len(anchor), bool)
    values = state.values.repeat(count, axis=0)
    for submodel in mixtures(surface.model):
        designs = list(_designs(surface, submodel, state))
        for number, row in enumerate(values if len(designs) == len(_mean_keys(submodel)) else ()):
            for (indices, matrix, y), cluster in zip(
                designs, clusters(submodel, designs, number), strict=True
            ):
                row[indices] += _fit(matrix, y, cluster)
                is_set[indices] = True
    return values, is_set


def _in_order(surface: Surface, values: Array, arrange: Callable[[Array], Array]) -> Array:
    """theta of (S, P) values, once each ordered vector is arranged so that it does not fall."""
    values = values.copy()
    for members in surface.model.prior.ordered_sets:
        gaps = 0.02 * surface.model.parameters[members[0]].unit * np.arange(len(members))
        values[:, members] = np.apply_along_axis(arrange, 1, values[:, members]) + gaps
    return surface.space.unconstrain(values)


def _designs(surface: Surface, submodel: Submodel, state: State) -> Iterator[_Design]:
    """For each component whose mean is linear, on the scale of its link."""
    response, outcome = submodel.response, surface.rows.outcomes[submodel.name]
    y = outcome.y + 0.5 * response.family.discrete
    if outcome.trials is not None or response.categories:
        y = y / (2 if outcome.trials is None else outcome.trials + 1)
    for dpar in (dpar for dpar in response.dpars if dpar.is_mean):
        if isinstance(key := submodel.predicted[dpar.name], str):
            columns, is_logged = surface.rows.predictors[key], response.family.owner(dpar.name).on_log_scale
            linked = response.link(dpar.name).forward(np.log(y) if is_logged else y)
            is_free, is_usable = np.isin(columns.coefficients, surface.free), np.isfinite(linked)
            residuals = np.where(is_usable, linked - columns.evaluate(state)[0], 0)
            yield columns.coefficients[is_free], columns.matrix[:, is_free], residuals


def _fit(matrix: Array, y: Array, rows: Array) -> Array:
    """Least squares on some rows. What they leave undetermined is as in the fit to all the rows."""
    weighted = matrix.T * (rows + 1e-3 / len(rows))
    return np.linalg.lstsq(weighted @ matrix, weighted @ y)[0]


def _clusters(kind: int, designs: list[_Design], rng: np.random.Generator) -> Array:
    """(components, N) which rows each component starts with, from the lowest cluster to the highest."""
    count, n_rows = len(designs), len(designs[0][2])
    everyone, labels = np.ones(n_rows, bool), np.arange(count)[:, None]
    if kind == 5:
        return np.tile(everyone, (count, 1))
    _, matrix, residuals = max(designs, key=lambda design: len(design[0]))
    if kind < 3:
        pooled = residuals - matrix @ _fit(matrix, residuals, everyone) * (kind > 0 or rng.random() < 0.5)
        shares = np.cumsum(rng.dirichlet(np.full(count, (4, 1.5, 0.7)[kind])))[:-1]
        return np.quantile(pooled, shares).searchsorted(pooled) == labels
    clusters = np.array([rng.permutation(n_rows) <= matrix.shape[1] for _ in designs])
    for _ in range(4):
        lines = np.array([matrix @ _fit(matrix, residuals, cluster) for cluster in clusters])
        clusters = np.abs(residuals - lines).argmin(axis=0) == labels
    return clusters[np.argsort(lines.mean(axis=1))]


def label_failures(model: Model, state: State) -> Iterator[str]:
    """A failure for each mixture whose components trade places between the draws."""
    for submodel in mixtures(model):
        draws = state.take(slice(None, None, -(-len(state) // _MOST_DRAWS)))
        share, first, second = _most_switched(_memberships(submodel, draws, _some(model.rows)))
        if share < _MOST_SWITCHED:
            continue
        remedy = (
            "If they differ in something other than their intercepts, add `order = none` to mixture(), which "
            "keeps one labelling."
            if submodel.response.family.ordered_means
            else "If they differ in their intercepts, set `order = mu` in mixture()."
        )
        yield (
            f"Components {first + 1} and {second + 1} of {submodel.name} trade places in {share:.0%} of the "
            f"draws, so the summaries of their parameters blend the two. {remedy} Otherwise give them priors "
            "that tell them apart, or use fewer components."
        )


def _most_switched(memberships: Array) -> tuple[float, int, int]:
    """The pair of components that is most often the other way round from a typical draw, and how often."""
    flat = memberships.reshape(len(memberships), -1)
    some = flat[:: max(1, len(flat) // 40)]
    typical = some[np.abs(some[:, None] - some).sum(axis=(1, 2)).argmin()].reshape(memberships.shape[1:])
    overlaps = memberships.mT @ typical
    shares = {
        (i, j): float(np.mean(overlaps[:, i, j] + overlaps[:, j, i] > overlaps[:, i, i] + overlaps[:, j, j]))
        for i, j in combinations(range(typical.shape[1]), 2)
    }
    return max((min(share, 1 - share), i, j) for (i, j), share in shares.items())
