"""Default priors that depend on the response: those of brms 2.23, and those in rstanarm's style."""

import math
from collections.abc import Collection

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.data.expressions import constant
from bglm_cli.families.base import Family
from bglm_cli.families.dpars import Dpar
from bglm_cli.families.links import IDENTITY, INVERSE, INVERSE_SQUARE, LOG, PROBIT, SQRT, Link
from bglm_cli.families.support import REAL
from bglm_cli.formula.syntax import Call, Number

LEAST_SCALE = 2.5
MAD_TO_SD = 1.4826  # R's constant
PROBIT_SCALE = 4 / math.sqrt(2 * math.pi)  # the normal density at 0 over the logistic
DATA_SCALED_LINKS = (IDENTITY, LOG, INVERSE, SQRT, INVERSE_SQUARE)


def brms_priors(
    family: Family, dpars: tuple[Dpar, ...], y: Array, predicted: Collection[str], mean_offset: float
) -> dict[str, str]:
    mean_link = LOG if family.on_log_scale else family.link
    location, scale = _location_and_scale(y, mean_link, mean_offset)
    priors = {"sd": _student_t(0, scale)}
    for dpar in dpars:
        if dpar.is_mean:
            priors[dpar.name] = dpar.intercept_prior or _student_t(location, scale)
            continue
        link = family.link_of(dpar) if dpar.name in predicted else IDENTITY
        given = dpar.default_prior if link is IDENTITY else dpar.intercept_prior
        own_scale = _location_and_scale(y, LOG if family.on_log_scale else link, 0)[1]
        priors[dpar.name] = given or _student_t(0, own_scale)
    return priors


def rstanarm_priors(
    family: Family, dpars: tuple[Dpar, ...], y: Array, predicted: Collection[str]
) -> dict[str, str]:
    scale = response_scale(family, y)
    scaled_exponential = f"exponential({1 / scale:.15g})"
    modelled = _modelled_location(family, y)
    centre = float(np.mean(modelled)) if modelled is not None and family.link is IDENTITY else 0
    priors = {"sd": scaled_exponential}
    for dpar in dpars:
        link = family.link_of(dpar)
        if dpar.is_mean:
            priors[dpar.name] = f"normal({centre:.15g}, {LEAST_SCALE * scale:.15g})"
        elif dpar.name not in predicted or link is IDENTITY:
            priors[dpar.name] = dpar.rstanarm_prior or scaled_exponential
        else:  # a parameter in the response's units is centred on the response's SD
            typical = 0 if dpar.rstanarm_prior else float(link.forward(np.array(scale)))
            width = LEAST_SCALE * (1 if dpar.rstanarm_prior or link is LOG else scale)
            priors[dpar.name] = f"normal({typical:.15g}, {width:.15g})"
    return priors


def response_scale(family: Family, y: Array) -> float:
    """rstanarm's unit for the linear predictor: the response's SD, if its location is modelled directly."""
    modelled = _modelled_location(family, y)
    if modelled is None:
        return PROBIT_SCALE if family.link is PROBIT else 1.0
    return (float(np.std(modelled, ddof=1)) if len(modelled) > 1 else 0) or 1.0


def _modelled_location(family: Family, y: Array) -> Array | None:
    if family.on_log_scale:
        return np.log(y[y > 0])
    return y[~np.isnan(y)] if family.support is REAL else None


def _location_and_scale(y: Array, link: Link, mean_offset: float) -> tuple[float, float]:
    """Median and MAD of the linked response. As in brms, one missing or impossible value voids both."""
    if link not in DATA_SCALED_LINKS:
        return 0, LEAST_SCALE
    with np.errstate(all="ignore"):
        linked = link.forward(y if link in (IDENTITY, SQRT) else np.where(y == 0, 0.1, y))
        median = float(np.median(linked))
        mad = MAD_TO_SD * float(np.median(np.abs(linked - median)))
    location = _tenths(median) if math.isfinite(median) else 0
    return location - mean_offset, max(LEAST_SCALE, _tenths(mad) if math.isfinite(mad) else 0)


def _tenths(x: float) -> float:
    """By R's rounding, which differs from Python's on values such as 0.15."""
    return float(constant(Call("round", (Number(x), Number(1))))) + 0.0


def _student_t(location: float, scale: float) -> str:
    return f"student_t(3, {location:.15g}, {scale:.15g})"
