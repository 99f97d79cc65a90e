"""Choosing between the two peaks that a posterior can have when a prior is far from the data.

At one a coefficient or an SD follows the data. At the other it stays near its prior, and a wide sigma or
group SD takes up the misfit. No chain crosses the valley between them, so R-hat cannot tell that the wrong
one was sampled.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.errors import InputError, listing
from bglm_cli.model.model import Model
from bglm_cli.priors.prior import Prior, fixed_at
from bglm_cli.program.program import Program
from bglm_cli.program.refine import averaged_density

# The program fitted to the peak that is reached from these parameter values, if any is.
Finder = Callable[[Model, Array | None], Program | None]

_STRAINED = 4.5  # a fall in a prior's log density from its median: 3 SDs of a normal
_UPPER_TAIL = 0.99865  # likewise, for an SD, whose prior may be densest at zero
_APART = 4.0  # times the sum of two peaks' SDs
_NEGLIGIBLE = 5.0  # a log ratio of masses


@dataclass(frozen=True, eq=False)
class _Peak:
    program: Program
    values: Array
    sds: Array
    log_mass: float  # up to a constant


def all_peaks(model: Model, first: Program, find: Finder) -> tuple[list[_Peak], list[int]]:
    """The first program's peak and any others; and the parameters whose priors are strained."""
    values = _centre(first)
    suspects = list(filter(None, [_strained_coefficients(model, values), *_strained_sds(model, values)]))
    if not (strained := [index for suspect in suspects for index in suspect]):
        return [_Peak(first, values, values * 0, 0.0)], []
    peaks = [_measure(first)]
    for priors in (side for suspect in suspects for side in _either_side(suspect)):
        guide = find(model.with_priors(priors), None)
        if guide and (program := find(model, _centre(guide))):
            peak = _measure(program)
            gaps = [np.abs(peak.values - other.values) > _APART * (peak.sds + other.sds) for other in peaks]
            if np.isfinite(peak.log_mass) and all(gap[strained].any() for gap in gaps):
                peaks.append(peak)
    return peaks, strained


def highest_peak(model: Model, find: Finder) -> tuple[Program | None, Array | None]:
    """The program, and the values at its peak if that is not the one reached from the usual start."""
    if (first := find(model, None)) is None:
        return None, None
    peaks, strained = all_peaks(model, first, find)
    best, *others = sorted(peaks, key=lambda peak: -peak.log_mass)
    if others and best.log_mass - others[0].log_mass < _NEGLIGIBLE:
        names = listing(model.parameters[index].name for index in strained)
        raise InputError(
            f"the prior of {names} is so far from the data that the posterior has two separate peaks, "
            "which the sampler cannot weigh against each other",
            model.spec.where("priors"),
            "Check the prior's units; move it or widen it, or use a student_t.",
        )
    return best.program, None if best is peaks[0] else best.values


def _strained_coefficients(model: Model, values: Array) -> dict[int, Prior]:
    """The priors of the coefficients that lie far out in them."""
    coefficients = {int(i) for columns in model.rows.predictors.values() for i in columns.coefficients}
    coefficients -= {index for constraint in model.constraints for index in constraint.weights}
    priors = {index: model.parameters[index].prior for index in sorted(coefficients)}
    return {
        index: prior
        for index, prior in priors.items()
        if prior.kernel
        and not prior.scale_by
        and prior.log_density(prior.quantile(0.5)) - prior.log_density(values[index]) > _STRAINED
    }


def _strained_sds(model: Model, values: Array) -> Iterator[dict[int, Prior]]:
    """Each on its own, since another must be free to take its place."""
    for quantity in model.quantities:
        is_sigma = quantity.kind == "family" and quantity.scope and quantity.scope.dpar == "sigma"
        for index in (quantity.weights or ()) if is_sigma or quantity.kind == "sd" else ():
            prior = model.parameters[index].prior
            if prior.kernel and not prior.scale_by and prior.cdf(values[index]) > _UPPER_TAIL:
                yield {index: prior}


def _either_side(strained: dict[int, Prior]) -> Iterator[dict[int, Prior]]:
    """Priors that have all the say, then priors that have none."""
    yield {index: fixed_at(float(prior.quantile(0.5))) for index, prior in strained.items()}
    yield {index: replace(prior, kernel=None, arguments=()) for index, prior in strained.items()}


def _values(program: Program, z: Array) -> Array:
    return program.geometry.place(z, program.space, program.model.blocks)[0].values


def _centre(program: Program) -> Array:
    return _values(program, np.zeros((1, program.geometry.size)))[0]


def _measure(program: Program) -> _Peak:
    """Over z the density is near a standard normal's, so its height stands for its mass."""
    z = np.random.default_rng(0).standard_normal((32, program.geometry.size))
    height = averaged_density(program, slice(0))(np.zeros((1, 0)))[0]
    return _Peak(program, _centre(program), _values(program, z).std(axis=0), float(height))
