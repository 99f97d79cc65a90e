"""From a normal approximation of the posterior to a geometry, by block Gaussian elimination.

Blocks of effects are eliminated from the last to the first. Each leaves its normal distribution given all
that is earlier, and a Schur complement for the rest (Rue and Held 2005, chapter 2).
"""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from bglm_cli.arrays import Array
from bglm_cli.model.model import Model
from bglm_cli.program.coordinates.geometry import Geometry
from bglm_cli.program.coordinates.noncentred import free_directions, noncentred, scatter
from bglm_cli.program.coordinates.sparse_blocks import Follower, SparsePlacing, SparseSystem
from bglm_cli.program.differences import compressed
from bglm_cli.program.levels import level_curvature, per_level
from bglm_cli.program.space import FREE, Space
from bglm_cli.program.sparse_factor import conjugate_gradients
from bglm_cli.terms.blocks import EffectBlock
from bglm_cli.terms.covariance import block_matrix

_MOST_DENSE = 5000  # parameters and effects outside the largest block
_MOST_SOLVED = 5e6  # those times the effects of a sparse block
_NEGLIGIBLE = 0.02  # a correlation between an effect and an earlier one that is not worth a multiplication
_MOST_STRETCHED = 30
_LEAST_ITERATED = 500  # effects; fewer are always factored as a dense matrix
_MOST_SYMMETRIC = 100  # parameters; a triangular root of more is far quicker to find, and half the size

# With fewer levels than this an SD is vague enough to change the coefficients' own scale, so such a block
# is worth a larger dense factor.
_FEW_LEVELS = 12
_JOINT_SIZE, _JOINT_SIZE_IF_FEW = 32, 100
_JOINT_SIZE_IF_BASIS = 500  # the functions of a process are far too alike to be placed one by one
_MOST_LIFTED = 24


@dataclass(frozen=True, eq=False)
class ParameterPartition:
    """The parameters' indices, by the part that each plays in Laplace's method and in the geometry."""

    coefficients: Array  # of design matrices, sampled or not
    lifted: Array
    inner: Array  # found jointly with the effects, but not lifted
    outer: Array  # found with all of those averaged out
    n_joint_blocks: int

    @property
    def others(self) -> Array:
        """The inner parameters that are not coefficients of design matrices."""
        return np.setdiff1d(self.inner, self.coefficients)


def partition_parameters(model: Model, space: Space, is_gaussian: bool) -> ParameterPartition:
    """Decide which blocks are placed jointly, and which parameters are lifted, inner and outer."""
    n_joint_blocks = 0
    for block in model.blocks:
        covariance = block.covariance
        is_vague = len(block.levels) < _FEW_LEVELS or not (block.is_diagonal or covariance.is_separable)
        can_integrate = is_gaussian and block is model.blocks[-1] and not is_vague and block.can_be_integrated
        if can_integrate or covariance.places_itself or covariance.is_sparse:
            break
        most = _JOINT_SIZE_IF_FEW if is_vague else _JOINT_SIZE
        if block.span.stop > (_JOINT_SIZE_IF_BASIS if covariance.lscales else most):
            break
        n_joint_blocks += 1
    coefficients = np.concatenate([columns.coefficients for columns in model.rows.predictors.values()])
    is_outer = np.array([p.is_spread for p in model.parameters]) & (is_gaussian or bool(model.blocks))
    lifted = coefficients[:0]
    if n_joint_blocks and not model.constraints:
        is_free = space.is_sampled & (space.ranges == FREE) & ~space.is_piloted
        lifted = coefficients[is_free[coefficients]][:_MOST_LIFTED]
    inner = np.setdiff1d(np.flatnonzero(space.is_sampled & ~is_outer), lifted)
    return ParameterPartition(
        coefficients, lifted, inner, np.flatnonzero(space.is_sampled & is_outer), n_joint_blocks
    )


@dataclass(frozen=True, eq=False)
class NormalApproximation:
    """In x = (theta - centre, effects): log likelihood -x'Hx / 2 + g'x, and likewise for the priors."""

    centre: Array
    values: Array  # (1, P) the parameters at the centre
    curvature: sparse.csr_array
    linear_term: Array
    prior_curvature: Array  # (P,)
    prior_linear_term: Array  # (P,)
    scales: Array  # (P,) rough ones, which bound how far a flat direction reaches
    effects: Array  # (U,) about which it was taken


@dataclass(frozen=True, eq=False)
class _Conditional:
    """The terms of one block's normal distribution, given the entries of x that come before it."""

    curvature: Array
    linear_term: Array
    coupling: sparse.csr_array
    stretch: tuple[Array, Array] | None = None  # (size, rank) directions, and how much each is widened
    placing: SparsePlacing | None = None


def eliminate(
    model: Model,
    partition: ParameterPartition,
    normal: NormalApproximation,
    stretch: bool,
) -> tuple[Geometry, Array]:
    """The geometry, with a unit column for each outer parameter; and the z of the approximation's mode."""
    n_parameters, blocks = len(normal.centre), model.blocks
    curvature, linear_term = normal.curvature, normal.linear_term
    placed: list[_Conditional] = []
    for block in reversed(blocks[partition.n_joint_blocks :]):
        if block.covariance.places_itself:
            conditional, curvature, linear_term = _eliminate_placed(
                block, sparse.csr_array(curvature), linear_term, normal.values
            )
        elif block.covariance.is_sparse:
            is_followed = block is blocks[-2:][0] and blocks[-1].is_diagonal
            follower = _follower(blocks[-1], placed[0], block, normal.values) if is_followed else None
            conditional, curvature, linear_term = _eliminate_related(
                model, block, curvature, linear_term, normal, follower
            )
        elif block is blocks[-1] and block.is_diagonal:
            stays_sparse = len(blocks) > 1 and _can_stay_sparse(blocks[-2])
            conditional, curvature, linear_term = _eliminate_sparse(
                block, curvature, linear_term, normal.values, stays_sparse
            )
        else:
            conditional, curvature, linear_term = _eliminate_dense(
                block, curvature, linear_term, normal.values, stretch
            )
        placed.insert(0, conditional)
    curvature = _dense(curvature)
    own = np.concatenate([partition.lifted, np.arange(n_parameters, len(linear_term))])
    coupling = curvature[own, :n_parameters] * np.isin(range(n_parameters), partition.inner)
    joint = _Conditional(_ridged(curvature[np.ix_(own, own)]), linear_term[own], sparse.csr_array(coupling))

    total = curvature.copy()
    total[range(n_parameters), range(n_parameters)] += normal.prior_curvature
    total[np.ix_(own, own)] += joint.curvature - curvature[np.ix_(own, own)]
    for block in blocks[: partition.n_joint_blocks]:
        total[n_parameters:, n_parameters:][block.span, block.span] += _prior_precision(block, normal.values)
    total_linear_term = linear_term + np.append(
        normal.prior_linear_term, np.zeros(len(linear_term) - n_parameters)
    )
    across = total[np.ix_(own, partition.inner)]
    solved = np.linalg.solve(total[np.ix_(own, own)], across).T
    precision = total[np.ix_(partition.inner, partition.inner)] - solved @ across
    root, log_volume = _covariance_root(model, partition.inner, precision, normal.scales[partition.inner])
    columns = [
        scatter(partition.inner, n_parameters) @ compressed(root),
        scatter(partition.outer, n_parameters),
    ]
    geometry = noncentred(normal.centre, sparse.hstack(columns, format="csr"), log_volume, blocks)
    if blocks:
        lifted_prior = np.array(
            [normal.prior_curvature[partition.lifted], normal.prior_linear_term[partition.lifted]]
        )
        geometry = replace(geometry, n_joint_blocks=partition.n_joint_blocks, lifted=partition.lifted)
        geometry = _with_conditionals(replace(geometry, lifted_prior=lifted_prior), [joint, *placed])
    mode = np.zeros(geometry.size)
    mode[: root.shape[1]] = root.T @ (total_linear_term[partition.inner] - solved @ total_linear_term[own])
    return geometry, mode


def _dense(matrix: Array | sparse.csr_array) -> Array:
    return matrix.toarray() if isinstance(matrix, sparse.sparray) else matrix


def _ridged(curvature: Array) -> Array:
    """Exactly symmetric, as Stan requires, and safe to factor however large an SD grows."""
    return (curvature + curvature.T) / 2 + np.diag(1e-10 * np.abs(np.diag(curvature)) + 1e-100)


def _prior_precision(block: EffectBlock, values: Array) -> Array:
    return block.covariance.precision_matrix(values).toarray()


def _within_levels(block: EffectBlock, own: Array | sparse.csr_array) -> Array:
    """The (entries, J) curvature within levels, made safe to factor."""
    curvature = level_curvature(own, block.width)
    diagonal = np.cumsum(np.arange(1, block.width + 1)) - 1
    curvature[diagonal] = np.abs(curvature[diagonal]) * (1 + 1e-10)
    return curvature


def _level_precisions(
    block: EffectBlock, own: Array | sparse.csr_array, values: Array
) -> tuple[Array, Array]:
    """The (entries, J) curvature within levels, and the (J, q, q) precisions that it gives with the prior."""
    curvature, prior = _within_levels(block, own), block.covariance.level_precisions(values)[0]
    return curvature, per_level(curvature, block.width) + prior.transpose(2, 0, 1)


def is_affordable(model: Model) -> bool:
    """Whether elimination's dense matrices are small enough. The last blocks may need none."""
    blocks = list(model.blocks)
    last = (
        blocks.pop() if blocks and (blocks[-1].is_diagonal or blocks[-1].covariance.places_itself) else None
    )
    stays_sparse = blocks and _can_stay_sparse(blocks[-1]) and not (last and last.covariance.places_itself)
    related = blocks[-1].size if stays_sparse else 0
    dense = len(model.parameters) + sum(block.size for block in blocks) - related
    if related and blocks[-1].is_diagonal and dense + related <= _MOST_DENSE:
        return True
    return dense <= _MOST_DENSE and dense * related <= _MOST_SOLVED


def _can_stay_sparse(block: EffectBlock) -> bool:
    return block.covariance.is_sparse or (block.is_diagonal and block.size >= _LEAST_ITERATED)


def _eliminate_placed(
    block: EffectBlock, curvature: sparse.csr_array, linear_term: Array, values: Array
) -> tuple[_Conditional, Array, Array]:
    """This block's precision is never formed: at z = 0, its own placing solves with it."""
    rest = len(linear_term) - block.size
    within = _within_levels(block, curvature[rest:, rest:])

    def solve(right: Array) -> Array:
        pulls = np.ascontiguousarray(right.T).reshape(-1, block.width, len(block.levels))
        solved = [
            block.covariance.place(
                values.repeat(len(part), 0), within[None].repeat(len(part), 0), part, 0 * part
            )[0]
            for part in np.array_split(pulls, 1 + len(pulls) // 32)
        ]
        return np.concatenate(solved).reshape(len(pulls), -1).T

    right = np.column_stack([curvature[rest:, :rest].toarray(), linear_term[rest:]])
    between = curvature[rest:, rest:] - block_matrix(per_level(within, block.width))
    if abs(between).max() > 1e-6 * within.max():  # a later block has joined the levels
        right = np.linalg.solve(np.eye(block.size) + solve(between.toarray()).T, right)
    solved, used = np.zeros_like(right), np.append(right[:, :-1].any(axis=0), True)
    solved[:, used] = solve(right[:, used])
    across = curvature[:rest, rest:]
    return (
        _Conditional(within, right[:, -1], sparse.csr_array(right[:, :-1])),
        curvature[:rest, :rest].toarray() - across @ solved[:, :-1],
        linear_term[:rest] - across @ solved[:, -1],
    )


def _eliminate_sparse(
    block: EffectBlock, curvature: sparse.csr_array, linear_term: Array, values: Array, stays_sparse: bool
) -> tuple[_Conditional, Array, Array]:
    rest = len(linear_term) - block.size
    within, precisions = _level_precisions(block, curvature[rest:, rest:], values)
    coupling = curvature[rest:, :rest]
    solved = block_matrix(np.linalg.inv(precisions)) @ coupling
    before, explained = curvature[:rest, :rest], coupling.T @ solved
    remaining = (
        sparse.csr_array(before - explained) if stays_sparse else before.toarray() - explained.toarray()
    )
    return (
        _Conditional(within, linear_term[rest:], coupling),
        remaining,
        linear_term[:rest] - solved.T @ linear_term[rest:],
    )


def _follower(last: EffectBlock, own: _Conditional, related: EffectBlock, values: Array) -> Follower:
    precisions = per_level(own.curvature, last.width) + last.covariance.level_precisions(values)[0].transpose(
        2, 0, 1
    )
    inverse = block_matrix(np.linalg.inv(precisions))
    response = sparse.csr_array(inverse @ own.coupling[:, -related.size :])
    return Follower(last, response, lambda x: inverse @ (own.linear_term - own.coupling @ x))


def _eliminate_related(
    model: Model,
    block: EffectBlock,
    curvature: Array | sparse.csr_array,
    linear_term: Array,
    normal: NormalApproximation,
    follower: Follower | None,
) -> tuple[_Conditional, Array, Array]:
    """As `_eliminate_dense`, but in the block's own basis."""
    rest, n_parameters = len(linear_term) - block.size, len(normal.centre)
    system = SparseSystem.of(block, normal.values, sparse.csr_array(curvature[rest:, rest:]), follower)
    before, across = _dense(curvature[:rest, :rest]), _dense(curvature[rest:, :rest])
    solved = system.solve(np.column_stack([across, linear_term[rest:]]))
    singly, explained = system.singly @ solved, across.T @ system.effects(solved)
    coupling = _thinned(singly[:, :-1], system.singly.diagonal(), np.diag(before), n_parameters)
    earlier = np.append(np.zeros(n_parameters), normal.effects[: block.start])
    placing = system.drifting(solved[:, -1] - solved[:, :-1] @ earlier, follower, earlier)
    if intercepts := _free_intercepts(model, block):
        index = max(intercepts, key=lambda each: explained[each, each])
        precision = before[index, index] - explained[index, index] + normal.prior_curvature[index]
        response = np.append(np.arange(rest) == index, -system.effects(solved[:, [index]]))
        placing = system.with_intercept(placing, index, precision, response, follower)
    return (
        _Conditional(system.curvature, singly[:, -1], coupling, placing=placing),
        before - explained[:, :-1],
        linear_term[:rest] - explained[:, -1],
    )


def _free_intercepts(model: Model, related: EffectBlock) -> list[int]:
    """The centred intercepts that may be rescaled; none if an earlier block might set their width."""
    earlier = model.blocks[: model.blocks.index(related)]
    if any(block.is_grouping or block.covariance.is_sparse for block in earlier):
        return []
    space = Space(model.prior)
    held = {
        *model.prior.ordered,
        *(index for constraint in model.constraints for index in constraint.weights),
    }
    indices = (i for each in model.quantities if each.kind == "centered" for i in each.weights or ())
    return [i for i in indices if space.is_sampled[i] and space.ranges[i] == FREE and i not in held]


def _thinned(coupling: Array, own: Array, earlier: Array, n_parameters: int) -> sparse.csr_array:
    """Without negligible ties to earlier effects. `own` and `earlier` are the precisions' diagonals."""
    size = np.sqrt(np.abs(np.outer(own, earlier[n_parameters:])))
    coupling[:, n_parameters:] *= np.abs(coupling[:, n_parameters:]) > _NEGLIGIBLE * size / np.sqrt(len(own))
    return sparse.csr_array(coupling)


def _eliminate_dense(
    block: EffectBlock, curvature: Array | sparse.csr_array, linear_term: Array, values: Array, stretch: bool
) -> tuple[_Conditional, Array, Array]:
    """The levels of this block are not independent. They are given the linear term and coupling with
    which, taken singly, they have their true means at the current SDs."""
    rest = len(linear_term) - block.size
    own, before, across = curvature[rest:, rest:], _dense(curvature[:rest, :rest]), curvature[:rest, rest:]
    within, precisions = _level_precisions(block, own, values)
    right = np.column_stack([_dense(across).T, linear_term[rest:]])
    if _is_worth_iterating(block, own, rest):
        total = sparse.csr_array(own + block.covariance.precision_matrix(values))
        solved = conjugate_gradients(total.dot, block_matrix(np.linalg.inv(precisions)), right)
    else:
        total = _dense(own) + _prior_precision(block, values)
        solved = np.linalg.solve(total, right)
    singly = block_matrix(precisions) @ solved
    coupling = _thinned(singly[:, :-1], total.diagonal(), np.diag(before), values.shape[1])
    widened = _stretch(total, precisions) if stretch else None
    return (
        _Conditional(within, singly[:, -1], coupling, widened),
        before - across @ solved[:, :-1],
        linear_term[:rest] - across @ solved[:, -1],
    )


def _is_worth_iterating(block: EffectBlock, own: Array | sparse.csr_array, n_columns: int) -> bool:
    """Whether some 30 products with each column cost less than a dense factor."""
    if not (isinstance(own, sparse.sparray) and _can_stay_sparse(block)):
        return False
    size = block.size
    return size > _MOST_DENSE or 30 * (own.nnz + 8 * size) * n_columns < size**3 / 30 + 30 * size**2


def _widest(whitened: sparse.csr_array) -> tuple[Array, Array]:
    """The least few eigenvalues and their vectors, roughly, by Lanczos's method."""
    from scipy.sparse.linalg import ArpackError, eigsh

    start = np.random.default_rng(0).standard_normal(whitened.shape[0])
    if abs(whitened).sum(axis=1).max() > 1.1:  # or else the levels are independent, as in nested factors
        with suppress(ArpackError):
            roots, directions = eigsh(whitened, _MOST_STRETCHED + 1, which="SA", v0=start, tol=0.05)
            return roots, np.linalg.qr(directions)[0]
    return np.zeros(0), np.zeros((len(start), 0))


def _stretch(total: Array | sparse.csr_array, precisions: Array) -> tuple[Array, Array]:
    whiten = block_matrix(np.linalg.inv(np.linalg.cholesky(precisions)))
    whitened = whiten @ (whiten @ total).T
    roots, directions = _widest(whitened) if sparse.issparse(whitened) else np.linalg.eigh(whitened)
    factors = np.maximum(roots, 1e-12) ** -0.5
    misfits = np.abs(np.log(factors))
    worst, others = np.split(np.argsort(-misfits), [_MOST_STRETCHED])
    # The worst that is left sets the sampler's pace, so mending those that are little worse buys nothing.
    worst = worst[misfits[worst] > max(np.log(1.4), misfits[others].max(initial=0) + np.log(1.15))]
    return directions[:, worst], factors[worst]


def _covariance_root(model: Model, inner: Array, precision: Array, scales: Array) -> tuple[Array, float]:
    """Away from a mode the precision may be indefinite: its eigenvalues are taken by size."""
    basis, log_volume = free_directions(
        model, inner, (np.abs(np.diag(precision)) + (1e3 * scales) ** -2) ** -0.5
    )
    scaled = basis.T @ (basis.T @ precision).T
    if len(scaled) > _MOST_SYMMETRIC:
        from scipy.linalg import lapack

        factor, failed = lapack.dpotrf(scaled + 1e-10 * np.eye(len(scaled)))
        if not failed:
            return basis @ lapack.dtrtri(factor)[0], log_volume - float(np.log(factor.diagonal()).sum())
    roots, directions = np.linalg.eigh(scaled)
    lengths = np.linalg.norm((basis @ directions) / scales[:, None], axis=0)
    roots = np.maximum(np.abs(roots), np.maximum((lengths / 1e6) ** 2, 1e-15))
    # The symmetric root keeps each z close to one parameter, which suits a diagonal metric.
    return basis @ (directions / np.sqrt(roots)) @ directions.T, log_volume - 0.5 * float(np.log(roots).sum())


def _with_conditionals(geometry: Geometry, placed: list[_Conditional]) -> Geometry:
    n_latent = sum(len(conditional.linear_term) for conditional in placed)
    width = len(geometry.centre) + n_latent - len(geometry.lifted)
    directions, factors, first = [np.zeros((n_latent, 0))], [np.zeros(0)], 0
    for conditional in placed:
        if conditional.stretch:
            directions.append(
                np.pad(
                    conditional.stretch[0], ((first, n_latent - first - len(conditional.linear_term)), (0, 0))
                )
            )
            factors.append(conditional.stretch[1])
        first += len(conditional.linear_term)
    couplings = [(t.coupling.data, t.coupling.indices, t.coupling.indptr) for t in placed]
    widened = [sparse.csr_array(c, shape=(len(c[2]) - 1, width)) for c in couplings]
    return replace(
        geometry,
        log_volume=geometry.log_volume + float(np.log(np.concatenate(factors)).sum()),
        placings=tuple(conditional.placing for conditional in placed if conditional.placing),
        joint_curvature=placed[0].curvature,
        level_curvature=np.concatenate(
            [np.zeros(0), *(conditional.curvature.ravel() for conditional in placed[1:])]
        ),
        linear_term=np.concatenate([conditional.linear_term for conditional in placed]),
        coupling=sparse.vstack(widened, format="csr"),
        stretch_in=sparse.csr_array(np.hstack(directions).T),
        stretch_out=sparse.csr_array(np.hstack(directions) * (np.concatenate(factors) - 1)),
    )
