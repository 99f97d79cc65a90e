"""Choosing the program for a model.

A path names how the likelihood is evaluated and where the geometry comes from:

    plain   every row; typical scales and non-centred effects. Stan samples the model's readable program
            instead, and its draws are mapped to this geometry
    rough   sufficient statistics where there are any; the same geometry
    fast    sufficient statistics likewise; a geometry fitted to the posterior

`rough` and `fast` share their Stan text, so falling back compiles nothing.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Literal

import numpy as np
from threadpoolctl import threadpool_limits

from bglm_cli.arrays import Array
from bglm_cli.model.model import Model
from bglm_cli.model.rows import ROW
from bglm_cli.model.series import InSeries
from bglm_cli.program.coordinates.geometry import Geometry
from bglm_cli.program.coordinates.joint_basis import with_joint_basis
from bglm_cli.program.coordinates.noncentred import noncentred_geometry
from bglm_cli.program.coordinates.student import (
    expected_weights,
    needs_scores,
    scores_at,
    student_blocks,
    with_weights,
)
from bglm_cli.program.differences import shared_channels
from bglm_cli.program.evaluation import Evaluation, collapse
from bglm_cli.program.latents import n_missing
from bglm_cli.program.likelihoods.by_rows import ByRows
from bglm_cli.program.likelihoods.gaussian import SufficientStatistics, gaussian_statistics
from bglm_cli.program.likelihoods.gaussian_latents import integrated_latents
from bglm_cli.program.likelihoods.series import compress_series
from bglm_cli.program.likelihoods.wide import wide_parameters
from bglm_cli.program.program import Program
from bglm_cli.program.space import Space
from bglm_cli.program.tuning.elimination import (
    ParameterPartition,
    is_affordable,
    partition_parameters,
)
from bglm_cli.program.tuning.laplace import LaplaceSearch
from bglm_cli.program.tuning.latent_plan import closed_form, latent_program
from bglm_cli.program.tuning.marginal import marginal_search
from bglm_cli.program.tuning.refine import stratified_normals

Path = Literal["plain", "rough", "fast"]

_MOST_DIFFERENCED = 2e8  # rows times the square of the parameters that are not coefficients
_MOST_REWEIGHTINGS = 6


def _evaluation(model: Model, path: Path) -> Evaluation:
    gaussian = None if path == "plain" else gaussian_statistics(model)
    return gaussian or ByRows(model, compress_series(model, collapse(model)))


def _can_approximate(model: Model, partition: ParameterPartition, evaluation: Evaluation) -> bool:
    is_scored = all(isinstance(each, InSeries) for each in model.likelihoods)  # needs no second differences
    wide = wide_parameters(model, partition.others)
    n_channels = len(shared_channels(model, np.setdiff1d(partition.others, wide)))
    return (
        not model.shrinkages  # these posteriors are far from normal
        and is_affordable(model)
        and (is_scored or n_channels <= 60)
        and (n_channels * (20 if is_scored else n_channels) + 20 * len(wide)) * evaluation.work
        <= _MOST_DIFFERENCED
    )


def fitted_program(
    model: Model,
    start: Array | None,
    effects: Array | None = None,
    is_known: Callable[[Array], bool] | None = None,
) -> Program | None:
    """The fast path's program at the mode reached from these (P,) values and (U,) effects.

    None if the model is too large or too far from normal, or if the search fails. It may also give up at
    values that `is_known`.
    """
    if (exact := closed_form(model)) or (n_missing(model) and model.unit == ROW):
        with suppress(np.linalg.LinAlgError, FloatingPointError):
            return latent_program(model, exact, _geometry_by_rows, start, effects)
        return None
    space, evaluation = Space(model.prior), _evaluation(model, "fast")
    partition = partition_parameters(model, space, isinstance(evaluation, SufficientStatistics))
    if isinstance(evaluation, SufficientStatistics) and (
        search := marginal_search(model, space, evaluation, partition)
    ):
        with suppress(np.linalg.LinAlgError, FloatingPointError):
            return Program(model, space, search.evaluation, _reweighted(search, start, None))
        return None
    if not (space.is_sampled.any() or model.blocks) or not _can_approximate(model, partition, evaluation):
        return None
    integrates = False
    if isinstance(evaluation, SufficientStatistics) and len(model.blocks) > partition.n_joint_blocks:
        leaves_some = space.is_sampled.sum() > len(model.constraints) or len(model.blocks) > 1
        integrates = bool(leaves_some) and model.blocks[-1].can_be_integrated
        evaluation = evaluation.integrating(model, 1) if integrates else evaluation
    with suppress(np.linalg.LinAlgError, FloatingPointError):
        whole = LaplaceSearch(model, space, evaluation, partition, integrates, is_known)
        geometry = _reweighted(whole, start, effects)
        return Program(model, space, evaluation, with_joint_basis(geometry, model.blocks))
    return None


def _geometry_by_rows(model: Model, start: Array | None, effects: Array | None) -> Geometry | None:
    """One that places all the effects."""
    space, evaluation = Space(model.prior), ByRows(model, collapse(model))
    partition = partition_parameters(model, space, False)
    if not _can_approximate(model, partition, evaluation):
        return None
    return _reweighted(LaplaceSearch(model, space, evaluation, partition, False), start, effects)


def _reweighted(search: LaplaceSearch, start: Array | None, effects: Array | None) -> Geometry:
    """The search's geometry. With Student-t effects it is repeated until the levels' weights settle."""
    if not any(student_blocks((model := search.model).blocks)):
        return search.geometry(start, effects)
    search = replace(search, is_known=None)  # other weights may yet lead elsewhere
    geometry, before = search.geometry(start, effects), np.ones(1)
    for remaining in reversed(range(_MOST_REWEIGHTINGS)):
        z = stratified_normals(geometry.size)
        z[:, : geometry.n_scalars] = 0
        state, _ = geometry.place(z, search.space, search.model.blocks)
        weights = expected_weights(model.blocks, state)
        if not remaining or (before.size > 1 and np.abs(np.log(weights / before)).max() < 0.5):
            break
        blocks, before = {block.label: block for block in with_weights(model.blocks, weights)}, weights
        search = replace(
            search, model=replace(model, encoder=replace(model.encoder, blocks=blocks), subset=model.rows)
        )
        geometry = search.geometry(state.values[0], None)
    if needs_scores(model.blocks, state):
        return replace(geometry, scores=scores_at(model.blocks, state.values[:1], weights)[0])
    return replace(geometry, weights=before[0])


def noncentred_program(
    model: Model, path: Path, start: Array | None = None, sds: Array | None = None
) -> tuple[Program, Path]:
    """A program with typical scales about these values and non-centred effects, and its path."""
    space, exact = Space(model.prior), None if path == "plain" else closed_form(model)
    geometry = noncentred_geometry(model, space, start, sds, n_missing(model) if exact else 0)
    program = Program(model, space, exact or _evaluation(model, path), geometry)
    if path != "plain":
        scores = np.zeros(sum(len(block.levels) for block, _ in student_blocks(model.blocks)))
        program = replace(program, geometry=replace(program.geometry, scores=scores))
    if exact and model.measurements:
        program = replace(program, geometry=program.geometry.without(model.blocks[-1]))
    elif (
        model.prior.derived
        and isinstance(gaussian := program.evaluation, SufficientStatistics)
        and (last := model.blocks[-1]).can_be_integrated
    ):  # under shrinkage no geometry is fitted, and non-centred effects that the data pin down mix slowly
        program = Program(model, space, gaussian.integrating(model, 1), program.geometry.without(last))
    return program, "rough" if path == "fast" else path


def restore_program(model: Model, path: Path, arrays: Mapping[str, Array]) -> Program:
    """With a saved geometry, so that saved z keep their meaning on any machine."""
    geometry = Geometry.from_arrays(arrays)
    with threadpool_limits(1):
        evaluation = _evaluation(model, path)
    if isinstance(evaluation, SufficientStatistics) and geometry.n_blocks < len(model.blocks):
        evaluation = evaluation.integrating(model, len(model.blocks) - geometry.n_blocks)
    elif not geometry.rotation[: n_missing(model)].nnz and (
        geometry.n_blocks < len(model.blocks) or not model.measurements
    ):  # z holds no missing value and no true one
        with threadpool_limits(1):
            evaluation = integrated_latents(model) or evaluation
    return Program(model, Space(model.prior), evaluation, geometry)
