"""Series with a residual covariance on the fast path: their sufficient statistics, and their curvature."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.special import digamma, polygamma

from bglm_cli.arrays import Array
from bglm_cli.families.links import IDENTITY
from bglm_cli.model.model import Model
from bglm_cli.model.rows import Rows, row_classes
from bglm_cli.model.series import InSeries
from bglm_cli.program.coordinates.noncentred import typical_scales
from bglm_cli.program.differences import bordered
from bglm_cli.program.evaluation import Expansion
from bglm_cli.program.space import Space
from bglm_cli.terms.blocks import correlate_levels
from bglm_cli.terms.parameters import State
from bglm_cli.terms.series import split_alike

_STEP = 1e-4  # of a typical scale
_BATCH_CELLS = 200_000
_ROUNDING = 1e-11  # a singular value, as a share of the largest


def compress_series(model: Model, rows: Rows) -> Rows:
    """Fewer series with exactly the same likelihood, if they are normal with a mean X b.

    Series that share a covariance enter only through the cross-products of their stacked (X, y). So they
    can be replaced by as many artificial ones as that table has dimensions, however many they are.
    """
    likelihood, *others = model.likelihoods
    if others or not isinstance(likelihood, InSeries) or model.blocks:
        return rows
    submodel, key = likelihood.submodel, likelihood.submodel.predicted["mu"]
    outcome, layout = rows.outcomes[submodel.name], rows.layouts[submodel.name]
    is_normal = "nu" not in submodel.scalars and submodel.response.family.link is IDENTITY
    is_plain = not submodel.imputed and np.all(outcome.weights == 1) and isinstance(key, str)
    if not (is_normal and is_plain) or (mean := rows.predictors[str(key)]).specials:
        return rows
    keys = [own for name, columns in rows.predictors.items() if name != key for own in columns.row_keys()]
    kinds = row_classes(keys + ([] if outcome.se is None else [outcome.se]), len(rows), np.inf)
    assert kinds is not None
    y = outcome.y if mean.offset is None else outcome.y - mean.offset
    estimate = np.linalg.lstsq(mean.matrix, y)[0]  # taken off, so that a large mean costs no precision
    table, shares = np.column_stack([mean.matrix, y - mean.matrix @ estimate]), np.ones(len(rows))
    for alike in (own for pattern in layout.patterns for own in split_alike(pattern, kinds)):
        if len(alike) > alike.shape[1] and len(fewer := _row_space(table[alike])) < len(alike):
            table[alike[: len(fewer)]], shares[alike[: len(fewer)]] = fewer, len(alike) / len(fewer)
            shares[alike[len(fewer) :]] = 0
    matrix = np.ascontiguousarray(table[:, :-1])
    offset = 0 if mean.offset is None else mean.offset
    return replace(
        rows,
        predictors={**rows.predictors, str(key): replace(mean, matrix=matrix)},
        outcomes={submodel.name: replace(outcome, y=table[:, -1] + matrix @ estimate + offset)},
        layouts={submodel.name: replace(layout, shares=shares)},
    ).take(np.flatnonzero(shares))


def _row_space(tables: Array) -> Array:
    """The fewest (visits, columns) tables whose cross-products add up to those of these."""
    flat = tables.reshape(len(tables), -1)
    lengths = np.linalg.norm(flat, axis=0) + 1e-300
    _, singular, directions = np.linalg.svd(flat / lengths, full_matrices=False)
    rank = max(1, int((singular > _ROUNDING * singular[0]).sum()))
    return (singular[:rank, None] * directions[:rank] * lengths).reshape(rank, *tables.shape[1:])


def expand_series(
    model: Model, likelihood: InSeries, rows: Rows, space: Space, theta: Array, effects: Array, others: Array
) -> Expansion:
    """The gradient, and Fisher's information as the curvature.

    Given the earlier rows, a row is normal or t. The derivatives of its centre, scale and nu are by central
    differences, and effects that share no series are moved together (Curtis, Powell and Reid, 1974).
    """
    name, here = likelihood.submodel.name, space.values_at(theta)
    layout, n_parameters = rows.layouts[name], len(theta)

    def channels(values: Array, own_effects: Array) -> Array:
        """(2 or 3, S, N)"""
        linear = rows.linear(State(values, correlate_levels(model.blocks, own_effects)))
        moments = likelihood.moments(model.distributions(values, linear), rows)
        error, scale, *nu = likelihood.conditional(values, moments, layout, "earlier").values()
        return np.array([error, np.log(scale), *nu])

    def differences(up: Array, down: Array, moves: Array) -> Array:
        batches = np.array_split(np.arange(len(up)), min(len(up), 1 + len(up) * len(rows) // _BATCH_CELLS))
        parts = [channels(up[b], effects + moves[b]) - channels(down[b], effects - moves[b]) for b in batches]
        return np.concatenate(parts, axis=1) / 2

    slopes, whiten = _row_derivatives(channels(here[None], effects[None])[:, 0], rows, name)
    coefficients = np.concatenate([columns.coefficients for columns in rows.predictors.values()])
    moved = np.union1d(coefficients, others).astype(int)
    steps = _STEP * typical_scales(model, space) + 1e-10 * np.abs(theta)
    by_parameters = np.zeros((len(slopes), n_parameters, len(rows)))
    if len(moved):
        moves, is_coefficient = np.diag(steps)[moved], np.isin(moved, coefficients)[:, None]
        up, down = (
            np.where(is_coefficient, here + m, space.constrain(theta + m)[0]) for m in (moves, -moves)
        )
        by_parameters[:, moved] = differences(up, down, np.zeros((len(moved), 1))) / steps[moved, None]
    gradient = np.einsum("cpn,cn->p", by_parameters, slopes)
    root = np.einsum("dcn,cpn->dnp", whiten, by_parameters).reshape(-1, n_parameters)
    if not len(effects):
        return Expansion(gradient, sparse.csr_array(root.T @ root))

    state = State(here[None], correlate_levels(model.blocks, effects[None]))
    loadings = sum(abs(columns.slopes(state)[1]) for columns in rows.predictors.values())
    members = sparse.csr_array((np.ones(len(rows)), (np.arange(len(rows)), layout.members)))
    reached = sparse.csc_array(members.T @ loadings)  # (series, U)
    colours, sizes = (
        _colours(reached),
        _STEP
        * np.concatenate(
            [np.repeat(here[list(block.covariance.sds)], len(block.levels)) for block in model.blocks]
        ),
    )
    still = np.tile(here, (colours.max() + 1, 1))
    by_colour = differences(still, still, (colours == np.arange(len(still))[:, None]) * sizes)
    row, effect = sparse.coo_array(members @ reached).coords
    entries = by_colour[:, colours[effect], row] / sizes[effect]  # (channels, entries)
    by_effects = np.bincount(effect, (entries * slopes[:, row]).sum(axis=0), len(effects))
    whitened = np.einsum("dck,ck->dk", whiten[:, :, row], entries)
    side = sparse.vstack(
        [sparse.csr_array((own, (row, effect)), (len(rows), len(effects))) for own in whitened]
    )
    side.eliminate_zeros()
    curvature = bordered(root.T @ root, side.T @ root, sparse.csr_array(side.T @ side))
    return Expansion(np.append(gradient, by_effects), curvature)


def _colours(reached: sparse.csc_array) -> Array:
    """(U,) numbers that differ for any two effects that reach one series."""
    colours, used = np.zeros(reached.shape[1], dtype=int), np.zeros(reached.shape[0], dtype=int)
    for effect, series in enumerate(np.split(reached.indices, reached.indptr[1:-1])):
        colours[effect] = used[series].max(initial=0)
        used[series] = colours[effect] + 1
    return colours


def _row_derivatives(channels: Array, rows: Rows, name: str) -> tuple[Array, Array]:
    """By each row's error, log scale and any nu: its (C, N) slopes, and (C, C, N) roots of its information.

    Those of the t are from Lange, Little and Taylor (1989).
    """
    given = rows.layouts[name].shares, rows.outcomes[name].weights
    shares, weights = (np.ones(len(rows)) if each is None else each for each in given)
    scale, root = np.exp(channels[1]), np.zeros((len(channels), *channels.shape))
    z = channels[0] / scale
    if len(channels) == 2:
        root[0, 0], root[1, 1] = 1 / scale, np.sqrt(2 * shares)
        return weights * np.array([-z / scale, z**2 - shares]), np.sqrt(weights) * root
    nu = channels[2]
    trust = (nu + 1) / (nu + z**2)
    by_nu = 0.5 * (digamma((nu + 1) / 2) - digamma(nu / 2) - np.log1p(z**2 / nu) + (trust * z**2 - 1) / nu)
    root[0, 0], root[1, 1] = np.sqrt((nu + 1) / (nu + 3)) / scale, np.sqrt(2 * nu / (nu + 3))
    root[1, 2] = -2 / ((nu + 1) * (nu + 3)) / root[1, 1]
    own = (polygamma(1, nu / 2) - polygamma(1, (nu + 1) / 2)) / 4 - (nu + 5) / (2 * nu * (nu + 1) * (nu + 3))
    root[2, 2] = np.sqrt(np.maximum(own - root[1, 2] ** 2, 0))
    return weights * np.array([-trust * z / scale, trust * z**2 - 1, by_nu]), np.sqrt(weights) * root
