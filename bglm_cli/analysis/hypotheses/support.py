"""Support intervals: the values whose density the data multiplied by some factor (Wagenmakers et al., 2022).

That multiple is the Bayes factor for a point null at the value, so the ends are found from those factors.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from bglm_cli.analysis.hypotheses.expression import Operand, parameters_in
from bglm_cli.analysis.hypotheses.null import NoBayesFactor, read_null
from bglm_cli.analysis.hypotheses.point import Baseline, PointTest
from bglm_cli.analysis.hypotheses.quantities import Quantities
from bglm_cli.posterior.estimate import mean_of

_REACH, _PRECISION = 8, 0.005  # in posterior SDs


@dataclass(frozen=True)
class SupportInterval:
    """The values with a Bayes factor of at least `level` in their favour. If none has, it has no ends."""

    level: float
    low: float | None
    high: float | None


def support_interval(
    estimand: Operand, level: float, quantities: Quantities, baselines: Sequence[Baseline]
) -> SupportInterval:
    """Raises NoBayesFactor or Unreliable."""
    fit, form = quantities.fit, quantities.linear(estimand)
    if fit.stage == "prior":
        raise NoBayesFactor("draws from the prior have seen no data")
    if fit.approximations:
        raise NoBayesFactor("it needs exact draws, and the fit is approximate")
    if not form:
        raise NoBayesFactor(
            "it needs a linear function of the parameters, such as an effect on the link scale"
        )
    if fit.is_pooled:
        raise NoBayesFactor("the posterior has several modes, so the supported values may be no one interval")
    draws = quantities.draws(estimand)
    centre, sd = float(np.median(draws)), float(draws.std())

    @cache
    def gain(z: float) -> float:
        null = read_null(fit.model, [replace(form, offset=form.offset - centre - sd * z)])
        return mean_of([-PointTest(each, null).log_bf10() for each in baselines]).value - math.log(level)

    used = parameters_in([form])
    ranges = np.array([(p.prior.lower, p.prior.upper) for p in (fit.model.parameters[i] for i in used)])
    bounds = form.offset + np.sort(ranges * form.weights[used, None], axis=1).sum(axis=0)
    least, most = np.clip((bounds - centre) / sd + [_PRECISION, -_PRECISION], -_REACH, _REACH).tolist()
    peak = _peak(gain, least, most)
    if gain(peak) < 0:
        if abs(peak) == _REACH:
            raise NoBayesFactor("the best supported values lie far outside the posterior")
        return SupportInterval(level, None, None)
    ends = []
    for limit, bound in zip((least, most), bounds.tolist(), strict=True):
        if (end := _crossing(gain, peak, limit)) is None and abs(limit) == _REACH:
            raise NoBayesFactor("the supported values reach far outside the posterior")
        ends.append(bound if end is None else centre + sd * end)
    return SupportInterval(level, *ends)


def _peak(gain: Callable[[float], float], least: float, most: float) -> float:
    """A supported value if there is one, by climbing parabolas from the posterior's median."""
    best = 0.0
    for _ in range(_REACH):
        if gain(best) > 0:
            break
        z = np.linspace(max(least, best - 1), min(most, best + 1), 3).tolist()
        curve, slope, _ = np.polyfit(z, list(map(gain, z)), 2)
        vertex = float(np.clip(-slope / (2 * curve), z[0], z[2])) if curve < 0 else best
        last, best = best, max([*z, vertex, best], key=gain)
        if abs(best - last) < 0.1:
            break
    return best


def _crossing(gain: Callable[[float], float], inside: float, limit: float) -> float | None:
    """Where the gain falls to 0 on the way to the limit; None if it does not."""
    from scipy.optimize import brentq

    while inside != limit:
        ahead = float(np.clip(limit, inside - 1, inside + 1))
        if gain(ahead) < 0:
            return brentq(gain, inside, ahead, xtol=_PRECISION)
        inside = ahead
    return None
